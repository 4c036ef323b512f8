//! The metrics follow what happens.

mod prometheus;

use std::collections::BTreeMap;

use integration_tests::{Cluster, Etcd, HTTP, Http, eventually, programs, token_in, until, with_etcd};
use nix::sys::signal::Signal;
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use serde_json::json;

use crate::{
    preemption::queues,
    teams::{apply_queues, running, work},
};

const SERVICE: &str = "kind = 'service'\ncommand = 'echo up; exec sleep 999'\ntasks = 2\n";

/// By series, with its labels as they are written, less their quotes.
fn scrape(http: &Http, path: &str) -> BTreeMap<String, f64> {
    let page = http.get(path).ok();
    let mut samples = BTreeMap::new();
    for (series, value) in
        page.lines().filter(|line| !line.starts_with('#')).filter_map(|it| it.rsplit_once(' '))
    {
        assert!(samples.insert(series.replace('"', ""), value.parse().unwrap()).is_none(), "{series} twice");
    }
    samples
}

/// Waits for a scrape that has each line of `expected`, such as `a{b=c} = 1` or `d > 0`.
#[track_caller]
fn until_scraped(http: &Http, path: &str, expected: &str) {
    for line in expected.lines().map(str::trim) {
        let [series, relation, bound] = Vec::from_iter(line.split(' ')).try_into().unwrap();
        let bound: f64 = bound.parse().unwrap();
        let holds = |&value: &f64| if relation == "=" { value == bound } else { value > bound };
        until(line, || scrape(http, path).get(series).is_some_and(holds));
    }
}

#[test]
fn jobs_and_containers_are_counted_by_the_leader_and_by_their_node() {
    let cluster = Cluster::with_http(1);
    let http = cluster.http();
    until_scraped(
        &http,
        "/metrics",
        "heddle_jobs_submitted_total = 0\nheddle_jobs_ended_total{state=failed} = 0",
    );
    cluster.heddle(["run", "--tasks", "3", "true"]).ok();
    cluster.heddle(["run", "false"]).fails(1, &[]);
    cluster.submit("hog", "memory = '32MiB'\ncommand = 'dd if=/dev/zero of=/dev/null bs=256M count=9999'");
    cluster.heddle(["wait", "hog"]).fails(1, &["memory"]);
    cluster.write("data", "shipped");
    cluster.write("web.toml", format!("name = 'web'\nfiles = ['data']\n{SERVICE}"));
    cluster.heddle(["submit", "web.toml"]).ok();
    until_scraped(
        &http,
        "/metrics",
        "heddle_job_tasks_ready{user=admin,name=web,kind=service} = 2
        heddle_job_info{user=admin,name=web,kind=service,id=j4,queue=default} = 1
        heddle_job_container_cpus{user=admin,name=web,kind=service} = 1
        heddle_jobs_submitted_total = 4
        heddle_jobs_ended_total{state=succeeded} = 1
        heddle_jobs_ended_total{state=failed} = 2
        heddle_jobs{state=running} = 1
        heddle_jobs_start_seconds_count = 4
        heddle_tasks{state=running} = 2
        heddle_containers_granted_total = 11
        heddle_containers_ended_total{reason=out_of_memory} = 1
        heddle_cluster_capacity{resource=cpus} = 4
        heddle_cluster_reserved{resource=cpus} = 2
        heddle_queue_share_ratio{queue=default} = 0.5
        heddle_store_commit_seconds_count > 3
        heddle_core_turn_seconds_sum > 0
        heddle_http_requests_total{route=/metrics,status=200} > 0
        process_resident_memory_bytes > 1000000
        process_open_fds > 3",
    );
    until_scraped(
        &http,
        "/metrics/nodes/n1",
        "heddle_node_containers{state=running} = 3
        heddle_node_containers_launched_total = 11
        heddle_node_launch_seconds_count = 11
        heddle_node_containers_completed_total = 6
        heddle_node_containers_failed_total = 2
        heddle_node_oom_kills_total = 1
        heddle_node_reserved{resource=cpus} = 2
        heddle_node_used_memory_bytes > 0
        heddle_node_cache_bytes > 0
        heddle_node_log_bytes > 0
        heddle_node_disk_free_bytes{folder=work} > 0",
    );
    cluster.submit("spinner", "command = 'while :; do :; done'");
    until_scraped(&http, "/metrics/nodes/n1", "heddle_node_used_cpu_seconds_total > 0.2");
    until_scraped(&http, "/metrics", "heddle_jobs_omitted{reason=young} = 1");
    cluster.heddle(["kill", "web"]).ok();
    until_scraped(&http, "/metrics/nodes/n1", "heddle_node_containers_killed_total > 1");
    assert!(!http.get("/metrics").ok().contains("name=\"web\""));
}

#[test]
fn a_service_that_crashes_or_waits_or_is_preempted_shows_it() {
    let cluster = Cluster::with_http(1);
    apply_queues(&cluster, &queues("0s", "0s")).ok();
    cluster.submit("crash", "kind = 'service'\ncpus = 0.1\ncommand = 'false'");
    until_scraped(
        &cluster.http(),
        "/metrics",
        "heddle_job_restarts_total{user=admin,name=crash,kind=service} > 2
        heddle_job_failed_containers_total{user=admin,name=crash,kind=service} > 2",
    );
    cluster.heddle(["kill", "crash"]).ok();
    work(&cluster, "hog", "tasks = 4");
    running(&cluster, "hog", 4);
    work(&cluster, "owed", "kind = 'service'\nqueue = 'owed'\ntasks = 3");
    until_scraped(
        &cluster.http(),
        "/metrics",
        "heddle_containers_ended_total{reason=preempted} = 2
        heddle_preemption_notices_total > 1
        heddle_queue_guaranteed{queue=owed,resource=cpus} = 2
        heddle_queue_used{queue=owed,resource=cpus} = 2
        heddle_queue_waiting_containers{queue=owed} = 1
        heddle_job_tasks_wanted{user=admin,name=owed,kind=service} = 3
        heddle_job_tasks_ready{user=admin,name=owed,kind=service} = 2
        heddle_job_pending_seconds{user=admin,name=owed,kind=service} > 0
        heddle_jobs_longest_pending_seconds > 0",
    );
    cluster.replace_master("owed");
    until_scraped(
        &cluster.http(),
        "/metrics",
        "heddle_job_master_attempt{user=admin,name=owed,kind=service} = 2",
    );
}

