//! The cluster's user. As the client does, it repeats each request until it has an answer.

use std::collections::{BTreeMap, VecDeque};

use heddle_protocol::{
    ADMIN, JobId, Time,
    transport::is_transient,
    wire::{action::Kind, *},
};
use heddle_resource_manager::pure::{Core, Refusal};

use crate::{
    dice::{MILLI, SECOND},
    env::{Env, Host, Input, Pid},
    network::{Address, Message, Socket},
    workload::{self, Command, Rivalry},
};

/// A request to the resource manager.
#[derive(Clone, Debug)]
pub enum Wish {
    Share(Sharing),
    Submit(JobSpec, String),
    Apply(JobSpec, String),
    Scale(ScaleRequest),
    Act(ActRequest),
    Pause(JobId, bool),
    Kill(JobId),
    Drain(DrainRequest),
    Undrain(Vec<String>),
}

/// What the operator may do besides submitting.
#[derive(Clone, Copy, Debug)]
enum Whim {
    Update,
    Scale,
    Act,
    Pause,
    Resubmit,
    Drain,
}

pub struct Operator {
    pub pid: Pid,
    nodes: usize,
    rivalry: Rivalry,
    whims: Vec<Whim>,
    jobs_left: u32,
    /// It thinks of nothing new after this.
    until: Time,
    /// By submission, each with its job once that is known.
    jobs: Vec<(JobSpec, Option<JobId>)>,
    /// Each with the latest epoch to have begun before it was sent.
    calls: BTreeMap<Socket, (Wish, u32)>,
    to_repeat: VecDeque<Wish>,
    last_key: u32,
}

pub fn admin() -> claims::Client {
    claims::Client {
        user: Some(User { name: ADMIN.into(), ..User::default() }),
        admin: true,
        ..claims::Client::default()
    }
}

impl Wish {
    /// Gives the job that it made or was about, if any.
    pub fn put_to(self, core: &mut Core, now: Time) -> Result<JobId, Refusal> {
        let admin = &admin();
        match self {
            Self::Submit(spec, key) => {
                spec.validate()?;
                return core.submit(admin, spec, key, now);
            }
            Self::Apply(spec, key) => {
                spec.validate()?;
                core.apply(admin, ApplyRequest { spec: Some(spec), key, dry_run: false }, Ok(()), now)?;
            }
            Self::Share(sharing) => {
                core.set_queues(admin, SetQueuesRequest { sharing: Some(sharing), dry_run: false }, now)?;
            }
            Self::Scale(request) => core.scale(admin, request, now)?,
            Self::Act(request) => drop(core.act(admin, request, now)?),
            Self::Pause(job, paused) => core.pause(admin, job, paused, now)?,
            Self::Kill(job) => core.kill(admin, job, now)?,
            Self::Drain(request) => core.drain(admin, &request, now)?,
            Self::Undrain(nodes) => core.undrain(admin, &nodes, now)?,
        }
        Ok(JobId(0))
    }
}

impl Operator {
    pub fn start(env: &mut Env, nodes: usize, until: Time) -> Self {
        let dice = &mut env.dice;
        let rivalry = [Rivalry::None, Rivalry::None, Rivalry::Priorities, Rivalry::Queues][dice.below(4)];
        let all = [Whim::Update, Whim::Scale, Whim::Act, Whim::Pause, Whim::Resubmit, Whim::Drain];
        let whims = all.into_iter().filter(|_| dice.one_in(3)).collect();
        let jobs_left = dice.roll(2..=workload::MOST_JOBS);
        let (pid, (jobs, calls, to_repeat, last_key)) = (env.spawn(Host::Operator), Default::default());
        let mut operator =
            Self { pid, nodes, rivalry, whims, jobs_left, until, jobs, calls, to_repeat, last_key };
        env.judge.expects_preemption = rivalry != Rivalry::None;
        operator.ask(env, Wish::Share(rivalry.sharing()));
        env.wake(pid, env.now + 100 * MILLI);
        operator
    }

    pub fn handle(&mut self, env: &mut Env, input: Input) {
        match input {
            Input::Alarm if env.now < self.until => {
                self.think(env);
                let pause = env.dice.span(10 * MILLI, 8 * SECOND);
                env.wake(self.pid, env.now + pause);
            }
            Input::Reconnect => self.to_repeat.pop_front().into_iter().for_each(|wish| self.ask(env, wish)),
            Input::Message(socket, answer) => self
                .calls
                .remove(&socket)
                .into_iter()
                .zip([answer])
                .for_each(|(call, it)| self.on_answer(env, call, it)),
            _ => {}
        }
    }

    pub fn check_idle(&self) -> Result<(), String> {
        self.calls
            .values()
            .map(|(wish, _)| wish)
            .chain(&self.to_repeat)
            .next()
            .map_or(Ok(()), |wish| Err(format!("{wish:?} is unanswered")))
    }

    /// Undoes whatever it did that keeps jobs from running.
    pub fn restore_service(&mut self, env: &mut Env) {
        for node in 0..self.nodes {
            self.ask(env, Wish::Undrain(vec![Host::Node(node).to_string()]));
        }
        if self.whims.iter().any(|whim| matches!(whim, Whim::Pause)) {
            self.known_jobs().into_iter().for_each(|job| self.ask(env, Wish::Pause(job, false)));
        }
    }

    pub fn kill_all(&mut self, env: &mut Env) {
        (0..self.jobs.len()).for_each(|submission| env.judge.on_killing(submission));
        self.known_jobs().into_iter().for_each(|job| self.ask(env, Wish::Kill(job)));
    }

