//! What a master can do with a container, through the real gRPC services.

use std::{fs, net::TcpListener};

use heddle_protocol::{
    Resources,
    wire::{
        ContainerState as State, ExitReason, Launch, Relaunch, Resource, Variable,
        control_request::{Action, Localize, Plain, Reinitialize},
    },
};
use integration_tests::{Cluster, eventually, is_alive, signal, until};
use nix::sys::signal::Signal;
use tonic::Code;

use crate::played_master::{Master, SIZE, Stage};

/// A script that can write to the scratch folder, as `$S`.
fn script(cluster: &Cluster, text: &str) -> Launch {
    let scratch = Variable { name: "S".into(), value: cluster.path("").to_str().unwrap().into() };
    Launch {
        script: text.into(),
        env: vec![scratch],
        stop_grace_ms: 100,
        limit_memory: true,
        ..Launch::default()
    }
}

/// A job that ships three files, so that a launch can name any of them.
fn stage() -> Stage {
    Stage::new("files = ['one', 'two', 'extra']", |cluster| {
        ["one", "two", "extra"].into_iter().for_each(|name| drop(cluster.write(name, format!("{name}\n"))));
    })
}

/// One of the job's files, under another name.
fn shipped(master: &Master, file: &str, name: &str) -> Resource {
    let resources = &master.spec.roles[0].launch.as_ref().unwrap().resources;
    Resource {
        name: name.into(),
        ..resources.iter().find(|resource| resource.name == file.as_bytes()).unwrap().clone()
    }
}

fn upgrade(launch: Launch, auto_commit: bool) -> Option<Action> {
    Some(Action::Reinitialize(Reinitialize { launch: Some(launch), auto_commit, ..Default::default() }))
}

fn await_runs(cluster: &Cluster, expected: &[&str]) {
    eventually(&format!("the runs {expected:?}"), || {
        Some(cluster.lines("runs")).filter(|runs| runs.len() >= expected.len())
    });
    assert_eq!(cluster.lines("runs"), expected);
}

#[tokio::test]
async fn a_node_relaunches_in_place_and_the_master_sees_only_the_last_exit() {
    let stage = stage();
    let mut master = stage.master().await;
    let relaunch = Some(Relaunch { codes: vec![3], most: 1, interval_ms: 0 });
    let launch =
        Launch { relaunch, ..script(&stage.cluster, "echo x >> kept; wc -l < kept >> $S/runs; exit 3") };
    let id = master.start(launch).await;
    assert_eq!(master.next_exit().await.code, Some(3));
    assert_eq!(stage.cluster.lines("runs"), ["1", "2"]);
    assert!(master.control(id, None).await.unwrap().diagnostics.contains("] run 0 exited with code 3\n"));
}

#[tokio::test]
async fn an_upgrade_can_be_restarted_rolled_back_and_committed_across_a_restart_of_the_node() {
    let mut stage = stage();
    let mut master = stage.master().await;
    let text = "echo $(cat version carried mark 2>/dev/null) >> $S/runs; echo old > mark; exec sleep 999";
    let first = Launch {
        resources: vec![shipped(&master, "one", "version"), shipped(&master, "extra", "carried")],
        ..script(&stage.cluster, text)
    };
    let second = Launch { resources: vec![shipped(&master, "two", "version")], ..first.clone() };
    let id = master.start(first).await;
    let mut runs = vec!["one extra"];
    for (action, run) in [
        (upgrade(second.clone(), false), "two extra"),
        (Some(Action::Restart(Plain {})), "two extra old"),
        (Some(Action::Rollback(Plain {})), "one extra old"),
        (upgrade(second, false), "two extra"),
    ] {
        await_runs(&stage.cluster, &runs);
        let pid = master.until(id, |report| report.state() == State::Running).await.status.unwrap().pid;
        until("the mark", || fs::read(format!("/proc/{pid}/comm")).unwrap() == b"sleep\n");
        stage.cluster.stop_daemon("n1", Signal::SIGKILL);
        stage.cluster.start_daemon("n1");
        master.meet_node_again().await;
        master.control(id, action).await.unwrap();
        runs.push(run);
    }
    await_runs(&stage.cluster, &runs);
    assert!(master.until(id, |report| report.state() == State::Running).await.can_roll_back);
    assert!(!master.control(id, Some(Action::Commit(Plain {}))).await.unwrap().can_roll_back);
    assert_eq!(
        master.control(id, Some(Action::Rollback(Plain {}))).await.unwrap_err().code(),
        Code::FailedPrecondition
    );
    until("the old folders to go", || crate::task_folders(&stage.cluster) == 1);
}

#[tokio::test]
async fn an_upgrade_that_fails_rolls_back_and_one_that_cannot_be_fetched_stops_nothing() {
    let stage = stage();
    let (mut master, cluster) = (stage.master().await, &stage.cluster);
    let id = master.start(script(cluster, "echo good >> $S/runs; exec sleep 999")).await;
    await_runs(cluster, &["good"]);
    let pid = master.control(id, None).await.unwrap().status.unwrap().pid;
    let absent = Resource { digest: "0".repeat(64), ..shipped(&master, "one", "absent") };
    master
        .control(id, upgrade(Launch { resources: vec![absent], ..script(cluster, "true") }, true))
        .await
        .unwrap();
    let report = master.until(id, |report| report.diagnostics.contains("the upgrade was given up")).await;
    assert_eq!((report.state(), report.status.unwrap().pid), (State::Running, pid));

    master.control(id, upgrade(script(cluster, "echo bad >> $S/runs; exit 1"), false)).await.unwrap();
    await_runs(cluster, &["good", "bad", "good"]);
    master.until(id, |report| report.state() == State::Running).await;
    master
        .control(id, upgrade(Launch { argv: vec!["missing".into()], ..script(cluster, "") }, false))
        .await
        .unwrap();
    await_runs(cluster, &["good", "bad", "good", "good"]);

    master.until(id, |report| report.state() == State::Running).await;
    master.control(id, upgrade(script(cluster, "exit 4"), true)).await.unwrap();
    assert_eq!(master.next_exit().await.code, Some(4));
}

