//! Taking over from a leader that may go on for a while, and being that leader.

use super::*;

const SECOND: Duration = Duration::from_secs(1);
const OVERLAP: Duration = Duration::from_secs(2);

impl World {
    /// Another resource manager, which has just taken over. Its clock says `now`.
    fn successor(&self, now: Time) -> Self {
        let settings = Settings { overlap: OVERLAP, ..SETTINGS };
        let mut world = Self::from_disk(self.disk.clone(), self.core.epoch + 1, settings, now);
        world.commit();
        world
    }

    /// One of several, with nothing left to store, and the claims of its job's master.
    fn idle_leader() -> (Self, claims::Master) {
        let (first, _) = Self::running(nodes(["n1"]), job_of([main_role(1)]));
        let (mut world, claims) = (first.successor(first.now), first.master_claims());
        world.connect_node("n1", vec![running(claims.container, None)]);
        world.pass_without(SECOND, &[]);
        assert!(world.core.journal.is_empty());
        (world, claims)
    }
}

#[test]
fn a_successor_waits_out_the_leases_that_its_predecessor_may_still_grant() {
    let mut first = World::with_nodes(nodes(["n1"]));
    assert_eq!(first.successor(first.now).time_to_next_loss(&[]), OVERLAP + TIMEOUT);
    first.leave("n1");
    first.commit();
    assert_eq!(first.successor(first.now).time_to_next_loss(&[]), OVERLAP + GRACE + 3 * SECOND);
}

#[test]
fn a_node_is_welcomed_only_after_a_write_that_a_deposed_leader_could_not_make() {
    let (mut world, _) = World::idle_leader();
    let stream = world.core.attach_node(&claims_of(&node("n1")), world.now).unwrap();
    world.turn();
    assert_eq!(world.orders(stream).welcome, None);
    world.commit();
    assert!(world.orders(stream).welcome.is_some());
}

#[test]
fn a_master_gets_its_snapshot_only_after_such_a_write() {
    let (mut world, claims) = World::idle_leader();
    let master = world.attach(&claims);
    assert_eq!(world.update(master).spec, None);
    world.commit();
    assert!(world.update(master).spec.is_some());
}

#[test]
fn a_request_that_changes_nothing_waits_for_a_write_unless_we_are_alone() {
    for (mut world, waits) in [(World::idle_leader().0, true), (World::with_nodes(nodes(["n1"])), false)] {
        world.core.undrain(&admin(), &["n1".into()], world.now).unwrap();
        let (barrier, disk) = (world.core.barrier(), world.disk.clone());
        assert_eq!(!world.core.journal.is_durable(barrier), waits);
        world.commit();
        assert!(world.core.journal.is_durable(barrier));
        assert_eq!(world.disk, disk);
    }
}

#[test]
fn a_stream_is_refused_only_after_such_a_write_since_a_successor_may_know_its_node_or_master() {
    let (mut world, known) = World::idle_leader();
    let stranger = claims::Master { container: ContainerId::first_of(3).0, ..known };
    let master = world.attach(&stranger);
    let node = world.core.attach_node(&claims_of(&node("n2")), world.now).unwrap();
    assert!(world.core.finish_turn(world.now).outbox.closed.is_empty());
    world.core.handle(Event::Committed(world.core.journal.barrier()), world.now);
    let Outbox { to_nodes, to_masters, closed } = world.core.finish_turn(world.now).outbox;
    assert!(to_nodes.is_empty() && to_masters.is_empty());
    assert!(matches!(
        closed[..],
        [(first, Some(Refusal::StaleMaster)), (second, Some(Refusal::Cannot { .. }))] if [first, second] == [master, node]
    ));
}

#[test]
fn a_successor_whose_clock_is_behind_gives_a_drain_no_more_than_its_timeout() {
    let (mut first, master) = World::running(nodes(["n1"]), job_of([main_role(1)]));
    first.start(master, 0, "n1");
    first.pass_without(GRACE, &[]);
    let request = DrainRequest { nodes: vec!["n1".into()], timeout_ms: Some(5000), in_place: false };
    first.core.drain(&admin(), &request, first.now).unwrap();
    first.commit();
    let mut world = first.successor(Time(0));
    for (passed, is_over) in [(4 * SECOND, false), (SECOND, true)] {
        world.pass_without(passed, &[]);
        assert_eq!(world.core.drains.order_for(NodeId(0)).unwrap().is_overdue(world.now), is_over);
    }
}

#[test]
fn the_records_of_tasks_gather_after_a_commit_until_anything_else_needs_one() {
    let (first, _) = World::running(nodes(["n1"]), job_of([main_role(4)]));
    let (mut world, claims) = (first.successor(first.now), first.master_claims());
    world.connect_node("n1", vec![running(claims.container, None)]);
    let master = world.attach(&claims);
    world.commit();
    let is_stored_after = |world: &mut World, step: &dyn Fn(&mut World)| {
        let before = world.disk.clone();
        step(world);
        world.commit();
        world.disk != before
    };
    let finish =
        |task| move |world: &mut World| world.request(master, checkpoint(task, TaskState::Succeeded));
    assert!(!is_stored_after(&mut world, &finish(0)));
    assert!(is_stored_after(&mut world, &|world| world.pass_without(crate::core::COMMIT_PAUSE, &[])));
    assert!(!is_stored_after(&mut world, &finish(1)));
    assert!(is_stored_after(&mut world, &|world| _ = world.core.barrier()));
}
