//! The node's dealings with the resource manager: joining, and then keeping one stream open.

use std::{net::IpAddr, time::Duration};

use anyhow::{Context, anyhow};
use heddle_protocol::{
    Backoff,
    transport::{self, Authorized, Bearer, ungroup},
    wire::{JoinReply, JoinRequest, NodeReport, nodes_client::NodesClient},
};
use tokio::{net::UdpSocket, sync::mpsc, time::timeout};
use tonic::{
    Code, Status,
    transport::{Channel, Endpoint},
};

use crate::{core::Event, driver::Handle};

const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// Turns that the resource manager may leave unread before we connect again and send a snapshot.
const REPORT_QUEUE: usize = 1024;
const MANAGER_OUTDATED: &str = "the node is of a later release of Heddle\n\
    hint: stop the resource manager at once, before it gives up this node's tasks; upgrade it, and start both again";

/// How a node that has joined calls the resource manager, and what it takes to join again.
pub struct Membership {
    pub endpoint: Endpoint,
    pub channel: Channel,
    pub token: Bearer,
    pub join_token: Bearer,
    pub request: JoinRequest,
}

/// The address of ours that packets to the resource manager leave from. Nothing is sent.
pub async fn local_address_towards(address: &str) -> IpAddr {
    let find = async || {
        let remote = tokio::net::lookup_host(address)
            .await?
            .min_by_key(|remote| remote.is_ipv6())
            .context("it has no address")?;
        let socket = UdpSocket::bind(if remote.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).await?;
        socket.connect(remote).await?;
        anyhow::Ok(socket.local_addr()?.ip())
    };
    let mut outage = Outage::new(address);
    loop {
        match find().await {
            Ok(local) => return local,
            Err(error) => outage.wait(&error.to_string()).await,
        }
    }
}

/// Gets the node's own credentials, waiting for the resource manager if it is not there yet.
pub async fn join(manager: Authorized, address: &str, request: JoinRequest) -> anyhow::Result<JoinReply> {
    let mut outage = Outage::new(address);
    loop {
        match NodesClient::new(manager.clone()).join(request.clone()).await {
            Ok(reply) => return Ok(reply.into_inner()),
            Err(status) if transport::is_foreign(&status) => {
                return Err(anyhow!(
                    "the resource manager at {address} is not the one that wrote the join file\nhint: copy its join.toml again"
                ));
            }
            Err(status) if transport::is_transient(&status) => {
                outage.wait(&transport::root_cause(&status)).await
            }
            Err(status) => return Err(refused(&status)),
        }
    }
}

/// Keeps the stream open for as long as the resource manager will have us.
pub async fn stay_attached(membership: Membership, address: &str, driver: Handle) -> anyhow::Error {
    let Membership { endpoint, mut channel, token, join_token, request } = membership;
    let mut outage = Outage::new(address);
    loop {
        let (reports, queue) = mpsc::channel(REPORT_QUEUE);
        // Weak, since the driver ends the stream by dropping its sender.
        let own_reports = reports.downgrade();
        driver.report_to(reports).await;
        let mut manager = NodesClient::new(token.on(channel.clone()));
        let session = async {
            let (mut stream, mut patience) =
                (manager.attach(ungroup(queue)).await?.into_inner(), Duration::MAX);
            // Its machine may have lost power, and TCP could take longer to find that out than it will wait for us.
            let mut give_up = |_| {
                channel = endpoint.connect_lazy();
                Status::unavailable("it has stopped answering")
            };
            while let Some(orders) = timeout(patience, stream.message()).await.map_err(&mut give_up)?? {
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
                if let Some(welcome) = orders.welcome {
                    // The first release had no leases, and alone does not check a node's protocol itself.
                    if welcome.lease_ms == 0 {
                        return Err(Status::failed_precondition(MANAGER_OUTDATED));
                    }
                    tracing::info!(address, epoch = welcome.epoch, "connected to the resource manager");
                    outage.end(Duration::from_millis(welcome.heartbeat_ms));
                    patience = Duration::from_millis(welcome.lease_ms).max(LONGEST_WAIT);
                }
                driver.send(Event::Orders(orders.into())).await;
            }
            Err::<(), _>(Status::unavailable("it closed the stream"))
        };
        let broken = session.await;
        driver.send(Event::Disconnected).await;
        match broken {
            // It has been restored from a backup, or our predecessor's call to join came after ours. Our
            // credentials stay good, since they follow from its key.
            Err(status) if status.code() == Code::NotFound => {
                match join(join_token.on(channel.clone()), address, request.clone()).await {
                    Ok(_) => outage.backoff.wait().await,
                    Err(refusal) => return refusal,
                }
            }
            Err(status) if !transport::is_transient(&status) => return refused(&status),
            broken => {
                outage
                    .wait(&broken.err().map(|status| transport::root_cause(&status)).unwrap_or_default())
                    .await
            }
        }
    }
}

/// The resource manager's last word to a node.
#[derive(Debug, thiserror::Error)]
#[error("the resource manager refused this node: {}", .0.message())]
pub struct Refused(Status);

impl Refused {
    /// Whether another machine has the node's name. Whatever this one still runs has then been replaced.
    pub fn is_name_taken(&self) -> bool {
        self.0.code() == Code::AlreadyExists
    }
}

fn refused(status: &Status) -> anyhow::Error {
    Refused(status.clone()).into()
}

/// Paces the attempts to reach the resource manager, and logs once for each outage.
struct Outage<'a> {
    address: &'a str,
    backoff: Backoff,
    logged: bool,
}

impl<'a> Outage<'a> {
    fn new(address: &'a str) -> Self {
        Self { address, backoff: Backoff::up_to(LONGEST_WAIT), logged: false }
    }

    async fn wait(&mut self, cause: &str) {
        if !std::mem::replace(&mut self.logged, true) {
            tracing::warn!(
                address = self.address,
                cause,
                "cannot reach the resource manager; will keep trying"
            );
        }
        self.backoff.wait().await;
    }

    /// Later waits are no longer than a heartbeat, so a restarted resource manager hears from us in time.
    fn end(&mut self, heartbeat: Duration) {
        (self.backoff, self.logged) = (Backoff::up_to(heartbeat.min(LONGEST_WAIT)), false);
    }
}
