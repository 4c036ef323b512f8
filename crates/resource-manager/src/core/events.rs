//! What has happened, for people to read: the latest events of each job, and of the cluster.

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
    ops::Bound,
};

use heddle_protocol::{
    ContainerId, JobId, TaskId, clip,
    spec::NAME_LIMIT,
    wire::{
        Event, LatestEvents, LatestEventsRequest, claims, latest_events::Entry, latest_events_request::Scope,
    },
};
use prost::Message;

use super::{
    Core,
    journal::Journal,
    pages::{page, page_of},
};
use crate::{records::RecordKey, refusal::Refusal, scheduler::NodeId};

/// Stands for the cluster, where a job is expected.
pub const CLUSTER: JobId = JobId(0);
const KEPT_PER_JOB: usize = 1000;
/// Past this many in all, the oldest go whoever's they are.
const KEPT_IN_ALL: usize = 200_000;
/// Of a master's request that has more, the last are kept.
const KEPT_PER_REQUEST: usize = 256;

pub struct EventLog {
    /// By sequence number. They are kept encoded, which takes a third of the memory.
    events: BTreeMap<u64, (JobId, Box<[u8]>)>,
    /// Each job's sequence numbers, oldest first.
    rings: BTreeMap<JobId, VecDeque<u64>>,
    next: u64,
    /// Those of this turn.
    fresh: Vec<Event>,
}

/// Some of the events that a reader asked for.
#[derive(Debug)]
pub struct EventPage {
    pub events: Vec<Event>,
    /// The sequence number to read on after.
    pub after: u64,
    /// Whether there are already later ones.
    pub more: bool,
}

impl EventLog {
    pub fn restore(stored: Vec<Event>, epoch: u32) -> Self {
        let (events, rings, fresh) = Default::default();
        // Like containers, events are numbered from the epoch, and so need no stored counter.
        let mut log = Self { events, rings, fresh, next: ContainerId::first_of(epoch).0 };
        stored.iter().for_each(|event| log.keep(event));
        log
    }

    pub fn go_on_from(&mut self, epoch: u32) {
        self.next = ContainerId::first_of(epoch).0;
    }

    pub fn latest_of(&self, job: JobId) -> u64 {
        self.rings.get(&job).and_then(VecDeque::back).copied().unwrap_or(0)
    }

    pub fn last_event_of(&self, job: JobId) -> Option<Event> {
        Event::decode(&*self.events.get(&self.latest_of(job))?.1).ok()
    }

    pub fn take_fresh(&mut self) -> Vec<Event> {
        mem::take(&mut self.fresh)
    }

    pub fn delete(&mut self, job: JobId, journal: &mut Journal) {
        for sequence in self.rings.remove(&job).unwrap_or_default() {
            self.events.remove(&sequence);
            journal.delete_lazily(RecordKey::Event(sequence));
        }
    }

    fn add(&mut self, mut event: Event, journal: &mut Journal) {
        event.sequence = self.next;
        self.next += 1;
        journal.put_lazily(RecordKey::Event(event.sequence), &event);
        self.keep(&event);
        let crowded = match JobId(event.job) {
            job if self.rings[&job].len() > KEPT_PER_JOB => Some(job),
            _ => self.events.values().next().filter(|_| self.events.len() > KEPT_IN_ALL).map(|(job, _)| *job),
        };
        if let Some(oldest) = crowded.and_then(|job| self.rings.get_mut(&job)?.pop_front()) {
            self.events.remove(&oldest);
            journal.delete_lazily(RecordKey::Event(oldest));
        }
        self.fresh.push(event);
    }

    fn keep(&mut self, event: &Event) {
        self.events.insert(event.sequence, (JobId(event.job), event.encode_to_vec().into()));
        self.rings.entry(JobId(event.job)).or_default().push_back(event.sequence);
    }
}

