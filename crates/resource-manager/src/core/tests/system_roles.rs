//! One task on every node.

use super::*;

fn agent() -> Role {
    of_kind(JobKind::System, main_role(0))
}

/// The node of each index, with a dash for those that are skipped.
fn layout(spec: &JobSpec) -> Vec<&str> {
    let role = &spec.roles[0];
    (0..role.tasks)
        .map(|at| if role.indices().contains(&at) { &role.nodes[at as usize] } else { "-" })
        .collect()
}

#[test]
fn a_node_keeps_its_index_as_it_comes_and_goes_and_through_updates() {
    let ssd = |name| NodeInfo { labels: labels("ssd"), ..node(name) };
    let small = NodeInfo { capacity: Some(Resources { millicpus: 1, ..CPU }), ..ssd("small") };
    let bobs = NodeInfo { only_user: "bob".into(), ..ssd("bobs") };
    let spec = job_of([Role { labels: labels("ssd"), ..agent() }]);
    let (mut world, master) =
        World::running([ssd("n2"), ssd("n1"), node("plain"), small, bobs], spec.clone());
    assert_eq!(layout(world.spec()), ["n2", "n1"]);

    world.lose("n1");
    assert_eq!(layout(&world.update(master).spec.unwrap()), ["n2", "-"]);
    for name in ["n4", "n3"] {
        world.core.join(ssd(name), world.now).unwrap();
        world.commit();
    }
    world.pass_without(Duration::from_secs(1), &[]);
    assert_eq!(world.updates[&master].len(), 1, "nodes that join together make one spec");
    world.connect(ssd("n1"), vec![]);
    world.connect(node("n3"), vec![]);
    world.pass_without(Duration::from_secs(1), &[]);
    assert_eq!(layout(world.spec()), ["n2", "n1", "-", "n4"]);

    assert_eq!(world.apply(spec).unwrap(), apply_reply::Effect::Unchanged);
    world.apply(job_of([agent()])).unwrap();
    assert_eq!(layout(world.spec()), ["n2", "n1", "n3", "n4", "plain"]);
    world.finish();
    assert_eq!(world.core.spec_to_rerun(&admin(), JOB, false).unwrap(), job_of([agent()]));
}

#[test]
fn a_later_job_gives_each_node_the_index_whose_state_it_has() {
    let spec = job_of([Role { stateful: true, ..agent() }]);
    let (mut world, master) = World::running(nodes(["n3", "n2", "n1"]), spec.clone());
    world.set_homes(master, [home(0, "n3", 1), home(2, "n1", 2)]);
    world.finish();
    world.launch(spec);
    assert_eq!(layout(world.spec()), ["n3", "-", "n1", "n2"]);
}

#[test]
fn a_node_that_joined_just_before_a_crash_gets_its_task() {
    let (mut world, _) = World::running(nodes(["n1"]), job_of([agent()]));
    world.connect_node("n2", vec![]);
    let (mut world, _) = world.restart();
    world.pass_without(Duration::from_secs(1), &[]);
    assert_eq!(layout(world.spec()), ["n1", "n2"]);
}
