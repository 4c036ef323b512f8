//! Keys, and the tokens and grants that are signed with them.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use prost::Message;
use ring::hmac;

use crate::wire::{Claims, Grant, Signed, claims::Holder};

/// A secret that signs and checks. The resource manager holds the cluster's, and derives one for each node.
#[derive(Clone, Debug)]
pub struct Key(hmac::Key);

// Each MAC covers its purpose, so that nothing signed as one thing passes as another.
const TOKEN: &[u8] = b"token\0";
const GRANT: &[u8] = b"grant\0";
const NODE: &[u8] = b"node\0";
const SEAL: &[u8] = b"seal\0";
const TICKET: &[u8] = b"ticket\0";

impl Key {
    /// The key with this secret.
    pub fn new(secret: &[u8]) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, secret))
    }

    /// The secret of one node's key. It is no use on any other node.
    pub fn node_secret(&self, name: &str, identity: &[u8]) -> Vec<u8> {
        self.sign(NODE, [name.as_bytes(), identity].join(&0)).mac
    }

    /// A token that speaks for `holder`.
    pub fn issue_token(&self, holder: Holder) -> String {
        let claims = Claims { holder: Some(holder) };
        BASE64_URL_SAFE_NO_PAD.encode(self.sign(TOKEN, claims.encode_to_vec()).encode_to_vec())
    }

    /// Who a token speaks for, if this key issued it.
    pub fn verify_token(&self, token: &[u8]) -> Option<Holder> {
        self.open::<Claims>(TOKEN, &read(token)?)?.holder
    }

    /// The token that has these [claims](claims_in), and who it speaks for. It proves nothing: whoever names claims must
    /// show that they hold their token before they are served.
    pub fn token_with(&self, claims: &[u8]) -> Option<(Holder, String)> {
        let holder = Claims::decode(claims).ok()?.holder?;
        Some((holder, BASE64_URL_SAFE_NO_PAD.encode(self.sign(TOKEN, claims.to_vec()).encode_to_vec())))
    }

    /// The secret with which web servers seal their cookies.
    pub fn sealing_secret(&self) -> Vec<u8> {
        self.sign(SEAL, Vec::new()).mac
    }

    /// A ticket for signing a browser in. It is signed so that a forged one can be refused without a call.
    pub fn issue_ticket(&self, serial: [u8; 16]) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(self.sign(TICKET, serial.to_vec().encode_to_vec()).encode_to_vec())
    }

    /// Whether this key issued the ticket.
    pub fn is_ticket(&self, ticket: &str) -> bool {
        read(ticket.as_bytes()).is_some_and(|signed| self.open::<Vec<u8>>(TICKET, &signed).is_some())
    }

    /// Signs a grant.
    pub fn sign_grant(&self, grant: &Grant) -> Signed {
        self.sign(GRANT, grant.encode_to_vec())
    }

    /// The grant, if this key signed it.
    pub fn verify_grant(&self, signed: &Signed) -> Option<Grant> {
        self.open(GRANT, signed)
    }

    fn sign(&self, purpose: &[u8], payload: Vec<u8>) -> Signed {
        Signed { mac: hmac::sign(&self.0, &[purpose, &payload].concat()).as_ref().to_vec(), payload }
    }

    fn open<M: Message + Default>(&self, purpose: &[u8], signed: &Signed) -> Option<M> {
        hmac::verify(&self.0, &[purpose, &signed.payload].concat(), &signed.mac).ok()?;
        M::decode(&*signed.payload).ok()
    }
}

/// The part of a token that is no secret: its encoded [`Claims`].
pub fn claims_in(token: &str) -> Option<Vec<u8>> {
    Some(read(token.as_bytes())?.payload)
}

/// Limits are counted by a token's text, so there must be only one way to write it.
fn read(text: &[u8]) -> Option<Signed> {
    let bytes = BASE64_URL_SAFE_NO_PAD.decode(text).ok()?;
    Signed::decode(&*bytes).ok().filter(|signed| signed.encode_to_vec() == bytes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::claims::Master;

    #[test]
    fn a_token_opens_only_whole_and_under_its_own_key() {
        let (key, holder) = (
            Key::new(b"one"),
            Holder::Master(Master { job: 1, attempt: 2, container: 3, ..Master::default() }),
        );
        let token = key.issue_token(holder.clone()).into_bytes();
        assert_eq!(key.verify_token(&token), Some(holder));
        assert_eq!(Key::new(b"two").verify_token(&token), None);
        let with_unknown_field = [BASE64_URL_SAFE_NO_PAD.decode(&token).unwrap(), vec![0x18, 1]].concat();
        assert_eq!(key.verify_token(BASE64_URL_SAFE_NO_PAD.encode(with_unknown_field).as_bytes()), None);
        for at in 0..token.len() {
            let mut altered = token.clone();
            altered[at] = if altered[at] == b'A' { b'B' } else { b'A' };
            assert_eq!(key.verify_token(&altered), None, "byte {at}");
        }
    }

    #[test]
    fn a_grant_is_good_on_one_node_and_is_no_token() {
        let node = |name| Key::new(&Key::new(b"cluster").node_secret(name, b"identity"));
        let grant = Grant { container: 7, ..Grant::default() };
        let signed = node("n1").sign_grant(&grant);
        assert_eq!(node("n1").verify_grant(&signed), Some(grant));
        assert_eq!(node("n2").verify_grant(&signed), None);
        assert_eq!(node("n1").open::<Grant>(TOKEN, &signed), None);
    }
}
