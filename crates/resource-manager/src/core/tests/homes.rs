//! Homes, and the folders that they name.

use super::*;

impl World {
    /// As if these nodes answered with these folders, each an index and a generation, and no others did.
    fn survey(&self, answers: &[(&str, &[(u32, u64)])]) -> Survey {
        let mut survey = self.core.plan_survey(&admin(), "job").unwrap();
        let folder = |&(index, generation): &_| StateFolder {
            role: "main".into(),
            index,
            generation,
            ..Default::default()
        };
        for (node, folders) in answers {
            *survey.folders.get_mut(*node).unwrap() = Some(folders.iter().map(folder).collect());
        }
        survey
    }
}

fn generations(reply: &StateReply) -> Vec<u64> {
    reply.entries.iter().map(|entry| entry.folder.as_ref().unwrap().generation).collect()
}

#[test]
fn homes_outlive_their_job_and_follow_a_roles_name() {
    let (db, web) =
        (|number| Role { name: "db".into(), number, ..stateful(2, 1) }, |number| role("web", number, 1));
    let (mut world, master) = World::running(nodes(["n1"]), job_of([web(0), db(1)]));
    let task = TaskId::new(1, 1).0;
    let ignored = [home(0, "n1", 1), home(task + 1, "n1", 2), home(task, "nowhere", 3)];
    world.set_homes(master, [&ignored[..], &[home(standby(task), "n1", 4)]].concat());
    assert_eq!(world.tasks()[2].standbys[0].home, "n1");
    world.finish();

    let mut world = world.crash();
    world.connect_node("n1", vec![]);
    let (master, claims) = world.launch(job_of([db(0), web(1)]));
    assert_eq!(world.update(master).homes, [home(standby(1), "n1", 4)]);
    assert_eq!((&*claims.user, &*claims.job_name), ("admin", "job"));
}

#[test]
fn neither_a_mark_nor_a_snapshot_vouches_for_a_home_before_it_is_stored() {
    let (mut world, master) = World::running(nodes(["n1"]), job_of([stateful(1, 0)]));
    world.start(master, 0, "n1");
    let request =
        |generation| MasterRequest { homes: vec![home(0, "n1", generation)], mark: 7, ..Default::default() };
    world.request(master, request(1));
    assert_eq!(world.update(master).stored, 0);
    world.commit();
    assert_eq!(world.update(master).stored, 7);

    world.request(master, request(2));
    let master = world.attach(&world.master_claims());
    assert_eq!(world.update(master).spec, None);
    world.commit();
    let snapshot = world.update(master);
    assert_eq!((snapshot.homes, snapshot.stored), (vec![home(0, "n1", 2)], 0));
}

#[test]
fn a_role_that_becomes_stateful_has_its_homes_told_before_its_spec() {
    let (mut world, master) = World::running(nodes(["n1"]), job_of([stateful(1, 0)]));
    world.set_homes(master, [home(0, "n1", 1)]);
    world.apply(job_of([main_role(1)])).unwrap();
    world.apply(job_of([stateful(1, 0)])).unwrap();
    world.commit();
    let told = world.updates[&master].iter().map(|update| (update.homes.len(), update.spec.is_some()));
    assert_eq!(Vec::from_iter(told), [(0, true), (1, false), (0, true)]);
}

#[test]
fn a_listing_tells_homes_from_what_is_set_aside_missing_or_out_of_reach() {
    let (mut world, master) = World::running(nodes(["n1", "n2", "n3"]), job_of([stateful(3, 0)]));
    world.set_homes(master, [home(0, "n2", 1)]);
    let former = Some(home::Former { node: "n2".into(), generation: 1, ..Default::default() });
    world.set_homes(master, [Home { former, ..home(0, "n1", 2) }, home(1, "n1", 3), home(2, "n3", 5)]);
    let survey = world.survey(&[("n1", &[(0, 2)]), ("n2", &[(0, 1), (1, 4)])]);
    let all = world.core.list_state(&survey, false);
    let kinds = Vec::from_iter(all.entries.iter().map(|entry| (entry.copy.is_some(), entry.missing)));
    assert_eq!(kinds, [(true, false), (true, false), (true, true), (false, false), (true, false)]);
    assert_eq!((generations(&all), all.unreachable), (vec![1, 2, 3, 4, 5], vec!["n3".into()]));
    assert_eq!(generations(&world.core.list_state(&survey, true)), [4]);
    assert_refused(world.core.plan_survey(&client("bob"), "j1"), "belongs to admin");
    assert_refused(world.core.plan_survey(&client("bob"), "admin/other"), "only an admin");
}

