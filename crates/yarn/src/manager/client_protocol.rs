//! The methods of the client protocol.

use heddle_protocol::wire::claims::Holder;

use super::Caller;
use crate::{exception::Exception, hadoop::*, ids, ipc::Call};

pub async fn answer(caller: &Caller, call: Call) -> Result<Vec<u8>, Exception> {
    // The resource manager sees to it that the report is that of the master's own application.
    if matches!(call.login.holder, Holder::Master(_)) && call.method != "getApplicationReport" {
        return Err(Exception::access_denied(
            "an application's token can only get that application's report\n\
             hint: `heddle yarn-config DIR` makes a token that has a user's rights",
        ));
    }
    match &*call.method {
        "getNewApplication" => call.answer(async |(): ()| caller.new_application().await).await,
        "submitApplication" => call.answer(async |request| submit(caller, request).await).await,
        "forceKillApplication" => call.answer(async |request| kill(caller, request).await).await,
        "getApplicationReport" => call.answer(async |request| application(caller, request).await).await,
        "getApplications" => call.answer(async |request| applications(caller, request).await).await,
        "getApplicationAttemptReport" => call.answer(async |request| attempt(caller, request).await).await,
        "getApplicationAttempts" => call.answer(async |request| attempts(caller, request).await).await,
        "getContainerReport" => call.answer(async |request| container(caller, request).await).await,
        "getContainers" => call.answer(async |request| containers(caller, request).await).await,
        "getClusterNodes" => call.answer(async |request| nodes(caller, request).await).await,
        "getClusterMetrics" => call.answer(async |(): ()| metrics(caller).await).await,
        "getQueueInfo" => call.answer(async |request| queue(caller, request).await).await,
        "getQueueUserAcls" => call.answer(async |(): ()| queue_rights(caller).await).await,
        "getResourceTypeInfo" => call.answer(async |(): ()| resource_types(caller).await).await,
        method => Err(refusal(method).unwrap_or_else(|| call.unknown_method())),
    }
}

/// For those of Hadoop's methods that Heddle has nothing to translate to.
fn refusal(method: &str) -> Option<Exception> {
    let (what, hint) = match method {
        "moveApplicationAcrossQueues" => {
            ("move an application to another queue", "kill it, and submit it there")
        }
        "updateApplicationPriority" => ("change an application's priority", "kill it, and submit it again"),
        "updateApplicationTimeouts" => ("limit an application's lifetime", "kill it when its time is up"),
        "failApplicationAttempt" | "signalToContainer" => (
            "signal a container, or fail an attempt",
            "`heddle status APPLICATION` shows where each process is",
        ),
        "getDelegationToken" | "renewDelegationToken" | "cancelDelegationToken" => {
            ("make, renew or cancel tokens by RPC", "use `heddle yarn-config DIR` and `heddle token revoke`")
        }
        "getNewReservation" | "submitReservation" | "updateReservation" | "deleteReservation"
        | "listReservations" => ("reserve room ahead of time", "give a queue a guarantee"),
        "getResourceProfiles" | "getResourceProfile" => {
            ("name resource profiles", "ask for memory and vcores")
        }
        "getNodeToLabels"
        | "getLabelsToNodes"
        | "getClusterNodeLabels"
        | "getAttributesToNodes"
        | "getClusterNodeAttributes"
        | "getNodesToAttributes" => {
            ("list node labels or attributes by RPC", "`heddle nodes --json` shows each node's labels")
        }
        _ => return None,
    };
    Some(Exception::yarn(format!("Heddle cannot {what}\nhint: {hint}")))
}

async fn submit(caller: &Caller, request: SubmitApplicationRequest) -> Result<(), Exception> {
    caller.submit(request.application_submission_context.unwrap_or_default()).await
}

async fn kill(
    caller: &Caller,
    request: KillApplicationRequest,
) -> Result<KillApplicationResponse, Exception> {
    let has_ended = caller.kill(request.application_id.unwrap_or_default().into()).await?;
    Ok(KillApplicationResponse { is_kill_completed: Some(has_ended) })
}

async fn application(
    caller: &Caller,
    request: GetApplicationReportRequest,
) -> Result<GetApplicationReportResponse, Exception> {
    let report = caller.application(request.application_id.unwrap_or_default().into()).await?;
    Ok(GetApplicationReportResponse { application_report: Some(report) })
}

async fn applications(
    caller: &Caller,
    request: GetApplicationsRequest,
) -> Result<GetApplicationsResponse, Exception> {
    Ok(GetApplicationsResponse { applications: caller.applications(request).await? })
}

async fn attempt(
    caller: &Caller,
    request: GetApplicationAttemptReportRequest,
) -> Result<GetApplicationAttemptReportResponse, Exception> {
    let attempt = request.application_attempt_id.unwrap_or_default();
    let report = caller.attempt(attempt.application(), attempt.number()).await?;
    Ok(GetApplicationAttemptReportResponse { application_attempt_report: Some(report) })
}

async fn attempts(
    caller: &Caller,
    request: GetApplicationAttemptsRequest,
) -> Result<GetApplicationAttemptsResponse, Exception> {
    let application_attempts = caller.attempts(request.application_id.unwrap_or_default().into()).await?;
    Ok(GetApplicationAttemptsResponse { application_attempts })
}

async fn container(
    caller: &Caller,
    request: GetContainerReportRequest,
) -> Result<GetContainerReportResponse, Exception> {
    let report = caller.container(request.container_id.unwrap_or_default()).await?;
    Ok(GetContainerReportResponse { container_report: Some(report) })
}

async fn containers(
    caller: &Caller,
    request: GetContainersRequest,
) -> Result<GetContainersResponse, Exception> {
    let attempt = request.application_attempt_id.unwrap_or_default();
    Ok(GetContainersResponse {
        containers: caller.containers(attempt.application(), attempt.number()).await?,
    })
}

async fn nodes(
    caller: &Caller,
    request: GetClusterNodesRequest,
) -> Result<GetClusterNodesResponse, Exception> {
    Ok(GetClusterNodesResponse { node_reports: caller.nodes(&Vec::from_iter(request.node_states())).await? })
}

async fn metrics(caller: &Caller) -> Result<GetClusterMetricsResponse, Exception> {
    Ok(GetClusterMetricsResponse { cluster_metrics: Some(caller.metrics().await?) })
}

async fn queue(caller: &Caller, request: GetQueueInfoRequest) -> Result<GetQueueInfoResponse, Exception> {
    Ok(GetQueueInfoResponse { queue_info: caller.queue(request).await? })
}

async fn queue_rights(caller: &Caller) -> Result<GetQueueUserAclsInfoResponse, Exception> {
    Ok(GetQueueUserAclsInfoResponse { queue_user_acls: caller.queue_rights().await? })
}

async fn resource_types(caller: &Caller) -> Result<GetAllResourceTypeInfoResponse, Exception> {
    caller.token().await?;
    let largest = caller.manager.hosts().maximum().await?;
    Ok(GetAllResourceTypeInfoResponse { resource_type_info: ids::resource_types(&largest) })
}
