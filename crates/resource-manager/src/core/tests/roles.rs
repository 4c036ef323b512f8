//! What clients are shown of roles, standbys and held containers.

use super::*;

fn held(container: u64) -> ContainerStatus {
    let details = ContainerDetails { hold: Hold::Ready.into(), ..Default::default() };
    with_details(ContainerStatus { pid: 0, ..running(container, Some(0)) }, details)
}

fn logs_of(world: &World, task: u32) -> Result<LogPlan, Refusal> {
    let request = LogRequest { job: 1, source: Some(log_request::Source::Task(task)), ..Default::default() };
    world.core.plan_logs(&admin(), &request)
}

#[test]
fn a_service_is_running_once_its_tasks_are_ready_whatever_its_standbys_do() {
    let (mut world, master) =
        World::running(nodes(["n1", "n2"]), job_of([stateful(1, 1), role("web", 1, 1)]));
    let (web, unready) = (TaskId::new(1, 0).0, ContainerDetails { unready: true, ..Default::default() });
    let container = world.ask(master, ask_on("n1"))[0].container;
    world.tell("n1", with_details(running(container, Some(web)), unready));
    world.start(master, 0, "n1");
    assert_eq!(world.state(), JobState::Pending);
    world.assert_diagnosis("task web/0 on n1 is not passing its health check");
    world.tell("n1", running(container, Some(web)));
    assert_eq!((world.state(), world.status().metrics.unwrap().needed_containers), (JobState::Running, 1));

    world.start(master, standby(0), "n2");
    let (status, tasks) = (world.status(), world.tasks());
    assert_eq!(status.counts, Some(job_status::Counts { running: 2, ..Default::default() }));
    assert_eq!(Vec::from_iter(status.roles.iter().map(|role| role.ready)), [1, 1]);
    let metrics = status.metrics.unwrap();
    assert_eq!((metrics.container_count, metrics.running_containers, metrics.needed_containers), (3, 3, 0));
    assert_eq!(Vec::from_iter(tasks.iter().map(|task| task.task)), [0, web]);
    assert_eq!((tasks[0].standbys[0].task, &*tasks[0].standbys[0].node), (standby(0), "n2"));
    assert_eq!(logs_of(&world, standby(0)).unwrap().nodes, ["n2"]);
    assert_refused(logs_of(&world, standby(web)), "has no standby 1 of task web/0");
}

#[test]
fn a_held_container_is_no_run_of_its_task_even_when_it_ends() {
    let (mut world, master) = World::running(nodes(["n1", "n2"]), job_of([main_role(1)]));
    let old = world.start(master, 0, "n1");
    let before = world.tasks();
    let new = world.ask(master, ask_on("n2"))[0].container;
    world.tell("n2", held(new));
    assert_eq!((world.tasks(), world.status().metrics.unwrap().allocated_containers_in_buffer), (before, 1));
    assert_eq!(logs_of(&world, 0).unwrap().request.first_container, old.container);

    world.core.kill(&admin(), JOB, world.now).unwrap();
    world.tell("n2", ContainerStatus { exit: Some(Exit::because(ExitReason::Killed, "")), ..held(new) });
    world.tell("n1", ended(old.container, Some(0), Exit::with_code(7)));
    let task = world.tasks().remove(0);
    assert_eq!((&*task.node, task.restarts, task.exit.unwrap().code), ("n1", 0, Some(7)));
}

#[test]
fn a_successor_that_waits_for_its_room_does_not_hide_the_running_task() {
    let (mut world, master) = World::running(nodes(["n1"]), job_of([main_role(1)]));
    let old = world.start(master, 0, "n1");
    let new = world.ask(master, ask_on("n1"))[0].container;
    world.tell("n1", ContainerStatus { pid: 0, ..running(new, Some(0)) });
    assert_eq!(world.tasks()[0].container, old.container);
    world.report(
        world.links["n1"],
        vec![running(new, Some(0)), ended(old.container, Some(0), Exit::with_code(0))],
    );
    world.request(master, MasterRequest { acknowledged: vec![old.container], ..Default::default() });
    assert_eq!((world.tasks()[0].container, world.status().roles[0].ready), (new, 1));
}

