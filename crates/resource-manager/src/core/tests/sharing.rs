//! Queues, notices of preemption and promotions, at the moments that real processes cannot be held at.

use super::*;

const NOTICE: Duration = Duration::from_secs(5);

fn with_queues(names: &[&str]) -> SetQueuesRequest {
    let queues = names.iter().map(|name| Queue::named(name)).collect();
    SetQueuesRequest { sharing: Some(Sharing { queues, ..Sharing::standard() }), dry_run: false }
}

fn in_queue(queue: &str) -> JobSpec {
    JobSpec { queue: queue.into(), ..job_of([main_role(1)]) }
}

impl World {
    fn set_queues(&mut self, names: &[&str]) -> Result<QueuesReply, Refusal> {
        self.core.set_queues(&admin(), with_queues(names), self.now)
    }

    fn queue_names(&self) -> Vec<String> {
        self.core.list_queues().queues.into_iter().map(|queue| queue.name).collect()
    }

    /// Each container that a master has been told of, and whether its notice was withdrawn.
    fn notices(&mut self, master: Connection) -> Vec<(u64, bool)> {
        self.update(master).preemptions.iter().map(|notice| (notice.container, notice.withdrawn)).collect()
    }

    fn preempted(&mut self) -> Vec<u64> {
        let evictions = self.orders_to("n1").evict;
        assert!(
            evictions.iter().all(|it| it.reason() == ExitReason::Preempted && it.grace_ms == Some(30_000))
        );
        evictions.iter().map(|eviction| eviction.container).collect()
    }

    /// Connects n1 again, with the containers that it had.
    fn reconnect(&mut self, change: impl Fn(ContainerStatus) -> ContainerStatus) {
        let snapshot = self.core.containers.iter().map(|(&id, it)| change(it.status(id))).collect();
        self.connect_node("n1", snapshot);
    }
}

/// A full node, whose youngest task has just had notice. Gives its master, and it.
fn under_notice() -> (World, Connection, u64) {
    let (mut world, master) = World::running(nodes(["n1"]), job_of([main_role(4)]));
    let [.., victim] = [0, 1, 2, 3].map(|task| world.start(master, task, "n1").container);
    let (urgent, _) = world.launch(JobSpec { name: "urgent".into(), priority: 1, ..job_of([main_role(1)]) });
    world.commit();
    world.pass_without(Duration::from_secs(1), &[]);
    world.request(urgent, ask(1, 0));
    assert_eq!(world.notices(master), [(victim, false)]);
    (world, master, victim)
}

/// A full node, on which an opportunistic container queues. Gives its master, a guaranteed task, and it.
fn with_guest() -> (World, Connection, ContainerStatus, ContainerStatus) {
    let (mut world, master) = World::running(nodes(["n1"]), job_of([of_kind(JobKind::Batch, main_role(5))]));
    let [owner, ..] = [0, 1, 2, 3].map(|task| world.start(master, task, "n1"));
    let container = world.ask(master, wire::Ask { opportunistic: true, ..ask_on("n1") })[0].container;
    let details = ContainerDetails { opportunistic: true, ..Default::default() };
    let guest = with_details(running(container, Some(4)), details);
    world.tell("n1", guest.clone());
    (world, master, owner, guest)
}

fn succeeded(status: ContainerStatus) -> ContainerStatus {
    ContainerStatus { exit: Some(Exit::with_code(0)), ..status }
}

#[test]
fn queues_are_stored_whole_or_not_at_all() {
    let mut world = World::with_nodes(nodes(["n1"]));
    world.set_queues(&["a", "a.x", "b"]).unwrap();
    world.commit();
    assert_refused(world.set_queues(&["c", "c"]), "is there twice");
    assert_refused(world.core.set_queues(&client("ada"), with_queues(&["c"]), world.now), "only an admin");
    world
        .core
        .set_queues(&admin(), SetQueuesRequest { dry_run: true, ..with_queues(&["c"]) }, world.now)
        .unwrap();
    world.commit();
    assert_eq!(world.crash().queue_names(), ["a", "a.x", "b"]);
}

