//! Reading from the cluster what is on the screen, and again whenever it changes.

use std::{pin::pin, time::Duration};

use futures_util::{
    FutureExt, Stream, StreamExt, future,
    stream::{self, BoxStream, Fuse},
};
use tokio::time::{Instant, sleep_until};

use crate::{
    Client, ContainerStatus, Error, JobId, JobQuery, JobState, JobStatus, News, NodeQuery, NodeStatus,
    Overview, Page, Queues, Reason, TaskQuery, TaskStatus, cli::jobs::notable_tasks,
};

/// The most rows of a list. A filter finds the rest.
const ROWS: u32 = 1000;
/// However busy the cluster is, it is read only this often.
const INTERVAL: Duration = Duration::from_secs(1);
/// Concerns run out with no change to the cluster.
const IDLE_INTERVAL: Duration = Duration::from_secs(30);

/// What a screen is about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    Jobs(JobQuery),
    Nodes(NodeQuery),
    Queues,
    /// Only the overview.
    Concerns,
    Job(JobId),
    Node(String),
}

pub enum Reading {
    Fresh(Box<(Overview, Content)>),
    /// With the cause.
    Away(String),
}

/// What the cluster says of a [`Subject`].
#[expect(clippy::large_enum_variant, reason = "there is only ever one")]
pub enum Content {
    Jobs(Page<JobStatus, JobId>),
    Nodes(Page<NodeStatus, String>),
    Queues(Queues),
    Concerns,
    Job {
        job: JobStatus,
        reasons: Vec<Reason>,
        tasks: Vec<TaskStatus>,
    },
    Node {
        node: NodeStatus,
        containers: Page<ContainerStatus, u64>,
    },
    /// Why there is nothing to show.
    Missing(String),
}

impl Subject {
    pub fn jobs(search: &str, queue: &str, with_finished: bool) -> Self {
        let states = if with_finished { Vec::new() } else { JobState::ACTIVE.into() };
        Self::Jobs(JobQuery {
            search: search.into(),
            queue: queue.into(),
            states,
            limit: ROWS,
            ..JobQuery::default()
        })
    }

    pub fn nodes(search: &str) -> Self {
        Self::Nodes(NodeQuery { search: search.into(), limit: ROWS, ..NodeQuery::default() })
    }
}

/// A reading now, and after each change. It outlasts any outage.
pub fn follow(client: &Client, subject: Subject) -> impl Stream<Item = Result<Reading, Error>> {
    let changes = client.changes(None).boxed().fuse();
    let follower = Follower { client, subject, changes, is_stale: false, is_away: true, due: Instant::now() };
    stream::try_unfold(follower, |mut follower| async { Ok(Some((follower.next().await?, follower))) })
}

struct Follower<'a> {
    client: &'a Client,
    subject: Subject,
    changes: Fuse<BoxStream<'static, Result<News, Error>>>,
    is_stale: bool,
    is_away: bool,
    /// When the next reading may be made.
    due: Instant,
}

impl Follower<'_> {
    async fn next(&mut self) -> Result<Reading, Error> {
        let mut reading = pin!(future::Fuse::terminated());
        let mut is_reading = false;
        loop {
            let due = if self.is_stale { self.due } else { self.due + IDLE_INTERVAL };
            // A call rides out an outage in silence, so only the stream of changes can tell of one.
            tokio::select! {
                news = self.changes.select_next_some() => match news? {
                    News::Changed => (self.is_stale, self.is_away) = (true, false),
                    News::Away(cause) => {
                        (self.is_stale, self.is_away) = (false, true);
                        return Ok(Reading::Away(cause));
                    }
                },
                () = sleep_until(due), if !self.is_away && !is_reading => {
                    (self.is_stale, self.due, is_reading) = (false, Instant::now() + INTERVAL, true);
                    reading.set(future::try_join(self.client.overview(), read(self.client, &self.subject)).fuse());
                }
                fresh = &mut reading, if is_reading => return Ok(Reading::Fresh(fresh?.into())),
            }
        }
    }
}

async fn read(client: &Client, subject: &Subject) -> Result<Content, Error> {
    let content = match subject {
        Subject::Jobs(query) => client.search_jobs(query).await.map(Content::Jobs),
        Subject::Nodes(query) => client.search_nodes(query).await.map(Content::Nodes),
        Subject::Queues => client.queues().await.map(Content::Queues),
        Subject::Concerns => Ok(Content::Concerns),
        Subject::Job(job) => read_job(client, *job).await,
        Subject::Node(name) => {
            let both = future::try_join(client.node(name), client.containers(name, 0, ROWS)).await;
            both.map(|(node, containers)| Content::Node { node, containers })
        }
    };
    match content {
        Err(Error::NotFound(why) | Error::Refused(why)) => Ok(Content::Missing(why)),
        content => content,
    }
}

async fn read_job(client: &Client, job: JobId) -> Result<Content, Error> {
    let (job, reasons) = match client.explain(job).await {
        Ok(explanation) => (explanation.job, explanation.reasons),
        Err(Error::Denied(_)) => (client.status(job).await?, Vec::new()),
        Err(error) => return Err(error),
    };
    Ok(Content::Job {
        tasks: notable_tasks(client, &job, TaskQuery { limit: ROWS, ..TaskQuery::default() }).await?,
        job,
        reasons,
    })
}
