//! A cluster for one job, in which every message and every step of a container waits its turn.
//!
//! `manager` plays the resource manager and `nodes` the nodes, and `sharing` what other jobs and operators
//! do. Tests set it up, let it run, and look.

mod manager;
mod nodes;
mod sharing;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use heddle_protocol::{ContainerId, Time};

pub use self::nodes::Node;
use self::{
    manager::Disk,
    nodes::{Container, Message, Phase},
    sharing::Round,
};
use super::*;
use crate::{BuiltIn, inputs::Inputs, session::Session};

#[derive(Default)]
pub struct World {
    pub now: Time,
    /// With one, steps are taken in any order.
    pub shuffle: Option<fastrand::Rng>,
    master: Option<Session<BuiltIn>>,
    to_master: VecDeque<MasterUpdate>,
    to_manager: VecDeque<MasterRequest>,
    to_nodes: Vec<Message>,

    pub spec: JobSpec,
    previous: JobSpec,
    pub rollout: Rollout,
    pub records: BTreeMap<u32, TaskRecord>,
    pub homes: BTreeMap<u32, Home>,
    pub actions: BTreeMap<u64, Action>,
    pub counters: Counters,
    pub outcome: Option<Outcome>,
    /// Each with the number of grants that it has had.
    pub asks: BTreeMap<u32, (Ask, u64)>,
    pub exits: BTreeMap<u64, PlacedContainer>,
    last_container: u64,
    disk: Disk,
    pub drains: BTreeMap<String, NodeDrain>,
    pub let_go: BTreeSet<String>,
    pub rounds: Vec<Round>,
    /// Something has happened that lets a stateless service task run twice at once.
    may_overlap: bool,

    pub nodes: BTreeMap<String, Node>,
    containers: BTreeMap<u64, Container>,
    /// How often each task's state has been written to. Each run writes once.
    writes: BTreeMap<u32, u64>,

    /// All that the master has sent, and what came of it.
    pub requests: Vec<MasterRequest>,
    pub events: Vec<Event>,
    pub stop_calls: Vec<u64>,
    pub runs: BTreeMap<u32, u32>,
    /// The tasks that have run with less than they had written.
    pub lost_writes: BTreeSet<u32>,
    /// The fewest tasks that have been up at once, since a test last set it.
    pub fewest_up: usize,
}

impl World {
    /// Nodes `n1`, `n2`… with these numbers of slots, and a job that has no master yet.
    pub fn new(nodes: &[u64], roles: impl IntoIterator<Item = Role>) -> Self {
        let roles: Vec<_> = (0..).zip(roles).map(|(number, role)| Role { number, ..role }).collect();
        Self {
            now: Time(0) + 1_000_000 * SECOND,
            spec: JobSpec {
                name: "job".into(),
                kind: roles[0].kind,
                roles,
                master: None,
                ..Default::default()
            },
            rollout: Rollout { version: 1, ..Rollout::default() },
            nodes: (1..)
                .zip(nodes)
                .map(|(number, &slots)| (format!("n{number}"), Node::with_slots(slots)))
                .collect(),
            ..Self::default()
        }
    }

    /// The same, once its master has done all that it can.
    pub fn started(nodes: &[u64], role: Role) -> Self {
        Self::new(nodes, [role]).start()
    }

    /// An earlier job of the name left the state of these tasks on these nodes.
    pub fn with_homes(mut self, homes: &[(u32, &str)]) -> Self {
        for &(task, node) in homes {
            let home =
                Home { task, node: node.into(), generation: 1, used: true, leased: true, ..Home::default() };
            self.homes.insert(task, home);
            self.node(node).folders.insert((TaskId(task).active().0, 1), 1);
            self.writes.insert(TaskId(task).active().0, 1);
        }
        self.last_container = 1;
        self
    }

    pub fn start(mut self) -> Self {
        self.replace_master();
        self.settle();
        self
    }

    pub fn node(&mut self, name: &str) -> &mut Node {
        self.nodes.get_mut(name).unwrap()
    }

    /// Takes steps until there are none left, with no time passing.
    pub fn settle(&mut self) {
        assert!((0..100_000).any(|_| !self.step()), "the master never comes to rest");
    }

    pub fn step_until(&mut self, condition: impl Fn(&Self) -> bool) {
        while !condition(self) {
            assert!(self.step(), "it came to rest first");
        }
    }

    /// Lets time pass, and settles at each of the master's deadlines.
    pub fn pass(&mut self, duration: Duration) {
        let end = self.now + duration;
        self.settle();
        while self.now < end {
            self.tick(end.since(self.now));
            self.settle();
        }
    }

