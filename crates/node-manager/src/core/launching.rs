//! Takes a queued container through all that it needs, and has the keeper start it.
//!
//! Every container gets its needs in the same order, so no two can wait for each other.

use std::{fmt, time::Duration};

use heddle_protocol::{
    ContainerId, JobId,
    wire::{ContainerDetails, Exit, ExitReason},
};

use super::{
    Core, Effect, Timer,
    container::Presence,
    containers::limits,
    lifecycle::{Event, Version},
};
use crate::{
    keeper::protocol::{Command, Launch, Recipe, Streams},
    plan::{Context, Prepared},
    state::StateKey,
};

/// Starting the next spare master at once would compete for CPU with the job that took the last.
const SPARE_DELAY: Duration = Duration::from_millis(20);
/// Nothing tells us when another program lets go of a port.
const RESERVE_RETRY: Duration = Duration::from_millis(250);
const ATTACH_PATIENCE: Duration = Duration::from_secs(60);

/// What a container can be queued for. Whatever provides it wakes those that wait.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// The end of the container whose room it takes.
    End(ContainerId),
    Room,
    /// It has room, and is yielding its CPUs.
    Thaw,
    State(Box<StateKey>),
    Devices,
    Peers(JobId),
    Lease,
}

/// Completes "it waits for …".
impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::End(replaced) => write!(f, "container {replaced} to end"),
            Self::Room => f.write_str("opportunistic containers to stop"),
            Self::Thaw => f.write_str("idle CPUs"),
            Self::State(_) => f.write_str("its state folder, which is in use"),
            Self::Devices => f.write_str("a port or a GPU"),
            Self::Peers(_) => f.write_str("its list of peers"),
            Self::Lease => f.write_str("its node's lease"),
        }
    }
}

impl Core {
    /// Launches a queued container, or sets going the next thing that it lacks.
    pub(super) fn try_launch(&mut self, id: ContainerId) {
        let Some(container) =
            self.containers.get_mut(&id).filter(|container| container.process == Presence::Queued)
        else {
            return;
        };
        let version = container.record.lifecycle.current.clone();
        if container.prepared.as_ref().is_none_or(|(folder, _)| *folder != version.folder) {
            container.process = Presence::Preparing;
            return self.localize(id, &version, false);
        }
        self.stop_waiting(id);
        let has_all = match self.contexts.get(&version).cloned() {
            Some(context) => {
                self.secure_release(id)
                    && self.secure_succession(id)
                    && self.secure_room(id)
                    && self.secure_state(id)
                    && self.secure_devices(id, &context)
                    && self.secure_client(id, &context)
                    && (!context.peers || self.secure_peers(id))
                    && self.secure_lease(id)
            }
            None => self.secure_room(id),
        };
        if has_all {
            self.set_waiting(id, String::new());
            self.launch(id, &version);
        }
    }

    fn secure_succession(&mut self, id: ContainerId) -> bool {
        let replaced = self.containers[&id].replaces.filter(|&replaced| self.is_live(replaced));
        replaced.inspect(|&replaced| self.wait_for(id, Need::End(replaced))).is_none()
    }

    fn secure_devices(&mut self, id: ContainerId, context: &Context) -> bool {
        let Some(container) = self.containers.get_mut(&id) else { return false };
        let gpus = container.record.status.size.unwrap_or_default().gpus;
        let lacks = container.lacks_devices(context);
        if lacks {
            container.process = Presence::Reserving;
            self.effects.push(Effect::Reserve { container: id, ports: context.launch.ports.clone(), gpus });
        }
        !lacks
    }

