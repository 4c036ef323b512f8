//! A client that is a process of its own, around a system's library.
//!
//! It prints a line once it has loaded. For each order, which is a line of JSON, it does what [`Client::submit`]
//! says, and prints when it began, in microseconds since 1970. So neither its start nor these pipes are timed.

use std::{
    io::{BufRead, BufReader, Lines, Write},
    process::{Child, ChildStdout, Command, Stdio},
    time::SystemTime,
};

use anyhow::{Context, Result};
use serde_json::json;

use super::Client;
use crate::bench::probe::{Job, moment};

pub struct Submitter {
    process: Child,
    replies: Lines<BufReader<ChildStdout>>,
}

impl Submitter {
    pub fn start(command: &mut Command) -> Result<Box<dyn Client>> {
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let replies = BufReader::new(process.stdout.take().context("it has no output")?).lines();
        let mut this = Self { process, replies };
        this.reply()?;
        Ok(Box::new(this))
    }

    fn reply(&mut self) -> Result<String> {
        Ok(self.replies.next().context("a client has failed")??)
    }
}

impl Client for Submitter {
    fn submit(&mut self, job: &Job, copies: usize) -> Result<SystemTime> {
        let order = json!({ "command": job.command, "tasks": job.tasks, "copies": copies });
        let orders = self.process.stdin.as_mut().context("it has no input")?;
        orders.write_all(format!("{order}\n").as_bytes())?;
        moment(&self.reply()?).context("a client gave no time")
    }
}

impl Drop for Submitter {
    fn drop(&mut self) {
        // This closes its input, on which it ends.
        let _ = self.process.wait();
    }
}
