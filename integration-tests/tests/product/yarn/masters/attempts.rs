//! What outlives a master, and what outlives a resource manager.

use heddle_yarn::credentials::Credentials;

use super::*;

/// Plays a first master that starts a container and is then killed. Gives it, the container and its pid, and the second.
fn second_attempt(cluster: &Cluster, admin: &User, keeps: bool) -> (Master, Container, i32, Master) {
    let context = ApplicationSubmissionContext {
        max_app_attempts: Some(2),
        keep_containers_across_application_attempts: Some(keeps),
        ..admin.played()
    };
    let mut first = admin.master_of(admin.submit(context).unwrap());
    first.register().unwrap();
    let [container] = first.obtain();
    let pid = stay(cluster, &first, &container);
    signal(first.pid.unwrap(), Signal::SIGKILL);
    let second = admin.master_of(first.application);
    (first, container, pid, second)
}

#[test]
fn after_a_restart_a_master_registers_again_and_hears_once_of_what_ended_meanwhile() {
    let (mut cluster, admin) = yarn_cluster(1, &[]);
    let mut master = admin.play();
    let [told, survivor, casualty] = master.obtain();
    master.run(&told, "true");
    master.end_of(&told);
    let [survivor_pid, casualty_pid] = [&survivor, &casualty].map(|it| stay(&cluster, &master, it));
    // Its first heartbeat shows that it has heard of the end, and the grant that all that has been stored.
    let [unused] = master.obtain();

    cluster.stop_daemon("rm", Signal::SIGKILL);
    signal(casualty_pid, Signal::SIGKILL);
    until("the container to end", || !is_alive(casualty_pid));
    cluster.start_daemon("rm");
    master.allocate(AllocateRequest::default()).fails("ApplicationMasterNotRegisteredException", "");
    master.node_tokens.clear();
    assert_eq!(master.register().unwrap().containers_from_previous_attempts, []);
    assert_eq!(master.end_of(&casualty).exit_status(), 137);
    master.release(&unused);
    assert_eq!(master.end_of(&unused).exit_status(), -100);

    let [fresh, _] = master.obtain();
    stay(&cluster, &master, &fresh);
    assert!(is_alive(survivor_pid) && is_alive(master.pid.unwrap()));
    master.stop(&survivor).unwrap();
    assert_eq!(master.end_of(&survivor).exit_status(), -105);
    assert_eq!(master.ends, []);
    master.finish(FinalApplicationStatus::Succeeded, "");
    let report = admin.report_when(master.application, YarnApplicationState::Finished);
    assert_eq!(report.current_application_attempt_id.unwrap().attempt_id(), 1);
}

#[test]
fn a_masters_containers_end_with_it_and_its_last_attempt_fails_the_application() {
    let (cluster, admin) = yarn_cluster(1, &[]);
    let (mut first, _, pid, mut second) = second_attempt(&cluster, &admin, false);
    until("the first master's container to end", || !is_alive(pid));
    assert_eq!(
        admin.report(first.application).unwrap().yarn_application_state(),
        YarnApplicationState::Accepted
    );
    assert_eq!(second.register().unwrap().containers_from_previous_attempts, []);
    first.allocate(AllocateRequest::default()).fails("ApplicationAttemptNotFoundException", "_000001");
    let [container, ..] = second.obtain::<3>();
    assert_eq!((container.id.unwrap().attempt().number(), &second.ends), (2, &vec![]));

    let pid = stay(&cluster, &second, &container);
    signal(second.pid.unwrap(), Signal::SIGKILL);
    admin.report_when(first.application, YarnApplicationState::Failed);
    until("the second master's container to end", || !is_alive(pid));
}

#[test]
fn containers_that_are_kept_pass_to_the_next_master() {
    let (cluster, admin) = yarn_cluster(1, &[]);
    let (first, container, pid, mut second) = second_attempt(&cluster, &admin, true);
    let inherited = second.register().unwrap().containers_from_previous_attempts;
    assert_eq!(inherited, [Container { container_token: None, ..container.clone() }]);
    let _ = first.stop(&container);
    let [fresh] = second.obtain();
    stay(&cluster, &second, &fresh);
    assert!(is_alive(pid), "a master that has been replaced can stop nothing");
    second.stop(&container).unwrap();
    assert_eq!(second.end_of(&container).exit_status(), -105);
}

#[test]
fn an_unmanaged_master_gets_its_token_from_its_owners_report() {
    let (cluster, admin) = yarn_cluster(1, &[]);
    let context = ApplicationSubmissionContext { unmanaged_am: Some(true), ..Default::default() };
    let id = admin.submit(context).unwrap();
    let mut credentials = Credentials::default();
    credentials.add("master", eventually("a token", || admin.report(id).unwrap().am_rm_token));
    assert_eq!(User::create(&cluster, "ada", &[]).report(id).unwrap().am_rm_token, None);

    let mut master = Master::new(&admin.address, id, credentials, None);
    master.register().unwrap();
    // It takes no room itself.
    let [container, ..] = master.obtain::<4>();
    let pid = stay(&cluster, &master, &container);
    master.finish(FinalApplicationStatus::Succeeded, "");
    admin.report_when(id, YarnApplicationState::Finished);
    until("its container to end", || !is_alive(pid));
    assert_eq!(cluster.status(&master.job())["state"], "succeeded");
}
