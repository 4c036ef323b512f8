//! What pages and `heddle top` are shown.

use super::*;
use crate::core::CLUSTER;

impl World {
    fn concerns(&self, caller: &str) -> Vec<String> {
        let concerns = self.core.overview(&client(caller), None, self.now).concerns;
        concerns.into_iter().map(|it| format!("{} {}", it.subject, it.message)).collect()
    }

    fn cpus_used(&self, span: Duration) -> Vec<(u64, f64)> {
        let samples = self.core.use_history(span, self.now).samples;
        samples.iter().map(|it| (it.from / 1_000_000, it.millicpus_used / 1000.0)).collect()
    }

    fn fail(&mut self, master: Connection, node: &str, status: &ContainerStatus) {
        self.tell(node, ended(status.container, status.task, Exit::with_code(3)));
        let failure = checkpoint(status.task.unwrap(), TaskState::Pending);
        self.request(master, MasterRequest { acknowledged: vec![status.container], ..failure });
    }
}

#[test]
fn concerns_come_worst_first_and_say_why_only_to_insiders() {
    let (mut world, master) = World::running(nodes(["n1", "n2"]), job_of([main_role(2)]));
    let [first, _] = [0, 1].map(|task| world.start(master, task, "n1"));
    assert_eq!(world.concerns("admin"), [""; 0]);

    world.fail(master, "n1", &first);
    world.lose("n2");
    assert_eq!(world.concerns("bob"), ["n2 is lost", "admin/job has 1 of 2 tasks ready"]);
    assert!(world.concerns("admin")[1].contains("ready: task 0 exited with code 3"));

    world.start(master, 0, "n1");
    assert_eq!(world.concerns("bob"), ["n2 is lost", "admin/job has had 1 failure"]);
    world.pass_without(Duration::from_mins(11), &["n2"]);
    assert_eq!(world.concerns("admin"), ["n2 is lost"]);
}

#[test]
fn only_a_few_waiting_jobs_are_named_and_the_rest_are_counted() {
    let mut world = World::with_nodes([]);
    for number in 0..8 {
        world.submit(JobSpec { name: format!("job{number}"), ..job_of([main_role(3)]) }).unwrap();
    }
    world.commit();
    let overview = world.core.overview(&admin(), None, world.now);
    let listed = Vec::from_iter(overview.concerns.iter().map(|it| (it.job, it.more)));
    assert_eq!(listed, [(1, 0), (2, 0), (3, 0), (4, 0), (5, 3)]);
    assert_eq!((overview.jobs.unwrap().pending, overview.tasks_waiting), (8, 24));
}

#[test]
fn use_is_averaged_over_time_and_outlives_a_restart_coarsely() {
    let (mut world, master) = World::running(nodes(["n1"]), job_of([main_role(2)]));
    world.pass_without(Duration::from_secs(6), &[]);
    world.start(master, 0, "n1");
    world.pass_without(Duration::from_secs(6), &[]);
    assert_eq!(world.cpus_used(Duration::from_mins(1)), [(0, 0.0), (5, 0.8), (10, 1.0)]);

    world.pass_without(Duration::from_secs(600), &[]);
    world.start(master, 1, "n1");
    world.pass_without(Duration::from_secs(1), &[]);
    let day = Duration::from_hours(20);
    assert_eq!(world.cpus_used(day)[..2], [(0, 0.98), (300, 1.0)]);
    assert_eq!(world.crash().cpus_used(day), [(0, 0.98), (300, 1.0)]);
}

#[test]
fn a_timeline_has_every_run_and_a_finished_one_is_stored() {
    let (mut world, master) = World::running(nodes(["n1", "n2"]), job_of([main_role(1)]));
    world.pass_without(Duration::from_secs(1), &[]);
    let first = world.start(master, 0, "n1");
    world.pass_without(Duration::from_secs(2), &[]);
    world.fail(master, "n1", &first);
    world.start(master, 0, "n2");
    let runs = |world: &World, limit| {
        let Timeline { runs, omitted } = world.core.timeline(JOB, limit).unwrap();
        let line = |run: &wire::timeline::Run| {
            let [from, to] = [run.started_at, run.ended_at].map(|at| at / 1_000_000);
            format!("{:?} {} {from}-{to} {:?}", run.task, run.node, run.code)
        };
        (Vec::from_iter(runs.iter().map(line)).join(", "), omitted)
    };
    assert_eq!(runs(&world, 0), ("None n1 0-0 None, Some(0) n1 1-3 Some(3), Some(0) n2 3-0 None".into(), 0));
    assert_eq!(runs(&world, 2), ("None n1 0-0 None, Some(0) n2 3-0 None".into(), 1));

    world.pass_without(Duration::from_secs(2), &[]);
    world.finish();
    assert_eq!(world.core.runs_kept, 0);
    let world = world.crash();
    assert_eq!(runs(&world, 0), ("None n1 0-5 None, Some(0) n1 1-3 Some(3), Some(0) n2 3-5 None".into(), 0));
}

