//! Jobs that are YARN applications.

use std::collections::BTreeSet;

use heddle_protocol::applications::{self, LABEL};

use super::*;

const ID: ApplicationId = ApplicationId { cluster_timestamp: 1700, number: 7 };
const MINUTE: Duration = Duration::from_mins(1);

fn application(change: impl FnOnce(&mut Application)) -> JobSpec {
    let mut application = Application { id: Some(ID), name: "Spark Pi: 2".into(), ..Application::default() };
    change(&mut application);
    let launch = (!application.unmanaged).then(|| Launch { contract: "secret".into(), ..Launch::default() });
    let spec = JobSpec {
        name: String::new(),
        application: Some(application.into()),
        ..job_of([applications::role()])
    };
    with_master(spec, |master| {
        (master.launch, master.labels) = (launch, [(LABEL.0.into(), LABEL.1.into())].into())
    })
}

fn registration() -> MasterRequest {
    let report = MasterReport { host: "driver".into(), rpc_port: 1, ..MasterReport::default() };
    MasterRequest { report: Some(report), ..MasterRequest::default() }
}

impl World {
    fn serving_yarn(names: &[&str]) -> Self {
        let mut world = Self::with_nodes(names.iter().map(|name| node(name)));
        world.core.set_yarn_front(Some(YarnFront::default()));
        for name in names {
            let report = NodeReport { yarn_address: Some(format!("{name}:2")), ..NodeReport::default() };
            world.event(Event::NodeReported(world.links[*name], report));
        }
        world
    }

    /// Its master has registered, and has a task running.
    fn with_application(spec: JobSpec) -> (Self, Connection, claims::Master, u64) {
        let mut world = Self::serving_yarn(&["n1"]);
        let (master, claims) = world.launch(spec);
        world.request(master, MasterRequest { tasks: 1, ..registration() });
        world.commit();
        let container = world.start(master, 0, "n1").container;
        (world, master, claims, container)
    }

    fn reported(&self) -> Option<MasterReport> {
        self.status().application.unwrap().report
    }
}

#[test]
fn an_application_is_found_by_its_id_and_shows_strangers_no_address_and_nobody_its_contract() {
    let (mut world, _, claims, _) = World::with_application(application(|_| {}));
    assert_eq!((world.state(), &*world.status().name), (JobState::Running, "Spark-Pi-2-1"));
    assert_eq!(world.core.find_job(&client("ada"), "application_1700_0007").unwrap(), JOB);
    let host = |holder| {
        let status = world.core.find_application(&holder, ID).map(|reply| reply.job.unwrap());
        status.map(|status| status.application.unwrap().report.unwrap().host).ok()
    };
    assert_eq!(host(claims::Holder::Client(admin())).unwrap(), "driver");
    assert_eq!(host(claims::Holder::Client(client("ada"))).unwrap(), "");
    assert_eq!(host(claims::Holder::Master(claims.clone())).unwrap(), "driver");
    assert_eq!(host(claims::Holder::Master(claims::Master { job: 2, ..claims.clone() })), None);
    assert_eq!(host(claims::Holder::Master(claims::Master { attempt: 0, ..claims })), None);
    assert!(world.core.shown_spec(&admin(), JOB).unwrap().launches().all(|it| it.contract.is_empty()));
    assert_refused(world.submit(application(|_| {})), "that id is job j1's");
}

#[test]
fn tasks_are_added_as_they_come_and_are_there_after_a_restart() {
    let (mut world, master, ..) = World::with_application(application(|_| {}));
    // Its node may tell of a task before its master's word has arrived.
    world.start(master, 2, "n1");
    world.request(master, MasterRequest { tasks: 3, ..checkpoint(1, TaskState::Failed) });
    world.commit();
    let states = |world: &World| Vec::from_iter(world.tasks().iter().map(TaskStatus::state));
    assert_eq!(states(&world), [TaskState::Running, TaskState::Failed, TaskState::Running]);
    let (world, _) = world.restart();
    assert_eq!(states(&world), [TaskState::Running, TaskState::Failed, TaskState::Running]);
    assert_eq!((world.reported().unwrap().rpc_port, world.status().exit_code), (1, None));
}

#[test]
fn a_failed_masters_tasks_are_stopped_unless_they_are_to_be_kept() {
    for keep in [false, true] {
        let (mut world, _, claims, task) =
            World::with_application(application(|it| it.keep_containers = keep));
        world.tell("n1", ended(claims.container, None, Exit::with_code(1)));
        let orders = world.orders_to("n1");
        assert_eq!((orders.stop.contains(&task), orders.start_masters.len()), (!keep, 1));
        assert_eq!(world.reported(), None);
        world.assert_diagnosis("waiting for its master to register");
    }
}

