//! Carries out what a container's lifecycle asks for, and tells it what came of that.

use std::{mem, sync::Arc, time::Duration};

use heddle_protocol::{
    ContainerId, JobId, Time,
    units::format_duration,
    wire::{ContainerDetails, ContainerState as State, ContainerStatus, Exit, ExitReason},
};
use prost::Message;

use super::{
    Core, Effect, Job, Timer,
    checks::Checking,
    health::FAULT_MEMORY,
    launching::Need,
    lifecycle::{self, Event, Ignored, Version},
};
use crate::{
    keeper::protocol::{Command, Held, Label, Limits},
    plan::{Attachment, Context, Plan, Prepared},
    records::ContainerRecord,
};

/// A batch job is often without a container here for a moment, and has not left.
const JOB_LINGER: Duration = Duration::from_secs(1);
/// Jobs leave in steps of this, so that many share a turn and the clearing up.
const LEAVING_STEP: Duration = Duration::from_millis(100);
const DIAGNOSTICS_LIMIT: usize = 10_000;

/// Picks out one field.
pub type Detail<T> = fn(&mut ContainerDetails) -> &mut T;

pub struct Container {
    pub record: ContainerRecord,
    /// Holds the contexts of its versions.
    pub contexts: Vec<Arc<Context>>,
    /// A master's credential, until it has started.
    pub token: Option<String>,
    /// The folder that the localizer last reported on, until the launch takes it.
    pub prepared: Option<(u32, Box<Prepared>)>,
    /// The container whose room it takes.
    pub replaces: Option<ContainerId>,
    /// What it is listed as waiting for.
    pub need: Option<Need>,
    /// Its state folder is in place.
    pub has_state: bool,
    pub checking: Checking,
    pub attachment: Option<Box<Attachment>>,
    pub process: Presence,
    /// Resources are being added to it.
    pub linking: bool,
    pub stored: bool,
}

/// Whether a container has a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Absent,
    /// It is to have one, and waits for the localizer.
    Preparing,
    /// It is to have one, and waits for its master's word, its client, or something that it needs.
    Queued,
    /// It is to have one, and its state folder, or its ports and GPUs, are being got.
    Reserving,
    /// The keeper has been told to start one, and has not said that it has ended.
    Launched,
}

impl Container {
    pub fn new(record: ContainerRecord) -> Box<Self> {
        Box::new(Self {
            record,
            contexts: Vec::new(),
            token: None,
            prepared: None,
            replaces: None,
            need: None,
            has_state: false,
            checking: Checking::Unknown,
            attachment: None,
            process: Presence::Absent,
            linking: false,
            stored: false,
        })
    }

    pub fn state(&self) -> State {
        self.record.lifecycle.state()
    }

    pub fn details(&self) -> Option<&ContainerDetails> {
        self.record.status.details.as_deref()
    }

    /// Sets one of its details, which are absent when there are none. Says whether that was a change.
    pub fn set_detail<T: Default + PartialEq>(&mut self, detail: Detail<T>, value: T) -> bool {
        let details = &mut self.record.status.details;
        if details.as_deref_mut().map_or_else(|| value == T::default(), |details| *detail(details) == value) {
            return false;
        }
        *detail(details.get_or_insert_default()) = value;
        details.take_if(|details| **details == ContainerDetails::default());
        self.record.revision += 1;
        true
    }

    /// Whether it has been given ports or GPUs.
    pub fn has_devices(&self) -> bool {
        self.details().is_some_and(|details| !details.ports.is_empty() || !details.gpus.is_empty())
    }

    pub fn lacks_devices(&self, context: &Context) -> bool {
        let gpus = self.record.status.size.unwrap_or_default().gpus;
        !self.has_devices() && (gpus > 0 || !context.launch.ports.is_empty())
    }

    pub fn is_leased(&self) -> bool {
        self.record.state.as_ref().is_some_and(|state| state.claim.leased)
    }

    fn set_pid(&mut self, pid: u32) {
        let ContainerRecord { status, last_pid, .. } = &mut self.record;
        if status.pid != 0 {
            *last_pid = status.pid;
        }
        status.pid = pid;
    }

