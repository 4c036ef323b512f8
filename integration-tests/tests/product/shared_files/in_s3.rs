//! `--shared s3://…`.

use std::thread;

use super::{
    seaweed::{SECRET, Seaweed},
    *,
};

const PACKAGES: &str = "a team/heddle/packages/admin/";

#[test]
fn packages_and_logs_outlast_the_leader_and_come_back_from_a_backup() {
    let Some(s3) = with_etcd().then(Seaweed::start).flatten() else { return };
    let mut cluster = Cluster::replicated(2, 0);
    restart_with(&mut cluster, &BOTH, &s3.variables(&[]));
    assert_all_outlasts_the_leader(&mut cluster);
    assert_eq!(s3.keys(&format!("{PACKAGES}{}", digest(&cluster, "large"))).len(), 2);

    cluster.heddle(["drain", "n1", "--wait"]).ok();
    ship(&cluster, "saved", LARGE);
    cluster.heddle(["backup", "backup"]).ok();
    let elsewhere = s3.variables(&[("HEDDLE_SHARED", "s3://files/restored")]);
    manager(&cluster, "restored", &["--restore", "backup"], &elsewhere).ok();
    assert_eq!(s3.keys(&format!("restored/packages/admin/{}", digest(&cluster, "saved"))).len(), 2);
}

#[test]
fn an_outage_fails_only_what_needs_the_bucket_and_spends_no_retry() {
    let Some(mut s3) = Seaweed::start() else { return };
    let mut cluster = Cluster::start(0);
    restart_with(&mut cluster, &["rm"], &s3.variables(&[]));
    retire_a_node(&mut cluster);
    ship(&cluster, "early", 1000);
    s3.kill();
    lose_files(&mut cluster, "rm");
    cluster.start_daemon("rm");

    let unreachable = ["cannot reach s3://files/a team/heddle", "refused"];
    try_to_ship(&cluster, "late", 1000).fails(1, &unreachable);
    cluster.heddle(["backup", "backup"]).fails(1, &unreachable);
    old_log(&cluster).fails(1, &unreachable);
    cluster.add_node("n1", &[]);
    assert_eq!(cluster.heddle(["run", "echo", "plain"]).ok(), "plain");
    until("the node to ask", || cluster.daemon("rm").stderr().contains("a node is waiting for a package"));

    s3.resume();
    assert_runs(&cluster, "early");
    assert_eq!(old_log(&cluster).ok(), "kept");
    let log = cluster.daemon("rm").stderr();
    assert!(!log.contains(SECRET) && !log.contains("X-Amz"), "{log}");
}

#[test]
fn a_bucket_that_cannot_be_used_is_refused_at_the_start_and_a_large_one_is_swept() {
    let Some(s3) = Seaweed::start() else { return };
    let mut cluster = Cluster::start(0);
    for (wrong, words) in [
        (
            ("AWS_SECRET_ACCESS_KEY", "another-secret"),
            &["403", "SignatureDoesNotMatch", "hint: check its AWS_"][..],
        ),
        (("AWS_ACCESS_KEY_ID", ""), &["there is no key for S3", "instance roles"]),
        (("AWS_CA_BUNDLE", "absent.pem"), &["cannot read absent.pem", "AWS_CA_BUNDLE"]),
        (("AWS_CA_BUNDLE", ""), &["certificate", "hint: set its AWS_CA_BUNDLE"]),
        (("HEDDLE_SHARED", "s3://absent"), &["s3://absent", "NoSuchBucket", "create the bucket"]),
    ] {
        let said = manager(&cluster, "other", &[], &s3.variables(&[wrong])).fails(1, words).stderr;
        assert!(!said.contains("secret") && !said.contains("X-Amz"), "{said}");
    }

    // More than a page of what is not ours comes first.
    let put = |number: usize| assert!(s3.put(&format!("a team/heddle/packages/a/{number}"), ""));
    thread::scope(|scope| {
        (0..8).for_each(|first| _ = scope.spawn(move || (first..1001).step_by(8).for_each(put)));
    });
    let abandoned = format!("{PACKAGES}{}.1.0-4-of-9", sha256(b"abandoned"));
    assert!(s3.put(&abandoned, "aban"));
    restart_with(&mut cluster, &["rm"], &s3.variables(&[]));
    until("the sweep", || s3.keys(&abandoned).is_empty());
    assert_eq!(s3.keys("a team/heddle/packages/a/").len(), 1000);
    manager(&cluster, "other", &[], &s3.variables(&[])).fails(1, &["holds the files of cluster"]);
}
