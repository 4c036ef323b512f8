//! Carries out what a container's lifecycle asks for, and tells it what came of that.

use std::{mem, time::Duration};

use heddle_protocol::{
    ContainerId, JobId, Time,
    wire::{ContainerState as State, ContainerStatus, Exit, ExitReason},
};

use super::{
    Core, Effect, Job, Timer,
    checks::Checking,
    container::{Container, Detail, Presence},
    health::FAULT_MEMORY,
    launching::Need,
    lifecycle::{self, Event, Ignored},
};
use crate::{
    keeper::protocol::{Command, Limits},
    records::ContainerRecord,
};

/// Any earlier folder that is still there goes when its container ends.
const DISCARDS_REMEMBERED: usize = 4;

/// A batch job is often without a container here for a moment, and has not left.
const JOB_LINGER: Duration = Duration::from_secs(1);
/// Jobs leave in steps of this, so that many share a turn and the clearing up.
const LEAVING_STEP: Duration = Duration::from_millis(100);
const DIAGNOSTICS_LIMIT: usize = 10_000;

impl Core {
    /// Takes a container in. It may be one that ended before a restart.
    pub(super) fn admit(&mut self, mut container: Box<Container>) {
        let ContainerRecord { status, user, lifecycle, .. } = &container.record;
        let (id, job) = (ContainerId(status.container), JobId(status.job));
        let entry = self.jobs.entry(job).or_insert_with(|| Job {
            user: user.clone(),
            containers: 0,
            least_attempt: 0,
            fenced_in: 0,
        });
        if lifecycle.state() != State::Done {
            entry.containers += 1;
            container.contexts =
                lifecycle.versions().filter_map(|version| self.contexts.get(version)).cloned().collect();
            self.room.count(&container);
        }
        self.containers.insert(id, container);
        self.watch_for_idleness(job);
    }

    /// For an event whose being ignored needs no answer.
    pub(super) fn tell(&mut self, id: ContainerId, event: Event) {
        let _ = self.step(id, event);
    }

    pub(super) fn step(&mut self, id: ContainerId, event: Event) -> Result<(), Ignored> {
        let container = self.containers.get_mut(&id).ok_or(Ignored)?;
        let before = container.state();
        let effects = container.record.lifecycle.step(event)?;
        container.record.revision += 1;
        self.on_transition(id, before);
        effects.into_iter().for_each(|effect| self.carry_out(id, effect));
        Ok(())
    }

    /// Keeps in step what follows from a container's state.
    fn on_transition(&mut self, id: ContainerId, before: State) {
        let Some(container) = self.containers.get_mut(&id) else { return };
        let ContainerRecord { status, lifecycle, .. } = &mut container.record;
        let (state, swapping) = (lifecycle.state(), lifecycle.swap.is_some());
        // The old process's end is being reported in this same turn.
        status.revision = lifecycle.current.revision;
        if !swapping && container.upgrade().is_some_and(|upgrade| upgrade.failure.is_empty()) {
            self.set_detail(id, |details| &mut details.upgrade, None);
        }
        if matches!(state, State::Killing | State::ExitedWithSuccess | State::ExitedWithFailure) {
            // Stopping a process thaws it.
            self.set_yielding(id, false);
            self.room.unsettled = true;
        }
        self.follow_process(id);
        // A start or an end can be read off the keeper's own account. Nothing else can.
        let evident = matches!(
            (before, state),
            (State::New | State::Localizing, _)
                | (State::Scheduled, State::Running)
                | (_, State::ExitedWithSuccess | State::ExitedWithFailure | State::Killed | State::Done)
        );
        if !evident {
            self.relabel(id);
        }
    }

    /// Sets one of a container's details, and reports any change.
    pub(super) fn set_detail<T: Default + PartialEq>(
        &mut self,
        id: ContainerId,
        detail: Detail<T>,
        value: T,
    ) -> bool {
        let changed =
            self.containers.get_mut(&id).is_some_and(|container| container.set_detail(detail, value));
        if changed {
            self.note_change(id);
        }
        changed
    }

