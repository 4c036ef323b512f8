//! The core's promises, with the disk, the nodes and the masters played by hand.

mod access;
mod actions;
mod applications;
mod bounds;
mod crowds;
mod dependencies;
mod drains;
mod drains_end;
mod durability;
mod events;
mod figures;
mod forgotten_nodes;
mod format_1;
mod format_2;
mod history;
mod homes;
mod hosts;
mod kept_room;
mod leases;
mod masters;
mod nonsense;
mod peers;
mod placement;
mod restoration;
mod roles;
mod schedules;
mod sharing;
mod succession;
mod system_roles;
mod tokens;
mod versions;
mod views;

use std::fmt::Debug;

use heddle_protocol::{
    PROTOCOL, Resources, TaskId,
    wire::{self, *},
};
use heddle_store::Contents;

use super::{Event, *};
use crate::{records::Stored, refusal::Refusal};

const TIMEOUT: Duration = Duration::from_secs(8);
const GRACE: Duration = Duration::from_secs(300);
const SETTINGS: Settings = Settings {
    overlap: Duration::ZERO,
    node_timeout: TIMEOUT,
    restart_grace: GRACE,
    keep_jobs: 10,
    keep_size: Size::mib(512),
    keep_for: None,
    keep_keys: Duration::from_mins(15),
    keep_packages: Duration::from_hours(1),
};
const CPU: Resources = cpus(1);
const JOB: JobId = JobId(1);

/// A core with a disk that commits only when told to.
struct World {
    core: Core,
    now: Time,
    disk: Contents,
    unsynced: Vec<(u64, Batch)>,
    orders: BTreeMap<Connection, Vec<NodeOrders>>,
    updates: BTreeMap<Connection, Vec<MasterUpdate>>,
    /// Each node's latest connection.
    links: BTreeMap<String, Connection>,
    last_ask: u32,
}

const fn cpus(count: u64) -> Resources {
    Resources { millicpus: count * 1000, memory_bytes: 1 << 20, gpus: 0 }
}

fn client(name: &str) -> claims::Client {
    claims::Client {
        user: Some(User { name: name.into(), ..User::default() }),
        admin: name == "admin",
        ..Default::default()
    }
}

fn admin() -> claims::Client {
    client("admin")
}

fn labels(value: &str) -> BTreeMap<String, String> {
    [("disk".to_owned(), value.to_owned())].into()
}

fn node(name: &str) -> NodeInfo {
    let capacity = Some(Resources { memory_bytes: 1 << 30, ..cpus(4) });
    NodeInfo {
        name: name.into(),
        address: "host:1".into(),
        capacity,
        protocol: PROTOCOL,
        ..Default::default()
    }
}

fn nodes<const N: usize>(names: [&str; N]) -> [NodeInfo; N] {
    names.map(node)
}

/// A service's role.
fn role(name: &str, number: u32, tasks: u32) -> Role {
    Role {
        name: name.into(),
        number,
        kind: JobKind::Service.into(),
        tasks,
        size: Some(CPU),
        launch: Some(Launch { script: "serve".into(), ..Launch::default() }),
        max_unavailable: 1,
        ..Role::default()
    }
}

fn main_role(tasks: u32) -> Role {
    role("main", 0, tasks)
}

fn stateful(tasks: u32, standbys: u32) -> Role {
    Role { stateful: true, standbys, ..main_role(tasks) }
}

fn of_kind(kind: JobKind, role: Role) -> Role {
    Role { kind: kind.into(), ..role }
}

/// A job of its first role's kind, whose master takes no CPU.
fn job_of<const N: usize>(roles: [Role; N]) -> JobSpec {
    let master = MasterSpec { size: Some(cpus(0)), attempts: 2, window_ms: 300_000, ..Default::default() };
    JobSpec {
        name: "job".into(),
        kind: roles[0].kind,
        master: Some(master),
        roles: roles.into(),
        ..Default::default()
    }
}

fn with_master(mut spec: JobSpec, change: impl FnOnce(&mut MasterSpec)) -> JobSpec {
    change(spec.master.as_mut().unwrap());
    spec
}

fn with_custom_master(spec: JobSpec) -> JobSpec {
    with_master(spec, |master| master.launch = main_role(1).launch)
}

fn standby(task: u32) -> u32 {
    TaskId(task).with_copy(1).0
}

fn running(container: u64, task: Option<u32>) -> ContainerStatus {
    ContainerStatus { container, job: 1, task, size: Some(CPU), pid: 99, ..ContainerStatus::default() }
}

