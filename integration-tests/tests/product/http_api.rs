//! The HTTP port, and the JSON API on it.

mod access;
mod fuzzing;
mod limits;
mod serving;
mod sessions;

use std::{fs, process::Command};

use integration_tests::{Cluster, Http, Outcome, Reply, token_in};
use serde_json::{Value, json};

use crate::{AWAIT_GO, sorted};

/// A new user's token, with these flags of `heddle token create`.
fn token_for(cluster: &Cluster, user: &str, flags: &[&str]) -> String {
    token_in(&cluster.heddle([&["token", "create", "--user", user], flags].concat()).ok())
}

fn post_as(http: &Http, path: &str, kind: &str, body: impl AsRef<[u8]>) -> Reply {
    http.with_header("content-type", kind).send("POST", path, body)
}

fn parse(line: String) -> Value {
    serde_json::from_str(&line).unwrap()
}

#[test]
fn a_batch_job_is_submitted_followed_rerun_and_purged() {
    let cluster = Cluster::with_http(1);
    let http = cluster.http();
    let command = format!("echo \"<b>$HEDDLE_TASK\"; echo oops >&2; {AWAIT_GO}; exit $HEDDLE_TASK");
    let job = json!({ "name": "pair", "tasks": 2, "command": command, "workdir": cluster.path("") });
    assert_eq!(http.post("/api/v1/check", job.clone()).json()["retry"]["count"], 0);
    let keyed = http.with_header("idempotency-key", "once");
    let submitted = keyed.post("/api/v1/jobs", job.clone());
    assert_eq!((submitted.status, submitted.header("location")), (201, "/api/v1/jobs/j1"));
    assert_eq!(keyed.post("/api/v1/jobs", job.clone()).json()["id"], "j1");
    http.post("/api/v1/jobs", job).fails(409, &["already active"]);

    let (mut log, statuses) =
        (http.lines("/api/v1/jobs/pair/logs?task=1&follow=true"), http.lines("/api/v1/jobs/j1/watch"));
    let events = http.lines("/api/v1/events/watch?job=admin%2Fpair");
    assert_eq!(log.next().unwrap(), "<b>1");
    assert_eq!(http.get("/api/v1/jobs/j1/wait?timeout=1ms").json()["finished_at"], Value::Null);
    cluster.write("go", "");
    assert_eq!(http.get("/api/v1/jobs/j1/wait").json()["state"], "failed");
    assert_eq!(log.next(), None);
    assert_eq!(parse(statuses.last().unwrap())["state"], "failed");

    let mut printed = cluster.heddle(["events", "j1", "--json"]).json();
    assert_eq!(Value::from_iter(events.map(parse)), printed);
    printed.as_array_mut().unwrap().reverse();
    assert_eq!(http.get("/api/v1/events?job=j1").json(), printed);
    for (path, command) in [
        ("jobs/j1", "status j1"),
        ("jobs", "list --all"),
        ("jobs/j1/why", "why j1"),
        ("whoami", "whoami"),
        ("managers", "managers"),
    ] {
        let printed = cluster.heddle(command.split(' ').chain(["--json"])).json();
        assert_eq!(http.get(&format!("/api/v1/{path}")).json(), printed, "{path}");
    }
    let all = http.get("/api/v1/jobs/j1/logs");
    assert_eq!(sorted(&all.ok()), ["0: <b>0", "1: <b>1"]);
    assert_eq!(
        ["content-type", "x-content-type-options"].map(|it| all.header(it)),
        ["text/plain; charset=utf-8", "nosniff"]
    );
    assert_eq!(http.get("/api/v1/jobs/j1/logs?task=0&stderr=true").ok(), "oops\n");

    assert_eq!(http.post("/api/v1/jobs/j1/rerun", json!({ "failed": true })).json()["id"], "j2");
    assert_eq!(http.get("/api/v1/jobs/j2/wait").json()["counts"]["succeeded"], 0);
    let first = http.get("/api/v1/jobs?state=failed&limit=1");
    assert_eq!(first.json()[0]["id"], "j2");
    let second = http.get(first.header("link").split(['<', '>']).nth(1).unwrap());
    assert_eq!((&second.json()[0]["id"], second.header("link")), (&json!("j1"), ""));
    assert_eq!(http.post("/api/v1/purge", json!({ "jobs": ["j1"] })).json(), json!(["j1"]));
    assert_eq!(http.post("/api/v1/purge", json!({ "older_than": "0s" })).json(), json!(["j2"]));
}

