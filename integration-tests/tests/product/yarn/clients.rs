//! What Hadoop's clients can submit, read and kill.

use integration_tests::{HTTP, eventually};
use nix::sys::signal::Signal;
use yarn_player::{
    hadoop::{YarnApplicationState as State, *},
    *,
};

use crate::teams::apply_queues;

const QUEUES: &str = "[queue.default]\n[queue.team]\nusers = ['ada']\nmax_priority = 5\n[queue.team.etl]\n";

fn list(user: &User, filter: GetApplicationsRequest) -> Vec<ApplicationId> {
    let reply: GetApplicationsResponse = user.call("getApplications", &filter).unwrap();
    reply.applications.iter().filter_map(|report| report.application_id).collect()
}

fn under(id: ApplicationId) -> ApplicationSubmissionContext {
    ApplicationSubmissionContext { application_id: Some(id), ..submission("sleep 999") }
}

#[test]
fn a_report_follows_an_application_from_its_submit_to_its_end() {
    let (cluster, admin) = yarn_cluster(1, &HTTP);
    let id = admin
        .submit(ApplicationSubmissionContext { application_tags: vec!["Daily".into()], ..admin.played() });
    let mut master = admin.master_of(id.unwrap());
    let report = admin.report_when(master.application, State::Accepted);
    assert_eq!((report.user(), report.queue(), report.name()), ("admin", "root.default", "played"));
    assert_eq!(
        (report.host(), report.rpc_port(), &*report.application_tags),
        ("N/A", -1, &["daily".into()][..])
    );
    assert!(report.tracking_url().ends_with(&format!("/proxy/{}/", master.job())), "{report:?}");

    master.register().unwrap();
    let report = admin.report_when(master.application, State::Running);
    assert_eq!((report.host(), report.rpc_port()), ("master.example", 7077));

    master.finish(FinalApplicationStatus::Failed, "the input was empty");
    let report = admin.report_when(master.application, State::Finished);
    assert_eq!(report.final_application_status(), FinalApplicationStatus::Failed);
    assert!(
        report.diagnostics().contains("the input was empty") && report.finish_time() >= report.start_time()
    );
    assert_eq!(cluster.status(&master.job())["state"], "failed");
}

#[test]
fn an_id_makes_one_job_for_the_user_who_was_given_it_even_across_a_restart() {
    let (mut cluster, admin) = yarn_cluster(1, &[]);
    let (bob, [first, second]) =
        (User::create(&cluster, "bob", &[]), [(); 2].map(|()| admin.new_id().unwrap()));
    bob.submit(under(first)).fails("YarnException", "was given to another user");
    admin
        .submit(under(ApplicationId { id: Some(99), ..first }))
        .fails("YarnException", "was never given out");
    admin.report(first).fails("ApplicationNotFoundException", "there is no application");
    admin.submit(under(first)).and_then(|_| admin.submit(under(first))).unwrap();

    cluster.restart_daemon("rm", Signal::SIGKILL);
    admin.until_nodes_serve(1);
    admin.submit(under(first)).and_then(|_| admin.submit(under(second))).unwrap();
    bob.submit(under(first)).fails("YarnException", "that id is job j1's");
    assert_eq!(list(&admin, GetApplicationsRequest::default()), [second, first]);
    assert!(admin.new_id().unwrap().cluster_timestamp > first.cluster_timestamp);
}

#[test]
fn a_master_that_keeps_failing_is_reported_with_its_attempts_and_the_end_of_its_log() {
    let (_cluster, admin) = yarn_cluster(1, &[]);
    let failing = submission("seq 100 >&2; echo no such class >&2; exit 3");
    let id = admin.submit(ApplicationSubmissionContext { max_app_attempts: None, ..failing }).unwrap();
    admin.report_when(id, State::Failed);
    let report =
        eventually("the log", || admin.report(id).ok().filter(|it| it.diagnostics().contains("stderr")));
    assert!(report.diagnostics().ends_with("99\n100\nno such class"), "{report:?}");
    assert!(!report.diagnostics().contains("\n50\n"));

    let request = GetApplicationAttemptsRequest { application_id: Some(id) };
    let reply: GetApplicationAttemptsResponse = admin.call("getApplicationAttempts", &request).unwrap();
    let [first, second] = &reply.application_attempts[..] else { panic!("{reply:?}") };
    assert_eq!([first, second].map(|it| it.application_attempt_id.unwrap().number()), [1, 2]);
    assert_eq!(first.diagnostics(), "Its master ended with exit status 3");
    assert_eq!(second.yarn_application_attempt_state(), YarnApplicationAttemptState::Failed);
}

