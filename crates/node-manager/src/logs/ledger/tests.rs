use std::time::UNIX_EPOCH;

use heddle_protocol::ContainerId;

use super::*;

const CAPS: Caps =
    Caps { each: 160, total: 1000, files: 20, jobs: 5, age: Duration::from_secs(1000), block: 10 };
const NO_READER: u64 = u64::MAX;

fn log(job: u64, container: u64) -> LogId {
    (JobId(job), LogName::both(Some(0), ContainerId(container))[0])
}

fn at(second: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(second)
}

fn live(length: u64) -> Option<Extent> {
    Some(Extent { start: 0, length, ended: None })
}

fn ended(length: u64, second: u64) -> Option<Extent> {
    Some(Extent { start: 0, length, ended: Some(at(second)) })
}

/// Makes every cut, with a reader at the same offset of each log.
fn settle(ledger: &mut Ledger, second: u64, reader: u64) -> Vec<Cut> {
    let next = || {
        let cut = ledger.next_cut(at(second), |_| reader)?;
        match cut {
            Cut::Head(log, start) => {
                ledger.record(log, ledger.extent(log).map(|old| Extent { start, ..old }))
            }
            Cut::Whole(log) => ledger.record(log, None),
        }
        Some(cut)
    };
    std::iter::from_fn(next).collect()
}

#[test]
fn a_log_loses_its_head_but_not_what_is_unread() {
    let cases = [
        ("at its cap", 160, NO_READER, None),
        ("just over", 161, NO_READER, Some(10)),
        ("far over", 1000, NO_READER, Some(850)),
        ("nothing has been read", 1000, 0, None),
        ("some has been read", 1000, 305, Some(300)),
        ("as far as it stretches", 2560, 0, None),
        ("further", 2600, 0, Some(40)),
    ];
    for (case, length, reader, end) in cases {
        let mut ledger = Ledger::new(Caps { total: u64::MAX, ..CAPS });
        ledger.record(log(1, 1), live(length));
        assert_eq!(
            settle(&mut ledger, 0, reader),
            Vec::from_iter(end.map(|end| Cut::Head(log(1, 1), end))),
            "{case}"
        );
    }
}

#[test]
fn a_crash_loop_evicts_only_its_own_oldest_runs() {
    let mut ledger = Ledger::new(CAPS);
    ledger.record(log(1, 0), ended(150, 0));
    for run in 1..=200 {
        ledger.record(log(2, run), ended(100, run));
        settle(&mut ledger, run, NO_READER);
        assert!(ledger.bytes <= CAPS.total);
    }
    assert_eq!(ledger.extent(log(1, 0)), ended(150, 0));
    assert!((193..=200).all(|run| ledger.extent(log(2, run)) == ended(100, run)));
    assert_eq!(ledger.extent(log(2, 191)), None);
}

#[test]
fn live_logs_share_the_total_and_are_never_deleted() {
    let mut ledger = Ledger::new(CAPS);
    (0..30).for_each(|task| ledger.record(log(1, task), live(150)));
    settle(&mut ledger, 9999, NO_READER);
    assert!(ledger.bytes <= CAPS.total);
    assert!((0..30).all(|task| (100..=130).contains(&ledger.extent(log(1, task)).unwrap().start)));
}

#[test]
fn a_reader_stretches_the_total_twofold_at_no_other_jobs_cost() {
    let mut ledger = Ledger::new(Caps { files: 99, ..CAPS });
    ledger.record(log(1, 0), ended(100, 0));
    (1..=19).for_each(|run| ledger.record(log(2, run), ended(100, run)));
    let reading_job_2 = |(job, _)| if job == JobId(2) { 0 } else { NO_READER };
    assert_eq!(ledger.next_cut(at(20), reading_job_2), None);
    assert!(ledger.is_over_a_cap());
    ledger.record(log(2, 20), ended(1, 20));
    assert_eq!(ledger.next_cut(at(20), reading_job_2), Some(Cut::Whole(log(2, 1))));
}

#[test]
fn too_many_files_cost_the_job_that_has_most() {
    let mut ledger = Ledger::new(CAPS);
    ledger.record(log(1, 0), ended(160, 0));
    (1..=21).for_each(|run| ledger.record(log(2, run), ended(1, run)));
    assert_eq!(settle(&mut ledger, 30, 0), []);
    assert_eq!(settle(&mut ledger, 30, 1), [Cut::Whole(log(2, 1)), Cut::Whole(log(2, 2))]);
}

#[test]
fn too_many_jobs_cost_the_oldest() {
    let mut ledger = Ledger::new(CAPS);
    (1..=6).for_each(|job| ledger.record(log(job, job), ended(1, 10 - job)));
    assert_eq!(settle(&mut ledger, 10, NO_READER), [Cut::Whole(log(6, 6))]);
    assert!(!ledger.has_logs_of(JobId(6)));
}

#[test]
fn a_log_expires_unless_its_container_runs_again() {
    let mut ledger = Ledger::new(CAPS);
    ledger.record(log(1, 1), ended(1, 5));
    ledger.record(log(1, 2), ended(1, 1));
    ledger.record(log(1, 2), live(2));
    assert_eq!(ledger.next_expiry(), Some(at(1005)));
    assert_eq!(settle(&mut ledger, 1004, NO_READER), []);
    assert_eq!(settle(&mut ledger, 1005, NO_READER), [Cut::Whole(log(1, 1))]);
    assert_eq!(ledger.next_expiry(), None);
}

#[test]
fn any_history_settles_within_the_caps_and_leaves_nothing_behind() {
    for seed in 0..50 {
        let (mut random, mut ledger) = (fastrand::Rng::with_seed(seed), Ledger::new(CAPS));
        for second in 0..300 {
            let (job, length) = (random.u64(..8), random.u64(1..400));
            let extent = if job < 2 && random.bool() { live(length) } else { ended(length, second) };
            ledger.record(log(job, random.u64(..6)), extent);
            settle(&mut ledger, second, random.u64(..400));
            assert!(ledger.bytes <= NODE_STRETCH * CAPS.total, "seed {seed}");
        }
        settle(&mut ledger, 300, NO_READER);
        assert!(!ledger.is_over_a_cap(), "seed {seed}");
        Vec::from_iter(ledger.extents.keys().copied()).into_iter().for_each(|log| ledger.record(log, None));
        let indexed = ledger.jobs_by_bytes.len() + ledger.jobs_by_files.len() + ledger.jobs_by_age.len();
        assert_eq!((ledger.bytes, ledger.jobs.len(), indexed), (0, 0, 0), "seed {seed}");
    }
}
