//! Putting a backup in etcd, and going on from an older copy that etcd has been put back to.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use heddle_protocol::Clock;
use heddle_store::{
    Error,
    etcd::{Election, Etcd, TERM, Term},
};
use tokio::time::Instant;

use super::{note::Note, replica_of};
use crate::{
    Options,
    backup::Backup,
    records::{self, restore::fence},
};

/// Long enough for the lease of a leader that has just been killed to run out.
const PATIENCE: Duration = TERM.saturating_mul(3);

pub async fn restore(options: &Options, mut backup: Backup) -> anyhow::Result<()> {
    as_leader(options, async |etcd, term| {
        let mut replica = replica_of(etcd);
        match replica.catch_up().await {
            Err(Error::EtcdDamaged { .. }) => {}
            read => {
                read?;
                ensure!(
                    replica.contents().is_empty(),
                    "{etcd} holds a cluster, and is not damaged, so nothing was restored\n\
                     hint: start heddle-rm without --restore; or, to go back to the backup, use another --etcd-prefix"
                );
            }
        }
        backup.unpack(options, Some(etcd.files())).await?;
        etcd.replace(term, backup.take_contents(), records::FORMAT).await?;
        backup.announce();
        Ok(())
    })
    .await
}

/// What etcd has is like a backup of unknown age, and is fenced as one.
pub async fn salvage(options: &Options) -> anyhow::Result<()> {
    as_leader(options, async |etcd, term| {
        let mut replica = replica_of(etcd);
        replica.catch_up().await?;
        let mut contents = replica.contents().clone();
        fence(&mut contents, Clock::wall()).with_context(|| format!("{etcd} has no cluster to salvage"))?;
        etcd.replace(term, contents, records::FORMAT).await?;
        tracing::info!("what etcd has is salvaged; start heddle-rm without --salvage");
        Ok(())
    })
    .await
}

async fn as_leader(
    options: &Options,
    work: impl AsyncFnOnce(&Etcd, &Term) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let (etcd, began) = (options.etcd.connect()?, Instant::now());
    let note = Note::read(&options.data_dir)?;
    etcd.note_position(note.position);
    let term = loop {
        match etcd.campaign("a restore").await? {
            Election::Won(term) => break term,
            Election::Lost { leader, .. } if began.elapsed() > PATIENCE => {
                bail!("{leader} leads the cluster in {etcd}\nhint: stop every resource manager first")
            }
            Election::Lost { revision, .. } => etcd.await_election(revision, TERM).await,
        }
    };
    let done = work(&etcd, &term).await;
    etcd.resign().await;
    done?;
    note.write(&options.data_dir)
}
