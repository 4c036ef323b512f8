//! Leases, planned stops, and when a silent node is lost.

use super::*;

const LEASE: Duration = Duration::from_secs(6);
const SECOND: Duration = Duration::from_secs(1);

impl World {
    fn lost(&self) -> usize {
        self.core.nodes.iter().filter(|node| node.record.lost).count()
    }

    pub(super) fn leave(&mut self, node: &str) {
        let report = NodeReport { clock: self.now.0, leaving: true, ..Default::default() };
        self.event(Event::NodeReported(self.links[node], report));
    }

    /// How long from now until another node is lost, to the second.
    pub(super) fn time_to_next_loss(&mut self, silent: &[&str]) -> Duration {
        let (start, lost) = (self.now, self.lost());
        while self.lost() == lost {
            assert!(self.now.since(start) < 2 * GRACE, "no node is lost");
            self.pass_without(SECOND, silent);
        }
        self.now.since(start)
    }
}

#[test]
fn a_lease_counts_from_the_nodes_clock_and_is_renewed_without_the_disk() {
    let mut world = World::with_nodes(nodes(["n1"]));
    let mut renewal_at = |clock: Duration| {
        world.orders_to("n1");
        let report = NodeReport { clock: clock.as_micros() as u64, ..Default::default() };
        world.event(Event::NodeReported(world.links["n1"], report));
        assert!(world.unsynced.is_empty());
        Duration::from_micros(world.orders_to("n1").lease_until)
    };
    assert_eq!(renewal_at(GRACE), GRACE + LEASE);
    assert_eq!(renewal_at(GRACE + SECOND / 10), Duration::ZERO, "a busy node is not answered each time");
    assert_eq!(renewal_at(GRACE + SECOND), GRACE + SECOND + LEASE);
    assert_eq!(world.time_to_next_loss(&["n1"]), TIMEOUT);
}

#[test]
fn no_lease_comes_before_the_stops_that_a_snapshot_calls_for() {
    let (mut world, _, _, claims, _) = World::with_running_task();
    world.lose("n1");
    let node =
        world.core.attach_node(&claims::Node { name: "n1".into(), ..Default::default() }, world.now).unwrap();
    world.commit();
    let containers = vec![running(claims.container, None)];
    world.event(Event::NodeReported(
        node,
        NodeReport { containers, more: true, clock: 5, ..Default::default() },
    ));
    assert_eq!(world.orders(node).lease_until, 0);
    world.report(node, vec![]);
    let first_with_lease = world.orders[&node].iter().find(|orders| orders.lease_until > 0).unwrap();
    assert_eq!(first_with_lease.stop, [claims.container]);
}

#[test]
fn a_successor_with_a_shorter_timeout_waits_out_the_old_leases_once() {
    let hasty = |world: World| {
        let settings = Settings { node_timeout: SECOND, ..SETTINGS };
        let mut world = World::from_disk(world.disk, world.core.epoch + 1, settings, world.now);
        world.commit();
        world
    };
    let mut world = hasty(hasty(World::with_nodes(nodes(["n1"]))));
    assert_eq!(world.time_to_next_loss(&[]), TIMEOUT);
    world.connect_node("n1", vec![]);
    assert_eq!(hasty(world).time_to_next_loss(&[]), SECOND);
}

#[test]
fn a_node_that_leaves_is_excused_once_that_is_stored_and_until_its_next_snapshot() {
    let excused = || {
        let mut world = World::with_nodes(nodes(["n1"]));
        world.leave("n1");
        assert!(!world.orders_to("n1").excused);
        world.commit();
        let orders = world.orders_to("n1");
        assert_eq!((orders.excused, Time(orders.lease_until)), (true, world.now + GRACE));
        world
    };
    for mut world in [excused(), excused().crash()] {
        assert_eq!(world.time_to_next_loss(&["n1"]), GRACE + 3 * SECOND);
    }
    let mut world = excused();
    world.connect_node("n1", vec![]);
    world.commit();
    assert_eq!(world.event_kinds(CLUSTER), ["node_joined", "node_leaving", "node_back"]);
    assert_eq!(World::from_disk(world.disk.clone(), 2, SETTINGS, world.now).time_to_next_loss(&[]), TIMEOUT);
    assert_eq!(world.time_to_next_loss(&["n1"]), TIMEOUT);
}

