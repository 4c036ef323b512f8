//! A job's lists of who may view and modify it.

use integration_tests::{Cluster, Outcome, until};
use nix::sys::signal::Signal;

use super::run_as;

fn apply(cluster: &Cluster, version: u32, lists: &str) -> String {
    let job = format!(
        "name = 'web'\nkind = 'service'\ncommand = 'echo v{version}; exec sleep 999'\nmin_uptime = '0s'"
    );
    cluster.write("web.toml", format!("{job}\n[access]\n{lists}"));
    let applied = cluster.heddle(["apply", "web.toml", "--wait"]);
    assert_eq!(applied.code, 0, "{}", applied.stderr);
    applied.stderr
}

fn rights(cluster: &Cluster, file: &str) -> [bool; 2] {
    let listed = &run_as(cluster, file, &["list", "--json"]).json()[0];
    ["may_view", "may_modify"].map(|key| listed[key].as_bool().unwrap())
}

#[test]
fn a_change_of_the_lists_restarts_nothing_ends_open_streams_and_is_not_rolled_back() {
    let mut cluster = Cluster::start(1);
    ["ada", "bob", "cyd"].into_iter().for_each(|user| cluster.add_user(user, user, &[]));
    cluster.add_user("bob-reads", "bob", &["--role", "read-only"]);
    apply(&cluster, 1, "view = ['ada']\nmodify = ['bob']");
    apply(&cluster, 2, "view = ['ada']\nmodify = ['bob']");
    assert_eq!(
        ["ada", "bob", "bob-reads", "cyd"].map(|file| rights(&cluster, file)),
        [[true, false], [true, true], [true, false], [false, false]]
    );
    let task = cluster.pids("web");
    let followers = ["logs", "events"].map(|command| {
        let run = cluster.background(["--config", "ada", command, "admin/web", "--follow"]);
        until("a follower to begin", || !run.stdout().is_empty());
        run
    });
    assert!(apply(&cluster, 2, "modify = ['bob']").contains("changed who has access"));
    for run in followers {
        run.finish().fails(1, &["job j1 belongs to admin"]);
    }
    assert!(apply(&cluster, 2, "modify = ['bob', 'bob']").contains("unchanged"));
    cluster.restart_daemon("rm", Signal::SIGKILL);
    assert_eq!((cluster.pids("web"), &cluster.status("web")["version"]), (task, &2.into()));

    run_as(&cluster, "bob", &["rollback", "admin/web", "--wait"]).ok();
    assert_eq!(rights(&cluster, "ada"), [false, false]);
    apply(&cluster, 3, "view = '*'");
    cluster.heddle(["rollback", "web", "--wait"]).ok();
    assert_eq!(["bob", "cyd"].map(|file| rights(&cluster, file)), [[true, false]; 2]);
}

#[test]
fn a_batch_job_is_shared_from_the_command_line() {
    let cluster = Cluster::start(1);
    cluster.add_user("ada", "ada", &[]);
    cluster.heddle(["run", "--set", "access.view=ada", "echo", "shared"]).ok();
    assert_eq!(run_as(&cluster, "ada", &["logs", "j1", "--task", "0"]).ok(), "shared");
}

#[test]
fn only_its_owner_is_shown_the_values_in_a_jobs_environment() {
    let cluster = Cluster::start(0);
    ["ada", "bob"].into_iter().for_each(|user| cluster.add_user(user, user, &[]));
    let mut run = cluster.command("heddle");
    run.args(["--config", "ada", "run", "-d", "--name", "job", "--set", "access.view=*", "true"]);
    Outcome::of(run.env("CLOUD_KEY", "sesame")).ok();
    let shown = ["ada", "bob", "rm/admin.toml"].map(|file| {
        run_as(&cluster, file, &["inspect", "ada/job", "--json"]).json()["env"]["CLOUD_KEY"].take()
    });
    assert_eq!(shown, ["sesame", "(hidden)", "(hidden)"]);
}
