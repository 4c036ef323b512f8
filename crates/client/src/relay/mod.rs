//! What a server needs in order to make calls for its own callers. This is no stable interface.

mod posted;
mod transfers;

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use heddle_protocol::{
    leader::{Leader, Search},
    transport::Bearer,
    wire::{RedeemTicketRequest, sign_in_client::SignInClient},
};

pub use self::posted::{Notation, PostedJob};
use crate::{Client, Credentials, Error, ManagerStatus, config, managers};

/// A relayed call fails soon, since whoever asked for it can ask again.
pub(crate) const PATIENCE: Duration = Duration::from_secs(5);

/// One connection to the leader, for the clients of any number of users.
#[derive(Debug)]
pub struct Relay(Client);

/// What the web server attaches to a request that it has let in, for routes that are not its own.
#[derive(Clone, Debug)]
pub struct Visitor {
    /// Its calls carry the visitor's token.
    pub channel: Leader,
    /// What the request came to.
    pub site: Arc<Site>,
}

/// Where a web server is.
#[derive(Debug)]
pub struct Site {
    /// Where browsers find its pages. It has no `/` at the end.
    pub url: String,
    /// What it listens on.
    pub address: SocketAddr,
    /// Every address that it, or the resource manager beside it, serves Heddle's own protocols on.
    pub listeners: Vec<SocketAddr>,
}

impl Visitor {
    /// Whoever `client` calls for.
    pub fn new(client: &Client, site: Arc<Site>) -> Self {
        Self { channel: client.channel.clone(), site }
    }
}

impl Relay {
    /// It dials `first` at once, and other resource managers as it hears of them.
    pub fn start(credentials: Credentials, first: String) -> Result<Self, Error> {
        let mut search = credentials.search().map_err(config::damaged)?;
        search.addresses = vec![first];
        let channel = search.start().map_err(config::damaged)?;
        Ok(Self(Client { is_relayed: true, ..Client::on(channel, credentials) }))
    }

    /// The connection.
    pub fn channel(&self) -> &Leader {
        &self.0.channel
    }

    /// A client whose calls carry this token, and are audited as coming from `peer`. Some of its errors are [`Error::Relayed`].
    pub fn client(&self, token: &str, peer: IpAddr) -> Result<Client, Error> {
        Ok(Client {
            channel: self.0.channel.with_token(self.bearer(token, peer)?),
            credentials: Arc::new(Credentials { token: token.into(), ..self.0.credentials().clone() }),
            ..self.0.clone()
        })
    }

    /// What does the same for the calls on any channel.
    pub fn bearer(&self, token: &str, peer: IpAddr) -> Result<Bearer, Error> {
        let bearer = |token| Bearer::new(token).map_err(config::damaged);
        Ok(bearer(token)?.relayed(peer, &bearer(&self.0.credentials().token)?))
    }

    /// The cluster's resource managers, as they are found from here.
    pub async fn managers(&self) -> Result<Vec<ManagerStatus>, Error> {
        let search = self.0.credentials().search().map_err(config::damaged)?;
        Ok(managers::survey(Search { addresses: self.0.channel.addresses(), ..search }).await)
    }

    /// Spends a ticket of `heddle ui`, and gives the token that it stood for.
    pub async fn redeem(&self, ticket: &str) -> Result<String, Error> {
        let redeemed = self.0.retry(|channel| {
            let request = RedeemTicketRequest { ticket: ticket.into() };
            async move { SignInClient::new(channel).redeem_ticket(request).await }
        });
        Ok(redeemed.await?.token)
    }
}
