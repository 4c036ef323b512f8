//! Opens the node's port, and trades the join file for the node's own credentials.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use anyhow::Context;
use futures_util::{FutureExt, future::select_ok};
use heddle_protocol::{
    Backoff, Resources, machine,
    token::Key,
    transport::{Bearer, Identity, Listener, split_address, wildcard},
    wire::{JoinRequest, NodeInfo},
};
use tokio::{
    net::{UdpSocket, lookup_host},
    time::sleep,
};

use crate::{Options, certificate, join_file::JoinFile, manager};

/// How long a name has to resolve before the next is tried as well.
const STAGGER: Duration = Duration::from_millis(50);

/// A node that the cluster knows.
pub struct Member {
    pub listener: Listener,
    /// What others are told to dial.
    pub address: String,
    pub capacity: Resources,
    pub identity: Identity,
    /// Checks grants and tokens.
    pub key: Key,
    pub manager: manager::Membership,
}

/// `node` lacks its address, and has the machine's capacity, if that is known. The options decide both.
pub async fn join(options: &Options, file: &JoinFile, node: NodeInfo) -> anyhow::Result<Member> {
    let (listener, address) = listen(options, file).await?;
    let capacity = capacity(options, node.capacity)?;
    let node = NodeInfo { address: address.clone(), capacity: Some(capacity), tells_past: true, ..node };
    let key = certificate::new_key()?;
    let request = JoinRequest { node: Some(node), public_key: key.public_key_raw().into() };
    let as_joiner = file.search(&options.data_dir)?.start()?;
    let joined = manager::join(&as_joiner, file, request.clone()).await?;
    let channel = as_joiner.with_token(Bearer::new(&joined.token)?);
    Ok(Member {
        listener,
        address,
        capacity,
        identity: certificate::identity(&joined, &key, channel.clone())?,
        key: Key::new(&joined.key),
        manager: manager::Membership { channel, file: file.clone(), request },
    })
}

async fn listen(options: &Options, file: &JoinFile) -> anyhow::Result<(Listener, String)> {
    let address = match (&options.listen, &options.advertise) {
        (Some(listen), _) => listen.clone(),
        (None, Some(advertise)) => wildcard(Some(advertise), split_address(advertise)?.1).await.to_string(),
        (None, None) => SocketAddr::new(own_address(options, file).await, 0).to_string(),
    };
    let listener = Listener::bind(&address).await?;
    let advertised = options.advertise.clone().unwrap_or_else(|| listener.reachable_address().to_string());
    Ok((listener, advertised))
}

/// The address of ours that packets to a resource manager leave from. Any with a route will do.
async fn own_address(options: &Options, file: &JoinFile) -> IpAddr {
    let (mut backoff, mut is_logged) = (Backoff::up_to(manager::LONGEST_WAIT), false);
    loop {
        let routes = file.all_addresses(&options.data_dir).into_iter().zip(0..).map(|(address, place)| {
            let route = async move {
                if place > 0 {
                    sleep(STAGGER * place).await;
                }
                route_to(&address).await.context(address)
            };
            route.boxed()
        });
        match select_ok(routes).await {
            Ok((own, _)) => return own,
            Err(_) if is_logged => {}
            Err(error) => {
                manager::log_outage(&file.credentials.address, &format!("{error:#}"));
                is_logged = true;
            }
        }
        backoff.wait().await;
    }
}

/// Nothing is sent.
async fn route_to(address: &str) -> anyhow::Result<IpAddr> {
    let mut remotes = Vec::from_iter(lookup_host(address).await?);
    remotes.sort_by_key(SocketAddr::is_ipv6);
    let mut route = Err(anyhow::anyhow!("it has no address"));
    // A name may have addresses of a kind that this machine has no route for.
    for remote in remotes {
        let find = async {
            let socket = UdpSocket::bind(if remote.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).await?;
            socket.connect(remote).await?;
            anyhow::Ok(socket.local_addr()?.ip())
        };
        route = find.await;
        if route.is_ok() {
            break;
        }
    }
    route
}

fn capacity(options: &Options, machine: Option<Resources>) -> anyhow::Result<Resources> {
    let machine = machine.map_or_else(machine::capacity, Ok).context("cannot find the machine's size")?;
    Ok(Resources {
        millicpus: options.cpus.map_or(machine.millicpus, |cpus| cpus.0),
        memory_bytes: options.memory.map_or(machine.memory_bytes, |memory| memory.0),
        gpus: options.offered_gpus().len() as u64,
    })
}
