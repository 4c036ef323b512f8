//! A container's process, as the keeper reports it: its start, its pauses, its time limit and its end.

use std::time::Duration;

use heddle_protocol::{
    ContainerId, Time,
    units::format_duration,
    wire::{ContainerState as State, Exit, ExitReason},
};

use super::{
    Core, Effect, Timer,
    container::{Container, Presence},
    launching::Need,
    lifecycle::Event,
};
use crate::keeper::protocol::{Command, Held};

impl Core {
    pub(super) fn on_keeper_report(&mut self, held: Held) {
        let id = ContainerId(held.container);
        let Some(container) = self.containers.get_mut(&id) else {
            return self.effects.extend(held.exit.map(|_| Effect::Keeper(Command::Release(id.0))));
        };
        if container.process != Presence::Launched {
            return;
        }
        if container.record.born != held.born {
            container.set_pid(held.pid);
            (container.record.born, container.record.paused_for, container.token) = (held.born, 0, None);
            if held.pid != 0 {
                let context = self.contexts.get(&container.record.lifecycle.current);
                let waited = container.taken_at.take().map(|taken_at| self.now.since(taken_at));
                self.effects.push(container.audit(context, waited));
                // The built-in master needs no folder, so its start says little about the node.
                if context.is_some() {
                    self.health.forget_faults();
                }
            }
            self.note_change(id);
        }
        if held.pid != 0 {
            self.tell(id, Event::Launched);
        }
        match held.exit {
            Some(exit) => self.on_exit(id, exit),
            None => self.tell(id, if held.paused { Event::Paused } else { Event::Resumed }),
        }
    }

    pub(super) fn on_exit(&mut self, id: ContainerId, exit: Exit) {
        let Some(container) = self.containers.get_mut(&id) else { return };
        container.set_pid(0);
        container.process = Presence::Absent;
        self.timers.cancel(Timer::Grace(id));
        self.note_change(id);
        self.tell(id, Event::ended(exit));
    }

    /// Keeps in step what follows from whether a container's process is running, or is held still.
    pub(super) fn follow_process(&mut self, id: ContainerId) {
        let (frozen, uptime) = (self.is_frozen(id), self.after_boot(self.now));
        let Some(container) = self.containers.get_mut(&id) else { return };
        let paused = matches!(container.state(), State::Paused | State::Resuming);
        let is_still = paused || frozen || container.is_yielding();
        let is_queued = !matches!(container.process, Presence::Launched | Presence::Absent);
        let record = &mut container.record;
        if is_still != record.paused_at.is_some() {
            record.paused_for += record.paused_at.map_or(0, |since| uptime.saturating_sub(since));
            record.paused_at = is_still.then_some(uptime);
        }
        self.set_detail(id, |details| &mut details.paused, paused);
        if !is_queued {
            self.set_waiting(id, if frozen { Need::Lease.to_string() } else { String::new() });
        }
        self.set_time_limit(id);
        self.tend_checks(id);
    }

    /// The clock runs only while the process does.
    pub(super) fn set_time_limit(&mut self, id: ContainerId) {
        let Some(Container { record, process, .. }) = self.containers.get(&id).map(|container| &**container)
        else {
            return;
        };
        let limit = Duration::from_millis(record.lifecycle.current.time_limit_ms);
        if limit.is_zero()
            || *process != Presence::Launched
            || record.status.pid == 0
            || record.paused_at.is_some()
            || record.lifecycle.exit.is_some()
        {
            return self.timers.cancel(Timer::TimeLimit(id));
        }
        self.timers.set(Timer::TimeLimit(id), Time(self.booted.0 + record.born + record.paused_for) + limit);
    }

    pub(super) fn on_time_limit(&mut self, id: ContainerId) {
        let Some(container) = self.containers.get(&id) else { return };
        let limit = format_duration(Duration::from_millis(container.record.lifecycle.current.time_limit_ms));
        self.tell(
            id,
            Event::Kill(Exit::because(
                ExitReason::TimeLimit,
                format!("it reached its time limit of {limit}"),
            )),
        );
    }
}
