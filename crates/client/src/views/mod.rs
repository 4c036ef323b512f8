//! What pages and `heddle top` show: sums, searches and single pages, each quick however large the cluster is.

mod changes;
mod configuration;
mod containers;
mod overview;
mod searches;
mod timeline;
mod use_history;

use heddle_protocol::{leader::Leader, wire::views_client::ViewsClient};
use jiff::Timestamp;
use serde::Serialize;
use tonic::{Response, Status};

pub use self::{
    changes::News,
    configuration::Configuration,
    containers::{ContainerState, ContainerStatus},
    overview::{Concern, ConcernKind, JobCounts, NodeCounts, Overview, Rack},
    searches::{EventScope, JobQuery, NodeQuery, TaskQuery},
    timeline::{Run, Timeline},
    use_history::{UseHistory, UseSample},
};
use crate::{
    Client, Error,
    status::{timestamp, unless_unset},
};

/// Part of a list.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Page<T, C> {
    /// As many as were asked for, unless they are the last.
    pub items: Vec<T>,
    /// Where the next page starts, unless this is the last.
    pub next: Option<C>,
}

impl Client {
    async fn view<Q: Clone, R, F: Future<Output = Result<Response<R>, Status>>>(
        &self,
        request: Q,
        method: impl Fn(ViewsClient<Leader>, Q) -> F,
    ) -> Result<R, Error> {
        self.retry(|channel| method(ViewsClient::new(channel), request.clone())).await
    }
}

fn known_time(micros: u64) -> Option<Timestamp> {
    unless_unset(micros).map(timestamp)
}
