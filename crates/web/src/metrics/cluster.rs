//! The metrics that only the leader has: of the cluster, its nodes' states, its queues and its jobs.

use std::fmt;

use heddle_protocol::{
    Resources,
    sharing::WHOLE,
    wire::{
        ClusterReport, DrainStatus, ExitReason, JobState, NodeState, Overview, QueueStatus, QueuesReply,
        cluster_report::{Jobs, Node, Totals},
        overview,
    },
};

use super::{
    jobs,
    sheet::{Sheet, by_resource, seconds, variants, word},
};

type Amount = fn(&QueueStatus) -> Option<Resources>;

#[rustfmt::skip]
const QUEUE_AMOUNTS: [(&str, &str, Amount); 5] = [
    ("heddle_queue_used", "What the queue's guaranteed containers hold.", |it| it.used),
    ("heddle_queue_opportunistic", "What its opportunistic ones would use.", |it| it.opportunistic),
    ("heddle_queue_guaranteed", "What it is guaranteed.", |it| it.guaranteed),
    ("heddle_queue_limit", "The most that it may hold.", |it| it.max),
    ("heddle_queue_waiting", "What its jobs are asking for.", |it| it.waiting),
];

#[rustfmt::skip]
pub fn write(sheet: &mut Sheet<'_>, report: &ClusterReport) -> fmt::Result {
    sheet.one("heddle_store_failing", "Whether nothing can be stored.", report.store_failing)?;
    sheet.one("heddle_store_unstored_seconds", "How long the oldest write has waited for the store.", seconds(report.unstored_micros))?;
    report.totals.iter().try_for_each(|it| totals(sheet, it))?;
    nodes(sheet, &report.nodes)?;
    report.queues.iter().try_for_each(|it| queues(sheet, it))?;
    report.jobs.iter().try_for_each(|it| active_jobs(sheet, it))
}

#[rustfmt::skip]
pub fn sums(sheet: &mut Sheet<'_>, overview: &Overview) -> fmt::Result {
    sheet.amount("heddle_cluster_capacity", "What the nodes that are in service have.", overview.capacity)?;
    sheet.amount("heddle_cluster_reserved", "What guaranteed containers hold.", overview.used)?;
    sheet.amount("heddle_cluster_opportunistic", "What opportunistic ones would use.", overview.opportunistic)?;
    sheet.one("heddle_containers", "Containers that have not ended, masters too.", overview.containers as f64)?;
    let mut by_state = |name, help, counts: &[(&str, u64)]| {
        sheet.family(name, help, counts.iter().map(|&(state, count)| ([("state", state)], count as f64)))
    };
    let overview::Nodes { running, unhealthy, draining, decommissioned, lost } = overview.nodes.unwrap_or_default();
    let nodes = [("running", running), ("unhealthy", unhealthy), ("draining", draining), ("decommissioned", decommissioned), ("lost", lost)];
    by_state("heddle_nodes", "Nodes.", &nodes.map(|(state, count)| (state, count.into())))?;
    let overview::Jobs { pending, running, succeeded, failed, killed } = overview.jobs.unwrap_or_default();
    let jobs = [("pending", pending), ("running", running), ("succeeded", succeeded), ("failed", failed), ("killed", killed)];
    by_state("heddle_jobs", "Jobs that are active, or are remembered.", &jobs.map(|(state, count)| (state, count.into())))?;
    by_state("heddle_tasks", "Tasks of active jobs.", &[("running", overview.tasks_running), ("waiting", overview.tasks_waiting)])
}

