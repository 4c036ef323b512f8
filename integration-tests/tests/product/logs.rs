//! `heddle logs`, and the caps on logs.

use std::{
    fs,
    os::unix::fs::{MetadataExt, symlink},
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, SystemTime},
};

use heddle_client::{Client, LogOptions};
use integration_tests::{Cluster, Outcome, Run, as_root, host_has, programs, signal, until};
use nix::{
    mount::{MntFlags, umount2},
    sys::signal::Signal,
};
use tempfile::TempDir;

use crate::{AWAIT_GO, sorted};

const MIB: u64 = 1 << 20;

#[test]
fn one_tasks_log_is_exact_and_all_tasks_are_labelled() {
    let cluster = Cluster::start(2);
    cluster.submit("talk", "tasks = 2\ncommand = 'printf \"a\\nb$HEDDLE_TASK\"; echo oops >&2'");
    cluster.heddle(["wait", "talk"]).ok();
    assert_eq!(cluster.heddle(["logs", "talk", "--task", "1"]).bytes(), b"a\nb1");
    assert_eq!(cluster.heddle(["logs", "talk", "--task", "1", "--stderr"]).bytes(), b"oops\n");
    assert_eq!(sorted(&cluster.heddle(["logs", "talk"]).ok()), ["0: a", "0: b0", "1: a", "1: b1"]);
    cluster.heddle(["logs", "talk", "--task", "2"]).fails(1, &["has no task 2", "0 to 1"]);
    cluster.heddle(["logs", "talk", "--task", "0", "--previous"]).fails(1, &["has not run before"]);
}

#[test]
fn a_tail_starts_at_the_last_lines_and_goes_on_through_a_restart() {
    let mut cluster = Cluster::start(1);
    cluster.submit("long", &format!("command = 'seq 100000; {AWAIT_GO}; seq 3'"));
    until("the log", || cluster.heddle(["logs", "long", "--tail", "2"]).ok() == "0: 99999\n0: 100000");
    let follower = cluster.background(["logs", "long", "--task", "0", "--tail", "1", "--follow"]);
    until("the last line", || follower.stdout() == "100000\n");
    cluster.stop_daemon("n1", Signal::SIGKILL);
    cluster.write("go", "");
    cluster.start_daemon("n1");
    let followed = follower.finish();
    assert_eq!((followed.stderr.clone(), followed.ok()), (String::new(), "100000\n1\n2\n3".into()));
}

#[test]
fn earlier_runs_and_the_master_have_logs() {
    let cluster = Cluster::start(2);
    cluster.submit(
        "again",
        "command = 'echo x >> runs; wc -l < runs; exit 1'\nretry = { count = 2, backoff = '0s' }",
    );
    cluster.heddle(["wait", "again"]).fails(1, &[]);
    assert_eq!(cluster.heddle(["logs", "again", "--task", "0"]).ok(), "3");
    assert_eq!(cluster.heddle(["logs", "again", "--previous"]).ok(), "2");
    assert_eq!(cluster.heddle(["logs", "again"]).ok(), "0: 1\n0: 2\n0: 3");
    assert!(
        cluster
            .heddle(["logs", "again", "--master"])
            .ok()
            .contains("exited with code 1; it has no retries left")
    );
}

#[test]
fn following_a_task_is_live_and_ends_with_it() {
    let cluster = Cluster::start(1);
    let command =
        format!("command = '[ $HEDDLE_TASK = 0 ] || exec sleep 999; echo early; {AWAIT_GO}; echo late'");
    cluster.submit("pair", &format!("tasks = 2\n{command}"));
    let follower = cluster.background(["logs", "pair", "--task", "0", "--follow"]);
    until("the first line", || follower.stdout() == "early\n");
    cluster.write("go", "");
    assert_eq!(follower.finish().ok(), "early\nlate");
    assert_eq!(cluster.status("pair")["state"], "running");
}

#[test]
fn a_log_far_larger_than_a_message_arrives_whole() {
    let cluster = Cluster::start(1);
    let mut content = vec![0; 50 << 20];
    fastrand::Rng::with_seed(1).fill(&mut content);
    cluster.write("big", &content);
    assert!(cluster.heddle(["run", "--file", "big", "--", "cat", "big"]).bytes() == content);
}

