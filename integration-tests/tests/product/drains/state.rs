//! Stateful tasks on nodes that drain.

use super::*;
use crate::state::folders;

const STORE: &str = "stateful = true\nmin_uptime = '0s'";

#[test]
fn tasks_move_with_their_state_and_no_more_than_max_unavailable_are_down() {
    for most in [1, 2] {
        let mut cluster = Cluster::start(1);
        // A task is up once it has written.
        let check = "['sh', '-c', 'grep -qx $HEDDLE_EPOCH $HEDDLE_STATE_DIR/epochs']";
        let lines = format!(
            "tasks = 4\nmax_unavailable = {most}\nhealth = {{ command = {check}, interval = '50ms' }}"
        );
        cluster.submit_writers("kv", &format!("{STORE}\n{FRAGILE}\n{lines}"));
        cluster.heddle(["wait", "kv", "--running"]).ok();
        let old = [0, 1, 2, 3].map(|index| cluster.stint("kv", index, 0));
        cluster.add_node("n2", &[]);
        cluster.heddle(["drain", "n1", "--wait"]).ok();
        let gaps = old.map(|old| {
            let new = cluster.heir_of(&old);
            assert_eq!(new.node, "n2");
            *cluster.refresh(&old).lines.end()..*new.lines.start()
        });
        let down_at = |line| gaps.iter().filter(|gap| gap.contains(&line)).count();
        assert!(gaps.iter().all(|gap| down_at(gap.start) <= most), "{gaps:?}");
        assert_eq!(folders(&cluster, "kv"), [["n1 aside"; 4], ["n2"; 4]].concat());
    }
}

#[test]
fn a_task_goes_to_its_standby_and_a_standby_goes_elsewhere() {
    let cluster = Cluster::start(3);
    cluster.submit_writers("kv", &format!("{STORE}\n{FRAGILE}\nstandbys = 1"));
    let (task, standby) = (cluster.stint("kv", 0, 0), cluster.stint("kv", 0, 1));
    cluster.status_when("kv", |status| status["tasks"][0]["standby_tasks"][0]["ready"] == true);
    cluster.heddle(["drain", &task.node, "--wait"]).ok();
    let (second, next_standby) = (cluster.stint_after(&task), cluster.stint_after(&standby));
    assert_eq!((&second.node, second.origin), (&standby.node, standby.origin));

    cluster.heddle(["undrain", &task.node]).ok();
    cluster.heddle(["drain", &next_standby.node, "--wait"]).ok();
    assert_eq!(cluster.heir_of(&next_standby).node, task.node);
    cluster.assert_writing(&second);
}

#[test]
fn a_task_that_is_stopped_in_place_is_back_with_its_state_after_a_reboot() {
    let mut cluster = Cluster::start(1);
    cluster.submit_writers("kv", &format!("{STORE}\n{FRAGILE}\ntasks = 2\naffinity_wait = '0s'"));
    cluster.submit_writers("web", FRAGILE);
    let (old, web) = ([0, 1].map(|index| cluster.stint("kv", index, 0)), cluster.stint("web", 0, 0));
    cluster.add_node("n2", &[]);
    let drained = cluster.heddle(["drain", "n1", "--in-place", "--wait"]).ok();
    assert!(drained.contains("the state of 2 tasks stays on it"), "{drained}");
    assert!(!old.iter().any(|stint| is_alive(stint.pid)));
    assert_eq!(cluster.stint_after(&web).node, "n2");
    cluster.heddle(["drain", "n1"]).fails(1, &["stopped in place", "hint:"]);
    let why = cluster.heddle(["why", "kv"]).ok();
    assert!(why.contains("waits for n1, which has its state and is decommissioned"), "{why}");

    switch_off(&mut cluster, "n1");
    cluster.restart_daemon("rm", Signal::SIGKILL);
    cluster.start_daemon("n1");
    assert_eq!((&cluster.node("n1")["state"], cluster.stints("kv").len()), (&json!("decommissioned"), 2));
    cluster.heddle(["undrain", "n1"]).ok();
    assert!(old.iter().all(|stint| cluster.heir_of(stint).node == "n1"));
}

#[test]
fn a_task_that_the_deadline_stops_follows_with_its_state_once_there_is_room() {
    let mut cluster = Cluster::start(1);
    cluster.submit_writers("kv", &format!("{STORE}\n{FRAGILE}"));
    let old = cluster.stint("kv", 0, 0);
    cluster.heddle(["drain", "n1", "--timeout", "0s", "--wait"]).fails(1, &["cut short 2 containers"]);
    cluster.add_node("n2", &[]);
    assert_eq!(cluster.heir_of(&old).node, "n2");
}

#[test]
fn a_drain_says_that_it_leaves_the_state_of_an_ended_job_and_the_next_job_fetches_that() {
    let mut cluster = Cluster::start(1);
    cluster.submit_writers("kv", STORE);
    let old = cluster.stint("kv", 0, 0);
    cluster.heddle(["kill", "kv"]).ok();
    cluster.add_node("n2", &[]);
    assert_eq!(
        cluster.heddle(["drain", "n1", "--wait"]).ok(),
        "n1 decommissioned: the state of 1 task stays on it"
    );
    cluster.submit_writers("kv", STORE);
    assert_eq!(cluster.heir_of(&old).node, "n2");
}

#[test]
fn a_drain_is_no_success_until_a_schedules_next_run_has_fetched_its_state() {
    let mut cluster = Cluster::start(1);
    let command = "echo $HEDDLE_NODE >> $HEDDLE_STATE_DIR/nodes; cat $HEDDLE_STATE_DIR/nodes";
    cluster.submit("tick", &format!("stateful = true\nschedule = '* * * * * *'\ncommand = '{command}'"));
    let log = |cluster: &Cluster| {
        String::from_utf8(cluster.heddle(["logs", "tick", "--task", "0"]).stdout).unwrap()
    };
    until("a run", || log(&cluster).contains("n1"));
    cluster.heddle(["pause", "tick"]).ok();
    until("the run to end", || cluster.heddle(["list", "--json"]).json().as_array().unwrap().len() == 1);
    cluster.add_node("n2", &[]);
    cluster.heddle(["drain", "n1", "--wait"]).fails(1, &["the only copy of the state of 1 schedule"]);

    cluster.heddle(["resume", "tick"]).ok();
    until("a run with the state", || log(&cluster).contains("n1\nn2"));
    cluster.heddle(["drain", "n1", "--wait"]).ok();
}
