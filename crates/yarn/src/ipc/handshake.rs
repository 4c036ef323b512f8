//! Logging in, with no I/O. The client asks how, is challenged, and proves that it has a token's password.

use std::mem;

use base64::{Engine, prelude::BASE64_STANDARD};
use heddle_protocol::{Time, token::Key};

use super::{
    digest::{self, REALM, Response},
    frame::{self, Packet},
};
use crate::{
    exception::Exception,
    hadoop::{RpcSasl, SaslAuth, SaslState},
    tokens::Login,
};

const TOKEN: &str = "TOKEN";

pub struct Handshake {
    nonce: String,
    has_challenged: bool,
}

/// A packet to send and, if that is the last, who has logged in.
pub struct Step {
    pub reply: Vec<u8>,
    pub login: Option<Login>,
}

impl Handshake {
    /// A recorded login is no use with another nonce, so each must be random.
    pub fn new(nonce: [u8; 30]) -> Self {
        Self { nonce: BASE64_STANDARD.encode(nonce), has_challenged: false }
    }

    /// An error ends the connection, so there is one try for each nonce.
    pub fn step(&mut self, packet: Packet, key: &Key, now: Time) -> Result<Step, Exception> {
        let Packet::Sasl(message) = packet else { return Err(no_token()) };
        match (message.state(), mem::replace(&mut self.has_challenged, true)) {
            (SaslState::Negotiate, false) => Ok(Step { reply: frame::sasl(&self.offer()), login: None }),
            (SaslState::Initiate, true) if message.auths.iter().any(|auth| auth.method == TOKEN) => {
                let (login, proof) = self.verify(message.token(), key).ok_or_else(wrong_token)?;
                login.check_expiry(now)?;
                let success =
                    RpcSasl { state: SaslState::Success.into(), token: Some(proof.into()), auths: vec![] };
                Ok(Step { reply: frame::sasl(&success), login: Some(login) })
            }
            (SaslState::Initiate, _) => Err(no_token()),
            (state, _) => Err(Exception::access_denied(format!("a login cannot go on with {state:?}"))),
        }
    }

    /// SIMPLE is offered only so that it can be refused. A client with no token for this address picks it, and then shows
    /// our words. Otherwise it would give up by itself, and say nothing useful.
    fn offer(&self) -> RpcSasl {
        let token = SaslAuth {
            method: TOKEN.into(),
            mechanism: "DIGEST-MD5".into(),
            protocol: Some(String::new()),
            server_id: Some(REALM.into()),
            challenge: Some(digest::challenge(&self.nonce).into()),
        };
        let simple = SaslAuth { method: "SIMPLE".into(), ..SaslAuth::default() };
        RpcSasl { state: SaslState::Negotiate.into(), token: None, auths: vec![token, simple] }
    }

    fn verify(&self, response: &[u8], key: &Key) -> Option<(Login, String)> {
        let response = Response::parse(response)?;
        let (login, password) = Login::claimed(&response.identifier()?, key)?;
        Some((login, response.verify(&self.nonce, &password)?))
    }
}

pub(super) fn no_token() -> Exception {
    Exception::access_denied(
        "this cluster needs a token, and the client has none for this address\n\
         hint: run `heddle yarn-config DIR`, and then the `export` lines that it prints",
    )
}

fn wrong_token() -> Exception {
    Exception::invalid_token(
        "this token is damaged, or is another cluster's\nhint: `heddle yarn-config DIR` writes a new one",
    )
}
