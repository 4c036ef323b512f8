//! The metrics of jobs and their masters. All of it is in the status that any user may see.

use std::fmt;

use heddle_client::Metrics;
use heddle_protocol::{JobId, wire::cluster_report::Job};

use super::sheet::{Sheet, word};

const MIB: f64 = (1 << 20) as f64;

type Reading = fn(&Job) -> f64;

#[rustfmt::skip]
const OWN: [(&str, &str, Reading); 6] = [
    ("heddle_job_tasks_wanted", "The job's tasks that have yet to succeed.", |job| job.tasks_wanted.into()),
    ("heddle_job_tasks_ready", "Those that run, and pass their check.", |job| job.roles.iter().map(|role| f64::from(role.ready)).sum()),
    ("heddle_job_restarts_total", "Runs of tasks that ended, to be followed by another.", |job| job.restarts as f64),
    ("heddle_job_master_attempt", "The number of its present master.", |job| job.attempt.into()),
    ("heddle_job_pending_seconds", "How long it has waited to start, or 0.", |job| job.pending_ms as f64 / 1000.0),
    ("heddle_job_paused", "Whether it is paused.", |job| job.paused.into()),
];

/// Each of Samza's gauges, with its name by Prometheus's rules and what brings it to a base unit.
#[rustfmt::skip]
const SAMZAS: [(&str, &str, f64); 25] = [
    ("job-healthy", "healthy", 1.0),
    ("container-count", "wanted_containers", 1.0),
    ("running-containers", "running_containers", 1.0),
    ("needed-containers", "needed_containers", 1.0),
    ("completed-containers", "completed_containers", 1.0),
    ("failed-containers", "failed_containers_total", 1.0),
    ("released-containers", "released_containers_total", 1.0),
    ("allocated-containers-in-buffer", "buffered_containers", 1.0),
    ("container-from-previous-attempt", "inherited_containers", 1.0),
    ("redundant-notifications", "redundant_notifications_total", 1.0),
    ("container-memory-mb", "container_memory_bytes", MIB),
    ("container-cpu-cores", "container_cpus", 1.0),
    ("preferred-host-requests", "preferred_host_requests_total", 1.0),
    ("any-host-requests", "any_host_requests_total", 1.0),
    ("expired-preferred-host-requests", "expired_preferred_host_requests_total", 1.0),
    ("expired-any-host-requests", "expired_any_host_requests_total", 1.0),
    ("host-affinity-match-pct", "host_affinity_match_ratio", 0.01),
    ("failovers-to-standby", "failovers_to_standby_total", 1.0),
    ("failovers-to-any-host", "failovers_to_any_host_total", 1.0),
    ("failed-standby-allocations", "failed_standby_allocations_total", 1.0),
    ("failed-container-placements-actions", "failed_placement_actions_total", 1.0),
    ("fault-domain-aware-container-requests", "fault_domain_requests_total", 1.0),
    ("expired-fault-domain-aware-container-requests", "expired_fault_domain_requests_total", 1.0),
    ("failed-fault-domain-aware-container-allocations", "failed_fault_domain_allocations_total", 1.0),
    ("fault-domain-aware-containers-started", "fault_domain_containers_started_total", 1.0),
];

pub fn write(sheet: &mut Sheet<'_>, jobs: &[Job]) -> fmt::Result {
    let kinds = Vec::from_iter(jobs.iter().map(|job| word(job.kind().as_str_name())));
    // Not `job`, which is Prometheus's own. By name and not by id, a job's series go on when it is submitted again.
    let labels = jobs
        .iter()
        .zip(&kinds)
        .map(|(job, kind)| [("user", &*job.user), ("name", &job.name), ("kind", kind)]);
    let details = jobs.iter().map(|job| [("id", JobId(job.job).to_string()), ("queue", job.queue.clone())]);
    sheet.family(
        "heddle_job_info",
        "The job's id and queue.",
        labels.clone().zip(details).map(|all| (all, 1.0)),
    )?;
    for (name, help, read) in OWN {
        sheet.family(name, help, labels.clone().zip(jobs.iter().map(read)))?;
    }
    let metrics =
        Vec::from_iter(jobs.iter().map(|job| Metrics::new(job.metrics.unwrap_or_default(), &job.roles)));
    SAMZAS.into_iter().try_for_each(|(samzas, ours, unit)| {
        let values = metrics.iter().map(|it| it.get(samzas).unwrap_or_default() * unit);
        sheet.family(&format!("heddle_job_{ours}"), &format!("Samza's {samzas}."), labels.clone().zip(values))
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_metric_of_a_status_has_a_family() {
        let metrics = Metrics::new(Default::default(), &[]);
        assert_eq!(BTreeSet::from_iter(metrics.iter().map(|it| it.0)), BTreeSet::from(SAMZAS.map(|it| it.0)));
    }
}
