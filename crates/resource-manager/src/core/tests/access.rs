//! What other users and other nodes are kept from.

use super::*;

#[test]
fn only_a_jobs_owner_reads_why_its_update_failed() {
    let (mut world, master) = World::running(nodes(["n1"]), job_of([main_role(1)]));
    let task = world.start(master, 0, "n1");
    world.apply(job_of([main_role(2)])).unwrap();
    let upgrade = Some(Upgrade { token: 4, failure: "private".into() });
    world.tell("n1", with_details(task, ContainerDetails { upgrade, ..Default::default() }));
    let verdict = Verdict { version: 2, state: RolloutState::Updating.into(), failure: "private".into() };
    world.request(master, MasterRequest { verdict: Some(verdict), ..Default::default() });
    for (caller, sees) in [(admin(), true), (client("bob"), false)] {
        let tasks = ListTasksRequest { job: 1, ..Default::default() };
        for shown in [
            format!("{:?}", world.core.full_job_status(&caller, JOB)),
            format!("{:?}", world.core.list_jobs(&caller, &ListJobsRequest::default())),
            format!("{:?}", world.core.list_tasks(&caller, &tasks)),
        ] {
            assert_eq!(shown.contains("private"), sees, "{shown}");
        }
    }
}

#[test]
fn a_node_is_believed_to_have_a_jobs_container_only_if_it_may_have_been_granted_one() {
    for (crash, reported, only_user, believed) in [
        (false, false, "", false),
        (true, false, "", true),
        (true, true, "", false),
        (true, false, "bob", false),
    ] {
        let info = NodeInfo { only_user: only_user.into(), ..node("n2") };
        let (mut world, master) = World::running([node("n1"), info.clone()], job_of([main_role(1)]));
        let task = world.start(master, 0, "n1");
        world.tell("n1", ended(task.container, Some(0), Exit::with_code(0)));
        if crash {
            world = world.crash();
        }
        if reported {
            world.connect(info.clone(), vec![]);
        }
        let claims = claims::Node { name: "n2".into(), ..Default::default() };
        let early = world.core.package_owner(JOB, "any", Some(&claims)).unwrap_err();
        assert_eq!(matches!(early, Refusal::Unreported), crash && !reported, "it is told to ask again");
        let link = world.connect(info, vec![task]);
        let secrets = world.core.secrets_for(&claims, JOB);
        assert_eq!((secrets.is_ok(), world.orders(link).stop.is_empty()), (believed, believed));
    }
}
