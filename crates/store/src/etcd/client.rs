//! Calls to etcd. Each goes to whichever member answers, so each must be safe to make twice.
//!
//! The connections have a thread to themselves: a leader that is busy must still be able to show that it lives.

use std::{
    convert::Infallible,
    error::Error as _,
    iter,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering},
    },
    thread,
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use prost::Message;
use tokio::{
    runtime,
    sync::oneshot,
    time::{Instant, sleep, sleep_until, timeout},
};
use tonic::{
    Code, Request, Status,
    client::Grpc,
    codegen::http::uri::PathAndQuery,
    metadata::{Ascii, MetadataValue},
    transport::{Channel, Endpoint},
};
use tonic_prost::ProstCodec;

use super::{Settings, Term, wire::*};
use crate::Error;

/// How long one member may take before the next is asked too, and how long they all may.
const HEAD_START: Duration = Duration::from_millis(250);
const PATIENCE: Duration = Duration::from_secs(5);

type Token = Option<MetadataValue<Ascii>>;

pub struct Client {
    pub settings: Settings,
    pub runtime: runtime::Handle,
    pub furthest_position: AtomicU64,
    /// Our latest.
    pub term: Mutex<Option<Term>>,
    members: Mutex<Arc<[Channel]>>,
    /// The one that answered last.
    favourite: AtomicUsize,
    /// Absent until we have logged in.
    token: tokio::sync::Mutex<Option<Token>>,
    /// Dropping it ends the thread.
    _alive: oneshot::Sender<Infallible>,
}

impl Client {
    pub fn new(settings: Settings) -> Result<Self, Error> {
        let endpoints = settings.endpoints()?;
        settings.login()?;
        let (alive, dropped) = oneshot::channel();
        let start = || {
            let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
            let handle = runtime.handle().clone();
            thread::Builder::new().name("etcd".into()).spawn(move || runtime.block_on(dropped))?;
            std::io::Result::Ok(handle)
        };
        let runtime = start().map_err(Error::writing)?;
        Ok(Self {
            members: dial(&runtime, &endpoints).into(),
            settings,
            runtime,
            furthest_position: 0.into(),
            term: None.into(),
            favourite: 0.into(),
            token: None.into(),
            _alive: alive,
        })
    }

    /// One key, and the revision at which it was read. Zero asks for the latest.
    pub async fn get(&self, key: Vec<u8>, revision: i64) -> Result<(Option<KeyValue>, i64), Error> {
        let mut found = self.range(RangeRequest { key, revision, ..RangeRequest::default() }).await?;
        Ok((found.kvs.pop(), found.revision()))
    }

    /// Goes through a range, a page at a time and all at one revision, which it returns.
    pub async fn scan(
        &self,
        mut request: RangeRequest,
        mut take: impl FnMut(KeyValue) -> Result<(), Error>,
    ) -> Result<i64, Error> {
        loop {
            let page = self.range(request.clone()).await?;
            if request.revision == 0 {
                request.revision = page.revision();
            }
            let next = page.kvs.last().filter(|_| page.more).map(|last| [&last.key[..], &[0]].concat());
            page.kvs.into_iter().try_for_each(&mut take)?;
            let Some(next) = next else { return Ok(request.revision) };
            request.key = next;
        }
    }

    /// Makes the changes, all or none, if every condition holds. Says whether they did.
    pub async fn change(&self, compare: Vec<Compare>, success: Vec<RequestOp>) -> Result<bool, Error> {
        let reply: TxnResponse = self.call("/etcdserverpb.KV/Txn", TxnRequest { compare, success }).await?;
        Ok(reply.succeeded)
    }

    pub async fn compact(&self, revision: i64) -> Result<(), Error> {
        self.call("/etcdserverpb.KV/Compact", CompactionRequest { revision }).await
    }

    /// The lease may be longer, if etcd is slow to elect its own leaders.
    pub async fn grant(&self, length: Duration) -> Result<i64, Error> {
        let request = LeaseGrantRequest { seconds: length.as_secs().cast_signed() };
        self.call("/etcdserverpb.Lease/LeaseGrant", request).await.map(|lease: LeaseResponse| lease.id)
    }

