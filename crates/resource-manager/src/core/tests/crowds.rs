//! What is spread over time, or gathered, only in a large cluster.

use super::*;

impl World {
    /// A job with so many tasks on each of so many nodes.
    fn crowded(nodes: u32, each: u32) -> (Self, Vec<String>) {
        let names = Vec::from_iter((0..nodes).map(|number| format!("n{number}")));
        let capacity = Some(Resources { memory_bytes: 1 << 40, ..cpus(each.into()) });
        let infos = names.iter().map(|name| NodeInfo { capacity, ..node(name) });
        let (mut world, master) = World::running(infos, job_of([main_role(nodes * each)]));
        (0..nodes * each).for_each(|task| _ = world.start(master, task, &names[(task % nodes) as usize]));
        world.commit();
        (world, names)
    }

    fn nodes_lost(&self) -> usize {
        self.core.nodes.iter().filter(|node| node.record.lost).count()
    }

    fn footprints_on_disk(&self) -> usize {
        Stored::decode(self.disk.clone()).unwrap().jobs[&JOB].ran_on.len()
    }
}

#[test]
fn a_wide_job_s_nodes_are_stored_soon_and_deleted_with_it() {
    let (mut world, _) = World::crowded(100, 1);
    assert_eq!(world.footprints_on_disk(), 64);
    world.pass_without(TIMEOUT / 2, &[]);
    assert_eq!(world.footprints_on_disk(), 100);

    world.finish();
    let which = Some(purge_request::Which::Finished(Default::default()));
    world.core.purge(&admin(), PurgeRequest { which, ..Default::default() }, world.now).unwrap();
    world.commit();
    assert!(Stored::decode(world.disk.clone()).unwrap().jobs.is_empty());
}

#[test]
fn they_are_stored_before_a_container_is_forgotten_or_a_node_is_excused() {
    let (mut world, _) = World::crowded(100, 1);
    let container = *world.core.nodes[99].containers.first().unwrap();
    world.tell("n99", ended(container.0, Some(99), Exit::with_code(0)));
    world.commit();
    assert_eq!(world.footprints_on_disk(), 100);

    let (mut world, _) = World::crowded(100, 1);
    world.event(Event::NodeReported(world.links["n99"], NodeReport { leaving: true, ..Default::default() }));
    world.commit();
    assert_eq!(world.footprints_on_disk(), 100);
}

#[test]
fn a_crash_before_they_are_stored_loses_no_task() {
    let (world, _) = World::crowded(100, 1);
    let (mut world, master) = world.restart();
    assert_eq!(world.update(master).containers.len(), 100);
    assert_eq!(world.core.jobs[&JOB].ran_on.len(), 100);
}

#[test]
fn full_nodes_that_fall_silent_together_are_given_up_in_turn() {
    let (mut world, _) = World::crowded(5, 600);
    world.pass_without(TIMEOUT, &["n1", "n2"]);
    assert_eq!(world.nodes_lost(), 1);
    world.pass_without(TIMEOUT / 10, &["n1", "n2"]);
    assert_eq!(world.nodes_lost(), 2);
}

#[test]
fn a_node_that_is_heard_before_its_turn_is_not_given_up() {
    let (mut world, _) = World::crowded(7, 200);
    world.pass_without(TIMEOUT, &["n1", "n2", "n3"]);
    world.pass_without(TIMEOUT / 10, &["n1", "n3"]);
    assert_eq!([1, 2, 3].map(|node| world.core.nodes[node].record.lost), [true, false, true]);
}

#[test]
fn a_master_hears_of_many_losses_at_a_pace_and_of_each_once() {
    let (mut world, _) = World::crowded(2, 300);
    let master = world.core.jobs[&JOB].session().unwrap().connection;
    let lost = Vec::from_iter(world.core.nodes[1].containers.iter().map(|id| (id.0, ExitReason::NodeLost)));
    world.lose("n1");
    let mut heard = world.exits(master);
    assert!((1..100).contains(&heard.len()));
    world.pass_without(TIMEOUT / 10, &["n1"]);
    heard.extend(world.exits(master));
    assert_eq!(heard, lost);
}

#[test]
fn a_master_that_connects_again_meanwhile_has_them_in_its_snapshot_alone() {
    let (mut world, _) = World::crowded(2, 300);
    world.lose("n1");
    let master = world.attach(&world.master_claims());
    assert_eq!(world.exits(master).len(), 300);
    world.pass_without(TIMEOUT / 10, &["n1"]);
    assert_eq!(world.exits(master), []);
}

#[test]
fn after_a_restart_no_node_is_lost_while_others_are_still_coming_back() {
    let (world, names) = World::crowded(120, 1);
    let mut world = world.crash();
    for name in &names[1..] {
        world.connect_node(name, vec![]);
        world.pass_without(TIMEOUT / 100, &[]);
        assert_eq!(world.nodes_lost(), 0);
    }
    world.pass_without(TIMEOUT, &[]);
    assert_eq!(world.nodes_lost(), 1);
}