#[test]
fn a_search_needs_every_word_in_any_case() {
    let mut world = World::with_nodes([]);
    for (user, name) in [("ada", "Web"), ("bob", "web-2"), ("bob", "Étude")] {
        let spec = JobSpec { name: name.into(), ..job_of([main_role(1)]) };
        world.core.submit(&client(user), spec, String::new(), world.now).unwrap();
    }
    let request = |search: &str| SearchJobsRequest { search: search.into(), ..Default::default() };
    for (request, expected, next) in [
        (request("WEB"), &[2, 1][..], None),
        (request("web bob"), &[2], None),
        (request("ada/w"), &[1], None),
        (request("éT"), &[3], None),
        (request("J2"), &[2], None),
        (request("j2 ada"), &[], None),
        (SearchJobsRequest { limit: 1, ..request("defau") }, &[3], Some(2)),
        (SearchJobsRequest { user: "bob".into(), start: Some(2), ..request("") }, &[2], None),
        (SearchJobsRequest { queue: "defau".into(), ..request("") }, &[], None),
    ] {
        let page = world.core.search_jobs(&admin(), &request).unwrap();
        let found = Vec::from_iter(page.jobs.iter().map(|job| job.job));
        assert_eq!((&*found, page.next), (expected, next), "{request:?}");
    }
    assert_refused(world.core.search_jobs(&admin(), &request(&"a".repeat(257))), "256 bytes");
}

#[test]
fn the_tasks_of_one_state_are_found_in_one_call_however_many_there_are() {
    let roles = [main_role(90_000), role("last", 1, 3)].map(|role| of_kind(JobKind::Batch, role));
    let (mut world, master) = World::running(nodes(["n1"]), job_of(roles));
    let last = TaskId::new(1, 0).0;
    world.start(master, 89_999, "n1");
    for (task, state) in [(0, TaskState::Succeeded), (70_000, TaskState::Failed), (last, TaskState::Failed)] {
        world.request(master, checkpoint(task, state));
    }
    world.commit();
    world.request(master, checkpoint(50_000, TaskState::Succeeded));
    for (state, role, expected) in [
        (TaskState::Failed, None, &[70_000, last][..]),
        (TaskState::Failed, Some(1), &[last]),
        (TaskState::Running, None, &[50_000, 89_999]),
        (TaskState::Succeeded, None, &[0]),
        (TaskState::Pending, None, &[1, 2]),
        (TaskState::Pending, Some(1), &[last + 1, last + 2]),
        (TaskState::Pending, Some(u32::MAX), &[]),
    ] {
        let request =
            ListTasksRequest { job: 1, states: vec![state.into()], role, limit: 2, ..Default::default() };
        let tasks = world.core.list_tasks(&admin(), &request).unwrap().tasks;
        assert_eq!(Vec::from_iter(tasks.iter().map(|it| it.task)), expected, "{state:?} of {role:?}");
    }
}

#[test]
fn the_latest_events_come_newest_first_a_page_at_a_time() {
    let (mut world, _) = World::running(nodes(["n1", "n2"]), job_of([main_role(1)]));
    world.lose("n2");
    let read = |caller: &str, scope, before| {
        let request = LatestEventsRequest { scope, limit: 2, before };
        let page = world.core.latest_events(&client(caller), &request)?;
        let events = page.events.into_iter().filter_map(|entry| entry.event);
        Ok((Vec::from_iter(events.map(|it| format!("{} {}", it.node, it.kind))), page.next))
    };
    let (first, next) = read("bob", None, None).unwrap();
    assert_eq!(first, ["n2 node_lost", "n2 node_joined"]);
    assert_eq!(read("bob", None, next).unwrap().0, ["n1 node_joined"]);
    assert_eq!(read("admin", None, next).unwrap().0[0], "n1 master_started");
    use latest_events_request::Scope;
    assert_eq!(read("admin", Some(Scope::Job(CLUSTER.0)), next).unwrap().0, ["n1 node_joined"]);
    assert_eq!(read("bob", Some(Scope::Node("n1".into())), None).unwrap().0, ["n1 node_joined"]);
    assert_refused(read("bob", Some(Scope::Job(1)), None), "admin");
}

#[test]
fn heartbeats_are_no_news() {
    let (mut world, _) = World::running(nodes(["n1"]), job_of([main_role(1)]));
    let link = world.links["n1"];
    world.core.handle(Event::NodeReported(link, NodeReport::default()), world.now);
    assert!(!world.core.finish_turn(world.now).any_change);
    world.core.handle(Event::Disconnected(link), world.now);
    assert!(world.core.finish_turn(world.now).any_change);
}
