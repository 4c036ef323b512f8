//! A resource manager that shares its cluster with others, through etcd. It stands by, and leads when it is elected.

mod note;
mod options;
mod restore;
mod settling;

use std::{cell::Cell, convert::Infallible, io, time::Duration};

use anyhow::Context;
use futures_util::FutureExt;
use heddle_protocol::wire::YarnFront;
use heddle_store::{
    Error, Store,
    etcd::{Election, Etcd, Member, Members, Replica, Term},
};
use prost::Message;
use tokio::time::sleep;

use self::note::Note;
pub use self::{
    note::{forget_etcd, refuse_if_on_etcd},
    options::EtcdOptions,
    restore::{restore, salvage},
};
use crate::{
    Options, StartServers,
    blocking::blocking,
    daemon::{self, Daemon, Ending},
    depot::FileError,
    files::{Files, TermFiles},
    records::{self, RecordKey, Stored},
};

/// How often a standby reads what the leader has written. It hears of the leader's end at once.
const CATCH_UP_INTERVAL: Duration = Duration::from_millis(500);
const RETRY_PAUSE: Duration = Duration::from_millis(200);
const NOTE_INTERVAL: Duration = Duration::from_secs(10);
const STOPPED: Ending = Ending::Stopped { extended_leases: false };

struct Replicated<'a> {
    daemon: Daemon<'a>,
    etcd: Etcd,
    files: Files,
    /// That of our cluster.
    authority: String,
    /// As it was last written.
    note: Cell<Note>,
}

pub async fn run(
    options: &Options,
    start_servers: impl StartServers,
    stop: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let etcd = options.etcd.connect()?;
    let served = serve(options, &etcd, start_servers, stop).await;
    etcd.resign().await;
    served?.linger().await;
    Ok(())
}

async fn serve(
    options: &Options,
    etcd: &Etcd,
    start_servers: impl StartServers,
    stop: impl Future<Output = ()>,
) -> anyhow::Result<Ending> {
    let (folder, stop) = (&options.data_dir, stop.shared());
    let mut replica = replica_of(etcd);
    let start = async {
        let mut note = Note::read(folder)?;
        let listener = daemon::listen(options, note.port.into()).await?;
        let address = daemon::advertised_address(options, &listener);
        let cluster = settling::settle(etcd, &mut replica, options, &address).await?;
        note.port = listener.address.port();
        note.check(etcd, &replica, folder)?;
        note.write(folder)?;
        let files = Files::open(options, Some(etcd.files()), &cluster.authority).await?;
        let (daemon, serving) = Daemon::new(options, &cluster, listener, start_servers).await?;
        let this =
            Replicated { daemon, etcd: etcd.clone(), files, authority: cluster.authority, note: note.into() };
        this.learn_revocations(&replica)?;
        let yarn = this.daemon.front.standing().yarn.unwrap_or_default();
        let ours = Member { address, details: yarn.encode_to_vec() };
        let mut members = etcd.members(ours.clone());
        let listed = members.list().await.unwrap_or_else(|_| vec![ours]);
        this.publish(&listed).await?;
        anyhow::Ok((this, serving, members, listed))
    };
    let (this, serving, members, listed) = tokio::select! {
        started = start => started?,
        () = stop.clone() => return Ok(STOPPED),
    };
    let ending = tokio::select! {
        ending = this.take_turns(replica, stop) => ending,
        never = this.keep_folder_current(members, listed) => match never {},
        served = serving => served.map(|()| STOPPED),
    };
    etcd.resign().await;
    this.update_note().await;
    ending
}

fn replica_of(etcd: &Etcd) -> Replica {
    etcd.replica(records::FORMAT, records::EARLIER_FORMATS)
}

