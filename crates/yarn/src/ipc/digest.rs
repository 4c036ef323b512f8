//! The server's side of DIGEST-MD5 (RFC 2831), with no protection for what follows the login.

use base64::{Engine, prelude::BASE64_STANDARD};
use md5::{Digest, Md5};
use subtle::ConstantTimeEq;

/// Hadoop's name for both the realm and the server.
pub const REALM: &str = "default";

/// What a client sent to show that it has a token's password.
#[derive(Debug)]
pub struct Response<'a> {
    username: &'a str,
    client_nonce: &'a str,
    proof: &'a str,
}

pub fn challenge(nonce: &str) -> String {
    format!(r#"realm="{REALM}",nonce="{nonce}",qop="auth",charset=utf-8,algorithm=md5-sess"#)
}

impl<'a> Response<'a> {
    /// The other directives are not read. The proof covers them, and is checked against the only values that will do.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (mut rest, mut directives) = (str::from_utf8(bytes).ok()?, Vec::new());
        while !rest.is_empty() {
            let (name, after) = rest.split_once('=')?;
            // No value that Hadoop sends needs an escape.
            let (value, after) = match after.strip_prefix('"') {
                Some(quoted) => quoted.split_once('"')?,
                None => after.split_once(',').unwrap_or((after, "")),
            };
            directives.push((name, value));
            rest = after.trim_start_matches([',', ' ']);
        }
        let only = |wanted: &str| {
            let mut values = directives.iter().filter(|(name, _)| name.trim().eq_ignore_ascii_case(wanted));
            values.next().filter(|_| values.next().is_none()).map(|&(_, value)| value)
        };
        Some(Self { username: only("username")?, client_nonce: only("cnonce")?, proof: only("response")? })
    }

    /// Of the token that it claims to have.
    pub fn identifier(&self) -> Option<Vec<u8>> {
        BASE64_STANDARD.decode(self.username).ok()
    }

    /// If the proof is right, the server's own proof that it knows the password too.
    pub fn verify(&self, nonce: &str, password: &[u8]) -> Option<String> {
        let is_right = self.digest(nonce, password, "AUTHENTICATE").as_bytes().ct_eq(self.proof.as_bytes());
        bool::from(is_right).then(|| format!("rspauth={}", self.digest(nonce, password, "")))
    }

    pub(super) fn digest(&self, nonce: &str, password: &[u8], method: &str) -> String {
        let Self { username, client_nonce, .. } = self;
        let secret = Md5::digest(format!("{username}:{REALM}:{}", BASE64_STANDARD.encode(password)));
        let session = hex_md5([&secret[..], format!(":{nonce}:{client_nonce}").as_bytes()].concat());
        let request = hex_md5(format!("{method}:/{REALM}"));
        hex_md5(format!("{session}:{nonce}:00000001:{client_nonce}:auth:{request}"))
    }
}

fn hex_md5(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Md5::digest(bytes))
}