    fn audit(&self, context: Option<&Arc<Context>>) -> Effect {
        let role = context.map(|context| context.role.clone()).unwrap_or_default();
        Effect::Audit { status: self.record.status.clone(), user: self.record.user.name.clone(), role }
    }
}

impl Core {
    /// Takes a container in. It may be one that ended before a restart.
    pub(super) fn admit(&mut self, mut container: Box<Container>) {
        let ContainerRecord { status, user, lifecycle, .. } = &container.record;
        let (id, job) = (ContainerId(status.container), JobId(status.job));
        let entry = self.jobs.entry(job).or_insert_with(|| Job {
            user: user.clone(),
            containers: 0,
            least_attempt: 0,
        });
        if lifecycle.state() != State::Done {
            entry.containers += 1;
            container.contexts =
                lifecycle.versions().filter_map(|version| self.contexts.get(version)).cloned().collect();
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

    /// Keeps in step what follows from whether a container's process is running, paused or frozen.
    pub(super) fn follow_process(&mut self, id: ContainerId) {
        let (frozen, uptime) = (self.is_frozen(id), self.now.since(self.booted).as_micros() as u64);
        let Some(container) = self.containers.get_mut(&id) else { return };
        let paused = matches!(container.state(), State::Paused | State::Resuming);
        let is_queued = !matches!(container.process, Presence::Launched | Presence::Absent);
        let record = &mut container.record;
        if (paused || frozen) != record.paused_at.is_some() {
            record.paused_for += record.paused_at.map_or(0, |since| uptime.saturating_sub(since));
            record.paused_at = (paused || frozen).then_some(uptime);
        }
        self.set_detail(id, |details| &mut details.paused, paused);
        if !is_queued {
            self.set_waiting(id, if frozen { Need::Lease.to_string() } else { String::new() });
        }
        self.set_time_limit(id);
        self.tend_checks(id);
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

    fn carry_out(&mut self, id: ContainerId, effect: lifecycle::Effect) {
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
            }
            lifecycle::Effect::Stop => self.tell(id, Event::Died(Exit::default())),
            lifecycle::Effect::ForceKill => self.effects.push(Effect::Keeper(Command::Kill(id.0))),
            lifecycle::Effect::Freeze => self.effects.push(Effect::Keeper(Command::Pause(id.0))),
            // That is done when the lease is renewed.
            lifecycle::Effect::Thaw if frozen => {}
            lifecycle::Effect::Thaw => self.effects.push(Effect::Keeper(Command::Resume(id.0))),
            lifecycle::Effect::Note(line) => self.note(id, &line),
            lifecycle::Effect::FreeFolder(folder) => {
                let versions = container.record.lifecycle.versions();
                container.contexts =
                    versions.filter_map(|version| self.contexts.get(version)).cloned().collect();
                self.effects.push(Effect::FreeFolder(id, folder));
            }
            // Deleting goes on in the background, so that a large folder delays no replacement.
            lifecycle::Effect::Free => {
                self.effects
                    .push(Effect::Free(container.record.status.clone(), container.record.last_folder));
                self.tell(id, Event::Cleaned);
            }
            lifecycle::Effect::Finish => self.finish(id),
        }
    }

    /// What the localizer needs for a version. Its context is missing only if both daemons died just after its launch.
    pub(super) fn plan(&self, id: ContainerId, version: &Version, is_new: bool) -> Option<Box<Plan>> {
        let Container { record, token, .. } = &**self.containers.get(&id)?;
        let context = self.contexts.get(version).cloned();
        let is_built_in_master = version.context.is_empty() && token.is_some();
        (context.is_some() || is_built_in_master).then(|| {
            Box::new(Plan {
                status: record.status.clone(),
                user: record.user.clone(),
                input: record.input.clone(),
                state: record.state.as_ref().map(|state| state.key.clone()),
                token: token.clone(),
                folder: version.folder,
                is_new,
                context,
            })
        })
    }

    pub(super) fn localize(&mut self, id: ContainerId, version: &Version, is_new: bool) {
        match self.plan(id, version, is_new) {
            Some(plan) => self.effects.push(Effect::Localize(plan)),
            None => self.on_localized(
                id,
                version.folder,
                Err(Exit::because(ExitReason::NodeLost, "its command was lost in a crash")),
            ),
        }
    }

    pub(super) fn on_localized(
        &mut self,
        id: ContainerId,
        folder: u32,
        prepared: Result<Box<Prepared>, Exit>,
    ) {
        let live = self.containers.get_mut(&id).filter(|container| container.state() != State::Done);
        let Some(container) = live else {
            // It ended while the localizer worked, and so before there was anything to free.
            let status = ContainerStatus { container: id.0, ..Default::default() };
            return self.effects.push(Effect::Free(status, folder));
        };
        let lifecycle = &container.record.lifecycle;
        let awaited = lifecycle.folder_awaited() == Some(folder);
        let for_launch = container.process == Presence::Preparing && lifecycle.current.folder == folder;
        let for_checks =
            matches!(container.checking, Checking::Preparing) && lifecycle.current.folder == folder;
        if lifecycle.versions().all(|version| version.folder != folder) {
            return self.effects.push(Effect::FreeFolder(id, folder));
        }
        match prepared {
            Ok(prepared) if awaited || for_launch => {
                container.prepared = Some((folder, prepared));
                if awaited {
                    self.tell(id, Event::Localized)
                } else {
                    self.carry_out(id, lifecycle::Effect::Launch)
                }
            }
            Err(exit) if awaited => {
                self.fail_upgrade(id, &exit);
                self.tell(id, Event::LocalizationFailed(exit));
            }
            Err(exit) if for_launch => self.tell(id, Event::Failed(exit)),
            prepared if for_checks => self.on_checks_prepared(id, prepared),
            Ok(_) | Err(_) => {}
        }
    }

    pub(super) fn on_linked(&mut self, id: ContainerId, folder: u32, result: Result<(), Exit>) {
        if !self.is_live(id) {
            return self.effects.push(Effect::FreeFolder(id, folder));
        }
        self.containers.entry(id).and_modify(|container| container.linking = false);
        self.note(
            id,
            &result.map_or_else(
                |exit| format!("cannot add resources: {}", exit.message),
                |()| "resources were added".into(),
            ),
        );
    }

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
                self.effects.push(container.audit(context));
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

    fn finish(&mut self, id: ContainerId) {
        let Some(container) = self.containers.get_mut(&id) else { return };
        (container.contexts, container.token, container.prepared, container.process) =
            (Vec::new(), None, None, Presence::Absent);
        container.set_detail(|details| &mut details.waiting, String::new());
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
        self.effects.push(container.audit(self.contexts.get(&container.record.lifecycle.current)));
        container.checking = Checking::None;
        for timer in [Timer::Grace, Timer::Relaunch, Timer::Attach] {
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

    /// Gives the keeper a container's record as it is now, and the store soon.
    pub(super) fn relabel(&mut self, id: ContainerId) {
        self.effects.extend(self.label(id).map(|label| Effect::Keeper(Command::Relabel(label))));
        self.save_later(id);
    }

    /// The same, when the container has the contexts that it had. Those may be large.
    pub(super) fn amend_label(&mut self, id: ContainerId) {
        let label = self.label(id).map(|label| Label { notes: Vec::new(), ..label });
        self.effects.extend(label.map(|label| Effect::Keeper(Command::Amend(label))));
        self.save_later(id);
    }

    pub(super) fn label(&self, id: ContainerId) -> Option<Label> {
        let container = self.containers.get(&id)?;
        let versions = container.record.lifecycle.versions();
        Some(Label {
            container: id.0,
            record: container.record.encode_to_vec(),
            notes: versions.filter_map(|version| self.contexts.encoded(version)).collect(),
            leased: container.is_leased(),
        })
    }
}

pub fn limits(record: &ContainerRecord, processes: u32) -> Limits {
    let size = record.status.size.unwrap_or_default();
    let memory_bytes = record.lifecycle.current.limit_memory.then_some(size.memory_bytes);
    Limits { job: record.status.job, memory_bytes, millicpus: size.millicpus, processes }
}
