use std::collections::{BTreeMap, BTreeSet};

use heddle_protocol::{
    Resources,
    wire::{
        Application, ApplicationId, Ask, ContainerStatus, Exit, ExitReason, FinishedTasks, Granted, JobSpec,
        MasterRequest, MasterUpdate, NodeAccess, NodeState, NodeStatus, PlacedContainer, Preemption, Role,
        TaskState,
    },
};

use super::attempt::{Attempt, Heartbeat};
use crate::{exception::Exception, hadoop, hosts::View, ids, placing::Stamp};

const APPLICATION: ApplicationId = ApplicationId { cluster_timestamp: 1, number: 1 };
/// Each with its host and its rack.
const NODES: [(&str, &str, &str); 3] = [("n1", "a", "r1"), ("n2", "b", "r1"), ("n3", "c", "r2")];

/// A master, and a resource manager that grants only when told to.
struct Stage {
    attempt: Attempt,
    view: View,
    response_id: i32,
    /// By id, with how many grants each has had.
    asks: BTreeMap<u32, (Ask, u64)>,
    sent: Vec<MasterRequest>,
    last_container: u64,
}

fn node(name: &str, state: NodeState) -> NodeStatus {
    let (_, host, rack) = NODES.into_iter().find(|it| it.0 == name).unwrap();
    NodeStatus {
        name: name.into(),
        yarn_address: format!("{host}:1"),
        rack: rack.into(),
        state: state.into(),
        capacity: Some(Resources { millicpus: 4000, memory_bytes: 4096 * ids::MIB, gpus: 0 }),
        ..NodeStatus::default()
    }
}

/// Rows such as `a=1`, or `*=2!` for one that is not relaxed.
fn asking(rows: &str) -> hadoop::AllocateRequest {
    let row = |text: &str| {
        let (place, count) = text.split_once('=').unwrap();
        hadoop::ResourceRequest {
            resource_name: Some(place.into()),
            num_containers: count.trim_end_matches('!').parse().ok(),
            relax_locality: Some(!count.ends_with('!')),
            capability: Some(hadoop::Resource {
                memory: Some(512),
                virtual_cores: Some(1),
                ..Default::default()
            }),
            ..Default::default()
        }
    };
    hadoop::AllocateRequest { ask: rows.split_whitespace().map(row).collect(), ..Default::default() }
}

fn placed(container: u64, task: u32, attempt: u32, exit: Option<Exit>) -> PlacedContainer {
    let revision = Some(Stamp { attempt, ..Stamp::default() }.into());
    let status = ContainerStatus { container, task: Some(task), revision, exit, ..Default::default() };
    PlacedContainer { status: Some(status), node: "n1".into() }
}

impl Stage {
    fn resume(number: u32, mut snapshot: MasterUpdate) -> (Self, hadoop::RegisterApplicationMasterResponse) {
        let mut view = View::default();
        NODES.iter().for_each(|it| view.update(node(it.0, NodeState::Running)));
        view.sum_up();
        let access = |(name, host, _): (&str, &str, &str)| NodeAccess {
            name: name.into(),
            yarn_address: format!("{host}:1"),
            ..NodeAccess::default()
        };
        snapshot.nodes = NODES.map(access).into();
        let mut attempt = Attempt::resume(APPLICATION, number, vec![snapshot], &view);
        let reply = attempt.register(Default::default(), &view).unwrap();
        let (asks, sent) = Default::default();
        let mut stage = Self { attempt, view, response_id: 0, asks, sent, last_container: 100 };
        stage.flush();
        (stage, reply)
    }

    fn new() -> Self {
        Self::resume(1, MasterUpdate::default()).0
    }

    fn flush(&mut self) {
        for request in self.attempt.take_requests(&self.view) {
            request.withdraw.iter().for_each(|id| _ = self.asks.remove(id));
            for ask in &request.asks {
                let (known, granted) = self.asks.entry(ask.id).or_default();
                *known =
                    Ask { count: ask.count.saturating_sub((*granted - ask.received) as u32), ..ask.clone() };
            }
            self.sent.push(request);
        }
    }

    fn update(&mut self, update: MasterUpdate) {
        self.attempt.on_update(update, &self.view);
        self.flush();
    }

    fn try_beat(&mut self, request: hadoop::AllocateRequest) -> Result<hadoop::AllocateResponse, Exception> {
        let request = hadoop::AllocateRequest { response_id: Some(self.response_id), ..request };
        let reply = match self.attempt.allocate(request, &self.view)? {
            Heartbeat::Repeat(reply) => *reply,
            Heartbeat::Reply { .. } => self.attempt.reply(&self.view),
        };
        self.flush();
        self.response_id = reply.response_id();
        Ok(reply)
    }