    pub(super) fn carry_out(&mut self, id: ContainerId, effect: lifecycle::Effect) {
        let frozen = self.is_frozen(id);
        let Some(container) = self.containers.get_mut(&id) else { return };
        match effect {
            lifecycle::Effect::Localize(version) => self.localize(id, &version, true),
            lifecycle::Effect::Launch => {
                container.process = Presence::Queued;
                self.reset_checks(id);
                self.try_launch(id);
            }
            lifecycle::Effect::WaitToRelaunch(interval) => {
                self.timers.set(Timer::Relaunch(id), self.now + interval)
            }
            // To hear SIGTERM it would have to run.
            lifecycle::Effect::Stop if frozen => self.effects.push(Effect::Keeper(Command::Kill(id.0))),
            lifecycle::Effect::Stop if container.process == Presence::Launched => {
                let grace = Duration::from_millis(container.record.lifecycle.current.stop_grace_ms);
                self.effects.push(Effect::Keeper(Command::Terminate(id.0)));
                if !self.timers.is_set(Timer::Grace(id)) {
                    self.timers.set(Timer::Grace(id), self.now + grace);
                }
                self.cut_grace(id, grace);
            }
            lifecycle::Effect::Stop => self.tell(id, Event::Died(Exit::default())),
            lifecycle::Effect::ForceKill => self.effects.push(Effect::Keeper(Command::Kill(id.0))),
            lifecycle::Effect::Freeze => self.effects.push(Effect::Keeper(Command::Pause(id.0))),
            // It is no longer paused, and is thawed when there is room.
            lifecycle::Effect::Thaw if container.is_yielding() => self.tell(id, Event::Resumed),
            // That is done when the lease is renewed.
            lifecycle::Effect::Thaw if frozen => {}
            lifecycle::Effect::Thaw => self.effects.push(Effect::Keeper(Command::Resume(id.0))),
            lifecycle::Effect::Note(line) => self.note(id, &line),
            lifecycle::Effect::FreeFolder(folder) => {
                container.record.discarded.insert(0, folder);
                container.record.discarded.truncate(DISCARDS_REMEMBERED);
                let versions = container.record.lifecycle.versions();
                container.contexts =
                    versions.filter_map(|version| self.contexts.get(version)).cloned().collect();
                self.effects.push(Effect::FreeFolder(id, folder));
            }
            // Deleting goes on in the background, so that a large folder delays no replacement.
            lifecycle::Effect::Free => {
                let ContainerRecord { status, lifecycle, last_folder, .. } = &container.record;
                let status = ContainerStatus { exit: lifecycle.exit.clone(), ..status.clone() };
                self.effects.push(Effect::Free(status, *last_folder));
                self.tell(id, Event::Cleaned);
            }
            lifecycle::Effect::Finish => self.finish(id),
        }
    }

    fn finish(&mut self, id: ContainerId) {
        let Some(container) = self.containers.get_mut(&id) else { return };
        (container.contexts, container.token, container.prepared, container.process) =
            (Vec::new(), None, None, Presence::Absent);
        container.set_detail(|details| &mut details.waiting, String::new());
        self.room.uncount(container);
        let had_devices = container.has_devices();
        let ContainerRecord { status, lifecycle, last_pid, .. } = &mut container.record;
        // Its master takes no pid to mean that it never ran.
        status.pid = mem::take(last_pid);
        let exit = status.exit.insert(lifecycle.exit.take().unwrap_or_default());
        if exit.reason() == ExitReason::NodeFault {
            self.health.note_fault(&exit.message);
            self.timers.set(Timer::Faults, self.now + FAULT_MEMORY);
            self.effects.push(Effect::Probe);
        }
        if status.task.is_none() && self.timers.is_set(Timer::Spare) {
            self.timers.set(Timer::Spare, self.now);
        }
        let job = JobId(status.job);
        self.effects.push(container.audit(self.contexts.get(&container.record.lifecycle.current), None));
        container.checking = Checking::None;
        for timer in [Timer::Grace, Timer::Cutoff, Timer::Queue, Timer::Relaunch, Timer::Attach] {
            self.timers.cancel(timer(id));
        }
        self.note_change(id);
        self.leave(job);
        self.stop_waiting(id);
        self.release_state(id);
        self.wake(&Need::End(id));
        if had_devices {
            self.wake(&Need::Devices);
        }
    }

    /// One of a job's containers has ended.
    pub(super) fn leave(&mut self, job: JobId) {
        self.jobs.entry(job).and_modify(|job| job.containers -= 1);
        self.watch_for_idleness(job);
    }

    /// Comes before a stop, since the next node manager will not know that they were here.
    pub fn dismiss_idle_jobs(&mut self) {
        let idle = self.jobs.iter().filter(|(_, job)| job.containers == 0).map(|(&id, _)| id);
        Vec::from_iter(idle).into_iter().for_each(|job| self.dismiss(job));
    }

    pub(super) fn dismiss(&mut self, job: JobId) {
        self.effects.extend(self.jobs.remove(&job).map(|left| Effect::JobLeft(job, left.user)));
        self.retire_peers(job);
    }

    fn watch_for_idleness(&mut self, job: JobId) {
        match self.jobs.get(&job) {
            Some(Job { containers: 0, .. }) => {
                let Time(due) = self.now + JOB_LINGER;
                self.timers.set(Timer::JobIdle(job), Time(due - due % LEAVING_STEP.as_micros() as u64))
            }
            _ => self.timers.cancel(Timer::JobIdle(job)),
        }
    }

    /// Adds a line to a container's diagnostics, of which only the newest are kept.
    pub(super) fn note(&mut self, id: ContainerId, line: &str) {
        let Some(container) = self.containers.get_mut(&id) else { return };
        let time = jiff::Timestamp::from_microsecond(self.now.0.cast_signed()).unwrap_or_default();
        let diagnostics = &mut container.record.diagnostics;
        diagnostics.push_str(&format!("[{}] {line}\n", time.strftime("%F %T%.3f")));
        diagnostics
            .drain(..diagnostics.ceil_char_boundary(diagnostics.len().saturating_sub(DIAGNOSTICS_LIMIT)));
        container.record.revision += 1;
        self.save_later(id);
    }
}

pub fn limits(record: &ContainerRecord, processes: u32) -> Limits {
    let size = record.status.size.unwrap_or_default();
    let memory_bytes = record.lifecycle.current.limit_memory.then_some(size.memory_bytes);
    let opportunistic = record.status.details.as_ref().is_some_and(|details| details.opportunistic);
    Limits { job: record.status.job, memory_bytes, millicpus: size.millicpus, processes, opportunistic }
}
