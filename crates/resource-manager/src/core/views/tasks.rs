//! Tasks' statuses, a page at a time.

use std::{collections::BTreeSet, iter, ops::Range};

use heddle_protocol::{
    JobId, TaskId,
    wire::{ListTasksRequest, Run, TaskPage, TaskState, TaskStatus, claims},
};

use crate::{
    core::{Core, access::hide_private_parts, jobs::Job, pages::page_of, roster::Running},
    refusal::Refusal,
};

impl Core {
    pub fn list_tasks(
        &self,
        caller: &claims::Client,
        request: &ListTasksRequest,
    ) -> Result<TaskPage, Refusal> {
        let (job, states) = (self.job(JobId(request.job))?, BTreeSet::from_iter(request.states()));
        let job = self.latest_run_of(job).unwrap_or(job);
        let all = request.role.map_or(0..TaskId::new(0, 0).with_copy(1).0, |role| tasks_of(job, role));
        let candidates = candidates(job, &states, request.start.clamp(all.start, all.end)..all.end);
        let (mut tasks, next) = page_of(request.limit, candidates, |&task| {
            (states.is_empty() || states.contains(&task_state(job, task)))
                .then(|| self.task_status(job, task))
        });
        if !job.is_open_to(caller) {
            tasks.iter_mut().for_each(hide_private_parts);
        }
        Ok(TaskPage { tasks, next })
    }

    fn task_status(&self, job: &Job, task: u32) -> TaskStatus {
        let (record, running) = (job.tasks.details(task), job.live.roster.running().get(&task));
        let (id, container) = (TaskId(task), job.live.roster.container_of(task));
        let standbys =
            job.spec().role(id.role()).filter(|_| !id.is_standby()).map_or(0, |role| role.standbys);
        let present = container.and_then(|id| self.containers.get(&id));
        TaskStatus {
            task,
            container: container.map_or(0, |id| id.0),
            details: present.and_then(|it| it.details.clone()),
            usage: None,
            size: present.map(|it| it.share.claim.size),
            revision: present.and_then(|it| it.revision),
            input: record.map(|record| record.input.clone()).unwrap_or_default(),
            state: task_state(job, task).into(),
            node: self.runs_of(job, task).into_iter().next().map(|run| run.node).unwrap_or_default(),
            pid: shown_run(job, task).map_or(0, |running| running.pid),
            restarts: record.map_or(0, |record| {
                record.restarts.saturating_add((running.is_some() && record.last.is_some()).into())
            }),
            exit: record.and_then(|record| record.exit.clone()),
            standbys: (1..=standbys).map(|copy| self.task_status(job, id.with_copy(copy).0)).collect(),
            home: self.home_of(job, id).map(|node| self.nodes[node.0].name().to_owned()).unwrap_or_default(),
        }
    }

    /// A task's known containers, newest first.
    pub(super) fn runs_of(&self, job: &Job, task: u32) -> Vec<Run> {
        let current = job.live.roster.running().get(&task).map(|running| Run {
            container: running.container.0,
            node: self.nodes[running.node.0].name().to_owned(),
        });
        let ended =
            job.tasks.details(task).into_iter().flat_map(|record| record.last.iter().chain(&record.previous));
        current.into_iter().chain(ended.cloned()).collect()
    }
}

/// The numbers that a role's tasks can have.
fn tasks_of(job: &Job, role: u32) -> Range<u32> {
    job.spec().role(role).map_or(0..0, |role| TaskId::range(role.number, 0, 0..role.tasks))
}

/// The tasks that may be in any of the states. Those of one state are found without looking at the rest.
fn candidates<'a>(
    job: &'a Job,
    states: &BTreeSet<TaskState>,
    among: Range<u32>,
) -> Box<dyn Iterator<Item = u32> + 'a> {
    match states.first().filter(|_| states.len() == 1) {
        Some(TaskState::Running) => {
            let next = move |from| {
                let running = job.live.roster.running().range(from..).next().map(|(&task, _)| task);
                running.into_iter().chain(job.tasks.first_unannounced_from(from)).min()
            };
            let tasks = iter::successors(next(among.start), move |task| next(task.checked_add(1)?));
            Box::new(tasks.take_while(move |&task| task < among.end).filter(|&task| job.tasks.has(task)))
        }
        Some(TaskState::Pending) => Box::new(job.tasks.unfinished_among(among)),
        Some(&state @ (TaskState::Succeeded | TaskState::Failed)) => {
            Box::new(job.tasks.finished_among(among, state))
        }
        _ => Box::new(job.tasks.tasks_among(among)),
    }
}

fn shown_run(job: &Job, task: u32) -> Option<&Running> {
    let roster = &job.live.roster;
    if job.awaits_verdicts() { roster.running().get(&task) } else { roster.alive(task) }
}

fn task_state(job: &Job, task: u32) -> TaskState {
    match job.tasks.final_state(task) {
        Some(_) if job.tasks.is_unannounced(task) => TaskState::Running,
        Some(state) => state,
        None if job.announced => TaskState::Killed,
        None if shown_run(job, task).is_some() => TaskState::Running,
        None => TaskState::Pending,
    }
}
