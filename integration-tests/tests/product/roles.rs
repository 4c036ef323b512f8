//! Jobs with several roles, and how tasks find each other.

use std::fs;

use integration_tests::{Cluster, is_alive, signal, until};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::{
    AWAIT_GO,
    applying::{apply, column, diagnosed, of_tasks, remove, start_apply},
    sorted,
};

#[test]
fn each_role_has_its_own_variables_logs_sessions_and_restarts() {
    let cluster = Cluster::start(2);
    cluster.submit(
        "shop",
        r#"kind = "service"
        min_uptime = "0s"
        command = "echo $HEDDLE_ROLE $HEDDLE_TASK/$HEDDLE_TASKS $SHARED $OWN ${HEDDLE_PORT_SQL:+sql}; exec sleep 999"
        env = { SHARED = "all", OWN = "default" }
        role.db = { env.OWN = "mine", ports.sql = "auto" }
        role.web = { tasks = 2 }"#,
    );
    let logs = |flags: &[&str]| cluster.heddle([&["logs", "shop"], flags].concat()).ok();
    until("every task to speak", || logs(&[]).lines().count() == 3);
    let all = ["db/0: db 0/1 all mine sql", "web/0: web 0/2 all default", "web/1: web 1/2 all default"];
    assert_eq!(sorted(&logs(&[])), all);
    assert_eq!(sorted(&logs(&["--role", "web"])), all[1..]);
    assert_eq!(logs(&["--task", "web/1"]), "web 1/2 all default");

    let before = cluster.pids("shop");
    let exec = |flags: &[&str]| {
        cluster
            .heddle([&["exec", "shop"], flags, &["--", "sh", "-c", "echo $HEDDLE_ROLE$HEDDLE_TASK"]].concat())
    };
    assert_eq!(exec(&["--role", "db"]).ok(), "db0");
    assert_eq!(exec(&["--role", "web", "--task", "1"]).ok(), "web1");
    exec(&["--task", "0"]).fails(2, &["several roles: db, web", "--task db/0"]);
    exec(&["--role", "web"]).fails(2, &["2 tasks in the role web"]);

    let table = cluster.heddle(["status", "shop"]).ok();
    assert!(
        ["db (service): 1/1 ready", "web (service): 2/2 ready", "\nweb/1 "]
            .iter()
            .all(|it| table.contains(it)),
        "{table}"
    );
    assert_eq!(of_tasks(&cluster, "shop", "role"), ["db", "web", "web"]);
    assert_eq!(of_tasks(&cluster, "shop", "index"), [0, 0, 1]);

    cluster.heddle(["restart", "shop", "--role", "web", "--wait"]).ok();
    assert_eq!(Vec::from_iter(before.into_iter().map(is_alive)), [true, false, false]);
    cluster.heddle(["restart", "shop", "--task", "db/0", "--wait"]).ok();
    assert_eq!(of_tasks(&cluster, "shop", "restarts"), [1, 1, 1]);
}

#[test]
fn a_job_ends_with_its_batch_role_and_a_rerun_brings_its_services_back() {
    let cluster = Cluster::start(1);
    cluster.write("inputs", "a\nb\n");
    cluster.submit(
        "load",
        &format!(
            "role.db = {{ kind = 'service', command = 'echo up >> db; exec sleep 999' }}\n\
             role.work.each_line = 'inputs'\n\
             role.work.command = '{AWAIT_GO}; echo $HEDDLE_INPUT >> ran; test $HEDDLE_INPUT = a -o -e mended'"
        ),
    );
    let let_work = |run| {
        until("the service", || cluster.lines("db").len() == run);
        let service = cluster.pids("load")[0];
        cluster.write("go", "");
        let ended = cluster.heddle(["wait", "load"]);
        assert!(!is_alive(service));
        remove(&cluster, "go");
        ended
    };
    let_work(1).fails(1, &["task work/1 (b) on n1 exited with code 1"]);
    cluster.write("mended", "");
    cluster.heddle(["rerun", "load", "--failed"]).ok();
    let_work(2).ok();
    assert_eq!(sorted(&cluster.lines("ran").join("\n")), ["a", "b", "b"]);

    let table = cluster.heddle(["status", "load"]).ok();
    assert!(table.contains("1 succeeded, 1 stopped") && table.contains("no longer needed"), "{table}");
    assert!(!table.contains("killed") && !table.contains("ready"), "{table}");
    assert!(cluster.heddle(["list", "--state", "succeeded"]).ok().contains("1/1 done"));
    assert_eq!(cluster.status("load")["exit_code"], json!(null));
}

#[test]
fn a_batch_role_that_its_own_services_leave_no_room_for_says_so() {
    let cluster = Cluster::start(1);
    cluster.submit(
        "load",
        "cpus = 3\nrole.db = { kind = 'service', command = 'exec sleep 999' }\nrole.work.command = 'exec sleep 999'",
    );
    cluster.status_when("load", |status| status["counts"]["running"] == 1);
    let waiting = cluster.status("load")["tasks"]
        .as_array()
        .unwrap()
        .iter()
        .find(|task| task["pid"].is_null())
        .cloned();
    diagnosed(
        &cluster,
        "load",
        &format!("a task of role `{}` needs 3 CPUs", waiting.unwrap()["role"].as_str().unwrap()),
    );
}

