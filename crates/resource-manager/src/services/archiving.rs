//! Fetches the logs of draining nodes into the archive, and deletes them with their jobs.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    convert::Infallible,
    io,
    sync::Arc,
    time::Duration,
};

use futures_util::{Stream, TryStreamExt};
use heddle_protocol::{
    Backoff, Time,
    transport::root_cause,
    units::plural,
    wire::{CollectRequest, JobLogs, collect_request::Wanted},
};
use prost::Message;
use tokio::{
    sync::Semaphore,
    task::JoinHandle,
    time::{sleep, timeout},
};
use tonic::Status;

use super::node_calls::NodeCalls;
use crate::{
    blocking::blocking,
    core::LogOrder,
    driver::Handle,
    files::ArchivedLogs,
    log_archive::{Mirror, NotKept, PackWriter, Span},
};

const NODES_AT_ONCE: usize = 8;
/// The longest that a node may say nothing during a fetch.
const PATIENCE: Duration = Duration::from_secs(10);
/// How many calls may fail in one fetch.
const ATTEMPTS: u32 = 3;
const JOBS_PER_CALL: usize = 50_000;
/// Past this much of a job that is not kept, a new call is cheaper than reading on.
const WASTE_LIMIT: usize = 4 << 20;
/// A sweep follows any event, such as a job's end, within the first of these. Logs also grow old with none.
const SWEEP_PAUSE: Duration = Duration::from_secs(10);
const SWEEP_INTERVAL: Duration = Duration::from_secs(3600);

pub struct Archivist {
    core: Handle,
    nodes: Arc<NodeCalls>,
    logs: Arc<ArchivedLogs>,
    turns: Semaphore,
}

impl Archivist {
    /// It works until the core stops.
    pub fn start(core: Handle, nodes: Arc<NodeCalls>, logs: Arc<ArchivedLogs>) -> Arc<Self> {
        let archivist = Arc::new(Self { core, nodes, logs, turns: Semaphore::new(NODES_AT_ONCE) });
        archivist.spawn(archivist.clone().take_orders());
        archivist.spawn(archivist.clone().keep_sweeping());
        archivist.spawn(archivist.clone().keep_mirroring());
        archivist
    }

    /// The process may outlive the core and lead again, so nothing is left to end by itself.
    fn spawn(&self, work: impl Future + Send + 'static) -> JoinHandle<()> {
        let core = self.core.clone();
        tokio::spawn(async move { drop(core.while_running(work).await) })
    }

    async fn take_orders(self: Arc<Self>) -> Option<Infallible> {
        let (mut news, mut fetches) = (self.core.drain_news(), HashMap::<String, JoinHandle<()>>::new());
        loop {
            news.changed().await.ok()?;
            fetches.retain(|_, fetch| !fetch.is_finished());
            for order in self.core.at_once(|core, _| Ok(core.take_log_orders())).await.ok()? {
                let (node, earlier) = (order.node.clone(), fetches.remove(&order.node));
                fetches.insert(node, self.spawn(self.clone().obey(order, earlier)));
            }
        }
    }

    /// A node's fetches run one after another, so that none repeats what an earlier one has.
    async fn obey(self: Arc<Self>, order: LogOrder, earlier: Option<JoinHandle<()>>) {
        if let Some(earlier) = earlier {
            let _ = earlier.await;
        }
        let turn = self.turns.acquire().await;
        let asked = order.clone();
        let Ok((jobs, now)) = self.core.at_once(move |core, now| Ok((core.logs_to_fetch(&asked), now))).await
        else {
            return;
        };
        let spans = jobs.into_iter().map(|(job, before)| {
            let first =
                self.logs.archive.sections(job, &order.node).last().map_or(0, |kept| kept.span().before);
            Span { job: job.0, first, before }
        });
        let wanted = VecDeque::from_iter(spans.filter(|span| span.first < span.before));
        let left = match wanted.len() {
            0 => None,
            all => self
                .fetch(&order.node, wanted, now)
                .await
                .unwrap_or_else(|error| Some((all, NotKept::from(error).to_string()))),
        };
        drop(turn);
        let left =
            left.map(|(jobs, why)| format!("the logs of {} were left on it, as {why}", plural(jobs, "job")));
        let note = Vec::from_iter(left.into_iter().chain(self.share().await)).join("; ");
        let told = self.core.at_once(move |core, now| {
            core.on_logs_fetched(&order, Some(&*note).filter(|note| !note.is_empty()), now);
            Ok(())
        });
        let _ = told.await;
    }

