//! Turning the front on, and finding the one that leads.

use heddle_protocol::{credentials::Credentials, wire::YarnFront};
use integration_tests::{Cluster, Etcd, Outcome, eventually, own_address, own_host, programs, with_etcd};
use nix::sys::signal::Signal;
use yarn_player::{hadoop::YarnApplicationState, *};

use crate::local_cluster::Up;

/// As the leader tells them to clients.
fn fronts(cluster: &Cluster, credentials: &str) -> Vec<YarnFront> {
    let credentials = Credentials::load(&cluster.path(credentials)).unwrap();
    let standing = async { credentials.search().unwrap().start().unwrap().standing().await.unwrap() };
    let standing = tokio::runtime::Runtime::new().unwrap().block_on(standing);
    standing.yarn.as_ref().map(YarnFront::all).unwrap_or_default()
}

#[test]
fn listening_off_loopback_must_be_asked_for_by_name() {
    let cluster = Cluster::start(0);
    assert_eq!(fronts(&cluster, "rm/admin.toml"), []);
    let run =
        |flags: &[&str]| Outcome::of(cluster.command("heddle-rm").args(["--data-dir", "other"]).args(flags));
    run(&["--yarn", "0.0.0.0:0"]).fails(1, &["is not encrypted", "hint: add --yarn-unencrypted"]);
    run(&["--yarn-unencrypted"]).fails(1, &["give --yarn HOST:PORT too"]);
    assert!(!cluster.path("other").exists());
}

#[test]
fn a_free_port_is_the_same_after_a_restart() {
    let mut cluster = Cluster::with_flags(0, &["--yarn", &format!("{}:0", own_host())], &[]);
    let before = fronts(&cluster, "rm/admin.toml");
    assert!(!before[0].address.ends_with(":0"));
    cluster.restart_daemon("rm", Signal::SIGKILL);
    assert_eq!(fronts(&cluster, "rm/admin.toml"), before);
}

#[test]
fn up_serves_yarn_if_it_is_asked_to() {
    let cluster = Cluster::start(0);
    let heddle = |arguments: &[&str]| {
        let mut command = cluster.command("heddle");
        Outcome::of(command.env_remove("HEDDLE_CONFIG").args(arguments).args(["--dir", "local"]))
    };
    let _local = Up::new(|| heddle(&["up"]), || heddle(&["down"]));
    heddle(&["up", "--yarn"]).fails(1, &["is up without --yarn", "heddle down"]);
    heddle(&["down"]).ok();
    assert!(heddle(&["up", "--yarn"]).ok().contains("heddle yarn-config"));
    assert!(fronts(&cluster, "local/admin.toml")[0].address.starts_with("127.0.0.1:"));
}

#[test]
fn a_standby_sends_clients_on_and_takes_over_their_applications() {
    if !with_etcd() {
        return;
    }
    let (etcd, addresses) = (Etcd::start(1, &[]), [own_address(), own_address()]);
    let urls = etcd.urls();
    let mut cluster = Cluster::on_etcd(programs("debug"), etcd, 1, &["--yarn", &addresses[0]]);
    cluster.add_node("n1", &[]);
    cluster.add_manager("rm2", &["--etcd", &urls, "--yarn", &addresses[1]]);
    let listed = |cluster: &Cluster| {
        Vec::from_iter(fronts(cluster, "rm2/admin.toml").into_iter().map(|it| it.address))
    };
    eventually("the leader to name both", || (listed(&cluster) == addresses).then_some(()));

    let first = User::admin(&cluster);
    let mut second = first.clone();
    second.address.clone_from(&addresses[1]);
    first.until_nodes_serve(1);
    second.new_id().fails("StandbyException", "is a standby");
    // The node joined before the standby did.
    let knows_both =
        format!("until grep -q {} $HADOOP_CONF_DIR/yarn-site.xml; do sleep 0.1; done; exit 9", addresses[1]);
    let checked =
        first.report_when(first.submit(submission(&knows_both)).unwrap(), YarnApplicationState::Failed);
    assert!(checked.diagnostics().contains('9'), "{checked:?}");

    let (id, unused) = (first.play().application, first.new_id().unwrap());
    cluster.stop_daemon("rm", Signal::SIGKILL);
    second.until_nodes_serve(1);
    assert_eq!(second.report(id).unwrap().yarn_application_state(), YarnApplicationState::Running);
    second
        .submit(hadoop::ApplicationSubmissionContext { application_id: Some(unused), ..submission("true") })
        .unwrap();
    assert_eq!(listed(&cluster), [&*addresses[1], &*addresses[0]], "one that is down is still named");
}
