//! Which finished jobs are remembered, and what is left of the others.

use heddle_protocol::wire::purge_request::{Finished, Named, Which};

use super::{dependencies::batch, *};

const MINUTE: Duration = Duration::from_mins(1);

impl World {
    fn keeping(settings: Settings) -> Self {
        Self::from_disk(Contents::new(), 1, settings, Time(0))
    }

    fn submit_as(&mut self, user: &str, spec: JobSpec, key: &str) -> JobId {
        self.core.submit(&client(user), spec, key.into(), self.now).unwrap()
    }

    /// A job that has succeeded.
    fn done(&mut self, user: &str, key: &str) -> JobId {
        let job = self.submit_as(user, batch("job", &[]), key);
        self.end(job, JobState::Succeeded);
        job
    }

    /// Every page of a purge.
    pub(super) fn purge(&mut self, user: &str, which: Which) -> Result<Vec<u64>, Refusal> {
        let (mut purged, mut next) = (Vec::new(), Some(0));
        while let Some(start) = next {
            let request = PurgeRequest { which: Some(which.clone()), start };
            let (reply, _) = self.core.purge(&client(user), request, self.now)?;
            self.commit();
            purged.extend(reply.jobs);
            next = reply.next;
        }
        Ok(purged)
    }

    fn remembered(&self) -> Vec<u64> {
        self.core.jobs.keys().map(|job| job.0).collect()
    }
}

pub fn named(jobs: &[u64]) -> Which {
    Which::Named(Named { jobs: jobs.into() })
}

fn finished(age: Duration, all_users: bool) -> Which {
    Which::Finished(Finished { older_than_ms: age.as_millis() as u64, all_users })
}

#[test]
fn nothing_is_left_of_a_purged_job_once_its_keys_have_had_their_time() {
    let mut world = World::with_nodes(nodes(["n1"]));
    world.done("admin", "");
    world.finish();
    world.purge("admin", named(&[1])).unwrap();
    let before = Vec::from_iter(world.disk.keys().cloned());

    let job = world.submit_as("admin", job_of([main_role(3)]), "first");
    let (master, _) = world.attach_started_master();
    world.commit();
    world.start(master, 0, "n1");
    world.request(master, checkpoint(1, TaskState::Failed));
    let restart = Action { kind: action::Kind::Restart.into(), ..Action::default() };
    world
        .core
        .act(&admin(), ActRequest { job: job.0, action: Some(restart), key: "act".into() }, world.now)
        .unwrap();
    let update = ApplyRequest {
        spec: Some(job_of([Role { size: Some(cpus(2)), ..main_role(3) }])),
        key: "second".into(),
        dry_run: false,
    };
    world.core.apply(&admin(), update.clone(), Ok(()), world.now).unwrap();
    world.finish();
    assert_eq!(world.purge("admin", named(&[job.0])).unwrap(), [job.0]);

    let again = world.core.apply(&admin(), update, Ok(()), world.now).unwrap();
    assert_eq!(
        (again.effect(), again.job.unwrap().state()),
        (apply_reply::Effect::Updated, JobState::Killed)
    );
    world.pass_without(SETTINGS.keep_keys + MINUTE, &[]);
    assert_eq!(Vec::from_iter(world.disk.keys().cloned()), before);
    assert!(world.core.job_keys.is_empty() && world.core.job_names.is_empty());
    assert_eq!(world.core.next_trim(), None);
}

#[test]
fn a_repeated_submit_gets_its_job_although_that_is_forgotten() {
    let mut world = World::keeping(Settings { keep_jobs: 1, ..SETTINGS });
    let first = world.done("ada", "key");
    world.done("bob", "key");
    world.pass_without(SETTINGS.keep_keys - MINUTE, &[]);
    let mut world = world.crash();
    assert_eq!(world.remembered(), [2]);
    assert_eq!(world.submit_as("ada", batch("job", &[]), "key"), first);
    assert_eq!(world.core.job_view(first).unwrap().status.state(), JobState::Succeeded);
    assert_refused(world.core.find_job(&admin(), "j1"), "there is no job");

    world.pass_without(2 * MINUTE, &[]);
    assert_eq!(world.submit_as("bob", batch("job", &[]), "key"), JobId(2), "it is still remembered");
    assert_eq!(world.submit_as("ada", batch("job", &[]), "key"), JobId(3));
}