#[test]
fn after_a_restart_only_the_jobs_that_ran_on_an_excused_node_wait_for_it() {
    for (node, waits) in [("n1", false), ("n2", true)] {
        let (mut world, master) = World::running(nodes(["n1", "n2"]), job_of([main_role(2)]));
        world.start(master, 0, node);
        world.leave("n2");
        assert_eq!(world.ask(master, ask_on("n2")), []);
        world.event(Event::Disconnected(world.links["n2"]));
        world.commit();
        let (mut world, master) = world.restart();
        assert_eq!(world.update(master).spec.is_none(), waits);

        world.connect_node("n2", vec![]);
        assert_eq!(world.update(master).spec.is_some(), waits);
        assert_eq!(world.ask(master, ask_on("n2")), [], "the disk still says that it is excused");
        world.commit();
        assert_eq!(world.grants(master).len(), 1);
    }
}

#[test]
fn our_own_stop_extends_only_the_leases_that_tasks_depend_on() {
    let (mut world, master) = World::running(nodes(["n1", "n2"]), job_of([stateful(1, 1)]));
    let task = world.start(master, 0, "n2");
    world.tell("n2", with_details(task, ContainerDetails { leased: true, ..Default::default() }));
    world.pass_without(SECOND, &[]);
    assert_eq!(world.core.prepare_to_stop(world.now), 1);
    world.commit();
    assert_eq!(
        ["n1", "n2"].map(|node| Time(world.orders_to(node).lease_until)),
        [LEASE, GRACE].map(|it| world.now + it)
    );
    let mut world = world.crash();
    assert_eq!(world.time_to_next_loss(&[]), TIMEOUT);
    assert!(TIMEOUT + world.time_to_next_loss(&[]) > GRACE);
}

#[test]
fn when_most_nodes_fall_silent_they_are_lost_late_and_one_at_a_time() {
    let names = ["n1", "n2", "n3", "n4", "n5"];
    let mut world = World::with_nodes(nodes(names));
    assert_eq!((world.time_to_next_loss(&names[..2]), world.lost()), (TIMEOUT, 2));

    let mut world = World::with_nodes(nodes(names));
    assert_eq!((world.time_to_next_loss(&names), world.lost()), (3 * TIMEOUT, 1));
    assert_eq!((world.time_to_next_loss(&names), world.lost()), (TIMEOUT / 2, 2));
    assert_eq!(world.event_kinds(CLUSTER)[5..], ["nodes_silent", "node_lost", "node_lost"]);
    // Once most are back, one that stays away is lost in the usual way.
    assert_eq!(world.time_to_next_loss(&["n3"]), TIMEOUT / 2 + TIMEOUT);
    world.pass_without(10 * TIMEOUT, &["n3"]);
    assert_eq!(world.lost(), 3);
}

#[test]
fn a_node_that_waits_for_our_disk_is_not_silent() {
    let mut world = World::with_nodes(nodes(["n1"]));
    world.core.join(node("n1"), world.now).unwrap();
    world.pass(TIMEOUT * 3, &[]);
    world.commit();
    for (passed, is_lost) in [(TIMEOUT / 2, false), (TIMEOUT / 2, true)] {
        world.pass(passed, &[]);
        assert_eq!(world.core.nodes[0].record.lost, is_lost);
    }
}

#[test]
fn every_node_has_a_full_timeout_once_the_store_works_again() {
    for (is_decommissioned, failing_for) in [(false, 2 * SECOND), (false, 2 * TIMEOUT), (true, 2 * TIMEOUT)] {
        let mut world = World::with_nodes(nodes(["n1"]));
        if is_decommissioned {
            world.drain(&["n1"], None);
            world.fetch_logs();
        }
        world.core.set_store_failing(true, world.now);
        world.pass(failing_for, &[]);
        world.core.set_store_failing(false, world.now);
        assert_eq!(world.time_to_next_loss(&["n1"]), TIMEOUT);
    }
}

#[test]
fn a_node_joins_again_if_its_dead_predecessor_had_the_last_word() {
    let (mut world, now) = (World::with_nodes([]), Time(0));
    let (dead, living) = (node("n1"), NodeInfo { address: "host:2".into(), ..node("n1") });
    [&living, &dead].into_iter().for_each(|info| world.core.join(info.clone(), now).unwrap());
    assert!(matches!(world.core.attach_node(&claims_of(&living), now), Err(Refusal::NoSuchNode { .. })));
    world.core.join(living.clone(), now).unwrap();
    world.core.attach_node(&claims_of(&living), now).unwrap();
}
