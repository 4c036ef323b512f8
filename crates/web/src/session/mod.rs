//! Signing a browser in and out.
//!
//! A browser sends a host's cookies to every port of it, and tasks serve pages on the same hosts. So a session has
//! two halves, and neither is of any use alone: the cookie, and a proof, which is given once, and which
//! `session.js` keeps in storage that no other port can read.

mod seal;

use std::time::Duration;

use axum::{
    Extension, Json, Router,
    extract::{Request, State},
    http::{HeaderMap, HeaderName, StatusCode, Uri, header},
    response::IntoResponse,
    routing::get,
};
use axum_extra::extract::cookie::Cookie;
use heddle_protocol::Clock;
use serde::Deserialize;
use serde_json::json;

pub use self::seal::Seal;
use self::seal::{Sealed, Session};
use crate::{Caller, Problem, Web, caller::await_leader, gate, server::Connection};

pub const PATH: &str = "/session";
const PROOF: &str = "heddle-proof";
const LIFE: Duration = Duration::from_secs(12 * 3600);

pub struct Sessions {
    seal: Seal,
    cookie_name: String,
    /// Where browsers are told to go. Through a proxy, that is not what `Host` says.
    origin: String,
    is_secure: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Credential {
    Token(String),
    Ticket(String),
}

pub fn routes() -> Router<Web> {
    let script = ([(header::CONTENT_TYPE, "text/javascript; charset=utf-8")], include_str!("session.js"));
    Router::new()
        .route("/session", get(confirm).post(sign_in).delete(sign_out))
        .route("/assets/session.js", get(script))
}

impl Sessions {
    pub fn new(secret: &[u8], cluster: &str, origin: String) -> anyhow::Result<Self> {
        let is_secure = origin.starts_with("https:");
        // With the prefix, a browser lets no plain HTTP page and no other host set it.
        let cookie_name = format!("{}heddle-{cluster}", if is_secure { "__Host-" } else { "" });
        Ok(Self { seal: Seal::new(secret)?, cookie_name, origin, is_secure })
    }

    /// The token of the request's session, if it has shown both halves.
    pub fn token_of(&self, request: &Request) -> Result<String, Problem> {
        let headers = request.headers();
        let session = self.in_cookie(headers).ok_or_else(gate::no_credentials)?;
        self.check_origin(headers, request.uri())?;
        if headers.get(PROOF).is_some_and(|proof| session.is_proved_by(proof.as_bytes())) {
            return Ok(session.token);
        }
        let message = "the cookie alone is not enough\nhint: sign in again, or send a token";
        Err(Problem::new(StatusCode::UNAUTHORIZED, message))
    }

    /// Whether it is from a browser that has signed in, and has yet to run the script that adds the proof.
    pub fn awaits_proof(&self, headers: &HeaderMap) -> bool {
        !headers.contains_key(PROOF) && self.in_cookie(headers).is_some()
    }

    fn in_cookie(&self, headers: &HeaderMap) -> Option<Session> {
        cookies(headers, &self.cookie_name).find_map(|cookie| self.seal.open(cookie.value(), Clock::wall()))
    }

    /// Fails if a browser says that another site made the request, or another port of this one.
    fn check_origin(&self, headers: &HeaderMap, uri: &Uri) -> Result<(), Problem> {
        let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
        let host = uri.authority().map(|authority| authority.as_str()).or(text("host"));
        let is_ours = match (text("sec-fetch-site"), text("origin")) {
            (Some(site), _) if !matches!(site, "same-origin" | "none") => false,
            (_, Some(origin)) => {
                origin == self.origin || origin.split_once("://").is_some_and(|(_, rest)| Some(rest) == host)
            }
            (_, None) => true,
        };
        let message =
            "this request came from a page of another site\nhint: behind a proxy, give heddle-rm --http-url";
        if is_ours { Ok(()) } else { Err(Problem::new(StatusCode::FORBIDDEN, message)) }
    }

    fn set_cookie(&self, value: &str, life: Duration) -> [(HeaderName, String); 1] {
        let (name, seconds, secure) =
            (&self.cookie_name, life.as_secs(), if self.is_secure { "; Secure" } else { "" });
        [(
            header::SET_COOKIE,
            format!("{name}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Strict{secure}"),
        )]
    }
}

/// All that have this name, since any page on the host can add one.
pub fn cookies<'a>(headers: &'a HeaderMap, name: &'a str) -> impl Iterator<Item = Cookie<'a>> {
    let lines =
        headers.get_all(header::COOKIE).into_iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
    lines.flat_map(Cookie::split_parse).flatten().filter(move |cookie| cookie.name() == name)
}

async fn sign_in(
    State(web): State<Web>,
    Extension(connection): Extension<Connection>,
    uri: Uri,
    headers: HeaderMap,
    Json(credential): Json<Credential>,
) -> Result<impl IntoResponse, Problem> {
    let signed = web.sessions.check_origin(&headers, &uri).and_then(|()| credential.signed(&web));
    let signed = signed.map_err(|problem| web.limits.refuse(&connection, problem))?;
    let admission = web.limits.admit(signed)?;
    let token = admission.in_turn(async {
        await_leader(&web).await?;
        let token = match credential {
            Credential::Token(_) => signed.to_owned(),
            Credential::Ticket(_) => web.relay.redeem(signed).await?,
        };
        web.relay.client(&token, connection.peer())?.whoami().await?;
        Ok::<_, Problem>(token)
    });
    let sealed = web.sessions.seal.close(&token.await?, Clock::wall() + LIFE);
    let Sealed { cookie, proof } = sealed?;
    Ok((web.sessions.set_cookie(&cookie, LIFE), Json(json!({ "proof": proof }))))
}

async fn confirm(Caller(client): Caller) -> Result<StatusCode, Problem> {
    client.queues().await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn sign_out(State(web): State<Web>) -> impl IntoResponse {
    (StatusCode::NO_CONTENT, web.sessions.set_cookie("", Duration::ZERO))
}

impl Credential {
    /// Its text, if the cluster signed it.
    fn signed(&self, web: &Web) -> Result<&str, Problem> {
        match self {
            Self::Token(token) => gate::check_signature(web, token.trim()).map(|()| token.trim()),
            Self::Ticket(ticket) if web.verifier.is_ticket(ticket) => Ok(ticket),
            Self::Ticket(_) => Err(Problem::new(
                StatusCode::UNAUTHORIZED,
                "this link is damaged, or is for another cluster\nhint: run `heddle ui` again",
            )),
        }
    }
}
