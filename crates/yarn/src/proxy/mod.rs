//! The proxy to an application's own web UI.
//!
//! The web server has found out who is asking, and confines the pages. Here the resource manager says whether they
//! may see, `target` whether the application's address may be dialled, and `headers` what passes either way.

mod exchange;
mod headers;
mod target;

use std::net::SocketAddr;

use axum::{
    Extension, Router,
    extract::{Request, State},
    http::{Method, StatusCode},
    response::{IntoResponse, Redirect, Response},
};
use heddle_client::relay::Visitor;
use heddle_protocol::wire::ApplicationId;

use self::target::Target;
use crate::{manager::Manager, refusal::Refusal};

/// For every path beneath `/proxy/<application id>/`. `front` is where Hadoop's RPC is served.
pub fn routes(manager: Manager, front: SocketAddr) -> Router {
    Router::new().fallback(serve).with_state((manager, front))
}

async fn serve(
    State((manager, front)): State<(Manager, SocketAddr)>,
    Extension(Visitor { channel, site, .. }): Extension<Visitor>,
    Extension(id): Extension<ApplicationId>,
    request: Request,
) -> Result<Response, Refusal> {
    let job = manager.caller(channel).job(id).await?;
    let (rights, user) = (job.rights.unwrap_or_default(), &job.user);
    let only_reads = matches!(*request.method(), Method::GET | Method::HEAD);
    if !rights.view || !(only_reads || rights.modify) {
        let what = if rights.view { "change" } else { "see inside" };
        let message = format!("{id} is {user}'s, and you may not {what} it\nhint: its owner and admins may");
        return Err(Refusal(StatusCode::FORBIDDEN, message));
    } else if job.state().is_final() {
        return Ok(Redirect::to(&format!("{}/jobs/{id}", site.url)).into_response());
    }
    let target = Target::find(id, &job.application.unwrap_or_default(), &site, front).await?;
    exchange::relay(request, &target, site.address.ip()).await
}
