//! Opens the node's port, and trades the join file for the node's own credentials.

use std::net::SocketAddr;

use anyhow::Context;
use heddle_protocol::{
    Resources,
    credentials::Credentials,
    machine,
    token::Key,
    transport::{Authorized, Bearer, Listener, split_address},
    wire::{JoinRequest, NodeInfo},
};
use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256};
use tonic::transport::Identity;

use crate::{Options, manager};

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
    /// A connection of its own, so that no download delays a heartbeat.
    pub downloads: Authorized,
}

/// `node` lacks its address and capacity, which come from the options.
pub async fn join(options: &Options, credentials: &Credentials, node: NodeInfo) -> anyhow::Result<Member> {
    let (listener, address) = listen(options, &credentials.address).await?;
    let capacity = capacity(options)?;
    let node = NodeInfo { address: address.clone(), capacity: Some(capacity), tells_past: true, ..node };
    let (endpoint, key_pair) = (credentials.endpoint()?, KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?);
    let request = JoinRequest { node: Some(node), public_key: key_pair.public_key_raw().into() };
    let (channel, join_token) = (endpoint.connect_lazy(), Bearer::new(&credentials.token)?);
    let joined = manager::join(join_token.on(channel.clone()), &credentials.address, request.clone()).await?;
    let token = Bearer::new(&joined.token)?;
    Ok(Member {
        listener,
        address,
        capacity,
        identity: Identity::from_pem(joined.certificate, key_pair.serialize_pem()),
        key: Key::new(&joined.key),
        downloads: token.on(endpoint.connect_lazy()),
        manager: manager::Membership { endpoint, channel, token, join_token, request },
    })
}

async fn listen(options: &Options, manager: &str) -> anyhow::Result<(Listener, String)> {
    let address = match (&options.listen, &options.advertise) {
        (Some(listen), _) => listen.clone(),
        (None, Some(advertise)) => format!("0.0.0.0:{}", split_address(advertise)?.1),
        (None, None) => SocketAddr::new(manager::local_address_towards(manager).await, 0).to_string(),
    };
    let listener = Listener::bind(&address).await?;
    let advertised = options.advertise.clone().unwrap_or_else(|| listener.reachable_address().to_string());
    Ok((listener, advertised))
}

fn capacity(options: &Options) -> anyhow::Result<Resources> {
    let machine = machine::capacity().context("cannot find the machine's size")?;
    Ok(Resources {
        millicpus: options.cpus.map_or(machine.millicpus, |cpus| cpus.0),
        memory_bytes: options.memory.map_or(machine.memory_bytes, |memory| memory.0),
        gpus: options.offered_gpus().len() as u64,
    })
}
