//! A test for each page, which runs all its commands.

use std::fs;

use integration_tests::{
    Cluster, Etcd, blocks_in, host_has, own_address, own_host, programs, scratch, until, with_etcd,
};
use nix::sys::signal::Signal;

use super::reader::Reader;
use crate::shared_files::seaweed::Seaweed;

fn nothing_yet() -> Cluster {
    Cluster::without_daemons(programs("debug"))
}

fn has(names: &[&str]) -> bool {
    names.iter().all(|name| host_has(name, fs::exists(format!("/usr/bin/{name}")).unwrap()))
}

#[track_caller]
fn assert_has(output: &str, words: &[&str]) {
    words.iter().for_each(|word| assert!(output.contains(word), "`{word}` is not in: {output}"));
}

#[test]
fn backups() {
    let swaps = [("/backups/heddle", "saved"), ("FILE", "saved")];
    let mut reader = Reader::of("docs/backups.md", Cluster::start(0), &swaps);
    reader.cluster.submit("kept", "command = 'true'");
    let block = reader.take("heddle backup");
    let (back_up, restore) = block.split_once("\n\n").unwrap();
    reader.run(back_up);
    reader.cluster.stop_daemon("rm", Signal::SIGKILL);
    fs::remove_dir_all(reader.cluster.path("rm")).unwrap();
    reader.start("rm", restore, &[]);
    assert_eq!(reader.cluster.status("kept")["state"], "pending");

    let sums = reader.follow("sha256sum");
    assert_eq!(sums.split_whitespace().next(), sums.lines().last());
}

#[test]
fn cluster() {
    let mut reader = Reader::of("docs/cluster.md", nothing_yet(), &[]);
    let block = reader.take("heddle-rm");
    let [manager, node, client] = Vec::from_iter(block.split("\n\n"))[..] else { panic!("{block}") };
    reader.start("rm", manager, &[]);
    reader.run("cp rm/join.toml rm/admin.toml .");
    reader.start("n1", node, &[]);
    assert_eq!(reader.run(client), reader.run("hostname"));
}

#[test]
fn commands() {
    if !has(&["script"]) {
        return;
    }
    let cluster = Cluster::with_flags(3, &[], &["--gpus", "1"]);
    let mut reader = Reader::of("docs/commands.md", cluster, &[("j7 j8", "j1 j2"), ("$PASSWORD", "sesame")]);
    reader.pretend("bin/make bin/psql bin/ssh simulate");
    reader.run(
        "mkdir -m 777 conf; echo level > conf/log.toml; echo rows > dump.sql; echo key > key.pem
        touch conf/a conf/b; ls conf/? > files.txt; echo n2 > retired.txt
        echo 'echo gpu $CUDA_VISIBLE_DEVICES; exit' > .bashrc",
    );
    assert_has(&reader.follow("make test"), &["make test", "simulate --seed 7"]);
    assert!(reader.cluster.path("conf/b.gz").exists());

    reader.run(
        "for name in web db; do
            heddle run --detach --name $name --tasks $([ $name = web ] && echo 3 || echo 1) -- sleep 999
        done",
    );
    ["web", "db"].into_iter().for_each(|job| drop(reader.cluster.pids(job)));
    let on_terminal = reader.take("heddle exec");
    reader.cluster.write("typed", on_terminal);
    assert_has(&reader.run("script -qec 'bash -e typed' /dev/null"), &["level", "rows", "gpu 0"]);
    reader.run("heddle kill web; heddle kill db");

    reader.follow("secret set");
    assert_has(&reader.run("heddle secret list"), &["tls-key", "kafka"]);
    reader.follow("hosts apply");
    assert_eq!(reader.cluster.node("n2")["state"], "decommissioned");
    assert_has(&reader.follow("heddle drain"), &["ssh n3 reboot"]);

    reader.cluster.stop_daemon("n3", Signal::SIGKILL);
    reader.cluster.until_node_is("n3", "lost");
    assert_has(&reader.follow("heddle purge"), &["purged 2 jobs", "n3 forgotten"]);
}

#[test]
fn drains() {
    let mut reader = Reader::of("docs/drains.md", Cluster::start(3), &[]);
    reader.pretend("bin/ssh");
    assert_has(&reader.follow("heddle drain"), &["ssh n3 reboot"]);
    let states = ["n1", "n2", "n3"].map(|node| reader.cluster.node(node)["state"].take());
    assert_eq!(states, ["decommissioned", "decommissioned", "running"]);
}

#[test]
fn high_availability() {
    if !with_etcd() {
        return;
    }
    let (host, cluster) = (own_host(), nothing_yet());
    let identity = rcgen::generate_simple_self_signed([host.clone()]).unwrap();
    let [certificate, key] =
        [("etcd-ca.pem", identity.cert.pem()), ("key.pem", identity.signing_key.serialize_pem())]
            .map(|(name, pem)| cluster.write(name, pem).display().to_string());
    let etcd = Etcd::start_on(&host, 1, &["--cert-file", &certificate, "--key-file", &key]);
    let members = [("https://e1:2379,https://e2:2379,https://e3:2379", &*etcd.urls())];
    let mut reader = Reader::of("docs/high-availability.md", cluster, &members);
    let block = reader.take("heddle-rm");
    let (manager, client) = block.split_once('\n').unwrap();
    reader.start("rm", manager, &[]);
    reader.cluster.leader();
    assert_has(&reader.run(client), &["lead"]);
}

