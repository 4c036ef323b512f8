//! Health checks.

use std::{
    net::TcpListener,
    process,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Duration,
};

use integration_tests::{Cluster, is_alive, signal, until};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::{
    applying::{column, diagnosed, of_tasks, remove, start_apply},
    packages::server::{Request, Server, reply},
};

/// One of the thousand from `first`. No two tests share those, and neither nodes nor the kernel hand them out.
pub fn free_port(first: u16) -> u16 {
    let mut ports = (first..first + 1000).cycle().skip(process::id() as usize % 1000);
    ports.find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap()
}

/// Starts a service and then updates it, each time while its check fails, until `set_passing` says otherwise.
fn assert_gated_by(check: &str, mut set_passing: impl FnMut(&Cluster, bool)) {
    let cluster = Cluster::start(1);
    for (version, state, rollout) in [(1, "pending", "complete"), (2, "running", "updating")] {
        let file = format!(
            "kind = 'service'\ncommand = 'touch $SCRATCH/{version}; exec sleep 999'\nhealth.interval = '50ms'\n{check}"
        );
        let mut waiting = start_apply(&cluster, "web", &file);
        until("the task to start", || cluster.path(version.to_string()).exists());
        let status = diagnosed(&cluster, "web", "task 0 on n1 is not passing its health check");
        assert_eq!((&status["state"], &status["rollout"]["state"]), (&json!(state), &json!(rollout)));
        until("the client to say why", || waiting.stderr().contains("is not passing its health check"));
        assert!(!waiting.has_ended() && cluster.heddle(["status", "web"]).ok().contains("unready"));

        set_passing(&cluster, true);
        waiting.finish().ok();
        assert_eq!(of_tasks(&cluster, "web", "ready"), [true]);
        set_passing(&cluster, false);
        cluster.status_when("web", |status| status["tasks"][0]["ready"] == false);
    }
    assert_eq!(of_tasks(&cluster, "web", "restarts"), [0]);
}

#[test]
fn an_http_check_gates_the_start_and_a_rollout() {
    let passing = Arc::new(AtomicBool::new(false));
    let seen = passing.clone();
    let server = Server::http(move |_: &Request| {
        reply(if seen.load(Ordering::Relaxed) { "204 No Content" } else { "503 Service Unavailable" }, b"")
    });
    let check = format!("health.http = '{}/${{HEDDLE_JOB_NAME}}/ready'", server.url);
    assert_gated_by(&check, |_, passes| passing.store(passes, Ordering::Relaxed));
    assert!(server.requests_for("/web/ready") > 0);
}

#[test]
fn a_tcp_check_gates_the_start_and_a_rollout() {
    let (port, mut listeners) = (free_port(13_000), Vec::new());
    assert_gated_by(&format!("ports.db = {port}\nhealth.tcp = 'db'"), |_, passes| match passes {
        true => listeners.push(TcpListener::bind(("127.0.0.1", port)).unwrap()),
        false => listeners.clear(),
    });
}

#[test]
fn a_command_gates_the_start_and_a_rollout() {
    assert_gated_by("health.command = 'test -e $SCRATCH/well'", |cluster, passes| match passes {
        true => _ = cluster.write("well", ""),
        false => remove(cluster, "well"),
    });
}

#[test]
fn a_task_that_never_passes_fails_with_what_its_check_saw() {
    let (cluster, port) = (Cluster::start(1), free_port(14_000));
    let server = Server::http(|_: &Request| reply("503 Service Unavailable", b""));
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let cases = [
        (format!("health.http = '{}/ready'", server.url), "/ready answered 503 Service Unavailable"),
        (format!("health.http = 'http://{}/'", silent.local_addr().unwrap()), "no answer within 1s"),
        (format!("health.tcp = 'db'\nports.db = {port}"), &format!("port {port} took no connection")),
        ("health.command = 'echo no quorum; exit 4'".into(), "the command exited with code 4: no quorum"),
        ("health.command = ['no-such-probe']".into(), "`no-such-probe` was not found"),
    ];
    let common = "command = 'exec sleep 999'\ncpus = 0.1\nhealth.timeout = '1s'\nhealth.deadline = '2s'";
    let jobs = (0..)
        .zip(&cases)
        .map(|(at, (check, _))| cluster.submit(&format!("case{at}"), &format!("{common}\n{check}")));
    for (job, (_, seen)) in Vec::from_iter(jobs).iter().zip(&cases) {
        cluster.heddle(["wait", job]).fails(1, &["passed no health check for 2s", seen]);
        assert_eq!(of_tasks(&cluster, job, "reason"), ["unhealthy"]);
    }
}

/// Its tasks pass for as long as their first processes are not stopped, and have no file `sick-CONTAINER`.
const WATCHED: &str = r#"
    kind = "service"
    tasks = 3
    stop_grace = "100ms"
    command = "echo $$ > pid-$HEDDLE_CONTAINER_ID; exec sleep 999"
    [health]
    command = "! grep -q stopped /proc/$(cat pid-$HEDDLE_CONTAINER_ID)/status && test ! -e sick-$HEDDLE_CONTAINER_ID"
    interval = "100ms"
    deadline = "2s"
"#;

#[test]
fn a_task_that_hangs_or_stops_passing_is_started_again() {
    let cluster = Cluster::start(1);
    cluster.submit("web", WATCHED);
    cluster.heddle(["wait", "web", "--running"]).ok();
    let (before, containers) = (cluster.pids("web"), of_tasks(&cluster, "web", "container"));
    until("task 0 to say who it is", || {
        !cluster.lines(&format!("pid-{}", containers[0].as_str().unwrap())).is_empty()
    });
    signal(before[0], Signal::SIGSTOP);
    cluster.write(format!("sick-{}", containers[1].as_str().unwrap()), "");

    let status = cluster.status_when("web", |status| {
        column(&status["tasks"], "restarts") == [1, 1, 0] && status["roles"][0]["ready"] == 3
    });
    assert_eq!(column(&status["tasks"], "reason"), [json!("unhealthy"), json!("unhealthy"), json!(null)]);
    assert_eq!(Vec::from_iter(before.into_iter().map(is_alive)), [false, false, true]);
}

#[test]
fn neither_a_pause_nor_an_absent_node_manager_counts_against_a_task() {
    let mut cluster = Cluster::with_flags(1, &["--node-timeout", "1m"], &[]);
    cluster.submit("web", WATCHED);
    cluster.heddle(["wait", "web", "--running"]).ok();
    let (pids, past_the_deadline) = (cluster.pids("web"), Duration::from_millis(2300));

    cluster.heddle(["pause", "web"]).ok();
    thread::sleep(past_the_deadline);
    cluster.heddle(["resume", "web"]).ok();
    cluster.stop_daemon("n1", Signal::SIGKILL);
    thread::sleep(past_the_deadline);
    cluster.start_daemon("n1");

    // The new node manager has taken up the checks, and they catch only the task that is sick.
    cluster.write(format!("sick-{}", of_tasks(&cluster, "web", "container")[0].as_str().unwrap()), "");
    cluster.status_when("web", |status| status["tasks"][0]["reason"] == "unhealthy");
    assert_eq!(cluster.pids("web")[1..], pids[1..]);
    assert_eq!(cluster.status("web")["metrics"]["failed-containers"], 1);
}