#[tokio::test]
async fn resources_can_be_added_to_a_running_container_and_replace_nothing() {
    let stage = stage();
    let mut master = stage.master().await;
    let text = "until [ -e added ]; do sleep 0.01; done; until [ -e $S/go ]; do sleep 0.01; done; cat added taken > $S/runs";
    let id = master
        .start(Launch { resources: vec![shipped(&master, "one", "taken")], ..script(&stage.cluster, text) })
        .await;
    let resources = vec![shipped(&master, "extra", "added"), shipped(&master, "two", "taken")];
    master.control(id, Some(Action::Localize(Localize { resources }))).await.unwrap();
    master.until(id, |report| report.diagnostics.contains("resources were added")).await;
    stage.cluster.write("go", "");
    assert!(master.next_exit().await.is_success());
    assert_eq!(stage.cluster.lines("runs"), ["extra", "one"]);
    until("every folder to go", || fs::read_dir(stage.cluster.path("n1/work")).unwrap().count() == 0);
}

#[tokio::test]
async fn a_running_container_can_grow_within_its_node_and_be_shrunk_to_death() {
    let stage = stage();
    let (mut master, cluster) = (stage.master().await, &stage.cluster);
    let hog = "until [ -e $S/go ]; do sleep 0.01; done; x=$(head -c 80000000 /dev/zero | tr '\\0' x); echo held > $S/runs; sleep 999; echo $x";
    let id = master.start(script(cluster, hog)).await;
    let larger = Resources { millicpus: 3000, memory_bytes: 512 << 20, ..SIZE };
    assert_eq!(
        master.resize(id, Resources { millicpus: 5000, ..SIZE }).await,
        SIZE,
        "the node has four CPUs"
    );
    assert_eq!(master.resize(id, larger).await, larger);
    assert_eq!(cluster.node("n1")["cpus_used"], 3.0);
    cluster.write("go", "");
    await_runs(cluster, &["held"]);

    assert_eq!(master.resize(id, SIZE).await, SIZE);
    assert_eq!(master.next_exit().await.reason(), ExitReason::OutOfMemory);
    assert_eq!(cluster.node("n1")["cpus_used"], 0.0);
}

#[tokio::test]
async fn a_container_can_be_stopped_at_every_stage() {
    let stage = stage();
    let (mut master, cluster) = (stage.master().await, &stage.cluster);
    // It takes connections and never answers, and it holds a port.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap();
    let sleeper = script(cluster, "trap '' TERM; exec sleep 999");
    let slow = Launch {
        resources: vec![Resource {
            name: "slow".into(),
            url: format!("http://{address}/slow"),
            ..Resource::default()
        }],
        ..sleeper.clone()
    };
    let cases = [
        (slow.clone(), None, State::Localizing),
        (
            Launch { ports: [("taken".into(), address.port().into())].into(), ..sleeper.clone() },
            None,
            State::Scheduled,
        ),
        (sleeper.clone(), None, State::Running),
        (sleeper.clone(), Some(Action::Pause(Plain {})), State::Paused),
        (sleeper.clone(), upgrade(slow, true), State::Reinitializing),
        (
            Launch {
                relaunch: Some(Relaunch { most: 1, interval_ms: 999_000, codes: vec![] }),
                ..script(cluster, "false")
            },
            None,
            State::Relaunching,
        ),
    ];
    for (launch, action, state) in cases {
        let granted = master.grant().await;
        let id = granted.container;
        master.start_under(granted.grant, launch).await.unwrap();
        if action.is_some() {
            master.until(id, |report| report.state() == State::Running).await;
            master.control(id, action).await.unwrap();
        }
        let pid = master.until(id, |report| report.state() == state).await.status.unwrap().pid;
        master.control(id, Some(Action::Stop(Plain {}))).await.unwrap();
        assert_eq!(master.next_exit().await.reason(), ExitReason::Killed, "{state:?}");
        assert!(pid == 0 || !is_alive(pid as i32));
    }
    until("every folder to go", || fs::read_dir(cluster.path("n1/work")).unwrap().count() == 0);
}

#[tokio::test]
async fn only_the_current_master_acts_and_only_under_a_genuine_grant() {
    let stage = stage();
    let (mut old, cluster) = (stage.master().await, &stage.cluster);
    let sleeper = script(cluster, "exec sleep 999");
    let id = old.start(sleeper.clone()).await;
    let unused = old.grant().await.grant;
    let mut forged = unused.clone().unwrap();
    forged.payload.extend([8, 1]);
    assert_eq!(
        old.start_under(Some(forged), sleeper.clone()).await.unwrap_err().code(),
        Code::PermissionDenied
    );
    let error = old
        .control(
            id,
            Some(Action::Localize(Localize {
                resources: vec![Resource { name: "../x".into(), ..shipped(&old, "one", "") }],
            })),
        )
        .await;
    assert_eq!(error.unwrap_err().code(), Code::InvalidArgument);

    signal(crate::pid(&cluster.status("played")["master"]["pid"]), Signal::SIGKILL);
    let mut new = stage.master().await;
    assert_eq!(
        old.control(id, Some(Action::Stop(Plain {}))).await.unwrap_err().code(),
        Code::PermissionDenied
    );
    assert!(old.start_under(unused, sleeper).await.unwrap().refused[0].reason.contains("revoked"));
    assert_eq!(new.control(id, None).await.unwrap().state(), State::Running);
}
