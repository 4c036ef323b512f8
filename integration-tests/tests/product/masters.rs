//! Masters die, wake up late and are written by users, and their jobs come to no harm.

use std::{fs, process::Command, time::Duration};

use heddle_protocol::{
    frames::take_frame,
    wire::{Assignment, Bootstrap},
};
use integration_tests::{Cluster, Outcome, eventually, is_alive, programs, signal, until};
use nix::sys::signal::Signal;
use prost::bytes::BytesMut;
use serde_json::{Value, json};

use crate::{
    examples::{copy_example, edit},
    pid,
};

const SERVICE: &str = "kind = 'service'\ntasks = 3\ncommand = ['sleep', '999']";

/// Waits for this attempt to have a process, and gives its pid.
fn master(cluster: &Cluster, job: &str, attempt: u32) -> i32 {
    let runs = |status: &Value| status["master"]["attempt"] == attempt && status["master"]["pid"].is_number();
    pid(&cluster.status_when(job, runs)["master"]["pid"])
}

/// Kills a task, and sees it alone replaced.
fn replace_task(cluster: &Cluster, job: &str, task: usize, before: &[i32]) -> Vec<i32> {
    signal(before[task], Signal::SIGKILL);
    let after =
        eventually("a replacement", || Some(cluster.pids(job)).filter(|now| now[task] != before[task]));
    let kept = (0..before.len()).filter(|&other| other != task).all(|other| after[other] == before[other]);
    assert!(kept && after.iter().copied().all(is_alive), "{before:?} became {after:?}");
    after
}

fn event_kinds(cluster: &Cluster, job: &str) -> Vec<String> {
    let events = cluster.heddle(["events", job, "--json"]).json();
    events.as_array().unwrap().iter().map(|event| event["kind"].as_str().unwrap().to_owned()).collect()
}

/// The lines of a node's audit log that are about this kind of event.
fn audited(cluster: &Cluster, node: &str, event: &str) -> Vec<Value> {
    let lines = cluster.lines(&format!("{node}/audit.log"));
    let entries = lines.iter().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    entries.filter(|entry| entry["event"] == event).collect()
}

/// The example with its master built, as its comment says. Gives the job file.
fn first_to_finish(cluster: &Cluster) -> String {
    let (file, built) = (copy_example(cluster, "first-to-finish"), programs("debug").join("first-to-finish"));
    fs::copy(built, cluster.path("first-to-finish/first-to-finish")).unwrap();
    file
}

#[test]
fn the_example_of_a_custom_master_ends_its_job_at_the_first_success() {
    let cluster = Cluster::start(2);
    cluster.heddle(["submit", &first_to_finish(&cluster), "--wait"]).ok();
    let diagnostics = cluster.status("search")["diagnostics"].as_str().unwrap().to_owned();
    let winner = diagnostics.strip_prefix("task ").and_then(|rest| rest.strip_suffix(" was first")).unwrap();
    assert!(cluster.heddle(["logs", "search", "--task", winner]).ok().starts_with("found "));
}

#[test]
fn a_custom_master_is_replaced_like_any_other_and_its_job_cannot_be_changed() {
    let cluster = Cluster::start(2);
    let file = first_to_finish(&cluster);
    // Each task exits when the test gives it a code.
    let code = format!("{}$HEDDLE_TASK", cluster.path("code").display());
    edit(
        &cluster,
        &file,
        "n=$HEDDLE_TASK",
        &format!("until [ -s {code} ]; do sleep 0.02; done; exit $(cat {code})"),
    );
    // A batch job could not be changed in any case.
    edit(&cluster, &file, "tasks = 4", "tasks = 4\nkind = 'service'");
    cluster.heddle(["submit", &file]).ok();
    let pids = cluster.pids("search");
    cluster.write("code0", "3");
    cluster.status_when("search", |status| status["counts"]["failed"] == 1);

    edit(&cluster, &file, "tasks = 4", "tasks = 5");
    for command in [
        &["apply", &file][..],
        &["scale", "search", "5"],
        &["restart", "search"],
        &["move", "search", "--task", "1", "--to", "any"],
    ] {
        cluster.heddle(command).fails(1, &["has a custom master"]);
    }

    signal(master(&cluster, "search", 1), Signal::SIGKILL);
    master(&cluster, "search", 2);
    cluster.write("code1", "4");
    let status = cluster.status_when("search", |status| status["counts"]["failed"] == 2);
    assert_eq!([2, 3].map(|task| pid(&status["tasks"][task]["pid"])), pids[2..]);
    cluster.write("code2", "0");
    cluster.heddle(["wait", "search"]).ok();
    assert_eq!(cluster.status("search")["diagnostics"], "task 2 was first");
    assert!(!is_alive(pids[3]));
    let starts = ["n1", "n2"].into_iter().flat_map(|node| audited(&cluster, node, "start"));
    assert_eq!(starts.filter(|start| start["task"].is_number()).count(), 4);

    let log = |flags: &[&str]| cluster.heddle([&["logs", "search", "--master"], flags].concat()).ok();
    assert!(log(&["--previous"]).contains("task 0 exited with code 3"));
    assert!(log(&[]).contains("task 1 exited with code 4"));
}

