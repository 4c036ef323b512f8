//! `apply`, `rollback` and `scale`.

use std::{
    fs::{self, OpenOptions},
    io::Write,
    sync::{Arc, RwLock},
};

use integration_tests::{Cluster, Outcome, is_alive, signal, until};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::{
    applying::{apply, as_ada, column, job_file, of_tasks, remove, start_apply},
    packages::{
        archives::{Item, tar},
        server::{Request, Server, reply},
    },
    pid, piped,
};

/// A service that logs its starts and stops. A task is not ready while there is a file `hold-VERSION-TASK`.
fn web(version: u32, more: &str) -> String {
    format!(
        r#"kind = 'service'
        env.ID = '{version}'
        command = '''cd $SCRATCH; trap 'echo stop $ID-$HEDDLE_TASK >> log; exit' TERM
                     echo start $ID-$HEDDLE_TASK >> log; touch up-$ID-$HEDDLE_CONTAINER_ID; sleep 999 & wait'''
        health.command = 'cd $SCRATCH; test -e up-$ID-$HEDDLE_CONTAINER_ID -a ! -e hold-$ID-$HEDDLE_TASK'
        health.interval = '100ms'
        {more}
        "#
    )
}

fn hold(cluster: &Cluster, version: u32, tasks: u32) {
    (0..tasks).for_each(|task| _ = cluster.write(format!("hold-{version}-{task}"), ""));
}

/// Lets a task become ready, and logs that.
fn release(cluster: &Cluster, version: u32, task: u32) {
    note(cluster, &format!("release {version}-{task}"));
    remove(cluster, &format!("hold-{version}-{task}"));
}

fn note(cluster: &Cluster, line: &str) {
    let mut log = OpenOptions::new().append(true).open(cluster.path("log")).unwrap();
    log.write_all(format!("{line}\n").as_bytes()).unwrap();
}

#[track_caller]
fn until_logged(cluster: &Cluster, line: &str) {
    until(line, || cluster.lines("log").iter().any(|logged| logged == line));
}

/// What has been logged since this was last called.
fn take_log(cluster: &Cluster) -> String {
    let lines = cluster.lines("log");
    remove(cluster, "log");
    lines.join(", ")
}

/// Gives what it said.
#[track_caller]
fn succeeds(outcome: Outcome, words: &[&str]) -> String {
    outcome.fails(0, words).stderr
}

#[test]
fn apply_creates_leaves_alone_and_updates_and_rollback_goes_back() {
    let cluster = Cluster::start(2);
    let dry_run = |lines: &str| cluster.heddle(["apply", &job_file(&cluster, "web", lines), "--dry-run"]);
    let (first, second) = (web(1, "tasks = 2"), web(2, "tasks = 2\nstop_grace = '20s'"));
    succeeds(dry_run(&first), &["would be created"]);
    assert_eq!(cluster.heddle(["list", "--all", "--json"]).json(), json!([]));

    assert_eq!(apply(&cluster, "web", &first).fails(0, &["created", "2/2 ready"]).ok(), "j1");
    let pids = cluster.pids("web");
    assert_eq!(apply(&cluster, "web", &first).fails(0, &["unchanged"]).ok(), "j1");
    cluster.heddle(["rollback", "web"]).fails(1, &["it has no earlier version"]);
    let plan = dry_run(&second).fails(0, &["would be updated"]).ok();
    assert_eq!(crate::sorted(&plan), ["env.ID: (hidden) -> (hidden)", "stop_grace: 10s -> 20s"]);
    assert_eq!((cluster.pids("web"), &cluster.status("web")["version"]), (pids, &json!(1)));

    take_log(&cluster);
    hold(&cluster, 2, 1);
    let update = start_apply(&cluster, "web", &second);
    until("progress", || update.stderr().contains("waiting: version 2, updating; "));
    until_logged(&cluster, "start 2-0");
    assert!(cluster.heddle(["list"]).ok().contains("version 2, updating"));
    assert_eq!(cluster.heddle(["status", "web"]).ok().matches("updating").count(), 1);
    release(&cluster, 2, 0);
    let said = succeeds(update.finish(), &["web: updating to version 2", "web: version 2; 2/2 ready"]);
    assert!(said.lines().all(|line| line.matches("version 2").count() <= 1), "{said}");
    assert_eq!(take_log(&cluster), "stop 1-0, start 2-0, release 2-0, stop 1-1, start 2-1");

    // A second rollback undoes the first.
    for (version, from, to) in [(3, 2, 1), (4, 1, 2)] {
        let job = cluster.heddle(["rollback", "web", "--wait", "--json"]).json();
        assert_eq!((&job["version"], &job["rollout"]["state"]), (&json!(version), &json!("complete")));
        assert_eq!(take_log(&cluster), format!("stop {from}-0, start {to}-0, stop {from}-1, start {to}-1"));
    }

    let pids = cluster.pids("web");
    succeeds(apply(&cluster, "web", &format!("{second}retry.count = 9\nmax_per_node = 2")), &["version 5"]);
    assert_eq!(cluster.pids("web"), pids, "no task would notice those keys");
}

