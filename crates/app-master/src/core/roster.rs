//! Which tasks a job has, which of them have finished, and how many are down.
//!
//! Tasks are counted by *group*: one copy of all the tasks of one role. A group's numbers are neighbours.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    ops::Range,
};

use heddle_protocol::{
    TaskId,
    spec::TASK_LIMIT,
    wire::{JobKind, JobSpec, Role, TaskState},
};
use rangemap::{RangeMap, RangeSet};

use super::parking::{Parking, Spot, Turn};

/// So many of a group's tasks. One task's share has only ones and zeros.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// It has a container.
    pub placed: u32,
    /// It has a process.
    pub running: u32,
    /// It has been up for long enough, and is not on its way down.
    pub available: u32,
    /// It is available, and a change has been begun that will stop it.
    pub claimed: u32,
    /// It does not run the spec, or is being upgraded.
    pub outdated: u32,
    /// It can run on only one node, which is lost or being patched.
    pub stranded: u32,
    /// Something that was planned for it is under way, and will end by itself.
    pub busy: u32,
    pub paused: u32,

    /// The rest are for gangs. Its container has all that it needs to start, or has started.
    pub prepared: u32,
    /// Its container has not been seen to go ahead.
    pub held: u32,
    /// It has succeeded in this round.
    pub done: u32,
    /// It needs the gang to start again.
    pub restless: u32,
}

/// The groups of a job's gang, taken together.
#[derive(Default)]
pub struct Muster {
    /// How many have not finished, and how many of those are batch tasks.
    pub members: u32,
    pub batch: u32,
    /// While one has been given up, none can run.
    pub failed: u32,
    pub tally: Tally,
}

impl Tally {
    fn combine(self, other: Self, each: fn(u32, u32) -> u32) -> Self {
        Self {
            placed: each(self.placed, other.placed),
            running: each(self.running, other.running),
            available: each(self.available, other.available),
            claimed: each(self.claimed, other.claimed),
            outdated: each(self.outdated, other.outdated),
            stranded: each(self.stranded, other.stranded),
            busy: each(self.busy, other.busy),
            paused: each(self.paused, other.paused),
            prepared: each(self.prepared, other.prepared),
            held: each(self.held, other.held),
            done: each(self.done, other.done),
            restless: each(self.restless, other.restless),
        }
    }
}

#[derive(Debug, Default)]
pub struct Roster {
    members: RangeSet<u32>,
    finished: RangeMap<u32, TaskState>,
    /// By their first task. One that the job no longer has is kept, with no members.
    groups: BTreeMap<TaskId, Group>,
}

#[derive(Debug, Default)]
struct Group {
    size: u32,
    unfinished: u32,
    failed: u32,
    tally: Tally,
    /// Whether the job goes on until these tasks have finished.
    keeps_job_alive: bool,
    /// Whether it can be given tasks again when it has none.
    can_grow: bool,
    in_gang: bool,
    is_batch: bool,

    /// Tasks that have not been asked for yet, and how many they are.
    backlog: RangeSet<u32>,
    backlog_size: u32,
    parallel: u32,

    /// Whether a task that has no container counts as down, or is only waiting its turn.
    needs_all: bool,
    /// Absent if any number may be down.
    max_unavailable: Option<u32>,
    /// The tasks that wait to begin a change, and those that wait to be stopped for one.
    waiting_to_begin: BTreeSet<TaskId>,
    waiting_to_stop: BTreeSet<TaskId>,
    parking: Parking,
}

impl Group {
    fn down(&self) -> u32 {
        let expected = if self.needs_all { self.unfinished } else { self.tally.placed };
        expected.saturating_sub(self.tally.available)
    }

    /// How many more tasks may be down, beside so many that are about to be.
    fn leeway(&self, promised: u32) -> u32 {
        self.max_unavailable.map_or(u32::MAX, |most| most.saturating_sub(self.down() + promised))
    }

    /// How many nodes may have tasks stopped in place, beside the tasks that are down for other reasons.
    fn nodes_to_park(&self) -> usize {
        let otherwise_down = self.down().saturating_sub(self.parking.total());
        self.max_unavailable.filter(|_| self.needs_all).map_or(0, |most| most.saturating_sub(otherwise_down))
            as usize
    }
}

/// The numbers that one copy of a role's tasks can have.
pub fn span(role: u32, copy: u32) -> Range<u32> {
    TaskId::range(role, copy, 0..TASK_LIMIT)
}

fn key_of(task: TaskId) -> TaskId {
    TaskId::new(task.role(), 0).with_copy(task.copy())
}

fn count(tasks: impl IntoIterator<Item = Range<u32>>) -> u32 {
    tasks.into_iter().map(|range| range.len() as u32).sum()
}

impl Roster {
    pub fn new(finished: Vec<(Range<u32>, TaskState)>) -> Self {
        Self { finished: finished.into_iter().collect(), ..Self::default() }
    }