#[test]
fn a_follower_misses_and_repeats_nothing_across_restarts() {
    let mut cluster = Cluster::start(1);
    let script = "i=0; until [ -e go ]; do i=$((i+1)); echo $i; sleep 0.002; done; echo $i > last";
    let run = cluster.background(["run", "--", "sh", "-c", script]);
    for daemon in ["rm", "n1", "rm"] {
        let seen = run.stdout().len();
        until("more output", || run.stdout().len() > seen + 20);
        cluster.stop_daemon(daemon, Signal::SIGKILL);
        cluster.start_daemon(daemon);
    }
    cluster.write("go", "");
    let output = run.finish().ok();
    assert!(
        output
            .lines()
            .map(|line| line.parse::<u32>().unwrap())
            .eq(1..=cluster.lines("last")[0].parse().unwrap())
    );
}

#[test]
fn stalled_followers_block_neither_the_task_nor_the_cluster() {
    let cluster = Cluster::start(1);
    let script = format!("echo hello; {AWAIT_GO}; head -c 30000000 /dev/zero");
    cluster.heddle(["run", "--detach", "--name", "flood", "--", "sh", "-c", &script]).ok();
    let followers = [(); 6].map(|()| cluster.background(["logs", "flood", "--task", "0", "--follow"]));
    for follower in &followers {
        until("the first line", || follower.stdout() == "hello\n");
        signal(follower.pid(), Signal::SIGSTOP);
    }
    cluster.write("go", "");
    cluster.heddle(["wait", "flood"]).ok();
    assert_eq!(cluster.heddle(["run", "echo", "unhindered"]).ok(), "unhindered");
    let [first, ..] = followers;
    signal(first.pid(), Signal::SIGCONT);
    assert_eq!(first.finish().bytes().len(), 30_000_006);
}

#[test]
fn logs_on_a_lost_node_are_reported_missing() {
    let mut cluster = Cluster::with_flags(2, &["--node-timeout", "2s"], &[]);
    cluster.heddle(["run", "-n", "2", "--name", "both", "echo", "${HEDDLE_NODE}"]).ok();
    cluster.stop_daemon("n2", Signal::SIGKILL);
    let logs = cluster.heddle(["logs", "both"]).fails(1, &["1 of 2 nodes", "n2 is lost"]);
    assert!(logs.stdout.ends_with(b": n1\n"));
}

#[test]
fn a_capped_log_keeps_its_newest_output_and_says_how_much_went() {
    assert_caps_a_log(&Cluster::with_flags(1, &[], &["--log-limit", "1MiB"]));
}

#[test]
fn a_node_runs_on_the_filesystem_of_a_rootless_container() {
    let can_mount =
        Path::new("/dev/fuse").exists() && Command::new("fuse-overlayfs").arg("-V").output().is_ok();
    if !as_root() || !host_has("fuse-overlayfs", can_mount) {
        return;
    }
    let overlay = Overlay::mount();
    let mut cluster = Cluster::start(0);
    symlink(overlay.merged(), cluster.path("n1")).unwrap();
    cluster.add_node("n1", &["--log-limit", "1MiB"]);
    assert_caps_a_log(&cluster);
}

struct Overlay {
    folder: TempDir,
    _server: Run,
}

impl Overlay {
    fn mount() -> Self {
        let folder = tempfile::tempdir().unwrap();
        for name in ["lower", "upper", "work", "merged"] {
            fs::create_dir(folder.path().join(name)).unwrap();
        }
        let mut server = Command::new("fuse-overlayfs");
        server.current_dir(&folder).args([
            "-f",
            "-o",
            "lowerdir=lower,upperdir=upper,workdir=work",
            "merged",
        ]);
        let overlay = Self { _server: Run::start(&mut server), folder };
        let device = |path: &Path| path.metadata().unwrap().dev();
        until("the mount", || device(&overlay.merged()) != device(overlay.folder.path()));
        overlay
    }

    fn merged(&self) -> PathBuf {
        self.folder.path().join("merged")
    }
}

impl Drop for Overlay {
    fn drop(&mut self) {
        let _ = umount2(&self.merged(), MntFlags::MNT_DETACH);
    }
}

