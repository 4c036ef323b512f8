//! What a process is given, and upgrades from one launch to the next.

use heddle_protocol::{
    TaskId,
    wire::{PAGE, Resource, StartMaster, Upgrade, Variable},
};
use prost::Message;

use super::*;
use crate::keeper::protocol::Streams;

const NEXT: Option<Revision> = Some(Revision { shape: 0, launch: 2 });

fn upgrade(token: u32) -> Reinitialize {
    Reinitialize {
        launch: Some(launch("b")),
        auto_commit: true,
        revision: NEXT,
        token,
        ..Reinitialize::default()
    }
}

#[test]
fn a_task_is_told_its_role_index_copy_and_state() {
    let names = ["ROLE", "TASK", "STANDBY", "COPY", "STATE_DIR"].map(|name| format!("HEDDLE_{name}"));
    let cases = [
        ("", TaskId(3), None, ["main", "3", "0", "0", "-"]),
        ("db", TaskId::new(4, 3).with_copy(2), claim(1), ["db", "3", "1", "2", "kv/db.3/data"]),
    ];
    for (role, id, state, expected) in cases {
        let mut node = Node::connected();
        let context =
            Context { role: role.into(), job_name: "kv".into(), launch: launch("a"), ..Context::default() };
        node.start_in(context, NewTask { task: id.0, state, ..task(1, 1) });
        node.settle();
        assert_eq!(names.each_ref().map(|name| node.variable(name).unwrap_or("-")), expected);
    }
}

#[test]
fn a_custom_master_is_started_as_a_task_is_and_its_token_is_not_written_down() {
    let mut node = Node::connected();
    let (grant, token) = (Some(task(1, 1).grant), "the-token".to_owned());
    let master = StartMaster { grant, token, launch: Some(launch("a")), job_name: "kv".into() };
    node.order(NodeOrders { start_masters: vec![master], ..NodeOrders::default() });
    assert_eq!(node.localizing[0].token.as_deref(), Some("the-token"));
    node.settle();
    node.pass(1000);
    assert!(
        matches!(&*node.others, [Effect::PassStreams(ID)]) && node.last_process.streams() == Streams::Passed
    );
    assert_eq!((node.variable("HEDDLE_JOB_NAME"), node.variable("HEDDLE_TASK")), (Some("kv"), None));
    let written = node.disk.values().chain(&node.last_process.env).chain([&node.kept[&1].0.record]);
    assert!(written.into_iter().all(|bytes| !String::from_utf8_lossy(bytes).contains("the-token")));
}

#[test]
fn an_upgrade_happens_once_and_its_revision_comes_as_the_old_pid_goes() {
    let mut node = Node::running(launch("a"));
    let (old, order) =
        (node.status(1), Some(Action::Reinitialize(Reinitialize { task_count: 9, ..upgrade(4) })));
    for _ in 0..2 {
        node.control(order.clone()).unwrap();
    }
    assert_eq!(node.details(1).upgrade, Some(Upgrade { token: 4, failure: String::new() }));
    node.settle();
    node.control(Some(Action::Reinitialize(upgrade(5)))).unwrap();
    node.settle();
    assert_eq!((node.launches, node.details(1).upgrade, node.variable("HEDDLE_TASKS")), (2, None, Some("9")));
    assert!(node.reported.iter().all(|status| (status.pid == old.pid) == (status.revision != NEXT)));
}

