//! Taking a cluster to etcd, and back.

use std::fs;

use heddle_protocol::credentials::{Credentials, cluster_id};
use integration_tests::{Cluster, Etcd, until, with_etcd};
use nix::sys::signal::Signal;

use super::{assert_unharmed, run_manager, start_writer};

#[test]
fn a_single_manager_that_is_given_etcd_moves_its_cluster_there() {
    if !with_etcd() {
        return;
    }
    let (etcd, mut cluster) = (Etcd::start(1, &[]), Cluster::start(1));
    let writer = start_writer(&cluster);
    cluster.stop_daemon("rm", Signal::SIGTERM);
    cluster.daemon_command("rm").args(["--etcd", &etcd.urls()]);
    cluster.start_daemon("rm");
    assert_unharmed(&cluster, &writer);

    cluster.add_manager("rm2", &["--etcd", &etcd.urls()]);
    cluster.until_managers_are_listed("rm", 2);
    // The node has only ever been told of the first.
    cluster.stop_daemon("rm", Signal::SIGKILL);
    assert_unharmed(&cluster, &writer);
    run_manager(&cluster, "rm", &[]).fails(1, &["the data folder rm is in etcd", "give --etcd"]);
}

#[test]
fn a_backup_from_sled_restores_into_etcd_and_back() {
    if !with_etcd() {
        return;
    }
    let (etcd, mut cluster) = (Etcd::start(1, &[]), Cluster::with_flags(1, &["--restart-grace", "0s"], &[]));
    let (writer, urls) = (start_writer(&cluster), etcd.urls());
    let address = Credentials::load(&cluster.admin()).unwrap().address;
    for (round, flags) in [&["--etcd", &urls][..], &[]].into_iter().enumerate() {
        let (file, job) = (format!("backup{round}"), cluster.submit("brief", "command = ['true']"));
        cluster.heddle(["wait", &job]).ok();
        cluster.heddle(["backup", &file]).ok();
        cluster.stop_daemon("rm", Signal::SIGKILL);
        fs::remove_dir_all(cluster.path("rm")).unwrap();
        let restore = [flags, &["--restore", &file]].concat();
        run_manager(&cluster, "rm", &restore).ok();
        run_manager(&cluster, "rm", &restore).fails(1, &["holds a cluster, and is not damaged"]);

        *cluster.daemon_command("rm") = cluster.command("heddle-rm");
        cluster.daemon_command("rm").args(["--data-dir", "rm", "--listen", &address]).args(flags);
        cluster.start_daemon("rm");
        assert_eq!(cluster.status(&job)["state"], "succeeded");
        until("a master", || cluster.status("writer")["master"]["pid"].is_number());
        assert_unharmed(&cluster, &writer);
    }
}

#[test]
fn a_data_folder_of_another_cluster_is_refused_by_name() {
    if !with_etcd() {
        return;
    }
    let (mut cluster, mut other) = (Cluster::replicated(1, 0), Cluster::start(0));
    let [ours, theirs] =
        [&cluster, &other].map(|it| cluster_id(&Credentials::load(&it.admin()).unwrap().authority));
    let urls = cluster.etcd().urls();
    other.stop_daemon("rm", Signal::SIGTERM);
    run_manager(&other, "rm", &["--etcd", &urls])
        .fails(1, &["the data folder rm belongs to", &ours, &theirs]);
    other.start_daemon("rm");

    cluster.heddle(["backup", "backup"]).ok();
    run_manager(&cluster, "spare", &["--etcd", &urls, "--restore", "backup"])
        .fails(1, &["leads the cluster", "stop every resource manager"]);
    cluster.stop_daemon("rm", Signal::SIGTERM);
    run_manager(&cluster, "rm", &["--etcd", &urls, "--etcd-prefix", "/mistyped"])
        .fails(1, &[&ours, "under /mistyped is empty"]);
}