#[test]
fn http_api() {
    if !has(&["curl", "jq", "certutil"]) {
        return;
    }
    let mut reader = Reader::of("docs/http-api.md", nothing_yet(), &[("127.0.0.1:7480", &own_address())]);
    let first = reader.take("heddle-rm");
    let (manager, calls) = first.split_once('\n').unwrap();
    reader.start("rm", manager, &[]);
    reader.cluster.add_node("n1", &[]);
    let calls = [calls, &reader.take("uploads"), &reader.take("limit=1")].concat();
    assert_has(&reader.run(&calls), &["\"succeeded\"", " hello\n", "shipped", "start=j1>; rel=\"next\""]);

    // Only an address that is not loopback gets HTTPS. It is called on loopback.
    reader.cluster.stop_daemon("rm", Signal::SIGTERM);
    reader.start("rm", "heddle-rm --data-dir rm --http 0.0.0.0:0", &[]);
    let port = reader.cluster.http().url.rsplit(':').next().unwrap().to_owned();
    let trust = reader.take("certutil").replace("7480", &port);
    assert_eq!(reader.run(&format!("mkdir -p .pki/nssdb\n{trust}")), "ok");
}

#[test]
fn queues() {
    let mut reader = Reader::of("docs/queues.md", Cluster::start(1), &[]);
    reader.pretend("bin/python");
    reader.cluster.write("queues.toml", &blocks_in("docs/queues.md", "toml")[0]);
    assert_has(&reader.follow("queues apply"), &["speech", "python train.py"]);
}

#[test]
fn scheduling() {
    let mut reader = Reader::of("docs/scheduling.md", Cluster::with_flags(1, &[], &["--gpus", "1"]), &[]);
    reader.cluster.submit("hog", "command = 'sleep 999'\ngpus = 1");
    reader.cluster.pids("hog");
    reader.cluster.submit("train", "command = 'true'\ngpus = 1");
    let why = reader.take("heddle why");
    until("it to say what is short", || reader.run(&why).contains("GPU"));
}

#[test]
fn services() {
    if !has(&["redis-server"]) {
        return;
    }
    // The task starts on the roomier node.
    let mut cluster = Cluster::with_flags(1, &[], &["--cpus", "64", "--memory", "64GiB"]);
    cluster.add_node("n2", &[]);
    let mut reader = Reader::of("docs/services.md", cluster, &[]);
    reader.cluster.write("store.toml", &blocks_in("docs/services.md", "toml")[0]);
    assert_has(&reader.follow("heddle apply"), &["n1", "n2"]);
    assert_eq!(reader.cluster.status("store")["tasks"][0]["node"], "n2");
}

#[test]
fn shared_files() {
    let Some(s3) = with_etcd().then(Seaweed::start).flatten() else { return };
    let (etcd, folder) = (Etcd::start(1, &[]), scratch());
    let swaps = [
        ("--etcd …", &*format!("--etcd {}", etcd.urls())),
        ("/mnt/heddle", folder.path().to_str().unwrap()),
        ("acme-heddle", "files"),
        // They are given their values below.
        ("=…", ""),
    ];
    let mut reader = Reader::of("docs/shared-files.md", nothing_yet(), &swaps);
    let in_folder = reader.take("--shared /");
    reader.start("rm", &in_folder, &[]);
    let ship = "heddle run --detach --file rm/join.toml -- true";
    reader.run(ship);
    assert!(folder.path().join("packages").exists());

    reader.cluster.stop_daemon("rm", Signal::SIGTERM);
    fs::remove_dir_all(reader.cluster.path("rm")).unwrap();
    let in_s3 = reader.take("s3://");
    reader.start("rm", &in_s3, &s3.variables(&[("HEDDLE_ETCD_PREFIX", "/another/")]));
    reader.run(ship);
    assert!(!s3.keys("production/packages/").is_empty());
}

#[test]
fn storage() {
    let mut reader = Reader::of("docs/storage.md", Cluster::start(1), &[]);
    reader.cluster.submit("kept", "command = 'sleep 999'");
    let before = reader.cluster.pids("kept");
    reader.cluster.stop_daemon("n1", Signal::SIGKILL);
    reader.follow("mv ");
    reader.cluster.start_daemon("n1");
    assert_eq!(reader.cluster.pids("kept"), before);
}

#[test]
fn users() {
    let mut reader = Reader::of("docs/users.md", Cluster::start(1), &[("t17", "t1"), ("n3", "n1")]);
    assert_has(&reader.follow("token create"), &["laptop", "grafana"]);
    reader.cluster.heddle(["--config", "ada.toml", "whoami"]).fails(1, &["revoked"]);
    let old = reader.cluster.lines("rm/join.toml");
    reader.follow("--join-file");
    until("a new join file", || reader.cluster.lines("rm/join.toml") != old);
}
