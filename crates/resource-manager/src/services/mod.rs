//! The gRPC services. They authorise and translate; the decisions are the core's.

mod applications;
mod archiving;
mod audited;
mod cluster;
mod drains;
mod following;
mod front;
mod log_relay;
mod monitoring;
mod node_calls;
mod packages;
mod sign_in;
mod state;
mod streams;
mod views;

use std::sync::Arc;

use futures_util::stream::BoxStream;
use heddle_protocol::wire::{
    applications_server::ApplicationsServer, cluster_server::ClusterServer, masters_server::MastersServer,
    monitoring_server::MonitoringServer, nodes_server::NodesServer, packages_server::PackagesServer,
    views_server::ViewsServer,
};
use heddle_store::Snapshots;
use tokio::sync::Semaphore;
use tonic::{Response, Status, service::Routes};

use self::{archiving::Archivist, log_relay::LogRelay, node_calls::NodeCalls};
pub use self::{front::Front, sign_in::sign_in};
use crate::{
    authority::Authority, credentials::CredentialFiles, driver::Handle, files::ArchivedLogs,
    package_store::PackageStore,
};

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

struct Services {
    core: Handle,
    authority: Arc<Authority>,
    credentials: Arc<CredentialFiles>,
    packages: PackageStore,
    nodes: Arc<NodeCalls>,
    logs: Arc<LogRelay>,
    snapshots: Snapshots,
    archivist: Arc<Archivist>,
    /// One for each node that has been let in, and has yet to report.
    welcomes: Arc<Semaphore>,
}

pub fn routes(
    core: Handle,
    authority: Arc<Authority>,
    credentials: Arc<CredentialFiles>,
    packages: PackageStore,
    archive: ArchivedLogs,
    snapshots: Snapshots,
) -> Routes {
    let nodes = Arc::new(NodeCalls::new(core.clone(), authority.certificate.clone()));
    let archive = Arc::new(archive);
    let archivist = Archivist::start(core.clone(), nodes.clone(), archive.clone());
    let logs = Arc::new(LogRelay::new(core.clone(), nodes.clone(), archive));
    let welcomes = Arc::new(Semaphore::new(streams::WELCOMED_AT_ONCE));
    let services = Arc::new(Services {
        core,
        authority,
        credentials,
        packages,
        nodes,
        logs,
        archivist,
        snapshots,
        welcomes,
    });
    Routes::new(ClusterServer::from_arc(services.clone()))
        .add_service(PackagesServer::from_arc(services.clone()))
        .add_service(ViewsServer::from_arc(services.clone()))
        .add_service(ApplicationsServer::from_arc(services.clone()))
        .add_service(MastersServer::from_arc(services.clone()))
        .add_service(MonitoringServer::from_arc(services.clone()))
        .add_service(NodesServer::from_arc(services))
}
