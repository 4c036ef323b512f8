//! Finding the resource manager that leads, and staying with it.

use std::{fs, net::TcpListener};

use heddle_protocol::{
    PROTOCOL, RELEASE,
    credentials::Credentials,
    leader::{Absence, Leader, MOST_LEARNED},
    transport::{is_transient, root_cause},
    wire::claims::{Holder, Joiner},
};
use integration_tests::{Cluster, Outcome, PATIENCE, own_host, until, with_etcd};
use nix::sys::signal::Signal;
use serde_json::json;
use tokio::time::timeout;
use tonic::{Status, Streaming};
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse, health_client::HealthClient};

use super::{
    played::{Played, Troupe},
    until_logged,
};

fn follow(troupe: &Troupe, addresses: &[&str]) -> Leader {
    troupe.credentials(addresses).search().unwrap().start().unwrap()
}

/// A stream that stays open, and that only `manager` would grant.
async fn stream_from(leader: &Leader, manager: &Played) -> Result<Streaming<HealthCheckResponse>, Status> {
    let request = HealthCheckRequest { service: manager.address.clone() };
    let mut stream = HealthClient::new(leader.clone()).watch(request).await?.into_inner();
    stream.message().await.map(|_| stream)
}

async fn assert_broken(mut stream: Streaming<HealthCheckResponse>) {
    let broken = timeout(PATIENCE, stream.message()).await.unwrap().unwrap_err();
    assert!(is_transient(&broken), "{broken:?}");
}

