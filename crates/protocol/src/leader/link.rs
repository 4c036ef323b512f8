//! The connection to one resource manager, and what that one says of itself.

use std::{
    error::Error,
    io,
    sync::{Arc, OnceLock},
};

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use tokio::{sync::watch, task::JoinHandle};
use tonic::{
    Code, Status,
    transport::{Channel, Endpoint},
};

use crate::{
    OwnConnection,
    transport::{self, BadEndpoint, Bearer, Peer},
    wire::{FollowRequest, ManagerStanding, managers_client::ManagersClient},
};

/// It works for as long as the [`OwnConnection`] that came with it is kept.
#[derive(Debug)]
pub struct Link {
    pub endpoint: Endpoint,
    main: Channel,
    bulk: OnceLock<Channel>,
    connection: watch::Receiver<()>,
}

#[derive(Clone, Copy, Debug)]
pub enum Lane {
    Main,
    Bulk,
}

pub type Dialled = Result<(Arc<Link>, OwnConnection), Failure>;

/// Why a resource manager cannot be heard.
#[derive(Clone, Debug)]
pub struct Failure {
    /// What the network said.
    pub cause: String,
    /// Something answered that is not a resource manager of this cluster.
    pub is_foreign: bool,
}

impl Failure {
    fn of(error: &(dyn Error + 'static)) -> Self {
        let is_foreign = transport::is_foreign(error);
        let cause = if is_foreign { "it is of another cluster".into() } else { transport::root_cause(error) };
        Self { cause, is_foreign }
    }
}

/// A connection that is begun before there is a token to use it with.
#[derive(Debug)]
pub struct HeadStart {
    pub(super) address: String,
    dial: JoinHandle<Dialled>,
}

impl HeadStart {
    /// Dials in the background.
    pub fn to(address: &str, authority: &str) -> Result<Self, BadEndpoint> {
        let endpoint = transport::endpoint(address, authority, Peer::Manager)?;
        Ok(Self { address: address.to_owned(), dial: tokio::spawn(Link::open(endpoint)) })
    }

    pub(super) async fn finish(self) -> Dialled {
        self.dial.await.map_err(|stopped| Failure::of(&stopped))?
    }
}

/// Asks the resource manager at `address` how it stands, on a connection that is made for that.
pub async fn ask(address: &str, authority: &str, token: &Bearer) -> Result<ManagerStanding, Failure> {
    let (link, _connection) = Link::dial(address, authority).await?;
    let first = link.follow(token).boxed().next().await;
    first.unwrap_or_else(|| Err(closed())).map_err(|status| Failure::of(&status))
}

/// How a resource manager is taken to stand when it will not say.
pub fn alone() -> ManagerStanding {
    ManagerStanding { leads: true, ..ManagerStanding::default() }
}

fn closed() -> Status {
    Status::unavailable("it is stopping")
}

impl Link {
    /// A host name is resolved at each dial.
    pub async fn dial(address: &str, authority: &str) -> Dialled {
        let endpoint = transport::endpoint(address, authority, Peer::Manager);
        Self::open(endpoint.map_err(|bad| Failure::of(&bad))?).await
    }

    async fn open(endpoint: Endpoint) -> Dialled {
        let (endpoint, connection) = OwnConnection::adopt(endpoint);
        let main = endpoint.connect().await.map_err(|error| Failure::of(&error))?;
        Ok((Self::new(endpoint, main, &connection).into(), connection))
    }

    fn new(endpoint: Endpoint, main: Channel, connection: &OwnConnection) -> Self {
        Self { endpoint, main, bulk: OnceLock::new(), connection: connection.presence() }
    }

    /// Waits for the reply to a call on this link. One that is queued just as another thread closes the link
    /// stays in its channel, and would neither be sent nor fail.
    pub async fn reply_to<T>(
        &self,
        call: impl Future<Output = Result<T, tonic::transport::Error>>,
    ) -> Result<T, Status> {
        let mut connection = self.connection.clone();
        let cause: Box<dyn Error + Send + Sync> = tokio::select! {
            biased;
            reply = call => match reply {
                Ok(reply) => return Ok(reply),
                Err(error) => error.into(),
            },
            _ = connection.changed() => io::Error::other("the connection was closed").into(),
        };
        Err(Status::from_error(cause))
    }

    pub fn channel(&self, lane: Lane) -> Channel {
        match lane {
            Lane::Main => self.main.clone(),
            Lane::Bulk => self.bulk.get_or_init(|| self.endpoint.connect_lazy()).clone(),
        }
    }

    /// How it stands, now and at each change. The last item is a failure.
    pub fn standings(&self, token: &Bearer) -> impl Stream<Item = Result<ManagerStanding, Failure>> + use<> {
        self.follow(token).chain(stream::iter([Err(closed())])).map(|item| match item {
            // Calls should go there all the same, and be told the same.
            Err(status) if status.code() == Code::Unauthenticated => Ok(alone()),
            item => item.map_err(|status| Failure::of(&status)),
        })
    }

    fn follow(&self, token: &Bearer) -> impl Stream<Item = Result<ManagerStanding, Status>> + use<> {
        let mut manager = ManagersClient::new(token.on(self.main.clone()));
        let open = async move { manager.follow(FollowRequest {}).await.map(tonic::Response::into_inner) };
        stream::once(open).try_flatten()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tower::{Service, ServiceExt};

    use super::*;

    #[tokio::test]
    async fn a_call_that_is_queued_just_as_its_link_closes_fails() {
        let (endpoint, connection) = OwnConnection::adopt(Endpoint::from_static("http://127.0.0.1:0"));
        let link = Link::new(endpoint.clone(), endpoint.connect_lazy(), &connection);
        let mut channel = link.channel(Lane::Main);
        channel.ready().await.unwrap();
        drop(connection);
        tokio::task::yield_now().await;
        let reply = link.reply_to(channel.call(http::Request::default())).now_or_never();
        assert!(transport::is_transient(&reply.unwrap().unwrap_err()));
    }
}
