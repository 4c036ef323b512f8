//! The port on which a node serves the container protocol.

use std::{
    net::{Ipv4Addr, SocketAddr, UdpSocket},
    sync::Arc,
};

use anyhow::ensure;
use heddle_protocol::{
    contract::Handover,
    transport::{Listener, split_address},
    wire::YarnFront,
};
use tokio::{net::lookup_host, task::JoinSet};

use super::{Options, containers::Containers};
use crate::ipc;

/// In the node's data folder. Masters know a node by its port, so that must outlast a restart.
const PORT_FILE: &str = "yarn-port";
const ALLOWING: &str = "hint: Hadoop's RPC is not encrypted; on a network that you trust, start heddle-rm with \
    --yarn-unencrypted and a --yarn address that nodes can reach";

/// Dropping it closes it.
pub struct Port {
    /// What masters are told to dial.
    pub address: String,
    /// What it was asked to listen on.
    wanted: String,
    server: JoinSet<()>,
}

impl Port {
    /// Gives back the one that is `open`, if that is where `front` wants it.
    pub async fn open(
        options: &Options,
        node: &Handover,
        front: &YarnFront,
        open: Option<Self>,
    ) -> anyhow::Result<Self> {
        let own = node.bound.ip();
        let ip = if front.off_loopback || own.is_loopback() { own } else { Ipv4Addr::LOCALHOST.into() };
        let wanted = options.yarn_listen.clone().unwrap_or_else(|| SocketAddr::new(ip, 0).to_string());
        if !front.off_loopback {
            let manager = node.manager.addresses().into_iter().next().unwrap_or_default();
            let is_here = lookup_host(manager).await?.any(|it| UdpSocket::bind((it.ip(), 0)).is_ok());
            ensure!(
                is_here,
                "the resource manager serves YARN only on another machine's loopback\n{ALLOWING}"
            );
            let is_loopback = lookup_host(&wanted).await?.all(|it| it.ip().is_loopback());
            ensure!(is_loopback, "--yarn-listen is not on loopback\n{ALLOWING}");
        }
        match open {
            Some(open) if open.wanted == wanted => return Ok(open),
            // Its port may be wanted again, on another host.
            Some(mut open) => open.server.shutdown().await,
            None => {}
        }

        let listener = Listener::bind_remembering(&wanted, &node.private_folder.join(PORT_FILE)).await;
        let listener = listener.map_err(|error| error.of_flag("--yarn-listen"))?;
        let is_like_native = options.yarn_listen.is_none() && front.off_loopback;
        let is_wildcard = listener.address.ip().is_unspecified();
        let host = if is_like_native || is_wildcard { node.host.clone() } else { split_address(&wanted)?.0 };
        let address = format!("{host}:{}", listener.address.port());
        tracing::info!(address, "serving YARN's container protocol");
        let (mut server, key, service) = (JoinSet::new(), node.key.clone(), Arc::new(Containers::new(node)));
        server.spawn(ipc::serve(listener.into_socket(), key, service));
        Ok(Self { address, wanted, server })
    }
}
