//! The daemons' own logs.

use std::fs;

use heddle_protocol::credentials::Credentials;
use integration_tests::{Cluster, Outcome, until};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

const JSON_DEBUG: &[&str] = &["--log-format", "json", "--log-level", "debug"];

/// Every whole line must be JSON.
fn parsed(log: &str) -> Vec<Value> {
    let lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    lines.map(|line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}"))).collect()
}

#[test]
fn a_container_is_followed_by_its_id_through_every_daemon() {
    const FAILURE: &str = "task 0 on n1 exited with code 3; it has no retries left";
    let cluster = Cluster::with_flags(1, JSON_DEBUG, JSON_DEBUG);
    let lines = "command = 'echo $HEDDLE_CONTAINER_ID > id; exit 3'\nenv = { KEY = 'not-for-logs' }";
    let job = cluster.submit("traced", lines);
    cluster.heddle(["wait", &job]).fails(1, &[]);
    let container = &cluster.lines("id")[0];
    let master = || cluster.heddle(["logs", &job, "--master"]).ok() + "\n";
    let tokens =
        ["rm/admin.toml", "rm/join.toml"].map(|it| Credentials::load(&cluster.path(it)).unwrap().token);
    for (log, expected) in [
        (cluster.daemon("rm").stderr(), &["container granted", "container ended", FAILURE][..]),
        (master(), &["starting container", "container ended", FAILURE]),
        (cluster.daemon("n1").stderr(), &["preparing container", "container started", "container ended"]),
    ] {
        let steps = Vec::from_iter(parsed(&log).into_iter().filter(|line| line["container"] == *container));
        assert_eq!(Vec::from_iter(steps.iter().map(|step| &step["message"])), expected, "{log}");
        assert!(steps.iter().all(|step| step["job"] == job && step["node"] == "n1"), "{log}");
        let end = steps.iter().find(|step| step["message"] == "container ended").unwrap();
        let end = ["level", "task", "reason", "exit_code"].map(|key| &end[key]);
        assert_eq!(json!(end), json!(["DEBUG", 0, "exited", 3]));
        assert!(!log.contains("not-for-logs") && !tokens.iter().any(|token| log.contains(token)), "{log}");
    }
    let keeper = fs::read_to_string(format!("/proc/{}/cmdline", cluster.keeper("n1").unwrap())).unwrap();
    assert!(keeper.ends_with("--log-format=json\0--log-level=debug\0"), "{keeper:?}");
    parsed(&fs::read_to_string(cluster.path("n1/keeper/log")).unwrap());
}

#[test]
fn by_default_a_task_costs_no_line() {
    let cluster = Cluster::start(1);
    cluster.heddle(["run", "--tasks", "3", "--", "true"]).ok();
    for log in ["rm", "n1"].map(|daemon| cluster.daemon(daemon).stderr()) {
        assert!(!log.contains("container=") && !log.contains("task=") && !log.contains('\x1b'), "{log}");
    }
}

#[test]
fn a_users_text_forges_no_line() {
    let cluster = Cluster::with_flags(1, &["--log-level=debug"], &[]);
    let job = cluster.submit("forger", r#"command = ["absent\r\u001b[31mFORGED\nFORGED"]"#);
    cluster.heddle(["wait", &job]).fails(1, &[]);
    for log in [cluster.daemon("rm").stderr(), cluster.heddle(["logs", &job, "--master"]).ok()] {
        assert!(log.contains("FORGED") && !log.contains(['\x1b', '\r']), "{log}");
        assert!(log.lines().all(|line| line.starts_with("20")), "{log}");
    }
}

#[test]
fn with_json_a_daemons_last_words_are_json_too() {
    let cluster = Cluster::start(0);
    cluster.write("json.toml", "log_format = 'json'");
    cluster.write("wrong.toml", "colour = 1");
    for (arguments, code, words) in [
        ("--config json.toml --data-dir rm --listen 127.0.0.1:0", 1, "in use"),
        ("--config json.toml", 2, "--data-dir"),
        ("--log-format json --log-level loud", 2, "possible values"),
        ("--log-format json --config wrong.toml", 2, "wrong.toml:1"),
    ] {
        let ended =
            Outcome::of(cluster.command("heddle-rm").args(arguments.split(' '))).fails(code, &[words]);
        assert_eq!(parsed(&ended.stderr).last().unwrap()["level"], "ERROR");
    }
}

#[test]
fn a_node_says_plainly_that_the_resource_manager_has_died() {
    let mut cluster = Cluster::start(1);
    cluster.stop_daemon("rm", Signal::SIGKILL);
    until("the node to say so", || {
        cluster.daemon("n1").stderr().contains("cannot reach the resource manager")
    });
    let log = cluster.daemon("n1").stderr();
    assert!(!log.contains("close_notify") && !log.contains("https://"), "{log}");
}
