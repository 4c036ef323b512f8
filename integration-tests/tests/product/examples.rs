//! The job files in `examples/` do what they say.

use integration_tests::{Cluster, repository, until};

#[test]
fn word_count() {
    let (cluster, folder) = (Cluster::start(2), repository().join("examples/word-count"));
    cluster.heddle(["submit".as_ref(), folder.join("job.toml").as_os_str(), "--wait".as_ref()]).ok();
    assert_eq!(
        crate::sorted(&cluster.heddle(["logs", "word-count"]).ok()),
        ["0: 9 warp.txt", "1: 12 weft.txt"]
    );
}

#[test]
fn ticker() {
    let cluster = Cluster::start(1);
    cluster.heddle(["submit".as_ref(), repository().join("examples/ticker.toml").as_os_str()]).ok();
    cluster.heddle(["wait", "ticker", "--running"]).ok();
    until("a tick", || {
        cluster.heddle(["logs", "ticker", "--task", "1"]).ok().contains("tick from task 1 on n1")
    });
}
