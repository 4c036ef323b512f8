//! Much work leaves the store no larger, and no list or report outgrows a message.

use std::fs::{self, File};

use heddle_client::{Client, Job, JobStatus};
use heddle_protocol::{
    transport::Bearer,
    wire::{self, cluster_client::ClusterClient},
};
use heddle_store::Store;
use integration_tests::{Cluster, until};
use nix::sys::signal::Signal;
use serde_json::json;
use tokio::task::JoinSet;

/// Kills the resource manager, counts its records and the bytes in them, and starts it again. The audit log and the
/// history of use are meant to outlast jobs, and have bounds of their own, so they are counted apart.
async fn stored(cluster: &mut Cluster) -> (usize, usize, usize) {
    cluster.stop_daemon("rm", Signal::SIGKILL);
    let folder = cluster.path("rm/store");
    let Err(heddle_store::Error::Format { found, .. }) = Store::open(&folder, "unknown") else {
        panic!("the store names its format")
    };
    let (store, mut contents) = Store::open(&folder, found.leak()).unwrap();
    store.close().await;
    cluster.start_daemon("rm");
    let audited = contents.keys().filter(|key| key[0] == b'a').count();
    contents.retain(|key, _| !matches!(key[0], b'a' | b'U'));
    (contents.len(), contents.values().map(Vec::len).sum(), audited)
}

async fn submit_all(client: &Client, jobs: impl Iterator<Item = Job>) -> Vec<JobStatus> {
    let submit = |job| {
        let client = client.clone();
        async move { client.submit(&job).await.unwrap() }
    };
    JoinSet::from_iter(jobs.map(submit)).join_all().await
}

#[tokio::test]
async fn rounds_of_jobs_that_are_purged_leave_the_store_as_large_as_it_was() {
    const JOBS: usize = 60;
    const LENGTH: usize = 50_000;
    let mut cluster = Cluster::with_flags(1, &["--keep-keys", "0", "--node-timeout", "60s"], &[]);
    let (mut records, mut sizes) = (Vec::new(), Vec::new());
    for round in 1..=5 {
        let client = Client::from_file(cluster.admin()).await.unwrap();
        let noise = || String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(LENGTH));
        for job in submit_all(&client, (0..JOBS).map(|_| Job::new(["true", &noise()]))).await {
            assert_eq!(client.wait(job.id).await.unwrap().counts.succeeded, 1);
        }
        assert_eq!(cluster.heddle(["purge", "--all"]).ok(), format!("purged {JOBS} jobs"));
        let (kept, _, audited) = stored(&mut cluster).await;
        records.push(kept);
        assert_eq!(audited, 1 + round * (JOBS + 1), "the node's joining, and each submit and purge");
        sizes.push(fs::metadata(cluster.path("rm/store/db")).unwrap().len() as usize);
    }
    assert_eq!(records, [records[0]; 5]);
    // Without reuse, each round would add its jobs at least once.
    assert!(sizes[4] < sizes[0].max(sizes[1]) + 2 * JOBS * LENGTH, "{sizes:?}");
}

