//! Saying why a job waits.

use heddle_protocol::{
    Resources, TaskId,
    spec::MAIN_ROLE,
    units::plural,
    wire::{JobKind, JobState, Role, TaskState},
};

use super::{Core, admission::task_of, asks::EXIT_LIMIT, homes::in_role, jobs::Job};
use crate::scheduler::{Ask, AskId, Hindrance, NodeId, Obstacle, Purpose, Shortfall};

/// How a command names a task.
pub fn flags_for(job: &Job, task: TaskId) -> String {
    let role = job.spec().role(task.role()).filter(|role| role.name != MAIN_ROLE);
    let role = role.map(|role| format!("{}/", role.name)).unwrap_or_default();
    let standby = if task.is_standby() { format!(" --standby {}", task.copy()) } else { String::new() };
    format!("--task {role}{}{standby}", task.index())
}

/// How to run a task without the state that it cannot reach.
pub fn start_empty_hint(job: &Job, task: TaskId) -> String {
    let command = format!("heddle move {} {} --to any --force", job.spec().name, flags_for(job, task));
    format!("hint: `{command}` starts it elsewhere, without its state")
}

impl Core {
    pub(super) fn diagnostics(&self, job: &Job) -> String {
        if let Some(outcome) = &job.progress.outcome {
            return outcome.diagnostics.clone();
        }
        if let Some((cause, _)) = self.why_held(job) {
            return cause;
        }
        (self.troubles_before_asks(job).next())
            .or_else(|| self.unmet_ask(job))
            .or_else(|| self.queued_task(job))
            .or_else(|| self.unreported_nodes(job))
            .or_else(|| last_failure(job))
            .or_else(|| self.unready_task(job))
            .unwrap_or_default()
    }

    /// What keeps a job's asks from even being tried.
    pub(super) fn troubles_before_asks(&self, job: &Job) -> impl Iterator<Item = String> {
        let stranger = job.session().and_then(|session| session.asks.awaiting_node()).map(|ask| {
            let hint = "hint: `heddle nodes` shows the nodes that there are";
            format!("{} waits for {}, which has not joined\n{hint}", a_task(job, ask.role), ask.node)
        });
        unacknowledged_exits(job).into_iter().chain(stranger).chain(self.unregistered_master(job))
    }

    /// What keeps tasks that have been placed from being up.
    pub(super) fn troubles_after_asks(&self, job: &Job) -> impl Iterator<Item = String> {
        [self.queued_task(job), self.unreported_nodes(job), self.unready_task(job)].into_iter().flatten()
    }

    /// An obstacle, with what only the node can add.
    pub(super) fn explain(&self, node: NodeId, obstacle: Obstacle) -> String {
        let (order, node) = (self.drains.order_for(node), &self.nodes[node.0]);
        match obstacle {
            Obstacle::Drained | Obstacle::Lost if order.is_some_and(|order| order.decommissioned) => {
                "is decommissioned".into()
            }
            Obstacle::Drained => "is draining".into(),
            Obstacle::Closed if node.is_connected() && !node.problem.is_empty() => {
                format!("is unhealthy: {}", node.problem)
            }
            _ => obstacle.to_string(),
        }
    }

    fn unmet_ask(&self, job: &Job) -> Option<String> {
        let (id, ask) =
            self.scheduler.asks_of(job.id).next().filter(|(id, _)| id.purpose != Purpose::Promotion)?;
        if ask.only().is_none() && !ask.nature.gang && is_waiting_its_turn(job, ask.role) {
            return None;
        }
        Some(self.describe_hindrance(job, id, ask, &self.scheduler.hindrance(id, &self.tenants())?))
    }

    pub(super) fn describe_hindrance(
        &self,
        job: &Job,
        id: AskId,
        ask: &Ask,
        hindrance: &Hindrance,
    ) -> String {
        let (what, size) = match (id.purpose, hindrance) {
            (Purpose::Master, _) => ("its master".into(), ask.claim.size),
            (Purpose::Promotion, _) => (format!("to be promoted, {}", a_task(job, ask.role)), ask.claim.size),
            (_, Hindrance::Limit(quota)) if ask.nature.gang => ("its gang".into(), quota.wanted),
            _ => (a_task(job, ask.role), ask.claim.size),
        };
        let (tasks, together) = if ask.nature.gang { self.gang_size(job) } else { Default::default() };
        let trouble = match *hindrance {
            Hindrance::Limit(ref quota) => return format!("{what} needs {size}, but {quota}"),
            Hindrance::PartOfGang => return "its master has asked for only part of its gang".into(),
            Hindrance::Gang { free } if together.fits_in(free) => {
                format!("the cluster has {free} free, but not on nodes that can take them all")
            }
            Hindrance::Gang { free } => format!("the cluster has {free} free"),
            Hindrance::GangOverCluster(total) => {
                format!("the whole cluster has {total}\nhint: make the gang smaller, or add nodes")
            }
            Hindrance::GangOverNodes { role, most } => {
                let role = job.spec().role(role).filter(|role| role.name != MAIN_ROLE);
                let them = role.map_or("them".into(), |role| format!("those of role `{}`", role.name));
                let hint = "hint: add nodes, or change the tasks' size, `max_per_node` or numbered ports";
                format!("even empty, the nodes could hold only {most} of {them}\n{hint}")
            }
            Hindrance::Nodes(Shortfall::Busy(_)) if ask.rules().opportunistic => format!(
                "{what} needs {size}, but no node has that much idle, or can queue more opportunistic tasks"
            ),
            Hindrance::Nodes(ref shortfall) => format!("{what} needs {size}, but {shortfall}"),
            Hindrance::Node(node, obstacle) => self.describe_obstacle(job, ask, what, node, obstacle),
        };
        match tasks {
            0 => trouble,
            _ => format!("its gang of {} needs {together} at once; {trouble}", plural(tasks, "task")),
        }
    }