#[test]
fn others_see_that_an_application_is_there_and_neither_reach_nor_kill_it() {
    let (cluster, admin) = yarn_cluster(1, &[]);
    let (bob, master) = (User::create(&cluster, "bob", &[]), admin.play());
    let (id, bobs) = (master.application, bob.submit(submission("sleep 999")).unwrap());
    assert_eq!(bob.report_when(id, State::Running).host(), "N/A");
    bob.kill(id).fails("AccessControlException", "belongs to admin");
    let scope = |scope: ApplicationsRequestScope| GetApplicationsRequest {
        scope: Some(scope.into()),
        ..Default::default()
    };
    assert_eq!(list(&bob, scope(ApplicationsRequestScope::All)), [bobs, id]);
    assert_eq!(list(&bob, scope(ApplicationsRequestScope::Own)), [bobs]);

    let own = admin.with_token(token_of_kind(&master.credentials, Purpose::Client));
    assert_eq!(own.report(id).unwrap().host(), "master.example");
    own.report(bobs).fails("AccessControlException", "belongs to bob");
    own.kill(id).fails("AccessControlException", "can only get that application's report");

    eventually("the kill", || admin.kill(id).unwrap().then_some(()));
    assert_eq!(admin.report(id).unwrap().final_application_status(), FinalApplicationStatus::Killed);
    let killed =
        GetApplicationsRequest { application_states: vec![State::Killed.into()], ..Default::default() };
    assert_eq!(list(&bob, killed), [id]);
    let audit = cluster.heddle(["audit", "--json"]).json();
    let kill = audit.as_array().unwrap().iter().rfind(|entry| entry["action"] == "KillJob").unwrap();
    assert!(kill["user"] == "admin" && kill["via"].is_string(), "{kill}");

    cluster.heddle(["token", "revoke", "--user", "bob"]).ok();
    bob.new_id().fails("InvalidToken", "revoked");
}

#[test]
fn containers_and_nodes_are_reported_while_they_run() {
    let (cluster, admin) = yarn_cluster(2, &[]);
    let mut master = admin.play();
    let [granted] = master.obtain();
    master.run(&granted, "sleep 999");
    let request = GetContainersRequest { application_attempt_id: granted.id.unwrap().app_attempt_id };
    let [_, task] = eventually("the master and its container", || {
        <[_; 2]>::try_from(admin.call::<GetContainersResponse>("getContainers", &request).unwrap().containers)
            .ok()
    });
    assert_eq!((task.container_id, &task.node_id), (granted.id, &granted.node_id));
    assert_eq!((&task.resource, task.priority), (&granted.resource, granted.priority));

    let request = GetContainerReportRequest { container_id: granted.id };
    let report = || admin.call::<GetContainerReportResponse>("getContainerReport", &request);
    assert_eq!(report().unwrap().container_report.unwrap().container_id, granted.id);
    master.stop(&granted).unwrap();
    master.end_of(&granted);
    eventually("its report to go", || report().err());
    report().fails("ContainerNotFoundException", "is not running");

    let masters_node = cluster.status(&master.job())["master"]["node"].as_str().unwrap().to_owned();
    cluster.heddle(["drain", &masters_node]).ok();
    let metrics: GetClusterMetricsResponse = admin.call("getClusterMetrics", &()).unwrap();
    let metrics = metrics.cluster_metrics.unwrap();
    assert_eq!(
        (metrics.num_node_managers(), metrics.num_active_nms(), metrics.num_decommissioning_nms()),
        (2, 1, 1)
    );
}

#[test]
fn queues_go_by_yarns_names_and_keep_their_own_rules() {
    let (cluster, admin) = yarn_cluster(1, &[]);
    apply_queues(&cluster, QUEUES).ok();
    let [ada, bob] = ["ada", "bob"].map(|name| User::create(&cluster, name, &[]));
    let submit = |user: &User, queue: &str, priority| {
        let (queue, priority) = (Some(queue.into()), Some(Priority { priority: Some(priority) }));
        user.submit(ApplicationSubmissionContext { queue, priority, ..submission("sleep 999") })
    };
    for name in ["etl", "team.etl", "root.team.etl"] {
        let report = ada.report(submit(&ada, name, 5).unwrap()).unwrap();
        assert_eq!((report.queue(), report.priority.unwrap().priority()), ("root.team.etl", 5));
    }
    submit(&bob, "etl", 0).fails("AccessControlException", "bob may not use queue `team.etl`");
    submit(&ada, "root.team.et", 0).fails("YarnException", "the nearest is `team.etl`");

    let request = GetQueueInfoRequest {
        queue_name: Some("root".into()),
        include_applications: Some(true),
        include_child_queues: Some(true),
        recursive: Some(true),
    };
    let root = admin.call::<GetQueueInfoResponse>("getQueueInfo", &request).unwrap().queue_info.unwrap();
    assert_eq!(
        (root.applications.len(), root.child_queues[1].child_queues[0].queue_path()),
        (3, "root.team.etl")
    );
    let rights: GetQueueUserAclsInfoResponse = bob.call("getQueueUserAcls", &()).unwrap();
    let open = rights.queue_user_acls.iter().filter(|it| !it.user_acls.is_empty()).map(|it| it.queue_name());
    assert_eq!(Vec::from_iter(open), ["root", "root.default"]);
    admin.call::<()>("moveApplicationAcrossQueues", &()).fails("YarnException", "cannot move an application");
}
