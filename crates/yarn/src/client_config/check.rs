//! Finds out on the nodes, with one small job, what would otherwise fail an application obscurely.

use std::{
    collections::BTreeMap,
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    time::Duration,
};

use anyhow::{Context, ensure};
use futures_util::TryStreamExt;
use heddle_client::{
    Client, Cpus, Error, ExitReason, Job, JobId, JobState, LogOptions, LogSource, NodeState, NodeStatus,
    TaskStatus,
    cli::{interruption, tell},
};
use tempfile::TempDir;
use tokio::time::timeout;

use super::staging::Staging;

/// How long the nodes have to answer. A full one never does.
const PATIENCE: Duration = Duration::from_secs(10);
/// A task that hangs on a dead mount may take long to stop.
const TIDYING_PATIENCE: Duration = Duration::from_secs(3);
const NODES_NAMED: usize = 10;
const UNCHECKED: &str =
    "--no-check writes the folder all the same, which is enough to list and kill applications";

pub enum Verdict {
    NothingWrong,
    /// By a signal, for which this is the exit code.
    Interrupted(u8),
}

/// What one node's task found.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Finding {
    CannotStart(String),
    Nameless { uid: u32 },
    OtherAccount { uid: u32 },
    NotShared,
    ReadOnly,
    Silent,
}

/// Fails with every problem that it finds. A node that does not answer is only warned of.
pub async fn nodes(
    client: &Client,
    user: &str,
    staging: &Staging,
    queue: Option<String>,
) -> anyhow::Result<Verdict> {
    let serving = client.nodes().await?.into_iter().filter(|node| would_run_applications(node, user));
    let nodes = Vec::from_iter(serving.map(|node| node.name));
    if nodes.is_empty() {
        tell(
            "warning",
            "no node can run your applications now, so none was checked\nhint: see `heddle nodes`",
        );
        return Ok(Verdict::NothingWrong);
    }
    let interrupted = interruption()?;
    let probe = make_probe(staging).map_err(|cause| {
        let hint = "hint: name a folder that you can write to, and that all nodes share, with --staging-dir";
        anyhow::anyhow!("cannot write in the staging folder {}: {cause}\n{hint}", staging.own)
    })?;
    let job = client.submit(&job(&nodes, &probe, queue)).await;
    let job = job.context("cannot submit the job that checks the nodes, which --no-check skips")?.id;
    let outcome = tokio::select! {
        findings = findings(client, job, &nodes, staging) => Ok(findings),
        Ok(code) = interrupted => Err(code),
    };
    let _ = timeout(TIDYING_PATIENCE, async { client.purge(&[client.kill(job).await?.id]).await }).await;
    let mut findings = match outcome {
        Ok(findings) => findings?,
        Err(code) => return Ok(Verdict::Interrupted(code)),
    };

    if let Some(silent) = findings.remove(&Finding::Silent) {
        tell("warning", &Finding::Silent.describe(&silent, user, staging));
    }
    let problems = Vec::from_iter(findings.iter().map(|(it, nodes)| it.describe(nodes, user, staging)));
    ensure!(problems.is_empty(), "your applications would fail\n{}\nhint: {UNCHECKED}", problems.join("\n"));
    Ok(Verdict::NothingWrong)
}

fn would_run_applications(node: &NodeStatus, user: &str) -> bool {
    let is_open = node.state == NodeState::Running && node.connected;
    is_open && node.yarn_address.is_some() && node.only_user.as_ref().is_none_or(|only| only == user)
}

/// A folder that only its owner can enter, as Spark and Flink make for each application.
fn make_probe(staging: &Staging) -> io::Result<TempDir> {
    fs::create_dir_all(&staging.own)?;
    let private = Permissions::from_mode(0o700);
    let probe =
        tempfile::Builder::new().prefix(".heddle-check-").permissions(private).tempdir_in(&staging.own)?;
    fs::write(probe.path().join("proof"), "")?;
    Ok(probe)
}

fn job(nodes: &[String], probe: &TempDir, queue: Option<String>) -> Job {
    let mut job = Job::shell(include_str!("check.sh"));
    job.env.insert("PROBE".into(), probe.path().into());
    (job.nodes, job.queue) = (nodes.to_vec(), queue);
    // So that it preempts nothing, and fits wherever anything would.
    (job.opportunistic, job.cpus) = (true, Cpus(1));
    (job.time_limit, job.stop_grace, job.master.attempts) = (Some(2 * PATIENCE), Duration::ZERO, 1);
    job
}

