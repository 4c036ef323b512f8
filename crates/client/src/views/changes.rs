//! Hearing that something has changed, so that what shows it need not poll.

use std::time::Duration;

use futures_util::{Stream, stream};
use heddle_protocol::{
    JobId,
    leader::{Absence, Retries},
    transport,
    wire::{self, views_client::ViewsClient},
};
use tonic::{Status, Streaming};

use crate::{Client, Error};

const LONGEST_WAIT: Duration = Duration::from_millis(500);

/// What [`Client::changes`] says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum News {
    /// What was read before now may be out of date.
    Changed,
    /// The resource manager cannot be reached, for this cause. `Changed` follows when it is back.
    Away(String),
}

struct Listener {
    client: Client,
    request: wire::JobRequest,
    call: Option<Streaming<wire::Changed>>,
    /// Only during an outage.
    retries: Option<Retries>,
}

impl Client {
    /// Says [`News::Changed`] at once, and then after changes to a job, or to anything in the cluster: at most four
    /// times a second. It outlasts any outage, and ends only with a refusal.
    pub fn changes(&self, job: Option<JobId>) -> impl Stream<Item = Result<News, Error>> + Send + use<> {
        let request = wire::JobRequest { job: job.map_or(0, |job| job.0) };
        let listener = Listener { client: self.clone(), request, call: None, retries: None };
        stream::try_unfold(listener, |mut listener| async { Ok(Some((listener.next().await?, listener))) })
    }
}

impl Listener {
    async fn next(&mut self) -> Result<News, Error> {
        loop {
            let Err(status) = self.hear().await else {
                self.retries = None;
                return Ok(News::Changed);
            };
            self.call = None;
            if !transport::is_transient(&status) || Absence::behind(&status) == Some(Absence::Foreign) {
                return Err(self.client.failure(&status));
            }
            let Some(retries) = &mut self.retries else {
                self.retries = Some(self.client.channel.retries(LONGEST_WAIT));
                return Ok(News::Away(transport::root_cause(&status)));
            };
            retries.wait().await;
        }
    }

    async fn hear(&mut self) -> Result<wire::Changed, Status> {
        let call = match &mut self.call {
            Some(call) => call,
            None => {
                let mut views = ViewsClient::new(self.client.channel.clone());
                self.call.insert(views.watch_changes(self.request).await?.into_inner())
            }
        };
        call.message().await?.ok_or_else(|| Status::unavailable("the stream of changes was closed"))
    }
}