    /// Lets time pass up to the master's next deadline, or for this long, with nothing else happening.
    pub fn tick(&mut self, most: Duration) {
        let deadline = self.master.as_ref().and_then(Session::next_deadline);
        self.now = deadline.unwrap_or(self.now + most).clamp(self.now, self.now + most);
        self.turn();
    }

    /// Delivers one message, or moves one container on. False if there is nothing to do.
    pub fn step(&mut self) -> bool {
        let mut order = [Self::step_manager, Self::step_master, Self::step_calls, Self::step_containers];
        self.shuffle.iter_mut().for_each(|rng| rng.shuffle(&mut order));
        let stepped = order.into_iter().any(|step| step(self));
        self.check_processes();
        stepped
    }

    fn step_master(&mut self) -> bool {
        let Some((update, master)) = self.to_master.pop_front().zip(self.master.as_mut()) else {
            return false;
        };
        master.update(update, &Inputs::default(), self.now);
        self.turn();
        true
    }

    /// Has the resource manager do all that it can, and the master hear all of that in one turn.
    pub fn catch_up_at_once(&mut self) {
        while self.step_manager() {}
        for update in self.to_master.drain(..) {
            self.master.as_mut().unwrap().update(update, &Inputs::default(), self.now);
        }
        self.turn();
    }

    fn tell_master(&mut self, event: crate::Event) {
        if let Some(master) = &mut self.master {
            master.handle(event, self.now);
        }
        self.turn();
    }

    fn turn(&mut self) {
        let Some(effects) = self.master.as_mut().map(|master| master.finish_turn(self.now)) else { return };
        self.requests.extend(effects.requests.iter().cloned());
        self.to_manager.extend(effects.requests);
        self.to_nodes.extend(effects.starts.into_iter().map(Box::new).map(Message::Start));
        self.to_nodes.extend(effects.calls.into_iter().map(Box::new).map(Message::Call));
    }

    fn pick(&mut self, count: usize) -> Option<usize> {
        (count > 0).then(|| self.shuffle.as_mut().map_or(0, |rng| rng.usize(..count)))
    }

    /// The container in which a task has a process.
    pub fn container(&self, task: u32) -> Option<u64> {
        self.containers
            .iter()
            .find(|(_, it)| it.task == Some(task) && it.pid != 0 && !it.lost)
            .map(|(&id, _)| id)
    }

    /// The node on which a task has a process, or `-`.
    pub fn place(&self, task: u32) -> &str {
        self.container(task).map_or("-", |id| &self.containers[&id].node)
    }

    /// Those of the first role's tasks.
    pub fn places(&self) -> String {
        Vec::from_iter((0..self.spec.roles[0].tasks).map(|task| self.place(task))).join(" ")
    }

    /// The script that each of the first role's tasks runs, or `-`.
    pub fn versions(&self) -> String {
        let script = |task| self.container(task).map_or("-", |id| &self.containers[&id].script);
        Vec::from_iter((0..self.spec.roles[0].tasks).map(script)).join(" ")
    }

    /// How many containers hold room.
    pub fn held(&self) -> usize {
        self.containers.values().filter(|container| !container.lost).count()
    }

    /// What the resource manager has been asked for and has not given: `n1` for that node only,
    /// `n1?` for that by preference, `any`.
    pub fn wanted(&self) -> Vec<(String, u32)> {
        let name = |ask: &Ask| match (&*ask.node, ask.strict) {
            ("", _) => "any".to_owned(),
            (node, strict) => format!("{node}{}", if strict { "" } else { "?" }),
        };
        self.asks.values().filter(|(ask, _)| ask.count > 0).map(|(ask, _)| (name(ask), ask.count)).collect()
    }

    /// The counts of requests for a task's own node and for any, once they have been sent.
    pub fn request_counts(&mut self) -> (u64, u64) {
        self.pass(100 * MILLISECOND);
        (self.counters.preferred_host_requests, self.counters.any_host_requests)
    }

    pub fn given_back(&self) -> Vec<u64> {
        self.requests.iter().flat_map(|request| request.revoke.clone()).collect()
    }

    pub fn released(&self) -> Vec<u64> {
        self.requests.iter().flat_map(|request| request.release.clone()).collect()
    }

    pub fn events_of(&self, kind: &str) -> Vec<&str> {
        self.events.iter().filter(|event| event.kind == kind).map(|event| &*event.message).collect()
    }

    pub fn ended(&self) -> Option<JobState> {
        self.outcome.as_ref().map(Outcome::state)
    }

    /// How an action stands, and what it says.
    pub fn action(&self, id: u64) -> (State, &str) {
        (self.actions[&id].state(), &self.actions[&id].message)
    }
}

#[track_caller]
pub fn assert_wanted(world: &World, expected: &[(&str, u32)]) {
    assert_eq!(Vec::from_iter(world.wanted().iter().map(|(node, count)| (&**node, *count))), expected);
}
