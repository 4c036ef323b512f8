//! Ties a data folder to one node of one cluster.

use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use heddle_protocol::{credentials::cluster_id, spec::check_name};
use heddle_store::{Batch, Store};
use prost::Message;

use crate::{
    boot::Boot,
    join_file::JoinFile,
    records::{NODE_KEY, NodeRecord, Stored},
    storage,
};

/// Settles who this node is, and drops from `stored` the containers that a reboot has ended.
///
/// It writes the store's first batch.
pub async fn establish(
    store: &Store,
    stored: &mut Stored,
    folder: &Path,
    name: Option<String>,
    join: &JoinFile,
) -> anyhow::Result<NodeRecord> {
    let authority = join.credentials.authority.as_str();
    let host_name = || Ok::<_, nix::Error>(nix::unistd::gethostname()?.to_string_lossy().into_owned());
    let copy = if stored.node.is_none() { storage::read_identity(folder)? } else { None };
    let is_bound = stored.epoch > 0 || copy.is_some();
    if copy.is_some() {
        tracing::warn!("the store is missing, so it is made again from what the keeper knows");
    }
    let mut node = stored
        .node
        .take()
        .or(copy)
        .unwrap_or_else(|| NodeRecord { identity: uuid::Uuid::new_v4().into(), ..NodeRecord::default() });
    let name = name
        .or_else(|| Some(node.name.clone()).filter(|name| !name.is_empty()))
        .map_or_else(host_name, Ok)?;
    check_name(&name).map_err(|problem| anyhow!("a node's name {problem}\nhint: choose one with --name"))?;
    // Until it has been welcomed a folder is bound to nothing, so a mistyped flag can be corrected.
    if is_bound {
        let folder = folder.display();
        ensure!(
            node.authority == authority,
            "the data folder {folder} belongs to another cluster, {}, than the join file {}, which is for {}\n\
             hint: use that cluster's join file, or a new --data-dir",
            cluster_id(&node.authority),
            join.path.display(),
            cluster_id(authority)
        );
        ensure!(
            node.name == name,
            "the data folder {folder} belongs to the node `{}`\nhint: use that --name, or a new --data-dir",
            node.name
        );
    }
    let boot = Boot::current().context("cannot read /proc")?;

    let mut batch =
        if boot.is_named(node.boot.as_bytes()) { Batch::default() } else { stored.drop_running() };
    (node.name, node.authority, node.boot) = (name, authority.to_owned(), boot.name());
    batch.put(NODE_KEY.into(), node.encode_to_vec());
    store.enqueue(1, batch);
    store.durable().reached_at_last(1).await?;
    storage::keep_identity(folder, &node);
    Ok(node)
}
