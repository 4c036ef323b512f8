//! The processes of containers. The judge hears of each from here, and so knows what really runs.

use std::{collections::BTreeMap, time::Duration};

use heddle_protocol::{Time, wire::Exit};

use crate::{
    clock::Clock,
    dice::{MILLI, SECOND},
    env::{Env, Host, Input, Pid},
    judge::Run,
    master::Master,
    workload::Program,
};

const SIGKILL: i32 = 9;
const SIGTERM: i32 = 15;

pub struct Kernel {
    pub clock: Clock,
    host: Host,
    processes: BTreeMap<u32, Process>,
    /// The keeper, which is woken when a process ends.
    watcher: Option<Pid>,
    /// How its own children ended. Nobody can learn that of any other.
    zombies: BTreeMap<u32, Exit>,
}

struct Process {
    parent: Option<Pid>,
    body: Body,
}

enum Body {
    Master(Box<Master>),
    Task(Task),
}

struct Task {
    /// After how much more running it ends, and how.
    end: Option<(Duration, Exit)>,
    /// Absent while it is paused or frozen.
    running_since: Option<Time>,
}

impl Kernel {
    pub fn boot(env: &mut Env, index: usize) -> Self {
        let (processes, watcher, zombies) = Default::default();
        Self {
            clock: Clock::boot(env.now, &mut env.dice),
            host: Host::Node(index),
            processes,
            watcher,
            zombies,
        }
    }

    pub fn set_watcher(&mut self, keeper: Pid) {
        self.watcher = Some(keeper);
    }

    pub fn orphan_all(&mut self) {
        (self.watcher, self.zombies) = Default::default();
    }

    pub fn spawn_master(&mut self, env: &mut Env, token: &[u8]) -> Pid {
        let (pid, clock) = (env.spawn(self.host), self.clock.for_process(&mut env.dice));
        let body = Body::Master(Master::start(env, pid, clock, token).into());
        self.processes.insert(pid.number, Process { parent: self.watcher, body });
        pid
    }

    pub fn spawn_task(&mut self, env: &mut Env, pid: Pid, run: Run) {
        env.note(format_args!("{pid:?} starts: {run}"));
        env.stir();
        let end = match run.command.program {
            Program::Work => {
                let code = i32::from(env.dice.one_in(10));
                Some((env.dice.span(MILLI, 8 * SECOND), Exit::with_code(code)))
            }
            Program::Serve => None,
            Program::Crash => Some((env.dice.span(MILLI, 50 * MILLI), Exit::with_code(1))),
        };
        let mut task = Task { end, running_since: None };
        task.set_still(env, pid, false);
        env.judge.on_started(pid, run);
        self.processes.insert(pid.number, Process { parent: self.watcher, body: Body::Task(task) });
    }

    pub fn handle(&mut self, env: &mut Env, pid: Pid, input: Input) {
        let exit = match (self.processes.get_mut(&pid.number).map(|process| &mut process.body), input) {
            (Some(Body::Master(master)), input) => master.handle(env, input),
            (Some(Body::Task(task)), Input::Alarm) => task.end.take().map(|(_, exit)| exit),
            _ => None,
        };
        exit.into_iter().for_each(|exit| self.end(env, pid.number, exit));
    }

    /// A task takes its time over SIGTERM, which may be more than its grace.
    pub fn terminate(&mut self, env: &mut Env, number: u32) {
        let pid = self.pid(number);
        match self.processes.get_mut(&number).map(|process| &mut process.body) {
            Some(Body::Master(_)) => env.post(pid, Duration::ZERO, Input::Terminate),
            Some(Body::Task(task)) => {
                env.judge.on_told_to_stop(pid);
                let was_still = task.running_since.is_none();
                task.set_still(env, pid, true);
                let dying = env.dice.span(MILLI, 2 * SECOND);
                if task.end.as_ref().is_none_or(|(left, _)| dying < *left) {
                    task.end = Some((dying, Exit::by_signal(SIGTERM)));
                }
                task.set_still(env, pid, was_still);
            }
            None => {}
        }
    }

    /// SIGKILL from one of the daemons.
    pub fn kill(&mut self, env: &mut Env, number: u32) {
        env.judge.on_told_to_stop(self.pid(number));
        self.crash(env, number);
    }

    /// SIGKILL from anyone else.
    pub fn crash(&mut self, env: &mut Env, number: u32) {
        self.end(env, number, Exit::by_signal(SIGKILL));
    }

    pub fn kill_all(&mut self, env: &mut Env) {
        Vec::from_iter(self.pids()).into_iter().for_each(|pid| self.crash(env, pid.number));
    }

    pub fn set_still(&mut self, env: &mut Env, number: u32, still: bool) {
        let pid = self.pid(number);
        if let Some(Process { body: Body::Task(task), .. }) = self.processes.get_mut(&number)
            && task.running_since.is_some() == still
        {
            env.note(format_args!("{pid:?} {}", if still { "is held still" } else { "goes on" }));
            task.set_still(env, pid, still);
            env.judge.on_still(pid, still);
        }
    }

    pub fn is_alive(&self, number: u32) -> bool {
        self.processes.contains_key(&number)
    }

    pub fn is_running(&self, number: u32) -> bool {
        let body = self.processes.get(&number).map(|process| &process.body);
        matches!(body, Some(Body::Task(Task { running_since: Some(_), .. })))
    }

    pub fn reap(&mut self, number: u32) -> Option<Exit> {
        self.zombies.remove(&number)
    }

    pub fn pids(&self) -> impl Iterator<Item = Pid> {
        self.processes.keys().map(|&number| self.pid(number))
    }

    pub fn is_master(&self, pid: Pid) -> bool {
        self.processes.get(&pid.number).is_some_and(|process| matches!(process.body, Body::Master(_)))
    }

    fn pid(&self, number: u32) -> Pid {
        Pid { number, host: self.host }
    }

    fn end(&mut self, env: &mut Env, number: u32, exit: Exit) {
        let (Some(process), pid) = (self.processes.remove(&number), self.pid(number)) else { return };
        env.note(format_args!("{pid:?} {exit}"));
        env.stir();
        env.bury(pid);
        env.judge.on_ended(pid, exit.is_success());
        if let Some(keeper) = self.watcher {
            self.zombies.extend((process.parent == self.watcher).then_some((number, exit)));
            env.wake_soon(keeper);
        }
    }
}

impl Task {
    fn set_still(&mut self, env: &mut Env, pid: Pid, still: bool) {
        let ran_for = self.running_since.map_or(Duration::ZERO, |since| env.now.since(since));
        self.running_since = (!still).then_some(env.now);
        env.cancel_alarm(pid);
        if let Some((left, _)) = &mut self.end {
            *left = left.saturating_sub(ran_for);
            self.running_since.into_iter().for_each(|now| env.wake(pid, now + *left));
        }
    }
}
