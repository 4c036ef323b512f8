//! Stores that are damaged, or are from a later release.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    process::Command,
};

use integration_tests::{Cluster, Outcome, eventually, is_alive};
use nix::sys::signal::Signal;

use super::{SERVICE, job_names};

#[derive(Debug)]
enum Harm {
    /// Zeroes 8 KiB from here, or as much as there is.
    Zero(u64),
    CutTo(u64),
    Delete,
}

impl Harm {
    fn inflict(&self, path: &Path) {
        let file = File::options().write(true).open(path).unwrap();
        match *self {
            Self::Zero(at) => file.write_all_at(&vec![0; (length(path) - at).min(8192) as usize], at),
            Self::CutTo(length) => file.set_len(length),
            Self::Delete => fs::remove_file(path),
        }
        .unwrap();
    }
}

fn length(path: &Path) -> u64 {
    path.metadata().unwrap().len()
}

/// The files at the top of a folder.
fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
    entries.filter_map(|entry| Some((entry.file_name().into(), fs::read(entry.path()).ok()?))).collect()
}

/// Starts a daemon. If it refuses, this is how.
fn refusal(cluster: &mut Cluster, daemon: &str) -> Option<Outcome> {
    let run = cluster.spawn_daemon(daemon);
    let has_ended = eventually("a start or a refusal", || {
        let is_up = ["is ready", "has joined"].iter().any(|words| run.stderr().contains(words));
        (is_up || run.has_ended()).then_some(!is_up)
    });
    has_ended.then(|| cluster.stop_daemon(daemon, Signal::SIGKILL))
}

fn salvage(cluster: &Cluster) -> Outcome {
    Outcome::of(cluster.command("heddle-rm").args(["--data-dir", "rm", "--salvage"]))
}

fn submit_long(cluster: &Cluster, name: &str) -> String {
    cluster.submit(name, &format!("command = 'true {}'", "padding ".repeat(1200)))
}

#[test]
fn whatever_the_damage_either_every_job_is_there_or_the_store_is_refused() {
    let mut cluster = Cluster::start(0);
    // Restarts leave sled with a snapshot, and with records from before it and after.
    for round in 0..3 {
        cluster.restart_daemon("rm", Signal::SIGKILL);
        (0..12).for_each(|number| _ = submit_long(&cluster, &format!("job-{round}-{number}")));
    }
    let acknowledged = job_names(&cluster);
    cluster.stop_daemon("rm", Signal::SIGKILL);
    fs::remove_file(cluster.path("rm/store/reserve")).unwrap();
    fs::rename(cluster.path("rm"), cluster.path("intact")).unwrap();

    let log = length(&cluster.path("intact/store/db"));
    let mut harms = Vec::from_iter((1..12).map(|at| Harm::Zero(log * at / 12)));
    harms.extend([log - 1, log - 5000, log / 2, 100].map(Harm::CutTo));
    let mut cases = Vec::from_iter(harms.into_iter().map(|harm| (PathBuf::from("db"), harm)));
    for file in files(&cluster.path("intact/store")).into_keys() {
        cases.extend([Harm::Zero(0), Harm::CutTo(0), Harm::Delete].map(|harm| (file.clone(), harm)));
    }
    let (mut refused, mut salvaged) = (0, 0);
    for (file, harm) in &cases {
        eprintln!("{} {harm:?}", file.display());
        Outcome::of(Command::new("cp").args(["-a", "intact", "rm"]).current_dir(cluster.path(""))).ok();
        harm.inflict(&cluster.path("rm/store").join(file));
        if let Some(refusal) = refusal(&mut cluster, "rm") {
            let refusal = refusal.fails(1, &["rm/store is damaged", "--restore"]);
            assert!(!refusal.stderr.contains("panicked"), "{}", refusal.stderr);
            refused += 1;
            // What it offers must work.
            if refusal.stderr.contains("--salvage") {
                salvage(&cluster).ok();
                cluster.start_daemon("rm");
                assert!(job_names(&cluster).iter().all(|name| acknowledged.contains(name)));
                cluster.stop_daemon("rm", Signal::SIGKILL);
                salvaged += 1;
            }
        } else {
            assert_eq!(job_names(&cluster), acknowledged);
            cluster.stop_daemon("rm", Signal::SIGKILL);
        }
        fs::remove_dir_all(cluster.path("rm")).unwrap();
    }
    assert!(0 < salvaged && salvaged < refused && refused < cases.len(), "{salvaged} of {refused}");
}