#[test]
fn a_master_hears_of_each_change_of_status_once_in_a_turn() {
    let (mut world, master) = World::running(nodes(["n1"]), job_of([main_role(1)]));
    let first = world.start(master, 0, "n1");
    let told = |world: &mut World| {
        Vec::from_iter(world.update(master).containers.into_iter().flat_map(|it| it.status))
    };
    assert_eq!(told(&mut world), std::slice::from_ref(&first));
    world.tell("n1", first.clone());
    assert_eq!(told(&mut world), []);

    let upgraded = ContainerStatus { revision: Some(Revision::default()), ..first.clone() };
    world.report(world.links["n1"], vec![ContainerStatus { pid: 0, ..first }, upgraded.clone()]);
    assert_eq!((told(&mut world), world.status().roles[0].outdated), (vec![upgraded], 1));
}

#[test]
fn a_task_that_is_scaled_away_loses_its_record_and_keeps_its_container_and_logs() {
    let (mut world, master) = World::running(nodes(["n1"]), job_of([main_role(3)]));
    let leaver = world.start(master, 1, "n1");
    world.request(master, checkpoint(2, TaskState::Failed));
    world.scale(1).unwrap();
    world.commit();
    let (mut world, master) = world.restart();
    let snapshot = world.update(master);
    assert_eq!((snapshot.finished, snapshot.records), (vec![], vec![]));
    assert_eq!((&snapshot.containers[0].status, world.orders_to("n1").stop), (&Some(leaver), vec![]));
    assert_eq!(logs_of(&world, 1).unwrap().nodes, ["n1"]);
    assert_refused(logs_of(&world, 3), "has no task 3\nhint: its tasks are 0 to 0");

    world.scale(3).unwrap();
    let counts = job_status::Counts { pending: 2, running: 1, ..Default::default() };
    assert_eq!((world.status().counts, world.status().exit_code), (Some(counts), None));
    [1, 3].into_iter().for_each(|tasks| world.scale(tasks).unwrap());
    assert_eq!(world.status().counts, Some(counts), "and with no restart in between");
}

#[test]
fn a_task_that_was_given_up_can_be_revived_and_one_that_succeeded_cannot() {
    let (mut world, _, master, _) = World::with_job();
    world.request(master, checkpoint(0, TaskState::Succeeded));
    world.request(master, checkpoint(1, TaskState::Failed));
    assert_eq!(world.status().exit_code, Some(3));
    (0..2).for_each(|task| world.request(master, checkpoint(task, TaskState::Pending)));
    world.commit();
    let status = world.crash().status();
    let counts = job_status::Counts { pending: 8, succeeded: 1, ..Default::default() };
    assert_eq!((status.counts, status.exit_code), (Some(counts), None));
}

#[test]
fn the_services_of_a_batch_job_are_no_failures_and_run_again_whole() {
    let work = TaskId::new(1, 0).0;
    for (last, outcome) in
        [(TaskState::Succeeded, JobState::Succeeded), (TaskState::Failed, JobState::Failed)]
    {
        let spec = job_of([of_kind(JobKind::Batch, role("work", 1, 2)), role("cache", 0, 1)]);
        let (mut world, master) = World::running(nodes(["n1"]), spec);
        let cache = world.start(master, 0, "n1");
        world.request(master, checkpoint(work, TaskState::Succeeded));
        let finish = Some(Outcome { state: outcome.into(), ..Default::default() });
        world.request(master, MasterRequest { finish, ..checkpoint(work + 1, last) });
        world.tell("n1", ended(cache.container, Some(0), Exit::by_signal(15)));
        world.commit();
        let (status, rerun) = (world.status(), world.core.spec_to_rerun(&admin(), JOB, true));
        if outcome == JobState::Succeeded {
            assert_eq!((status.state(), status.counts.unwrap().failed, status.exit_code), (outcome, 0, None));
            assert_refused(rerun, "every task of job j1 succeeded");
        } else {
            assert_eq!(rerun.unwrap().members(), [0..1, work + 1..work + 2].into());
        }
    }
}