#[test]
fn a_new_package_and_new_secrets_are_swapped_in_within_the_container() {
    let cluster = Cluster::start(1);
    for name in ["old", "new"] {
        piped(&cluster, &["secret", "set", name], format!("{name}-secret").as_bytes()).ok();
    }
    let file = |secret: &str| {
        format!(
            "kind = 'service'\npackage = 'dist'\nports.http = 'auto'\nmin_uptime = '0s'\n\
             secrets = ['{secret}']\nsecret_env.WORD = '{secret}'\n\
             command = 'echo $(ls) $(cat kept) $(ls $HEDDLE_SECRETS_DIR) $WORD >> $SCRATCH/log; exec sleep 999'"
        )
    };
    fs::create_dir(cluster.path("dist")).unwrap();
    cluster.write("dist/kept", "one");
    cluster.write("dist/removed", "");
    apply(&cluster, "web", &file("old")).ok();
    until_logged(&cluster, "kept removed one old old-secret");
    let before = cluster.status("web")["tasks"][0].clone();

    cluster.write("dist/kept", "one");
    succeeds(apply(&cluster, "web", &file("old")), &["unchanged"]);
    cluster.write("dist/kept", "two");
    remove(&cluster, "dist/removed");
    apply(&cluster, "web", &file("new")).ok();
    until_logged(&cluster, "kept two new new-secret");
    let after = cluster.status("web")["tasks"][0].clone();
    assert_eq!((&after["container"], &after["ports"]), (&before["container"], &before["ports"]));
    assert!(!is_alive(pid(&before["pid"])));

    apply(&cluster, "web", &file("unset")).fails(1, &["`unset`"]);
    assert_eq!(cluster.pids("web"), [pid(&after["pid"])]);

    take_log(&cluster);
    cluster.heddle(["rollback", "web", "--wait"]).ok();
    until_logged(&cluster, "kept removed one old old-secret");
}

#[test]
fn a_new_size_or_port_replaces_the_container_even_on_a_full_node() {
    let cluster = Cluster::start(1);
    let (first, second) = (crate::health::free_port(11_000), crate::health::free_port(12_000));
    let mut last = None;
    for (version, memory, port) in [(1, 100, first), (2, 200, first), (3, 200, second)] {
        let keys = format!("cpus = 4\nmemory = '{memory}MiB'\nports = {{ fixed = {port}, any = 'auto' }}");
        apply(&cluster, "web", &web(version, &keys)).ok();
        let task = cluster.status("web")["tasks"][0].clone();
        assert_eq!(task["ports"]["fixed"], port);
        assert_ne!(last.replace(task["container"].clone()), Some(task["container"].clone()));
        let node = cluster.node("n1");
        assert_eq!(
            (&node["cpus_used"], &node["memory_bytes_used"]),
            (&json!(4.0), &json!((memory + 8) << 20))
        );
    }
    assert_eq!(take_log(&cluster), "start 1-0, stop 1-0, start 2-0, stop 2-0, start 3-0");
}

