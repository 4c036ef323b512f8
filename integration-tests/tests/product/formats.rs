//! Whatever an earlier release stored opens, whole. `samples/README.md` says how the samples are made.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{BufRead, BufReader, Read},
    path::PathBuf,
    process::Command,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::read::GzDecoder;
use heddle_protocol::{Clock, credentials::Credentials};
use heddle_store::{Batch, Store};
use integration_tests::{Cluster, Etcd, repository, until, with_etcd};
use nix::{sys::signal::Signal, unistd::Uid};
use prost::Message;
use serde_json::{Value, json};

use crate::backups::restore_into;

/// The formats of which only the records were kept, with jobs that they have.
const RECORDS: [(&str, &str, &[&str]); 2] = [
    ("heddle-rm 1", "format_1.hex", &["sweep", "web"]),
    ("heddle-rm 2", "format_2.hex", &["agent", "db", "long", "slow", "sweep", "web"]),
];

fn samples() -> Vec<PathBuf> {
    let files = fs::read_dir(repository().join("integration-tests/samples")).unwrap();
    files
        .map(|file| file.unwrap().path())
        .filter(|path| path.extension().is_some_and(|it| it == "gz"))
        .collect()
}

/// A cluster whose resource manager is stopped, and has no data folder.
fn blank_cluster() -> Cluster {
    let mut cluster = Cluster::with_flags(0, &["--restart-grace", "0s"], &[]);
    cluster.stop_daemon("rm", Signal::SIGKILL);
    fs::rename(cluster.path("rm"), cluster.path("first")).unwrap();
    cluster
}

/// As if it had just been made, since logs are kept for only so long.
fn unpack(sample: &PathBuf) -> Cluster {
    let cluster = blank_cluster();
    let mut archive = tar::Archive::new(GzDecoder::new(File::open(sample).unwrap()));
    archive.set_preserve_mtime(false);
    archive.set_preserve_permissions(true);
    archive.set_preserve_ownerships(Uid::effective().is_root());
    archive.unpack(cluster.path("")).unwrap();
    for pack in fs::read_dir(cluster.path("rm/log-archive")).unwrap() {
        let (path, now) = (pack.unwrap().path(), Clock::wall().0.encode_to_vec());
        let mut bytes = fs::read(&path).unwrap();
        // In its contents, the time follows the node's name.
        let at = bytes.windows(3).rposition(|found| found == b"n2\x10").unwrap() + 3;
        bytes[at..at + 8].copy_from_slice(&now[1..]);
        fs::write(path, bytes).unwrap();
    }
    cluster
}

fn each(list: Value, keys: &[&str]) -> Vec<String> {
    let text = |value: &Value| value.as_str().map_or(value.to_string(), str::to_owned);
    let line = |item: &Value| Vec::from_iter(keys.iter().map(|key| text(&item[key]))).join(" ");
    list.as_array().unwrap().iter().map(line).collect()
}

