//! What the node counts as containers come and go, and what it measures when it is asked.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use heddle_protocol::{
    ContainerId, JobId, TaskId,
    wire::{
        ContainerStatus, DiskFigures, ExitReason, NodeFigures, NodeFiguresRequest, ProcessFigures, Usage,
        node_figures::{Containers, Totals, Used},
        node_meters_server::NodeMeters,
    },
};
use tokio::{
    sync::Mutex,
    task::spawn_blocking,
    time::{Instant, timeout_at},
};
use tonic::{Request, Response};

use crate::{core::Core, driver::Handle, localizer::Localizer, service::Reply};

/// For the keeper and the disks. The resource manager waits twice as long, so it still gets the rest.
const PATIENCE: Duration = Duration::from_millis(500);

/// Counts a process's start or, if the status has an exit, its container's end.
pub fn count(totals: &mut Totals, status: &ContainerStatus, waited: Option<Duration>) {
    let Some(exit) = &status.exit else {
        totals.launched += 1;
        return waited.into_iter().for_each(|waited| totals.launches.get_or_insert_default().observe(waited));
    };
    totals.out_of_memory += u64::from(exit.reason() == ExitReason::OutOfMemory);
    *match exit.reason() {
        _ if exit.is_success() => &mut totals.completed,
        reason if reason.is_ordered() => &mut totals.killed,
        _ => &mut totals.failed,
    } += 1;
}

/// Logs a step in a container's life. An exit's message is left out, since it can quote the job's command.
pub fn log(step: &str, status: &ContainerStatus, node: &str) {
    tracing::debug!(
        job = %JobId(status.job),
        container = %ContainerId(status.container),
        task = status.task.map(|task| TaskId(task).index()),
        node,
        pid = Some(status.pid).filter(|&pid| pid != 0),
        reason = status.exit.as_ref().map(|exit| exit.reason().word()),
        exit_code = status.exit.as_ref().and_then(|exit| exit.code),
        "{step}"
    );
}

/// What needs no measuring.
pub fn known(core: &Core, totals: &Totals) -> NodeFigures {
    let mut states = BTreeMap::new();
    core.live().for_each(|record| *states.entry(record.lifecycle.state()).or_default() += 1);
    let containers = states.into_iter().map(|(state, count)| Containers { state: state.into(), count });
    let (capacity, reserved) = core.capacity_and_reserved();
    NodeFigures {
        capacity: Some(capacity),
        reserved: Some(reserved),
        containers: containers.collect(),
        totals: Some(totals.clone()),
        ..NodeFigures::default()
    }
}

pub struct MeterService {
    driver: Handle,
    localizer: Arc<Localizer>,
    /// Each is held until its measurement ends, so that no more pile up behind a keeper or a disk that hangs.
    cpu: Arc<Mutex<CpuMeter>>,
    disks: Arc<Mutex<()>>,
}

impl MeterService {
    pub fn new(driver: Handle, localizer: Arc<Localizer>) -> Self {
        Self { driver, localizer, cpu: Arc::default(), disks: Arc::default() }
    }

    async fn used(&self) -> Option<Used> {
        let (mut cpu, driver) = (self.cpu.clone().lock_owned().await, self.driver.clone());
        let measure = async move {
            let live = driver.ask(|core, _| Ok(core.live().map(|it| it.status.container).collect()));
            let usage = driver.measure(live.await.ok()?).await.ok()?;
            Some(Used {
                memory_bytes: usage.iter().map(|it| it.memory_bytes).sum(),
                cpu_micros: cpu.add(&usage),
            })
        };
        tokio::spawn(measure).await.ok()?
    }

    async fn disks(&self) -> Option<Vec<DiskFigures>> {
        let (turn, localizer) = (self.disks.clone().lock_owned().await, self.localizer.clone());
        let measure = move || {
            let (_turn, Localizer { folders, states, .. }) = (turn, &*localizer);
            let paths = [
                ("data", &*folders.data),
                ("work", &folders.work),
                ("logs", &folders.logs),
                ("state", states.root()),
            ];
            paths.into_iter().filter_map(|(name, path)| DiskFigures::measure(name, path)).collect()
        };
        spawn_blocking(measure).await.ok()
    }
}

#[tonic::async_trait]
impl NodeMeters for MeterService {
    async fn read_figures(&self, _: Request<NodeFiguresRequest>) -> Reply<NodeFigures> {
        let (known, deadline) = (self.driver.figures().await?, Instant::now() + PATIENCE);
        let (used, disks) =
            tokio::join!(timeout_at(deadline, self.used()), timeout_at(deadline, self.disks()));
        let process = spawn_blocking(ProcessFigures::measure).await.map_err(std::io::Error::from)??;
        Ok(Response::new(NodeFigures {
            process: Some(process),
            disks: disks.ok().flatten().unwrap_or_default(),
            used: used.ok().flatten(),
            cache_bytes: self.localizer.cache.bytes(),
            log_bytes: self.localizer.logs.bytes(),
            ..known
        }))
    }
}

/// Adds up containers' CPU time, into a total that does not fall when one ends.
#[derive(Default)]
struct CpuMeter {
    /// None at first, when containers may be older than we are.
    last_seen: Option<HashMap<u64, u64>>,
    total: u64,
}

impl CpuMeter {
    fn add(&mut self, usage: &[Usage]) -> u64 {
        let seen = usage.iter().map(|it| (it.container, it.cpu_micros)).collect();
        if let Some(last) = self.last_seen.replace(seen) {
            let since_last =
                |it: &Usage| it.cpu_micros.saturating_sub(*last.get(&it.container).unwrap_or(&0));
            self.total += usage.iter().map(since_last).sum::<u64>();
        }
        self.total
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_time_outlasts_the_containers_that_used_it() {
        let mut meter = CpuMeter::default();
        for (seen, total) in [(&[(1, 10), (2, 5)][..], 0), (&[(2, 7)], 2), (&[(2, 1), (3, 4)], 6), (&[], 6)] {
            let usage = seen.iter().map(|&(container, cpu_micros)| Usage {
                container,
                cpu_micros,
                ..Usage::default()
            });
            assert_eq!(meter.add(&Vec::from_iter(usage)), total);
        }
    }
}
