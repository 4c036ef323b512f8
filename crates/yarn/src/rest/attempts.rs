//! An application's attempts, and their containers.

use axum::{Json, extract::Path};
use heddle_protocol::wire::ApplicationId;
use serde_json::{Value, json};

use super::{Answer, applications::elapsed, parameters::Named, words::Word};
use crate::{
    hadoop::{ApplicationAttemptReport, ContainerReport},
    manager::Caller,
    refusal::Refusal,
};

pub async fn list(caller: Caller, Named(id): Named) -> Answer {
    let (reports, mut attempts) = (caller.attempts(id).await?, Vec::new());
    // Only the latest has any.
    let latest = reports.last().and_then(|attempt| attempt.application_attempt_id).unwrap_or_default();
    let (containers, absent) = (caller.containers(id, latest.number()).await?, ContainerReport::default());
    for attempt in reports {
        let attempt_id = attempt.application_attempt_id.unwrap_or_default();
        let master =
            containers.iter().find(|it| it.container_id == attempt.am_container_id).unwrap_or(&absent);
        attempts.push(json!({
            "id": attempt_id.number(),
            "appAttemptId": attempt_id.to_string(),
            "appAttemptState": attempt.yarn_application_attempt_state().word(),
            "startTime": attempt.start_time(),
            "finishedTime": attempt.finish_time(),
            "containerId": text(attempt.am_container_id),
            "nodeId": text(master.node_id.as_ref()),
            "nodeHttpAddress": master.node_http_address(),
            "logsLink": master.log_url(),
            "blacklistedNodes": "",
        }));
    }
    Ok(Json(json!({ "appAttempts": { "appAttempt": attempts } })))
}

/// Hadoop gives one attempt in another shape than it lists them in. Neither that nor containers have a wrapper.
pub async fn show(caller: Caller, Named(id): Named, Path((_, attempt)): Path<(String, String)>) -> Answer {
    let attempt = find(&caller, id, &attempt).await?;
    Ok(Json(json!({
        "appAttemptId": text(attempt.application_attempt_id),
        "host": attempt.host(),
        "rpcPort": attempt.rpc_port(),
        "trackingUrl": attempt.tracking_url(),
        "originalTrackingUrl": attempt.original_tracking_url(),
        "diagnosticsInfo": attempt.diagnostics(),
        "appAttemptState": attempt.yarn_application_attempt_state().word(),
        "amContainerId": text(attempt.am_container_id),
        "startedTime": attempt.start_time(),
        "finishedTime": attempt.finish_time(),
    })))
}

pub async fn containers(
    caller: Caller,
    Named(id): Named,
    Path((_, attempt)): Path<(String, String)>,
) -> Answer {
    let containers = containers_of(&caller, id, &attempt).await?;
    Ok(Json(json!({ "container": Value::from_iter(containers.iter().map(describe)) })))
}

pub async fn container(
    caller: Caller,
    Named(id): Named,
    Path((_, attempt, name)): Path<(String, String, String)>,
) -> Answer {
    let containers = containers_of(&caller, id, &attempt).await?;
    let found = containers.iter().find(|container| text(container.container_id) == name);
    let found =
        found.ok_or_else(|| Refusal::not_found(format!("that attempt has no container `{name:.100}`")))?;
    Ok(Json(describe(found)))
}

/// By its id, or by its number alone.
async fn find(caller: &Caller, id: ApplicationId, name: &str) -> Result<ApplicationAttemptReport, Refusal> {
    let is_named = |attempt: &ApplicationAttemptReport| {
        attempt
            .application_attempt_id
            .is_some_and(|it| it.to_string() == name || name.parse() == Ok(it.number()))
    };
    let found = caller.attempts(id).await?.into_iter().find(is_named);
    found.ok_or_else(|| Refusal::not_found(format!("{id} has no attempt `{name:.100}`")))
}

async fn containers_of(
    caller: &Caller,
    id: ApplicationId,
    attempt: &str,
) -> Result<Vec<ContainerReport>, Refusal> {
    let attempt = find(caller, id, attempt).await?.application_attempt_id.unwrap_or_default();
    Ok(caller.containers(id, attempt.number()).await?)
}

fn describe(container: &ContainerReport) -> Value {
    let (size, node) = (container.resource.clone().unwrap_or_default(), text(container.node_id.as_ref()));
    json!({
        "containerId": text(container.container_id),
        "allocatedMB": size.memory(),
        "allocatedVCores": size.virtual_cores(),
        "assignedNodeId": node,
        "nodeId": node,
        "nodeHttpAddress": container.node_http_address(),
        "priority": container.priority.unwrap_or_default().priority(),
        "startedTime": container.creation_time(),
        "finishedTime": container.finish_time(),
        "elapsedTime": elapsed(container.creation_time(), container.finish_time()),
        "diagnosticsInfo": container.diagnostics_info(),
        "logUrl": container.log_url(),
        "containerExitStatus": container.container_exit_status(),
        "containerState": container.container_state().word(),
    })
}

fn text(id: Option<impl ToString>) -> String {
    id.map(|id| id.to_string()).unwrap_or_default()
}
