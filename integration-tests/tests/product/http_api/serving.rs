//! The port: where it is, what it speaks, and who serves it.

use std::{fs, net::TcpListener, process::Command};

use integration_tests::{
    Cluster, Etcd, HTTP, Http, Outcome, eventually, host_has, own_host, programs, token_in, until, with_etcd,
};
use nix::sys::signal::Signal;
use serde_json::json;

use super::sessions::{Session, ticket};

#[test]
fn a_free_port_is_kept_across_a_stop_that_open_requests_do_not_hold_up() {
    let mut cluster = Cluster::with_flags(0, &["--http", &format!("{}:0", own_host())], &[]);
    let http = cluster.http();
    let _stream = http.lines("/api/v1/events/watch");
    assert_eq!(cluster.stop_daemon("rm", Signal::SIGTERM).code, 0);
    cluster.start_daemon("rm");
    assert_eq!(http.anonymous().get("/healthz").ok(), "ok\n");
}

#[test]
fn options_that_cannot_work_fail_the_start() {
    let (cluster, taken) = (Cluster::start(0), TcpListener::bind("127.0.0.1:0").unwrap());
    assert!(!cluster.daemon("rm").stderr().contains("serving HTTP"));
    for (flags, code, words) in [
        (&*format!("--http {}", taken.local_addr().unwrap()), 1, "choose another with --http"),
        ("--http-url https://a", 1, "give --http"),
        ("--http 127.0.0.1:0 --http-url http://a", 2, "https://"),
        ("--http 127.0.0.1:0 --http-url https://a/b", 2, "only a host and a port"),
        ("--http 127.0.0.1:0 --http-key a", 1, "give both"),
        ("--http 127.0.0.1:0 --http-key a --http-certificate b", 1, "cannot read b"),
    ] {
        let mut manager = cluster.command("heddle-rm");
        manager.args(["--data-dir", "second", "--listen", "127.0.0.1:0"]).args(flags.split(' '));
        Outcome::of(&mut manager).fails(code, &[words]);
    }
}

#[test]
fn off_loopback_it_is_https_under_the_clusters_authority() {
    let flags = ["--http", "0.0.0.0:0", "--http-url", "https://heddle.test", "--certificate-life", "3s"];
    let cluster = Cluster::with_flags(0, &flags, &[]);
    let (http, credentials) = (cluster.http(), fs::read_to_string(cluster.admin()).unwrap());
    assert!(http.url.starts_with("https://"), "{}", http.url);
    assert!(cluster.heddle(["ui", "--print"]).ok().starts_with("https://heddle.test/sign-in#"));
    let session = Session::begin(&http, ticket(&cluster));
    assert!(session.attributes.ends_with("; Secure"));
    session.at(&http).with_header("origin", "https://heddle.test").get("/session").ok();
    Http::new(&http.url.replace("https", "http"), &credentials).get("/healthz").fails(400, &["https://"]);

    if !host_has("curl", Command::new("curl").arg("--version").output().is_ok()) {
        return;
    }
    // docs/http-api.md says that curl takes the credentials file for the authority's.
    let curl = |version: &str| {
        let mut curl = Command::new("curl");
        curl.args(["-sSv", "--noproxy", "*", version, "-w", "%{http_version}", "--cacert"])
            .arg(cluster.admin());
        Outcome::of(curl.arg(format!("{}/healthz", http.url)))
    };
    assert_eq!([curl("--http2").ok(), curl("--http1.1").ok()], ["ok\n2", "ok\n1.1"]);
    let expiry =
        || curl("--http2").stderr.lines().find(|line| line.contains("expire date")).unwrap().to_owned();
    let first = expiry();
    until("the certificate to be renewed", || expiry() != first);
}

#[test]
fn an_operators_certificate_is_read_again_when_it_changes() {
    let mut cluster = Cluster::with_http(0);
    let [first, second] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
    cluster.write("cert.pem", first.cert.pem());
    cluster.write("key.pem", first.signing_key.serialize_pem());
    cluster.daemon_command("rm").args(["--http-certificate", "cert.pem", "--http-key", "key.pem"]);
    cluster.restart_daemon("rm", Signal::SIGTERM);
    let is_shown = |pem: String| Http::new(&cluster.http().url, &pem).open("GET", "/healthz", "").is_ok();
    assert!(is_shown(first.cert.pem()) && !is_shown(second.cert.pem()));

    cluster.write("cert.pem", second.cert.pem());
    until("half a change to be noticed", || {
        assert!(is_shown(first.cert.pem()));
        cluster.daemon("rm").stderr().contains("keeping the last HTTPS certificate")
    });
    cluster.write("key.pem", second.signing_key.serialize_pem());
    until("the new certificate", || is_shown(second.cert.pem()));
}

#[test]
fn a_standby_serves_through_the_leader_and_says_when_there_is_none() {
    if !with_etcd() {
        return;
    }
    let mut cluster = Cluster::on_etcd(programs("debug"), Etcd::start(1, &[]), 2, &HTTP);
    let leader = cluster.leader();
    let standby = cluster.http_of(if leader == "rm" { "rm2" } else { "rm" });
    let session = Session::begin(&standby, ticket(&cluster));
    session
        .at(&cluster.http_of(&leader))
        .post("/api/v1/jobs", json!({ "name": "a", "command": "true" }))
        .ok();
    let config = standby.post("/api/v1/tokens", json!({ "user": "ada" })).json()["config"]
        .as_str()
        .unwrap()
        .to_owned();
    assert_eq!(config.lines().next().unwrap().split(',').count(), 2, "{config}");
    assert_eq!(
        standby.with_token(&token_in(&config)).get("/api/v1/managers").json().as_array().unwrap().len(),
        2
    );

    let statuses = standby.lines("/api/v1/jobs/a/watch");
    cluster.stop_daemon(&leader, Signal::SIGTERM);
    until("the standby to lead", || {
        session.at(&standby).post("/api/v1/jobs/a/kill", json!({})).status == 200
    });
    assert!(statuses.last().unwrap().contains("\"state\":\"killed\""));

    cluster.etcd().kill_member(0);
    let refusal =
        eventually("a refusal", || Some(standby.get("/api/v1/jobs")).filter(|reply| reply.status != 200));
    assert_eq!(refusal.fails(503, &[]).header("retry-after"), "1");
    standby.get("/healthz").ok();
}
