//! What someone new to Heddle is likely to try, and what they are told.

use std::{
    fs::{File, Permissions},
    os::unix::fs::PermissionsExt,
};

use integration_tests::{Cluster, signal, until};
use nix::sys::signal::Signal;

use crate::{AWAIT_GO, screen::Screen};

#[test]
fn a_mistaken_command_line_is_put_right() {
    let cluster = Cluster::start(1);
    cluster.write("job.toml", "name = 'a'\ncommand = 'true'\n");
    let cases: &[(&[&str], &str)] = &[
        (&["run", "job.toml"], "`heddle submit job.toml`"),
        (&["run", "--set", "command=false", "true"], "--set cannot give `command`"),
        (&["run", "--cpus", "1", "--set", "cpus=2", "true"], "`cpus` is given both"),
        (&["run", "--env", "A=1", "--set", "env.A=2", "true"], "`env.A` is given both"),
        (&["run", "--file", "job.toml", "--set", "files=job.toml", "true"], "`files` is given both"),
        (&["run", "--set", "schedule=@daily", "true"], "add --detach"),
        (&["stop", "web"], "'kill'"),
        (&["cancel", "web"], "'kill'"),
        (&["down", "--config", "rm/admin.toml"], "take no --config"),
    ];
    for (arguments, words) in cases {
        cluster.heddle(*arguments).fails(2, &[words]);
    }
    cluster.heddle(["run", "echo hi | wc"]).fails(127, &["heddle run -- sh -c"]);
    assert!(!cluster.heddle(["run", "absent"]).stderr.contains("heddle run -- sh -c"));
    assert!(cluster.heddle(["logs", "--help"]).ok().contains("Needs --task"));
    cluster
        .heddle(["down", "--dir", "rm"])
        .fails(1, &["data folder of one daemon", &format!("kill {}", cluster.daemon("rm").pid())]);
}

#[test]
fn output_that_went_to_standard_error_is_pointed_at() {
    let cluster = Cluster::start(1);
    cluster.write("noisy.toml", "name = 'noisy'\ncommand = 'echo why >&2; exit 3'");
    cluster.heddle(["submit", "--wait", "noisy.toml"]).fails(1, &["`heddle logs j1 --stderr`"]);
    cluster.heddle(["wait", "noisy"]).fails(1, &["`heddle logs j1 --stderr`"]);
    assert_eq!(cluster.heddle(["logs", "noisy"]).fails(0, &["note:", "--stderr"]).stdout, b"");
    for script in ["true", "echo out; echo err >&2"] {
        cluster.heddle(["run", "--name", "other", "--", "sh", "-c", script]).ok();
        assert_eq!(cluster.heddle(["logs", "other"]).stderr, "");
    }
}

#[test]
fn a_last_line_with_no_newline_is_shown_when_its_task_ends() {
    let cluster = Cluster::start(1);
    let script = format!("[ $HEDDLE_TASK = 1 ] && exec sleep 999; printf 'first\\nlast'; {AWAIT_GO}");
    let run = cluster.background(["run", "--name", "pair", "-n", "2", "--", "sh", "-c", &script]);
    until("the whole line", || run.stdout() == "first\n");
    cluster.write("go", "");
    until("the rest", || run.stdout() == "first\nlast\n");
    let latecomer = cluster.background(["logs", "pair", "--follow"]);
    until("both lines", || latecomer.stdout() == "0: first\n0: last\n");
}

#[test]
fn a_last_line_with_no_newline_is_shown_on_an_interrupt() {
    let cluster = Cluster::start(1);
    let script = "[ $HEDDLE_TASK = 1 ] || printf 'first\\nlast'; exec sleep 999";
    let run = cluster.background(["run", "--name", "pair", "-n", "2", "--label", "--", "sh", "-c", script]);
    until("the whole line", || run.stdout() == "0: first\n");
    for reader in [cluster.background(["logs", "pair", "--follow"]), run] {
        until("the whole line", || reader.stdout() == "0: first\n");
        signal(reader.pid(), Signal::SIGINT);
        assert_eq!(reader.finish().fails(130, &[]).stdout, b"0: first\n0: last\n");
    }
}

#[test]
fn an_interrupted_wait_says_that_the_job_keeps_running() {
    let cluster = Cluster::start(0);
    cluster.write("long.toml", "name = 'long'\ncommand = 'true'");
    for arguments in [&["submit", "--wait", "long.toml"][..], &["wait", "j1"]] {
        let waiter = cluster.background(arguments);
        until("it to wait", || waiter.stderr().contains("waiting:"));
        signal(waiter.pid(), Signal::SIGINT);
        waiter.finish().fails(130, &["keeps running", "`heddle kill j1`"]);
    }
    assert_eq!(cluster.status("long")["state"], "pending");
}

#[test]
fn a_token_that_is_written_to_a_file_is_private() {
    let cluster = Cluster::start(0);
    let file = File::create(cluster.path("ada.toml")).unwrap();
    file.set_permissions(Permissions::from_mode(0o644)).unwrap();
    let mut create = cluster.command("heddle");
    assert!(create.args(["token", "create", "--user", "ada"]).stdout(file).status().unwrap().success());
    assert_eq!(cluster.path("ada.toml").metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn the_task_bar_fits_in_80_columns() {
    let cluster = Cluster::start(1);
    let script = "case $HEDDLE_TASK in 0) exit 0;; 1) exit 1;; *) exec sleep 999;; esac";
    let mut screen = Screen::start(&cluster, &["run", "-n", "10000", "--", "sh", "-c", script]);
    screen.expect(" 2/10000 4 running, 9994 pending, 1 succeeded, 1 failed");
    let shown = screen.text();
    let last = shown.rsplit("\x1b[2K").find(|line| line.contains("1 failed")).unwrap();
    assert!(last.trim_end().len() <= 80, "{last:?}");
}

#[test]
fn a_task_that_empties_its_log_is_pointed_out_to_a_follower() {
    let cluster = Cluster::start(1);
    let script = format!("echo a long first line >&2; {}; echo next > /dev/stderr", crate::AWAIT_GO);
    let run = cluster.background(["run", "sh", "-c", &script]);
    until("the first line", || run.stderr().contains("first line"));
    cluster.write("go", "");
    run.finish().fails(0, &["task 0 emptied its log here", "`>&2`", "next"]);
}
