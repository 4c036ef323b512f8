//! How a browser that is signed in to Heddle comes to be let in to one application's pages.
//!
//! A page of Heddle's gives it a *voucher*, in a link to the proxy, which trades that for a *pass* in a cookie. Each
//! is the viewer's token, sealed for that purpose and that application. So neither is of any use elsewhere, and the
//! resource manager is still asked at every request.

use std::time::Duration;

use axum::http::HeaderMap;
use heddle_protocol::{Clock, wire::ApplicationId};
use url::form_urlencoded::Serializer;

use super::PROXY;
use crate::{
    Problem,
    session::{Seal, cookies},
};

/// On the proxy, and followed by an application's id. It is outside what that application's pages may ask for.
pub const ENTRANCE: &str = "/enter/";
const COOKIE: &str = "heddle-pass";
/// A voucher is in a URL, which may be kept in a history or a log.
const VOUCHER_LIFE: Duration = Duration::from_mins(1);
const PASS_LIFE: Duration = Duration::from_hours(1);

pub struct Passes {
    seal: Seal,
    /// Where browsers find the proxy.
    pub origin: String,
}

impl Passes {
    pub fn new(secret: &[u8], origin: String) -> anyhow::Result<Self> {
        Ok(Self { seal: Seal::new(secret)?, origin })
    }

    /// A link with a voucher. `page` is what follows the application's own path.
    pub fn link(&self, token: &str, application: ApplicationId, page: &str) -> Result<String, Problem> {
        let expires_at = Clock::wall() + VOUCHER_LIFE;
        let voucher = self.seal.wrap(&for_voucher(application), token.as_bytes(), expires_at)?;
        let query =
            Serializer::new(String::new()).extend_pairs([("voucher", &*voucher), ("page", page)]).finish();
        Ok(format!("{}{ENTRANCE}{application}?{query}", self.origin))
    }

    /// The `Set-Cookie` header that a voucher is good for, if any.
    pub fn trade(&self, voucher: &str, application: ApplicationId) -> Result<Option<String>, Problem> {
        let now = Clock::wall();
        let Some(token) = self.seal.content_of(&for_voucher(application), voucher, now) else {
            return Ok(None);
        };
        let pass = self.seal.wrap(&for_pass(application), &token, now + PASS_LIFE)?;
        let (seconds, secure) =
            (PASS_LIFE.as_secs(), if self.origin.starts_with("https:") { "; Secure" } else { "" });
        Ok(Some(format!(
            "{COOKIE}={pass}; Path={PROXY}{application}/; Max-Age={seconds}; HttpOnly; SameSite=Strict{secure}"
        )))
    }

    /// The token in a request's pass.
    pub fn token_of(&self, headers: &HeaderMap, application: ApplicationId) -> Option<String> {
        let open = |pass: &str| self.seal.content_of(&for_pass(application), pass, Clock::wall());
        String::from_utf8(cookies(headers, COOKIE).find_map(|cookie| open(cookie.value()))?).ok()
    }
}

fn for_voucher(application: ApplicationId) -> String {
    format!("voucher for {application}")
}

fn for_pass(application: ApplicationId) -> String {
    format!("pass for {application}")
}
