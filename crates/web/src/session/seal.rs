//! What a cookie holds. Only the cluster's resource managers can read or make one, and they keep no table.

use anyhow::anyhow;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use heddle_protocol::Time;
use ring::{
    aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    digest::{SHA256, SHA256_OUTPUT_LEN, digest},
    error::Unspecified,
    rand::{SystemRandom, generate},
};

/// The purpose of a session's cookie.
const SESSION: &str = "";

pub struct Seal(LessSafeKey);

pub struct Session {
    pub token: String,
    proof_hash: [u8; SHA256_OUTPUT_LEN],
}

/// The two halves of a new session.
pub struct Sealed {
    pub cookie: String,
    /// It cannot be worked out from the cookie.
    pub proof: String,
}

impl Seal {
    pub fn new(secret: &[u8]) -> anyhow::Result<Self> {
        let key =
            UnboundKey::new(&CHACHA20_POLY1305, secret).map_err(|_| anyhow!("the sealing key is damaged"))?;
        Ok(Self(LessSafeKey::new(key)))
    }

    pub fn close(&self, token: &str, expires_at: Time) -> Result<Sealed, Unspecified> {
        let proof = BASE64_URL_SAFE_NO_PAD.encode(generate::<[u8; 32]>(&SystemRandom::new())?.expose());
        let proof_hash = digest(&SHA256, proof.as_bytes());
        let cookie = self.wrap(SESSION, &[proof_hash.as_ref(), token.as_bytes()].concat(), expires_at)?;
        Ok(Sealed { cookie, proof })
    }

    pub fn open(&self, cookie: &str, now: Time) -> Option<Session> {
        let content = self.content_of(SESSION, cookie, now)?;
        let (&proof_hash, token) = content.split_first_chunk()?;
        Some(Session { token: String::from_utf8(token.to_vec()).ok()?, proof_hash })
    }

    /// Text that gives back `content` until it expires, and only for the same `purpose`.
    pub fn wrap(&self, purpose: &str, content: &[u8], expires_at: Time) -> Result<String, Unspecified> {
        let nonce: [u8; NONCE_LEN] = generate(&SystemRandom::new())?.expose();
        let mut content = [&expires_at.0.to_be_bytes(), content].concat();
        self.0.seal_in_place_append_tag(
            Nonce::assume_unique_for_key(nonce),
            Aad::from(purpose),
            &mut content,
        )?;
        Ok(BASE64_URL_SAFE_NO_PAD.encode([&nonce, &*content].concat()))
    }

    pub fn content_of(&self, purpose: &str, wrapped: &str, now: Time) -> Option<Vec<u8>> {
        let mut sealed = BASE64_URL_SAFE_NO_PAD.decode(wrapped).ok()?;
        let (&mut nonce, content) = sealed.split_first_chunk_mut()?;
        let content =
            self.0.open_in_place(Nonce::assume_unique_for_key(nonce), Aad::from(purpose), content).ok()?;
        let (&expires_at, content) = content.split_first_chunk()?;
        (now.0 < u64::from_be_bytes(expires_at)).then(|| content.to_vec())
    }
}

impl Session {
    /// Hashes are compared, so the time that it takes says nothing of the proof.
    pub fn is_proved_by(&self, proof: &[u8]) -> bool {
        digest(&SHA256, proof).as_ref() == self.proof_hash
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cookie_opens_only_whole_in_time_and_under_its_own_key() {
        let seal = Seal::new(&[1; 32]).unwrap();
        let Sealed { cookie, proof } = seal.close("token", Time(10)).unwrap();
        let session = seal.open(&cookie, Time(9)).unwrap();
        assert_eq!(session.token, "token");
        assert!(session.is_proved_by(proof.as_bytes()));
        assert!(!session.is_proved_by(seal.close("token", Time(10)).unwrap().proof.as_bytes()));
        assert!(seal.open(&cookie, Time(10)).is_none());
        assert!(Seal::new(&[2; 32]).unwrap().open(&cookie, Time(9)).is_none());
        assert!((0..cookie.len()).all(|length| seal.open(&cookie[..length], Time(9)).is_none()));
    }
}
