//! Sends the logs of many jobs in one call, for the resource manager to keep when the node is drained.

use std::{future, io};

use heddle_protocol::{
    JobId,
    wire::{JobLogs, NodeLogRequest, Output, collect_request::Wanted, node_log_request::Source},
};
use tokio::{sync::mpsc, task::spawn_blocking};
use tonic::Status;

use super::Logs;

type Sink = mpsc::Sender<Result<JobLogs, Status>>;

impl Logs {
    pub async fn collect(self, mut jobs: Vec<Wanted>, sink: Sink) -> Result<(), Status> {
        let registry = self.0.clone();
        let known = spawn_blocking(move || {
            jobs.retain(|wanted| registry.knows_of(JobId(wanted.job)));
            jobs
        });
        let jobs = known.await.map_err(|_| Status::unavailable("the node manager is stopping"))?;
        for wanted in jobs.into_iter().take_while(|_| !sink.is_closed()) {
            if let Err(error) = self.collect_job(wanted, &sink).await {
                let _ =
                    sink.send(Ok(JobLogs { job: wanted.job, batch: None, error: error.to_string() })).await;
            }
        }
        Ok(())
    }

    async fn collect_job(
        &self,
        Wanted { job, first_container, last_container }: Wanted,
        sink: &Sink,
    ) -> io::Result<()> {
        let (sender, mut batches) = mpsc::channel(1);
        let read = async move {
            for source in [None, Some(Source::Master(true))] {
                let (outputs, resume) = (vec![Output::Stdout.into(), Output::Stderr.into()], Vec::new());
                let request = NodeLogRequest {
                    job,
                    source,
                    first_container,
                    last_container,
                    outputs,
                    resume,
                    tail: None,
                };
                self.stream(request, future::ready(()), &sender).await?;
            }
            Ok(())
        };
        let pass_on = async move {
            while let Some(batch) = batches.recv().await
                && sink
                    .send(batch.map(|batch| JobLogs { job, batch: Some(batch), error: String::new() }))
                    .await
                    .is_ok()
            {}
        };
        tokio::join!(read, pass_on).0
    }
}

#[cfg(test)]
mod tests {
    use heddle_protocol::{ContainerId, units::Size};

    use super::*;
    use crate::logs::LogLimits;

    #[tokio::test]
    async fn the_logs_of_tasks_and_masters_come_job_by_job() {
        let folder = tempfile::tempdir().unwrap();
        let logs =
            Logs::start(folder.path(), LogLimits { log_limit: Size::mib(1), log_total_limit: None }, [])
                .unwrap();
        for (job, task, container) in
            [(1, Some(0), 1), (1, Some(0), 2), (3, None, 3), (3, Some(0), 4), (4, Some(0), 5)]
        {
            let paths = logs.begin(JobId(job), task, ContainerId(container)).unwrap();
            std::fs::write(if task.is_some() { paths.stdout } else { paths.stderr }, format!("c{container}"))
                .unwrap();
            logs.end(JobId(job), task, ContainerId(container), None);
        }
        let (sink, mut answers) = mpsc::channel(1);
        tokio::spawn(logs.collect(
            [3, 2, 1].map(|job| Wanted { job, first_container: 2, last_container: 9 }).into(),
            sink,
        ));
        let mut said = Vec::new();
        while let Some(Ok(JobLogs { job, batch, .. })) = answers.recv().await {
            let written = batch.unwrap().chunks.into_iter().filter(|chunk| !chunk.data.is_empty());
            said.extend(written.map(|chunk| format!("{job} {}", chunk.data.escape_ascii())));
        }
        assert_eq!(said, ["3 c4", "3 c3", "1 c2"]);
    }
}