impl Core {
    /// A job's events or, for [`CLUSTER`], all that the caller may see. They are on disk by the next barrier.
    pub fn read_events(
        &mut self,
        caller: &claims::Client,
        id: JobId,
        after: u64,
    ) -> Result<EventPage, Refusal> {
        self.journal.hurry();
        let log = &self.events;
        let sequences: &mut dyn Iterator<Item = &u64> = match id {
            CLUSTER => &mut log.events.range((Bound::Excluded(after), Bound::Unbounded)).map(|(key, _)| key),
            _ => {
                self.job(id)?.require_open_to(caller)?;
                let ring = log.rings.get(&id).into_iter();
                &mut ring.flat_map(|ring| ring.range(ring.partition_point(|&sequence| sequence <= after)..))
            }
        };
        let (events, next) = page(sequences, |sequence| self.event_for(caller, **sequence));
        Ok(EventPage { events, after: after.max(next.unwrap_or(&log.next) - 1), more: next.is_some() })
    }

    pub fn latest_events(
        &self,
        caller: &claims::Client,
        request: &LatestEventsRequest,
    ) -> Result<LatestEvents, Refusal> {
        let (log, before) = (&self.events, request.before.unwrap_or(u64::MAX));
        let (ring, node) = match &request.scope {
            None => (None, None),
            Some(Scope::Node(node)) => (Some(CLUSTER), Some(node)),
            Some(Scope::Job(job)) => (Some(JobId(*job)), None),
        };
        if let Some(id) = ring.filter(|&id| id != CLUSTER) {
            self.job(id)?.require_open_to(caller)?;
        }
        let sequences: &mut dyn Iterator<Item = &u64> = match ring {
            None => &mut log.events.range(..before).rev().map(|(key, _)| key),
            Some(id) => &mut log.rings.get(&id).into_iter().flatten().rev().skip_while(|&&it| it >= before),
        };
        let (events, next) = page_of(request.limit, sequences, |sequence| {
            let event =
                self.event_for(caller, **sequence).filter(|it| node.is_none_or(|node| *node == it.node))?;
            let job = self.jobs.get(&JobId(event.job));
            let role = job.zip(event.task).and_then(|(job, task)| job.spec().role(TaskId(task).role()));
            Some(Entry { role: role.map(|role| role.name.clone()).unwrap_or_default(), event: Some(event) })
        });
        Ok(LatestEvents { events, next: next.map(|sequence| sequence + 1) })
    }

    fn event_for(&self, caller: &claims::Client, sequence: u64) -> Option<Event> {
        let (job, encoded) = &self.events.events[&sequence];
        let visible = *job == CLUSTER || self.jobs.get(job).is_some_and(|job| job.is_open_to(caller));
        visible.then(|| Event::decode(&**encoded).ok())?
    }

    /// Records one of our own events.
    pub(super) fn note(&mut self, job: JobId, kind: &str, message: String) {
        self.record_event(Event { job: job.0, kind: kind.into(), message, ..Event::default() });
    }

    /// Records an event of the cluster's. `what` completes a sentence that starts with the node's name.
    pub(super) fn note_of_node(&mut self, node: NodeId, kind: &str, what: &str) {
        let node = self.nodes[node.0].name().to_owned();
        self.record_event(Event {
            kind: kind.into(),
            message: format!("{node} {what}"),
            node,
            ..Event::default()
        });
    }

    pub(super) fn record_masters_events(&mut self, job: JobId, events: Vec<Event>) {
        let surplus = events.len().saturating_sub(KEPT_PER_REQUEST);
        for mut event in events.into_iter().skip(surplus) {
            for name in [&mut event.kind, &mut event.node] {
                name.truncate(name.floor_char_boundary(NAME_LIMIT));
                name.retain(|c| !c.is_control());
            }
            self.record_event(Event { job: job.0, ..event });
        }
    }

    pub(super) fn record_event(&mut self, mut event: Event) {
        clip(&mut event.message);
        self.changed.extend(Some(JobId(event.job)).filter(|&job| job != CLUSTER));
        self.events.add(Event { at: self.now.0, ..event }, &mut self.journal);
    }
}
