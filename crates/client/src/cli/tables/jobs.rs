//! Jobs: many in a table, or one in full.

use std::iter;

use heddle_protocol::sharing::DEFAULT_QUEUE;

use super::{age, inert, lines, maybe, table, text};
use crate::{
    ActionStatus, ApplicationStatus, JobStatus, Kind, Metrics, RoleStatus, Timetable,
    wording::{
        self, counts, job_kind, job_state, next_run, role_readiness, span, version, version_and_failure,
    },
};

/// The most actions that `status` shows. `--json` has more.
const RECENT_ACTIONS: usize = 5;
const METRICS_PER_LINE: usize = 3;

pub fn jobs(jobs: &[JobStatus]) -> String {
    let any_queue = jobs.iter().any(|job| job.queue != DEFAULT_QUEUE);
    let any_priority = jobs.iter().any(|job| job.priority != 0);
    let rows = jobs.iter().map(|job| {
        [
            text(job.id),
            text(&job.name),
            text(&job.user),
            maybe(any_queue.then_some(&job.queue)),
            maybe(any_priority.then_some(job.priority)),
            job_state(job),
            wording::progress(job),
            age(job.submitted_at),
            job_notes(job),
        ]
    });
    table(["ID", "NAME", "USER", "QUEUE", "PRIORITY", "STATE", "TASKS", "AGE", "NOTE"], rows)
}

/// What a job's state does not say, on one line.
pub fn job_notes(job: &JobStatus) -> String {
    // A schedule's diagnostics say when it runs next.
    let said = usize::from(!job.diagnostics.is_empty());
    let runs = job.schedule.iter().flat_map(|timetable| runs(job, timetable).skip(said));
    let application = job.application.as_ref().map(|application| application.id.clone());
    let notes = runs.chain(origin(job)).chain(application).chain(wording::rollout_note(job));
    let notes = notes.map(text).chain([text(&job.diagnostics)]);
    notes.filter(|note| !note.is_empty()).reduce(|all, note| format!("{all}; {note}")).unwrap_or_default()
}

pub fn job(job: &JobStatus) -> String {
    let took = job.finished_at.map(|finished| format!(", took {}", span(job.submitted_at, finished)));
    let master = job.master.as_ref().map(|master| {
        let pid = master.pid.map(|pid| format!(", pid {pid}")).unwrap_or_default();
        format!("attempt {} on {}{pid}", master.attempt, master.node)
    });
    let master = master.or_else(|| job.is_unmanaged().then(|| "unmanaged: its user runs it".to_owned()));
    let live = job.application.as_ref().filter(|_| !job.state.is_final());
    // A plain batch job has no more to it than its tasks.
    let detailed = job.kind != Kind::Batch || job.roles.len() > 1;
    let roles = job
        .roles
        .iter()
        .map(|role| format!("{} ({}): {}", role.name, role.kind, wording::role_standing(job, role)));
    let mut actions: Vec<_> = job.actions.iter().collect();
    actions.sort_by_key(|action| std::cmp::Reverse(action.id));
    let origin = origin(job).map(|origin| format!(", {origin}")).unwrap_or_default();
    let schedule = job.schedule.as_ref().map(|timetable| {
        lines(iter::once(format!("{} ({})", timetable.cron, timetable.time_zone)).chain(runs(job, timetable)))
    });
    let facts = [
        ("job", Some(format!("{} ({}), a {} of {}{origin}", job.name, job.id, job_kind(job), job.user))),
        ("yarn", job.application.as_ref().map(application)),
        ("state", Some(job_state(job))),
        ("progress", live.and_then(|it| it.progress).map(|percent| format!("{percent}%"))),
        ("web ui", live.and_then(|it| it.tracking_url.as_ref()).map(text)),
        ("queue", (job.queue != DEFAULT_QUEUE).then(|| job.queue.clone())),
        ("priority", (job.priority != 0).then(|| job.priority.to_string())),
        ("schedule", schedule),
        ("version", detailed.then(|| version_and_failure(job))),
        ("submitted", Some(format!("{} ago{}", age(job.submitted_at), took.unwrap_or_default()))),
        ("tasks", job.schedule.is_none().then(|| counts(job))),
        ("roles", detailed.then(|| lines(roles))),
        ("master", master),
        ("actions", Some(lines(actions.into_iter().take(RECENT_ACTIONS).map(|it| action(job, it))))),
        ("metrics", job.metrics.as_ref().filter(|_| detailed).map(metrics)),
        ("note", Some(job.diagnostics.clone())),
    ];
    lines(facts.into_iter().filter_map(|(name, fact)| {
        let fact = inert(&fact.filter(|fact| !fact.is_empty())?);
        Some(format!("{name:<11}{}", fact.replace('\n', "\n           ")))
    }))
}

