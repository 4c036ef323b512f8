//! Turns tasks that want to run into asks, and grants back into tasks.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    ops::Range,
};

use heddle_protocol::{
    ContainerId, Resources, TaskId,
    paging::weight,
    wire::{Ask, Granted, Launch, Role},
};
use rangemap::{RangeMap, RangeSet};

use crate::Effects;

/// The container that a task wants, and where.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Want {
    /// The node to try first. Empty for no preference.
    pub node: String,
    /// Take no other node.
    pub strict: bool,
    /// Nodes not to use.
    pub avoid: Vec<String>,
    /// Nodes not to use, nor their racks if the cluster has others.
    pub apart_from: Vec<String>,
    /// A container on `node` whose room counts as free.
    pub replaces: Option<ContainerId>,
    /// Standbys are served after tasks.
    pub standby: bool,
    /// It holds no room, and may have to wait on its node. It cannot replace a container.
    pub opportunistic: bool,
    /// If not zero, how many containers are to be granted all at once. Exactly so many tasks must want this.
    pub gang: u32,
    /// If it is `strict`, its node will do even while it drains.
    pub despite_drain: bool,
    size: Resources,
    named: BTreeMap<String, u64>,
    ports: Vec<u32>,
    labels: BTreeMap<String, String>,
    role: u32,
    max_per_node: u32,
}

impl Want {
    /// A container for a task of this role, on any node that the role allows.
    pub fn of(role: &Role) -> Self {
        Self {
            size: role.task_size(),
            named: role.named.clone(),
            opportunistic: role.opportunistic,
            ports: role.launch.as_ref().map(Launch::fixed_ports).unwrap_or_default(),
            labels: role.labels.clone(),
            role: role.number,
            max_per_node: role.max_per_node,
            ..Self::default()
        }
    }

    /// The same, on this node if it has room.
    pub fn preferring(self, node: &str) -> Self {
        Self { node: node.to_owned(), strict: false, ..self }
    }

    /// The same, on this node or not at all.
    pub fn only_on(self, node: &str) -> Self {
        Self { node: node.to_owned(), strict: true, ..self }
    }

    /// Whether a container on this node would do, as far as its name tells.
    pub fn allows(&self, node: &str) -> bool {
        let excluded = self.avoid.iter().chain(&self.apart_from).any(|other| other == node);
        !excluded && (!self.strict || self.node == node)
    }

    /// A task that has only one place to go is served before those that could go anywhere.
    fn priority(&self) -> i32 {
        2 * i32::from(self.standby) + i32::from(self.node.is_empty())
    }
}

/// The asks of one stream. Tasks that want the same share an ask, and get its grants in the order in
/// which they came.
#[derive(Debug, Default)]
pub struct Allocator {
    lines: BTreeMap<AskId, Line>,
    by_want: BTreeMap<Want, AskId>,
    waiting: RangeMap<u32, (AskId, Ticket)>,
    last_ticket: Ticket,
    next_ask: AskId,
    /// Asks whose counts the resource manager has wrong. A grant lowers the count at both ends.
    changed: BTreeSet<AskId>,
    /// Asks that grants have emptied. Withdrawing them can wait for a request that is sent anyway.
    idle: BTreeSet<AskId>,
}

type AskId = u32;
/// Smaller is sooner.
type Ticket = u64;

#[derive(Debug, Default)]
struct Line {
    want: Want,
    tasks: BTreeMap<Ticket, RangeSet<u32>>,
    count: u32,
    received: u64,
}

impl Allocator {
    /// Asks for a container for each of the tasks with these numbers, in place of what they wanted before.
    pub fn request(&mut self, tasks: Range<u32>, want: Want) {
        if tasks.is_empty() {
            return;
        }
        self.cancel(tasks.clone());
        let id = *self.by_want.entry(want).or_insert_with_key(|want| {
            self.lines.insert(self.next_ask, Line { want: want.clone(), ..Line::default() });
            self.next_ask += 1;
            self.next_ask - 1
        });
        self.last_ticket += 1;
        self.lines.entry(id).and_modify(|line| {
            line.count += tasks.len() as u32;
            line.tasks.insert(self.last_ticket, [tasks.clone()].into());
        });
        self.waiting.insert(tasks, (id, self.last_ticket));
        self.changed.insert(id);
    }

    /// Stops asking for any of the tasks with these numbers.
    pub fn cancel(&mut self, tasks: Range<u32>) {
        let asks = self.remove(tasks);
        self.changed.extend(asks);
    }

    /// What a task is waiting for, if anything.
    pub fn want_of(&self, task: TaskId) -> Option<&Want> {
        self.waiting.get(&task.0).map(|(ask, _)| &self.lines[ask].want)
    }

    /// The task that a grant goes to. A spare grant, which no task wants any more, is given back.
    pub fn assign(&mut self, grant: &Granted, effects: &mut Effects) -> Option<TaskId> {
        let task = self.lines.get_mut(&grant.ask).and_then(|line| {
            line.received += 1;
            Some(line.tasks.first_key_value()?.1.first()?.start)
        });
        match task {
            Some(task) => drop(self.remove(task..task + 1)),
            None => effects.give_back(ContainerId(grant.container)),
        }
        if self.lines.get(&grant.ask).is_some_and(|line| line.count == 0) {
            self.idle.insert(grant.ask);
        }
        task.map(TaskId)
    }

    /// Tells the resource manager what has changed. Call it last in a turn.
    pub fn flush(&mut self, effects: &mut Effects) {
        if self.changed.is_empty() && effects.requests.is_empty() {
            return;
        }
        let changed = mem::take(&mut self.changed);
        for id in mem::take(&mut self.idle).union(&changed) {
            match self.lines.get(id) {
                Some(Line { count: 0, want, .. }) => {
                    self.by_want.remove(want);
                    self.lines.remove(id);
                    effects.request().withdraw.push(*id);
                }
                Some(line) => {
                    let ask = line.ask(*id);
                    effects.request_with_room_for(weight(&ask)).asks.push(ask);
                }
                None => {}
            }
        }
    }

    /// Takes tasks out of their lines, and says which those were.
    fn remove(&mut self, tasks: Range<u32>) -> Vec<AskId> {
        let mut asks = Vec::new();
        for (range, &(ask, ticket)) in self.waiting.overlapping(&tasks) {
            let leaving = range.start.max(tasks.start)..range.end.min(tasks.end);
            self.lines.entry(ask).and_modify(|line| line.leave(ticket, leaving));
            asks.push(ask);
        }
        if !asks.is_empty() {
            self.waiting.remove(tasks);
        }
        asks
    }
}

impl Line {
    fn leave(&mut self, ticket: Ticket, tasks: Range<u32>) {
        let Some(together) = self.tasks.get_mut(&ticket) else { return };
        self.count -= tasks.len() as u32;
        together.remove(tasks);
        if together.is_empty() {
            self.tasks.remove(&ticket);
        }
    }

    fn ask(&self, id: AskId) -> Ask {
        let want = self.want.clone();
        Ask {
            id,
            priority: want.priority(),
            count: self.count,
            received: self.received,
            size: Some(want.size),
            replaces: want.replaces.filter(|_| !want.opportunistic).map_or(0, |container| container.0),
            node: want.node,
            strict: want.strict,
            ports: want.ports,
            labels: want.labels,
            role: want.role,
            max_per_node: want.max_per_node,
            among: Vec::new(),
            avoid: want.avoid,
            apart_from: want.apart_from,
            named: want.named,
            opportunistic: want.opportunistic,
            gang: want.gang,
            despite_drain: want.despite_drain,
        }
    }
}
