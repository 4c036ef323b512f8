//! The client crate, for what the command line does not show.

use heddle_client::{Client, Error, Job, JobId, JobState, LogOptions, NodeState};
use integration_tests::{Cluster, is_alive};
use nix::sys::signal::Signal;
use tokio_stream::StreamExt;

use crate::AWAIT_GO;

#[tokio::test]
async fn a_watch_goes_on_to_the_end_across_a_restart() {
    let mut cluster = Cluster::start(1);
    let client = Client::from_file(cluster.admin()).await.unwrap();
    let mut job = Job::shell(AWAIT_GO);
    job.workdir = Some(cluster.path(""));
    let id = client.submit(&job).await.unwrap().id;
    let mut statuses = Box::pin(client.watch(id));
    while statuses.next().await.unwrap().unwrap().state != JobState::Running {}

    cluster.stop_daemon("rm", Signal::SIGKILL);
    cluster.write("go", "");
    cluster.start_daemon("rm");
    let rest: Vec<_> = statuses.collect::<Result<_, _>>().await.unwrap();
    assert_eq!(rest.last().unwrap().state, JobState::Succeeded);
}

#[tokio::test]
async fn errors_can_be_told_apart_without_reading_them() {
    let cluster = Cluster::start(1);
    let client = Client::from_file(cluster.admin()).await.unwrap();
    let mut job = Job::new(["sleep", "999"]);
    job.name = Some("only".into());
    let id = client.submit(&job).await.unwrap().id;
    assert!(matches!(client.submit(&job).await, Err(Error::NameInUse(_))));
    assert!(matches!(client.submit(&Job::new([""])).await, Err(Error::InvalidJob(_))));
    assert!(matches!(client.find("other").await, Err(Error::NotFound(_))));
    assert!(matches!(client.wait(JobId(9)).await, Err(Error::NotFound(_))));
    assert!(matches!(client.logs(id, LogOptions::task(1)).read_to_end().await, Err(Error::NotFound(_))));
    assert_eq!(client.kill(id).await.unwrap().state, JobState::Killed);
}

/// Compiles only if every call can be handed to `tokio::spawn`.
#[expect(dead_code)]
fn every_call_can_be_spawned(client: Client, job: JobId) {
    tokio::spawn(async move {
        let _ = (
            client.wait(job).await,
            client.kill(job).await,
            client.rerun(job, heddle_client::Rerun::All).await,
        );
        let _ = (client.list(&[]).await, client.nodes().await, client.create_token("", None).await);
        let _ = client.tasks(job, &[]).collect::<Vec<_>>().await;
        let _ = client.logs(job, LogOptions::task(0)).read_to_end().await;
    });
}

#[tokio::test]
async fn a_long_list_comes_in_pages() {
    let cluster = Cluster::start(0);
    let client = Client::from_file(cluster.admin()).await.unwrap();
    let mut submits = tokio::task::JoinSet::new();
    for client in vec![client.clone(); 2100] {
        submits.spawn(async move { client.submit(&Job::new(["true"])).await.unwrap() });
    }
    submits.join_all().await;
    assert!(client.list(&[]).await.unwrap().iter().map(|job| job.id.0).eq((1..=2100).rev()));
}

#[tokio::test]
async fn a_drain_is_waited_for_until_the_node_is_empty() {
    let cluster = Cluster::start(2);
    let client = Client::from_file(cluster.admin()).await.unwrap();
    cluster.submit("held", &format!("nodes = ['n2']\ncommand = '{AWAIT_GO}'"));
    let task = cluster.pids("held")[0];
    cluster.heddle(["drain", "n2"]).ok();
    let (drained, _) = tokio::join!(client.wait_for_drain(&["n2"]), async { cluster.write("go", "") });
    let states = Vec::from_iter(drained.unwrap().into_iter().map(|node| (node.name, node.state)));
    assert_eq!((states, is_alive(task)), (vec![("n2".into(), NodeState::Decommissioned)], false));
}
