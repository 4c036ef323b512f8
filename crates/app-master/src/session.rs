//! The stream to the resource manager, with no I/O: it gathers each snapshot, and turns what follows
//! into a master's events.

use std::{collections::BTreeMap, mem, rc::Rc};

use heddle_protocol::{
    ContainerId, Time,
    wire::{Exit, ExitReason, JobState, MasterUpdate, NodeAccess, NodeDrain, Preemption},
};

use crate::{Effects, Event, Job, Master, Placed, Snapshot, inputs::Inputs};

/// A master, and what it needs between the messages of its stream.
pub struct Session<M> {
    snapshot: Snapshot,
    /// What a snapshot has besides, to tell the master as soon as there is one.
    nodes: Vec<NodeAccess>,
    drains: Vec<NodeDrain>,
    preemptions: Vec<Preemption>,
    master: Option<M>,
    /// Starts that no node confirmed. Only the node knows whether they happened, and giving their grants
    /// back makes it say.
    unconfirmed: Vec<ContainerId>,
    /// The containers that were last known to have a process. A resource manager that has restarted knows
    /// nothing of those on a node that it then loses, so only we can say that they were lost.
    running: BTreeMap<ContainerId, Placed>,
    /// Why the resource manager has told the master to end.
    pub dismissal: Option<String>,
}

impl<M: Master> Session<M> {
    /// For a master on this node.
    pub fn new(node: String, reconnected: bool) -> Self {
        let snapshot = Snapshot { node, reconnected, ..Snapshot::default() };
        let (nodes, drains, preemptions, unconfirmed, running) = Default::default();
        Self { snapshot, nodes, drains, preemptions, master: None, unconfirmed, running, dismissal: None }
    }

    /// Gets ready for a new stream, after the last has broken.
    pub fn reconnect(&mut self) {
        let reconnected = self.snapshot.reconnected || self.master.is_some();
        let fresh = Self::new(mem::take(&mut self.snapshot.node), reconnected);
        *self = Self { running: mem::take(&mut self.running), ..fresh };
    }

    /// The `inputs` are those of any spec that the update has.
    pub fn update(&mut self, update: MasterUpdate, inputs: &Inputs, now: Time) {
        if !update.shutdown.is_empty() {
            self.dismissal = Some(update.shutdown);
            return;
        }
        let job = update
            .spec
            .map(|spec| Rc::new(Job::new(spec, update.rollout.unwrap_or_default(), inputs.clone())));
        let containers = Vec::from_iter(update.containers.into_iter().map(Placed::from));
        if self.master.is_some() {
            containers.iter().for_each(|placed| self.note(placed));
        }
        self.drains.extend(update.drains);
        self.preemptions.extend(update.preemptions);
        let finished =
            update.finished.iter().map(|tasks| (tasks.range.unwrap_or_default().range(), tasks.state()));
        let finished = finished.filter(|(tasks, _)| !tasks.is_empty());
        if let Some(master) = &mut self.master {
            finished.for_each(|(tasks, state)| master.handle_returning(tasks, state));
            let events = (update.homes.into_iter().map(Event::Home))
                .chain(job.map(Event::JobChanged))
                .chain(update.nodes.into_iter().map(Event::Introduced))
                .chain(containers.into_iter().map(Event::Container))
                .chain(update.grants.into_iter().map(Event::Granted))
                .chain(update.actions.into_iter().map(Event::Action))
                .chain((update.stored > 0).then_some(Event::Stored(update.stored)));
            events.for_each(|event| master.handle(event, now));
            return self.pass_on_notices(now);
        }

        let snapshot = &mut self.snapshot;
        snapshot.job = job.unwrap_or_else(|| snapshot.job.clone());
        snapshot.counters = update.counters.unwrap_or(snapshot.counters);
        snapshot.finished.extend(finished);
        snapshot.records.extend(update.records);
        snapshot.homes.extend(update.homes);
        snapshot.containers.extend(containers);
        snapshot.actions.extend(update.actions);
        self.nodes.extend(update.nodes);
        if !update.more {
            let emptied = Snapshot { node: snapshot.node.clone(), ..Snapshot::default() };
            let mut snapshot = mem::replace(snapshot, emptied);
            self.add_the_lost(&mut snapshot.containers);
            snapshot.containers.sort_by_key(|container| container.id);
            self.master = Some(M::resume(snapshot, now));
            self.pass_on_notices(now);
        }
    }

    /// Adds to a snapshot's containers the end of each that was running, and is not among them.
    fn add_the_lost(&mut self, containers: &mut Vec<Placed>) {
        let mut lost = mem::take(&mut self.running);
        for placed in containers.iter() {
            lost.remove(&placed.id);
            self.note(placed);
        }
        containers.extend(lost.into_values().map(|mut placed| {
            let cause = format!("{} has not reported it since the resource manager restarted", placed.node);
            placed.status.exit = Some(Exit::because(ExitReason::NodeLost, cause));
            placed
        }));
    }

    fn note(&mut self, placed: &Placed) {
        if placed.status.pid == 0 || placed.status.exit.is_some() {
            self.running.remove(&placed.id);
        } else {
            self.running.insert(placed.id, placed.clone());
        }
    }

    fn pass_on_notices(&mut self, now: Time) {
        let Some(master) = &mut self.master else { return };
        self.nodes.drain(..).for_each(|node| master.handle(Event::Introduced(node), now));
        self.drains.drain(..).for_each(|drain| master.handle_drain(drain, now));
        self.preemptions.drain(..).for_each(|notice| master.handle_preemption(notice, now));
    }

    /// Passes on what came of a call to a node.
    pub fn handle(&mut self, event: Event, now: Time) {
        let Some(master) = &mut self.master else { return };
        if let Event::StartFailed(container, _) = event {
            self.unconfirmed.push(container);
        }
        master.handle(event, now);
    }

    /// Gives up all that the turn produced.
    pub fn finish_turn(&mut self, now: Time) -> Effects {
        let mut effects = Effects::default();
        match (&self.dismissal, &mut self.master) {
            (Some(reason), _) => {
                effects.finish(JobState::Failed, format!("its master was told to end: {reason}"))
            }
            (None, Some(master)) => effects = master.finish_turn(now),
            (None, None) => {}
        }
        self.unconfirmed.drain(..).for_each(|container| effects.give_back(container));
        effects
    }

    /// When the next turn is due, if no event comes first.
    pub fn next_deadline(&self) -> Option<Time> {
        self.master.as_ref()?.next_deadline()
    }
}
