//! The audit log.

use heddle_client::{AuditOptions, Client, JobId};
use heddle_protocol::{
    transport::Bearer,
    wire::{PutSecretRequest, cluster_client::ClusterClient},
};
use integration_tests::{Cluster, eventually, until};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::{credentials, run_as};

fn entries(cluster: &Cluster, flags: &[&str]) -> Vec<Value> {
    cluster.heddle([&["audit", "--json"], flags].concat()).json().as_array().unwrap().clone()
}

fn summaries(cluster: &Cluster, flags: &[&str]) -> Vec<String> {
    let summary = |entry: Value| {
        let keys = ["user", "token", "action", "job", "detail", "outcome"];
        Vec::from_iter(keys.iter().filter_map(|key| entry[key].as_str()).filter(|it| !it.is_empty()))
            .join(" ")
    };
    entries(cluster, flags).into_iter().map(summary).collect()
}

#[test]
fn changes_and_refusals_are_recorded_with_no_secret_and_survive_a_crash() {
    let mut cluster = Cluster::start(1);
    cluster.add_user("ada", "ada", &[]);
    crate::piped(&cluster, &["secret", "set", "key"], b"hunter2").ok();
    cluster.submit("web", "kind = 'service'\nenv.A = 'hunter2'\ncommand = ['sleep', '999']");
    cluster.pids("web");
    cluster.heddle(["exec", "web", "--", "echo", "hunter2"]).ok();
    cluster.heddle(["backup", "backup"]).ok();
    cluster.heddle(["apply", "web.toml", "--dry-run"]).ok();
    for (number, command) in
        [&["kill", "j1"][..], &["logs", "j1"], &["undrain", "n1"]].into_iter().enumerate()
    {
        run_as(&cluster, "ada", command).fails(1, &[]);
        until("the refusal to be recorded", || entries(&cluster, &["--user", "ada"]).len() > number);
    }
    cluster.heddle(["rollback", "web"]).fails(1, &["no earlier version"]);
    until("the failure to be recorded", || cluster.heddle(["audit"]).ok().contains("Rollback"));
    cluster.heddle(["scale", "web", "2"]).ok();
    let log = cluster.stop_daemon("rm", Signal::SIGKILL).stderr;
    cluster.start_daemon("rm");

    let join = format!("(join file) Join n1 at {} done", cluster.node("n1")["address"].as_str().unwrap());
    assert_eq!(
        summaries(&cluster, &[]),
        [
            &join,
            "admin CreateToken t1 for ada, as user done",
            "admin PutSecret set key done",
            "admin Submit j1 web done",
            "admin OpenSession j1 exec in task 0 done",
            "admin Backup done",
            "ada t1 KillJob j1 refused",
            "ada t1 ReadLogs refused",
            "ada t1 Undrain refused",
            "admin Rollback j1 from version 1 failed",
            "admin Scale j1 role 0 to 2 done",
        ]
    );
    let entry = &entries(&cluster, &["--user", "ada"])[0];
    let expected = json!({
        "sequence": entry["sequence"].as_u64().unwrap(), "at": entry["at"].as_str().unwrap(), "user": "ada", "token": "t1",
        "peer": "127.0.0.1", "via": null, "action": "KillJob", "job": "j1", "detail": "", "outcome": "refused",
        "reason": "job j1 belongs to admin", "omitted": 0,
    });
    assert_eq!(*entry, expected);
    assert!(log.contains("KillJob"), "{log}");
    for text in [log, cluster.heddle(["audit", "--json"]).ok()] {
        assert!(!text.contains("hunter2") && !text.contains(&credentials(&cluster, "ada").token), "{text}");
    }
}

#[tokio::test]
async fn a_flood_of_refusals_takes_little_room_and_hides_nobody_elses() {
    let cluster = Cluster::start(0);
    ["ada", "bob"].into_iter().for_each(|user| cluster.add_user(user, user, &["--role", "read-only"]));
    let client = |file| Client::from_file(cluster.path(file));
    let (ada, bob, admin) =
        (client("ada").await.unwrap(), client("bob").await.unwrap(), client("rm/admin.toml"));
    for _ in 0..500 {
        ada.kill(JobId(1)).await.unwrap_err();
    }
    bob.kill(JobId(1)).await.unwrap_err();
    until("bob's refusal", || summaries(&cluster, &["--user", "bob"]) == ["bob t2 KillJob refused"]);
    let (admin, mut options) =
        (admin.await.unwrap(), AuditOptions { user: Some("ada".into()), before: None, limit: 25 });
    let mut sequences = Vec::new();
    loop {
        let page = admin.audit(&options).await.unwrap();
        sequences.extend(page.entries.iter().map(|entry| entry.sequence));
        options.before = page.next;
        if page.next.is_none() {
            break;
        }
    }
    // A minute may have passed.
    assert!((60..=120).contains(&sequences.len()) && sequences.is_sorted_by(|a, b| a > b), "{sequences:?}");
}

#[tokio::test]
async fn only_the_http_server_can_say_whom_a_call_is_for() {
    let cluster = Cluster::with_http(0);
    let admin = credentials(&cluster, "rm/admin.toml");
    let token = Bearer::new(&admin.token).unwrap();
    let claiming = token.clone().relayed([192, 0, 2, 1].into(), &token);
    let mut client = ClusterClient::new(claiming.on(admin.endpoint().unwrap().connect().await.unwrap()));
    client.put_secret(PutSecretRequest { name: "a".into(), value: None }).await.unwrap();
    let addresses = |entry: &Value| json!([entry["peer"], entry["via"]]);
    assert_eq!(addresses(&entries(&cluster, &[])[0]), json!(["127.0.0.1", null]));

    cluster.add_user("ada", "ada", &[]);
    cluster.heddle(["token", "revoke", "t1"]).ok();
    cluster.http().with_token(&credentials(&cluster, "ada").token).get("/metrics").fails(401, &["revoked"]);
    let refusal = eventually("the refusal", || entries(&cluster, &["--user", "ada"]).pop());
    assert_eq!(addresses(&refusal), json!(["127.0.0.1", "127.0.0.1"]));
}
