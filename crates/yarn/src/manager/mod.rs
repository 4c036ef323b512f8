//! The resource manager's front: one port, for the client and master protocols.
//!
//! It runs in the resource manager's process, and yet calls it as any client does, with the token of whoever it serves.

mod caller;
mod client_protocol;
mod numbers;
mod options;

use std::{
    net::SocketAddr,
    sync::{Arc, OnceLock},
    time::Duration,
};

use heddle_client::relay::Relay;
use heddle_protocol::{
    Clock,
    hosting::{Term, YarnHandover},
    leader::Leader,
    token::Key,
    transport::{Listener, split_address},
    wire::{YarnFront, claims::Holder},
};
use parking_lot::{Mutex, MutexGuard};
use tokio::time::timeout;

use self::numbers::Numbers;
pub use self::{caller::Caller, options::Options};
use crate::{
    exception::Exception,
    hosts::Hosts,
    ids,
    ipc::{self, Call, Protocol, Service},
    masters::Masters,
    tokens::Login,
};

/// In the data folder.
const PORT_FILE: &str = "yarn-port";
/// A token that cannot be checked in this time is taken to be good. Each of its calls is checked anyway.
const CHECK_PATIENCE: Duration = Duration::from_secs(2);

/// The front's port, open and not yet served.
pub struct Port {
    listener: Listener,
    key: Key,
    front: YarnFront,
    manager: Manager,
    masters: Masters,
}

/// What the client protocol and the REST API share. It works on a standby too, by calling the leader.
#[derive(Clone)]
pub struct Manager(Arc<Shared>);

struct Shared {
    relay: Relay,
    term: Term,
    hosts: Hosts,
    numbers: Mutex<Numbers>,
    proxy_url: OnceLock<String>,
}

struct Protocols {
    manager: Manager,
    masters: Masters,
}

impl Port {
    /// None if the options do not ask for one.
    pub async fn open(options: &Options, handover: YarnHandover) -> anyhow::Result<Option<Self>> {
        let Some(address) = &options.yarn else { return Ok(None) };
        let YarnHandover { credentials, own_address, folder, key, term } = handover;
        let listener = Listener::bind_remembering(address, &folder.join(PORT_FILE)).await;
        let listener = listener.map_err(|error| error.of_flag("--yarn"))?;
        options.allow(listener.address)?;

        let named = if listener.address.ip().is_unspecified() { &credentials.address } else { address };
        let front = YarnFront {
            address: format!("{}:{}", split_address(named)?.0, listener.address.port()),
            off_loopback: options.yarn_unencrypted,
            ..YarnFront::default()
        };
        // Masters have a connection apart, so that clients' calls can neither delay their streams nor break them.
        let for_masters = Relay::start(credentials.clone(), own_address.to_string())?.channel().clone();
        let relay = Relay::start(credentials, own_address.to_string())?;
        let hosts = Hosts::watch(for_masters.clone());
        let masters = Masters::new(for_masters, hosts.clone());
        let shared = Shared { relay, term, hosts, numbers: Mutex::default(), proxy_url: OnceLock::new() };
        Ok(Some(Self { listener, key, front, manager: Manager(shared.into()), masters }))
    }

    /// What it listens on.
    pub fn address(&self) -> SocketAddr {
        self.listener.address
    }

    /// For the REST API.
    pub fn manager(&self) -> Manager {
        self.manager.clone()
    }

    /// Serves it until the process exits, and says where. Applications' own web UIs are behind `proxy_url`.
    pub fn serve(self, proxy_url: Option<String>) -> YarnFront {
        let Self { listener, key, front, manager, masters } = self;
        let proxy_url = manager.0.proxy_url.get_or_init(|| proxy_url.unwrap_or_default()).clone();
        tokio::spawn(ipc::serve(listener.into_socket(), key, Arc::new(Protocols { manager, masters })));
        tracing::info!(address = front.address, "serving YARN");
        YarnFront { proxy_url, ..front }
    }
}

impl Manager {
    /// For whoever's token the channel has.
    pub(crate) fn caller(&self, channel: Leader) -> Caller {
        Caller { channel, manager: self.clone() }
    }

    pub(crate) fn leads(&self) -> bool {
        (self.0.term)().is_ok()
    }

    /// That of the ids that are being given out.
    pub(crate) fn timestamp(&self) -> i64 {
        self.numbers().timestamp()
    }

    pub(crate) fn hosts(&self) -> &Hosts {
        &self.0.hosts
    }

    /// None if there is no web server.
    pub(crate) fn proxy_url(&self) -> Option<&str> {
        self.0.proxy_url.get().map(String::as_str).filter(|url| !url.is_empty())
    }

    /// Those of the present term.
    fn numbers(&self) -> MutexGuard<'_, Numbers> {
        let mut numbers = self.0.numbers.lock();
        numbers.advance((self.0.term)().ok(), ids::millis(Clock::wall().0));
        numbers
    }
}

impl Protocols {
    fn caller(&self, login: &Login, peer: SocketAddr) -> Result<Caller, Exception> {
        let relay = &self.manager.0.relay;
        let token = relay.bearer(&login.native, peer.ip());
        let token = token.map_err(|error| Exception::invalid_token(error.to_string()))?;
        Ok(self.manager.caller(relay.channel().with_token(token)))
    }
}

impl Service for Protocols {
    async fn call(&self, call: Call) -> Result<Vec<u8>, Exception> {
        (self.manager.0.term)().map_err(Exception::standby)?;
        match call.protocol {
            Protocol::Client => client_protocol::answer(&self.caller(&call.login, call.peer)?, call).await,
            Protocol::Master => self.masters.call(call).await,
            Protocol::Containers => Err(call.unknown_protocol()),
        }
    }

    async fn check(&self, login: &Login, peer: SocketAddr) -> Result<(), Exception> {
        // Nothing revokes a master's token, and a standby answers no call.
        if !matches!(login.holder, Holder::Client(_)) || !self.manager.leads() {
            return Ok(());
        }
        match timeout(CHECK_PATIENCE, self.caller(login, peer)?.token()).await {
            Ok(Err(error)) if error.is(Exception::invalid_token) => Err(error),
            _ => Ok(()),
        }
    }
}