/// Each series is there from the start, or `increase` would miss its first count.
#[rustfmt::skip]
fn totals(sheet: &mut Sheet<'_>, totals: &Totals) -> fmt::Result {
    for (name, help, value) in [
        ("heddle_jobs_submitted_total", "Jobs that were accepted.", totals.submitted),
        ("heddle_containers_granted_total", "Containers that were granted.", totals.granted),
        ("heddle_preemption_notices_total", "Containers that were told that they would be preempted.", totals.preemption_notices),
        ("heddle_nodes_lost_total", "Nodes that were given up.", totals.nodes_lost),
    ] {
        sheet.one(name, help, value as f64)?;
    }
    let ends = variants(JobState::as_str_name).filter(|&(state, _)| JobState::try_from(state).is_ok_and(|it| it.is_final()));
    let ends = ends.map(|(state, word)| ([("state", word)], totals.jobs_ended.get(&state).map_or(0.0, |&it| it as f64)));
    sheet.family("heddle_jobs_ended_total", "Jobs that have ended.", ends)?;
    let ends = variants(ExitReason::as_str_name)
        .map(|(reason, word)| ([("reason", word)], totals.containers_ended.get(&reason).map_or(0.0, |&it| it as f64)));
    sheet.family("heddle_containers_ended_total", "Containers that have ended.", ends)?;
    sheet.histogram("heddle_store_commit_seconds", "From handing the store a write until it is safe.", totals.commits.as_ref())?;
    sheet.histogram("heddle_core_turn_seconds", "How long the scheduler's turns take.", totals.turns.as_ref())?;
    sheet.histogram("heddle_jobs_start_seconds", "From a job's submit until it is running.", totals.starts.as_ref())
}

#[rustfmt::skip]
fn nodes(sheet: &mut Sheet<'_>, nodes: &[Node]) -> fmt::Result {
    let states = nodes.iter().map(|it| (([("node", &*it.name)], [("state", word(it.state().as_str_name()))]), 1.0));
    sheet.family("heddle_node_state", "The node's present state.", states)?;
    let connected = nodes.iter().map(|it| ([("node", &*it.name)], it.connected.into()));
    sheet.family("heddle_node_connected", "Whether its node manager is connected.", connected)?;
    let drains = nodes.iter().filter(|it| it.drain() != DrainStatus::None);
    let statuses = drains.map(|it| (([("node", &*it.name)], [("status", word(it.drain().as_str_name()))]), 1.0));
    sheet.family("heddle_node_drain_status", "How far its drain has come.", statuses)?;
    let draining = nodes.iter().filter(|it| it.state() == NodeState::Draining);
    let ages = draining.map(|it| ([("node", &*it.name)], it.draining_ms as f64 / 1000.0));
    sheet.family("heddle_node_draining_seconds", "How long it has been draining.", ages)
}

#[rustfmt::skip]
fn queues(sheet: &mut Sheet<'_>, QueuesReply { queues, capacity, .. }: &QueuesReply) -> fmt::Result {
    for (name, help, amount) in QUEUE_AMOUNTS {
        let series = queues.iter().flat_map(|it| by_resource(amount(it)).map(|(label, value)| ([("queue", &*it.name), label], value)));
        sheet.family(name, help, series)?;
    }
    let share = |it: &QueueStatus| it.used.unwrap_or_default().share_of(capacity.unwrap_or_default(), WHOLE.into()) as f64 / f64::from(WHOLE);
    let labels = queues.iter().map(|it| [("queue", &*it.name)]);
    sheet.family("heddle_queue_share_ratio", "The largest part that it holds of any resource.", labels.clone().zip(queues.iter().map(share)))?;
    let waiting = queues.iter().map(|it| it.waiting_containers as f64);
    sheet.family("heddle_queue_waiting_containers", "How many containers its jobs are asking for.", labels.clone().zip(waiting))?;
    sheet.family("heddle_queue_jobs", "Its active jobs.", labels.zip(queues.iter().map(|it| it.jobs.into())))
}

#[rustfmt::skip]
fn active_jobs(sheet: &mut Sheet<'_>, jobs: &Jobs) -> fmt::Result {
    let longest = jobs.longest_pending_ms as f64 / 1000.0;
    sheet.one("heddle_jobs_longest_pending_seconds", "The longest that any job has now waited to start.", longest)?;
    let omitted = [([("reason", "young")], jobs.too_young.into()), ([("reason", "limit")], jobs.too_many.into())];
    sheet.family("heddle_jobs_omitted", "Active jobs that have no series of their own.", omitted)?;
    jobs::write(sheet, &jobs.shown)
}
