//! Tells node-local services when a job comes to this node, and when it has left.

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use heddle_protocol::{
    JobId,
    wire::{Exit, ExitReason},
};
use parking_lot::Mutex;

use crate::scripts::{self, AtStop};

/// Scripts to run as jobs come and go.
#[derive(Clone, Debug, clap::Args)]
pub struct HookScripts {
    /// A program to run before a job's first container here. No container of the job starts unless it succeeds
    #[arg(long, value_name = "FILE")]
    pub job_start_hook: Option<PathBuf>,

    /// A program to run after a job's last container here
    #[arg(long, value_name = "FILE")]
    pub job_end_hook: Option<PathBuf>,
}

/// Whether a job's start hook has run. Its lock is fair, so a job's hooks run one at a time and in order.
type Entered = Arc<tokio::sync::Mutex<bool>>;

pub struct Hooks {
    scripts: HookScripts,
    node: String,
    jobs: Mutex<HashMap<JobId, Entered>>,
}

impl Hooks {
    /// The jobs that are `present` came before a restart, and had their start hooks then.
    pub fn new(scripts: HookScripts, node: String, present: impl Iterator<Item = JobId>) -> Self {
        Self { scripts, node, jobs: Mutex::new(present.map(|job| (job, Arc::new(true.into()))).collect()) }
    }

    pub fn are_set(&self) -> bool {
        self.scripts.job_start_hook.is_some() || self.scripts.job_end_hook.is_some()
    }

    /// Returns once the job's start hook has succeeded.
    pub async fn enter(self: &Arc<Self>, job: JobId, user: String) -> Result<(), Exit> {
        if !self.are_set() {
            return Ok(());
        }
        let (hooks, mut entered) = (self.clone(), self.entry(job).lock_owned().await);
        // A task of its own, so that a container that is killed meanwhile does not cut the hook short.
        let run = tokio::spawn(async move {
            if !*entered {
                hooks.run(hooks.scripts.job_start_hook.as_ref(), job, user, AtStop::Killed).await?;
                *entered = true;
            }
            Ok(())
        });
        let result = run.await.unwrap_or_else(|stopped| Err(stopped.to_string()));
        result
            .map_err(|failure| Exit::because(ExitReason::NodeFault, format!("the job start hook {failure}")))
    }

    pub async fn leave(&self, job: JobId, user: String) {
        let entry = self.entry(job);
        let mut entered = entry.lock().await;
        if std::mem::take(&mut *entered)
            && let Err(failure) =
                self.run(self.scripts.job_end_hook.as_ref(), job, user, AtStop::RunsOn).await
        {
            tracing::warn!(%job, "the job end hook {failure}");
        }
        // The table has one, and this is the other: the job has not come back meanwhile.
        if Arc::strong_count(&entry) == 2 {
            self.jobs.lock().remove(&job);
        }
    }

    fn entry(&self, job: JobId) -> Entered {
        self.jobs.lock().entry(job).or_default().clone()
    }

    async fn run(
        &self,
        script: Option<&PathBuf>,
        job: JobId,
        user: String,
        at_stop: AtStop,
    ) -> Result<(), String> {
        let Some(script) = script else { return Ok(()) };
        scripts::run(
            script,
            &[("HEDDLE_JOB_ID", job.to_string()), ("HEDDLE_USER", user), ("HEDDLE_NODE", self.node.clone())],
            at_stop,
        )
        .await
    }
}
