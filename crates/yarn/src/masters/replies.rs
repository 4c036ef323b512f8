//! The parts of what a master is told. Java sees null for a field that is left out, so zeros are given too.

use std::collections::BTreeMap;

use heddle_protocol::{
    ContainerId,
    wire::{ApplicationId, NodeAccess, NodeState, NodeStatus, Signed},
};

use super::containers::{Ended, Held};
use crate::{
    exits,
    hadoop::{self, NodeUpdateType, SchedulerResourceTypes},
    hosts::View,
    ids, reports,
    tokens::{self, Purpose, Ticket},
};

pub fn registration(queue: &str, view: &View) -> hadoop::RegisterApplicationMasterResponse {
    let largest = ids::resource(view.largest, &view.most_named);
    hadoop::RegisterApplicationMasterResponse {
        queue: Some(reports::queue_path(queue)),
        scheduler_resource_types: vec![
            SchedulerResourceTypes::Memory.into(),
            SchedulerResourceTypes::Cpu.into(),
        ],
        resource_types: ids::resource_types(&largest),
        maximum_capability: Some(largest),
        ..Default::default()
    }
}

/// A reply with no news.
pub fn heartbeat(
    id: i32,
    refused: Vec<hadoop::UpdateContainerRequest>,
    view: &View,
) -> hadoop::AllocateResponse {
    let refuse = |request| hadoop::UpdateContainerError {
        reason: Some("Heddle does not change the size or the execution type of a YARN container".into()),
        update_request: Some(request),
        current_container_version: Some(0),
    };
    hadoop::AllocateResponse {
        response_id: Some(id),
        limit: Some(ids::resource(view.capacity, &BTreeMap::new())),
        num_cluster_nodes: Some(view.running.cast_signed()),
        update_errors: refused.into_iter().map(refuse).collect(),
        ..Default::default()
    }
}

pub fn container(
    application: ApplicationId,
    id: ContainerId,
    held: &Held,
    node: &NodeAccess,
) -> hadoop::Container {
    let node_id = ids::node_id(&node.yarn_address);
    hadoop::Container {
        id: Some(ids::container(application, held.stamp.attempt, id)),
        // Nodes serve no HTTP, but Spark splits this at its colon.
        node_http_address: Some(format!("{}:0", node_id.host())),
        node_id: Some(node_id),
        resource: Some(ids::resource(held.size, &held.named)),
        priority: Some(hadoop::Priority { priority: Some(held.stamp.priority) }),
        container_token: None,
        execution_type: Some(hadoop::ExecutionType::Guaranteed.into()),
        allocation_request_id: Some(held.stamp.request_id),
        version: Some(0),
    }
}

/// A container that has yet to be started.
pub fn grant(
    application: ApplicationId,
    id: ContainerId,
    held: &Held,
    node: &NodeAccess,
    grant: Signed,
) -> hadoop::Container {
    let token = Ticket { grant, task: held.task, revision: held.stamp.into() }.to_token(&node.yarn_address);
    hadoop::Container { container_token: Some(token), ..container(application, id, held, node) }
}

pub fn node_token(application: ApplicationId, node: &NodeAccess) -> hadoop::NmToken {
    hadoop::NmToken {
        node_id: Some(ids::node_id(&node.yarn_address)),
        token: tokens::derive(&node.token, Purpose::Node, Some(application), None, &node.yarn_address),
    }
}

pub fn completion(application: ApplicationId, ended: &Ended) -> hadoop::ContainerStatus {
    let (status, diagnostics) = match ended.was_released && ended.exit.reason().is_ordered() {
        true => (exits::ABORTED, "The container was released by its application".into()),
        false => (exits::status(&ended.exit), exits::diagnostics(&ended.exit, application, ended.task)),
    };
    hadoop::ContainerStatus {
        container_id: Some(ids::container(application, ended.attempt, ended.id)),
        state: Some(hadoop::ContainerState::Complete.into()),
        exit_status: Some(status),
        diagnostics: Some(diagnostics),
        ..Default::default()
    }
}

/// Of these containers, each with the attempt that it was granted to.
pub fn preemption(
    application: ApplicationId,
    containers: impl Iterator<Item = (ContainerId, u32)>,
) -> Option<hadoop::PreemptionMessage> {
    let name =
        |(id, attempt)| hadoop::PreemptionContainer { id: Some(ids::container(application, attempt, id)) };
    let container = Vec::from_iter(containers.map(name));
    (!container.is_empty()).then_some(hadoop::PreemptionMessage {
        strict_contract: Some(hadoop::StrictPreemptionContract { container }),
    })
}

pub fn node_update(node: &NodeStatus) -> hadoop::NodeReport {
    let kind = match node.state() {
        NodeState::Running => NodeUpdateType::Usable,
        NodeState::Draining => NodeUpdateType::Decommissioning,
        _ => NodeUpdateType::Unusable,
    };
    let seconds = node.drain.as_ref().and_then(|drain| drain.remaining_ms).map(|millis| millis / 1000);
    hadoop::NodeReport {
        node_update_type: Some(kind.into()),
        decommissioning_timeout: seconds.map(|seconds| seconds.min(i32::MAX as u64) as u32),
        ..reports::node_report(node)
    }
}
