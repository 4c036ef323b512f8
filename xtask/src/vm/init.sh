#!/bin/sh
# The VM's first process. Whenever it exits the kernel panics, which ends qemu.
set -e
export PATH=/bin
/bin/busybox --install -s /bin
mkdir -p /dev /etc /proc /sys /tmp
mount -t devtmpfs dev /dev
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t cgroup2 cgroup /sys/fs/cgroup
mount -t tmpfs tmp /tmp
mkdir /dev/shm
mount -t tmpfs shm /dev/shm
echo root:x:0:0::/:/bin/sh >/etc/passwd
echo root:x:0: >/etc/group
hostname vm
ip link set lo up

until [ -b /dev/nvme0n1 ]; do sleep 0.1; done
mkswap /dev/nvme0n1 >/dev/null
swapon /dev/nvme0n1
# As systemd does, so that a group can be delegated.
echo +memory +cpu +pids >/sys/fs/cgroup/cgroup.subtree_control

# With CI set, a test that would be skipped fails.
if CI=1 CARGO_TARGET_DIR=/target /target/tests --color never --include-ignored --exact $(cat /target/names); then
    left=$(find /sys/fs/cgroup -mindepth 1 -type d)
    if [ -z "$left" ]; then echo "vm: the tests passed"; else echo "vm: cgroups were left: $left"; fi
fi
# Setting the terminal waits until all has been written to it.
stty sane
reboot -f
