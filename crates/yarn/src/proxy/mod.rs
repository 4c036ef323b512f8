//! The proxy to an application's own web UI.
//!
//! The web server has found out who is asking, and confines the pages. Here the resource manager says whether they
//! may see, `target` whether the application's address may be dialled, and `headers` what passes either way.

mod exchange;
mod headers;
mod names;
mod target;

use std::{net::SocketAddr, sync::Arc};

use axum::{
    Extension, Router,
    extract::{Request, State},
    http::{Method, StatusCode},
    response::{IntoResponse, Redirect, Response},
};
use heddle_client::relay::Visitor;
use heddle_protocol::wire::ApplicationId;

use self::{names::Names, target::Target};
use crate::{manager::Manager, refusal::Refusal};

struct Proxy {
    manager: Manager,
    front: SocketAddr,
    etcd_ports: Vec<u16>,
    names: Names,
}

/// For every path beneath `/proxy/<application id>/`. `front` is where Hadoop's RPC is served.
pub fn routes(manager: Manager, front: SocketAddr, etcd_ports: Vec<u16>) -> Router {
    let proxy = Proxy { manager, front, etcd_ports, names: Names::default() };
    Router::new().fallback(serve).with_state(Arc::new(proxy))
}

async fn serve(
    State(proxy): State<Arc<Proxy>>,
    Extension(Visitor { channel, site }): Extension<Visitor>,
    Extension(id): Extension<ApplicationId>,
    request: Request,
) -> Result<Response, Refusal> {
    let job = proxy.manager.caller(channel).job(id).await?;
    let (rights, user) = (job.rights.unwrap_or_default(), &job.user);
    let only_reads = matches!(*request.method(), Method::GET | Method::HEAD);
    if !rights.view || !(only_reads || rights.modify) {
        let what = if rights.view { "change" } else { "see inside" };
        let message = format!("{id} is {user}'s, and you may not {what} it\nhint: its owner and admins may");
        return Err(Refusal(StatusCode::FORBIDDEN, message));
    } else if job.state().is_final() {
        return Ok(Redirect::to(&format!("{}/jobs/{id}", site.url)).into_response());
    }
    let target = Target::find(&proxy, &site, id, user, &job.application.unwrap_or_default()).await?;
    exchange::relay(request, &target, site.address.ip()).await
}
