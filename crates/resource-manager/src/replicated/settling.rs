//! Agreeing with etcd, at the start, on which cluster this is.
//!
//! If etcd has none, it gets the one in the data folder's own store, or else a new one.

use std::{fs, path::Path};

use anyhow::{Context, bail, ensure};
use heddle_protocol::{
    Clock,
    credentials::{Credentials, cluster_id},
};
use heddle_store::{
    Contents, Error,
    etcd::{Election, Etcd, Replica},
};
use prost::Message;
use tokio::time::sleep;

use super::{CATCH_UP_INTERVAL, RETRY_PAUSE, note::Note, passing};
use crate::{
    Options,
    authority::Authority,
    backup::{self, STORE},
    daemon::JOIN_FILE,
    files::Files,
    records::{self, ClusterRecord, RecordKey, Stored},
};

/// What a data folder's own store is called once etcd has its cluster.
const SUPERSEDED: &str = "store.before-etcd";

/// Gives the cluster's keys, once etcd can be reached and has them.
pub async fn settle(
    etcd: &Etcd,
    replica: &mut Replica,
    options: &Options,
    address: &str,
) -> anyhow::Result<ClusterRecord> {
    let folder = &options.data_dir;
    let (own, mut said) = (read_own_store(folder).await?, String::new());
    let cluster = loop {
        let error = match find_or_found(etcd, replica, options, address, own.as_ref()).await {
            Ok(Some(cluster)) => break cluster,
            Ok(None) => continue,
            Err(error) => error,
        };
        if let Some(Error::EtcdRefuses(why)) = error.downcast_ref() {
            bail!(
                "{etcd} refuses: {why}\n\
                 hint: --etcd-user and --etcd-password-file, or --etcd-cert, must give a user who may read and write under the prefix"
            );
        }
        let trouble = passing(error)?;
        if trouble != said {
            tracing::error!("{trouble}; waiting for it");
            said = trouble;
        }
        etcd.resign().await;
        sleep(RETRY_PAUSE).await;
    };
    let own = own.as_ref().map(cluster_in).transpose()?.flatten();
    if let Some(authority) = own.as_ref().map(|own| own.authority.clone()).or_else(|| known_authority(folder))
    {
        check_cluster(etcd, Some(&cluster), &authority, folder)?;
    }
    if let Some(own) = own {
        supersede(etcd, folder, &own, &cluster)?;
    }
    Ok(cluster)
}

/// None if it should be asked again.
async fn find_or_found(
    etcd: &Etcd,
    replica: &mut Replica,
    options: &Options,
    address: &str,
    own: Option<&Contents>,
) -> anyhow::Result<Option<ClusterRecord>> {
    let folder = &options.data_dir;
    replica.catch_up().await?;
    if let Some(cluster) = cluster_in(replica.contents())? {
        return Ok(Some(cluster));
    }
    if let Some(authority) = known_authority(folder).filter(|_| own.is_none()) {
        check_cluster(etcd, None, &authority, folder)?;
    }
    let term = match etcd.campaign(address).await? {
        Election::Won(term) => term,
        Election::Lost { revision, .. } => {
            etcd.await_election(revision, CATCH_UP_INTERVAL).await;
            return Ok(None);
        }
    };
    replica.catch_up().await?;
    if replica.contents().is_empty() {
        let contents = match own {
            Some(own) => {
                Files::bring_along(options, etcd.files(), &Stored::decode(own.clone())?).await?;
                own.clone()
            }
            None => [(RecordKey::Cluster.encode(), Authority::found(Clock::wall())?.encode_to_vec())].into(),
        };
        // First, so that from here on the folder's own store cannot be served.
        Note::read(folder)?.write(folder)?;
        etcd.replace(&term, contents, records::FORMAT).await?;
    }
    etcd.resign().await;
    Ok(None)
}

pub fn cluster_in(contents: &Contents) -> anyhow::Result<Option<ClusterRecord>> {
    ensure!(
        contents.is_empty() || contents.contains_key(&RecordKey::Cluster.encode()),
        "the store has records, and not the cluster's keys"
    );
    Ok(Stored::decode_some(contents, &[RecordKey::Cluster, RecordKey::Restore])?.cluster)
}

/// Fails unless what was `found` in etcd is the cluster with this `authority`, to which `folder` belongs.
pub fn check_cluster(
    etcd: &Etcd,
    found: Option<&ClusterRecord>,
    authority: &str,
    folder: &Path,
) -> anyhow::Result<()> {
    let ours =
        || format!("the data folder {} belongs to the cluster {}", folder.display(), cluster_id(authority));
    match found {
        Some(found) if found.authority.trim() == authority.trim() => Ok(()),
        Some(found) => bail!(
            "{}, and {etcd} has the cluster {}\nhint: use another --etcd-prefix, or a new --data-dir",
            ours(),
            cluster_id(&found.authority)
        ),
        None => bail!(
            "{}, and {etcd} is empty\n\
             hint: check --etcd and --etcd-prefix, or use --restore; a new --data-dir founds a new cluster",
            ours()
        ),
    }
}

fn known_authority(folder: &Path) -> Option<String> {
    Credentials::load(&folder.join(JOIN_FILE)).ok().map(|credentials| credentials.authority)
}

/// The records from when the folder was a single resource manager's.
async fn read_own_store(folder: &Path) -> anyhow::Result<Option<Contents>> {
    if !folder.join(STORE).exists() {
        return Ok(None);
    }
    let (store, _) = backup::open_store(folder).await?;
    let contents = store.snapshots().take().await?;
    store.close().await;
    Ok(Some(contents).filter(|contents| !contents.is_empty()))
}

fn supersede(etcd: &Etcd, folder: &Path, own: &ClusterRecord, cluster: &ClusterRecord) -> anyhow::Result<()> {
    let (store, aside) = (folder.join(STORE), folder.join(format!("{SUPERSEDED}-{}", Clock::wall().0)));
    ensure!(
        own.epoch <= cluster.epoch,
        "{etcd} has an older copy of the cluster than {} has\n\
         hint: delete the keys under that prefix, or use another --etcd-prefix, and the cluster is moved there",
        store.display()
    );
    Note::read(folder)?.write(folder)?;
    fs::rename(&store, &aside).with_context(|| format!("cannot set {} aside", store.display()))?;
    tracing::info!(folder = %aside.display(), "the cluster is now in etcd; the old store can be deleted");
    Ok(())
}
