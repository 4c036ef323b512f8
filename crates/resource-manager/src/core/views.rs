//! What clients are shown. Nothing here changes anything.

use std::{collections::BTreeSet, ops::Bound};

use heddle_protocol::{
    ContainerId, JobId, Time,
    wire::{
        JobKind, JobPage, JobState, JobStatus, ListJobsRequest, ListTasksRequest, LogRequest, NodeAccess,
        NodeLogRequest, NodePage, NodeState, NodeStatus, PAGE, Run, TaskPage, TaskState, TaskStatus, claims,
        job_status, log_request, node_log_request, session_input::Open,
    },
};

use super::{Core, jobs::Job, nodes::Link, users::name_of};
use crate::{
    refusal::Refusal,
    scheduler::{NodeId, Purpose},
};

/// The most items that one page looks at, so that a filter cannot hold up the core.
const SCAN_LIMIT: usize = 20 * PAGE;

/// What a job's watchers share.
#[derive(Clone, Debug)]
pub struct JobView {
    /// With diagnostics, which not every watcher may see.
    pub status: JobStatus,
    /// How many nodes may hold its tasks' logs.
    pub nodes: usize,
    /// Whether some of its tasks have yet to pause or to resume.
    pub pausing: bool,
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
        let (user, name) = reference.split_once('/').unwrap_or((name_of(caller), reference));
        let by_id = reference.parse().ok().filter(|id| self.jobs.contains_key(id));
        // A name is reused only once its job has finished, so an active job is always the latest.
        by_id
            .or_else(|| self.latest_job_named(user, name))
            .ok_or_else(|| Refusal::NoSuchJob(reference.to_owned()))
    }

    pub fn may_see_inside(&self, caller: &claims::Client, id: JobId) -> Result<bool, Refusal> {
        Ok(self.job(id)?.is_open_to(caller))
    }

    pub fn job_status(&self, caller: &claims::Client, id: JobId) -> Result<JobStatus, Refusal> {
        Ok(self.status_for(caller, self.job(id)?))
    }

    pub fn job_view(&self, id: JobId) -> Result<JobView, Refusal> {
        self.job(id).map(|job| JobView {
            status: self.status(job),
            nodes: job.ran_on.len(),
            pausing: !job.pausing.is_empty(),
        })
    }

    pub fn list_jobs(&self, caller: &claims::Client, request: &ListJobsRequest) -> JobPage {
        let (range, states) =
            (..=JobId(request.start.unwrap_or(u64::MAX)), BTreeSet::from_iter(request.states()));
        let only_active = !states.is_empty() && !states.iter().any(|state| state.is_final());
        let ids: &mut dyn Iterator<Item = &JobId> = match only_active {
            true => &mut self.active.range(range).rev(),
            false => &mut self.jobs.range(range).rev().map(|(id, _)| id),
        };
        let (jobs, next) = page(ids.map(|id| &self.jobs[id]), |job| {
            (states.is_empty() || states.contains(&job.state())).then(|| self.status_for(caller, job))
        });
        JobPage { jobs, next: next.map(|job| job.id.0) }
    }

    pub fn list_tasks(
        &self,
        caller: &claims::Client,
        request: &ListTasksRequest,
    ) -> Result<TaskPage, Refusal> {
        let (job, states) = (self.job(JobId(request.job))?, BTreeSet::from_iter(request.states()));
        let (mut tasks, next) = page(job.tasks.members_from(request.start), |&task| {
            (states.is_empty() || states.contains(&task_state(job, task)))
                .then(|| self.task_status(job, task))
        });
        if !job.is_open_to(caller) {
            for task in &mut tasks {
                task.input.clear();
                task.exit.iter_mut().for_each(|exit| exit.message.clear());
            }
        }
        Ok(TaskPage { tasks, next })
    }

    pub fn list_nodes(&self, start: &str) -> NodePage {
        let names = self.node_names.range::<str, _>((Bound::Included(start), Bound::Unbounded));
        let (nodes, next) = page(names, |&(_, &id)| Some(self.node_status(id)));
        NodePage { nodes, next: next.map(|(name, _)| name.clone()) }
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
            Some(log_request::Source::Master(_)) => {
                plan.request.source = Some(node_log_request::Source::Master(true));
                (
                    "the master".into(),
                    job.progress.master.iter().chain(&job.progress.previous_master).cloned().collect(),
                )
            }
            Some(log_request::Source::Task(task)) => {
                job.require_task(task)?;
                plan.request.source = Some(node_log_request::Source::Task(task));
                plan.complete |= job.tasks.final_state(task).is_some();
                (format!("task {task}"), self.runs_of(job, task))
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

    /// How to call a node, unless it is lost.
    pub fn route_to(&self, name: &str) -> Option<NodeAccess> {
        let node = self.node_names.get(name).map(|id| &self.nodes[id.0]).filter(|node| !node.record.lost)?;
        Some(node.access_for(claims::Holder::Manager(claims::Manager {})))
    }

    /// The container for a session with a task, and the name of its node. None while it is on its way there.
    pub fn session_target(
        &self,
        caller: &claims::Client,
        open: &Open,
    ) -> Result<Option<(ContainerId, String)>, Refusal> {
        let (job, task) = (self.job(JobId(open.job))?, open.task);
        // Not even for an admin: a command there can read the user's secrets.
        if job.user() != name_of(caller) {
            return Err(job.not_yours());
        }
        job.require_task(task)?;
        let attaching =
            open.argv.is_empty() && job.progress.outcome.is_none() && job.tasks.final_state(task).is_none();
        let container = if attaching { job.queued.get(&task) } else { None }
            .or(job.running.get(&task).map(|running| &running.container));
        match container.and_then(|id| Some((*id, self.containers.get(id)?))) {
            Some((id, container)) => Ok(Some((id, self.nodes[container.node.0].name().to_owned()))),
            None if attaching => Ok(None),
            None => Err(Refusal::NotRunning { job: job.id, task }),
        }
    }

    /// Whether an active job has had a task placed on the node with these claims.
    pub(super) fn is_placed_on(&self, job: &Job, claims: &claims::Node) -> bool {
        let node = self.node_names.get(&claims.name).filter(|node| job.ran_on.contains(node));
        !job.announced && node.is_some_and(|node| self.nodes[node.0].record.info.identity == claims.identity)
    }

    /// Whose package to send to a job's master, or to a node that the job has been placed on.
    pub fn package_owner(
        &self,
        id: JobId,
        digest: &str,
        node: Option<&claims::Node>,
    ) -> Result<String, Refusal> {
        let job = self.job(id)?;
        // A master may give a node a package that the job did not start with.
        let allowed = match node {
            Some(node) => self.is_placed_on(job, node),
            None => job.spec().packages().any(|package| package == digest),
        };
        if allowed { Ok(job.user().to_owned()) } else { Err(job.not_yours()) }
    }

    /// The packages, by user, of every job that is active or finished after `cutoff`.
    pub fn packages_in_use(&self, cutoff: Time) -> BTreeSet<(String, String)> {
        let jobs =
            self.jobs.values().filter(|job| job.progress.finished_at.is_none_or(|at| Time(at) > cutoff));
        jobs.flat_map(|job| job.spec().packages().map(|digest| (job.user().to_owned(), digest.to_owned())))
            .collect()
    }

    fn status_for(&self, caller: &claims::Client, job: &Job) -> JobStatus {
        let mut status = self.status(job);
        if !job.is_open_to(caller) {
            status.diagnostics.clear();
        }
        status
    }

    fn status(&self, job: &Job) -> JobStatus {
        let mut counts = job.tasks.counts();
        counts.running = (job.running.len() as u32).min(counts.pending);
        counts.pending -= counts.running;
        if job.announced {
            counts.killed += std::mem::take(&mut counts.pending);
        }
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
            counts: Some(counts),
            submitted_at: job.definition.submitted_at,
            finished_at: job.progress.finished_at.filter(|_| job.announced),
            exit_code: job.progress.exit_code,
            paused: job.progress.paused == Some(true) && job.progress.outcome.is_none(),
        }
    }

    fn diagnostics(&self, job: &Job) -> String {
        if let Some(outcome) = &job.progress.outcome {
            return outcome.diagnostics.clone();
        }
        // A batch job that is making progress is expected to have tasks waiting their turn.
        let stuck = job.containers.is_empty() || job.spec().kind() == JobKind::Service;
        if let Some((purpose, size, shortfall)) = self.scheduler.waiting(job.id).filter(|_| stuck) {
            let what = if purpose == Purpose::Master { "its master" } else { "a task" };
            return format!("{what} needs {size}, but {shortfall}");
        }
        if let Some((task, container)) =
            job.queued.first_key_value().and_then(|(task, id)| Some((task, self.containers.get(id)?)))
            && let Some(details) = container.details.as_ref().filter(|details| !details.waiting.is_empty())
        {
            return format!(
                "task {task} waits on {} for {}",
                self.nodes[container.node.0].name(),
                details.waiting
            );
        }
        if job.state() != JobState::Pending && !self.knows_all_of(job) {
            return "waiting for nodes to report after a restart of the resource manager".into();
        }
        match job.tasks.last_failure().filter(|record| !job.running.contains_key(&record.task)) {
            Some(record) if record.state() == TaskState::Pending => {
                format!("{record}; it will be started again")
            }
            Some(record) => record.to_string(),
            None => String::new(),
        }
    }

    fn task_status(&self, job: &Job, task: u32) -> TaskStatus {
        let (record, running) = (job.tasks.details(task), job.running.get(&task));
        let container = running.map(|running| running.container).or(job.queued.get(&task).copied());
        TaskStatus {
            task,
            container: container.map_or(0, |id| id.0),
            details: container.and_then(|id| self.containers.get(&id)?.details.clone()),
            usage: None,
            input: record.map(|record| record.input.clone()).unwrap_or_default(),
            state: task_state(job, task).into(),
            node: self.runs_of(job, task).into_iter().next().map(|run| run.node).unwrap_or_default(),
            pid: running.map_or(0, |running| running.pid),
            restarts: record.map_or(0, |record| record.restarts.saturating_add(running.is_some().into())),
            exit: record.and_then(|record| record.exit.clone()),
        }
    }

    /// A task's known containers, newest first.
    fn runs_of(&self, job: &Job, task: u32) -> Vec<Run> {
        let current = job.running.get(&task).map(|running| Run {
            container: running.container.0,
            node: self.nodes[running.node.0].name().to_owned(),
        });
        let ended =
            job.tasks.details(task).into_iter().flat_map(|record| record.last.iter().chain(&record.previous));
        current.into_iter().chain(ended.cloned()).collect()
    }

    fn node_status(&self, id: NodeId) -> NodeStatus {
        let node = &self.nodes[id.0];
        let info = node.record.info.clone();
        let state = match (node.record.lost, node.problem.is_empty()) {
            (true, _) => NodeState::Lost,
            (false, true) => NodeState::Running,
            (false, false) => NodeState::Unhealthy,
        };
        NodeStatus {
            name: info.name,
            state: state.into(),
            enforcement: info.enforcement,
            problem: node.problem.clone(),
            connected: matches!(node.link, Link::Ready(_)),
            address: info.address,
            capacity: info.capacity,
            used: Some(self.scheduler.used(id)),
            containers: node.containers.len() as u32,
            only_user: info.only_user,
        }
    }
}

fn task_state(job: &Job, task: u32) -> TaskState {
    match job.tasks.final_state(task) {
        Some(state) => state,
        None if job.announced => TaskState::Killed,
        None if job.running.contains_key(&task) => TaskState::Running,
        None => TaskState::Pending,
    }
}

/// Fills one page with the items that `show` accepts, and gives the item that the next page starts at.
fn page<I, T>(mut items: impl Iterator<Item = I>, show: impl Fn(&I) -> Option<T>) -> (Vec<T>, Option<I>) {
    let shown = items.by_ref().take(SCAN_LIMIT).filter_map(|item| show(&item)).take(PAGE).collect();
    (shown, items.next())
}