/// The nodes that have each problem.
async fn findings<'a>(
    client: &Client,
    job: JobId,
    nodes: &'a [String],
    staging: &Staging,
) -> anyhow::Result<BTreeMap<Finding, Vec<&'a str>>> {
    let mut answers = BTreeMap::new();
    if let Ok(listened) = timeout(PATIENCE, listen(client, job, &mut answers)).await {
        listened?;
    }
    let status = client.status(job).await?;
    let tasks: Vec<_> = client.tasks(job, &[]).try_collect().await?;
    let has_begun = tasks.iter().any(|task| task.node.is_some());
    ensure!(
        has_begun || status.state != JobState::Failed,
        "your jobs cannot start: {}\nhint: {UNCHECKED}",
        status.diagnostics
    );
    let mut findings = BTreeMap::<_, Vec<_>>::new();
    for (node, task) in nodes.iter().zip(&tasks) {
        let answer = answers.get(&task.index).and_then(|answer| read_answer(answer, staging.uid.as_raw()));
        for finding in answer.unwrap_or_else(|| vec![unanswered(task)]) {
            findings.entry(finding).or_default().push(&**node);
        }
    }
    Ok(findings)
}

/// Gathers what each task prints, until the job ends.
async fn listen(client: &Client, job: JobId, answers: &mut BTreeMap<u32, String>) -> Result<(), Error> {
    let mut options = LogOptions::of(LogSource::AllTasks);
    options.follow = true;
    let mut logs = client.logs(job, options);
    while let Some(pieces) = logs.next().await? {
        for piece in pieces {
            let answer = answers.entry(piece.task.unwrap_or_default()).or_default();
            answer.push_str(&String::from_utf8_lossy(&piece.data));
        }
    }
    Ok(())
}

/// None unless it is whole.
fn read_answer(answer: &str, own_uid: u32) -> Option<Vec<Finding>> {
    let words = Vec::from_iter(answer.split_once('\n')?.0.split(' '));
    let uid = words.first()?.parse().ok()?;
    let [named, reads, writes] = ["named", "reads", "writes"].map(|word| words.contains(&word));
    let of_folder = match (reads, writes) {
        (true, true) => None,
        (true, false) => Some(Finding::ReadOnly),
        (false, _) if uid == own_uid || uid == 0 => Some(Finding::NotShared),
        (false, _) => Some(Finding::OtherAccount { uid }),
    };
    Some((!named).then_some(Finding::Nameless { uid }).into_iter().chain(of_folder).collect())
}

fn unanswered(task: &TaskStatus) -> Finding {
    match task.reason {
        Some(ExitReason::LaunchFailed | ExitReason::NodeFault) => Finding::CannotStart(task.message.clone()),
        _ => Finding::Silent,
    }
}

impl Finding {
    fn describe(
        &self,
        nodes: &[&str],
        user: &str,
        Staging { uid: own_uid, account, own, .. }: &Staging,
    ) -> String {
        let new_token =
            format!("an admin can run them as you: heddle token create --user {user} --account {account}");
        let problem = match self {
            Self::CannotStart(cause) => format!("your tasks cannot start: {cause}"),
            Self::Nameless { uid } => format!(
                "your tasks run as uid {uid}, which has no account name there, and Hadoop fails without one\n\
                 hint: {new_token}"
            ),
            Self::OtherAccount { uid } => format!(
                "your tasks run as uid {uid}, and cannot read the private staging folders that Spark and Flink \
                 make in {own} as {account} (uid {own_uid})\nhint: {new_token}"
            ),
            Self::NotShared => format!(
                "your tasks cannot read what is written here in the staging folder {own}\n\
                 hint: mount it there at the same path, or name a shared folder with --staging-dir"
            ),
            Self::ReadOnly => format!(
                "your tasks cannot write in the staging folder {own}, so they could not clear it\n\
                 hint: mount it there for writing, or name another with --staging-dir"
            ),
            Self::Silent => format!(
                "the check did not run within {PATIENCE:?}, for want of room or because {own} hangs\n\
                 hint: run this again when the cluster is less busy"
            ),
        };
        let (named, others) = nodes.split_at(nodes.len().min(NODES_NAMED));
        let others = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
        format!("on {}{others}: {problem}", named.join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::{Finding::*, *};

    #[test]
    fn an_answer_tells_a_wrong_account_from_a_folder_that_is_not_shared() {
        let cases = [
            ("1000 named reads writes\n", Some(vec![])),
            ("0 named reads writes\n", Some(vec![])),
            ("1000 named reads\n", Some(vec![ReadOnly])),
            ("1000 named\n", Some(vec![NotShared])),
            ("0 named\n", Some(vec![NotShared])),
            ("1001 named\n", Some(vec![OtherAccount { uid: 1001 }])),
            ("7\n", Some(vec![Nameless { uid: 7 }, OtherAccount { uid: 7 }])),
            ("1000 named", None),
        ];
        for (answer, expected) in cases {
            assert_eq!(read_answer(answer, 1000), expected, "{answer}");
        }
    }
}
