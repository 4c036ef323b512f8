//! The task that finds the leader, and keeps listening for the next.

use std::{mem, sync::Arc, time::Duration};

use futures_util::{FutureExt, StreamExt, stream::BoxStream};
use tokio::{
    sync::{mpsc, watch},
    task::spawn_blocking,
    time::{Instant, sleep},
};
use tokio_stream::StreamMap;

use super::{
    MOST_LEARNED, PATIENCE, Search,
    link::{self, Dialled, Failure, HeadStart, Link},
    memory,
    roster::{Contact, Roster},
    view::{Met, View},
};
use crate::{transport::split_address, wire::ManagerStanding};

/// How long the first address has to itself. Most commands are over by then, and pay for one handshake.
const STAGGER: Duration = Duration::from_millis(50);
/// Between dials to an address that has failed, while a call waits on another that may never answer.
const WHILE_AWAITED: Duration = Duration::from_millis(100);

/// What callers want of the follower.
#[derive(Debug)]
pub enum Ask {
    /// There is a call and no leader.
    Look,
    /// A call has failed as if its resource manager had gone, or stood by.
    Doubt,
    /// No open connection is to be trusted.
    Redial,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Source {
    Manager(String),
    Stagger,
    Files,
}

enum News {
    Dialled(Dialled),
    Said(Result<ManagerStanding, Failure>),
    Waited,
    Read(Vec<String>),
}

pub struct Follower {
    search: Search,
    roster: Roster,
    /// All that is under way. To replace an entry is to cancel it.
    news: StreamMap<Source, BoxStream<'static, News>>,
    is_staggering: bool,
    is_reading: bool,
    /// When a call last began to wait for a leader.
    asked_at: Option<Instant>,
    /// The list that was last added to the search's memory.
    remembered: Vec<String>,
    view: watch::Sender<View>,
}

impl Follower {
    pub fn new(search: Search, head_start: HeadStart) -> (Self, watch::Receiver<View>) {
        let (roster, (view, viewer)) = (Roster::new(&search.addresses), watch::channel(View::default()));
        let (news, asked_at, remembered) = Default::default();
        let mut follower = Self {
            search,
            roster,
            news,
            is_staggering: false,
            is_reading: false,
            asked_at,
            remembered,
            view,
        };
        let first = head_start.address.clone();
        follower.roster.set(&first, Contact::Dialling);
        follower.expect(Source::Manager(first), head_start.finish().map(News::Dialled));
        follower.stagger();
        follower.publish();
        (follower, viewer)
    }

    /// Runs until the last caller has gone, and then closes every connection.
    pub async fn run(mut self, mut asks: mpsc::Receiver<Ask>) {
        loop {
            tokio::select! {
                ask = asks.recv() => match ask {
                    Some(ask) => self.on_ask(ask),
                    None => return,
                },
                Some((source, news)) = self.news.next() => self.on_news(source, news),
            }
            self.publish();
        }
    }

    fn on_ask(&mut self, ask: Ask) {
        match ask {
            Ask::Look => {
                self.asked_at = Some(Instant::now());
                self.view.send_modify(|view| view.looks += 1);
                if !self.is_staggering && self.roster.chosen().is_none() {
                    self.widen();
                }
            }
            // One of a replicated cluster is being listened to, and will say for itself.
            Ask::Doubt => {
                if let Some((address, link)) = self.roster.doubt_the_lone_leader() {
                    self.listen(address, &link);
                    self.stagger();
                }
            }
            Ask::Redial => {
                let open = self.roster.addresses(|contact| matches!(contact, Contact::Open { .. }));
                open.into_iter().for_each(|address| self.dial(address));
                self.widen();
            }
        }
    }

    fn on_news(&mut self, source: Source, news: News) {
        let address = if let Source::Manager(address) = source { address } else { String::new() };
        match news {
            News::Dialled(Ok((link, connection))) => {
                self.roster.set(
                    &address,
                    Contact::Open { link: link.clone(), _connection: connection, standing: None },
                );
                // Calls go alongside the question, unless there are others that might lead instead.
                if self.is_staggering || self.roster.has_only_one() {
                    self.roster.presume(&address);
                }
                if mem::take(&mut self.search.is_alone) && self.is_staggering {
                    self.on_standing(address, link::alone());
                } else {
                    self.listen(address, &link);
                }
            }
            News::Said(Ok(standing)) => self.on_standing(address, standing),
            News::Dialled(Err(failure)) | News::Said(Err(failure)) => self.on_failure(address, failure),
            News::Waited => self.widen(),
            News::Read(addresses) => {
                self.is_reading = false;
                addresses.iter().for_each(|address| self.roster.add(address));
                let new = self.roster.addresses(|contact| matches!(contact, Contact::Untried));
                new.into_iter().for_each(|address| self.dial(address));
            }
        }
    }

