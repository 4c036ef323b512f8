//! What waits for the disk, and what survives a crash.

use heddle_protocol::GRANT_LIFETIME;

use super::*;

#[test]
fn the_master_gets_the_job_at_once_but_no_grant_until_it_is_stored() {
    let (mut world, _, master, _) = World::with_job();
    assert!(world.update(master).spec.is_some());
    world.request(master, ask(2, 0));
    assert!(world.grants(master).is_empty());
    world.commit();
    assert_eq!(world.grants(master).len(), 2);
}

#[test]
fn the_master_of_a_job_that_was_never_stored_cannot_take_its_number() {
    let (world, _, _, ghost) = World::with_job();
    let mut world = world.crash();
    let node = world.connect_node("n1", vec![running(ghost.container, None)]);
    assert_eq!(world.orders(node).stop, [ghost.container]);
    let spec = JobSpec { name: "other".into(), ..job_of([main_role(1)]) };
    assert_eq!(world.core.submit(&admin(), spec, String::new(), world.now).unwrap(), JobId(ghost.job));
    world.commit();
    assert!(world.core.attach_master(&ghost, world.now).is_err());
}

#[test]
fn grants_on_their_way_count_towards_an_ask() {
    let (mut world, _, master, _) = World::with_job();
    world.commit();
    world.request(master, ask(1, 0));
    world.request(master, ask(2, 0));
    assert_eq!(world.grants(master).len(), 2);
}

#[test]
fn a_node_keeps_an_exit_until_its_checkpoint_is_stored() {
    let (mut world, node, master, claims, container) = World::with_running_task();
    let exit = ended(container, Some(0), Exit::with_code(0));
    let checkpoint = || MasterRequest {
        checkpoint: vec![TaskRecord { task: 0, state: TaskState::Succeeded.into(), ..Default::default() }],
        acknowledged: vec![container],
        ..Default::default()
    };
    world.report(node, vec![exit.clone()]);
    world.request(master, checkpoint());
    assert!(world.orders(node).forget.is_empty());

    let mut world = world.crash();
    let node = world.connect_node("n1", vec![running(claims.container, None), exit]);
    let master = world.attach(&claims);
    assert_eq!(world.exits(master), [(container, ExitReason::Exited)]);
    world.request(master, checkpoint());
    world.commit();
    assert_eq!(world.orders(node).forget, [container]);
}

#[test]
fn after_a_restart_a_master_waits_until_every_node_has_reported_or_is_lost() {
    let (mut world, _, _, claims, container) = World::with_running_task();
    world.connect_node("silent", vec![]);
    let mut world = world.crash();
    let node = world.connect_node("n1", vec![running(claims.container, None), running(container, Some(0))]);
    let master = world.attach(&claims);
    world.pass(TIMEOUT, &[node]);
    assert!(world.update(master).spec.is_none(), "the loss is not yet on disk");
    world.commit();
    assert_eq!(world.update(master).containers[0].status, Some(running(container, Some(0))));
}

#[test]
fn a_new_master_waits_until_the_old_ones_grants_are_fenced() {
    let (mut world, node, master, old) = World::with_job();
    world.request(master, ask(2, 0));
    world.commit();
    let grants = world.grants(master);
    world.report(node, vec![ended(old.container, None, Exit::by_signal(9))]);
    assert_eq!(world.orders[&node].last().unwrap().revoke, grants);
    assert!(world.core.attach_master(&old, world.now).is_err());

    let (successor, _) = world.attach_started_master();
    world.report(node, vec![ended(grants[0], None, Exit::because(ExitReason::Unused, ""))]);
    assert!(world.update(successor).spec.is_none());
    world.report(node, vec![running(grants[1], Some(5))]);
    assert_eq!(world.update(successor).containers[0].status, Some(running(grants[1], Some(5))));
}

#[test]
fn an_expired_grant_keeps_its_room_until_the_node_confirms() {
    let (mut world, node, master, _) = World::with_job();
    world.request(master, ask(4, 0));
    world.commit();
    let grants = world.grants(master);
    world.pass(GRANT_LIFETIME, &[node]);
    assert_eq!((grants.len(), &world.orders(node).revoke, world.grants(master).len()), (3, &grants, 0));
    world.report(node, vec![ended(grants[0], None, Exit::because(ExitReason::Unused, ""))]);
    assert_eq!(world.grants(master).len(), 1);
}

