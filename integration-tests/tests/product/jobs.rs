//! Batch jobs and services, from submit to end.

use integration_tests::{Cluster, eventually, is_alive, signal, until};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::{AWAIT_GO, pid, sorted};

#[test]
fn each_line_makes_a_task_and_parallel_bounds_them() {
    let cluster = Cluster::start(2);
    cluster.write("inputs.txt", "a b\r\n\r\n$HOME\r\nc\r\nd\r\ne");
    let command = format!("command = 'echo \"$HEDDLE_TASK $HEDDLE_INPUT\" >> seen.$HEDDLE_TASK; {AWAIT_GO}'");
    cluster.submit("lines", &format!("each_line = 'inputs.txt'\nparallel = 2\n{command}"));
    let status = cluster.status_when("lines", |status| status["counts"]["running"] == 2);
    assert_eq!(status["counts"]["pending"], 3);
    let containers = ["n1", "n2"].map(|node| cluster.node(node)["containers"].as_u64().unwrap());
    assert_eq!(containers.iter().sum::<u64>(), 3, "two tasks and the master");
    cluster.write("go", "");
    cluster.heddle(["wait", "lines"]).ok();
    let seen: Vec<_> = (0..5).flat_map(|task| cluster.lines(&format!("seen.{task}"))).collect();
    assert_eq!(seen, ["0 a b", "1 $HOME", "2 c", "3 d", "4 e"]);
}

#[test]
fn tasks_wait_for_room_and_all_run_once() {
    let cluster = Cluster::start(2);
    let output =
        cluster.heddle(["run", "--tasks", "2500", "--cpus", "0.5", "--", "echo", "${HEDDLE_TASK}"]).ok();
    let mut tasks: Vec<u32> = output.lines().map(|line| line.parse().unwrap()).collect();
    tasks.sort_unstable();
    assert!(tasks.into_iter().eq(0..2500));
    // Past the tasks whose details are kept, and past the first page.
    assert_eq!(cluster.status("j1")["tasks"][2499]["exit_code"], 0);
    assert_eq!(cluster.heddle(["logs", "j1", "--task", "2499"]).ok(), "2499");
    until("all room to be free", || {
        ["n1", "n2"].iter().all(|node| cluster.node(node)["memory_bytes_used"] == 0)
    });
}

#[test]
fn a_service_restarts_its_tasks_after_any_exit() {
    let cluster = Cluster::start(2);
    let command = "command = 'echo $HEDDLE_EPOCH >> epochs.$HEDDLE_TASK; trap \"exit 0\" USR1; touch ready.$$; sleep 999 & wait'";
    cluster.submit("web", &format!("kind = 'service'\ntasks = 2\n{command}"));
    cluster.heddle(["wait", "web", "--running"]).ok();
    let bystander = cluster.pids("web")[1];
    for (restarts, how, code, reason) in
        [(1, Signal::SIGKILL, 137, "signaled"), (2, Signal::SIGUSR1, 0, "exited")]
    {
        let victim = cluster.pids("web")[0];
        until("the trap to be set", || cluster.path(format!("ready.{victim}")).exists());
        signal(victim, how);
        let status = cluster.status_when("web", |status| status["tasks"][0]["restarts"] == restarts);
        let task = &status["tasks"][0];
        assert_eq!(
            (&task["exit_code"], &task["reason"], &status["state"]),
            (&json!(code), &json!(reason), &json!("running"))
        );
    }
    assert_eq!(cluster.pids("web")[1], bystander);
    let epochs =
        eventually("three runs", || Some(cluster.lines("epochs.0")).filter(|lines| lines.len() == 3));
    assert!(
        epochs.iter().map(|epoch| epoch.parse::<u64>().unwrap()).is_sorted_by(|a, b| a < b),
        "{epochs:?}"
    );
}

#[test]
fn failed_tasks_are_retried_given_up_and_rerun_alone() {
    let cluster = Cluster::start(1);
    let command =
        "command = 'echo $HEDDLE_TASK >> runs; [ -e fixed ] || [ $((HEDDLE_TASK % 2)) = 0 ] || exit 3'";
    cluster.submit("flaky", &format!("tasks = 5\n{command}\nretry = {{ count = 1 }}"));
    cluster
        .heddle(["wait", "flaky"])
        .fails(1, &["2 of 5 tasks failed", "exited with code 3", "rerun j1 --failed"]);
    assert_eq!(sorted(&cluster.lines("runs").join("\n")), ["0", "1", "1", "2", "3", "3", "4"]);
    assert_eq!(cluster.status("flaky")["tasks"][3]["restarts"], 1);

    cluster.write("fixed", "");
    assert_eq!(cluster.heddle(["rerun", "flaky", "--failed", "--wait"]).ok(), "j2");
    assert_eq!(sorted(&cluster.lines("runs")[7..].join("\n")), ["1", "3"]);
    assert_eq!(cluster.status("flaky")["tasks"][1]["index"], 3);
    cluster.heddle(["rerun", "flaky", "--failed"]).fails(1, &["every task of job j2 succeeded"]);
    cluster.heddle(["rerun", "j1", "--wait"]).ok();
    assert_eq!(cluster.lines("runs").len(), 14);
}

