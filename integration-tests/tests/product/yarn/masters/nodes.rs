//! Where containers go, and what a master hears of nodes. All nodes share a host here, so rows name them by their own names.

use super::*;
use crate::drains::switch_off;

const RACK: &str = "/default-rack";

/// Two nodes, with the master on n1.
fn two_nodes(manager_flags: &[&str]) -> (Cluster, Master) {
    let (mut cluster, admin) = yarn_cluster(1, manager_flags);
    let master = admin.play();
    cluster.add_node("n2", &[]);
    admin.until_nodes_serve(2);
    (cluster, master)
}

/// The rows that Hadoop's client sends for containers that must be on one host.
fn only_on(host: &str, count: i32) -> [ResourceRequest; 3] {
    let closed = |place| ResourceRequest { relax_locality: Some(false), ..ask(1, place, count) };
    [ask(1, host, count), closed(RACK), closed(ANYWHERE)]
}

/// Starts a process in the container, and gives the name of its node.
#[track_caller]
fn place_of(cluster: &Cluster, master: &Master, container: &Container) -> String {
    let pid = stay(cluster, master, container);
    eventually("the task to be shown", || {
        let status = cluster.status(&master.job());
        Some(status["tasks"].as_array()?.iter().find(|task| task["pid"] == pid)?["node"].as_str()?.to_owned())
    })
}

/// Waits to be told that a container's node is in this state.
#[track_caller]
fn news_of(master: &mut Master, container: &Container, state: NodeState) -> NodeReport {
    eventually(&format!("news of a node that is {state:?}"), || {
        let mut news = master.heartbeat().updated_nodes.into_iter();
        news.find(|node| node.node_id == container.node_id && node.node_state() == state)
    })
}

#[test]
fn a_strict_request_waits_for_its_host_and_a_relaxed_one_does_not() {
    let (cluster, mut master) = two_nodes(&[]);
    master.ask(only_on("n1", 4));
    for container in master.granted::<3>() {
        assert_eq!(place_of(&cluster, &master, &container), "n1");
    }
    master.ask([ask(2, "n1", 1), ask(2, RACK, 1), ask(2, ANYWHERE, 1)]);
    let [relaxed] = master.granted();
    assert_eq!((relaxed.priority.unwrap().priority(), &*place_of(&cluster, &master, &relaxed)), (2, "n2"));
}

#[test]
fn a_blacklisted_node_is_passed_over_until_it_is_taken_off_the_list() {
    let (cluster, mut master) = two_nodes(&[]);
    let list = ResourceBlacklistRequest { blacklist_additions: vec!["n2".into()], ..Default::default() };
    let ask = vec![ask(1, ANYWHERE, 4)];
    master.allocate(AllocateRequest { ask, blacklist_request: Some(list), ..Default::default() }).unwrap();
    for container in master.granted::<3>() {
        assert_eq!(place_of(&cluster, &master, &container), "n1");
    }
    let list = ResourceBlacklistRequest { blacklist_removals: vec!["n2".into()], ..Default::default() };
    master.allocate(AllocateRequest { blacklist_request: Some(list), ..Default::default() }).unwrap();
    let [last] = master.granted();
    assert_eq!(place_of(&cluster, &master, &last), "n2");
}

#[test]
fn a_drain_is_told_to_the_master_and_waits_for_its_containers_and_then_for_the_application() {
    let (cluster, mut master) = two_nodes(&[]);
    master.ask(only_on("n2", 1));
    let [container] = master.granted();
    let pid = stay(&cluster, &master, &container);
    let until_drain_is = |status: &str| until(status, || cluster.node("n2")["drain"]["status"] == status);

    cluster.heddle(["drain", "n2"]).ok();
    assert_eq!(news_of(&mut master, &container, NodeState::Decommissioning).decommissioning_timeout, None);
    cluster.heddle(["undrain", "n2"]).ok();
    assert_eq!(
        news_of(&mut master, &container, NodeState::Running).node_update_type(),
        NodeUpdateType::Usable
    );
    cluster.heddle(["drain", "n2", "--timeout", "1h"]).ok();
    let news = news_of(&mut master, &container, NodeState::Decommissioning);
    assert_eq!(news.node_update_type(), NodeUpdateType::Decommissioning);
    assert!((3500..=3600).contains(&news.decommissioning_timeout()), "{news:?}");
    until_drain_is("wait_container");
    assert!(is_alive(pid));

    master.release(&container);
    until_drain_is("wait_app");
    master.end_of(&container);
    assert_eq!(cluster.node("n2")["drain"]["status"], "wait_app");
    master.finish(FinalApplicationStatus::Succeeded, "");
    cluster.until_node_is("n2", "decommissioned");
}

#[test]
fn a_lost_node_is_told_to_the_master_with_the_end_of_its_containers() {
    let (mut cluster, mut master) = two_nodes(&["--node-timeout", "4s"]);
    master.ask(only_on("n2", 2));
    let [running, unused] = master.granted();
    stay(&cluster, &master, &running);
    switch_off(&mut cluster, "n2");
    assert_eq!(news_of(&mut master, &running, NodeState::Lost).node_update_type(), NodeUpdateType::Unusable);
    assert_eq!([&running, &unused].map(|container| master.end_of(container).exit_status()), [-100, -100]);
    assert_eq!(master.heartbeat().num_cluster_nodes(), 1);
}
