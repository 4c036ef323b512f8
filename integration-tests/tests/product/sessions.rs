//! `heddle exec`, and `heddle run` with -i or -t.

use std::{
    fs::{self, File},
    process::Stdio,
    time::Duration,
};

use heddle_client::{Client, Output, SessionEvent};
use integration_tests::{Cluster, Run, eventually, is_alive, signal, until};
use nix::sys::signal::Signal;

use crate::{AWAIT_GO, piped, screen::Screen};

/// The two ways to start a session, in a cluster from `with_host`.
const COMMANDS: [&[&str]; 2] = [&["exec", "host"], &["run", "--name", "session"]];
/// Prints its own pid and a child's, and stays.
const FAMILY: &str = "sleep 999 & echo $$ $!; wait";

fn with_host() -> Cluster {
    let cluster = Cluster::start(1);
    cluster.submit("host", "command = ['sleep', '999']");
    cluster.pids("host");
    cluster
}

fn shell<'a>(command: &[&'a str], flags: &'a str, script: &'a str) -> Vec<&'a str> {
    [command, &[flags, "--", "sh", "-c", script]].concat()
}

fn family_of(run: &Run) -> Vec<i32> {
    let line = eventually("the pids", || Some(run.stdout()).filter(|line| line.ends_with('\n')));
    line.split_whitespace().map(|pid| pid.parse().unwrap()).collect()
}

#[test]
fn exec_runs_in_the_task_that_is_named() {
    let cluster = Cluster::start(2);
    cluster.submit("pair", "tasks = 2\ncommand = ['sleep', '999']\nenv.MODE = 'live'");
    cluster.pids("pair");
    let exec = |rest: &[&str]| cluster.heddle([&["exec", "pair"], rest].concat());
    assert_eq!(exec(&["--task", "1", "--", "sh", "-c", "echo $HEDDLE_TASK $MODE"]).ok(), "1 live");
    exec(&["--", "true"]).fails(2, &["pair has 2 tasks", "--task"]);
    exec(&["--task", "2", "--", "true"]).fails(1, &["task"]);
    exec(&["--task", "0", "--", "no-such-program"]).fails(127, &["`no-such-program` was not found"]);
    cluster.heddle(["kill", "pair"]).ok();
    exec(&["--task", "0", "--", "true"]).fails(1, &["not running"]);
}

#[test]
fn without_i_the_input_is_empty() {
    let cluster = with_host();
    assert_eq!(piped(&cluster, &["exec", "host", "--", "wc", "-c"], b"unsent").ok(), "0");
}

#[test]
fn outputs_stay_apart_and_the_exit_code_is_passed_on() {
    let cluster = with_host();
    for command in COMMANDS {
        let ended = cluster.heddle(shell(command, "-i", "printf out; printf err >&2; exit 7")).fails(7, &[]);
        assert!(ended.stdout == b"out" && ended.stderr.starts_with("err"), "{ended:?}");
        cluster.heddle(shell(command, "-i", "kill -USR1 $$")).fails(138, &[]);
    }
    assert_eq!(cluster.heddle(["logs", "session"]).ok(), "");
    cluster.write("cut.tar.gz", b"\x1f\x8b\x08\0");
    assert!(
        cluster.heddle(["run", "-i", "--package", "cut.tar.gz", "true"]).stderr.contains("could not start")
    );
    cluster.heddle(["run", "-i", "no-such-program"]).fails(127, &["`no-such-program` was not found"]);
    cluster
        .heddle(["run", "-i", "--set", "workdir=/no/such", "true"])
        .fails(126, &["cannot enter the folder"]);
}

#[test]
fn many_megabytes_pass_both_ways_unchanged() {
    let cluster = with_host();
    let bytes = Vec::from_iter((0..3 << 20).flat_map(|_| fastrand::u64(..).to_le_bytes()));
    for command in COMMANDS {
        assert!(piped(&cluster, &shell(command, "-i", "cat"), &bytes).bytes() == bytes, "{command:?}");
        // It may also end with most of its input unread.
        assert_eq!(piped(&cluster, &shell(command, "-i", "head -c 5"), &bytes).bytes(), bytes[..5]);
    }
}

