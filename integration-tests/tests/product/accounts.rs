//! Which account tasks run as, and what that keeps from them.

use std::{
    fs::{self, Permissions},
    os::unix::{
        fs::{MetadataExt, PermissionsExt, chown},
        process::CommandExt,
    },
    path::Path,
    process::Command,
};

use integration_tests::{Cluster, Outcome, as_root, install, scratch};
use nix::sys::signal::Signal;

use crate::pid;

/// Installs the programs in a folder that only its owner can enter.
fn install_in_private(home: &Path) {
    fs::set_permissions(home, Permissions::from_mode(0o700)).unwrap();
    install(home);
}

#[test]
fn each_user_has_a_uid_of_their_own_that_reaches_nothing_else() {
    if !as_root() {
        return;
    }
    let mut cluster = Cluster::start(1);
    ["ada", "bob"].into_iter().for_each(|user| cluster.add_user(user, user, &[]));
    cluster.stop_daemon("rm", Signal::SIGKILL);
    cluster.start_daemon("rm");
    ["cyd", "ada"].into_iter().for_each(|user| cluster.add_user(user, user, &[]));
    let ids = ["rm/admin.toml", "ada", "bob", "cyd"]
        .map(|user| cluster.heddle(["--config", user, "run", "sh", "-c", "echo $(id -u) $(id -G)"]).ok());
    assert_eq!(ids, [0, 1, 2, 3].map(|number| format!("200000000{number} 200000000{number}")));

    cluster
        .heddle([
            "--config",
            "ada",
            "run",
            "-d",
            "--isolated",
            "--name",
            "held",
            "sh",
            "-c",
            "echo mine | tee file; sleep 999",
        ])
        .ok();
    let task = cluster.pids("ada/held")[0];
    let master = pid(&cluster.status("ada/held")["master"]["pid"]);
    assert!(
        fs::read_to_string(format!("/proc/{master}/status"))
            .unwrap()
            .contains("Uid:\t2000000001\t2000000001\t2000000001")
    );
    let folder = fs::read_link(format!("/proc/{task}/cwd")).unwrap();
    for private in [
        "rm/admin.toml",
        "rm/join.toml",
        "rm/store/db",
        "n1/store/db",
        "n1/logs",
        "n1/keeper",
        "n1/cache",
        folder.to_str().unwrap(),
    ] {
        assert!(cluster.path(private).exists(), "{private}");
        cluster.heddle(["--config", "bob", "run", "test", "-r", private]).fails(1, &["exited with code 1"]);
    }
}

#[test]
fn a_task_cannot_read_its_nodes_credentials_or_what_another_users_task_has() {
    if !as_root() {
        return;
    }
    let cluster = Cluster::start(1);
    ["ada", "bob"].into_iter().for_each(|user| cluster.add_user(user, user, &[]));
    let private = "hunter2";
    crate::piped(&cluster, &["--config", "ada", "secret", "set", "key"], private.as_bytes()).ok();
    let shipped = cluster.write("data", private);
    let command =
        "cat data $HEDDLE_SECRETS_DIR/key | tee mine $HEDDLE_STATE_DIR/mine $TMPDIR/mine; exec sleep 999";
    let keys =
        "kind = 'service'\nstateful = true\nfiles = ['data']\nsecrets = ['key']\nsecret_env.KEY = 'key'";
    cluster.write("held.toml", format!("name = 'held'\n{keys}\ncommand = '{command}'"));
    cluster.heddle(["--config", "ada", "submit", "held.toml"]).ok();
    integration_tests::until("her log", || cluster.heddle(["logs", "ada/held"]).ok().contains(private));
    fs::remove_file(shipped).unwrap();

    let (task, master) = (cluster.pids("ada/held")[0], pid(&cluster.status("ada/held")["master"]["pid"]));
    let processes = [task, master, cluster.daemon("n1").pid(), cluster.keeper("n1").unwrap()];
    let mut paths = Vec::from_iter(processes.map(|pid| format!("/proc/{pid}/environ")));
    // Root finds every copy of her words, and of the cluster's certificate, which is kept beside each token.
    let pattern = format!("{private}|BEGIN CERTIFICATE");
    let copies = Outcome::of(
        Command::new("grep")
            .args(["-rlE", "--devices=skip", &pattern])
            .args(["rm", "n1"].map(|it| cluster.path(it))),
    );
    paths.extend(copies.ok().lines().map(str::to_owned));
    for kind in ["n1/logs/", "n1/cache/", "n1/work/", "n1/store/", "/state/", "/key", "rm/join.toml"] {
        assert!(paths.iter().any(|path| path.contains(kind)), "nothing like {kind} is among {paths:?}");
    }
    let readable_by = |user| {
        let script = "for path; do if head -c1 \"$path\" >/dev/null 2>&1; then echo \"$path\"; fi; done";
        let run = ["--config", user, "run", "--isolated", "sh", "-c", script, "sh"];
        cluster.heddle(run.into_iter().chain(paths.iter().map(String::as_str))).ok()
    };
    assert_eq!(readable_by("bob"), "");
    assert!(readable_by("ada").contains("/mine"));
}

