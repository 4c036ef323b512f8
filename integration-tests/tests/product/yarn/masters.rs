//! The master protocol, as an application's master sees it.

mod attempts;
mod nodes;

use std::fs;

use integration_tests::{Cluster, eventually, is_alive, signal, until};
use nix::sys::signal::Signal;
use yarn_player::{hadoop::*, *};

use crate::teams::why;

/// Starts a process that stays, and gives its pid.
#[track_caller]
fn stay(cluster: &Cluster, master: &Master, container: &Container) -> i32 {
    let file = cluster.path(container.id.unwrap().to_string());
    master.run(container, &format!("echo $$ | tee {}; exec sleep 999", file.display()));
    eventually("a container to start", || fs::read_to_string(&file).ok()?.strip_suffix('\n')?.parse().ok())
}

#[test]
fn an_application_is_granted_what_fits_in_the_reply_to_its_ask_and_finishes_as_it_says() {
    let (_cluster, admin) = yarn_cluster(1, &[]);
    let id = admin.submit(admin.played()).unwrap();
    let mut master = admin.master_of(id);
    assert_eq!(admin.report(id).unwrap().yarn_application_state(), YarnApplicationState::Accepted);
    master.allocate(AllocateRequest::default()).fails("ApplicationMasterNotRegisteredException", "");
    let largest = master.register().unwrap().maximum_capability.unwrap();
    assert_eq!((largest.virtual_cores(), largest.memory()), (4, 8192));
    let report = admin.report_when(id, YarnApplicationState::Running);
    assert_eq!((report.host(), report.rpc_port()), ("master.example", 7077));

    let reply = master.ask([ResourceRequest { allocation_request_id: Some(42), ..ask(7, ANYWHERE, 5) }]);
    // The master has the node's fourth core.
    assert_eq!(
        (reply.allocated_containers.len(), reply.nm_tokens.len(), reply.num_cluster_nodes()),
        (3, 1, 1)
    );
    let [first, ..] = master.granted::<3>();
    assert_eq!((first.priority.unwrap().priority(), first.allocation_request_id()), (7, 42));
    assert_eq!(first.resource, Some(size(1, 128)));
    master.run(&first, "true");
    assert_eq!(master.end_of(&first).exit_status(), 0);
    master.granted::<1>();
    master.register().fails("InvalidApplicationMasterRequestException", "already registered");

    master.finish(FinalApplicationStatus::Failed, "out of tea");
    let report = admin.report_when(id, YarnApplicationState::Finished);
    assert_eq!(report.final_application_status(), FinalApplicationStatus::Failed);
    assert!(report.diagnostics().contains("out of tea"), "{report:?}");
}

#[test]
fn a_lost_reply_is_sent_again_and_an_older_heartbeat_is_refused() {
    let (_cluster, admin) = yarn_cluster(1, &[]);
    let mut master = admin.play();
    master.heartbeat();
    let first = master.ask([ask(1, ANYWHERE, 1)]);
    assert_eq!((first.response_id(), first.allocated_containers.len()), (2, 1));
    master.response_id = 1;
    assert_eq!(master.ask([ask(1, ANYWHERE, 1)]), first);
    assert_eq!(master.heartbeat().allocated_containers, []);
    for stale in [1, 4] {
        master.response_id = stale;
        let words = format!("expect responseId to be 3, but get {stale}");
        master.allocate(AllocateRequest::default()).fails("InvalidApplicationMasterRequestException", &words);
    }
}

