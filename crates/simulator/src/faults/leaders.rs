//! What goes wrong only where several resource managers share etcd.

use std::time::Duration;

use super::{Daemon, Fault, Sequel};
use crate::{
    dice::{MILLI, SECOND},
    env::Host,
    etcd::TERM,
    world::World,
};

#[derive(Clone, Copy, Debug)]
pub enum LeaderFault {
    /// The leader loses etcd, or its key, or both. Each other host may then reach only it, or only its rivals.
    Split,
    /// One leader after another loses its key.
    Churn,
    EtcdUnreachable,
    EtcdStalled,
    EtcdFull,
    /// Its answers are late, or lost.
    EtcdFlaky,
}

/// A part of such a fault. Two lead at once so briefly that chance would seldom put these there.
#[derive(Clone, Copy, Debug)]
pub enum Blow {
    /// The leader key goes before its lease is out, as it can in some releases of etcd.
    Revoke,
    /// A host is cut off from the rivals of one that was leading.
    Side { host: Host, leader: Host, lasting: Duration },
    /// Of a node manager, by SIGKILL.
    Restart(usize),
    /// Gives masters and leaders something to decide.
    Provoke,
}

impl LeaderFault {
    pub const ALL: [Self; 6] =
        [Self::Split, Self::Churn, Self::EtcdUnreachable, Self::EtcdStalled, Self::EtcdFull, Self::EtcdFlaky];
}

impl World<'_> {
    pub(super) fn upset_leader(&mut self, fault: LeaderFault, lasting: Duration) {
        let (Some(etcd), until) = (&mut self.etcd, self.env.now + lasting) else { return };
        match fault {
            LeaderFault::Split => self.split(lasting),
            LeaderFault::Churn => {
                for _ in 0..self.env.dice.roll(1..=6) {
                    let delay = self.env.dice.span(MILLI, 3 * SECOND);
                    self.plan(delay, Sequel::Blow(Blow::Revoke));
                }
            }
            LeaderFault::EtcdUnreachable => {
                self.manager_hosts().for_each(|manager| self.separate(manager, Host::Etcd, lasting));
            }
            LeaderFault::EtcdStalled => {
                let pid = etcd.pid;
                self.suspend(pid, lasting);
            }
            LeaderFault::EtcdFull => {
                etcd.full_until = etcd.full_until.max(until);
                self.plan(lasting, Sequel::Heal);
            }
            LeaderFault::EtcdFlaky => {
                etcd.flaky_until = etcd.flaky_until.max(until);
                self.plan(lasting, Sequel::Heal);
            }
        }
    }

    pub(super) fn deal(&mut self, blow: Blow) {
        match blow {
            Blow::Revoke => self.etcd.iter_mut().for_each(|etcd| etcd.remove_key(&mut self.env)),
            Blow::Side { host, leader, lasting } => {
                for rival in self.manager_hosts().filter(|&rival| rival != leader) {
                    self.separate(host, rival, lasting);
                    let crossing = self.env.network.streams_between(host, rival);
                    if self.env.dice.one_in(2) {
                        crossing.into_iter().for_each(|socket| self.env.sever(socket, MILLI));
                    }
                }
            }
            Blow::Restart(node) => self.kill(Daemon::NodeManager, node, MILLI),
            Blow::Provoke => {
                let faults =
                    [Fault::KillTask, Fault::KillTask, Fault::Kill(Daemon::Master), Fault::BreakStream];
                let (fault, node) =
                    (faults[self.env.dice.below(4)], self.env.dice.below(self.machines.len()));
                self.inflict(fault, node, 10 * MILLI);
                self.env.wake_soon(self.operator.pid);
            }
        }
    }

    fn split(&mut self, lasting: Duration) {
        let leader = Host::Manager(self.choose_manager());
        // Often for long enough that a successor gives up the nodes which stay with it.
        let lasting = lasting + 4 * TERM * u32::from(self.env.dice.one_in(3));
        if !self.env.dice.one_in(4) {
            self.separate(leader, Host::Etcd, lasting);
        }
        if !self.env.dice.one_in(4) {
            self.deal(Blow::Revoke);
        }
        for host in (0..self.machines.len()).map(Host::Node).chain([Host::Operator]) {
            self.choose_side(host, leader, lasting);
        }
        for _ in 0..self.env.dice.roll(0..=4) {
            let delay = self.env.dice.span(5 * MILLI, TERM);
            self.plan(delay, Sequel::Blow(Blow::Provoke));
        }
    }

    fn choose_side(&mut self, host: Host, leader: Host, lasting: Duration) {
        let dice = &mut self.env.dice;
        let lasting = if dice.one_in(3) { dice.span(10 * MILLI, 2 * TERM) } else { lasting };
        let delay = match (dice.roll(0..=4), host) {
            (0, _) => return self.separate(host, leader, lasting),
            (1, _) => Duration::ZERO,
            // It hears from the successor first.
            (2, _) => dice.span(10 * MILLI, TERM),
            // And it forgets that, since it has yet to store the epoch.
            (3, Host::Node(node)) => {
                let (crash, coming_back) = (dice.span(20 * MILLI, 200 * MILLI), dice.up_to(25 * MILLI));
                self.plan(crash, Sequel::Blow(Blow::Restart(node)));
                crash + coming_back
            }
            _ => return,
        };
        self.plan(delay, Sequel::Blow(Blow::Side { host, leader, lasting }));
    }
}