#[test]
fn nothing_stops_until_the_new_package_is_on_the_node() {
    let (cluster, gate) = (Cluster::start(1), Arc::new(RwLock::new(())));
    let passage = gate.clone();
    let server = Server::http(move |_: &Request| {
        let _passing = passage.read();
        reply("200 OK", &tar(&[("file", Item::File(0o644, b""))]))
    });
    apply(&cluster, "web", &web(1, "")).ok();
    // In place, and then by replacement.
    for (version, cpus) in [(2, 1), (3, 2)] {
        let (closed, pids) = (gate.write(), cluster.pids("web"));
        let keys = format!("cpus = {cpus}\npackage = '{}/{version}.tar'", server.url);
        let update = start_apply(&cluster, "web", &web(version, &keys));
        until("the fetch", || server.requests_for(&format!("/{version}.tar")) > 0);
        assert_eq!((cluster.pids("web"), of_tasks(&cluster, "web", "ready")), (pids, vec![json!(true)]));
        note(&cluster, "served");
        drop(closed);
        update.finish().ok();
    }
    assert_eq!(take_log(&cluster), "start 1-0, served, stop 1-0, start 2-0, served, stop 2-0, start 3-0");
}

#[test]
fn as_many_tasks_are_down_at_once_as_max_unavailable_allows() {
    let cluster = Cluster::start(2);
    apply(&cluster, "web", &web(1, "tasks = 4\ncpus = 0.5")).ok();
    for (version, most, cpus) in [(2, 1, 0.5), (3, 2, 0.5), (4, 1, 0.6), (5, 2, 0.7)] {
        take_log(&cluster);
        hold(&cluster, version, 4);
        let keys = format!("tasks = 4\ncpus = {cpus}\nmax_unavailable = {most}");
        let update = start_apply(&cluster, "web", &web(version, &keys));
        for task in 0..4 {
            (task..4.min(task + most))
                .for_each(|it| until_logged(&cluster, &format!("start {version}-{it}")));
            release(&cluster, version, task);
        }
        update.finish().ok();
        let log = cluster.lines("log");
        let down = log.iter().scan(0, |down, line| {
            *down = *down + u32::from(line.starts_with("stop")) - u32::from(line.starts_with("release"));
            Some(*down)
        });
        assert_eq!(down.max(), Some(most), "{log:?}");
    }
}

#[test]
fn a_version_that_fails_is_rolled_back_and_the_other_tasks_are_left_alone() {
    let (cluster, server) = (Cluster::start(1), Server::http(|_: &Request| reply("404 Not Found", b"")));
    let good = "kind = 'service'\ntasks = 3\nretry.count = 0\nmin_uptime = '0s'\ncommand = 'exec sleep 999'";
    let bad = |keys: &str| format!("kind = 'service'\ntasks = 3\nretry.count = 0\nmin_uptime = '1m'\n{keys}");
    let absent = format!("command = 'exec sleep 999'\npackage = '{}/absent.tar'", server.url);
    let hung =
        "command = 'exec sleep 999'\nhealth = { command = 'false', interval = '50ms', deadline = '300ms' }";
    apply(&cluster, "web", good).ok();

    let mut version = 1;
    for (keys, reason, touched) in [
        ("command = 'exit 3'", "task 0 on n1 exited with code 3", 1),
        (hung, "it passed no health check for 300ms", 1),
        ("command = ['no-such-program']", "the program `no-such-program` was not found", 1),
        (&absent, "404", 0),
    ] {
        // In place, and then by replacement.
        for size in ["", "cpus = 0.5"] {
            let before = cluster.pids("web");
            version += 1;
            apply(&cluster, "web", &bad(&format!("{keys}\n{size}")))
                .fails(1, &[&format!("rolled back from version {version}: "), reason]);
            let (after, status) = (cluster.pids("web"), cluster.status("web"));
            assert_eq!(after[touched..], before[touched..], "{keys} {size}");
            assert_eq!(
                (&status["state"], &status["rollout"]["state"]),
                (&json!("running"), &json!("rolled_back"))
            );
            assert!(status["rollout"]["failure"].as_str().unwrap().contains(reason));
            let command = format!("/proc/{}/cmdline", after[0]);
            until("the earlier command", || fs::read(&command).unwrap() == b"sleep\x00999\0");
        }
    }
    assert_eq!(cluster.heddle(["status", "web"]).ok().matches("404").count(), 1);
    assert_eq!(as_ada(&cluster, "status admin/web --json").json()["rollout"]["failure"], json!(null));
    cluster
        .heddle(["rollback", "web"])
        .fails(1, &["version 9 failed and was rolled back", "nothing older is kept"]);
    succeeds(apply(&cluster, "web", good), &["unchanged"]);
}

