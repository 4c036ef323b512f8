//! Forgetting nodes, and their coming back.

use super::{drains::names, history::named, *};

impl World {
    fn forget(&mut self, nodes: &[&str]) -> Result<(), Refusal> {
        self.core.forget_nodes(&admin(), &names(nodes), self.now).map(|()| self.commit())
    }

    fn listed(&self) -> Vec<String> {
        self.core.list_nodes(&admin(), "", self.now).nodes.into_iter().map(|node| node.name).collect()
    }
}

#[test]
fn only_a_node_that_has_gone_and_has_no_home_is_forgotten() {
    let (mut world, master) = World::running(nodes(["n1", "n2", "n3"]), job_of([stateful(1, 0)]));
    world.set_homes(master, [home(0, "n2", 1)]);
    world.lose("n2");
    world.drain(&["n3"], None);
    assert_refused(world.core.forget_nodes(&client("ada"), &names(&["n2"]), world.now), "only an admin");
    for (node, words) in
        [("n1", "in service"), ("n2", "the state of admin/job"), ("n3", "hint"), ("n4", "no node")]
    {
        assert_refused(world.forget(&[node]), words);
    }
    world.set_homes(master, [home(0, "n1", 2)]);
    assert_refused(world.forget(&["n2", "n1"]), "forget n1");
    assert_eq!(world.listed(), ["n1", "n2", "n3"]);
    (0..2).for_each(|_| world.forget(&["n2"]).unwrap());

    let world = world.crash();
    assert_eq!(world.listed(), ["n1", "n3"]);
    assert_eq!(Vec::from_iter(world.core.plan_survey(&admin(), "job").unwrap().folders.into_keys()), ["n1"]);
}

#[test]
fn what_a_forgotten_node_ran_is_stopped_when_it_comes_back() {
    for restarts in [false, true] {
        let (mut world, master) = World::running(nodes(["n1", "n2"]), job_of([main_role(1)]));
        let old = world.start(master, 0, "n2");
        world.lose("n2");
        world.forget(&["n2"]).unwrap();
        if restarts {
            world = world.restart().0;
        }
        world.connect_node("n2", vec![old.clone()]);
        assert_eq!(world.orders_to("n2").stop, [old.container]);
        assert_eq!(world.crash().listed(), ["n1", "n2"]);
    }
}

#[test]
fn its_record_goes_with_the_last_job_that_has_logs_from_it() {
    let (mut world, master) = World::running(nodes(["n1", "n2"]), job_of([main_role(1)]));
    world.start(master, 0, "n2");
    world.lose("n2");
    world.finish();
    world.forget(&["n2"]).unwrap();
    let mut world = world.crash();
    let logs = world.core.plan_logs(&admin(), &LogRequest { job: 1, ..LogRequest::default() }).unwrap();
    assert_eq!(logs.nodes, ["n2"]);

    world.purge("admin", named(&[1])).unwrap();
    let mut world = world.crash();
    world.turn();
    world.pass_without(LAZY_WRITE_DELAY, &[]);
    let stored = Stored::decode(world.disk.clone()).unwrap();
    assert_eq!((stored.nodes.len(), stored.jobs.len()), (1, 0));
    let claims = claims::Node { name: "n2".into(), ..Default::default() };
    assert_refused(world.core.attach_node(&claims, world.now), "start its node manager again");
}