/// Waits until the peers file on each node says what the status does, with these tasks ready.
#[track_caller]
fn until_peers(cluster: &Cluster, ready: &[bool]) {
    let facts = |list: &Value| ["role", "index", "node", "ports", "ready"].map(|key| column(list, key));
    until("the peers files to be current", || {
        let tasks = &cluster.status("ring")["tasks"];
        let file = |node| {
            let path = cluster.lines(&format!("path-{node}")).pop()?;
            // It is never seen half written.
            Some(serde_json::from_slice::<Value>(&fs::read(path).ok()?).unwrap())
        };
        column(tasks, "ready") == ready
            && ["n1", "n2"]
                .into_iter()
                .all(|node| file(node).is_some_and(|peers| facts(&peers) == facts(tasks)))
    });
}

#[test]
fn the_peers_file_is_there_from_the_start_and_kept_current() {
    let mut cluster = Cluster::start(2);
    cluster.write("go", "");
    cluster.submit(
        "ring",
        &format!(
            r#"kind = "service"
            ports.rpc = "auto"
            health = {{ command = "test -e up-$HEDDLE_CONTAINER_ID", interval = "100ms" }}
            command = '''test -s "$HEDDLE_PEERS" || touch absent; echo "$HEDDLE_PEERS" > path-$HEDDLE_NODE
                         {AWAIT_GO}; touch up-$HEDDLE_CONTAINER_ID; exec sleep 999'''
            role.head = {{ nodes = ["n1", "n2"] }}
            role.worker = {{ tasks = 1 }}"#
        ),
    );
    until_peers(&cluster, &[true; 3]);
    let crash_the_worker = |cluster: &Cluster| {
        remove(cluster, "go");
        signal(cluster.pids("ring")[2], Signal::SIGKILL);
        until_peers(cluster, &[true, true, false]);
        cluster.write("go", "");
        until_peers(cluster, &[true; 3]);
    };
    let scale = |cluster: &Cluster, workers: usize| {
        cluster.heddle(["scale", "ring", &workers.to_string(), "--role", "worker"]).ok();
        until_peers(cluster, &vec![true; 2 + workers]);
    };
    crash_the_worker(&cluster);
    [3, 0, 1].into_iter().for_each(|workers| scale(&cluster, workers));

    cluster.stop_daemon("rm", Signal::SIGKILL);
    cluster.start_daemon("rm");
    until_peers(&cluster, &[true; 3]);
    crash_the_worker(&cluster);

    // It learns of what it missed.
    cluster.stop_daemon("n2", Signal::SIGKILL);
    cluster.heddle(["scale", "ring", "0", "--role", "worker"]).ok();
    cluster.start_daemon("n2");
    until_peers(&cluster, &[true; 2]);
    scale(&cluster, 2);

    assert!(!cluster.path("absent").exists());
    cluster.heddle(["kill", "ring"]).ok();
    until("the file to be deleted", || !fs::exists(&cluster.lines("path-n1")[0]).unwrap());
}

#[test]
fn a_failed_update_does_not_run_again_the_batch_tasks_that_it_removed() {
    let mut cluster = Cluster::start(1);
    let version = |web: &str, with_seed: bool| {
        let seed = "role.seed = { kind = 'batch', tasks = 2, command = 'echo ran >> $SCRATCH/seeds' }";
        let seed = if with_seed { seed } else { "" };
        format!("kind = 'service'\ncpus = 0.1\nmin_uptime = '0s'\nrole.web.command = '{web}'\n{seed}")
    };
    let until_seeded = |cluster: &Cluster| {
        cluster.status_when("shop", |status| status["counts"]["succeeded"] == 2);
        cluster.lines("seeds").len()
    };
    apply(&cluster, "shop", &version("exec sleep 999", true)).ok();
    assert_eq!(until_seeded(&cluster), 2);
    cluster.heddle(["restart", "shop", "--role", "seed"]).fails(1, &["every task of it has succeeded"]);

    let never_up = format!(
        "{}\nrole.web.health.command = 'false'",
        version("touch $SCRATCH/new; exec sleep 999", false)
    );
    let update = start_apply(&cluster, "shop", &never_up);
    until("the new version to run", || cluster.path("new").exists());
    assert_eq!(cluster.status("shop")["counts"]["succeeded"], 0);
    cluster.restart_daemon("rm", Signal::SIGKILL);
    signal(cluster.pids("shop")[0], Signal::SIGKILL);
    update.finish().fails(1, &["rolled back"]);
    assert_eq!(until_seeded(&cluster), 2);

    // Once an update is complete, what it removed is forgotten.
    apply(&cluster, "shop", &version("exec sleep 998", false)).ok();
    assert_eq!(cluster.lines("seeds").len(), 2);
    apply(&cluster, "shop", &version("exec sleep 998", true)).ok();
    assert_eq!(until_seeded(&cluster), 4);
}