    /// False if the lease has ended.
    pub async fn renew(&self, id: i64) -> Result<bool, Error> {
        let renewed = self.call("/etcdserverpb.Lease/LeaseKeepAlive", LeaseRequest { id }).await;
        renewed.map(|lease: LeaseResponse| lease.seconds > 0)
    }

    pub async fn revoke(&self, id: i64) -> Result<(), Error> {
        self.call("/etcdserverpb.Lease/LeaseRevoke", LeaseRequest { id }).await
    }

    /// Returns when one of the keys has changed since `revision`, and in any case after `longest`.
    /// So a watch that fails costs only time, and its caller reads the keys again.
    pub async fn watch(&self, keys: Range<Vec<u8>>, revision: i64, longest: Duration) {
        let create =
            watch_request::Create { key: keys.start, range_end: keys.end, start_revision: revision + 1 };
        let changed = async {
            let request = request(WatchRequest { create: Some(create) }, self.token().await.ok()?);
            let mut grpc = ready(self.member(self.favourite.load(Ordering::Relaxed))).await.ok()?;
            let path = PathAndQuery::from_static("/etcdserverpb.Watch/Watch");
            let codec = ProstCodec::<_, WatchResponse>::default();
            let mut replies = grpc.server_streaming(request, path, codec).await.ok()?.into_inner();
            while replies.message().await.ok()??.events.is_empty() {}
            Some(())
        };
        tokio::select! {
            Some(()) = changed => {}
            () = sleep(longest) => {}
        }
    }

    async fn range(&self, request: RangeRequest) -> Result<RangeResponse, Error> {
        self.call("/etcdserverpb.KV/Range", request).await
    }

