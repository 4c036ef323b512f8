//! Stateful tasks stay with their state.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::Path,
    process::Command,
};

use integration_tests::{Cluster, Outcome, as_root, is_alive, programs, scratch, signal, until};
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::local_cluster::Up;

/// Short enough for a test to wait for, and long enough for a loaded machine.
pub const QUICK_LOSS: [&str; 2] = ["--node-timeout", "2s"];

/// A job name's folders, each as `NODE` or, if it is set aside, `NODE aside`.
pub fn folders(cluster: &Cluster, job: &str) -> Vec<String> {
    describe(&cluster.heddle(["state", "list", job, "--json"]).json())
}

fn describe(folders: &Value) -> Vec<String> {
    let describe = |folder: &Value| {
        let flags = [("set_aside", " aside"), ("missing", " missing"), ("unreachable", " unreachable")];
        let words = flags.into_iter().filter(|(flag, _)| folder[flag] == true).map(|(_, word)| word);
        folder["node"].as_str().into_iter().chain(words).collect::<String>()
    };
    let mut folders = Vec::from_iter(folders.as_array().unwrap().iter().map(describe));
    folders.sort();
    folders
}

/// Waits for a job's note to say all these things, and runs the command that its hint gives.
#[track_caller]
fn follow_hint(cluster: &Cluster, job: &str, words: &[&str]) {
    let says =
        |status: &Value| words.iter().all(|word| status["diagnostics"].as_str().unwrap().contains(word));
    let status = cluster.status_when(job, says);
    let (_, hint) = status["diagnostics"].as_str().unwrap().split_once("hint: `heddle ").unwrap();
    cluster.heddle(hint.split('`').next().unwrap().split(' ').chain(["--wait"])).ok();
}

fn mode(path: impl AsRef<Path>) -> u32 {
    path.as_ref().metadata().unwrap().mode() & 0o777
}