/// For a node that keeps 1 MiB of each log.
fn assert_caps_a_log(cluster: &Cluster) {
    let job = cluster.submit("count", "command = 'seq 1000000; exec sleep 999'");
    let whole = numbers(1_000_000);
    until("the log to be capped", || {
        disk_use(cluster, &job) <= MIB && written(cluster, &job) == whole.len() as u64
    });
    let logs = cluster.heddle(["logs", "count", "--task", "0"]);
    assert!(logs.stdout.len() as u64 > MIB * 9 / 10 && whole.as_bytes().ends_with(&logs.stdout));
    let dropped = whole.len() - logs.stdout.len();
    logs.fails(0, &[&format!("note: {dropped} bytes from task 0 were dropped")]);
}

#[test]
fn a_follower_that_is_behind_loses_nothing_to_the_cap() {
    let cluster = Cluster::with_flags(1, &[], &["--log-limit", "2MiB"]);
    let run = stopped_run(&cluster, "seq 4000000");
    // Once a later job's log has been capped, only the follower can be what spares this one.
    let later = cluster.heddle(["run", "--detach", "seq", "1000000"]).ok();
    cluster.heddle(["wait", &later]).ok();
    until("a later log to be capped", || disk_use(&cluster, &later) <= 2 * MIB);
    signal(run.pid(), Signal::SIGCONT);
    assert!(run.finish().bytes() == format!("0\n{}", numbers(4_000_000)).as_bytes());
    until("the log to be capped", || disk_use(&cluster, "j1") <= 2 * MIB);
}

#[test]
fn a_run_that_is_too_far_behind_reports_its_gaps_and_fails() {
    let cluster = Cluster::with_flags(1, &[], &["--log-limit", "1MiB"]);
    let run = stopped_run(&cluster, "seq 5000000");
    until("the log to be capped", || disk_use(&cluster, "j1") <= 17 * MIB);
    signal(run.pid(), Signal::SIGCONT);
    let (run, whole) = (run.finish(), format!("0\n{}", numbers(5_000_000)));
    assert!(run.stdout.ends_with(&whole.as_bytes()[whole.len() - 15 * MIB as usize..]));
    assert!(!run.stdout.contains(&0));
    let dropped = whole.len() - run.stdout.len();
    run.fails(1, &["its output is not whole", &format!(": {dropped} bytes of output were dropped")]);
}

#[tokio::test]
async fn a_reader_racing_the_cap_gets_each_byte_at_its_offset_across_a_restart() {
    const LINE: &[u8] = b"0123456789\n";
    const LENGTH: u64 = 200 * MIB;
    let mut cluster = Cluster::with_flags(1, &[], &["--log-limit", "1MiB"]);
    let half = format!("yes 0123456789 | head -c {}", LENGTH / 22 * 11);
    let job = cluster.submit("race", &format!("command = '{half}; {AWAIT_GO}; {half}'"));
    let client = Client::from_file(cluster.admin()).await.unwrap();
    let mut options = LogOptions::task(0);
    options.follow = true;
    let (mut logs, mut offset, mut dropped) = (client.logs(job.parse().unwrap(), options), 0, 0);
    let pattern = LINE.repeat(MIB as usize);
    while let Some(pieces) = logs.next().await.unwrap() {
        for piece in pieces {
            (offset, dropped) = (offset + piece.dropped, dropped + piece.dropped);
            assert!(pattern[offset as usize % LINE.len()..].starts_with(&piece.data), "at {offset}");
            offset += piece.data.len() as u64;
        }
        if offset > 0 && !cluster.path("go").exists() {
            until("the cap to overtake us", || {
                written(&cluster, &job) > 90 * MIB && disk_use(&cluster, &job) <= 17 * MIB
            });
            cluster.stop_daemon("n1", Signal::SIGKILL);
            cluster.write("go", "");
            cluster.start_daemon("n1");
        }
    }
    assert_eq!(offset, LENGTH / 22 * 22);
    assert!(dropped > 0);
}