#[test]
fn large_jobs_make_room_for_each_other_but_the_latest_stays() {
    let mut world = World::keeping(Settings { keep_size: Size::mib(1), ..SETTINGS });
    let mut run = |tasks: u32| {
        let job = world.submit(job_of([of_kind(JobKind::Batch, main_role(tasks))])).unwrap();
        for task in 0..tasks {
            let state = if task % 2 == 0 { TaskState::Succeeded } else { TaskState::Failed };
            world.core.record_task(job, TaskRecord { task, state: state.into(), ..TaskRecord::default() });
        }
        world.end(job, JobState::Failed);
        world.pass_without(MINUTE, &[]);
        assert_eq!(Stored::decode(world.disk.clone()).unwrap().jobs.len(), world.core.jobs.len());
        world.remembered()
    };
    assert_eq!([800, 800, 800, 5000, 1].map(&mut run), [&[1][..], &[1, 2], &[2, 3], &[4], &[5]]);
}

#[test]
fn jobs_grow_old_with_nothing_else_happening_and_across_a_restart() {
    let mut world = World::keeping(Settings { keep_for: Some(10 * MINUTE), ..SETTINGS });
    world.submit(batch("active", &[])).unwrap();
    world.done("ada", "");
    world.pass_without(5 * MINUTE, &[]);
    world.done("ada", "");
    let mut world = world.crash();
    world.pass_without(MINUTE, &[]);
    assert_eq!(world.core.next_trim(), Some(Time(0) + 10 * MINUTE));
    for left in [&[1, 3][..], &[1]] {
        world.pass_without(5 * MINUTE, &[]);
        assert_eq!(world.remembered(), left);
    }
}

#[test]
fn a_lowered_limit_is_reached_at_the_start_in_commits_of_the_usual_size() {
    let mut world = World::keeping(Settings { keep_jobs: 5000, ..SETTINGS });
    (0..5000).for_each(|_| _ = world.done("ada", ""));
    world.pass_without(MINUTE, &[]);
    let mut world = World::from_disk(world.disk, 2, SETTINGS, world.now);
    world.turn();
    assert!((11..5000).contains(&world.core.jobs.len()));
    world.pass_without(MINUTE, &[]);
    assert_eq!(world.crash().remembered(), Vec::from_iter(4991..=5000));
}

#[test]
fn watchers_can_be_told_of_every_job_that_ends_in_one_turn() {
    let mut world = World::keeping(Settings { keep_jobs: 1, ..SETTINGS });
    let jobs = ["a", "b", "c"].map(|name| world.submit(batch(name, &[])).unwrap());
    jobs.iter().for_each(|&job| world.core.end_job(job, JobState::Succeeded, String::new()));
    world.commit();
    assert!(jobs.iter().all(|&job| world.core.job_view(job).unwrap().status.state().is_final()));
    assert_eq!(world.core.next_deadline(), Some(world.now));
    world.turn();
    assert_eq!(world.remembered(), [3]);
}

#[test]
fn a_purge_takes_only_finished_jobs_that_are_the_callers_to_take() {
    let mut world = World::empty();
    ["ada", "bob", "ada", "admin"].into_iter().for_each(|user| _ = world.done(user, ""));
    world.pass_without(10 * MINUTE, &[]);
    world.done("ada", "");
    world.submit_as("ada", batch("active", &[]), "");
    for (user, which, words) in [
        ("ada", named(&[1, 2]), "belongs to bob"),
        ("ada", named(&[1, 6]), "still active"),
        ("admin", named(&[1, 7]), "there is no job `j7`"),
        ("ada", named(&[1; 10_001]), "at most 10000 jobs"),
        ("ada", finished(MINUTE, true), "only an admin"),
    ] {
        assert_refused(world.purge(user, which), words);
    }
    for (user, which, purged) in [
        ("admin", named(&[3, 3]), &[3][..]),
        ("ada", named(&[3]), &[]),
        ("ada", finished(MINUTE, false), &[1]),
        ("admin", finished(Duration::ZERO, false), &[4]),
        ("admin", finished(Duration::ZERO, true), &[2, 5]),
    ] {
        assert_eq!(world.purge(user, which).unwrap(), purged);
    }
    assert_eq!(world.crash().remembered(), [6]);
}

