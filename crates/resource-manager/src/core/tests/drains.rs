//! Emptying nodes, and putting them back.

use DrainStatus::{Decommissioned, Ready, Timeout, WaitApp, WaitContainer};

use super::*;

const SECOND: Duration = Duration::from_secs(1);

pub fn names(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.into()).collect()
}

impl World {
    pub fn drain(&mut self, nodes: &[&str], timeout: Option<Duration>) {
        let timeout_ms = timeout.map(|timeout| timeout.as_millis() as u64);
        self.core
            .drain(&admin(), &DrainRequest { nodes: names(nodes), timeout_ms, in_place: false }, self.now)
            .unwrap();
        self.commit();
    }

    pub fn undrain(&mut self, node: &str) {
        self.core.undrain(&admin(), &names(&[node]), self.now).unwrap();
        self.commit();
    }

    pub fn node_status(&self, node: &str) -> NodeStatus {
        self.core.list_nodes(&admin(), node, self.now).nodes.remove(0)
    }

    pub fn progress(&self, node: &str) -> DrainProgress {
        self.node_status(node).drain.unwrap()
    }

    /// Plays the archive.
    pub fn fetch_logs(&mut self) {
        self.commit();
        for order in self.core.take_log_orders() {
            self.core.on_logs_fetched(&order, None, self.now);
        }
        self.commit();
    }

    fn let_go(&mut self, master: Connection, node: &str) {
        self.request(master, MasterRequest { let_go: names(&[node]), ..Default::default() });
        self.commit();
    }

    fn exit_on(&mut self, node: &str, status: &ContainerStatus) {
        self.tell(node, ContainerStatus { exit: Some(Exit::with_code(0)), ..status.clone() });
        self.commit();
    }

    fn evicted(&mut self, node: &str) -> Vec<u64> {
        let evictions = self.orders_to(node).evict;
        assert!(evictions.iter().all(|it| it.reason() == ExitReason::Drained && it.grace_ms.is_none()));
        evictions.iter().map(|eviction| eviction.container).collect()
    }

    #[track_caller]
    fn assert_blocked(&self, node: &str, status: DrainStatus, words: &str) {
        let progress = self.progress(node);
        assert!(progress.status() == status && progress.blockers[0].what.contains(words), "{progress:?}");
    }
}

/// The master is on n1, and task 0 on n2.
fn service() -> (World, Connection, ContainerStatus) {
    let (mut world, master) = World::running(nodes(["n1", "n2", "n3"]), job_of([main_role(1)]));
    let task = world.start(master, 0, "n2");
    world.commit();
    (world, master, task)
}

#[test]
fn a_node_waits_for_containers_then_jobs_then_logs() {
    let (mut world, master, task) = service();
    let request = DrainRequest { nodes: names(&["n2", "n3"]), ..Default::default() };
    world.core.drain(&admin(), &request, world.now).unwrap();
    world.turn();
    assert_eq!(world.update(master).drains, [], "it is not on disk");
    world.commit();
    assert_eq!(world.update(master).drains, [NodeDrain { node: "n2".into(), ..Default::default() }]);
    let anywhere = wire::Ask { size: Some(CPU), count: 9, ..Default::default() };
    assert!(world.ask(master, anywhere).iter().all(|grant| grant.node == "n1"));

    world.assert_blocked("n2", WaitContainer, "task 0: not yet moved (a task needs 1 CPU");
    let for_bob = world.core.list_nodes(&client("bob"), "n2", world.now).nodes.remove(0).drain.unwrap();
    assert_eq!(for_bob.blockers[0].what, "task 0");
    world.exit_on("n2", &task);
    world.assert_blocked("n2", WaitApp, "its master has not let go");
    world.let_go(master, "n2");
    assert_eq!(world.progress("n2").status(), Ready);
    world.fetch_logs();
    let world = world.crash();
    let done = DrainProgress { status: Decommissioned.into(), ..Default::default() };
    assert_eq!((world.progress("n2"), world.node_status("n3").state()), (done, NodeState::Decommissioned));
}

#[test]
fn a_bad_request_changes_nothing() {
    let mut world = World::with_nodes(nodes(["alpha", "omega"]));
    for (caller, nodes, words) in [
        (admin(), &["alpha", "omgea"][..], "no node `omgea`\nhint: the nearest is `omega`"),
        (admin(), &[], "names no node"),
        (client("bob"), &["alpha"], "only an admin"),
    ] {
        let request = DrainRequest { nodes: names(nodes), ..Default::default() };
        assert_refused(world.core.drain(&caller, &request, world.now), words);
        assert_refused(world.core.undrain(&caller, &request.nodes, world.now), words);
    }
    assert_eq!(world.node_status("alpha").state(), NodeState::Running);
}

