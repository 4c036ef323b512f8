//! `heddle why` gives what binds, with the numbers and what would help.

use integration_tests::Cluster;
use serde_json::json;

use crate::{applying::diagnosed, teams::*};

/// Waits for `heddle why` to begin with these lines.
#[track_caller]
fn assert_why(cluster: &Cluster, job: &str, lines: &[&str]) {
    let said = why(cluster, job, &lines.join("\n"));
    assert!(said.starts_with(lines[0]), "{said}");
}

#[test]
fn what_no_node_could_run_waits_with_a_reason_only_if_there_were_no_nodes() {
    let mut cluster = Cluster::start(0);
    let cases = [
        ("memory", "memory = '1TiB'", "needs 1 CPU and 1TiB, but the nearest node has 4 CPUs and 8GiB"),
        ("label", "labels.disk = 'sdd'", "no node has the labels disk=sdd"),
        ("named", "resources.fpga = 1", "no node has the resources fpga=1"),
    ];
    for (job, lines, _) in cases {
        work(&cluster, job, lines);
        why(&cluster, job, "no node is running\nhint: start one");
    }
    let waiting = cluster.background(["wait", "memory"]);
    cluster.add_node("n1", &["--label", "disk=ssd"]);
    for (job, lines, words) in cases {
        why(&cluster, job, &format!("{words}\nhint: "));
        diagnosed(&cluster, job, words);
        work_as(&cluster, "ada", "again", lines).fails(1, &[words, "hint: "]);
    }
    cluster.heddle(["kill", "memory"]).ok();
    waiting.finish().fails(1, &["killed"]);
}

#[test]
fn a_wait_for_room_gives_the_size_the_nodes_that_match_and_the_most_free() {
    let mut cluster = shared_cluster(1, "reserve_after = '1h'\n[queue.default]");
    cluster.add_node("fast", &["--label", "disk=ssd"]);
    let on_ssd = |memory| {
        format!(
            "labels.disk = 'ssd'\nmemory = '{memory}'\nmaster.labels.disk = 'ssd'\nmaster.memory = '1GiB'"
        )
    };
    work(&cluster, "first", &on_ssd("2GiB"));
    running(&cluster, "first", 1);
    work(&cluster, "second", &on_ssd("5GiB"));
    let cause = "a task needs 1 CPU and 5GiB, but no node with the labels disk=ssd has that much free: \
                 1 is large enough, and the most free is 3 CPUs and 4GiB";
    let help = "it starts as other tasks end, or sooner if it asks for less or a node is added";
    assert_why(&cluster, "second", &[cause, &format!("hint: {help}")]);
    let explanation = cluster.heddle(["why", "second", "--json"]).json();
    assert_eq!(explanation["reasons"], json!([{"cause": cause, "help": help}]));
    assert_eq!(explanation["job"]["state"], "pending");

    // Room that is kept for it is not said to be taken.
    apply_queues(&cluster, "reserve_after = '0s'\n[queue.default]").ok();
    assert_why(&cluster, "second", &[cause, &format!("hint: {help}"), "room is reserved for it on fast"]);
}

#[test]
fn a_wait_behind_others_says_who_has_the_room() {
    let cluster = shared_cluster(1, "reserve_after = '1h'\n[queue.a]\n[queue.b]");
    work(&cluster, "hog", "queue = 'a'\ntasks = 4");
    running(&cluster, "hog", 4);
    for job in ["first", "second"] {
        work(&cluster, job, "queue = 'b'");
        why(&cluster, job, "is guaranteed nothing; of the others, `a` holds the most: 4 CPUs");
    }
    why(&cluster, "second", "its tasks hold nothing, and it is behind 1 waiting job in queue `b`");
    work(&cluster, "gang", "queue = 'b'\ngang = true\ntasks = 2");
    assert_why(
        &cluster,
        "gang",
        &["its gang of 2 tasks needs 2 CPUs and 512MiB at once; a task needs 1 CPU"],
    );
    work(&cluster, "vast", "queue = 'b'\ngang = true\ntasks = 5");
    let cause = "its gang of 5 tasks needs 5 CPUs and 1.25GiB at once; the whole cluster has 4 CPUs and 8GiB";
    assert_why(&cluster, "vast", &[cause, "hint: make the gang smaller, or add nodes"]);
    work(&cluster, "guest", "queue = 'b'\nopportunistic = true\ntasks = 5");
    why(&cluster, "guest", "no node has that much idle, or can queue more opportunistic tasks");
    why(&cluster, "guest", "0 frozen, 4 queued\nhint: `heddle promote j6`");
}

