//! What a resource manager has for as long as it runs, and the terms for which it leads.

use std::{convert::Infallible, sync::Arc, time::Duration};

use heddle_protocol::{
    Clock,
    auth::Authenticate,
    credentials::Credentials,
    hosting::{Handovers, Hosted, YarnHandover},
    transport::{Listener, split_address, wildcard},
    web::{Handover, Verifier},
    wire::claims::{Holder, Manager},
};
use heddle_store::{Batch, Store};
use prost::Message;
use tokio::task::JoinSet;

use crate::{
    Options,
    authority::Authority,
    core::Core,
    credentials::CredentialFiles,
    driver::{Driver, Handle},
    files::TermFiles,
    records::{ClusterRecord, RecordKey, Stored},
    revocations::KnownRevocations,
    services::{self, Front},
    sweeper,
    witness::Witness,
};

pub const ADMIN_FILE: &str = "admin.toml";
pub const JOIN_FILE: &str = "join.toml";
const DEFAULT_PORT: u16 = 7410;
/// How long a stop waits for its last commit, and then for the leases that it extends to be sent.
const LAST_COMMIT: Duration = Duration::from_secs(5);
const LAST_MESSAGES: Duration = Duration::from_millis(200);

/// Starts whichever of the web server and the YARN front there are to be.
pub trait StartServers: AsyncFnOnce(Handovers) -> anyhow::Result<Hosted> {}
impl<F: AsyncFnOnce(Handovers) -> anyhow::Result<Hosted>> StartServers for F {}

pub struct Daemon<'a> {
    pub options: &'a Options,
    pub front: Front,
    /// What others are told to dial.
    pub address: String,
    pub revocations: KnownRevocations,
    credentials: Arc<CredentialFiles>,
    witness: Arc<Witness>,
    authority: Arc<Authority>,
    web_url: Option<String>,
}

/// How a term ended.
pub enum Ending {
    /// We were told to stop.
    Stopped { extended_leases: bool },
    /// Another may lead by now.
    Deposed(heddle_store::Error),
}

impl<'a> Daemon<'a> {
    /// Also gives the future that serves its port.
    pub async fn new<W: StartServers>(
        options: &'a Options,
        cluster: &ClusterRecord,
        listener: Listener,
        start_servers: W,
    ) -> anyhow::Result<(Self, impl Future<Output = anyhow::Result<()>> + use<W>)> {
        let (authority, address) =
            (Authority::new(cluster, options.certificate_life)?, advertised_address(options, &listener));
        let identity = authority.manager_identity(&split_address(&address)?.0)?;
        let front = Front::new(address.clone(), options.etcd.is_used(), listener.health.clone()).await;
        let Hosted { web_url, yarn } =
            start_servers(handovers(options, &authority, &listener, &front)).await?;
        front.set_yarn(yarn);
        let revocations = KnownRevocations::open(options, &authority.certificate)?;
        let credentials = CredentialFiles::new(options, authority.clone(), revocations.clone());
        let witness = Arc::new(Witness::default());
        let noting = witness.clone();
        let gate = Authenticate {
            key: authority.key.clone(),
            revoked: revocations.subscribe(),
            witness: Arc::new(move |entry| noting.note(entry)),
        };
        let (serving, renewing) = (
            listener.serve(front.routes(options.data_dir.clone()), identity, gate),
            credentials.clone().keep_renewing(),
        );
        let daemon = Self {
            options,
            front,
            address,
            revocations,
            credentials,
            witness,
            authority: authority.into(),
            web_url,
        };
        Ok((daemon, async {
            // A task of its own, or no connection would be accepted for as long as the driver has work.
            let mut server = JoinSet::from_iter([serving]);
            tokio::select! {
                Some(served) = server.join_next() => Ok(served??),
                never = renewing => match never {},
            }
        }))
    }

