//! The core's promises about order, with the disk, the nodes and the masters played by hand.

use heddle_protocol::{
    GRANT_LIFETIME, Resources,
    wire::{self, *},
};
use heddle_store::Contents;

use super::*;
use crate::records::Stored;

const TIMEOUT: Duration = Duration::from_secs(8);
const CPU: Resources = Resources { millicpus: 1000, memory_bytes: 1 << 20, gpus: 0 };

/// A core with a disk that commits only when told to.
struct World {
    core: Core,
    now: Time,
    disk: Contents,
    unsynced: Vec<(u64, Batch)>,
    orders: BTreeMap<Connection, Vec<NodeOrders>>,
    updates: BTreeMap<Connection, Vec<MasterUpdate>>,
}

fn admin() -> claims::Client {
    claims::Client { user: Some(User { name: "admin".into(), ..User::default() }), admin: true }
}

fn running(container: u64, task: Option<u32>) -> ContainerStatus {
    ContainerStatus { container, job: 1, task, size: Some(CPU), pid: 99, ..ContainerStatus::default() }
}

fn ended(container: u64, task: Option<u32>, exit: Exit) -> ContainerStatus {
    ContainerStatus { exit: Some(exit), ..running(container, task) }
}

fn ask(count: u32, received: u64) -> MasterRequest {
    MasterRequest {
        asks: vec![wire::Ask { size: Some(CPU), count, received, ..Default::default() }],
        ..Default::default()
    }
}

impl World {
    fn from_disk(disk: Contents, epoch: u32, now: Time) -> Self {
        let settings = Settings { node_timeout: TIMEOUT, keep_jobs: 10 };
        let core =
            Core::recover(Stored::decode(disk.clone()).unwrap(), Key::new(b"key"), epoch, settings, now);
        Self { core, now, disk, unsynced: Vec::new(), orders: BTreeMap::new(), updates: BTreeMap::new() }
    }

    /// One node, and a job whose master is attached and whose submit is not yet on disk.
    fn with_job() -> (Self, Connection, Connection, claims::Master) {
        let mut world = Self::from_disk(Contents::new(), 1, Time(0));
        let node = world.connect_node("n1", vec![]);
        let master = Some(MasterSpec { size: Some(CPU), attempts: 2 });
        let spec = JobSpec {
            name: "job".into(),
            kind: JobKind::Batch.into(),
            tasks: 9,
            size: Some(CPU),
            master,
            ..Default::default()
        };
        world.core.submit(&admin(), spec, String::new(), world.now).unwrap();
        let (master, claims) = world.attach_started_master(node);
        (world, node, master, claims)
    }

    /// The same, with task 0 running in the container that is returned.
    fn with_running_task() -> (Self, Connection, Connection, claims::Master, u64) {
        let (mut world, node, master, claims) = Self::with_job();
        world.event(Event::MasterRequested(master, ask(1, 0)));
        world.commit();
        let container = world.grants(master)[0];
        world.report(node, vec![running(container, Some(0))]);
        world.commit();
        (world, node, master, claims, container)
    }

    fn crash(self) -> Self {
        Self::from_disk(self.disk, self.core.epoch + 1, self.now)
    }

    fn turn(&mut self) {
        let Effects { batch, outbox, .. } = self.core.finish_turn(self.now);
        self.unsynced.extend(batch);
        outbox
            .to_nodes
            .into_iter()
            .for_each(|(to, pages)| self.orders.entry(to).or_default().extend(pages.messages));
        outbox
            .to_masters
            .into_iter()
            .for_each(|(to, pages)| self.updates.entry(to).or_default().extend(pages.messages));
    }

