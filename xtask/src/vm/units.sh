#!/bin/bash
# The units on cgroup v2, under the systemd of a VM. When this exits the VM is turned off.
set -Eeuo pipefail
trap 'echo "vm: line $LINENO failed"; journalctl --no-pager -n 40 -u "heddle*"; stty sane' ERR
export HEDDLE_CONFIG=/var/lib/heddle-rm/admin.toml

task() { heddle status steady --json | tr -d ' \n' | grep -oP '"tasks":.*?"pid":\K\d+'; }
until_attended() { until heddle exec steady --task 0 -- true 2>/dev/null; do sleep 0.5; done; }

# The kernel kills a task that passes its limit, and nothing else notices.
limits_hold() {
    echo "vm: limits $1"
    until_attended
    heddle nodes | grep cgroup_v2 >/dev/null
    local pid=$(task)
    local group=$(cut -d: -f3 /proc/$pid/cgroup)
    [[ $group = /system.slice/heddle-keeper.service/* ]]
    [ "$(cat /sys/fs/cgroup$group/memory.max)" = $((64 << 20)) ]
    heddle run --isolated --name greedy --memory 32MiB -- tail /dev/zero 2>/dev/null || true
    heddle status greedy --json | grep out_of_memory >/dev/null
    systemctl --quiet is-active heddle-keeper
    [ "$(task)" = $pid ]
}

systemctl start heddle-rm
cp /var/lib/heddle-rm/join.toml /etc/heddle/
systemctl start heddle-nm
heddle run --isolated --detach --name steady --memory 64MiB --set kind=service -- sleep infinity
limits_hold "at first"
first=$(task)

systemctl daemon-reload
systemctl restart heddle-nm
until_attended
kill -KILL $(cat /var/lib/heddle-nm/keeper.pid)
limits_hold "with another node manager and another keeper"
[ "$(task)" = $first ]

systemctl restart heddle-keeper
[ ! -e /proc/$first ]
limits_hold "once the keeper's unit has been restarted"

systemctl kill --kill-whom=main --signal=KILL heddle-keeper
limits_hold "once its first process has been killed"

echo "vm: the tests passed"
# Setting the terminal waits until all has been written to it.
stty sane
