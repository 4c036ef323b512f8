//! The processes of tasks: whether each may start, go on and be stopped.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::Duration,
};

use heddle_node_manager::pure::ContainerRecord;
use heddle_protocol::{ContainerId, JobId, Resources, TaskId, wire::JobKind};

use super::{Judge, Promise, jobs::History};
use crate::{
    env::{Host, Pid},
    machine::CAPACITY,
    workload::{Command, Program},
};

/// How long a daemon that comes back to a lease that is out may take to freeze what runs under it.
const TAKING_GUARD: Duration = Duration::from_millis(100);

pub struct Run {
    pub command: Command,
    pub task: TaskId,
    job: JobId,
    pub container: ContainerId,
    pub node: usize,
    size: Resources,
    is_opportunistic: bool,
    ports: Vec<u32>,
    is_stateful: bool,
    is_leased: bool,
    /// Its container has had another process before it.
    is_relaunch: bool,
    /// The process whose state it found in its folder.
    found: Option<Pid>,
    is_still: bool,
    is_told_to_stop: bool,
}

/// What outlives a job: by name and index, the latest process of each stateful task, with its container.
#[derive(Default)]
pub struct Lineages {
    latest: BTreeMap<(String, u32), (Pid, ContainerId)>,
    /// The names that may leave their state behind.
    failing_over: BTreeSet<String>,
}

impl Lineages {
    pub fn allow_failover(&mut self, name: &str) {
        self.failing_over.insert(name.into());
    }
}

impl Run {
    pub fn new(pid: Pid, record: ContainerRecord, argv: &[Vec<u8>], found: Option<Pid>) -> Self {
        let (Host::Node(node), status) = (pid.host, record.status) else { panic!("tasks run on nodes") };
        let details = status.details.unwrap_or_default();
        Self {
            command: Command::parse(argv),
            task: TaskId(status.task.expect("only the built-in master has no task")),
            job: JobId(status.job),
            container: ContainerId(status.container),
            node,
            size: status.size.unwrap_or_default(),
            is_opportunistic: details.opportunistic,
            is_leased: details.leased,
            ports: details.ports.into_values().collect(),
            is_stateful: record.state.is_some(),
            is_relaunch: record.born != 0,
            found,
            is_still: false,
            is_told_to_stop: false,
        }
    }

    pub fn is_running(&self) -> bool {
        !self.is_still && !self.is_told_to_stop
    }

    fn is_of(&self, other: &Self) -> bool {
        (self.job, self.task) == (other.job, other.task)
    }
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} in {} on n{}", self.task.name("main"), self.job, self.container, self.node)
    }
}

impl Judge {
    pub fn on_started(&mut self, pid: Pid, run: Run) {
        self.tally.runs += 1;
        self.on_submitted(run.command.submission, run.job);
        if run.command.program == Program::Crash {
            self.submissions[run.command.submission].crashed_at = Some(self.now);
        }
        self.history(&run).was_displaced |= run.is_opportunistic;

        self.check_unfinished(&run)
            .unwrap_or_else(|why| self.object(Promise::RunsOnce, format!("{run} {why}")));
        self.check_room(&run).unwrap_or_else(|why| self.object(Promise::NoWaste, format!("{run} {why}")));
        if run.is_stateful {
            self.check_state(pid, &run)
                .unwrap_or_else(|why| self.object(Promise::Fences, format!("{run} {why}")));
        }
        if let Some(twin) = self.runs.values().find(|it| it.is_of(&run) && !it.is_told_to_stop)
            && !self.may_be_stopped(twin)
        {
            self.object(Promise::SparesTasks, format!("{run} starts beside {twin}"));
        }
        self.runs.insert(pid, run);
    }

    pub fn on_still(&mut self, pid: Pid, is_still: bool) {
        let Some(run) = self.runs.get_mut(&pid) else { return };
        run.is_still = is_still;
        let run = &self.runs[&pid];
        if let Some((latest, _)) = self.latest_of(run).filter(|(latest, _)| !is_still && *latest != pid) {
            self.object(Promise::Fences, format!("{run} goes on, after {latest:?} has taken its place"));
        }
    }

    pub fn on_told_to_stop(&mut self, pid: Pid) {
        if let Some(run) = self.runs.get(&pid).filter(|run| !run.is_told_to_stop && !self.may_be_stopped(run))
        {
            self.object(Promise::SparesTasks, format!("{run} is stopped for no reason"));
        }
        self.runs.entry(pid).and_modify(|run| run.is_told_to_stop = true);
    }

    pub fn on_ended(&mut self, pid: Pid, is_success: bool) {
        let Some(run) = self.runs.remove(&pid) else { return };
        self.tally.strict_runs += u64::from(!self.has_excuse(&run));
        let history = self.history(&run);
        history.has_succeeded |= is_success && !run.is_told_to_stop;
        history.has_failed |= !is_success && !run.is_told_to_stop;
    }

    /// A master has chosen a grant for a task.
    pub fn on_placed(&mut self, submission: usize, task: TaskId, container: ContainerId, node: usize) {
        let (history, place) =
            (self.submissions[submission].tasks.entry(task).or_default(), &self.nodes[node]);
        history.nodes.insert(node);
        history.containers.insert(container);
        history.lost_a_node |= container.0 < place.void_before;
        history.was_displaced |= place.is_drained;
    }

