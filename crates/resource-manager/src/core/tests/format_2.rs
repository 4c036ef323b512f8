//! A store that release 0.2.0 wrote, as it was after a planned stop, without the cluster's keys.
//!
//! Two nodes ran `web` (updated once), `slow` (with a `min_uptime`), `db` (stateful, with a standby, and
//! restarted once), the system job `agent` and the batch job `long`. `sweep` had failed.

use apply_reply::Effect;

use super::*;
use crate::core::system_roles::as_submitted;

const STOPPED_AT: Time = Time(1_798_895_755_000_000);

fn world() -> World {
    World::from_hex(include_str!("format_2.hex"), STOPPED_AT)
}

fn job<'a>(world: &'a World, name: &str) -> &'a jobs::Job {
    &world.core.jobs[&world.core.find_job(&admin(), name).unwrap()]
}

fn submitted(world: &World, name: &str) -> JobSpec {
    as_submitted(job(world, name).spec())
}

/// Connects a node, under the identity that it had.
fn upgrade(world: &mut World, name: &str, snapshot: Vec<ContainerStatus>) {
    let info = world.core.nodes.iter().map(|node| &node.record.info).find(|info| info.name == name).unwrap();
    let (info, now) = (NodeInfo { protocol: PROTOCOL, ..info.clone() }, world.now);
    let claims = claims::Node { name: name.into(), identity: info.identity.clone(), fingerprint: 0 };
    world.core.join(info, now).unwrap();
    let link = world.core.attach_node(&claims, now).unwrap();
    world.links.insert(name.into(), link);
    world.commit();
    world.report(link, snapshot);
    world.commit();
}

#[test]
fn every_job_is_in_the_default_queue_with_its_version_and_results() {
    let world = world();
    for (name, version, tasks, succeeded, failed) in [
        ("web", 2, 2, 0, 0),
        ("slow", 1, 1, 0, 0),
        ("db", 1, 1, 0, 0),
        ("agent", 1, 2, 0, 0),
        ("long", 1, 3, 1, 0),
        ("sweep", 1, 3, 1, 2),
    ] {
        let status = world.core.job_status(&admin(), job(&world, name).id).unwrap();
        let counts = status.counts.unwrap();
        let found = (status.rollout.unwrap().version, status.roles[0].tasks, counts.succeeded, counts.failed);
        assert_eq!(found, (version, tasks, succeeded, failed), "{name}");
        let spec = submitted(&world, name);
        spec.validate().unwrap();
        assert_eq!((spec.queue_name(), spec.priority), ("default", 0));
    }
    let rerun = world.core.spec_to_rerun(&admin(), job(&world, "sweep").id, true).unwrap();
    assert_eq!(rerun.roles[0].skip, [(0..1).into()]);
}

#[test]
fn homes_actions_and_events_are_kept() {
    let mut world = world();
    let db = job(&world, "db");
    let homes = world.core.homes_of(db, |_| true);
    let homes = Vec::from_iter(homes.iter().map(|home| (home.task, home.node.clone())));
    assert_eq!(homes, [(0, "n2".into()), (standby(0), "n1".into())]);
    let db = db.id;
    let actions = world.core.full_job_status(&admin(), db).unwrap().actions;
    assert_eq!(actions[0].message, "task 0 was restarted on n2");
    assert_eq!(world.event_kinds(db), ["submitted", "master_started", "action_accepted", "action_succeeded"]);
}

#[test]
fn a_service_runs_on_under_a_new_master_and_can_be_rolled_back() {
    let (mut world, master) = (world(), ContainerId::first_of(1).0);
    upgrade(&mut world, "n1", vec![running(master + 1, Some(0))]);
    upgrade(&mut world, "n2", vec![running(master, None), running(master + 2, Some(1))]);
    world.tell("n2", ended(master, None, Exit::with_code(1)));
    world.commit();
    let progress = &job(&world, "web").progress;
    assert_eq!((progress.attempt, progress.master_failures), (2, 0));
    assert_eq!(Vec::from_iter(world.tasks().iter().map(|task| task.pid)), [99, 99]);
    let n2 = world.core.nodes.iter().map(|node| &node.record.info).find(|info| info.name == "n2").unwrap();
    let n2 = claims::Node { name: "n2".into(), identity: n2.identity.clone(), fingerprint: 0 };
    assert_eq!(world.core.secrets_for(&n2, JOB).unwrap().values["key"], b"hush");

    let variables = |world: &World| submitted(world, "web").roles[0].launch.as_ref().unwrap().env.len();
    assert_eq!(variables(&world), 1);
    world.core.roll_back(&admin(), RollbackRequest { job: JOB.0, version: 2 }, world.now).unwrap();
    assert_eq!(variables(&world), 0);
}

#[test]
fn an_unchanged_file_brings_its_handover_time_and_makes_no_version() {
    let mut world = world();
    // As if each had given its `min_uptime`. An update of a batch job would be refused.
    for (name, version) in [("slow", 1), ("web", 2), ("agent", 1), ("long", 1)] {
        let (mut spec, previous) = (submitted(&world, name), job(&world, name).previous_spec.clone());
        spec.roles[0].handover_ms = spec.roles[0].min_uptime_ms;
        let dry_run = ApplyRequest { spec: Some(spec.clone()), dry_run: true, ..Default::default() };
        assert_eq!(
            world.core.apply(&admin(), dry_run, Ok(()), world.now).unwrap().effect(),
            Effect::Unchanged
        );
        assert_eq!(submitted(&world, name).roles[0].handover_ms, 0);

        assert_eq!(world.apply(spec.clone()).unwrap(), Effect::Unchanged);
        world.commit();
        world = world.crash();
        assert_eq!(submitted(&world, name), spec);
        let job = job(&world, name);
        assert_eq!((job.definition.rollout.version, &job.previous_spec), (version, &previous));
    }
}

#[test]
fn a_node_has_the_restart_grace_in_which_to_be_upgraded() {
    let mut world = world();
    for (wait, lost) in [(GRACE, false), (2 * TIMEOUT, true)] {
        world.pass_without(wait, &[]);
        assert!(world.core.nodes.iter().all(|node| node.record.lost == lost));
    }
}
