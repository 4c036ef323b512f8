//! Running out of memory is neither hidden nor invented.

use std::fs;

use heddle_protocol::units::Size;
use integration_tests::{is_alive, until};

use super::{
    MIB, assert_ended, cgroup, hold,
    node::{Mode, Node, Victim},
};
use crate::AWAIT_GO;

const LIMIT: &str = "memory = '64MiB'";
const BURST: &str = "dd if=/dev/zero of=/dev/null bs=256M count=1";

in_each_mode!(cgroups and watched:
    only_a_task_that_used_too_much_is_said_to_have,
    a_task_with_no_memory_set_has_no_limit_and_is_killed_first,
    an_adopted_task_keeps_its_limit,
);
in_each_mode!(cgroups:
    a_childs_death_is_not_hidden_by_a_parent_that_succeeds,
    a_childs_death_while_there_is_no_keeper_ends_the_task,
    a_task_is_not_charged_for_what_the_last_one_left,
    the_smallest_limit_harms_only_its_own_task,
    a_command_beside_a_task_shares_its_limit_and_spares_the_keeper,
);

/// In the VM there is swap enough for the first task, were it let use any.
fn only_a_task_that_used_too_much_is_said_to_have(mode: Mode) {
    let Some(node) = Node::start(mode) else { return };
    node.script("greedy", LIMIT, &format!("{}; sleep 999", hold(256)));
    node.script("suicide", LIMIT, "kill -9 $$");
    node.script("mimic", LIMIT, "exit 137");

    for (job, reason) in [("greedy", "out_of_memory"), ("suicide", "signaled"), ("mimic", "exited")] {
        assert_ended(&node.ended(job), reason, Some(137));
        let said = node.heddle(["wait", job]).fails(1, &[]).stderr;
        assert_eq!(said.contains("memory"), job == "greedy", "{said}");
    }
    node.heddle(["wait", "suicide"]).fails(1, &["SIGKILL"]);
    let said = node.heddle(["wait", "greedy"]).fails(1, &[&format!("limit is {}", Size(64 * MIB))]).stderr;
    let Size(used) = said.split_once("it used ").unwrap().1.split_once(',').unwrap().0.parse().unwrap();
    let most = if mode == Mode::Watched { 270 } else { 65 };
    assert!((63 * MIB..=most * MIB).contains(&used), "{said}");
}

fn a_task_with_no_memory_set_has_no_limit_and_is_killed_first(mode: Mode) {
    let Some(node) = Node::start(mode) else { return };
    node.script("free", "", &hold(300));
    node.script("bound", LIMIT, "sleep 999");
    let [free, bound] = ["free", "bound"].map(|job| node.pids(job)[0]);
    let score = |pid: i32| fs::read_to_string(format!("/proc/{pid}/oom_score_adj")).unwrap();
    let ours = score(std::process::id().cast_signed());
    assert_eq!([free, bound, node.keeper("n1").unwrap()].map(score), ["900\n", &ours, &ours]);

    // More than the 256 MiB that it reserves.
    node.status_when("free", |status| status["tasks"][0]["usage"]["memory_bytes"].as_u64() > Some(290 * MIB));
    // By the time that this is caught, the other would have been.
    node.script("greedy", LIMIT, &hold(256));
    assert_ended(&node.ended("greedy"), "out_of_memory", Some(137));
    assert!(is_alive(free) && is_alive(bound));
}

fn an_adopted_task_keeps_its_limit(mode: Mode) {
    let Some(mut node) = Node::start(mode) else { return };
    node.script("greedy", LIMIT, &format!("{AWAIT_GO}; {}", hold(256)));
    node.pids("greedy");
    node.crash(Victim::Both, |_| ());
    node.write("go", "");
    assert_ended(&node.ended("greedy"), "out_of_memory", Some(137));
}

fn a_childs_death_is_not_hidden_by_a_parent_that_succeeds(mode: Mode) {
    let Some(node) = Node::start(mode) else { return };
    // The second task must not inherit the first one's cgroup, and with it the blame.
    let script = format!("[ $HEDDLE_TASK = 1 ] || {BURST}; exit 0");
    node.script("careless", &format!("{LIMIT}\ntasks = 2\nparallel = 1"), &script);
    assert_ended(&node.ended("careless"), "out_of_memory", Some(137));
    assert_ended(&node.status("careless")["tasks"][1], "exited", Some(0));
}

fn a_childs_death_while_there_is_no_keeper_ends_the_task(mode: Mode) {
    let Some(mut node) = Node::start(mode) else { return };
    node.script("careless", LIMIT, &format!("{AWAIT_GO}; {BURST}; : >survived; sleep 999"));
    let task = node.pids("careless")[0];
    node.crash(Victim::Both, |node| {
        node.write("go", "");
        until("the child to die", || node.path("survived").exists() || !is_alive(task));
    });
    assert_ended(&node.ended("careless"), "out_of_memory", Some(137));
}

fn a_task_is_not_charged_for_what_the_last_one_left(mode: Mode) {
    let Some(node) = Node::start(mode) else { return };
    let in_memory = tempfile::tempdir_in("/dev/shm").unwrap();
    fs::set_permissions(&in_memory, fs::metadata(node.path("")).unwrap().permissions()).unwrap();
    let script = format!("dd if=/dev/zero of={}/$HEDDLE_TASK bs=1M count=40", in_memory.path().display());
    node.script("writers", &format!("{LIMIT}\ntasks = 3\nparallel = 1"), &script);
    node.heddle(["wait", "writers"]).ok();
}

fn the_smallest_limit_harms_only_its_own_task(mode: Mode) {
    let Some(node) = Node::start(mode) else { return };
    node.script("bystander", LIMIT, "sleep 999");
    let (bystander, keeper) = (node.pids("bystander")[0], node.keeper("n1"));
    let limit = cgroup::setting(bystander, "memory", ["memory.limit_in_bytes", "memory.max"]);
    assert_eq!(limit, (64 * MIB).to_string());
    node.script("tiny", "memory = '1MiB'", &hold(8));
    let task = node.ended("tiny");
    assert_ended(&task, "out_of_memory", Some(137));
    assert_eq!(task["restarts"], 0);
    assert_eq!((node.keeper("n1"), is_alive(bystander)), (keeper, true));
}

fn a_command_beside_a_task_shares_its_limit_and_spares_the_keeper(mode: Mode) {
    let Some(node) = Node::start(mode) else { return };
    node.script("host", LIMIT, "sleep 999");
    let (_, keeper) = (node.pids("host"), node.keeper("n1"));
    let exec = |command: &[&str]| node.heddle([&["exec", "host", "--"], command].concat());
    exec(&["absent"]).fails(127, &["`absent` was not found"]);
    assert_eq!(exec(&["echo", "here"]).ok(), "here");
    assert_ne!(exec(&["sh", "-c", BURST]).code, 0);
    assert_ended(&node.ended("host"), "out_of_memory", Some(137));
    assert_eq!(node.keeper("n1"), keeper);
}