#[test]
fn a_service_is_applied_changed_moved_and_killed() {
    let cluster = Cluster::with_http(2);
    let http = cluster.http();
    let apply = |query: &str, seconds: u32| {
        let file = format!(
            "name = 'db'\nkind = 'service'\nstateful = true\nmin_uptime = '0s'\ncommand = ['sleep', '{seconds}']"
        );
        post_as(&http, &format!("/api/v1/apply{query}"), "application/toml", file).json()
    };
    let change = |verb: &str, body| http.post(&format!("/api/v1/jobs/db/{verb}"), body);
    let settle = |version: u32| {
        let is_settled = |job: &Value| job["version"] == version && job["rollout"]["state"] == "complete";
        http.lines("/api/v1/jobs/db/watch").map(parse).find(is_settled).unwrap()
    };
    assert_eq!(apply("?dry_run=true", 900)["id"], Value::Null);
    assert_eq!(apply("", 900)["effect"], "created");
    assert_eq!(http.get("/api/v1/jobs/db/wait?running=true").json()["state"], "running");
    assert_eq!(apply("", 901)["changes"][0]["key"], "command");
    settle(2);
    change("rollback", json!({})).ok();
    settle(3);
    assert_eq!(http.get("/api/v1/jobs/db/configuration").json()["command"], json!(["sleep", "900"]));

    let task = || http.get("/api/v1/jobs/db/tasks").json()[0].clone();
    for (verb, body, changed) in
        [("restart", json!({}), "container"), ("move", json!({ "task": 0, "to": "any" }), "node")]
    {
        let (before, accepted) = (task(), change(verb, body));
        assert_eq!(accepted.status, 202, "{}", accepted.text());
        assert_eq!(
            http.get(&format!("{}?wait=1m", accepted.header("location"))).json()["state"],
            "succeeded"
        );
        assert_ne!(task()[changed], before[changed]);
    }
    assert_eq!(change("pause", json!({})).json()["paused"], true);
    assert_eq!(change("resume", json!({})).json()["paused"], false);
    assert_eq!(change("scale", json!({ "tasks": 2 })).json()["roles"][0]["tasks"], 2);
    assert_eq!(change("kill", json!({})).json()["state"], "killed");
    assert_ne!(http.delete("/api/v1/jobs/db/state").json()["folders"], json!([]));
    assert_eq!(http.get("/api/v1/jobs/db/state").json()["folders"], json!([]));
}

#[test]
fn a_posted_job_ships_uploads_and_never_the_managers_own_files() {
    let cluster = Cluster::with_http(1);
    let http = cluster.http();
    let upload =
        |path, content: &[u8]| http.send("POST", path, content).json()["source"].as_str().unwrap().to_owned();
    cluster.write("large", vec![b'x'; 3 << 20]);
    let archive = Outcome::of(Command::new("tar").args(["c", "large"]).current_dir(cluster.path(""))).bytes();
    let (package, tool) =
        (upload("/api/v1/uploads", &archive), upload("/api/v1/uploads", b"#!/bin/sh\nwc -c < large"));
    assert_eq!(http.get(&tool.replace("sha256:", "/api/v1/uploads/")).status, 204);
    http.get(&format!("/api/v1/uploads/{}", "0".repeat(64))).fails(404, &[]);
    http.send("PUT", "/api/v1/secrets/word", "swordfish").ok();
    let job = json!({
        "name": "shipped",
        "command": "echo $HEDDLE_INPUT $WORD $(./tool)",
        "package": package,
        "files": [format!("{tool}/tool")],
        "each_line": upload("/api/v1/inputs", b"a\r\n\r\nb"),
        "secret_env": { "WORD": "word" },
    });
    http.post("/api/v1/jobs", job).ok();
    assert_eq!(http.get("/api/v1/jobs/shipped/wait").json()["state"], "succeeded");
    assert_eq!(
        sorted(&http.get("/api/v1/jobs/shipped/logs").ok()),
        ["0: a swordfish 3145728", "1: b swordfish 3145728"]
    );
    http.delete("/api/v1/secrets/word").ok();
    assert_eq!(http.get("/api/v1/secrets").json(), json!([]));

    let samza = |package: &str| {
        let file =
            format!("job.name=s\ntask.execute=large\nyarn.package.path={package}\njob.factory.class=Other");
        post_as(&http, "/api/v1/check", "text/x-java-properties", file)
    };
    assert!(samza(&package).header("heddle-warning").contains("has no effect"));
    let keys = cluster.admin().display().to_string();
    samza(&format!("file://{keys}")).fails(422, &["not an upload"]);
    for (key, path) in
        [("files", &*keys), ("files", "rm/admin.toml"), ("package", "rm"), ("each_line", &keys)]
    {
        http.post("/api/v1/jobs", json!({ "name": "a", "command": "true", key: path }))
            .fails(422, &["not an upload"]);
    }
}

