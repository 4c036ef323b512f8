//! The node manager: it runs the containers of one machine.
//!
//! The rules are in `core`, which does no I/O. `driver` runs it, between the resource manager
//! (`manager`), the masters (`service`), the `localizer` and the `keeper`.

mod accounts;
mod cache;
mod core;
mod driver;
mod folders;
mod identity;
mod keeper;
mod localizer;
mod logs;
mod manager;
mod options;
mod plan;
mod records;
mod removal;
mod service;

use std::{env, net::SocketAddr, path::Path, pin::pin, sync::Arc};

use anyhow::{Context, ensure};
use heddle_protocol::{
    Clock, ContainerId, JobId, Resources,
    credentials::Credentials,
    files::{DAEMON_LOCK, PidLock},
    machine,
    token::Key,
    transport::{Bearer, Listener, split_address},
    wire::{Bootstrap, JoinRequest, NodeInfo, containers_server::ContainersServer},
};
use heddle_store::Store;
use prost::Message;
use tokio::sync::mpsc;
use tonic::{service::Routes, transport::Identity};

use crate::{
    accounts::Accounts,
    cache::Cache,
    core::{Core, Event},
    driver::Driver,
    folders::Folders,
    keeper::{
        link::KeeperLink,
        protocol::{Process, Spare},
    },
    localizer::{Localizer, bytes},
    logs::Logs,
    records::{ContainerRecord, Stored},
    service::Service,
};
pub use crate::{
    keeper::{KEEPER_FLAG, run_keeper},
    options::Options,
};

/// Runs the node manager until `stop` completes.
pub async fn run(options: Options, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
    let (credentials, clock, mut stop) = (Credentials::load(&options.join)?, Clock::start(), pin!(stop));
    let program = env::current_exe().context("cannot find this program's own file")?;
    let _lock = PidLock::acquire(&options.data_dir, DAEMON_LOCK)?;
    let data_dir = options.data_dir.canonicalize()?;
    let (store, contents) = Store::open(&data_dir.join("store"), records::FORMAT)?;
    let mut stored = Stored::decode(contents).context("the store is damaged")?;
    let node =
        identity::establish(&store, &mut stored, &data_dir, options.name.clone(), &credentials.authority)
            .await?;
    let folders =
        Folders::create(&data_dir, options.work_dir.as_deref(), options.log_dir.as_deref(), &node.identity)?;
    let accounts = Accounts::new(options.user.clone(), options.first_uid, options.allow_account.clone());

    let channel = credentials.endpoint()?.connect_lazy();
    let key_pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
    let join = async {
        let (listener, address) = listen(&options, &credentials.address).await?;
        let only_user = if let Accounts::Shared { user } = &accounts { user.clone() } else { String::new() };
        let info = NodeInfo {
            name: node.name.clone(),
            identity: node.identity,
            address: address.clone(),
            capacity: Some(capacity(&options)?),
            only_user,
        };
        let request = JoinRequest { node: Some(info), public_key: key_pair.public_key_raw().into() };
        let joined = manager::join(
            Bearer::new(&credentials.token)?.on(channel.clone()),
            &credentials.address,
            request,
        )
        .await?;
        anyhow::Ok((listener, address, joined))
    };
    let (listener, address, joined) = tokio::select! {
        joined = join => joined?,
        () = &mut stop => return Ok(()),
    };
    tracing::info!(name = node.name, address, "node manager has joined");

    let manager = Bearer::new(&joined.token)?.on(channel);
    let bootstrap = Bootstrap {
        manager_address: credentials.address.clone(),
        authority: credentials.authority.clone(),
        node_name: node.name.clone(),
        node_address: address.clone(),
    };
    let (keeper, held) = KeeperLink::open(&data_dir, &program).await?;
    let labels = held.iter().filter_map(|held| ContainerRecord::decode(&*held.label).ok());
    let known: Vec<_> = labels.chain(stored.containers.clone()).map(|record| record.status).collect();
    let mut core = Core::recover(stored.epoch, stored.containers);
    core.handle(Event::KeeperGreeted(held), clock.now());
    let known = known.iter().map(|status| (JobId(status.job), status.task, ContainerId(status.container)));
    let logs = Logs::start(&folders.logs, options.log_limits, known.filter(|&(.., id)| core.is_live(id)))?;
    // A connection of its own, so that no download delays a heartbeat.
    let downloads = Bearer::new(&joined.token)?.on(credentials.endpoint()?.connect_lazy());
    let cache =
        Cache::open(&folders.cache, options.cache_limit, downloads).context("cannot open the cache")?;
    let localizer = Localizer {
        node: node.name,
        host: split_address(&address)?.0.trim_matches(['[', ']']).to_owned(),
        spare: spare_master(&program, &folders, &bootstrap)?,
        folders,
        logs: logs.clone(),
        accounts,
        cache,
    };

    let (sender, inbox) = mpsc::channel(driver::INBOX);
    let key = Key::new(&joined.key);
    let service = Service { key: key.clone(), driver: sender.clone(), logs };
    let identity = Identity::from_pem(joined.certificate, key_pair.serialize_pem());
    let (keeper_start, localizer) = ((data_dir, program), Arc::new(localizer));
    let driver = Driver {
        core,
        clock,
        store,
        batches: 1,
        keeper,
        keeper_start,
        localizer,
        reports: None,
        sender: sender.clone(),
    };
    tokio::select! {
        stopped = driver.run(inbox, stop) => stopped,
        refusal = manager::stay_attached(manager, &credentials.address, sender) => Err(refusal),
        served = listener.serve(Routes::new(ContainersServer::new(service)), identity, key) => Ok(served?),
    }
}

/// Opens the node's port, and gives the address to tell others.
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
    })
}

/// The built-in master starts as we are, since its user's account may be unable to read its file.
fn spare_master(our_program: &Path, folders: &Folders, bootstrap: &Bootstrap) -> anyhow::Result<Spare> {
    let program = our_program.with_file_name("heddle-am");
    ensure!(program.is_file(), "{} is missing\nhint: install heddle-am beside heddle-nm", program.display());
    let log = bytes(folders.logs.join("spare-master"));
    let process = Process {
        argv: vec![bytes(program)],
        env: Vec::new(),
        folder: b"/".into(),
        account: None,
        stdout: log.clone(),
        stderr: log,
    };
    Ok(Spare { process, input: bootstrap.encode_length_delimited_to_vec() })
}
