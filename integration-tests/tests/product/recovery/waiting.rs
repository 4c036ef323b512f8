//! Commands that wait or follow carry on when daemons restart, and a lost reply costs nothing.

use std::{
    fs,
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    thread,
};

use integration_tests::{Cluster, Run, is_alive, until};
use nix::sys::signal::Signal;
use serde_json::Value;

use super::NO_LOSS;
use crate::AWAIT_GO;

const COUNT: &str =
    "i=0; until [ -e go ]; do i=$((i+1)); echo $i; sleep 0.005; done; echo $i > $HEDDLE_JOB_NAME.last";

/// Restarts each daemon in each way, and then both at once. Each of `followers` must get more after each.
fn restart_daemons(cluster: &mut Cluster, followers: &[&Run]) {
    for how in [Signal::SIGKILL, Signal::SIGTERM] {
        for daemons in [&["rm"][..], &["n1"], &["rm", "n1"]] {
            daemons.iter().for_each(|daemon| drop(cluster.stop_daemon(daemon, how)));
            daemons.iter().for_each(|daemon| cluster.start_daemon(daemon));
            for follower in followers {
                let seen = follower.stdout().len();
                until("more output", || {
                    assert!(is_alive(follower.pid()), "it has ended: {}", follower.stderr());
                    follower.stdout().len() > seen
                });
            }
        }
    }
}

#[test]
fn waits_and_followers_carry_on_and_miss_and_repeat_nothing() {
    let mut cluster = Cluster::with_flags(0, &NO_LOSS, &[]);
    cluster.write("job.toml", format!("name = 'job'\nworkdir = '.'\ncommand = '{COUNT}'"));
    // With no node, each says why it waits, and so shows that it has connected.
    let once_waiting = |arguments: &[&str]| {
        let command = cluster.background(arguments);
        until("it to wait", || command.stderr().contains("waiting"));
        command
    };
    let (submit, wait) = (once_waiting(&["submit", "job.toml", "--wait"]), once_waiting(&["wait", "job"]));
    let run = once_waiting(&["run", "--name", "run", "--", "sh", "-c", COUNT]);
    cluster.add_node("n1", &[]);
    cluster.pids("job");
    let logs = cluster.background(["logs", "job", "--task", "0", "--follow"]);
    let events = cluster.background(["events", "--follow", "--json"]);
    until("both to follow", || !logs.stdout().is_empty() && !events.stdout().is_empty());

    restart_daemons(&mut cluster, &[&run, &logs]);
    cluster.write("go", "");
    assert_eq!(submit.finish().ok(), "j1");
    wait.finish().ok();
    for (job, follower) in [("run", run), ("job", logs)] {
        let (output, last) = (follower.finish().bytes(), cluster.lines(&format!("{job}.last")));
        let written = String::from_iter((1..=last[0].parse().unwrap()).map(|line: u32| format!("{line}\n")));
        assert_eq!(String::from_utf8(output).unwrap(), written);
    }
    let kept = cluster.heddle(["events", "--json"]).json().as_array().unwrap().clone();
    let followed = || {
        Vec::from_iter(events.stdout().lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()))
    };
    until("the last event", || followed().contains(kept.last().unwrap()));
    assert_eq!(followed()[..kept.len()], kept);
}

#[test]
fn a_kill_and_a_drain_wait_on_until_the_processes_are_gone() {
    let mut cluster = Cluster::with_flags(1, &NO_LOSS, &[]);
    let command = format!("trap 'touch stopping' TERM; touch started; {AWAIT_GO}");
    cluster.submit("slow", &format!("stop_grace = '1h'\ncommand = \"{command}\""));
    until("the trap to be set", || cluster.path("started").exists());
    let mut waits = [&["kill", "slow"][..], &["drain", "n1", "--wait"]].map(|it| cluster.background(it));
    until("both to wait", || cluster.path("stopping").exists() && waits[1].stderr().contains("waiting"));

    restart_daemons(&mut cluster, &[]);
    assert!(!waits.iter_mut().any(Run::has_ended));
    cluster.write("go", "");
    assert_eq!(waits.map(|wait| wait.finish().ok()), ["slow (j1) killed", "n1 decommissioned"]);
}

#[test]
fn a_submit_whose_reply_is_lost_makes_one_job() {
    let mut cluster = Cluster::start(0);
    let (relay, admin) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), fs::read_to_string(cluster.admin()).unwrap());
    let manager = admin.lines().find(|line| line.starts_with("address")).unwrap().split('"').nth(1).unwrap();
    cluster.write("relayed.toml", admin.replace(manager, &relay.local_addr().unwrap().to_string()));
    // With no name, nothing but its key can tell that it is the same job.
    let submit = cluster.background(["--config", "relayed.toml", "run", "--detach", "true"]);
    let jobs =
        |cluster: &Cluster| cluster.heddle(["list", "--all", "--json"]).json().as_array().unwrap().len();
    let connect = || {
        let (near, far) = (relay.accept().unwrap().0, TcpStream::connect(manager).unwrap());
        let (mut from, mut to) = (near.try_clone().unwrap(), far.try_clone().unwrap());
        thread::spawn(move || io::copy(&mut from, &mut to));
        (near, far)
    };

    let ((mut near, mut far), mut bytes) = (connect(), [0; 4096]);
    while let (length @ 1.., 0) = (far.read(&mut bytes).unwrap(), jobs(&cluster)) {
        near.write_all(&bytes[..length]).unwrap();
    }
    assert_eq!((jobs(&cluster), submit.stdout()), (1, String::new()));
    cluster.restart_daemon("rm", Signal::SIGTERM);
    near.shutdown(Shutdown::Both).unwrap();
    let (mut near, mut far) = connect();
    thread::spawn(move || io::copy(&mut far, &mut near));
    assert_eq!((submit.finish().ok(), jobs(&cluster)), ("j1".into(), 1));
}
