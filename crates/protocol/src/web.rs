//! What a resource manager gives the web server that runs beside it.

use std::{error::Error, net::SocketAddr, path::PathBuf};

use crate::{credentials::Credentials, token::Key, transport::Identity, wire::claims::Holder};

/// Makes a certificate for some hosts, from the cluster's authority, that renews itself.
pub type Certify = Box<dyn FnOnce(Vec<String>) -> Result<Identity, Box<dyn Error + Send + Sync>> + Send>;

/// None of it gives the rights of any user.
pub struct Handover {
    /// The advertised address, with a token that can only follow the leader and redeem tickets.
    pub credentials: Credentials,
    /// Where this process can dial its resource manager, even if the advertised address is out of its reach.
    pub own_address: SocketAddr,
    /// What the resource manager listens on, which may be a wildcard.
    pub listens_on: SocketAddr,
    /// The resource manager's data folder.
    pub folder: PathBuf,
    /// For sealing cookies. Every resource manager of the cluster has the same one, for good.
    pub sealing_secret: Vec<u8>,
    /// Tells callers from strangers without a call.
    pub verifier: Verifier,
    /// For HTTPS.
    pub certify: Certify,
}

/// Checks the cluster's signatures, and can make none. What it passes may yet have expired, or been revoked or spent.
#[derive(Clone, Debug)]
pub struct Verifier(Key);

impl Verifier {
    /// Of what `key` signs.
    pub fn new(key: Key) -> Self {
        Self(key)
    }

    /// Who a token speaks for.
    pub fn holder_of(&self, token: &str) -> Option<Holder> {
        self.0.verify_token(token.as_bytes())
    }

    /// Whether the cluster issued this ticket.
    pub fn is_ticket(&self, ticket: &str) -> bool {
        self.0.is_ticket(ticket)
    }
}
