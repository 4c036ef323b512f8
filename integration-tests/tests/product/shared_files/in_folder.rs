//! `--shared DIR`, and what holds for any shared place.

use super::*;

const SHARED: [(&str, &str); 1] = [("HEDDLE_SHARED", "shared")];
const PACKAGES: &str = "shared/packages/admin";

fn pieces(cluster: &Cluster, job: &str) -> Vec<String> {
    names(cluster, PACKAGES, &digest(cluster, job))
}

#[test]
fn packages_and_logs_outlast_the_leader_and_so_do_those_that_were_in_etcd() {
    if !with_etcd() {
        return;
    }
    let mut cluster = Cluster::replicated(2, 0);
    cluster.write("before", "before");
    let job = "name = 'before'\nfiles = ['before']\nmaster.labels.for = 'it'\ncommand = 'sha256sum before'";
    cluster.write("before.toml", job);
    cluster.heddle(["submit", "before.toml"]).ok();
    assert_eq!(etcd_keys(&mut cluster, "packages/").len(), 1);
    for name in BOTH {
        lose_files(&mut cluster, name);
        cluster.daemon_command(name).envs(SHARED);
    }
    BOTH.iter().for_each(|name| cluster.start_daemon(name));
    until("the package to leave etcd", || etcd_keys(&mut cluster, "packages/").is_empty());

    assert_all_outlasts_the_leader(&mut cluster);
    cluster.add_node("n2", &["--label", "for=it"]);
    assert_runs(&cluster, "before");
}

#[test]
fn a_single_manager_brings_its_files_along_and_then_cannot_do_without_the_place() {
    let mut cluster = Cluster::start(0);
    retire_a_node(&mut cluster);
    ship(&cluster, "job", 1000);
    restart_with(&mut cluster, &["rm"], &SHARED);
    let is_copied = |names: Vec<String>| matches!(&names[..], [name] if !name.ends_with('~'));
    until("the copies", || {
        is_copied(pieces(&cluster, "job")) && is_copied(names(&cluster, "shared/logs", ""))
    });
    lose_files(&mut cluster, "rm");

    manager(&cluster, "rm", &[], &[]).fails(1, &["keeps its files in", "/shared", "has no --shared"]);
    manager(&cluster, "other", &[], &SHARED).fails(1, &["holds the files of cluster", "of its own"]);
    let said = manager(&cluster, "rm", &["--shared", "new"], &[]).fails(1, &["has no file `heddle-cluster`"]);
    assert!(said.stderr.contains(&format!("the line `{}`", cluster.lines("shared/heddle-cluster")[0])));
    manager(&cluster, "rm", &["--shared", "gs://bucket"], &[]).fails(2, &["s3://BUCKET/PREFIX"]);

    // It is known by its marker, and not by its path.
    fs::rename(cluster.path("shared"), cluster.path("moved")).unwrap();
    cluster.daemon_command("rm").env("HEDDLE_SHARED", "moved");
    cluster.start_daemon("rm");
    assert_eq!(old_log(&cluster).ok(), "kept");
    cluster.add_node("n1", &[]);
    assert_runs(&cluster, "job");
    cluster.heddle(["purge", "old"]).ok();
    until("the logs to go", || names(&cluster, "moved/logs", "").is_empty());
}

#[test]
fn managers_that_disagree_are_refused_as_they_start() {
    if !with_etcd() {
        return;
    }
    let mut cluster = Cluster::replicated(1, 0);
    let urls = cluster.etcd().urls();
    let second = |cluster: &Cluster, flags: &[&str]| {
        manager(cluster, "rm2", &[&["--etcd", &urls], flags].concat(), &[])
    };
    second(&cluster, &["--shared", "shared"]).fails(1, &["the one that leads has none", "stop all of them"]);
    assert!(!cluster.path("shared").exists());

    restart_with(&mut cluster, &["rm"], &SHARED);
    second(&cluster, &[]).fails(1, &["has no --shared"]);
    second(&cluster, &["--shared", "local"]).fails(1, &["/local is not the place", "is it mounted"]);
    // A place that the same cluster has had before is still another place.
    cluster.heddle(["backup", "backup"]).ok();
    manager(&cluster, "restored", &["--restore", "backup", "--shared", "local"], &[]).ok();
    second(&cluster, &["--shared", "local"]).fails(1, &["/local is not the place", "differs"]);
}

