//! A built-in master's process serves one user's jobs, one after another.

use std::{fs, ops::RangeFrom};

use integration_tests::{Cluster, as_root, eventually, is_alive, signal, until};
use nix::sys::signal::Signal;

use crate::pid;

const ADMIN: &str = "rm/admin.toml";

struct Jobs {
    cluster: Cluster,
    numbers: RangeFrom<u32>,
}

struct Job {
    name: String,
    master: i32,
}

impl Jobs {
    fn new() -> Self {
        Self { cluster: Cluster::start(1), numbers: 0.. }
    }

    /// Starts one that runs until it is told to end.
    fn start(&mut self, credentials: &str) -> Job {
        let name = format!("job{}", self.numbers.next().unwrap());
        let script = format!("until [ -e {name} ]; do sleep 0.02; done");
        let run = ["--config", credentials, "run", "-d", "--name", &name, "sh", "-c", &script];
        let id = self.cluster.heddle(run).ok().trim().to_owned();
        let status = self.cluster.status_when(&id, |status| status["counts"]["running"] == 1);
        assert_eq!(status["master"]["attempt"], 1);
        Job { name, master: pid(&status["master"]["pid"]) }
    }

    fn run(&mut self, credentials: &str) -> Job {
        let job = self.start(credentials);
        self.cluster.write(&job.name, "");
        self.cluster.heddle(["--config", credentials, "wait", &job.name]).ok();
        job
    }

    /// A job, and the next, which has its master and still runs. A slow machine may need several tries.
    fn pair(&mut self) -> (Job, Job) {
        eventually("a master to be used again", || {
            Some((self.run(ADMIN), self.start(ADMIN))).filter(|(first, next)| first.master == next.master)
        })
    }
}

#[test]
fn each_job_of_a_master_has_its_own_log_and_a_kill_ends_the_process() {
    let mut jobs = Jobs::new();
    let (first, next) = jobs.pair();
    let first_log = || jobs.cluster.heddle(["logs", &first.name, "--master"]).ok();
    let before = first_log();
    jobs.cluster.heddle(["kill", &next.name]).ok();
    until("the master to end", || !is_alive(next.master));
    assert!(jobs.cluster.heddle(["logs", &next.name, "--master"]).ok().contains("told to end"));
    assert_eq!(first_log(), before);
}

#[test]
fn another_user_is_never_given_it() {
    if !as_root() {
        return;
    }
    let mut jobs = Jobs::new();
    // Not even one with the same account.
    ["ada", "bob"].into_iter().for_each(|user| jobs.cluster.add_user(user, user, &["--account", "nobody"]));
    eventually("a master that waits while another user's job starts", || {
        let (hers, his) = (jobs.run("ada"), jobs.start("bob"));
        assert_ne!(hers.master, his.master);
        is_alive(hers.master).then_some(())
    });
}

#[test]
fn one_that_is_not_needed_goes() {
    let mut jobs = Jobs::new();
    let job = jobs.run(ADMIN);
    until("the master to go", || fs::metadata(format!("/proc/{}", job.master)).is_err());
    assert_eq!(jobs.cluster.masters_on("n1").len(), 1);
}

#[test]
fn one_that_is_used_again_outlives_its_node_manager_and_keeper_like_any_other() {
    let mut jobs = Jobs::new();
    let (_, job) = jobs.pair();
    jobs.cluster.restart_daemon("n1", Signal::SIGKILL);
    let keeper = jobs.cluster.keeper("n1").unwrap();
    signal(keeper, Signal::SIGKILL);
    until("another keeper", || jobs.cluster.keeper("n1").is_some_and(|next| next != keeper));
    assert!(is_alive(job.master));
    jobs.cluster.heddle(["kill", &job.name]).ok();
    until("the master to end", || !is_alive(job.master));
    assert_eq!(jobs.cluster.status(&job.name)["master"]["attempt"], 1);
    jobs.run(ADMIN);
}