    async fn call<M, R>(&self, path: &'static str, message: M) -> Result<R, Error>
    where
        M: Message + Clone + 'static,
        R: Message + Default + 'static,
    {
        let token = self.token().await?;
        let mut answer = self.ask_members(path, &message, &token).await;
        if let Err(status) = &answer
            && self.settings.user.is_some()
            // An etcd that has been rebuilt does not refuse the old one's tokens: it waits for them to be issued.
            && (wants_login(status) || is_unanswered(status))
        {
            self.token.lock().await.take_if(|present| *present == token);
            if wants_login(status) {
                answer = self.ask_members(path, &message, &self.token().await?).await;
            }
        }
        answer.map_err(|status| self.error(&status))
    }

    async fn token(&self) -> Result<Token, Error> {
        let mut token = self.token.lock().await;
        if token.is_none()
            && let Some((name, password)) = self.settings.login()?
        {
            let request = AuthenticateRequest { name, password };
            *token = Some(match self.ask_members("/etcdserverpb.Auth/Authenticate", &request, &None).await {
                Ok(AuthenticateResponse { token }) => token.parse().ok(),
                // So that we can be given a password before etcd is made to ask for one.
                Err(status) if status.message().ends_with("authentication is not enabled") => None,
                Err(status) => return Err(self.error(&status)),
            });
        }
        Ok(token.clone().flatten())
    }

    /// Asks one member after another, without giving up on those that are slow, until any has an answer.
    async fn ask_members<M, R>(&self, path: &'static str, message: &M, token: &Token) -> Result<R, Status>
    where
        M: Message + Clone + 'static,
        R: Message + Default + 'static,
    {
        let ask = |number| async move {
            let call = async {
                let (request, path) =
                    (request(message.clone(), token.clone()), PathAndQuery::from_static(path));
                ready(self.member(number)).await?.unary(request, path, ProstCodec::<M, R>::default()).await
            };
            (number, call.await)
        };
        let (first, count) = (self.favourite.load(Ordering::Relaxed), self.settings.urls.len());
        let asking = async {
            let (mut calls, mut asked) = (FuturesUnordered::from_iter([ask(first)]), 1);
            let mut next_due = Instant::now() + HEAD_START;
            loop {
                tokio::select! {
                    Some((number, answer)) = calls.next() => match answer {
                        Err(status) if is_unanswered(&status) => match (asked < count, calls.is_empty()) {
                            (true, _) => {}
                            (false, true) => return Err(status),
                            (false, false) => continue,
                        },
                        answer => {
                            self.favourite.store(number % count, Ordering::Relaxed);
                            return answer.map(tonic::Response::into_inner);
                        }
                    },
                    // Round and round, since members lose what they pass to a leader of theirs that has died.
                    () = sleep_until(next_due), if count > 1 => {}
                }
                calls.push(ask(first + asked));
                (asked, next_due) = (asked + 1, Instant::now() + HEAD_START);
            }
        };
        let answer = timeout(PATIENCE, asking).await;
        let answer = answer.unwrap_or_else(|_| Err(Status::unavailable("it does not answer")));
        // A connection that has been cut can take minutes to find that it has been mended.
        if answer.as_ref().is_err_and(is_unanswered)
            && let Ok(endpoints) = self.settings.endpoints()
        {
            *self.members.lock() = dial(&self.runtime, &endpoints);
        }
        answer
    }

    fn member(&self, number: usize) -> Channel {
        let members = self.members.lock();
        members[number % members.len()].clone()
    }

    fn error(&self, status: &Status) -> Error {
        let innermost = iter::successors(status.source(), |&cause| cause.source()).last();
        let cause = innermost.map_or(status.message().replace("etcdserver: ", ""), ToString::to_string);
        match status.code() {
            _ if is_unanswered(status) => Error::EtcdAway { urls: self.settings.urls.join(","), cause },
            Code::ResourceExhausted => Error::EtcdFull,
            Code::OutOfRange | Code::NotFound => Error::EtcdMovedOn(cause),
            _ => Error::EtcdRefuses(cause),
        }
    }
}

fn dial(runtime: &runtime::Handle, endpoints: &[Endpoint]) -> Arc<[Channel]> {
    let _within = runtime.enter();
    endpoints.iter().map(Endpoint::connect_lazy).collect()
}

async fn ready(member: Channel) -> Result<Grpc<Channel>, Status> {
    let mut grpc = Grpc::new(member).max_decoding_message_size(usize::MAX);
    grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
    Ok(grpc)
}

fn request<M>(message: M, token: Token) -> Request<M> {
    let mut request = Request::new(message);
    // A member that is cut off from the others then says so at once.
    request.metadata_mut().insert("hasleader", MetadataValue::from_static("true"));
    token.into_iter().for_each(|token| _ = request.metadata_mut().insert("token", token));
    request
}

/// Whether another member, or another moment, may do better.
fn is_unanswered(status: &Status) -> bool {
    use Code::*;
    status.source().is_some()
        || matches!(status.code(), Unavailable | Cancelled | DeadlineExceeded | Internal)
        || (status.code() == Unknown && !wants_login(status))
        || ["too many requests", "not supported for learner"].iter().any(|it| status.message().ends_with(it))
}

fn wants_login(status: &Status) -> bool {
    let signs = ["invalid auth token", "user name is empty", "is old"];
    signs.iter().any(|sign| status.message().ends_with(sign))
}

/// The keys that start with `prefix`, whose last byte must be below 0xFF, as that of any text is.
pub fn starting_with(prefix: Vec<u8>) -> Range<Vec<u8>> {
    let mut end = prefix.clone();
    end.last_mut().into_iter().for_each(|last| *last += 1);
    prefix..end
}

impl RangeRequest {
    /// `limit` is the size of a page.
    pub fn over(keys: Range<Vec<u8>>, limit: i64, revision: i64) -> Self {
        Self { key: keys.start, range_end: keys.end, limit, revision, keys_only: false }
    }
}

impl RangeResponse {
    fn revision(&self) -> i64 {
        self.header.unwrap_or_default().revision
    }
}

impl RequestOp {
    /// With a lease of zero the key stays for good.
    pub fn put(key: Vec<u8>, value: Vec<u8>, lease: i64) -> Self {
        Self { request: Some(request_op::Request::Put(PutRequest { key, value: value.into(), lease })) }
    }

    pub fn delete(keys: Range<Vec<u8>>) -> Self {
        let request = DeleteRangeRequest { key: keys.start, range_end: keys.end };
        Self { request: Some(request_op::Request::Delete(request)) }
    }
}

impl Compare {
    pub fn created_at(key: Vec<u8>, revision: i64) -> Self {
        Self {
            key,
            target: compare::Target::Create.into(),
            revision: Some(compare::Revision::Created(revision)),
        }
    }

    pub fn modified_at(key: Vec<u8>, revision: i64) -> Self {
        Self {
            key,
            target: compare::Target::Mod.into(),
            revision: Some(compare::Revision::Modified(revision)),
        }
    }
}