#[test]
fn the_deadline_counts_from_the_first_order_and_what_it_kills_is_counted_once() {
    let (mut world, _, task) = service();
    world.drain(&["n2"], None);
    world.pass_without(10 * SECOND, &[]);
    world.drain(&["n2"], Some(20 * SECOND));
    let (mut world, master) = world.restart();
    assert_eq!(world.update(master).drains[0].remaining_ms, Some(10_000));
    world.pass_without(9 * SECOND, &[]);
    assert_eq!((world.progress("n2").status(), world.evicted("n2")), (WaitContainer, vec![]));
    world.pass_without(SECOND, &[]);
    assert_eq!(world.evicted("n2"), [task.container]);

    let (mut world, _) = world.restart();
    assert_eq!(world.evicted("n2"), [task.container]);
    world.fetch_logs();
    world.assert_blocked("n2", Timeout, "task 0: being stopped");
    world.exit_on("n2", &task);
    world.fetch_logs();
    assert_eq!((world.progress("n2").status(), world.progress("n2").killed), (Decommissioned, 1));
}

#[test]
fn after_a_restart_nothing_is_concluded_until_the_node_reports_and_jobs_hold_it_again() {
    let (mut world, master, task) = service();
    world.drain(&["n2"], None);
    world.let_go(master, "n2");
    let mut world = world.crash();
    world.fetch_logs();
    assert_eq!(world.progress("n2").status(), WaitContainer);
    world.connect_node("n2", vec![ended(task.container, Some(0), Exit::with_code(0))]);
    world.assert_blocked("n2", WaitApp, "the job has no master");
    for name in ["n1", "n3"] {
        world.connect_node(name, vec![]);
    }
    world.finish();
    assert_eq!(world.progress("n2").status(), Ready);
}

#[test]
fn only_a_lease_that_a_task_has_is_waited_out_past_the_deadline() {
    for (leased, wait) in [(true, GRACE), (false, TIMEOUT - SECOND)] {
        let (mut world, master, task) = service();
        let n2 = world.links["n2"];
        world.tell("n2", with_details(task.clone(), ContainerDetails { leased, ..Default::default() }));
        world.event(Event::NodeReported(n2, NodeReport { leaving: true, ..Default::default() }));
        world.commit();
        world.event(Event::Disconnected(n2));
        world.drain(&["n2"], Some(TIMEOUT - SECOND));
        world.pass_without(wait, &["n2"]);
        assert_eq!((world.progress("n2").status(), world.exits(master)), (Timeout, vec![]));
        world.lose("n2");
        assert_eq!(world.exits(master), [(task.container, ExitReason::NodeLost)]);
        let DrainProgress { status, killed, note, .. } = world.progress("n2");
        assert_eq!((status, killed), (Decommissioned.into(), 1));
        assert_eq!(note, "1 container may still run there; it is lost, so its latest logs were not fetched");
    }
}

#[test]
fn masters_hear_of_drains_oldest_first_and_then_by_name() {
    let (mut world, master) = World::running(nodes(["n1", "c", "b", "a"]), job_of([main_role(3)]));
    (0..).zip(["a", "b", "c"]).for_each(|(task, node)| _ = world.start(master, task, node));
    let told = |update: MasterUpdate| Vec::from_iter(update.drains.into_iter().map(|drain| drain.node));
    world.drain(&["c", "b"], None);
    world.pass_without(SECOND, &[]);
    world.drain(&["a"], None);
    assert_eq!(told(world.update(master)), ["b", "c", "a"]);
    let (mut world, master) = world.restart();
    assert_eq!(told(world.update(master)), ["b", "c", "a"]);
}

#[test]
fn a_new_master_is_introduced_to_the_node_of_a_container_that_has_ended() {
    let (mut world, _, task) = service();
    world.exit_on("n2", &task);
    let master = world.attach(&world.master_claims());
    assert_eq!(Vec::from_iter(world.update(master).nodes.into_iter().map(|node| node.name)), ["n2"]);
}

#[test]
fn decommissioned_nodes_may_be_switched_off() {
    let all = nodes(["n1", "n2", "n3", "d1", "d2", "d3", "d4"]);
    let (mut world, _) = World::running(all, job_of([main_role(1)]));
    let off = ["d1", "d2", "d3", "d4"];
    world.drain(&off, None);
    world.fetch_logs();
    off.iter().for_each(|name| world.event(Event::Disconnected(world.links[*name])));
    let (mut world, master) = world.restart();
    assert!(world.update(master).spec.is_some(), "no job waits for them");
    let other_machine = || NodeInfo { identity: vec![1], ..node("d1") };
    assert_refused(world.core.join(other_machine(), world.now), "another machine");
    world.lose("n3");
    assert_eq!(world.node_status("n3").state(), NodeState::Lost, "they do not make us doubt");
    world.core.join(other_machine(), world.now).unwrap();
    assert!(off.iter().all(|name| world.node_status(name).state() == NodeState::Decommissioned));
    world.undrain("d2");
    assert_eq!(world.node_status("d2").state(), NodeState::Lost);
}

