use super::{dependencies::batch, *};

const HOUR: Duration = Duration::from_secs(3600);

fn scheduled(name: &str, cron: &str, after: &[&str]) -> JobSpec {
    JobSpec { schedule: Some(Schedule { cron: cron.into(), time_zone: String::new() }), ..batch(name, after) }
}

impl World {
    fn hourly() -> Self {
        let mut world = Self::empty();
        world.submit(scheduled("tick", "@hourly", &[])).unwrap();
        world.commit();
        world
    }

    /// Moves the clock on in one step.
    fn jump(&mut self, duration: Duration) {
        self.now = self.now + duration;
        self.commit();
    }

    fn runs(&self) -> Vec<&str> {
        let runs = self.core.jobs.values().filter(|job| job.definition.scheduled_by.is_some());
        runs.map(|job| &*job.spec().name).collect()
    }

    fn end_latest(&mut self) {
        self.end(self.core.last_job, JobState::Succeeded);
    }

    fn next_run(&self) -> Option<Time> {
        self.status().timetable.unwrap().next_run_at.map(Time)
    }
}

#[test]
fn each_time_has_a_run_unless_the_last_is_still_active() {
    let mut world = World::hourly();
    assert_eq!(world.core.next_deadline(), Some(Time(0) + HOUR));
    world.assert_diagnosis("its next run is at 1970-01-01 01:00:00 UTC");
    assert_refused(world.core.job_with_logs(&admin(), JOB), "has no run to show");
    world.jump(HOUR);
    let run = JobId(2);
    assert!(world.wants_master(run) && !world.wants_master(JOB));
    assert_eq!((world.status_of(run).scheduled_by, world.status_of(run).timetable), (1, None));
    assert_eq!(world.core.job_with_logs(&admin(), JOB).unwrap(), run);
    assert_eq!(world.core.jobs[&run].lineage(), world.core.jobs[&JOB].lineage());

    world.jump(HOUR);
    world.end_latest();
    world.jump(HOUR);
    assert_eq!(world.runs(), ["tick-19700101-010000", "tick-19700101-030000"]);
    assert_eq!(world.event_kinds(JOB), ["submitted", "run_submitted", "run_skipped", "run_submitted"]);

    let again = world.core.spec_to_rerun(&admin(), run, false).unwrap();
    let again = world.submit(again).unwrap();
    assert_eq!((world.status_of(again).scheduled_by, world.wants_master(again)), (0, true));
}

#[test]
fn a_time_has_one_run_whether_or_not_a_crash_loses_its_commit() {
    for is_stored in [false, true] {
        let mut world = World::hourly();
        world.now = world.now + HOUR;
        if is_stored {
            world.commit()
        } else {
            world.turn()
        }
        let mut world = world.crash();
        world.commit();
        world.end_latest();
        let mut world = world.crash();
        world.commit();
        assert_eq!((world.runs().len(), world.next_run()), (1, Some(Time(0) + 2 * HOUR)));
    }
}

#[test]
fn missed_times_have_one_run_as_soon_as_the_last_has_ended() {
    let mut world = World::hourly();
    world.jump(HOUR);
    world.now = world.now + 9 * HOUR + HOUR / 2;
    let mut world = world.crash();
    world.commit();
    assert_eq!(world.runs().len(), 1);
    world.end_latest();
    world.end_latest();
    assert_eq!(world.runs(), ["tick-19700101-010000", "tick-19700101-103000"]);
    assert_eq!(world.next_run(), Some(Time(0) + 11 * HOUR));
}

#[test]
fn runs_follow_a_wall_clock_that_is_set_and_are_not_repeated() {
    let mut world = World::hourly();
    world.core.follow_wall_clock(Time(0) + 5 * HOUR, world.now);
    world.commit();
    world.end_latest();
    world.core.follow_wall_clock(Time(0) + 3 * HOUR, world.now);
    world.jump(2 * HOUR);
    assert_eq!(world.runs().len(), 1);
    world.jump(HOUR);
    assert_eq!(world.runs(), ["tick-19700101-050000", "tick-19700101-060000"]);
}

#[test]
fn names_of_runs_are_valid_and_unique_when_an_hour_repeats() {
    // 01:00 in New York, on 1 November 2026, for the first time.
    let mut world = World::from_disk(Contents::new(), 1, SETTINGS, Time(1_793_509_200_000_000));
    let mut spec = scheduled(&"é".repeat(64), "30 * * * *", &[]);
    spec.schedule.as_mut().unwrap().time_zone = "America/New_York".into();
    world.submit(spec).unwrap();
    for (wait, ending) in [(HOUR / 2, "é-20261101-013000"), (HOUR, "é-20261101-013000-2")] {
        world.jump(wait);
        assert!(world.spec().name.ends_with(ending), "{}", world.spec().name);
        world.spec().validate().unwrap();
        world.end_latest();
    }
}

