//! The end of a failed master's log. Clients show nothing else of a start that went wrong.

use std::time::Duration;

use heddle_protocol::wire::{LogRequest, Output, log_request::Source};
use tokio::time::timeout;
use tonic::Status;

use super::applications::View;
use crate::{hadoop::YarnApplicationState, manager::Caller};

const LINES: u32 = 30;
/// As much as Hadoop gives.
const BYTES: usize = 4096;
/// Clients poll for reports, so one is not held up for a node that is away.
const PATIENCE: Duration = Duration::from_secs(1);

impl Caller {
    pub(super) async fn diagnostics(&self, view: View<'_>) -> String {
        let own = view.job.diagnostics.clone();
        let previous = match view.state().0 {
            _ if view.application.unmanaged || !view.may_see_inside() => return own,
            YarnApplicationState::Failed => false,
            YarnApplicationState::Accepted if view.attempt() > 1 => true,
            _ => return own,
        };
        let Ok(Ok(tail)) = timeout(PATIENCE, self.read_tail(view.job.job, previous)).await else {
            return own;
        };
        match String::from_utf8_lossy(&tail).trim_end() {
            "" => own,
            tail => format!("{own}\nThe stderr of the last master that failed ends with:\n{tail}"),
        }
    }

    async fn read_tail(&self, job: u64, previous: bool) -> Result<Vec<u8>, Status> {
        let request = LogRequest {
            job,
            source: Some(Source::Master(true)),
            previous,
            outputs: vec![Output::Stderr.into()],
            tail: Some(LINES),
            ..LogRequest::default()
        };
        let (mut batches, mut tail) = (self.cluster().read_logs(request).await?.into_inner(), Vec::new());
        while let Some(batch) = batches.message().await? {
            tail.extend(batch.chunks.into_iter().flat_map(|chunk| chunk.data));
            tail.drain(..tail.len().saturating_sub(BYTES));
        }
        Ok(tail)
    }
}
