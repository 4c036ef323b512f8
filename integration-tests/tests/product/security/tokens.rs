//! Making, listing and revoking tokens, and what becomes of the calls that they have open.

use std::fs;

use heddle_client::{Client, NewToken};
use heddle_protocol::{
    transport::Bearer,
    wire::{PackageChunk, RevokeRequest, cluster_client::ClusterClient, packages_client::PackagesClient},
};
use integration_tests::{Cluster, Outcome, Run, is_alive, until, with_etcd};
use nix::sys::signal::Signal;
use serde_json::json;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Request};

use super::{credentials, run_as};
use crate::{backups::restore_into, local_cluster::Up};

const TALKER: &str = "kind = 'service'\ncpus = 0.1\ncommand = 'echo up; exec sleep 999'";
const REVOKED: &[&str] = &["this token has been revoked"];

fn ids(cluster: &Cluster, file: &str) -> Vec<String> {
    let tokens = run_as(cluster, file, &["token", "list", "--json"]).json();
    tokens.as_array().unwrap().iter().map(|token| token["id"].as_str().unwrap().to_owned()).collect()
}

/// Commands that go on for ever, each past the point at which it was let in.
fn followers(cluster: &Cluster, file: &str) -> [Run; 4] {
    [
        &["logs", "talker", "--follow"][..],
        &["events", "talker", "--follow"],
        &["audit", "--follow"],
        &["exec", "talker", "--", "sh", "-c", "echo $$; exec sleep 999"],
    ]
    .map(|arguments| {
        let run = cluster.background([&["--config", file], arguments].concat());
        until("a follower to begin", || !run.stdout().is_empty());
        run
    })
}

#[test]
fn users_see_and_revoke_their_own_tokens_and_admins_everyones() {
    let mut cluster = Cluster::start(0);
    cluster.add_user("ada", "ada", &["--note", "laptop", "--account", "nobody"]);
    cluster.add_user("ci", "ada", &["--role", "read-only", "--expires", "30d"]);
    cluster.add_user("bob", "bob", &["--role", "admin"]);
    let first = &cluster.heddle(["token", "list", "--json"]).json()[0];
    let expected = json!({
        "id": "t1", "user": "ada", "role": "user", "account": "nobody", "created_at": first["created_at"].as_str().unwrap(),
        "created_by": "admin", "expires_at": null, "note": "laptop",
    });
    assert_eq!(*first, expected);
    assert_eq!(
        cluster.heddle(["whoami", "--json"]).json(),
        json!({"user": "admin", "role": "admin", "account": null, "token": null, "expires_at": null})
    );
    assert!(
        run_as(&cluster, "ci", &["whoami"]).ok().starts_with("ada: role read-only, token t2, expires at 2")
    );
    assert_eq!(
        (ids(&cluster, "ci").join(" "), ids(&cluster, "bob").join(" ")),
        ("t1 t2".into(), "t1 t2 t3".into())
    );

    run_as(&cluster, "ada", &["token", "revoke", "t2", "t3"]).fails(1, &["only an admin"]);
    cluster.heddle(["token", "revoke", "t2", "t9"]).fails(1, &["there is no token t9"]);
    cluster.heddle(["token", "revoke", "--user", "aad"]).fails(1, &["there is no user `aad`"]);
    cluster.heddle(["token", "create", "--user", "a", "--note", "a\x1b[2J"]).fails(1, &["must be one line"]);
    run_as(&cluster, "ci", &["list"]).ok();
    for _ in 0..2 {
        assert_eq!(run_as(&cluster, "ada", &["token", "revoke", "t2"]).ok(), "revoked t2");
    }
    run_as(&cluster, "ada", &["token", "revoke", "--user", "ada"]).ok();
    cluster.stop_daemon("rm", Signal::SIGKILL);
    // The store alone must know.
    let copies = fs::read_dir(cluster.path("rm")).unwrap().map(|entry| entry.unwrap().path());
    let copy = copies.into_iter().find(|path| path.to_string_lossy().contains("/revoked-"));
    fs::remove_file(copy.unwrap()).unwrap();
    cluster.start_daemon("rm");
    for file in ["ada", "ci"] {
        run_as(&cluster, file, &["list"]).fails(1, REVOKED);
    }
    cluster.add_user("ada", "ada", &[]);
    assert_eq!(ids(&cluster, "ada"), ["t5"]);
}

