//! The master's core, with the resource manager played by hand.

use std::{collections::BTreeMap, time::Duration};

use heddle_protocol::wire::*;

use super::{Core, Effects, Event, *};

fn spec(kind: JobKind, tasks: u32, retries: i32) -> JobSpec {
    let retry =
        Retry { count: retries, window_ms: 60_000, backoff_ms: 100, max_backoff_ms: 1000, fail_job: false };
    JobSpec { kind: kind.into(), tasks, retry: Some(retry), ..JobSpec::default() }
}

fn container(id: u64, task: u32, exit: Option<Exit>) -> PlacedContainer {
    PlacedContainer {
        status: Some(ContainerStatus { container: id, task: Some(task), exit, ..Default::default() }),
        node: "n2".into(),
    }
}

fn exits(containers: Vec<PlacedContainer>) -> MasterUpdate {
    MasterUpdate { containers, ..MasterUpdate::default() }
}

fn grant(ask: u32, container: u64) -> MasterUpdate {
    MasterUpdate {
        grants: vec![Granted { ask, container, node: "n2".into(), grant: None }],
        ..MasterUpdate::default()
    }
}

fn turn(core: &mut Core, update: MasterUpdate, now: Time) -> (MasterRequest, Vec<u32>) {
    core.handle(Event::Update(Box::new(update)), now);
    let Effects { mut requests, starts } = core.finish_turn(now);
    assert!(requests.len() <= 1);
    (requests.pop().unwrap_or_default(), starts.iter().map(|start| start.task).collect())
}

fn begin(snapshot: MasterUpdate) -> (Core, MasterRequest) {
    let mut core = Core::new("home".into());
    let (request, _) = turn(&mut core, snapshot, Time(0));
    (core, request)
}

fn fresh(spec: JobSpec) -> (Core, MasterRequest) {
    begin(MasterUpdate { spec: Some(spec), ..MasterUpdate::default() })
}

fn asks(request: &MasterRequest) -> Vec<(&str, u32)> {
    request.asks.iter().map(|ask| (&*ask.node, ask.count)).collect()
}

#[test]
fn a_huge_job_is_one_ask_and_a_lone_task_prefers_the_masters_node() {
    assert_eq!(asks(&fresh(spec(JobKind::Batch, 10_000_000, 0)).1), [("", 10_000_000)]);
    assert_eq!(asks(&fresh(JobSpec { parallel: 3, ..spec(JobKind::Batch, 9, 0) }).1), [("", 3)]);
    assert_eq!(asks(&fresh(spec(JobKind::Batch, 1, 0)).1), [("home", 1)]);
}

#[test]
fn a_restart_prefers_its_last_node_and_waits_out_its_backoff() {
    let (mut core, _) = fresh(spec(JobKind::Service, 2, -1));
    turn(&mut core, grant(0, 1), Time(0));
    let (request, _) = turn(&mut core, exits(vec![container(1, 0, Some(Exit::with_code(0)))]), Time(0));
    assert_eq!((asks(&request), &request.acknowledged), (vec![("n2", 1)], &vec![1]));

    assert_eq!(turn(&mut core, grant(1, 2), Time(0)).1, [0]);
    let (request, _) = turn(&mut core, exits(vec![container(2, 0, Some(Exit::with_code(1)))]), Time(0));
    let due = Time(0) + Duration::from_millis(100);
    assert_eq!((asks(&request), core.next_deadline()), (vec![], Some(due)));
    assert_eq!(asks(&core.finish_turn(due).requests[0]), [("n2", 1)]);
}

#[test]
fn an_unconfirmed_start_is_left_for_the_node_to_settle() {
    let (mut core, _) = fresh(spec(JobKind::Batch, 2, 0));
    (1..=2).for_each(|id| drop(turn(&mut core, grant(0, id), Time(0))));
    core.handle(
        Event::StartFailed { containers: vec![ContainerId(1), ContainerId(2)], cause: "reset".into() },
        Time(0),
    );
    let request = core.finish_turn(Time(0)).requests.remove(0);
    assert_eq!((&request.revoke, asks(&request)), (&vec![1, 2], vec![]));

    let settled = vec![
        container(1, 0, Some(Exit::with_code(0))),
        container(2, 1, Some(Exit::because(ExitReason::Unused, ""))),
    ];
    let (request, _) = turn(&mut core, exits(settled), Time(0));
    assert_eq!(
        Vec::from_iter(request.checkpoint.iter().map(TaskRecord::state)),
        [TaskState::Succeeded, TaskState::Pending]
    );
    assert_eq!(asks(&request), [("", 1)]);
}

