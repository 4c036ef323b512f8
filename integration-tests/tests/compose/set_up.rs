//! What `docker compose up` gives, and what it keeps.

use std::{fs, os::unix::fs::MetadataExt};

use integration_tests::{Outcome, Stint, blocks_in, until};

use crate::stack::{NODES, OWNER, SINGLE, Stack};

const PAGE: &str = "docs/docker.md";

/// What holds for both clusters.
pub fn assert_healthy_and_confined(stack: &Stack) {
    let credentials = fs::metadata(Stack::credentials()).unwrap();
    assert_eq!((credentials.uid(), credentials.gid(), credentials.mode() & 0o777), (OWNER, OWNER, 0o600));
    for container in stack.containers() {
        container.until_health_is("healthy");
        let settings = container.inspect()["HostConfig"].take();
        assert!(settings["Privileged"] == false && settings["CapDrop"][0] == "ALL", "{settings}");
        let published = settings["PortBindings"].as_object().into_iter().flat_map(|ports| ports.values());
        published.for_each(|port| assert_eq!(port[0]["HostIp"], *stack.host));
    }

    // Not even root, on a node, has any credentials file but the one to join with.
    let found = stack.container("node-1").shell("find /run /var/lib -name admin.toml -o -name join.toml");
    assert_eq!(found.ok(), "/run/heddle-join/join.toml");
    stack.heddle(["run", "--", "cat", "/run/heddle-join/join.toml"]).fails(1, &["Permission denied"]);
    let capabilities = stack.heddle(["run", "--", "grep", "CapPrm", "/proc/self/status"]).ok();
    assert_eq!(capabilities, "CapPrm:\t0000000000000000");

    // The nodes have no such folder as this one, unless the run is isolated.
    let mut heddle = stack.command("heddle");
    heddle.current_dir(env!("CARGO_MANIFEST_DIR"));
    heddle.args(["run", "--tasks", "3", "--set", "max_per_node=1", "--cpus", "2", "--", "sh", "-c"]);
    let ran = Outcome::of(heddle.arg("echo $HEDDLE_NODE; sleep 1")).ok();
    assert!(NODES.iter().all(|node| ran.contains(node)), "{ran}");
}

#[test]
fn up_is_the_whole_set_up_and_a_node_has_the_capabilities_that_it_needs() {
    let stack = Stack::up(SINGLE);
    assert_healthy_and_confined(&stack);

    fs::create_dir(stack.path("package")).unwrap();
    stack.write("package/greeting", "hello");
    let greeted =
        stack.heddle(["run", "--package", "package", "--", "sh", "-c", "cat greeting; rm greeting"]);
    assert_eq!(greeted.ok(), "hello");
    stack
        .heddle(["run", "--memory", "32MiB", "--", "perl", "-e", "$x = 'x' x 1e8; sleep"])
        .fails(137, &["memory"]);

    stack.submit_writers("kept", "stateful = true\nmin_uptime = '0s'");
    let first = stack.stint("kept", 0, 0);
    let inside = |script: &str| {
        let script = format!("cd $HEDDLE_STATE_DIR && {script}");
        stack.heddle(["exec", "kept", "--task", "0", "--", "sh", "-c", &script]).ok()
    };
    inside("mkdir -m 2750 group && echo secret > group/file && chmod 400 group/file");
    stack.heddle(["move", "kept", "--to", "any", "--wait"]).ok();
    assert_ne!(stack.heir_of(&first).node, first.node);
    assert_eq!(inside("stat -c %a group group/file && cat group/file"), "2750\n400\nsecret");
    stack.heddle(["kill", "kept"]).ok();
    stack.heddle(["state", "delete", "kept"]).ok();
    let node = stack.container("node-1");
    until("the state to go", || node.shell("find /var/lib/heddle-nodes -name group").stdout.is_empty());

    let tour = Outcome::of(&mut stack.shell(&blocks_in(PAGE, "sh")[0]));
    stack.assert_taken_down(&tour);
    assert_eq!(String::from_utf8_lossy(&tour.stdout).matches("hello from node-").count(), 3);
}

#[test]
fn nodes_are_scaled_and_keep_their_names_and_state() {
    const FIVE: [&str; 5] = ["node-1", "node-2", "node-3", "node-4", "node-5"];
    let stack = Stack::up(SINGLE);
    let shown = blocks_in(PAGE, "sh").pop().unwrap();
    let (grow, shrink) = shown.split_once('\n').unwrap();
    Outcome::of(&mut stack.shell(grow)).ok();
    stack.until_nodes_are(&FIVE);
    stack.submit_writers("kept", &format!("stateful = true\ntasks = 5\nnodes = {FIVE:?}"));
    let mut stints = [0, 1, 2, 3, 4].map(|index| stack.stint("kept", index, 0));

    // Each container must have the node of its own number, or scaling down would remove the wrong ones.
    let mut assert_all_are_back = || {
        stack.until_nodes_are(&FIVE);
        stints = stints.each_ref().map(|old| stack.heir_of(old));
        for Stint { node, .. } in &stints {
            let own = stack.container(node).shell("readlink /run/heddle-nm").ok();
            assert_eq!(own, format!("/var/lib/heddle-nodes/{node}"));
        }
    };
    stack.compose(&["up", "-d", "--scale", "node=5", "--force-recreate"]).ok();
    assert_all_are_back();
    stack.down();
    stack.compose(&["up", "-d", "--scale", "node=5"]).ok();
    assert_all_are_back();

    stack.heddle(["kill", "kept"]).ok();
    stack.submit_writers("spread", "stateful = true\ntasks = 5\ncpus = 1\nmin_uptime = '0s'");
    let before = [0, 1, 2, 3, 4].map(|index| stack.stint("spread", index, 0));
    let leaving = Vec::from_iter(before.iter().filter(|stint| !NODES.contains(&&*stint.node)));
    assert!(!leaving.is_empty(), "{before:?}");
    Outcome::of(&mut stack.shell(shrink)).ok();
    assert_eq!(stack.containers().len(), 4);
    stack.until_nodes_are(&NODES);
    leaving.into_iter().for_each(|old| stack.assert_writing(&stack.heir_of(old)));
}