#[test]
fn what_was_lost_with_a_node_stays_lost_across_a_restart() {
    let (mut world, _, _, claims, container) = World::with_running_task();
    world.pass(TIMEOUT, &[]);
    world.commit();
    let snapshot = vec![running(claims.container, None), running(container, Some(0))];
    world.connect_node("n1", snapshot.clone());
    let mut world = world.crash();
    let node = world.connect_node("n1", snapshot);
    assert_eq!(world.orders(node).stop, [claims.container, container]);
}

#[test]
fn a_node_that_keeps_joining_and_never_reports_is_lost() {
    let (mut world, _, _, _, container) = World::with_running_task();
    for _ in 0..2 {
        let info = world.core.nodes[0].record.info.clone();
        world.core.join(info, world.now).unwrap();
        world.commit();
        world.pass(TIMEOUT / 2, &[]);
    }
    world.commit();
    assert!(world.core.jobs[&JOB].live.exits.contains_key(&ContainerId(container)));
}

#[test]
fn a_stall_of_our_own_loses_no_node() {
    let (mut world, node, master, _, _) = World::with_running_task();
    world.now = world.now + 10 * TIMEOUT;
    world.commit();
    world.pass(2 * TIMEOUT, &[node]);
    world.commit();
    assert_eq!(
        (world.exits(master), world.core.list_nodes(&admin(), "", world.now).nodes[0].connected),
        (vec![], true)
    );
}

#[test]
fn a_killed_job_ends_only_when_its_processes_are_gone_even_across_a_restart() {
    let (mut world, _, _, claims, container) = World::with_running_task();
    world.core.kill(&admin(), JobId(1), world.now).unwrap();
    world.commit();
    let mut world = world.crash();
    let node = world.connect_node("n1", vec![running(container, Some(0))]);
    world.commit();
    assert_eq!((world.orders(node).stop, world.state()), (vec![container], JobState::Running));
    assert!(world.core.attach_master(&claims, world.now).is_err());
    world.report(node, vec![ended(container, Some(0), Exit::because(ExitReason::Killed, ""))]);
    assert_eq!(world.state(), JobState::Running, "the end is not yet on disk");
    world.commit();
    assert_eq!(world.crash().state(), JobState::Killed);
}

#[test]
fn no_node_is_given_up_while_nothing_can_be_stored_nor_for_a_timeout_after() {
    let (mut world, ..) = World::with_running_task();
    let is_lost = |world: &World| world.core.nodes[0].record.lost;
    world.core.set_store_failing(true, world.now);
    world.pass(10 * TIMEOUT, &[]);
    world.core.set_store_failing(false, world.now);
    world.pass(TIMEOUT * 9 / 10, &[]);
    assert!(!is_lost(&world));
    world.pass(TIMEOUT / 10, &[]);
    assert!(is_lost(&world));
}

#[test]
fn nothing_is_placed_while_memory_is_far_ahead_of_the_disk() {
    let (mut world, _, master, _) = World::with_job();
    world.commit();
    for _ in 0..crate::core::journal::BACKLOG {
        world.core.store_lease_length();
        world.unsynced = Vec::from_iter(world.core.journal.seal());
    }
    world.request(master, ask(1, 0));
    assert!(world.grants(master).is_empty());
    assert!(world.core.next_deadline() > Some(world.now));
    world.commit();
    assert_eq!(world.grants(master).len(), 1);
}

#[test]
fn a_task_is_shown_finished_only_once_that_is_stored() {
    let (mut world, node, master, _, container) = World::with_running_task();
    world.report(node, vec![ended(container, Some(0), Exit::with_code(0))]);
    world.request(
        master,
        MasterRequest { acknowledged: vec![container], ..checkpoint(0, TaskState::Succeeded) },
    );
    for (state, running, succeeded) in [(TaskState::Running, 1, 0), (TaskState::Succeeded, 0, 1)] {
        let counts = job_status::Counts { pending: 8, running, succeeded, ..Default::default() };
        assert_eq!((world.tasks()[0].state(), world.status().counts), (state, Some(counts)));
        world.commit();
    }
}

#[test]
fn a_decommissioned_node_gets_work_only_once_its_return_to_service_is_stored() {
    let (mut world, master) = World::running(nodes(["n1", "n2"]), job_of([main_role(1)]));
    world.drain(&["n2"], None);
    world.fetch_logs();
    assert_eq!(world.node_status("n2").state(), NodeState::Decommissioned);
    world.core.undrain(&admin(), &["n2".into()], world.now).unwrap();
    assert_eq!(world.ask(master, ask_on("n2")), [], "after a crash, no job would wait for its report");
    world.commit();
    assert_eq!(world.grants(master).len(), 1);
}