fn set_mode(path: impl AsRef<Path>, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

fn outlives_everything(mut cluster: Cluster) {
    const JOB: &str = "stateful = true\ntasks = 2\nretry.backoff = '0s'";
    cluster.submit_writers("kv", JOB);
    let (first, mut second) = (cluster.stint("kv", 0, 0), cluster.stint("kv", 1, 0));
    assert!(first.began_empty() && second.began_empty());
    let home = second.node.clone();
    let mut next_run = |cluster: &Cluster, crash: bool| {
        if crash {
            cluster.assert_writing(&second);
            signal(second.pid, Signal::SIGKILL);
        }
        second = cluster.heir_of(&second);
        assert_eq!(second.node, home);
    };
    next_run(&cluster, true);
    cluster.replace_master("kv");
    next_run(&cluster, true);
    for daemon in ["rm", &home] {
        cluster.restart_daemon(daemon, Signal::SIGKILL);
        next_run(&cluster, true);
    }
    for tasks in ["1", "2"] {
        cluster.heddle(["scale", "kv", tasks, "--wait"]).ok();
    }
    next_run(&cluster, false);
    cluster.assert_writing(&first);

    // A new node has more room than any, so only their state can bring the tasks back.
    cluster.add_node("n3", &["--cpus", "64"]);
    let id = cluster.status("kv")["id"].as_str().unwrap().to_owned();
    cluster.heddle(["kill", "kv"]).ok();
    cluster.submit_writers("kv", JOB);
    next_run(&cluster, false);
    cluster.heddle(["kill", "kv"]).ok();
    cluster.heddle(["run", "true"]).ok();
    for forgotten in [&id, "kv"] {
        cluster.heddle(["status", forgotten]).fails(1, &[]);
    }
    cluster.restart_daemon("rm", Signal::SIGKILL);
    assert_eq!(folders(&cluster, "kv").len(), 2);
    cluster.submit_writers("kv", JOB);
    next_run(&cluster, false);
    assert_eq!(cluster.heir_of(&first).node, first.node);
    assert_eq!(cluster.events("state_left_behind"), [""; 0]);
}

#[test]
fn state_outlives_tasks_masters_daemons_and_jobs() {
    outlives_everything(Cluster::with_flags(2, &["--keep-jobs", "1"], &[]));
}

#[test]
fn state_outlives_them_without_root_too() {
    outlives_everything(Cluster::unprivileged(2, &["--keep-jobs", "1"]));
}

#[test]
fn state_belongs_to_a_user_a_job_name_a_role_and_an_index() {
    if !as_root() {
        return;
    }
    let cluster = Cluster::start(1);
    for user in ["ada", "bob"] {
        cluster.write(user, cluster.heddle(["token", "create", "--user", user]).bytes());
    }
    let as_user = |user, arguments: &[&str]| cluster.heddle([&["--config", user], arguments].concat());
    // Each task signs its folder, and prints every signature that is there.
    let visit = |user, name: &str, roles: [&str; 2]| {
        let sign = format!(
            "cd $HEDDLE_STATE_DIR; echo {user}-{name}-$HEDDLE_ROLE-$HEDDLE_TASK >> book; echo $(cat book)"
        );
        let roles =
            roles.map(|role| format!("[role.{role}]\ntasks = 2\nstateful = true\ncommand = '{sign}'\n"));
        cluster.write("job.toml", format!("name = '{name}'\n{}", roles.concat()));
        as_user(user, &["submit", "job.toml", "--wait"]).ok();
        let book = |task| as_user(user, &["logs", name, "--task", task]).ok();
        ["a/0", "a/1", "b/0", "b/1"].map(book)
    };
    let signed = |who: &str, times| {
        ["a-0", "a-1", "b-0", "b-1"].map(|task| vec![format!("{who}-{task}"); times].join(" "))
    };
    assert_eq!(visit("ada", "kv", ["a", "b"]), signed("ada-kv", 1));
    assert_eq!(visit("ada", "other", ["a", "b"]), signed("ada-other", 1));
    assert_eq!(visit("bob", "kv", ["a", "b"]), signed("bob-kv", 1));
    assert_eq!(visit("ada", "kv", ["b", "a"]), signed("ada-kv", 2));

    let listed = as_user("ada", &["state", "list", "kv", "--json"]).json();
    let book = format!("{}/book", listed[0]["path"].as_str().unwrap());
    as_user("ada", &["run", "cat", &book]).ok();
    as_user("bob", &["run", "cat", &book]).fails(1, &["Permission denied"]);
    for command in ["list", "delete"] {
        as_user("bob", &["state", command, "ada/kv"]).fails(1, &[]);
    }
    as_user("bob", &["state", "delete", "kv"]).fails(0, &["deleted 4 folders"]);
    assert_eq!(folders(&cluster, "ada/kv").len(), 4);
}

#[test]
fn by_default_a_task_waits_for_its_lost_node_until_its_state_is_given_up() {
    let mut cluster = Cluster::with_flags(2, &QUICK_LOSS, &[]);
    cluster.submit_writers("kv", "stateful = true");
    let first = cluster.stint("kv", 0, 0);
    let waits = format!("task 0 waits for {}, which has its state and is lost", first.node);
    cluster.signal_daemon(&first.node, Signal::SIGSTOP);
    cluster.status_when("kv", |status| status["diagnostics"].as_str().unwrap().contains(&waits));
    // It is only cut off, and has no lease to lose.
    cluster.assert_writing(&first);
    cluster.heddle(["move", "kv", "--to", "any"]).fails(1, &["its state is on", "which is lost", "--force"]);
    assert_eq!(cluster.stints("kv").len(), 1);
    cluster.signal_daemon(&first.node, Signal::SIGCONT);
    let second = cluster.heir_of(&first);
    assert!(second.node == first.node && !is_alive(first.pid));

    cluster.stop_daemon(&first.node, Signal::SIGKILL);
    signal(second.pid, Signal::SIGKILL);
    follow_hint(&cluster, "kv", &[&waits]);
    let third = cluster.stint_after(&second);
    assert!(third.node != first.node && third.began_empty());
    assert!(cluster.event("state_left_behind").contains("the move was forced"));
    cluster.assert_orderly("kv");
}

#[test]
fn after_its_affinity_wait_a_task_starts_empty_and_the_old_folder_is_kept() {
    let cluster = Cluster::with_flags(2, &QUICK_LOSS, &[]);
    cluster.submit_writers("cache", "stateful = true\naffinity_wait = '200ms'\nmin_uptime = '0s'");
    let old = cluster.stint("cache", 0, 0);
    cluster.signal_daemon(&old.node, Signal::SIGSTOP);
    let new = cluster.stint_after(&old);
    assert!(new.node != old.node && new.began_empty());
    assert!(cluster.event("state_left_behind").contains(&format!("starts empty: its state on {}", old.node)));
    cluster.signal_daemon(&old.node, Signal::SIGCONT);
    until("the old copy to be killed", || !is_alive(old.pid));
    cluster.until_node_is(&old.node, "running");

    // Going back, it brings its new state and is not given the old.
    cluster.heddle(["move", "cache", "--to", &old.node, "--wait"]).ok();
    cluster.heir_of(&new);
    let aside = cluster.heddle(["state", "list", "cache", "--set-aside", "--json"]).json();
    let kept = aside.as_array().unwrap().iter().find(|folder| folder["node"] == *old.node).unwrap();
    let kept = fs::read_to_string(Path::new(kept["path"].as_str().unwrap()).join("epochs")).unwrap();
    assert!(kept.lines().count() as u64 >= *cluster.refresh(&old).counts.end());
    assert!(kept.lines().all(|epoch| epoch == old.epoch.to_string()));
}

#[test]
fn a_vanished_folder_is_waited_for_until_the_hint_is_followed() {
    let cluster = Cluster::start(1);
    cluster.submit_writers("kv", "stateful = true\nretry.backoff = '10ms'\nretry.max_backoff = '10ms'");
    let first = cluster.stint("kv", 0, 0);
    let (place, elsewhere) = (cluster.path("n1/state/admin"), cluster.path("unmounted"));
    fs::rename(&place, &elsewhere).unwrap();
    cluster.status_when("kv", |status| status["tasks"][0]["reason"] == "state_missing");
    assert_eq!(folders(&cluster, "kv"), ["n1 missing"]);
    fs::rename(&elsewhere, &place).unwrap();
    let second = cluster.heir_of(&first);

    fs::rename(&place, &elsewhere).unwrap();
    until("the task to fail", || !is_alive(second.pid));
    follow_hint(&cluster, "kv", &["its state folder is not on its node; it will be started again"]);
    assert!(cluster.stint_after(&second).began_empty());
    assert!(cluster.event("state_left_behind").contains("its folder is gone"));
}

#[test]
fn a_damaged_folder_holds_up_only_its_own_task() {
    let cluster = Cluster::start(1);
    cluster.submit_writers("kv", "stateful = true\nretry.backoff = '10ms'\nretry.max_backoff = '10ms'");
    let first = cluster.stint("kv", 0, 0);
    let folder = fs::read_dir(cluster.path("n1/state/admin/kv")).unwrap().next().unwrap().unwrap().path();
    let generation = fs::read_to_string(folder.join("generation")).unwrap();
    fs::write(folder.join("generation"), "").unwrap();
    signal(first.pid, Signal::SIGKILL);
    let words = format!(
        "generation is damaged\nhint: if the folder beside it has the task's latest state, write {}",
        generation.trim()
    );
    cluster.status_when("kv", |status| {
        let task = &status["tasks"][0];
        task["restarts"].as_u64() > Some(4) && task["message"].as_str().is_some_and(|it| it.contains(&words))
    });
    assert_eq!(cluster.node("n1")["state"], "running");
    fs::write(folder.join("generation"), generation).unwrap();
    cluster.heir_of(&first);
}

#[test]
fn state_is_deleted_only_on_request_and_never_from_under_a_task() {
    let mut cluster = Cluster::start(1);
    const JOB: &str = "stateful = true\nmin_uptime = '0s'";
    cluster.submit_writers("kv", JOB);
    let first = cluster.stint("kv", 0, 0);
    cluster.add_node("n2", &[]);
    let delete = |cluster: &Cluster, flags: &[&str]| {
        cluster.heddle([&["state", "delete", "kv", "--json"], flags].concat())
    };
    let go = |to| cluster.heddle(["move", "kv", "--to", to, "--wait"]).ok();
    delete(&cluster, &[]).fails(1, &["is active", "`heddle kill j1` first"]);
    go("n2");
    assert_eq!(folders(&cluster, "kv"), ["n1 aside", "n2"]);
    assert_eq!(describe(&delete(&cluster, &["--set-aside"]).json()), ["n1 aside"]);
    assert_eq!(folders(&cluster, "kv"), ["n2"]);
    let second = cluster.heir_of(&first);
    go("n1");
    let third = cluster.heir_of(&second);

    cluster.heddle(["kill", "kv"]).ok();
    cluster.stop_daemon("n1", Signal::SIGKILL);
    assert_eq!(folders(&cluster, "kv"), ["n1 unreachable", "n2 aside"]);
    delete(&cluster, &[]).fails(1, &["n1 did not answer"]);
    cluster.start_daemon("n1");
    assert_eq!(folders(&cluster, "kv"), ["n1"]);
    assert_eq!(describe(&delete(&cluster, &[]).json()), ["n1"]);
    assert_eq!(folders(&cluster, "kv"), [""; 0]);
    for node in ["n1", "n2"] {
        assert!(!cluster.path(node).join("state/admin").exists());
    }
    cluster.submit_writers("kv", JOB);
    assert!(cluster.stint_after(&third).began_empty());
    assert_eq!(cluster.events("state_left_behind"), [""; 0]);
}

#[test]
fn a_closed_data_folder_is_opened_only_as_far_as_tasks_need() {
    if !as_root() {
        return;
    }
    let mut cluster = Cluster::without_nodes(programs("debug"), &[]);
    cluster.add_node("n1", &[]);
    cluster.heddle(["run", "true"]).ok();
    let restart_closed = |cluster: &mut Cluster| {
        cluster.stop_daemon("n1", Signal::SIGTERM).ok();
        set_mode(cluster.path("n1"), 0o700);
        cluster.start_daemon("n1");
    };
    restart_closed(&mut cluster);
    assert_eq!(mode(cluster.path("n1")), 0o711);
    let write = ["run", "--set", "stateful=true", "sh", "-c", "cd $HEDDLE_STATE_DIR && touch mine && pwd"];
    assert!(Path::new(&cluster.heddle(write).ok()).starts_with(cluster.path("n1/state")));
    for entry in fs::read_dir(cluster.path("n1")).unwrap() {
        let readable = cluster.heddle(["run", "test", "-r", entry.unwrap().path().to_str().unwrap()]);
        readable.fails(1, &["exited with code 1"]);
    }

    // The operator may count on the folder to hide a file of their own.
    set_mode(cluster.write("n1/notes", "secret"), 0o644);
    cluster.daemon_command("n1").args(["--work-dir", "work"]);
    restart_closed(&mut cluster);
    assert_eq!(mode(cluster.path("n1")), 0o700);
    assert!(cluster.daemon("n1").stderr().contains("n1/notes private"));
    let write = [&["run", "--isolated"], &write[1..]].concat();
    cluster.heddle(write).fails(1, &["cannot get through", "chmod o+x"]);
}

#[test]
fn up_keeps_state_in_its_folder_even_in_a_closed_home() {
    let home = scratch();
    set_mode(&home, 0o700);
    let heddle = |arguments: &[&str]| {
        let mut command = Command::new(programs("debug").join("heddle"));
        command.env_clear().env("HOME", home.path()).env("PATH", "/usr/bin:/bin").current_dir(&home);
        Outcome::of(command.args(arguments))
    };
    let visit = "cd $HEDDLE_STATE_DIR; echo visit >> visits; pwd; wc -l < visits";
    let visit = ["run", "--name", "kv", "--set", "stateful=true", "sh", "-c", visit];
    // The folder is all that need be kept.
    for (folder, visits) in [("here", 1), ("there", 2)] {
        let cluster = Up::new(|| heddle(&["up", "--dir", folder]), || heddle(&["down", "--dir", folder]));
        let data = home.path().join(folder).join("n1/state/admin/kv/main.0/data");
        assert_eq!(heddle(&visit).ok(), format!("{}\n{visits}", data.display()));
        drop(cluster);
        fs::rename(home.path().join(folder), home.path().join("there")).unwrap();
    }
}