#[test]
fn a_chatty_task_outlasts_crashes_a_stopped_follower_and_its_node_manager() {
    let mut cluster = Cluster::with_flags(1, &["--node-timeout", "60s"], &["--log-limit", "1MiB"]);
    let script = "while seq 20000; do echo >> counter; sleep 0.01; done; echo >> broken";
    let job = cluster.submit("chatty", &format!("kind = 'service'\ncommand = '{script}'"));
    for restarts in 1..=2 {
        signal(cluster.pids("chatty")[0], Signal::SIGKILL);
        cluster.status_when("chatty", |job| {
            job["tasks"][0]["restarts"] == restarts && job["tasks"][0]["state"] == "running"
        });
    }
    let task = cluster.pids("chatty");
    let keeps_counting = |cluster: &Cluster| {
        let count = cluster.lines("counter").len();
        until("the counter to move", || cluster.lines("counter").len() > count + 50);
    };
    let follower = cluster.background(["logs", "chatty", "--task", "0", "--follow"]);
    until("some output", || !follower.stdout().is_empty());
    signal(follower.pid(), Signal::SIGSTOP);
    keeps_counting(&cluster);
    cluster.stop_daemon("n1", Signal::SIGKILL);
    keeps_counting(&cluster);
    drop(follower);
    cluster.start_daemon("n1");
    until("the adopted log to be capped", || disk_use(&cluster, &job) <= 3 * MIB);
    assert_eq!((cluster.pids("chatty"), cluster.lines("broken").len()), (task, 0));
}

#[test]
fn a_gigabyte_with_no_newline_fills_neither_disk_nor_memory() {
    let cluster = Cluster::start(1);
    let job = cluster.submit("flood", "command = 'head -c 1000000000 /dev/zero; printf newest'");
    cluster.heddle(["wait", "flood"]).ok();
    until("the log to be capped", || disk_use(&cluster, &job) <= 64 * MIB);
    let logs = cluster.heddle(["logs", "flood", "--task", "0"]);
    assert!(logs.stdout.ends_with(b"\0newest"));
    let dropped = 1_000_000_006 - logs.stdout.len();
    logs.fails(0, &[&format!("note: {dropped} bytes")]);
    let status = fs::read_to_string(format!("/proc/{}/status", cluster.daemon("n1").pid())).unwrap();
    let peak_kib = status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap();
    assert!(peak_kib.parse::<u64>().unwrap() < 56 * 1024, "{peak_kib} KiB");
}

#[test]
fn default_settings_pass_on_far_more_than_the_cap() {
    let cluster = Cluster::start(1);
    assert_eq!(
        cluster.heddle(["run", "--", "head", "-c", "300000000", "/dev/zero"]).bytes().len(),
        300_000_000
    );
}

#[test]
fn a_chatty_crash_loop_evicts_only_its_own_logs() {
    let cluster = Cluster::with_flags(1, &[], &["--log-total-limit", "2MiB"]);
    cluster.heddle(["run", "--name", "quiet", "echo", "precious"]).ok();
    let command = "command = 'seq 20000; echo >> runs; wc -l < runs; exit 1'";
    let job = cluster.submit("loop", &format!("{command}\nretry = {{ count = 199, backoff = '0s' }}"));
    cluster.heddle(["wait", "loop"]).fails(1, &[]);
    until("old runs to be evicted", || disk_use(&cluster, &job) <= 2 * MIB);
    assert_eq!(cluster.heddle(["logs", "quiet"]).ok(), "0: precious");
    assert_eq!(cluster.heddle(["logs", "loop", "--task", "0"]).ok(), numbers(20_000) + "200");
    let all = cluster.heddle(["logs", "loop"]).fails(1, &["some logs of j2 have been deleted"]);
    assert!(all.stdout.ends_with(b"0: 200\n"));
}

#[test]
fn a_log_that_has_been_cut_is_still_the_oldest() {
    let cluster = Cluster::with_flags(1, &[], &["--log-total-limit", "16MiB"]);
    let script =
        "echo >> runs; if [ $(wc -l < runs) = 4 ]; then echo last words; else head -c 5000000 /dev/zero; fi";
    let job = cluster
        .submit("loop", &format!("command = '{script}; exit 1'\nretry = {{ count = 3, backoff = '20ms' }}"));
    cluster.heddle(["wait", "loop"]).fails(1, &[]);
    // Each is little enough to be made room for by one cut.
    for run in 1..=6 {
        let other = cluster.submit(&format!("other-{run}"), "command = 'head -c 1100000 /dev/zero'");
        cluster.heddle(["wait", &other]).ok();
        until("a cut", || disk_use(&cluster, &job) + run * 1_100_000 <= 16 * MIB);
    }
    assert_eq!(cluster.heddle(["logs", "loop", "--task", "0"]).ok(), "last words");
}

