//! What an exit means for its task.

use std::time::Duration;

use heddle_protocol::{
    Time,
    wire::{ExitReason, JobKind, Retry, TaskRecord, TaskState},
};

/// Launches in a row that may fail through no fault of the job before the task is given up.
const FAULT_LIMIT: u32 = 10;
const FAULT_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_FAULT_BACKOFF: Duration = Duration::from_secs(10);

/// Sets the state, the counters and the time of the next run in a record whose exit has just been noted.
pub fn judge(record: &mut TaskRecord, kind: JobKind, rule: &Retry, now: Time) {
    let exit = record.exit.clone().unwrap_or_default();
    if exit.reason() != ExitReason::NodeFault {
        record.faults = 0;
    }
    let retry_after = match exit.reason() {
        _ if exit.is_success() && kind == JobKind::Batch => return record.set_state(TaskState::Succeeded),
        // Not the task's doing, so no retry is spent and its count stands.
        ExitReason::NodeLost | ExitReason::Killed | ExitReason::Unused => {
            return record.set_state(TaskState::Pending);
        }
        ExitReason::NodeFault => {
            record.faults += 1;
            (record.faults <= FAULT_LIMIT)
                .then(|| backoff(record.faults, FAULT_BACKOFF, LONGEST_FAULT_BACKOFF))
        }
        ExitReason::Exited
        | ExitReason::Signaled
        | ExitReason::OutOfMemory
        | ExitReason::TimeLimit
        | ExitReason::LaunchFailed
        | ExitReason::ExitUnknown
        | ExitReason::Unspecified => {
            let in_a_row = now.since(Time(record.retry_at)) < Duration::from_millis(rule.window_ms);
            record.failures = if in_a_row { record.failures.saturating_add(1) } else { 1 };
            let allowed = u32::try_from(rule.count).ok().is_none_or(|count| record.failures <= count);
            let (first, longest) =
                (Duration::from_millis(rule.backoff_ms), Duration::from_millis(rule.max_backoff_ms));
            allowed.then(|| backoff(record.failures, first, longest))
        }
    };
    record.set_state(if retry_after.is_some() { TaskState::Pending } else { TaskState::Failed });
    record.retry_at = (now + retry_after.unwrap_or_default()).0;
}

/// Nothing after the first failure, `first` after the second, and double after each later one.
fn backoff(failures: u32, first: Duration, longest: Duration) -> Duration {
    match failures.checked_sub(2) {
        None => Duration::ZERO,
        Some(doublings) => first.saturating_mul(2u32.saturating_pow(doublings)).min(longest),
    }
}

#[cfg(test)]
mod tests {
    use heddle_protocol::wire::Exit;

    use super::*;

    /// Plays exits at the given milliseconds, and tells what came of each.
    fn play(kind: JobKind, count: i32, exits: &[(u64, Exit)]) -> String {
        let rule = Retry { count, window_ms: 1000, backoff_ms: 100, max_backoff_ms: 300, fail_job: false };
        let mut record = TaskRecord::default();
        let verdicts = exits.iter().map(|(millis, exit)| {
            let now = Time(0) + Duration::from_millis(1_000_000 + millis);
            record.exit = Some(exit.clone());
            judge(&mut record, kind, &rule, now);
            match record.state() {
                TaskState::Pending => Time(record.retry_at).since(now).as_millis().to_string(),
                state => format!("{state:?}"),
            }
        });
        verdicts.collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn exits_are_judged_by_the_retry_rule() {
        use JobKind::*;
        let fail = |at| (at, Exit::with_code(1));
        let ok = |at| (at, Exit::with_code(0));
        let lost = |at| (at, Exit::because(ExitReason::NodeLost, ""));
        let cases = [
            ("a batch task is done at 0", Batch, 0, vec![ok(0)], "Succeeded"),
            ("a service is not", Service, -1, vec![ok(0), ok(1)], "0 100"),
            ("no retries", Batch, 0, vec![fail(0)], "Failed"),
            ("n retries allow n failures", Batch, 2, vec![fail(0), fail(1), fail(200)], "0 100 Failed"),
            (
                "waits double up to the limit",
                Service,
                -1,
                [0, 1, 200, 500, 900].map(fail).into(),
                "0 100 200 300 300",
            ),
            ("just inside the window", Batch, 1, vec![fail(0), fail(999)], "0 Failed"),
            ("at the window's edge", Batch, 1, vec![fail(0), fail(1000)], "0 0"),
            (
                "the window starts after the wait",
                Batch,
                2,
                vec![fail(0), fail(0), fail(1099)],
                "0 100 Failed",
            ),
            (
                "a lost node spends no retry",
                Batch,
                1,
                vec![lost(0), fail(1), lost(2), fail(3)],
                "0 0 0 Failed",
            ),
        ];
        for (name, kind, count, exits, expected) in cases {
            assert_eq!(play(kind, count, &exits), expected, "{name}");
        }
    }

    #[test]
    fn a_broken_node_spends_no_retry_but_cannot_loop_for_ever() {
        let faults = vec![(0, Exit::because(ExitReason::NodeFault, "")); 11];
        assert_eq!(play(JobKind::Batch, 0, &faults), "0 100 200 400 800 1600 3200 6400 10000 10000 Failed");
    }
}
