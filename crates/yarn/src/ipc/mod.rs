//! A server for Hadoop's IPC, version 9. Every connection logs in with a token.
//!
//! [`frame`], [`handshake`] and `digest` only turn bytes into values and back. `door` and `seats` decide who may have a
//! connection, and `connection` does the reading and writing.

mod connection;
mod digest;
mod door;
pub mod frame;
pub mod handshake;
mod seats;
#[cfg(test)]
pub(crate) mod tests;

use std::{net::SocketAddr, sync::Arc};

use prost::{Message, bytes::Bytes};

pub use self::door::serve;
use crate::{
    exception::Exception,
    tokens::{Login, Purpose},
};

/// A request can take a hundred times as much memory once it is decoded.
const REQUEST_LIMIT: usize = 1 << 20;

/// What answers the calls on one port.
pub trait Service: Send + Sync + 'static {
    /// The encoded reply. It is cancelled if the caller hangs up.
    fn call(&self, call: Call) -> impl Future<Output = Result<Vec<u8>, Exception>> + Send;

    /// Fails if a login's token has been revoked. It is asked before the login is taken, and again now and then.
    fn check(&self, _: &Login, _peer: SocketAddr) -> impl Future<Output = Result<(), Exception>> + Send {
        async { Ok(()) }
    }
}

pub struct Call {
    /// Its purpose fits the protocol, and it has not expired.
    pub login: Arc<Login>,
    pub peer: SocketAddr,
    pub protocol: Protocol,
    pub method: String,
    pub body: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Client,
    Master,
    Containers,
}

impl Call {
    /// Decodes the request for `handler`, and encodes its reply.
    pub async fn answer<Request, Reply, Answer>(
        &self,
        handler: impl FnOnce(Request) -> Answer,
    ) -> Result<Vec<u8>, Exception>
    where
        Request: Message + Default,
        Reply: Message,
        Answer: Future<Output = Result<Reply, Exception>>,
    {
        if self.body.len() > REQUEST_LIMIT {
            let size = self.body.len();
            return Err(Exception::yarn(format!(
                "the request has {size} bytes, and the limit is {REQUEST_LIMIT}"
            )));
        }
        let unreadable =
            |error| Exception::malformed(format!("the request of {} is bad: {error}", self.method));
        let request = Request::decode(self.body.clone()).map_err(unreadable)?;
        Ok(handler(request).await?.encode_to_vec())
    }

    pub fn unknown_method(&self) -> Exception {
        let (method, protocol) = (&self.method, self.protocol.name());
        Exception::no_such_method(format!("Unknown method {method:.100} called on {protocol} protocol."))
    }

    /// For a protocol that another kind of port serves.
    pub fn unknown_protocol(&self) -> Exception {
        Protocol::unknown(self.protocol.name())
    }
}

impl Protocol {
    /// Each has had only this one.
    pub const VERSION: u64 = 1;

    /// The Java interface that names it in a call.
    pub fn name(self) -> &'static str {
        match self {
            Self::Client => "org.apache.hadoop.yarn.api.ApplicationClientProtocolPB",
            Self::Master => "org.apache.hadoop.yarn.api.ApplicationMasterProtocolPB",
            Self::Containers => "org.apache.hadoop.yarn.api.ContainerManagementProtocolPB",
        }
    }

    /// The one that a call names, if this login may use it.
    fn find(name: &str, version: u64, login: &Login) -> Result<Self, Exception> {
        let all = [
            (Self::Client, Purpose::Client),
            (Self::Master, Purpose::Master),
            (Self::Containers, Purpose::Node),
        ];
        let (protocol, purpose) =
            all.into_iter().find(|it| it.0.name() == name).ok_or_else(|| Self::unknown(name))?;
        if version != Self::VERSION {
            let message =
                format!("Protocol {name} version mismatch. (client = {version}, server = {})", Self::VERSION);
            return Err(Exception::protocol_version(message));
        }
        if login.purpose != purpose {
            let (needed, held) = (purpose.kind(), login.purpose.kind());
            return Err(Exception::access_denied(format!(
                "{name} needs a token of kind {needed}, not {held}"
            )));
        }
        Ok(protocol)
    }

    fn unknown(name: &str) -> Exception {
        Exception::no_such_protocol(format!("Unknown protocol: {name:.200}"))
    }
}
