//! What goes wrong. Each seed allows only some kinds of fault, so that the rare ones are not drowned out.

use std::{collections::BTreeSet, time::Duration};

use heddle_protocol::Time;

use crate::{
    dice::{Dice, MICRO, MILLI, SECOND},
    env::{Happening, Host, Input, Pid},
    world::World,
};

/// How long the other end of a stream may take to notice that it has broken.
const UNNOTICED: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill(Daemon),
    /// With SIGTERM.
    Stop(Daemon),
    /// With SIGSTOP.
    Suspend(Daemon),
    KillAllDaemons,
    KillTask,
    PowerCut,
    BreakStream,
    StallStream,
    OneWayPartition,
    /// Of a host from the resource manager, from the other nodes, or from both.
    Isolation,
    SlowDisk,
}

#[derive(Clone, Copy, Debug)]
enum Daemon {
    Manager,
    NodeManager,
    Keeper,
    Master,
}

#[derive(Debug)]
pub enum Remedy {
    /// Starts a host's daemon, as soon as the last has gone.
    Start(Host),
    Resume(Pid),
    /// A partition, a stall or a slow disk is over.
    Heal,
}

pub struct Faults {
    allowed: Vec<Fault>,
    longest: Duration,
    /// None strikes after this.
    pub until: Time,
    /// How many have yet to be remedied.
    pub open: usize,
    /// The hosts whose daemons are to be started again.
    down: BTreeSet<Host>,
}

impl Faults {
    pub fn new(dice: &mut Dice, until: Time) -> Self {
        use {Daemon::*, Fault::*};
        let of_daemons =
            [Manager, NodeManager, Keeper, Master].into_iter().flat_map(|it| [Kill(it), Suspend(it)]);
        let all = Vec::from_iter(of_daemons.chain([
            Stop(Manager),
            Stop(NodeManager),
            KillAllDaemons,
            KillTask,
            PowerCut,
            BreakStream,
            StallStream,
            OneWayPartition,
            Isolation,
            SlowDisk,
        ]));
        let (odds, one) = (dice.roll(1..=5), all[dice.below(all.len())]);
        let allowed = all.into_iter().filter(|_| dice.one_in(odds)).chain([one]).collect();
        let longest = [SECOND, 15 * SECOND, 40 * SECOND, 100 * SECOND][dice.below(4)];
        Self { allowed, longest, until, open: 0, down: BTreeSet::new() }
    }
}

