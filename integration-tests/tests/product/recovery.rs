//! Daemons die, and work goes on.

pub mod clocks;
mod fencing;
mod first_process;
mod machines;
mod waiting;

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use integration_tests::{Cluster, Outcome, eventually, is_alive, signal, until};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::{AWAIT_GO, pid};

/// So long that no node is lost, however slowly its node manager starts.
const NO_LOSS: [&str; 2] = ["--node-timeout", "5m"];
const SERVICE: &str = "kind = 'service'\ntasks = 4\ncommand = ['sleep', '999']";

/// Shows that the master is in charge, by killing one task and seeing it alone replaced.
fn assert_in_charge(cluster: &Cluster, job: &str, before: &[i32]) -> Vec<i32> {
    assert_eq!(cluster.pids(job), before);
    signal(before[0], Signal::SIGKILL);
    let after = eventually("a replacement", || Some(cluster.pids(job)).filter(|now| now[0] != before[0]));
    assert_eq!(after[1..], before[1..]);
    assert!(after.iter().copied().all(is_alive));
    after
}

#[test]
fn no_acknowledged_job_is_lost_when_the_resource_manager_is_killed() {
    let mut cluster = Cluster::start(0);
    let (stop, mut rng) = (AtomicBool::new(false), fastrand::Rng::with_seed(1));
    let commands = [(); 3].map(|()| cluster.command("heddle"));
    let acknowledged: Vec<String> = thread::scope(|scope| {
        let submitters = commands.map(|mut command| {
            command.args(["run", "--detach", "true"]);
            let stop = &stop;
            let submits = std::iter::from_fn(move || {
                (!stop.load(Ordering::Relaxed)).then(|| Outcome::of(&mut command))
            });
            scope.spawn(|| submits.filter(|run| run.code == 0).map(Outcome::ok).collect::<Vec<_>>())
        });
        for _ in 0..15 {
            let count = || cluster.heddle(["list", "--json"]).json().as_array().unwrap().len();
            let goal = count() + rng.usize(1..10);
            until("more submits", || count() >= goal);
            cluster.stop_daemon("rm", Signal::SIGKILL);
            cluster.start_daemon("rm");
        }
        stop.store(true, Ordering::Relaxed);
        submitters.into_iter().flat_map(|submitter| submitter.join().unwrap()).collect()
    });
    let jobs = cluster.heddle(["list", "--json"]).json();
    let known: Vec<_> = jobs.as_array().unwrap().iter().map(|job| job["id"].as_str().unwrap()).collect();
    assert!(acknowledged.iter().all(|id| known.contains(&&**id)));
    assert_eq!(known.len(), acknowledged.len(), "a repeated submit must not make a second job");
    cluster.add_node("n1", &[]);
    until("every job to succeed", || {
        cluster.heddle(["list", "--state", "succeeded", "--json"]).json().as_array().unwrap().len()
            == known.len()
    });
}

#[test]
fn running_jobs_keep_their_processes_whichever_daemon_restarts() {
    let mut cluster = Cluster::start(2);
    cluster.submit("web", SERVICE);
    let mut pids = cluster.pids("web");
    let master = cluster.status_when("web", |status| status["master"]["pid"].is_number())["master"].clone();
    for how in [Signal::SIGKILL, Signal::SIGTERM] {
        for daemons in [&["rm"][..], &["n1"], &["rm", "n1", "n2"]] {
            daemons.iter().for_each(|daemon| drop(cluster.stop_daemon(daemon, how)));
            daemons.iter().for_each(|daemon| cluster.start_daemon(daemon));
            pids = assert_in_charge(&cluster, "web", &pids);
        }
    }
    let status = cluster.status("web");
    assert_eq!((&status["master"], &status["tasks"][0]["restarts"]), (&master, &json!(6)));
    cluster.heddle(["kill", "web"]).ok();
    assert!(!pids.into_iter().any(is_alive));
}

#[test]
fn an_exit_while_every_daemon_is_down_is_reported() {
    let mut cluster = Cluster::start(1);
    cluster.submit("late", &format!("command = '{AWAIT_GO}; exit 7'"));
    let task = cluster.pids("late")[0];
    ["n1", "rm"].into_iter().for_each(|daemon| drop(cluster.stop_daemon(daemon, Signal::SIGKILL)));
    cluster.write("go", "");
    until("the task to exit", || !is_alive(task));
    // The node is first, and has to wait for the resource manager.
    cluster.spawn_daemon("n1");
    cluster.start_daemon("rm");
    cluster.heddle(["wait", "late"]).fails(1, &["exited with code 7"]);
}

