//! Opening the node's store, and doing without one that is damaged.
//!
//! The keeper has a record of every container. So all that a new store needs is who the node is, and a
//! copy of that is kept outside it.

use std::{fs, path::Path};

use anyhow::{Context, anyhow};
use heddle_protocol::files::{if_found, write_private};
use heddle_store::{Error, Store};
use prost::Message;

use crate::records::{self, NodeRecord, Stored};

const STORE: &str = "store";
const IDENTITY: &str = "identity";

/// Waits for the disk, if need be.
pub async fn open(data_dir: &Path) -> anyhow::Result<(Store, Stored)> {
    let folder = data_dir.join(STORE);
    let opened = Store::open_patiently(&folder, records::FORMAT, records::EARLIER_FORMATS).await;
    let decoded = opened.and_then(|(store, contents)| {
        Ok((store, Stored::decode(contents).map_err(|cause| Error::damaged(&folder, cause))?))
    });
    decoded.map_err(|error| match (&error, read_identity(data_dir)) {
        (Error::Damaged { .. }, Ok(Some(_))) => anyhow!(
            "{error}\nhint: move that folder away, and start again; the node keeps its tasks and their state"
        ),
        (Error::Damaged { .. }, _) => anyhow!(
            "{error}\nhint: move that folder away, and start again once `heddle nodes` shows this node as lost; \
             it joins as a new node, and its tasks are started afresh"
        ),
        _ => error.into(),
    })
}

/// Who the node was when it last started, unless it never has.
pub fn read_identity(data_dir: &Path) -> anyhow::Result<Option<NodeRecord>> {
    let path = data_dir.join(IDENTITY);
    let text =
        if_found(fs::read_to_string(&path)).with_context(|| format!("cannot read {}", path.display()))?;
    let Some(text) = text else { return Ok(None) };
    let node = hex::decode(text).ok().and_then(|bytes| NodeRecord::decode(&*bytes).ok());
    let damaged = || format!("{} is damaged\nhint: delete it, to join as a new node", path.display());
    node.filter(|node| !node.identity.is_empty()).with_context(damaged).map(Some)
}

/// Writes only if something has changed, so an ordinary start needs no room for it.
pub fn keep_identity(data_dir: &Path, node: &NodeRecord) {
    let (path, node) = (data_dir.join(IDENTITY), NodeRecord { boot: String::new(), ..node.clone() });
    if read_identity(data_dir).ok().flatten().as_ref() != Some(&node)
        && let Err(cause) = write_private(&path, &hex::encode(node.encode_to_vec()))
    {
        tracing::warn!(%cause, "cannot write {}", path.display());
    }
}
