//! One seed, from start to end: a storm of work and faults, then calm, then clearing up.

use std::time::Duration;

use heddle_protocol::{Resources, Time, units::Size};
use heddle_resource_manager::pure::{Core, Settings};

use crate::{
    dice::{Dice, MILLI, SECOND},
    env::{Env, Happening, Host, Input, Pid},
    etcd::{Etcd, TERM},
    faults::Faults,
    judge::{Judge, Promise, Tally, Violation},
    machine::Machine,
    manager::{Driver, ManagerHost},
    operator::{Operator, admin},
    trace::Trace,
};

/// How long faults and new work keep coming.
const STORM: Duration = Duration::from_secs(30);
/// How long the cluster then has for each thing that it must do by itself.
const PATIENCE: Duration = Duration::from_secs(600);
const LOOK_EVERY: Duration = Duration::from_millis(500);

pub struct World<'a> {
    pub env: Env<'a>,
    pub managers: Vec<ManagerHost>,
    pub etcd: Option<Etcd>,
    pub machines: Vec<Machine>,
    pub faults: Faults,
    pub operator: Operator,
}

impl<'a> World<'a> {
    pub fn new(seed: u64, trace: Trace<'a>) -> Self {
        let (mut dice, calm) = (Dice::new(seed), Time(0) + STORM);
        let (nodes, managers) = (dice.roll(2..=4) as usize, [1, 1, 2, 3][dice.below(4)]);
        let (overlap, least_timeout) =
            if managers > 1 { (TERM, 3 * TERM) } else { (Duration::ZERO, 4 * SECOND) };
        let node_timeout = if dice.one_in(2) { least_timeout } else { 8 * SECOND };
        let settings = Settings {
            overlap,
            node_timeout,
            restart_grace: 30 * SECOND,
            keep_jobs: 1000,
            keep_size: Size::mib(512),
            keep_for: None,
            keep_keys: PATIENCE,
            keep_packages: PATIENCE,
        };
        let mut env = Env::new(dice, Judge::new(nodes, settings), managers, trace);
        env.note(format_args!("{nodes} nodes, {managers} resource managers, {settings:?}"));

        let etcd = (managers > 1).then(|| Etcd::start(&mut env));
        let mut managers =
            Vec::from_iter((0..managers).map(|index| ManagerHost::new(&mut env, index, settings)));
        managers.iter_mut().for_each(|manager| manager.start(&mut env));
        let mut machines = Vec::from_iter((0..nodes).map(|index| Machine::new(&mut env, index)));
        machines.iter_mut().for_each(|machine| machine.start_node_manager(&mut env));
        let (operator, faults) = (Operator::start(&mut env, nodes, calm), Faults::new(&mut env, calm));
        let first_fault = env.now + env.dice.span(100 * MILLI, 4 * SECOND);
        env.schedule(first_fault, Happening::Fault);
        Self { env, managers, etcd, machines, faults, operator }
    }

    pub fn run(mut self) -> Result<Tally, Violation> {
        self.run_to(self.faults.until)?;
        let is_calm =
            |world: &Self| if world.faults.open == 0 { Ok(()) } else { Err("faults remain".into()) };
        self.run_until(Promise::Heals, is_calm)?;

        self.env.note(format_args!("CALM"));
        self.operator.restore_service(&mut self.env);
        self.run_until(Promise::Heals, |world| world.operator.check_idle())?;
        // Again, since a request that was still on its way may have undone that.
        self.operator.restore_service(&mut self.env);
        let calm = self.env.now;
        self.run_until(Promise::Heals, |world| {
            world.operator.check_idle()?;
            world.env.judge.check_whole(world.core()?, world.env.now.since(calm))
        })?;

        self.env.note(format_args!("CLEARING UP"));
        self.operator.kill_all(&mut self.env);
        self.run_until(Promise::NoWaste, Self::check_empty)?;
        Ok(Tally { seeds: 1, seconds: self.env.now.0 / 1_000_000, ..self.env.judge.tally })
    }