#[test]
fn a_custom_masters_credential_is_only_on_its_input() {
    let cluster = Cluster::start(1);
    let handed = cluster.path("handed");
    let script = format!("cat > {0}.part && mv {0}.part {0}; exec sleep 999", handed.display());
    cluster.write("own.toml", format!("name = 'own'\ncommand = 'true'\nmaster.command = '{script}'"));
    cluster.heddle(["submit", "own.toml"]).ok();
    let mut input = BytesMut::from(&*eventually("its input", || fs::read(&handed).ok()));
    take_frame::<Bootstrap>(&mut input).unwrap().unwrap();
    let token = take_frame::<Assignment>(&mut input).unwrap().unwrap().token;
    assert!(token.len() > 32);

    let process = format!("/proc/{}", master(&cluster, "own", 1));
    let holds_token = |path: &str| {
        let grep = Outcome::of(Command::new("grep").args(["-rqF", "--devices=skip", "-e", &token, path]));
        assert!(grep.code <= 1, "{}", grep.stderr);
        grep.code == 0
    };
    assert!(holds_token(handed.to_str().unwrap()));
    for place in ["environ", "cmdline", "cwd/"] {
        assert!(!holds_token(&format!("{process}/{place}")), "it is in {place}");
    }
}

#[test]
fn a_custom_master_that_is_missing_or_exits_at_once_fails_its_job() {
    let cluster = Cluster::start(1);
    for (name, keys, words) in [
        (
            "missing",
            "command = ['./absent']",
            "its master could not start: the program `./absent` was not found",
        ),
        ("idle", "command = 'true', attempts = 1", "its master exited with code 0 without ending the job"),
        (
            "broken",
            "command = 'echo out; echo err >&2; exit 3'",
            "failed 5 times; the last exited with code 3",
        ),
    ] {
        cluster.submit(name, &format!("command = 'true'\nmaster = {{ {keys} }}"));
        cluster.heddle(["wait", name]).fails(1, &[words]);
    }
    assert_eq!(cluster.heddle(["logs", "broken", "--master"]).ok(), "out\nerr");
}

#[test]
fn a_new_master_keeps_the_tasks_their_failures_and_the_metrics() {
    let cluster = Cluster::start(2);
    cluster.submit("web", &format!("{SERVICE}\nretry.count = 2"));
    let pids = replace_task(&cluster, "web", 0, &cluster.pids("web"));
    let before = cluster.status_when("web", |status| {
        status["metrics"]["failed-containers"] == 1 && status["metrics"]["job-healthy"] == 1
    });
    signal(master(&cluster, "web", 1), Signal::SIGKILL);
    let after =
        cluster.status_when("web", |status| status["metrics"]["container-from-previous-attempt"] == 3);
    for metric in ["failed-containers", "any-host-requests", "running-containers", "job-healthy"] {
        assert_eq!(after["metrics"][metric], before["metrics"][metric], "{metric}");
    }
    assert_eq!((cluster.pids("web"), &after["master"]["attempt"]), (pids.clone(), &json!(2)));

    // The third failure is one too many, though this master has seen only two.
    signal(replace_task(&cluster, "web", 0, &pids)[0], Signal::SIGKILL);
    cluster.heddle(["wait", "web"]).fails(1, &["task 0", "SIGKILL"]);
    assert_eq!(cluster.status("web")["metrics"]["failed-containers"], 3);
}