#[test]
fn an_active_job_gives_up_only_what_its_tasks_do_not_need() {
    let (mut world, master) = World::running(nodes(["n1"]), job_of([stateful(3, 0)]));
    world.set_homes(master, [home(0, "n1", 1), home(1, "n1", 2), home(2, "n1", 3)]);
    let mut survey = world.survey(&[("n1", &[(0, 1), (1, 2), (2, 3)])]);
    assert_refused(world.core.give_up_state(&survey, false), "job j1 is active");

    world.scale(1).unwrap();
    let copying = world.ask(master, ask_on("n1"))[0].container;
    survey = world.survey(&[("n1", &[(0, 1), (1, 2), (2, 3), (0, 4), (0, copying)])]);
    survey.folders.get_mut("n1").unwrap().as_mut().unwrap()[2].in_use = true;
    assert_eq!(generations(&world.core.give_up_state(&survey, false).unwrap()), [4, 2]);
    world.commit();
    assert_eq!(world.update(master).homes, [home(1, "", 0)]);
}

#[test]
fn the_state_of_a_forgotten_job_can_be_deleted_wherever_its_node_answers_or_is_lost() {
    let (mut world, master) = World::running(nodes(["n1", "lost", "away"]), job_of([stateful(3, 0)]));
    world.set_homes(master, [home(0, "n1", 1), home(1, "lost", 2), home(2, "away", 3)]);
    world.lose("lost");
    world.core.settings.keep_jobs = 0;
    world.finish();
    assert_refused(world.core.find_job(&admin(), "job"), "there is no job");

    let survey = world.survey(&[("n1", &[(0, 1)])]);
    let reply = world.core.give_up_state(&survey, false).unwrap();
    assert_eq!((generations(&reply), reply.unreachable), (vec![1, 2], vec!["away".into()]));
    world.core.forget_state_nodes(&survey.lineage, ["n1".into(), "away".into()].into());
    world.commit();
    let world = world.crash();
    let left = world.core.list_state(&world.survey(&[]), false);
    assert_eq!((generations(&left), left.unreachable), (vec![3], vec!["away".into(), "lost".into()]));
}

#[test]
fn a_home_is_taken_only_where_the_job_or_its_name_has_been() {
    let (mut world, master) = World::running(nodes(["n1", "n2", "n3"]), job_of([stateful(3, 0)]));
    world.set_homes(master, [home(0, "n2", 1)]);
    world.finish();
    let (master, _) = world.launch(job_of([stateful(3, 0)]));
    world.commit();
    world.start(master, 0, "n1");
    let homes = vec![home(0, "n1", 2), home(1, "n2", 1), home(2, "n3", 3)];
    world.request(master, MasterRequest { homes: homes.clone(), ..Default::default() });
    assert_eq!(world.core.homes_of(&world.core.jobs[&JobId(2)], |_| true), homes[..2]);
}

#[test]
fn a_home_is_kept_for_a_task_that_its_master_started_just_as_it_left_the_spec() {
    let (mut world, master) = World::running(nodes(["n1"]), job_of([stateful(2, 0)]));
    world.scale(1).unwrap();
    world.set_homes(master, [home(1, "n1", 1), home(2, "n1", 2)]);
    world.scale(3).unwrap();
    world.commit();
    let (mut world, master) = world.restart();
    assert_eq!(world.update(master).homes, [home(1, "n1", 1)]);
}