#[test]
fn an_admin_operates_nodes_queues_tokens_and_backups() {
    let cluster = Cluster::with_http(2);
    let http = cluster.http();
    http.post("/api/v1/drain", json!({ "nodes": ["n1"], "timeout": "1h" })).ok();
    assert_eq!(http.get("/api/v1/nodes/n1?wait=1m").json()["state"], "decommissioned");
    assert_eq!(http.get("/api/v1/nodes?state=running").json(), json!([cluster.node("n2")]));
    assert_eq!(http.post("/api/v1/undrain", json!({ "nodes": ["n1"] })).json()[0]["state"], "running");
    http.post("/api/v1/forget", json!({ "nodes": ["n1"] })).fails(409, &["n1"]);
    let lists = json!({ "exclude": [{ "host": "n2", "timeout": "5m" }] });
    assert_eq!(http.put("/api/v1/hosts?dry_run=true", lists.clone()).json()["excluded"], json!(["n2"]));
    assert_eq!(http.get("/api/v1/hosts").json()["exclude"], json!([]));
    assert_eq!(http.put("/api/v1/hosts", lists.clone()).json()["exclude"], lists["exclude"]);
    http.with_header("content-type", "application/toml").send("PUT", "/api/v1/queues", "[queue.night]").ok();
    assert_eq!(http.get("/api/v1/queues").json()["queues"][0]["name"], "night");

    let issued =
        http.post("/api/v1/tokens", json!({ "user": "ada", "role": "read-only", "expires": "1h" })).json();
    cluster.write("ada.toml", issued["config"].as_str().unwrap());
    assert_eq!(cluster.heddle(["--config", "ada.toml", "whoami", "--json"]).json()["role"], "read-only");
    let ada = http.with_token(issued["token"].as_str().unwrap());
    let (events, mut audit) =
        (ada.lines("/api/v1/events/watch"), http.lines("/api/v1/audit/watch").map(parse));
    assert_eq!(http.post("/api/v1/revoke", json!({ "tokens": [issued["id"]] })).json()["tokens"], 1);
    assert!(parse(events.last().unwrap())["error"].as_str().unwrap().contains("revoked"));
    ada.get("/api/v1/whoami").fails(401, &["revoked"]);
    assert_eq!(audit.find(|entry| entry["action"] == "Revoke").unwrap()["peer"], "127.0.0.1");

    fs::write(cluster.path("backup"), http.send("POST", "/api/v1/backup", "").body).unwrap();
    Outcome::of(cluster.command("heddle-rm").args(["--data-dir", "restored", "--restore", "backup"])).ok();
}

#[test]
fn every_mistake_is_explained_in_json() {
    let cluster = Cluster::with_http(0);
    let (http, job) = (cluster.http(), cluster.submit("a", "kind = 'service'\ncommand = 'true'"));
    let jobs = |kind, body: &str| post_as(&http, "/api/v1/jobs", kind, body);
    jobs("application/json", "{").fails(400, &["JSON"]);
    jobs("application/json", "[]").fails(422, &[]);
    jobs("application/x-www-form-urlencoded", "a=b").fails(415, &["application/toml"]);
    jobs("application/toml", "name = 'b'\nmemroy = 1").fails(422, &["job:2: unknown key", "`memory`"]);
    jobs("application/json", r#"{"name": "b", "command": "true", "queue": "c"}"#).fails(404, &["queue `c`"]);
    http.post(&format!("/api/v1/jobs/{job}/restart"), json!({ "tsak": 1 })).fails(422, &["tsak"]);
    http.get("/api/v1/jobs?limit=0").fails(400, &["from 1 to 1000"]);
    http.get("/api/v1/jobs?sate=failed").fails(400, &["sate"]);
    http.get("/api/v1/jobs/%FF").fails(400, &[]);
    http.get("/api/v1/jobs/b").fails(404, &["no job `b`", "\"hint\""]);
    http.get("/api/v1/job").fails(404, &["openapi.json"]);
    assert!(http.delete("/api/v1/jobs").fails(405, &[]).header("allow").contains("POST"));
    assert_eq!(
        http.anonymous().get("/api/v1/jobs").fails(401, &["Bearer"]).header("www-authenticate"),
        "Bearer"
    );
}
