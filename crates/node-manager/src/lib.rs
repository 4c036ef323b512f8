//! The node manager: it runs the containers of one machine.
//!
//! The rules are in `core`, which does no I/O. `driver` runs it, between the resource manager
//! (`manager`), masters and clients (`service`), the `localizer` and the `keeper`.

mod accounts;
mod address_guard;
mod audit;
mod boot;
mod cache;
mod certificate;
mod checker;
mod core;
mod devices;
mod driver;
mod folders;
mod gang;
mod hooks;
mod identity;
mod job_folders;
mod join_file;
mod joining;
mod keeper;
mod localizer;
mod logs;
mod manager;
mod meters;
mod options;
mod peers;
mod plan;
mod probe;
mod records;
mod removal;
mod scripts;
mod seat;
mod secrets;
mod service;
mod session;
mod shutdown;
mod spare_folders;
mod start_request;
mod state;
mod storage;
mod supervision;
mod yarn;

/// The rules without their driver, for the simulator. This is no stable interface.
#[doc(hidden)]
pub mod pure {
    pub use crate::{
        core::{Amount, Core, Effect, Event, Finding, StateCopy},
        keeper::{
            protocol as keeper,
            stand_in::{Intervention, MARGIN},
        },
        plan::{Context, Prepared, Site, Surroundings},
        records::{ContainerRecord, StateRecord, Stored},
        start_request::serve as serve_start,
        state::StateKey,
    };
}

use std::{pin::pin, sync::Arc};

use anyhow::{Context, ensure};
use heddle_protocol::{
    Clock, ContainerId, JobId, PROTOCOL,
    contract::{Handover, NodeFront},
    files::{DAEMON_LOCK, PidLock},
    transport::{Peer, endpoint, split_address},
    wire::{
        Bootstrap, NodeInfo, containers_server::ContainersServer, node_meters_server::NodeMetersServer,
        state_folders_server::StateFoldersServer,
    },
};
use tokio::sync::Notify;
use tonic::service::Routes;

use crate::{
    accounts::Accounts,
    cache::Cache,
    checker::Checker,
    core::{Amount, Core, Event},
    devices::Devices,
    driver::{Driver, Handle, Parts},
    folders::Folders,
    hooks::Hooks,
    job_folders::JobFolders,
    join_file::JoinFile,
    keeper::{
        link::{KeeperLink, KeeperSetup},
        protocol::Process,
        stand_in,
    },
    localizer::Localizer,
    logs::Logs,
    meters::MeterService,
    plan::{Surroundings, bytes},
    service::Service,
    state::{StateFolders, StateService},
    yarn::Yarn,
};
pub use crate::{
    keeper::{KEEPER_FLAG, run_keeper},
    options::Options,
    supervision::{LAUNCHER_FLAG, run_init, run_launcher},
};

/// Makes the node's YARN front, once the node has joined.
pub type MakeFront = Box<dyn FnOnce(Handover) -> Box<dyn NodeFront>>;

/// Runs the node manager until `stop` completes.
pub async fn run(
    options: Options,
    make_front: MakeFront,
    stop: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let data_dir = options.data_dir.clone();
    serve(options, make_front, stop).await.inspect_err(|error| {
        if error.downcast_ref().is_some_and(manager::Refused::is_for_good) {
            keeper::dismiss(&data_dir);
        }
    })
}