#[test]
fn fail_job_stops_the_other_tasks() {
    let cluster = Cluster::start(1);
    let command = format!("command = '[ $HEDDLE_TASK = 0 ] || exec sleep 999; {AWAIT_GO}; exit 9'");
    cluster.submit("strict", &format!("tasks = 6\n{command}\nretry.fail_job = true"));
    let status = cluster.status_when("strict", |status| status["counts"]["running"] == 4);
    cluster.write("go", "");
    cluster.heddle(["wait", "strict"]).fails(1, &["task 0 on n1 exited with code 9"]);
    assert!(!(1..4).any(|task| is_alive(pid(&status["tasks"][task]["pid"]))));
    assert_eq!(
        cluster.status("strict")["counts"],
        json!({"pending": 0, "running": 0, "succeeded": 0, "failed": 1, "killed": 5})
    );
}

#[test]
fn no_process_outlives_its_task() {
    let cluster = Cluster::start(1);
    let children = "setsid sleep 999 & echo $! >> $P; (sleep 999 & echo $! >> $P); \
                    (trap \"\" TERM; exec sleep 999) & echo $! >> $P; \
                    setsid sh -c \"setsid sleep 999 & echo \\$! >> $P; wait\" &";
    let pids = |file: &str| {
        let lines = eventually("the children", || Some(cluster.lines(file)).filter(|lines| lines.len() == 4));
        Vec::from_iter(lines.iter().map(|line| line.parse::<i32>().unwrap()))
    };
    cluster.submit(
        "killed",
        &format!("env.P = 'killed'\nstop_grace = '100ms'\ncommand = '{children} trap \"\" TERM; sleep 999'"),
    );
    cluster.submit("exits", &format!("env.P = 'exits'\ncommand = '{children} {AWAIT_GO}'"));
    let (killed, exits) = (pids("killed"), pids("exits"));

    cluster.write("go", "");
    cluster.heddle(["wait", "exits"]).ok();
    assert!(!exits.into_iter().any(is_alive));
    assert!(killed.iter().copied().all(is_alive), "one task's end must not touch another's orphans");
    let master = pid(&cluster.status("killed")["master"]["pid"]);
    assert_eq!(cluster.heddle(["kill", "killed"]).ok(), "killed (j1) killed");
    assert!(!killed.into_iter().chain([master]).any(is_alive));
}

#[test]
fn a_stopped_task_gets_its_grace() {
    let cluster = Cluster::start(1);
    let command = format!(
        "command = 'trap \"touch stopping; {AWAIT_GO}; touch saved; exit\" TERM; touch up; sleep 999 & wait'"
    );
    cluster.submit("slow", &format!("kind = 'service'\nstop_grace = '1h'\n{command}"));
    until("the task to start", || cluster.path("up").exists());
    let mut kill = cluster.background(["kill", "slow"]);
    until("SIGTERM", || cluster.path("stopping").exists());
    assert!(!kill.has_ended());
    cluster.write("go", "");
    kill.finish().ok();
    assert!(cluster.path("saved").exists());
    assert_eq!(cluster.status("slow")["tasks"][0]["reason"], "killed");
}

#[test]
fn a_restart_of_the_node_manager_does_not_repeat_sigterm() {
    let mut cluster = Cluster::start(1);
    let script = format!("trap \"echo term >> heard\" TERM; echo up > heard; {AWAIT_GO}; sleep 0.1");
    cluster.submit("slow", &format!("kind = 'service'\nstop_grace = '1h'\ncommand = '{script}'"));
    until("the task to start", || cluster.lines("heard") == ["up"]);
    let kill = cluster.background(["kill", "slow"]);
    until("SIGTERM", || cluster.lines("heard").len() == 2);
    cluster.restart_daemon("n1", Signal::SIGKILL);
    // The keeper takes its orders in turn.
    cluster.heddle(["run", "true"]).ok();
    cluster.write("go", "");
    kill.finish().ok();
    assert_eq!(cluster.lines("heard"), ["up", "term"]);
}