    /// Lets a suspended process go on. It may see to its timers before or after what has come.
    pub fn resume(&mut self, pid: Pid) {
        let Some(mut waiting) = self.env.suspended.remove(&pid) else { return };
        let timers_first = self.env.dice.one_in(2);
        waiting.sort_by_key(|input| matches!(input, Input::Alarm) != timers_first);
        waiting.into_iter().for_each(|input| self.deliver(pid, input));
    }

    /// The resource manager that leads, with its number. Of two that think so, it is the later.
    pub fn leader(&self) -> Option<(usize, &Driver)> {
        let drivers = self.managers.iter().map(|host| host.daemon.as_ref()?.driver.as_ref());
        drivers.enumerate().filter_map(|(index, it)| Some((index, it?))).max_by_key(|(_, it)| it.epoch)
    }

    fn run_until(
        &mut self,
        promise: Promise,
        check: impl Fn(&Self) -> Result<(), String>,
    ) -> Result<(), Violation> {
        let deadline = self.env.now + PATIENCE;
        while let Err(why) = check(self) {
            if self.env.now >= deadline {
                return Err(Violation::new(promise, self.env.now, format!("after {PATIENCE:?}, {why}")));
            }
            self.run_to(self.env.now + LOOK_EVERY)?;
        }
        Ok(())
    }

    fn run_to(&mut self, limit: Time) -> Result<(), Violation> {
        while let Some(happening) = self.env.advance(limit) {
            match happening {
                Happening::Alarm(pid) => self.deliver(pid, Input::Alarm),
                Happening::Input(pid, input) => self.deliver(pid, input),
                Happening::Arrival(socket) => {
                    self.env.arrive(socket).into_iter().for_each(|(pid, input)| self.deliver(pid, input))
                }
                Happening::Fault => self.strike(),
                Happening::Sequel(sequel) => self.follow_up(sequel),
            }
            for (node, machine) in self.machines.iter().enumerate() {
                let is_guarded = machine.is_guarded(&self.env);
                self.env.judge.set_guarded(node, is_guarded);
            }
            self.env.judge.finish_step()?;
        }
        Ok(())
    }

    fn deliver(&mut self, pid: Pid, input: Input) {
        if let Some(waiting) = self.env.suspended.get_mut(&pid) {
            return waiting.push(input);
        }
        if !matches!(input, Input::Alarm | Input::Tick) {
            self.env.note(format_args!("{pid:?} <- {input:?}"));
        }
        let Some(input) = self.env.follow(pid, input) else { return };
        match pid.host {
            Host::Operator => self.operator.handle(&mut self.env, input),
            Host::Manager(index) => self.managers[index].handle(&mut self.env, pid, input),
            Host::Etcd => self.etcd.as_mut().expect("it has a process").handle(&mut self.env, input),
            Host::Node(node) => self.machines[node].handle(&mut self.env, pid, input),
        }
    }

    fn core(&self) -> Result<&Core, String> {
        self.leader().map(|(_, driver)| &driver.core).ok_or_else(|| "no resource manager leads".into())
    }

    fn check_empty(&self) -> Result<(), String> {
        self.operator.check_idle()?;
        self.machines.iter().try_for_each(Machine::check_empty)?;
        let (core, is_some) =
            (self.core()?, |it: Option<Resources>| it.unwrap_or_default() != Resources::default());
        let nodes = core.list_nodes(&admin(), "", Time(0)).nodes.into_iter();
        if let Some(node) =
            { nodes }.find(|it| it.containers > 0 || is_some(it.used) || is_some(it.opportunistic))
        {
            return Err(format!("the resource manager still has room taken on {node:?}"));
        }
        let queues = core.list_queues().queues.into_iter();
        match { queues }.find(|it| it.jobs > 0 || it.waiting_containers > 0 || is_some(it.used)) {
            Some(queue) => Err(format!("the resource manager still has work in {queue:?}")),
            None => Ok(()),
        }
    }
}
