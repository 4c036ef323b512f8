//! Restarts and moves.

use action::{Kind, State, Subject};

use super::*;

fn wish(kind: Kind, task: u32, node: &str) -> Action {
    Action { kind: kind.into(), subject: Some(Subject::Task(task)), node: node.into(), ..Default::default() }
}

fn ending(id: u64, state: State) -> MasterRequest {
    MasterRequest {
        actions: vec![Action { id, state: state.into(), ..Default::default() }],
        ..Default::default()
    }
}

impl World {
    fn act(&mut self, action: Action, key: &str) -> Result<Action, Refusal> {
        self.core.act(&admin(), ActRequest { job: 1, action: Some(action), key: key.into() }, self.now)
    }
}

#[test]
fn an_action_is_told_once_stored_outlives_restarts_and_keeps_its_first_outcome() {
    let (mut world, master) = World::running(nodes(["n1"]), job_of([main_role(1)]));
    let task = world.start(master, 0, "n1");
    let action = world.act(Action::default(), "key").unwrap();
    assert_eq!((action.id, action.timeout_ms, action.first_container), (1, 30_000, task.container + 1));
    world.turn();
    assert_eq!(world.update(master).actions, []);
    world.commit();
    assert_eq!(world.update(master).actions, std::slice::from_ref(&action));

    let (mut world, master) = world.restart();
    assert_eq!(world.update(master).actions, [action]);
    world.request(master, ending(1, State::Succeeded));
    world.request(master, ending(1, State::Failed));
    world.act(Action::default(), "").unwrap();
    world.finish();
    assert_eq!(world.act(Action::default(), "key").unwrap().state(), State::Succeeded);
    assert_eq!(
        Vec::from_iter(world.status().actions.iter().map(Action::state)),
        [State::Succeeded, State::Failed]
    );
    assert_eq!(world.core.full_job_status(&client("bob"), JOB).unwrap().actions, []);
}

#[test]
fn actions_are_bounded() {
    let (mut world, master) = World::running(nodes(["n1"]), job_of([main_role(1)]));
    (0..1000).for_each(|_| _ = world.act(Action::default(), "").unwrap());
    assert_refused(world.act(Action::default(), ""), "1000 actions that have not ended");
    (1..=1000).for_each(|id| world.request(master, ending(id, State::Succeeded)));
    assert_eq!(world.act(Action::default(), "").unwrap().id, 1001);
    world.commit();
    let world = world.crash();
    assert_refused(world.core.action(&admin(), JOB, 900), "only the latest 100");
    assert_eq!((world.core.action(&admin(), JOB, 901).unwrap().id, world.status().actions.len()), (901, 20));
}

#[test]
fn a_move_to_an_impossible_place_is_refused_with_the_reason() {
    let on = |name, rack: &str| NodeInfo { rack: rack.into(), labels: labels("ssd"), ..node(name) };
    let cluster = [
        on("active", "a"),
        on("beside-active", "a"),
        on("standby", "b"),
        on("beside-standby", "b"),
        on("taken", "c"),
        on("free", "c"),
        on("lost", "c"),
        on("away", "c"),
        on("sick", "c"),
        node("plain"),
        NodeInfo { only_user: "bob".into(), ..on("bobs", "c") },
        NodeInfo { capacity: Some(Resources { millicpus: 1, ..CPU }), ..on("small", "c") },
    ];
    let spec = job_of([Role { labels: labels("ssd"), max_per_node: 1, ..stateful(2, 1) }]);
    let (mut world, master) = World::running(cluster, spec);
    for (task, node) in [(0, "active"), (standby(0), "standby"), (1, "taken")] {
        world.start(master, task, node);
    }
    world.lose("lost");
    world.event(Event::Disconnected(world.links["away"]));
    let report = NodeReport { problem: "its disk is full".into(), ..Default::default() };
    world.event(Event::NodeReported(world.links["sick"], report));

    for (task, node, words) in [
        (2, "free", "has no task 2"),
        (0, "nowhere", "there is no such node"),
        (0, "lost", "cannot move task 0 to lost: lost is lost"),
        (0, "away", "away is away"),
        (0, "sick", "is unhealthy: its disk is full"),
        (0, "plain", "lacks the labels"),
        (0, "bobs", "another user's"),
        (0, "small", "is too small"),
        (0, "taken", "`max_per_node`"),
        (0, "beside-standby", "shares its rack"),
        (standby(0), "active", "has another copy"),
        (standby(0), "beside-active", "shares its rack"),
    ] {
        assert_refused(world.act(wish(Kind::Move, task, node), ""), words);
    }
    assert_refused(world.act(wish(Kind::MoveToStandby, standby(0), ""), ""), "it is a standby itself");
    for node in ["standby", "beside-active", "active"] {
        let action = world.act(Action { force: true, ..wish(Kind::Move, 0, node) }, "").unwrap();
        assert_eq!((action.kind(), &*action.node, action.force), (Kind::Move, node, true));
    }
}

