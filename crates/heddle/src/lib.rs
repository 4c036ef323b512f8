//! What the daemons' `main`s share: options, logging, signals and exit codes.

mod logging;
mod options;

use std::{
    io,
    process::{ExitCode, Termination},
};

use heddle_protocol::hosting::{Handovers, Hosted};
use heddle_yarn::manager::Port;
use nix::sys::{
    resource::{Resource, getrlimit, setrlimit},
    signal::Signal,
};
use tokio::signal::unix::{SignalKind, signal};

pub use crate::{
    logging::Logging,
    options::{command, options},
};

/// Names the resource manager's config file. `HEDDLE_CONFIG` names a client's credentials.
pub const RM_CONFIG: &str = "HEDDLE_RM_CONFIG";
/// The same for the node manager.
pub const NM_CONFIG: &str = "HEDDLE_NM_CONFIG";

/// Room for a connection from every node and master. Tasks inherit it, and some loop over it.
const OPEN_FILES: u64 = 65_536;

/// Heddle's resource manager: keeps the cluster's jobs, and shares its nodes among them.
///
/// On its first start it makes the cluster's keys, and writes DIR/admin.toml for clients and
/// DIR/join.toml for nodes. Stopping it stops no task.
#[derive(Debug, clap::Parser)]
#[command(name = "heddle-rm", version)]
pub struct ManagerOptions {
    #[command(flatten)]
    pub manager: heddle_resource_manager::Options,
    #[command(flatten)]
    pub web: heddle_web::Options,
    #[command(flatten)]
    pub yarn: heddle_yarn::manager::Options,
}

impl ManagerOptions {
    /// Runs the resource manager, and the servers that share its process, until it is told to stop.
    pub async fn run(self) -> anyhow::Result<()> {
        let Self { manager, web, yarn } = self;
        web.check()?;
        yarn.check().await?;
        let etcd_ports = manager.etcd_ports();
        let start_servers = async |handovers: Handovers| {
            let port = Port::open(&yarn, handovers.yarn).await?;
            let routes = port.as_ref().map(|port| heddle_web::Yarn {
                rest: heddle_yarn::rest::routes(port.manager()),
                proxy: heddle_yarn::proxy::routes(port.manager(), port.address(), etcd_ports),
            });
            let web_url = heddle_web::start(web, handovers.web, routes).await?;
            Ok(Hosted { yarn: port.map(|port| port.serve(web_url.clone())), web_url })
        };
        heddle_resource_manager::run(manager, start_servers, stop_signal()?).await
    }
}

/// Heddle's node manager: runs containers on this machine.
///
/// Stopping it stops no task: they stay with the node's keeper, and are taken back at the next start.
#[derive(Debug, clap::Parser)]
#[command(name = "heddle-nm", version)]
pub struct NodeOptions {
    #[command(flatten)]
    pub node: heddle_node_manager::Options,
    #[command(flatten)]
    pub yarn: heddle_yarn::node::Options,
}

/// Runs a daemon, whose log has been started.
pub fn serve<T: Termination>(
    mut runtime: tokio::runtime::Builder,
    daemon: impl Future<Output = anyhow::Result<T>>,
) -> ExitCode {
    if let Ok((soft @ ..OPEN_FILES, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard.clamp(soft, OPEN_FILES), hard);
    }
    exit_code(runtime.enable_all().build().map_err(Into::into).and_then(|runtime| {
        let result = runtime.block_on(async {
            // With a handler, a limit on the size of files fails a write, and does not kill us.
            drop(signal(SignalKind::from_raw(Signal::SIGXFSZ as i32))?);
            daemon.await
        });
        runtime.shutdown_background();
        result
    }))
}

/// Completes at SIGTERM or SIGINT.
pub fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// Reports a daemon's end.
pub fn exit_code(result: anyhow::Result<impl Termination>) -> ExitCode {
    result.map(Termination::report).unwrap_or_else(|error| {
        Logging::current().last_words(&format!("{error:#}"));
        ExitCode::FAILURE
    })
}
