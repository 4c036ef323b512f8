//! `heddle run`.

use std::{
    collections::BTreeMap,
    fs::{self, File, Permissions},
    io::{BufRead, BufReader, Read},
    os::unix::fs::PermissionsExt,
    process::Stdio,
};

use integration_tests::{Cluster, Outcome, is_alive, signal, until};
use nix::sys::signal::Signal;

use crate::{AWAIT_GO, sorted};

#[test]
fn it_passes_on_both_outputs_and_the_exit_code() {
    let cluster = Cluster::start(1);
    let run = cluster.heddle(["run", "--", "sh", "-c", "printf out; printf err >&2"]);
    assert_eq!((run.code, &*run.stdout, &*run.stderr), (0, &b"out"[..], "err"));
    cluster.heddle(["run", "--", "sh", "-c", "exit 7"]).fails(7, &["task 0 on n1 exited with code 7"]);
    cluster.heddle(["run", "--", "sh", "-c", "kill -USR1 $$"]).fails(138, &["SIGUSR1"]);
    cluster.heddle(["run", "--", "sh", "-c", "kill -40 $$"]).fails(168, &["signal 40"]);
}

#[test]
fn it_runs_in_the_callers_folder_with_their_environment_unless_isolated() {
    let cluster = Cluster::start(1);
    let run = |flags: &[&str]| {
        let script = "echo $PWD ${MINE-unset} $GIVEN $HEDDLE_TASK; touch $TMPDIR/usable";
        let mut command = cluster.command("heddle");
        command.env("MINE", "mine").env("HEDDLE_TASK", "9").arg("run").args(flags);
        Outcome::of(command.args(["--env", "GIVEN=a=b", "--", "sh", "-c", script])).ok()
    };
    assert_eq!(run(&[]), format!("{} mine a=b 0", cluster.path("").canonicalize().unwrap().display()));
    let isolated = run(&["--isolated"]);
    let (folder, rest) = isolated.split_once(' ').unwrap();
    assert!(folder.contains("n1/work/") && rest == "unset a=b 0", "{isolated}");
    until("the folder to be deleted", || fs::read_dir(cluster.path("n1/work")).unwrap().count() == 0);

    fs::write(cluster.admin(), fs::read_to_string(cluster.admin()).unwrap() + "isolated = true\n").unwrap();
    assert!(run(&[]).ends_with("unset a=b 0"));
}

