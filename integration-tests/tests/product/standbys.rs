//! Standbys, and failing over to them.

use std::{
    collections::BTreeMap,
    env, fs, thread,
    time::{Duration, Instant},
};

use integration_tests::{Cluster, is_alive, signal, until};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::{
    pid,
    state::{QUICK_LOSS, folders},
};

/// Every task of a job, each followed by its standbys.
fn copies(status: &Value) -> Vec<&Value> {
    let tasks = status["tasks"].as_array().unwrap().iter();
    tasks.flat_map(|task| [task].into_iter().chain(task["standby_tasks"].as_array().unwrap())).collect()
}

fn until_all_are_up(cluster: &Cluster, job: &str, count: usize) -> Value {
    // A job and its tasks are read one after the other, so either can be ahead.
    cluster.status_when(job, |status| {
        status["metrics"]["running-containers"] == count
            && copies(status).iter().filter(|copy| copy["ready"] == true).count() == count
    })
}

#[test]
fn standbys_keep_to_other_nodes_and_to_other_racks_while_there_are_any() {
    let mut cluster = Cluster::start(0);
    // The roomiest nodes share a rack.
    let nodes = [("a1", "a", "64"), ("a2", "a", "64"), ("b1", "b", "8")];
    nodes
        .into_iter()
        .for_each(|(name, rack, cpus)| cluster.add_node(name, &["--rack", rack, "--cpus", cpus]));
    cluster.submit_writers("pairs", "stateful = true\ntasks = 3\nstandbys = 1");
    cluster.submit_writers("trio", "stateful = true\nstandbys = 2");
    let status = until_all_are_up(&cluster, "pairs", 6);
    for index in 0..3 {
        let [task, standby] = [0, 1].map(|copy| cluster.stint("pairs", index, copy));
        assert!(task.node[..1] != standby.node[..1] && !task.is_standby && standby.is_standby);
        assert_eq!(status["tasks"][index as usize]["standbys"], json!([standby.node]));
        let log = |name: String| cluster.heddle(["logs", "pairs", "--task", &name]).ok();
        assert_eq!(log(index.to_string()), format!("epoch {}, copy 0", task.epoch));
        assert_eq!(log(format!("{index}~1")), format!("epoch {}, copy 1", standby.epoch));
    }
    assert_eq!(status["counts"]["running"], 3, "standbys are not counted as tasks");
    assert_eq!(cluster.heddle(["logs", "pairs"]).ok().lines().filter(|line| line.contains("~1")).count(), 3);
    let mut nodes = [0, 1, 2].map(|copy| cluster.stint("trio", 0, copy).node);
    nodes.sort();
    assert_eq!(nodes, ["a1", "a2", "b1"]);
}

fn fails_over(cluster: Cluster) {
    cluster.submit_writers("kv", "stateful = true\nstandbys = 1\nmin_uptime = '0s'");
    let (first, standby) = (cluster.stint("kv", 0, 0), cluster.stint("kv", 0, 1));
    until_all_are_up(&cluster, "kv", 2);
    // An ordinary crash is no reason to.
    signal(first.pid, Signal::SIGKILL);
    let second = cluster.heir_of(&first);
    assert_eq!(second.node, first.node);
    cluster.assert_writing(&standby);

    cluster.signal_daemon(&first.node, Signal::SIGSTOP);
    let (third, next_standby) = (cluster.stint_after(&second), cluster.stint_after(&standby));
    assert_eq!((&third.node, third.origin), (&standby.node, standby.origin));
    assert!(next_standby.began_empty() && ![&first.node, &third.node].contains(&&next_standby.node));
    assert_eq!(cluster.event("failover"), format!("task 0 takes over from its standby on {}", third.node));
    let expected = json!({"failovers-to-standby": 1, "failovers-to-any-host": 0, "failed-containers": 1, "job-healthy": 1});
    let expected = expected.as_object().unwrap();
    cluster
        .status_when("kv", |status| expected.iter().all(|(name, value)| status["metrics"][name] == *value));

    cluster.signal_daemon(&first.node, Signal::SIGCONT);
    until("the old copy to be killed", || !is_alive(second.pid));
    until("its folder to be listed", || folders(&cluster, "kv").contains(&format!("{} aside", first.node)));

    until_all_are_up(&cluster, "kv", 2);
    cluster.heddle(["move", "kv", "--to", "standby", "--wait"]).ok();
    let fourth = cluster.stint_after(&third);
    assert_eq!((&fourth.node, fourth.origin), (&next_standby.node, next_standby.origin));
    assert_ne!(cluster.stint_after(&next_standby).node, fourth.node);
    cluster.assert_orderly("kv");
}