#[test]
fn calling_a_drain_off_gives_the_node_back_and_takes_back_what_it_was_not_told() {
    let (mut world, master, task) = service();
    world.event(Event::Disconnected(world.links["n2"]));
    world.drain(&["n2"], Some(Duration::ZERO));
    world.update(master);
    world.undrain("n2");
    assert!(world.update(master).drains[0].called_off);
    world.connect_node("n2", vec![task]);
    assert_eq!((world.evicted("n2"), world.ask(master, ask_on("n2")).len()), (vec![], 1));
    assert_eq!(world.crash().node_status("n2").drain, None);
}

#[test]
fn a_master_moves_first_and_is_stopped_once_its_successor_is_stored() {
    let (mut world, old) = World::running(nodes(["n1", "n2"]), job_of([main_role(1)]));
    let (task, claims) = (world.start(old, 0, "n1"), world.master_claims());
    let request = DrainRequest { nodes: names(&["n1"]), ..Default::default() };
    world.core.drain(&admin(), &request, world.now).unwrap();
    let (new, _) = world.attach_started_master();
    let orders = world.orders_to("n1");
    assert_eq!((orders.stop, orders.fences.last().unwrap().attempt), (vec![], 2));
    assert_refused(world.core.job_of_master(&claims), "replaced");
    world.commit();
    assert_eq!(world.orders_to("n1").stop, [claims.container]);
    let (to_old, to_new) = (world.update(old), world.update(new));
    assert!(to_old.drains.is_empty() && !to_old.shutdown.is_empty());
    assert_eq!((to_new.drains.len(), to_new.containers[0].status.as_ref()), (1, Some(&task)));
    world.exit_on("n1", &running(claims.container, None));
    assert_eq!(
        (world.status().master.unwrap().attempt, world.core.jobs[&JOB].progress.master_failures),
        (2, 0)
    );
}

#[test]
fn a_master_with_nowhere_to_go_works_on_until_there_is_room_or_the_deadline_comes() {
    for ending in ["room", "undrain", "deadline"] {
        let (mut world, _) = World::running(nodes(["n1"]), job_of([main_role(1)]));
        world.drain(&["n1"], Some(SECOND));
        let claims = world.master_claims();
        let master = world.attach(&claims);
        assert_eq!(world.update(master).drains.len(), 1);
        world.assert_blocked("n1", WaitContainer, "its master: not yet moved (its master needs");
        if ending == "undrain" {
            world.undrain("n1");
        } else if ending == "deadline" {
            world.pass_without(SECOND, &[]);
            assert_eq!(world.evicted("n1"), [claims.container]);
            world.tell("n1", ended(claims.container, None, Exit::because(ExitReason::Drained, "")));
        }
        world.connect_node("n2", vec![]);
        let progress = &world.core.jobs[&JOB].progress;
        assert_eq!(
            (progress.attempt, progress.master_failures),
            (if ending == "undrain" { 1 } else { 2 }, 0)
        );
    }
}

#[test]
fn a_store_of_the_last_release_opens_and_only_its_built_in_masters_are_replaced() {
    for (spec, attempt) in [(job_of([main_role(1)]), 2), (with_custom_master(job_of([main_role(1)])), 1)] {
        let (mut world, master) = World::running(nodes(["n1"]), spec);
        let (task, old) = (world.start(master, 0, "n1"), world.master_claims());
        // Fields that are new are not written while they have their defaults.
        world.core.job_mut(JOB).progress.master_protocol = 2;
        world.core.nodes[0].record.info.protocol = 2;
        world.core.save_progress(JOB);
        world.core.save_node(crate::scheduler::NodeId(0));
        world.commit();
        assert!(world.disk.keys().all(|key| b"lLenj".contains(&key[0])), "that release knows every key");
        let mut world = world.crash();
        world.attach(&old);
        world.connect_node("n1", vec![running(old.container, None), task]);
        world.commit();
        let progress = &world.core.jobs[&JOB].progress;
        assert_eq!((progress.attempt, progress.master_failures, world.tasks()[0].pid), (attempt, 0, 99));
        assert_eq!(world.node_status("n1").state(), NodeState::Running);
    }
}