fn assert_has_records(cluster: &Cluster) {
    let list = |command: &[&str], keys| each(cluster.heddle([command, &["--json"]].concat()).json(), keys);
    let mut jobs = list(&["list", "--all"], &["id", "user", "name", "state", "version", "queue", "paused"]);
    if cluster.path("application").exists() {
        assert_eq!(jobs.remove(0), "j8 admin word-count-8 failed 1 default false");
        let application = cluster.status(&cluster.lines("application")[0])["application"].clone();
        assert_eq!(each(json!([application]), &["name", "type"]), ["word count SPARK"]);
    }
    assert_eq!(
        jobs,
        [
            "j7 admin yearly pending 1 default true",
            "j6 admin later pending 1 default false",
            "j5 admin half running 1 default false",
            "j4 admin db running 1 default false",
            "j3 admin web running 2 default false",
            "j2 ada sweep failed 1 research false",
            "j1 admin early succeeded 1 default false",
        ]
    );
    let sweep = cluster.status("j2");
    assert_eq!(
        each(sweep["tasks"].clone(), &["state", "exit_code"]),
        ["succeeded 0", "succeeded 0", "failed 3"]
    );
    assert_eq!(cluster.status("half")["counts"]["succeeded"], 1);
    assert!(cluster.status("later")["diagnostics"].as_str().unwrap().contains("waits for `half`"));
    assert_eq!(cluster.status("yearly")["schedule"]["cron"], "0 0 1 1 *");
    let db = cluster.status("db");
    assert_eq!(each(db["actions"].clone(), &["kind", "state"]), ["restart succeeded"]);
    assert_eq!(db["tasks"][0]["state_node"], "n1");
    assert!(list(&["events", "web"], &["kind"]).contains(&"rollout_complete".into()));

    assert_eq!(list(&["nodes"], &["name", "state"]), ["n1 running", "n2 decommissioned"]);
    assert_eq!(cluster.node("n1")["labels"], json!({"disk": "ssd"}));
    assert!(cluster.heddle(["hosts"]).ok().contains("retired"));
    assert!(cluster.heddle(["queues"]).ok().contains("research"));
    assert_eq!(cluster.heddle(["secret", "list"]).ok(), "key");

    // Her token is still good, and her submit is still known by its key.
    point_at(cluster, "ada");
    cluster.write("again.toml", "name = 'again'\ncommand = 'true'");
    assert_eq!(cluster.heddle(["--config", "ada", "submit", "again.toml", "--key", "sweep-key"]).ok(), "j2");

    if cluster.path("bob.toml").exists() {
        assert_eq!(
            list(&["token", "list"], &["id", "user", "role", "note"]),
            ["t1 ada user ", "t2 bob read-only dashboards"]
        );
        assert!(list(&["audit"], &["user", "action", "detail"]).contains(&"admin Revoke t3".into()));
        ["bob", "cyd"].into_iter().for_each(|user| point_at(cluster, user));
        assert_eq!(cluster.heddle(["--config", "bob", "status", "j3", "--json"]).json()["may_view"], true);
        cluster.heddle(["--config", "cyd", "list"]).fails(1, &["has been revoked"]);
    }
    // Even one from before tokens had ids can be ended.
    cluster.heddle(["token", "revoke", "--user", "ada"]).ok();
    cluster.heddle(["--config", "ada", "list"]).fails(1, &["has been revoked"]);
}

/// Copies a user's credentials from the sample, with the address that the cluster has now.
fn point_at(cluster: &Cluster, user: &str) {
    let address = Credentials::load(&cluster.admin()).unwrap().address;
    let sampled = Credentials::load(&cluster.path(format!("{user}.toml"))).unwrap();
    cluster.write(user, Credentials { address, ..sampled }.to_toml());
}

/// To the node, its folder has been moved and its machine rebooted.
fn assert_work_goes_on(cluster: &mut Cluster) {
    // Two tests may run this node at once, and would share its cgroups.
    cluster.add_node("n1", &["--state-dir", "n1", "--watch-limits", "--only-copy"]);
    let until_logged = |job, words: &str| {
        until(words, || cluster.heddle(["logs", job, "--task", "0"]).stdout.ends_with(words.as_bytes()))
    };
    assert_eq!(cluster.heddle(["logs", "j2", "--task", "2", "--stderr"]).ok(), "err 2");
    until_logged("db", "3 runs\n");
    cluster.pids("web");
    cluster.heddle(["rollback", "web", "--wait"]).ok();
    until_logged("web", "version 1 shipped hush\n");
    cluster.status_when("half", |status| status["tasks"][1]["pid"].is_number());
    assert_eq!(cluster.status("half")["tasks"][0]["state"], "succeeded");
    assert!(cluster.lines("n1/audit.log").iter().any(|line| line.contains("j2")));
}

#[test]
fn each_pair_of_data_folders_opens_with_all_that_it_had() {
    for sample in samples() {
        let mut cluster = unpack(&sample);
        cluster.start_daemon("rm");
        assert_has_records(&cluster);
        assert_eq!(cluster.heddle(["logs", "early", "--task", "0"]).ok(), "archived");
        assert_work_goes_on(&mut cluster);
    }
}

#[test]
fn each_backup_is_restored_with_all_that_it_had() {
    for mut cluster in samples().iter().map(unpack).filter(|cluster| cluster.path("backup").exists()) {
        fs::remove_dir_all(cluster.path("rm")).unwrap();
        restore_into(&cluster, "rm", "backup").ok();
        cluster.start_daemon("rm");
        assert_has_records(&cluster);
        assert_work_goes_on(&mut cluster);
    }
}