#[test]
fn a_cluster_goes_on_from_what_is_left_and_gives_out_no_number_twice() {
    let mut cluster = Cluster::with_flags(1, &["--restart-grace", "0s"], &[]);
    cluster.submit("web", SERVICE);
    let pids = cluster.pids("web");
    cluster.stop_daemon("rm", Signal::SIGTERM).ok();
    salvage(&cluster).fails(1, &["is not damaged"]);
    cluster.start_daemon("rm");
    let log = cluster.path("rm/store/db");
    let earlier = fs::read(&log).unwrap();
    assert_eq!(submit_long(&cluster, "lost"), "j2");
    cluster.stop_daemon("rm", Signal::SIGKILL);
    fs::write(&log, earlier).unwrap();

    for _ in 0..2 {
        refusal(&mut cluster, "rm").unwrap().fails(1, &["it has lost the last", "--salvage", "1 job"]);
    }
    salvage(&cluster).ok();
    let mut folders = fs::read_dir(cluster.path("rm")).unwrap().map(|entry| entry.unwrap().path());
    assert!(folders.any(|path| path.to_str().unwrap().contains("store.damaged") && path.join("db").exists()));
    cluster.stop_daemon("n1", Signal::SIGKILL);
    cluster.spawn_daemon("n1");
    cluster.start_daemon("rm");
    assert_eq!(job_names(&cluster), ["web"]);
    let next = cluster.submit("next", "command = 'true'");
    assert!(next[1..].parse::<u64>().unwrap() > 2);
    cluster.heddle(["wait", "next"]).ok();
    assert_eq!(cluster.pids("web"), pids);
}

#[test]
fn a_node_whose_store_is_damaged_keeps_its_tasks_and_their_state() {
    let mut cluster = Cluster::with_flags(1, &["--node-timeout", "5m"], &[]);
    cluster.submit_writers("db", "stateful = true\nmin_uptime = '0s'");
    let first = cluster.stint("db", 0, 0);
    let store = cluster.path("n1/store");
    for (number, harm) in [Harm::Zero(0), Harm::CutTo(100), Harm::Delete].iter().enumerate() {
        cluster.stop_daemon("n1", Signal::SIGKILL);
        harm.inflict(&store.join("db"));
        refusal(&mut cluster, "n1").unwrap().fails(1, &["n1/store is damaged", "move", "keeps its tasks"]);
        fs::rename(&store, cluster.path(format!("damaged-{number}"))).unwrap();
        cluster.start_daemon("n1");
        assert!(cluster.daemon("n1").stderr().contains("the store is missing"));
        assert_eq!(cluster.pids("db"), [first.pid]);
        cluster.assert_writing(&first);
    }
    cluster.heddle(["restart", "db", "--wait"]).ok();
    assert_eq!((cluster.stint_after(&first).origin, is_alive(first.pid)), (first.origin, false));
}

#[test]
fn a_store_from_a_later_release_is_refused_and_not_a_byte_of_it_changes() {
    let mut cluster = Cluster::start(1);
    for (daemon, format) in [("n1", "heddle-nm 99"), ("rm", "heddle-rm 99")] {
        cluster.stop_daemon(daemon, Signal::SIGKILL);
        let store = cluster.path(daemon).join("store");
        fs::write(store.join("marker"), format!("{format}\nwhatever that release puts here")).unwrap();
        let before = files(&store);
        refusal(&mut cluster, daemon).unwrap().fails(1, &[format, "a newer version of Heddle"]);
        assert!(files(&store) == before);
    }
    let before = files(&cluster.path("rm/store"));
    salvage(&cluster).fails(1, &["heddle-rm 99"]);
    assert!(files(&cluster.path("rm/store")) == before);
}
