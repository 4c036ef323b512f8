//! What a job's masters have counted, under the names that Samza gives its gauges.

use heddle_protocol::{Resources, units::Size, wire::job_status};
use serde::Serialize;
use serde_json::{Map, Value};

/// A job's metrics, by names such as `running-containers`. Standbys count as much as tasks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
#[schema(value_type = std::collections::BTreeMap<String, f64>)]
pub struct Metrics(Map<String, Value>);

impl Metrics {
    /// The metric with this name.
    pub fn get(&self, name: &str) -> Option<f64> {
        self.0.get(name)?.as_f64()
    }

    /// Each name and its value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, f64)> {
        self.0.iter().filter_map(|(name, value)| Some((&**name, value.as_f64()?)))
    }

    /// From what the resource manager sends.
    #[doc(hidden)]
    pub fn new(metrics: job_status::Metrics, roles: &[job_status::Role]) -> Self {
        let counters = metrics.counters.unwrap_or_default();
        let size = roles.iter().filter_map(|role| role.size).fold(Resources::default(), Resources::covering);
        let preferred = counters.preferred_host_requests;
        let matched = preferred.saturating_sub(counters.expired_preferred_host_requests);
        let counts = [
            ("job-healthy", (!counters.unhealthy).into()),
            ("container-count", metrics.container_count.into()),
            ("running-containers", metrics.running_containers.into()),
            ("needed-containers", metrics.needed_containers.into()),
            ("completed-containers", metrics.completed_containers.into()),
            ("failed-containers", counters.failed_containers),
            ("released-containers", counters.released_containers),
            ("allocated-containers-in-buffer", metrics.allocated_containers_in_buffer.into()),
            ("container-from-previous-attempt", counters.containers_from_previous_attempt.into()),
            ("redundant-notifications", counters.redundant_notifications),
            ("preferred-host-requests", preferred),
            ("any-host-requests", counters.any_host_requests),
            ("expired-preferred-host-requests", counters.expired_preferred_host_requests),
            ("expired-any-host-requests", counters.expired_any_host_requests),
            ("failed-standby-allocations", counters.failed_standby_allocations),
            ("failovers-to-standby", counters.failovers_to_standby),
            ("failovers-to-any-host", counters.failovers_to_any_host),
            ("failed-container-placements-actions", counters.failed_placement_actions),
            ("fault-domain-aware-container-requests", counters.fault_domain_requests),
            ("fault-domain-aware-containers-started", counters.fault_domain_containers_started),
            ("expired-fault-domain-aware-container-requests", counters.expired_fault_domain_requests),
            ("failed-fault-domain-aware-container-allocations", counters.failed_fault_domain_allocations),
        ];
        let ratios = [
            ("host-affinity-match-pct", ratio(matched.saturating_mul(100), preferred.max(1))),
            ("container-memory-mb", ratio(size.memory_bytes, Size::mib(1).0)),
            ("container-cpu-cores", ratio(size.millicpus, 1000)),
        ];
        let all = counts.into_iter().map(|(name, count)| (name, count.into())).chain(ratios);
        Self(all.map(|(name, value)| (name.to_owned(), value)).collect())
    }
}

/// A whole number is written as one.
fn ratio(above: u64, below: u64) -> Value {
    if above.is_multiple_of(below) { (above / below).into() } else { (above as f64 / below as f64).into() }
}

#[cfg(test)]
mod tests {
    use heddle_protocol::{units::Cpus, wire::Counters};

    use super::*;

    #[test]
    fn derived_metrics_follow_their_counters() {
        let role = |cpus, mib| job_status::Role {
            size: Some(Resources::new(Cpus(cpus), Size::mib(mib))),
            ..Default::default()
        };
        for (preferred, expired, name, expected) in [
            (0, 0, "host-affinity-match-pct", 0.0),
            (8, 1, "host-affinity-match-pct", 87.5),
            (1, 2, "host-affinity-match-pct", 0.0),
            (0, 0, "job-healthy", 1.0),
            (0, 0, "container-memory-mb", 512.0),
            (0, 0, "container-cpu-cores", 1.5),
        ] {
            let counters = Counters {
                preferred_host_requests: preferred,
                expired_preferred_host_requests: expired,
                ..Default::default()
            };
            let metrics = job_status::Metrics { counters: Some(counters), ..Default::default() };
            assert_eq!(
                Metrics::new(metrics, &[role(1500, 64), role(500, 512)]).get(name),
                Some(expected),
                "{name}"
            );
        }
    }
}
