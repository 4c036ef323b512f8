//! The resource manager: it keeps the cluster's jobs, and shares its nodes among them.
//!
//! The rules are in `core` and `scheduler`, which do no I/O. `driver` runs them, and `services`
//! connects them to the network.

mod authority;
mod backup;
mod core;
mod driver;
mod log_archive;
mod options;
mod package_store;
mod records;
mod refusal;
pub mod scheduler;
mod services;
mod sweeper;
mod tally;

/// The rules without their driver, for the simulator. This is no stable interface.
#[doc(hidden)]
pub mod pure {
    pub use crate::{
        core::{Connection, Core, Effects, Event, LogOrder, Settings, claims_of},
        records::Stored,
        refusal::Refusal,
    };
}

use std::{fs, path::Path, pin::pin, time::Duration};

use anyhow::{Context, bail};
use heddle_protocol::{
    ADMIN, Clock,
    credentials::Credentials,
    files::{DAEMON_LOCK, PidLock, write_private},
    transport::{Listener, split_address},
    wire::{User, claims},
};
use heddle_store::{Batch, Store};
use prost::Message;

pub use crate::options::Options;
use crate::{
    authority::Authority,
    core::Core,
    driver::{Driver, Handle},
    log_archive::LogArchive,
    package_store::PackageStore,
    records::{ClusterRecord, RecordKey},
};

/// How long a stop waits for its last commit, and then for the leases that it extends to be sent.
const LAST_COMMIT: Duration = Duration::from_secs(5);
const LAST_MESSAGES: Duration = Duration::from_millis(200);

/// Runs the resource manager until `stop` completes.
pub async fn run(options: Options, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
    let (folder, settings, clock) = (&options.data_dir, options.settings(), Clock::start());
    // It never goes on to serve, so the option cannot be left in a unit until the day that a store is damaged.
    if let Some(file) = &options.restore {
        return backup::restore(file, folder).await;
    }
    if options.salvage {
        return backup::salvage(folder).await;
    }
    let _lock = PidLock::acquire(folder, DAEMON_LOCK)?;
    backup::refuse_if_cut_short(folder)?;
    let mut stop = pin!(stop);
    let (store, mut stored) = tokio::select! {
        opened = backup::open_store(folder) => opened?,
        () = &mut stop => return Ok(()),
    };
    let mut cluster = match stored.cluster.take() {
        Some(cluster) => cluster,
        None if folder.join("join.toml").exists() => bail!(
            "{} has a cluster's credentials, but its store is empty\n\
             hint: put the `store` folder back, or use --restore; or delete admin.toml and join.toml to found a new cluster",
            folder.display()
        ),
        None => Authority::found(clock.now())?,
    };
    let listener = listen(&options.listen, cluster.port).await?;
    tokio::select! {
        begun = begin_epoch(&store, &mut cluster, listener.address.port()) => begun?,
        () = &mut stop => return Ok(()),
    }

    let authority = Authority::new(&cluster)?;
    let address = options.advertise.clone().unwrap_or_else(|| listener.reachable_address().to_string());
    let identity = authority.manager_identity(&split_address(&address)?.0)?;
    let packages = PackageStore::open(folder.join("packages")).context("cannot open the package store")?;
    let archive = LogArchive::open(folder.join("log-archive"), options.log_archive_limit)
        .context("cannot open the archive of logs")?;
    write_credentials(folder, &authority, &address, options.admin_account)?;
    tracing::info!(address, epoch = cluster.epoch, jobs = stored.jobs.len(), "resource manager is ready");

    let key = authority.key.clone();
    let (core, driver) = Driver::start(
        Core::recover(stored, key.clone(), cluster.epoch, settings, clock.now()),
        &store,
        packages.clone(),
        clock,
    );
    tokio::spawn(sweeper::keep_sweeping(core.clone(), packages.clone()));
    tokio::select! {
        never = driver => match never {},
        result = listener.serve(services::routes(core.clone(), authority, packages, archive, store.snapshots()), identity, key) => result?,
        () = hand_over(stop, &core) => {}
    }
    store.close().await;
    Ok(())
}

/// Waits for `stop`, and then makes it safe for us to be away for the restart grace.
async fn hand_over(stop: impl Future<Output = ()>, core: &Handle) {
    stop.await;
    let excused = core.write(|core, now| Ok(core.prepare_to_stop(now)));
    if let Ok(Ok(nodes @ 1..)) = tokio::time::timeout(LAST_COMMIT, excused).await {
        tracing::info!(nodes, "extending leases for the restart");
        tokio::time::sleep(LAST_MESSAGES).await;
    }
}

/// Nodes and masters know only the old address, so "any port" means the last one if it is free.
async fn listen(address: &str, last_port: u32) -> anyhow::Result<Listener> {
    if let (host, 0) = split_address(address)?
        && let Ok(listener) = Listener::bind(&format!("{host}:{last_port}")).await
    {
        return Ok(listener);
    }
    Ok(Listener::bind(address).await?)
}

/// Nothing is granted until the raised epoch is on disk, so no number is ever given out twice.
async fn begin_epoch(
    store: &Store,
    cluster: &mut ClusterRecord,
    port: u16,
) -> Result<(), heddle_store::Error> {
    cluster.epoch += 1;
    cluster.port = port.into();
    let mut batch = Batch::default();
    batch.put(RecordKey::Cluster.encode(), cluster.encode_to_vec());
    store.enqueue(1, batch);
    store.durable().reached_at_last(1).await
}

fn write_credentials(
    folder: &Path,
    authority: &Authority,
    address: &str,
    account: Option<String>,
) -> anyhow::Result<()> {
    let user = User { name: ADMIN.into(), account: account.unwrap_or_default(), number: 0 };
    let admin = claims::Holder::Client(claims::Client { user: Some(user), admin: true });
    for (name, holder) in [("admin.toml", admin), ("join.toml", claims::Holder::Joiner(claims::Joiner {}))] {
        let credentials = Credentials {
            address: address.to_owned(),
            token: authority.key.issue_token(holder),
            authority: authority.certificate.clone(),
            isolated: false,
        };
        let (path, text) = (folder.join(name), credentials.to_toml());
        // On a full disk, the file from the last start will do if it says the same.
        write_private(&path, &text)
            .or_else(|error| {
                fs::read_to_string(&path).is_ok_and(|old| old == text).then_some(()).ok_or(error)
            })
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}