#[test]
fn a_silent_node_fails_only_its_own_scrape_and_a_lost_one_is_no_target() {
    let mut cluster = Cluster::with_flags(2, &[&HTTP[..], &["--node-timeout", "4s"]].concat(), &[]);
    let http = cluster.http();
    let target = |node| {
        let labels = json!({"node": node, "__metrics_path__": format!("/metrics/nodes/{node}")});
        json!({"targets": [http.url.trim_start_matches("http://")], "labels": labels})
    };
    assert_eq!(http.get("/metrics/nodes").json(), json!([target("n1"), target("n2")]));
    http.get("/metrics/nodes/n3").fails(404, &["n3"]);

    let keeper = cluster.keeper("n1").unwrap();
    integration_tests::signal(keeper, Signal::SIGSTOP);
    let page =
        eventually("a scrape", || Some(http.get("/metrics/nodes/n1")).filter(|it| it.status == 200)).ok();
    assert!(page.contains("heddle_node_capacity") && !page.contains("heddle_node_used"), "{page}");
    integration_tests::signal(keeper, Signal::SIGCONT);

    cluster.signal_daemon("n2", Signal::SIGSTOP);
    http.get("/metrics/nodes/n2").fails(503, &["the node"]);
    until_scraped(
        &http,
        "/metrics",
        "heddle_node_state{node=n2,state=lost} = 1
        heddle_node_connected{node=n2} = 0
        heddle_nodes{state=lost} = 1
        heddle_nodes_lost_total = 1
        heddle_http_requests_total{route=/metrics/nodes/{node},status=404} = 1",
    );
    assert_eq!(http.get("/metrics/nodes").json(), json!([target("n1")]));
    cluster.stop_daemon("n2", Signal::SIGKILL);
}

#[test]
fn a_store_that_cannot_be_written_shows() {
    let cluster = Cluster::with_http(0);
    let (http, manager) = (cluster.http(), Pid::from_raw(cluster.daemon("rm").pid()));
    let limit_files = |current| prlimit(manager, Resource::Fsize, Rlimit { current, maximum: None }).unwrap();
    limit_files(Some(0));
    let _submit = cluster.background(["run", "--detach", "true"]);
    until_scraped(&http, "/metrics", "heddle_store_failing = 1\nheddle_store_unstored_seconds > 0");
    limit_files(None);
    until_scraped(&http, "/metrics", "heddle_store_failing = 0\nheddle_store_unstored_seconds = 0");
}

#[test]
fn any_user_may_scrape_and_sees_nothing_private() {
    let cluster = Cluster::with_http(1);
    cluster.submit("web", &format!("{SERVICE}env = {{ KEY = 'not-for-others' }}"));
    let token =
        token_in(&cluster.heddle(["token", "create", "--user", "watcher", "--role", "read-only"]).ok());
    let watcher = cluster.http().with_token(&token);
    until_scraped(&watcher, "/metrics", "heddle_job_tasks_ready{user=admin,name=web,kind=service} = 2");
    let paths = ["/metrics", "/metrics/nodes", "/metrics/nodes/n1"];
    for path in paths {
        let page = watcher.get(path).ok();
        assert!(!page.contains("not-for-others") && !page.contains("sleep"), "{page}");
        watcher.anonymous().get(path).fails(401, &[]);
    }
    cluster.heddle(["token", "revoke", "--user", "watcher"]).ok();
    paths.into_iter().for_each(|path| drop(watcher.get(path).fails(401, &["revoked"])));
}

#[test]
fn a_standby_tells_only_of_itself_even_while_none_leads() {
    if !with_etcd() {
        return;
    }
    let mut cluster = Cluster::on_etcd(programs("debug"), Etcd::start(1, &[]), 2, &HTTP);
    cluster.add_node("n1", &[]);
    let names = if cluster.leader() == "rm" { ["rm", "rm2"] } else { ["rm2", "rm"] };
    let [leader, standby] = names.map(|name| cluster.http_of(name));
    until_scraped(
        &leader,
        "/metrics",
        "heddle_rm_leader = 1\nheddle_rm_epoch > 0\nheddle_nodes{state=running} = 1",
    );
    until_scraped(&standby, "/metrics", "heddle_rm_leader = 0\nheddle_rm_can_lead = 1");
    let own = ["heddle_rm_", "heddle_build_", "heddle_http_", "process_"];
    assert!(scrape(&standby, "/metrics").keys().all(|series| own.iter().any(|it| series.starts_with(it))));
    assert_eq!(standby.get("/metrics/nodes").json(), json!([]));
    standby.get("/metrics/nodes/n1").fails(503, &["standby"]);

    cluster.etcd().kill_member(0);
    for manager in [&leader, &standby] {
        until("it to answer as a standby", || {
            manager.get("/metrics").text().contains("\nheddle_rm_leader 0")
        });
        until_scraped(manager, "/metrics", "heddle_rm_can_lead = 0");
    }
}
