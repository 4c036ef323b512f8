//! Which container each of a job's tasks is in, with the totals that a status shows.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use heddle_protocol::{ContainerId, TaskId, wire::Revision};

use crate::{
    scheduler::NodeId,
    tally::{Tally, pack},
};

#[derive(Default)]
pub struct Roster {
    /// Each task or standby that has a process, until the master has dealt with its exit.
    running: BTreeMap<u32, Running>,
    /// The other live runs of a task that has more than one, as it has while it moves new copy first.
    hidden: BTreeMap<(u32, ContainerId), Running>,
    /// Each whose container is on its node, and has no process.
    pub queued: BTreeMap<u32, ContainerId>,
    /// Containers that wait for their master's word. They are no task's run yet.
    pub held: BTreeSet<ContainerId>,
    /// Those of the running that do not pass their health check.
    unready: BTreeSet<u32>,
    /// By role. Standbys are not counted.
    totals: BTreeMap<u32, Totals>,
}

#[derive(Clone, Copy)]
pub struct Running {
    pub container: ContainerId,
    pub node: NodeId,
    pub pid: u32,
    pub condition: Condition,
    pub revision: Option<Revision>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Condition {
    Ready,
    Unready,
    Ended,
}

#[derive(Default)]
struct Totals {
    running: u32,
    ready: u32,
    ended: u32,
    /// Counting by revision means that a new spec needs no recount.
    revisions: Tally<(u64, u64)>,
}

impl Roster {
    pub fn running(&self) -> &BTreeMap<u32, Running> {
        &self.running
    }

    /// A task's run, unless its process is known to have ended.
    pub fn alive(&self, task: u32) -> Option<&Running> {
        self.running.get(&task).filter(|running| running.condition != Condition::Ended)
    }

    /// The container that a task has now.
    pub fn container_of(&self, task: u32) -> Option<ContainerId> {
        self.running.get(&task).map(|running| running.container).or(self.queued.get(&task).copied())
    }

    /// The containers of all runs, shown or not.
    pub fn containers(&self) -> impl Iterator<Item = ContainerId> {
        self.running.values().chain(self.hidden.values()).map(|running| running.container)
    }

    pub fn run_in(&self, task: u32, container: ContainerId) -> Option<Running> {
        let shown = self.running.get(&task).filter(|running| running.container == container);
        shown.or_else(|| self.hidden.get(&(task, container))).copied()
    }

    pub fn set_running(&mut self, task: u32, running: Running) {
        self.replace_run(task, running.container, Some(running));
    }

    /// Of a task's runs it shows the newest that is ready, or else the oldest that is alive, or else the newest.
    fn replace_run(&mut self, task: u32, container: ContainerId, run: Option<Running>) {
        let shown = self.stop_running(task);
        let hidden =
            self.hidden.extract_if((task, ContainerId(0))..=(task, ContainerId(u64::MAX)), |_, _| true);
        let others =
            Vec::from_iter(hidden.map(|(_, run)| run).chain(shown).filter(|it| it.container != container));
        let runs = others.into_iter().chain(run);
        let best = runs.clone().max_by_key(|run| match run.condition {
            Condition::Ready => (2, run.container.0),
            Condition::Unready => (1, !run.container.0),
            Condition::Ended => (0, run.container.0),
        });
        let Some(best) = best else { return };
        let rest = runs.filter(|run| run.container != best.container && run.condition != Condition::Ended);
        self.hidden.extend(rest.map(|run| ((task, run.container), run)));
        self.show(task, best);
    }

    fn show(&mut self, task: u32, running: Running) {
        self.running.insert(task, running);
        if running.condition == Condition::Unready {
            self.unready.insert(task);
        }
        if let Some(totals) = self.totals_for(task) {
            totals.running += 1;
            totals.ready += u32::from(running.condition == Condition::Ready);
            totals.ended += u32::from(running.condition == Condition::Ended);
            running.revision.map(|revision| totals.revisions.add(key(revision)));
        }
    }

    /// A task no longer has a process in this container.
    pub fn end_run(&mut self, task: u32, container: ContainerId) {
        if self.run_in(task, container).is_some() {
            self.replace_run(task, container, None);
        }
    }

    pub fn dequeue(&mut self, task: u32, container: ContainerId) {
        if self.queued.get(&task) == Some(&container) {
            self.queued.remove(&task);
        }
    }

    /// Drops these tasks, and returns each container that one of them had.
    pub fn dismiss(&mut self, tasks: Range<u32>) -> Vec<(u32, ContainerId)> {
        let running = self.running.range(tasks.clone()).map(|(&task, running)| (task, running.container));
        let hidden =
            self.hidden.extract_if((tasks.start, ContainerId(0))..(tasks.end, ContainerId(0)), |_, _| true);
        let running = running.chain(hidden.map(|(run, _)| run));
        let gone = Vec::from_iter(running.chain(self.queued.extract_if(tasks, |_, _| true)));
        gone.iter().for_each(|&(task, _)| _ = self.stop_running(task));
        gone
    }

    /// How many tasks are running, and how many of those are ready.
    pub fn running_and_ready(&self) -> (u32, u32) {
        self.totals
            .values()
            .fold((0, 0), |(running, ready), role| (running + role.running, ready + role.ready))
    }

    /// How many of the running tasks have processes that are known to have ended.
    pub fn ended(&self) -> u32 {
        self.totals.values().map(|role| role.ended).sum()
    }

    pub fn ready_in(&self, role: u32) -> u32 {
        self.totals.get(&role).map_or(0, |totals| totals.ready)
    }

    /// How many of a role's tasks run some other revision than `current`.
    pub fn outdated_in(&self, role: u32, current: Revision) -> u32 {
        let revisions = self.totals.get(&role).into_iter().flat_map(|totals| totals.revisions.iter());
        revisions.filter(|(revision, _)| **revision != key(current)).map(|(_, count)| count).sum()
    }

    pub fn pack(&mut self) {
        pack(&mut self.running);
    }

    pub fn unready(&self) -> &BTreeSet<u32> {
        &self.unready
    }

    fn stop_running(&mut self, task: u32) -> Option<Running> {
        let running = self.running.remove(&task)?;
        self.unready.remove(&task);
        if let Some(totals) = self.totals_for(task) {
            totals.running -= 1;
            totals.ready -= u32::from(running.condition == Condition::Ready);
            totals.ended -= u32::from(running.condition == Condition::Ended);
            running.revision.inspect(|&revision| totals.revisions.remove(&key(revision)));
        }
        Some(running)
    }

    fn totals_for(&mut self, task: u32) -> Option<&mut Totals> {
        (!TaskId(task).is_standby()).then(|| self.totals.entry(TaskId(task).role()).or_default())
    }
}

fn key(Revision { shape, launch }: Revision) -> (u64, u64) {
    (shape, launch)
}