fn ended(container: u64, task: Option<u32>, exit: Exit) -> ContainerStatus {
    ContainerStatus { exit: Some(exit), ..running(container, task) }
}

fn with_details(status: ContainerStatus, details: ContainerDetails) -> ContainerStatus {
    ContainerStatus { details: Some(details.into()), ..status }
}

fn ask(count: u32, received: u64) -> MasterRequest {
    MasterRequest {
        asks: vec![wire::Ask { size: Some(CPU), count, received, ..Default::default() }],
        ..Default::default()
    }
}

/// For one container on this node and no other.
fn ask_on(node: &str) -> wire::Ask {
    wire::Ask { size: Some(CPU), count: 1, node: node.into(), strict: true, ..Default::default() }
}

fn checkpoint(task: u32, state: TaskState) -> MasterRequest {
    let exit = Some(Exit::with_code(if state == TaskState::Succeeded { 0 } else { 3 }));
    let record = TaskRecord { task, state: state.into(), exit, ..Default::default() };
    MasterRequest { checkpoint: vec![record], ..Default::default() }
}

fn home(task: u32, node: &str, generation: u64) -> Home {
    Home { task, node: node.into(), generation, ..Home::default() }
}

#[track_caller]
fn assert_refused<T: Debug>(result: Result<T, Refusal>, words: &str) {
    let refusal = result.expect_err(words).to_string();
    assert!(refusal.contains(words), "`{refusal}` lacks `{words}`");
}

impl World {
    fn from_disk(disk: Contents, epoch: u32, settings: Settings, now: Time) -> Self {
        let core =
            Core::recover(Stored::decode(disk.clone()).unwrap(), Key::new(b"key"), epoch, settings, now);
        let (unsynced, orders, updates, links) = Default::default();
        Self { core, now, disk, unsynced, orders, updates, links, last_ask: 0 }
    }

    /// From a store that an earlier release wrote. Each line is one record, as `KEY=VALUE` in hex.
    fn from_hex(lines: &str, now: Time) -> Self {
        let bytes = |hex: &str| {
            Vec::from_iter(
                (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()),
            )
        };
        let records = lines.lines().map(|line| line.split_once('=').unwrap());
        Self::from_disk(records.map(|(key, value)| (bytes(key), bytes(value))).collect(), 2, SETTINGS, now)
    }

    fn with_nodes(nodes: impl IntoIterator<Item = NodeInfo>) -> Self {
        let mut world = Self::from_disk(Contents::new(), 1, SETTINGS, Time(0));
        nodes.into_iter().for_each(|node| _ = world.connect(node, vec![]));
        world
    }

    /// A stored job, whose master is on the first of the nodes and has read its snapshot.
    fn running(nodes: impl IntoIterator<Item = NodeInfo>, spec: JobSpec) -> (Self, Connection) {
        let mut nodes = nodes.into_iter();
        let mut world = Self::with_nodes(nodes.next());
        let (master, _) = world.launch(spec);
        nodes.for_each(|node| _ = world.connect(node, vec![]));
        world.core.follow_cluster();
        world.commit();
        world.update(master);
        (world, master)
    }

    /// One node, and a job whose master is attached and whose submit is not yet on disk.
    fn with_job() -> (Self, Connection, Connection, claims::Master) {
        let mut world = Self::with_nodes(nodes(["n1"]));
        let spec = job_of([of_kind(JobKind::Batch, main_role(9))]);
        let (master, claims) = world.launch(with_master(spec, |master| master.size = Some(CPU)));
        let node = world.links["n1"];
        (world, node, master, claims)
    }

    /// The same, with task 0 running in the container that is returned.
    fn with_running_task() -> (Self, Connection, Connection, claims::Master, u64) {
        let (mut world, node, master, claims) = Self::with_job();
        world.request(master, ask(1, 0));
        world.commit();
        let container = world.grants(master)[0];
        world.report(node, vec![running(container, Some(0))]);
        world.commit();
        (world, node, master, claims, container)
    }

    fn crash(self) -> Self {
        Self::from_disk(self.disk, self.core.epoch + 1, self.core.settings, self.now)
    }

    /// Crashes, and has every node and the job's master come back as they were.
    fn restart(self) -> (Self, Connection) {
        let (core, claims) = (&self.core, self.master_claims());
        let status = |id: &ContainerId| core.containers[id].status(*id);
        let connected = core.nodes.iter().filter(|node| node.is_connected());
        let nodes: Vec<_> = connected
            .map(|node| (node.record.info.clone(), node.containers.iter().map(status).collect()))
            .collect();
        let mut world = self.crash();
        nodes.into_iter().for_each(|(node, snapshot)| _ = world.connect(node, snapshot));
        let master = world.attach(&claims);
        world.commit();
        (world, master)
    }

