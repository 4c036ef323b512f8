//! Advertised addresses, host names, IPv6, and a resource manager that moves.

use std::fs;

use heddle_protocol::credentials::Credentials;
use integration_tests::{Cluster, own_host, signal};
use nix::sys::signal::Signal;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    runtime::Runtime,
};

use super::{host_of, move_manager, on_own_network, shell};

/// A machine whose one network card has no IPv4 address.
const ONLY_IPV6: &str =
    "ip link add card type veth peer name wall; ip address add fd00:7::1/64 dev card nodad
    ip link set wall up; ip link set card up
    until ip link show card | grep -q 'state UP'; do sleep 0.01; done";

fn advertised(cluster: &Cluster) -> String {
    Credentials::load(&cluster.admin()).unwrap().address
}

/// Passes connections on, as a published port does, for as long as the runtime is kept.
fn forward(runtime: &Runtime, from: &str, to: &'static str) {
    let listener = runtime.block_on(TcpListener::bind(from)).unwrap();
    runtime.spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            tokio::spawn(
                async move { copy_bidirectional(&mut near, &mut TcpStream::connect(to).await?).await },
            );
        }
    });
}

/// A service's master and task outlast `change`, and the same master then restarts the task.
fn assert_work_outlasts(cluster: &mut Cluster, change: impl FnOnce(&mut Cluster)) {
    cluster.submit_writers("kv", "");
    let (writer, master) = (cluster.stint("kv", 0, 0), cluster.status("kv")["master"].clone());
    change(cluster);
    assert_eq!(cluster.heddle(["run", "echo", "new"]).ok(), "new");
    cluster.assert_writing(&writer);
    signal(writer.pid, Signal::SIGKILL);
    cluster.stint_after(&writer);
    assert_eq!((&cluster.status("kv")["master"], cluster.events("node_lost")), (&master, vec![]));
}

#[test]
fn daemons_are_reached_by_the_names_that_they_advertise_and_not_where_they_listen() {
    on_own_network(|| {
        fs::write("/etc/hosts", "127.0.1.1 rm.test\n127.0.1.2 heddle_node_1\n").unwrap();
        let (runtime, mut cluster) = (Runtime::new().unwrap(), Cluster::start(0));
        forward(&runtime, "127.0.1.1:80", "127.0.2.1:7000");
        forward(&runtime, "127.0.1.2:81", "127.0.2.2:7001");
        move_manager(&mut cluster, &["--listen", "127.0.2.1:7000", "--advertise", "rm.test:80"]);
        cluster.add_node("n1", &["--listen", "127.0.2.2:7001", "--advertise", "heddle_node_1:81"]);
        assert_eq!(advertised(&cluster), "rm.test:80");
        assert_eq!(cluster.node("n1")["address"], "heddle_node_1:81");
        assert_eq!(host_of(&cluster, "n1"), "heddle_node_1");
    });
}

#[test]
fn ipv6_works_on_loopback_and_on_the_wildcard() {
    on_own_network(|| {
        for listen in ["[::1]:7000", "[::]:7000"] {
            let mut cluster = Cluster::start(0);
            move_manager(&mut cluster, &["--listen", listen]);
            cluster.add_node("n1", &[]);
            cluster.add_node("n2", &["--listen", "[::]:0"]);
            cluster.add_node("n3", &["--advertise", "[::1]:7003"]);
            assert_eq!(advertised(&cluster), "[::1]:7000");
            assert_eq!(["n1", "n2", "n3"].map(|node| host_of(&cluster, node)), ["::1"; 3]);
        }
    });
}

#[test]
fn a_machine_with_only_ipv6_needs_no_flags() {
    on_own_network(|| {
        shell(ONLY_IPV6);
        fs::write("/etc/hosts", "fd00:7::1 six.test\n").unwrap();
        let mut cluster = Cluster::start(0);
        move_manager(&mut cluster, &[]);
        cluster.add_node("n1", &[]);
        cluster.add_node("n2", &["--advertise", "six.test:7002"]);
        assert_eq!(advertised(&cluster), "[fd00:7::1]:7410");
        assert_eq!(["n1", "n2"].map(|node| host_of(&cluster, node)), ["fd00:7::1", "six.test"]);

        // A health check's URL gets its brackets, and state is copied from one such node to another.
        cluster.submit(
            "web",
            "kind = 'service'\nstateful = true\nports.http = 'auto'\n\
             command = 'echo run >> $HEDDLE_STATE_DIR/runs; cp $HEDDLE_STATE_DIR/runs .; \
                        exec python3 -m http.server --bind $HEDDLE_HOST $HEDDLE_PORT_HTTP'\n\
             health.http = 'http://${HEDDLE_HOST}:${HEDDLE_PORT_HTTP}/'",
        );
        cluster.heddle(["wait", "web", "--running"]).ok();
        for _ in ["there", "back"] {
            cluster.heddle(["move", "web", "--task", "0", "--to", "any", "--wait"]).ok();
        }
        assert_eq!(cluster.lines("runs").len(), 3);
    });
}

#[test]
fn a_name_that_comes_to_resolve_elsewhere_is_followed() {
    on_own_network(|| {
        fs::write("/etc/hosts", "127.0.1.1 rm.test\n").unwrap();
        let mut cluster = Cluster::start(0);
        move_manager(&mut cluster, &["--listen", "127.0.1.1:7000", "--advertise", "rm.test:7000"]);
        cluster.add_node("n1", &[]);
        assert_work_outlasts(&mut cluster, |cluster| {
            fs::write("/etc/hosts", "127.0.1.2 rm.test\n").unwrap();
            move_manager(cluster, &["--listen", "127.0.1.2:7000", "--advertise", "rm.test:7000"]);
        });
    });
}

#[test]
fn a_running_node_and_its_masters_follow_a_new_join_file() {
    assert_work_outlasts(&mut Cluster::start(1), |cluster| {
        move_manager(cluster, &["--listen", &format!("{}:0", own_host())]);
    });
}

#[test]
fn masters_follow_a_node_manager_that_is_restarted_with_a_new_join_file() {
    assert_work_outlasts(&mut Cluster::start(1), |cluster| {
        cluster.stop_daemon("n1", Signal::SIGTERM).ok();
        move_manager(cluster, &["--listen", &format!("{}:0", own_host())]);
        cluster.start_daemon("n1");
    });
}

#[test]
fn names_that_do_not_resolve_hold_up_no_one_while_one_does() {
    on_own_network(|| {
        let mut cluster = Cluster::start(0);
        for (from, to) in [("rm/join.toml", "join.toml"), ("rm/admin.toml", "admin.toml")] {
            let file = Credentials::load(&cluster.path(from)).unwrap();
            let address = format!("gone.test:7410, [fd00:7::9]:7410 ,{}", file.address);
            cluster.write(to, Credentials { address, ..file }.to_toml());
        }
        cluster.add_node("n1", &["--join", "join.toml"]);
        assert_eq!(cluster.heddle(["--config", "admin.toml", "run", "echo", "found"]).ok(), "found");
    });
}
