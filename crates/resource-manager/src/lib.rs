//! The resource manager: it keeps the cluster's jobs, and shares its nodes among them.
//!
//! The rules are in `core` and `scheduler`, which do no I/O. `driver` runs them, and `services`
//! connects them to the network. A `daemon` has them for one term at a time: its only one if it is
//! `single`, and each that it is elected for if it is `replicated`.

mod authority;
mod backup;
mod blocking;
mod core;
mod credentials;
mod daemon;
mod depot;
mod driver;
mod files;
mod log_archive;
mod meters;
mod options;
mod package_store;
mod records;
mod refusal;
mod replicated;
mod revocations;
pub mod scheduler;
mod services;
mod single;
mod sweeper;
mod systemd;
mod tally;
mod witness;

/// The rules without their driver, for the simulator. This is no stable interface.
#[doc(hidden)]
pub mod pure {
    pub use crate::{
        core::{Connection, Core, Effects, Event, LogOrder, Settings, claims_of},
        records::Stored,
        refusal::Refusal,
    };
}

use heddle_protocol::files::{DAEMON_LOCK, PidLock};

use crate::backup::Backup;
pub use crate::{daemon::StartServers, options::Options};

/// Runs the resource manager until `stop` completes. `start_servers` is called once, before any call is served.
pub async fn run(
    options: Options,
    start_servers: impl StartServers,
    stop: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    options.check()?;
    // Before the folder is made, so that a flawed file changes nothing.
    let backup = options.restore.as_ref().map(|file| Backup::open(file, &options.data_dir)).transpose()?;
    let _lock = PidLock::acquire(&options.data_dir, DAEMON_LOCK)?;
    // A restore never goes on to serve, so the option cannot be left in a unit until the day that a store is damaged.
    match (options.etcd.is_used(), backup, options.salvage) {
        (false, Some(backup), _) => backup::restore(&options, backup).await,
        (false, None, true) => backup::salvage(&options.data_dir).await,
        (false, None, false) => single::run(&options, start_servers, stop).await,
        (true, Some(backup), _) => replicated::restore(&options, backup).await,
        (true, None, true) => replicated::salvage(&options).await,
        (true, None, false) => replicated::run(&options, start_servers, stop).await,
    }
}