#[test]
fn a_grant_that_is_not_needed_is_given_back() {
    let (mut core, _) = fresh(spec(JobKind::Batch, 1, 0));
    assert_eq!(turn(&mut core, grant(0, 1), Time(0)).1, [0]);
    let (request, starts) = turn(&mut core, grant(0, 2), Time(0));
    assert_eq!((request.revoke, starts), (vec![2], vec![]));
}

/// What the resource manager would hold.
#[derive(Default)]
struct Cluster {
    records: BTreeMap<u32, TaskRecord>,
    containers: BTreeMap<u64, PlacedContainer>,
    wanted: BTreeMap<u32, u32>,
    outcome: Option<Outcome>,
}

impl Cluster {
    fn snapshot(&self, spec: &JobSpec) -> MasterUpdate {
        let finished = self.records.values().filter(|record| record.state().is_final());
        MasterUpdate {
            spec: Some(spec.clone()),
            finished: finished
                .map(|record| FinishedTasks {
                    range: Some((record.task..record.task + 1).into()),
                    state: record.state,
                })
                .collect(),
            records: self.records.values().cloned().collect(),
            containers: self.containers.values().cloned().collect(),
            ..MasterUpdate::default()
        }
    }
}

#[test]
fn each_task_runs_just_as_often_as_it_should_however_often_the_master_starts_over() {
    const TASKS: u32 = 12;
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let spec = JobSpec { parallel: rng.u32(..5), ..spec(JobKind::Batch, TASKS, 2) };
        // A task fails this many times and then succeeds, if it gets the chance.
        let failures: Vec<u32> = (0..TASKS).map(|_| rng.choice([0, 0, 0, 1, 2, 3]).unwrap()).collect();
        let (mut cluster, mut runs, mut core) = (Cluster::default(), vec![0; TASKS as usize], None);
        for step in 1..5000 {
            let now = Time(step * 10_000);
            let live = |placed: &&mut PlacedContainer| placed.status.as_ref().unwrap().exit.is_none();
            let update = if core.is_none() {
                cluster.wanted.clear();
                cluster.snapshot(&spec)
            } else if let Some((&ask, count)) =
                cluster.wanted.iter_mut().find(|(_, count)| **count > 0).filter(|_| rng.bool())
            {
                *count -= 1;
                grant(ask, step)
            } else if let Some(placed) =
                rng.choice(Vec::from_iter(cluster.containers.values_mut().filter(live)))
            {
                let status = placed.status.as_mut().unwrap();
                status.exit = Some(Exit::with_code(
                    (runs[status.task() as usize] <= failures[status.task() as usize]).into(),
                ));
                exits(vec![placed.clone()])
            } else {
                MasterUpdate::default()
            };
            let (request, starts) = turn(core.get_or_insert_with(|| Core::new("home".into())), update, now);
            for task in starts {
                runs[task as usize] += 1;
                cluster.containers.insert(step, container(step, task, None));
            }
            let running = cluster.containers.values_mut().filter(live).count() as u32;
            assert!(spec.parallel == 0 || running <= spec.parallel, "seed {seed}");

            // The stream may break before the request arrives, or before the nodes drop its exits.
            let fate = rng.u8(..10);
            if fate > 0 {
                cluster.records.extend(request.checkpoint.into_iter().map(|record| (record.task, record)));
                cluster.wanted.extend(request.asks.iter().map(|ask| (ask.id, ask.count)));
                cluster.outcome = request.finish;
            }
            match fate {
                0 | 1 => core = None,
                _ => cluster.containers.retain(|id, _| !request.acknowledged.contains(id)),
            }
            if cluster.outcome.is_some() {
                break;
            }
        }
        assert_eq!(runs, Vec::from_iter(failures.iter().map(|failures| failures.min(&2) + 1)), "seed {seed}");
        let expected = if failures.contains(&3) { JobState::Failed } else { JobState::Succeeded };
        assert_eq!(cluster.outcome.map(|outcome| outcome.state()), Some(expected), "seed {seed}");
    }
}
