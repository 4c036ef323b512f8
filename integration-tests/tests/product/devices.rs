//! Ports and GPUs.

use std::{collections::BTreeSet, net::TcpListener};

use integration_tests::{Cluster, eventually, until};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

/// Three ports in a row, below those that the kernel hands out, with a listener on the second.
fn three_ports(mut candidates: std::ops::Range<u16>) -> (String, TcpListener) {
    let free = |first: u16| {
        (first..first + 3).map(|port| TcpListener::bind(("127.0.0.1", port)).ok()).collect::<Option<Vec<_>>>()
    };
    let (first, mut listeners) = candidates.find_map(|first| Some((first, free(first)?))).unwrap();
    (format!("{first}-{}", first + 2), listeners.swap_remove(1))
}

fn ports(status: &Value) -> BTreeSet<u64> {
    status["tasks"].as_array().unwrap().iter().filter_map(|task| task["ports"]["http"].as_u64()).collect()
}

#[test]
fn two_nodes_on_one_machine_share_a_range_with_a_stranger_and_never_collide() {
    let (range, stranger) = three_ports(15_000..16_000);
    let mut cluster = Cluster::with_flags(2, &[], &["--ports", &range]);
    let slow = format!(
        "trap \"touch stopping.$HEDDLE_TASK; {}; exit\" TERM; echo $HEDDLE_PORT_HTTP >> given; sleep 999 & wait",
        crate::AWAIT_GO
    );
    let service = |tasks| {
        format!(
            "kind = 'service'\ntasks = {tasks}\nports.http = 'auto'\nstop_grace = '1h'\ncommand = '{slow}'"
        )
    };
    cluster.submit("old", &service(2));
    let held = ports(&cluster.status_when("old", |status| status["state"] == "running"));
    let given = eventually("both tasks", || Some(cluster.lines("given")).filter(|given| given.len() == 2));
    assert_eq!(given.iter().map(|port| port.parse().unwrap()).collect::<BTreeSet<u64>>(), held);
    assert!(held.len() == 2 && !held.contains(&stranger.local_addr().unwrap().port().into()));

    // A node that restarts still knows what it has handed out.
    for node in ["n1", "n2"] {
        cluster.stop_daemon(node, Signal::SIGKILL);
        cluster.start_daemon(node);
    }
    cluster.submit("new", &service(2));
    let kill = cluster.background(["kill", "old"]);
    until("the old tasks to be stopping", || {
        cluster.path("stopping.0").exists() && cluster.path("stopping.1").exists()
    });
    let waiting =
        cluster.status_when("new", |status| status["diagnostics"].as_str().unwrap().contains("for a port"));
    assert!(waiting["diagnostics"].as_str().unwrap().ends_with(&format!("all of {range} are in use")));
    assert_eq!(waiting["counts"]["running"], 0);
    cluster.write("go", "");
    kill.finish().ok();
    assert_eq!(ports(&cluster.status_when("new", |status| status["state"] == "running")), held);
}

#[test]
fn a_service_that_stops_slowly_is_rolled_and_no_bind_fails() {
    let (range, _stranger) = three_ports(17_000..18_000);
    let cluster = Cluster::with_flags(2, &[], &["--ports", &range]);
    let server = "use IO::Socket::INET;\n\
        my $socket = IO::Socket::INET->new(LocalAddr => \"127.0.0.1:$ENV{HEDDLE_PORT_HTTP}\", Listen => 1) or die $!;\n\
        $SIG{TERM} = sub { select(undef, undef, undef, 0.3); exit };\n\
        sleep 999;";
    let server = cluster.write("server.pl", server);
    // A new size takes a new container, and so a port anew.
    for memory in [64, 96, 128] {
        let keys = "name = 'web'\nkind = 'service'\ntasks = 2\nports.http = 'auto'\nmin_uptime = '200ms'";
        cluster.write("web.toml", format!("{keys}\nmemory = '{memory}MiB'\ncommand = ['perl', {server:?}]"));
        cluster.heddle(["apply", "web.toml", "--wait"]).ok();
    }
    assert_eq!(ports(&cluster.status("web")).len(), 2);
    assert_eq!(cluster.heddle(["logs", "web", "--stderr"]).ok(), "");
}

#[test]
fn a_fixed_port_is_waited_for_and_held_by_one_task_on_a_node() {
    let (_, stranger) = three_ports(16_000..17_000);
    let (cluster, port) = (Cluster::start(1), stranger.local_addr().unwrap().port());
    cluster.submit(
        "peer",
        &format!(
            "kind = 'service'\ntasks = 2\nports.http = {port}\ncommand = ['sleep', '${{HEDDLE_PORT_HTTP}}']"
        ),
    );
    cluster.status_when("peer", |status| {
        status["tasks"][0]["waiting"] == format!("port {port}, which is in use")
    });
    drop(stranger);
    let status = cluster.status_when("peer", |status| status["counts"]["running"] == 1);
    assert_eq!(status["tasks"][0]["ports"], json!({"http": port}));
    assert!(
        status["diagnostics"]
            .as_str()
            .unwrap()
            .contains(&format!("another task holds one of the ports [{port}]"))
    );
}

#[test]
fn each_task_sees_only_its_own_gpus() {
    let mut cluster = Cluster::with_flags(1, &[], &["--gpu-indices", "1,4,6"]);
    let report = "echo \"[$CUDA_VISIBLE_DEVICES]\"";
    let visible = |cluster: &Cluster, gpus| {
        cluster.heddle(["run", "--gpus", gpus, "--env", "CUDA_VISIBLE_DEVICES=0", "sh", "-c", report]).ok()
    };
    assert_eq!([visible(&cluster, "0"), visible(&cluster, "3")], ["[]", "[1,4,6]"]);
    cluster
        .heddle(["run", "--gpus", "4", "true"])
        .fails(1, &["needs 1 CPU, 4 GPUs and", "has 4 CPUs, 3 GPUs and"]);

    cluster.submit("train", "gpus = 2\ntasks = 2\ncommand = ['sleep', '999']");
    let status = cluster.status_when("train", |status| status["counts"]["running"] == 1);
    assert_eq!((&status["tasks"][0]["gpus"], &cluster.node("n1")["gpus_used"]), (&json!([1, 4]), &json!(2)));
    for daemon in ["rm", "n1"] {
        cluster.stop_daemon(daemon, Signal::SIGKILL);
        cluster.start_daemon(daemon);
    }
    assert_eq!(visible(&cluster, "1"), "[6]");
}