    /// Serves the cluster in `store`, whose `epoch` has been [begun](begin_epoch), until `stop` or its loss.
    pub async fn lead(
        &self,
        store: Store,
        stored: Stored,
        epoch: u32,
        files: TermFiles,
        stop: impl Future<Output = ()>,
    ) -> anyhow::Result<Ending> {
        let (TermFiles { packages, logs }, jobs) = (files, stored.jobs.len());
        let (key, settings) = (self.authority.key.clone(), self.options.settings());
        // Only now, since the wall clock may have been set while we stood by.
        let clock = Clock::start();
        let mut core = Core::recover(stored, key, epoch, settings, clock.now());
        core.set_yarn_front(self.front.standing().yarn);
        core.recall_revocations(self.revocations.now().to_record());
        let (core, driver) = Driver::start(core, &store, packages.clone(), self.revocations.clone(), clock);
        self.witness.report_to(core.clone());
        tokio::spawn(sweeper::keep_sweeping(core.clone(), packages.clone()));
        let routes = services::routes(
            core.clone(),
            self.authority.clone(),
            self.credentials.clone(),
            packages,
            logs,
            store.snapshots(),
        );
        let routes = routes.add_service(services::sign_in(self.authority.key.clone(), self.web_url.clone()));
        self.front.lead(epoch, routes).await;
        tracing::info!(address = self.address, epoch, jobs, "resource manager is ready");
        crate::systemd::announce_readiness();
        let ending = tokio::select! {
                never = driver => match never {},
                never = self.pass_on_yarn_fronts(&core) => match never {},
                why = store.lost() => Ending::Deposed(why),
                extended_leases = hand_over(stop, &core) => Ending::Stopped { extended_leases },
        };
        // Followers hang up on hearing this, and so might miss their longer leases.
        if !matches!(ending, Ending::Stopped { extended_leases: true }) {
            self.front.step_down().await;
        }
        store.close().await;
        Ok(ending)
    }

    /// Nodes are told of every front when they connect, so the core must hear of those that join.
    async fn pass_on_yarn_fronts(&self, core: &Handle) -> Infallible {
        let mut known = None;
        loop {
            known = self.front.yarn_change(&known).await;
            let front = known.clone();
            let told = core.at_once(move |core, _| {
                core.set_yarn_front(front);
                Ok(())
            });
            let _ = told.await;
        }
    }

    /// Writes the files for clients and nodes. They name every one of `addresses`.
    pub async fn write_credentials(&self, addresses: &[String]) -> anyhow::Result<()> {
        Ok(self.credentials.clone().write(addresses.to_vec()).await?)
    }
}

impl Ending {
    /// Waits for what must be sent before the process exits.
    pub async fn linger(&self) {
        if let Self::Stopped { extended_leases: true } = self {
            tokio::time::sleep(LAST_MESSAGES).await;
        }
    }
}

fn handovers(options: &Options, authority: &Authority, listener: &Listener, front: &Front) -> Handovers {
    let (key, issuer, front) = (&authority.key, authority.clone(), front.clone());
    let web = Handover {
        credentials: Credentials {
            address: front.standing().address,
            // No node takes it, since each has a key of its own.
            token: key.issue_token(Holder::Manager(Manager {})),
            authority: authority.certificate.clone(),
            isolated: false,
        },
        own_address: listener.local_address(),
        listens_on: listener.address,
        folder: options.data_dir.clone(),
        sealing_secret: key.sealing_secret(),
        verifier: Verifier::new(key.clone()),
        certify: Box::new(move |hosts| Ok(issuer.identity(&hosts)?)),
    };
    let yarn = YarnHandover {
        credentials: web.credentials.clone(),
        own_address: web.own_address,
        folder: web.folder.clone(),
        key: key.clone(),
        term: Box::new(move || front.term()),
    };
    Handovers { web, yarn }
}

/// Waits for `stop`, and then makes it safe for us to be away for the restart grace. True if that took longer leases.
async fn hand_over(stop: impl Future<Output = ()>, core: &Handle) -> bool {
    stop.await;
    let excused = core.write(|core, now| Ok(core.prepare_to_stop(now)));
    let Ok(Ok(nodes @ 1..)) = tokio::time::timeout(LAST_COMMIT, excused).await else { return false };
    tracing::info!(nodes, "extending leases for the restart");
    // The turn that answers this has heard of the commit, and so grants them.
    core.read(|_| Ok(())).await.is_ok()
}

/// Nodes and masters know only the old address, so "any port" means the last one if it is free.
pub async fn listen(options: &Options, last_port: u32) -> anyhow::Result<Listener> {
    let address = match &options.listen {
        Some(address) => address,
        None => &wildcard(options.advertise.as_deref(), DEFAULT_PORT).await.to_string(),
    };
    Ok(Listener::bind_again(address, last_port.try_into().unwrap_or(0)).await?)
}

pub fn advertised_address(options: &Options, listener: &Listener) -> String {
    options.advertise.clone().unwrap_or_else(|| listener.reachable_address().to_string())
}

/// Nothing is granted until the raised epoch is on disk, so no number is ever given out twice.
pub async fn begin_epoch(store: &Store, cluster: &mut ClusterRecord) -> Result<(), heddle_store::Error> {
    cluster.epoch += 1;
    let mut batch = Batch::default();
    batch.put(RecordKey::Cluster.encode(), cluster.encode_to_vec());
    store.enqueue(1, batch);
    store.durable().reached_at_last(1).await
}