    /// For tasks that the next [`Self::enlist`] brings back.
    pub fn recall(&mut self, tasks: Range<u32>, state: TaskState) {
        self.finished.insert(tasks, state);
    }

    /// Takes up the role with this number as the spec now has it, or lacks it. Every unfinished task
    /// of it goes to the backlog.
    pub fn enlist(&mut self, number: u32, spec: &JobSpec) {
        let role = spec.role(number);
        let members: RangeSet<u32> = role.iter().flat_map(|role| role.members()).collect();
        for copy in 0..=TaskId::STANDBYS {
            let span = span(number, copy);
            members.gaps(&span).for_each(|gone| self.finished.remove(gone));
            self.members.remove(span.clone());
            let members = Vec::from_iter(members.overlapping(&span).cloned());
            self.members.extend(members.iter().cloned());
            let role = role.filter(|role| copy <= role.standbys);
            if role.is_some() || self.groups.contains_key(&TaskId(span.start)) {
                self.form_group(span, members, role, spec.kind());
            }
        }
    }

    fn form_group(&mut self, span: Range<u32>, members: Vec<Range<u32>>, role: Option<&Role>, job: JobKind) {
        let backlog: RangeSet<u32> = members.iter().flat_map(|tasks| self.finished.gaps(tasks)).collect();
        let failed = self.finished.overlapping(&span).filter(|(_, state)| **state != TaskState::Succeeded);
        let (first, unfinished) = (TaskId(span.start), count(backlog.iter().cloned()));
        let role_holds = |holds: &dyn Fn(&Role) -> bool| !first.is_standby() && role.is_some_and(holds);
        let group = self.groups.entry(first).or_default();
        *group = Group {
            size: count(members),
            unfinished,
            failed: count(failed.map(|(tasks, _)| tasks.clone())),
            keeps_job_alive: role_holds(&|role| job != JobKind::Batch || role.kind() == JobKind::Batch),
            can_grow: job != JobKind::Batch,
            in_gang: role_holds(&|role| role.gang),
            is_batch: role_holds(&|role| role.kind() == JobKind::Batch),
            backlog,
            backlog_size: unfinished,
            parallel: role.map_or(0, |role| role.parallel),
            needs_all: role_holds(&|role| role.parallel == 0),
            max_unavailable: role.filter(|_| job != JobKind::Batch).map(|role| role.max_unavailable),
            ..mem::take(group)
        };
    }

    /// Whether the job has this task, and it has not finished.
    pub fn is_to_run(&self, task: TaskId) -> bool {
        self.members.contains(&task.0) && !self.finished.contains_key(&task.0)
    }

    /// How a task finished, if it has.
    pub fn final_state(&self, task: TaskId) -> Option<TaskState> {
        self.finished.get(&task.0).copied()
    }

    /// Those among `tasks` that have been given up.
    pub fn given_up(&self, tasks: &Range<u32>) -> Vec<TaskId> {
        let failed = self.finished.overlapping(tasks).filter(|(_, state)| **state != TaskState::Succeeded);
        failed
            .flat_map(|(range, _)| range.start.max(tasks.start)..range.end.min(tasks.end))
            .map(TaskId)
            .collect()
    }

    /// For a task that [is to run](Self::is_to_run), and is not in the backlog.
    pub fn finish(&mut self, task: TaskId, state: TaskState) {
        self.finished.insert(task.0..task.0 + 1, state);
        let group = self.group_mut(task);
        group.unfinished -= 1;
        group.failed += u32::from(state != TaskState::Succeeded);
    }

    /// For a task that has been [given up](Self::given_up).
    pub fn revive(&mut self, task: TaskId) {
        self.finished.remove(task.0..task.0 + 1);
        let group = self.group_mut(task);
        (group.unfinished, group.failed) = (group.unfinished + 1, group.failed - 1);
    }

    pub fn take_from_backlog(&mut self, task: TaskId) {
        if let Some(group) =
            self.groups.get_mut(&key_of(task)).filter(|group| group.backlog.contains(&task.0))
        {
            group.backlog.remove(task.0..task.0 + 1);
            group.backlog_size -= 1;
        }
    }

    /// Takes out of the backlog the next tasks that `parallel` lets in. They are of one group.
    pub fn admit(&mut self) -> Option<Range<u32>> {
        self.groups.values_mut().find_map(|group| {
            let limit = if group.parallel == 0 { u32::MAX } else { group.parallel };
            let room = limit.saturating_sub(group.unfinished - group.backlog_size);
            let next = group.backlog.first().filter(|_| room > 0)?;
            let tasks = next.start..next.end.min(next.start.saturating_add(room));
            group.backlog.remove(tasks.clone());
            group.backlog_size -= tasks.len() as u32;
            Some(tasks)
        })
    }