impl Replicated<'_> {
    async fn take_turns(
        &self,
        mut replica: Replica,
        stop: impl Future<Output = ()> + Clone,
    ) -> anyhow::Result<Ending> {
        loop {
            let (store, stored, epoch, files) = tokio::select! {
                biased;
                () = stop.clone() => return Ok(STOPPED),
                elected = self.stand_by(&mut replica) => elected?,
                refusal = self.files.disagreement(|| self.daemon.front.knows_a_leader()) => return Err(refusal),
            };
            match self.daemon.lead(store, stored, epoch, files, stop.clone()).await? {
                Ending::Deposed(why) => tracing::warn!(%why, "stepping down; running work goes on"),
                stopped => return Ok(stopped),
            }
        }
    }

    /// Returns when we lead, with the new epoch.
    async fn stand_by(&self, replica: &mut Replica) -> anyhow::Result<(Store, Stored, u32, TermFiles)> {
        loop {
            self.etcd.resign().await;
            let turn = async {
                // After a term of our own, so that a standby which has read it all can win meanwhile.
                if replica.contents().is_empty() {
                    self.catch_up(replica).await?;
                }
                match self.etcd.campaign(&self.daemon.address).await? {
                    Election::Won(term) => self.take_over(replica, term).await.map(Some),
                    Election::Lost { leader, revision } => {
                        if self.daemon.front.stand_by(Ok(leader.clone())) {
                            tracing::info!(address = self.daemon.address, leader, "standing by");
                            crate::systemd::announce_readiness();
                        }
                        self.catch_up(replica).await?;
                        self.etcd.await_election(revision, CATCH_UP_INTERVAL).await;
                        Ok(None)
                    }
                }
            };
            match turn.await {
                Ok(Some(elected)) => return Ok(elected),
                Ok(None) => {}
                Err(error) => {
                    let trouble = passing(error)?;
                    if self.daemon.front.stand_by(Err(trouble.clone())) {
                        tracing::error!("{trouble}; will keep trying");
                    }
                    sleep(RETRY_PAUSE).await;
                }
            }
        }
    }

    async fn take_over(
        &self,
        replica: &mut Replica,
        term: Term,
    ) -> anyhow::Result<(Store, Stored, u32, TermFiles)> {
        self.catch_up(replica).await?;
        let files = self.files.for_term().await?;
        let (store, contents) = replica.open(term);
        let mut stored = Stored::decode(contents).with_context(|| format!("cannot use {}", self.etcd))?;
        let mut cluster = stored.cluster.take().context("the store has no cluster")?;
        let mut durable = store.durable();
        tokio::select! {
            begun = daemon::begin_epoch(&store, &mut cluster) => begun?,
            trouble = durable.troubled() => return Err(trouble.into()),
        }
        Ok((store, stored, cluster.epoch, files))
    }

    /// Fails for good if etcd no longer has our cluster, or all of it.
    async fn catch_up(&self, replica: &mut Replica) -> anyhow::Result<()> {
        let (folder, position) = (&self.daemon.options.data_dir, self.etcd.furthest_position());
        replica.catch_up().await?;
        settling::check_cluster(
            &self.etcd,
            settling::cluster_in(replica.contents())?.as_ref(),
            &self.authority,
            folder,
        )?;
        Note { position, ..self.note.get() }.check(&self.etcd, replica, folder)?;
        self.learn_revocations(replica)
    }

    fn learn_revocations(&self, replica: &Replica) -> anyhow::Result<()> {
        let stored = Stored::decode_some(replica.contents(), &[RecordKey::Revocations])?;
        self.daemon.revocations.learn(stored.revocations);
        Ok(())
    }

    /// Keeps the credentials files naming every resource manager, and the note saying how far etcd has got.
    async fn keep_folder_current(&self, mut members: Members, mut published: Vec<Member>) -> Infallible {
        loop {
            members.changed(NOTE_INTERVAL).await;
            if let Some(listed) = members.list().await.ok().filter(|listed| *listed != published) {
                match self.publish(&listed).await {
                    Ok(()) => published = listed,
                    Err(error) => tracing::warn!("{error:#}"),
                }
            }
            self.update_note().await;
        }
    }

    async fn update_note(&self) {
        let last = self.note.get();
        let note = Note { position: self.etcd.furthest_position().max(last.position), ..last };
        let folder = self.daemon.options.data_dir.clone();
        // On a full disk the last one will do.
        if note != last && blocking(move || note.write(&folder).map_err(io::Error::other)).await.is_ok() {
            self.note.set(note);
        }
    }

    /// We come first. A member's details are its YARN front, if it has one.
    async fn publish(&self, members: &[Member]) -> anyhow::Result<()> {
        let addresses = Vec::from_iter(members.iter().map(|member| member.address.clone()));
        let fronts = members.iter().skip(1).filter_map(|member| YarnFront::decode(&*member.details).ok());
        self.daemon
            .front
            .set_members(addresses.clone(), fronts.filter(|it| !it.address.is_empty()).collect());
        self.daemon.write_credentials(&addresses).await
    }
}

/// Describes trouble that may pass. Any other error is given back.
fn passing(error: anyhow::Error) -> anyhow::Result<String> {
    let from_etcd = match error.downcast_ref() {
        Some(FileError::Etcd(cause)) => Some(cause),
        _ => error.downcast_ref(),
    };
    match from_etcd {
        Some(full @ Error::EtcdFull) => Ok(format!("{full}, so {}", full.remedy())),
        Some(trouble) if trouble.may_pass() || matches!(trouble, Error::NotLeading(_)) => {
            Ok(trouble.to_string())
        }
        Some(Error::EtcdDamaged { .. }) => Err(anyhow::anyhow!(
            "{error}\nhint: to go back to a file from `heddle backup`, stop every resource manager, and run one with --restore FILE"
        )),
        _ => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn trouble_with_etcd_may_pass_though_it_was_met_over_a_file() {
        let over_a_file =
            |error: FileError| passing(anyhow::Error::new(error).context("cannot bring it along"));
        assert!(over_a_file(Error::EtcdFull.into()).is_ok());
        assert!(over_a_file(FileError::Damaged).is_err());
    }
}
