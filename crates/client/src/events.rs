//! Reading events: each once and in order, however often the connection breaks.

use std::collections::HashMap;

use heddle_protocol::{
    JobId, TaskId,
    wire::{self, EventBatch, EventsRequest},
};
use jiff::Timestamp;
use serde::{Serialize, Serializer};
use tonic::{Status, Streaming};

use crate::{
    Client, Error,
    client::Outage,
    status::{timestamp, unless_unset},
};

/// Something that happened.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
#[non_exhaustive]
pub struct Event {
    /// It grows across the whole cluster, and is never reused.
    pub sequence: u64,
    /// When.
    pub at: Timestamp,
    /// Absent for the cluster's own events.
    #[serde(serialize_with = "as_text")]
    #[schema(value_type = Option<String>)]
    pub job: Option<JobId>,
    /// For programs, in snake case, such as `task_failed`.
    pub kind: String,
    /// The role of its task, unless the job no longer has that role.
    pub role: Option<String>,
    /// The index of its task, if it has one.
    pub index: Option<u32>,
    /// Which of that task's standbys, from 1, if it is about one.
    pub standby: Option<u32>,
    /// Where.
    pub node: Option<String>,
    /// A whole sentence, which names the task and the node.
    pub message: String,
}

/// Which events to read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct EventOptions {
    /// Without it, the cluster's own and those of every job that you may see inside.
    pub job: Option<JobId>,
    /// Only those with a later [`Event::sequence`].
    pub after: u64,
    /// Go on until the job has ended, or for ever if there is none.
    pub follow: bool,
}

/// Events that are being read.
#[derive(Debug)]
pub struct Events {
    client: Client,
    options: EventOptions,
    open: Option<Streaming<EventBatch>>,
    /// By job and number.
    role_names: HashMap<(u64, u32), Option<String>>,
}

impl Client {
    /// Reads the events that the cluster has kept, oldest first.
    pub fn events(&self, options: EventOptions) -> Events {
        Events { client: self.clone(), options, open: None, role_names: HashMap::new() }
    }
}

impl Event {
    /// The wire has only the number of its task's role.
    pub(crate) fn new(event: wire::Event, role: Option<String>) -> Self {
        let wire::Event { sequence, at, job, kind, task, node, message, .. } = event;
        let task = task.map(TaskId);
        Self {
            sequence,
            at: timestamp(at),
            job: unless_unset(job).map(JobId),
            kind,
            role,
            index: task.map(TaskId::index),
            standby: task.and_then(|task| unless_unset(task.copy())),
            node: unless_unset(node),
            message,
        }
    }
}

impl Events {
    /// The events that are ready, or none at the end.
    pub async fn next(&mut self) -> Result<Option<Vec<Event>>, Error> {
        let mut outage = Outage::default();
        loop {
            let broken = match self.next_batch(&mut outage).await {
                Ok(Some(batch)) => return self.deliver(batch).await.map(Some),
                Ok(None) if !self.options.follow => return Ok(None),
                Ok(None) => match self.options.job {
                    // One more reading, for whatever came between the close and the job's end.
                    Some(job) if self.client.status(job).await?.state.is_final() => {
                        (self.open, self.options.follow) = (None, false);
                        continue;
                    }
                    _ => Status::unavailable("the stream of events was closed"),
                },
                Err(status) => status,
            };
            self.open = None;
            outage.ride_out(&self.client, &broken).await?;
        }
    }

    async fn next_batch(&mut self, outage: &mut Outage) -> Result<Option<EventBatch>, Status> {
        let batches = match &mut self.open {
            Some(batches) => batches,
            None => {
                let EventOptions { job, after, follow } = self.options;
                let request = EventsRequest { job: job.map_or(0, |job| job.0), after, follow };
                let batches = self.client.cluster().read_events(request).await?;
                *outage = Outage::default();
                self.open.insert(batches.into_inner())
            }
        };
        batches.message().await
    }

    async fn deliver(&mut self, batch: EventBatch) -> Result<Vec<Event>, Error> {
        let mut events = Vec::with_capacity(batch.events.len());
        for event in batch.events {
            let role = match event.task {
                Some(task) => self.role_name(event.job, TaskId(task).role()).await?,
                None => None,
            };
            events.push(Event::new(event, role));
        }
        self.options.after = events.last().map_or(self.options.after, |last| last.sequence);
        Ok(events)
    }

    async fn role_name(&mut self, job: u64, number: u32) -> Result<Option<String>, Error> {
        if !self.role_names.contains_key(&(job, number)) {
            let roles = match self.client.status(JobId(job)).await {
                Err(Error::NotFound(_)) => Vec::new(),
                status => status?.roles,
            };
            self.role_names.extend(roles.into_iter().map(|role| ((job, role.number), Some(role.name))));
        }
        Ok(self.role_names.entry((job, number)).or_default().clone())
    }
}

fn as_text<S: Serializer>(job: &Option<JobId>, serializer: S) -> Result<S::Ok, S::Error> {
    job.map(|job| job.to_string()).serialize(serializer)
}