#[test]
fn a_queue_that_a_failing_update_would_go_back_to_cannot_be_removed() {
    let mut world = World::with_nodes(nodes(["n1"]));
    world.set_queues(&["old", "new"]).unwrap();
    let (master, _) = world.launch(in_queue("old"));
    world.commit();
    world.start(master, 0, "n1");
    let larger = Role { size: Some(cpus(2)), ..main_role(1) };
    world.apply(JobSpec { roles: vec![larger], ..in_queue("new") }).unwrap();
    assert_refused(world.set_queues(&["new"]), "queue `old` would be removed");
    assert_refused(world.set_queues(&["old"]), "queue `new` would be removed");
}

#[test]
fn each_queue_above_must_admit_a_user_and_the_nearest_caps_priority() {
    let mut world = World::with_nodes(nodes(["n1"]));
    let queue = |name, users: &[&str], max_priority| Queue {
        users: users.iter().map(|user| user.to_string()).collect(),
        max_priority,
        ..Queue::named(name)
    };
    let queues = vec![
        queue("a", &["ada", "bob"], Some(5)),
        queue("a.x", &["bob", "eve"], Some(-1)),
        queue("a.y", &[], None),
    ];
    let sharing = Some(Sharing { queues, ..Sharing::standard() });
    world.core.set_queues(&admin(), SetQueuesRequest { sharing, dry_run: false }, world.now).unwrap();
    for (user, queue, priority, refusal) in [
        ("ada", "a.y", 5, None),
        ("ada", "a.y", 6, Some("more than the 5")),
        ("bob", "a.x", -1, None),
        ("bob", "a.x", 0, Some("more than the -1")),
        ("ada", "a.x", -1, Some("open to you: a.y")),
        ("eve", "a.x", -1, Some("no queue is open to you")),
        ("ada", "y", 0, Some("the nearest is `a.y`")),
        ("admin", "a.x", 99, None),
    ] {
        let result = world.core.check_queue(&client(user), &JobSpec { priority, ..in_queue(queue) });
        match refusal {
            Some(words) => assert_refused(result, words),
            None => result.unwrap(),
        }
    }
}

#[test]
fn a_victim_has_all_its_notice_and_its_eviction_outlasts_a_broken_stream() {
    let (mut world, master, victim) = under_notice();
    world.pass_without(NOTICE - Duration::from_millis(1), &[]);
    assert!(world.preempted().is_empty());
    world.pass_without(Duration::from_millis(1), &[]);
    assert_eq!(world.preempted(), [victim]);
    world.pass_without(NOTICE * 2, &[]);
    assert_eq!((world.preempted(), world.notices(master)), (vec![], vec![]));
    world.reconnect(|status| status);
    assert_eq!(world.preempted(), [victim]);
}

#[test]
fn a_snapshot_has_what_is_left_of_a_notice() {
    let (mut world, _, victim) = under_notice();
    world.pass_without(Duration::from_secs(2), &[]);
    let Some(claims::Holder::Master(claims)) = world.core.jobs[&JOB].master_claims() else { panic!() };
    let master = world.attach(&claims);
    world.commit();
    let notice = Preemption { container: victim, remaining_ms: 3000, withdrawn: false };
    assert_eq!(world.update(master).preemptions, [notice]);
}

#[test]
fn notice_is_withdrawn_up_to_its_last_moment_and_no_later() {
    for (wait, withdrawn) in [(NOTICE - Duration::from_millis(1), true), (NOTICE, false)] {
        let (mut world, master, victim) = under_notice();
        world.pass_without(wait, &[]);
        world.core.kill(&admin(), world.core.last_job, world.now).unwrap();
        world.pass_without(NOTICE, &[]);
        assert_eq!(world.preempted().is_empty(), withdrawn);
        assert_eq!(world.notices(master), Vec::from_iter(withdrawn.then_some((victim, true))));
        assert_eq!(world.event_kinds(JOB).contains(&"preemption_withdrawn".into()), withdrawn);
    }
}

