//! What tasks use is weighed and reported.

use serde_json::Value;

use super::{
    MIB, cgroup, hold,
    node::{Mode, Node, Victim},
};

/// Spins until the kernel has counted a second of the shell's CPU time.
const SPIN: &str =
    "until read -r stat </proc/$$/stat; set -- $stat; [ $((${14} + ${15})) -ge 100 ]; do :; done";

in_each_mode!(cgroups and watched: status_shows_what_a_task_uses);
in_each_mode!(cgroups: cpu_weights_follow_cpus, a_cgroup_that_is_used_again_counts_cpu_from_zero);

fn usage(node: &Node, job: &str, task: usize) -> Value {
    node.status_when(job, |status| status["tasks"][task]["usage"].is_object())["tasks"][task]["usage"].clone()
}

fn status_shows_what_a_task_uses(mode: Mode) {
    let Some(node) = Node::start(mode) else { return };
    node.script("busy", "memory = '128MiB'", &format!("{SPIN}; {}", hold(40)));
    node.script("idle", "", "exec sleep 999");
    node.status_when("busy", |status| {
        let usage = &status["tasks"][0]["usage"];
        usage["memory_bytes"].as_u64() >= Some(40 * MIB) && usage["processes"] == 3
    });
    let [busy, idle] = ["busy", "idle"].map(|job| usage(&node, job, 0));
    assert!(busy["memory_bytes"].as_u64().unwrap() < 55 * MIB, "{busy}");
    assert!((0.9..3.0).contains(&busy["cpu_seconds"].as_f64().unwrap()), "{busy}");
    assert!((1..10 * MIB).contains(&idle["memory_bytes"].as_u64().unwrap()), "{idle}");
    assert!(idle["cpu_seconds"].as_f64().unwrap() < 0.5 && idle["processes"] == 1, "{idle}");
}

fn cpu_weights_follow_cpus(mode: Mode) {
    let Some(node) = Node::start(mode) else { return };
    let [small, one, large] = ["0.25", "1", "2.5"].map(|cpus| {
        let job = format!("takes-{cpus}");
        node.script(&job, &format!("cpus = {cpus}"), "sleep 999");
        cgroup::setting(node.pids(&job)[0], "cpu", ["cpu.shares", "cpu.weight"]).parse::<u32>().unwrap()
    });
    assert_eq!((small * 4, large * 2), (one, one * 5));
}

fn a_cgroup_that_is_used_again_counts_cpu_from_zero(mode: Mode) {
    let Some(mut node) = Node::start(mode) else { return };
    let script = format!(
        "cat /proc/self/cgroup >in-$HEDDLE_TASK; [ $HEDDLE_TASK = 1 ] && echo $$ >second && exec sleep 999; {SPIN}"
    );
    node.script("pair", "tasks = 2\nparallel = 1", &script);
    node.recorded("second", 1);
    assert_eq!(node.lines("in-0"), node.lines("in-1"));
    let cpu_seconds = |node: &Node| usage(node, "pair", 1)["cpu_seconds"].as_f64().unwrap();
    let before = cpu_seconds(&node);
    assert!(before < 0.5, "{before}");
    node.crash(Victim::Both, |_| ());
    let after = cpu_seconds(&node);
    assert!((before..0.5).contains(&after), "{after}");
}
