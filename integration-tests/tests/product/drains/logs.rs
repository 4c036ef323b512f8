//! Logs outlast the node that they were written on.

use super::*;

/// Bytes of every value, which end in no newline.
fn noise(seed: u64) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..1_500_000).map(|_| rng.u8(..)).chain([0]).collect()
}

fn log(cluster: &Cluster, job: &str, flags: &[&str]) -> Vec<u8> {
    cluster.heddle([&["logs", job], flags].concat()).bytes()
}

#[test]
fn they_are_exact_once_the_node_and_its_disk_are_gone() {
    let mut cluster = Cluster::start(1);
    let (out, err) = (noise(1), noise(2));
    cluster.write("out", &out);
    cluster.write("err", &err);
    cluster.submit("done", "tasks = 2\ncommand = 'cat out; echo -n $HEDDLE_TASK; cat err >&2'");
    cluster.heddle(["wait", "done"]).ok();
    let script =
        "trap 'echo bye; exit' TERM; echo on $HEDDLE_NODE; touch began; while :; do sleep 0.02; done";
    cluster.submit("web", &format!("kind = 'service'\ncommand = \"{script}\""));
    until("the service to begin", || cluster.path("began").exists());
    cluster.add_node("n2", &[]);
    assert_eq!(cluster.heddle(["drain", "n1", "--wait"]).ok(), "n1 decommissioned");
    switch_off(&mut cluster, "n1");
    // Its last words depend on whether its order or its node's signal reached it first.
    let files = fs::read_dir(cluster.path("n1/logs/j2")).unwrap().map(|file| file.unwrap().path());
    let master = files.flat_map(fs::read_to_string).find(|text| text.contains("told to end")).unwrap();
    fs::remove_dir_all(cluster.path("n1")).unwrap();

    for restarts in [false, true] {
        if restarts {
            cluster.restart_daemon("rm", Signal::SIGKILL);
        }
        assert!(log(&cluster, "done", &["--task", "1"]) == [&out[..], b"1"].concat());
        assert!(log(&cluster, "done", &["--task", "0", "--stderr", "--follow"]) == err);
        assert_eq!(log(&cluster, "web", &["--task", "0", "--previous"]), b"on n1\nbye\n");
        assert_eq!(log(&cluster, "web", &["--master", "--previous"]), master.as_bytes());
        until("the new copy's log", || cluster.heddle(["logs", "web", "--task", "0"]).stdout == b"on n2\n");
    }
}

#[test]
fn none_is_doubled_or_lost_when_the_node_comes_back_and_is_drained_again() {
    let mut cluster = Cluster::start(0);
    cluster.add_node("masters", &["--cpus", "0.5", "--label", "for=masters"]);
    cluster.add_node("n1", &[]);
    let command = "echo task $HEDDLE_TASK; until [ -e go$HEDDLE_TASK ]; do sleep 0.02; done";
    cluster.submit(
        "batch",
        &format!("tasks = 2\nparallel = 1\nmaster.labels.for = 'masters'\ncommand = '{command}'"),
    );
    let lines = |cluster: &Cluster| crate::sorted(&cluster.heddle(["logs", "batch"]).ok()).join(", ");
    for (task, expected) in [(0, "0: task 0"), (1, "0: task 0, 1: task 1")] {
        until("the next task to write", || lines(&cluster).contains(&format!("task {task}")));
        assert_eq!(lines(&cluster), expected);
        let waiting = drain_until(&cluster, &["n1"], "batch work");
        cluster.write(format!("go{task}"), "");
        waiting.finish().ok();
        assert_eq!(lines(&cluster), expected);
        switch_off(&mut cluster, "n1");
        assert_eq!(lines(&cluster), expected);
        cluster.start_daemon("n1");
        cluster.heddle(["undrain", "n1"]).ok();
    }
    assert_eq!(lines(&cluster), "0: task 0, 1: task 1");
}
