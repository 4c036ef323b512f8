//! What clients are shown. Nothing here changes anything.

use std::{collections::BTreeSet, iter, ops::Range};

use heddle_protocol::{
    ContainerId, JobId, TaskId, Time,
    wire::{
        AccessLists, JobPage, JobStatus, ListJobsRequest, ListTasksRequest, LogRequest, NodeAccess,
        NodeLogRequest, NodePage, NodeState, NodeStatus, Run, SearchJobsRequest, SearchNodesRequest,
        TaskPage, TaskState, TaskStatus, claims, job_status, log_request, node_log_request,
        session_input::Open,
    },
};

use super::{
    Core,
    access::{as_seen_by, hide_private_parts, not_yours, rights_of},
    jobs::Job,
    pages::page_of,
    users::name_of,
};
use crate::{refusal::Refusal, scheduler::NodeId};

/// How many actions a job's full status has.
const ACTIONS_SHOWN: usize = 20;

/// What a job's watchers share.
#[derive(Clone, Debug, Default)]
pub struct JobView {
    /// With diagnostics, which not every watcher may see.
    pub status: JobStatus,
    /// Who else may.
    pub lists: Option<AccessLists>,
    /// How many nodes may hold its tasks' logs.
    pub nodes: usize,
    /// Whether some of its tasks have yet to pause or to resume.
    pub pausing: bool,
    /// The sequence number of its latest event.
    pub last_event: u64,
    /// Grows whenever one of its actions changes.
    pub action_changes: u64,
}

impl JobView {
    pub fn status_for(&self, caller: &claims::Client) -> JobStatus {
        as_seen_by(caller, self.status.clone(), self.lists.as_ref())
    }

    pub fn require_open_to(&self, caller: &claims::Client) -> Result<(), Refusal> {
        let JobStatus { job, user, .. } = &self.status;
        if rights_of(caller, user, self.lists.as_ref()).view {
            Ok(())
        } else {
            Err(not_yours(JobId(*job), user))
        }
    }
}

/// Where to read logs from.
#[derive(Debug)]
pub struct LogPlan {
    pub request: NodeLogRequest,
    pub nodes: Vec<String>,
    /// Whether all that will ever be written has been.
    pub complete: bool,
}

impl Core {
    /// The job that an id, a `NAME` or a `USER/NAME` means.
    pub fn find_job(&self, caller: &claims::Client, reference: &str) -> Result<JobId, Refusal> {
        let job = self.job_meant_by(name_of(caller), reference);
        job.map(|job| job.id).ok_or_else(|| Refusal::NoSuchJob(reference.to_owned()))
    }

    /// This and [`Self::job_view`] also answer for a job of which only a receipt is left.
    pub fn job_status(&self, caller: &claims::Client, id: JobId) -> Result<JobStatus, Refusal> {
        self.job(id)
            .map(|job| self.status_for(caller, job))
            .or_else(|unknown| Ok(as_seen_by(caller, self.receipts.status(id).ok_or(unknown)?, None)))
    }

    /// A status with its metrics and actions too.
    pub fn full_job_status(&self, caller: &claims::Client, id: JobId) -> Result<JobStatus, Refusal> {
        let job = self.job(id)?;
        let shown = if job.is_open_to(caller) { ACTIONS_SHOWN } else { 0 };
        let actions = job.actions.all().rev().take(shown).rev().cloned().collect();
        Ok(JobStatus { metrics: Some(metrics(job)), actions, ..self.status_for(caller, job) })
    }

    pub fn job_view(&self, id: JobId) -> Result<JobView, Refusal> {
        if let Some(status) = self.receipts.status(id) {
            return Ok(JobView { status, ..JobView::default() });
        }
        self.job(id).map(|job| JobView {
            status: self.status(job),
            lists: job.lists().cloned(),
            nodes: job.ran_on.len(),
            pausing: !job.live.pausing.is_empty(),
            last_event: self.events.latest_of(id),
            action_changes: job.actions.changes,
        })
    }

    pub fn list_jobs(&self, caller: &claims::Client, request: &ListJobsRequest) -> JobPage {
        let ListJobsRequest { states, start } = request.clone();
        let everything = SearchJobsRequest { states, start, ..SearchJobsRequest::default() };
        self.search_jobs(caller, &everything).unwrap_or_default()
    }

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

    pub fn list_nodes(&self, caller: &claims::Client, start: &str, now: Time) -> NodePage {
        let everything = SearchNodesRequest { start: start.to_owned(), ..SearchNodesRequest::default() };
        self.search_nodes(caller, &everything, now).unwrap_or_default()
    }

