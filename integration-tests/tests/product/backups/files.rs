//! The file, and the data folder that it is put in.

use std::{collections::BTreeMap, os::unix::fs::MetadataExt, path::PathBuf};

use heddle_protocol::packages::Hasher;
use integration_tests::Run;

use super::*;

/// Every file under a folder, but for its lock.
fn files_in(folder: PathBuf) -> BTreeMap<PathBuf, Vec<u8>> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let read = |path: PathBuf| match path.is_dir() {
        true => files_in(path),
        false => [(path.clone(), fs::read(path).unwrap())].into(),
    };
    entries.filter(|path| !path.ends_with("daemon.pid")).flat_map(read).collect()
}

fn names_in(cluster: &Cluster, folder: &str, prefix: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(cluster.path(folder)).into_iter().flatten().map(Result::unwrap);
    entries.filter(|it| it.file_name().to_string_lossy().starts_with(prefix)).map(|it| it.path()).collect()
}

/// With no nodes, the job stays active. Gives what it ships.
fn submit_with_file(cluster: &Cluster, bytes: usize) -> Vec<u8> {
    let mut content = vec![0; bytes];
    fastrand::Rng::with_seed(1).fill(&mut content);
    cluster.write("data", &content);
    cluster.write(
        "job.toml",
        "name = 'ship'\nfiles = ['data']\nsecret_env.KEY = 'key'\ncommand = 'echo $KEY; cat data'",
    );
    assert_eq!(crate::piped(cluster, &["secret", "set", "key"], b"hush").code, 0);
    cluster.heddle(["submit", "job.toml"]).ok();
    content
}

#[test]
fn a_job_runs_from_a_backup_with_its_files_and_secrets() {
    let mut cluster = Cluster::with_flags(0, &["--node-timeout", "2s"], &[]);
    let content = submit_with_file(&cluster, 3_000_000);
    let written = cluster.heddle(["backup", "backup", "--json"]).json();
    let file = fs::metadata(cluster.path("backup")).unwrap();
    assert_eq!(written, serde_json::json!({"bytes": file.len(), "warnings": []}));
    assert_eq!(file.mode() & 0o777, 0o600);
    assert_eq!(cluster.event("backup_begun"), "admin began a backup");

    lose_manager_and_restore(&mut cluster);
    cluster.add_node("n1", &[]);
    cluster.heddle(["wait", "ship"]).ok();
    assert!(cluster.heddle(["logs", "ship", "--task", "0"]).bytes() == [b"hush\n", &content[..]].concat());
}

#[test]
fn a_backup_that_fails_leaves_the_last_and_one_that_lacks_a_file_says_so() {
    let cluster = Cluster::start(0);
    submit_with_file(&cluster, 10);
    cluster.write("backup", "the last");
    cluster.write("ada", cluster.heddle(["token", "create", "--user", "ada"]).bytes());
    cluster.heddle(["--config", "ada", "backup", "backup"]).fails(1, &["only an admin"]);
    cluster.heddle(["backup", "rm"]).fails(1, &["cannot write rm", "not a regular file"]);
    cluster.heddle(["backup", "nowhere/backup"]).fails(1, &["cannot write nowhere/backup"]);
    assert_eq!(cluster.lines("backup"), ["the last"]);
    assert!(names_in(&cluster, "", ".heddle-backup").is_empty());

    let package = names_in(&cluster, "rm/packages/admin", "").remove(0);
    fs::write(&package, "rot").unwrap();
    cluster.heddle(["backup", "backup"]).fails(0, &["lacks the file", "does not match its checksum"]);
    fs::remove_file(package).unwrap();
    cluster.heddle(["backup", "backup"]).fails(0, &["lacks the file", "No such file"]);
    restore_into(&cluster, "new", "backup").ok();
}