#[test]
fn some_jobs_and_tasks_cannot_be_acted_on() {
    let plain = || job_of([main_role(1)]);
    let interactive = Some(Launch { interactive: true, ..main_role(1).launch.unwrap() });
    for (spec, kind, words) in [
        (with_custom_master(plain()), Kind::Restart, "custom master"),
        (job_of([Role { launch: interactive, ..main_role(1) }]), Kind::Restart, "interactive"),
        (job_of([Role { nodes: vec!["n1".into()], ..main_role(1) }]), Kind::MoveAnywhere, "pinned"),
        (job_of([of_kind(JobKind::System, main_role(0))]), Kind::MoveAnywhere, "a system task"),
        (plain(), Kind::MoveToStandby, "it has none"),
        (plain(), Kind::MoveAnywhere, "no other node"),
    ] {
        let (mut world, master) = World::running(nodes(["n1"]), spec);
        world.start(master, 0, "n1");
        assert_refused(world.act(wish(kind, 0, ""), ""), words);
    }
    let (mut world, _, master, _) = World::with_job();
    world.request(master, checkpoint(0, TaskState::Succeeded));
    assert_refused(world.act(wish(Kind::Restart, 0, ""), ""), "it has succeeded");
    assert_refused(
        world.act(Action { subject: None, ..wish(Kind::MoveAnywhere, 0, "") }, ""),
        "needs a task",
    );
    world.core.pause(&admin(), JOB, true, world.now).unwrap();
    assert_refused(world.act(Action::default(), ""), "is paused");
}

#[test]
fn state_that_is_out_of_reach_is_left_only_by_force_or_for_a_standby() {
    let (mut world, master) = World::running(nodes(["n1", "n2", "n3"]), job_of([stateful(1, 1)]));
    world.set_homes(master, [home(0, "n2", 1)]);
    world.lose("n2");
    world.ask(master, ask_on("n2"));
    let hint = "hint: `heddle move job --task 0 --to any --force`";
    world.assert_diagnosis(&format!("task 0 waits for n2, which has its state and is lost\n{hint}"));
    assert_refused(world.act(wish(Kind::MoveAnywhere, 0, ""), ""), hint);
    world.act(Action { force: true, ..wish(Kind::MoveAnywhere, 0, "") }, "").unwrap();

    world.start(master, standby(0), "n3");
    assert_refused(world.act(wish(Kind::Move, 0, "n1"), ""), "its state is on n2, which is lost");
    for action in
        [wish(Kind::Move, 0, "n3"), wish(Kind::MoveAnywhere, 0, ""), wish(Kind::MoveToStandby, 0, "")]
    {
        world.act(action, "").unwrap();
    }
}

#[test]
fn state_that_has_vanished_can_be_given_up_with_nowhere_else_to_go() {
    let (mut world, master) = World::running(nodes(["n1"]), job_of([stateful(1, 0)]));
    world.set_homes(master, [home(0, "n1", 1)]);
    let forced = |kind, node| Action { force: true, ..wish(kind, 0, node) };
    assert_refused(world.act(forced(Kind::MoveAnywhere, ""), ""), "no other node");

    let mut missing = checkpoint(0, TaskState::Pending);
    missing.checkpoint[0].exit = Some(Exit::because(ExitReason::StateMissing, ""));
    world.request(master, missing);
    assert_refused(world.act(wish(Kind::MoveAnywhere, 0, ""), ""), "no other node");
    for action in [forced(Kind::MoveAnywhere, ""), forced(Kind::Move, "n1")] {
        let action = world.act(action, "").unwrap();
        assert_eq!((action.kind(), &*action.node, action.force), (Kind::Move, "n1", true));
    }
}
