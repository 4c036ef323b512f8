//! Refusing at once the restarts and moves that can be seen to be impossible.

use heddle_protocol::{
    TaskId,
    spec::check_name,
    wire::{
        Action, ExitReason, JobKind, Role, TaskState,
        action::{Kind, Subject},
    },
};

use super::{Core, actions::describe, admission::claim_of, diagnostics::start_empty_hint, jobs::Job};
use crate::{
    refusal::{Refusal, ensure},
    scheduler::{Group, Need, NodeId, Obstacle, Rules},
};

impl Job {
    fn has_succeeded_in(&self, role: u32) -> bool {
        let is_all = |role: &Role| self.tasks.settled_well(role).next() == Some(0..role.tasks);
        self.spec().role(role).is_some_and(|role| role.kind() == JobKind::Batch && is_all(role))
    }
}

impl Core {
    /// The action as its master is to see it.
    pub(super) fn vet_action(&self, job: &Job, mut action: Action) -> Result<Action, Refusal> {
        let bad = |what, problem: &str| Refusal::BadRequest { what, problem: problem.into() };
        match Kind::try_from(action.kind) {
            Ok(Kind::Move) => check_name(&action.node).map_err(|problem| bad("a node's name", &problem))?,
            Ok(_) => action.node.clear(),
            Err(_) => return Err(bad("the action", "is of a kind that this resource manager does not know")),
        }
        let task = match action.subject {
            Some(Subject::Task(task)) => Some((TaskId(task), job.require_task(TaskId(task))?)),
            _ if action.kind() != Kind::Restart => return Err(bad("a move", "needs a task")),
            Some(Subject::Role(role)) => job.require_role(role).map(|_| None)?,
            None => None,
        };
        let what = describe(job, &action);
        let checked = job
            .check_no_schedule()
            .and_then(|()| job.check_built_in_master())
            .and_then(|()| job.check_not_paused())
            .and_then(|()| ensure(!job.is_interactive(), "the job is interactive"))
            .and_then(|()| match (task, action.subject) {
                (Some((task, role)), _) => self.vet_or_keep_at_home(job, role, task, &mut action),
                (None, Some(Subject::Role(role))) => {
                    ensure(!job.has_succeeded_in(role), "every task of it has succeeded")
                }
                (None, _) => Ok(()),
            });
        checked.map(|()| action).map_err(|why| Refusal::Cannot { what, why })
    }

    /// A task whose state has vanished can give that up on its own node, if it has nowhere else to go.
    fn vet_or_keep_at_home(
        &self,
        job: &Job,
        role: &Role,
        task: TaskId,
        action: &mut Action,
    ) -> Result<(), String> {
        self.vet_for_task(job, role, task, action).or_else(|why| {
            let last_exit = job.tasks.details(task.0).and_then(|record| record.exit.as_ref());
            let has_vanished = last_exit.is_some_and(|exit| exit.reason() == ExitReason::StateMissing)
                && job.live.roster.alive(task.0).is_none();
            let stays = has_vanished && action.force && action.kind() == Kind::MoveAnywhere;
            let home = self.home_of(job, task).filter(|_| stays).ok_or(why)?;
            (action.kind, action.node) = (Kind::Move.into(), self.nodes[home.0].name().to_owned());
            self.vet_for_task(job, role, task, action)
        })
    }

    fn vet_for_task(&self, job: &Job, role: &Role, task: TaskId, action: &Action) -> Result<(), String> {
        ensure(job.tasks.final_state(task.0) != Some(TaskState::Succeeded), "it has succeeded")?;
        let (here, destination) = (self.place_of(job, task), self.node_names.get(&action.node).copied());
        // The master is still told of a move: an earlier action may take the task away first.
        let kind = if destination.is_some() && destination == here { Kind::Restart } else { action.kind() };
        if kind != Kind::Restart {
            ensure(role.kind() != JobKind::System, "a system task belongs to its node")?;
            ensure(
                role.nodes.is_empty(),
                "it is pinned to its node\nhint: change `nodes`, and `heddle apply`",
            )?;
        }

        let others = (0..=role.standbys).map(|copy| task.with_copy(copy)).filter(|&other| other != task);
        let has_standby =
            !task.is_standby() && others.clone().any(|other| job.live.roster.alive(other.0).is_some());
        let mut apart_from: Vec<_> = others.filter_map(|other| self.place_of(job, other)).collect();
        apart_from.sort();
        apart_from.dedup();
        let group = Group { job: job.id, role: role.number };
        let max_per_node = (role.max_per_node > 0).then_some((group, role.max_per_node));
        let rules = Rules { apart_from, max_per_node, ..Rules::with_labels(&role.labels) };
        let need = Need { user: job.user(), claim: &claim_of(role), rules: &rules };

        let to_standby = match kind {
            Kind::Restart => false,
            Kind::MoveToStandby => {
                ensure(!task.is_standby(), "it is a standby itself")?;
                ensure(role.standbys > 0, "it has none\nhint: add `standbys = 1`, and `heddle apply`")?;
                true
            }
            Kind::MoveAnywhere => {
                let mut elsewhere = self.node_names.values().filter(|&&node| Some(node) != here);
                let capacity = self.scheduler.capacity();
                let possible =
                    has_standby || elsewhere.any(|&node| capacity.lasting_obstacle(node, need).is_none());
                ensure(possible, "no other node could take it\nhint: `heddle nodes` shows what there is")?;
                has_standby
            }
            Kind::Move => {
                let node =
                    destination.ok_or("there is no such node\nhint: `heddle nodes` shows what there is")?;
                // There it takes the place of its standby.
                let failover = !task.is_standby() && rules.apart_from.contains(&node);
                let relaxed = Rules::with_labels(&role.labels);
                self.vet_destination(node, if failover { Need { rules: &relaxed, ..need } } else { need })?;
                failover
            }
        };
        match self.home_of(job, task).map(|home| &self.nodes[home.0]) {
            Some(home) if !home.is_connected() && !action.force && !to_standby => {
                let trouble = if home.record.lost { Obstacle::Lost } else { Obstacle::Closed };
                Err(format!(
                    "its state is on {}, which {trouble}\n{}",
                    home.name(),
                    start_empty_hint(job, task)
                ))
            }
            _ => Ok(()),
        }
    }

    fn vet_destination(&self, node: NodeId, need: Need<'_>) -> Result<(), String> {
        match self.scheduler.capacity().obstacle(node, need, None) {
            // The move may wait for room.
            None
            | Some(Obstacle::Full(_) | Obstacle::Reserved(_) | Obstacle::NamedTaken | Obstacle::PortsTaken) => {
                Ok(())
            }
            Some(obstacle) => Err(format!("{} {}", self.nodes[node.0].name(), self.explain(node, obstacle))),
        }
    }

    /// The node of a task's container or, if it has none, of its state.
    fn place_of(&self, job: &Job, task: TaskId) -> Option<NodeId> {
        let container = job.live.roster.container_of(task.0).and_then(|id| self.containers.get(&id));
        let home = || self.home_of(job, task).filter(|node| !self.nodes[node.0].record.lost);
        container.map(|container| container.node).or_else(home)
    }
}