#[test]
fn a_task_gets_its_variables_and_nothing_of_the_daemons() {
    let cluster = Cluster::start(1);
    let output = cluster.heddle(["run", "--isolated", "--name", "vars", "--", "env"]).ok();
    let env: BTreeMap<_, _> = output.lines().filter_map(|line| line.split_once('=')).collect();
    let names = "HEDDLE_CONTAINER_ID HEDDLE_COPY HEDDLE_EPOCH HEDDLE_HOST HEDDLE_JOB_ID HEDDLE_JOB_NAME HEDDLE_NODE \
                 HEDDLE_PEERS HEDDLE_ROLE \
                 HEDDLE_STANDBY HEDDLE_TASK HEDDLE_TASKS HOME PATH TMPDIR";
    assert_eq!(Vec::from_iter(env.keys().copied()).join(" "), names);
    let values =
        ["JOB_ID", "JOB_NAME", "NODE", "ROLE", "TASK", "TASKS"].map(|name| env[&*format!("HEDDLE_{name}")]);
    assert_eq!(values, ["j1", "vars", "n1", "main", "0", "1"]);

    let signals = cluster.heddle(["run", "--", "grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]).ok();
    assert_eq!(signals, "SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000");
    // The fourth is the one with which `ls` reads the folder.
    assert_eq!(cluster.heddle(["run", "--", "ls", "/proc/self/fd"]).ok(), "0\n1\n2\n3");
}

#[test]
fn many_tasks_spread_over_nodes_and_never_mix_within_a_line() {
    let cluster = Cluster::start(3);
    let script = "printf $HEDDLE_NODE; sleep 0.05; printf ' of %s' $HEDDLE_TASKS";
    let output = cluster.heddle(["run", "--tasks", "6", "--", "sh", "-c", script]).ok();
    assert_eq!(sorted(&output), ["n1 of 6", "n1 of 6", "n2 of 6", "n2 of 6", "n3 of 6", "n3 of 6"]);
    let labelled = cluster.heddle(["run", "-n", "2", "--label", "echo", "${HEDDLE_TASK}"]).ok();
    assert_eq!(sorted(&labelled), ["0: 0", "1: 1"]);
}

#[test]
fn shipped_files_are_each_tasks_own_and_never_stale() {
    let cluster = Cluster::start(2);
    let script = cluster.write("my script", "#!/bin/sh\ncat data; echo changed > data\n");
    fs::set_permissions(script, Permissions::from_mode(0o700)).unwrap();
    for content in ["first", "second"] {
        cluster.write("data", format!("{content}\n"));
        let output =
            cluster.heddle(["run", "-n", "20", "--file", "my script", "--file", "data", "--", "./my script"]);
        assert_eq!(sorted(&output.ok()), [content; 20]);
    }
    assert_eq!(fs::read_dir(cluster.path("rm/packages/admin")).unwrap().count(), 3);
}

#[test]
fn an_interrupt_kills_the_job() {
    let cluster = Cluster::start(1);
    let run = cluster.background(["run", "--name", "long", "--", "sh", "-c", "echo $$; exec sleep 999"]);
    until("the task to start", || run.stdout().ends_with('\n'));
    let task = run.stdout().trim().parse().unwrap();
    signal(run.pid(), Signal::SIGINT);
    run.finish().fails(130, &["killing long"]);
    assert!(!is_alive(task));
    assert_eq!(cluster.status("long")["state"], "killed");
}

#[test]
fn a_closed_pipe_is_no_error_and_ends_the_job() {
    let cluster = Cluster::start(1);
    let mut command = cluster.command("heddle");
    command.args(["run", "--name", "chatty", "--", "sh", "-c", "while :; do echo more; sleep 0.01; done"]);
    let mut run = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    assert_eq!(BufReader::new(run.stdout.take().unwrap()).lines().next().unwrap().unwrap(), "more");
    let ended = run.wait_with_output().unwrap();
    assert_eq!((ended.status.code(), &*ended.stderr), (Some(0), &b""[..]));
    assert_eq!(cluster.status("chatty")["state"], "killed");
}

#[test]
fn unnamed_runs_never_collide() {
    let cluster = Cluster::start(1);
    cluster.heddle(["run", "--detach", "--name", "sleep-2", "--", "sleep", "999"]).ok();
    let names =
        [(); 3].map(|()| cluster.status(&cluster.heddle(["run", "-d", "sleep", "999"]).ok())["name"].clone());
    assert_eq!(names, ["sleep-3", "sleep-4", "sleep-5"]);
}

#[test]
fn it_says_why_it_waits() {
    let mut cluster = Cluster::start(0);
    let run = cluster.background(["run", "--", "echo", "at last"]);
    until("the reason", || {
        run.stderr().contains("waiting: its master needs 0 CPUs and 8MiB, but no node is running")
    });
    cluster.add_node("n1", &[]);
    assert_eq!(run.finish().ok(), "at last");
}

#[test]
fn a_terminal_shows_the_progress_of_many_tasks() {
    let cluster = Cluster::start(1);
    let terminal = nix::pty::openpty(None, None).unwrap();
    let mut command = cluster.command("heddle");
    command.env("TERM", "xterm").args([
        "run",
        "-n",
        "3",
        "--",
        "sh",
        "-c",
        &format!("[ $HEDDLE_TASK = 0 ] || {AWAIT_GO}"),
    ]);
    let mut run = command.stderr(terminal.slave).spawn().unwrap();
    drop(command);
    let (mut screen, mut shown) = (File::from(terminal.master), Vec::new());
    while !String::from_utf8_lossy(&shown).contains("1/3 2 running, 1 succeeded") {
        let mut bytes = [0; 1024];
        let length = screen.read(&mut bytes).unwrap();
        shown.extend_from_slice(&bytes[..length]);
    }
    cluster.write("go", "");
    assert!(run.wait().unwrap().success());
}