    fn beat(&mut self, rows: &str) -> hadoop::AllocateResponse {
        self.try_beat(asking(rows)).unwrap()
    }

    /// For the first ask that this node would do for. The master has yet to hear of it.
    fn make_grant(&mut self, node: &str) -> Option<Granted> {
        let node = node.to_owned();
        let will_do =
            |it: &Ask| !it.avoid.contains(&node) && (it.among.is_empty() || it.among.contains(&node));
        let (ask, granted) = self.asks.values_mut().find(|(ask, _)| ask.count > 0 && will_do(ask))?;
        (ask.count, *granted, self.last_container) = (ask.count - 1, *granted + 1, self.last_container + 1);
        Some(Granted { ask: ask.id, container: self.last_container, node, grant: None })
    }

    fn grant(&mut self, node: &str) -> u64 {
        let grants = vec![self.make_grant(node).unwrap()];
        self.update(MasterUpdate { grants, ..MasterUpdate::default() });
        self.last_container
    }

    fn end(&mut self, container: u64, exit: Exit) {
        let status = Some(ContainerStatus { container, exit: Some(exit), ..Default::default() });
        let containers = vec![PlacedContainer { status, node: "n1".into() }];
        self.update(MasterUpdate { containers, ..MasterUpdate::default() });
    }

    /// Such as `2@n1` for one that prefers a node, and `1:n1,n2` for one that insists.
    fn native_asks(&self) -> String {
        let show = |(ask, _): &(Ask, u64)| match (&*ask.node, ask.among.join(",")) {
            ("", among) if among.is_empty() => ask.count.to_string(),
            ("", among) => format!("{}:{among}", ask.count),
            (node, _) => format!("{}@{node}", ask.count),
        };
        Vec::from_iter(self.asks.values().filter(|(ask, _)| ask.count > 0).map(show)).join(" ")
    }

    fn all_sent(&self, part: fn(&MasterRequest) -> &Vec<u64>) -> Vec<u64> {
        self.sent.iter().flat_map(part).copied().collect()
    }
}

fn statuses(reply: &hadoop::AllocateResponse) -> Vec<(i64, i32)> {
    let ends = reply.completed_container_statuses.iter();
    ends.map(|it| (it.container_id.unwrap().id(), it.exit_status())).collect()
}

#[test]
fn rows_become_asks_that_add_up_to_no_more_than_the_total() {
    for (rows, expected) in [
        ("*=3", "3"),
        ("a=1 /r1=1 *=3", "1@n1 2"),
        ("a=4 b=4 c=4 /r1=4 /r2=4 *=6", "2@n1 2@n2 2@n3"),
        ("elsewhere=2 /default-rack=2 *=2", "2"),
        ("a=1 b=2 /r1=3! *=3!", "1:n1 2:n2"),
        ("a=1 c=1 /r1=1! /r2=1! *=1!", "1:n1,n3"),
        ("n3=1 /r1=2 *=3!", "3:n1,n2,n3"),
        ("elsewhere=1 /default-rack=1! *=1!", ""),
        ("a=1 /r1=1", ""),
    ] {
        let mut stage = Stage::new();
        stage.beat(rows);
        assert_eq!(stage.native_asks(), expected, "{rows}");
    }
}

#[test]
fn a_count_is_absolute_and_allows_for_grants_that_the_master_has_not_heard_of() {
    let mut stage = Stage::new();
    stage.beat("*=2");
    stage.grant("n1");
    let reply = stage.beat("*=3");
    assert_eq!((reply.allocated_containers.len(), reply.nm_tokens.len(), &*stage.native_asks()), (1, 1, "2"));
    stage.grant("n1");
    let reply = stage.beat("");
    assert_eq!((reply.allocated_containers.len(), reply.nm_tokens.len(), &*stage.native_asks()), (1, 0, "1"));

    let grants = vec![stage.make_grant("n2").unwrap()];
    stage.beat("*=0");
    stage.update(MasterUpdate { grants, ..MasterUpdate::default() });
    assert_eq!((stage.all_sent(|it| &it.revoke), stage.beat("").allocated_containers.len()), (vec![103], 0));
}

#[test]
fn a_grant_on_a_host_that_has_had_its_share_or_is_blacklisted_is_given_back() {
    let mut stage = Stage::new();
    stage.beat("a=1 b=1 c=1 *=2!");
    let (_, second) = (stage.grant("n1"), stage.grant("n1"));
    assert_eq!((stage.all_sent(|it| &it.revoke), &*stage.native_asks()), (vec![second], "1:n2,n3"));

    let grants = vec![stage.make_grant("n2").unwrap()];
    let blacklist =
        hadoop::ResourceBlacklistRequest { blacklist_additions: vec!["/r1".into()], ..Default::default() };
    stage.try_beat(hadoop::AllocateRequest { blacklist_request: Some(blacklist), ..asking("") }).unwrap();
    stage.update(MasterUpdate { grants, ..MasterUpdate::default() });
    assert_eq!((stage.all_sent(|it| &it.revoke).len(), stage.make_grant("n2")), (2, None));
    stage.grant("n3");
    assert_eq!(stage.beat("").allocated_containers[0].node_id, Some(ids::node_id("c:1")));
}