    pub fn recount(&mut self, task: TaskId, old: Tally, new: Tally) {
        if old != new {
            let group = self.group_mut(task);
            group.tally = group.tally.combine(new, u32::saturating_add).combine(old, u32::saturating_sub);
        }
    }

    /// Whether a change may be begun that will take this task down. If not, the task is put in line.
    pub fn may_begin(&mut self, task: TaskId) -> bool {
        let group = self.group_mut(task);
        let open = group.leeway(group.tally.claimed) > 0;
        group.waiting_to_begin.extend((!open).then_some(task));
        open
    }

    /// Whether the task may be taken down now: others may have failed since its change was begun. If
    /// not, it is put in line.
    pub fn may_stop(&mut self, task: TaskId) -> bool {
        let group = self.group_mut(task);
        let open = group.leeway(0) > 0;
        group.waiting_to_stop.extend((!open).then_some(task));
        open
    }

    /// Whether the task may join others that are stopped until `node` is back. If not, it is put in line.
    pub fn may_park(&mut self, task: TaskId, node: &str) -> bool {
        let group = self.group_mut(task);
        group.parking.may_join(task, node, group.nodes_to_park())
    }

    /// Whether the task may be the first to be stopped for the drain that has this turn. If not, it is put in
    /// line.
    pub fn may_park_first(&mut self, task: TaskId, turn: Turn) -> bool {
        self.group_mut(task).parking.is_turn_of(task, turn) && self.may_begin(task)
    }

    pub fn repark(&mut self, task: TaskId, old: Option<Spot>, new: Option<Spot>) {
        if old != new {
            let parking = &mut self.group_mut(task).parking;
            old.into_iter().for_each(|spot| parking.remove(task, spot));
            new.into_iter().for_each(|spot| parking.add(task, spot));
        }
    }

    /// Takes out of line the tasks whose turn it may be. Each is to ask again.
    pub fn let_through(&mut self) -> Vec<TaskId> {
        let mut through = Vec::new();
        for group in self.groups.values_mut() {
            let (to_stop, to_begin) = (group.leeway(0), group.leeway(group.tally.claimed));
            through.extend((0..to_stop).map_while(|_| group.waiting_to_stop.pop_first()));
            through.extend((0..to_begin).map_while(|_| group.waiting_to_begin.pop_first()));
            through.extend(group.parking.let_through(group.nodes_to_park()));
        }
        through
    }

    pub fn gang(&self) -> Muster {
        self.groups.values().filter(|group| group.in_gang).fold(Muster::default(), |sum, group| Muster {
            members: sum.members + group.unfinished,
            batch: sum.batch + if group.is_batch { group.unfinished } else { 0 },
            failed: sum.failed + group.failed,
            tally: sum.tally.combine(group.tally, u32::saturating_add),
        })
    }

    pub fn total(&self) -> Tally {
        self.total_of(|_| true)
    }

    /// Of the groups whose tasks `matter`.
    pub fn total_of(&self, matter: impl Fn(TaskId) -> bool) -> Tally {
        self.groups_of(matter)
            .fold(Tally::default(), |sum, group| sum.combine(group.tally, u32::saturating_add))
    }

    /// Whether every task and standby has a process, or has succeeded.
    pub fn all_running(&self) -> bool {
        self.groups.values().all(|group| group.failed == 0 && group.tally.running >= group.unfinished)
    }

    /// Whether none of the tasks that `matter` is down, but for those that wait for a lost node.
    pub fn all_available(&self, matter: impl Fn(TaskId) -> bool) -> bool {
        self.groups_of(matter).all(|group| !group.needs_all || group.down() <= group.tally.stranded)
    }

    /// How many tasks there are, not counting standbys.
    pub fn size(&self) -> u32 {
        self.tasks_proper().map(|group| group.size).sum()
    }

    /// How many of those have been given up.
    pub fn failed(&self) -> u32 {
        self.tasks_proper().map(|group| group.failed).sum()
    }

    /// Whether the job's work is over. A role that is scaled down to nothing has not finished.
    pub fn all_finished(&self) -> bool {
        let vital = || self.groups.values().filter(|group| group.keeps_job_alive);
        let is_over = |group: &Group| group.unfinished == 0 || (group.in_gang && self.gang().failed > 0);
        vital().all(|group| is_over(group) && (group.size > 0 || !group.can_grow)) && vital().next().is_some()
    }

    fn groups_of(&self, matter: impl Fn(TaskId) -> bool) -> impl Iterator<Item = &Group> {
        self.groups.iter().filter(move |(first, _)| matter(**first)).map(|(_, group)| group)
    }

    fn tasks_proper(&self) -> impl Iterator<Item = &Group> {
        self.groups.range(..TaskId(0).with_copy(1)).map(|(_, group)| group)
    }

    fn group_mut(&mut self, task: TaskId) -> &mut Group {
        self.groups.entry(key_of(task)).or_default()
    }
}