    fn turn(&mut self) {
        let Effects { batch, outbox, .. } = self.core.finish_turn(self.now);
        // With thousands of jobs, counting them all in every turn would take minutes.
        if self.core.jobs.len() <= 100 {
            self.core.assert_census_is_current();
        }
        self.unsynced.extend(batch);
        for (to, pages) in outbox.to_nodes {
            self.orders.entry(to).or_default().extend(pages.messages);
        }
        for (to, pages) in outbox.to_masters {
            self.updates.entry(to).or_default().extend(pages.messages);
        }
    }

    fn event(&mut self, event: Event) {
        self.core.handle(event, self.now);
        self.turn();
    }

    fn request(&mut self, master: Connection, request: MasterRequest) {
        self.event(Event::MasterRequested(master, request));
    }

    fn commit(&mut self) {
        self.turn();
        while !self.unsynced.is_empty() {
            let (number, batch) = self.unsynced.remove(0);
            batch.apply_to(&mut self.disk);
            self.event(Event::Committed(number));
        }
    }

    /// Lets time pass, firing each timer when it is due. The `alive` nodes send heartbeats.
    fn pass(&mut self, duration: Duration, alive: &[Connection]) {
        let end = self.now + duration;
        while self.now < end {
            self.now = self.core.next_deadline().unwrap_or(end).min(end).min(self.now + TIMEOUT / 4);
            alive.iter().for_each(|&node| self.report(node, vec![]));
            self.turn();
        }
    }

    /// Lets time pass with a heartbeat from every node but the `silent`, and commits.
    fn pass_without(&mut self, duration: Duration, silent: &[&str]) {
        let alive = self.links.iter().filter(|(name, _)| !silent.contains(&name.as_str()));
        self.pass(duration, &Vec::from_iter(alive.map(|(_, &node)| node)));
        self.commit();
    }

    fn lose(&mut self, name: &str) {
        self.pass_without(TIMEOUT, &[name]);
    }

    fn connect_node(&mut self, name: &str, snapshot: Vec<ContainerStatus>) -> Connection {
        self.connect(node(name), snapshot)
    }

    fn connect(&mut self, info: NodeInfo, snapshot: Vec<ContainerStatus>) -> Connection {
        let name = info.name.clone();
        self.core.join(info, self.now).unwrap();
        let node = self
            .core
            .attach_node(&claims::Node { name: name.clone(), ..Default::default() }, self.now)
            .unwrap();
        self.links.insert(name, node);
        self.commit();
        assert!(self.orders(node).welcome.is_some());
        self.report(node, snapshot);
        node
    }

    fn submit(&mut self, spec: JobSpec) -> Result<JobId, Refusal> {
        spec.validate().unwrap();
        self.core.submit(&admin(), spec, String::new(), self.now)
    }

    fn launch(&mut self, spec: JobSpec) -> (Connection, claims::Master) {
        self.submit(spec).unwrap();
        self.attach_started_master()
    }

    fn attach_started_master(&mut self) -> (Connection, claims::Master) {
        self.turn();
        let has_master = |orders: &[NodeOrders]| orders.iter().any(|orders| !orders.start_masters.is_empty());
        let node = *self.orders.iter().find(|(_, orders)| has_master(orders)).unwrap().0;
        let start = self.orders(node).start_masters.remove(0);
        let Some(claims::Holder::Master(claims)) = self.core.key.verify_token(start.token.as_bytes()) else {
            panic!("a master gets a master's token")
        };
        let size = start.grant.unwrap().size;
        self.report(node, vec![ContainerStatus { job: claims.job, size, ..running(claims.container, None) }]);
        (self.attach(&claims), claims)
    }

    /// Those of the latest job's current master.
    fn master_claims(&self) -> claims::Master {
        match self.core.jobs[&self.core.last_job].master_claims() {
            Some(claims::Holder::Master(claims)) => claims,
            _ => panic!("the job has no master"),
        }
    }

    fn attach(&mut self, claims: &claims::Master) -> Connection {
        let master = self.core.attach_master(claims, self.now).unwrap();
        self.turn();
        master
    }

