//! Machines that reboot, and machines that claim a name which another has.

use std::{fs, process::Command};

use integration_tests::{Cluster, Line, Outcome, Stint, as_root, host_has, is_alive, signal, until};
use nix::sys::signal::Signal;

use super::NO_LOSS;
use crate::state::QUICK_LOSS;

const CARD: &str = "02:00:00:00:00:01";
const NO_RETRY: &str = "retry.count = 0";
const NAME_IN_USE: [&str; 2] = ["another machine is in the cluster as `n1`", "hint:"];

/// Defines a daemon that is called `folder` here and has that data folder, and calls itself n1.
fn define_twin(cluster: &mut Cluster, folder: &str) {
    cluster.define_node(folder, &[]);
    let mut twin = cluster.command("heddle-nm");
    twin.args(["--join", "rm/join.toml", "--data-dir", folder, "--name", "n1", "--cpus", "4"]);
    *cluster.daemon_command(folder) = twin;
}

fn copy_folder(cluster: &Cluster, from: &str, to: &str) {
    Outcome::of(Command::new("cp").arg("-a").arg(cluster.path(from)).arg(cluster.path(to))).ok();
}

fn assert_refused(cluster: &mut Cluster, daemon: &str) {
    let refused = cluster.spawn_daemon(daemon);
    until("the node manager to give up", || refused.has_ended());
    cluster.stop_daemon(daemon, Signal::SIGKILL).fails(1, &NAME_IN_USE);
}

fn can_fake_boots() -> bool {
    let mut unshare = Command::new("unshare");
    let unshare = unshare.args(["--mount", "--time", "--boottime", "1000000000", "cat", "/proc/uptime"]);
    let is_shifted = |ran: std::process::Output| ran.stdout.iter().position(|&byte| byte == b'.') == Some(10);
    as_root() && host_has("time namespaces", unshare.output().is_ok_and(is_shifted))
}

/// Has n1 next start in a new boot, whose clock begins again, on a machine with this network card.
fn boot_next_with(cluster: &mut Cluster, boot: u32, card: &str) {
    let machine = format!("boot-{boot}");
    fs::create_dir_all(cluster.path(&machine).join("net/eth0/device")).unwrap();
    cluster.write(format!("{machine}/net/eth0/address"), card);
    cluster.write(format!("{machine}/id"), format!("{boot:036}\n"));
    let uptime = fs::read_to_string("/proc/uptime").unwrap();
    let script = format!(
        "mount --bind {machine}/id /proc/sys/kernel/random/boot_id && mount --bind {machine}/net /sys/class/net && \
         exec \"$0\" --join rm/join.toml --data-dir n1 --name n1 --cpus 4"
    );
    let mut command = Command::new("unshare");
    command.args(["--mount", "--time", &format!("--boottime=-{}", uptime.split('.').next().unwrap())]);
    command.args(["sh", "-c", &script]).arg(cluster.command("heddle-nm").get_program());
    command.current_dir(cluster.path("")).env_clear().env("PATH", "/usr/bin:/bin");
    *cluster.daemon_command("n1") = command;
}

fn start_on_fake_machine() -> Cluster {
    let mut cluster = Cluster::with_flags(0, &NO_LOSS, &[]);
    cluster.define_node("n1", &[]);
    boot_next_with(&mut cluster, 0, CARD);
    cluster.start_daemon("n1");
    cluster
}

/// Kills every process of n1, with no time for any to take note. It has these tasks and no master.
fn cut_power(cluster: &mut Cluster, tasks: &[Stint]) {
    let keeper = cluster.keeper("n1").unwrap();
    cluster.stop_daemon("n1", Signal::SIGKILL);
    for pid in [keeper].into_iter().chain(tasks.iter().map(|task| task.pid)) {
        signal(pid, Signal::SIGKILL);
        until("a process to die", || !is_alive(pid));
    }
}

/// A stateful task that waits for its node and one that runs under a lease, on n1, with their masters on n2.
fn start_stateful(cluster: &mut Cluster, retry: &str) -> [Stint; 2] {
    cluster.add_node("n2", &["--label", "masters=yes", "--cpus", "0.5"]);
    [("plain", ""), ("leased", "affinity_wait = '1h'")].map(|(name, lines)| {
        let lines = format!("stateful = true\n{retry}\nmaster.labels.masters = 'yes'\n{lines}");
        cluster.submit_writers(name, &lines);
        cluster.stint(name, 0, 0)
    })
}