#[test]
fn names_find_the_active_job_or_else_the_latest() {
    let cluster = Cluster::start(1);
    cluster.submit("twice", "command = 'true'");
    cluster.heddle(["wait", "twice"]).ok();
    cluster.submit("twice", "command = 'sleep 999'");
    assert_eq!(cluster.status("admin/twice")["id"], "j2");
    cluster.heddle(["wait", "twice", "--timeout", "100ms"]).fails(124, &["time ran out"]);
    let ids = |flags: &[&str]| {
        let jobs = cluster.heddle([&["list", "--json"], flags].concat()).json();
        Vec::from_iter(jobs.as_array().unwrap().iter().map(|job| job["id"].as_str().unwrap().to_owned()))
            .join(" ")
    };
    assert_eq!([ids(&[]), ids(&["--all"]), ids(&["--state", "succeeded"])], ["j2", "j2 j1", "j1"]);

    cluster.heddle(["kill", "twice"]).ok();
    // Neither a killed job nor an unknown one reads as a success.
    cluster.heddle(["wait", "twice"]).fails(1, &["twice (j2) was killed by admin"]);
    cluster.heddle(["wait", "thrice"]).fails(1, &["there is no job `thrice`"]);
    assert_eq!(cluster.heddle(["kill", "j1"]).ok(), "twice (j1) had already ended: succeeded");
}

#[test]
fn the_same_key_gives_the_same_job() {
    let cluster = Cluster::start(1);
    cluster.write("job.toml", "name = 'once'\ncommand = 'true'");
    let submits = [(); 4].map(|()| cluster.background(["submit", "job.toml", "--key", "k", "--wait"]));
    assert_eq!(submits.map(|submit| submit.finish().ok()), ["j1"; 4]);
    assert_eq!(cluster.heddle(["submit", "job.toml", "--key", "other"]).ok(), "j2");
}

#[test]
fn only_the_newest_finished_jobs_are_kept() {
    let mut cluster = Cluster::with_flags(1, &["--keep-jobs", "2"], &[]);
    cluster.submit("old-but-active", "command = 'sleep 999'");
    (0..4).for_each(|_| drop(cluster.heddle(["run", "true"]).ok()));
    cluster.stop_daemon("rm", Signal::SIGTERM).ok();
    cluster.start_daemon("rm");
    let jobs = cluster.heddle(["list", "--all", "--json"]).json();
    assert_eq!(Vec::from_iter(jobs.as_array().unwrap().iter().map(|job| &job["id"])), ["j5", "j4", "j1"]);
}

#[test]
fn json_has_the_documented_shape() {
    let cluster = Cluster::start(1);
    cluster.submit("shape", "kind = 'service'\ncommand = ['sleep', '999']");
    let (task, status) = (cluster.pids("shape")[0], cluster.status("shape"));
    let usage = &status["tasks"][0]["usage"];
    let task = json!({
        "role": "main", "index": 0, "state": "running", "node": "n1", "pid": task, "restarts": 0,
        "exit_code": null, "reason": null, "message": "", "ports": {}, "standbys": [],
        "paused": false, "waiting": null, "input": null, "gpus": [],
        "ready": true, "state_node": null, "standby_tasks": [], "opportunistic": false, "yielding": false,
        "container": status["tasks"][0]["container"].as_str().unwrap(),
        "usage": {"memory_bytes": usage["memory_bytes"].as_u64().unwrap(),
                  "cpu_seconds": usage["cpu_seconds"].as_f64().unwrap(), "processes": 1},
    });
    let expected = json!({
        "id": "j1", "name": "shape", "user": "admin", "kind": "service", "state": "running", "paused": false,
        "diagnostics": "", "master": {"attempt": 1, "node": "n1", "pid": pid(&status["master"]["pid"])},
        "counts": {"pending": 0, "running": 1, "succeeded": 0, "failed": 0, "killed": 0},
        "exit_code": null, "submitted_at": status["submitted_at"].as_str().unwrap(), "finished_at": null,
        "queue": "default", "priority": 0, "schedule": null, "scheduled_by": null,
        "may_view": true, "may_modify": true, "application": null,
        "version": 1, "rollout": {"state": "complete", "failure": null}, "actions": [],
        "roles": [{"name": "main", "kind": "service", "tasks": 1, "ready": 1, "outdated": 0, "standbys": 0}],
        "metrics": status["metrics"].as_object().unwrap(),
        "tasks": [task],
    });
    assert_eq!(status, expected);
    let node = cluster.node("n1");
    assert_eq!(
        (&node["state"], &node["containers"], node.get("drain")),
        (&json!("running"), &json!(2), Some(&json!(null)))
    );
}
