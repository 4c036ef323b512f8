//! Disks that fill up or fail, and stores that are damaged.

mod damage;
mod disks;
mod kills;

use integration_tests::Cluster;

/// A service whose tasks show, by their pids, that they were never restarted.
const SERVICE: &str = "kind = 'service'\ntasks = 2\ncommand = ['sleep', '999']";

/// The names of all jobs, in order.
fn job_names(cluster: &Cluster) -> Vec<String> {
    let jobs = cluster.heddle(["list", "--all", "--json"]).json();
    let names = jobs.as_array().unwrap().iter().map(|job| job["name"].as_str().unwrap().to_owned());
    let mut names = Vec::from_iter(names);
    names.sort();
    names
}
