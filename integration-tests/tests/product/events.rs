//! Events and metrics, and the retry rule that they tell of.

use integration_tests::{Cluster, signal, until};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::{
    AWAIT_GO,
    applying::{apply, as_ada, column, diagnosed, of_tasks},
    pid,
};

const SERVICE: &str = "kind = 'service'\ncommand = 'exec sleep 999'\n";

fn events(cluster: &Cluster, job: &str) -> Value {
    cluster.heddle(["events", job, "--json"]).json()
}

/// Kills a task's process, and waits for the next.
fn crash(cluster: &Cluster, job: &str, task: usize) {
    let old = cluster.pids(job)[task];
    signal(old, Signal::SIGKILL);
    cluster.status_when(job, |status| {
        status["tasks"][task]["pid"].as_i64().is_some_and(|new| new != i64::from(old))
    });
}

#[test]
fn events_are_told_once_and_only_to_those_who_may_see_them() {
    let mut cluster = Cluster::start(1);
    cluster.submit("web", SERVICE);
    let (of_job, of_all) = (
        cluster.background(["events", "web", "--follow", "--json"]),
        cluster.background(["events", "--follow"]),
    );
    crash(&cluster, "web", 0);
    until("the failure to be told", || {
        [&of_job, &of_all].iter().all(|it| it.stdout().contains("task_failed"))
    });
    cluster.stop_daemon("rm", Signal::SIGKILL);
    cluster.start_daemon("rm");
    cluster.heddle(["scale", "web", "2", "--wait"]).ok();
    cluster.heddle(["kill", "web"]).ok();

    let followed: Value = of_job.finish().ok().lines().map(|line| line.parse::<Value>().unwrap()).collect();
    assert_eq!(followed, events(&cluster, "web"));
    assert_eq!(column(&followed, "kind"), ["submitted", "master_started", "task_failed", "scaled", "ended"]);
    assert!(column(&followed, "sequence").is_sorted_by_key(Value::as_u64));
    let facts = ["job", "role", "index", "standby", "node", "message"].map(|key| followed[2][key].clone());
    let message = "task 0 on n1 was ended by SIGKILL; it is to start again";
    assert_eq!(json!(facts), json!(["j1", "main", 0, null, "n1", message]));

    until("the end to be told", || of_all.stdout().contains("the job was killed by admin\n"));
    let all = cluster.heddle(["events"]).ok();
    assert!(all.contains("node_joined") && all.contains(message), "{all}");
    assert_eq!(of_all.stdout().trim_end(), all);

    as_ada(&cluster, "events admin/web").fails(1, &["belongs to admin"]);
    as_ada(&cluster, "run --isolated true").ok();
    let mut jobs = column(&as_ada(&cluster, "events --json").json(), "job");
    jobs.dedup();
    assert_eq!(jobs, [json!(null), json!("j2")]);
}

#[test]
fn what_a_task_says_cannot_steer_a_terminal() {
    let cluster = Cluster::start(1);
    let check =
        r#"health = { command = 'printf "\033[2Jgone\r"; exit 1', interval = "50ms", deadline = "2s" }"#;
    cluster.write("inputs", "\x1b]0;title\x07\n");
    cluster.submit("input", "each_line = 'inputs'\ncommand = 'false'");
    apply(&cluster, "web", &format!("{SERVICE}min_uptime = '0s'")).ok();
    let update = apply(&cluster, "web", &format!("{SERVICE}{check}")).fails(1, &[]);
    let mut screens = vec![update.stderr, cluster.heddle(["wait", "input"]).fails(1, &[]).stderr];
    for line in ["events", "events web", "status web", "status input", "list --all"] {
        screens.push(cluster.heddle(line.split(' ')).ok());
    }
    for screen in screens {
        assert!(screen.contains("\\u{1b}") && !screen.contains(['\x1b', '\x07', '\r']), "{screen:?}");
    }
}

