# Prints the task's uid, and a word for each thing that it can do.
printf %s "$(id -u)"
id -un >/dev/null 2>&1 && printf ' named'
cat "$PROBE/proof" >/dev/null 2>&1 && printf ' reads'
touch "$PROBE/$HEDDLE_TASK" 2>/dev/null && printf ' writes'
echo