impl World<'_> {
    /// Does some harm, and plans the next.
    pub fn strike(&mut self) {
        if self.env.now >= self.faults.until {
            return;
        }
        let dice = &mut self.env.dice;
        let (fault, node) =
            (self.faults.allowed[dice.below(self.faults.allowed.len())], dice.below(self.machines.len()));
        let lasting = match dice.one_in(2) {
            true => dice.span(MILLI, self.faults.longest),
            false => dice.up_to(self.faults.longest),
        };
        self.env.note(format_args!("FAULT {fault:?} near n{node}, for {lasting:?}"));
        self.env.judge.tally.faults += 1;
        self.inflict(fault, node, lasting);

        let (now, env) = (self.env.now, &mut self.env);
        let pause = match env.dice.roll(0..=3) {
            0 => return env.ambush = true,
            // While the last is being recovered from.
            1 => lasting.min(10 * SECOND) + env.dice.span(100 * MICRO, SECOND),
            _ => env.dice.span(100 * MICRO, 8 * SECOND),
        };
        env.schedule(now + pause, Happening::Fault);
    }

    pub fn remedy(&mut self, remedy: Remedy) {
        self.faults.open -= 1;
        match remedy {
            Remedy::Start(host) if self.daemon_of(host).is_some() => {
                // It is still stopping, or is suspended and has yet to hear that it should.
                self.env.judge.on_outage(host, 50 * MILLI);
                return self.plan(50 * MILLI, remedy);
            }
            Remedy::Start(host) => {
                self.faults.down.remove(&host);
                match host {
                    Host::Node(node) => self.machines[node].start_node_manager(&mut self.env),
                    _ => self.manager.start(&mut self.env),
                }
            }
            Remedy::Resume(pid) => self.resume(pid),
            Remedy::Heal => {}
        }
        self.env.note(format_args!("REMEDY {remedy:?}"));
    }

    fn inflict(&mut self, fault: Fault, node: usize, lasting: Duration) {
        let (until, here) = (self.env.now + lasting, Host::Node(node));
        let host = if self.env.dice.one_in(3) { Host::Manager } else { here };
        match fault {
            Fault::Kill(daemon) => self.kill(daemon, node, lasting),
            Fault::Stop(daemon) => {
                if let Some(pid) = self.find(daemon, node).filter(|pid| self.take_down(pid.host, lasting)) {
                    self.env.post(pid, Duration::ZERO, Input::Terminate);
                }
            }
            Fault::Suspend(daemon) => {
                if let Some(pid) = self.find(daemon, node).filter(|pid| !self.env.suspended.contains_key(pid))
                {
                    self.env.suspended.insert(pid, Vec::new());
                    self.plan(lasting, Remedy::Resume(pid));
                    if !matches!(daemon, Daemon::Master) {
                        self.env.judge.on_outage(pid.host, lasting);
                    }
                }
            }
            Fault::KillAllDaemons => {
                self.kill(Daemon::Manager, node, lasting);
                for node in 0..self.machines.len() {
                    let lasting = self.env.dice.up_to(lasting + SECOND);
                    self.kill(Daemon::NodeManager, node, lasting);
                    (0..3).for_each(|_| self.kill(Daemon::Master, node, lasting));
                }
            }
            Fault::KillTask => {
                let kernel = &mut self.machines[node].base.kernel;
                if let Some(task) = self.env.dice.pick(kernel.pids().filter(|&pid| !kernel.is_master(pid))) {
                    kernel.crash(&mut self.env, task.number);
                }
            }
            Fault::PowerCut => self.cut_power(host, lasting),
            Fault::BreakStream | Fault::StallStream => {
                let Some((socket, hosts)) = self.env.dice.pick(self.env.network.streams()) else { return };
                let lasting = if let Fault::BreakStream = fault { lasting.min(UNNOTICED) } else { lasting };
                match fault {
                    Fault::BreakStream => self.env.sever(socket, lasting.max(MILLI)),
                    _ => self.env.network.hold(socket, until),
                }
                self.note_trouble_between(hosts, lasting);
            }
            Fault::OneWayPartition => {
                let other = self.env.dice.pick(self.hosts().filter(|&other| other != host));
                let (from, to) = other.map(|other| (host, other)).expect("there are several hosts");
                if self.env.dice.one_in(2) {
                    self.partition(from, to, lasting)
                } else {
                    self.partition(to, from, lasting)
                }
            }
            Fault::Isolation => {
                let (from_manager, from_rest) =
                    [(true, true), (true, false), (false, true)][self.env.dice.below(3)];
                let is_cut =
                    |other| other != host && if other == Host::Manager { from_manager } else { from_rest };
                for other in self.hosts().filter(|&other| is_cut(other)) {
                    self.partition(host, other, lasting);
                    self.partition(other, host, lasting);
                }
            }
            Fault::SlowDisk => {
                let disk = match host {
                    Host::Node(node) => {
                        // A node manager cannot start without its disk.
                        self.env.judge.on_outage(host, lasting);
                        &mut self.machines[node].base.disk
                    }
                    _ => &mut self.manager.disk,
                };
                disk.stuck_until = disk.stuck_until.max(until);
                self.plan(lasting, Remedy::Heal);
            }
        }
    }

    fn plan(&mut self, delay: Duration, remedy: Remedy) {
        self.faults.open += 1;
        self.env.schedule(self.env.now + delay, Happening::Remedy(remedy));
    }

    fn hosts(&self) -> impl Iterator<Item = Host> + use<> {
        (0..self.machines.len()).map(Host::Node).chain([Host::Manager, Host::Operator])
    }

    fn daemon_of(&self, host: Host) -> Option<Pid> {
        match host {
            Host::Node(node) => self.machines[node].node_manager.as_ref().map(|it| it.pid),
            _ => self.manager.daemon.as_ref().map(|it| it.pid),
        }
    }

    fn find(&mut self, daemon: Daemon, node: usize) -> Option<Pid> {
        let base = &self.machines[node].base;
        match daemon {
            Daemon::Manager => self.daemon_of(Host::Manager),
            Daemon::NodeManager => self.daemon_of(Host::Node(node)),
            Daemon::Keeper => base.keeper.as_ref().map(|it| it.pid),
            Daemon::Master => {
                self.env.dice.pick(base.kernel.pids().filter(|&pid| base.kernel.is_master(pid)))
            }
        }
    }

    /// Plans for a host's daemon to be started again, unless that is planned already. Says which.
    fn take_down(&mut self, host: Host, lasting: Duration) -> bool {
        let is_new = self.faults.down.insert(host);
        if is_new {
            self.plan(lasting, Remedy::Start(host));
            // The time for which the resource manager is away counts against no node.
            if host != Host::Manager {
                self.env.judge.on_outage(host, lasting);
            }
        }
        is_new
    }

    fn kill(&mut self, daemon: Daemon, node: usize, lasting: Duration) {
        let Some(pid) = self.find(daemon, node) else { return };
        let (env, machine) = (&mut self.env, &mut self.machines[node]);
        env.note(format_args!("{pid:?} is killed"));
        match daemon {
            Daemon::Manager => self.manager.kill(env),
            Daemon::NodeManager => machine.kill_node_manager(env),
            Daemon::Keeper => return machine.kill_keeper(env),
            Daemon::Master => return machine.base.kernel.crash(env, pid.number),
        }
        self.take_down(pid.host, lasting);
    }

    /// Its peers are told nothing.
    fn cut_power(&mut self, host: Host, lasting: Duration) {
        for (socket, hosts) in Vec::from_iter(self.env.network.streams().filter(|(_, it)| it.contains(&host)))
        {
            self.env.sever(socket, UNNOTICED);
            self.note_trouble_between(hosts, UNNOTICED);
        }
        match host {
            Host::Node(node) => self.machines[node].lose_power(&mut self.env),
            _ => self.manager.kill(&mut self.env),
        }
        self.take_down(host, lasting);
    }

    /// Some of the streams that it holds up time out, and the rest go on when it is over.
    fn partition(&mut self, from: Host, to: Host, lasting: Duration) {
        self.env.network.cut(from, to, self.env.now + lasting);
        let crossing = self.env.network.streams().filter(|(_, it)| it.contains(&from) && it.contains(&to));
        for (socket, _) in Vec::from_iter(crossing) {
            if self.env.dice.one_in(4) {
                self.env.sever(socket, lasting.max(MILLI));
            }
        }
        self.note_trouble_between([from, to], lasting);
    }

    fn note_trouble_between(&mut self, hosts: [Host; 2], lasting: Duration) {
        if let [Host::Manager, node @ Host::Node(_)] | [node @ Host::Node(_), Host::Manager] = hosts {
            self.env.judge.on_outage(node, lasting);
        }
        self.plan(lasting, Remedy::Heal);
    }
}
