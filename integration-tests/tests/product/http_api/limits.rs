//! Callers that are large, slow or many.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::TcpStream,
    process::Command,
};

use integration_tests::{Cluster, HTTP, Http, PATIENCE, until};
use nix::sys::signal::Signal;
use serde_json::json;

use super::{post_as, token_for};

/// Sends `text`, and no more.
fn dial(http: &Http, text: &str) -> TcpStream {
    let mut socket = TcpStream::connect(http.url.trim_start_matches("http://")).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    // The server may refuse before it has read it all.
    let _ = socket.write_all(text.as_bytes());
    socket
}

fn head(request: &str, token: &str, more: &str) -> String {
    format!("{request} HTTP/1.1\r\nhost: a\r\nauthorization: Bearer {token}\r\n{more}\r\n")
}

fn status_of(socket: &TcpStream) -> String {
    BufReader::new(socket).lines().next().unwrap().unwrap().split(' ').nth(1).unwrap().to_owned()
}

#[test]
fn what_is_too_large_is_refused_before_it_is_sent() {
    let cluster = Cluster::with_http(0);
    let (http, token) = (cluster.http(), token_for(&cluster, "ada", &[]));
    let chunked = format!("transfer-encoding: chunked\r\n\r\n100001\r\n{}", "#".repeat(0x100001));
    for (request, more, status) in [
        ("POST /api/v1/jobs", "content-length: 1048577\r\n", "413"),
        ("POST /api/v1/jobs", &chunked, "413"),
        ("POST /session", "content-length: 16385\r\n", "413"),
        ("POST /api/v1/uploads", "content-length: 17179869185\r\n", "413"),
        ("GET /healthz", &format!("a: {}\r\n", "b".repeat(200_000)), "431"),
    ] {
        assert_eq!(status_of(&dial(&http, &head(request, &token, more))), status, "{request}");
    }
    let job = "name = 'a'\ncommand = 'true'\n#";
    post_as(&http, "/api/v1/check", "application/toml", job.to_owned() + &"#".repeat((1 << 20) - job.len()))
        .ok();
}

#[test]
fn slow_callers_are_cut_off_and_hold_up_no_one() {
    let cluster = Cluster::with_http(1);
    let (http, token) = (cluster.http(), token_for(&cluster, "ada", &[]));
    let mut quiet_stream = http.lines("/api/v1/events/watch");
    let silent = ["", "GET /healthz HTTP/1.1\r\nhost:", "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"]
        .map(|text| dial(&http, text));
    let stalled = ["POST /api/v1/jobs", "POST /api/v1/uploads"]
        .map(|request| dial(&http, &(head(request, &token, "content-length: 9\r\n") + "{")));
    // Far more than the sockets hold, for a reader that never reads.
    let flood = json!({ "name": "loud", "command": "yes | head -c 50000000" });
    http.with_token(&token).post("/api/v1/jobs", flood).ok();
    let _deaf = dial(&http, &head("GET /api/v1/jobs/loud/logs?task=0&follow=true", &token, ""));
    assert_eq!(http.get("/api/v1/jobs/j1/wait").json()["state"], "succeeded");

    assert_eq!(stalled.each_ref().map(status_of), ["408", "408"]);
    for mut socket in silent {
        socket.read_to_end(&mut Vec::new()).unwrap();
    }
    cluster.submit("later", "command = 'true'");
    assert!(quiet_stream.any(|event| event.contains("\"j2\"")));
}

#[test]
fn a_flood_shuts_out_only_whoever_sends_it() {
    let cluster = Cluster::with_flags(0, &[&HTTP[..], &["--http-rate", "1"]].concat(), &[]);
    let (http, token) = (cluster.http(), token_for(&cluster, "ada", &[]));
    for (flooder, usual) in [(http.clone(), 200), (http.with_token("AAAA"), 401)] {
        let refusal = (0..10_000).map(|_| flooder.get("/api/v1/whoami")).find(|reply| reply.status != usual);
        assert_eq!(refusal.unwrap().fails(429, &[]).header("retry-after"), "1");
    }
    http.anonymous().get("/healthz").ok();
    http.anonymous().post("/session", json!({ "token": token })).ok();
    http.with_token(&token).get("/api/v1/whoami").ok();
    until("the flooder to be let in again", || http.get("/api/v1/whoami").status == 200);
}

#[test]
fn a_token_has_only_so_many_streams() {
    let cluster = Cluster::with_http(0);
    let (http, token) = (cluster.http(), token_for(&cluster, "ada", &[]));
    let open = || dial(&http, &head("GET /api/v1/events/watch", &token, ""));
    let mut streams = Vec::from_iter((0..320).map(|_| open()));
    assert!(streams.iter().all(|stream| status_of(stream) == "200"));
    assert_eq!(status_of(&open()), "429");
    http.get("/api/v1/jobs").ok();
    streams.pop();
    until("its place to be free", || status_of(&open()) == "200");
}

#[test]
fn strangers_connections_make_way_and_leave_the_manager_its_descriptors() {
    let mut cluster = Cluster::with_http(0);
    cluster.stop_daemon("rm", Signal::SIGTERM);
    let mut limited = Command::new("sh");
    limited.args(["-c", "ulimit -n 128; exec \"$@\"", "sh"]).current_dir(cluster.path(""));
    let usual = cluster.daemon_command("rm");
    limited.arg(usual.get_program()).args(usual.get_args());
    *usual = limited;
    cluster.start_daemon("rm");

    let http = cluster.http();
    let mut events = http.lines("/api/v1/events/watch");
    let strangers = Vec::from_iter((0..300).map(|_| dial(&http, "")));
    cluster.http().get("/api/v1/jobs").ok();
    strangers[0].set_nonblocking(true).unwrap();
    assert_eq!(io::read_to_string(&strangers[0]).unwrap(), "");
    cluster.submit("a", "command = 'true'");
    assert!(events.any(|event| event.contains("\"j1\"")));
}

#[test]
fn an_answer_that_leaves_a_body_unread_says_that_its_connection_ends() {
    let cluster = Cluster::with_http(0);
    let (http, token) = (cluster.http(), token_for(&cluster, "ada", &[]));
    for (token, body, is_closed) in [("AAAA", "", true), (&*token, "{}", false)] {
        let socket = dial(&http, &(head("POST /api/v1/jobs", token, "content-length: 2\r\n") + body));
        let mut headers = BufReader::new(&socket).lines().map(Result::unwrap).take_while(|it| !it.is_empty());
        assert_eq!(headers.any(|header| header == "connection: close"), is_closed, "with `{body}`");
    }
}
