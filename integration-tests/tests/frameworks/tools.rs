//! Hadoop's own commands, and a client of the REST API.

use std::fs;

use integration_tests::{Outcome, token_in};
use serde_json::json;

use crate::{
    flink::start_session,
    rig::{Rig, source},
};

/// As `yarn` would run it.
fn cli(rig: &Rig, class: &str, arguments: &[&str]) -> Outcome {
    Outcome::of(rig.java().arg(format!("org.apache.hadoop.yarn.client.cli.{class}")).args(arguments))
}

#[track_caller]
fn assert_shows(outcome: Outcome, parts: &[&str]) {
    let shown = Vec::from_iter(outcome.ok().split_whitespace()).join(" ");
    for part in parts {
        assert!(shown.contains(part), "`{part}` is not in: {shown}");
    }
}

#[test]
fn hadoops_commands_and_the_rest_client_show_an_application_and_kill_it() {
    let rig = Rig::start();
    let id = &*start_session(&rig);
    let application =
        |arguments: &[&str]| cli(&rig, "ApplicationCLI", &[&["application"], arguments].concat());

    let listed = format!("{id} shared Apache Flink ada root.default RUNNING UNDEFINED");
    assert_shows(application(&["-list"]), &[&listed]);
    assert_shows(application(&["-status", id]), &["State : RUNNING", "User : ada", "Tracking-URL : http://"]);
    let attempt = id.replace("application", "appattempt") + "_000001";
    assert_shows(cli(&rig, "ApplicationCLI", &["applicationattempt", "-list", id]), &[&attempt, "RUNNING"]);
    assert_shows(
        cli(&rig, "ApplicationCLI", &["container", "-list", &attempt]),
        &["containers :1", "container_"],
    );
    assert_shows(
        cli(&rig, "QueueCLI", &["-status", "default"]),
        &["Queue Name : default", "State : RUNNING"],
    );

    let (url, token) =
        (rig.cluster.http().url, token_in(&fs::read_to_string(rig.cluster.path("ada.toml")).unwrap()));
    let read =
        Outcome::of(rig.client("python").arg(source("read_cluster.py")).args([&url, &token, id])).json();
    let metrics = ["activeNodes", "appsRunning", "totalVirtualCores", "allocatedMB", "containersAllocated"];
    assert_eq!(
        metrics.map(|key| read["clusterMetrics"][key].clone()),
        [2, 1, 4, 1024, 1].map(|it| json!(it))
    );
    assert_eq!(read["clusterInfo"]["haState"], "ACTIVE");
    assert_eq!(read["apps"]["app"].as_array().unwrap().len(), 1);
    for shown in [&read["app"], &read["apps"]["app"][0]] {
        assert_eq!([&shown["id"], &shown["name"], &shown["state"]], [id, "shared", "RUNNING"]);
    }
    assert_eq!(read["app"]["trackingUrl"], format!("{url}/proxy/{id}/"));
    assert_eq!(read["appAttempts"]["appAttempt"][0]["id"], 1);

    let nodes = read["nodes"]["node"].as_array().unwrap();
    let busy = nodes.iter().find(|node| node["numContainers"] == 1).unwrap()["id"].as_str().unwrap();
    assert_shows(cli(&rig, "NodeCLI", &["-list"]), &["Total Nodes:2", &format!("{busy} RUNNING")]);
    assert_shows(
        cli(&rig, "NodeCLI", &["-status", busy]),
        &["Memory-Used : 1024MB", "CPU-Capacity : 2 vcores"],
    );

    assert_shows(application(&["-kill", id]), &[&format!("Killing application {id}")]);
    assert_eq!(rig.cluster.status(id)["state"], "killed");
    assert_shows(application(&["-list", "-appStates", "KILLED"]), &[id, "KILLED KILLED"]);
    assert!(!application(&["-list"]).ok().contains(id));
}

#[test]
fn a_client_with_no_token_is_told_the_command_that_gives_one() {
    let rig = Rig::start();
    fs::remove_file(rig.cluster.path("conf/private/token")).unwrap();
    cli(&rig, "ApplicationCLI", &["application", "-list"]).fails(1, &["heddle yarn-config"]);
}

#[test]
fn a_resource_on_hdfs_is_refused_by_name() {
    let rig = Rig::start();
    Outcome::of(rig.java().arg(source("SubmitFromHdfs.java")))
        .fails(1, &["the scheme `hdfs`", "job.jar", "hint:"]);
    assert_eq!(rig.cluster.heddle(["list", "--all", "--json"]).json(), json!([]));
}
