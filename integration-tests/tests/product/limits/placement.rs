//! What a node makes of the v2 group that it is started in.

use std::{fs, process::Command};

use integration_tests::{Run, until};

use super::{
    assert_ended,
    cgroup::{self, Service},
    hold,
    node::{Mode, Node, Victim},
};
use crate::AWAIT_GO;

#[test]
#[ignore = "runs in the VM"]
fn a_node_stays_within_a_group_that_is_delegated_to_it() {
    let node = Node::start(Mode::Delegated).unwrap();
    node.script("web", "", "sleep 999");
    let service = node.service.as_ref().unwrap();
    assert!(cgroup::folder(node.pids("web")[0], "memory").starts_with(&service.0));
    for daemon in [node.daemon("n1").pid(), node.keeper("n1").unwrap()] {
        assert_eq!(cgroup::folder(daemon, "memory"), service.daemons());
    }
}

#[test]
#[ignore = "runs in the VM"]
fn a_node_in_a_shared_group_moves_nobody_and_watches() {
    let service = Service::new();
    let (shared, neighbour) = (service.0.clone(), Run::start(Command::new("sleep").arg("999")));
    fs::write(service.door(), neighbour.pid().to_string()).unwrap();
    let node = Node::launch(Mode::Delegated, Some(service), &[]);
    // Dropped before the node, so that the group can be removed.
    let neighbour = neighbour;

    assert_eq!(node.node("n1")["enforcement"], "watch");
    node.script("greedy", "memory = '64MiB'", &hold(256));
    assert_ended(&node.ended("greedy"), "out_of_memory", Some(137));
    assert_eq!(cgroup::folder(neighbour.pid(), "memory"), shared);
    assert!(!fs::read_dir(shared).unwrap().any(|entry| entry.unwrap().path().is_dir()));
}

#[test]
#[ignore = "runs in the VM"]
fn a_keeper_that_starts_in_another_group_finds_the_last_ones_cgroups() {
    let elsewhere = Service::new();
    let mut node = Node::start(Mode::Cgroups).unwrap();
    node.script("waits", "", &format!("{AWAIT_GO}; : >thawed; sleep 999"));
    node.pids("waits");
    node.heddle(["pause", "waits"]).ok();
    node.crash(Victim::Keeper, |node| {
        fs::write(elsewhere.door(), node.daemon("n1").pid().to_string()).unwrap()
    });
    node.write("go", "");
    node.heddle(["resume", "waits"]).ok();
    until("the task to go on", || node.path("thawed").exists());
}

/// Without this, the tests of memory could pass in the VM for want of swap.
#[test]
#[ignore = "runs in the VM"]
fn a_group_with_only_a_memory_limit_escapes_into_swap() {
    let service = Service::new();
    fs::write(service.0.join("memory.max"), "64M").unwrap();
    let script = r#"echo 0 >"$0" && exec dd if=/dev/zero of=/dev/null bs=256M count=1"#;
    Run::start(Command::new("sh").args(["-c", script]).arg(service.door())).finish().ok();
}