    pub fn plan_logs(&self, caller: &claims::Client, request: &LogRequest) -> Result<LogPlan, Refusal> {
        let job = self.job(JobId(request.job))?;
        job.require_open_to(caller)?;
        let mut plan = LogPlan {
            request: NodeLogRequest {
                job: request.job,
                last_container: u64::MAX,
                outputs: request.outputs.clone(),
                ..Default::default()
            },
            nodes: job.ran_on.iter().map(|node| self.nodes[node.0].name().to_owned()).collect(),
            complete: job.announced || request.previous || !request.follow,
        };
        // Newest first.
        let (what, runs): (String, Vec<Run>) = match request.source {
            None if request.previous => {
                return Err(Refusal::BadRequest {
                    what: "a previous run",
                    problem: "needs a task or the master".into(),
                });
            }
            None => return Ok(plan),
            Some(log_request::Source::Master(_)) if job.is_unmanaged() => {
                let problem = "runs outside the cluster, which has no log of it".into();
                return Err(Refusal::BadRequest { what: "an unmanaged master", problem });
            }
            Some(log_request::Source::Master(_)) => {
                plan.request.source = Some(node_log_request::Source::Master(true));
                (
                    "the master".into(),
                    job.progress.master.iter().chain(&job.progress.previous_master).cloned().collect(),
                )
            }
            Some(log_request::Source::Task(task)) => {
                if !has_had(job, TaskId(task)) {
                    job.require_task(TaskId(task))?;
                }
                plan.request.source = Some(node_log_request::Source::Task(task));
                plan.complete |= !job.tasks.is_unfinished(task);
                (job.spec().name_of(TaskId(task)), self.runs_of(job, task))
            }
        };
        match runs.into_iter().nth(request.previous.into()) {
            None if request.previous => return Err(Refusal::NoPreviousRun(what)),
            // It has not run yet, or its details are not kept: any node may have it.
            None => {}
            Some(run) => {
                plan.request.first_container = run.container;
                if request.previous {
                    plan.request.last_container = run.container;
                }
                plan.nodes = vec![run.node];
            }
        }
        Ok(plan)
    }

    /// How to call a node, unless it is lost or revoked.
    pub fn route_to(&self, name: &str) -> Option<NodeAccess> {
        let node = self.node_names.get(name).map(|id| &self.nodes[id.0]).filter(|node| !node.record.lost)?;
        self.check_node_not_revoked(name, &node.record.info.identity).ok()?;
        Some(node.access_for(claims::Holder::Manager(claims::Manager {})))
    }

    /// The container for a session with a task, and the name of its node. None while it is on its way there.
    pub fn session_target(
        &self,
        caller: &claims::Client,
        open: &Open,
    ) -> Result<Option<(ContainerId, String)>, Refusal> {
        let (job, task) = (self.job(JobId(open.job))?, open.task);
        job.require_owner(caller)?;
        job.require_task(TaskId(task))?;
        let attaching = open.argv.is_empty() && !job.is_ending() && job.tasks.is_unfinished(task);
        let container = if attaching { job.live.roster.queued.get(&task) } else { None }.or(job
            .live
            .roster
            .running()
            .get(&task)
            .map(|running| &running.container));
        match container.and_then(|id| Some((*id, self.containers.get(id)?))) {
            Some((id, container)) => Ok(Some((id, self.nodes[container.node.0].name().to_owned()))),
            None if attaching => Ok(None),
            None => Err(Refusal::NotRunning { job: job.id, task: job.spec().name_of(TaskId(task)) }),
        }
    }

    pub(super) fn status_for(&self, caller: &claims::Client, job: &Job) -> JobStatus {
        as_seen_by(caller, self.status(job), job.lists())
    }

