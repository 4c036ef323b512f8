//! A channel to whichever resource manager leads. Clients, nodes and masters all call it through this.
//!
//! A [`Leader`] only reads the latest `view`. One task, the `follower`, keeps that current: it holds a `link` to
//! each resource manager, and listens to what they say of themselves. A resource manager that has no standbys is
//! asked once, alongside the first call, and then left in peace.

mod follower;
mod link;
pub mod memory;
mod roster;
mod view;

use std::{
    path::PathBuf,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::future::BoxFuture;
use tokio::{
    sync::{mpsc, watch},
    time::timeout,
};
use tonic::{Code, Status, body::Body, transport::Endpoint};
use tower::{Service, ServiceExt};

use self::{
    follower::{Ask, Follower},
    link::Lane,
    view::{Chosen, Met, View},
};
pub use self::{
    link::{Failure, HeadStart, ask},
    view::{Absence, NoLeader},
};
use crate::{
    Backoff,
    transport::{Authorized, BadEndpoint, Bearer},
    wire::{ManagerStanding, YarnFront},
};

/// How many addresses are kept besides those that a search began with.
pub const MOST_LEARNED: usize = 16;
/// How long a call waits for one of several resource managers to lead. It outlasts an election, even one that
/// has to wait for etcd's own.
const PATIENCE: Duration = Duration::from_secs(10);
const ASKS: usize = 16;

/// Where to look for a cluster's resource managers.
pub struct Search {
    /// The likeliest first. None of these is ever dropped: it may be the only way in to one that goes by another.
    pub addresses: Vec<String>,
    /// The cluster's certificate authority, in PEM.
    pub authority: String,
    /// Any of the cluster's tokens.
    pub token: Bearer,
    /// A file in which to keep what a replicated cluster says of its addresses, for the next process.
    pub memory: Option<PathBuf>,
    /// Gives more addresses when none that is known leads. It may block.
    pub reread: Option<Arc<dyn Fn() -> Vec<String> + Send + Sync>>,
    /// It is used if it is to the first address.
    pub head_start: Option<HeadStart>,
    /// The first address is known to have no standbys, so it is asked nothing until a call to it fails.
    pub is_alone: bool,
}

impl Search {
    /// One that has only these addresses to go on.
    pub fn new(addresses: Vec<String>, authority: &str, token: Bearer) -> Self {
        let authority = authority.to_owned();
        Self { addresses, authority, token, memory: None, reread: None, head_start: None, is_alone: false }
    }

    /// Begins to dial, and goes on following for as long as a clone of the result is kept.
    pub fn start(mut self) -> Result<Leader, BadEndpoint> {
        let first = self.addresses.first().map_or("", String::as_str);
        let head_start = match self.head_start.take().filter(|early| early.address == first) {
            Some(early) => early,
            None => HeadStart::to(first, &self.authority)?,
        };
        let ((asks, inbox), token) = (mpsc::channel(ASKS), self.token.clone());
        let (follower, view) = Follower::new(self, head_start);
        tokio::spawn(follower.run(inbox));
        Ok(Leader { view, asks, token, lane: Lane::Main })
    }
}

/// Sends each call, with a token, to the resource manager that leads.
///
/// When the lead passes, the calls and streams that are under way fail at once, in a way that
/// [is transient](crate::transport::is_transient). While none leads, a call waits a few seconds for one. If none can
/// even be reached it fails at once. Either way its error has a [`NoLeader`] as its source.
#[derive(Clone, Debug)]
pub struct Leader {
    view: watch::Receiver<View>,
    asks: mpsc::Sender<Ask>,
    token: Bearer,
    lane: Lane,
}

impl Leader {
    /// The same channel, with another token on its calls.
    pub fn with_token(&self, token: Bearer) -> Self {
        Self { token, ..self.clone() }
    }

    /// A channel on a second connection, so that what is sent in bulk delays nothing on this one.
    pub fn for_bulk(&self) -> Self {
        Self { lane: Lane::Bulk, ..self.clone() }
    }

    /// Waits until there is a connection to try a call on.
    pub async fn connect(&self) -> Result<(), Status> {
        self.find(|_| Some(())).await
    }

    /// What the leader says of itself. To a token that it refuses, it says only that it leads.
    pub async fn standing(&self) -> Result<Arc<ManagerStanding>, Status> {
        self.find(|chosen| chosen.standing.clone()).await
    }

    /// How to make a connection of one's own to the leader.
    pub async fn endpoint(&self) -> Result<Endpoint, Status> {
        self.find(|chosen| chosen.standing.is_some().then(|| chosen.link.endpoint.clone())).await
    }

    /// Every address that is known, with the leader's first.
    pub fn addresses(&self) -> Vec<String> {
        self.view.borrow().addresses.clone()
    }

    /// Waits until [`Self::addresses`] is no longer this.
    pub async fn addresses_change(&self, from: &[String]) {
        let _ = self.view.clone().wait_for(|view| view.addresses != from).await;
    }

    /// Waits until the leader of a replicated cluster has another YARN front than this, as when a standby joins.
    pub async fn yarn_front_change(&self, from: &YarnFront) -> YarnFront {
        let mut view = self.view.clone();
        loop {
            let standing = view.borrow_and_update().chosen.as_ref().and_then(|it| it.standing.clone());
            let front = standing.filter(|it| it.replicated).and_then(|it| it.yarn.clone());
            match front.filter(|front| front != from) {
                Some(front) => return front,
                None if view.changed().await.is_err() => std::future::pending().await,
                None => {}
            }
        }
    }

    /// Whether the cluster was last heard to have its state in etcd, so that it may have standbys.
    pub fn is_replicated(&self) -> bool {
        self.view.borrow().is_replicated
    }

    /// Whether some have answered, and none of them has ever led.
    pub fn has_met_only_standbys(&self) -> bool {
        self.view.borrow().met == Met::Standbys
    }

    /// Names the versions of both sides, if the leader is known to speak another protocol than we do.
    pub fn mismatch(&self) -> Option<String> {
        let standing = self.view.borrow().chosen.as_ref()?.standing.clone()?;
        let (ours, our_release) = (crate::PROTOCOL, crate::RELEASE);
        (![0, ours].contains(&standing.protocol)).then(|| {
            format!(
                "this program speaks version {ours} of the protocol (Heddle {our_release}), and the resource manager \
                 version {} (Heddle {})",
                standing.protocol,
                standing.release.escape_debug()
            )
        })
    }

    /// Closes every connection and dials again, for a caller who can tell that the leader has gone silent.
    pub async fn redial(&self) {
        let _ = self.asks.send(Ask::Redial).await;
    }

    /// Paces a caller's attempts, with waits of at most `longest`.
    pub fn retries(&self, longest: Duration) -> Retries {
        let epoch = self.view.borrow().epoch;
        Retries { view: self.view.clone(), epoch, backoff: Backoff::up_to(longest) }
    }

    async fn find<T>(&self, pick: fn(&Chosen) -> Option<T>) -> Result<T, Status> {
        let pick = |view: &View| view.chosen.as_ref().and_then(pick);
        let looks = {
            let view = self.view.borrow();
            match pick(&view) {
                Some(found) => return Ok(found),
                None => view.looks,
            }
        };
        let _ = self.asks.send(Ask::Look).await;
        // An address that failed before we asked may work now, so only a later look counts.
        let is_settled = |view: &View| pick(view).is_some() || (view.looks > looks && view.all_have_failed);
        let mut changes = self.view.clone();
        let has_run_out = loop {
            let has_run_out = timeout(PATIENCE, changes.wait_for(is_settled)).await.is_err();
            // With no other to try, a dial may take as long as its own limits allow.
            if !has_run_out || !changes.borrow().is_dialling_the_only_one {
                break has_run_out;
            }
        };
        let why = {
            let view = self.view.borrow();
            match pick(&view) {
                Some(found) => return Ok(found),
                None => view.why_none.clone(),
            }
        };
        if has_run_out {
            // One may be leading behind a connection that has died without a word.
            self.redial().await;
        }
        Err(Status::from_error(Box::new(why)))
    }
}

impl Service<http::Request<Body>> for Leader {
    type Response = <Authorized as Service<http::Request<Body>>>::Response;
    type Error = Status;
    type Future = BoxFuture<'static, Result<Self::Response, Status>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Status>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let leader = self.clone();
        Box::pin(async move {
            let link = leader.find(|chosen| Some(chosen.link.clone())).await?;
            let reply = link.reply_to(leader.token.on(link.channel(leader.lane)).oneshot(request)).await;
            let refusal = reply.as_ref().map(|reply| reply.headers().get(Status::GRPC_STATUS));
            if refusal.map_or(true, |code| code.is_some_and(is_unavailable)) {
                let _ = leader.asks.try_send(Ask::Doubt);
            }
            reply
        })
    }
}

fn is_unavailable(code: &http::HeaderValue) -> bool {
    Code::from_bytes(code.as_bytes()) == Code::Unavailable
}

/// Waits between attempts that grow as a [`Backoff`]'s do, and end as soon as there is a new leader.
#[derive(Debug)]
pub struct Retries {
    view: watch::Receiver<View>,
    epoch: Option<u32>,
    backoff: Backoff,
}

impl Retries {
    /// Waits once. The first wait takes no time.
    pub async fn wait(&mut self) {
        let (last, length) = (self.epoch, self.backoff.next_wait());
        if !length.is_zero() {
            let _ = timeout(length, self.view.wait_for(|view| view.epoch != last)).await;
        }
        self.epoch = self.view.borrow().epoch;
    }

    /// Starts again from nothing.
    pub fn reset(&mut self) {
        self.backoff.reset();
    }
}
