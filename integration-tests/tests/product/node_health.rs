//! What an operator sees of a node: its health, its hooks, its audit log, and that nothing is left behind.

use std::{
    collections::BTreeMap,
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::Path,
    process::Command,
};

use integration_tests::{Cluster, Outcome, as_root, eventually, is_alive, signal, until};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::AWAIT_GO;

fn write_script(cluster: &Cluster, name: &str, body: &str) {
    // Copied by another process, since a fork in another test would keep our open file too busy to run.
    let text = cluster.write(format!("{name}.txt"), format!("#!/bin/sh\n{body}\n"));
    Outcome::of(Command::new("cp").arg(text).arg(cluster.path(name))).ok();
    fs::set_permissions(cluster.path(name), Permissions::from_mode(0o755)).unwrap();
}

pub fn await_problem(cluster: &Cluster, node: &str, words: &str) {
    until(&format!("`{words}`"), || {
        let node = cluster.node(node);
        node["state"] == "unhealthy" && node["problem"].as_str().unwrap().contains(words)
    });
}

#[test]
fn a_broken_node_costs_no_job_a_retry_and_heals() {
    let mut cluster = Cluster::start(1);
    // Only a failed launch can bring the fault to light.
    cluster.add_node("n2", &["--health-interval", "1h", "--cpus", "64"]);
    fs::remove_dir(cluster.path("n2/work")).unwrap();
    cluster.write("n2/work", "a plain file");
    let runs: Vec<_> = (0..50)
        .map(|_| cluster.background(["run", "--set", "master.attempts=1", "echo", "${HEDDLE_NODE}"]))
        .collect();
    assert!(runs.into_iter().all(|run| run.finish().ok() == "n1"));
    await_problem(&cluster, "n2", "n2/work");

    cluster.add_node("n3", &["--health-interval", "100ms"]);
    fs::remove_dir(cluster.path("n3/work")).unwrap();
    until("a folder that is only missing to be made again", || cluster.path("n3/work").is_dir());
    fs::set_permissions(cluster.path("n3/work"), Permissions::from_mode(0o777)).unwrap();
    await_problem(&cluster, "n3", "not a folder that only we can change");
    fs::set_permissions(cluster.path("n3/work"), Permissions::from_mode(0o711)).unwrap();
    until("the node to heal", || cluster.node("n3")["state"] == "running");
}

#[test]
fn a_failing_script_keeps_new_work_away_and_leaves_old_work_alone() {
    let mut cluster = Cluster::start(0);
    write_script(&cluster, "check", "[ ! -e sick ] || { echo the fan has stopped; exit 3; }");
    cluster.add_node("n1", &["--health-script", "./check", "--health-interval", "100ms"]);
    cluster.submit("old", "command = ['sleep', '999']");
    let pids = cluster.pids("old");
    cluster.write("sick", "");
    await_problem(&cluster, "n1", "(exit status: 3): the fan has stopped");
    let run = cluster.background(["run", "echo", "at last"]);
    until("the reason", || run.stderr().contains("every node is unhealthy"));
    assert_eq!(cluster.pids("old"), pids);
    fs::remove_file(cluster.path("sick")).unwrap();
    assert_eq!(run.finish().ok(), "at last");
}

#[test]
fn a_keeper_that_stalls_makes_its_node_unhealthy() {
    let cluster = Cluster::with_flags(1, &[], &["--health-interval", "100ms"]);
    let keeper = cluster.keeper("n1").unwrap();
    signal(keeper, Signal::SIGSTOP);
    await_problem(&cluster, "n1", "its keeper does not answer");
    signal(keeper, Signal::SIGCONT);
    assert_eq!(cluster.heddle(["run", "echo", "awake"]).ok(), "awake");
}

#[test]
fn a_full_disk_harms_no_running_task() {
    if !as_root() {
        return;
    }
    let mut cluster = Cluster::start(0);
    fs::create_dir(cluster.path("n1")).unwrap();
    Outcome::of(
        Command::new("mount")
            .args(["-t", "tmpfs", "-o", "size=80m,mode=755", "tmpfs"])
            .arg(cluster.path("n1")),
    )
    .ok();
    cluster.add_node("n1", &["--health-interval", "100ms"]);
    cluster.submit("old", &format!("command = '{AWAIT_GO}; exit 7'"));
    cluster.pids("old");
    fs::write(cluster.path("n1/filler"), vec![1; 80 << 20]).unwrap_err();
    await_problem(&cluster, "n1", "is full");
    cluster.write("go", "");
    cluster.heddle(["wait", "old"]).fails(1, &["exited with code 7"]);
    fs::remove_file(cluster.path("n1/filler")).unwrap();
    assert_eq!(cluster.heddle(["run", "echo", "healed"]).ok(), "healed");
}