#[test]
fn an_update_that_is_invalid_or_cannot_fit_stops_nothing() {
    let cluster = Cluster::start(1);
    apply(&cluster, "web", &web(1, "tasks = 2\ncpus = 2")).ok();
    let pids = cluster.pids("web");
    apply(&cluster, "web", &web(2, "cpsu = 1")).fails(2, &["nearest known key is `cpus`"]);
    apply(&cluster, "web", &web(2, "package = 'absent'")).fails(2, &["absent"]);
    apply(&cluster, "web", &web(2, "cpus = 5")).fails(1, &["needs 5 CPUs", "has 4 CPUs"]);
    apply(&cluster, "web", &web(2, "labels.disk = 'ssd'")).fails(1, &["no node has the labels disk=ssd"]);
    apply(&cluster, "web", "command = 'true'").fails(1, &["its `kind` cannot be changed"]);
    assert_eq!(cluster.status("web")["version"], 1);

    apply(&cluster, "web", &web(2, "tasks = 2\ncpus = 3"))
        .fails(1, &["rolled back from version 2: task 0 could not be replaced: no node had room"]);
    assert_eq!(cluster.pids("web"), pids);
    assert_eq!(cluster.node("n1")["cpus_used"], 4.0);
}

#[test]
fn a_service_that_never_came_up_can_be_mended() {
    let cluster = Cluster::start(1);
    let broken =
        "kind = 'service'\ntasks = 2\ncommand = 'exit 3'\nretry = { backoff = '1h', max_backoff = '1h' }";
    cluster.heddle(["apply", &job_file(&cluster, "web", broken)]).ok();
    cluster.status_when("web", |status| status["metrics"]["failed-containers"] == 4);
    succeeds(apply(&cluster, "web", &web(2, "tasks = 2")), &["version 2; 2/2 ready"]);
}

#[test]
fn an_update_takes_over_from_one_that_is_under_way() {
    let cluster = Cluster::start(1);
    apply(&cluster, "web", &web(1, "tasks = 2")).ok();
    take_log(&cluster);
    hold(&cluster, 2, 1);
    let overtaken = start_apply(&cluster, "web", &web(2, "tasks = 2"));
    until_logged(&cluster, "start 2-0");
    succeeds(cluster.heddle(["apply", "web.toml"]), &["unchanged, and still updating to version 2"]);
    apply(&cluster, "web", &web(3, "tasks = 2")).ok();
    overtaken.finish().fails(1, &["version 3, which superseded version 2"]);
    assert_eq!(take_log(&cluster), "stop 1-0, start 2-0, stop 2-0, start 3-0, stop 1-1, start 3-1");

    // The version that never completed is not one to go back to.
    cluster.heddle(["rollback", "web", "--wait"]).ok();
    assert_eq!(take_log(&cluster), "stop 3-0, start 1-0, stop 3-1, start 1-1");
}

#[test]
fn an_update_outlasts_its_master_and_the_resource_manager() {
    let mut cluster = Cluster::start(2);
    apply(&cluster, "web", &web(1, "tasks = 3")).ok();
    // In place, and then by replacement.
    for (old, new, cpus) in [(1, 2, 1.0), (2, 3, 0.5)] {
        take_log(&cluster);
        hold(&cluster, new, 2);
        let update = start_apply(&cluster, "web", &web(new, &format!("tasks = 3\ncpus = {cpus}")));
        until_logged(&cluster, &format!("start {new}-0"));
        let master = cluster.status("web")["master"].clone();
        signal(pid(&master["pid"]), Signal::SIGKILL);
        cluster.status_when("web", |status| status["master"]["attempt"] != master["attempt"]);
        release(&cluster, new, 0);

        until_logged(&cluster, &format!("start {new}-1"));
        cluster.stop_daemon("rm", Signal::SIGKILL);
        cluster.start_daemon("rm");
        release(&cluster, new, 1);
        succeeds(update.finish(), &[&format!("version {new}; 3/3 ready")]);
        assert_eq!(
            cluster.lines("log").join(", "),
            format!(
                "stop {old}-0, start {new}-0, release {new}-0, stop {old}-1, start {new}-1, release {new}-1, \
                 stop {old}-2, start {new}-2"
            )
        );
    }
}