    fn event(&mut self, event: Event) {
        self.core.handle(event, self.now);
        self.turn();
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

    fn connect_node(&mut self, name: &str, snapshot: Vec<ContainerStatus>) -> Connection {
        let capacity = Some(Resources { millicpus: 4000, memory_bytes: 1 << 30, gpus: 0 });
        self.core
            .join(
                NodeInfo { name: name.into(), address: "host:1".into(), capacity, ..Default::default() },
                self.now,
            )
            .unwrap();
        let node =
            self.core.attach_node(&claims::Node { name: name.into(), identity: vec![] }, self.now).unwrap();
        self.commit();
        assert!(self.orders(node).welcome.is_some());
        self.report(node, snapshot);
        node
    }

    fn attach_started_master(&mut self, node: Connection) -> (Connection, claims::Master) {
        self.turn();
        let grant = self.orders(node).start_masters.remove(0).grant.unwrap();
        self.report(node, vec![running(grant.container, None)]);
        let claims = claims::Master { job: grant.job, attempt: grant.attempt, container: grant.container };
        (self.attach(claims), claims)
    }

    fn attach(&mut self, claims: claims::Master) -> Connection {
        let master = self.core.attach_master(&claims, self.now).unwrap();
        self.turn();
        master
    }

    fn report(&mut self, node: Connection, containers: Vec<ContainerStatus>) {
        self.event(Event::NodeReported(
            node,
            NodeReport { clock: self.now.0, containers, ..Default::default() },
        ));
    }

    /// All that a node has been told since it was last asked, as one message.
    fn orders(&mut self, node: Connection) -> NodeOrders {
        merged(self.orders.remove(&node).unwrap_or_default())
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

    fn state(&self) -> JobState {
        self.core.job_status(&admin(), JobId(1)).unwrap().state()
    }
}

fn merged<M: prost::Message + Default>(messages: Vec<M>) -> M {
    M::decode(&*messages.iter().flat_map(M::encode_to_vec).collect::<Vec<_>>()).unwrap()
}

#[test]
fn the_master_gets_the_job_at_once_but_no_grant_until_it_is_stored() {
    let (mut world, _, master, _) = World::with_job();
    assert!(world.update(master).spec.is_some());
    world.event(Event::MasterRequested(master, ask(2, 0)));
    assert_eq!(world.grants(master), []);
    world.commit();
    assert_eq!(world.grants(master).len(), 2);
}

#[test]
fn the_master_of_a_job_that_was_never_stored_cannot_take_its_number() {
    let (world, _, _, ghost) = World::with_job();
    let mut world = world.crash();
    let node = world.connect_node("n1", vec![running(ghost.container, None)]);
    assert_eq!(world.orders(node).stop, [ghost.container]);
    let spec = JobSpec { name: "other".into(), tasks: 1, ..Default::default() };
    assert_eq!(world.core.submit(&admin(), spec, String::new(), world.now).unwrap(), JobId(ghost.job));
    world.commit();
    assert!(world.core.attach_master(&ghost, world.now).is_err());
}

#[test]
fn grants_on_their_way_count_towards_an_ask() {
    let (mut world, _, master, _) = World::with_job();
    world.commit();
    world.event(Event::MasterRequested(master, ask(1, 0)));
    world.event(Event::MasterRequested(master, ask(2, 0)));
    assert_eq!(world.grants(master).len(), 2);
}

#[test]
fn a_node_keeps_an_exit_until_its_checkpoint_is_stored() {
    let (mut world, node, master, claims, container) = World::with_running_task();
    let exit = ended(container, Some(0), Exit::with_code(0));
    let checkpoint = || MasterRequest {
        checkpoint: vec![TaskRecord { task: 0, state: TaskState::Succeeded.into(), ..Default::default() }],
        acknowledged: vec![container],
        ..Default::default()
    };
    world.report(node, vec![exit.clone()]);
    world.event(Event::MasterRequested(master, checkpoint()));
    assert_eq!(world.orders(node).forget, []);

    let mut world = world.crash();
    let node = world.connect_node("n1", vec![running(claims.container, None), exit]);
    let master = world.attach(claims);
    assert_eq!(world.exits(master), [(container, ExitReason::Exited)]);
    world.event(Event::MasterRequested(master, checkpoint()));
    world.commit();
    assert_eq!(world.orders(node).forget, [container]);
}

#[test]
fn after_a_restart_a_master_waits_until_every_node_has_reported_or_is_lost() {
    let (mut world, _, _, claims, container) = World::with_running_task();
    world.connect_node("silent", vec![]);
    let mut world = world.crash();
    let node = world.connect_node("n1", vec![running(claims.container, None), running(container, Some(0))]);
    let master = world.attach(claims);
    world.pass(TIMEOUT, &[node]);
    assert!(world.update(master).spec.is_none(), "the loss is not yet on disk");
    world.commit();
    assert_eq!(world.update(master).containers[0].status, Some(running(container, Some(0))));
}

#[test]
fn a_new_master_waits_until_the_old_ones_grants_are_fenced() {
    let (mut world, node, master, old) = World::with_job();
    world.event(Event::MasterRequested(master, ask(2, 0)));
    world.commit();
    let grants = world.grants(master);
    world.report(node, vec![ended(old.container, None, Exit::by_signal(9))]);
    assert_eq!(world.orders[&node].last().unwrap().revoke, grants);
    assert!(world.core.attach_master(&old, world.now).is_err());

    let (successor, _) = world.attach_started_master(node);
    world.report(node, vec![ended(grants[0], None, Exit::because(ExitReason::Unused, ""))]);
    assert!(world.update(successor).spec.is_none());
    world.report(node, vec![running(grants[1], Some(5))]);
    assert_eq!(world.update(successor).containers[0].status, Some(running(grants[1], Some(5))));
}

#[test]
fn an_expired_grant_keeps_its_room_until_the_node_confirms() {
    let (mut world, node, master, _) = World::with_job();
    world.event(Event::MasterRequested(master, ask(4, 0)));
    world.commit();
    let grants = world.grants(master);
    world.pass(GRANT_LIFETIME, &[node]);
    assert_eq!((grants.len(), &world.orders(node).revoke, world.grants(master).len()), (3, &grants, 0));
    world.report(node, vec![ended(grants[0], None, Exit::because(ExitReason::Unused, ""))]);
    assert_eq!(world.grants(master).len(), 1);
}

#[test]
fn what_was_lost_with_a_node_stays_lost_across_a_restart() {
    let (mut world, _, _, claims, container) = World::with_running_task();
    world.pass(TIMEOUT, &[]);
    world.commit();
    let snapshot = vec![running(claims.container, None), running(container, Some(0))];
    world.connect_node("n1", snapshot.clone());
    let mut world = world.crash();
    let node = world.connect_node("n1", snapshot);
    assert_eq!(world.orders(node).stop, [claims.container, container]);
}

#[test]
fn a_node_that_keeps_joining_and_never_reports_is_lost() {
    let (mut world, _, _, _, container) = World::with_running_task();
    for _ in 0..2 {
        let info = world.core.nodes[0].record.info.clone();
        world.core.join(info, world.now).unwrap();
        world.pass(TIMEOUT / 2, &[]);
    }
    world.commit();
    assert!(world.core.jobs[&JobId(1)].exits.contains_key(&ContainerId(container)));
}

#[test]
fn a_stall_of_our_own_loses_no_node() {
    let (mut world, node, master, _, _) = World::with_running_task();
    world.now = world.now + 10 * TIMEOUT;
    world.commit();
    world.pass(2 * TIMEOUT, &[node]);
    world.commit();
    assert_eq!((world.exits(master), world.core.list_nodes("").nodes[0].connected), (vec![], true));
}

#[test]
fn a_killed_job_ends_only_when_its_processes_are_gone_even_across_a_restart() {
    let (mut world, _, _, claims, container) = World::with_running_task();
    world.core.kill(&admin(), JobId(1), world.now).unwrap();
    world.commit();
    let mut world = world.crash();
    let node = world.connect_node("n1", vec![running(container, Some(0))]);
    world.commit();
    assert_eq!((world.orders(node).stop, world.state()), (vec![container], JobState::Running));
    assert!(world.core.attach_master(&claims, world.now).is_err());
    world.report(node, vec![ended(container, Some(0), Exit::because(ExitReason::Killed, ""))]);
    assert_eq!(world.state(), JobState::Running, "the end is not yet on disk");
    world.commit();
    assert_eq!(world.crash().state(), JobState::Killed);
}

#[test]
fn a_master_that_never_connects_is_replaced() {
    let (mut world, node, master, claims) = World::with_job();
    world.event(Event::Disconnected(master));
    world.pass(Duration::from_secs(60), &[node]);
    let orders = world.orders(node);
    assert_eq!((orders.stop, orders.start_masters.len()), (vec![claims.container], 1));
}

#[test]
fn nonsense_from_nodes_and_masters_panics_nothing_and_leaks_nothing() {
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut world, mut node, mut master, claims, _) = World::with_running_task();
        for _ in 0..40 {
            let mut status = || ContainerStatus {
                container: claims.container + rng.u64(..8),
                job: rng.u64(..3),
                task: rng.choice([None, Some(0), Some(1), Some(u32::MAX)]).unwrap(),
                size: rng.choice([None, Some(CPU)]).unwrap(),
                pid: rng.u32(..2),
                exit: rng.bool().then(|| Exit { reason: rng.i32(-1..10), ..Exit::default() }),
                details: rng.bool().then(|| {
                    ContainerDetails { paused: true, fixed_ports: vec![80], ..Default::default() }.into()
                }),
            };
            let (first, second) = (status(), status());
            match rng.u8(..8) {
                0 => node = world.connect_node("n1", vec![first, second]),
                1 => master = world.core.attach_master(&claims, world.now).unwrap_or(master),
                2 => drop((world.core.pause(&admin(), JobId(1), rng.bool()), world.commit())),
                3 => world.pass(Duration::from_secs(rng.u64(..20)), &[]),
                4 | 5 => world.report(node, vec![first, second]),
                _ => {
                    let record = TaskRecord {
                        task: first.task(),
                        state: rng.i32(-1..7),
                        restarts: u32::MAX,
                        ..Default::default()
                    };
                    let request = MasterRequest {
                        checkpoint: vec![record],
                        acknowledged: vec![first.container],
                        revoke: vec![second.container],
                        resize: vec![Resize {
                            container: second.container,
                            size: Some(CPU + first.size.unwrap_or_default()),
                        }],
                        finish: (rng.u8(..20) == 0).then(Outcome::default),
                        ..ask(rng.choice([0, 1, u32::MAX]).unwrap(), rng.u64(..3))
                    };
                    world.event(Event::MasterRequested(master, request));
                }
            }
            world.core.list_tasks(&admin(), &ListTasksRequest { job: 1, ..Default::default() }).unwrap();
        }
        world.core.kill(&admin(), JobId(1), world.now).unwrap();
        world.connect_node("n1", vec![]);
        world.commit();
        let used = world.core.list_nodes("").nodes[0].used;
        assert!(world.state().is_final() && used == Some(Resources::default()), "seed {seed}");
    }
}
