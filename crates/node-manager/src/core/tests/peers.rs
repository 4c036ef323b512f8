//! When a job's peers file is written, and with what.

use heddle_protocol::wire::Peers;

use super::*;

const JOB: JobId = JobId(1);

impl Node {
    fn start_with_peers(&mut self, id: u64) {
        self.start_in(Context { peers: true, launch: launch("a"), ..Context::default() }, task(id, 1));
        self.settle();
    }

    fn tell_peers(&mut self, tasks: &[u32], change: Peers) {
        let running = tasks.iter().map(|&task| Peer { task, node: "n2".into(), ..Peer::default() }).collect();
        self.order(NodeOrders {
            peers: vec![Peers { job: JOB.0, running, ..change }],
            ..NodeOrders::default()
        });
    }

    /// Finishes the write that is under way, and gives the tasks in it.
    fn written(&mut self) -> Option<Vec<u32>> {
        let Effect::WritePeers { peers, .. } = self.others.pop()? else { panic!("expected a write") };
        assert!(self.others.is_empty(), "one thing is done at a time");
        self.event(Event::PeersFiled(JOB, Ok(())));
        self.settle();
        Some(peers.iter().map(|peer| peer.task).collect())
    }
}

#[test]
fn only_the_first_task_waits_for_the_file() {
    let mut node = Node::connected();
    node.tell_peers(&[4], Peers { afresh: true, ..Peers::default() });
    node.pass(29_000);
    node.start_with_peers(1);
    assert_eq!((node.launches, node.written(), node.launches), (0, Some(vec![4]), 1));
    node.start_with_peers(2);
    assert_eq!((node.launches, node.written()), (2, None));
    assert_eq!(node.variable("HEDDLE_PEERS"), Some("j1.peers.json"));
}

#[test]
fn changes_share_a_write_and_half_of_one_is_never_written() {
    let mut node = Node::connected();
    node.start_with_peers(1);
    node.tell_peers(&[1, 2], Peers::default());
    assert_eq!(node.written(), Some(vec![]));
    node.tell_peers(&[3], Peers { gone: vec![1], ..Peers::default() });
    node.pass(20);
    assert_eq!(node.written(), Some(vec![2, 3]));

    node.tell_peers(&[5], Peers { afresh: true, more: true, ..Peers::default() });
    node.pass(1000);
    assert_eq!(node.written(), None);
    node.tell_peers(&[6], Peers::default());
    assert_eq!(node.written(), Some(vec![5, 6]));
}

#[test]
fn the_file_is_not_rewritten_while_no_task_is_here_to_read_it() {
    let mut node = Node::connected();
    node.start_with_peers(1);
    node.written();
    node.tell_peers(&[4], Peers::default());
    node.stop(1);
    node.settle();
    node.pass(500);
    assert_eq!(node.written(), None);
    node.start_with_peers(2);
    assert_eq!(node.written(), Some(vec![4]));
}

#[test]
fn the_file_outlives_a_restart_and_goes_with_its_job() {
    let mut node = Node::connected();
    node.tell_peers(&[4], Peers::default());
    node.start_with_peers(1);
    node.written();
    node.restart();
    node.start_with_peers(2);
    assert_eq!((node.core.needs_peers(JOB), node.written(), node.launches), (true, None, 2));
    node.tell_peers(&[4], Peers { afresh: true, ..Peers::default() });
    node.written();

    [1, 2].into_iter().for_each(|id| node.stop(id));
    node.settle();
    node.pass(1000);
    // A grant that was made before the job left brings no fresh list.
    node.start_with_peers(3);
    assert!(matches!(node.others.pop(), Some(Effect::RemovePeers(JOB))) && node.others.is_empty());
    node.event(Event::PeersFiled(JOB, Ok(())));
    assert_eq!((node.written(), node.launches), (Some(vec![4]), 3));
}

#[test]
fn a_list_is_forgotten_only_if_its_job_is_not_here() {
    for (mut node, kept) in [(Node::connected(), false), (Node::running(launch("a")), true)] {
        node.tell_peers(&[4], Peers::default());
        node.pass(60_000);
        assert_eq!((node.core.rosters.contains_key(&JOB), node.written()), (kept, None));
    }
}

#[test]
fn a_task_does_not_start_without_its_file() {
    let mut node = Node::connected();
    node.start_with_peers(1);
    node.event(Event::PeersFiled(JOB, Err(Exit::because(ExitReason::NodeFault, "no room"))));
    assert_eq!((node.exit_reason(), node.launches), (Some(ExitReason::NodeFault), 0));
}