async fn serve(
    options: Options,
    make_front: MakeFront,
    stop: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let (labels, named, mut stop) = (options.labels()?, options.named_resources()?, pin!(stop));
    let join = tokio::select! {
        join = JoinFile::load(&options.join, options.join_wait) => join?,
        () = &mut stop => return Ok(()),
    };
    let (authority, clock) = (join.credentials.authority.clone(), Clock::start());
    let program = supervision::own_program()?;
    let _lock = PidLock::acquire(&options.data_dir, DAEMON_LOCK)?;
    let data_dir = options.data_dir.canonicalize()?;
    let identify = async {
        let (store, mut stored) = storage::open(&data_dir).await?;
        let name = options.name.clone();
        let node = identity::establish(&store, &mut stored, &data_dir, name, &join).await?;
        anyhow::Ok((store, stored, node))
    };
    let (store, stored, node) = tokio::select! {
        identified = identify => identified?,
        () = &mut stop => return Ok(()),
    };
    let mark = seat::mark(&data_dir, options.only_copy)?;
    if let Err(cause) = folders::let_tasks_through(&data_dir) {
        tracing::warn!(%cause, "the data folder stays closed to tasks, so their folders cannot be kept in it");
    }
    let folders =
        Folders::create(&data_dir, options.work_dir.as_deref(), options.log_dir.as_deref(), &node.tag())?;
    let states = StateFolders::open(&data_dir, options.state_dir.as_deref(), &node.tag())?;
    let accounts = Accounts::new(options.user.clone(), options.first_uid, options.allow_account.clone());
    let tree = format!("heddle-{}{mark}", node.tag());
    let (use_cgroups, launcher) = (!options.watch_limits, options.keeper_socket.clone());
    let keeper_setup =
        KeeperSetup { data_dir, program, tree, use_cgroups, launcher, log_flags: options.log_flags.clone() };
    // The keeper or the resource manager may be away for longer than the lease, and the core needs both.
    let lease_guard = tokio::spawn(stand_in::guard_lease(keeper_setup.clone()));
    let (keeper, greeting) = tokio::select! {
        opened = KeeperLink::open(&keeper_setup) => opened?,
        () = &mut stop => return Ok(()),
    };

    let only_user = if let Accounts::Shared { user } = &accounts { user.clone() } else { String::new() };
    let info = NodeInfo {
        name: node.name.clone(),
        identity: [&node.identity, mark.as_bytes()].concat(),
        only_user,
        enforcement: greeting.enforcement,
        capacity: greeting.capacity,
        rack: options.rack.clone().unwrap_or_default(),
        labels,
        protocol: PROTOCOL,
        named: named.clone(),
        ..NodeInfo::default()
    };
    let (member, problem) = tokio::select! {
        // The node is given no work before its health has been looked at.
        joined = async { tokio::try_join!(joining::join(&options, &join, info), async { Ok(options.health.look(&folders).await) }) } => joined?,
        () = &mut stop => return Ok(()),
    };
    tracing::info!(node = node.name, address = member.address, limits = ?greeting.enforcement(), "node manager has joined");

    let gpus = options.offered_gpus();
    let around = Surroundings {
        node: node.name.clone(),
        host: split_address(&member.address)?.0.trim_matches(['[', ']']).to_owned(),
        has_gpus: !gpus.is_empty() || devices::count_gpus() > 0,
        capacity: Amount { size: member.capacity, named },
        process_limit: options.process_limit,
        work_dir: folders.work.clone(),
        state_dir: states.root().to_owned(),
    };
    let own_address = member.listener.local_address().to_string();
    let front = make_front(Handover {
        key: member.key.clone(),
        node: endpoint(&own_address, &authority, Peer::Node(&node.name))?.connect_lazy(),
        manager: member.manager.channel.clone(),
        bound: member.listener.address,
        host: split_address(&member.address)?.0,
        private_folder: folders.data.clone(),
        public_folder: folders.for_masters(),
    });
    let checker = Arc::new(Checker::new(around.host.clone()));
    let mut core = Core::recover(stored, greeting, around, clock.booted(), clock.now());
    core.handle(Event::Probed(problem), clock.now());
    let live = core
        .live()
        .map(|record| (JobId(record.status.job), record.status.task, ContainerId(record.status.container)));
    let downloads = member.manager.channel.for_bulk();
    let managers_file = folders.for_masters().join(node.secret_tag());
    let bootstrap = Bootstrap {
        authority: authority.clone(),
        node_name: node.name.clone(),
        node_address: member.address,
        managers_file: managers_file.to_string_lossy().into_owned(),
        ..Bootstrap::default()
    };
    tokio::spawn(manager::keep_masters_told(downloads.clone(), managers_file));
    let localizer = Arc::new(Localizer {
        master: built_in_master(&keeper_setup, &folders)?,
        bootstrap,
        logs: Logs::start(&folders.logs, options.log_limits, live)?,
        cache: Cache::open(&folders.cache, options.cache_limit, downloads.clone())
            .context("cannot open the cache")?,
        hooks: Arc::new(Hooks::new(options.hooks, node.name, core.jobs())),
        manager: downloads,
        folders: folders.clone(),
        states,
        accounts,
        yarn: Yarn::new(front, JobFolders::open(&folders.work)),
        busy: Default::default(),
        spare_folders: Default::default(),
    });

    let ((handle, inbox), probe) = (Handle::new(), Arc::new(Notify::new()));
    tokio::spawn(options.health.keep_looking(folders, probe.clone(), handle.clone()));
    tokio::spawn(yarn::keep_serving(localizer.clone(), handle.clone()));
    tokio::spawn(job_folders::keep_sweeping(localizer.clone(), handle.clone()));
    let service = Service { key: member.key.clone(), driver: handle.clone(), localizer: localizer.clone() };
    let state_service = StateService { driver: handle.clone(), localizer: localizer.clone() };
    let routes = Routes::new(ContainersServer::new(service))
        .add_service(StateFoldersServer::new(state_service))
        .add_service(NodeMetersServer::new(MeterService::new(handle.clone(), localizer.clone())));
    let parts = Parts {
        core,
        clock,
        store,
        keeper,
        keeper_setup,
        localizer: localizer.clone(),
        devices: Devices::new(options.ports, gpus),
        probe,
        checker,
        authority: authority.into(),
    };
    lease_guard.abort();
    tokio::select! {
        stopped = Driver::new(parts, handle.clone()).run(inbox, stop) => stopped,
        refusal = manager::stay_attached(member.manager, handle.clone(), &localizer.yarn) => Err(refusal),
        served = member.listener.serve(routes, member.identity, member.key) => Ok(served?),
    }
}

/// The built-in master starts as we are, since its user's account may be unable to read its file.
fn built_in_master(setup: &KeeperSetup, folders: &Folders) -> anyhow::Result<Process> {
    let program = setup.program.with_file_name("heddle-am");
    ensure!(program.is_file(), "{} is missing\nhint: install heddle-am beside heddle-nm", program.display());
    let log = bytes(folders.logs.join("spare-master"));
    Ok(Process {
        argv: [bytes(program)].into_iter().chain(setup.log_flags.iter().cloned().map(Into::into)).collect(),
        folder: b"/".into(),
        stdout: log.clone(),
        stderr: log,
        ..Process::default()
    })
}