#[test]
fn its_master_and_its_grants_are_waited_for_as_long_as_in_yarn() {
    let (mut world, master, claims, _) = World::with_application(application(|_| {}));
    let grant = world.ask(master, ask_on("n1"))[0].container;
    world.pass_without(9 * MINUTE, &[]);
    assert!(world.orders_to("n1").revoke.is_empty());
    world.pass_without(MINUTE, &[]);
    assert_eq!(world.orders_to("n1").revoke, [grant]);

    world.event(Event::Disconnected(master));
    world.pass_without(9 * MINUTE, &[]);
    assert!(world.orders_to("n1").stop.is_empty());
    world.pass_without(MINUTE, &[]);
    assert!(world.orders_to("n1").stop.contains(&claims.container));
}

#[test]
fn its_master_stays_on_a_node_that_drains() {
    let mut world = World::serving_yarn(&["n1", "n2"]);
    world.launch(application(|_| {}));
    let node = world.status().master.unwrap().node;
    let request = DrainRequest { nodes: vec![node.clone()], ..DrainRequest::default() };
    world.core.drain(&admin(), &request, world.now).unwrap();
    world.commit();
    assert_eq!(world.status().master.map(|it| (it.attempt, it.node)), Some((1, node)));
}

#[test]
fn an_unmanaged_master_has_no_container_and_one_token_that_outlives_a_restart() {
    let token = |world: &World, user| {
        world.core.find_application(&claims::Holder::Client(client(user)), ID).unwrap().master_token
    };
    for is_killed in [false, true] {
        let mut world = World::serving_yarn(&["n1"]);
        world.submit(application(|it| it.unmanaged = true)).unwrap();
        assert_eq!(token(&world, "admin"), "");
        world.commit();
        let first = token(&world, "admin");
        assert!(
            !first.is_empty() && token(&world, "ada").is_empty() && world.core.containers.iter().count() == 0
        );
        let (mut world, master) = world.restart();
        assert_eq!(token(&world, "admin"), first);
        match is_killed {
            true => world.core.kill(&admin(), JOB, world.now).unwrap(),
            false => world.event(Event::Disconnected(master)),
        }
        world.pass_without(10 * MINUTE, &[]);
        assert_eq!(world.state(), if is_killed { JobState::Killed } else { JobState::Failed });
    }
}

#[test]
fn the_front_hears_of_each_node_that_changes_and_an_ask_keeps_to_those_that_it_names() {
    let mut world = World::serving_yarn(&["n1", "n2", "n3"]);
    let (master, _) = world.launch(application(|_| {}));
    world.commit();
    let among = vec!["n2".into(), "n4".into()];
    let grants = world.ask(master, wire::Ask { size: Some(CPU), count: 9, among, ..Default::default() });
    assert_eq!(Vec::from_iter(grants.iter().map(|grant| &*grant.node)), ["n2"; 4]);

    let (all, reached) = world.core.hosts_changed_since(0, world.now);
    assert_eq!((all.nodes.len(), world.core.take_yarn_news()), (3, true));
    assert_eq!(world.core.hosts_changed_since(reached, world.now).0.nodes, []);
    world.lose("n3");
    let changed = world.core.hosts_changed_since(reached, world.now).0.nodes;
    assert_eq!(Vec::from_iter(changed.iter().map(|it| (&*it.name, it.state()))), [("n3", NodeState::Lost)]);
}

#[test]
fn a_master_that_cannot_be_launched_spends_an_attempt_and_tries_another_node_if_there_is_one() {
    for names in [&["n1", "n2"][..], &["n1"]] {
        let mut world = World::serving_yarn(names);
        world
            .submit(with_master(application(|_| ()), |master| (master.attempts, master.window_ms) = (2, 1)))
            .unwrap();
        let mut tried = BTreeSet::new();
        for state in [JobState::Pending, JobState::Failed] {
            world.commit();
            world.pass_without(Duration::from_secs(1), &[]);
            let node = world.status().master.unwrap().node;
            let exit = Exit::because(ExitReason::LaunchFailed, "the node has no Java");
            world.tell(&node, ended(world.master_claims().container, None, exit));
            tried.insert(node);
            world.commit();
            assert_eq!(world.state(), state);
        }
        assert_eq!(tried.len(), names.len());
        world.assert_diagnosis("no Java");
    }
}
