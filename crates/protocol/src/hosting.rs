//! What a resource manager and the servers in its process give each other.

use std::{iter, net::SocketAddr, path::PathBuf};

use crate::{credentials::Credentials, token::Key, web, wire::YarnFront};

/// Gives the epoch of the resource manager's present term, or says why it does not lead.
pub type Term = Box<dyn Fn() -> Result<u32, String> + Send + Sync>;

/// Each server gets its own part, and no more.
pub struct Handovers {
    /// For the web server.
    pub web: web::Handover,
    /// For the YARN front.
    pub yarn: YarnHandover,
}

/// What the YARN front needs.
pub struct YarnHandover {
    /// As in [`web::Handover`].
    pub credentials: Credentials,
    /// Likewise.
    pub own_address: SocketAddr,
    /// The resource manager's data folder.
    pub folder: PathBuf,
    /// Hadoop's clients prove that they hold a token without sending it, so the front must be able to make it again.
    pub key: Key,
    /// Whether to answer, or to send clients on.
    pub term: Term,
}

/// Where the servers that were started can be reached.
#[derive(Debug, Default)]
pub struct Hosted {
    /// For browsers.
    pub web_url: Option<String>,
    /// For Hadoop's clients.
    pub yarn: Option<YarnFront>,
}

impl YarnFront {
    /// This one, and then those of the other resource managers.
    pub fn all(&self) -> Vec<Self> {
        iter::once(Self { others: Vec::new(), ..self.clone() }).chain(self.others.clone()).collect()
    }
}