#[test]
fn input_still_arrives_once_the_outputs_are_closed() {
    let cluster = with_host();
    for (command, file) in COMMANDS.into_iter().zip(["first", "second"]) {
        piped(&cluster, &shell(command, "-i", &format!("exec cat > {file} 2>&1")), &vec![7; 4 << 20]).ok();
        assert_eq!(cluster.path(file).metadata().unwrap().len(), 4 << 20);
    }
}

#[test]
fn a_session_ends_with_its_command_though_the_input_has_not() {
    let cluster = with_host();
    for command in COMMANDS {
        let mut heddle = cluster.command("heddle");
        heddle.args(shell(command, "-i", "sleep 999 & exit 3")).stdin(Stdio::piped()).stderr(Stdio::null());
        let mut heddle = heddle.spawn().unwrap();
        until("it to end", || heddle.try_wait().unwrap().is_some());
        assert_eq!(heddle.wait().unwrap().code(), Some(3));
    }
}

#[test]
fn a_client_that_is_killed_with_input_backed_up_leaves_no_process() {
    let cluster = with_host();
    let [exec, run] = COMMANDS;
    for (command, how, file) in
        [(exec, Signal::SIGKILL, "a"), (run, Signal::SIGINT, "b"), (run, Signal::SIGKILL, "c")]
    {
        let (mut heddle, script) = (cluster.command("heddle"), format!("echo $$ > {file}; exec sleep 999"));
        heddle
            .args(shell(command, "-i", &script))
            .stdin(File::open("/dev/zero").unwrap())
            .stderr(Stdio::null());
        let mut heddle = heddle.spawn().unwrap();
        let process = eventually("its pid", || cluster.lines(file).pop()?.parse().ok());
        let (counters, mut unchanged, mut last) = (format!("/proc/{}/io", heddle.id()), 0, String::new());
        until("every buffer to fill", || {
            let now = fs::read_to_string(&counters).unwrap();
            (unchanged, last) = (if now == last { unchanged + 1 } else { 0 }, now);
            unchanged == 10
        });
        // Other calls to the same node are not held up.
        assert_eq!(cluster.heddle(["exec", "host", "--", "echo", "free"]).ok(), "free");
        signal(heddle.id().cast_signed(), how);
        until("heddle to end", || heddle.try_wait().unwrap().is_some());
        heddle.wait().unwrap();
        until("its process to go", || !is_alive(process));
    }
}

#[test]
fn a_terminal_is_raw_and_passes_on_its_kind_its_size_and_ctrl_c() {
    let cluster = with_host();
    let script = "trap 'echo now $(stty size)' WINCH; trap 'echo caught; exit 9' INT
                  echo $TERM $(stty size); read line; echo got $line; while :; do sleep 0.02; done";
    for command in COMMANDS {
        let mut screen = Screen::start(&cluster, &shell(command, "-it", script));
        screen.expect("vt220 24 80\r\n");
        assert!(screen.is_raw());
        screen.press("hellp\x7fo\r");
        screen.expect("got hello\r\n");
        screen.resize(50, 132);
        screen.expect("now 50 132");
        screen.press("\x03");
        screen.expect("caught");
        assert_eq!(screen.finish(), 9);
    }
}

#[test]
fn the_terminal_is_restored_when_heddle_is_stopped() {
    let cluster = with_host();
    for command in COMMANDS {
        let mut screen = Screen::start(&cluster, &shell(command, "-it", "echo ready; exec sleep 999"));
        screen.expect("ready");
        signal(screen.pid(), Signal::SIGTERM);
        assert_eq!(screen.finish(), 143);

        // With no -i, Ctrl-C is ours.
        let mut screen = Screen::start(&cluster, &shell(command, "-t", "echo ready; exec sleep 999"));
        screen.expect("ready");
        screen.press("\x03");
        assert_eq!(screen.finish(), 130);
    }
    assert_eq!(cluster.status("session")["state"], "killed");
}

