//! Hadoop's tokens, each derived from a native one.
//!
//! The identifier has the native token's claims, and the password is a MAC of the identifier under the native token. A
//! server can rebuild both with its key, so nothing is stored, and whatever ends the native token ends these too. The
//! holder of one cannot get the native token back, nor change what it is for.

use heddle_protocol::{
    Time,
    token::{Key, claims_in},
    wire::{ApplicationId, Revision, Signed, claims::Holder},
};
use prost::Message;
use ring::hmac;

use crate::{exception::Exception, hadoop::Token};

/// Which protocol a token is good for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
#[repr(i32)]
pub enum Purpose {
    Client = 1,
    Master = 2,
    Node = 3,
}

/// Who is at the other end of a connection.
#[derive(Clone)]
pub struct Login {
    pub holder: Holder,
    /// The token to make native calls with. Those find out whether it has been revoked.
    pub native: String,
    pub purpose: Purpose,
    /// Present if the holder is a master, and then the only application that it may reach.
    pub application: Option<ApplicationId>,
    /// The earlier of its own expiry and the native token's.
    pub expires_at: Option<Time>,
}

/// What a container token carries from the resource manager, through the master, to the node.
#[derive(Clone, Debug, PartialEq)]
pub struct Ticket {
    pub grant: Signed,
    pub task: u32,
    pub revision: Revision,
}

// Clients read identifiers as Hadoop's own messages when they print them, and pass over fields that they do not know.

#[derive(Message)]
struct Identifier {
    #[prost(bytes, tag = "1001")]
    claims: Vec<u8>,
    #[prost(enumeration = "Purpose", tag = "1002")]
    purpose: i32,
    #[prost(message, tag = "1003")]
    application: Option<ApplicationId>,
    #[prost(uint64, optional, tag = "1004")]
    expires_at: Option<u64>,
}

#[derive(Message)]
struct TicketIdentifier {
    #[prost(message, tag = "1011")]
    grant: Option<Signed>,
    #[prost(uint32, tag = "1012")]
    task: u32,
    #[prost(message, tag = "1013")]
    revision: Option<Revision>,
}

/// None if `native` is no token. A client picks a token by its kind and its `service`, which is the `IP:PORT` that it dials.
pub fn derive(
    native: &str,
    purpose: Purpose,
    application: Option<ApplicationId>,
    expires_at: Option<Time>,
    service: &str,
) -> Option<Token> {
    let (claims, expires_at) = (claims_in(native)?, expires_at.map(|time| time.0));
    let identifier = Identifier { claims, purpose: purpose.into(), application, expires_at }.encode_to_vec();
    let password = password(native, &identifier);
    Some(Token { identifier, password, kind: purpose.kind().into(), service: service.into() })
}

fn password(native: &str, identifier: &[u8]) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, native.as_bytes()), identifier).as_ref().to_vec()
}

impl Purpose {
    /// Hadoop's name for such a token.
    pub fn kind(self) -> &'static str {
        match self {
            Self::Client => "RM_DELEGATION_TOKEN",
            Self::Master => "YARN_AM_RM_TOKEN",
            Self::Node => "NMToken",
        }
    }
}

impl Login {
    /// Who an identifier claims to be, and the password that would prove it.
    pub(crate) fn claimed(identifier: &[u8], key: &Key) -> Option<(Self, Vec<u8>)> {
        let Identifier { claims, purpose, application, expires_at } = Identifier::decode(identifier).ok()?;
        let (purpose, (holder, native)) = (purpose.try_into().ok()?, key.token_with(&claims)?);
        let native_expiry = match (&holder, purpose, application) {
            (Holder::Client(client), Purpose::Client, _) => client.expires_at,
            (Holder::Master(_), _, Some(_)) => None,
            _ => return None,
        };
        let expires_at = expires_at.into_iter().chain(native_expiry).min().map(Time);
        let password = password(&native, identifier);
        Some((Self { holder, native, purpose, application, expires_at }, password))
    }

    /// The holder, or the owner of the holder's application.
    pub(crate) fn user(&self) -> &str {
        match &self.holder {
            Holder::Client(client) => client.name(),
            Holder::Master(master) => &master.user,
            _ => "",
        }
    }

    pub(crate) fn check_expiry(&self, now: Time) -> Result<(), Exception> {
        if self.expires_at.is_some_and(|expiry| expiry <= now) {
            let message = "this token has expired\nhint: `heddle yarn-config DIR` writes a new one";
            return Err(Exception::invalid_token(message));
        }
        Ok(())
    }
}

impl Ticket {
    /// It needs no password: nobody logs in with it, and the grant is signed.
    pub fn to_token(&self, service: &str) -> Token {
        let Self { grant, task, revision } = self.clone();
        let identifier =
            TicketIdentifier { grant: Some(grant), task, revision: Some(revision) }.encode_to_vec();
        Token { identifier, password: Vec::new(), kind: "ContainerToken".into(), service: service.into() }
    }

    pub fn from_token(token: &Token) -> Option<Self> {
        let TicketIdentifier { grant, task, revision } = TicketIdentifier::decode(&*token.identifier).ok()?;
        Some(Self { grant: grant?, task, revision: revision? })
    }
}

#[cfg(test)]
mod tests {
    use heddle_protocol::wire::claims::{Client, Joiner, Master};

    use super::*;

    #[test]
    fn only_clients_and_masters_log_in_and_only_for_their_own_purposes() {
        let (key, application) = (Key::new(b"key"), Some(ApplicationId::default()));
        let (client, master) = (Holder::Client(Client::default()), Holder::Master(Master::default()));
        for (holder, purpose, application, is_good) in [
            (&client, Purpose::Client, None, true),
            (&client, Purpose::Master, application, false),
            (&client, Purpose::Node, application, false),
            (&master, Purpose::Client, application, true),
            (&master, Purpose::Client, None, false),
            (&master, Purpose::Node, application, true),
            (&Holder::Joiner(Joiner::default()), Purpose::Client, None, false),
        ] {
            let token = derive(&key.issue_token(holder.clone()), purpose, application, None, "").unwrap();
            let proves =
                |key| Login::claimed(&token.identifier, key).is_some_and(|it| it.1 == token.password);
            let other = Key::new(b"other");
            assert_eq!((proves(&key), proves(&other)), (is_good, false), "{holder:?} as {purpose:?}");
        }
    }

    #[test]
    fn a_token_does_not_outlive_the_native_one() {
        let key = Key::new(b"key");
        let native = key.issue_token(Holder::Client(Client { expires_at: Some(20), ..Client::default() }));
        for (own, expected) in [(None, 20), (Some(10), 10), (Some(30), 20)] {
            let token = derive(&native, Purpose::Client, None, own.map(Time), "").unwrap();
            let (login, _) = Login::claimed(&token.identifier, &key).unwrap();
            assert!(
                login.check_expiry(Time(expected - 1)).is_ok() && login.check_expiry(Time(expected)).is_err()
            );
        }
    }
}
