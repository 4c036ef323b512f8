//! The lines of an `each_line` file, one for each task.

use std::time::Duration;

use anyhow::ensure;
use heddle_protocol::{Backoff, JobId, packages, transport::Authorized, wire::JobSpec};

#[derive(Default)]
pub struct Inputs {
    /// Every line ends in a newline.
    text: Vec<u8>,
    /// Where each line ends.
    ends: Vec<usize>,
}

impl Inputs {
    /// Downloads the job's inputs, if it has any.
    pub async fn fetch(manager: &Authorized, job: JobId, spec: &JobSpec) -> anyhow::Result<Self> {
        if spec.inputs.is_empty() {
            return Ok(Self::default());
        }
        let (mut text, mut backoff) = (Vec::new(), Backoff::up_to(Duration::from_secs(1)));
        while let Err(error) = packages::download(manager.clone(), job, &spec.inputs, &mut text).await {
            ensure!(error.is_transient(), "cannot fetch the job's inputs: {error}");
            text.clear();
            backoff.wait().await;
        }
        let ends: Vec<_> = (0..text.len()).filter(|&at| text[at] == b'\n').collect();
        ensure!(
            ends.len() == spec.tasks as usize,
            "the job has {} tasks and {} inputs",
            spec.tasks,
            ends.len()
        );
        Ok(Self { text, ends })
    }

    pub fn of(&self, task: u32) -> Option<&[u8]> {
        let end = *self.ends.get(task as usize)?;
        let start = (task as usize).checked_sub(1).map_or(0, |before| self.ends[before] + 1);
        Some(&self.text[start..end])
    }
}