#[test]
fn an_upgrade_that_fails_says_why_and_one_that_is_cut_short_can_be_asked_for_again() {
    let mut node = Node::running(launch("a"));
    node.control(Some(Action::Reinitialize(upgrade(4)))).unwrap();
    node.localize(Err(Exit::because(ExitReason::LaunchFailed, "no such URL")));
    node.restart();
    node.control(Some(Action::Reinitialize(upgrade(4)))).unwrap();
    assert_eq!(node.details(1).upgrade, Some(Upgrade { token: 4, failure: "no such URL".into() }));
    assert!(node.localizing.is_empty());

    let other_ports = Launch { ports: [("http".into(), 0)].into(), ..launch("b") };
    assert!(
        node.control(Some(Action::Reinitialize(Reinitialize { launch: Some(other_ports), ..upgrade(5) })))
            .is_err()
    );
    assert!(node.details(1).upgrade.unwrap().failure.contains("ports"));

    node.control(Some(Action::Reinitialize(upgrade(6)))).unwrap();
    node.restart();
    assert_eq!((node.details(1).upgrade, node.launches), (None, 1));
    node.control(Some(Action::Reinitialize(upgrade(6)))).unwrap();
    node.settle();
    assert_eq!(node.status(1).revision, NEXT);
}

#[test]
fn only_a_whole_upgrade_drops_the_old_resources() {
    for (whole, carried) in [(false, 1), (true, 0)] {
        let file = Resource { name: "a".into(), digest: "0".repeat(64), ..Resource::default() };
        let mut node = Node::running(Launch { resources: vec![file], ..launch("a") });
        node.control(Some(Action::Reinitialize(Reinitialize { whole, ..upgrade(1) }))).unwrap();
        assert_eq!(node.localizing[0].launch().unwrap().resources.len(), carried);
    }
}

#[test]
fn no_master_can_make_a_report_too_large_to_send() {
    let ports = (1..=64).map(|number| (format!("{number:p>64}"), 60_000 + number)).collect();
    let wide = Launch { ports, ..launch("a") };
    let mut node = Node::running(wide.clone());
    let env = vec![Variable { name: "=".repeat(100_000).into(), ..Variable::default() }];
    let launch = Some(Launch { env, ..wide });
    assert!(node.control(Some(Action::Reinitialize(Reinitialize { launch, ..upgrade(1) }))).is_err());
    node.exit(Exit::because(ExitReason::OutOfMemory, "long".repeat(1000)));
    node.settle();
    assert!(node.details(1).upgrade.unwrap().failure.ends_with('…'));
    assert!(node.status(1).encoded_len() * PAGE / 2 < 4 << 20);
}

#[test]
fn a_container_that_has_had_a_process_ends_with_its_pid() {
    let mishaps: [fn(&mut Node); 2] = [
        // It is killed between two runs.
        |node| {
            node.exit(Exit::with_code(1));
            node.settle();
            node.restart();
            node.stop(1);
        },
        // Its next process cannot be started.
        |node| {
            node.control(Some(Action::Restart(Plain {}))).unwrap();
            while node.localizing.is_empty() {
                node.keeper_obeys();
                node.keeper_reports();
            }
            node.localize(Err(Exit::because(ExitReason::NodeFault, "no room")));
        },
    ];
    for (case, mishap) in mishaps.into_iter().enumerate() {
        let relaunch = Some(Relaunch { most: -1, ..Relaunch::default() });
        let mut node = Node::running(Launch { relaunch, ..launch("a") });
        let pid = node.status(1).pid;
        mishap(&mut node);
        assert_eq!((node.status(1).exit.is_some(), node.status(1).pid), (true, pid), "case {case}");
    }
}

#[test]
fn a_snapshot_names_the_ports_that_a_container_has_yet_to_take() {
    let mut node = Node::connected();
    node.start(Launch { ports: [("http".into(), 80), ("peer".into(), 0)].into(), ..launch("a") }, task(1, 1));
    node.welcome(3, 2);
    assert_eq!((node.launches, node.details(1).fixed_ports), (0, vec![80]));
}

#[test]
fn a_folder_whose_deletion_is_cut_short_is_deleted_after_the_restart() {
    let mut node = Node::running(launch("a"));
    node.control(Some(Action::Reinitialize(upgrade(4)))).unwrap();
    node.settle();
    assert!(node.folders.insert(0), "the first folder had been freed");
    node.restart();
    assert_eq!(Vec::from_iter(node.folders), [1]);
}
