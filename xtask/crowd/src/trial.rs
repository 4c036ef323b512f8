//! What is done to the resource manager, in order, and what is measured meanwhile.

use std::{
    convert::Infallible,
    fs,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use heddle_client::{Client, Job, JobState, Kind};
use heddle_protocol::{
    credentials::Credentials,
    leader::Leader,
    wire::{
        ClusterReportRequest, Overview, OverviewRequest, monitoring_client::MonitoringClient,
        views_client::ViewsClient,
    },
};
use integration_tests::Cluster;
use nix::{sys::signal::Signal, time::ClockId, unistd::Pid};
use serde_json::{Value, json};
use tokio::{
    sync::mpsc,
    task::{AbortHandle, JoinSet},
    time::sleep,
};

use crate::{
    Plan,
    node::{self, Node},
    stage::Stage,
};

const JOINING_AT_ONCE: usize = 64;
const SUBMITTING_AT_ONCE: usize = 16;
/// More than a node has room for.
const START_QUEUE: usize = 1024;
const NEW_JOBS: usize = 300;
const BETWEEN_NEW_JOBS: Duration = Duration::from_millis(20);
const BETWEEN_LOOKS: Duration = Duration::from_millis(100);
/// A job that is placed on a node before its connection is seen to close waits out the node timeout, and no other
/// would be timed while the nodes are given up.
const TO_SEE_CLOSED: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(600);

struct Trial<'a> {
    cluster: &'a mut Cluster,
    plan: &'a Plan,
    stage: Arc<Stage>,
    client: Client,
    admin: Leader,
}

pub async fn run(cluster: &mut Cluster, plan: &Plan) -> Result<Value> {
    let (senders, starts): (Vec<_>, Vec<_>) = (0..plan.nodes).map(|_| mpsc::channel(START_QUEUE)).unzip();
    let (attached, running, confirmed) = Default::default();
    let (credentials, nodes) =
        (Credentials::load(&cluster.path("rm/join.toml"))?, (0..).map(node::name).zip(senders));
    let stage = Arc::new(Stage { credentials, nodes: nodes.collect(), attached, running, confirmed });
    let admin = Credentials::load(&cluster.admin())?;
    let (admin, client) = (admin.search()?.start()?, Client::connect(admin).await?);

    // No node serves anything, so they can all have one key certified.
    let key = rcgen::KeyPair::generate()?;
    let join = |(number, starts)| Node::join(stage.clone(), number, key.public_key_raw().into(), starts);
    let mut players = JoinSet::new();
    let joined = stream::iter(starts.into_iter().enumerate()).map(join).buffered(JOINING_AT_ONCE);
    let nodes: Vec<_> = joined.map_ok(|node| players.spawn(node.run())).try_collect().await?;
    let mut trial = Trial { cluster, plan, stage, client, admin };
    tokio::select! {
        figures = trial.run(&nodes) => figures,
        Err(refusal) = first_refusal(&mut players) => Err(refusal),
    }
}

async fn first_refusal(players: &mut JoinSet<Result<Infallible>>) -> Result<Infallible> {
    while let Some(ended) = players.join_next().await {
        if let Ok(refusal) = ended {
            return refusal;
        }
    }
    bail!("no node is left")
}