#[test]
fn a_rebooted_node_gets_its_tasks_back_with_their_state_and_spends_no_retry() {
    if !can_fake_boots() {
        return;
    }
    let mut cluster = start_on_fake_machine();
    let mut tasks = start_stateful(&mut cluster, NO_RETRY);
    for boot in 1..=2 {
        cut_power(&mut cluster, &tasks);
        if boot == 2 {
            cluster.restart_daemon("rm", Signal::SIGKILL);
        }
        boot_next_with(&mut cluster, boot, CARD);
        cluster.start_daemon("n1");
        tasks = tasks.map(|old| cluster.heir_of(&old));
        tasks.iter().for_each(|task| cluster.assert_writing(task));
        until("each loss to be told", || cluster.events("task_lost").len() == 2 * boot as usize);
    }
    assert_eq!(cluster.events("node_lost"), [""; 0]);
}

#[test]
fn a_clone_of_a_machine_is_not_taken_for_its_reboot() {
    if !can_fake_boots() {
        return;
    }
    let mut cluster = start_on_fake_machine();
    let keeper = cluster.keeper("n1").unwrap();
    cluster.stop_daemon("n1", Signal::SIGKILL);
    until("the keeper to go", || !is_alive(keeper));
    boot_next_with(&mut cluster, 2, "02:00:00:00:00:02");
    assert_refused(&mut cluster, "n1");
}

#[test]
fn a_copy_of_a_data_folder_is_refused_and_disturbs_nothing() {
    let mut cluster = Cluster::with_flags(1, &NO_LOSS, &[]);
    let tasks = start_stateful(&mut cluster, NO_RETRY);
    cluster.signal_daemon("n1", Signal::SIGSTOP);
    copy_folder(&cluster, "n1", "copy");
    cluster.signal_daemon("n1", Signal::SIGCONT);
    define_twin(&mut cluster, "copy");

    assert_refused(&mut cluster, "copy");
    // Nor does it get in while the original is being restarted.
    cluster.stop_daemon("n1", Signal::SIGTERM);
    cluster.restart_daemon("rm", Signal::SIGKILL);
    assert_refused(&mut cluster, "copy");
    cluster.start_daemon("n1");
    for task in &tasks {
        cluster.assert_writing(task);
        assert_eq!(cluster.pids(&task.job), [task.pid]);
    }
}

#[test]
fn a_copy_takes_over_from_a_lost_node_with_its_state() {
    let mut cluster = Cluster::with_flags(1, &QUICK_LOSS, &[]);
    let tasks = start_stateful(&mut cluster, NO_RETRY);
    cut_power(&mut cluster, &tasks);
    copy_folder(&cluster, "n1", "copy");
    cluster.until_node_is("n1", "lost");
    define_twin(&mut cluster, "copy");
    cluster.spawn_daemon("copy");
    tasks.iter().for_each(|old| drop(cluster.heir_of(old)));
    assert_refused(&mut cluster, "n1");
}

#[test]
fn the_only_copy_of_a_data_folder_is_the_same_node_at_once() {
    let mut cluster = Cluster::with_flags(1, &NO_LOSS, &[]);
    // With no reboot, an end that no keeper saw counts as a failure.
    let tasks = start_stateful(&mut cluster, "");
    cut_power(&mut cluster, &tasks);
    copy_folder(&cluster, "n1", "copy");
    define_twin(&mut cluster, "copy");
    cluster.daemon_command("copy").arg("--only-copy");
    cluster.spawn_daemon("copy");
    tasks.iter().for_each(|old| drop(cluster.heir_of(old)));
}

#[test]
fn a_machine_whose_name_was_taken_ends_its_tasks_and_leaves() {
    let mut cluster = Cluster::with_flags(0, &QUICK_LOSS, &[]);
    let line = Line::to_manager(&cluster);
    cluster.add_node("n1", &Line::FLAGS);
    cluster.submit_writers("web", "");
    let old = cluster.stint("web", 0, 0);
    let cut = line.cut();
    cluster.until_node_is("n1", "lost");
    define_twin(&mut cluster, "twin");
    cluster.spawn_daemon("twin");
    let new = cluster.stint_after(&old);

    drop(cut);
    until("the first machine to leave", || !is_alive(old.pid) && !is_alive(cluster.daemon("n1").pid()));
    cluster.stop_daemon("n1", Signal::SIGKILL).fails(1, &NAME_IN_USE);
    cluster.assert_writing(&new);
}
