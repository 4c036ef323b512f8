//! Going on from restored records.

use super::*;
use crate::records::{ClusterRecord, RecordKey, restore};

const LISTENING: Duration = Duration::from_secs(10);

/// From records in which a stateful task has its home on n1, and n2 is a member.
fn restored() -> World {
    let (mut world, master) = World::running(nodes(["n1", "n2"]), job_of([stateful(1, 0)]));
    let first = world.start(master, 0, "n1").container;
    world.set_homes(master, [home(0, "n1", first)]);
    world.commit();
    let cluster = ClusterRecord { epoch: 1, ..ClusterRecord::default() };
    world.disk.insert(RecordKey::Cluster.encode(), prost::Message::encode_to_vec(&cluster));
    restore::fence(&mut world.disk, world.now).unwrap();
    started_again(world)
}

fn started_again(world: World) -> World {
    let epoch = Stored::decode(world.disk.clone()).unwrap().cluster.unwrap().epoch + 1;
    World::from_disk(world.disk, epoch, SETTINGS, world.now)
}

/// A number from after the backup.
fn later(serial: u64) -> u64 {
    ContainerId::first_of(2).0 + serial
}

fn folder(world: &World, generation: u64, last_run: u64) -> past::Folder {
    let job = &world.core.jobs[&JOB];
    let (user, job_name, role) =
        (job.user().into(), job.spec().name.clone(), job.spec().roles[0].name.clone());
    past::Folder { user, job_name, role, generation, last_run, copy: Some(0), ..Default::default() }
}

fn tell_past(world: &mut World, name: &str, folders: Vec<past::Folder>, epoch: u32) -> Connection {
    let claims = claims::Node { name: name.into(), ..Default::default() };
    assert_refused(world.core.attach_node(&claims, world.now), "restored from a backup");
    world.core.join(NodeInfo { tells_past: true, ..node(name) }, world.now).unwrap();
    let link = world.core.attach_node(&claims, world.now).unwrap();
    world.links.insert(name.into(), link);
    world.commit();
    let orders = world.orders.remove(&link).unwrap();
    assert!(matches!(&*orders, [NodeOrders { tell_past: true, welcome: None, .. }]));
    let past = Some(Past { folders, epoch: Some(epoch) });
    world.event(Event::NodeReported(link, NodeReport { past, ..NodeReport::default() }));
    link
}

fn come_back(world: &mut World, name: &str, folders: Vec<past::Folder>, snapshot: Vec<ContainerStatus>) {
    let link = tell_past(world, name, folders, 2);
    world.commit();
    world.report(link, snapshot);
    world.commit();
}

fn home_now(world: &World) -> (String, u64) {
    let home = world.core.homes_of(&world.core.jobs[&JOB], |_| true).remove(0);
    (home.node, home.generation)
}

#[test]
fn the_folder_that_was_last_used_is_home_in_whichever_order_nodes_report() {
    // A move to n2 was undone, so the later folder is not the latest.
    for order in [["n1", "n2"], ["n2", "n1"]] {
        let mut world = restored();
        let original = home_now(&world);
        for name in order {
            let (generation, last_run) =
                if name == "n1" { (original.1, later(9)) } else { (later(5), later(5)) };
            let folders = vec![folder(&world, generation, last_run)];
            come_back(&mut world, name, folders, vec![]);
            world = started_again(world);
        }
        assert_eq!(home_now(&world), original);
    }
}

#[test]
fn no_lease_thaws_a_task_until_its_older_copy_has_been_stopped() {
    let mut world = restored();
    let old = home_now(&world).1;
    come_back(&mut world, "n1", vec![], vec![running(old, Some(0))]);
    let folders = vec![folder(&world, later(5), later(5))];
    come_back(&mut world, "n2", folders, vec![running(later(5), Some(0))]);
    assert!(world.core.jobs[&JOB].attempt.is_none());

    world.pass_without(LISTENING + TIMEOUT, &[]);
    let orders = world.orders.remove(&world.links["n1"]).unwrap();
    let first = |holds: fn(&NodeOrders) -> bool| orders.iter().position(holds).unwrap();
    assert!(first(|it| !it.stop.is_empty()) <= first(|it| it.lease_until > 0));
    assert_eq!(Vec::from_iter(orders.into_iter().flat_map(|it| it.stop)), [old]);
    assert!(world.orders_to("n2").stop.is_empty() && world.core.jobs[&JOB].attempt.is_some());
}

#[test]
fn a_task_that_runs_nowhere_waits_out_the_longest_lease() {
    let mut world = restored();
    ["n1", "n2"].into_iter().for_each(|name| come_back(&mut world, name, vec![], vec![]));
    for (wait, has_master) in [(GRACE, false), (TIMEOUT, true)] {
        world.pass_without(wait, &[]);
        assert_eq!(world.core.jobs[&JOB].attempt.is_some(), has_master);
    }
}

#[test]
fn an_epoch_above_any_that_a_node_has_seen_is_stored_before_it_is_used() {
    for (seen, expected) in [(5000, 6000), (u32::MAX, restore::HIGHEST_FLOOR)] {
        let mut world = restored();
        let first = world.core.epoch;
        tell_past(&mut world, "stranger", vec![], seen);
        assert_eq!(world.core.epoch, first);
        world.commit();
        assert_eq!(world.core.next_container, ContainerId::first_of(expected));
        assert_eq!(started_again(world).core.epoch, expected + 1);
    }
}

#[test]
fn a_folder_with_an_impossible_name_is_passed_over() {
    let mut world = restored();
    let folders = vec![past::Folder { job_name: "a/b".into(), ..folder(&world, later(5), later(5)) }];
    come_back(&mut world, "n2", folders, vec![]);
    assert_eq!(Stored::decode(world.disk).unwrap().homes.len(), 1);
}

#[test]
fn another_machine_under_a_known_name_keeps_trying_until_the_first_is_lost() {
    let (mut world, other) = (restored(), NodeInfo { identity: vec![7], ..node("n2") });
    come_back(&mut world, "n1", vec![], vec![]);
    assert!(matches!(world.core.join(other.clone(), world.now), Err(Refusal::Reconnect)));
    world.pass_without(LISTENING, &[]);
    world.core.join(other, world.now).unwrap();
}
