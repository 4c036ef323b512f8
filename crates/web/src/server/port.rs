//! One port: where it is, and whether it has TLS.

use std::{iter, net::SocketAddr, path::Path};

use axum::Router;
use heddle_protocol::transport::{Identity, Listener, split_address};
use url::Url;

use super::{connections, protocols::Protocols};

pub struct Port {
    listener: Listener,
    /// A name for it that others can use.
    host: String,
    /// Where browsers reach it, if that is somewhere else.
    public_url: Option<Url>,
}

/// Which ports serve HTTPS.
pub enum Security {
    None,
    OffLoopback(Identity),
    Everywhere(Identity),
}

impl Port {
    /// Bookmarks and open pages know only the old address, so "any port" means the one in `memory` if it is free.
    pub async fn open(
        flag: &'static str,
        address: &str,
        public_url: Option<Url>,
        memory: &Path,
        advertised: &str,
    ) -> anyhow::Result<Self> {
        let listener =
            Listener::bind_remembering(address, memory).await.map_err(|error| error.of_flag(flag))?;
        let is_everywhere = listener.address.ip().to_canonical().is_unspecified();
        let host = if is_everywhere { advertised.to_owned() } else { split_address(address)?.0 };
        Ok(Self { listener, host, public_url })
    }

    pub fn address(&self) -> SocketAddr {
        self.listener.address
    }

    pub fn is_on_loopback(&self) -> bool {
        self.address().ip().to_canonical().is_loopback()
    }

    /// What its certificate must name.
    pub fn hosts(&self) -> impl Iterator<Item = &str> {
        iter::once(&*self.host).chain(self.public_url.as_ref().and_then(Url::host_str))
    }

    pub fn own_url(&self, security: &Security) -> String {
        let scheme = if self.identity(security).is_some() { "https" } else { "http" };
        format!("{scheme}://{}:{}", self.host, self.address().port())
    }

    /// For browsers.
    pub fn url(&self, security: &Security) -> String {
        let public = self.public_url.as_ref().map(|url| url.origin().ascii_serialization());
        public.unwrap_or_else(|| self.own_url(security))
    }

    pub fn serve(self, routes: Router, security: &Security) -> impl Future<Output = ()> + use<> {
        let protocols = Protocols::new(routes, self.identity(security).cloned());
        connections::serve(self.listener, protocols)
    }

    fn identity<'a>(&self, security: &'a Security) -> Option<&'a Identity> {
        match security {
            Security::None => None,
            Security::OffLoopback(identity) => (!self.is_on_loopback()).then_some(identity),
            Security::Everywhere(identity) => Some(identity),
        }
    }
}
