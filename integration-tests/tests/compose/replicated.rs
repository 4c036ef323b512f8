//! The cluster that has two resource managers and three members of etcd.

use std::iter;

use integration_tests::{eventually, until};

use crate::{
    docker::{Container, bridge, docker, ip},
    load::{Services, Submits},
    set_up::assert_healthy_and_confined,
    stack::{NODES, REPLICATED, Stack},
};

const MEMBERS: [&str; 3] = ["etcd1", "etcd2", "etcd3"];
const LEADS: &str = "resource manager is ready";
const STEPS_DOWN: &str = "stepping down";
const STANDS_BY: &str = "standing by";

/// Which of those a resource manager last said.
fn role(manager: &Container) -> Option<&'static str> {
    let log = manager.log()?;
    log.lines()
        .rev()
        .find_map(|line| [LEADS, STEPS_DOWN, STANDS_BY].into_iter().find(|role| line.contains(role)))
}

/// Waits for there to be a leader and a standby, and gives them in that order.
#[track_caller]
fn managers(stack: &Stack) -> [Container; 2] {
    let [one, other] = ["rm1", "rm2"].map(|name| stack.container(name));
    eventually("a leader and a standby", || match (role(&one)?, role(&other)?) {
        (LEADS, STANDS_BY) => Some([one.clone(), other.clone()]),
        (STANDS_BY, LEADS) => Some([other.clone(), one.clone()]),
        _ => None,
    })
}

/// Waits for every member to be in step, and gives the one that leads etcd itself and one that does not.
#[track_caller]
fn members(stack: &Stack) -> [Container; 2] {
    let mut members = MEMBERS.map(|name| stack.container(name));
    let etcdctl = |member: &Container, words: &str| {
        docker(["exec", &member.0, "etcdctl"].into_iter().chain(words.split(' ')))
    };
    members
        .iter()
        .for_each(|member| until("etcd to be healthy", || etcdctl(member, "endpoint health").code == 0));
    let leads = |member: &Container| {
        let status = etcdctl(member, "endpoint status --write-out=json").json()[0]["Status"].take();
        status["leader"] == status["header"]["member_id"]
    };
    let leader = eventually("etcd to have a leader", || members.iter().position(leads));
    members.swap(0, leader);
    let [leader, follower, _] = members;
    [leader, follower]
}

#[test]
fn up_is_the_whole_set_up_and_only_the_resource_managers_reach_etcd() {
    let stack = Stack::up(REPLICATED);
    assert_healthy_and_confined(&stack);

    // Looked at and not dialled: with no route there, a connection would leave by the default one.
    let network = docker(["network", "inspect", &stack.network("etcd")]).json()[0].take();
    assert_eq!(network["Internal"], true);
    let attached = network["Containers"].as_object().unwrap();
    let is_attached = |name| attached.keys().any(|id| id.starts_with(&stack.container(name).0));
    assert!(attached.len() == 5 && MEMBERS.into_iter().chain(["rm1", "rm2"]).all(is_attached), "{network}");
    assert_eq!(ip(&["-4", "address", "show", &bridge(network["Id"].as_str().unwrap())]), "");
    for member in MEMBERS {
        let networks = stack.container(member).inspect()["NetworkSettings"]["Networks"].take();
        assert_eq!(networks.as_object().unwrap().len(), 1, "{networks}");
    }

    stack.submit_writers("kept", "stateful = true");
    let first = stack.stint("kept", 0, 0);
    stack.down();
    stack.compose(&["up", "-d"]).ok();
    assert_eq!(stack.heir_of(&first).node, first.node);
}

#[test]
fn a_leader_that_is_cut_off_from_etcd_is_deposed_and_comes_back_as_a_standby() {
    let stack = Stack::up(REPLICATED);
    let services = Services::start(&stack);
    let [old, new] = managers(&stack);
    Submits::during(&stack, |submits| {
        // Nodes and clients can still reach it.
        let cable = old.unplug(&stack.network("etcd"));
        until("the standby to lead", || role(&new) == Some(LEADS));
        until("the old leader to step down", || role(&old) != Some(LEADS));
        submits.until_more_have_run();
        services.outlast_lease();
        cable.plug_in();
        assert_eq!(managers(&stack), [new.clone(), old.clone()]);

        // It is a standby in more than name.
        old.until_health_is("healthy");
        new.order("stop");
        submits.until_more_have_run();
        assert_eq!(role(&old), Some(LEADS));
    });
    assert_eq!(old.inspect()["RestartCount"], 0);
    services.assert_undisturbed();
}

#[test]
fn no_submit_or_package_is_lost_when_the_leader_is_killed() {
    let stack = Stack::up(REPLICATED);
    let services = Services::start(&stack);
    // No node fetches it until the leader that took it is dead.
    let cargo = Vec::from_iter(iter::repeat_with(|| fastrand::u8(..)).take(2 << 20));
    stack.write("cargo", cargo);
    stack.submit("gate", "cpus = 0.1\ncommand = 'until [ -e go ]; do sleep 0.1; done'");
    let compare = format!("cmp cargo {}", stack.path("cargo").display());
    stack.write(
        "late.toml",
        format!("name = 'late'\nafter = ['gate']\nfiles = ['cargo']\ncommand = '{compare}'"),
    );
    stack.heddle(["submit", "late.toml"]).ok();
    // etcd could have kept it too.
    assert_ne!(stack.container("rm2").shell("find /var/lib/heddle-shared/packages -size +1M").ok(), "");

    Submits::during(&stack, |submits| {
        let [first, second] = managers(&stack);
        first.order("kill");
        submits.until_more_have_run();
        stack.write("go", "");
        stack.heddle(["wait", "late"]).ok();

        first.order("start");
        assert_eq!(managers(&stack), [second.clone(), first]);
        second.order("kill");
        services.outlast_lease();
    });
    services.assert_undisturbed();
}

#[test]
fn one_member_of_etcd_can_be_stopped_or_killed_even_if_it_leads() {
    let stack = Stack::up(REPLICATED);
    let services = Services::start(&stack);
    Submits::during(&stack, |submits| {
        let [_, follower] = members(&stack);
        follower.order("stop");
        submits.until_more_have_run();
        follower.order("start");

        let [leader, _] = members(&stack);
        leader.order("kill");
        submits.until_more_have_run();
        services.outlast_lease();
    });
    services.assert_undisturbed();
}

#[test]
fn every_daemon_is_restarted_in_turn_under_load_and_no_task_notices() {
    let stack = Stack::up(REPLICATED);
    let services = Services::start(&stack);
    Submits::during(&stack, |submits| {
        for member in MEMBERS {
            stack.container(member).order("restart");
            members(&stack);
            submits.until_more_have_run();
        }
        // Each leads when its turn comes.
        for manager in managers(&stack) {
            manager.order("restart");
            managers(&stack);
            submits.until_more_have_run();
        }
        for node in NODES {
            stack.restart_node_manager(node, "TERM");
            submits.until_more_have_run();
        }
        for job in ["plain", "rooted", "roaming", "mirrored"] {
            let master = stack.status(job)["master"].take();
            stack
                .container(master["node"].as_str().unwrap())
                .shell(&format!("kill -KILL {}", master["pid"]))
                .ok();
            stack.status_when(job, |status| {
                status["master"]["pid"].is_number() && status["master"]["attempt"] != master["attempt"]
            });
        }
    });
    services.assert_undisturbed();
}