#[test]
fn times_that_pass_in_a_pause_have_no_run() {
    let mut world = World::hourly();
    world.core.pause(&admin(), JOB, true, world.now).unwrap();
    world.jump(HOUR);
    let mut world = world.crash();
    world.jump(HOUR + HOUR / 2);
    world.assert_diagnosis("paused");
    world.core.pause(&admin(), JOB, false, world.now).unwrap();
    world.commit();
    assert_eq!((world.runs().len(), world.next_run()), (0, Some(Time(0) + 3 * HOUR)));
}

#[test]
fn a_killed_schedule_ends_once_its_run_has_even_across_a_crash() {
    let mut world = World::with_nodes(nodes(["n1"]));
    world.submit(scheduled("tick", "* * * * * *", &[])).unwrap();
    world.jump(Duration::from_secs(1));
    let (_, master) = world.attach_started_master();
    assert_eq!((master.job, &*master.job_name), (2, "tick"));
    world.core.kill(&admin(), JOB, world.now).unwrap();
    world.commit();
    let mut world = world.crash();
    world.jump(Duration::from_secs(2));
    assert_eq!((world.state(), world.next_run()), (JobState::Pending, None));
    world.connect_node("n1", vec![]);
    world.commit();
    assert_eq!([JOB, JobId(2)].map(|job| world.status_of(job).state()), [JobState::Killed; 2]);
    assert_eq!(world.runs().len(), 1);
}

#[test]
fn apply_changes_the_runs_to_come() {
    let mut world = World::hourly();
    world.jump(HOUR);
    let mut daily = scheduled("tick", "@daily", &[]);
    daily.roles[0].tasks = 3;
    assert_eq!(world.apply(daily.clone()).unwrap(), apply_reply::Effect::Updated);
    assert_eq!(world.apply(daily).unwrap(), apply_reply::Effect::Unchanged);
    assert_eq!(world.status().rollout.unwrap().state(), RolloutState::Complete);
    assert_eq!((world.tasks().len(), world.next_run()), (1, Some(Time(0) + 24 * HOUR)));
    world.end_latest();
    world.jump(23 * HOUR);
    assert_eq!(world.tasks().len(), 3);

    world.core.roll_back(&admin(), RollbackRequest { job: 1, version: 2 }, world.now).unwrap();
    assert_eq!(world.next_run(), Some(Time(0) + 25 * HOUR));
    assert_refused(world.apply(batch("tick", &[])), "whether it has a `schedule` cannot be changed");
    world.submit(batch("plain", &[])).unwrap();
    assert_refused(world.apply(scheduled("plain", "@daily", &[])), "whether it has a `schedule`");
    let restart = Action { kind: action::Kind::Restart.into(), ..Default::default() };
    let request = ActRequest { job: 1, action: Some(restart), key: String::new() };
    assert_refused(world.core.act(&admin(), request, world.now), "its active run is j3");
}

#[test]
fn a_run_waits_for_the_run_of_the_same_time_and_a_refusal_ends_no_schedule() {
    let mut world = World::empty();
    let report = world.submit(scheduled("report", "@hourly", &[])).unwrap();
    let load = world.submit(scheduled("load", "0 */2 * * *", &[])).unwrap();
    world.apply(scheduled("report", "@hourly", &["load"])).unwrap();
    world.jump(HOUR);
    assert_eq!(world.event_kinds(report).last().unwrap(), "run_refused");
    world.assert_says(report, "has not run yet");

    world.jump(HOUR);
    assert_eq!(world.runs(), ["load-19700101-020000", "report-19700101-020000"]);
    world.assert_says(JobId(4), "waits for `load-19700101-020000`");
    world.end(JobId(3), JobState::Failed);
    assert_eq!(world.status_of(JobId(4)).state(), JobState::Failed);

    for _ in 0..SETTINGS.keep_jobs {
        world.submit(batch("filler", &[])).unwrap();
        world.end_latest();
    }
    assert_refused(world.core.job_with_logs(&admin(), load), "no run to show");
    assert_refused(world.submit(batch("late", &["load"])), "but job j3 failed");
}

