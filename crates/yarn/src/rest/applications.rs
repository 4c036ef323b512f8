//! Listing, showing and killing applications.

use std::collections::BTreeMap;

use axum::{
    Json,
    body::Bytes,
    extract::OriginalUri,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use heddle_protocol::{
    Clock,
    wire::{ApplicationId, JobStatus},
};
use serde::Deserialize;
use serde_json::{Value, json, value::to_raw_value};

use super::{
    Answer,
    parameters::{Named, Parameters, json_body},
    submitting::Number,
    words::Word,
};
use crate::{
    hadoop::{ApplicationReport, FinalApplicationStatus, GetApplicationsRequest, YarnApplicationState},
    ids,
    manager::Caller,
    refusal::Refusal,
    reports::queue_path,
};

#[derive(Deserialize)]
struct NewState {
    state: String,
}

#[derive(Deserialize)]
struct NewQueue {
    queue: String,
}

#[derive(Deserialize)]
struct NewPriority {
    priority: Number,
}

pub async fn list(caller: Caller, asked: Parameters) -> Result<Response, Refusal> {
    let states = [asked.words::<YarnApplicationState>("states")?, asked.words("state")?].concat();
    let (endings, limit) = (asked.words::<FinalApplicationStatus>("finalStatus")?, asked.number("limit", 1)?);
    let request = GetApplicationsRequest {
        application_types: asked.list("applicationTypes"),
        application_states: states.into_iter().map(Into::into).collect(),
        users: Vec::from_iter(asked.text("user")),
        queues: Vec::from_iter(asked.text("queue")),
        // The limit is on what is left by every filter.
        limit: limit.filter(|_| endings.is_empty()),
        start_begin: asked.number("startedTimeBegin", 0)?,
        start_end: asked.number("startedTimeEnd", 0)?,
        finish_begin: asked.number("finishedTimeBegin", 0)?,
        finish_end: asked.number("finishedTimeEnd", 0)?,
        application_tags: asked.list("applicationTags"),
        name: asked.text("name"),
        scope: None,
    };
    let jobs = caller.jobs(request).await?;
    let wanted = jobs
        .iter()
        .map(|job| (job, caller.report(job)))
        .filter(|(_, report)| endings.is_empty() || endings.contains(&report.final_application_status()))
        .take(limit.map_or(usize::MAX, |limit| limit as usize));
    // Each is written out at once, since as a tree it takes ten times the memory.
    let apps = Vec::from_iter(wanted.flat_map(|(job, report)| to_raw_value(&describe(job, &report))));
    Ok(Json(BTreeMap::from([("apps", BTreeMap::from([("app", apps)]))])).into_response())
}

pub async fn statistics(caller: Caller, asked: Parameters) -> Answer {
    let mut states = asked.words::<YarnApplicationState>("states")?;
    if states.is_empty() {
        states.extend(YarnApplicationState::all());
    }
    states.sort();
    states.dedup();
    let kind = match &*asked.list("applicationTypes") {
        [] => "*".to_owned(),
        [only] => only.to_lowercase(),
        _ => return Err(Refusal::bad_request("`applicationTypes` may name one type at most")),
    };
    let mut reports = caller.applications(GetApplicationsRequest::default()).await?;
    reports.retain(|report| kind == "*" || report.application_type().trim().to_lowercase() == kind);
    let items = states.into_iter().map(|state| {
        let count = reports.iter().filter(|report| report.yarn_application_state() == state).count();
        json!({ "state": state.word(), "type": kind, "count": count })
    });
    Ok(Json(json!({ "appStatInfo": { "statItem": Value::from_iter(items) } })))
}

pub async fn show(caller: Caller, Named(id): Named) -> Answer {
    let (job, report) = tokio::try_join!(caller.job(id), caller.application(id))?;
    Ok(Json(json!({ "app": describe(&job, &report) })))
}

pub async fn state(caller: Caller, Named(id): Named) -> Answer {
    Ok(Json(json!({ "state": caller.report(&caller.job(id).await?).yarn_application_state().word() })))
}

pub async fn kill(
    caller: Caller,
    Named(id): Named,
    OriginalUri(uri): OriginalUri,
    body: Bytes,
) -> Result<Response, Refusal> {
    let NewState { state: wanted } = json_body(&body)?;
    if YarnApplicationState::read("state", &wanted)? != YarnApplicationState::Killed {
        return Err(Refusal::bad_request("the only state that an application can be given is KILLED"));
    }
    let is_done = caller.kill(id).await?;
    let now = state(caller, Named(id)).await?;
    let location = [(header::LOCATION, uri.path().trim_end_matches("/state"))];
    Ok(if is_done { now.into_response() } else { (StatusCode::ACCEPTED, location, now).into_response() })
}

pub async fn queue(caller: Caller, Named(id): Named) -> Answer {
    Ok(Json(json!({ "queue": queue_path(&caller.job(id).await?.queue) })))
}

/// As in Hadoop, asking for what it has already is no change.
pub async fn keep_queue(caller: Caller, Named(id): Named, body: Bytes) -> Answer {
    let (NewQueue { queue }, present) = (json_body(&body)?, caller.job(id).await?.queue);
    let path = queue_path(&present);
    if queue == present || queue == path {
        Ok(Json(json!({ "queue": path })))
    } else {
        Err(is_fixed("queue"))
    }
}

pub async fn priority(caller: Caller, Named(id): Named) -> Answer {
    Ok(Json(json!({ "priority": caller.job(id).await?.priority })))
}

pub async fn keep_priority(caller: Caller, Named(id): Named, body: Bytes) -> Answer {
    let (NewPriority { priority }, present) = (json_body(&body)?, caller.job(id).await?.priority);
    if priority.0 == i64::from(present) {
        Ok(Json(json!({ "priority": present })))
    } else {
        Err(is_fixed("priority"))
    }
}

/// In milliseconds, until `finished` or, if that is zero, now.
pub fn elapsed(started: i64, finished: i64) -> i64 {
    let until = if finished > 0 { finished } else { ids::millis(Clock::wall().0) };
    if started > 0 { (until - started).max(0) } else { 0 }
}

fn is_fixed(what: &str) -> Refusal {
    Refusal::bad_request(format!(
        "an application's {what} cannot be changed\nhint: kill it, and submit it again"
    ))
}

fn describe(job: &JobStatus, report: &ApplicationReport) -> Value {
    let id = ApplicationId::from(report.application_id.unwrap_or_default());
    let usage = report.app_resource_usage.clone().unwrap_or_default();
    let (used, has_ended) = (usage.used_resources.clone().unwrap_or_default(), report.finish_time() > 0);
    let tracking = match report.yarn_application_state() {
        _ if has_ended => "History",
        YarnApplicationState::Running => "ApplicationMaster",
        _ => "UNASSIGNED",
    };
    let mut description = json!({
        "id": id.to_string(),
        "user": report.user(),
        "name": report.name(),
        "queue": report.queue(),
        "state": report.yarn_application_state().word(),
        "finalStatus": report.final_application_status().word(),
        "progress": percent(report.progress()),
        "trackingUI": tracking,
        "trackingUrl": report.tracking_url(),
        "diagnostics": report.diagnostics(),
        "clusterId": id.cluster_timestamp,
        "applicationType": report.application_type(),
        "applicationTags": report.application_tags.join(","),
        "priority": job.priority,
        "startedTime": report.start_time(),
        "launchTime": report.launch_time(),
        "finishedTime": report.finish_time(),
        "elapsedTime": elapsed(report.start_time(), report.finish_time()),
        "allocatedMB": used.memory(),
        "allocatedVCores": used.virtual_cores(),
        "runningContainers": usage.num_used_containers(),
        "appNodeLabelExpression": report.app_node_label_expression(),
        "unmanagedApplication": report.unmanaged_application(),
    });
    if report.rpc_port() > 0 {
        description["amRPCAddress"] = format!("{}:{}", report.host(), report.rpc_port()).into();
    }
    if let Some(node) =
        job.application.as_ref().map(|it| &*it.master_yarn_address).filter(|it| !it.is_empty())
    {
        description["masterNodeId"] = node.into();
    }
    description
}

/// To as many places as a float has.
pub fn percent(fraction: f32) -> f64 {
    (f64::from(fraction) * 1e6).round() / 1e4
}
