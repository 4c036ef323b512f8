//! The streams that follow a job's status, an action or events, each woken by the core as it changes.

use std::{future, task::Context, time::Duration};

use futures_util::{Stream, StreamExt, stream};
use heddle_protocol::{
    JobId,
    wire::{Action, ActionRequest, EventBatch, EventsRequest, JobState, JobStatus, claims::Client},
};
use tokio::{sync::watch, time::Instant};
use tonic::Status;

use super::Replies;
use crate::{
    core::{CLUSTER, EventPage, JobView},
    driver::{Handle, stopping},
};

/// A watcher hears of a new state at once, and of other changes at most this often.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(50);

/// Passes on a job's private `replies` for as long as the client may see inside it.
pub fn while_open_to<T: Send + 'static>(
    client: Client,
    mut views: watch::Receiver<JobView>,
    replies: Replies<T>,
) -> Replies<T> {
    let shut_out = async move {
        loop {
            let refusal = views.borrow_and_update().require_open_to(&client).err();
            match refusal {
                Some(refusal) => return refusal.into(),
                None if views.changed().await.is_err() => return future::pending().await,
                None => {}
            }
        }
    };
    let mut replies = replies.take_until(Box::pin(shut_out));
    let and_why = move |cx: &mut Context<'_>| {
        replies.poll_next_unpin(cx).map(|reply| reply.or_else(|| replies.take_result().map(Err)))
    };
    stream::poll_fn(and_why).boxed()
}

/// A job's status now and as it changes, up to its final one.
pub fn statuses(
    client: Client,
    views: watch::Receiver<JobView>,
) -> impl Stream<Item = Result<JobStatus, Status>> {
    stream::try_unfold((client, views, None::<(JobState, Instant)>), |(client, mut views, last)| async move {
        if let Some((state, sent_at)) = last {
            if state.is_final() {
                return Ok(None);
            }
            views.changed().await.map_err(|_| stopping())?;
            let new_state = views.wait_for(|view| view.status.state() != state);
            let _ = tokio::time::timeout_at(sent_at + PROGRESS_INTERVAL, new_state).await;
        }
        let status = views.borrow_and_update().status_for(&client);
        let sent = (status.state(), Instant::now());
        Ok(Some((status, (client, views, Some(sent)))))
    })
}

/// An action now and as it changes, up to its end.
pub async fn action(core: Handle, client: Client, request: ActionRequest) -> Result<Replies<Action>, Status> {
    let views = core.watch(JobId(request.job)).await?;
    let mut follower = ActionFollower { core, client, request, views, changes_seen: 0 };
    let first = follower.read().await?;
    let later = stream::try_unfold((follower, first.clone()), |(mut follower, last)| async move {
        Ok(follower.after(&last).await?.map(|action| (action.clone(), (follower, action))))
    });
    Ok(stream::iter([Ok(first)]).chain(later).boxed())
}

struct ActionFollower {
    core: Handle,
    client: Client,
    request: ActionRequest,
    views: watch::Receiver<JobView>,
    changes_seen: u64,
}

impl ActionFollower {
    /// Only what is on disk is told, so an action that has ended stays ended.
    async fn read(&mut self) -> Result<Action, Status> {
        self.changes_seen = self.views.borrow().action_changes;
        let (client, ActionRequest { job, action }) = (self.client.clone(), self.request);
        self.core.read_stored(move |core, _| core.action(&client, JobId(job), action)).await
    }

    async fn after(&mut self, last: &Action) -> Result<Option<Action>, Status> {
        while !last.state().is_final() {
            self.views
                .wait_for(|view| view.action_changes != self.changes_seen)
                .await
                .map_err(|_| stopping())?;
            let action = self.read().await?;
            if action != *last {
                return Ok(Some(action));
            }
        }
        Ok(None)
    }
}

/// The events that are kept and, when following, later ones.
pub async fn events(
    core: Handle,
    client: Client,
    request: EventsRequest,
) -> Result<Replies<EventBatch>, Status> {
    // Watching first means that no event after the first page is missed.
    let news = match JobId(request.job) {
        // Only stored events are told, and only a follower expects to wait.
        _ if !request.follow => core.check_store().map(|()| News::None)?,
        CLUSTER => News::Cluster(core.news()),
        job => News::Job(core.watch(job).await?),
    };
    let mut follower = EventFollower { core, client, request, news, more: true };
    let first = follower.read().await?;
    let later = stream::try_unfold(follower, |mut follower| async move {
        Ok(follower.next().await?.map(|batch| (batch, follower)))
    });
    let batches = stream::iter([Ok(first)]).chain(later);
    Ok(batches.filter(|batch| future::ready(!batch.as_ref().is_ok_and(|it| it.events.is_empty()))).boxed())
}

struct EventFollower {
    core: Handle,
    client: Client,
    /// With `after` moved on past what has been read.
    request: EventsRequest,
    news: News,
    /// Whether there are events to read without waiting.
    more: bool,
}

/// Where word of further events comes from.
enum News {
    None,
    Cluster(watch::Receiver<()>),
    Job(watch::Receiver<JobView>),
}

impl EventFollower {
    async fn read(&mut self) -> Result<EventBatch, Status> {
        let (client, EventsRequest { job, after, .. }) = (self.client.clone(), self.request);
        let EventPage { events, after, more } =
            self.core.read_stored(move |core, _| core.read_events(&client, JobId(job), after)).await?;
        (self.request.after, self.more) = (after, more);
        Ok(EventBatch { events })
    }

    async fn next(&mut self) -> Result<Option<EventBatch>, Status> {
        let has_more = match &mut self.news {
            _ if self.more => true,
            News::None => false,
            News::Cluster(news) => news.changed().await.map(|()| true).map_err(|_| stopping())?,
            News::Job(views) => {
                let is_ahead = |view: &JobView| view.last_event > self.request.after;
                let view = views.wait_for(|view| is_ahead(view) || view.status.state().is_final()).await;
                view.map(|view| is_ahead(&view)).map_err(|_| stopping())?
            }
        };
        if has_more { self.read().await.map(Some) } else { Ok(None) }
    }
}
