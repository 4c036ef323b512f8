//! The cluster in sum, and what an operator should look at first.

use std::time::Duration;

use heddle_protocol::{
    JobId, Time,
    units::plural,
    wire::{Concern, Overview, PAGE, claims, concern::Kind, overview::Rack},
};

use super::{Core, census::NodeSums, jobs::Job};
use crate::scheduler::NodeId;

/// How many concerns of each kind are listed, and how many jobs are looked at to find them.
const SHOWN: usize = 5;
const LOOKED_AT: usize = 50;
/// For how long a job's failure is a concern, and a container's.
const JOB_FAILURE_AGE: Duration = Duration::from_hours(1);
pub const TASK_FAILURE_AGE: Duration = Duration::from_mins(10);

impl Core {
    /// `store_trouble` is why nothing can be stored, if nothing can.
    pub fn overview(&self, caller: &claims::Client, store_trouble: Option<String>, now: Time) -> Overview {
        let census = &self.census;
        let NodeSums { states, capacity, used, opportunistic, containers } = census.nodes;
        let racks = census.racks.iter().take(PAGE).map(|(name, sums)| Rack {
            name: name.clone(),
            nodes: Some(sums.states),
            capacity: Some(sums.capacity),
            used: Some(sums.used),
        });
        Overview {
            capacity: Some(capacity),
            used: Some(used),
            opportunistic: Some(opportunistic),
            containers,
            nodes: Some(states),
            jobs: Some(census.jobs),
            tasks_running: census.tasks_running,
            tasks_waiting: census.tasks_waiting,
            racks: racks.collect(),
            concerns: self.concerns(caller, store_trouble, now),
        }
    }

    fn concerns(&self, caller: &claims::Client, store_trouble: Option<String>, now: Time) -> Vec<Concern> {
        let own = |kind: Kind, message| Concern {
            kind: kind.into(),
            subject: "the resource manager".into(),
            message,
            ..Concern::default()
        };
        let mut concerns = Vec::new();
        concerns.extend(store_trouble.map(|why| own(Kind::StoreFailing, because("can store nothing", &why))));
        if self.is_disk_full {
            concerns.push(own(Kind::DiskFull, "takes no new work, since its disk is nearly full".into()));
        }
        for kind in [Kind::NodeLost, Kind::NodeUnhealthy, Kind::NodeAway, Kind::NodeDraining] {
            let nodes = self.census.troubled_nodes.range((kind, NodeId(0))..=(kind, NodeId(usize::MAX)));
            list(&mut concerns, nodes, |&(_, node), _| Some(self.concern_of_node(kind, node)));
        }
        let ago = |age: Duration| now.since(Time(0)).saturating_sub(age).as_micros() as u64;
        for (kind, since) in [
            (Kind::ServiceShort, 0),
            (Kind::JobFailed, ago(JOB_FAILURE_AGE)),
            (Kind::TasksFailing, ago(TASK_FAILURE_AGE)),
            (Kind::RolledBack, 0),
            (Kind::JobWaiting, 0),
        ] {
            let jobs =
                self.census.troubled_jobs.range((kind, since, JobId(0))..=(kind, u64::MAX, JobId(u64::MAX)));
            let describe = |&(_, since, id): &(Kind, u64, JobId), listed: &[Concern]| {
                let is_new = listed.iter().all(|concern| concern.job != id.0);
                is_new.then(|| self.concern_of_job(caller, kind, &self.jobs[&id], since))?
            };
            match kind {
                Kind::JobWaiting => list(&mut concerns, jobs, describe),
                _ => list(&mut concerns, jobs.rev(), describe),
            }
        }
        concerns.sort_by_key(|concern| concern.kind);
        concerns
    }

    fn concern_of_node(&self, kind: Kind, id: NodeId) -> Concern {
        let (node, order) = (&self.nodes[id.0], self.drains.order_for(id));
        let message = match kind {
            Kind::NodeLost => "is lost".into(),
            Kind::NodeUnhealthy => because("is unhealthy", &node.problem),
            Kind::NodeDraining if node.record.lost => "is draining, and is lost".into(),
            Kind::NodeDraining => {
                format!("is draining, with {} left", plural(node.containers.len(), "container"))
            }
            _ => "is not connected".into(),
        };
        // Of one that has been silent since we started, nothing more is known.
        let has_spoken = node.clock != Time::default();
        let silent_since = (has_spoken && !node.is_connected()).then_some(node.last_heard.0);
        Concern {
            kind: kind.into(),
            node: node.name().to_owned(),
            subject: node.name().to_owned(),
            message,
            since: order.map(|order| order.ordered_at).or(silent_since).unwrap_or(0),
            ..Concern::default()
        }
    }

    /// None for a job that is only on its way up.
    fn concern_of_job(&self, caller: &claims::Client, kind: Kind, job: &Job, since: u64) -> Option<Concern> {
        let (what, why) = match kind {
            Kind::ServiceShort => {
                let (ready, tasks) =
                    (job.live.roster.running_and_ready().1, job.roles.iter().map(|it| it.tasks));
                let tasks = plural(tasks.sum::<u32>(), "task");
                (format!("has {ready} of {tasks} ready"), self.diagnostics(job))
            }
            Kind::JobFailed => ("failed".into(), self.diagnostics(job)),
            Kind::TasksFailing => {
                let last = job.tasks.last_failure().map(|record| record.describe(job.spec()));
                (format!("has had {}", plural(job.live.runs.failures, "failure")), last.unwrap_or_default())
            }
            Kind::RolledBack => ("failed its update".into(), job.definition.rollout.failure.clone()),
            _ => ("waits".into(), Some(self.diagnostics(job)).filter(|why| !why.is_empty())?),
        };
        Some(Concern {
            kind: kind.into(),
            job: job.id.0,
            subject: format!("{}/{}", job.user(), job.spec().name),
            message: because(&what, if job.is_open_to(caller) { &why } else { "" }),
            since,
            ..Concern::default()
        })
    }
}

/// Adds the first few candidates that `describe` has something to say of, given those listed so far.
fn list<T>(
    concerns: &mut Vec<Concern>,
    mut candidates: impl Iterator<Item = T>,
    describe: impl Fn(T, &[Concern]) -> Option<Concern>,
) {
    let full = concerns.len() + SHOWN;
    for _ in 0..LOOKED_AT {
        let Some(candidate) = candidates.next() else { return };
        concerns.extend(describe(candidate, concerns));
        if let Some(last) = concerns.get_mut(full - 1) {
            last.more = candidates.count() as u32;
            return;
        }
    }
}

/// Any hint is left for `heddle why`.
fn because(what: &str, why: &str) -> String {
    why.lines().next().map_or_else(|| what.to_owned(), |why| format!("{what}: {why}"))
}
