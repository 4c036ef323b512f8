//! What logs are called.

use std::{fmt, str::FromStr};

use heddle_protocol::{ContainerId, JobId, wire::Output};

/// One log among all of a node's.
pub type LogId = (JobId, LogName);

/// The name of a log in its job's folder, such as `3.c1-17.stdout` or `master.c1-2.stderr`.
///
/// Names sort by task, and then by age.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LogName {
    pub task: Option<u32>,
    pub container: ContainerId,
    pub output: Output,
}

impl LogName {
    /// A container's standard output, and its standard error.
    pub fn both(task: Option<u32>, container: ContainerId) -> [Self; 2] {
        [Output::Stdout, Output::Stderr].map(|output| Self { task, container, output })
    }
}

impl fmt::Display for LogName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let output = if self.output == Output::Stdout { "stdout" } else { "stderr" };
        match self.task {
            Some(task) => write!(f, "{task}.{}.{output}", self.container),
            None => write!(f, "master.{}.{output}", self.container),
        }
    }
}

impl FromStr for LogName {
    type Err = ();

    fn from_str(name: &str) -> Result<Self, ()> {
        let (task, rest) = name.split_once('.').ok_or(())?;
        let (container, output) = match rest.split_once('.') {
            Some((container, "stdout")) => (container, Output::Stdout),
            Some((container, "stderr")) => (container, Output::Stderr),
            _ => return Err(()),
        };
        let task = (task != "master").then(|| task.parse()).transpose().map_err(drop)?;
        Ok(Self { task, container: container.parse().map_err(drop)?, output })
    }
}
