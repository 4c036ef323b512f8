//! The resource manager's front: one port, for the client and master protocols.
//!
//! It runs in the resource manager's process, and yet calls it as any client does, with the token of whoever it serves.

mod caller;
mod client_protocol;
mod numbers;
mod options;

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
};

use heddle_client::relay::Relay;
use heddle_protocol::{
    Clock,
    hosting::{Term, YarnHandover},
    leader::Leader,
    token::Key,
    transport::{Listener, split_address},
    wire::YarnFront,
};

use self::numbers::Numbers;
pub use self::{caller::Caller, options::Options};
use crate::{
    exception::Exception,
    hosts::Hosts,
    ids,
    ipc::{self, Call, Protocol, Service},
    masters::Masters,
};

/// In the data folder.
const PORT_FILE: &str = "yarn-port";

/// The front's port, open and not yet served.
pub struct Port {
    listener: Listener,
    key: Key,
    front: YarnFront,
    manager: Manager,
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
        let relay = Relay::start(credentials, own_address.to_string())?;
        let hosts = Hosts::watch(relay.channel().clone());
        let shared = Shared { relay, term, hosts, numbers: Mutex::default(), proxy_url: OnceLock::new() };
        Ok(Some(Self { listener, key, front, manager: Manager(shared.into()) }))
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
        let Self { listener, key, front, manager } = self;
        let proxy_url = manager.0.proxy_url.get_or_init(|| proxy_url.unwrap_or_default()).clone();
        let masters = Masters::new(manager.0.relay.channel().clone(), manager.0.hosts.clone());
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
        let mut numbers = self.0.numbers.lock().unwrap_or_else(PoisonError::into_inner);
        numbers.advance((self.0.term)().ok(), ids::millis(Clock::wall().0));
        numbers
    }
}

impl Service for Protocols {
    async fn call(&self, call: Call) -> Result<Vec<u8>, Exception> {
        let Shared { relay, term, .. } = &*self.manager.0;
        term().map_err(Exception::standby)?;
        match call.protocol {
            Protocol::Client => {
                let token = relay.bearer(&call.login.native, call.peer.ip());
                let token = token.map_err(|error| Exception::invalid_token(error.to_string()))?;
                client_protocol::answer(&self.manager.caller(relay.channel().with_token(token)), call).await
            }
            Protocol::Master => self.masters.call(call).await,
            Protocol::Containers => Err(call.unknown_protocol()),
        }
    }
}
