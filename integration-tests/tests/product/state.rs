//! Stateful tasks stay with their state.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::Path,
    process::Command,
};

use integration_tests::{Cluster, Outcome, as_root, programs, scratch};
use nix::sys::signal::Signal;

use crate::local_cluster::Up;

fn mode(path: impl AsRef<Path>) -> u32 {
    path.as_ref().metadata().unwrap().mode() & 0o777
}

fn set_mode(path: impl AsRef<Path>, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

#[test]
fn a_closed_data_folder_is_opened_only_as_far_as_tasks_need() {
    if !as_root() {
        return;
    }
    let mut cluster = Cluster::without_nodes(programs("debug"), &[]);
    cluster.add_node("n1", &[]);
    cluster.heddle(["run", "true"]).ok();
    let restart_closed = |cluster: &mut Cluster| {
        cluster.stop_daemon("n1", Signal::SIGTERM).ok();
        set_mode(cluster.path("n1"), 0o700);
        cluster.start_daemon("n1");
    };
    restart_closed(&mut cluster);
    assert_eq!(mode(cluster.path("n1")), 0o711);
    let write = ["run", "--set", "stateful=true", "sh", "-c", "cd $HEDDLE_STATE_DIR && touch mine && pwd"];
    assert!(Path::new(&cluster.heddle(write).ok()).starts_with(cluster.path("n1/state")));
    for entry in fs::read_dir(cluster.path("n1")).unwrap() {
        let readable = cluster.heddle(["run", "test", "-r", entry.unwrap().path().to_str().unwrap()]);
        readable.fails(1, &["exited with code 1"]);
    }

    // The operator may count on the folder to hide a file of their own.
    set_mode(cluster.write("n1/notes", "secret"), 0o644);
    cluster.daemon_command("n1").args(["--work-dir", "work"]);
    restart_closed(&mut cluster);
    assert_eq!(mode(cluster.path("n1")), 0o700);
    assert!(cluster.daemon("n1").stderr().contains("n1/notes private"));
    let write = [&["run", "--isolated"], &write[1..]].concat();
    cluster.heddle(write).fails(1, &["cannot get through", "chmod o+x"]);
}

#[test]
fn up_keeps_state_in_its_folder_even_in_a_closed_home() {
    let home = scratch();
    set_mode(&home, 0o700);
    let heddle = |arguments: &[&str]| {
        let mut command = Command::new(programs("debug").join("heddle"));
        command.env_clear().env("HOME", home.path()).env("PATH", "/usr/bin:/bin").current_dir(&home);
        Outcome::of(command.args(arguments))
    };
    let visit = "cd $HEDDLE_STATE_DIR; echo visit >> visits; pwd; wc -l < visits";
    let visit = ["run", "--name", "kv", "--set", "stateful=true", "sh", "-c", visit];
    // The folder is all that need be kept.
    for (folder, visits) in [("here", 1), ("there", 2)] {
        let cluster = Up::new(|| heddle(&["up", "--dir", folder]), || heddle(&["down", "--dir", folder]));
        let data = home.path().join(folder).join("n1/state/admin/kv/main.0/data");
        assert_eq!(heddle(&visit).ok(), format!("{}\n{visits}", data.display()));
        drop(cluster);
        fs::rename(home.path().join(folder), home.path().join("there")).unwrap();
    }
}