/// "version 2, updating; 2/3 ready, 1 outdated".
pub fn readiness(job: &JobStatus) -> String {
    let named = |role: &RoleStatus| match job.roles.len() {
        1 => role_readiness(role),
        _ => format!("{} {}", role.name, role_readiness(role)),
    };
    let version = format!("version {}", version(job));
    if let Some(timetable) = &job.schedule {
        return format!("{version}; {}", next_run(job, timetable));
    }
    Vec::from_iter(iter::once(version).chain(job.roles.iter().map(named))).join("; ")
}

fn runs(job: &JobStatus, timetable: &Timetable) -> impl Iterator<Item = String> {
    iter::once(next_run(job, timetable)).chain(timetable.latest_run.map(|run| format!("latest run {run}")))
}

/// "application_1700000000000_0042: Pi (SPARK), tagged a, b".
fn application(ApplicationStatus { id, name, r#type: kind, tags, .. }: &ApplicationStatus) -> String {
    let tags = if tags.is_empty() { String::new() } else { format!(", tagged {}", tags.join(", ")) };
    text(format!("{id}: {name} ({kind}){tags}"))
}

fn origin(job: &JobStatus) -> Option<String> {
    job.scheduled_by.map(|schedule| format!("scheduled by {schedule}"))
}

/// "3: move task 2 to n1, 5s ago, failed: …".
fn action(job: &JobStatus, action: &ActionStatus) -> String {
    let (ActionStatus { id, state, message, .. }, age) = (action, age(action.submitted_at));
    let what = wording::action(job, action);
    text(format!("{id}: {what}, {age} ago, {state}: {message}").trim_end_matches([':', ' ']))
}

/// A counter that is still zero is left out.
fn metrics(metrics: &Metrics) -> String {
    let notable = metrics.iter().filter(|&(name, value)| value != 0.0 || name == "job-healthy");
    let pairs: Vec<_> =
        notable.map(|(name, value)| format!("{name}={}", (value * 1000.0).round() / 1000.0)).collect();
    lines(pairs.chunks(METRICS_PER_LINE).map(|pairs| pairs.join("  ")))
}

#[cfg(test)]
mod tests {
    use heddle_protocol::wire;
    use jiff::Timestamp;

    use super::*;
    use crate::{JobId, roles::tests::service};

    #[test]
    fn queues_and_schedules_are_shown_only_where_they_are_used() {
        type Edit = fn(&mut JobStatus);
        fn nightly(job: &mut JobStatus) {
            job.schedule = Some(Timetable {
                cron: "@daily".into(),
                time_zone: "Asia/Tokyo".into(),
                next_run_at: Some(Timestamp::UNIX_EPOCH),
                latest_run: Some(JobId(9)),
            });
        }
        let cases: &[(Edit, &str, &str)] = &[
            (|job| job.queue = "a.b".into(), "QUEUE", "\nqueue      a.b\n"),
            (|job| job.priority = -2, "PRIORITY", "\npriority   -2\n"),
            (|job| job.scheduled_by = Some(JobId(3)), "scheduled by j3", "scheduled by j3\n"),
            (nightly, "next run at 1970-01-01 09:00:00 JST, in 0s; latest run j9", "@daily (Asia/Tokyo)\n"),
            (
                |job| (job.paused, job.schedule) = (true, Some(wire::Timetable::default().into())),
                "no runs until it is resumed",
                "no runs until it is resumed",
            ),
        ];
        let usual = service(&[("main", 0)]);
        for (edit, in_list, in_status) in cases {
            let mut edited = usual.clone();
            edit(&mut edited);
            let (list, status) = (jobs(&[usual.clone(), edited.clone()]), job(&edited));
            assert!(list.contains(in_list) && status.contains(in_status), "{list}\n{status}");
        }
        let shown = format!("{}{}", job(&usual), jobs(&[usual])).to_lowercase();
        assert!(!["queue", "priority", "schedule"].iter().any(|word| shown.contains(word)), "{shown}");
    }
}
