//! `spark-submit --master yarn`.

use std::{fs, path::Path, process::Command};

use integration_tests::{Outcome, Run, blocks_in, programs, scratch, signal, with_etcd};
use nix::sys::signal::Signal;

use crate::rig::{QUICK_JVM, Rig, finish, java_home, package, source, while_running};

const TWO_EXECUTORS: &str = "spark.executor.instances=2";
const FIND_GPUS: &str = r#"#!/bin/sh
printf '{"name": "gpu", "addresses": ["%s"]}' "${CUDA_VISIBLE_DEVICES:?}""#;

/// What makes it small and quick, and keeps it on loopback. None of it is needed to run on Heddle.
fn write_defaults(folder: &Path) {
    let python = programs("frameworks/bin/python");
    let defaults = format!(
        "spark.pyspark.python {}
        spark.driver.memory 512m
        spark.executor.memory 512m
        spark.driver.extraJavaOptions {QUICK_JVM}
        spark.executor.extraJavaOptions {QUICK_JVM}
        spark.yarn.am.extraJavaOptions {QUICK_JVM}
        spark.yarn.appMasterEnv.SPARK_LOCAL_IP 127.0.0.1
        spark.executorEnv.SPARK_LOCAL_IP 127.0.0.1
        spark.yarn.scheduler.heartbeat.interval-ms 500ms
        spark.shuffle.io.maxRetries 0
        spark.locality.wait 0s",
        python.display()
    );
    fs::write(folder.join("spark-defaults.conf"), defaults).unwrap();
}

/// Starts `sums.py`, and gives its job.
fn submit(rig: &Rig, mode: &str, settings: &[&str]) -> (Run, String) {
    write_defaults(&rig.cluster.path(""));
    let mut command = rig.client("spark-submit");
    command.env("SPARK_LOCAL_IP", "127.0.0.1").env("SPARK_SUBMIT_OPTS", QUICK_JVM);
    command.args(["--master", "yarn", "--deploy-mode", mode, "--properties-file", "spark-defaults.conf"]);
    command.arg("--conf").arg(format!("spark.local.dir={}", rig.cluster.path("").display()));
    command.args(settings.iter().flat_map(|setting| ["--conf", setting]));
    let mut spark = Run::start(command.arg(source("sums.py")).arg(rig.cluster.path("gates")));
    let job = rig.job(&mut spark);
    (spark, job)
}

/// Without this, Spark zips its jars and ships them.
fn installed_jars() -> String {
    format!("spark.yarn.jars=local:{}/*", package("pyspark/jars").display())
}

/// Spark admits only requests that come from where the site file says that the proxy is.
#[track_caller]
fn assert_has_web_ui(rig: &Rig, job: &str) {
    assert_eq!(rig.web_ui(job, "/api/v1/applications")[0]["name"], "sums");
}

#[track_caller]
fn assert_succeeded(rig: &Rig, job: &str, attempts: u32, output: &str) {
    let sums = Vec::from_iter((0..7).map(|rest| (rest, (rest..100_000_u64).step_by(7).sum::<u64>())));
    for time in ["first", "second"] {
        assert!(output.contains(&format!("{time} {sums:?}\n")), "no right {time} answer in: {output}");
    }
    rig.cluster.heddle(["wait", job]).ok();
    rig.until_tidy(".sparkStaging");
    assert_eq!(rig.cluster.status(job)["master"]["attempt"], attempts);
}

#[test]
fn cluster_mode_ships_its_jars_gets_gpus_and_rides_out_a_restart_of_the_resource_manager() {
    let mut rig = Rig::start();
    // An executor whose script finds no GPU does not start.
    let script =
        format!("spark.executor.resource.gpu.discoveryScript={}", rig.cluster.path("gpus.sh").display());
    rig.cluster.write("gpus.sh", FIND_GPUS);
    Outcome::of(Command::new("chmod").arg("755").arg(rig.cluster.path("gpus.sh"))).ok();
    let settings = [TWO_EXECUTORS, "spark.executor.resource.gpu.amount=1", &script];
    let (mut spark, job) = submit(&rig, "cluster", &settings);
    rig.until_held(&mut spark, 2);
    rig.assert_token_stayed_home();
    assert_has_web_ui(&rig, &job);

    let pids = |rig: &Rig| Vec::from_iter(rig.containers(&job).iter().map(|task| task["pid"].as_i64()));
    let before = pids(&rig);
    rig.cluster.restart_daemon("rm", Signal::SIGKILL);
    while_running(&mut spark, "the same executors", || (pids(&rig) == before).then_some(()));
    rig.kill_container(&job);
    rig.until_held(&mut spark, 3);

    ["go", "again"].into_iter().for_each(|gate| rig.open_gate(gate));
    let submitter = finish(spark).fails(0, &["final status: SUCCEEDED"]);
    assert!(submitter.stdout.is_empty());
    assert_succeeded(&rig, &job, 1, &rig.logs(&job, &["--master"]));
}

