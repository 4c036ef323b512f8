//! A node manager whose containers start and stop at once, and have no processes.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    convert::Infallible,
    pin::pin,
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, ensure};
use heddle_protocol::{
    Clock, PROTOCOL, Resources,
    leader::Leader,
    token::Key,
    transport::{Bearer, is_transient, ungroup},
    units::{Cpus, Size},
    wire::{nodes_client::NodesClient, *},
};
use tokio::{
    sync::mpsc,
    task::{AbortHandle, JoinSet},
    time::{Instant, sleep},
};
use tonic::Status;

use crate::{
    master,
    stage::{Counted, LONGEST_WAIT, Stage, Start},
};

const CAPACITY: Resources = Resources::new(Cpus(128_000), Size::mib(512 * 1024));
const NODES_PER_RACK: usize = 40;
/// As many turns as a real node lets go unread.
const REPORT_QUEUE: usize = 1024;

pub struct Node {
    stage: Arc<Stage>,
    manager: Leader,
    key: Key,
    clock: Clock,
    starts: mpsc::Receiver<Start>,
    containers: BTreeMap<u64, Container>,
    masters: JoinSet<u64>,
    /// The containers that have changed since the last report.
    news: Vec<u64>,
}

/// Kept until the resource manager says to forget it.
struct Container {
    job: u64,
    task: Option<u32>,
    size: Option<Resources>,
    state: State,
}

enum State {
    Task { _running: Counted },
    Master(AbortHandle),
    Ended(ExitReason),
}

pub fn name(number: usize) -> String {
    format!("node{number}")
}

impl Node {
    pub async fn join(
        stage: Arc<Stage>,
        number: usize,
        public_key: Vec<u8>,
        starts: mpsc::Receiver<Start>,
    ) -> Result<Self> {
        let info = NodeInfo {
            name: name(number),
            identity: (number as u128).to_be_bytes().into(),
            // Nothing dials it.
            address: format!("127.0.{}.{}:7411", number / 250, number % 250 + 1),
            capacity: Some(CAPACITY),
            rack: format!("rack{}", number / NODES_PER_RACK),
            protocol: PROTOCOL,
            ..NodeInfo::default()
        };
        let as_joiner = stage.credentials.search()?.start()?;
        let request = JoinRequest { node: Some(info), public_key };
        let joined = NodesClient::new(as_joiner.clone()).join(request).await?.into_inner();
        Ok(Self {
            stage,
            manager: as_joiner.with_token(Bearer::new(&joined.token)?),
            key: Key::new(&joined.key),
            clock: Clock::start(),
            starts,
            containers: BTreeMap::new(),
            masters: JoinSet::new(),
            news: Vec::new(),
        })
    }

    /// Keeps a stream open, until it is refused. Dropping this closes its connection, and those of its masters.
    pub async fn run(mut self) -> Result<Infallible> {
        let mut retries = self.manager.retries(LONGEST_WAIT);
        loop {
            let Err(broken) = self.attach(|| retries.reset()).await;
            ensure!(is_transient(&broken), "a node was refused: {}", broken.message());
            retries.wait().await;
        }
    }

    async fn attach(&mut self, on_welcome: impl FnOnce()) -> Result<Infallible, Status> {
        let closed = || Status::unavailable("the stream has closed");
        let (reports, queue) = mpsc::channel(REPORT_QUEUE);
        let mut orders = NodesClient::new(self.manager.clone()).attach(ungroup(queue)).await?.into_inner();
        let welcome = orders.message().await?.and_then(|first| first.welcome).ok_or_else(closed)?;
        on_welcome();
        let _attached = self.stage.attached.count();
        let mut heartbeat = pin!(sleep(Duration::ZERO));
        self.news = self.containers.keys().copied().collect();
        loop {
            reports.try_send(vec![self.report()]).map_err(|_| closed())?;
            let now = self.clock.now();
            heartbeat.as_mut().reset(Instant::now() + welcome.next_heartbeat(now).since(now));
            while self.news.is_empty() {
                tokio::select! {
                    next = orders.message() => self.obey(next?.ok_or_else(closed)?),
                    Some(first) = self.starts.recv() => {
                        self.start_task(first, &welcome);
                        while let Ok(next) = self.starts.try_recv() {
                            self.start_task(next, &welcome);
                        }
                    }
                    Some(Ok(master)) = self.masters.join_next() => self.end(master, ExitReason::Exited),
                    () = &mut heartbeat => break,
                }
            }
        }
    }

    fn report(&mut self) -> NodeReport {
        let statuses = self.news.drain(..).filter_map(|id| Some(self.containers.get(&id)?.status(id)));
        NodeReport { containers: statuses.collect(), clock: self.clock.now().0, ..NodeReport::default() }
    }

    fn obey(&mut self, orders: NodeOrders) {
        for StartMaster { grant, token, .. } in orders.start_masters {
            let (grant, stage) = (grant.unwrap_or_default(), self.stage.clone());
            let id = grant.container;
            let master = self.masters.spawn(async move {
                master::play(stage, token).await;
                id
            });
            self.admit(&grant, None, State::Master(master));
        }
        orders.revoke.iter().chain(&orders.stop).for_each(|&id| self.refuse(id));
        orders.stop.into_iter().for_each(|id| self.end(id, ExitReason::Killed));
        orders.forget.iter().for_each(|id| drop(self.containers.remove(id)));
    }

    fn start_task(&mut self, Start { grant, task }: Start, welcome: &Welcome) {
        let is_good =
            |it: &Grant| it.incarnation == welcome.incarnation && self.clock.now().0 < it.expires_at;
        if let Some(grant) = self.key.verify_grant(&grant).filter(is_good) {
            self.admit(&grant, Some(task), State::Task { _running: self.stage.running.count() });
        }
    }

    fn refuse(&mut self, container: u64) {
        self.admit(&Grant { container, ..Grant::default() }, None, State::Ended(ExitReason::Unused));
    }

    /// Whatever first becomes of a grant stands.
    fn admit(&mut self, grant: &Grant, task: Option<u32>, state: State) {
        if let Entry::Vacant(place) = self.containers.entry(grant.container) {
            place.insert(Container { job: grant.job, task, size: grant.size, state });
            self.news.push(grant.container);
        }
    }

    fn end(&mut self, id: u64, reason: ExitReason) {
        let Some(Container { state, .. }) = self.containers.get_mut(&id) else { return };
        match state {
            State::Ended(_) => return,
            State::Master(master) => master.abort(),
            State::Task { .. } => {}
        }
        *state = State::Ended(reason);
        self.news.push(id);
    }
}

impl Container {
    fn status(&self, container: u64) -> ContainerStatus {
        let Self { job, task, size, .. } = *self;
        let exit = if let State::Ended(reason) = self.state { Some(Exit::because(reason, "")) } else { None };
        let pid = if job == 0 { 0 } else { 1000 + container as u32 % 4_000_000 };
        // As long on the wire as a real one.
        let revision = task.map(|_| Revision { shape: job, launch: job });
        ContainerStatus { container, job, task, size, pid, exit, details: None, revision }
    }
}