    /// How many tasks a job's gang is waiting with, and what they need together.
    fn gang_size(&self, job: &Job) -> (usize, Resources) {
        let asks = self.scheduler.asks_of(job.id).filter(|(_, ask)| ask.nature.gang);
        asks.fold(Default::default(), |(tasks, size), (_, ask)| {
            (tasks + ask.count as usize, size + ask.claim.size * ask.count)
        })
    }

    fn describe_obstacle(
        &self,
        job: &Job,
        ask: &Ask,
        what: String,
        node: NodeId,
        obstacle: Obstacle,
    ) -> String {
        let (name, trouble) = (self.nodes[node.0].name(), self.explain(node, obstacle));
        let role = job.spec().role(ask.role);
        let slots = role
            .and_then(|role| self.role_homes(job, role))
            .into_iter()
            .flat_map(|homes| homes.slots_on(node));
        let is_down =
            |task: &TaskId| job.tasks.is_unfinished(task.0) && job.live.roster.alive(task.0).is_none();
        let Some(task) = slots.map(|slot| in_role(ask.role, slot)).find(is_down) else {
            return format!("{what} needs {} on {name}, which {trouble}", ask.claim.size);
        };
        let waits =
            format!("{} waits for {name}, which has its state and {trouble}", job.spec().name_of(task));
        let may_leave = obstacle == Obstacle::Lost && role.is_some_and(|role| role.nodes.is_empty());
        if may_leave { format!("{waits}\n{}", start_empty_hint(job, task)) } else { waits }
    }

    fn queued_task(&self, job: &Job) -> Option<String> {
        let (&task, id) = job.live.roster.queued.first_key_value()?;
        let container = self.containers.get(id)?;
        let wanted = &container.details.as_ref().filter(|details| !details.waiting.is_empty())?.waiting;
        let node = self.nodes[container.node.0].name();
        Some(format!("{} waits on {node} for {wanted}", job.spec().name_of(TaskId(task))))
    }

    fn unreported_nodes(&self, job: &Job) -> Option<String> {
        (job.state() != JobState::Pending && !self.knows_all_of(job))
            .then(|| "waiting for nodes to report after a restart of the resource manager".into())
    }

    fn unready_task(&self, job: &Job) -> Option<String> {
        let (roster, task) = (&job.live.roster, *job.live.roster.unready().first()?);
        let (name, node) = (job.spec().name_of(TaskId(task)), self.nodes[roster.alive(task)?.node.0].name());
        Some(match roster.unready().len() - 1 {
            0 => format!("{name} on {node} is not passing its health check"),
            more => format!("{name} on {node}, and {more} more, are not passing their health checks"),
        })
    }
}

fn a_task(job: &Job, role: u32) -> String {
    format!("a {}", job.spec().role(role).map_or("task".into(), task_of))
}

/// A batch job that is making progress is expected to have tasks waiting. Services never make room for them.
fn is_waiting_its_turn(job: &Job, role: u32) -> bool {
    let (spec, is_batch) = (job.spec(), |role: &Role| role.kind() == JobKind::Batch);
    let is_working = |role: &Role| is_batch(role) && job.live.roster.ready_in(role.number) > 0;
    match spec.roles.iter().all(is_batch) {
        _ if spec.kind() != JobKind::Batch => false,
        true => !job.live.containers.is_empty(),
        false => spec.role(role).is_some_and(is_batch) && spec.roles.iter().any(is_working),
    }
}

fn unacknowledged_exits(job: &Job) -> Option<String> {
    let exits = job.live.exits.len();
    (exits >= EXIT_LIMIT)
        .then(|| format!("it gets no containers until its master acknowledges {exits} exits"))
}

pub fn last_failure(job: &Job) -> Option<String> {
    let record =
        job.tasks.last_failure().filter(|record| !job.live.roster.running().contains_key(&record.task))?;
    let sequel = if record.state() == TaskState::Pending { "; it will be started again" } else { "" };
    let mut description = record.describe(job.spec());
    // Before any hint.
    description.insert_str(description.find('\n').unwrap_or(description.len()), sequel);
    Some(description)
}
