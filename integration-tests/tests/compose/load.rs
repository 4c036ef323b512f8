//! Work for a cluster to do meanwhile, and the promises that it is held to.

use std::{
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    thread,
};

use integration_tests::{Cluster, Stint, until};

/// A service of each kind that a fault treats differently. The last two run only under a lease.
const SERVICES: [(&str, &str); 4] = [
    ("plain", ""),
    ("rooted", "stateful = true"),
    ("roaming", "stateful = true\naffinity_wait = '0s'"),
    ("mirrored", "stateful = true\nstandbys = 1"),
];

/// The first runs of a writer of each kind. All but the standby are on `node-1`.
pub struct Services<'a> {
    cluster: &'a Cluster,
    pub plain: Stint,
    pub rooted: Stint,
    pub roaming: Stint,
    pub mirrored: Stint,
    pub standby: Stint,
}

impl<'a> Services<'a> {
    pub fn start(cluster: &'a Cluster) -> Self {
        // A node without cgroups thaws a task with SIGCONT, so each can tell that it has been frozen.
        cluster.write("notice-thaws.sh", "trap 'echo $HEDDLE_JOB_NAME >> thaws' CONT");
        let common = "cpus = 0.1\nmemory = '32MiB'\nmin_uptime = '0s'\nenv.BASH_ENV = 'notice-thaws.sh'";
        for (name, lines) in SERVICES {
            cluster.submit_writers(name, &format!("{common}\n{lines}"));
        }
        let [plain, rooted, roaming, mirrored] = SERVICES.map(|(name, _)| {
            let first = cluster.stint(name, 0, 0);
            if first.node == "node-1" {
                return first;
            }
            cluster.heddle(["move", name, "--to", "node-1", "--wait"]).ok();
            cluster.stint_after(&first)
        });
        until("the standby to be elsewhere", || cluster.stint("mirrored", 0, 1).node != "node-1");
        let standby = cluster.stint("mirrored", 0, 1);
        cluster.status_when("mirrored", |status| status["tasks"][0]["standbys"][0] == *standby.node);
        Self { cluster, plain, rooted, roaming, mirrored, standby }
    }

    /// The jobs whose tasks have been frozen and thawed.
    pub fn thawed(&self) -> Vec<String> {
        self.cluster.lines("thaws")
    }

    /// Each is still in its first run, and is writing.
    #[track_caller]
    pub fn assert_running_on(&self) {
        for first in [&self.plain, &self.rooted, &self.roaming, &self.mirrored, &self.standby] {
            let latest = self.cluster.stint(&first.job, first.index, first.copy);
            assert_eq!(latest.epoch, first.epoch, "{first:?} was replaced by {latest:?}");
            self.cluster.assert_writing(first);
        }
        assert_eq!(self.cluster.events("node_lost"), [""; 0]);
    }

    /// Nor has any been frozen.
    #[track_caller]
    pub fn assert_undisturbed(&self) {
        self.assert_running_on();
        assert_eq!(self.thawed(), [""; 0], "these were frozen");
    }

    /// No stateful task has run twice at once, or lost a write.
    #[track_caller]
    pub fn assert_orderly(&self) {
        SERVICES[1..].iter().for_each(|(name, _)| self.cluster.assert_orderly(name));
    }

    /// Waits for a lease to have ended, if it is going to: for as long as a writer takes to write for the
    /// whole of the default node timeout.
    #[track_caller]
    pub fn outlast_lease(&self) {
        let written = || *self.cluster.refresh(&self.rooted).counts.end();
        let enough = written() + 8 * 50;
        until("a lease's length of writes", || written() > enough);
    }
}

/// A client that submits one job after another. Each ships a file of its own, and its task appends that to
/// the file `runs`.
pub struct Submits<'a> {
    cluster: &'a Cluster,
    acknowledged: AtomicUsize,
    is_over: AtomicBool,
}

impl Submits<'_> {
    /// Every submit must succeed whatever `faults` does, and make one job, whose task runs exactly once.
    pub fn during(cluster: &Cluster, faults: impl FnOnce(&Submits<'_>)) {
        let submits = Submits { cluster, acknowledged: 0.into(), is_over: false.into() };
        let ids = thread::scope(|scope| {
            let client = scope.spawn(|| submits.run());
            let ending = Ending(&submits.is_over);
            submits.until_more_have_run();
            faults(&submits);
            submits.until_more_have_run();
            drop(ending);
            client.join().unwrap()
        });

        let mut jobs = Vec::new();
        until("every job to end", || {
            jobs.clone_from(cluster.heddle(["list", "--all", "--json"]).json().as_array().unwrap());
            jobs.retain(|job| job["name"].as_str().unwrap().starts_with("once-"));
            jobs.iter().all(|job| job["state"] != "pending" && job["state"] != "running")
        });
        jobs.iter().for_each(|job| assert_eq!(job["state"], "succeeded", "{job}"));
        assert_eq!(
            sorted(jobs.iter().map(|job| job["id"].as_str().unwrap().to_owned())),
            sorted(ids.clone())
        );
        assert_eq!(sorted(cluster.lines("runs")), sorted((0..ids.len()).map(name)));
    }

    /// Waits for jobs that have yet to be submitted to run.
    #[track_caller]
    pub fn until_more_have_run(&self) {
        let later = name(self.acknowledged.load(Relaxed) + 3);
        until(&format!("{later} to run"), || self.cluster.lines("runs").contains(&later));
    }

    fn run(&self) -> Vec<String> {
        let names = (0..).map(name).take_while(|_| !self.is_over.load(Relaxed));
        names
            .map(|name| self.submit(&name))
            .inspect(|_| _ = self.acknowledged.fetch_add(1, Relaxed))
            .collect()
    }

    fn submit(&self, name: &str) -> String {
        // No faster than they run, or a backlog would hide for how long nothing did.
        let backlog = || self.acknowledged.load(Relaxed).saturating_sub(self.cluster.lines("runs").len());
        until("jobs to run", || backlog() < 5 || self.is_over.load(Relaxed));
        self.cluster.write(name, format!("{name}\n"));
        // It lasts long enough for some to be running at any moment.
        let script = format!("cat {name} >> {}; sleep 1", self.cluster.path("runs").display());
        let flags = ["run", "--detach", "--name", name, "--cpus", "0.5", "--file", name];
        self.cluster.heddle(flags.into_iter().chain(["--", "sh", "-c", &script])).ok()
    }
}

/// Stops the client even if the test fails.
struct Ending<'a>(&'a AtomicBool);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

fn name(number: usize) -> String {
    format!("once-{number}")
}

fn sorted(items: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut items = Vec::from_iter(items);
    items.sort();
    items
}
