//! What masters and clients ask of containers.

use std::sync::Arc;

use heddle_protocol::{
    ContainerId, JobId, Time,
    spec::Invalid,
    wire::{
        ContainerReport, ContainerState as State, ContainerStatus, Exit, ExitReason, Grant, Hold, Revision,
        StateClaim, claims, control_request::Action,
    },
};

use super::{
    Core, Stale, Timer,
    container::{Container, Presence},
    lifecycle::{Event, Lifecycle, Version},
};
use crate::{
    plan::{Attachment, Context, Plan, Surroundings},
    records::ContainerRecord,
};

/// A task to start, under a grant that is genuine.
pub struct NewTask {
    pub grant: Grant,
    pub task: u32,
    pub input: Option<Vec<u8>>,
    pub hold: bool,
    pub state: Option<StateClaim>,
}

/// Why a request about a container is refused.
#[derive(Debug, thiserror::Error)]
pub enum Denial {
    #[error("the job has no container {0} on this node")]
    NoSuchContainer(ContainerId),
    #[error("this master has been replaced")]
    StaleMaster,
    #[error("that cannot be done while the container is {}", .0.as_str_name().trim_start_matches("CONTAINER_STATE_").replace('_', " ").to_lowercase())]
    WrongState(State),
    #[error("the state folder is in use")]
    StateInUse,
    #[error("{0}")]
    Impossible(&'static str),
    #[error(transparent)]
    Invalid(#[from] Invalid),
}

impl Core {
    /// Starts tasks, and says which were refused. Starting one that is already here does nothing.
    pub fn start_tasks(
        &mut self,
        context: Context,
        revision: Option<Revision>,
        tasks: Vec<NewTask>,
        now: Time,
    ) -> Vec<(ContainerId, Stale)> {
        self.now = now;
        let (version, context) = self.contexts.share(context);
        // If none starts, this is what drops the context again.
        self.save_soon();
        let refused = tasks.into_iter().filter_map(|NewTask { grant, task, input, hold, state }| {
            let (id, job) = (ContainerId(grant.container), JobId(grant.job));
            let started = self.start(grant, Version { revision, ..version.clone() }, |core| {
                core.containers.entry(id).and_modify(|container| {
                    (container.record.status.task, container.record.input) = (Some(task), input);
                    // Long before it has them, so that a resource manager that restarts keeps them for it.
                    container.set_detail(|details| &mut details.fixed_ports, context.launch.fixed_ports());
                });
                if hold {
                    core.set_hold(id, Hold::Fetching)
                } else {
                    core.assign_state(id, state)
                }
                // Now, so that the file is written while the folder is made.
                if context.peers {
                    core.want_peers(job);
                }
            });
            Some((id, started.err()?))
        });
        refused.collect()
    }

    /// `complete` fills in the rest of the new container, before anything is done for it.
    pub(super) fn start(
        &mut self,
        grant: Grant,
        current: Version,
        complete: impl FnOnce(&mut Self),
    ) -> Result<(), Stale> {
        let id = ContainerId(grant.container);
        if self.containers.contains_key(&id) {
            return Ok(());
        }
        if self.health.is_shutting_down {
            return Err(Stale::Shutdown);
        }
        self.fence.admit(&grant, self.now)?;
        let mut container = Container::new(ContainerRecord {
            status: ContainerStatus {
                container: id.0,
                job: grant.job,
                size: grant.size,
                ..ContainerStatus::default()
            },
            lifecycle: Lifecycle { current, ..Lifecycle::default() },
            user: grant.user.unwrap_or_default(),
            ..ContainerRecord::default()
        });
        let opportunistic = grant.opportunistic && !self.timers.is_set(Timer::Promotion(id));
        container.set_detail(|details| &mut details.opportunistic, opportunistic);
        container.set_detail(|details| &mut details.named, grant.named);
        container.replaces = Some(ContainerId(grant.replaces)).filter(|&replaced| self.is_live(replaced));
        container.taken_at = Some(self.now);
        self.admit(container);
        self.fence_masters(JobId(grant.job), grant.attempt);
        complete(self);
        self.tell(id, Event::Init);
        Ok(())
    }

    /// Acts for a master on one of its job's tasks.
    pub fn control(
        &mut self,
        master: &claims::Master,
        id: ContainerId,
        action: Option<Action>,
        now: Time,
    ) -> Result<ContainerReport, Denial> {
        self.now = now;
        let own = self.containers.get(&id).filter(|container| {
            container.record.status.job == master.job && container.record.status.task.is_some()
        });
        let lifecycle = &own.ok_or(Denial::NoSuchContainer(id))?.record.lifecycle;
        self.check_master(master)?;
        let state = lifecycle.state();
        match (action, state) {
            // What is already so, or on its way, need not be asked for again.
            (None, _)
            | (Some(Action::Pause(_)), State::Pausing | State::Paused)
            | (Some(Action::Resume(_)), State::Resuming | State::Running) => {}
            (Some(Action::Stop(_)), _) => {
                self.tell(id, Event::Kill(Exit::because(ExitReason::Killed, "its master stopped it")))
            }
            (Some(Action::Commit(_) | Action::Rollback(_)), _) if lifecycle.rollback.is_none() => {
                return Err(Denial::Impossible("the container has no upgrade that is not yet committed"));
            }
            (Some(Action::Pause(_)), _) => self.require(id, Event::Pause)?,
            (Some(Action::Resume(_)), _) => self.require(id, Event::Resume)?,
            (Some(Action::Restart(_)), _) => self.require(id, Event::Restart)?,
            (Some(Action::Commit(_)), _) => self.require(id, Event::Commit)?,
            (Some(Action::Rollback(_)), _) => self.require(id, Event::Rollback)?,
            (Some(Action::Reinitialize(upgrade)), _) => self.upgrade(id, upgrade)?,
            (Some(Action::CopyState(copy)), _) => self.copy_state(id, copy)?,
            (Some(Action::Proceed(proceed)), _) => self.proceed(id, proceed)?,
            (
                Some(Action::Localize(more)),
                State::Running | State::Pausing | State::Paused | State::Resuming,
            ) => {
                self.add_resources(id, more.resources)?;
            }
            (Some(Action::Localize(_)), _) => return Err(Denial::WrongState(state)),
        }
        let ContainerRecord { status, lifecycle, diagnostics, .. } = &self.containers[&id].record;
        Ok(ContainerReport {
            status: Some(status.clone()),
            state: lifecycle.state,
            can_roll_back: lifecycle.rollback.is_some(),
            diagnostics: diagnostics.clone(),
        })
    }

    pub fn check_master(&self, master: &claims::Master) -> Result<(), Denial> {
        let replaced =
            self.jobs.get(&JobId(master.job)).is_some_and(|job| master.attempt < job.least_attempt);
        if replaced { Err(Denial::StaleMaster) } else { Ok(()) }
    }

    /// What is needed to run another command in a task's container.
    pub fn plan_for_exec(&self, id: ContainerId) -> Result<(Box<Plan>, Surroundings), Denial> {
        match self.containers.get(&id).ok_or(Denial::NoSuchContainer(id))?.state() {
            _ if self.is_frozen(id) => {
                Err(Denial::Impossible("the task is frozen until its node's lease is renewed"))
            }
            _ if self.containers[&id].is_yielding() => Err(Denial::Impossible(
                "the task is opportunistic, and is frozen until its node has idle CPUs",
            )),
            State::Running | State::Reinitializing => Ok((self.current_plan(id)?.0, self.around.clone())),
            state => Err(Denial::WrongState(state)),
        }
    }

    /// Lets an interactive task start, with a client's streams.
    pub fn attach(&mut self, id: ContainerId, attachment: Attachment, now: Time) -> Result<(), Denial> {
        self.now = now;
        let interactive = self.current_plan(id)?.1.launch.interactive;
        let unlaunched = |container: &&mut Box<Container>| {
            container.process != Presence::Launched && container.attachment.is_none()
        };
        let container = self.containers.get_mut(&id).filter(|_| interactive).filter(unlaunched);
        container.ok_or(Denial::Impossible("the task is not waiting for a client"))?.attachment =
            Some(attachment.into());
        self.try_launch(id);
        Ok(())
    }

    /// From now on, obeys none of a job's masters from before this attempt. A later resource manager may take
    /// that back, since its predecessor can have crashed before the attempt was stored.
    pub(super) fn fence_masters(&mut self, job: JobId, attempt: u32) {
        if let Some(job) = self.jobs.get_mut(&job) {
            (job.fenced_in, job.least_attempt) =
                (job.fenced_in, job.least_attempt).max((self.epoch, attempt));
        }
    }

    pub(super) fn require(&mut self, id: ContainerId, event: Event) -> Result<(), Denial> {
        self.step(id, event).map_err(|_| Denial::WrongState(self.containers[&id].state()))
    }

    pub(super) fn current_plan(&self, id: ContainerId) -> Result<(Box<Plan>, Arc<Context>), Denial> {
        let container =
            self.containers.get(&id).filter(|_| self.is_live(id)).ok_or(Denial::NoSuchContainer(id))?;
        let version = &container.record.lifecycle.current;
        let planned = self.plan(id, version, false).zip(self.contexts.get(version).cloned());
        planned.ok_or(Denial::Impossible("the container's command was lost in a crash of its node's daemons"))
    }
}