    fn status(&self, job: &Job) -> JobStatus {
        let container = job.attempt.as_ref().and_then(|attempt| self.containers.get(&attempt.container));
        let master = job.progress.master.as_ref().map(|run| job_status::Master {
            attempt: job.progress.attempt,
            node: run.node.clone(),
            pid: container.map_or(0, |container| container.pid),
        });
        JobStatus {
            job: job.id.0,
            name: job.spec().name.clone(),
            user: job.user().to_owned(),
            kind: job.spec().kind,
            state: job.state().into(),
            diagnostics: self.diagnostics(job),
            master,
            counts: Some(counts(self.latest_run_of(job).unwrap_or(job))),
            submitted_at: job.definition.submitted_at,
            finished_at: job.progress.finished_at.filter(|_| job.announced),
            exit_code: job.progress.exit_code,
            paused: job.is_paused(),
            roles: role_statuses(job),
            rollout: Some(job.definition.rollout.clone()),
            metrics: None,
            actions: Vec::new(),
            queue: job.spec().queue_name().to_owned(),
            priority: job.spec().priority,
            timetable: job.timetable(),
            scheduled_by: job.definition.scheduled_by.as_ref().map_or(0, |by| by.job),
            rights: None,
            application: self.application_status(job),
        }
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
            pid: running.map_or(0, |running| running.pid),
            restarts: record.map_or(0, |record| {
                record.restarts.saturating_add((running.is_some() && record.last.is_some()).into())
            }),
            exit: record.and_then(|record| record.exit.clone()),
            standbys: (1..=standbys).map(|copy| self.task_status(job, id.with_copy(copy).0)).collect(),
            home: self.home_of(job, id).map(|node| self.nodes[node.0].name().to_owned()).unwrap_or_default(),
        }
    }

    /// A task's known containers, newest first.
    fn runs_of(&self, job: &Job, task: u32) -> Vec<Run> {
        let current = job.live.roster.running().get(&task).map(|running| Run {
            container: running.container.0,
            node: self.nodes[running.node.0].name().to_owned(),
        });
        let ended =
            job.tasks.details(task).into_iter().flat_map(|record| record.last.iter().chain(&record.previous));
        current.into_iter().chain(ended.cloned()).collect()
    }

    pub(super) fn node_state(&self, id: NodeId) -> NodeState {
        let node = &self.nodes[id.0];
        match (node.record.lost, node.problem.is_empty()) {
            _ if self.drains.is_decommissioned(id) => NodeState::Decommissioned,
            _ if self.drains.order_for(id).is_some() => NodeState::Draining,
            (true, _) => NodeState::Lost,
            (false, true) => NodeState::Running,
            (false, false) => NodeState::Unhealthy,
        }
    }

    pub(super) fn node_status(&self, caller: &claims::Client, id: NodeId, now: Time) -> NodeStatus {
        let node = &self.nodes[id.0];
        let (info, guaranteed) = (node.record.info.clone(), self.scheduler.capacity().guaranteed(id));
        NodeStatus {
            name: info.name,
            state: self.node_state(id).into(),
            enforcement: info.enforcement,
            problem: node.problem.clone(),
            connected: node.is_connected(),
            address: info.address,
            capacity: info.capacity,
            used: Some(guaranteed.size),
            opportunistic: Some(self.scheduler.capacity().opportunistic(id).size),
            named: info.named,
            named_used: guaranteed.named.clone(),
            containers: node.containers.len() as u32,
            only_user: info.only_user,
            rack: info.rack,
            labels: self.labels_of(id),
            yarn_address: self.yarn_address(id).to_owned(),
            drain: self.drain_progress(caller, id, now),
        }
    }
}

pub fn counts(job: &Job) -> job_status::Counts {
    let mut counts = job.tasks.announced_counts();
    let running = job.live.roster.running_and_ready().0.min(counts.pending);
    (counts.running, counts.pending) = (counts.running + running, counts.pending - running);
    if job.announced {
        counts.killed += std::mem::take(&mut counts.pending);
    }
    counts
}

pub fn role_statuses(job: &Job) -> Vec<job_status::Role> {
    let (roles, roster) = (job.spec().roles.iter().zip(&job.roles), &job.live.roster);
    let statuses = roles.map(|(role, facts)| job_status::Role {
        name: role.name.clone(),
        number: role.number,
        kind: role.kind,
        tasks: facts.tasks,
        ready: roster.ready_in(role.number),
        standbys: role.standbys,
        size: role.size,
        outdated: facts.revision.map_or(0, |current| roster.outdated_in(role.number, current)),
    });
    statuses.collect()
}

pub fn metrics(job: &Job) -> job_status::Metrics {
    let (tasks, standbys, live) = (job.tasks.counts(), job.tasks.standby_counts(), &job.live);
    let unfinished = if job.is_ending() { 0 } else { tasks.pending + standbys.pending };
    let running = live.roster.running().len() as u32;
    let roles = job.spec().roles.iter().zip(&job.roles);
    job_status::Metrics {
        counters: Some(job.progress.counters.as_deref().copied().unwrap_or_default()),
        container_count: roles.map(|(role, facts)| facts.tasks * (1 + role.standbys)).sum(),
        running_containers: running,
        needed_containers: unfinished.saturating_sub(running),
        completed_containers: job.tasks.announced_counts().succeeded + standbys.succeeded,
        allocated_containers_in_buffer: (live.unsettled.len() + live.roster.held.len()) as u32,
    }
}

/// Whether a task is, or has ever been, within the job's spec.
fn has_had(job: &Job, task: TaskId) -> bool {
    job.spec().role(task.role()).is_some_and(|role| task.index() < role.tasks && task.copy() <= role.standbys)
        || job.has_dropped(task)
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

fn task_state(job: &Job, task: u32) -> TaskState {
    match job.tasks.final_state(task) {
        Some(_) if job.tasks.is_unannounced(task) => TaskState::Running,
        Some(state) => state,
        None if job.announced => TaskState::Killed,
        None if job.live.roster.running().contains_key(&task) => TaskState::Running,
        None => TaskState::Pending,
    }
}

/// "1 task", or "2 tasks".
pub fn count(number: usize, what: &str) -> String {
    format!("{number} {what}{}", if number == 1 { "" } else { "s" })
}