#[test]
fn a_lost_reply_is_sent_again_and_an_exit_is_kept_until_one_has_been_read() {
    let mut stage = Stage::new();
    stage.beat("*=1");
    let container = stage.grant("n1");
    stage.beat("");
    stage.end(container, Exit::with_code(3));
    assert_eq!(stage.sent.last().unwrap().checkpoint[0].state(), TaskState::Failed);
    let reply = stage.beat("");
    stage.response_id -= 1;
    assert_eq!((stage.beat("*=9"), &*stage.native_asks()), (reply.clone(), ""));
    assert_eq!((statuses(&reply), stage.all_sent(|it| &it.acknowledged)), (vec![(101, 3)], vec![]));
    assert_eq!((statuses(&stage.beat("")), stage.all_sent(|it| &it.acknowledged)), (vec![], vec![container]));

    for wrong in [stage.response_id - 2, stage.response_id + 1, -1] {
        stage.response_id = wrong;
        assert!(stage.try_beat(asking("")).unwrap_err().is(Exception::invalid_master_request));
    }
    assert!(stage.attempt.register(Default::default(), &stage.view).is_err());
}

#[test]
fn a_grant_that_ends_before_it_is_delivered_is_asked_for_again() {
    let mut stage = Stage::new();
    stage.beat("a=1 *=1!");
    let container = stage.grant("n1");
    stage.end(container, Exit::because(ExitReason::Unused, ""));
    let reply = stage.beat("");
    assert_eq!(
        (reply.allocated_containers.len(), statuses(&reply), &*stage.native_asks()),
        (0, vec![], "1:n1")
    );
}

#[test]
fn every_release_is_answered_once() {
    let mut stage = Stage::new();
    stage.beat("*=1");
    let container = stage.grant("n1");
    stage.beat("");
    let release = [container, 7].map(|id| ids::container(APPLICATION, 1, heddle_protocol::ContainerId(id)));
    let releasing = || hadoop::AllocateRequest { release: release.into(), ..asking("") };
    assert_eq!(statuses(&stage.try_beat(releasing()).unwrap()), [(7, -100)]);
    stage.end(container, Exit::because(ExitReason::Killed, ""));
    assert_eq!(statuses(&stage.try_beat(releasing()).unwrap()), [(101, -100)]);
    assert_eq!(
        (statuses(&stage.try_beat(releasing()).unwrap()), stage.all_sent(|it| &it.release)),
        (vec![], vec![101])
    );
}

#[test]
fn a_new_attempt_has_the_last_ones_containers_only_if_they_are_to_be_kept() {
    for keep_containers in [true, false] {
        let spec = JobSpec {
            application: Some(Application { keep_containers, ..Application::default() }.into()),
            roles: vec![Role { tasks: 4, ..Role::default() }],
            ..JobSpec::default()
        };
        let snapshot = MasterUpdate {
            spec: Some(spec),
            finished: vec![FinishedTasks { range: Some((0..1).into()), state: TaskState::Succeeded.into() }],
            containers: vec![placed(11, 1, 1, Some(Exit::with_code(0))), placed(14, 4, 1, None)],
            ..MasterUpdate::default()
        };
        let (mut stage, reply) = Stage::resume(2, snapshot);
        let inherited = reply.containers_from_previous_attempts.iter().map(|it| it.id.unwrap().to_string());
        let found =
            (Vec::from_iter(inherited), statuses(&stage.beat("*=1")), stage.all_sent(|it| &it.release));
        match keep_containers {
            true => assert_eq!(found, (vec!["container_1_0001_01_000014".into()], vec![(11, 0)], vec![])),
            false => assert_eq!(found, (vec![], vec![], vec![14])),
        }
        let records = stage.sent.iter().flat_map(|it| &it.checkpoint).map(|it| (it.task, it.state()));
        let expected = [(2, TaskState::Killed), (3, TaskState::Killed), (1, TaskState::Succeeded)];
        assert_eq!(Vec::from_iter(records), expected);
        stage.grant("n1");
        assert_eq!(stage.sent.iter().map(|it| it.tasks).max(), Some(6));
    }
}

