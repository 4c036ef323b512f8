//! Finished jobs and departed nodes are forgotten, and take with them only what is theirs.

use std::{
    fs::{self, File},
    path::PathBuf,
    time::{Duration, SystemTime},
};

use integration_tests::{Cluster, is_alive, until};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::AWAIT_GO;

fn listed(cluster: &Cluster) -> Vec<String> {
    let jobs = cluster.heddle(["list", "--all", "--json"]).json();
    jobs.as_array().unwrap().iter().map(|job| job["id"].as_str().unwrap().to_owned()).collect()
}

fn files_in(cluster: &Cluster, folder: &str) -> Vec<PathBuf> {
    fs::read_dir(cluster.path(folder)).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// What the admin's packages hold.
fn packages(cluster: &Cluster) -> Vec<String> {
    let mut contents =
        Vec::from_iter(files_in(cluster, "rm/packages/admin").iter().flat_map(fs::read_to_string));
    contents.sort();
    contents
}

fn age_packages(cluster: &Cluster) {
    for package in files_in(cluster, "rm/packages/admin") {
        File::open(package).unwrap().set_modified(SystemTime::now() - Duration::from_hours(48)).unwrap();
    }
}

/// Starts a job that ships a file, whose content is its name.
fn run_with_file(cluster: &Cluster, file: &str, script: &str) -> String {
    cluster.write(file, file);
    cluster.heddle(["run", "--detach", "--file", file, "--", "sh", "-c", script]).ok()
}

#[test]
fn no_finished_task_runs_again_whatever_restarts_and_when_its_history_expires() {
    let mut cluster = Cluster::with_flags(1, &["--node-timeout", "60s"], &[]);
    let gates = "case $HEDDLE_TASK in 99) gate=last;; [5-9]?) gate=half;; *) gate=.;; esac";
    let script = format!("{gates}; until [ -e $gate ]; do sleep 0.02; done; echo $HEDDLE_TASK >> runs");
    cluster.write("job.toml", format!("name = 'once'\nworkdir = '.'\ntasks = 100\ncommand = '{script}'"));
    let submit = ["submit", "job.toml", "--key", "once"];
    let job = cluster.heddle(submit).ok();
    let kill_daemons =
        |cluster: &mut Cluster| ["n1", "rm"].map(|daemon| cluster.restart_daemon(daemon, Signal::SIGKILL));

    for (done, gate) in [(50, "half"), (99, "last")] {
        // Not until they are reported, so that some exits may be on their way.
        until("progress", || cluster.lines("runs").len() >= done);
        cluster.replace_master(&job);
        kill_daemons(&mut cluster);
        cluster.write(gate, "");
    }
    cluster.heddle(["wait", &job]).ok();
    kill_daemons(&mut cluster);
    assert_eq!(cluster.status(&job)["counts"]["succeeded"], 100);

    cluster.daemon_command("rm").args(["--keep-jobs-for", "1ms"]);
    cluster.restart_daemon("rm", Signal::SIGKILL);
    until("the job to be forgotten", || listed(&cluster).is_empty());
    kill_daemons(&mut cluster);
    assert_eq!(cluster.heddle([&submit[..], &["--wait"]].concat()).ok(), job);
    // It needs the whole node, so nothing of the first job is left there by its end.
    cluster.write("after.toml", "name = 'after'\ncpus = 4\ncommand = 'true'");
    assert_eq!(cluster.heddle(["submit", "after.toml", "--wait"]).ok(), "j2");

    let mut runs = Vec::from_iter(cluster.lines("runs").iter().map(|line| line.parse::<u32>().unwrap()));
    runs.sort_unstable();
    assert_eq!(runs, Vec::from_iter(0..100));
}

#[test]
fn a_repeated_submit_learns_how_its_job_ended_after_others_have_pushed_it_out() {
    let mut cluster = Cluster::with_flags(1, &["--keep-jobs", "1"], &[]);
    cluster.write("job.toml", "name = 'bad'\nworkdir = '.'\ncommand = 'echo ran >> runs; exit 3'");
    let submit = ["submit", "job.toml", "--key", "k", "--wait"];
    cluster.heddle(submit).fails(1, &["exited with code 3"]);
    (0..2).for_each(|_| drop(cluster.heddle(["run", "true"]).ok()));
    cluster.restart_daemon("rm", Signal::SIGKILL);
    cluster.heddle(["status", "j1"]).fails(1, &["there is no job"]);
    assert_eq!(cluster.heddle(submit).fails(1, &["bad (j1) failed", "forgotten"]).stdout, b"j1\n");
    assert_eq!(cluster.lines("runs"), ["ran"]);
}

#[test]
fn a_purge_leaves_active_jobs_state_and_other_users_jobs() {
    let mut cluster = Cluster::start(1);
    cluster.write("ada.toml", cluster.heddle(["token", "create", "--user", "ada"]).bytes());
    let as_ada = |line: &str| cluster.heddle(["--config", "ada.toml"].into_iter().chain(line.split(' ')));
    let count = ["run", "--name", "count", "--set", "stateful=true", "--", "sh", "-c"];
    let count = [&count[..], &["cd $HEDDLE_STATE_DIR; echo >> runs; wc -l < runs"]].concat();
    assert_eq!(cluster.heddle(&count).ok(), "1");
    cluster.submit("active", &format!("command = '{AWAIT_GO}'"));
    for _ in 0..2 {
        let job = as_ada("run --detach sleep 999").ok();
        as_ada(&format!("kill {job}")).ok();
    }

    cluster.heddle(["purge"]).fails(2, &["--all", "--older-than"]);
    cluster.heddle(["purge", "count", "active"]).fails(1, &["j2 is still active"]);
    cluster.heddle(["purge", "count", "j9"]).fails(1, &["there is no job `j9`"]);
    cluster.heddle([&["purge"][..], &["unknown"; 10_001]].concat()).fails(1, &["at most 10000 jobs"]);
    as_ada("purge j3 j1").fails(1, &["belongs to admin"]);
    as_ada("purge --all --all-users").fails(1, &["only an admin"]);
    assert_eq!(cluster.heddle(["purge", "--older-than", "1h", "--all-users"]).ok(), "purged 0 jobs");
    assert_eq!(as_ada("purge j3").ok(), "purged 1 job");
    assert_eq!(cluster.heddle(["purge", "--all", "--json"]).json(), json!(["j1"]));
    assert_eq!(cluster.heddle(["purge", "--all", "--all-users", "--json"]).json(), json!(["j4"]));

    cluster.restart_daemon("rm", Signal::SIGKILL);
    assert_eq!(listed(&cluster), ["j2"]);
    assert_eq!(cluster.events("submitted").len(), 1);
    assert_eq!(cluster.heddle(&count).ok(), "2");
}

#[test]
fn a_package_goes_with_the_last_job_that_needs_it() {
    let mut cluster = Cluster::start(1);
    let [own, shared, _, old] =
        ["own", "shared", "shared", "old"].map(|file| run_with_file(&cluster, file, "true"));
    run_with_file(&cluster, "active", "sleep 999");
    (1..=4).for_each(|job| drop(cluster.heddle(["wait", &format!("j{job}")]).ok()));
    age_packages(&cluster);
    let new = run_with_file(&cluster, "new", "true");
    cluster.heddle(["wait", &new]).ok();

    // A job that is on its way may be about to name the new one.
    cluster.heddle(["purge", &own, &shared, &new]).ok();
    assert_eq!(packages(&cluster), ["active", "new", "old", "shared"]);

    cluster.daemon_command("rm").args(["--keep-packages", "1ms"]);
    cluster.restart_daemon("rm", Signal::SIGKILL);
    until("the sweep at the start", || packages(&cluster) == ["active", "new"]);
    cluster.heddle(["rerun", &old]).fails(1, &["submit it again from its files"]);
}

#[test]
fn a_drained_nodes_logs_outlast_its_being_forgotten_and_go_with_their_job() {
    let mut cluster = Cluster::with_flags(1, &["--node-timeout", "3s"], &[]);
    cluster.heddle(["run", "echo", "kept"]).ok();
    cluster.heddle(["forget", "n1"]).fails(1, &["it is in service", "heddle drain n1"]);
    cluster.heddle(["drain", "n1", "--wait"]).ok();
    cluster.heddle(["forget", "n1"]).fails(1, &["stop its node manager"]);
    cluster.stop_daemon("n1", Signal::SIGKILL);
    cluster.event("node_gone");
    assert_eq!(cluster.heddle(["forget", "n1"]).ok(), "n1 forgotten");

    cluster.restart_daemon("rm", Signal::SIGKILL);
    assert_eq!(cluster.heddle(["nodes", "--json"]).json(), json!([]));
    assert_eq!(cluster.heddle(["logs", "j1", "--task", "0"]).ok(), "kept");
    assert!(!files_in(&cluster, "rm/log-archive").is_empty());
    cluster.heddle(["purge", "j1"]).ok();
    until("the archive to be empty", || files_in(&cluster, "rm/log-archive").is_empty());

    cluster.start_daemon("n1");
    assert_eq!(cluster.heddle(["run", "echo", "back"]).ok(), "back");
}

#[test]
fn a_lost_node_that_was_forgotten_has_its_old_tasks_killed_when_it_returns() {
    let mut cluster = Cluster::with_flags(1, &["--node-timeout", "3s"], &[]);
    cluster.submit("web", "kind = 'service'\ncommand = ['sleep', '999']");
    let old = cluster.pids("web")[0];
    cluster.add_node("n2", &[]);
    cluster.signal_daemon("n1", Signal::SIGSTOP);
    cluster.status_when("web", |status| {
        status["tasks"][0]["node"] == "n2" && status["tasks"][0]["pid"].is_number()
    });
    let new = cluster.pids("web");
    cluster.heddle(["forget", "n1"]).ok();
    assert!(cluster.node("n1").is_null() && is_alive(old));

    cluster.signal_daemon("n1", Signal::SIGCONT);
    cluster.until_node_is("n1", "running");
    until("the old copy to die", || !is_alive(old));
    assert_eq!(cluster.pids("web"), new);
}
