//! Every route, against every kind of credential.

use std::{collections::BTreeSet, fs, path::Path};

use heddle_protocol::{
    credentials::Credentials,
    transport::Bearer,
    wire::{Assignment, Bootstrap, JoinRequest, NodeInfo, nodes_client::NodesClient},
};
use integration_tests::{Cluster, HTTP, Http, eventually, repository, until};
use prost::Message;
use serde_json::json;

use super::token_for;

const USERS: &str = "reader other owner admin";
const WRITERS: &str = "other owner admin";
const INSIDERS: &str = "owner admin";
const ADMIN: &str = "admin";
const PUBLIC: &str = "none forged expired revoked node master reader other owner admin";
/// In the owner's command, environment and logs.
const PRIVATE: &str = "swordfish";
const APPLICATION: &str = "application_1_0001";
const JOB: &str = r#"{"name": "posted", "command": "true"}"#;

/// Each route, with any query; its body; and who is let in. Those that end the job come last.
const ROUTES: &[(&str, &str, &str)] = &[
    ("GET /healthz", "", PUBLIC),
    ("GET /assets/session.js", "", PUBLIC),
    ("GET /sign-in", "", PUBLIC),
    ("GET /assets/{file}", "", PUBLIC),
    ("GET /", "", USERS),
    ("GET /jobs", "", USERS),
    ("GET /jobs/{job}", "", USERS),
    ("GET /jobs/{job}/timeline", "", USERS),
    ("GET /jobs/{job}/master", "", USERS),
    // These three tell an outsider only that the job is private.
    ("GET /jobs/{job}/events", "", USERS),
    ("GET /jobs/{job}/configuration", "", USERS),
    ("GET /jobs/{job}/logs", "", USERS),
    ("GET /jobs/{job}/logs/stream", "", INSIDERS),
    ("GET /jobs/{job}/logs/download", "", INSIDERS),
    ("GET /nodes", "", USERS),
    ("GET /nodes/{node}", "", USERS),
    ("GET /queues", "", USERS),
    ("GET /events", "", USERS),
    ("GET /tokens", "", USERS),
    ("GET /audit", "", ADMIN),
    ("GET /jobs/{job}/ui", "", USERS),
    ("GET /cluster", "", USERS),
    ("GET /cluster/app/{application}", "", PUBLIC),
    ("GET /proxy/{*page}", "", PUBLIC),
    ("GET /ws/v1/cluster", "", USERS),
    ("GET /ws/v1/cluster/info", "", USERS),
    ("GET /ws/v1/cluster/metrics", "", USERS),
    ("GET /ws/v1/cluster/scheduler", "", USERS),
    ("GET /ws/v1/cluster/nodes", "", USERS),
    ("GET /ws/v1/cluster/nodes/{node}", "", USERS),
    ("GET /ws/v1/cluster/appstatistics", "", USERS),
    ("GET /ws/v1/cluster/apps", "", USERS),
    (
        "POST /ws/v1/cluster/apps",
        r#"{"application-id": "application_1_0002", "unmanaged-AM": true}"#,
        WRITERS,
    ),
    ("POST /ws/v1/cluster/apps/new-application", "", USERS),
    ("GET /ws/v1/cluster/apps/{application}", "", USERS),
    ("GET /ws/v1/cluster/apps/{application}/state", "", USERS),
    ("GET /ws/v1/cluster/apps/{application}/queue", "", USERS),
    ("GET /ws/v1/cluster/apps/{application}/priority", "", USERS),
    // These two can change nothing.
    ("PUT /ws/v1/cluster/apps/{application}/queue", r#"{"queue": "default"}"#, USERS),
    ("PUT /ws/v1/cluster/apps/{application}/priority", r#"{"priority": 0}"#, USERS),
    ("GET /ws/v1/cluster/apps/{application}/appattempts", "", USERS),
    ("GET /ws/v1/cluster/apps/{application}/appattempts/{attempt}", "", USERS),
    ("GET /ws/v1/cluster/apps/{application}/appattempts/{attempt}/containers", "", USERS),
    ("GET /ws/v1/cluster/apps/{application}/appattempts/{attempt}/containers/{container}", "", USERS),
    ("PUT /ws/v1/cluster/apps/{application}/state", r#"{"state": "KILLED"}"#, INSIDERS),
    ("GET /session", "", USERS),
    ("GET /metrics", "", USERS),
    ("GET /metrics/nodes", "", USERS),
    ("GET /metrics/nodes/{node}", "", USERS),
    ("GET /api/v1/openapi.json", "", USERS),
    ("GET /api/v1/overview", "", USERS),
    ("GET /api/v1/history", "", USERS),
    ("GET /api/v1/managers", "", USERS),
    ("GET /api/v1/queues", "", USERS),
    ("PUT /api/v1/queues?dry_run=true", "[queue.default]", ADMIN),
    ("POST /api/v1/backup", "", ADMIN),
    ("GET /api/v1/nodes", "", USERS),
    ("GET /api/v1/nodes/{node}", "", USERS),
    ("GET /api/v1/nodes/{node}/containers", "", USERS),
    ("POST /api/v1/drain", r#"{"nodes": ["absent"]}"#, ADMIN),
    ("POST /api/v1/undrain", r#"{"nodes": ["n1"]}"#, ADMIN),
    ("POST /api/v1/forget", r#"{"nodes": ["n1"]}"#, ADMIN),
    ("GET /api/v1/hosts", "", ADMIN),
    ("PUT /api/v1/hosts", r#"{"include": [], "exclude": []}"#, ADMIN),
    ("GET /api/v1/whoami", "", USERS),
    ("GET /api/v1/tokens", "", USERS),
    ("POST /api/v1/tokens", r#"{"user": "new"}"#, ADMIN),
    ("POST /api/v1/revoke", r#"{"users": ["new"]}"#, ADMIN),
    ("GET /api/v1/audit", "", ADMIN),
    ("GET /api/v1/audit/watch", "", ADMIN),
    ("GET /api/v1/secrets", "", USERS),
    ("PUT /api/v1/secrets/{secret}", "value", WRITERS),
    ("DELETE /api/v1/secrets/{secret}", "", WRITERS),
    ("POST /api/v1/uploads", "content", WRITERS),
    ("GET /api/v1/uploads/{digest}", "", WRITERS),
    ("POST /api/v1/inputs", "line", WRITERS),
    ("POST /api/v1/check", JOB, USERS),
    ("POST /api/v1/apply?dry_run=true", JOB, WRITERS),
    ("POST /api/v1/jobs", JOB, WRITERS),
    ("GET /api/v1/jobs", "", USERS),
    ("GET /api/v1/events", "", USERS),
    ("GET /api/v1/events?job={job}", "", INSIDERS),
    ("GET /api/v1/events/watch", "", USERS),
    ("GET /api/v1/events/watch?job={job}", "", INSIDERS),
    ("GET /api/v1/jobs/{job}", "", USERS),
    ("GET /api/v1/jobs/{job}/tasks", "", USERS),
    ("GET /api/v1/jobs/{job}/wait?running=true", "", USERS),
    ("GET /api/v1/jobs/{job}/watch", "", USERS),
    ("GET /api/v1/jobs/{job}/timeline", "", USERS),
    ("GET /api/v1/jobs/{job}/why", "", INSIDERS),
    ("GET /api/v1/jobs/{job}/configuration", "", INSIDERS),
    ("GET /api/v1/jobs/{job}/logs", "", INSIDERS),
    ("GET /api/v1/jobs/{job}/logs?follow=true", "", INSIDERS),
    ("GET /api/v1/jobs/{job}/state", "", INSIDERS),
    ("DELETE /api/v1/jobs/{job}/state", "", INSIDERS),
    ("POST /api/v1/jobs/{job}/pause", "", INSIDERS),
    ("POST /api/v1/jobs/{job}/resume", "", INSIDERS),
    ("POST /api/v1/jobs/{job}/promote", "", INSIDERS),
    ("POST /api/v1/jobs/{job}/rollback", "", INSIDERS),
    ("POST /api/v1/jobs/{job}/scale", r#"{"tasks": 1}"#, INSIDERS),
    ("POST /api/v1/jobs/{job}/restart", "{}", INSIDERS),
    ("POST /api/v1/jobs/{job}/move", r#"{"task": 0, "to": "any"}"#, INSIDERS),
    ("GET /api/v1/jobs/{job}/actions/{action}", "", INSIDERS),
    ("POST /api/v1/purge", r#"{"jobs": ["j1"]}"#, INSIDERS),
    ("POST /api/v1/jobs/{job}/kill", "", INSIDERS),
    ("POST /api/v1/jobs/{job}/rerun", "{}", "owner"),
];

#[test]
fn every_route_has_a_row() {
    let cluster = Cluster::with_http(0);
    let description = cluster.http().get("/api/v1/openapi.json").json();
    let mut routes = BTreeSet::new();
    for (path, item) in description["paths"].as_object().unwrap() {
        let methods = item.as_object().unwrap().keys().filter(|&key| key != "parameters");
        routes.extend(methods.map(|method| format!("{} {path}", method.to_uppercase())));
    }
    add_undescribed(&repository().join("crates/web/src"), &mut routes);
    add_yarns(&mut routes);
    let rows =
        BTreeSet::from_iter(ROUTES.iter().map(|(route, ..)| route.split('?').next().unwrap().to_owned()));
    assert_eq!(Vec::from_iter(routes.symmetric_difference(&rows)), [""; 0]);
}

/// A router cannot be asked for its routes, so those outside the description are found in the source.
fn add_undescribed(path: &Path, routes: &mut BTreeSet<String>) {
    if let Ok(entries) = fs::read_dir(path) {
        return entries.for_each(|entry| add_undescribed(&entry.unwrap().path(), routes));
    }
    for call in fs::read_to_string(path).unwrap_or_default().split(".route(").skip(1) {
        let (route, rest) =
            call.trim_start().strip_prefix('"').and_then(|it| it.split_once('"')).expect("a literal path");
        assert!(
            rest.trim_start_matches([',', ' ', '\n']).starts_with("get("),
            "{route} must be in the description"
        );
        routes.insert(format!("GET {route}"));
    }
}

fn add_yarns(routes: &mut BTreeSet<String>) {
    let source = fs::read_to_string(repository().join("crates/yarn/src/rest/mod.rs")).unwrap();
    for call in source.split(".route(").skip(1) {
        let path = call.split('"').nth(1).unwrap().trim_end_matches('/');
        let handlers = call.split(".fallback(").next().unwrap();
        let methods =
            ["get", "post", "put", "delete"].into_iter().filter(|it| handlers.contains(&format!("{it}(")));
        routes.extend(methods.map(|method| format!("{} /ws/v1/cluster{path}", method.to_uppercase())));
    }
}

#[test]
fn every_route_admits_only_those_that_it_should() {
    let cluster = Cluster::with_yarn(1, &HTTP);
    let admin = cluster.http();
    let user = |name, flags| admin.with_token(&token_for(&cluster, name, flags));
    let (owner, expired, revoked) = (user("ada", &[]), user("ada", &["--expires", "1s"]), user("eve", &[]));
    admin.post("/api/v1/revoke", json!({ "users": ["eve"] })).ok();
    let command = format!("echo {PRIVATE}; exec sleep 999");
    let job = json!({ "name": "mine", "kind": "service", "command": command, "env": { "WORD": PRIVATE } });
    owner.post("/api/v1/jobs", job).ok();
    let launch = json!({ "commands": { "command": command } });
    let size = json!({ "memory": 64, "vCores": 1 });
    let application = json!({ "application-id": APPLICATION, "am-container-spec": launch, "resource": size });
    owner.post("/ws/v1/cluster/apps", application).ok();
    assert_eq!(owner.lines("/api/v1/jobs/j1/logs?task=0&follow=true").next().unwrap(), PRIVATE);
    // With a secret, so that there is one to be refused the deletion of.
    let reader = user("bob", &["--role", "read-only"]);
    let other = user("bob", &[]);
    other.send("PUT", "/api/v1/secrets/word", "value").ok();
    until("a token to expire", || expired.get("/api/v1/whoami").status == 401);
    let callers = [
        ("none", admin.anonymous()),
        ("forged", admin.with_token("AAAA")),
        ("expired", expired),
        ("revoked", revoked),
        ("node", admin.with_token(&node_token(&cluster))),
        ("master", admin.with_token(&master_token(&cluster))),
        ("reader", reader),
        ("other", other),
        ("owner", owner),
        ("admin", admin),
    ];

    let mut wrong = Vec::new();
    for &(route, body, expected) in ROUTES {
        let admitted = callers.iter().filter(|(kind, http)| is_admitted(kind, http, route, body));
        let admitted = Vec::from_iter(admitted.map(|(kind, _)| *kind)).join(" ");
        wrong.extend((admitted != expected).then(|| format!("{route} admits: {admitted}")));
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

fn is_admitted(kind: &str, http: &Http, route: &str, body: &str) -> bool {
    let digest = "0".repeat(64);
    let values = [
        ("job", "j1"),
        ("node", "n1"),
        ("application", APPLICATION),
        ("attempt", "1"),
        ("container", "absent"),
        ("*page", APPLICATION),
        ("action", "1"),
        ("file", "session.js"),
        ("secret", "word"),
        ("digest", &digest),
    ];
    let request = values
        .iter()
        .fold(route.to_owned(), |text, (name, value)| text.replace(&format!("{{{name}}}"), value));
    let (method, path) = request.split_once(' ').unwrap();
    let http = http.with_header(
        "content-type",
        if body.starts_with('[') { "application/toml" } else { "application/json" },
    );
    // So many refusals can be past the rate for one address.
    let mut response = eventually("an answer", || {
        Some(http.open(method, path, body).unwrap()).filter(|it| it.status() != 429)
    });
    let (status, media) = (response.status().as_u16(), response.body().mime_type().unwrap_or_default());
    let never_ends = media.ends_with("ndjson") || media == "text/event-stream" || path.contains("follow");
    if !never_ends && !INSIDERS.contains(kind) {
        let text = response.body_mut().read_to_string().unwrap();
        assert!(!text.contains(PRIVATE), "{request} shows {kind}: {text}");
    }
    let is_unknown = ["none", "forged", "expired", "revoked"].contains(&kind);
    match status {
        401 if is_unknown => false,
        403 if !is_unknown => false,
        // These say that the caller was let in, and that the thing could not be done.
        200..300 | 404 | 409 | 422 => true,
        303 | 307 if route.contains("/proxy/") || route.contains("/cluster/app/") => true,
        // Hadoop's status for all of those.
        400 if route.contains("/ws/") => true,
        _ => panic!("{request} answers {kind} with {status}"),
    }
}

#[tokio::main(flavor = "current_thread")]
async fn node_token(cluster: &Cluster) -> String {
    let join = Credentials::load(&cluster.path("rm/join.toml")).unwrap();
    let channel = Bearer::new(&join.token).unwrap().on(join.endpoint().unwrap().connect_lazy());
    let (name, address, protocol) = ("played".into(), "127.0.0.1:1".into(), heddle_protocol::PROTOCOL);
    let node = Some(NodeInfo { name, address, protocol, ..NodeInfo::default() });
    let joined = NodesClient::new(channel).join(JoinRequest { node, public_key: vec![4; 65] }).await;
    joined.unwrap().into_inner().token
}

/// That of another job, whose master writes down what it is told.
fn master_token(cluster: &Cluster) -> String {
    cluster.submit("other", "command = 'true'\nmaster.command = 'umask 0; cat > told; exec sleep 999'");
    eventually("a master's token", || {
        let told = fs::read(cluster.path("told")).ok()?;
        let mut told = &told[..];
        Bootstrap::decode_length_delimited(&mut told).ok()?;
        Some(Assignment::decode_length_delimited(told).ok()?.token)
    })
}
