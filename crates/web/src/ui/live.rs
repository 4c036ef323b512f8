//! Keeps open pages current, at a cost that their number does not raise.
//!
//! Viewers of one address with one token share a *feed*, which renders the page again after a change and sends it
//! if it differs. Feeds take turns, and all rest after each. So with many pages open they slow down.

use std::{
    collections::HashMap,
    convert::Infallible,
    pin::pin,
    sync::{Arc, Weak},
    time::Duration,
};

use axum::{
    body::Body,
    extract::Request,
    http::{StatusCode, Uri, request::Parts},
    middleware::Next,
    response::{
        IntoResponse, Sse,
        sse::{Event, KeepAlive},
    },
};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use heddle_client::{Client, JobId, News};
use parking_lot::Mutex;
use serde_json::json;
use tokio::{
    sync::{self, Notify, watch},
    time::{Instant, sleep, sleep_until, timeout},
};

use super::page::Page;

/// The least time between two renderings of a feed.
const PACE: Duration = Duration::from_secs(1);
/// The most, since charts, countdowns and what tasks use move on with no change to the cluster.
const IDLE_PACE: Duration = Duration::from_secs(5);
/// The rest after a turn is this many times as long, so refreshing takes a twentieth of the time at most.
const REST: u32 = 19;
/// A rendering that takes longer is waiting for something, such as a silent node, and lets the next one begin.
const LONGEST_TURN: Duration = Duration::from_millis(50);
/// By their absence a browser tells a dead connection from a quiet one.
const BEAT: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub struct Feeds {
    /// By token and address.
    open: Arc<Mutex<HashMap<(String, Uri), Feed>>>,
    /// By token.
    lines: Arc<Mutex<HashMap<String, Weak<Line>>>>,
    /// Held for a turn. It is when the rest after the last one ends.
    rest_until: Arc<sync::Mutex<Option<Instant>>>,
}

type Feed = watch::Sender<Frame>;
/// A token's feeds wait here for its one place in the queue for turns, so its many pages slow nobody else's.
type Line = sync::Mutex<()>;

/// An event's name and its data, which is JSON.
#[derive(PartialEq)]
struct Frame(&'static str, String);

/// All that it takes to render a page again.
pub struct Source {
    pub client: Client,
    pub request: Parts,
    pub handler: Next,
}

impl Source {
    pub async fn render(&self) -> Page {
        let request = Request::from_parts(self.request.clone(), Body::empty());
        Page::from_response(self.handler.clone().run(request).await)
    }
}

impl Feeds {
    /// Sends `page`, and then what becomes of it. The stream ends when the page can no longer be shown.
    pub fn follow(&self, source: Source, page: &Page) -> impl IntoResponse + use<> {
        let key = (source.client.credentials().token.clone(), source.request.uri.clone());
        let mut open = self.open.lock();
        let feed = open.entry(key.clone()).or_insert_with(|| {
            let (feeds, feed, job) = (self.clone(), Feed::new(Frame::of(page)), page.job);
            let fed = feed.clone();
            tokio::spawn(async move {
                feeds.refresh(&fed, &source, job).await;
                feeds.open.lock().remove(&key);
            });
            feed
        });
        publish(feed, Frame::of(page));
        let mut frames = feed.subscribe();
        frames.mark_changed();
        // A viewer who is slow misses frames, and holds no more than one.
        events(stream::unfold(frames, |mut frames| async {
            frames.changed().await.ok()?;
            let event = frames.borrow_and_update().to_event();
            Some((event, frames))
        }))
    }

    async fn refresh(&self, feed: &Feed, source: &Source, job: Option<JobId>) {
        let (changed, line) = (Notify::new(), self.line_of(&source.client.credentials().token));
        // This is also what ends a feed at once when its token is revoked.
        let listen = source.client.changes(job).try_for_each(async |news| {
            match news {
                News::Changed => changed.notify_one(),
                News::Away(why) => publish(feed, Frame("away", json!(why).to_string())),
            }
            Ok(())
        });
        let render = async {
            loop {
                sleep(PACE).await;
                let _ = timeout(IDLE_PACE - PACE, changed.notified()).await;
                match self.in_turn(&line, source.render()).await {
                    page if page.status == StatusCode::OK => publish(feed, Frame::of(&page)),
                    _ => return,
                }
            }
        };
        tokio::select! {
            _ = listen => {}
            () = render => {}
            () = feed.closed() => {}
        }
    }

    fn line_of(&self, token: &str) -> Arc<Line> {
        let mut lines = self.lines.lock();
        lines.retain(|_, line| line.strong_count() > 0);
        let line = lines.get(token).and_then(Weak::upgrade).unwrap_or_default();
        lines.insert(token.to_owned(), Arc::downgrade(&line));
        line
    }

    async fn in_turn<T>(&self, line: &Line, work: impl Future<Output = T>) -> T {
        let place = line.lock().await;
        let (mut rest_until, mut work) = (self.rest_until.lock().await, pin!(work));
        if let Some(until) = *rest_until {
            sleep_until(until).await;
        }
        let began = Instant::now();
        let done = timeout(LONGEST_TURN, &mut work).await;
        *rest_until = Some(Instant::now() + began.elapsed().min(LONGEST_TURN) * REST);
        drop((rest_until, place));
        if let Ok(done) = done { done } else { work.await }
    }
}

impl Frame {
    fn of(page: &Page) -> Self {
        Self("page", json!(page.main).to_string())
    }

    fn to_event(&self) -> Event {
        Event::default().event(self.0).data(&self.1)
    }
}

fn publish(feed: &Feed, frame: Frame) {
    if *feed.borrow() != frame {
        feed.send_replace(frame);
    }
}

/// A response that `live.js` can follow.
pub fn events(events: impl Stream<Item = Event> + Send + 'static) -> impl IntoResponse {
    let beat = KeepAlive::new().interval(BEAT).event(Event::default().event("beat").data("null"));
    // Or nginx would hold events back.
    ([("x-accel-buffering", "no")], Sse::new(events.map(Ok::<_, Infallible>)).keep_alive(beat))
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;

    use super::*;

    #[tokio::test]
    async fn feeds_rest_after_their_work_and_one_that_hangs_holds_up_no_other() {
        let (feeds, began, work) = (Feeds::default(), Instant::now(), Duration::from_millis(2));
        let line = feeds.line_of("a");
        join_all((0..4).map(|_| feeds.in_turn(&line, async { sleep(work).await }))).await;
        assert!(began.elapsed() >= work * REST * 3);
        tokio::select! {
            biased;
            () = feeds.in_turn(&line, std::future::pending()) => unreachable!(),
            () = feeds.in_turn(&line, async {}) => {}
        }
    }

    #[tokio::test]
    async fn one_tokens_many_feeds_do_not_all_go_before_anothers() {
        let (feeds, order) = (Feeds::default(), Mutex::new(String::new()));
        let turn = async |token| {
            let work = async {
                tokio::task::yield_now().await;
                order.lock().push_str(token);
            };
            feeds.in_turn(&feeds.line_of(token), work).await
        };
        join_all(["a", "a", "a", "b"].map(turn)).await;
        assert_eq!(*order.lock(), "abaa");
    }
}
