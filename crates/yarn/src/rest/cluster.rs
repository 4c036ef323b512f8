//! The cluster as a whole, and its nodes.

use std::collections::BTreeMap;

use axum::{
    Json,
    extract::{Path, State},
};
use heddle_protocol::Resources;
use serde_json::{Value, json};

use super::{Answer, parameters::Parameters, scheduler, words::Word};
use crate::{
    hadoop::{GetApplicationsRequest, NodeReport, NodeState, Resource, YarnApplicationState},
    ids,
    manager::{Caller, Manager},
    refusal::Refusal,
};

/// The release whose protocols are spoken. Tools choose what to ask for by it.
const HADOOP_VERSION: &str = "3.5.0";
/// Those whose room counts as the cluster's.
const IN_SERVICE: [NodeState; 2] = [NodeState::Running, NodeState::Decommissioning];

pub async fn info(State(manager): State<Manager>, caller: Caller) -> Answer {
    // Only a call can tell whether a token is still good.
    caller.token().await?;
    let build = concat!("Heddle ", env!("CARGO_PKG_VERSION"));
    Ok(Json(json!({ "clusterInfo": {
        "id": manager.timestamp(),
        "startedOn": manager.timestamp(),
        "state": "STARTED",
        "haState": if manager.leads() { "ACTIVE" } else { "STANDBY" },
        "resourceManagerVersion": HADOOP_VERSION,
        "resourceManagerBuildVersion": build,
        "hadoopVersion": HADOOP_VERSION,
        "hadoopBuildVersion": build,
    } })))
}

pub async fn metrics(caller: Caller) -> Answer {
    let (nodes, applications, mut queues) = tokio::try_join!(
        caller.nodes(&[]),
        caller.applications(GetApplicationsRequest::default()),
        scheduler::statuses(&caller)
    )?;
    let apps = |state| applications.iter().filter(|it| it.yarn_application_state() == state).count();
    let count = |state| nodes.iter().filter(|node| node.node_state() == state).count();
    let serving = || nodes.iter().filter(|node| IN_SERVICE.contains(&node.node_state()));
    let sum =
        |part: fn(&NodeReport) -> Room| serving().map(part).fold([0; 2], |a, b| [a[0] + b[0], a[1] + b[1]]);
    let ([total_mb, total_cores], [used_mb, used_cores], [free_mb, free_cores]) =
        (sum(total), sum(used), sum(free));
    // Each queue's counts include its children's.
    queues.retain(|queue| !queue.name.contains('.'));
    let waiting =
        queues.iter().fold(Resources::default(), |sum, queue| sum + queue.waiting.unwrap_or_default());
    let waiting = ids::resource(waiting, &BTreeMap::new());
    Ok(Json(json!({ "clusterMetrics": {
        "appsSubmitted": applications.len(),
        "appsCompleted": apps(YarnApplicationState::Finished),
        "appsPending": apps(YarnApplicationState::Accepted),
        "appsRunning": apps(YarnApplicationState::Running),
        "appsFailed": apps(YarnApplicationState::Failed),
        "appsKilled": apps(YarnApplicationState::Killed),
        "reservedMB": 0,
        "availableMB": free_mb,
        "allocatedMB": used_mb,
        "pendingMB": waiting.memory(),
        "totalMB": total_mb,
        "reservedVirtualCores": 0,
        "availableVirtualCores": free_cores,
        "allocatedVirtualCores": used_cores,
        "pendingVirtualCores": waiting.virtual_cores(),
        "totalVirtualCores": total_cores,
        "containersAllocated": serving().map(|node| i64::from(node.num_containers())).sum::<i64>(),
        "containersReserved": 0,
        "containersPending": queues.iter().map(|queue| queue.waiting_containers).sum::<u64>(),
        "totalNodes": nodes.len(),
        "activeNodes": count(NodeState::Running),
        "lostNodes": count(NodeState::Lost),
        "unhealthyNodes": count(NodeState::Unhealthy),
        "decommissioningNodes": count(NodeState::Decommissioning),
        "decommissionedNodes": count(NodeState::Decommissioned),
        "rebootedNodes": 0,
        "shutdownNodes": 0,
    } })))
}

pub async fn nodes(caller: Caller, asked: Parameters) -> Answer {
    let nodes = caller.nodes(&asked.words("states")?).await?;
    Ok(Json(json!({ "nodes": { "node": Value::from_iter(nodes.iter().map(describe)) } })))
}

pub async fn node(caller: Caller, Path(id): Path<String>) -> Answer {
    let nodes = caller.nodes(&[]).await?;
    let found = nodes.iter().find(|node| node.node_id.as_ref().is_some_and(|it| it.to_string() == id));
    let unknown =
        || Refusal::not_found(format!("there is no node `{id:.300}`\nhint: a node's id is its HOST:PORT"));
    Ok(Json(json!({ "node": describe(found.ok_or_else(unknown)?) })))
}

pub fn amounts(resource: &Resource) -> Value {
    json!({ "memory": resource.memory(), "vCores": resource.virtual_cores() })
}

fn describe(node: &NodeReport) -> Value {
    let id = node.node_id.clone().unwrap_or_default();
    let ([used_mb, used_cores], [free_mb, free_cores]) = (used(node), free(node));
    let shown = |[memory, cores]: Room| json!({ "memory": memory, "vCores": cores });
    json!({
        "id": id.to_string(),
        "rack": node.rack_name(),
        "state": node.node_state().word(),
        "nodeHostName": id.host(),
        "nodeHTTPAddress": node.http_address(),
        "lastHealthUpdate": node.last_health_report_time(),
        "healthReport": node.health_report(),
        "numContainers": node.num_containers(),
        "usedMemoryMB": used_mb,
        "availMemoryMB": free_mb,
        "usedVirtualCores": used_cores,
        "availableVirtualCores": free_cores,
        "nodeLabels": node.node_labels,
        "usedResource": shown(used(node)),
        "availableResource": shown(free(node)),
        "totalResource": shown(total(node)),
    })
}

/// MiB, and cores.
type Room = [i64; 2];

fn room(resource: Option<&Resource>) -> Room {
    resource.map_or([0; 2], |resource| [resource.memory(), resource.virtual_cores().into()])
}

fn total(node: &NodeReport) -> Room {
    room(node.capability.as_ref())
}

fn used(node: &NodeReport) -> Room {
    room(node.used.as_ref())
}

fn free(node: &NodeReport) -> Room {
    let (total, used) = (total(node), used(node));
    [0, 1].map(|part| (total[part] - used[part]).max(0))
}
