//! Limits, ports and secrets as the command line sets them, and as it shows them.

use std::fs;

use integration_tests::{Cluster, Outcome, until};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::{piped, screen::Screen};

fn columns(table: &str, first: &str) -> Vec<String> {
    let header = table.lines().find(|line| line.starts_with(first)).unwrap();
    header.split_whitespace().map(str::to_owned).collect()
}

#[test]
fn check_shows_the_keys() {
    let cluster = Cluster::start(0);
    let check = |lines: &str| {
        cluster.write("job.toml", format!("name = 'a'\ncommand = 'true'\n{lines}"));
        let job = cluster.heddle(["check", "job.toml", "--json"]).json();
        json!(
            ["memory", "limit_memory", "gpus", "time_limit", "ports", "secrets", "secret_env"]
                .map(|key| &job[key])
        )
    };
    assert_eq!(check(""), json!(["256MiB", false, 0, null, {}, [], {}]));
    let all = "memory = '1G'\ngpus = 2\ntime_limit = '2h'\nports = { http = 'auto', peer = 2888 }\n\
               secrets = ['key']\nsecret_env = { PASSWORD = 'kafka' }";
    assert_eq!(
        check(all),
        json!(["1GiB", true, 2, "2h", {"http": "auto", "peer": 2888}, ["key"], {"PASSWORD": "kafka"}])
    );
}

#[test]
fn run_asks_for_gpus_and_does_not_pass_on_the_callers() {
    let cluster = Cluster::start(1);
    cluster.heddle(["run", "--gpus", "99", "true"]).fails(1, &["99 GPUs"]);
    let mut command = cluster.command("heddle");
    command.env("CUDA_VISIBLE_DEVICES", "7").args(["run", "--", "sh", "-c", "echo $CUDA_VISIBLE_DEVICES"]);
    assert_eq!(Outcome::of(&mut command).ok(), "");
}

#[test]
fn a_failed_task_shows_its_reason_and_its_input() {
    let cluster = Cluster::start(1);
    cluster.write("inputs", "slow\x1b[2J\n");
    let run = cluster.heddle(["run", "--time-limit", "50ms", "--each-line", "inputs", "sleep", "999"]);
    assert_ne!(run.code, 0);
    let task = &cluster.status("j1")["tasks"][0];
    assert_eq!((&task["reason"], &task["usage"]), (&json!("time_limit"), &json!(null)));
    assert!(task["input"].as_str().unwrap().starts_with("slow"));
    let table = cluster.heddle(["status", "j1"]).ok();
    assert!(columns(&table, "TASK").contains(&"INPUT".into()) && !table.contains('\x1b'), "{table}");
}

#[test]
fn tables_have_only_the_columns_that_say_something() {
    let cluster = Cluster::start(1);
    cluster.submit("web", "command = 'echo $HEDDLE_PORT_HTTP $HEDDLE_CONTAINER_ID > given; exec sleep 999'\nports.http = 'auto'");
    let given = integration_tests::eventually("the task to start", || cluster.lines("given").pop());
    let task = &cluster.status_when("web", |job| job["tasks"][0]["usage"]["processes"] == 1)["tasks"][0];
    assert_eq!(given, format!("{} {}", task["ports"]["http"], task["container"].as_str().unwrap()));
    let table = cluster.heddle(["status", "web"]).ok();
    assert_eq!(
        columns(&table, "TASK").join(" "),
        "TASK STATE NODE CONTAINER PID RESTARTS MEMORY CPU PROCS PORTS"
    );
    assert!(table.ends_with(&format!("http={}", task["ports"]["http"])), "{table}");

    let (nodes, node) = (cluster.heddle(["nodes"]).ok(), cluster.node("n1"));
    assert!(nodes.contains(node["enforcement"].as_str().unwrap()), "{nodes}");
    assert_eq!(columns(&nodes, "NAME").contains(&"GPUS".into()), node["gpus"] != 0);
}