#[test]
fn a_promotion_comes_before_new_tasks_and_is_repeated_until_the_node_has_it() {
    let (mut world, master, owner, guest) = with_guest();
    world.ask(master, ask_on("n1"));
    world.request(master, MasterRequest { promote: vec![guest.container], ..Default::default() });
    assert!(world.orders_to("n1").promote.is_empty());
    world.tell("n1", succeeded(owner));
    assert_eq!((world.orders_to("n1").promote, world.grants(master)), (vec![guest.container], vec![]));
    world.reconnect(|status| status);
    assert_eq!(world.orders_to("n1").promote, [guest.container]);
    world.reconnect(|status| ContainerStatus { details: None, ..status });
    assert!(world.orders_to("n1").promote.is_empty());
}

#[test]
fn a_promotion_is_dropped_with_its_container() {
    let (mut world, _, owner, guest) = with_guest();
    world.core.promote(&admin(), JOB, world.now).unwrap();
    world.report(world.links["n1"], vec![succeeded(guest), succeeded(owner)]);
    assert!(world.orders_to("n1").promote.is_empty());
    let queue = world.core.list_queues().queues.remove(0);
    assert_eq!((queue.used.unwrap().millicpus, queue.waiting_containers), (3000, 0));
}

#[test]
fn a_guest_that_services_have_frozen_for_good_starts_again_once_another_node_has_room() {
    let batch = of_kind(JobKind::Batch, role("guest", 1, 1));
    for (owners, guest, thaws, is_rescued) in [
        (JobKind::Service, batch.clone(), false, true),
        (JobKind::Service, batch.clone(), true, false),
        (JobKind::Batch, batch.clone(), false, false),
        (JobKind::Service, Role { stateful: true, ..batch.clone() }, false, false),
        (JobKind::Service, Role { nodes: vec!["n1".into()], ..batch.clone() }, false, false),
    ] {
        let roles = [of_kind(owners, main_role(4)), Role { opportunistic: true, ..guest }];
        let (mut world, master) =
            World::running(nodes(["n1"]), JobSpec { kind: JobKind::Batch.into(), ..job_of(roles) });
        (0..4).for_each(|task| _ = world.start(master, task, "n1"));
        let ask = wire::Ask { role: 1, opportunistic: true, ..ask_on("n1") };
        let container = world.ask(master, ask)[0].container;
        let status = |yielding| {
            let details = ContainerDetails { opportunistic: true, yielding, ..Default::default() };
            with_details(running(container, Some(TaskId::new(1, 0).0)), details)
        };
        let evicted_after_a_while = |world: &mut World| {
            for _ in 0..2 {
                world.request(master, MasterRequest::default());
                world.pass_without(stranded::PATIENCE, &[]);
            }
            Vec::from_iter(world.orders_to("n1").evict.iter().map(|it| (it.container, it.reason())))
        };
        world.tell("n1", status(true));
        assert_eq!(evicted_after_a_while(&mut world), []);

        world.connect_node("n2", vec![]);
        world.tell("n1", status(!thaws));
        let expected = Vec::from_iter(is_rescued.then_some((container, ExitReason::Preempted)));
        assert_eq!(evicted_after_a_while(&mut world), expected);
    }
}

#[test]
fn a_dry_run_shows_the_queues_as_they_would_be() {
    let (mut world, ..) = with_guest();
    let mut request = with_queues(&["a", "a.x", "default"]);
    let queues = &mut request.sharing.as_mut().unwrap().queues;
    (queues[0].guaranteed, queues[2].max) = (Some(Portion::of(250_000)), Some(Portion::of(500_000)));
    let planned =
        world.core.set_queues(&admin(), SetQueuesRequest { dry_run: true, ..request.clone() }, world.now);
    assert_eq!(world.queue_names(), ["default"]);
    assert_eq!(planned.unwrap(), world.core.set_queues(&admin(), request, world.now).unwrap());
}
