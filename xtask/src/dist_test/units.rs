//! The life of the Debian package under systemd: restarts, an upgrade, a reboot and its removal.

use anyhow::ensure;

use super::{
    Materials,
    machine::{Machine, Network, USER},
};

/// The task takes a moment over SIGTERM, which it would not be given if it were just killed.
const SET_UP: &str = r#"
systemd-analyze verify --man=no heddle-{rm,nm,keeper}.service heddle-keeper.socket 2>&1 | (! grep heddle)
systemctl enable --now heddle-rm
[ "$(stat -c '%U %a' /var/lib/heddle-rm)" = 'heddle 700' ]
cp /var/lib/heddle-rm/join.toml /etc/heddle/
echo 'rack = "kept"' >> /etc/heddle/heddle-nm.toml
systemctl enable --now heddle-nm
install -D /var/lib/heddle-rm/admin.toml .config/heddle/config.toml
cat > diary.toml <<'END'
name = "diary"
kind = "service"
stateful = true
retry.count = 0
command = '''
cd $HEDDLE_STATE_DIR
trap 'sleep 1; echo stopped >> diary; exit' TERM
echo $$ > pid; echo started >> diary
sleep 1000 & wait'''
END
heddle submit diary.toml"#;

const STATE: &str = "$(dirname $(find /var/lib/heddle-nm/state -name diary -type f))";

pub fn run(materials: &Materials) -> anyhow::Result<()> {
    let network = Network::create()?;
    let machine = network.booted("server", &materials.server)?;
    machine.give(&materials.packages)?;
    machine.explain(live_through_it(&machine))
}

fn live_through_it(machine: &Machine<'_>) -> anyhow::Result<()> {
    let install = format!("apt-get install -y --reinstall ~{USER}/heddle_*.deb");
    let until_diary_is =
        |words: &str| machine.until(&format!(r#"[ "$(xargs < {STATE}/diary)" = "{words}" ]"#));
    machine.root(&install)?;
    machine.root(SET_UP)?;
    until_diary_is("started")?;
    let task = machine.root(&format!("cat {STATE}/pid"))?;
    machine.root(&format!("grep heddle-keeper.service /proc/{task}/cgroup"))?;

    let daemons =
        || machine.root("cat /var/lib/heddle-{rm,nm}/daemon.pid <(echo) /var/lib/heddle-nm/keeper.pid");
    let kill = |file| format!("kill -KILL $(cat /var/lib/heddle-{file}.pid)");
    let restart = |unit| format!("systemctl restart heddle-{unit}");
    for upset in
        [restart("nm"), restart("rm"), install, kill("nm/daemon"), kill("rm/daemon"), kill("nm/keeper")]
    {
        let before = daemons()?;
        machine.root(&upset)?;
        // Only a node manager that has taken the task back can run a command in it.
        machine.until("heddle exec diary --task 0 -- true")?;
        ensure!(daemons()? != before, "`{upset}` restarted nothing");
        machine.root(&format!("kill -0 {task}; [ $(cat {STATE}/pid) = {task} ]"))?;
    }
    machine.root("grep kept /etc/heddle/heddle-nm.toml")?;

    machine.reboot()?;
    until_diary_is("started stopped started")?;
    machine.root("heddle events | grep 'server was shut down'")?;
    machine.root("systemctl restart heddle-keeper")?;
    until_diary_is("started stopped started stopped started")?;

    machine.root("apt-get purge -y heddle")?;
    until_diary_is("started stopped started stopped started stopped")?;
    machine.root("test -d /var/lib/heddle-rm/store; cat /proc/[0-9]*/comm | (! grep heddle)").map(drop)
}