    fn known_jobs(&self) -> Vec<JobId> {
        self.jobs.iter().filter_map(|(_, job)| *job).collect()
    }

    fn think(&mut self, env: &mut Env) {
        if self.jobs_left > 0 && (self.jobs.is_empty() || env.dice.one_in(2)) {
            self.jobs_left -= 1;
            let spec = workload::invent(&mut env.dice, self.jobs.len(), self.rivalry);
            return self.submit(env, spec);
        }
        let live = self.jobs.iter().enumerate().filter(|(submission, _)| !env.judge.is_killed(*submission));
        let known = Vec::from_iter(live.filter_map(|(submission, (_, job))| Some((submission, (*job)?))));
        let wish = match (env.dice.pick(self.whims.iter().copied()), env.dice.pick(known)) {
            (Some(Whim::Drain), _) => Some(self.drain(env)),
            (Some(whim), Some((submission, job))) => self.meddle(env, whim, submission, job),
            _ => None,
        };
        wish.into_iter().for_each(|wish| self.ask(env, wish));
    }

    fn submit(&mut self, env: &mut Env, spec: JobSpec) {
        env.judge.on_submitting(&spec);
        self.jobs.push((spec.clone(), None));
        let key = self.next_key();
        self.ask(env, Wish::Submit(spec, key));
    }

    fn drain(&mut self, env: &mut Env) -> Wish {
        let node = env.dice.below(self.nodes);
        let nodes = vec![Host::Node(node).to_string()];
        if env.dice.one_in(3) {
            return Wish::Undrain(nodes);
        }
        env.judge.on_draining(node);
        let timeout_ms = env.dice.one_in(2).then(|| env.dice.roll(0..=10_000).into());
        Wish::Drain(DrainRequest { nodes, timeout_ms, in_place: env.dice.one_in(3) })
    }

    fn meddle(&mut self, env: &mut Env, whim: Whim, submission: usize, job: JobId) -> Option<Wish> {
        let (spec, key) = (self.jobs[submission].0.clone(), self.next_key());
        let (role, dice) = (&spec.roles[0], &mut env.dice);
        // An `apply` that came after its job was killed would make another.
        let is_busy = self.check_idle().is_err();
        let wish = match (whim, spec.kind()) {
            (Whim::Pause, _) => return Some(Wish::Pause(job, dice.one_in(2))),
            (Whim::Resubmit, _) if !is_busy => {
                env.judge.on_killing(submission);
                return Some(Wish::Kill(job));
            }
            (Whim::Update, JobKind::Service | JobKind::System) => {
                let revised = workload::revise(dice, &spec, self.last_key);
                env.judge.on_revising(&revised);
                Wish::Apply(revised, key)
            }
            (Whim::Scale, JobKind::Service) if !role.gang => Wish::Scale(ScaleRequest {
                job: job.0,
                role: 0,
                tasks: dice.roll(0..=workload::most_tasks(&spec)),
            }),
            (Whim::Act, JobKind::Service) => {
                let kind =
                    [Kind::Restart, Kind::Move, Kind::MoveAnywhere, Kind::MoveToStandby][dice.below(4)];
                let action = Action {
                    kind: kind.into(),
                    subject: Some(action::Subject::Task(dice.roll(0..=role.tasks - 1))),
                    node: if kind == Kind::Move {
                        Host::Node(dice.below(self.nodes)).to_string()
                    } else {
                        String::new()
                    },
                    timeout_ms: 20_000,
                    ..Action::default()
                };
                Wish::Act(ActRequest { job: job.0, action: Some(action), key })
            }
            _ => return None,
        };
        env.judge.on_meddling(submission);
        Some(wish)
    }

    fn next_key(&mut self) -> String {
        self.last_key += 1;
        format!("key{}", self.last_key)
    }

    fn ask(&mut self, env: &mut Env, wish: Wish) {
        env.stir();
        let request = Message::Wish(wish.clone().into());
        // A command that has only just started takes the first to say that it leads.
        let call = match env.dice.one_in(2) {
            true => env.call_leader(self.pid, request),
            false => {
                let any = Address::manager(env.dice.below(env.managers));
                env.connect(self.pid, any, request)
            }
        };
        self.calls.insert(call, (wish, env.judge.epoch));
    }

    fn on_answer(&mut self, env: &mut Env, (wish, asked_in): (Wish, u32), answer: Message) {
        env.stir();
        if let Message::Granted(_, epoch) = answer {
            env.judge.on_wish_granted(epoch, asked_in);
        }
        match (wish, answer) {
            (Wish::Submit(spec, _), Message::Granted(job, _)) => {
                let submission = Command::of(&spec).submission;
                self.jobs[submission].1 = Some(JobId(job));
                env.judge.on_submitted(submission, JobId(job));
            }
            // Its successor has its name, and so its state.
            (Wish::Kill(job), Message::Granted(..)) if env.now < self.until => {
                if let Some((mut spec, _)) = self.jobs.iter().find(|(_, known)| *known == Some(job)).cloned()
                {
                    Command { submission: self.jobs.len(), ..Command::of(&spec) }.put_in(&mut spec);
                    self.submit(env, spec);
                }
            }
            // A submit may have to wait for its queue, or for its name to be free. A deposed leader may not
            // know the job that is to be killed.
            (wish, Message::End(Err(status)))
                if is_transient(&status)
                    || matches!(wish, Wish::Submit(..))
                    || (env.managers > 1 && matches!(wish, Wish::Kill(_))) =>
            {
                self.to_repeat.push_back(wish);
                let wait = env.dice.span(10 * MILLI, 2 * SECOND);
                env.post(self.pid, wait, Input::Reconnect);
            }
            _ => {}
        }
    }
}
