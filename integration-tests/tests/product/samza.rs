//! Samza's `.properties` files run, as docs/samza.md says.

use std::{
    collections::BTreeMap,
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    process::Command,
};

use integration_tests::{Cluster, Outcome, eventually, signal};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::pid;

const JOB: &str =
    "job.name=counter\nyarn.package.path=counter.tar.gz\ntask.execute=bin/run.sh 'one arg' two\n";

/// Writes `job.properties` with these other keys, and a package whose program is this script.
fn write_job(cluster: &Cluster, keys: &str, script: &str) {
    fs::create_dir_all(cluster.path("build/bin")).unwrap();
    let program = cluster.write("build/bin/run.sh", format!("#!/bin/sh\nset -e\n{script}"));
    fs::set_permissions(program, Permissions::from_mode(0o755)).unwrap();
    pack(cluster, "counter.tar.gz", "build");
    cluster.write("job.properties", format!("{JOB}{keys}"));
}

fn pack(cluster: &Cluster, archive: &str, folder: &str) {
    Outcome::of(Command::new("tar").args(["-czf", archive, "-C", folder, "."]).current_dir(cluster.path("")))
        .ok();
}

#[test]
fn a_task_gets_samzas_environment_config_and_resources_and_is_done_at_exit_0() {
    let cluster = Cluster::start(1);
    fs::create_dir(cluster.path("tables")).unwrap();
    cluster.write("tables/rates", "1.5");
    pack(&cluster, "tables.tgz", "tables");
    cluster.write("words.txt", "warp");
    let keys = r#"
job.id = 7
yarn.container.count : 2
task.opts=-Dlog=$SAMZA_LOG_DIR/gc \
    -Dsay="`hi`"
task.java.home=/opt/java
yarn.resources.words.path=words.txt
yarn.resources.tables.path=tables.tgz
yarn.resources.tables.local.name=lookup
yarn.resources.tables.local.type=archive
app.greeting=grüß dich
"#;
    let script = r#"env
echo "folder=$PWD"; echo "arguments=$#:$1:$2"; echo "resources=$(cat words lookup/rates)"
touch "$SAMZA_LOG_DIR/gc"
cat "$SAMZA_CONFIG_FILE" >&2
"#;
    write_job(&cluster, keys, script);
    cluster.heddle(["submit", "job.properties", "--wait"]).ok();

    let status = cluster.status("counter_7");
    assert_eq!((&status["state"], &status["counts"]["succeeded"]), (&json!("succeeded"), &json!(2)));
    assert_eq!(status["metrics"]["container-memory-mb"], 1024);
    assert_eq!(status["metrics"]["container-cpu-cores"].as_f64(), Some(1.0));
    let output = cluster.heddle(["logs", "counter_7", "--task", "1"]).ok();
    let seen: BTreeMap<_, _> = output.lines().filter_map(|line| line.split_once('=')).collect();
    let folder = seen["folder"];
    for (name, value) in [
        ("SAMZA_CONTAINER_ID", "1"),
        ("EXECUTION_ENV_CONTAINER_ID", seen["HEDDLE_CONTAINER_ID"]),
        ("SAMZA_CONFIG_FILE", &format!("{folder}/__config.properties")),
        ("SAMZA_COORDINATOR_URL", &format!("file://{folder}/__config.properties")),
        ("SAMZA_LOG_DIR", &format!("{folder}/logs")),
        ("JAVA_OPTS", &format!("-Dlog={folder}/logs/gc -Dsay=\"`hi`\"")),
        ("JAVA_HOME", "/opt/java"),
        ("ADDITIONAL_CLASSPATH_DIR", ""),
        ("arguments", "2:one arg:two"),
        ("resources", "warp1.5"),
    ] {
        assert_eq!(seen.get(name), Some(&value), "{name}");
    }
    assert!(!seen.contains_key("HEDDLE_STATE_DIR"));
    let config = cluster.heddle(["logs", "counter_7", "--task", "1", "--stderr"]).ok().to_lowercase();
    for line in ["job.id=7", "yarn.container.count=2", r"app.greeting=gr\u00fc\u00df dich"] {
        assert!(config.lines().any(|written| written == line), "{line} is not in {config}");
    }
}

#[test]
fn by_default_the_ninth_failure_fails_the_job() {
    let cluster = Cluster::start(1);
    write_job(&cluster, "", "echo run; exit 3");
    cluster.heddle(["submit", "job.properties", "--wait"]).fails(1, &["exited with code 3"]);
    assert_eq!(cluster.heddle(["logs", "counter_1"]).ok().lines().count(), 9);
}

#[test]
fn with_host_affinity_a_task_finds_its_store_again_and_a_standby_has_its_own() {
    let cluster = Cluster::start(3);
    let script = r#"echo $SAMZA_CONTAINER_ID >> "$HEDDLE_STATE_DIR/runs"; xargs < "$HEDDLE_STATE_DIR/runs"; exec sleep 999"#;
    let affinity = "job.container.count=2\njob.host-affinity.enabled=true\n";
    write_job(&cluster, affinity, script);
    let await_store = |task: &str, runs: &str| {
        eventually(&format!("task {task} to find `{runs}`"), || {
            let log = cluster.heddle(["logs", "counter_1", "--task", task]);
            (log.stdout.trim_ascii() == runs.as_bytes()).then_some(())
        });
    };
    cluster.heddle(["apply", "job.properties", "--wait"]).ok();
    await_store("1", "1");
    let first = cluster.status("counter_1")["tasks"][1].clone();
    signal(pid(&first["pid"]), Signal::SIGKILL);
    await_store("1", "1 1");

    cluster.heddle(["kill", "counter_1"]).ok();
    cluster.write("job.properties", format!("{JOB}{affinity}job.standbytasks.replication.factor=2"));
    cluster.heddle(["apply", "job.properties", "--wait"]).ok();
    await_store("1", "1 1 1");
    await_store("1~1", "1-0");
    let task = &cluster.status("counter_1")["tasks"][1];
    assert_eq!(task["node"], first["node"]);
    assert_ne!(task["standby_tasks"][0]["node"], first["node"]);
}

#[test]
fn a_file_that_needs_samzas_coordinator_is_checked_but_not_run() {
    let cluster = Cluster::start(0);
    cluster.write("jvm.properties", "job.name=jvm\nyarn.package.path=file://${basedir}/target/dist.tar.gz\n");
    let checked = cluster.heddle(["check", "jvm.properties"]).fails(0, &[]);
    assert!(format!("{}{}", checked.stderr.clone(), checked.ok()).contains("YARN front"));
    for command in ["submit", "apply"] {
        cluster.heddle([command, "jvm.properties"]).fails(2, &["task.execute", "YARN front"]);
    }
    assert_eq!(cluster.heddle(["list", "--all", "--json"]).json(), json!([]));
}