    /// Says why what has been fetched is not yet safe from the loss of this resource manager, if it should be.
    async fn share(&self) -> Option<String> {
        let why = self.logs.mirror.as_ref()?.bring_level().await.err()?;
        Some(format!("its logs may so far be on one resource manager only, as {why}"))
    }

    /// Says how many jobs' logs it had to leave, and the first reason.
    async fn fetch(
        &self,
        node: &str,
        wanted: VecDeque<Span>,
        now: Time,
    ) -> io::Result<Option<(usize, String)>> {
        let pack = PackWriter::new(self.logs.archive.clone(), node, now)?;
        let mut fetch = Fetch { pack, wanted, left: None };
        let (mut backoff, mut failures) = (Backoff::up_to(Duration::from_secs(1)), 0);
        while !fetch.wanted.is_empty() {
            match fetch.call(&self.nodes, node).await {
                Ok(()) => {}
                Err(Broken::Disk(error)) => return Err(error),
                Err(Broken::Call(why)) => {
                    fetch.pack.drop_section().await?;
                    failures += 1;
                    match failures < ATTEMPTS {
                        true => backoff.wait().await,
                        false => fetch.leave(fetch.wanted.len(), why),
                    }
                }
            }
        }
        fetch.pack.finish().await.map(|()| fetch.left)
    }

    /// Deletes the logs that are too old, and those of forgotten jobs.
    pub async fn sweep(&self) -> Result<(), Status> {
        let jobs = self.logs.archive.jobs();
        if !jobs.is_empty() {
            let forgotten = self.core.read_stored(|core, now| Ok((core.forgotten_among(jobs), now)));
            let ((forgotten, now), archive) = (forgotten.await?, self.logs.archive.clone());
            match blocking(move || archive.sweep(&BTreeSet::from_iter(forgotten), now)).await {
                Ok(0) => {}
                Ok(_) => self.logs.mirror.iter().for_each(Mirror::on_packs_deleted),
                Err(error) => tracing::warn!(%error, "cannot delete archived logs"),
            }
        }
        Ok(())
    }

    async fn keep_mirroring(self: Arc<Self>) -> Option<Infallible> {
        Some(self.logs.mirror.as_ref()?.keep_up().await)
    }

    async fn keep_sweeping(self: Arc<Self>) -> Option<Infallible> {
        let mut events = self.core.news();
        loop {
            self.sweep().await.ok()?;
            timeout(SWEEP_INTERVAL, events.changed()).await.unwrap_or(Ok(())).ok()?;
            sleep(SWEEP_PAUSE).await;
        }
    }
}

/// One pack's worth of calls to a node.
struct Fetch {
    pack: PackWriter,
    /// The open section is that of the first.
    wanted: VecDeque<Span>,
    left: Option<(usize, String)>,
}

#[derive(Debug, thiserror::Error)]
enum Broken {
    #[error("{0}")]
    Call(String),
    #[error(transparent)]
    Disk(#[from] io::Error),
}

impl Fetch {
    async fn call(&mut self, nodes: &NodeCalls, node: &str) -> Result<(), Broken> {
        let mut client = nodes.client(node).await.ok_or(Broken::Call("it is lost".into()))?;
        let jobs =
            Vec::from_iter(self.wanted.iter().take(JOBS_PER_CALL).map(|&Span { job, first, before }| {
                Wanted { job, first_container: first, last_container: before - 1 }
            }));
        let asked_for = jobs.len();
        let answers = in_time(client.collect_logs(CollectRequest { jobs })).await?;
        self.take_in(answers.into_inner(), asked_for).await
    }

    /// Takes a node's answers about the first so many jobs that are wanted.
    async fn take_in(
        &mut self,
        mut answers: impl Stream<Item = Result<JobLogs, Status>> + Unpin,
        asked_for: usize,
    ) -> Result<(), Broken> {
        let (not_asked_for, mut wasted) = (self.wanted.len() - asked_for, 0);
        while let Some(logs) = in_time(answers.try_next()).await? {
            // Jobs come newest first, so all that are newer are whole.
            while self.wanted.len() > not_asked_for && self.wanted[0].job > logs.job {
                self.close_section().await?;
            }
            if self.wanted.len() > not_asked_for && self.wanted[0].job == logs.job {
                self.add(logs).await?;
                continue;
            }
            wasted += logs.encoded_len();
            if wasted > WASTE_LIMIT {
                return Ok(self.pack.drop_section().await?);
            }
        }
        while self.wanted.len() > not_asked_for {
            self.close_section().await?;
        }
        Ok(())
    }