#[test]
fn a_home_holds_its_node_for_a_later_job_and_stays_if_it_is_drained_in_place() {
    let spec = with_master(job_of([stateful(1, 0)]), |master| master.labels = labels("ssd"));
    let n1 = NodeInfo { labels: labels("ssd"), ..node("n1") };
    let (mut world, master) = World::running([n1, node("n2")], spec.clone());
    world.set_homes(master, [home(0, "n2", 1)]);
    world.finish();
    let (master, _) = world.launch(spec);
    world.commit();
    let mut request = DrainRequest { nodes: names(&["n2"]), timeout_ms: None, in_place: true };
    world.core.drain(&admin(), &request, world.now).unwrap();
    world.commit();
    world.assert_blocked("n2", WaitApp, "the state of task 0: ");
    assert!(world.update(master).drains[0].in_place);
    world.let_go(master, "n2");
    world.fetch_logs();
    assert_eq!(world.progress("n2").note, "the state of 1 task stays on it");
    request.in_place = false;
    assert_refused(world.core.drain(&admin(), &request, world.now), "stopped in place");
}

#[test]
fn system_tasks_are_stopped_last_and_come_back() {
    let spec = job_of([main_role(1), of_kind(JobKind::System, role("agent", 1, 0))]);
    for timeout in [None, Some(Duration::ZERO)] {
        let (mut world, master) = World::running(nodes(["n1", "n2"]), spec.clone());
        let (task, agent) = (world.start(master, 0, "n2"), world.start(master, TaskId::new(1, 1).0, "n2"));
        let has_agent = |world: &World| world.spec().roles[1].indices().contains(&1);
        world.drain(&["n2"], timeout);
        world.core.follow_cluster();
        assert!(has_agent(&world) && !world.evicted("n2").contains(&agent.container));
        world.exit_on("n2", &task);
        world.let_go(master, "n2");
        assert_eq!((has_agent(&world), world.evicted("n2")), (false, vec![agent.container]));

        let (mut world, _) = world.restart();
        world.pass_without(SECOND, &[]);
        world.fetch_logs();
        assert_eq!((has_agent(&world), world.node_status("n2").state()), (false, NodeState::Draining));
        world.exit_on("n2", &agent);
        world.fetch_logs();
        assert_eq!(
            (world.progress("n2").status(), world.progress("n2").killed),
            (Decommissioned, timeout.is_some().into())
        );
        world.undrain("n2");
        world.pass_without(SECOND, &[]);
        assert!(has_agent(&world));
    }
}

#[test]
fn of_two_copies_the_newer_is_shown_once_it_is_ready() {
    let unready = |status: &ContainerStatus| {
        with_details(status.clone(), ContainerDetails { unready: true, ..Default::default() })
    };
    let over =
        |status: &ContainerStatus| ContainerStatus { exit: Some(Exit::with_code(0)), ..status.clone() };
    let (_, _, old) = service();
    let new = ContainerStatus { container: old.container + 1, ..old.clone() };
    for (older, newer, shown) in [
        (old.clone(), unready(&new), "n2"),
        (unready(&old), unready(&new), "n2"),
        (old.clone(), ContainerStatus { pid: 0, ..new.clone() }, "n2"),
        (old.clone(), new.clone(), "n3"),
        (old.clone(), over(&new), "n2"),
        (over(&old), unready(&new), "n3"),
    ] {
        let (mut world, master, _) = service();
        assert_eq!(world.start(master, 0, "n3"), new);
        world.commit();
        let check = |world: &World| {
            let task = world.tasks().remove(0);
            assert_eq!(
                (&*task.node, task.state(), world.status().counts.unwrap().running),
                (shown, TaskState::Running, 1)
            );
        };
        let mut reports = [("n2", older), ("n3", newer)];
        reports.iter().for_each(|(node, status)| world.tell(node, status.clone()));
        check(&world);
        let run = |container| Some(Run { container, node: "n2".into() });
        for (_, status) in reports.iter().filter(|(_, status)| status.exit.is_some()) {
            let record = (status.container == old.container)
                .then(|| TaskRecord { last: run(old.container), ..Default::default() });
            let (checkpoint, acknowledged) = (Vec::from_iter(record), vec![status.container]);
            world.request(master, MasterRequest { checkpoint, acknowledged, ..Default::default() });
        }
        world.commit();
        check(&world);
        for _ in 0..2 {
            world = world.crash();
            reports.reverse();
            reports.iter().for_each(|(node, status)| _ = world.connect_node(node, vec![status.clone()]));
            check(&world);
        }
    }
}

#[test]
fn a_restart_waits_for_a_decommissioned_node_that_holds_an_exit() {
    let (mut world, master, task) = service();
    world.drain(&["n2"], None);
    world.exit_on("n2", &task);
    world.let_go(master, "n2");
    world.fetch_logs();
    assert_eq!(world.node_status("n2").state(), NodeState::Decommissioned);
    world.event(Event::Disconnected(world.links["n2"]));

    let (mut world, master) = world.restart();
    assert!(world.update(master).spec.is_none());
    world.connect_node("n2", vec![ContainerStatus { exit: Some(Exit::with_code(0)), ..task.clone() }]);
    assert_eq!(world.exits(master), [(task.container, ExitReason::Exited)]);
}
