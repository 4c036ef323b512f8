//! Two resource managers on three members of etcd, all on this machine.

use std::time::SystemTime;

use anyhow::{Result, ensure};
use integration_tests::signal;
use nix::sys::signal::Signal;

use super::{
    Figure,
    Target::{AtLeast, AtMost, Unset},
    history::run_jobs,
    rig::{Rig, Tools, millis, settle},
    workloads::{churn_rate, figure, repeat},
};

const TASKS: usize = 100;

pub fn failover(tools: &Tools) -> Result<Vec<Figure>> {
    let mut rig = tools.replicated_rig(128)?;
    rig.start_service_with(TASKS, "stateful = true\naffinity_wait = '0s'")?;
    rig.stamps(TASKS)?;
    let pids = rig.cluster.pids("service");
    let (killed, stopped) =
        (change_leaders(&mut rig, Signal::SIGKILL)?, change_leaders(&mut rig, Signal::SIGTERM)?);
    let with_etcds = (0..5).map(|_| kill_both_leaders(&mut rig)).collect::<Result<Vec<_>>>()?;
    run_jobs(&rig, 0)?;
    let figures = vec![
        figure("leader killed, to a new job's first instruction", "ms", AtMost(3000.0), killed),
        figure("the same for a planned stop", "ms", AtMost(300.0), stopped),
        figure("killed together with etcd's leader", "ms", Unset, with_etcds),
        figure(
            "leader killed, with 10,000 stored jobs",
            "ms",
            AtMost(3000.0),
            change_leaders(&mut rig, Signal::SIGKILL)?,
        ),
        figure(
            "the same for a planned stop",
            "ms",
            AtMost(300.0),
            change_leaders(&mut rig, Signal::SIGTERM)?,
        ),
    ];
    ensure!(rig.cluster.pids("service") == pids, "a task was restarted");
    Ok(figures)
}

/// In pairs, since the machine's speed drifts.
pub fn churn(tools: &Tools) -> Result<Vec<Figure>> {
    let rates = |tasks| {
        let on_sled = churn_rate(&tools.rig(16)?, tasks)?;
        churn_rate(&tools.replicated_rig(16)?, tasks).map(|on_etcd| (on_etcd, on_etcd / on_sled))
    };
    let (short, short_ratio): (Vec<_>, Vec<_>) = repeat(5, || rates(1000))?.into_iter().unzip();
    let (long, long_ratio): (Vec<_>, Vec<_>) = repeat(3, || rates(10_000))?.into_iter().unzip();
    let rig = tools.replicated_rig(128)?;
    let latency = repeat(21, || {
        settle();
        Ok(millis(rig.run_batch(1)?.0, rig.stamps(1)?[0].at))
    });
    Ok(vec![
        figure("1,000 short tasks on etcd", "a second", Unset, short),
        figure("against the same on sled", "times", AtLeast(0.8), short_ratio),
        figure("10,000 short tasks on etcd", "a second", Unset, long),
        figure("against the same on sled", "times", AtLeast(0.8), long_ratio),
        figure("`heddle run` to first instruction, on etcd", "ms", Unset, latency?),
    ])
}

/// The job is submitted once the old leader no longer leads, so it is the successor that starts it.
fn change_leaders(rig: &mut Rig, how: Signal) -> Result<Vec<f64>> {
    let mut change = || {
        let leader = rig.cluster.leader();
        settle();
        let (daemon, began) = (rig.cluster.daemon(&leader), SystemTime::now());
        signal(daemon.pid(), how);
        integration_tests::until("the leader to go", || {
            how == Signal::SIGKILL || rig.cluster.leader() != leader
        });
        rig.run_batch(1)?;
        let took = millis(began, rig.stamps(1)?[0].at);
        rig.cluster.restart_daemon(&leader, how);
        Ok(took)
    };
    (0..7).map(|_| change()).collect()
}

/// As when they are on one machine.
fn kill_both_leaders(rig: &mut Rig) -> Result<f64> {
    let (leader, member) = (rig.cluster.leader(), rig.cluster.etcd().leader());
    settle();
    let began = SystemTime::now();
    signal(rig.cluster.daemon(&leader).pid(), Signal::SIGKILL);
    rig.cluster.etcd().kill_member(member);
    rig.run_batch(1)?;
    let took = millis(began, rig.stamps(1)?[0].at);
    rig.cluster.etcd().start_member(member);
    rig.cluster.restart_daemon(&leader, Signal::SIGKILL);
    Ok(took)
}
