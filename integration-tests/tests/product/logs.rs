//! `heddle logs`.

use integration_tests::{Cluster, signal, until};
use nix::sys::signal::Signal;

use crate::{AWAIT_GO, sorted};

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
    assert!(cluster.heddle(["logs", "again", "--master"]).ok().contains("exited with code 1; giving it up"));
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
