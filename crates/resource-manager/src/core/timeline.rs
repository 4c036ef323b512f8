//! Where and when a job's latest containers ran.
//!
//! While the job is active this is only in memory. It is stored once, in the record that says the job has finished.

use std::{collections::VecDeque, mem};

use heddle_protocol::{
    ContainerId, JobId, TaskId, Time,
    wire::{Exit, ExitReason, JobKind, Timeline, timeline::Run},
};
use prost::Message;

use super::{Core, containers::Container, jobs::Job};
use crate::{
    refusal::Refusal,
    scheduler::{NodeId, Purpose},
};

/// How many ended containers an active job remembers, and all of them together. Each may have a few regardless.
const KEPT_PER_JOB: usize = 1000;
const KEPT_IN_ALL: usize = 200_000;
const KEPT_AT_LEAST: usize = 16;
/// How many a finished job does.
const STORED: usize = 250;
/// The most in a reply.
const SHOWN: usize = 2000;

/// An active job's containers that have ended.
#[derive(Default)]
pub struct Runs {
    /// In the order in which they ended.
    ended: VecDeque<Ended>,
    dropped: u64,
    /// Of the tasks' containers that ended badly.
    pub failures: usize,
    pub last_failure_at: Option<Time>,
}

struct Ended {
    container: ContainerId,
    task: Option<u32>,
    node: NodeId,
    started_at: Time,
    ended_at: Time,
    reason: ExitReason,
    code: Option<i32>,
}

impl Core {
    /// That of a job with a schedule is its latest run's.
    pub fn timeline(&self, id: JobId, limit: u32) -> Result<Timeline, Refusal> {
        let job = self.job(id)?;
        let job = self.latest_run_of(job).unwrap_or(job);
        let limit = if limit == 0 { SHOWN } else { SHOWN.min(limit as usize) };
        if job.progress.finished_at.is_none() {
            return Ok(self.timeline_of_active(job, limit));
        }
        let mut timeline = Timeline::decode(&*job.progress.timeline).unwrap_or_default();
        timeline.omitted += timeline.runs.drain(..timeline.runs.len().saturating_sub(limit)).len() as u64;
        Ok(timeline)
    }

    /// For a container that has ended, or that its job has let go of.
    pub(super) fn note_run(&mut self, id: ContainerId, exit: &Exit) {
        let Some(container) = self.containers.get(&id) else { return };
        let Container { task, node, started_at, .. } = *container;
        let Some(job) = container.job.and_then(|job| self.jobs.get_mut(&job)) else { return };
        let (reason, code) = (exit.reason(), exit.code);
        let was_spare = task.is_none() && container.share.purpose != Purpose::Master;
        if was_spare || reason == ExitReason::Unused || job.progress.finished_at.is_some() {
            return;
        }
        let role = task.and_then(|task| job.spec().role(TaskId(task).role()));
        let is_failure = !reason.is_ordered()
            && role.is_some_and(|role| !exit.is_success() || role.kind() != JobKind::Batch);
        let runs = &mut job.live.runs;
        if is_failure {
            (runs.failures, runs.last_failure_at) = (runs.failures + 1, Some(self.now));
        }
        if runs.ended.len() >= if self.runs_kept < KEPT_IN_ALL { KEPT_PER_JOB } else { KEPT_AT_LEAST } {
            runs.ended.pop_front();
            runs.dropped += 1;
        } else {
            self.runs_kept += 1;
        }
        runs.ended.push_back(Ended {
            container: id,
            task,
            node,
            started_at,
            ended_at: self.now,
            reason,
            code,
        });
    }

    /// For a job that is finishing, and whose progress is about to be saved.
    pub(super) fn close_timeline(&mut self, id: JobId) {
        let mut timeline = self.timeline_of_active(&self.jobs[&id], STORED);
        timeline.runs.iter_mut().filter(|run| run.ended_at == 0).for_each(|run| run.ended_at = self.now.0);
        let job = self.job_mut(id);
        job.progress.timeline = timeline.encode_to_vec();
        self.runs_kept -= mem::take(&mut job.live.runs).ended.len();
    }

    /// What still runs has the first claim to be shown.
    fn timeline_of_active(&self, job: &Job, limit: usize) -> Timeline {
        let Runs { ended, dropped, .. } = &job.live.runs;
        let name = |node: NodeId| self.nodes[node.0].name().to_owned();
        let master = job.attempt.as_ref().map(|attempt| &attempt.container);
        let running =
            master.into_iter().chain(job.live.containers.iter().rev()).take(limit).filter_map(|id| {
                let container =
                    self.containers.get(id).filter(|it| it.task.is_some() || Some(id) == master)?;
                let Container { task, node, started_at, .. } = *container;
                Some(Run {
                    container: id.0,
                    task,
                    node: name(node),
                    started_at: started_at.0,
                    ..Run::default()
                })
            });
        let earlier = ended.iter().rev().map(|run| Run {
            container: run.container.0,
            task: run.task,
            node: name(run.node),
            started_at: run.started_at.0,
            ended_at: run.ended_at.0,
            reason: run.reason.into(),
            code: run.code,
        });
        let mut runs = Vec::from_iter(running.chain(earlier).take(limit));
        runs.sort_unstable_by_key(|run| run.container);
        let used = job.live.containers.len().saturating_sub(job.live.unsettled.len());
        let known = used + master.iter().len() + ended.len();
        Timeline { omitted: dropped + known.saturating_sub(runs.len()) as u64, runs }
    }
}