#[test]
fn client_mode_replaces_a_killed_executor_before_and_after_a_restart_of_the_resource_manager() {
    let mut rig = Rig::start();
    let (mut spark, job) = submit(&rig, "client", &[TWO_EXECUTORS, &installed_jars()]);
    rig.until_held(&mut spark, 2);
    rig.assert_token_stayed_home();
    assert_has_web_ui(&rig, &job);

    rig.kill_container(&job);
    rig.until_held(&mut spark, 3);
    assert!(spark.stderr().contains("Exit status: 137"), "{}", spark.stderr());

    // This one ends while nobody is there to be told.
    let victim = rig.containers(&job)[0]["pid"].as_i64().unwrap() as i32;
    rig.cluster.stop_daemon("rm", Signal::SIGKILL);
    signal(victim, Signal::SIGKILL);
    rig.cluster.start_daemon("rm");
    rig.until_held(&mut spark, 4);

    ["go", "again"].into_iter().for_each(|gate| rig.open_gate(gate));
    assert_succeeded(&rig, &job, 1, &(finish(spark).ok() + "\n"));
}

#[test]
fn dynamic_allocation_grows_and_shrinks_while_a_node_is_drained() {
    let rig = Rig::start();
    let settings = [
        "spark.dynamicAllocation.enabled=true",
        "spark.dynamicAllocation.shuffleTracking.enabled=true",
        "spark.dynamicAllocation.shuffleTracking.timeout=2s",
        "spark.dynamicAllocation.executorIdleTimeout=2s",
        "spark.dynamicAllocation.maxExecutors=2",
        &installed_jars(),
    ];
    let (mut spark, job) = submit(&rig, "client", &settings);
    // It starts with none. The master's node has room for only one.
    rig.until_held(&mut spark, 2);
    let drained = if rig.cluster.status(&job)["master"]["node"] == "n1" { "n2" } else { "n1" };
    let drain = || rig.cluster.node(drained)["drain"].clone();
    rig.cluster.heddle(["drain", drained]).ok();
    assert_eq!(drain()["status"], "wait_container");

    rig.open_gate("go");
    while_running(&mut spark, "the executors to be given back", || {
        rig.containers(&job).is_empty().then_some(())
    });
    let held =
        while_running(&mut spark, "wait_app", || Some(drain()).filter(|it| it["status"] == "wait_app"));
    assert_eq!(held["jobs"][0], *job);
    let tasks = || rig.cluster.status(&job)["tasks"].as_array().unwrap().clone();
    let earlier = tasks().len();

    rig.open_gate("again");
    assert_succeeded(&rig, &job, 1, &(finish(spark).ok() + "\n"));
    let later = tasks().split_off(earlier);
    assert!(!later.is_empty() && later.iter().all(|task| task["node"] != drained), "{later:?}");
    rig.cluster.until_node_is(drained, "decommissioned");
}

#[test]
fn cluster_mode_rides_out_a_failover_and_then_the_loss_of_its_driver() {
    if !with_etcd() {
        return;
    }
    let mut rig = Rig::replicated();
    let (mut spark, job) = submit(&rig, "cluster", &["spark.executor.instances=1", &installed_jars()]);
    rig.until_held(&mut spark, 1);

    rig.cluster.stop_daemon(&rig.cluster.leader(), Signal::SIGKILL);
    while_running(&mut spark, "a standby to lead", || {
        (rig.cluster.heddle(["status", &job]).code == 0 && rig.containers(&job).len() == 1).then_some(())
    });
    rig.kill_container(&job);
    rig.until_held(&mut spark, 2);
    assert_has_web_ui(&rig, &job);
    rig.cluster.replace_master(&job);
    rig.until_held(&mut spark, 3);

    ["go", "again"].into_iter().for_each(|gate| rig.open_gate(gate));
    finish(spark).fails(0, &["final status: SUCCEEDED"]);
    assert_succeeded(&rig, &job, 2, &rig.logs(&job, &["--master"]));
}

#[test]
fn the_manuals_first_job_runs_as_it_is_written() {
    let home = scratch();
    write_defaults(home.path());
    fs::write(
        home.path().join("job.py"),
        "import pyspark; print('sum', pyspark.SparkContext().range(9).sum())",
    )
    .unwrap();
    let id = "$(heddle list --all --json | grep -o 'application_[0-9_]*' | tail -1)";
    let shown = blocks_in("docs/yarn.md", "sh")[0].replace("application_1700000000000_0001", id);
    let [ours, sparks] = ["debug", "frameworks/bin"].map(|it| programs(it).display().to_string());
    let mut shell = Command::new("sh");
    shell.args(["-ec", &shown]).current_dir(&home).env_clear();
    shell.envs(["HOME", "SPARK_CONF_DIR", "SPARK_LOCAL_DIRS"].map(|name| (name, home.path())));
    shell.env("PATH", format!("{ours}:{sparks}:/usr/bin:/bin")).env("JAVA_HOME", java_home());
    // Java stages in the account's own home folder, whatever `HOME` says.
    shell.env("SPARK_SUBMIT_OPTS", format!("{QUICK_JVM} -Duser.home={}", home.path().display()));
    let _cluster = LocalCluster(home.path());
    assert!(finish(Run::start(shell.env("SPARK_LOCAL_IP", "127.0.0.1"))).ok().contains("sum 36"));
}

/// Brings down whatever `heddle up` has started in this home folder.
struct LocalCluster<'a>(&'a Path);

impl Drop for LocalCluster<'_> {
    fn drop(&mut self) {
        Outcome::of(Command::new(programs("debug/heddle")).arg("down").env_clear().env("HOME", self.0));
    }
}
