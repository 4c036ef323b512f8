//! Updates, rollbacks and scaling.

use RolloutState::*;
use apply_reply::Effect;

use super::*;

fn version(script: &str, tasks: u32) -> JobSpec {
    job_of([Role { launch: Some(Launch { script: script.into(), ..Launch::default() }), ..main_role(tasks) }])
}

impl World {
    fn rollout(&self) -> (u32, RolloutState) {
        self.status().rollout.map(|rollout| (rollout.version, rollout.state())).unwrap()
    }

    fn judge(&mut self, master: Connection, failure: &str) {
        let (version, state) = self.rollout();
        let verdict = Some(Verdict { version, state: state.into(), failure: failure.into() });
        self.request(master, MasterRequest { verdict, ..Default::default() });
        self.commit();
    }

    fn roll_back(&mut self, version: u32) -> Result<(), Refusal> {
        self.core.roll_back(&admin(), RollbackRequest { job: 1, version }, self.now)
    }
}

#[test]
fn a_master_hears_of_an_update_only_once_it_is_stored_even_in_a_snapshot() {
    let (mut world, master) = World::running(nodes(["n1"]), version("one", 1));
    world.start(master, 0, "n1");
    assert_eq!(world.apply(version("one", 1)).unwrap(), Effect::Unchanged);
    assert_eq!(world.apply(version("two", 1)).unwrap(), Effect::Updated);
    world.turn();
    assert_eq!((world.update(master).spec, world.status().roles[0].outdated), (None, 1));
    assert_eq!(world.rollout(), (2, Updating));
    world.commit();
    assert_eq!(world.update(master).spec, Some(version("two", 1)));

    world.apply(version("three", 1)).unwrap();
    let master = world.attach(&world.master_claims());
    assert_eq!(world.update(master).spec, None);
    world.commit();
    assert_eq!(world.updates[&master].len(), 1, "the snapshot is not followed by what it already has");
    let snapshot = world.update(master);
    assert_eq!((snapshot.spec, snapshot.rollout.unwrap().version), (Some(version("three", 1)), 3));
}

#[test]
fn a_failure_goes_back_to_the_last_version_that_completed_and_keeps_its_scale() {
    let (mut world, _) = World::running(nodes(["n1"]), version("one", 1));
    world.apply(version("two", 2)).unwrap();
    world.apply(version("three", 2)).unwrap();
    world.scale(4).unwrap();
    world.commit();
    let (mut world, master) = world.restart();
    let stale = Some(Verdict { version: 2, state: Updating.into(), failure: "late".into() });
    world.request(master, MasterRequest { verdict: stale, ..Default::default() });
    assert_eq!(world.rollout(), (3, Updating));

    world.judge(master, "task 0 exited with code 1");
    assert_eq!((world.rollout(), world.spec()), ((3, RollingBack), &version("one", 4)));
    world.judge(master, "");
    assert_eq!(world.update(master).rollout.unwrap().state(), RolledBack);
    assert_eq!(world.status().rollout.unwrap().failure, "task 0 exited with code 1");
    assert_refused(world.roll_back(3), "version 3 failed");
    assert_eq!(world.event_kinds(JOB)[2..], ["updated", "updated", "scaled", "rolling_back", "rolled_back"]);
}

#[test]
fn a_rollback_is_an_update_to_the_version_before_and_is_safe_to_repeat() {
    let (mut world, master) = World::running(nodes(["n1"]), version("one", 1));
    assert_refused(world.roll_back(1), "no earlier version");
    world.apply(version("two", 1)).unwrap();
    world.judge(master, "");
    assert_refused(world.roll_back(1), "it is at version 2");
    for _ in 0..2 {
        world.roll_back(2).unwrap();
        assert_eq!((world.rollout(), world.spec()), ((3, Updating), &version("one", 1)));
    }
    world.judge(master, "");
    assert_eq!(world.rollout(), (3, Complete));
}

#[test]
fn a_key_makes_an_apply_safe_to_repeat_and_a_dry_run_changes_nothing() {
    let mut world = World::with_nodes(nodes(["n1"]));
    for (script, key, dry_run, effect, then) in [
        ("one", "a", true, Effect::Created, None),
        ("one", "a", false, Effect::Created, Some(1)),
        ("two", "b", true, Effect::Updated, Some(1)),
        ("two", "b", false, Effect::Updated, Some(2)),
        ("three", "c", false, Effect::Updated, Some(3)),
        ("two", "b", false, Effect::Updated, Some(3)),
        ("one", "a", false, Effect::Created, Some(3)),
    ] {
        let request = ApplyRequest { spec: Some(version(script, 1)), key: key.into(), dry_run };
        let reply = world.core.apply(&admin(), request, Ok(()), world.now).unwrap();
        assert_eq!((reply.effect(), reply.job.map(|job| job.rollout.unwrap().version)), (effect, then));
        world.commit();
        world = world.crash();
    }
}

