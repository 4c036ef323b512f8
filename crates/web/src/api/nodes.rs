//! Nodes, their drains, and the lists of hosts.

use axum::{
    Json,
    extract::{OriginalUri, Path},
    response::Response,
};
use axum_extra::extract::Query;
use futures_util::{TryStreamExt, stream};
use heddle_client::{
    ContainerStatus, Drain, Exclusion, Hosts, HostsChange, NodeQuery, NodeState, NodeStatus, Timeout,
};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{
    extract::{DryRun, Limit},
    jobs::Wait,
    reply::{page, settled},
};
use crate::{Caller, Problem, Web};

pub fn routes() -> OpenApiRouter<Web> {
    OpenApiRouter::new()
        .routes(routes!(list_nodes))
        .routes(routes!(get_node))
        .routes(routes!(list_containers))
        .routes(routes!(drain))
        .routes(routes!(undrain))
        .routes(routes!(forget))
        .routes(routes!(get_hosts, apply_hosts))
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct WhichNodes {
    /// Only nodes in this state. May be repeated.
    state: Vec<NodeState>,
    /// Only those in this rack.
    rack: Option<String>,
    /// Text to look for in names, racks, addresses and labels.
    search: String,
    /// The size of a page. 1000 by default.
    #[param(value_type = Option<u32>, minimum = 1, maximum = 1000)]
    limit: Option<Limit>,
    /// Where the page starts, as `Link` gives it.
    start: String,
}

/// List the nodes, by name
#[utoipa::path(
    get, path = "/nodes", tag = "nodes", params(WhichNodes),
    responses((status = 200, description = "A page. `Link` gives the next.", body = Vec<NodeStatus>)),
)]
async fn list_nodes(
    Caller(client): Caller,
    OriginalUri(uri): OriginalUri,
    Query(which): Query<WhichNodes>,
) -> Result<Response, Problem> {
    let mut query = NodeQuery::default();
    (query.states, query.rack, query.search) = (which.state, which.rack, which.search);
    (query.limit, query.start) = (which.limit.unwrap_or(Limit::MOST).0, which.start);
    let found = client.search_nodes(&query).await?;
    Ok(page(&uri, found.items, found.next))
}

/// Show a node, or wait for its drain
#[utoipa::path(
    get, path = "/nodes/{node}", tag = "nodes", params(Wait),
    responses((status = 200, description = "The node.", body = NodeStatus)),
)]
async fn get_node(
    Caller(client): Caller,
    Path(node): Path<String>,
    Query(Wait { wait }): Query<Wait>,
) -> Result<Json<NodeStatus>, Problem> {
    let now = client.node(&node).await?;
    let changes = client.watch_drain(&[node]).map_ok(|nodes| stream::iter(nodes.into_iter().map(Ok)));
    settled(now, changes.try_flatten(), |_| wait.is_none(), wait).await
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct WhichContainers {
    /// The size of a page. 100 by default.
    #[param(value_type = u32, minimum = 1, maximum = 1000)]
    limit: Limit,
    /// Where the page starts, as `Link` gives it.
    start: u64,
}

/// List a node's containers
#[utoipa::path(
    get, path = "/nodes/{node}/containers", tag = "nodes", params(WhichContainers),
    responses((status = 200, description = "A page. `Link` gives the next.", body = Vec<ContainerStatus>)),
)]
async fn list_containers(
    Caller(client): Caller,
    OriginalUri(uri): OriginalUri,
    Path(node): Path<String>,
    Query(which): Query<WhichContainers>,
) -> Result<Response, Problem> {
    let found = client.containers(&node, which.start, which.limit.0).await?;
    Ok(page(&uri, found.items, found.next))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct DrainOrder {
    /// Their names. No task is moved from one of them to another.
    nodes: Vec<String>,
    /// Stop whatever is left this long after the node's drain first began. `never` by default.
    #[serde(default)]
    #[schema(value_type = String, example = "1h")]
    timeout: Timeout,
    /// Stop stateful tasks until the node is back, instead of moving them.
    #[serde(default)]
    in_place: bool,
}

/// Empty nodes, so that they can be switched off
#[utoipa::path(
    post, path = "/drain", tag = "nodes", request_body = DrainOrder,
    responses((status = 200, description = "The order is stored.", body = Vec<NodeStatus>)),
)]
async fn drain(
    Caller(client): Caller,
    Json(order): Json<DrainOrder>,
) -> Result<Json<Vec<NodeStatus>>, Problem> {
    Ok(Json(client.drain(&order.nodes, how(order.timeout, order.in_place)).await?))
}

fn how(timeout: Timeout, in_place: bool) -> Drain {
    let mut drain = Drain::default();
    (drain.timeout, drain.in_place) = (timeout, in_place);
    drain
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NodeNames {
    nodes: Vec<String>,
}

/// Put nodes that are draining or decommissioned back in service
#[utoipa::path(
    post, path = "/undrain", tag = "nodes", request_body = NodeNames,
    responses((status = 200, description = "The nodes.", body = Vec<NodeStatus>)),
)]
async fn undrain(
    Caller(client): Caller,
    Json(names): Json<NodeNames>,
) -> Result<Json<Vec<NodeStatus>>, Problem> {
    Ok(Json(client.undrain(&names.nodes).await?))
}

/// Remove nodes that are lost, or are decommissioned and switched off
#[utoipa::path(
    post, path = "/forget", tag = "nodes", request_body = NodeNames,
    responses((status = 200, description = "Their names.", body = Vec<String>)),
)]
async fn forget(Caller(client): Caller, Json(names): Json<NodeNames>) -> Result<Json<Vec<String>>, Problem> {
    client.forget_nodes(&names.nodes).await?;
    Ok(Json(names.nodes))
}

/// Show the lists of hosts that are included and excluded
#[utoipa::path(
    get, path = "/hosts", tag = "nodes",
    responses((status = 200, description = "The lists.", body = Hosts)),
)]
async fn get_hosts(Caller(client): Caller) -> Result<Json<Hosts>, Problem> {
    Ok(Json(client.hosts().await?))
}

/// A list that is left out stays as it is.
#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
struct NewHosts {
    /// The only nodes that may work, unless it lists none.
    include: Option<Vec<String>>,
    /// The nodes to drain and keep out.
    exclude: Option<Vec<Exclusion>>,
    /// That of the drains. `never` by default.
    #[schema(value_type = String, example = "1h")]
    timeout: Timeout,
    /// Stop stateful tasks until the node is back, instead of moving them.
    in_place: bool,
}

/// Replace the lists of hosts, and drain or put back nodes to match
#[utoipa::path(
    put, path = "/hosts", tag = "nodes", params(DryRun), request_body = NewHosts,
    responses((status = 200, description = "The lists, and what they come to.", body = Hosts)),
)]
async fn apply_hosts(
    Caller(client): Caller,
    Query(DryRun { dry_run }): Query<DryRun>,
    Json(new): Json<NewHosts>,
) -> Result<Json<Hosts>, Problem> {
    let mut change = HostsChange::default();
    (change.include, change.exclude, change.drain) =
        (new.include, new.exclude, how(new.timeout, new.in_place));
    Ok(Json(if dry_run { client.plan_hosts(&change).await? } else { client.apply_hosts(&change).await? }))
}
