//! What goes wrong. Each seed allows only some kinds of fault, so that the rare ones are not drowned out.

mod leaders;

use std::{collections::BTreeSet, time::Duration};

use heddle_protocol::Time;

use self::leaders::{Blow, LeaderFault};
use crate::{
    dice::{MICRO, MILLI, SECOND},
    env::{Env, Happening, Host, Input, Pid},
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
    /// Of a host from the resource managers, from the other hosts, or from both.
    Isolation,
    SlowDisk,
    Leader(LeaderFault),
}

#[derive(Clone, Copy, Debug)]
enum Daemon {
    Manager,
    NodeManager,
    Keeper,
    Master,
}

/// What is still to come of a fault. Most are its remedy.
#[derive(Debug)]
pub enum Sequel {
    /// Starts a host's daemon, as soon as the last has gone.
    Start(Host),
    Resume(Pid),
    /// A partition, a stall or a slow disk is over.
    Heal,
    Blow(Blow),
}

pub struct Faults {
    allowed: Vec<Fault>,
    longest: Duration,
    /// None strikes after this.
    pub until: Time,
    /// How many sequels are still to come.
    pub open: usize,
    /// The hosts whose daemons are to be started again.
    down: BTreeSet<Host>,
}

impl Faults {
    pub fn new(env: &mut Env, until: Time) -> Self {
        use {Daemon::*, Fault::*};
        let dice = &mut env.dice;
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
        let mut allowed = Vec::from_iter(all.into_iter().filter(|_| dice.one_in(odds)).chain([one]));
        if env.managers > 1 {
            allowed.extend(LeaderFault::ALL.into_iter().filter(|_| dice.one_in(odds)).map(Leader));
            // Only this has two lead at once for long, so some seeds have little else.
            allowed.extend(vec![Leader(LeaderFault::Split); dice.below(4)]);
        }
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

    pub fn follow_up(&mut self, sequel: Sequel) {
        self.faults.open -= 1;
        match sequel {
            Sequel::Start(host) if self.daemon_of(host).is_some() => {
                // It is still stopping, or is suspended and has yet to hear that it should.
                self.env.judge.on_outage(host, 50 * MILLI);
                return self.plan(50 * MILLI, sequel);
            }
            Sequel::Start(host) => {
                self.faults.down.remove(&host);
                match host {
                    Host::Node(node) => self.machines[node].start_node_manager(&mut self.env),
                    Host::Manager(index) => self.managers[index].start(&mut self.env),
                    Host::Operator | Host::Etcd => unreachable!("{host} is never down"),
                }
            }
            Sequel::Resume(pid) => self.resume(pid),
            Sequel::Heal => {}
            Sequel::Blow(blow) => self.deal(blow),
        }
        self.env.note(format_args!("SEQUEL {sequel:?}"));
    }

    fn inflict(&mut self, fault: Fault, node: usize, lasting: Duration) {
        let (until, here) = (self.env.now + lasting, Host::Node(node));
        let host = if self.env.dice.one_in(3) { Host::Manager(self.choose_manager()) } else { here };
        match fault {
            Fault::Kill(daemon) => self.kill(daemon, node, lasting),
            Fault::Stop(daemon) => {
                if let Some(pid) = self.find(daemon, node).filter(|pid| self.take_down(pid.host, lasting)) {
                    self.env.post(pid, Duration::ZERO, Input::Terminate);
                }
            }
            Fault::Suspend(daemon) => {
                if let Some(pid) = self.find(daemon, node)
                    && self.suspend(pid, lasting)
                    && !matches!(daemon, Daemon::Master)
                {
                    self.env.judge.on_outage(pid.host, lasting);
                }
            }
            Fault::KillAllDaemons => {
                for manager in self.manager_hosts() {
                    self.kill_manager(manager, lasting);
                }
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
                let is_cut = |other| {
                    other != host && if matches!(other, Host::Manager(_)) { from_manager } else { from_rest }
                };
                for other in self.hosts().filter(|&other| is_cut(other)) {
                    self.separate(host, other, lasting);
                }
            }
            Fault::SlowDisk => {
                let disk = match host {
                    Host::Node(node) => {
                        // A node manager cannot start without its disk.
                        self.env.judge.on_outage(host, lasting);
                        &mut self.machines[node].base.disk
                    }
                    _ if self.etcd.is_some() => return self.upset_leader(LeaderFault::EtcdFlaky, lasting),
                    _ => &mut self.managers[0].disk,
                };
                disk.stuck_until = disk.stuck_until.max(until);
                self.plan(lasting, Sequel::Heal);
            }
            Fault::Leader(fault) => self.upset_leader(fault, lasting),
        }
    }

    /// Says whether it was running.
    fn suspend(&mut self, pid: Pid, lasting: Duration) -> bool {
        let was_running = !self.env.suspended.contains_key(&pid);
        if was_running {
            self.env.suspended.insert(pid, Vec::new());
            self.plan(lasting, Sequel::Resume(pid));
        }
        was_running
    }

    fn plan(&mut self, delay: Duration, sequel: Sequel) {
        self.faults.open += 1;
        self.env.schedule(self.env.now + delay, Happening::Sequel(sequel));
    }

    fn hosts(&self) -> impl Iterator<Item = Host> + use<> {
        let others = self.etcd.is_some().then_some(Host::Etcd).into_iter().chain([Host::Operator]);
        (0..self.machines.len()).map(Host::Node).chain(self.manager_hosts()).chain(others)
    }

    fn manager_hosts(&self) -> impl Iterator<Item = Host> + use<> {
        (0..self.managers.len()).map(Host::Manager)
    }

    /// Mostly the leader.
    fn choose_manager(&mut self) -> usize {
        let leader = self.leader().map(|(index, _)| index).filter(|_| !self.env.dice.one_in(5));
        leader.unwrap_or_else(|| self.env.dice.below(self.managers.len()))
    }

    fn daemon_of(&self, host: Host) -> Option<Pid> {
        match host {
            Host::Node(node) => self.machines[node].node_manager.as_ref().map(|it| it.pid),
            Host::Manager(index) => self.managers[index].daemon.as_ref().map(|it| it.pid),
            Host::Operator | Host::Etcd => None,
        }
    }

    fn find(&mut self, daemon: Daemon, node: usize) -> Option<Pid> {
        let base = &self.machines[node].base;
        match daemon {
            Daemon::Manager => {
                let index = self.choose_manager();
                self.daemon_of(Host::Manager(index))
            }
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
            self.plan(lasting, Sequel::Start(host));
            // The time for which the resource manager is away counts against no node.
            if let Host::Node(_) = host {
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
            Daemon::Manager => return self.kill_manager(pid.host, lasting),
            Daemon::NodeManager => machine.kill_node_manager(env),
            Daemon::Keeper => return machine.kill_keeper(env),
            Daemon::Master => return machine.base.kernel.crash(env, pid.number),
        }
        self.take_down(pid.host, lasting);
    }

    fn kill_manager(&mut self, host: Host, lasting: Duration) {
        let Host::Manager(index) = host else { unreachable!("{host} has no resource manager") };
        self.managers[index].kill(&mut self.env);
        self.take_down(host, lasting);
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
            _ => self.kill_manager(host, lasting),
        }
        self.take_down(host, lasting);
    }

    fn separate(&mut self, one: Host, other: Host, lasting: Duration) {
        self.partition(one, other, lasting);
        self.partition(other, one, lasting);
    }

    /// Some of the streams that it holds up time out, and the rest go on when it is over.
    fn partition(&mut self, from: Host, to: Host, lasting: Duration) {
        self.env.network.cut(from, to, self.env.now + lasting);
        for socket in self.env.network.streams_between(from, to) {
            if self.env.dice.one_in(4) {
                self.env.sever(socket, lasting.max(MILLI));
            }
        }
        self.note_trouble_between([from, to], lasting);
    }

    fn note_trouble_between(&mut self, hosts: [Host; 2], lasting: Duration) {
        self.env.judge.on_cut(hosts, lasting);
        self.plan(lasting, Sequel::Heal);
    }
}
