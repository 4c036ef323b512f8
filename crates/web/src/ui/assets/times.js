// Writes times in the viewer's zone.

const clock = new Intl.DateTimeFormat([], { timeStyle: "medium", hourCycle: "h23" });
const day = new Intl.DateTimeFormat([], { month: "short", day: "numeric" });
const full = new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "long", hourCycle: "h23" });

export function moment(date) {
  const isToday = date.toDateString() === new Date().toDateString();
  return isToday ? clock.format(date) : `${day.format(date)} ${clock.format(date)}`;
}

function ago(date) {
  const seconds = Math.max(0, (Date.now() - date) / 1000);
  const [unit, name] = [[86400, "d"], [3600, "h"], [60, "m"]].find(([unit]) => seconds >= 2 * unit) ?? [1, "s"];
  return `${Math.floor(seconds / unit)}${name} ago`;
}

export function writeTimes(root) {
  for (const time of root.querySelectorAll("time")) {
    const date = new Date(time.dateTime);
    const text = time.dataset.style === "ago" ? ago(date) : moment(date);
    time.title ||= full.format(date);
    if (time.firstChild.data !== text) time.firstChild.data = text;
  }
}