#[tokio::test]
async fn a_million_tasks_take_little_room_and_an_absurd_count_is_refused() {
    let mut cluster = Cluster::with_flags(1, &["--keep-keys", "0"], &[]);
    let empty = stored(&mut cluster).await;
    cluster.submit("vast", "tasks = 1000000\ncommand = 'echo >> runs; exec sleep 999'");
    until("the node to be full", || cluster.lines("runs").len() == 4);
    assert_eq!(cluster.heddle(["kill", "vast", "--json"]).json()["counts"]["killed"], 1_000_000);
    let (records, bytes, _) = stored(&mut cluster).await;
    assert!(records < empty.0 + 30 && bytes < empty.1 + 4096, "{records} records of {bytes} bytes");
    assert_eq!(cluster.events("node_lost"), [""; 0]);
    cluster.heddle(["purge", "vast"]).ok();
    assert_eq!(stored(&mut cluster).await.0, empty.0 + 1, "only the number of the last job");

    cluster.write("absurd.toml", "name = 'absurd'\ntasks = 4294967295\ncommand = 'true'");
    cluster.heddle(["submit", "absurd.toml"]).fails(2, &["10000000"]);
    // The resource manager does not rely on its clients for that.
    let admin = heddle_client::Credentials::load(&cluster.admin()).unwrap();
    let (channel, token) =
        (admin.endpoint().unwrap().connect().await.unwrap(), Bearer::new(&admin.token).unwrap());
    let launch = Some(wire::Launch { script: "true".into(), ..Default::default() });
    let (kind, size) = (wire::JobKind::Batch.into(), Some(crate::played_master::SIZE));
    let role = wire::Role {
        name: "main".into(),
        kind,
        tasks: u32::MAX,
        size,
        launch,
        max_unavailable: 1,
        ..Default::default()
    };
    let master = Some(wire::MasterSpec { size, attempts: 1, ..Default::default() });
    let spec = Some(wire::JobSpec { kind, master, roles: vec![role], ..Default::default() });
    let refusal =
        ClusterClient::new(token.on(channel)).submit(wire::SubmitRequest { spec, key: String::new() }).await;
    let refusal = refusal.unwrap_err();
    assert!(refusal.message().contains("10000000"), "{refusal}");
}

#[tokio::test]
async fn a_list_of_more_than_a_message_arrives_whole() {
    // Their roles' names alone come to over 4 MiB.
    const JOBS: u64 = 1100;
    let cluster = Cluster::start(0);
    let roles = String::from_iter((0..32).map(|role| format!("role.r{role:0127} = {{}}\n")));
    let mut job =
        Job::load(cluster.write("wide.toml", format!("name = 'wide'\ncommand = 'true'\n{roles}"))).unwrap();
    job.name = None;
    let client = Client::from_file(cluster.admin()).await.unwrap();
    submit_all(&client, (0..JOBS).map(|_| job.clone())).await;
    let listed = cluster.heddle(["list", "--json"]).json();
    let listed = listed
        .as_array()
        .unwrap()
        .iter()
        .map(|job| (job["id"].clone(), job["roles"].as_array().unwrap().len()));
    assert!(listed.eq((1..=JOBS).rev().map(|id| (json!(format!("j{id}")), 32))));
}

#[test]
fn thousands_of_results_reach_a_resource_manager_that_was_away() {
    const TASKS: usize = 2000;
    let mut cluster = Cluster::with_flags(1, &["--node-timeout", "60s"], &["--memory", "64GiB"]);
    let gate = File::open(cluster.write("gate", "")).unwrap();
    gate.lock().unwrap();
    let script = "echo >> began; exec flock --shared --no-fork gate echo $HEDDLE_TASK >> ended";
    cluster.submit("many", &format!("tasks = {TASKS}\ncpus = 0.001\nmemory = '16MiB'\ncommand = '{script}'"));
    // In steps, since patience is for one that makes no progress.
    for goal in (0..=TASKS).step_by(200) {
        until("the tasks to begin", || cluster.lines("began").len() >= goal);
    }
    cluster.stop_daemon("rm", Signal::SIGKILL);
    gate.unlock().unwrap();
    until("the tasks to end", || cluster.lines("ended").len() == TASKS);
    cluster.start_daemon("rm");
    assert_eq!(cluster.heddle(["wait", "many", "--json"]).json()["counts"]["succeeded"], TASKS);
    assert_eq!(cluster.lines("began").len(), TASKS);
}

#[test]
fn a_huge_job_file_is_refused_and_a_huge_stored_log_is_read() {
    let cluster = Cluster::start(1);
    cluster.write("huge.toml", format!("name = 'huge'\ncommand = 'true'\nenv.A = '{}'", "x".repeat(5 << 20)));
    cluster.heddle(["submit", "huge.toml"]).fails(2, &["huge.toml", "the limit of 1MiB"]);

    let mut content = vec![0; 50 << 20];
    fastrand::Rng::with_seed(1).fill(&mut content);
    cluster.write("content", &content);
    cluster.submit("chatty", "command = 'cat content'");
    cluster.heddle(["wait", "chatty"]).ok();
    assert!(cluster.heddle(["logs", "chatty", "--task", "0"]).bytes() == content);
}