#[test]
fn only_masters_that_fail_within_the_window_use_up_the_attempts() {
    let cluster = Cluster::start(1);
    for (job, window) in [("patient", "1ms"), ("strict", "1h")] {
        cluster
            .submit(job, &format!("{SERVICE}\ncpus = 0.1\nmaster = {{ attempts = 2, window = '{window}' }}"));
        cluster.pids(job);
        (1..=2).for_each(|attempt| signal(master(&cluster, job, attempt), Signal::SIGKILL));
    }
    cluster.heddle(["wait", "strict"]).fails(1, &["its master failed 2 times"]);
    master(&cluster, "patient", 3);
    replace_task(&cluster, "patient", 0, &cluster.pids("patient"));
}

#[test]
fn tasks_outlast_a_successor_that_is_slow_to_start() {
    let node_timeout = Duration::from_secs(2);
    let cluster = Cluster::with_flags(1, &["--node-timeout", "2s"], &[]);
    cluster.submit("web", SERVICE);
    let (pids, first) = (cluster.pids("web"), master(&cluster, "web", 1));
    let spare =
        eventually("a spare master", || cluster.masters_on("n1").into_iter().find(|&pid| pid != first));
    signal(spare, Signal::SIGSTOP);
    signal(first, Signal::SIGKILL);
    assert_eq!(master(&cluster, "web", 2), spare);
    // Nothing is to happen, for five heartbeats.
    std::thread::sleep(node_timeout);
    assert_eq!(cluster.pids("web"), pids);

    signal(spare, Signal::SIGCONT);
    let pids = replace_task(&cluster, "web", 1, &pids);
    let status = cluster.status("web");
    assert_eq!([0, 1, 2].map(|task| &status["tasks"][task]["restarts"]), [0, 1, 0]);
    assert_eq!(status["master"]["pid"], spare);
    cluster.heddle(["kill", "web"]).ok();
    assert!(!pids.into_iter().any(is_alive));
    assert_eq!(audited(&cluster, "n1", "start").iter().filter(|start| start["task"].is_number()).count(), 4);
}

#[test]
fn a_master_that_wakes_after_it_was_replaced_ends_cleanly_and_changes_nothing() {
    // The first master goes to the larger node, and its tasks to the other.
    let mut cluster = Cluster::with_flags(1, &["--node-timeout", "3s"], &["--cpus", "16"]);
    cluster.add_node("n2", &["--label", "work=yes"]);
    cluster.submit("web", &format!("{SERVICE}\nlabels = {{ work = 'yes' }}"));
    let (pids, stale) = (cluster.pids("web"), master(&cluster, "web", 1));
    assert_eq!(cluster.status("web")["master"]["node"], "n1");
    signal(stale, Signal::SIGSTOP);
    // An exit that it would act on, were it still in charge.
    signal(pids[0], Signal::SIGKILL);
    signal(cluster.daemon("n1").pid(), Signal::SIGSTOP);
    let successor = master(&cluster, "web", 2);
    let pids = eventually("a replacement", || Some(cluster.pids("web")).filter(|now| now[0] != pids[0]));
    let events = event_kinds(&cluster, "web");

    // Its node is still stopped, so nothing kills it.
    signal(stale, Signal::SIGCONT);
    until("the stale master to end", || !is_alive(stale));
    signal(cluster.daemon("n1").pid(), Signal::SIGCONT);
    let end = eventually("its node to see the end", || audited(&cluster, "n1", "end").pop());
    assert_eq!(end["exit_code"], 0);
    until("n1 to be back", || {
        cluster.node("n1")["state"] == "running" && cluster.node("n1")["connected"] == true
    });
    assert!(cluster.heddle(["logs", "web", "--master", "--previous"]).ok().contains("told to end"));

    assert_eq!((cluster.pids("web"), master(&cluster, "web", 2)), (pids.clone(), successor));
    assert_eq!((event_kinds(&cluster, "web"), audited(&cluster, "n2", "start").len()), (events, 5));
    replace_task(&cluster, "web", 1, &pids);
}

#[test]
fn killing_a_job_ends_its_master_cleanly() {
    let cluster = Cluster::start(1);
    cluster.submit("web", SERVICE);
    let (_, master) = (cluster.pids("web"), master(&cluster, "web", 1));
    cluster.heddle(["kill", "web"]).ok();
    assert!(!is_alive(master));
    assert_eq!(event_kinds(&cluster, "web"), ["submitted", "master_started", "ended"]);
    let end = eventually("its end", || {
        audited(&cluster, "n1", "end").into_iter().find(|end| end["task"].is_null())
    });
    assert_eq!(end["exit_code"], 0);
    assert!(cluster.heddle(["logs", "web", "--master"]).ok().contains("told to end"));
}