#[test]
fn a_paused_job_is_shown_as_such() {
    let cluster = Cluster::start(1);
    cluster.submit("web", "command = ['sleep', '999']");
    cluster.pids("web");
    for (command, said, paused) in [("pause", "web (j1) paused", true), ("resume", "web (j1) resumed", false)]
    {
        assert_eq!(cluster.heddle([command, "web"]).ok(), said);
        let job = cluster.status("web");
        assert_eq!([&job["paused"], &job["tasks"][0]["paused"]], [paused; 2]);
        assert_eq!(cluster.heddle(["list"]).ok().contains("paused"), paused);
    }
}

#[test]
fn a_secret_is_the_exact_bytes_of_standard_input() {
    let cluster = Cluster::start(1);
    let set = |name, value: &[u8]| piped(&cluster, &["secret", "set", name], value);
    set("key", b"\0\xff\r\n").ok();
    set("word", b"open sesame").ok();
    set("key", b"").fails(1, &["the value is empty"]);
    set("key", &[0; 65_537]).fails(1, &["larger than the limit of 64KiB"]);
    assert_eq!(cluster.heddle(["secret", "list"]).ok(), "key\nword");

    let mut run = cluster.command("heddle");
    run.env("WORD", "the caller's").args(["run", "--set", "secrets=key", "--set", "secret_env.WORD=word"]);
    run.args(["--", "sh", "-c", "cat $HEDDLE_SECRETS_DIR/key; printf %s \"$WORD\""]);
    assert_eq!(Outcome::of(&mut run).bytes(), b"\0\xff\r\nopen sesame");

    cluster.heddle(["secret", "delete", "key"]).ok();
    cluster.heddle(["secret", "delete", "key"]).fails(1, &["no secret named `key`", "secret list"]);
    assert_eq!(cluster.heddle(["secret", "list", "--json"]).json(), json!(["word"]));
}

#[test]
fn checks_and_exec_see_the_secrets_that_their_task_started_with() {
    let mut cluster = Cluster::start(1);
    for name in ["changed", "deleted"] {
        piped(&cluster, &["secret", "set", name], b"old").ok();
    }
    let keys = "secret_env = { A = 'changed', B = 'deleted' }\nsecrets = ['deleted']";
    let health = "health = { command = 'echo $A $B >> checked', interval = '100ms' }";
    cluster.submit("web", &format!("kind = 'service'\ncommand = 'exec sleep 999'\n{keys}\n{health}"));
    cluster.heddle(["wait", "web", "--running"]).ok();
    piped(&cluster, &["secret", "set", "changed"], b"new").ok();
    cluster.heddle(["secret", "delete", "deleted"]).ok();
    cluster.restart_daemon("n1", Signal::SIGTERM);
    let before = cluster.lines("checked").len();
    until("more checks", || cluster.lines("checked").len() > before + 1);
    assert!(cluster.lines("checked").iter().all(|line| line == "old old"));
    assert_eq!(cluster.heddle(["exec", "web", "--", "printenv", "A", "B"]).ok(), "old\nold");

    cluster.heddle(["kill", "web"]).ok();
    until("the values to go", || {
        let mut files = fs::read_dir(cluster.path("n1/work")).unwrap().flatten();
        files.all(|file| !file.file_name().to_string_lossy().contains("secret"))
    });
}

#[test]
fn a_terminal_is_asked_for_a_secret_and_does_not_show_it() {
    let cluster = Cluster::start(1);
    for (keys, code) in [("sesame\r", 0), ("other\x03", 130)] {
        let mut screen = Screen::start(&cluster, &["secret", "set", "word"]);
        screen.expect("value of word: ");
        screen.press(keys);
        assert_eq!((screen.finish(), screen.text().trim()), (code, "value of word:"));
    }
    let run = cluster.heddle(["run", "--set", "secrets=word", "--", "cat", "${HEDDLE_SECRETS_DIR}/word"]);
    assert_eq!(run.bytes(), b"sesame");
}