#[test]
fn a_follower_is_told_the_size_of_each_log_that_was_deleted_unread() {
    let cluster = Cluster::with_flags(1, &[], &["--log-total-limit", "1MiB"]);
    let script = format!("echo 0; {AWAIT_GO}; yes | head -c 499998");
    let run = cluster.background(["run", "--tasks", "60", "--parallel", "1", "--", "sh", "-c", &script]);
    until("the first line", || run.stdout() == "0\n");
    signal(run.pid(), Signal::SIGSTOP);
    cluster.write("go", "");
    cluster.heddle(["wait", "j1"]).ok();
    until("logs to be evicted", || disk_use(&cluster, "j1") <= 2 * MIB);
    signal(run.pid(), Signal::SIGCONT);
    let run = run.finish();
    let dropped = 60 * 500_000 - run.stdout.len();
    run.fails(1, &[&format!(": {dropped} bytes of output were dropped")]);
}

#[test]
fn old_logs_and_empty_folders_go_and_the_deletion_is_remembered() {
    let mut cluster = Cluster::start(1);
    for command in ["echo old", "echo recent", "true"] {
        cluster.heddle(["run", "--", "sh", "-c", command]).ok();
    }
    until("the silent job's folder to go", || !cluster.path("n1/logs/j3").exists());
    cluster.stop_daemon("n1", Signal::SIGTERM);
    for log in fs::read_dir(cluster.path("n1/logs/j1")).unwrap() {
        let eight_days_ago = SystemTime::now() - Duration::from_hours(8 * 24);
        fs::File::open(log.unwrap().path()).unwrap().set_modified(eight_days_ago).unwrap();
    }
    cluster.start_daemon("n1");
    until("the old job's folder to go", || !cluster.path("n1/logs/j1").exists());
    cluster.stop_daemon("n1", Signal::SIGTERM);
    cluster.start_daemon("n1");
    cluster.heddle(["logs", "j1", "--task", "0"]).fails(1, &["have been deleted", "seven days"]);
    assert_eq!(cluster.heddle(["logs", "j2"]).ok(), "0: recent");
    assert_eq!(cluster.heddle(["logs", "j3"]).ok(), "");
}

#[test]
fn a_node_refuses_logs_that_it_could_not_cap() {
    let cluster = Cluster::start(0);
    let node = ["--join", "rm/join.toml", "--data-dir", "n1", "--log-dir", "ram"];
    let tiny = Outcome::of(cluster.command("heddle-nm").args(node).args(["--log-limit", "1KiB"]));
    tiny.fails(2, &["--log-limit", "at least 1MiB"]);

    let on_ramfs = || {
        let mut command = Command::new("unshare");
        let script = "mkdir -p ram && mount -t ramfs none ram && exec \"$@\"";
        command.current_dir(cluster.path("")).args(["--mount", "sh", "-c", script, "sh"]);
        command
    };
    if host_has("a mount namespace", Outcome::of(on_ramfs().arg("true")).code == 0) {
        let refused = Outcome::of(on_ramfs().arg(programs("debug").join("heddle-nm")).args(node));
        refused.fails(1, &["cannot punch holes", "hint: give a --log-dir"]);
        // It got as far as starting a keeper, which has nothing to stay for.
        until("the keeper to leave", || cluster.keeper("n1").is_none());
    }
}

/// A `heddle run` that was stopped after the line `0`, and whose job has since run `command` and ended.
fn stopped_run(cluster: &Cluster, command: &str) -> Run {
    let run = cluster.background(["run", "--", "sh", "-c", &format!("echo 0; {AWAIT_GO}; {command}")]);
    until("the first line", || run.stdout() == "0\n");
    signal(run.pid(), Signal::SIGSTOP);
    cluster.write("go", "");
    cluster.heddle(["wait", "j1"]).ok();
    run
}

/// What `seq` prints.
fn numbers(last: u32) -> String {
    Outcome::of(Command::new("seq").arg(last.to_string())).ok() + "\n"
}

fn disk_use(cluster: &Cluster, job: &str) -> u64 {
    outputs(cluster, job).map(|log| log.blocks() * 512).sum()
}

fn written(cluster: &Cluster, job: &str) -> u64 {
    outputs(cluster, job).map(|log| log.len()).sum()
}

/// A job's logs of standard output on the first node.
fn outputs(cluster: &Cluster, job: &str) -> impl Iterator<Item = fs::Metadata> {
    let logs = fs::read_dir(cluster.path("n1/logs").join(job)).into_iter().flatten().flatten();
    logs.filter(|log| log.path().extension().unwrap() == "stdout").filter_map(|log| log.metadata().ok())
}
