//! A kill is no damage, wherever it lands.

use std::{collections::BTreeSet, thread, time::Duration};

use heddle_client::{Client, Job};
use integration_tests::{Cluster, until};
use nix::sys::signal::Signal;
use tokio::sync::watch;

/// Half of them land among commits, and half while it may still be opening its store.
const KILLS: usize = 50;

#[test]
fn fifty_kills_lose_no_acknowledged_job_and_leave_a_store_that_opens() {
    let (mut cluster, mut rng) = (Cluster::start(0), fastrand::Rng::with_seed(1));
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let client = runtime.block_on(Client::from_file(cluster.admin())).unwrap();
    let (acknowledged, stop) = (watch::Sender::new(BTreeSet::new()), watch::Sender::new(false));
    // The longest takes several of the store's chunks.
    let submitters = [10, 3000, 20_000].map(|length| {
        let (client, acknowledged, stop) = (client.clone(), acknowledged.clone(), stop.subscribe());
        runtime.spawn(async move {
            while !*stop.borrow() {
                let job = client.submit(&Job::new(["echo", &"x".repeat(length)])).await.unwrap();
                acknowledged.send_modify(|ids| assert!(ids.insert(job.id), "{} was given out twice", job.id));
            }
        })
    });
    for _ in 0..KILLS / 2 {
        let goal = acknowledged.borrow().len() + rng.usize(1..6);
        until("more submits", || acknowledged.borrow().len() >= goal);
        cluster.stop_daemon("rm", Signal::SIGKILL);
        cluster.spawn_daemon("rm");
        thread::sleep(Duration::from_millis(rng.u64(..100)));
        cluster.stop_daemon("rm", Signal::SIGKILL).fails(137, &[]);
        cluster.start_daemon("rm");
    }
    stop.send_replace(true);
    until("the last submits", || submitters.iter().all(|submitter| submitter.is_finished()));
    submitters.into_iter().for_each(|submitter| runtime.block_on(submitter).unwrap());
    cluster.restart_daemon("rm", Signal::SIGKILL);
    let known = runtime.block_on(client.list(&[])).unwrap();
    assert_eq!(BTreeSet::from_iter(known.iter().map(|job| job.id)), *acknowledged.borrow());
}
