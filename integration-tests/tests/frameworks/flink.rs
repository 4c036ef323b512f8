//! Flink's application and session modes.

use std::process::Command;

use integration_tests::{Outcome, Run, until};

use crate::rig::{QUICK_JVM, Rig, finish, hadoop_classpath, java_home, package, source};

/// One of Flink's scripts, with Flink's own configuration and what makes it small and quick, and keeps it on loopback.
fn script(rig: &Rig, name: &str, arguments: &[&str]) -> Command {
    let settings = [
        "jobmanager.memory.process.size=1g",
        "taskmanager.memory.process.size=1g",
        &format!("env.java.opts.jobmanager={QUICK_JVM}"),
        &format!("env.java.opts.taskmanager={QUICK_JVM}"),
        "jobmanager.bind-host=127.0.0.1",
        "taskmanager.bind-host=127.0.0.1",
        "rest.bind-address=127.0.0.1",
        "yarn.properties-file.location=.",
        "yarn.heartbeat.interval=1",
        "heartbeat.interval=1s",
        "restart-strategy.type=fixed-delay",
        "restart-strategy.fixed-delay.attempts=10",
    ];
    let mut command = rig.client(package("pyflink/bin").join(name));
    command.env("HADOOP_CLASSPATH", hadoop_classpath()).env("FLINK_LOG_DIR", rig.cluster.path(""));
    command.env("FLINK_ENV_JAVA_OPTS_CLI", QUICK_JVM);
    command.args(arguments).args(settings.map(|setting| format!("-D{setting}")));
    command
}

/// Starts a session, and gives its application's id.
pub fn start_session(rig: &Rig) -> String {
    let said =
        finish(Run::start(&mut script(rig, "yarn-session.sh", &["--detached", "--name", "shared"]))).ok();
    said.split_whitespace().rfind(|word| word.starts_with("application_")).expect(&said).to_owned()
}

/// Compiles `Sum.java`, and starts `flink run` on it.
fn run(rig: &Rig, flags: &[&str]) -> Run {
    let tool = |name| rig.client(java_home().join("bin").join(name));
    let classpath = package("pyflink/lib/*");
    Outcome::of(tool("javac").args(["-proc:none", "-d", ".", "-cp"]).arg(classpath).arg(source("Sum.java")))
        .ok();
    Outcome::of(tool("jar").args(["cfe", "sum.jar", "Sum", "Sum.class"])).ok();
    Run::start(
        script(rig, "flink", &[&["run"], flags].concat()).arg("sum.jar").arg(rig.cluster.path("gates")),
    )
}

/// Kills the task manager in the middle of its work, and lets the next finish it. `follower` lasts as long as the job.
fn survive_a_kill(rig: &Rig, job: &str, follower: &mut Run) {
    rig.until_held(follower, 1);
    rig.assert_token_stayed_home();
    assert_eq!(rig.web_ui(job, "/overview")["jobs-running"], 1);
    let victim = rig.kill_container(job);
    rig.until_held(follower, 2);
    let successors = rig.containers(job);
    assert!(matches!(&successors[..], [only] if only["index"] != victim["index"]), "{successors:?}");
    rig.open_gate("go");
    until("the sum", || rig.logs(job, &[]).contains("sum> 5050"));

    let (of_tasks, of_master) = (rig.logs(job, &[]), rig.logs(job, &["--master"]));
    assert!(of_tasks.contains("Starting YARN TaskExecutor runner"), "{of_tasks}");
    assert!(of_master.contains("Exit code:137"), "{of_master}");
}

#[test]
fn an_application_replaces_a_killed_task_manager() {
    let rig = Rig::start();
    let mut flink = run(&rig, &["--target", "yarn-application"]);
    let job = rig.job(&mut flink);
    finish(flink).ok();
    assert_eq!(rig.staged(".flink"), 1);

    let mut waiter = rig.cluster.background(["wait", &job]);
    survive_a_kill(&rig, &job, &mut waiter);
    finish(waiter).ok();
    rig.until_tidy(".flink");
}

#[test]
fn a_session_replaces_a_killed_task_manager_and_outlives_its_job() {
    let rig = Rig::start();
    let application = start_session(&rig);
    let id = format!("-Dyarn.application.id={application}");
    let mut flink = run(&rig, &["--target", "yarn-session", &id]);
    survive_a_kill(&rig, &application, &mut flink);
    assert!(finish(flink).ok().contains("Program execution finished"));
    assert_eq!(rig.cluster.status(&application)["state"], "running");

    rig.cluster.heddle(["kill", &application]).ok();
    assert!(["n1", "n2"].iter().all(|node| rig.cluster.node(node)["containers"] == 0));
}
