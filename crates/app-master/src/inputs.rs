//! The lines of a job's `each_line` files, one for each task.

use std::{collections::BTreeMap, rc::Rc, time::Duration};

use anyhow::ensure;
use heddle_protocol::{JobId, leader::Leader, packages, wire::JobSpec};

/// By digest.
#[derive(Clone, Debug, Default)]
pub struct Inputs(BTreeMap<String, Rc<Lines>>);

#[derive(Debug)]
struct Lines {
    /// Every line ends in a newline.
    text: Vec<u8>,
    /// Where each line ends.
    ends: Vec<usize>,
}

impl Inputs {
    /// Downloads those of the spec's files that are not yet here.
    pub async fn fetch(&mut self, manager: &Leader, job: JobId, spec: &JobSpec) -> anyhow::Result<()> {
        for role in spec.roles.iter().filter(|role| !role.inputs.is_empty()) {
            if !self.0.contains_key(&role.inputs) {
                self.0.insert(role.inputs.clone(), Lines::fetch(manager, job, &role.inputs).await?.into());
            }
            let (tasks, lines) = (role.tasks, self.0[&role.inputs].ends.len());
            ensure!(lines == tasks as usize, "the job has {tasks} tasks and {lines} inputs");
        }
        Ok(())
    }

    pub(crate) fn line(&self, digest: &str, index: u32) -> Option<&[u8]> {
        let Lines { text, ends } = &**self.0.get(digest)?;
        let end = *ends.get(index as usize)?;
        let start = (index as usize).checked_sub(1).map_or(0, |before| ends[before] + 1);
        Some(&text[start..end])
    }
}

impl Lines {
    async fn fetch(manager: &Leader, job: JobId, digest: &str) -> anyhow::Result<Self> {
        let (mut text, mut retries) = (Vec::new(), manager.retries(Duration::from_secs(1)));
        while let Err(error) = packages::download(manager.clone(), job, digest, &mut text).await {
            ensure!(error.is_transient(), "cannot fetch the job's inputs: {error}");
            text.clear();
            retries.wait().await;
        }
        Ok(Self { ends: (0..text.len()).filter(|&at| text[at] == b'\n').collect(), text })
    }
}
