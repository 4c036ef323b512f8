//! `heddle yarn-config`. The tests in `frameworks` run real clients with what it writes.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use integration_tests::{Cluster, Outcome, as_root};
use nix::unistd::{Uid, User};
use serde_json::json;

fn account() -> String {
    User::from_uid(Uid::effective()).unwrap().unwrap().name
}

/// One whose admin's tasks run as we do.
fn cluster(nodes: usize) -> Cluster {
    let account = &account();
    Cluster::with_flags(
        nodes,
        &["--yarn", "127.0.0.1:0", "--admin-account", account],
        &["--allow-account", account],
    )
}

fn configure(cluster: &Cluster, flags: &[&str]) -> Outcome {
    cluster.heddle([&["yarn-config", "conf", "--staging-dir", "staging"], flags].concat())
}

#[track_caller]
fn assert_no_litter(cluster: &Cluster, jobs: usize) {
    assert_eq!(cluster.heddle(["list", "--all", "--json"]).json().as_array().unwrap().len(), jobs);
    assert_eq!(fs::read_dir(cluster.path("staging").join(account())).unwrap().count(), 0);
}

#[test]
fn a_shell_takes_the_exports_whatever_the_folder_is_called() {
    let cluster = cluster(2);
    let name = "it's a $(folder)";
    let mut heddle = cluster.command("heddle");
    heddle.args(["yarn-config", name, "--staging-dir", "staging"]);
    heddle.env("SPARK_SUBMIT_OPTS", "-Dspark.yarn.stagingDir=old -Dmine=\"a  b\"");
    let written = Outcome::of(&mut heddle).fails(0, &["token for admin that expires in 30d"]);
    assert!(!written.stderr.contains("warning"), "{}", written.stderr);
    let exports = written.ok();
    assert!(exports.lines().all(|line| line.starts_with("export ")), "{exports}");
    let show =
        format!("{exports}\nprintenv HADOOP_CONF_DIR HADOOP_TOKEN_FILE_LOCATION SPARK_SUBMIT_OPTS JVM_ARGS");
    let values = Outcome::of(Command::new("sh").args(["-c", &show])).ok();

    let (folder, staging) = (cluster.path(name), cluster.path("staging"));
    let token = folder.join("private/token");
    let expected = [
        folder.display().to_string(),
        token.display().to_string(),
        format!("-Dmine=\"a  b\" -Dspark.yarn.stagingDir=file://{}", staging.display()),
        format!("-Duser.home={}", staging.join(account()).display()),
    ];
    assert_eq!(Vec::from_iter(values.lines()), expected);
    let modes =
        [&token, &folder.join("private")].map(|path| fs::metadata(path).unwrap().permissions().mode());
    assert_eq!(modes.map(|mode| mode & 0o777), [0o600, 0o700]);
    assert_no_litter(&cluster, 0);
}

#[test]
fn it_replaces_only_what_it_wrote() {
    let cluster = cluster(1);
    configure(&cluster, &[]).ok();
    let [token, core_site] = ["conf/private/token", "conf/core-site.xml"].map(|name| cluster.path(name));
    let first = fs::read(&token).unwrap();
    fs::write(&core_site, "hdfs://old").unwrap();
    configure(&cluster, &["--expires", "never"]).fails(0, &["never expires", "core-site.xml names hdfs://"]);
    assert_ne!(fs::read(&token).unwrap(), first);
    assert_eq!(cluster.lines("conf/core-site.xml"), ["hdfs://old"]);

    cluster.write("conf/yarn-site.xml", "mine");
    assert!(
        configure(&cluster, &[]).fails(1, &["yarn-site.xml was not written by", "hint:"]).stdout.is_empty()
    );
    assert_eq!(cluster.lines("conf/yarn-site.xml"), ["mine"]);
}

#[test]
fn a_token_does_not_outlast_its_parent_and_one_who_only_reads_needs_no_check() {
    let cluster = cluster(1);
    let credentials =
        cluster.heddle(["token", "create", "--user", "eve", "--role", "read-only", "--expires", "2h"]);
    cluster.write("eve.toml", credentials.bytes());
    configure(&cluster, &["--config", "eve.toml", "--expires", "never"])
        .fails(0, &["for eve that expires in 119m"]);
}

#[test]
fn what_cannot_work_is_refused() {
    configure(&Cluster::start(0), &[]).fails(1, &["YARN front is off", "--yarn HOST:PORT"]);
    let cluster = cluster(2);
    cluster.write("file", "");
    for (staging, words) in [
        ("hdfs://name/staging", "hdfs://"),
        ("two words", "only letters"),
        ("file/staging", "cannot write in the staging folder"),
        // Each process sees a different folder there.
        ("/proc/self/cwd/staging", "on n1, n2: your tasks cannot read what is written here"),
    ] {
        let refused =
            cluster.heddle(["yarn-config", "conf", "--staging-dir", staging]).fails(1, &[words, "hint:"]);
        assert!(refused.stdout.is_empty() && !cluster.path("conf").exists());
    }
    assert_no_litter(&cluster, 0);
}

#[test]
fn a_user_without_the_right_account_is_told_how_to_get_it() {
    if !as_root() {
        return;
    }
    let cluster = cluster(2);
    let try_as = |user: &str, flags: &[&str]| {
        cluster.write(user, cluster.heddle([&["token", "create", "--user", user], flags].concat()).bytes());
        configure(&cluster, &["--config", user])
    };
    let fix = "heddle token create --user ada --account root";
    try_as("ada", &[])
        .fails(1, &["on n1, n2: your tasks run as uid 2000000001, which has no account name", fix]);
    let other = try_as("bob", &["--account", "nobody"]).fails(1, &["uid 65534, and cannot read the private"]);
    assert!(!other.stderr.contains("no account name"), "{}", other.stderr);
    try_as("cyd", &["--account", "no-such-account"]).fails(1, &["cannot start", "no-such-account"]);
    assert_no_litter(&cluster, 0);
    configure(&cluster, &["--config", "ada", "--no-check"]).ok();
}

#[test]
fn a_full_node_is_not_waited_for_and_loses_no_work() {
    let cluster = cluster(2);
    cluster.submit("hog", "command = 'sleep 999'\ncpus = 4\nnodes = ['n2']");
    let before = cluster.pids("hog");
    configure(&cluster, &[]).fails(0, &["warning: on n2: the check did not run"]);
    assert_eq!(cluster.status("hog")["tasks"][0]["pid"], json!(before[0]));
    assert_no_litter(&cluster, 1);
}
