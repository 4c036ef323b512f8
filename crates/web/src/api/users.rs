//! Users' tokens, and what they have done.

use axum::{
    Json,
    extract::{OriginalUri, State},
    http::StatusCode,
    response::Response,
};
use axum_extra::extract::Query;
use futures_util::stream;
use heddle_client::{
    AuditEntry, AuditOptions, Credentials, Identity, IssuedToken, NewToken, Revocation, Revoked, Timeout,
    Token, TokenId, UserRole,
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{
    extract::{Key, Limit, Text},
    reply::{lines, page},
};
use crate::{Caller, Problem, Web};

pub fn routes() -> OpenApiRouter<Web> {
    OpenApiRouter::new()
        .routes(routes!(whoami))
        .routes(routes!(list_tokens, create_token))
        .routes(routes!(revoke))
        .routes(routes!(read_audit))
        .routes(routes!(watch_audit))
}

/// Say who your token speaks for
#[utoipa::path(
    get, path = "/whoami", tag = "users",
    responses((status = 200, description = "You.", body = Identity)),
)]
async fn whoami(Caller(client): Caller) -> Result<Json<Identity>, Problem> {
    Ok(Json(client.whoami().await?))
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct WhichTokens {
    /// The size of a page. 100 by default.
    #[param(value_type = u32, minimum = 1, maximum = 1000)]
    limit: Limit,
    /// Where the page starts, as `Link` gives it.
    start: u64,
}

/// List your tokens or, for an admin, everyone's
#[utoipa::path(
    get, path = "/tokens", tag = "users", params(WhichTokens),
    responses((status = 200, description = "A page. `Link` gives the next.", body = Vec<Token>)),
)]
async fn list_tokens(
    Caller(client): Caller,
    OriginalUri(uri): OriginalUri,
    Query(which): Query<WhichTokens>,
) -> Result<Response, Problem> {
    let mut rest = client.tokens().await?.into_iter().filter(|token| token.id.0 >= which.start);
    let tokens = Vec::from_iter(rest.by_ref().take(which.limit.0 as usize));
    Ok(page(&uri, tokens, rest.next().map(|token| token.id.0)))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct TokenOrder {
    /// Who it speaks for.
    user: String,
    /// The Unix account that their tasks run as.
    account: Option<String>,
    role: Option<UserRole>,
    /// How long it lasts. `never` by default.
    #[serde(default)]
    #[schema(value_type = String, example = "30d")]
    expires: Timeout,
    /// What it is for.
    #[serde(default)]
    note: String,
}

/// A new token.
#[derive(Serialize, ToSchema)]
struct Issued {
    #[serde(flatten)]
    about: Token,
    /// What to send as `Authorization: Bearer`.
    token: String,
    /// The text of a credentials file that holds it.
    config: String,
}

/// Make a token
#[utoipa::path(
    post, path = "/tokens", tag = "users", params(Key), request_body = TokenOrder,
    responses((status = 201, description = "The token.", body = Issued)),
)]
async fn create_token(
    State(web): State<Web>,
    Caller(client): Caller,
    Key(key): Key,
    Json(order): Json<TokenOrder>,
) -> Result<(StatusCode, Json<Issued>), Problem> {
    let mut wanted = NewToken::new(order.user);
    (wanted.account, wanted.role, wanted.note, wanted.key) = (order.account, order.role, order.note, key);
    wanted.expires_in = order.expires.duration();
    let all = web.relay.channel().standing().await.map(|leader| leader.addresses.join(","));
    let IssuedToken { credentials, token: about, .. } = client.issue_token(&wanted).await?;
    let credentials = Credentials { address: all.unwrap_or(credentials.address), ..credentials };
    Ok((StatusCode::CREATED, Json(Issued { about, config: credentials.to_toml(), token: credentials.token })))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct RevokeOrder {
    /// Ids, such as `t17`.
    #[serde(default)]
    #[schema(value_type = Vec<String>)]
    tokens: Vec<Text<TokenId>>,
    /// Every token of each. For `admin`, that includes admin.toml's.
    #[serde(default)]
    users: Vec<String>,
    /// The credentials of these nodes.
    #[serde(default)]
    nodes: Vec<String>,
    /// That of join.toml.
    #[serde(default)]
    join_file: bool,
}

/// Revoke tokens, and end the streams that they have open
#[utoipa::path(
    post, path = "/revoke", tag = "users", request_body = RevokeOrder,
    responses((status = 200, description = "What was revoked.", body = Revoked)),
)]
async fn revoke(Caller(client): Caller, Json(order): Json<RevokeOrder>) -> Result<Json<Revoked>, Problem> {
    let RevokeOrder { tokens, users, nodes, join_file } = order;
    let tokens = tokens.into_iter().map(|id| id.0).collect();
    Ok(Json(client.revoke(&Revocation { tokens, users, nodes, join_file }).await?))
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct WhichEntries {
    /// Only this user's.
    user: Option<String>,
    /// The size of a page. 100 by default.
    #[param(value_type = u32, minimum = 1, maximum = 1000)]
    limit: Limit,
    /// Where the page starts, as `Link` gives it.
    start: Option<u64>,
}

/// Read the audit log, newest first
#[utoipa::path(
    get, path = "/audit", tag = "users", params(WhichEntries),
    responses((status = 200, description = "A page. `Link` gives the next.", body = Vec<AuditEntry>)),
)]
async fn read_audit(
    Caller(client): Caller,
    OriginalUri(uri): OriginalUri,
    Query(WhichEntries { user, limit, start }): Query<WhichEntries>,
) -> Result<Response, Problem> {
    let found = client.audit(&AuditOptions { user, before: start, limit: limit.0 }).await?;
    Ok(page(&uri, found.entries, found.next))
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct LaterEntries {
    /// Only this user's.
    user: Option<String>,
    /// Only those with a later `sequence`.
    after: u64,
}

/// Follow the audit log, oldest first
#[utoipa::path(
    get, path = "/audit/watch", tag = "users", params(LaterEntries),
    responses((status = 200, description = "A line for each.", body = AuditEntry, content_type = "application/x-ndjson")),
)]
async fn watch_audit(Caller(client): Caller, Query(later): Query<LaterEntries>) -> Result<Response, Problem> {
    // So that a refusal has its status: the stream's first item may be long in coming.
    client.audit(&AuditOptions { user: later.user.clone(), before: None, limit: 1 }).await?;
    Ok(lines(stream::try_unfold((client, later), async |(client, mut later)| {
        let entries = client.audit_after(later.user.as_deref(), later.after, true).await?;
        later.after = entries.last().map_or(later.after, |last| last.sequence);
        Ok(Some((entries, (client, later))))
    })))
}