impl Trial<'_> {
    async fn run(&mut self, nodes: &[AbortHandle]) -> Result<Value> {
        self.until_whole(nodes.len(), 0).await?;
        let connected_mib = self.note("the nodes have joined")?;

        let (began, tasks) = (Instant::now(), self.plan.jobs * self.plan.tasks as usize);
        self.submit_services().await?;
        self.until_whole(nodes.len(), tasks).await?;
        let placing_s = began.elapsed().as_secs_f64();
        self.note("every task runs")?;

        let mut starts_ms = Vec::new();
        while starts_ms.len() < NEW_JOBS {
            starts_ms.push(self.time_new_job().await?);
        }
        let (began, lost_under_load) = (Instant::now(), self.nodes_lost().await?);
        let report_ms = began.elapsed().as_secs_f64() * 1000.0;
        let loaded_mib = self.note("new jobs have been timed")?;

        let began = Instant::now();
        self.cluster.stop_daemon("rm", Signal::SIGKILL);
        self.cluster.spawn_daemon("rm");
        self.until_whole(nodes.len(), tasks).await?;
        let recovery_s = began.elapsed().as_secs_f64();
        let (nodes_lost, recovered_mib) =
            (lost_under_load + self.nodes_lost().await?, self.note("it is whole again after kill -9")?);

        let (began, mut starts_in_loss_ms) = (Instant::now(), Vec::new());
        let (doomed, spared) = nodes.split_at(nodes.len() / 10);
        doomed.iter().for_each(AbortHandle::abort);
        sleep(TO_SEE_CLOSED).await;
        while starts_in_loss_ms.is_empty() || !self.is_whole(spared.len(), tasks).await {
            ensure!(began.elapsed() < PATIENCE, "the lost nodes' tasks were not replaced");
            starts_in_loss_ms.push(self.time_new_job().await?);
        }
        let replacing_s = began.elapsed().as_secs_f64();
        self.note("the tasks of a tenth of the nodes run elsewhere")?;

        Ok(json!({
            "connected_mib": [connected_mib],
            "placing_s": [placing_s],
            "loaded_mib": [loaded_mib],
            "starts_ms": starts_ms,
            "report_ms": [report_ms],
            "recovery_s": [recovery_s],
            "recovered_mib": [recovered_mib],
            "nodes_lost": [nodes_lost],
            "replacing_s": [replacing_s],
            "starts_in_loss_ms": starts_in_loss_ms,
        }))
    }

    async fn submit_services(&self) -> Result<()> {
        let mut job = Job::new(["imaginary"]);
        (job.kind, job.tasks) = (Kind::Service, Some(self.plan.tasks));
        let submit = async |number| {
            let mut job = job.clone();
            job.name = Some(format!("service{number}"));
            self.client.submit(&job).await.map(drop)
        };
        Ok(stream::iter(0..self.plan.jobs)
            .map(submit)
            .buffer_unordered(SUBMITTING_AT_ONCE)
            .try_collect()
            .await?)
    }

    /// Milliseconds from submitting a job of one task to hearing that it runs.
    async fn time_new_job(&self) -> Result<f64> {
        let began = Instant::now();
        let job = self.client.submit(&Job::new(["imaginary"])).await?.id;
        let status = self.client.wait_until(job, |status| status.state != JobState::Pending).await?;
        let taken = began.elapsed();
        ensure!(status.state == JobState::Running, "{job} did not start: {}", status.diagnostics);
        self.client.kill(job).await?;
        sleep(BETWEEN_NEW_JOBS).await;
        Ok(taken.as_secs_f64() * 1000.0)
    }

    async fn until_whole(&self, nodes: usize, tasks: usize) -> Result<()> {
        let began = Instant::now();
        while !self.is_whole(nodes, tasks).await {
            let Stage { attached, running, confirmed, .. } = &*self.stage;
            let sums = [attached, running, confirmed].map(|sum| sum.get());
            ensure!(began.elapsed() < PATIENCE, "nodes, running and confirmed tasks stay at {sums:?}");
            sleep(BETWEEN_LOOKS).await;
        }
        Ok(())
    }

    /// Whether the nodes, the masters and the resource manager all agree that there are just so many.
    async fn is_whole(&self, nodes: usize, tasks: usize) -> bool {
        let Stage { attached, running, confirmed, .. } = &*self.stage;
        let agrees = |seen: &Overview| {
            seen.tasks_running == tasks as u64 && seen.nodes.unwrap_or_default().running as usize == nodes
        };
        let mut views = ViewsClient::new(self.admin.clone());
        [attached.get(), running.get(), confirmed.get()] == [nodes, tasks, tasks]
            && views.get_overview(OverviewRequest {}).await.is_ok_and(|reply| agrees(reply.get_ref()))
    }

    /// Since the resource manager started, by the report that `/metrics` is made from.
    async fn nodes_lost(&self) -> Result<u64> {
        let mut monitoring = MonitoringClient::new(self.admin.clone());
        let report = monitoring.report_cluster(ClusterReportRequest::default()).await?.into_inner();
        Ok(report.totals.context("the report has no totals")?.nodes_lost)
    }

    /// Says how far the trial has got, and gives the most memory that the resource manager has had, in MiB.
    fn note(&self, step: &str) -> Result<f64> {
        let manager = Pid::from_raw(self.cluster.daemon("rm").pid());
        let status = fs::read_to_string(format!("/proc/{manager}/status"))?;
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("it has exited")?;
        let peak = peak.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0;
        let cpu = |pid| anyhow::Ok(Duration::from(ClockId::pid_cpu_clock_id(pid)?.now()?));
        let (theirs, ours) = (cpu(manager)?, cpu(Pid::this())?);
        eprintln!(
            "{step}: heddle-rm has used {theirs:.1?} of CPU and {peak:.0} MiB, and the players {ours:.1?}"
        );
        Ok(peak)
    }
}
