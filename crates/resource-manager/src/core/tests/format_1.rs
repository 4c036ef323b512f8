//! A store that the first release wrote.

use super::*;

fn world() -> World {
    World::from_hex(include_str!("format_1.hex"), Time(9))
}

#[test]
fn a_finished_job_keeps_its_results_and_can_be_run_again() {
    let world = world();
    let sweep = world.core.find_job(&admin(), "sweep").unwrap();
    let status = world.core.job_status(&admin(), sweep).unwrap();
    let counts = job_status::Counts { succeeded: 3, failed: 1, ..Default::default() };
    assert_eq!((status.state(), status.counts, status.exit_code), (JobState::Failed, Some(counts), Some(3)));

    let launch = Some(Launch { script: "exit $HEDDLE_TASK".into(), ..Launch::default() });
    let skip = vec![(0..2).into(), (3..5).into()];
    let role =
        Role { launch, parallel: 2, skip, min_uptime_ms: 1000, ..of_kind(JobKind::Batch, main_role(5)) };
    let expected = with_master(JobSpec { name: "sweep".into(), ..job_of([role]) }, |it| it.size = Some(CPU));
    assert_eq!(world.core.spec_to_rerun(&admin(), sweep, true).unwrap(), expected);
    expected.validate().unwrap();
}

#[test]
fn a_service_is_taken_over_as_it_runs_and_can_then_be_changed() {
    let mut world = world();
    let n1 = claims::Node { name: "n1".into(), ..Default::default() };
    assert_refused(
        world.core.attach_node(&n1, world.now),
        &format!("version 0 of the protocol, and the resource manager version {PROTOCOL}"),
    );
    assert_eq!(world.core.job_with_key(&admin(), "web-key"), Some(JOB));

    let master = ContainerId::first_of(1).0;
    world.connect_node("n1", vec![running(master, None), running(master + 1, Some(0))]);
    assert_eq!(world.core.secrets_for(&n1, JOB).unwrap().values["key"], b"hush");
    assert_eq!((world.state(), world.tasks()[0].pid), (JobState::Running, 99));

    world.scale(3).unwrap();
    world.commit();
    let status = world.crash().status();
    assert_eq!((&*status.name, status.roles[0].tasks, status.rollout.unwrap().version), ("web", 3, 1));
}

#[test]
fn the_old_masters_end_is_not_counted_against_its_job() {
    let (mut world, master) = (world(), ContainerId::first_of(1).0);
    world.connect_node("n1", vec![ended(master, None, Exit::with_code(1)), running(master + 1, Some(0))]);
    world.commit();
    let progress = |world: &World| {
        let progress = &world.core.jobs[&JOB].progress;
        (progress.attempt, progress.master_failures, progress.master.as_ref().unwrap().container)
    };
    let (attempt, failures, successor) = progress(&world);
    assert_eq!((attempt, failures), (2, 0));
    world.tell("n1", ended(successor, None, Exit::with_code(1)));
    assert_eq!(progress(&world).1, 1);
}

#[test]
fn a_node_has_the_restart_grace_in_which_to_be_upgraded() {
    let mut world = world();
    for (wait, lost) in [(GRACE, false), (TIMEOUT, true)] {
        world.pass_without(wait, &[]);
        assert_eq!(world.core.nodes[0].record.lost, lost);
    }
}

#[test]
fn a_node_that_describes_itself_badly_cannot_join() {
    for (info, words) in [
        (NodeInfo { protocol: 2, ..node("n2") }, "version 2 of the protocol"),
        (NodeInfo { rack: "a b".into(), ..node("n2") }, "a node's rack may hold only"),
        (NodeInfo { labels: labels("\x1b"), ..node("n2") }, "`labels.disk` may hold only"),
    ] {
        assert_refused(world().core.join(info, Time(9)), words);
    }
}