#[test]
fn metrics_count_what_has_happened_under_every_master() {
    let cluster = Cluster::start(1);
    let assert_metrics = |expected: Value| {
        let expected = expected.as_object().unwrap();
        cluster.status_when("web", |status| {
            expected.iter().all(|(name, value)| status["metrics"][name] == *value)
        });
    };
    cluster.submit("hog", &format!("cpus = 2\ncommand = '{AWAIT_GO}'"));
    cluster.pids("hog");
    cluster.submit(
        "web",
        &format!("{SERVICE}tasks = 3\nmemory = '64MiB'\nretry.backoff = '1h'\nretry.max_backoff = '1h'"),
    );
    assert_metrics(json!({
        "job-healthy": 1, "container-count": 3, "running-containers": 2, "needed-containers": 1,
        "any-host-requests": 3, "failed-containers": 0, "container-memory-mb": 64, "container-cpu-cores": 1,
    }));
    assert_eq!(diagnosed(&cluster, "web", "a task needs 1 CPU")["state"], "pending");
    cluster.heddle(["wait", "web", "--running", "--timeout", "0s"]).fails(124, &["to be running"]);
    cluster.write("go", "");
    cluster.heddle(["wait", "web", "--running"]).ok();

    crash(&cluster, "web", 0);
    assert_metrics(json!({ "job-healthy": 1, "failed-containers": 1, "running-containers": 3 }));
    signal(cluster.pids("web")[0], Signal::SIGKILL);
    assert_metrics(json!({ "job-healthy": 0, "failed-containers": 2, "needed-containers": 1 }));
    assert_eq!(diagnosed(&cluster, "web", "it will be started again")["state"], "running");

    signal(pid(&cluster.status("web")["master"]["pid"]), Signal::SIGKILL);
    assert_metrics(json!({ "container-from-previous-attempt": 2, "job-healthy": 0, "failed-containers": 2 }));
    cluster.heddle(["restart", "web", "--task", "0", "--wait"]).ok();
    assert_metrics(json!({
        "job-healthy": 1, "failed-containers": 2, "released-containers": 0, "needed-containers": 0,
        "allocated-containers-in-buffer": 0, "redundant-notifications": 0,
    }));
    assert!(cluster.heddle(["status", "web"]).ok().contains("failed-containers=2"));
}

#[test]
fn a_task_is_retried_by_its_rule() {
    let cluster = Cluster::with_flags(1, &[], &["--state-dir", "states"]);
    let rule = "retry = { count = 3, backoff = '100ms', last_delay = '500ms' }";
    cluster.submit("count", &format!("stateful = true\n{rule}\ncommand = 'date +%s%3N >> count; exit 7'"));
    // Its failures are too far apart to be in a row.
    let slow = "command = 'echo >> window; sleep 0.3; test $(wc -l < window) = 4'";
    cluster.submit("window", &format!("retry = {{ count = 1, window = '200ms' }}\n{slow}"));
    let one_fails = format!("tasks = 2\ncpus = 0.1\ncommand = 'test $HEDDLE_TASK = 1 && {AWAIT_GO}'");
    cluster.submit("together", &format!("retry.fail_job = true\n{one_fails}"));
    cluster.submit("apart", &one_fails);

    cluster.heddle(["wait", "count"]).fails(1, &["exited with code 7"]);
    let told = column(&events(&cluster, "count"), "message");
    let sequels = told.iter().filter_map(|message| message.as_str()?.split_once("code 7; ").map(|it| it.1));
    let again = "it is to start again";
    let expected =
        [again, &format!("{again} in 100ms"), &format!("{again} in 700ms"), "it has no retries left"];
    assert_eq!(Vec::from_iter(sequels), expected);
    let starts = Vec::from_iter(cluster.lines("count").iter().map(|at| at.parse::<u64>().unwrap()));
    assert!(matches!(starts[..], [_, b, c, d] if c - b >= 100 && d - c >= 700), "{starts:?}");

    cluster.heddle(["wait", "window"]).ok();
    assert_eq!(of_tasks(&cluster, "window", "restarts"), [3]);

    cluster.heddle(["wait", "together"]).fails(1, &["task 0 on n1 exited with code 1"]);
    assert_eq!(of_tasks(&cluster, "together", "state"), ["failed", "killed"]);
    cluster.status_when("apart", |status| column(&status["tasks"], "state") == ["failed", "running"]);
    cluster.write("go", "");
    cluster.heddle(["wait", "apart"]).fails(1, &["1 of 2 tasks failed"]);
}