#[tokio::test]
async fn a_create_that_is_repeated_makes_one_token() {
    let mut cluster = Cluster::start(0);
    let (client, mut wanted) = (Client::from_file(cluster.admin()).await.unwrap(), NewToken::new("ada"));
    wanted.key = Some("once".into());
    let first = client.issue_token(&wanted).await.unwrap();
    cluster.restart_daemon("rm", Signal::SIGKILL);
    assert_eq!(client.issue_token(&wanted).await.unwrap().credentials, first.credentials);
    assert_eq!(client.tokens().await.unwrap(), [first.token]);
}

#[test]
fn open_calls_end_when_their_token_is_revoked_and_others_go_on() {
    let cluster = Cluster::start(1);
    cluster.submit("talker", TALKER);
    let task = cluster.pids("talker")[0];
    cluster.add_user("doomed", "admin", &[]);
    let waiter = cluster.background(["--config", "doomed", "wait", "talker"]);
    let (doomed, mut spared) = (followers(&cluster, "doomed"), followers(&cluster, "rm/admin.toml"));
    let command = doomed[3].stdout().trim().parse().unwrap();
    cluster.heddle(["token", "revoke", "t1"]).ok();
    for run in doomed.into_iter().chain([waiter]) {
        run.finish().fails(1, REVOKED);
    }
    until("the session's command to end", || !is_alive(command));
    until("the log to go on", || spared[2].stdout().contains("Revoke"));
    assert!(is_alive(task) && !spared.iter_mut().any(Run::has_ended));
}

#[test]
fn open_calls_end_when_their_token_expires() {
    let cluster = Cluster::start(0);
    // On a loaded machine a token can expire before it is first used.
    let mut lives = ["1s", "4s", "20s"].into_iter();
    loop {
        cluster.add_user("brief", "admin", &["--expires", lives.next().unwrap()]);
        let ended = run_as(&cluster, "brief", &["audit", "--follow"]).fails(1, &["this token has expired"]);
        if !ended.stdout.is_empty() {
            break;
        }
    }
    assert!(ids(&cluster, "rm/admin.toml").is_empty());
}

#[tokio::test]
async fn a_request_that_was_begun_before_a_revocation_cannot_be_finished_after_it() {
    let cluster = Cluster::start(0);
    cluster.add_user("doomed", "bob", &["--role", "admin"]);
    cluster.add_user("ada", "ada", &[]);
    let doomed = credentials(&cluster, "doomed");
    let channel = Bearer::new(&doomed.token).unwrap().on(doomed.endpoint().unwrap().connect().await.unwrap());
    let ((chunks, content), (requests, request)) = (mpsc::channel(1), mpsc::channel(1));
    let mut packages = PackagesClient::new(channel.clone());
    let upload = tokio::spawn(async move { packages.upload(ReceiverStream::new(content)).await });
    let mut grpc = tonic::client::Grpc::new(channel.clone());
    let revenge = tokio::spawn(async move {
        let (path, codec) = ("/heddle.v1.Cluster/Revoke", tonic_prost::ProstCodec::<_, ()>::default());
        grpc.ready().await.unwrap();
        grpc.client_streaming(Request::new(ReceiverStream::new(request)), path.parse().unwrap(), codec).await
    });
    for _ in 0..3 {
        chunks.send(PackageChunk { data: "half".into() }).await.unwrap();
    }
    // It follows the others on their connection.
    let own = RevokeRequest { tokens: vec![1], ..RevokeRequest::default() };
    ClusterClient::new(channel).revoke(own).await.unwrap();
    let _ = requests.send(RevokeRequest { tokens: vec![2], ..RevokeRequest::default() }).await;
    drop((chunks, requests));
    assert_eq!(upload.await.unwrap().unwrap_err().code(), Code::Unauthenticated);
    assert_eq!(revenge.await.unwrap().unwrap_err().code(), Code::Unauthenticated);
    run_as(&cluster, "ada", &["list"]).ok();
}

