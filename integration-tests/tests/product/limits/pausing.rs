//! A paused job does nothing until it is resumed or killed.

use integration_tests::{is_alive, until};

use super::{
    assert_ended,
    node::{Mode, Node, Victim},
};

/// Counts in a child with its own session, which a signal to the task's group would miss.
const COUNT: &str = "setsid sh -c 'while :; do echo $$ >>$HEDDLE_JOB_NAME; sleep 0.02; done' & wait";

in_each_mode!(cgroups and watched:
    a_paused_job_stays_still_through_crashes_until_it_is_resumed,
    a_paused_job_can_be_killed,
);

/// Asserts that the job `counter` stands still while the job `clock` goes on.
#[track_caller]
fn assert_still(node: &Node) {
    let [first, last] = [2, 10].map(|ticks| {
        node.recorded("clock", node.lines("clock").len() + ticks);
        node.lines("counter").len()
    });
    assert_eq!(first, last);
}

fn a_paused_job_stays_still_through_crashes_until_it_is_resumed(mode: Mode) {
    let Some(mut node) = Node::start(mode) else { return };
    ["counter", "clock"].into_iter().for_each(|job| node.script(job, "", COUNT));
    let task = node.pids("counter");
    for victim in [None, Some(Victim::Manager), Some(Victim::Keeper), Some(Victim::Both)] {
        node.recorded("counter", node.lines("counter").len() + 3);
        node.heddle(["pause", "counter"]).ok();
        assert_still(&node);
        let count = node.lines("counter").len();
        victim.into_iter().for_each(|victim| node.crash(victim, |_| ()));
        node.heddle(["run", "true"]).ok();
        assert_still(&node);
        assert_eq!(node.lines("counter").len(), count, "{victim:?}");
        assert_eq!(node.status("counter")["tasks"][0]["paused"], true, "{victim:?}");
        node.heddle(["resume", "counter"]).ok();
    }
    node.recorded("counter", node.lines("counter").len() + 3);
    assert_eq!(node.pids("counter"), task);
}

fn a_paused_job_can_be_killed(mode: Mode) {
    let Some(mut node) = Node::start(mode) else { return };
    node.script("polite", "stop_grace = '1h'", &format!("trap ': >heard; exit' TERM; {COUNT}"));
    node.script("deaf", "stop_grace = '100ms'", &format!("trap '' TERM; {COUNT}"));
    node.script("adopted", "stop_grace = '100ms'", &format!("trap '' TERM; {COUNT}"));
    node.script("left", "", COUNT);
    let [polite, deaf, adopted, left] = ["polite", "deaf", "adopted", "left"].map(|job| {
        let processes = [node.pids(job)[0], node.recorded(job, 1)[0]];
        node.heddle(["pause", job]).ok();
        processes
    });
    let kill = |node: &Node, job, processes: [i32; 2]| {
        node.heddle(["kill", job]).ok();
        assert!(!processes.into_iter().any(is_alive), "{job}");
    };
    kill(&node, "polite", polite);
    assert!(node.path("heard").exists());
    kill(&node, "deaf", deaf);
    assert_ended(&node.ended("deaf"), "killed", Some(137));
    node.crash(Victim::Both, |_| ());
    kill(&node, "adopted", adopted);
    drop(node);
    until("the keeper's end to take the last job", || !left.into_iter().any(is_alive));
}