#[test]
fn a_gang_that_the_nodes_could_never_hold_says_so() {
    let cluster = Cluster::start(2);
    for (job, lines) in [("wide", "cpus = 2.5"), ("apart", "max_per_node = 1"), ("port", "ports.a = 2888")] {
        work(&cluster, job, &format!("gang = true\ntasks = 3\n{lines}"));
        why(&cluster, job, "at once; even empty, the nodes could hold only 2 of them\nhint: add nodes");
    }
}

#[test]
fn a_limit_tells_what_is_held_from_what_is_reserved() {
    let cluster = shared_cluster(1, "reserve_after = '0s'\nqueue.default.max.cpus = 3");
    work(&cluster, "first", "cpus = 2");
    running(&cluster, "first", 1);
    work(&cluster, "large", "cpus = 3");
    why(&cluster, "large", "what comes free under that limit is kept for it");
    work(&cluster, "small", "");
    why(&cluster, "small", "may hold 3 CPUs, and holds 2 CPUs; jobs that wait have reserved 3 CPUs more");
}

#[test]
fn a_port_that_is_taken_is_named() {
    let cluster = Cluster::start(1);
    let outsider = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = outsider.local_addr().unwrap().port();
    work(&cluster, "first", &format!("ports.http = {port}"));
    assert_why(&cluster, "first", &[&format!("task 0 waits on n1 for port {port}, which is in use")]);
    drop(outsider);
    running(&cluster, "first", 1);
    work(&cluster, "second", &format!("ports.http = {port}"));
    why(&cluster, "second", &format!("holds one of the ports [{port}]\nhint: make the port \"auto\""));
}

#[test]
fn an_end_is_explained_but_only_to_the_owner_and_admins() {
    let cluster = Cluster::start(1);
    let cases: [(_, _, &[_]); 4] = [
        ("fine", "command = 'true'", &["fine (j1) has succeeded: 1 succeeded"]),
        (
            "code",
            "command = 'exit 3'",
            &["task 0 on n1 exited with code 3", "hint: `heddle logs j2 --task 0"],
        ),
        (
            "slow",
            "command = 'sleep 999'\ntime_limit = '10ms'",
            &["task 0 on n1 was stopped: it reached its time limit of 10ms", "hint: raise `time_limit`"],
        ),
        (
            "typo",
            "command = ['nope']",
            &["task 0 on n1 could not start: the program `nope` was not found", "hint: check its path"],
        ),
    ];
    for (job, lines, expected) in cases {
        cluster.submit(job, lines);
        assert_why(&cluster, job, expected);
    }
    as_user(&cluster, "ada", "why admin/code").fails(1, &["job j2 belongs to admin"]);

    work_as(&cluster, "ada", "hers", "tasks = 3\nparallel = 2").ok();
    why(&cluster, "ada/hers", "`parallel` lets only 2 tasks run at once");
    cluster.heddle(["kill", "ada/hers"]).ok();
    assert_eq!(as_user(&cluster, "ada", "why hers").ok(), "killed by admin");
}

#[test]
fn a_service_that_runs_again_is_not_called_well_after_a_crash_or_a_failed_update() {
    let cluster = Cluster::start(1);
    let service = |command: &str| format!("name = 'web'\nkind = 'service'\ncommand = '{command}'");
    cluster.write("web.toml", service("echo $$ >&2; exec sleep 999"));
    cluster.heddle(["apply", "web.toml", "--wait"]).ok();
    let first = cluster.pids("web")[0];
    integration_tests::signal(first, nix::sys::signal::Signal::SIGKILL);
    cluster
        .status_when("web", |status| status["tasks"][0]["restarts"] == 1 && status["counts"]["running"] == 1);
    let answer = cluster.heddle(["why", "web"]).ok();
    assert!(answer.starts_with("it has had 1 failure, and has started again"), "{answer}");
    let hinted = answer.split('`').nth(1).unwrap().split(' ').skip(1);
    assert_eq!(cluster.heddle(hinted).ok(), first.to_string());

    cluster.write("web.toml", service("exit 3"));
    cluster.heddle(["apply", "web.toml", "--wait"]).fails(1, &[]);
    assert!(cluster.heddle(["why", "web"]).ok().contains("the update to version 2 failed"));
}

#[test]
fn the_hint_is_about_the_task_that_is_named() {
    let cluster = Cluster::start(1);
    cluster.heddle(["run", "--name", "three", "--tasks", "3", "--parallel", "1", "false"]).fails(1, &[]);
    let answer = cluster.heddle(["why", "three"]).ok();
    assert!(answer.contains("task 0 on n1") && answer.contains("--task 0 --stderr"), "{answer}");
}