#[test]
fn each_store_in_etcd_opens_with_all_that_it_had() {
    let mut clusters =
        samples().into_iter().map(|it| unpack(&it)).filter(|it| it.path("etcd.json").exists()).peekable();
    assert!(clusters.peek().is_some());
    for mut cluster in clusters.filter(|_| with_etcd()) {
        let etcd = Etcd::start(1, &[]);
        let dump: Value = serde_json::from_slice(&fs::read(cluster.path("etcd.json")).unwrap()).unwrap();
        for pair in dump["kvs"].as_array().unwrap() {
            let [key, value] =
                ["key", "value"].map(|part| BASE64_STANDARD.decode(pair[part].as_str().unwrap()).unwrap());
            let mut put = Command::new("etcdctl");
            put.args(["--endpoints", &etcd.urls(), "put", str::from_utf8(&key).unwrap()]);
            assert!(
                put.stdin(File::open(cluster.write("value", value)).unwrap())
                    .output()
                    .unwrap()
                    .status
                    .success()
            );
        }
        fs::remove_dir_all(cluster.path("rm")).unwrap();
        cluster.daemon_command("rm").args(["--etcd", &etcd.urls()]);
        cluster.start_daemon("rm");
        assert_has_records(&cluster);
        assert_work_goes_on(&mut cluster);
    }
}

#[tokio::test]
async fn the_records_of_the_first_releases_open_from_a_store() {
    for (format, file, jobs) in RECORDS {
        let mut cluster = blank_cluster();
        // They were kept without keys, so they are given those of a new cluster.
        let current = first_line(File::open(cluster.path("first/store/marker")).unwrap()).leak();
        let (_first, founded) = Store::open(&cluster.path("first/store"), current).unwrap();
        let mut batch = Batch::default();
        for line in cluster
            .lines(repository().join("crates/resource-manager/src/core/tests").join(file).to_str().unwrap())
        {
            let (key, value) = line.split_once('=').unwrap();
            batch.put(hex::decode(key).unwrap(), hex::decode(value).unwrap());
        }
        batch.put(b"c".into(), founded[&b"c"[..]].clone());
        let (store, _) = Store::open(&cluster.path("rm/store"), format).unwrap();
        store.enqueue(1, batch);
        store.close().await;

        // The second start reads what the first has upgraded.
        for _ in 0..2 {
            cluster.start_daemon("rm");
            let mut names = each(cluster.heddle(["list", "--all", "--json"]).json(), &["name"]);
            names.sort();
            assert_eq!(names, jobs, "{format}");
            assert_eq!(cluster.heddle(["secret", "list"]).ok(), "key");
            cluster.stop_daemon("rm", Signal::SIGKILL);
        }
    }
}

fn first_line(file: impl Read) -> String {
    BufReader::new(file).lines().next().unwrap().unwrap()
}

#[test]
fn every_version_of_every_format_has_a_sample() {
    let mut sampled = BTreeSet::from(RECORDS.map(|(format, ..)| format.to_owned()));
    let files = ["rm/store/marker", "n1/store/marker", "backup"];
    for sample in samples() {
        let mut archive = tar::Archive::new(GzDecoder::new(File::open(&sample).unwrap()));
        for entry in archive.entries().unwrap().map(Result::unwrap) {
            if files.iter().any(|file| *entry.path_bytes() == *file.as_bytes()) {
                sampled.insert(first_line(entry));
            }
        }
        // Its stores have no markers.
        if sample.ends_with("0.3.0.tar.gz") {
            sampled.extend(["heddle-rm 3".into(), "heddle-nm 1".into()]);
        }
    }
    let cluster = Cluster::start(1);
    cluster.heddle(["backup", "backup"]).ok();
    for current in files.map(|file| first_line(File::open(cluster.path(file)).unwrap())) {
        let (kind, latest) = current.split_once(' ').unwrap();
        for format in (1..=latest.parse().unwrap()).map(|version: u32| format!("{kind} {version}")) {
            assert!(
                sampled.contains(&format),
                "`{format}` has no sample: see integration-tests/samples/README.md"
            );
        }
    }
}