    pub fn on_preempting(&mut self, container: u64) {
        if self.expects_preemption && self.preempted.insert(ContainerId(container)) {
            self.tally.preemptions += 1;
        }
    }

    /// From the loss of its node on, a task may be replaced at any moment.
    pub(super) fn check_lease_is_out(&mut self, node: usize) {
        if let Some(run) =
            self.runs.values().find(|it| it.node == node && it.is_leased && !self.is_fenced(it))
        {
            self.object(Promise::Fences, format!("{run} still runs when its node is declared lost"));
        }
    }

    /// Whether a run is held still, or would be if its node had a daemon to do that.
    fn is_fenced(&self, run: &Run) -> bool {
        let node = &self.nodes[run.node];
        run.is_still || node.is_unguarded || node.unguarded_at.is_some_and(|at| self.now < at + TAKING_GUARD)
    }

    fn history(&mut self, run: &Run) -> &mut History {
        self.submissions[run.command.submission].tasks.entry(run.task).or_default()
    }

    fn may_be_stopped(&self, run: &Run) -> bool {
        let submission = &self.submissions[run.command.submission];
        let members = self.runs.values().filter(|it| it.job == run.job && !it.is_told_to_stop);
        let is_broken_gang = submission.role.gang
            && (members.clone().count() < submission.role.tasks as usize || { members }
                .any(|it| self.has_excuse(it)));
        submission.is_killed || is_broken_gang || self.has_excuse(run)
    }

    /// Whether anything has happened, besides daemons' restarts, that could be a reason to stop or repeat a run.
    fn has_excuse(&self, run: &Run) -> bool {
        let submission = &self.submissions[run.command.submission];
        let is_troubled = |task| {
            let history: Option<&History> = submission.tasks.get(&task);
            history.is_some_and(|it| {
                it.lost_a_node
                    || (it.lost_a_keeper && it.was_unstored)
                    || it.was_displaced
                    || !self.preempted.is_disjoint(&it.containers)
            })
        };
        // A standby is stopped to take over.
        let active = run.task.active();
        let is_needed =
            || is_troubled(active) || !self.runs.values().any(|it| (it.job, it.task) == (run.job, active));
        submission.is_meddled_with || is_troubled(run.task) || (run.task.is_standby() && is_needed())
    }

    fn check_unfinished(&self, run: &Run) -> Result<(), &'static str> {
        let submission = &self.submissions[run.command.submission];
        let history = &submission.tasks[&run.task];
        let must_stay_done = submission.role.kind() == JobKind::Batch && !submission.role.gang;
        if submission.finished.contains(&run.task) {
            Err("starts, and was reported finished")
        } else if submission.outcome.is_some() && !(run.is_relaunch && history.lost_a_node) {
            Err("starts, and its job was reported ended")
        } else if must_stay_done && history.has_succeeded && !history.lost_a_node && !history.lost_a_keeper {
            Err("starts, and has already succeeded")
        } else {
            Ok(())
        }
    }

    fn check_room(&self, run: &Run) -> Result<(), String> {
        let neighbours = self.runs.values().filter(|it| it.node == run.node);
        if let Some(other) =
            neighbours.clone().find(|it| it.ports.iter().any(|port| run.ports.contains(port)))
        {
            return Err(format!("has a port of {other}"));
        }
        // An opportunistic task gives way with its CPUs, but keeps its memory.
        let held = |it: &Run| Resources {
            millicpus: if it.is_opportunistic { 0 } else { it.size.millicpus },
            ..it.size
        };
        let taken = neighbours.fold(held(run), |sum, it| sum + held(it));
        match taken.millicpus <= CAPACITY.millicpus && taken.memory_bytes <= CAPACITY.memory_bytes {
            true => Ok(()),
            false => Err(format!("brings its node to {taken}")),
        }
    }

    fn check_state(&mut self, pid: Pid, run: &Run) -> Result<(), String> {
        let name_of = |run: &Run| &self.submissions[run.command.submission].name;
        let name = name_of(run).clone();
        let copies =
            self.runs.values().filter(|it| *name_of(it) == name && it.task.index() == run.task.index());
        for other in copies {
            if other.node == run.node {
                return Err(format!("shares its folder with {other}"));
            } else if !(run.task.is_standby() || other.task.is_standby() || self.is_fenced(other)) {
                return Err(format!("runs beside {other}"));
            }
        }
        if run.task.is_standby() {
            return Ok(());
        }
        let keeps_state = !self.lineages.failing_over.contains(&name);
        let Some((last, container)) =
            self.lineages.latest.insert((name, run.task.index()), (pid, run.container))
        else {
            return Ok(());
        };
        self.tally.moves += u64::from(last.host != pid.host);
        if run.container < container {
            Err(format!("has a lower HEDDLE_EPOCH than {container}, which ran before it"))
        } else if keeps_state && run.found != Some(last) {
            Err(format!("finds the state of {:?}, and not that of {last:?}", run.found))
        } else {
            Ok(())
        }
    }

    fn latest_of(&self, run: &Run) -> Option<(Pid, ContainerId)> {
        let key = (self.submissions[run.command.submission].name.clone(), run.task.index());
        self.lineages.latest.get(&key).copied().filter(|_| run.is_stateful && !run.task.is_standby())
    }
}
