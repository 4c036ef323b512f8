//! The node's tree of cgroups, beneath the one that the keeper was started in.
//!
//! Making and removing a group costs more than a short task does, so an emptied one waits a moment
//! for its job's next container.

mod discovery;
mod group;

use std::{
    collections::VecDeque,
    fs, io,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use heddle_protocol::wire::Enforcement;

pub use self::group::Group;
use super::protocol::Limits;

const POOL_LIFE: Duration = Duration::from_secs(1);
const POOL_SIZE: usize = 256;
/// So that removing a large pool delays no launch for long.
const REMOVALS_AT_ONCE: usize = 8;
/// The most that a group may be charged and still be used again. Files left in a tmpfs stay charged to it.
const LEFTOVER_BYTES: u64 = 4 << 20;

#[derive(Clone, Copy)]
pub enum Controller {
    Memory,
    Cpu,
    CpuTime,
    Pids,
    Freezer,
}

/// One place in the cgroup hierarchies.
#[derive(Debug, PartialEq, Eq)]
pub enum Layout {
    /// A folder for each [`Controller`]. Some may be the same.
    V1([PathBuf; Controller::COUNT]),
    V2(PathBuf),
}

/// A group that is in use, or waits to be.
pub struct Tenancy {
    pub name: u64,
    pub alarm: Option<OwnedFd>,
}

pub struct Cgroups {
    tree: Layout,
    /// Oldest first. A group with no limits is one that is only waiting to be removed.
    pool: VecDeque<(Instant, Option<Limits>, Tenancy)>,
    last_name: u64,
}

impl Controller {
    const COUNT: usize = 5;
}

impl Layout {
    /// The tree called `name`, where the file `origin` says that it was made.
    pub fn recorded(name: &str, origin: &Path) -> Option<Self> {
        Some(Self::of(&fs::read_to_string(origin).ok()?)?.join(name))
    }

    /// From a process's `/proc/PID/cgroup`.
    fn of(membership: &str) -> Option<Self> {
        discovery::own(&String::from_utf8_lossy(&fs::read("/proc/self/mountinfo").ok()?), membership)
    }

    fn join(self, name: &str) -> Self {
        match self {
            Self::V1(folders) => Self::V1(folders.map(|folder| folder.join(name))),
            Self::V2(folder) => Self::V2(folder.join(name)),
        }
    }

    fn folder(&self, controller: Controller) -> &Path {
        match self {
            Self::V1(folders) => &folders[controller as usize],
            Self::V2(folder) => folder,
        }
    }

    /// Each distinct folder.
    fn folders(&self) -> impl Iterator<Item = &PathBuf> {
        let folders = match self {
            Self::V1(folders) => &folders[..],
            Self::V2(folder) => std::slice::from_ref(folder),
        };
        folders
            .iter()
            .enumerate()
            .filter(|&(at, folder)| !folders[..at].contains(folder))
            .map(|(_, folder)| folder)
    }
}

impl Cgroups {
    /// Makes the tree called `name`, or finds it again. Groups in it that are not `in_use` are cleared away.
    ///
    /// The file `origin` records where it was made, since the next keeper may be started in other cgroups.
    pub fn open(name: &str, in_use: &[u64], origin: &Path) -> io::Result<Self> {
        let earlier = Layout::recorded(name, origin);
        let tree = match earlier.filter(|tree| in_use.iter().any(|&name| Group { tree, name }.exists())) {
            Some(tree) => tree,
            None => {
                let membership = fs::read_to_string("/proc/self/cgroup")?;
                let own = Layout::of(&membership)
                    .ok_or_else(|| io::Error::other("no cgroup hierarchy is mounted"))?;
                if let Layout::V2(folder) = &own {
                    discovery::enable_controllers(folder)?;
                }
                // A full disk is no reason to do without limits.
                let _ = fs::write(origin, membership);
                own.join(name)
            }
        };
        // From here on, dropping it removes what was made.
        let mut cgroups = Self { tree, pool: VecDeque::new(), last_name: 0 };
        let mut found = Vec::new();
        for folder in cgroups.tree.folders() {
            fs::create_dir_all(folder)?;
            found.extend(
                fs::read_dir(folder)?
                    .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse::<u64>().ok()),
            );
        }
        if let Layout::V2(folder) = &cgroups.tree {
            discovery::enable_controllers(folder)?;
        }
        cgroups.last_name = found.iter().chain(in_use).copied().max().unwrap_or(0);
        for name in found.into_iter().filter(|name| !in_use.contains(name)) {
            cgroups.group(name).kill();
            cgroups.discard(Tenancy { name, alarm: None });
        }
        Ok(cgroups)
    }

    pub fn enforcement(&self) -> Enforcement {
        match self.tree {
            Layout::V1(_) => Enforcement::CgroupV1,
            Layout::V2(_) => Enforcement::CgroupV2,
        }
    }

    pub fn group(&self, name: u64) -> Group<'_> {
        Group { tree: &self.tree, name }
    }

    /// An empty group with these limits, and the CPU time that it has already counted.
    pub fn take(&mut self, limits: &Limits) -> io::Result<(Tenancy, u64)> {
        let pooled = self.pool.iter().rposition(|(_, pooled, _)| pooled.as_ref() == Some(limits));
        if let Some((_, _, tenancy)) = pooled.and_then(|at| self.pool.remove(at)) {
            let group = self.group(tenancy.name);
            let leftover = limits.memory_bytes.map_or(LEFTOVER_BYTES, |limit| LEFTOVER_BYTES.min(limit / 8));
            if group.charged() <= leftover && !group.has_run_out_of_processes() {
                return Ok((tenancy, group.cpu_micros()));
            }
            self.discard(tenancy);
        }
        self.last_name += 1;
        let group = self.group(self.last_name);
        let alarm = group.create().and_then(|()| group.limit(limits)).and_then(|()| group.oom_alarm());
        alarm.map(|alarm| (Tenancy { name: group.name, alarm }, 0)).inspect_err(|_| _ = group.remove())
    }

    /// Takes back an empty group, for another container with the same limits.
    pub fn give_back(&mut self, tenancy: Tenancy, limits: Limits) {
        self.pool.push_back((Instant::now(), Some(limits), tenancy));
    }

    /// Takes back a group that must not be used again.
    pub fn discard(&mut self, tenancy: Tenancy) {
        self.pool.push_back((Instant::now(), None, tenancy));
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let life = if self.pool.len() > POOL_SIZE { Duration::ZERO } else { POOL_LIFE };
        self.pool.front().map(|(since, ..)| *since + life)
    }

    /// Removes some of the groups that have waited long enough.
    pub fn trim(&mut self) {
        for _ in 0..REMOVALS_AT_ONCE {
            let due = self.next_deadline().is_some_and(|deadline| deadline <= Instant::now());
            let Some((_, _, tenancy)) = self.pool.pop_front_if(|_| due) else { return };
            if self.group(tenancy.name).remove().is_err() {
                self.group(tenancy.name).kill();
                self.discard(tenancy);
            }
        }
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        self.pool.iter().for_each(|(_, _, tenancy)| _ = self.group(tenancy.name).remove());
        self.tree.folders().for_each(|folder| _ = fs::remove_dir(folder));
    }
}
