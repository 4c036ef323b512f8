//! A daemon's wall clock is set, and nothing that is a length of time changes.

use std::{
    fs,
    process::Command,
    time::{Duration, Instant, UNIX_EPOCH},
};

use integration_tests::{Cluster, Outcome, host_has, libfaketime, until};
use nix::sys::signal::Signal;

/// Of a time limit, a retry's delay and a grace.
const LENGTH: Duration = Duration::from_secs(3);
const HOUR: i64 = 3600;

/// The wall clock of `command` will be off by whatever the file `offset` says just then.
pub fn fake_clock(offset: &std::path::Path, command: &mut Command) {
    command.env("LD_PRELOAD", libfaketime().unwrap()).env("FAKETIME_TIMESTAMP_FILE", offset);
    command.env("FAKETIME_NO_CACHE", "1").env("FAKETIME_DONT_FAKE_MONOTONIC", "1").env("NO_FAKE_STAT", "1");
}

pub fn set_clock(cluster: &Cluster, ahead: i64) {
    let offset = cluster.path("offset");
    fs::rename(cluster.write("offset.new", format!("{ahead:+}\n")), &offset).unwrap();
    let mut date = Command::new("date");
    fake_clock(&offset, date.arg("+%s"));
    let faked: i64 = Outcome::of(&mut date).ok().parse().unwrap();
    assert!(
        faked.abs_diff(UNIX_EPOCH.elapsed().unwrap().as_secs() as i64 + ahead) < 600,
        "the clock was not set"
    );
}

fn a_jump_changes_nothing(daemon: &str) {
    if !host_has("libfaketime", libfaketime().is_some()) {
        return;
    }
    let mut cluster = Cluster::with_flags(1, &["--node-timeout", "30s"], &[]);
    set_clock(&cluster, 0);
    fake_clock(&cluster.path("offset"), cluster.daemon_command(daemon));
    cluster.restart_daemon(daemon, Signal::SIGTERM);
    cluster.submit_writers("kv", "stateful = true\naffinity_wait = '0s'");
    let leased = cluster.stint("kv", 0, 0);

    // The last two also restart the daemon, which then takes the wrong time for the truth.
    for (round, (ahead, restarts)) in
        [(24, false), (-3, false), (24, true), (-3, true)].into_iter().enumerate()
    {
        let [limited, retried, stubborn] =
            ["limited", "retried", "stubborn"].map(|name| format!("{name}-{round}"));
        let (note, length) = ("cut -d ' ' -f 1 /proc/uptime >> $HEDDLE_JOB_NAME", LENGTH.as_secs());
        cluster.submit(&stubborn, &format!(
            "stop_grace = '{length}s'\ncommand = '''trap \"{note}\" TERM; {note}; while :; do sleep 0.1; done'''"
        ));
        until("the trap to be set", || cluster.lines(&stubborn).len() == 1);
        let began = Instant::now();
        cluster
            .submit(&limited, &format!("time_limit = '{length}s'\ncommand = '''{note}; exec sleep 999'''"));
        cluster.submit(
            &retried,
            &format!("retry = {{ count = 2, backoff = '{length}s' }}\ncommand = '''{note}; exit 1'''"),
        );
        let (killed, mut kill) = (Instant::now(), cluster.background(["kill", &stubborn]));
        until("each wait to begin", || {
            [(&limited, 1), (&retried, 2), (&stubborn, 2)]
                .iter()
                .all(|(job, lines)| cluster.lines(job).len() >= *lines)
        });
        set_clock(&cluster, ahead * HOUR);
        if restarts {
            cluster.restart_daemon(daemon, Signal::SIGTERM);
        }

        // One that was stretched by the jump would exhaust our patience.
        until("the grace and the limit to end", || {
            let (grace_is_over, limit_is_over) =
                (kill.has_ended(), cluster.status(&limited)["state"] == "failed");
            assert!(!grace_is_over || killed.elapsed() >= LENGTH, "the grace was cut short");
            assert!(!limit_is_over || began.elapsed() >= LENGTH, "the time limit was cut short");
            grace_is_over && limit_is_over
        });
        kill.finish().ok();
        assert_eq!(cluster.status(&limited)["tasks"][0]["reason"], "time_limit");
        cluster.heddle(["wait", &retried]).fails(1, &["exited with code 1"]);
        let runs = Vec::from_iter(cluster.lines(&retried).iter().map(|at| at.parse::<f64>().unwrap()));
        assert!(runs[2] - runs[1] >= LENGTH.as_secs_f64() - 0.02, "the delay was cut short: {runs:?}");
        cluster.assert_writing(&leased);
    }
    assert_eq!((cluster.pids("kv"), cluster.events("node_lost")), (vec![leased.pid], vec![]));
}

#[test]
fn a_jump_of_the_resource_managers_clock_changes_nothing() {
    a_jump_changes_nothing("rm");
}

#[test]
fn a_jump_of_a_node_managers_clock_changes_nothing() {
    a_jump_changes_nothing("n1");
}

#[test]
fn a_drains_deadline_outlasts_a_jump_and_then_a_restart() {
    if !host_has("libfaketime", libfaketime().is_some()) {
        return;
    }
    let mut cluster = Cluster::start(1);
    set_clock(&cluster, 0);
    fake_clock(&cluster.path("offset"), cluster.daemon_command("rm"));
    cluster.restart_daemon("rm", Signal::SIGTERM);
    cluster.submit("stays", "command = 'exec sleep 999'");
    let pids = cluster.pids("stays");
    set_clock(&cluster, 24 * HOUR);
    cluster.heddle(["drain", "n1", "--timeout", "10m"]).ok();
    cluster.restart_daemon("rm", Signal::SIGTERM);
    let node = cluster.node("n1");
    assert!(node["drain"]["remaining_seconds"].as_u64() > Some(300), "{node}");
    assert_eq!(cluster.pids("stays"), pids);
}