#[test]
fn a_revoked_node_stops_and_its_stateful_task_never_runs_twice() {
    let mut cluster = Cluster::with_flags(1, &["--node-timeout", "3s"], &[]);
    cluster.submit_writers("db", "stateful = true\naffinity_wait = '0s'\ncpus = 0.1");
    let task = cluster.stint("db", 0, 0);
    cluster.add_node("n2", &[]);
    fs::copy(cluster.path("rm/join.toml"), cluster.path("leaked")).unwrap();
    let revoked = cluster.heddle(["token", "revoke", "--node", "n1"]);
    assert!(revoked.stderr.contains("can still join"), "{}", revoked.stderr);
    until("the node manager to exit", || !is_alive(cluster.daemon("n1").pid()));
    cluster.stop_daemon("n1", Signal::SIGKILL).fails(1, &["this node has been revoked"]);
    assert_eq!(cluster.stint_after(&task).node, "n2");
    assert!(!is_alive(task.pid));
    cluster.assert_orderly("db");

    cluster.restart_daemon("rm", Signal::SIGKILL);
    let refusal_of = |cluster: &mut Cluster, node| Outcome::of(cluster.daemon_command(node));
    refusal_of(&mut cluster, "n1").fails(1, &["this node has been revoked"]);
    cluster.heddle(["token", "revoke", "--join-file"]).ok();
    cluster.define_node("n3", &["--join", "leaked"]);
    refusal_of(&mut cluster, "n3").fails(1, &["this join file has been revoked"]);
    cluster.add_node("n4", &[]);
    assert_eq!([&cluster.node("n1")["state"], &cluster.node("n2")["state"]], ["lost", "running"]);
}

#[test]
fn every_manager_writes_new_files_and_the_next_leader_refuses_the_old() {
    if !with_etcd() {
        return;
    }
    let mut cluster = Cluster::replicated(2, 1);
    let (leader, files) =
        (cluster.leader(), ["rm/admin.toml", "rm/join.toml", "rm2/admin.toml", "rm2/join.toml"]);
    let tokens = |cluster: &Cluster| files.map(|file| credentials(cluster, file).token);
    let old = tokens(&cluster);
    fs::copy(cluster.admin(), cluster.path("leaked")).unwrap();
    cluster.add_user("ada", "ada", &[]);
    run_as(&cluster, "leaked", &["token", "revoke", "t1", "--user", "admin", "--join-file"]).ok();
    until("new files", || tokens(&cluster).iter().all(|token| !old.contains(token)));
    cluster.stop_daemon(&leader, Signal::SIGKILL);
    // The node follows the change of leader, though it began with the old join file.
    assert_eq!(cluster.heddle(["run", "echo", "unharmed"]).ok(), "unharmed");
    for file in ["leaked", "ada"] {
        run_as(&cluster, file, &["list"]).fails(1, REVOKED);
    }
    assert!(cluster.heddle(["audit"]).ok().contains("join.toml, user admin, t1"));
}

#[test]
fn the_cluster_of_heddle_up_stays_the_default_after_its_admin_file_is_revoked() {
    let home = integration_tests::scratch();
    let heddle = |arguments: &[&str]| {
        let mut command = std::process::Command::new(integration_tests::programs("debug").join("heddle"));
        Outcome::of(command.env_clear().env("HOME", home.path()).current_dir(&home).args(arguments))
    };
    let _cluster = Up::new(|| heddle(&["up"]), || heddle(&["down"]));
    fs::copy(home.path().join(".config/heddle/config.toml"), home.path().join("leaked")).unwrap();
    heddle(&["token", "revoke", "--user", "admin"]).ok();
    heddle(&["--config", "leaked", "list"]).fails(1, REVOKED);
    heddle(&["list"]).ok();
    heddle(&["--config", ".local/share/heddle/admin.toml", "list"]).ok();
}

#[test]
fn a_restore_keeps_later_tokens_good_and_revives_none_that_the_folder_knows_to_be_revoked() {
    let mut cluster = Cluster::start(0);
    cluster.add_user("early", "ada", &[]);
    cluster.heddle(["backup", "backup"]).ok();
    ["bob", "cyd"].into_iter().for_each(|user| cluster.add_user(user, user, &[]));
    cluster.heddle(["token", "revoke", "t1"]).ok();
    cluster.stop_daemon("rm", Signal::SIGKILL);
    fs::remove_dir_all(cluster.path("rm/store")).unwrap();
    restore_into(&cluster, "rm", "backup").ok();
    cluster.start_daemon("rm");
    run_as(&cluster, "early", &["list"]).fails(1, REVOKED);
    assert!(ids(&cluster, "rm/admin.toml").is_empty());

    cluster.add_user("new", "bob", &[]);
    for (file, what) in [("bob", &["t2"][..]), ("cyd", &["--user", "cyd"])] {
        run_as(&cluster, file, &["list"]).ok();
        cluster.heddle([&["token", "revoke"], what].concat()).ok();
        run_as(&cluster, file, &["list"]).fails(1, REVOKED);
    }
    run_as(&cluster, "new", &["list"]).ok();
}