#[test]
fn a_tokens_account_is_used_if_the_node_allows_it() {
    if !as_root() {
        return;
    }
    let cluster = Cluster::with_flags(1, &[], &["--allow-account", "daemon"]);
    let whoami = |account| {
        cluster.add_user(account, account, &["--account", account]);
        cluster.heddle(["--config", account, "run", "sh", "-c", "id -un > /dev/stdout"])
    };
    assert_eq!([whoami("nobody").ok(), whoami("daemon").ok()], ["nobody", "daemon"]);
    whoami("root").fails(1, &["`root` is a system account", "--allow-account root"]);
    whoami("no-such-account").fails(1, &["has no account `no-such-account`"]);
}

#[test]
fn a_node_that_refuses_an_account_leaves_the_job_to_another() {
    if !as_root() {
        return;
    }
    let mut cluster = Cluster::with_flags(1, &[], &["--allow-account", "daemon"]);
    cluster.add_node("roomy", &["--cpus", "64", "--memory", "64GiB"]);
    cluster.add_user("ada", "ada", &["--account", "daemon"]);
    let run = ["--config", "ada", "run", "--set", "retry.count=5", "echo", "${HEDDLE_NODE}"];
    assert_eq!(cluster.heddle(run).ok(), "n1");
    assert!(cluster.event("master_failed").contains("on roomy could not start"));
}

#[test]
fn root_works_from_a_home_that_others_cannot_read() {
    if !as_root() {
        return;
    }
    let home = scratch();
    install_in_private(home.path());
    let mut cluster = Cluster::without_nodes(home.path().into(), &[]);
    fs::set_permissions(cluster.path(""), Permissions::from_mode(0o700)).unwrap();
    cluster.add_node("n1", &[]);
    cluster.write("data", "shipped");
    let output = cluster
        .heddle([
            "run",
            "--file",
            "data",
            "sh",
            "-c",
            "cat $HOME/data > $TMPDIR/copy; echo $HOME; cat $TMPDIR/copy",
        ])
        .ok();
    let (folder, content) = output.split_once('\n').unwrap();
    assert_eq!(content, "shipped");
    cluster.heddle(["run", "true"]).fails(126, &["cannot enter the folder", "--isolated"]);

    let outside = Path::new(folder).parent().unwrap();
    integration_tests::until("the folders to go", || fs::read_dir(outside).unwrap().count() == 0);
    cluster.stop_daemon("n1", Signal::SIGTERM).ok();
    assert!(!outside.exists());
}

#[test]
fn an_ordinary_user_runs_a_cluster_for_one_user() {
    let home = scratch();
    install_in_private(home.path());
    let uid = Some(home.path().metadata().unwrap().uid()).filter(|&uid| uid != 0).unwrap_or(54_321);
    chown(&home, Some(uid), None).unwrap();
    let heddle = |arguments: &[&str]| {
        let mut command = Command::new(home.path().join("heddle"));
        command.uid(uid).env_clear().env("HOME", home.path()).env("PATH", "/usr/bin:/bin").current_dir(&home);
        Outcome::of(command.args(arguments))
    };
    let _cluster = crate::local_cluster::Up::new(|| heddle(&["up", "--nodes", "2"]), || heddle(&["down"]));
    assert_eq!(heddle(&["run", "id", "-u"]).ok(), uid.to_string());
    heddle(&["run", "--isolated", "sh", "-c", "mkdir -p a/b; touch a/b/c; chmod 0 a/b a"]).ok();
    let work =
        |node| fs::read_dir(home.path().join(format!(".local/share/heddle/{node}/work"))).unwrap().count();
    integration_tests::until("the locked folders to go", || work("n1") + work("n2") == 0);

    fs::write(home.path().join("ada"), heddle(&["token", "create", "--user", "ada"]).bytes()).unwrap();
    heddle(&["--config", "ada", "run", "true"]).fails(1, &["no node runs this user's jobs"]);
}