    /// Makes an ask with a new id, and returns what it is granted at once.
    fn ask(&mut self, master: Connection, ask: wire::Ask) -> Vec<Granted> {
        self.last_ask += 1;
        let asks = vec![wire::Ask { id: self.last_ask, ..ask }];
        self.request(master, MasterRequest { asks, ..Default::default() });
        self.update(master).grants
    }

    /// Has a task run on a node, and returns its status.
    fn start(&mut self, master: Connection, task: u32, node: &str) -> ContainerStatus {
        let (job, role) = (self.core.last_job, TaskId(task).role());
        let container = self.ask(master, wire::Ask { role, ..ask_on(node) })[0].container;
        let revision = self.core.jobs[&job].spec().role(role).map(Role::revision);
        let status = ContainerStatus { job: job.0, revision, ..running(container, Some(task)) };
        self.tell(node, status.clone());
        status
    }

    fn set_homes(&mut self, master: Connection, homes: impl Into<Vec<Home>>) {
        let homes: Vec<Home> = homes.into();
        // As if it had had containers there.
        let nodes =
            Vec::from_iter(homes.iter().filter_map(|home| self.core.node_names.get(&home.node).copied()));
        self.core.job_mut(self.core.last_job).ran_on.extend(nodes);
        self.request(master, MasterRequest { homes, ..Default::default() });
        self.commit();
    }

    /// Kills the latest job, and has all that it runs end.
    fn finish(&mut self) {
        self.core.kill(&admin(), self.core.last_job, self.now).unwrap();
        let connected = self.core.nodes.iter().filter(|node| node.is_connected());
        for info in Vec::from_iter(connected.map(|node| node.record.info.clone())) {
            self.connect(info, vec![]);
        }
        self.commit();
        // No job is forgotten in the turn that announces its end.
        self.turn();
    }

    fn apply(&mut self, spec: JobSpec) -> Result<apply_reply::Effect, Refusal> {
        spec.validate().unwrap();
        let request = ApplyRequest { spec: Some(spec), ..Default::default() };
        self.core.apply(&admin(), request, Ok(()), self.now).map(|reply| reply.effect())
    }

    fn scale(&mut self, tasks: u32) -> Result<(), Refusal> {
        self.core.scale(&admin(), ScaleRequest { job: 1, role: 0, tasks }, self.now)
    }

    fn report(&mut self, node: Connection, containers: Vec<ContainerStatus>) {
        self.event(Event::NodeReported(
            node,
            NodeReport { clock: self.now.0, containers, ..Default::default() },
        ));
    }

    fn tell(&mut self, node: &str, status: ContainerStatus) {
        self.report(self.links[node], vec![status]);
    }

    /// All that a node has been told since it was last asked, as one message.
    fn orders(&mut self, node: Connection) -> NodeOrders {
        merged(self.orders.remove(&node).unwrap_or_default())
    }

    fn orders_to(&mut self, node: &str) -> NodeOrders {
        self.orders(self.links[node])
    }

    fn update(&mut self, master: Connection) -> MasterUpdate {
        merged(self.updates.remove(&master).unwrap_or_default())
    }

    fn grants(&mut self, master: Connection) -> Vec<u64> {
        self.update(master).grants.iter().map(|grant| grant.container).collect()
    }

    fn exits(&mut self, master: Connection) -> Vec<(u64, ExitReason)> {
        let statuses = self.update(master).containers.into_iter().filter_map(|placed| placed.status);
        statuses.filter_map(|status| Some((status.container, status.exit?.reason()))).collect()
    }

    fn status(&self) -> JobStatus {
        self.core.full_job_status(&admin(), JOB).unwrap()
    }

    fn state(&self) -> JobState {
        self.status().state()
    }

    fn spec(&self) -> &JobSpec {
        self.core.jobs[&self.core.last_job].spec()
    }

    fn tasks(&self) -> Vec<TaskStatus> {
        self.core.list_tasks(&admin(), &ListTasksRequest { job: 1, ..Default::default() }).unwrap().tasks
    }

    fn event_kinds(&mut self, job: JobId) -> Vec<String> {
        let events = self.core.read_events(&admin(), job, 0).unwrap().events;
        events.into_iter().filter(|event| event.job == job.0).map(|event| event.kind).collect()
    }

    #[track_caller]
    fn assert_diagnosis(&self, words: &str) {
        let diagnostics = self.status().diagnostics;
        assert!(diagnostics.contains(words), "`{diagnostics}` lacks `{words}`");
    }
}

fn merged<M: prost::Message + Default>(messages: Vec<M>) -> M {
    M::decode(&*messages.iter().flat_map(M::encode_to_vec).collect::<Vec<_>>()).unwrap()
}
