//! The node's dealings with the resource manager: joining, and then keeping one stream open.

use std::{
    convert::Infallible,
    mem,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::anyhow;
use heddle_protocol::{
    auth::is_node_revoked,
    credentials::cluster_id,
    leader::{Absence, Leader, Retries, memory},
    transport::{self, Bearer, ungroup},
    wire::{JoinReply, JoinRequest, NodeReport, Welcome, nodes_client::NodesClient},
};
use tokio::{
    sync::mpsc,
    task::spawn_blocking,
    time::{sleep, timeout},
};
use tonic::{Code, Status};

use crate::{core::Event, driver::Handle, join_file::JoinFile, yarn::Yarn};

pub const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// Turns that the resource manager may leave unread before we connect again and send a snapshot.
const REPORT_QUEUE: usize = 1024;
const BETWEEN_LOGS: Duration = Duration::from_secs(5);
const MANAGER_OUTDATED: &str = "the node is of a later release of Heddle\n\
    hint: stop the resource manager at once, before it gives up this node's tasks; upgrade it, and start both again";

/// How a node that has joined calls the resource manager, and what it takes to join again.
pub struct Membership {
    pub channel: Leader,
    pub file: JoinFile,
    pub request: JoinRequest,
}

/// Gets the node's own credentials, waiting for the resource manager if it is not there yet.
pub async fn join(manager: &Leader, file: &JoinFile, request: JoinRequest) -> anyhow::Result<JoinReply> {
    let mut outage = Outage::new(manager, LONGEST_WAIT);
    loop {
        match NodesClient::new(manager.clone()).join(request.clone()).await {
            Ok(reply) => return Ok(reply.into_inner()),
            Err(status) if Absence::behind(&status) == Some(Absence::Foreign) => {
                return Err(anyhow!(
                    "the resource manager at {} is not the one that wrote the join file {}, which is for \
                     another cluster, {}\nhint: copy its join.toml again",
                    file.credentials.address,
                    file.path.display(),
                    cluster_id(&file.credentials.authority)
                ));
            }
            Err(status) if transport::is_transient(&status) => outage.wait(&status).await,
            Err(status) => return Err(refused(manager, status).await),
        }
    }
}

/// Keeps the stream open for as long as the resource manager will have us.
pub async fn stay_attached(membership: Membership, driver: Handle, yarn: &Yarn) -> anyhow::Error {
    let Membership { channel, file, request } = membership;
    let mut outage = Outage::new(&channel, LONGEST_WAIT);
    loop {
        let (reports, queue) = mpsc::channel(REPORT_QUEUE);
        // Weak, since the driver ends the stream by dropping its sender.
        let own_reports = reports.downgrade();
        driver.report_to(reports).await;
        let mut manager = NodesClient::new(channel.clone());
        let session = async {
            let (mut stream, mut patience) =
                (manager.attach(ungroup(queue)).await?.into_inner(), Duration::MAX);
            loop {
                let Ok(orders) = timeout(patience, stream.message()).await else {
                    // Its machine may have lost power, and TCP could take longer to find that out than it will wait for us.
                    channel.redial().await;
                    return Err::<Infallible, _>(Status::unavailable("it has stopped answering"));
                };
                let orders = orders?.ok_or_else(|| Status::unavailable("it closed the stream"))?;
                if let Some(reports) = orders.tell_past.then(|| own_reports.upgrade()).flatten() {
                    let failed =
                        |error| Status::unavailable(format!("cannot list the state folders: {error}"));
                    let pages = driver.past().await.map_err(failed)?.into_iter();
                    let _ = reports
                        .send(
                            pages
                                .map(|page| NodeReport { past: Some(page), ..NodeReport::default() })
                                .collect(),
                        )
                        .await;
                }
                if let Some(welcome) = &orders.welcome {
                    check_welcome(welcome, &channel, &driver).await?;
                    yarn.on_welcome(welcome.yarn.clone()).await;
                    let address = channel.addresses().into_iter().next().unwrap_or_default();
                    tracing::info!(address, epoch = welcome.epoch, "connected to the resource manager");
                    // Later waits are no longer than a heartbeat, so a restarted resource manager hears from us in time.
                    outage =
                        Outage::new(&channel, Duration::from_millis(welcome.heartbeat_ms).min(LONGEST_WAIT));
                    patience = Duration::from_millis(welcome.lease_ms).max(LONGEST_WAIT);
                }
                driver.send(Event::Orders(orders.into())).await;
            }
        };
        let Err(mut broken) = session.await;
        driver.send(Event::Disconnected).await;
        // It has been restored from a backup, or our predecessor's call to join came after ours. Our
        // credentials stay good, since they follow from its key.
        if broken.code() == Code::NotFound {
            let as_joiner = match Bearer::new(&file.token_now()) {
                Ok(token) => channel.with_token(token),
                Err(damaged) => return damaged.into(),
            };
            let Err(status) = NodesClient::new(as_joiner).join(request.clone()).await else {
                outage.retries.wait().await;
                continue;
            };
            broken = status;
        }
        if !transport::is_transient(&broken) {
            return refused(&channel, broken).await;
        }
        outage.wait(&broken).await;
    }
}

async fn check_welcome(welcome: &Welcome, manager: &Leader, driver: &Handle) -> Result<(), Status> {
    // The first release had no leases, and alone does not check a node's protocol itself.
    if welcome.lease_ms == 0 {
        return Err(Status::failed_precondition(MANAGER_OUTDATED));
    }
    // The core would stop the node, as it must for a store that has been put back. This one will soon step down.
    if welcome.epoch < driver.ask(|core, _| Ok(core.epoch())).await? && manager.standing().await?.replicated {
        let epoch = welcome.epoch;
        return Err(Status::unavailable(format!(
            "it is at epoch {epoch}, and this node has served a later leader"
        )));
    }
    Ok(())
}

/// Keeps the resource managers' addresses in a file, for masters that outlive those that they were told.
pub async fn keep_masters_told(manager: Leader, file: PathBuf) {
    let mut is_failing = false;
    loop {
        let addresses = manager.addresses();
        let (path, listed) = (file.clone(), addresses.clone());
        if let Ok(Err(cause)) = spawn_blocking(move || memory::write(&path, &listed, 0o644)).await {
            if !mem::replace(&mut is_failing, true) {
                tracing::warn!(%cause, "cannot write {}; will keep trying", file.display());
            }
            sleep(LONGEST_WAIT).await;
        } else {
            is_failing = false;
            manager.addresses_change(&addresses).await;
        }
    }
}

/// The resource manager's last word to a node.
#[derive(Debug, thiserror::Error)]
#[error("the resource manager refused this node: {}", .0.message())]
pub struct Refused(Status);

impl Refused {
    /// Whether another machine has the node's name, or it is revoked. Whatever it still runs is then replaced.
    pub fn is_for_good(&self) -> bool {
        self.0.code() == Code::AlreadyExists || is_node_revoked(&self.0)
    }
}

/// A resource manager of another release cannot know ours, so it is for us to name both.
async fn refused(manager: &Leader, status: Status) -> anyhow::Error {
    let _ = manager.standing().await;
    let mismatch = manager.mismatch().map(|versions| {
        let hint = "install the same release of Heddle on both, and start the node manager again; its tasks run on meanwhile";
        Status::new(status.code(), format!("{versions}\nhint: {hint}"))
    });
    Refused(mismatch.unwrap_or(status)).into()
}

pub fn log_outage(address: &str, cause: &str) {
    tracing::warn!(address, cause, "cannot reach the resource manager; will keep trying");
}

/// Paces the attempts to reach the resource manager, and logs each outage at its start and then now and again.
struct Outage<'a> {
    manager: &'a Leader,
    retries: Retries,
    /// The first cause only says that the stream broke. Later ones say what is wrong, such as a clock.
    logged: Option<(String, Instant)>,
}

impl<'a> Outage<'a> {
    fn new(manager: &'a Leader, longest_wait: Duration) -> Self {
        Self { manager, retries: manager.retries(longest_wait), logged: None }
    }

    async fn wait(&mut self, status: &Status) {
        let cause = transport::root_cause(status);
        let quiet = |last: &str| if last == cause { Duration::MAX } else { BETWEEN_LOGS };
        if self.logged.as_ref().is_none_or(|(last, at)| at.elapsed() > quiet(last)) {
            log_outage(&self.manager.addresses().join(","), &cause);
            self.logged = Some((cause, Instant::now()));
        }
        self.retries.wait().await;
    }
}