    async fn add(&mut self, JobLogs { batch, error, .. }: JobLogs) -> io::Result<()> {
        if !error.is_empty() {
            let error = &error[..error.floor_char_boundary(200)];
            return self.skip_job(format!("it cannot read them: {}", error.escape_debug())).await;
        }
        match self.pack.add(batch.unwrap_or_default()).await {
            Ok(()) => Ok(()),
            Err(refused) => self.on_refused(refused).await,
        }
    }

    async fn close_section(&mut self) -> io::Result<()> {
        let Some(&span) = self.wanted.front() else { return Ok(()) };
        match self.pack.close_section(span).await {
            Ok(()) => _ = self.wanted.pop_front(),
            Err(refused) => self.on_refused(refused).await?,
        }
        Ok(())
    }

    /// A failed write may have lost what earlier sections had buffered, so it ends the whole pack.
    async fn on_refused(&mut self, refused: NotKept) -> io::Result<()> {
        match refused {
            NotKept::Disk(error) => Err(error),
            no_room => self.skip_job(no_room.to_string()).await,
        }
    }

    async fn skip_job(&mut self, why: String) -> io::Result<()> {
        self.leave(1, why);
        self.pack.drop_section().await
    }

    fn leave(&mut self, jobs: usize, why: String) {
        self.wanted.drain(..jobs);
        self.left.get_or_insert((0, why)).0 += jobs;
    }
}

async fn in_time<T>(answer: impl Future<Output = Result<T, Status>>) -> Result<T, Broken> {
    let why = match timeout(PATIENCE, answer).await {
        Ok(Ok(answer)) => return Ok(answer),
        Ok(Err(status)) => format!("it cannot be reached: {}", root_cause(&status)),
        Err(_) => "it does not answer".into(),
    };
    Err(Broken::Call(why))
}

#[cfg(test)]
mod tests {
    use futures_util::stream;
    use heddle_protocol::{
        JobId,
        units::Size,
        wire::{LogBatch, LogChunk},
    };

    use super::*;
    use crate::log_archive::LogArchive;

    fn logs(job: u64, bytes: usize) -> Result<JobLogs, Status> {
        let chunks = vec![LogChunk { data: vec![0; bytes].into(), ..Default::default() }];
        Ok(JobLogs { job, batch: Some(LogBatch { chunks, some_deleted: false }), error: String::new() })
    }

    #[tokio::test]
    async fn only_jobs_that_came_whole_are_kept() {
        let unreadable = Ok(JobLogs { job: 2, batch: None, error: "bad sector".into() });
        let huge = || logs(3, WASTE_LIMIT);
        // The jobs that are kept, how many are left behind, and how many are still wanted.
        for (answers, expected) in [
            (vec![logs(3, 9), logs(1, 9)], (vec![1, 2, 3, 4], 0, 0)),
            (vec![logs(3, 600), logs(3, 600), logs(3, 1), logs(2, 600)], (vec![1, 2, 4], 1, 0)),
            (vec![logs(2, 9), unreadable], (vec![1, 3, 4], 1, 0)),
            (vec![logs(3, 9), logs(2, 9), Err(Status::unavailable(""))], (vec![3, 4], 0, 2)),
            (vec![huge(), huge(), logs(1, 9)], (vec![4], 1, 2)),
        ] {
            let folder = tempfile::tempdir().unwrap();
            let archive = Arc::new(LogArchive::open(folder.path().into(), Size(1000)).unwrap());
            let pack = PackWriter::new(archive.clone(), "n1", Time(0)).unwrap();
            let wanted = [4, 3, 2, 1].map(|job| Span { job, first: 0, before: 9 }).into();
            let mut fetch = Fetch { pack, wanted, left: None };
            let _ = fetch.take_in(stream::iter(answers), 4).await;
            fetch.pack.finish().await.unwrap();
            let kept = Vec::from_iter(archive.jobs().into_iter().map(|JobId(job)| job));
            assert_eq!((kept, fetch.left.map_or(0, |(jobs, _)| jobs), fetch.wanted.len()), expected);
        }
    }
}
