//! Containers that stand in for machines.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    path::Path,
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use integration_tests::repository;

use crate::output;

/// The ordinary account on every machine. What it is given is in its home folder.
pub const USER: &str = "ada";
const PATIENCE: Duration = Duration::from_secs(90);
/// systemd gets a cgroup v2 tree of its own, whose root is the container's group.
const BOOT: &str = "
    umount -R /sys/fs/cgroup
    mount -t cgroup2 cgroup /sys/fs/cgroup
    # A process outside the container is listed as 0.
    if grep -qx 0 /sys/fs/cgroup/cgroup.procs; then echo the container has no cgroup of its own >&2; exit 1; fi
    rm -f /usr/sbin/policy-rc.d /etc/apt/sources.list
    exec /lib/systemd/systemd";

/// A network with no way out, whose machines share the folder `/mnt/heddle`. It is removed when dropped.
pub struct Network(String);

/// It is removed when dropped.
pub struct Machine<'a> {
    container: String,
    pub name: &'a str,
}

impl Network {
    pub fn create() -> anyhow::Result<Self> {
        // Each checkout has a name of its own, so it can clear up after an interrupted run.
        let checkout = BuildHasherDefault::<DefaultHasher>::new().hash_one(repository());
        let name = format!("heddle-dist-{:08x}", checkout >> 32);
        remove(&name);
        docker(&["network", "create", "--internal", &name]).map(|_| Self(name))
    }

    /// A machine in which nothing runs.
    pub fn idle<'a>(&'a self, name: &'a str, image: &str) -> anyhow::Result<Machine<'a>> {
        self.start(name, &["--init", image, "sleep", "infinity"])
    }

    /// A machine that runs systemd.
    pub fn booted<'a>(&'a self, name: &'a str, image: &str) -> anyhow::Result<Machine<'a>> {
        // The one extra capability is for mounting, which systemd does for itself and for sandboxes.
        let flags = "--cap-add=SYS_ADMIN --security-opt=apparmor=unconfined --cgroupns=private --tmpfs=/run \
                     --stop-signal=SIGRTMIN+3 --env=container=docker";
        let machine =
            self.start(name, &Vec::from_iter(flags.split(' ').chain([image, "sh", "-ec", BOOT])))?;
        machine.until_booted().map(|()| machine)
    }

    fn start<'a>(&'a self, name: &'a str, rest: &[&str]) -> anyhow::Result<Machine<'a>> {
        let machine = Machine { container: format!("{}-{name}", self.0), name };
        let run = ["run", "--detach", "--name", &machine.container, "--network", &self.0];
        // Logs need a real filesystem, and a container's own may be FUSE.
        let shared = format!("--volume={}:/mnt/heddle", self.0);
        let disks = ["--volume=/home", "--volume=/root", "--volume=/var/lib", &shared];
        docker(&[&run, &["--hostname", name, "--network-alias", name][..], &disks, rest].concat())?;
        machine.root(&format!("useradd --create-home --shell /bin/bash {USER}"))?;
        Ok(machine)
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        remove(&self.0);
    }
}

impl Machine<'_> {
    /// Copies what is in a folder to the home folder of [`USER`].
    pub fn give(&self, folder: &Path) -> anyhow::Result<()> {
        docker(&["cp", &format!("{}/.", folder.display()), &format!("{}:/home/{USER}", self.container)])?;
        self.root(&format!("chown -R {USER}: /home/{USER}; chmod 755 /home/{USER}")).map(drop)
    }

    pub fn root(&self, script: &str) -> anyhow::Result<String> {
        self.run_as("root", script)
    }

    /// Runs a script in the account's home folder. Every command must succeed. Gives what it printed.
    pub fn run_as(&self, account: &str, script: &str) -> anyhow::Result<String> {
        let (mut command, seconds) = (Command::new("docker"), PATIENCE.as_secs().to_string());
        command.args([
            "exec",
            "--user",
            account,
            &self.container,
            "timeout",
            &seconds,
            "bash",
            "-euo",
            "pipefail",
        ]);
        let ran = command.arg("-c").arg(format!("cd; set -x\n{script}")).stdin(Stdio::null()).output()?;
        let [printed, trace] =
            [ran.stdout, ran.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        ensure!(ran.status.success(), "{account} on {}, {}:\n{printed}{trace}", self.name, ran.status);
        Ok(printed.trim_end().to_owned())
    }

    /// Waits until root's script succeeds.
    pub fn until(&self, script: &str) -> anyhow::Result<String> {
        let began = Instant::now();
        loop {
            match self.root(script) {
                Err(_) if began.elapsed() < PATIENCE => thread::sleep(Duration::from_millis(200)),
                outcome => return outcome.context("gave up waiting"),
            }
        }
    }

    pub fn reboot(&self) -> anyhow::Result<()> {
        docker(&["restart", "-t", &PATIENCE.as_secs().to_string(), &self.container])?;
        self.until_booted()
    }

    pub fn cut_power(&self) -> anyhow::Result<()> {
        docker(&["kill", &self.container]).map(drop)
    }

    pub fn power_on(&self) -> anyhow::Result<()> {
        docker(&["start", &self.container])?;
        self.until_booted()
    }

    /// Adds what the daemons have logged to a failure.
    pub fn explain<T>(&self, outcome: anyhow::Result<T>) -> anyhow::Result<T> {
        outcome.inspect_err(|_| {
            let journal = self.root("journalctl --no-pager -n 40 -u 'heddle*'").unwrap_or_default();
            eprintln!("--- {}\n{journal}", self.name);
        })
    }

    /// Some of Debian's own units fail in a container.
    fn until_booted(&self) -> anyhow::Result<()> {
        self.until("systemctl is-active multi-user.target").map(drop)
    }
}

impl Drop for Machine<'_> {
    fn drop(&mut self) {
        let _ = docker(&["rm", "--force", "--volumes", &self.container]);
    }
}

/// Removes whatever there is of a network: its machines, itself, and its folder.
fn remove(network: &str) {
    let machines = docker(&["ps", "--all", "--quiet", "--filter", &format!("name={network}-")]);
    for machine in machines.unwrap_or_default().split_whitespace() {
        let _ = docker(&["rm", "--force", "--volumes", machine]);
    }
    for kind in ["network", "volume"] {
        // Quietly, since there may be none.
        let _ = Command::new("docker").args([kind, "rm", network]).output();
    }
}

fn docker(arguments: &[&str]) -> anyhow::Result<String> {
    output(Command::new("docker").args(arguments))
}