#[test]
fn a_purge_of_very_many_comes_in_pages() {
    let mut world = World::keeping(Settings { keep_jobs: 20_000, ..SETTINGS });
    (0..12_000).for_each(|job| _ = world.done(if job < 10_500 { "bob" } else { "ada" }, ""));
    assert_eq!(world.purge("ada", finished(Duration::ZERO, false)).unwrap(), Vec::from_iter(10_501..=12_000));
    assert_eq!(world.purge("bob", named(&Vec::from_iter(1..=9000))).unwrap(), Vec::from_iter(1..=9000));
}

#[test]
fn a_purged_job_stays_succeeded_or_failed_for_those_that_waited_for_it() {
    for (state, goes_on) in [(JobState::Succeeded, true), (JobState::Failed, false)] {
        let mut world = World::empty();
        let [a, b, c] =
            [batch("a", &[]), batch("b", &[]), batch("c", &["a", "b"])].map(|it| world.submit(it).unwrap());
        world.end(a, state);
        world.purge("admin", named(&[a.0])).unwrap();
        assert_refused(world.submit(batch("d", &["a"])), "there is no such job");
        let mut world = world.crash();
        world.end(b, JobState::Succeeded);
        assert_eq!(world.wants_master(c), goes_on);
    }
}

#[test]
fn a_schedule_goes_on_when_its_runs_are_purged() {
    let schedule = Some(Schedule { cron: "@hourly".into(), time_zone: "UTC".into() });
    let mut world = World::empty();
    world.submit(JobSpec { schedule, ..batch("tick", &[]) }).unwrap();
    for run in 2..5 {
        world.pass_without(60 * MINUTE, &[]);
        world.end(JobId(run), JobState::Succeeded);
        assert_eq!(world.purge("admin", finished(Duration::ZERO, false)).unwrap(), [run]);
        assert_eq!(world.status().timetable.unwrap().latest_run, run);
        world = world.crash();
    }
}

#[test]
fn a_search_by_state_finds_finished_and_active_jobs_in_order_and_no_purged_one() {
    use JobState::*;
    let mut world = World::with_nodes(nodes(["n1"]));
    for (number, ending) in
        [Some(Failed), None, Some(Succeeded), Some(Failed), Some(Failed), None].into_iter().enumerate()
    {
        let job = world.submit_as("ada", batch(&format!("job{number}"), &[]), "");
        ending.into_iter().for_each(|state| world.end(job, state));
    }
    world.purge("ada", named(&[4])).unwrap();
    for (states, start, expected) in [
        (&[][..], None, &[6, 5, 3, 2, 1][..]),
        (&[Failed], None, &[5, 1]),
        (&[Failed, Pending], Some(5), &[5, 2, 1]),
        (&[Killed], None, &[]),
    ] {
        let states = states.iter().map(|&state| state.into()).collect();
        let page =
            world.core.search_jobs(&admin(), &SearchJobsRequest { states, start, ..Default::default() });
        assert_eq!(Vec::from_iter(page.unwrap().jobs.iter().map(|job| job.job)), expected);
    }
}

#[test]
fn a_package_is_in_use_until_the_last_job_that_has_it_is_old_or_purged() {
    let mut world = World::keeping(Settings { keep_packages: 2 * MINUTE, ..SETTINGS });
    let run = |world: &mut World| {
        let (mut spec, digest) = (batch("job", &[]), "a".repeat(64));
        let launch = spec.roles[0].launch.get_or_insert_default();
        launch.resources.push(Resource { digest, ..Resource::default() });
        let job = world.submit_as("ada", spec, "");
        assert_eq!(world.core.packages_in_use(world.now + 10 * MINUTE).len(), 1);
        world.end(job, JobState::Succeeded);
        job.0
    };
    let (_, began) = (run(&mut world), world.now);
    world.pass(MINUTE, &[]);
    let second = run(&mut world);
    let is_in_use =
        |world: &mut World| [1, 2, 4].map(|n| world.core.packages_in_use(began + n * MINUTE).len());
    assert_eq!(is_in_use(&mut world), [1, 1, 0]);
    world.purge("ada", named(&[second])).unwrap();
    assert_eq!(is_in_use(&mut world), [1, 0, 0]);
}
