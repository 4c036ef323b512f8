//! A node's machine: its daemons, its processes, and what it keeps on disk.

mod effects;
mod folders;
mod keeper;
mod kernel;
mod ledger;
mod node_manager;
mod ports;

use heddle_node_manager::pure::Stored;
use heddle_protocol::{ContainerId, PROTOCOL, Resources, wire::NodeInfo};

pub use self::folders::Folder;
use self::{folders::Folders, keeper::Keeper, kernel::Kernel, ledger::Ledger, node_manager::NodeManager};
use crate::{
    disk::Disk,
    env::{Env, Host, Input, Pid},
};

pub const CAPACITY: Resources = Resources { millicpus: 4000, memory_bytes: 4 << 30, gpus: 0 };

pub struct Machine {
    pub node_manager: Option<NodeManager>,
    pub base: Base,
}

/// All of a machine that outlives its node manager.
pub struct Base {
    pub index: usize,
    pub kernel: Kernel,
    pub keeper: Option<Keeper>,
    pub disk: Disk,
    ledger: Ledger,
    folders: Folders,
    /// The store is from before the last boot.
    has_rebooted: bool,
    port: u32,
}

impl Machine {
    pub fn new(env: &mut Env, index: usize) -> Self {
        let (keeper, disk, ledger, folders, has_rebooted) = Default::default();
        let kernel = Kernel::boot(env, index);
        Self {
            node_manager: None,
            base: Base { index, kernel, keeper, disk, ledger, folders, has_rebooted, port: 1 },
        }
    }

    pub fn start_node_manager(&mut self, env: &mut Env) {
        // By default it listens on any free port.
        self.base.port += u32::from(env.dice.one_in(2));
        self.node_manager = Some(NodeManager::start(env, &mut self.base));
    }

    pub fn kill_node_manager(&mut self, env: &mut Env) {
        if let Some(node_manager) = self.node_manager.take() {
            self.base.disk.crash(env);
            let stored = stored_in(&self.base.disk).containers;
            let is_stored =
                |id: ContainerId| stored.iter().any(|it| it.status.container == id.0 && it.status.pid != 0);
            env.judge.on_launches_unstored(is_stored, self.base.index);
            env.bury(node_manager.pid);
        }
    }

    pub fn kill_keeper(&mut self, env: &mut Env) {
        if let Some(keeper) = self.base.keeper.take() {
            env.judge.on_exits_lost(self.base.index);
            self.base.kernel.orphan_all();
            env.bury(keeper.pid);
        }
    }

    /// It boots again at once, but starts nothing.
    pub fn lose_power(&mut self, env: &mut Env) {
        env.judge.on_machine_died(self.base.index);
        self.kill_node_manager(env);
        self.kill_keeper(env);
        self.base.kernel.kill_all(env);
        self.base.kernel = Kernel::boot(env, self.base.index);
        (self.base.ledger, self.base.has_rebooted) = (Ledger::default(), true);
    }

    pub fn handle(&mut self, env: &mut Env, pid: Pid, input: Input) {
        let base = &mut self.base;
        if let Some(node_manager) = self.node_manager.as_mut().filter(|it| it.pid == pid) {
            node_manager.handle(env, base, input);
            if node_manager.has_stopped(base) {
                self.kill_node_manager(env);
            }
        } else if let Some(keeper) = base.keeper.as_mut().filter(|it| it.pid == pid) {
            keeper.handle(env, &mut base.kernel, &mut base.ledger, &mut base.folders, input);
        } else {
            base.kernel.handle(env, pid, input);
        }
    }

    /// Whether either daemon is there to enforce the lease.
    pub fn is_guarded(&self, env: &Env) -> bool {
        let node_manager = self.node_manager.as_ref().filter(|it| it.guards_lease()).map(|it| it.pid);
        let daemons = node_manager.into_iter().chain(self.base.keeper.as_ref().map(|it| it.pid));
        daemons.into_iter().any(|pid| !env.suspended.contains_key(&pid))
    }

    /// Says what is left, if anything, on a machine that should have no work.
    pub fn check_empty(&self) -> Result<(), String> {
        let Base { index, kernel, ledger, disk, .. } = &self.base;
        let left =
            |what: Option<String>| what.map_or(Ok(()), |what| Err(format!("n{index} still has {what}")));
        left(kernel.pids().next().map(|pid| format!("process {pid:?}")))?;
        left(ledger.entries.keys().next().map(|id| format!("{id} in its keeper's ledger")))?;
        left(self.node_manager.as_ref().and_then(|it| it.leftover(disk)))
    }
}

fn stored_in(disk: &Disk) -> Stored {
    Stored::decode(disk.contents.clone()).expect("a node manager reads what it wrote")
}

impl Base {
    fn host(&self) -> Host {
        Host::Node(self.index)
    }

    fn info(&self) -> NodeInfo {
        NodeInfo {
            name: self.host().to_string(),
            identity: vec![self.index as u8],
            address: format!("{}:{}", self.host(), self.port),
            capacity: Some(CAPACITY),
            protocol: PROTOCOL,
            ..NodeInfo::default()
        }
    }
}