    pub(super) fn on_reserved(&mut self, id: ContainerId, reserved: Result<ContainerDetails, String>) {
        if !self.requeue(id) {
            return;
        }
        match reserved {
            Ok(ContainerDetails { ports, gpus, .. }) => {
                // They are reported with its pid.
                self.containers.entry(id).and_modify(|container| {
                    container.set_detail(|details| &mut details.ports, ports);
                    container.set_detail(|details| &mut details.gpus, gpus);
                });
                self.try_launch(id);
            }
            Err(lack) => {
                self.timers.set(Timer::Reserve(id), self.now + RESERVE_RETRY);
                self.enlist(id, Need::Devices);
                self.set_waiting(id, lack);
                self.on_devices_refused(id);
            }
        }
    }

    /// Takes a container back from having something reserved. Says whether it still wants that.
    pub(super) fn requeue(&mut self, id: ContainerId) -> bool {
        let container =
            self.containers.get_mut(&id).filter(|container| container.process == Presence::Reserving);
        container.map(|container| container.process = Presence::Queued).is_some()
    }

    fn secure_client(&mut self, id: ContainerId, Context { launch, .. }: &Context) -> bool {
        let lacks = launch.interactive && self.containers[&id].attachment.is_none();
        if lacks {
            self.timers.set(Timer::Attach(id), self.now + ATTACH_PATIENCE);
            self.set_waiting(id, "its client to attach".into());
        }
        !lacks
    }

    pub(super) fn on_no_client(&mut self, id: ContainerId) {
        self.tell(id, Event::Kill(Exit::because(ExitReason::LaunchFailed, "no client attached to it")));
    }

    fn launch(&mut self, id: ContainerId, version: &Version) {
        let (Some(plan), Some(label)) = (self.plan(id, version, false), self.label(id)) else { return };
        let Some(container) = self.containers.get_mut(&id) else { return };
        let (recipe, limits) = match (container.prepared.take().map(|(_, prepared)| *prepared), &plan.context)
        {
            (Some(Prepared::Task(site)), Some(context)) => {
                let attachment = container.attachment.take().map(|attachment| *attachment);
                let process = plan.process(context, &site, &self.around, attachment);
                self.effects.extend((process.streams() != Streams::Logs).then_some(Effect::PassStreams(id)));
                container.arm_checks(&plan, &site, &self.around);
                (Recipe::Spawn(process), Some(limits(&container.record, self.around.process_limit)))
            }
            (Some(Prepared::Master(handover)), _) => {
                self.timers.set(Timer::Spare, self.now + SPARE_DELAY);
                (Recipe::UseSpare(handover), None)
            }
            _ => return,
        };
        container.process = Presence::Launched;
        let needs_lease = container.needs_lease_to_start();
        self.share_lease();
        self.timers.cancel(Timer::Attach(id));
        self.timers.cancel(Timer::Queue(id));
        self.effects.push(Effect::Keeper(Command::Launch(Launch {
            label,
            limits,
            recipe: Some(recipe),
            needs_lease,
        })));
    }

    /// Queues a container, and shows what for.
    pub(super) fn wait_for(&mut self, id: ContainerId, need: Need) {
        self.set_waiting(id, need.to_string());
        self.enlist(id, need);
    }

    pub(super) fn enlist(&mut self, id: ContainerId, need: Need) {
        self.waiting.entry(need.clone()).or_default().insert(id);
        self.containers.entry(id).and_modify(|container| container.need = Some(need));
    }

    pub(super) fn stop_waiting(&mut self, id: ContainerId) {
        let Some(need) = self.containers.get_mut(&id).and_then(|container| container.need.take()) else {
            return;
        };
        self.timers.cancel(Timer::Reserve(id));
        if self.waiting.get_mut(&need).is_some_and(|waiting| waiting.remove(&id) && waiting.is_empty()) {
            self.waiting.remove(&need);
        }
    }

    /// Lets those that wait for something try again, oldest first.
    pub(super) fn wake(&mut self, need: &Need) {
        self.waiting.remove(need).into_iter().flatten().for_each(|id| self.try_launch(id));
    }

    pub(super) fn set_waiting(&mut self, id: ContainerId, lack: String) {
        self.set_detail(id, |details| &mut details.waiting, lack);
    }
}
