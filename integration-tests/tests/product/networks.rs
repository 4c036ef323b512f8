//! Addresses as real networks have them, finding the leader, and certificates.

mod addresses;
mod certificates;
mod joining;
mod leaders;
mod played;
mod yarn;

use std::{fs, process::Command, thread};

use integration_tests::{Cluster, Outcome, as_root, host_has, scratch, until};
use nix::sys::signal::Signal;
use rustix::thread::{UnshareFlags, unshare_unsafe};

/// Runs a test on a machine of its own, as far as the network goes: it has only loopback, every port is free, and
/// `/etc/hosts` is the test's to write.
fn on_own_network(test: impl FnOnce() + Send) {
    let can_unshare = || Command::new("unshare").args(["--net", "--mount", "ip", "link"]).output();
    if !as_root()
        || !host_has("network namespaces, and ip", can_unshare().is_ok_and(|it| it.status.success()))
    {
        return;
    }
    let folder = scratch();
    let hosts = folder.path().join("hosts");
    fs::write(&hosts, "").unwrap();
    // Namespaces belong to a thread, and to the threads and processes that it starts.
    thread::scope(|scope| {
        scope.spawn(|| {
            #[expect(unsafe_code)]
            // SAFETY: Only a thread that unshares its descriptors could misuse another's, and this does not.
            unsafe { unshare_unsafe(UnshareFlags::NEWNET | UnshareFlags::NEWNS) }.unwrap();
            shell(&format!("mount --make-rprivate / && mount --bind {} /etc/hosts", hosts.display()));
            shell("ip link set lo up");
            test();
        });
    });
}

#[track_caller]
fn shell(script: &str) {
    Outcome::of(Command::new("sh").args(["-ec", script])).ok();
}

/// Starts the resource manager again, with these flags in place of its own.
fn move_manager(cluster: &mut Cluster, flags: &[&str]) {
    cluster.stop_daemon("rm", Signal::SIGTERM).ok();
    let mut command = cluster.command("heddle-rm");
    command.args(["--data-dir", "rm"]).args(flags);
    *cluster.daemon_command("rm") = command;
    cluster.start_daemon("rm");
}

/// What tasks on a node are told of its host. It takes new connections from a master and for the logs.
#[track_caller]
fn host_of(cluster: &Cluster, node: &str) -> String {
    let pinned = format!("nodes=['{node}']");
    cluster.heddle(["run", "--set", &pinned, "--", "sh", "-c", "echo $HEDDLE_HOST"]).ok()
}

#[track_caller]
fn until_logged(cluster: &Cluster, daemon: &str, words: &str, times: usize) {
    until(&format!("{daemon} to log `{words}`"), || {
        cluster.daemon(daemon).stderr().matches(words).count() >= times
    });
}
