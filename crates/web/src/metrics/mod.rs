//! The metrics, for Prometheus.
//!
//! Unlike every other route, these call this resource manager and not the one that leads. So a standby answers
//! while none does, and repeats none of the leader's series.

mod cluster;
mod daemons;
mod jobs;
mod sheet;

use std::{collections::BTreeMap, fmt, time::Duration};

use axum::{
    Json, Router,
    extract::{FromRequestParts, MatchedPath, Path, Request, State},
    http::{HeaderMap, StatusCode, Uri, header, request::Parts},
    middleware::Next,
    response::{IntoResponse, Response},
    routing::get,
};
use heddle_protocol::{
    transport::{self, Authorized, BadEndpoint, Peer},
    wire::{
        ClusterReport, ClusterReportRequest, ManagerVitals, NodeFiguresRequest, NodeState, Overview,
        OverviewRequest, VitalsRequest, monitoring_client::MonitoringClient, views_client::ViewsClient,
        vitals_client::VitalsClient,
    },
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{task::spawn_blocking, try_join};
use tonic::{Code, Status, transport::Channel};

use self::sheet::Sheet;
use crate::{Caller, Problem, Web, gate, server::Connection};

/// Under the ten seconds that Prometheus waits, so that it is told why.
const PATIENCE: Duration = Duration::from_secs(5);
/// A report lists every node.
const LARGEST_REPORT: usize = 64 << 20;

/// What the metrics keep from one request to the next.
pub struct Metrics {
    own_manager: Channel,
    /// By route and status.
    requests: Mutex<BTreeMap<(String, StatusCode), u64>>,
}

impl Metrics {
    /// It connects at the first scrape.
    pub fn new(own_address: &str, authority: &str) -> Result<Self, BadEndpoint> {
        let own_manager = transport::endpoint(own_address, authority, Peer::Manager)?.timeout(PATIENCE);
        Ok(Self { own_manager: own_manager.connect_lazy(), requests: Mutex::default() })
    }
}

/// A channel to this resource manager, with the token of whoever made the request.
struct OwnManager(Authorized);

impl FromRequestParts<Web> for OwnManager {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, web: &Web) -> Result<Self, Problem> {
        let found = parts.extensions.get().zip(parts.extensions.get::<Connection>());
        let (Caller(client), connection) = found.ok_or_else(gate::no_credentials)?;
        let token = web.relay.bearer(&client.credentials().token, connection.peer())?;
        Ok(Self(token.on(web.metrics.own_manager.clone())))
    }
}

pub fn routes() -> Router<Web> {
    Router::new()
        .route("/metrics", get(of_manager))
        .route("/metrics/nodes", get(targets))
        .route("/metrics/nodes/{node}", get(of_node))
}

/// By the route's pattern, so that no caller can make up a series.
pub async fn count_request(State(web): State<Web>, request: Request, next: Next) -> Response {
    let route = request.extensions().get().map_or("none", MatchedPath::as_str).to_owned();
    let response = next.run(request).await;
    *web.metrics.requests.lock().entry((route, response.status())).or_default() += 1;
    response
}

async fn of_manager(State(web): State<Web>, OwnManager(channel): OwnManager) -> Result<Response, Problem> {
    let (vitals, leads) = vitals(channel.clone()).await.map_err(problem)?;
    let of_cluster = match leads {
        true => Some(
            try_join!(overview(channel.clone()), report(channel, ClusterReportRequest::default()))
                .map_err(problem)?,
        ),
        false => None,
    };
    let requests = web.metrics.requests.lock().clone();
    page(move |sheet| {
        daemons::manager(sheet, &vitals)?;
        let requests = requests.iter().map(|((route, status), &count)| {
            ([("route", &**route), ("status", status.as_str())], count as f64)
        });
        sheet.family("heddle_http_requests_total", "HTTP requests that have been answered.", requests)?;
        let Some((overview, report)) = &of_cluster else { return Ok(()) };
        cluster::sums(sheet, overview)?;
        cluster::write(sheet, report)
    })
    .await
}

/// Prometheus's HTTP service discovery. Each node is scraped through the address that this was asked at.
async fn targets(
    OwnManager(channel): OwnManager,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Json<Vec<Value>>, Problem> {
    let host = uri.authority().map(|it| it.as_str()).or_else(|| headers.get(header::HOST)?.to_str().ok());
    let host = host.ok_or_else(|| Problem::new(StatusCode::BAD_REQUEST, "the request names no host"))?;
    if !vitals(channel.clone()).await.map_err(problem)?.1 {
        return Ok(Json(Vec::new()));
    }
    let nodes = report(channel, ClusterReportRequest { only_nodes: true }).await.map_err(problem)?.nodes;
    let expected = nodes
        .iter()
        .filter(|it| it.connected || !matches!(it.state(), NodeState::Lost | NodeState::Decommissioned));
    let target = |name| json!({"targets": [host], "labels": {"node": name, "__metrics_path__": format!("/metrics/nodes/{name}")}});
    Ok(Json(expected.map(|node| target(&node.name)).collect()))
}

async fn of_node(OwnManager(channel): OwnManager, Path(node): Path<String>) -> Result<Response, Problem> {
    let mut manager = MonitoringClient::new(channel);
    let figures = manager.report_node(NodeFiguresRequest { node }).await.map_err(problem)?.into_inner();
    page(move |sheet| daemons::node(sheet, &figures)).await
}

/// With whether it leads.
async fn vitals(channel: Authorized) -> Result<(ManagerVitals, bool), Status> {
    let vitals = VitalsClient::new(channel).read_vitals(VitalsRequest {}).await?.into_inner();
    let leads = vitals.standing.as_ref().is_some_and(|standing| standing.leads);
    Ok((vitals, leads))
}

async fn report(channel: Authorized, request: ClusterReportRequest) -> Result<ClusterReport, Status> {
    let mut manager = MonitoringClient::new(channel).max_decoding_message_size(LARGEST_REPORT);
    Ok(manager.report_cluster(request).await?.into_inner())
}

async fn overview(channel: Authorized) -> Result<Overview, Status> {
    Ok(ViewsClient::new(channel).get_overview(OverviewRequest {}).await?.into_inner())
}

/// It is written on another thread, since it can be megabytes, and every other request shares this one.
async fn page(
    fill: impl Fn(&mut Sheet<'_>) -> fmt::Result + Send + Sync + 'static,
) -> Result<Response, Problem> {
    match spawn_blocking(|| sheet::render(fill)).await {
        Ok(Ok(text)) => Ok(([(header::CONTENT_TYPE, sheet::CONTENT_TYPE)], text).into_response()),
        _ => Err(Problem::new(StatusCode::INTERNAL_SERVER_ERROR, "cannot write the metrics")),
    }
}

fn problem(status: Status) -> Problem {
    let code = match status.code() {
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        Code::PermissionDenied => StatusCode::FORBIDDEN,
        Code::NotFound => StatusCode::NOT_FOUND,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    };
    Problem::new(code, transport::root_cause(&status))
}