#[test]
fn a_client_that_is_killed_leaves_no_process() {
    let cluster = with_host();
    for command in COMMANDS {
        let run = cluster.background(shell(command, "-i", FAMILY));
        let family = family_of(&run);
        signal(run.pid(), Signal::SIGKILL);
        until("its processes to go", || !family.iter().copied().any(is_alive));
    }
    cluster.status_when("session", |job| !job["finished_at"].is_null());
    assert_eq!(cluster.status("host")["tasks"][0]["state"], "running");
}

#[test]
fn a_session_that_ends_just_after_another_leaves_no_process_either() {
    let cluster = with_host();
    let leave_orphan = |until: &str| {
        let run =
            cluster.background(shell(COMMANDS[0], "-i", &format!("setsid sleep 999 & echo $!; {until}")));
        (family_of(&run)[0], run)
    };
    let (first, _run) = leave_orphan(AWAIT_GO);
    let (second, _run) = leave_orphan(&format!("while kill -0 {first}; do sleep 0.01; done"));
    cluster.write("go", "");
    until("both orphans to go", || !is_alive(first) && !is_alive(second));
}

#[test]
fn a_broken_session_is_not_retried_and_leaves_no_process() {
    let mut cluster = with_host();
    for daemon in ["rm", "n1"] {
        let runs = COMMANDS.map(|command| cluster.background(shell(command, "-i", FAMILY)));
        let family = Vec::from_iter(runs.iter().flat_map(family_of));
        cluster.stop_daemon(daemon, Signal::SIGKILL);
        cluster.start_daemon(daemon);
        for run in runs {
            run.finish().fails(1, &["the session broke"]);
        }
        until("their processes to go", || !family.iter().copied().any(is_alive));
    }
}

#[test]
fn an_interactive_run_says_why_it_waits() {
    let mut cluster = Cluster::start(0);
    let run = cluster.background(["run", "-i", "echo", "at last"]);
    until("the reason", || run.stderr().contains("no node is running"));
    cluster.add_node("n1", &[]);
    assert_eq!(run.finish().ok(), "at last");
}

#[test]
fn what_cannot_be_interactive_is_refused() {
    let cluster = with_host();
    for command in COMMANDS {
        cluster.heddle(shell(command, "-it", "true")).fails(2, &["-t needs a terminal", "-i alone"]);
    }
    cluster.heddle(["run", "-i", "--detach", "true"]).fails(2, &["--detach", "--interactive"]);
    for flag in ["--tasks=2", "--set=retry.count=1"] {
        cluster.heddle(["run", "-i", flag, "true"]).fails(2, &["must be 1, with no retries"]);
    }
    assert_eq!(cluster.heddle(["list", "--all", "--json"]).json().as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn many_small_writes_wait_for_a_process_that_is_not_reading() {
    // More than its pipe holds, and then more frames than HTTP/2 lets wait by default.
    const FILLER: usize = 256 * 1024;
    const LINES: usize = 4000;
    let cluster = with_host();
    let client = Client::from_file(cluster.admin()).await.unwrap();
    let script = format!("until [ -e {} ]; do sleep 0.02; done; wc -c", cluster.path("go").display());
    let job = client.find("host").await.unwrap().id;
    let mut session = client.exec(job, 0, ["sh", "-c", &script], None).await.unwrap();
    session.input.write(&vec![0; FILLER]).await;
    for _ in 0..LINES {
        session.input.write(b"\n").await;
        // So that each is a frame of its own, on both legs.
        tokio::time::sleep(Duration::from_micros(100)).await;
    }
    session.input.close().await;
    cluster.write("go", "");
    let counted = SessionEvent::Wrote(Output::Stdout, format!("{}\n", FILLER + LINES).into());
    assert_eq!(session.output.next().await.unwrap(), Some(counted));
}
