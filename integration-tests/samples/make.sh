#!/bin/bash
# Usage: make.sh PROGRAMS NAME
# Gives a cluster of the programs in that folder a short history, and packs what it stored as NAME.tar.gz here.
set -euo pipefail

# A boot id of its own, so that no later run takes the sample's pids for those of living processes.
if [ -z "${SAMPLE_BOOT:-}" ]; then
    exec unshare --mount env -i SAMPLE_BOOT=1 PATH=/usr/bin:/bin bash "$0" "$@"
fi
sample=$(dirname "$(realpath "$0")")/$2.tar.gz
folder=/tmp/heddle-sample
mkdir -m 1777 $folder
mkdir $folder/bin
cp "$1"/heddle{,-rm,-nm,-am} $folder/bin
cd $folder
echo 00000000-0000-4000-8000-000000000000 > boot_id
mount --bind boot_id /proc/sys/kernel/random/boot_id
export PATH=$folder/bin:$PATH HOME=$folder HEDDLE_CONFIG=$folder/rm/admin.toml

# With a keeper, SIGTERM ends its containers too.
stop() { for file; do [ ! -s "$file" ] || kill -TERM "$(cat "$file")" 2> /dev/null || true; done; }
trap 'stop ./*/daemon.pid ./*/keeper.pid; sleep 2; rm -rf $folder' EXIT
await() { for _ in $(seq 600); do "$@" &> /dev/null && return; sleep 0.1; done; echo "gave up: $*" >&2; exit 1; }
says() { heddle "${@:2}" | grep -q "$1"; }
node() {
    heddle-nm --join rm/join.toml --data-dir "$1" --state-dir "$1" --name "$1" --listen 127.251.0.1:0 \
        --cpus 4 --memory 8GiB --watch-limits "${@:2}" 2> "$1.log" &
    await says "$1 .*running" nodes
}
job() { printf 'name = "%s"\n%s\n' "$1" "$2" > "$1.toml"; }

if heddle-rm --help | grep -q -- --yarn; then yarn=(--yarn 127.251.0.1:0 --http 127.251.0.1:7480); fi
heddle-rm --data-dir rm --listen 127.251.0.1:0 --node-timeout 60s "${yarn[@]}" 2> rm.log &
await heddle nodes

# A node that is drained, and leaves its logs in the archive.
node n2
job early 'command = "echo archived"'
heddle submit early.toml --wait
node n1 --rack r1 --label disk=ssd
heddle drain n2 --wait
stop n2/daemon.pid
rm n2/*.pid

echo retired > exclude
heddle hosts apply --exclude exclude
printf '[queue.default]\n[queue.research]\nweight = 2\n' > queues.toml
heddle queues apply queues.toml
printf hush | heddle secret set key
heddle token create --user ada > ada.toml
if heddle whoami &> /dev/null; then
    heddle token create --user bob --role read-only --expires 36500d --note dashboards > bob.toml
    heddle token create --user cyd > cyd.toml
    heddle token revoke t3
    lists="access.view = ['bob']"
fi

job sweep 'queue = "research"
tasks = 3
command = "echo out $HEDDLE_TASK; echo err $HEDDLE_TASK >&2; [ $HEDDLE_TASK != 2 ] || exit 3"'
heddle --config ada.toml submit sweep.toml --key sweep-key
await says failed list --all

echo shipped > page
web() {
    job web "kind = 'service'
files = ['page']
${lists:-}
secret_env.KEY = 'key'
command = 'echo version $1 \$(cat page) \$KEY; exec sleep 1000'"
    heddle apply web.toml --wait
}
web 1
web 2

job db "kind = 'service'
stateful = true
affinity_wait = '1h'
command = 'cd \$HEDDLE_STATE_DIR; echo run >> runs; echo \$(wc -l < runs) runs; exec sleep 1000'"
heddle apply db.toml --wait
heddle restart db --wait

job half "tasks = 2
parallel = 1
command = 'echo task \$HEDDLE_TASK; [ \$HEDDLE_TASK = 0 ] || exec sleep 1000'"
heddle submit half.toml
await says 'task 1' logs half
job later 'after = ["half"]
command = "true"'
heddle submit later.toml
job yearly 'schedule = "0 0 1 1 *"
command = "true"'
heddle submit yearly.toml
heddle pause yearly

if [ -n "${yarn:-}" ]; then
    post() {
        curl --silent --show-error --fail --header 'Content-Type: application/json' --data "$2" \
            --oauth2-bearer "$(sed -n 's/^token = "\(.*\)"/\1/p' rm/admin.toml)" "http://127.251.0.1:7480/ws/v1/cluster/$1"
    }
    id=$(post apps/new-application '{}' | grep -o 'application_[0-9_]*')
    post apps '{"application-id": "'"$id"'", "application-name": "word count", "application-type": "SPARK",
        "max-app-attempts": 1, "resource": {"memory": 64, "vCores": 1},
        "am-container-spec": {"commands": {"command": "exit 7"}}}'
    await says failed status "$id"
    echo "$id" > application
fi

if heddle backup --help &> /dev/null; then heddle backup backup; fi
# The daemons are stopped on purpose, and the containers run on.
for daemon in n1 rm; do
    pid=$(cat $daemon/daemon.pid)
    kill -TERM "$pid"
    wait "$pid"
    rm $daemon/daemon.pid
done

# The same cluster, moved to etcd.
if heddle-rm --help | grep -q -- --etcd; then
    url=http://127.251.0.1:2400
    mkdir etcd
    etcd --data-dir etcd/data --listen-client-urls $url --advertise-client-urls $url \
        --listen-peer-urls http://127.251.0.1:2500 2> etcd.log &
    echo $! > etcd/daemon.pid
    cp -a rm moved
    heddle-rm --data-dir moved --listen 127.251.0.1:0 --node-timeout 60s --etcd $url 2> moved.log &
    await grep -q 'resource manager is ready' moved.log
    await sh -c "etcdctl --endpoints $url get --prefix --keys-only /heddle/files/ | grep -q $(sha256sum < page | cut -c -64)"
    kill -TERM $!
    wait $!
    etcdctl --endpoints $url del --prefix /heddle/members/
    etcdctl --endpoints $url get --prefix /heddle/ --write-out json > etcd.json
fi
tar --create --sparse --numeric-owner --exclude '*.pid' --exclude 'rm/revoked-*' --exclude '*.sock' --exclude 'n1/work/*' \
    rm n1 ada.toml $(ls bob.toml cyd.toml application backup etcd.json 2> /dev/null) | gzip -9n > "$sample"