#[test]
fn a_refused_update_leaves_everything_as_it_was() {
    let (plain, batch) =
        (|| job_of([main_role(1)]), |tasks| job_of([of_kind(JobKind::Batch, main_role(tasks))]));
    let secret = Some(Launch { secrets: vec!["key".into()], ..main_role(1).launch.unwrap() });
    for (old, new, words) in [
        (batch(1), batch(2), "a batch job cannot be changed"),
        (plain(), batch(1), "its `kind` cannot"),
        (plain(), JobSpec { kind: JobKind::Service.into(), ..batch(1) }, "the `kind` of role `main`"),
        (plain(), job_of([Role { inputs: "a".repeat(64), ..main_role(1) }]), "`each_line`"),
        (plain(), with_custom_master(plain()), "`master.command`"),
        (with_custom_master(plain()), plain(), "has a custom master"),
        (plain(), job_of([Role { size: Some(cpus(5)), ..main_role(1) }]), "each task needs 5 CPUs"),
        (
            plain(),
            job_of([Role { labels: labels("ssd"), ..main_role(1) }]),
            "no node has the labels disk=ssd",
        ),
        (plain(), job_of([Role { launch: secret, ..main_role(1) }]), "no secret `key`"),
    ] {
        let (mut world, _) = World::running(nodes(["n1"]), old.clone());
        assert_refused(world.apply(new), words);
        assert!(world.core.journal.is_empty() && *world.spec() == old, "{words}");
    }
    let (mut world, _) = World::running(nodes(["n1"]), plain());
    let request = ApplyRequest { spec: Some(version("two", 1)), ..Default::default() };
    assert_refused(world.core.apply(&admin(), request, Err(Refusal::DiskFull), world.now), "nearly full");
    world.core.pause(&admin(), JOB, true, world.now).unwrap();
    assert_refused(world.apply(version("two", 1)), "is paused");
    world.core.kill(&admin(), JOB, world.now).unwrap();
    assert_refused(world.apply(plain()), "has ended");
}

#[test]
fn roles_keep_their_numbers_and_a_new_one_takes_none_that_is_still_meant() {
    let (mut world, master) = World::running(nodes(["n1"]), job_of([role("a", 0, 1), role("b", 1, 1)]));
    world.start(master, 0, "n1");
    assert_eq!(world.apply(job_of([role("b", 0, 1), role("a", 1, 1)])).unwrap(), Effect::Unchanged);
    // The first role's container outlives both of the versions that had it.
    for (new, number) in [("c", 2), ("d", 3), ("e", 4), ("f", 2)] {
        world.apply(job_of([role(new, 0, 1), role("b", 1, 1)])).unwrap();
        world.judge(master, "");
        let tasks = Vec::from_iter(world.tasks().iter().map(|task| TaskId(task.task).role()));
        assert_eq!((tasks, world.status().counts.unwrap().running), (vec![1, number], 0));
    }
}

#[test]
fn the_packages_and_secrets_of_both_kept_versions_stay_available() {
    let needing = |name: &str| {
        let package =
            Resource { digest: name.repeat(64), form: ResourceForm::Archive.into(), ..Default::default() };
        let launch =
            Launch { resources: vec![package], secrets: vec![name.into()], ..main_role(1).launch.unwrap() };
        job_of([Role { launch: Some(launch), ..main_role(1) }])
    };
    let (mut world, master) = World::running(nodes(["n1"]), version("one", 1));
    world.start(master, 0, "n1");
    for name in ["a", "b", "c"] {
        world.core.put_secret(&admin(), PutSecretRequest { name: name.into(), value: Some(vec![]) }).unwrap();
        world.apply(needing(name)).unwrap();
        world.judge(master, "");
    }
    let secrets =
        world.core.secrets_for(&claims::Node { name: "n1".into(), ..Default::default() }, JOB).unwrap();
    assert_eq!(Vec::from_iter(secrets.values.into_keys()), ["b", "c"]);
    let packages = world.core.packages_in_use(world.now).into_iter().map(|(_, digest)| digest);
    assert_eq!(Vec::from_iter(packages), ["b".repeat(64), "c".repeat(64)]);
}

#[test]
fn scaling_makes_no_version_and_is_refused_where_the_count_is_not_free() {
    let (mut world, master) = World::running(nodes(["n1"]), version("one", 1));
    world.scale(0).unwrap();
    world.commit();
    assert_eq!((world.update(master).spec, world.rollout()), (Some(version("one", 0)), (1, Complete)));
    for (spec, words) in [
        (job_of([of_kind(JobKind::Batch, main_role(1))]), "it is a batch job"),
        (job_of([of_kind(JobKind::System, main_role(0))]), "one task on every node"),
        (job_of([Role { inputs: "a".repeat(64), ..main_role(1) }]), "one task for each line"),
        (job_of([Role { nodes: vec!["n1".into()], ..main_role(1) }]), "names 1 for 2 tasks"),
        (with_custom_master(version("one", 1)), "custom master"),
    ] {
        assert_refused(World::running(nodes(["n1"]), spec).0.scale(2), words);
    }
}

#[test]
fn a_role_is_untouched_only_if_none_of_its_tasks_can_be_on_another_version() {
    let sized = |counts: [u64; 3]| {
        job_of(
            [0, 1, 2]
                .map(|at| Role { size: Some(cpus(counts[at])), ..role(&format!("r{at}"), at as u32, 1) }),
        )
    };
    let (mut world, master) = World::running(nodes(["n1"]), sized([1, 1, 1]));
    let untouched = |world: &World| world.status().rollout.unwrap().untouched_roles;
    world.apply(sized([2, 1, 1])).unwrap();
    assert_eq!(untouched(&world), [1, 2]);
    world.apply(sized([2, 2, 1])).unwrap();
    assert_eq!(untouched(&world), [2]);
    world.judge(master, "it crashed");
    assert_eq!((world.rollout(), untouched(&world)), ((3, RollingBack), vec![2]));
    world.judge(master, "");
    world.apply(sized([1, 1, 2])).unwrap();
    assert_eq!(untouched(&world), [0, 1]);
}
