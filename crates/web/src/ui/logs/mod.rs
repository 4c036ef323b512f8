//! One log of a job, as a stream for its page or as a file.

mod reading;
mod text;

use std::time::Duration;

use axum::{
    body::Body,
    extract::Path,
    http::{Uri, header},
    response::{IntoResponse, Response, sse::Event},
};
use futures_util::{StreamExt, TryStreamExt, stream};
use heddle_client::{Client, Error, JobId, JobStatus, LogOptions, LogSource, Logs, Output, TaskId};
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until};

use self::reading::{Item, Reading};
use super::{
    live,
    visit::{Address, Choice},
};
use crate::{Caller, Problem};

const TAIL_LINES: u32 = 1000;
/// A task that writes byte by byte is passed on in batches.
const PAUSE: Duration = Duration::from_millis(50);
/// A log that grows by more than this in a second is not read through. Its tail is shown each second instead.
const BYTES_PER_SECOND: usize = 512 << 10;
const SECOND: Duration = Duration::from_secs(1);

/// The log that an address names with `task`, `output` and `run`. A task is named by its label.
pub fn chosen(job: &JobStatus, address: &Address) -> Result<LogOptions, Problem> {
    let label = address.text("task");
    let mut options = LogOptions::of(match label {
        "master" => LogSource::Master,
        "" => LogSource::Task(TaskId::new(job.roles.first().map_or(0, |role| role.number), 0).0),
        _ => {
            let (role, rest) = label.split_once('/').map_or((None, label), |(role, rest)| (Some(role), rest));
            let (index, copy) = rest.split_once('~').unwrap_or((rest, "0"));
            let (Ok(index), Ok(copy @ ..=TaskId::STANDBYS)) = (index.parse(), copy.parse()) else {
                return Err(address.unreadable("task"));
            };
            LogSource::Task(job.task(role, index)?.with_copy(copy).0)
        }
    });
    let output = address.chosen("output", &OUTPUTS)?;
    let has_one = options.source == LogSource::Master && job.application.is_none();
    options.outputs = vec![if has_one { Output::Stderr } else { output }];
    options.previous = address.chosen("run", &RUNS)?;
    Ok(options)
}

pub const OUTPUTS: [Choice<Output>; 2] =
    [("", "stdout", Output::Stdout), ("stderr", "stderr", Output::Stderr)];
pub const RUNS: [Choice<bool>; 2] = [("", "Latest run", false), ("previous", "Previous run", true)];

/// Sends the log's tail and follows it. With `after`, it leaves out what an earlier stream has sent.
pub async fn stream(Caller(client): Caller, Path(job): Path<String>, uri: Uri) -> Result<Response, Problem> {
    let (job, address) = (client.find(&job).await?, Address::of(&uri));
    if !job.may_view {
        // For the cluster's own refusal, before the response has begun.
        client.explain(job.id).await?;
    }
    let mut options = chosen(&job, &address)?;
    (options.follow, options.tail) = (!options.previous, Some(TAIL_LINES));
    let follower = Follower {
        logs: client.logs(job.id, options.clone()),
        reading: Reading::after(address.parsed("after")?),
        second: (Instant::now(), 0),
        client,
        job: job.id,
        options,
    };
    let events = stream::unfold(Some(follower), |follower| async {
        let mut follower = follower?;
        let last = |words: &str| Some((event("end", json!(words)), None));
        match follower.next().await.map_err(Problem::from) {
            Ok(Some(items)) => Some((
                event("log", json!({ "items": items, "after": follower.reading.place() })),
                Some(follower),
            )),
            Ok(None) if follower.reading.is_empty() => last("Nothing was written here."),
            Ok(None) => last("The log ends here."),
            // The page tries again, or finds that it is signed out.
            Err(problem) if problem.status.is_server_error() || problem.status == 401 => None,
            Err(problem) => last(&problem.message),
        }
    });
    // The page counts as connected from its first event, which a quiet log would not send.
    Ok(live::events(stream::iter([event("beat", json!(null))]).chain(events)).into_response())
}

/// The exact bytes that the node still has.
pub async fn download(
    Caller(client): Caller,
    Path(job): Path<String>,
    uri: Uri,
) -> Result<Response, Problem> {
    let job = client.find(&job).await?;
    let options = chosen(&job, &Address::of(&uri))?;
    let source = if let LogSource::Task(task) = options.source {
        job.label(TaskId(task)).to_string()
    } else {
        "master".into()
    };
    let name = format!("{}-{source}-{:?}", job.id, options.outputs[0]).to_lowercase();
    let name = name.replace(|it: char| !it.is_ascii_alphanumeric(), "-");
    let mut logs = client.logs(job.id, options);
    // A refusal comes with the first batch, while it can still be the response's status.
    let first = logs.next().await?;
    let rest = stream::try_unfold(logs, |mut logs| async {
        Ok::<_, Error>(logs.next().await?.map(|it| (it, logs)))
    });
    let batches = stream::iter(first.map(Ok)).chain(rest);
    let bytes =
        batches.map_ok(|pieces| stream::iter(pieces).map(|piece| Ok::<_, Error>(piece.data))).try_flatten();
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream".to_owned()),
        (header::CONTENT_DISPOSITION, format!("attachment; filename=\"{name}.log\"")),
    ];
    Ok((headers, Body::from_stream(bytes)).into_response())
}

struct Follower {
    client: Client,
    job: JobId,
    options: LogOptions,
    logs: Logs,
    reading: Reading,
    /// When this second began, and how many new bytes have been read in it.
    second: (Instant, usize),
}

impl Follower {
    async fn next(&mut self) -> Result<Option<Vec<Item>>, Error> {
        loop {
            let (began, bytes) = self.second;
            if bytes > BYTES_PER_SECOND {
                // Dropping the call at once stops the node from sending more.
                self.logs = self.client.logs(self.job, self.options.clone());
                sleep_until(began + SECOND).await;
            }
            if began.elapsed() >= SECOND {
                self.second = (Instant::now(), 0);
            }
            sleep(PAUSE).await;
            let Some(pieces) = self.logs.next().await? else { return Ok(None) };
            let items = Vec::from_iter(pieces.iter().flat_map(|piece| self.reading.take(piece.into())));
            self.second.1 += items.iter().map(Item::bytes).sum::<usize>();
            if !items.is_empty() {
                return Ok(Some(items));
            }
        }
    }
}

fn event(name: &str, data: serde_json::Value) -> Event {
    Event::default().event(name).data(data.to_string())
}