#[test]
fn a_master_hears_once_of_each_change_of_a_node_and_of_a_preemption_while_it_stands() {
    let mut stage = Stage::new();
    stage.view.update(node("n2", NodeState::Draining));
    let changes = |reply: hadoop::AllocateResponse| {
        Vec::from_iter(
            reply.updated_nodes.iter().map(|it| (it.rack_name().to_owned(), it.node_update_type())),
        )
    };
    assert_eq!(changes(stage.beat("*=1")), [("/r1".into(), hadoop::NodeUpdateType::Decommissioning)]);
    stage.view.update(node("n2", NodeState::Draining));
    stage.view.update(node("n3", NodeState::Lost));
    assert_eq!(changes(stage.beat("")), [("/r2".into(), hadoop::NodeUpdateType::Unusable)]);
    assert_eq!(changes(stage.beat("")), []);

    let container = stage.grant("n1");
    for withdrawn in [false, true] {
        let preemptions = vec![Preemption { container, withdrawn, remaining_ms: 1 }];
        stage.update(MasterUpdate { preemptions, ..MasterUpdate::default() });
        assert_eq!([stage.beat("").preempt.is_none(), stage.beat("").preempt.is_none()], [withdrawn; 2]);
    }
}

#[test]
fn a_heartbeat_that_is_refused_changes_nothing() {
    let mut stage = Stage::new();
    let mut request = asking("*=1 *=1");
    request.ask[1].capability.as_mut().unwrap().memory = Some(4097);
    assert!(stage.try_beat(request).unwrap_err().is(Exception::invalid_resource_request));
    let too_many = stage.try_beat(asking(&"a=0 ".repeat(50_001))).unwrap_err();
    assert!(too_many.message.contains("at most 50000"));
    assert_eq!((stage.beat("").response_id(), &*stage.native_asks()), (1, ""));
}

#[test]
fn a_node_that_has_a_new_key_is_introduced_again() {
    let mut stage = Stage::new();
    stage.beat("*=3");
    for (token, tokens_sent) in [("first", 1), ("first", 0), ("second", 1)] {
        let node = NodeAccess {
            name: "n1".into(),
            yarn_address: "a:1".into(),
            token: token.into(),
            ..Default::default()
        };
        stage.update(MasterUpdate { nodes: vec![node], ..MasterUpdate::default() });
        stage.grant("n1");
        assert_eq!(stage.beat("").nm_tokens.len(), tokens_sent);
    }
}

#[test]
fn an_ending_is_never_stored_without_the_jobs_end() {
    let mut stage = Stage::new();
    stage.attempt.finish(&Default::default());
    let [request] = &stage.attempt.take_requests(&stage.view)[..] else { panic!("there is one request") };
    assert!(request.finish.is_some() && request.report.as_ref().unwrap().ending.is_some());
}

/// The master behaves as Hadoop's client does: it lowers its count for each container, and sends it when it changes.
#[test]
fn a_master_gets_just_what_it_wants_whatever_crosses_on_the_way() {
    for seed in 0..300 {
        let (mut rng, mut stage) = (fastrand::Rng::with_seed(seed), Stage::new());
        let (mut wanted, mut told, mut in_flight) = (0_u32, 0, Vec::new());
        let (mut received, mut completed, mut ended) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        for step in 0..200 {
            let is_calm = step >= 80;
            match if is_calm { 1 + step % 3 } else { rng.u8(..5) } {
                0 => wanted += rng.u32(..2),
                1 => in_flight.extend(stage.make_grant(rng.choice(NODES).unwrap().0)),
                2 => stage
                    .update(MasterUpdate { grants: std::mem::take(&mut in_flight), ..Default::default() }),
                3 => {
                    let rows = format!("a={} /r1={wanted} *={wanted}", wanted / 2);
                    let reply =
                        stage.beat(if std::mem::replace(&mut told, wanted) == wanted { "" } else { &rows });
                    for container in &reply.allocated_containers {
                        assert!(wanted > 0 && received.insert(container.id.unwrap().id()), "seed {seed}");
                        (wanted, told) = (wanted - 1, u32::MAX);
                    }
                    for (id, _) in statuses(&reply) {
                        assert!(received.contains(&id) && completed.insert(id), "seed {seed}");
                    }
                }
                _ => {
                    let id = rng.u64(100..=stage.last_container);
                    if id > 100 && !in_flight.iter().any(|it| it.container == id) && ended.insert(id as i64) {
                        stage.end(id, Exit::because(ExitReason::NodeLost, ""));
                    }
                }
            }
        }
        assert_eq!((wanted, &*stage.native_asks()), (0, ""), "seed {seed}");
        assert_eq!(completed, &received & &ended, "seed {seed}");
        let acknowledged = stage.all_sent(|it| &it.acknowledged).into_iter().map(|id| id as i64);
        assert_eq!(Vec::from_iter(ended), Vec::from_iter(BTreeSet::from_iter(acknowledged)), "seed {seed}");
    }
}