#[test]
fn a_new_master_adopts_the_tasks_until_the_attempts_run_out() {
    let cluster = Cluster::start(2);
    cluster.submit("web", &format!("{SERVICE}\nmaster.attempts = 3"));
    let mut pids = cluster.pids("web");
    for attempt in 1..=3 {
        let status = cluster.status_when("web", |status| {
            status["master"]["attempt"] == attempt && status["master"]["pid"].is_number()
        });
        pids = assert_in_charge(&cluster, "web", &pids);
        signal(pid(&status["master"]["pid"]), Signal::SIGKILL);
    }
    cluster.heddle(["wait", "web"]).fails(1, &["its master failed 3 times", "SIGKILL"]);
    assert!(!pids.into_iter().any(is_alive));
}

#[test]
fn every_batch_task_runs_once_while_daemons_and_masters_are_killed() {
    let mut cluster = Cluster::start(2);
    let command = "command = 'echo $HEDDLE_TASK >> runs; sleep 0.02'";
    cluster.submit("once", &format!("tasks = 600\nmaster.attempts = 99\n{command}"));
    let mut rng = fastrand::Rng::with_seed(1);
    for goal in (30..560).step_by(35) {
        until("progress", || cluster.lines("runs").len() >= goal);
        match rng.choice(["rm", "n1", "n2", "master"]).unwrap() {
            "master" => cluster.status("once")["master"]["pid"]
                .as_i64()
                .into_iter()
                .for_each(|pid| signal(pid as i32, Signal::SIGKILL)),
            daemon => {
                cluster.stop_daemon(daemon, Signal::SIGKILL);
                cluster.start_daemon(daemon);
            }
        }
    }
    cluster.heddle(["wait", "once"]).ok();
    let mut runs: Vec<u32> = cluster.lines("runs").iter().map(|line| line.parse().unwrap()).collect();
    runs.sort_unstable();
    assert_eq!(runs, Vec::from_iter(0..600));
}

#[test]
fn a_lost_nodes_tasks_move_and_its_old_copies_die_when_it_returns() {
    let cluster = Cluster::with_flags(2, &["--node-timeout", "2s"], &[]);
    cluster.submit("web", SERVICE);
    let (before, status) = (cluster.pids("web"), cluster.status("web"));
    // The master's own node, so that it is replaced too.
    let lost = status["master"]["node"].as_str().unwrap();
    let stranded: Vec<_> = (0..4).filter(|&task| status["tasks"][task]["node"] == lost).collect();
    signal(cluster.daemon(lost).pid(), Signal::SIGSTOP);
    let moved = cluster.status_when("web", |status| {
        (0..4).all(|task| status["tasks"][task]["pid"].is_number() && status["tasks"][task]["node"] != lost)
    });
    assert_eq!(
        (&cluster.node(lost)["state"], &moved["tasks"][stranded[0]]["reason"]),
        (&json!("lost"), &json!("node_lost"))
    );

    let after = cluster.pids("web");
    signal(cluster.daemon(lost).pid(), Signal::SIGCONT);
    until("the old copies to die", || !stranded.iter().any(|&task| is_alive(before[task])));
    until("the node to be empty", || {
        cluster.node(lost)["state"] == "running" && cluster.node(lost)["containers"] == 0
    });
    assert_in_charge(&cluster, "web", &after);
}

#[test]
fn containers_outlive_their_keeper() {
    let cluster = Cluster::start(1);
    cluster.submit("web", &SERVICE.replace('4', "2"));
    cluster.submit("batch", &format!("command = '{AWAIT_GO}'"));
    let (pids, _) = (cluster.pids("web"), cluster.pids("batch"));
    let keeper = cluster.keeper("n1").unwrap();
    signal(keeper, Signal::SIGKILL);
    until("another keeper", || cluster.keeper("n1").is_some_and(|new| new != keeper));

    cluster.write("go", "");
    cluster.heddle(["wait", "batch"]).fails(1, &["keeper died"]);
    assert_eq!(cluster.status("batch")["tasks"][0]["reason"], "exit_unknown");
    let pids = assert_in_charge(&cluster, "web", &pids);
    cluster.heddle(["kill", "web"]).ok();
    assert!(!pids.into_iter().any(is_alive));
}
