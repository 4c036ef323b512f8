//! What the tests of services share: applying a file, and reading what came of it.

use std::fs;

use integration_tests::{Cluster, Outcome, Run};
use serde_json::Value;

/// Starts to apply a file with this name and these other lines, and to wait for the result.
pub fn start_apply(cluster: &Cluster, name: &str, lines: &str) -> Run {
    cluster.background(["apply", &job_file(cluster, name, lines), "--wait"])
}

#[track_caller]
pub fn apply(cluster: &Cluster, name: &str, lines: &str) -> Outcome {
    start_apply(cluster, name, lines).finish()
}

/// Wherever its tasks run, they find the scratch folder in `$SCRATCH`.
pub fn job_file(cluster: &Cluster, name: &str, lines: &str) -> String {
    let file = format!("{name}.toml");
    cluster.write(&file, format!("name = '{name}'\nenv.SCRATCH = {:?}\n{lines}", cluster.path("")));
    file
}

/// One key of each item of a list.
pub fn column(items: &Value, key: &str) -> Vec<Value> {
    items.as_array().unwrap().iter().map(|item| item[key].clone()).collect()
}

/// One key of each of a job's tasks.
#[track_caller]
pub fn of_tasks(cluster: &Cluster, job: &str, key: &str) -> Vec<Value> {
    column(&cluster.status(job)["tasks"], key)
}

/// Waits until a job's diagnostics hold these words, and gives its status.
#[track_caller]
pub fn diagnosed(cluster: &Cluster, job: &str, words: &str) -> Value {
    cluster.status_when(job, |status| status["diagnostics"].as_str().unwrap().contains(words))
}

pub fn remove(cluster: &Cluster, name: &str) {
    fs::remove_file(cluster.path(name)).unwrap();
}

/// Runs a command line, whose words have no spaces, as a user who is not an admin.
#[track_caller]
pub fn as_ada(cluster: &Cluster, line: &str) -> Outcome {
    cluster.write("ada", cluster.heddle(["token", "create", "--user", "ada"]).bytes());
    cluster.heddle(["--config", "ada"].into_iter().chain(line.split(' ')))
}
