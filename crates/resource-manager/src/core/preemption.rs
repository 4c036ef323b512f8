//! Giving notice to the containers that the scheduler wants gone, and stopping them when it runs out.

use std::{collections::BTreeMap, time::Duration};

use heddle_protocol::{
    ContainerId, JobId, Time,
    units::{format_duration, plural},
    wire::{Eviction, ExitReason, Preemption},
};

use super::{Core, Milestone, tenants::Tenants};
use crate::scheduler::{Purpose, Victims};

/// The containers that have had notice, until they end or it is withdrawn.
#[derive(Default)]
pub struct Notices {
    pub given: BTreeMap<ContainerId, Notice>,
    next_due: Option<Time>,
}

#[derive(Clone, Copy)]
pub struct Notice {
    /// When it runs out.
    pub due: Time,
    pub for_job: JobId,
}

impl Core {
    pub(super) fn next_review(&self) -> Option<Time> {
        self.scheduler.next_review().into_iter().chain(self.notices.next_due).min()
    }

    /// Nothing is stopped but by a review that still finds it in the way.
    pub(super) fn review_waiting_asks(&mut self) {
        let tenants = Tenants::new(&self.containers, &self.nodes, &self.jobs, &self.notices);
        let victims = self.scheduler.review(&tenants, self.now);
        self.withdraw_notices_but(&victims);

        let sharing = self.scheduler.sharing();
        let (notice, grace_ms) = (Duration::from_millis(sharing.notice_ms), Some(sharing.grace_ms));
        let mut news: BTreeMap<(JobId, JobId), usize> = BTreeMap::new();
        self.notices.next_due = None;
        for (id, for_job) in victims {
            let is_new = !self.notices.given.contains_key(&id);
            let due = self.notices.given.get(&id).map_or(self.now + notice, |given| given.due);
            self.notices.given.insert(id, Notice { due, for_job });
            if is_new {
                self.tell_of_notice(self.notice_for(id, due));
                self.containers[&id].job.inspect(|&job| *news.entry((job, for_job)).or_default() += 1);
            }
            if due <= self.now {
                let (reason, message) =
                    (ExitReason::Preempted.into(), format!("job {for_job} needed the room"));
                for ContainerId(container) in self.containers[&id].changes().successor.into_iter().chain([id])
                {
                    self.evict(Eviction { container, reason, message: message.clone(), grace_ms });
                }
            } else {
                self.notices.next_due = Some(self.notices.next_due.map_or(due, |next| next.min(due)));
            }
        }
        for ((job, for_job), containers) in news {
            self.milestones.push(Milestone::Notices(containers));
            let (containers, notice) = (plural(containers, "container"), format_duration(notice));
            self.note(
                job,
                "preempting",
                format!("{containers} will be preempted in {notice}, for job {for_job}"),
            );
            self.changed.extend([job, for_job]);
        }
    }

    /// A container that is already being stopped is past sparing.
    fn withdraw_notices_but(&mut self, victims: &Victims) {
        let is_spared = |id: &ContainerId, _: &mut Notice| {
            !victims.contains_key(id)
                && self.containers.get(id).is_some_and(|it| it.changes().eviction.is_none())
        };
        let mut spared: BTreeMap<JobId, usize> = BTreeMap::new();
        for (id, _) in Vec::from_iter(self.notices.given.extract_if(.., is_spared)) {
            self.tell_of_notice(Preemption { container: id.0, withdrawn: true, remaining_ms: 0 });
            self.containers[&id].job.inspect(|&job| *spared.entry(job).or_default() += 1);
        }
        for (job, containers) in spared {
            let message = format!("{} will not be preempted after all", plural(containers, "container"));
            self.note(job, "preemption_withdrawn", message);
        }
    }

    /// The notices that stand for a job's containers, its master's too.
    pub(super) fn notices_to(&self, job: JobId) -> impl Iterator<Item = (ContainerId, Notice)> {
        let theirs = self.notices.given.iter().filter(move |(id, _)| self.containers[id].job == Some(job));
        theirs.map(|(&id, &notice)| (id, notice))
    }

    /// Those for its tasks, as its master is told them.
    pub(super) fn notices_for(&self, job: JobId) -> Vec<Preemption> {
        let of_tasks = self.notices_to(job).filter(|(id, _)| self.jobs[&job].live.containers.contains(id));
        of_tasks.map(|(id, notice)| self.notice_for(id, notice.due)).collect()
    }

    fn notice_for(&self, id: ContainerId, due: Time) -> Preemption {
        Preemption { container: id.0, remaining_ms: due.since(self.now).as_millis() as u64, withdrawn: false }
    }

    fn tell_of_notice(&mut self, notice: Preemption) {
        let container = &self.containers[&ContainerId(notice.container)];
        if let Some(job) = container.job.filter(|_| container.share.purpose == Purpose::Task) {
            self.tell_master(job, |update| update.preemptions.push(notice));
        }
    }
}