#[test]
fn a_cycle_of_schedules_is_spelt_out_as_far_as_it_is_the_users_to_know() {
    let mut world = World::hourly();
    world.submit(scheduled("b", "@daily", &["tick"])).unwrap();
    world.submit(scheduled("c", "@daily", &["j2"])).unwrap();
    assert_refused(
        world.apply(scheduled("tick", "@hourly", &["c"])),
        "cycle: tick after c after b after tick",
    );
    assert_refused(world.apply(scheduled("tick", "@hourly", &["j1"])), "cycle: tick after tick");
    for (name, after) in [("x", "admin/tick"), ("y", "x"), ("z", "y")] {
        world
            .core
            .submit(&client("bob"), scheduled(name, "@daily", &[after]), String::new(), world.now)
            .unwrap();
    }
    assert_refused(
        world.apply(scheduled("tick", "@hourly", &["bob/z"])),
        "tick after bob/z after … after tick",
    );
}

#[test]
fn a_full_disk_refuses_runs_and_ends_no_schedule() {
    let mut world = World::hourly();
    world.core.set_disk_full(true);
    world.jump(HOUR);
    world.assert_diagnosis("nearly full");
    world.core.set_disk_full(false);
    world.jump(HOUR);
    assert_eq!(world.runs(), ["tick-19700101-020000"]);
}

#[test]
fn a_schedules_old_runs_are_forgotten_before_any_other_job() {
    let settings = Settings { keep_jobs: 120, ..SETTINGS };
    let mut world = World::from_disk(Contents::new(), 1, settings, Time(0));
    let other = world.submit(batch("other", &[])).unwrap();
    world.end_latest();
    world.submit(scheduled("tick", "@hourly", &[])).unwrap();
    for hour in 0..260 {
        world.jump(HOUR);
        world.end_latest();
        if hour == 130 {
            world = world.crash();
            world.core.settings = settings;
        }
    }
    let latest = world.core.last_job.0;
    let expected = [other].into_iter().chain((latest - 118..=latest).map(JobId));
    assert_eq!(Vec::from_iter(world.core.history.jobs()), Vec::from_iter(expected));
    assert_eq!(world.runs().len(), 119);
}

#[test]
fn runs_go_on_once_the_job_that_they_come_after_is_forgotten_if_it_had_succeeded() {
    for (endings, runs) in [(&[JobState::Succeeded][..], 1), (&[JobState::Succeeded, JobState::Failed], 0)] {
        let mut world = World::empty();
        world.submit(batch("setup", &[])).unwrap();
        let tick = world.submit(scheduled("tick", "@hourly", &["setup"])).unwrap();
        world.end(JOB, endings[0]);
        for &ending in &endings[1..] {
            let again = world.submit(batch("setup", &[])).unwrap();
            world.end(again, ending);
        }
        for _ in 0..SETTINGS.keep_jobs {
            world.submit(batch("filler", &[])).unwrap();
            world.end_latest();
        }
        let mut world = world.crash();
        world.jump(HOUR);
        assert_eq!(world.runs().len(), runs);
        assert_eq!(world.apply(scheduled("tick", "@daily", &["setup"])).is_ok(), runs == 1);
        if runs == 0 {
            world.assert_says(tick, "`setup`, which is no longer remembered");
        }
    }
}

#[test]
fn the_state_of_a_run_is_kept_although_its_schedule_has_dropped_the_task() {
    let keeping = |tasks| JobSpec {
        roles: vec![of_kind(JobKind::Batch, stateful(tasks, 0))],
        ..scheduled("job", "* * * * * *", &[])
    };
    let mut world = World::with_nodes(nodes(["n1"]));
    world.submit(keeping(2)).unwrap();
    world.jump(Duration::from_secs(1));
    let (master, _) = world.attach_started_master();
    world.commit();
    world.set_homes(master, [home(1, "n1", 1)]);
    world.apply(keeping(1)).unwrap();
    let mut survey = world.core.plan_survey(&admin(), "job").unwrap();
    survey.folders.insert("n1".into(), Some(Vec::new()));
    assert_refused(world.core.give_up_state(&survey, false), "job j2 is active");
}

#[test]
fn a_daily_line_has_one_time_a_day_whatever_the_clocks_do() {
    // These change by half an hour, at midnight, by two hours, and for Ramadan.
    for zone in
        ["Australia/Lord_Howe", "America/Santiago", "America/Havana", "Antarctica/Troll", "Africa/Casablanca"]
    {
        for cron in ["@daily", "15 1 * * *", "15 2 * * *"] {
            let schedule = Schedule { cron: cron.into(), time_zone: zone.into() };
            let times =
                std::iter::successors(Some(Time(1_767_225_600_000_000)), |&at| schedule.next_after(at));
            let days = Vec::from_iter(times.skip(1).take(366).map(|at| schedule.local(at).unwrap().date()));
            let odd = days.windows(2).find(|pair| pair[0].tomorrow().unwrap() != pair[1]);
            assert_eq!((days.len(), odd), (366, None), "{cron} in {zone}");
        }
    }
}
