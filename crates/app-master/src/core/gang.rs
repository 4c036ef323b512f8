//! Runs the tasks of a gang all together or not at all, in *rounds*.
//!
//! A round asks for every member at once and starts each held. When all are ready the first goes ahead, and
//! then the rest with its address. The first member to end badly ends the round, and alone is judged.
//!
//! A member that succeeds may have to run again, so its record stays pending, with the exit in it, until all
//! have. Those exits are wiped, on disk, before the next round is asked for. So the containers and the
//! successes in any snapshot are of one round, which is whole if each member has one or the other.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use heddle_protocol::{
    ContainerId, TaskId,
    transport::split_address,
    wire::{Exit, ExitReason, Hold, JobKind, NodeAccess, Role, TaskState, control_request::FirstTask},
};

use super::{
    BuiltIn, Timer, change::Cause, containers::AfterStore, departure::Departure, placement::want,
    scouts::Scouts, task::Container,
};
use crate::{Job, Placed, Want};

/// How long a gang holds out for nodes other than the one that could not start a member.
const SHUN_FOR: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Gang {
    phase: Phase,
    /// Counts this master's rounds.
    round: u64,
    /// How many members the round was asked for with.
    pub size: u32,
    /// The round's, also of tasks that have ceased to be members.
    pub containers: BTreeSet<ContainerId>,
    first_task: Option<TaskId>,
    /// The first task's status, once it has had a process.
    leader: Option<Placed>,
    /// Its successful end, which is the only place where a new master could find its ports.
    unacknowledged: Option<ContainerId>,
    /// The last of the round's steps that this master has taken.
    released: Released,
    shunned: Option<String>,
    pub scouts: Scouts,
    /// Of the nodes that have been introduced, by name.
    hosts: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    /// What is left of the last round is being stopped, or a member backs off.
    #[default]
    Down,
    /// The end of the last round is on its way to the disk.
    Storing,
    Due,
    /// It is asked for, is starting, or runs.
    Up,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Released {
    #[default]
    Nobody,
    First,
    All,
}

impl BuiltIn {
    /// Settles one member, as far as that can be done alone.
    pub(super) fn follow_gang(&mut self, id: TaskId, role: &Role) {
        self.discard_orphan(id);
        self.follow_actions(id, role);
        self.advance_change(id, role);
        let departure = self.departure(id, role);
        if departure.is_none() {
            self.note_if_arrived(id);
        }
        let has_begun = self.tasks[&id].current.is_some() || self.has_done_its_part(id);
        let departure = departure.filter(|_| has_begun && self.roster.gang().batch == 0);
        let must_stop = departure == Some(Departure::InPlace);
        let must_leave = departure.is_some() && !must_stop && !self.timers.is_set(Timer::Move(id));
        self.note_if_scout(id, must_leave && self.gang.phase == Phase::Up);
        let outdated = self.container_of(id).is_some_and(|container| self.is_outdated(container));
        self.task_mut(id).restless = has_begun && (must_stop || outdated || self.awaits_action(id));
        if self.gang.phase == Phase::Up && !has_begun && self.change_of(id).is_none() {
            // One ask cannot be changed alone, since the grants for all may be on their way.
            let (cause, want) = self.plan_member(id, role);
            if cause.is_some() || self.allocator.want_of(id) != Some(&self.complete_want(id, want)) {
                self.end_round();
            }
        }
    }

    /// Takes the next step for the gang as a whole, once its members have been settled and counted.
    pub(super) fn settle_gang(&mut self) {
        let (gang, has_found_room) = (self.roster.gang(), self.gang.scouts.take_find());
        if gang.members == 0 || gang.failed > 0 || self.awaits_rollback() {
            return;
        }
        let (up, tally) = (self.gang.phase == Phase::Up, gang.tally);
        if up && tally.held == 0 {
            self.acknowledge_leader();
        }
        if gang.batch > 0 && tally.done == gang.batch && (!up || tally.held == 0) {
            return self.finish_gang();
        }
        match self.gang.phase {
            Phase::Down if tally.placed == 0 && self.gang.containers.is_empty() => self.prepare_round(),
            Phase::Down | Phase::Storing => {}
            Phase::Due => self.ask_for_round(),
            Phase::Up if (tally.restless > 0 || has_found_room) && tally.paused == 0 => {
                self.effects.event(
                    "gang_restarting",
                    None,
                    "",
                    "the gang is stopped, to start again as a whole".into(),
                );
                self.end_round();
            }
            Phase::Up if tally.held > 0 && tally.prepared + tally.done == gang.members => {
                self.release_members()
            }
            Phase::Up if tally.running == gang.members && tally.paused == 0 => self.send_scouts(),
            Phase::Up => {}
        }
    }

    fn prepare_round(&mut self) {
        let members = self.members();
        let backs_off =
            |&id: &TaskId| self.timers.is_set(Timer::Retry(id)) || self.timers.is_set(Timer::Update(id));
        if members.iter().any(backs_off) {
            return;
        }
        for id in members {
            if self.has_done_its_part(id) {
                self.enter(id).record.exit = None;
                self.effects.checkpoint(self.tasks[&id].record.clone());
            }
        }
        (self.gang.phase, self.gang.round) = (Phase::Storing, self.gang.round + 1);
        self.marks.raise();
        self.after_store(AfterStore::Round(self.gang.round));
    }

    pub(super) fn on_round_stored(&mut self, round: u64) {
        if (self.gang.phase, self.gang.round) == (Phase::Storing, round) {
            self.gang.phase = Phase::Due;
            self.touched.extend(self.members());
        }
    }

    fn ask_for_round(&mut self) {
        let (members, job) = (self.members(), self.job.clone());
        (self.gang.phase, self.gang.size) = (Phase::Up, members.len() as u32);
        self.gang.first_task = members.first().copied();
        if self.gang.shunned.is_some() {
            self.timers.set(Timer::GangShuns, self.now + SHUN_FOR);
        }
        for (id, role) in members.into_iter().filter_map(|id| Some((id, job.role(id)?))) {
            match self.plan_member(id, role) {
                (Some(cause), want) => self.begin_change(id, cause, want),
                (None, want) => self.ask(id, want),
            }
        }
    }

    /// Where a member is to start, and why if that takes a change.
    fn plan_member(&mut self, id: TaskId, role: &Role) -> (Option<Cause>, Want) {
        if let Some((action, want)) = self.wished_move(id, role) {
            return (Some(Cause::Action(action)), want);
        }
        if self.departure(id, role) == Some(Departure::WithState)
            && !self.timers.is_set(Timer::Move(id))
            && !self.give_up_unused_home(id)
        {
            return (Some(Cause::Drain), self.want_elsewhere(id, role));
        }
        match (self.home_of(id), role.pin(id)) {
            (Some(home), Some(pin)) if home.node != pin => (Some(Cause::Update), want(id, role).only_on(pin)),
            (None, None) => {
                let mut want = want(id, role);
                want.avoid.extend(self.gang.shunned.clone());
                (None, want)
            }
            // Only a task that has standbys can be told to wait.
            _ => (None, self.choose(id, role).unwrap_or_else(|| want(id, role))),
        }
    }

    pub(super) fn stop_shunning(&mut self) {
        self.gang.shunned = None;
        self.touched.extend(self.members());
    }

    /// Every member is ready, or has gone ahead.
    fn release_members(&mut self) {
        let has_ended = |task: Option<TaskId>| task.is_some_and(|task| self.has_done_its_part(task));
        let (released, tasks) = match self.gang.released {
            Released::Nobody | Released::First if self.address_of_leader().is_some() => {
                (Released::All, self.members())
            }
            // Its end has been lost with its node, and its ports with that.
            Released::Nobody if self.gang.leader.is_none() && has_ended(self.gang.first_task) => {
                return self.end_round();
            }
            Released::Nobody => (Released::First, Vec::from_iter(self.gang.first_task)),
            Released::First | Released::All => return,
        };
        self.gang.released = released;
        for container in Vec::from_iter(tasks.iter().filter_map(|id| self.tasks.get(id)?.current)) {
            if self.containers[&container].hold() != Hold::None {
                self.after_store(AfterStore::Proceed(container));
            }
        }
    }

    /// What a task is told of its gang's first, when it is let go.
    pub(super) fn first_task_for(&self, id: TaskId) -> Option<FirstTask> {
        self.job.is_in_gang(id).then(|| self.address_of_leader().unwrap_or_default())
    }

    fn address_of_leader(&self) -> Option<FirstTask> {
        let Placed { node, status, .. } = self.gang.leader.as_ref()?;
        let ports = status.details.as_ref().map(|details| details.ports.clone()).unwrap_or_default();
        Some(FirstTask { host: self.gang.hosts.get(node)?.clone(), ports })
    }

    pub(super) fn note_if_leader(&mut self, placed: &Placed) {
        let is_first = self.gang.phase == Phase::Up && placed.task == self.gang.first_task;
        if is_first && placed.status.pid != 0 && self.gang.leader.is_none() {
            self.gang.leader = Some(placed.clone());
        }
    }

    pub(super) fn note_host(&mut self, NodeAccess { name, address, .. }: &NodeAccess) {
        let Ok((host, _)) = split_address(address) else { return };
        self.gang.hosts.insert(name.clone(), host.trim_matches(['[', ']']).to_owned());
        // The other members may have been waiting for it.
        let leader = self.gang.leader.as_ref().filter(|leader| leader.node == *name);
        self.touched.extend(leader.and_then(|leader| leader.task));
    }

    /// Lets go of a container's end, as soon as nothing more can be needed from it.
    pub(super) fn acknowledge(&mut self, id: ContainerId) {
        match &self.gang.leader {
            Some(leader) if leader.id == id => self.gang.unacknowledged = Some(id),
            _ => self.effects.acknowledge(id),
        }
    }

    fn acknowledge_leader(&mut self) {
        self.gang.unacknowledged.take().into_iter().for_each(|id| self.effects.acknowledge(id));
    }

    /// Ends the round, unless the container has done its work. Gives the exit as it is to be recorded.
    pub(super) fn on_member_ended(&mut self, container: &mut Container, exit: Exit) -> Exit {
        let is_batch = self.job.role(container.task).is_some_and(|role| role.kind() == JobKind::Batch);
        if is_batch && exit.is_success() {
            return exit;
        }
        container.in_wake = self.gang.phase != Phase::Up;
        if !container.in_wake && exit.reason() == ExitReason::NodeFault {
            self.gang.shunned = Some(container.node.clone());
        }
        self.end_round();
        // Under notice, it may have seen another member evicted before its own turn came.
        if (container.in_wake || container.under_notice)
            && matches!(exit.reason(), ExitReason::Exited | ExitReason::Signaled)
        {
            let reason = if container.under_notice { ExitReason::Preempted } else { ExitReason::Killed };
            return Exit {
                code: exit.code,
                ..Exit::because(reason, format!("it {exit} as its gang was being stopped"))
            };
        }
        exit
    }

    /// Whether a member has succeeded in this round.
    pub(super) fn has_done_its_part(&self, id: TaskId) -> bool {
        self.job.role(id).is_some_and(|role| role.gang && role.kind() == JobKind::Batch)
            && self.tasks.get(&id).is_some_and(|task| {
                task.current.is_none() && task.record.exit.as_ref().is_some_and(Exit::is_success)
            })
    }

    fn finish_gang(&mut self) {
        self.acknowledge_leader();
        for id in self.members() {
            if self.has_done_its_part(id) {
                self.roster.finish(id, TaskState::Succeeded);
                self.enter(id).record.set_state(TaskState::Succeeded);
                self.effects.checkpoint(self.tasks[&id].record.clone());
            }
        }
    }

    /// Its members know how many they are, so a gang that gains or loses one starts again.
    pub(super) fn regroup(&mut self, old: &Job) {
        let shape = |job: &Job| Vec::from_iter(job.spec.gang().flat_map(Role::members));
        if shape(old) != shape(&self.job) {
            self.disband();
        }
    }

    pub(super) fn end_round(&mut self) {
        if self.gang.phase != Phase::Down {
            self.disband();
        }
    }

    fn disband(&mut self) {
        self.acknowledge_leader();
        (self.gang.phase, self.gang.leader, self.gang.released, self.gang.scouts) = Default::default();
        self.timers.cancel(Timer::GangShuns);
        let mut containers = self.gang.containers.clone();
        for id in self.members() {
            containers.extend(self.enter(id).current);
            self.drop_change(id);
            self.stop_asking(id);
        }
        containers.into_iter().for_each(|container| self.stop(container));
    }

    /// Takes up the round that a snapshot shows. All its containers are counted before any end is judged.
    pub(super) fn adopt_gang(&mut self, mut found: Vec<Placed>) {
        let mut whole = !found.is_empty();
        for placed in &found {
            let Some(task) = placed.task.filter(|&task| self.is_news(task, placed.id)) else { continue };
            self.add_adopted(task, placed);
            whole &= self.enter(task).current.replace(placed.id).is_none();
            // Otherwise its state was still on its way there.
            let is_stateful = self.job.role(task).is_some_and(|role| role.stateful);
            let at_home = !is_stateful || self.home_of(task).is_some_and(|home| home.node == placed.node);
            whole &= at_home || placed.status.exit.is_some();
        }
        let members = self.members();
        whole &= members.iter().all(|&id| self.container_of(id).is_some() || self.has_done_its_part(id));
        self.gang.phase = if whole { Phase::Up } else { Phase::Down };
        self.gang.first_task = members.first().copied();
        found.sort_by_key(|placed| placed.status.exit.as_ref().map(distance_from_cause));
        for placed in found {
            match self.containers.contains_key(&placed.id) {
                true => self.on_status(placed),
                false => self.adopt(placed),
            }
        }
        if !whole {
            self.disband();
        }
    }

    /// Those that have not finished, with the first task first.
    fn members(&self) -> Vec<TaskId> {
        let tasks = self.job.spec.gang().flat_map(Role::members).flatten().map(TaskId);
        tasks.filter(|&id| self.roster.is_to_run(id)).collect()
    }
}

/// A snapshot does not say which member ended first. The smaller this is, the likelier.
fn distance_from_cause(exit: &Exit) -> u8 {
    match exit.reason() {
        ExitReason::NodeLost | ExitReason::Preempted | ExitReason::Drained => 0,
        ExitReason::Exited => 2,
        ExitReason::Killed | ExitReason::Unused => 3,
        _ => 1,
    }
}