#[test]
fn a_flawed_newer_or_foreign_file_changes_nothing() {
    let (mut cluster, other) = (Cluster::start(0), Cluster::start(0));
    back_up(&cluster);
    back_up(&other);
    cluster.stop_daemon("rm", Signal::SIGTERM);
    let whole = fs::read(cluster.path("backup")).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    // With a checksum to match.
    let raised = |name: &[u8]| {
        let mut body = whole[..whole.len() - 64].to_vec();
        let at = body.windows(name.len()).position(|found| found == name).unwrap();
        body[at + name.len()] = b'9';
        [&body[..], Hasher::digest_of(&*body).unwrap().as_bytes()].concat()
    };
    let before = files_in(cluster.path("rm"));
    for (content, words) in [
        (Vec::new(), "not a backup of Heddle"),
        (fs::read(cluster.admin()).unwrap(), "not a backup of Heddle"),
        (whole[..whole.len() - 1].into(), "damaged or cut short"),
        (flipped, "damaged or cut short"),
        (raised(b"heddle-backup "), "it has format `heddle-backup 9`"),
        (raised(b"heddle-rm "), "its records have format `heddle-rm 9`"),
    ] {
        cluster.write("bad", content);
        for folder in ["rm", "new"] {
            restore_into(&cluster, folder, "bad").fails(1, &["cannot restore bad", words, "hint:"]);
        }
    }
    restore_into(&cluster, "rm", other.path("backup").to_str().unwrap()).fails(1, &["another cluster"]);
    restore_into(&cluster, "new", "absent").fails(1, &["cannot restore absent", "No such file"]);
    assert!(files_in(cluster.path("rm")) == before && !cluster.path("new").exists());
}

#[test]
fn a_sound_store_is_never_replaced_and_a_damaged_one_is_kept() {
    let mut cluster = Cluster::start(0);
    cluster.submit("early", SLEEPER);
    back_up(&cluster);
    cluster.submit("late", SLEEPER);
    restore_into(&cluster, "rm", "backup").fails(1, &["is in use by process"]);
    cluster.stop_daemon("rm", Signal::SIGKILL);
    restore_into(&cluster, "rm", "backup").fails(1, &["is not damaged", "mv rm/store rm/store.old"]);
    cluster.start_daemon("rm");
    cluster.status("late");

    cluster.stop_daemon("rm", Signal::SIGKILL);
    for snapshot in names_in(&cluster, "rm/store", "snap.") {
        fs::remove_file(snapshot).unwrap();
    }
    cluster.write("rm/store/db", "rot");
    restore_into(&cluster, "rm", "backup").fails(0, &["moved aside", "start heddle-rm without --restore"]);
    // As if the option had been left in a unit.
    restore_into(&cluster, "rm", "backup").fails(1, &["is not damaged"]);
    let [aside] = names_in(&cluster, "rm", "store.damaged-").try_into().unwrap();
    assert!(aside.join("db").exists());
    cluster.start_daemon("rm");
    cluster.status("early");
    cluster.heddle(["status", "late"]).fails(1, &["there is no job"]);
}

#[test]
fn a_restore_that_is_killed_founds_no_cluster_and_can_be_run_again() {
    let mut cluster = Cluster::start(0);
    let content = submit_with_file(&cluster, 20_000_000);
    back_up(&cluster);
    for begun in ["store.restoring", "packages/admin", "store.restoring/db"] {
        cluster.stop_daemon("rm", Signal::SIGKILL);
        fs::remove_dir_all(cluster.path("rm")).unwrap();
        let restore =
            Run::start(cluster.command("heddle-rm").args(["--data-dir", "rm", "--restore", "backup"]));
        let is_done = || cluster.path("rm/store").exists();
        until("the restore to get that far", || cluster.path("rm").join(begun).exists() || is_done());
        drop(restore);
        if !is_done() {
            cluster.spawn_daemon("rm");
            until("the daemon to refuse", || cluster.daemon("rm").stderr().contains("was cut short"));
            cluster.stop_daemon("rm", Signal::SIGKILL);
            restore_into(&cluster, "rm", "backup").ok();
        }
        cluster.start_daemon("rm");
        assert_eq!(cluster.status("ship")["state"], "pending");
        assert!(files_in(cluster.path("rm/packages")).into_values().eq([content.clone()]));
    }
}