    fn on_standing(&mut self, address: String, mut standing: ManagerStanding) {
        standing.addresses.retain(|address| split_address(address).is_ok());
        standing.addresses.truncate(MOST_LEARNED);
        if standing.replicated {
            self.remember(&standing.addresses);
        }
        let met = if standing.leads { Met::Leader } else { Met::Standbys };
        self.view.send_modify(|view| view.met = view.met.max(met));
        if let Some(deposed) = self.roster.hear(&address, standing) {
            // Closing its connection is what fails its calls, even if it never says another word. They are made
            // again at once, so they must be able to see its successor first.
            self.publish();
            self.dial(deposed);
        }
        match self.roster.chosen() {
            Some((_, Some(leader))) if !leader.replicated => {
                self.roster.keep_only_the_chosen();
                (self.news, self.is_staggering, self.is_reading) = Default::default();
            }
            Some(_) if self.is_staggering => {}
            _ => self.widen(),
        }
    }

    fn on_failure(&mut self, address: String, failure: Failure) {
        let was_relied_on = self.is_staggering || self.roster.is_chosen(&address);
        // As if it were still being dialled, so that only the others are.
        self.roster.set(&address, Contact::Dialling);
        if was_relied_on {
            self.widen();
        }
        self.roster.set(&address, Contact::Failed(failure));
        self.news.remove(&Source::Manager(address.clone()));
        if self.roster.is_heard_elsewhere(&address) {
            return;
        }
        if self.may_be_awaited() {
            self.dial_after(WHILE_AWAITED, address);
        } else if self.roster.is_replicated {
            // It may come back as the standby that has to tell us when the leader's machine has gone.
            let wait = self.roster.next_wait(&address);
            self.dial_after(wait, address);
        }
    }

    /// A call waits until one leads, all have failed, or its patience ends.
    fn may_be_awaited(&self) -> bool {
        self.asked_at.is_some_and(|at| at.elapsed() < PATIENCE)
            && self.roster.chosen().is_none()
            && !self.roster.have_all_failed()
    }

    fn stagger(&mut self) {
        self.is_staggering = true;
        self.expect(Source::Stagger, sleep(STAGGER).map(|()| News::Waited));
    }

    /// Dials every address that is idle and, unless one leads, reads the files for more.
    fn widen(&mut self) {
        self.is_staggering = false;
        self.news.remove(&Source::Stagger);
        let mut idle =
            self.roster.addresses(|contact| matches!(contact, Contact::Untried | Contact::Failed(_)));
        idle.retain(|address| !self.roster.is_heard_elsewhere(address));
        idle.into_iter().for_each(|address| self.dial(address));

        let (memory, reread) = (self.search.memory.clone(), self.search.reread.clone());
        let is_led = matches!(self.roster.chosen(), Some((_, Some(_))));
        if !is_led && !self.is_reading && (memory.is_some() || reread.is_some()) {
            self.is_reading = true;
            let read = spawn_blocking(move || {
                let remembered = memory.iter().flat_map(|path| memory::read(path));
                reread.iter().flat_map(|reread| reread()).chain(remembered).collect()
            });
            self.expect(Source::Files, read.map(|read| News::Read(read.unwrap_or_default())));
        }
    }

    fn dial(&mut self, address: String) {
        self.roster.set(&address, Contact::Dialling);
        self.dial_after(Duration::ZERO, address);
    }

    fn dial_after(&mut self, wait: Duration, address: String) {
        let authority = self.search.authority.clone();
        self.expect(Source::Manager(address.clone()), async move {
            if !wait.is_zero() {
                sleep(wait).await;
            }
            News::Dialled(Link::dial(&address, &authority).await)
        });
    }

    fn listen(&mut self, address: String, link: &Arc<Link>) {
        self.news
            .insert(Source::Manager(address), link.standings(&self.search.token).map(News::Said).boxed());
    }

    fn expect(&mut self, source: Source, news: impl Future<Output = News> + Send + 'static) {
        self.news.insert(source, news.into_stream().boxed());
    }

    /// Not in the background, since a command may be about to exit. It writes only when a new address appears.
    fn remember(&mut self, listed: &[String]) {
        if let Some(path) = self.search.memory.as_ref().filter(|_| self.remembered != listed) {
            memory::add(path, listed);
            self.remembered = listed.to_vec();
        }
    }

    fn publish(&self) {
        self.view.send_modify(|view| {
            self.roster.show(view);
            view.all_have_failed &= !self.is_reading;
        });
    }
}