#[test]
fn each_way_for_a_container_to_end_has_yarns_status_and_is_told_once() {
    let (cluster, admin) = yarn_cluster(2, &[]);
    let mut master = admin.play();
    let [failed, signalled, stopped, released, unused, missing] = master.obtain();
    master.run(&failed, "echo no such flag >&2; exit 3");
    signal(stay(&cluster, &master, &signalled), Signal::SIGKILL);
    let pids = [&stopped, &released].map(|container| stay(&cluster, &master, container));
    master.stop(&stopped).unwrap();
    master.release(&released);
    master.release(&unused);
    let gone = cluster.write("gone", "");
    let local_resources = vec![local_file("gone", &gone, LocalResourceType::File)];
    fs::remove_file(gone).unwrap();
    master.start(&missing, ContainerLaunchContext { local_resources, ..shell("true") }).unwrap();

    let ends = [&failed, &signalled, &stopped, &released, &unused, &missing].map(|it| master.end_of(it));
    assert_eq!(ends.each_ref().map(ContainerStatus::exit_status), [3, 137, -105, -100, -100, -1000]);
    let hinted = ends[0].diagnostics().split('`').nth(1).unwrap();
    assert_eq!(cluster.heddle(hinted.split(' ').skip(1)).ok(), "no such flag");
    assert!(ends[5].diagnostics().contains("gone"), "{:?}", ends[5]);
    assert!(!pids.into_iter().any(is_alive));
    master.start(&unused, shell("true")).fails("", "");
    // All their room is free again, and none was run again.
    master.obtain::<7>();
    assert_eq!(master.ends, []);
}

#[test]
fn an_ask_that_no_node_could_meet_is_refused_and_changes_nothing() {
    let (_cluster, admin) = yarn_cluster(1, &[]);
    let mut master = admin.play();
    for (capability, words) in [(size(5, 128), "no node"), (size(1, 8193), "no node"), (size(1, -1), "-1")] {
        let rows = vec![
            ask(1, ANYWHERE, 1),
            ResourceRequest { capability: Some(capability), ..ask(2, ANYWHERE, 1) },
        ];
        let request = AllocateRequest { ask: rows, ..AllocateRequest::default() };
        master.allocate(request).fails("InvalidResourceRequestException", words);
    }
    master.ask([ask(3, ANYWHERE, 1)]);
    let [only] = master.granted();
    assert_eq!(only.priority.unwrap().priority(), 3);
}

#[test]
fn a_master_is_given_notice_of_preemption_and_then_told_of_the_end() {
    let (cluster, admin) = yarn_cluster(1, &[]);
    crate::teams::apply_queues(&cluster, &crate::preemption::queues("2s", "1s")).ok();
    let mut master = admin.play();
    let containers = master.obtain::<3>();
    containers.iter().for_each(|container| _ = stay(&cluster, &master, container));
    cluster.submit("owed", "queue = 'owed'\ncpus = 0.5\ncommand = ['sleep', '999']");
    let notice = eventually("a notice", || master.heartbeat().preempt).strict_contract.unwrap();
    let [PreemptionContainer { id }] = notice.container[..] else { panic!("{notice:?}") };
    let victim = containers.iter().find(|container| container.id == id).unwrap();
    assert_eq!(master.end_of(victim).exit_status(), -102);
    cluster.pids("owed");
    assert_eq!((master.heartbeat().preempt, master.ends), (None, vec![]));
}

#[test]
fn an_application_is_an_ordinary_job_on_the_command_line() {
    let (cluster, admin) = yarn_cluster(1, &[]);
    let mut master = admin.play();
    let ([container], job) = (master.obtain(), master.job());
    let pid = stay(&cluster, &master, &container);
    assert!(cluster.heddle(["list"]).ok().contains("played"));
    let status = cluster.status_when(&job, |status| status["tasks"][0]["pid"] == pid);
    assert_eq!(status["state"], "running");
    until("the container's output", || cluster.heddle(["logs", &job]).ok().contains(&pid.to_string()));
    until("the master's output", || {
        cluster.heddle(["logs", &job, "--master"]).ok().contains("master container_")
    });
    master.ask([ResourceRequest { capability: Some(size(4, 128)), ..ask(2, ANYWHERE, 1) }]);
    why(&cluster, &job, "4 CPUs");

    cluster.heddle(["kill", &job]).ok();
    admin.report_when(master.application, YarnApplicationState::Killed);
    until("its processes to end", || !is_alive(pid) && !is_alive(master.pid.unwrap()));
    master.allocate(AllocateRequest::default()).fails("ApplicationAttemptNotFoundException", "");
}