#[test]
fn hooks_run_once_around_a_jobs_stay_and_each_container_is_audited() {
    let mut cluster = Cluster::start(0);
    write_script(&cluster, "start", "echo start $HEDDLE_JOB_ID $HEDDLE_USER $HEDDLE_NODE >> hooks");
    write_script(&cluster, "end", "echo end $HEDDLE_JOB_ID >> hooks");
    cluster.add_node("n1", &["--job-start-hook", "./start", "--job-end-hook", "./end"]);
    cluster.submit(
        "guest",
        &format!("tasks = 6\ncommand = 'grep -q start hooks && {AWAIT_GO}; exit $HEDDLE_TASK'"),
    );
    cluster.status_when("guest", |status| status["counts"]["running"] == 4);
    cluster.stop_daemon("n1", Signal::SIGTERM).ok();
    cluster.start_daemon("n1");
    cluster.write("go", "");
    let hooks = eventually("the end hook", || Some(cluster.lines("hooks")).filter(|hooks| hooks.len() > 1));
    assert_eq!(hooks, ["start j1 admin n1", "end j1"]);

    let mut audited = BTreeMap::<_, Vec<_>>::new();
    for line in cluster.lines("n1/audit.log").iter().map(|line| serde_json::from_str::<Value>(line).unwrap())
    {
        assert_eq!((&line["user"], &line["job"]), (&json!("admin"), &json!("j1")));
        audited.entry(line["task"].as_u64()).or_default().push(json!([line["event"], line["exit_code"]]));
    }
    let expected = [None]
        .into_iter()
        .chain((0..6).map(Some))
        .map(|task| (task, vec![json!(["start", null]), json!(["end", task.unwrap_or(0)])]));
    assert_eq!(audited, expected.collect());
}

#[test]
fn a_planned_stop_kills_a_start_hook_and_misses_no_end_hook() {
    let mut cluster = Cluster::start(0);
    write_script(&cluster, "start", "[ $HEDDLE_JOB_ID = j2 ] || { echo $$ > stuck; exec sleep 999; }");
    write_script(&cluster, "end", "echo $HEDDLE_JOB_ID >> ended");
    cluster.add_node("n1", &["--job-start-hook", "./start", "--job-end-hook", "./end"]);
    cluster.submit("stuck", "command = 'true'");
    let stuck = eventually("the start hook", || cluster.lines("stuck").first()?.parse().ok());
    cluster.heddle(["run", "true"]).ok();
    until("its master to go", || {
        cluster.lines("n1/audit.log").iter().filter(|it| it.contains("\"end\"")).count() == 2
    });
    cluster.stop_daemon("n1", Signal::SIGTERM).ok();
    until("the hooks", || !is_alive(stuck) && cluster.lines("ended") == ["j2"]);

    write_script(&cluster, "start", "echo $HEDDLE_JOB_ID > begun");
    cluster.start_daemon("n1");
    cluster.heddle(["wait", "stuck"]).ok();
    assert_eq!(cluster.lines("begun"), ["j1"]);
}

#[test]
fn a_hook_that_keeps_failing_makes_its_node_unhealthy() {
    let mut cluster = Cluster::start(0);
    write_script(&cluster, "start", "echo no shuffle service; false");
    cluster.add_node("n1", &["--job-start-hook", "./start"]);
    let run = cluster.background(["run", "--set", "master.attempts=1", "echo", "${HEDDLE_NODE}"]);
    await_problem(
        &cluster,
        "n1",
        "3 launches in a row failed; the last: the job start hook ./start failed (exit status: 1): no shuffle",
    );
    cluster.add_node("n2", &[]);
    assert_eq!(run.finish().ok(), "n2");
}

#[test]
fn a_task_is_stopped_at_its_time_limit() {
    let cluster = Cluster::start(1);
    let run = cluster.heddle([
        "run",
        "--time-limit",
        "1s",
        "sh",
        "-c",
        "trap 'echo saved; exit 0' TERM; sleep 999 & wait",
    ]);
    assert_eq!(run.fails(1, &["reached its time limit of 1s"]).stdout, b"saved\n");
    assert_eq!(cluster.status("j1")["tasks"][0]["reason"], "time_limit");
}

