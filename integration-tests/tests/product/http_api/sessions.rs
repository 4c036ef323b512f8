//! Signing a browser in, and what its cookie is good for.

use std::{fs, os::unix::fs::PermissionsExt};

use integration_tests::{Cluster, Http, Outcome, Reply};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::token_for;

/// What a browser holds.
pub struct Session {
    pub attributes: String,
    cookie: String,
    proof: String,
}

impl Session {
    pub fn begin(http: &Http, credential: Value) -> Self {
        let reply = sign_in(http, credential);
        let proof = reply.json()["proof"].as_str().unwrap().to_owned();
        let (cookie, attributes) = reply.header("set-cookie").split_once("; ").unwrap();
        Self { cookie: cookie.into(), attributes: attributes.into(), proof }
    }

    fn cookie_alone(&self, http: &Http) -> Http {
        http.anonymous().with_header("cookie", &format!("other=a; {}", self.cookie))
    }

    /// As the pages' script calls.
    pub fn at(&self, http: &Http) -> Http {
        let proved = self.cookie_alone(http).with_header("heddle-proof", &self.proof);
        proved.with_header("origin", &http.url).with_header("sec-fetch-site", "same-origin")
    }
}

fn sign_in(http: &Http, credential: Value) -> Reply {
    http.anonymous().post("/session", credential)
}

pub fn ticket(cluster: &Cluster) -> Value {
    ticket_in(&cluster.heddle(["ui", "--print"]).ok())
}

fn ticket_in(text: &str) -> Value {
    json!({ "ticket": text.split_once("#ticket=").unwrap().1.split('"').next() })
}

#[test]
fn heddle_ui_signs_in_once_and_shows_its_ticket_to_no_one_else() {
    let mut cluster = Cluster::with_http(0);
    let (http, job) = (cluster.http(), cluster.submit("a", "command = 'true'"));
    let printed = cluster.heddle(["ui", "a"]);
    assert!(printed.stderr.contains("no display"), "{}", printed.stderr);
    let link = printed.ok();
    assert!(link.starts_with(&format!("{}/sign-in?next=/jobs/{job}#ticket=", http.url)), "{link}");
    let ticket_text = ticket_in(&link)["ticket"].as_str().unwrap().to_owned();
    http.with_token(&ticket_text).get("/api/v1/whoami").fails(401, &[]);
    assert_eq!(
        Session::begin(&http, ticket_in(&link)).at(&http).get("/api/v1/whoami").json()["user"],
        "admin"
    );
    sign_in(&http, ticket_in(&link)).fails(401, &["has been used"]);
    sign_in(&http, json!({ "ticket": "AAAA" })).fails(401, &["damaged"]);
    assert!(!cluster.daemon("rm").stderr().contains(&ticket_text));

    let with_browser = |browser| Outcome::of(cluster.command("heddle").env("BROWSER", browser).arg("ui"));
    assert!(with_browser("false").ok().contains("#ticket="));
    assert_eq!(with_browser("true").ok(), "");
    let file = cluster.path(".cache/heddle/sign-in.html");
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    Session::begin(&http, ticket_in(&fs::read_to_string(file).unwrap()));

    let unused = ticket(&cluster);
    cluster.restart_daemon("rm", Signal::SIGKILL);
    sign_in(&cluster.http(), unused).fails(401, &["has run out"]);
    Cluster::start(0).heddle(["ui"]).fails(1, &["serves no web UI", "--http"]);
}

#[test]
fn a_cookie_shows_and_changes_nothing_alone_or_from_elsewhere() {
    let cluster = Cluster::with_http(0);
    let http = cluster.http();
    let (session, another) =
        (Session::begin(&http, ticket(&cluster)), Session::begin(&http, ticket(&cluster)));
    assert_eq!(session.attributes, "Path=/; Max-Age=43200; HttpOnly; SameSite=Strict");
    let mint = |http: &Http| http.post("/api/v1/tokens", json!({ "user": "eve" }));
    let (ours, alone) = (session.at(&http), session.cookie_alone(&http));

    let job = format!("/jobs/{}", cluster.submit("hidden", "command = 'true'"));
    for path in ["/metrics", "/jobs", &job, &format!("{job}/logs/download")] {
        alone.get(path).fails(401, &["cookie alone"]);
        let loader = alone.with_header("accept", "text/html").get(path).ok();
        assert!(loader.contains("load.js") && !loader.contains("hidden"), "{loader}");
    }
    assert!(ours.get(&job).ok().contains("hidden"));
    mint(&alone).fails(401, &["cookie alone"]);
    alone.get("/api/v1/jobs").fails(401, &["cookie alone"]);
    alone.delete("/session").fails(401, &["cookie alone"]);
    mint(&ours.with_header("heddle-proof", &another.proof)).fails(401, &["cookie alone"]);
    mint(&ours.with_header("cookie", "")).fails(401, &[]);
    for half in [session.cookie.split_once('=').unwrap().1, &session.proof] {
        mint(&http.with_token(half)).fails(401, &["did not issue"]);
        sign_in(&http, json!({ "token": half })).fails(401, &["did not issue"]);
    }
    for (name, value) in [
        ("sec-fetch-site", "same-site"),
        ("sec-fetch-site", "cross-site"),
        ("origin", "http://127.0.0.1:1"),
        ("origin", "null"),
    ] {
        mint(&ours.with_header(name, value)).fails(403, &["another site"]);
        ours.with_header(name, value).get("/metrics").fails(403, &["another site"]);
        http.anonymous()
            .with_header(name, value)
            .post("/session", ticket(&cluster))
            .fails(403, &["another site"]);
    }
    let preflight =
        http.anonymous().with_header("origin", "http://127.0.0.1:1").send("OPTIONS", "/api/v1/tokens", "");
    assert_eq!(preflight.header("access-control-allow-origin"), "");
    assert_eq!(http.get("/api/v1/tokens").json(), json!([]));
    mint(&ours).ok();

    let page = http.anonymous().with_header("accept", "text/html").get("/jobs/j1?tab=a&b");
    assert_eq!((page.status, page.header("location")), (303, "/sign-in?next=%2Fjobs%2Fj1%3Ftab%3Da%26b"));
    assert!(page.header("content-security-policy").contains("frame-ancestors 'none'"));
    assert_eq!(page.header("cache-control"), "no-store");
    assert!(ours.delete("/session").header("set-cookie").contains("=; Path=/; Max-Age=0"));
}

#[test]
fn a_session_outlives_a_restart_and_dies_with_its_token() {
    let mut cluster = Cluster::with_http(0);
    let token = json!({ "token": token_for(&cluster, "ada", &[]) });
    let session = Session::begin(&cluster.http(), token.clone());
    cluster.restart_daemon("rm", Signal::SIGKILL);
    let http = cluster.http();
    assert_eq!(session.at(&http).get("/session").status, 204);
    let elsewhere = Cluster::with_http(0);
    session.at(&elsewhere.http()).get("/session").fails(401, &[]);
    http.post("/api/v1/revoke", json!({ "users": ["ada"] })).ok();
    session.at(&http).get("/session").fails(401, &["revoked"]);
    sign_in(&http, token).fails(401, &["revoked"]);
}