#[test]
fn a_task_takes_over_its_standbys_folder_and_gets_a_new_standby() {
    fails_over(Cluster::with_flags(3, &QUICK_LOSS, &[]));
}

#[test]
fn it_fails_over_without_root_too() {
    fails_over(Cluster::unprivileged(3, &QUICK_LOSS));
}

#[test]
fn a_standby_that_has_not_caught_up_is_never_failed_over_to() {
    let cluster = Cluster::with_flags(2, &QUICK_LOSS, &[]);
    let check = "health.command = '[ $HEDDLE_STANDBY = 0 -o -e caught-up ]'\nhealth.interval = '100ms'";
    cluster.submit_writers("kv", &format!("stateful = true\nstandbys = 1\n{check}\nhealth.deadline = '5m'"));
    let (task, standby) = (cluster.stint("kv", 0, 0), cluster.stint("kv", 0, 1));
    cluster.heddle(["move", "kv", "--to", "standby", "--wait"]).fails(1, &["has no standby that is up"]);
    cluster.signal_daemon(&task.node, Signal::SIGSTOP);
    cluster.status_when("kv", |status| status["diagnostics"].as_str().unwrap().contains("task 0 waits for"));
    cluster.assert_writing(&standby);
    cluster.write("caught-up", "");
    assert_eq!(cluster.stint_after(&task).origin, standby.origin);
    cluster.assert_orderly("kv");
}

/// `FAULT_SECONDS` and `FAULT_SEED` make it longer, or different.
#[test]
fn a_job_that_is_struck_at_random_recovers_by_itself() {
    const NODES: [&str; 3] = ["n1", "n2", "n3"];
    let setting = |name, default| env::var(name).map_or(default, |value| value.parse::<u64>().unwrap());
    let mut rng = fastrand::Rng::with_seed(setting("FAULT_SEED", 11));
    let mut cluster = Cluster::with_flags(NODES.len(), &QUICK_LOSS, &[]);
    let patient = "retry.max_backoff = '100ms'\nmaster.attempts = 1000";
    cluster.submit_writers("kv", &format!("stateful = true\ntasks = 2\nstandbys = 1\n{patient}"));
    until_all_are_up(&cluster, "kv", 4);

    let end = Instant::now() + Duration::from_secs(setting("FAULT_SECONDS", 10));
    let mut down = BTreeMap::new();
    while Instant::now() < end {
        let status = cluster.status("kv");
        let victim = match (rng.u8(..8), NODES[rng.usize(..NODES.len())]) {
            (0, node) if !down.contains_key(node) => {
                cluster.stop_daemon(node, Signal::SIGKILL);
                // Some are back in time, and some are lost.
                down.insert(node, Instant::now() + Duration::from_millis(rng.u64(..4000)));
                None
            }
            (0 | 1, _) => Some(&status["master"]),
            _ => rng.choice(copies(&status)),
        };
        // What was last heard from a node that is down may have ended, and its pid be a stranger's.
        let is_current =
            |victim: &&Value| victim["node"].as_str().is_some_and(|node| !down.contains_key(node));
        if let Some(victim) = victim.filter(is_current).filter(|victim| victim["pid"].is_number()) {
            signal(pid(&victim["pid"]), Signal::SIGKILL);
        }
        // Often so soon that the last victim's container has only just been granted.
        let longest = if rng.bool() { 20 } else { 400 };
        thread::sleep(Duration::from_millis(rng.u64(..longest)));
        down.extract_if(.., |_, due| *due < Instant::now()).for_each(|(node, _)| cluster.start_daemon(node));
    }
    down.into_keys().for_each(|node| cluster.start_daemon(node));

    let status = cluster.status_when("kv", |status| {
        let mut writing = cluster.stints("kv");
        writing.retain(|stint| is_writer(&cluster, stint.pid));
        let is_writing = |copy: &&Value| writing.iter().any(|stint| copy["pid"] == stint.pid);
        writing.len() == 4 && copies(status).into_iter().filter(is_writing).count() == 4
    });
    for (index, pair) in (0..).zip(copies(&status).chunks(2)) {
        assert_ne!(pair[0]["node"], pair[1]["node"]);
        [0, 1].into_iter().for_each(|copy| cluster.assert_writing(&cluster.stint("kv", index, copy)));
    }
    cluster.assert_orderly("kv");
    assert_eq!(cluster.events("state_left_behind").iter().find(|event| event.starts_with("task")), None);
}

/// In a long run, the pid of an early writer can have gone to another process.
fn is_writer(cluster: &Cluster, pid: i32) -> bool {
    let runs_script =
        fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line.ends_with(b"writer.sh\0"));
    runs_script && fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|folder| folder == cluster.path(""))
}