/// Every folder beneath the node's trees of cgroups.
fn cgroups_of(keeper: i32) -> usize {
    fn count(folder: &Path, tree: &str, inside: bool) -> usize {
        let folders = fs::read_dir(folder)
            .into_iter()
            .flatten()
            .flatten()
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        folders
            .map(|entry| {
                usize::from(inside) + count(&entry.path(), tree, inside || entry.file_name() == tree)
            })
            .sum()
    }
    let arguments = fs::read_to_string(format!("/proc/{keeper}/cmdline")).unwrap();
    count(Path::new("/sys/fs/cgroup"), arguments.trim_end_matches('\0').rsplit('\0').next().unwrap(), false)
}

#[test]
fn ten_thousand_containers_of_every_kind_leave_nothing_behind() {
    let cluster = Cluster::with_flags(1, &[], &["--cpus", "32", "--gpus", "8"]);
    let (manager, keeper) = (cluster.daemon("n1").pid(), cluster.keeper("n1").unwrap());
    let entries = |folder: String| fs::read_dir(folder).unwrap().count();
    let held = || {
        let children = fs::read_to_string(format!("/proc/{keeper}/task/{keeper}/children"))
            .unwrap()
            .split_whitespace()
            .count();
        let descriptors = [manager, keeper].map(|pid| entries(format!("/proc/{pid}/fd")));
        (
            children,
            descriptors,
            cgroups_of(keeper),
            entries(format!("{}/work", cluster.path("n1").display())),
            cluster.mounts().len(),
        )
    };
    fs::create_dir(cluster.path("package")).unwrap();
    cluster.write("package/large", vec![0; 8 << 20]);
    cluster.write("small", "small");
    crate::piped(&cluster, &["secret", "set", "key"], b"hush").ok();
    // The connections that a node keeps are made by its first job.
    cluster.heddle(["run", "--file", "small", "true"]).ok();
    let before = eventually("the node to be idle", || {
        Some(held()).filter(|held| (held.0, held.2, held.3) == (1, 0, 0))
    });

    let kinds = [
        (7000, "command = ['true']"),
        (500, "command = 'echo out; echo err >&2; exit 3'"),
        (500, "command = ['no-such-program']"),
        (500, "command = 'setsid sleep 999 & mkdir -p a/b; chmod 0 a; kill -9 $$'\nmemory = '32m'"),
        (500, "command = ['true']\nports.a = 'auto'\ngpus = 1\nsecrets = ['key']\nfiles = ['small']"),
        (100, "command = ['true']\npackage = 'package'"),
        (900, "command = ['sleep', '999']\ntime_limit = '5ms'"),
    ];
    for (number, (tasks, lines)) in kinds.into_iter().enumerate() {
        cluster.write("job.toml", format!("name = 'kind-{number}'\ntasks = {tasks}\n{lines}"));
        cluster.heddle(["submit", "job.toml"]).ok();
    }
    let finished = || {
        let jobs = cluster.heddle(["list", "--all", "--json"]).json();
        jobs.as_array()
            .unwrap()
            .iter()
            .map(|job| ["succeeded", "failed"].map(|state| job["counts"][state].as_u64().unwrap()))
            .fold([0; 2], |sum, job| [sum[0] + job[0], sum[1] + job[1]])
    };
    (1..=10).for_each(|thousands| {
        until("another thousand", || finished().iter().sum::<u64>() > thousands * 1000)
    });
    assert_eq!(finished(), [7601, 2400]);
    // One of the first job's descriptors may have been counted on its way to being closed.
    until(&format!("the node to hold no more than {before:?}"), || {
        let (children, descriptors, cgroups, folders, mounts) = held();
        (children, cgroups, folders, mounts) == (before.0, before.2, before.3, before.4)
            && descriptors.iter().zip(before.1).all(|(&now, then)| now <= then)
    });
    until("only logs with output to be kept", || {
        entries(format!("{}/logs/j3", cluster.path("n1").display())) == 1001
    });
    assert!(fs::read_dir(cluster.path("n1/logs/j2")).map_or(true, |logs| logs.count() == 0));
}

#[test]
fn a_shutdown_that_is_left_to_the_keeper_ends_tasks_as_lost_with_their_node() {
    let mut cluster = Cluster::start(1);
    cluster.submit("idle", "command = 'exec sleep 999'");
    let (first, keeper) = (cluster.pids("idle"), cluster.keeper("n1").unwrap());
    cluster.stop_daemon("n1", Signal::SIGTERM).ok();
    signal(keeper, Signal::SIGPWR);
    until("the keeper to exit", || !is_alive(keeper));
    cluster.start_daemon("n1");
    until("the task to run again", || cluster.pids("idle") != first);
    let events = cluster.heddle(["events", "--json"]).ok();
    assert!(events.contains("its node was shut down"), "{events}");
}
