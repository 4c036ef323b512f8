//! Which node a call for logs, state or a session is passed on to.

use heddle_protocol::{
    ContainerId, JobId, TaskId,
    wire::{
        LogRequest, NodeAccess, NodeLogRequest, Run, claims, log_request, node_log_request,
        session_input::Open,
    },
};

use crate::{
    core::{Core, jobs::Job},
    refusal::Refusal,
};

/// Where to read logs from.
#[derive(Debug)]
pub struct LogPlan {
    pub request: NodeLogRequest,
    pub nodes: Vec<String>,
    /// Whether all that will ever be written has been.
    pub complete: bool,
}

impl Core {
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
}

/// Whether a task is, or has ever been, within the job's spec.
fn has_had(job: &Job, task: TaskId) -> bool {
    job.spec().role(task.role()).is_some_and(|role| task.index() < role.tasks && task.copy() <= role.standbys)
        || job.has_dropped(task)
}
