//! A node goes silent without closing a connection, as a machine that loses its power does.

use anyhow::{Result, ensure};
use integration_tests::signal;
use nix::sys::signal::Signal;

use super::{
    Figure,
    Target::AtMost,
    rig::{Tools, millis},
    workloads::{figure, repeat},
};

const TASKS: usize = 10;
/// The default.
const NODE_TIMEOUT_MS: f64 = 8000.0;

pub fn silent_node(tools: &Tools) -> Result<Vec<Figure>> {
    let target = AtMost(NODE_TIMEOUT_MS + 100.0);
    Ok(vec![
        figure("a silent node's ten tasks run elsewhere", "ms", target, repeat(5, || silence(tools, false))?),
        figure("the same, with their master on that node", "ms", target, repeat(5, || silence(tools, true))?),
    ])
}

/// The timeout runs from the node's last report, so the worst case is a node that stops as it reports. That is
/// measured by counting from the start of its last task, a moment before it is stopped.
fn silence(tools: &Tools, with_master: bool) -> Result<f64> {
    let mut rig = tools.rig(128)?;
    if !with_master {
        rig.cluster.add_node("masters", &["--cpus", "0.5", "--label", "for=masters"]);
    }
    // So that the tasks are all on n1.
    rig.time(&["drain", "n2", "--wait"])?;
    rig.start_service_with(TASKS, if with_master { "" } else { "master.labels.for = 'masters'" })?;
    let last_start = rig.stamps(TASKS)?[TASKS - 1].at;
    // This clears their stamps.
    rig.time(&["undrain", "n2"])?;
    ensure!(
        (rig.cluster.status("service")["master"]["node"] == "n1") == with_master,
        "the master is misplaced"
    );
    let processes = [rig.node_processes("n1")?, rig.cluster.pids("service")].concat();

    processes.iter().for_each(|&pid| signal(pid, Signal::SIGSTOP));
    let replaced = rig.stamps(TASKS);
    processes.iter().for_each(|&pid| signal(pid, Signal::SIGCONT));
    Ok(millis(last_start, replaced?[TASKS - 1].at))
}
