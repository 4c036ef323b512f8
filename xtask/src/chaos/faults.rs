//! Choosing faults at random. Each lasts a while and the next does not wait, so they overlap.

use std::collections::BTreeMap;

use fastrand::Rng;
use nix::sys::signal::Signal::{self, SIGKILL, SIGSTOP, SIGTERM};

use super::{
    NODE_TIMEOUT, NODES,
    daemons::{Daemons, MANAGER},
    journal::{Millis, Victim, now},
    processes::Kind,
    witness::STATEFUL_FLAG,
};

/// Faults come in bursts, which catch recoveries halfway, between lulls in which work gets done. These are
/// the longest gaps.
const BURST_GAP: Millis = 250;
const LULL: Millis = 2000;
/// Well within the node timeout.
const LONGEST_BRIEF_OUTAGE: Millis = 1200;
/// Until it has greeted its node manager, a keeper that is stopped silences that too.
const KEEPER_INFANCY: Millis = 1000;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Manager(Signal),
    NodeManager(Signal),
    Keeper(Signal),
    Master(Signal),
    Task(Signal),
    Client,
    Machine,
    Several,
    /// The resource manager, every node manager and every master.
    Everything,
}

/// Each with its weight, and how many in a hundred last longer than the node timeout.
const MENU: [(Fault, usize, u32); 16] = [
    (Fault::Manager(SIGKILL), 6, 6),
    (Fault::Manager(SIGTERM), 2, 10),
    (Fault::Manager(SIGSTOP), 3, 12),
    (Fault::NodeManager(SIGKILL), 12, 8),
    (Fault::NodeManager(SIGTERM), 7, 12),
    (Fault::NodeManager(SIGSTOP), 7, 12),
    (Fault::Keeper(SIGKILL), 6, 0),
    (Fault::Keeper(SIGSTOP), 5, 8),
    (Fault::Master(SIGKILL), 22, 0),
    (Fault::Master(SIGSTOP), 6, 10),
    (Fault::Task(SIGKILL), 8, 0),
    (Fault::Task(SIGSTOP), 2, 10),
    (Fault::Client, 4, 0),
    (Fault::Machine, 2, 40),
    (Fault::Several, 6, 0),
    (Fault::Everything, 1, 0),
];

pub struct Faults {
    rng: Rng,
    /// How many of each have been injected, those within `Several` too.
    pub tally: BTreeMap<String, u32>,
    /// How many of those outlasted the node timeout.
    pub long: u32,
}

impl Faults {
    pub fn new(seed: u64) -> Self {
        Self { rng: Rng::with_seed(seed), tally: BTreeMap::new(), long: 0 }
    }

    pub fn next_gap(&mut self) -> Millis {
        let longest = if self.rng.u32(..3) == 0 { LULL } else { BURST_GAP };
        self.rng.u64(..longest)
    }

    /// Injects one. A fault that finds no victim is not counted, and another is drawn.
    pub fn inject(&mut self, daemons: &mut Daemons) {
        while !self.try_one(daemons, |_| true) {
            daemons.tend();
        }
    }

    fn try_one(&mut self, daemons: &mut Daemons, is_allowed: fn(Fault) -> bool) -> bool {
        let tickets = MENU.iter().flat_map(|entry| std::iter::repeat_n(entry, entry.1));
        let tickets = Vec::from_iter(tickets.filter(|entry| is_allowed(entry.0)));
        let &(fault, _, long_share) = tickets[self.rng.usize(..tickets.len())];
        let is_long = self.rng.u32(..100) < long_share;
        // Most are far shorter than the longest.
        let longest = self.rng.u64(..=LONGEST_BRIEF_OUTAGE);
        let length = self.rng.u64(..=longest) + if is_long { NODE_TIMEOUT + 500 } else { 0 };
        let has_struck = self.strike(daemons, fault, length);
        if has_struck {
            *self.tally.entry(format!("{fault:?}")).or_default() += 1;
            self.long += u32::from(is_long);
        }
        has_struck
    }

    fn strike(&mut self, daemons: &mut Daemons, fault: Fault, length: Millis) -> bool {
        let node = NODES[self.rng.usize(..NODES.len())];
        let mut any = |kind| self.rng.fork().choice(Daemons::processes(kind));
        let (process, signal) = match fault {
            Fault::Manager(signal) => return daemons.strike(MANAGER, signal, length),
            Fault::NodeManager(signal) => return daemons.strike(node, signal, length),
            Fault::Keeper(signal) => (daemons.keeper(node), signal),
            Fault::Master(signal) => (any(Kind::Master), signal),
            Fault::Task(signal) => (any(Kind::Task), signal),
            Fault::Client => (any(Kind::Client), SIGKILL),
            Fault::Machine => {
                daemons.cut_power(node, length);
                return true;
            }
            Fault::Several => {
                let is_single = |fault| !matches!(fault, Fault::Several | Fault::Everything);
                return (0..self.rng.u32(2..=4)).filter(|_| self.try_one(daemons, is_single)).count() > 0;
            }
            Fault::Everything => {
                Daemons::processes(Kind::Master).iter().for_each(|master| daemons.kill(master, None));
                let names = [MANAGER].into_iter().chain(NODES);
                return names.filter(|name| daemons.strike(name, SIGKILL, self.rng.u64(..=length))).count()
                    > 0;
            }
        };
        let Some(process) = process else { return false };
        match (signal, process.kind()) {
            (SIGKILL, Kind::Keeper) => daemons.kill(&process, Some(Victim::Keeper(node.into()))),
            (SIGKILL, Kind::Task) => daemons.kill(&process, Some(Victim::Task(process.id))),
            (SIGKILL, Kind::Master) => {
                daemons.kill(&process, Some(Victim::Daemon(format!("SIGKILL Master {}", process.id.pid))))
            }
            (SIGKILL, _) => daemons.kill(&process, None),
            (_, Kind::Keeper) if now() < process.id.born + KEEPER_INFANCY => return false,
            // Without cgroups, our SIGCONT would undo the freeze that keeps it from running twice.
            _ if process.has_argument(STATEFUL_FLAG) => return false,
            _ => daemons.stop(process, length),
        }
        true
    }
}
