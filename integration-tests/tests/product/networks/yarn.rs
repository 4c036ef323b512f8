//! The YARN front of a node that is not on its resource manager's machine.

use std::{
    fs::File,
    os::fd::{AsFd, AsRawFd},
    process,
};

use integration_tests::{Cluster, until};
use rustix::thread::{UnshareFlags, move_into_link_name_space, unshare_unsafe};
use yarn_player::User;

use super::{move_manager, on_own_network, shell};

/// A network namespace.
struct Machine(File);

impl Machine {
    /// The present one as 10.7.0.1, and a new one as 10.7.0.2, with a cable between them.
    fn pair() -> [Self; 2] {
        let present = || Self(File::open("/proc/thread-self/ns/net").unwrap());
        let first = present();
        #[expect(unsafe_code)]
        // SAFETY: No descriptors are unshared.
        unsafe { unshare_unsafe(UnshareFlags::NEWNET) }.unwrap();
        let (second, path) = (present(), format!("/proc/{}/fd/{}", process::id(), first.0.as_raw_fd()));
        shell(&format!("ip link set lo up; ip link add card2 type veth peer name card1 netns {path}"));
        for (machine, n) in [(&first, 1), (&second, 2)] {
            machine.enter();
            shell(&format!("ip address add 10.7.0.{n}/24 dev card{n}; ip link set card{n} up"));
        }
        [first, second]
    }

    fn enter(&self) {
        move_into_link_name_space(self.0.as_fd(), None).unwrap();
    }
}

#[test]
fn a_node_on_another_machine_serves_only_once_that_is_allowed() {
    on_own_network(|| {
        let (mut cluster, [managers, nodes]) = (Cluster::start(0), Machine::pair());
        let serve = |cluster: &mut Cluster, flags: &[&str]| {
            managers.enter();
            move_manager(cluster, &[&["--listen", "10.7.0.1:7000"], flags].concat());
            nodes.enter();
        };
        serve(&mut cluster, &["--yarn", "127.0.0.1:8032"]);
        cluster.add_node("n1", &[]);
        until("its refusal", || cluster.daemon("n1").stderr().contains("only on another machine's loopback"));
        assert!(!cluster.path("n1/yarn-port").exists());

        serve(&mut cluster, &["--yarn", "10.7.0.1:8032", "--yarn-unencrypted"]);
        let admin = User::admin(&cluster);
        admin.until_nodes_serve(1);
        let mut master = admin.play();
        // So that the node's port is dialled over the cable.
        managers.enter();
        let [container] = master.obtain();
        master.run(&container, "test $NM_HOST = 10.7.0.2");
        assert_eq!(master.end_of(&container).exit_status(), 0);
    });
}
