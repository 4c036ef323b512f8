//! Which nodes tasks go to.

use integration_tests::{Cluster, is_alive, signal, until};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::applying::{apply, column, diagnosed, job_file, of_tasks};

const SERVICE: &str = "kind = 'service'\nmin_uptime = '0s'\ncommand = 'exec sleep 999'\n";

#[test]
fn labels_choose_the_nodes_of_tasks_and_of_the_master() {
    let mut cluster = Cluster::start(1);
    cluster.add_node("fast", &["--label", "disk=ssd", "--label", "zone=a"]);
    cluster.add_node("calm", &["--label", "disk=hdd", "--label", "zone=a"]);
    let file = |disk| {
        format!(
            "{SERVICE}tasks = 2\ncpus = 2\nlabels = {{ disk = '{disk}', zone = 'a' }}\nmaster.labels.disk = 'hdd'"
        )
    };
    apply(&cluster, "db", &file("ssd")).ok();
    assert_eq!(of_tasks(&cluster, "db", "node"), ["fast", "fast"]);
    assert_eq!(cluster.status("db")["master"]["node"], "calm");

    cluster.heddle(["scale", "db", "3"]).ok();
    diagnosed(&cluster, "db", "but no node with the labels disk=ssd, zone=a has that much free");
    apply(&cluster, "db", &file("hdd")).ok();
    assert_eq!(of_tasks(&cluster, "db", "node"), ["calm", "calm"]);

    apply(&cluster, "a", &format!("{SERVICE}labels.zone = 'b'")).fails(1, &["each task", "labels zone=b"]);
    apply(&cluster, "a", &format!("{SERVICE}master.labels.zone = 'b'"))
        .fails(1, &["the master", "labels zone=b"]);
    apply(&cluster, "a", &format!("{SERVICE}labels.zone = 'a'\nnodes = ['n1']"))
        .fails(1, &["cannot pin task 0 to n1", "lacks the labels"]);
}

#[test]
fn nodes_ties_each_task_to_its_own() {
    let mut cluster = Cluster::start(2);
    cluster.submit("db", &format!("{SERVICE}nodes = ['n2', 'n1', 'late']"));
    assert_eq!(diagnosed(&cluster, "db", "waits for late, which has not joined")["state"], "pending");
    cluster.add_node("late", &[]);
    let before = cluster.pids("db");
    assert_eq!(of_tasks(&cluster, "db", "node"), ["n2", "n1", "late"]);

    signal(before[0], Signal::SIGKILL);
    cluster
        .status_when("db", |status| status["tasks"][0]["restarts"] == 1 && status["counts"]["running"] == 3);
    assert_eq!(of_tasks(&cluster, "db", "node"), ["n2", "n1", "late"]);

    cluster.write("db.toml", format!("name = 'db'\nworkdir = '.'\n{SERVICE}nodes = ['n1', 'n1', 'late']"));
    cluster.heddle(["apply", "db.toml", "--wait"]).ok();
    assert_eq!(of_tasks(&cluster, "db", "node"), ["n1", "n1", "late"]);
    assert_eq!(cluster.pids("db")[1..], before[1..]);

    cluster.submit("big", &format!("{SERVICE}nodes = ['n1']\ncpus = 3"));
    diagnosed(&cluster, "big", "a task needs 3 CPUs and 256MiB on n1, which is full");
}

#[test]
fn max_per_node_holds_through_a_restart_of_the_resource_manager_and_an_update() {
    let mut cluster = Cluster::start(2);
    let file = |tasks, cpus| {
        format!(
            "kind = 'service'\nmax_per_node = 1\ntasks = {tasks}\ncpus = {cpus}\nmin_uptime = '100ms'\ncommand = '''\
             cd $SCRATCH; exec 9> lock-$HEDDLE_NODE; flock -n 9 || touch shared; exec sleep 999'''"
        )
    };
    cluster.heddle(["apply", &job_file(&cluster, "web", &file(3, 1.0))]).ok();
    for restart in [true, false] {
        cluster.status_when("web", |status| status["counts"]["running"] == 2);
        assert_eq!(diagnosed(&cluster, "web", "`max_per_node` of 1")["counts"]["pending"], 1);
        if restart {
            cluster.stop_daemon("rm", Signal::SIGKILL);
            cluster.start_daemon("rm");
        }
    }
    cluster.add_node("n3", &[]);
    cluster.heddle(["wait", "web", "--running"]).ok();
    let (before, nodes) = (cluster.pids("web"), of_tasks(&cluster, "web", "node"));

    // Every node is at its limit, so each new container counts as the one that it replaces.
    apply(&cluster, "web", &file(3, 0.5)).ok();
    assert!(!before.into_iter().any(is_alive));
    assert_eq!(of_tasks(&cluster, "web", "node"), nodes);
    assert!(!cluster.path("shared").exists());
}

#[test]
fn a_system_job_follows_the_nodes_that_have_its_labels() {
    let watched = ["--label", "watched=yes"];
    let mut cluster = Cluster::with_flags(1, &["--node-timeout", "3s"], &watched);
    let file = |cpus| {
        format!(
            "kind = 'system'\nlabels.watched = 'yes'\nmin_uptime = '0s'\ncommand = 'exec sleep 999'\ncpus = {cpus}"
        )
    };
    let running_on = |cluster: &Cluster, nodes: &[&str]| -> Value {
        cluster.status_when("agent", |status| {
            column(&status["tasks"], "node") == nodes && status["counts"]["running"] == nodes.len()
        })
    };
    apply(&cluster, "agent", &file(1)).ok();
    let first = cluster.pids("agent");
    cluster.add_node("other", &[]);
    ["n2", "n3"].into_iter().for_each(|name| cluster.add_node(name, &watched));
    running_on(&cluster, &["n1", "n2", "n3"]);
    let before = cluster.pids("agent");
    assert_eq!(before[..1], first);

    cluster.stop_daemon("n2", Signal::SIGKILL);
    let status = running_on(&cluster, &["n1", "n3"]);
    assert_eq!((&status["state"], &status["diagnostics"]), (&json!("running"), &json!("")));
    assert_eq!(cluster.pids("agent"), [before[0], before[2]]);

    // A lost node does not hold up an update, and gets the new version when it is back.
    apply(&cluster, "agent", &file(2)).ok();
    cluster.start_daemon("n2");
    assert_eq!(column(&running_on(&cluster, &["n1", "n2", "n3"])["tasks"], "index"), [0, 1, 2]);
    until("the old tasks to be gone", || !before.iter().any(|&pid| is_alive(pid)));
    assert_eq!(
        ["n1", "n2", "n3", "other"].map(|name| cluster.node(name)["cpus_used"].clone()),
        [2.0, 2.0, 2.0, 0.0]
    );

    cluster.submit("hog", &format!("{SERVICE}nodes = ['n3']\ncpus = 2"));
    cluster.pids("hog");
    cluster.submit("second", &file(1));
    diagnosed(&cluster, "second", "on n3, which is full");
    cluster.heddle(["scale", "agent", "5"]).fails(1, &["one task on every node", "`labels`"]);
}