/// An address at which connections are refused.
fn nowhere() -> String {
    format!("{}:1", own_host())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_later_leader_takes_the_calls_though_the_last_never_says_a_word() {
    let troupe = Troupe::new();
    let (old, new) = (troupe.manager().await, troupe.manager().await);
    old.list(&[&old.address, &new.address]);
    old.lead(1);
    let leader = follow(&troupe, &[&old.address]);
    let streams = [stream_from(&leader, &old).await, stream_from(&leader.for_bulk(), &old).await];
    until("the standby to be followed", || new.followers() == 1);

    new.lead(2);
    for stream in streams {
        assert_broken(stream.unwrap()).await;
    }
    let stream = stream_from(&leader, &new).await.unwrap();
    assert_eq!(new.handshakes(), 1, "calls go on the connection that was already open");
    assert_eq!(leader.addresses(), [&*new.address, &old.address]);

    // One that says that it no longer leads is left too.
    old.lead(3);
    assert_broken(stream).await;
    new.say(|standing| standing.leads = false);
    let stream = stream_from(&leader, &old).await.unwrap();
    old.say(|standing| standing.leads = false);
    assert_broken(stream).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_waits_for_an_election_and_not_for_addresses_that_are_silent_or_refuse() {
    let (troupe, silent) = (Troupe::new(), TcpListener::bind((own_host(), 0)).unwrap());
    let (manager, silent) = (troupe.manager().await, silent.local_addr().unwrap().to_string());
    let leader = follow(&troupe, &[&silent, &nowhere(), &manager.address]);
    let elect = async {
        until("the standby to be followed", || manager.followers() == 1);
        manager.lead(1);
    };
    tokio::join!(biased; stream_from(&leader, &manager), elect).0.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn an_address_that_fails_is_dialled_again_while_a_call_waits_on_a_silent_one() {
    let silent = TcpListener::bind((own_host(), 0)).unwrap();
    let failing = tokio::net::TcpListener::bind((own_host(), 0)).await.unwrap();
    let [first, second] = [silent.local_addr(), failing.local_addr()].map(|it| it.unwrap().to_string());
    let leader = follow(&Troupe::new(), &[&first, &second]);
    let hang_up_again_and_again = async {
        for _ in 0..5 {
            failing.accept().await.unwrap();
        }
    };
    tokio::select! {
        ended = leader.standing() => panic!("the call ended first: {ended:?}"),
        () = hang_up_again_and_again => {}
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn with_no_leader_a_call_says_how_each_stands() {
    let (troupe, gone) = (Troupe::new(), nowhere());
    let manager = troupe.manager().await;
    manager.say(|standing| standing.trouble = "etcd is away".into());
    for (other, absence, words) in [
        (&manager.address, Absence::StandingBy, " stands by: etcd is away"),
        (&nowhere(), Absence::Unreachable, ": Connection refused"),
        (&Troupe::new().manager().await.address, Absence::Foreign, ": it is of another cluster"),
    ] {
        let failed = follow(&troupe, &[&gone, other]).standing().await.unwrap_err();
        assert_eq!((Absence::behind(&failed), is_transient(&failed)), (Some(absence), true));
        let cause = root_cause(&failed);
        assert!(cause.starts_with(&gone) && cause.contains(&format!("{other}{words}")), "{cause}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lone_manager_has_one_connection_and_keeps_no_stream() {
    let troupe = Troupe::new();
    let lone = troupe.manager().await;
    lone.say(|standing| (standing.replicated, standing.leads) = (false, true));
    let leader = follow(&troupe, &[&lone.address]);
    assert!(leader.standing().await.unwrap().leads);
    stream_from(&leader, &lone).await.unwrap();
    assert_eq!((lone.handshakes(), leader.mismatch()), (1, None));
    until("the stream to be closed", || lone.followers() == 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn what_is_learned_is_bounded_and_never_displaces_an_address_that_was_given() {
    let (troupe, given) = (Troupe::new(), nowhere());
    let (manager, host) = (troupe.manager().await, own_host());
    manager.lead(1);
    let leader = follow(&troupe, &[&given, &manager.address]);
    for first in [1, 101] {
        let listed = Vec::from_iter((first..first + 100).map(|port| format!("{host}:{port}")));
        until("the list to be learned", || {
            manager.say(|standing| standing.addresses = [&["no address".to_owned()], &*listed].concat());
            leader.addresses().contains(&listed[0])
        });
        let known = leader.addresses();
        assert_eq!(
            (&known[..2], known.len()),
            (&[manager.address.clone(), given.clone()][..], 2 + MOST_LEARNED)
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_and_a_node_name_both_versions_when_they_differ() {
    let (troupe, cluster) = (Troupe::new(), Cluster::start(0));
    let manager = troupe.manager().await;
    manager
        .say(|standing| (standing.leads, standing.protocol, standing.release) = (true, 99, "9.8.7".into()));
    cluster.write("later.toml", troupe.credentials(&[&manager.address]).to_toml());
    let ours = format!("version {PROTOCOL} of the protocol (Heddle {RELEASE})");
    let words = [&*ours, "resource manager version 99 (Heddle 9.8.7)", "hint:"];
    cluster.heddle(["--config", "later.toml", "list"]).fails(1, &words);
    Outcome::of(cluster.command("heddle-nm").args(["--join", "later.toml", "--data-dir", "n1"]))
        .fails(1, &words);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_passes_over_a_deposed_leader_and_exits_only_if_a_lone_manager_has_gone_back() {
    for replicated in [true, false] {
        let (troupe, mut cluster) = (Troupe::new(), Cluster::start(0));
        let manager = troupe.welcoming_manager(&[5, 4, 6]).await;
        manager.say(|standing| (standing.leads, standing.replicated) = (true, replicated));
        cluster.write(
            "join.toml",
            troupe.credentials_of(Holder::Joiner(Joiner::default()), &[&manager.address]).to_toml(),
        );
        cluster.define_node("n1", &["--join", "join.toml"]);
        let node = cluster.spawn_daemon("n1");
        if replicated {
            until("the next leader to be served", || node.stderr().contains("epoch=6"));
            assert!(!node.has_ended() && !node.stderr().contains("epoch=4"), "{}", node.stderr());
        } else {
            until("the node to exit", || node.has_ended());
            assert!(node.stderr().contains("error: the resource manager is at epoch 4"), "{}", node.stderr());
        }
    }
}

#[test]
fn files_from_when_there_was_one_manager_outlast_it() {
    if !with_etcd() {
        return;
    }
    let mut cluster = Cluster::replicated(1, 0);
    for file in ["admin.toml", "join.toml"] {
        fs::copy(cluster.path("rm").join(file), cluster.path(file)).unwrap();
    }
    cluster.add_node("n1", &["--join", "join.toml"]);
    let urls = cluster.etcd().urls();
    cluster.add_manager("rm2", &["--etcd", &urls]);
    cluster.until_managers_are_listed("rm", 2);
    let run = |cluster: &Cluster| cluster.heddle(["--config", "admin.toml", "run", "echo", "found"]).ok();
    run(&cluster);
    until("the node to learn of it", || cluster.lines("n1/managers").len() == 2);

    for daemon in ["n1", "rm"] {
        cluster.stop_daemon(daemon, Signal::SIGTERM).ok();
    }
    cluster.spawn_daemon("n1");
    until_logged(&cluster, "n1", "connected to the resource manager", 1);
    assert_eq!(run(&cluster), "found");
}

#[test]
fn heddle_managers_says_how_each_stands() {
    if !with_etcd() {
        return;
    }
    let mut cluster = Cluster::replicated(2, 0);
    let listed = Credentials::load(&cluster.admin()).unwrap().address;
    let (first, second) = listed.split_once(',').unwrap();
    let state_of = |all: &[u8], address: &str| {
        let all: Vec<serde_json::Value> = serde_json::from_slice(all).unwrap();
        assert_eq!(all.len(), 2);
        all.into_iter().find(|manager| manager["address"] == address).unwrap()
    };
    let all = cluster.heddle(["managers", "--json"]).bytes();
    let leader = json!({"address": first, "state": "leader", "epoch": 1, "release": RELEASE, "protocol": PROTOCOL, "trouble": null});
    assert_eq!((state_of(&all, first), &state_of(&all, second)["state"]), (leader, &json!("standby")));
    assert!(cluster.heddle(["managers", "--check", second]).ok().contains("standby"));

    cluster.etcd().kill_member(0);
    cluster.stop_daemon("rm", Signal::SIGKILL);
    until_logged(&cluster, "rm2", "will keep trying", 1);
    let all =
        cluster.heddle(["managers", "--json"]).fails(1, &["no resource manager that answers leads"]).stdout;
    assert_eq!(state_of(&all, first)["state"], "unreachable");
    assert!(state_of(&all, second)["trouble"].as_str().unwrap().contains("etcd"));
    cluster.heddle(["managers", "--check"]).fails(1, &[first, "does not answer"]);
    cluster.heddle(["--config", "rm2/join.toml", "managers", "--check"]).ok();
    for file in ["rm/admin.toml", "rm2/admin.toml"] {
        cluster
            .heddle(["--config", file, "list"])
            .fails(1, &[&format!("{second} stands by: "), "etcd", "hint:"]);
    }
}