#[test]
fn a_successor_does_without_a_package_that_the_last_leader_had_doomed() {
    if !with_etcd() {
        return;
    }
    let mut cluster = Cluster::replicated(1, 0);
    restart_with(&mut cluster, &["rm"], &SHARED);
    ship(&cluster, "job", 1000);
    cluster.heddle(["kill", "job"]).ok();
    let [doomed] = pieces(&cluster, "job").try_into().unwrap();
    let key = format!("/heddle/files/doomed/packages/admin/{}", doomed.strip_suffix("0-999-of-999").unwrap());
    cluster.etcd().control(&["put", &key, "-"]).ok();
    lose_files(&mut cluster, "rm");
    cluster.start_daemon("rm");

    ship(&cluster, "job", 1000);
    until("the sweep", || etcd_keys(&mut cluster, "doomed/").is_empty());
    assert!(matches!(&pieces(&cluster, "job")[..], [new] if *new != doomed));
}

#[test]
fn a_folder_that_is_unmounted_takes_no_upload_and_fails_no_task() {
    let mut cluster = Cluster::start(0);
    restart_with(&mut cluster, &["rm"], &SHARED);
    ship(&cluster, "early", 1000);
    fs::remove_dir_all(cluster.path("rm/packages/admin")).unwrap();
    fs::rename(cluster.path("shared"), cluster.path("away")).unwrap();
    fs::create_dir(cluster.path("shared")).unwrap();

    try_to_ship(&cluster, "late", 1000).fails(1, &["cannot reach", "`heddle-cluster` is missing"]);
    cluster.add_node("n1", &[]);
    until("the node to ask", || cluster.daemon("rm").stderr().contains("a node is waiting for a package"));
    // This fails unless the empty one has stayed so.
    fs::rename(cluster.path("away"), cluster.path("shared")).unwrap();
    assert_runs(&cluster, "early");
}

#[test]
fn managers_that_have_used_a_folder_start_stand_by_and_lead_without_it() {
    if !with_etcd() {
        return;
    }
    let mut cluster = Cluster::replicated(2, 1);
    restart_with(&mut cluster, &BOTH, &SHARED);
    until("both to find it", || {
        BOTH.iter().all(|name| cluster.path(name).join("shared-place.found").exists())
    });
    fs::rename(cluster.path("shared"), cluster.path("away")).unwrap();
    for words in ["is it mounted here?", "cannot use"] {
        restart_with(&mut cluster, &BOTH, &[]);
        until("the standby to do without", || {
            BOTH.iter().any(|name| cluster.daemon(name).stderr().contains("standing by without"))
        });
        assert!(BOTH.iter().all(|name| cluster.daemon(name).stderr().contains(words)));
        assert_eq!(cluster.heddle(["run", "echo", "plain"]).ok(), "plain");
        // This refuses even root.
        cluster.write("shared", "no folder");
    }
}

#[test]
fn a_backup_goes_from_a_folder_to_a_data_folder() {
    let mut cluster = Cluster::with_flags(0, &["--node-timeout", "2s"], &[]);
    restart_with(&mut cluster, &["rm"], &SHARED);
    ship(&cluster, "job", LARGE);
    lose_files(&mut cluster, "rm");
    cluster.start_daemon("rm");
    cluster.heddle(["backup", "backup"]).ok();

    lose_files(&mut cluster, "rm");
    ["rm/store", "shared"].iter().for_each(|folder| fs::remove_dir_all(cluster.path(folder)).unwrap());
    manager(&cluster, "rm", &["--restore", "backup"], &[]).ok();
    cluster.daemon_command("rm").env_remove("HEDDLE_SHARED");
    cluster.start_daemon("rm");
    cluster.add_node("n1", &[]);
    assert_runs(&cluster, "job");
}
