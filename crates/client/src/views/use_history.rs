//! How much of the cluster has been in use.

use std::time::Duration;

use heddle_protocol::wire;
use jiff::Timestamp;
use serde::Serialize;

use crate::{Amounts, Client, Error, status::timestamp};

/// The cluster's use, in even steps up to now.
#[derive(Clone, Debug, PartialEq, Serialize, utoipa::ToSchema)]
#[non_exhaustive]
pub struct UseHistory {
    /// How long each step is.
    pub step_seconds: f64,
    /// Oldest first. A step of which nothing is known has none.
    pub samples: Vec<UseSample>,
}

/// The means of what [`Overview`](crate::Overview) said during one step. Bytes and GPUs are rounded.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, utoipa::ToSchema)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct UseSample {
    /// When the step began.
    pub at: Timestamp,
    pub capacity: Amounts,
    pub used: Amounts,
    pub tasks_running: f64,
    pub tasks_waiting: f64,
}

impl Client {
    /// The cluster's use over the last `span`, up to a week, in at most 240 steps.
    pub async fn use_history(&self, span: Duration) -> Result<UseHistory, Error> {
        let request = wire::UseHistoryRequest { span_ms: span.as_millis().try_into().unwrap_or(u64::MAX) };
        let reply =
            self.view(request, async |mut views, request| views.get_use_history(request).await).await?;
        let samples = reply.samples.into_iter().map(Into::into).collect();
        Ok(UseHistory { step_seconds: reply.step_ms as f64 / 1000.0, samples })
    }
}

impl From<wire::UseSample> for UseSample {
    fn from(sample: wire::UseSample) -> Self {
        let amounts = |millicpus: f64, memory_bytes: f64, gpus: f64| Amounts {
            cpus: millicpus.round() / 1000.0,
            memory_bytes: memory_bytes.round() as u64,
            gpus: gpus.round() as u64,
        };
        Self {
            at: timestamp(sample.from),
            capacity: amounts(sample.millicpus, sample.memory_bytes, sample.gpus),
            used: amounts(sample.millicpus_used, sample.memory_bytes_used, sample.gpus_used),
            tasks_running: sample.tasks_running,
            tasks_waiting: sample.tasks_waiting,
        }
    }
}