#[test]
fn roles_come_and_go_and_one_that_is_unchanged_keeps_running() {
    let cluster = Cluster::start(1);
    let file = |roles: &[&str]| {
        let tables = String::from_iter(roles.iter().map(|role| format!("[role.{role}]\n")));
        format!("kind = 'service'\nmin_uptime = '0s'\ncommand = 'exec sleep 999'\n{tables}")
    };
    let pid_of = |role: &str| {
        let status = cluster.status("web");
        let mut tasks = status["tasks"].as_array().unwrap().iter();
        tasks.find(|task| task["role"] == role).map(|task| pid(&task["pid"]))
    };
    apply(&cluster, "web", &file(&["db", "old"])).ok();
    let (db, old) = (pid_of("db").unwrap(), pid_of("old").unwrap());

    // It comes first in the file, where the others' numbers would shift if they were not kept.
    apply(&cluster, "web", &file(&["api", "db", "old"])).ok();
    let api = pid_of("api").unwrap();
    assert_eq!((pid_of("db"), pid_of("old")), (Some(db), Some(old)));

    apply(&cluster, "web", &format!("{}env.NEW = 'yes'", file(&["db", "api"]))).ok();
    until("the role that was removed to stop", || !is_alive(old));
    assert_eq!((pid_of("db"), pid_of("old")), (Some(db), None));
    assert_ne!(pid_of("api").unwrap(), api);

    // A role that a failed version had removed comes back.
    apply(&cluster, "web", &format!("{}command = 'exit 3'\nmin_uptime = '1m'", file(&["db", "bad"])))
        .fails(1, &["task bad/0 on n1 exited with code 3"]);
    assert_eq!((pid_of("db"), pid_of("api").is_some(), pid_of("bad")), (Some(db), true, None));

    cluster.heddle(["scale", "web", "2", "--role", "api", "--wait"]).ok();
    let roles = &cluster.status("web")["roles"];
    assert_eq!(
        (column(roles, "name"), column(roles, "ready")),
        (vec![json!("db"), json!("api")], vec![json!(1), json!(2)])
    );
}

#[test]
fn scaling_touches_only_the_tasks_that_come_and_go() {
    let cluster = Cluster::start(2);
    apply(&cluster, "web", &web(1, "tasks = 2")).ok();
    let mut before = cluster.pids("web");
    for tasks in [4, 1, 0, 3] {
        cluster.heddle(["scale", "web", &tasks.to_string(), "--wait"]).ok();
        let (status, after, kept) = (cluster.status("web"), cluster.pids("web"), before.len().min(tasks));
        assert_eq!(column(&status["tasks"], "ready"), vec![true; tasks]);
        assert_eq!((&status["state"], &status["version"]), (&json!("running"), &json!(1)));
        assert_eq!(after[..kept], before[..kept]);
        until("the others to stop", || !before[kept..].iter().any(|&pid| is_alive(pid)));
        before = after;
    }
    assert_eq!(cluster.status("web")["metrics"]["failed-containers"], 0);
    apply(&cluster, "web", &web(1, "tasks = 2")).ok();
    assert_eq!(cluster.pids("web"), before[..2], "the file's count is back");
}

#[test]
fn a_batch_job_a_paused_one_and_one_of_another_user_are_not_changed() {
    let cluster = Cluster::start(1);
    apply(&cluster, "once", "command = 'exec sleep 999'").ok();
    apply(&cluster, "once", "command = 'true'").fails(1, &["a batch job cannot be changed", "kill the job"]);
    cluster.heddle(["rollback", "once"]).fails(1, &["a batch job cannot be changed"]);
    cluster.heddle(["scale", "once", "2"]).fails(1, &["it is a batch job"]);

    (1..=2).for_each(|version| _ = apply(&cluster, "web", &web(version, "")).ok());
    let pids = cluster.pids("web");
    for line in ["scale admin/web 2", "rollback admin/web", "restart admin/web", "state delete admin/web"] {
        as_ada(&cluster, line).fails(1, &["belongs to admin"]);
    }
    succeeds(as_ada(&cluster, "apply web.toml --dry-run"), &["would be created"]);

    cluster.heddle(["pause", "web"]).ok();
    apply(&cluster, "web", &web(3, "")).fails(1, &["the job is paused", "heddle resume"]);
    cluster.heddle(["rollback", "web"]).fails(1, &["the job is paused"]);
    cluster.heddle(["resume", "web"]).ok();
    assert_eq!((cluster.pids("web"), &cluster.status("web")["version"]), (pids, &json!(2)));
}
