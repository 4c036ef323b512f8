//! A cluster with every interface on, and a way to time each of them.

use std::{
    fs,
    io::{self, BufReader},
    time::Instant,
};

use anyhow::{Context, Result, bail, ensure};
use integration_tests::{HTTP, Http, own_address};
use serde_json::Value;

use crate::{
    bench::{
        logs::peak_mib,
        median,
        rig::{Rig, Tools, millis, settle},
        systems::NODES,
        workloads::repeat,
    },
    output,
};

/// How many times a call is made that is quick, and changes nothing that matters.
const SAMPLES: usize = 7;

pub struct Trial {
    pub rig: Rig,
    pub http: Http,
    pub rows: Vec<Row>,
}

pub struct Row {
    pub name: String,
    pub due: Due,
    pub cost: f64,
}

/// How a cost may grow with the input.
#[derive(Clone, Copy)]
pub enum Due {
    /// The answer does not grow, so neither should the cost.
    Level,
    Proportional,
}

impl Trial {
    pub fn new(tools: &Tools, slots: u32, manager_flags: &[&str], node_flags: &[&str]) -> Result<Self> {
        let yarn = own_address();
        let manager_flags = [&HTTP[..], &["--yarn", &yarn], manager_flags].concat();
        let rig = tools.rig_with_both(slots, &manager_flags, node_flags)?;
        Ok(Self { http: rig.cluster.http(), rig, rows: Vec::new() })
    }

    /// Times each [line](Self::call) a few times.
    pub fn sample(&mut self, due: Due, lines: &[&str]) -> Result<()> {
        settle();
        for line in lines {
            let samples = repeat(SAMPLES, || self.call(line))?;
            self.note(&format!("{line} (ms)"), due, median(&samples));
        }
        Ok(())
    }

    /// The same for a [request that only begins something](Self::call_until), at a cost that should be level.
    pub fn sample_until(&mut self, line: &str, job: &str, done: fn(&Value) -> bool) -> Result<()> {
        let samples = repeat(SAMPLES, || self.call_until(line, job, done))?;
        self.note(&format!("{line} (ms)"), Due::Level, median(&samples));
        Ok(())
    }

    /// Times each once, for those that are slow or cannot be repeated.
    pub fn once(&mut self, due: Due, lines: &[&str]) -> Result<()> {
        for line in lines {
            settle();
            let time = self.call(line)?;
            self.note(&format!("{line} (ms)"), due, time);
        }
        Ok(())
    }

    pub fn note(&mut self, name: &str, due: Due, cost: f64) {
        self.rows.push(Row { name: name.to_owned(), due, cost });
    }

    pub fn note_peak_memory(&mut self, due: Due) -> Result<()> {
        let pid = |name| self.rig.cluster.daemon(name).pid();
        let (manager, nodes) = (peak_mib(&[pid("rm")])?, peak_mib(&NODES.map(pid))?);
        self.note("peak memory of the resource manager (MiB)", due, manager);
        self.note("peak memory of two node managers (MiB)", due, nodes);
        Ok(())
    }

    /// Makes a call, which must succeed, and gives its milliseconds. Its first word says through which interface:
    ///
    /// - `heddle ARGUMENTS`;
    /// - `crate ARGUMENTS` and `yarn ARGUMENTS`, as the programs `errand` and `yarn-errand` take them;
    /// - `GET PATH`, and `POST` or `PUT PATH BODY`, where the body is JSON or names a file of TOML.
    pub fn call(&self, line: &str) -> Result<f64> {
        let (cluster, words) = (&self.rig.cluster, Vec::from_iter(line.split(' ')));
        let errand = |program, first: &[String]| {
            let printed = output(cluster.command(program).args(first).args(&words[1..]))?;
            Ok(printed.trim().parse()?)
        };
        match words[..] {
            ["heddle", ref arguments @ ..] => self.rig.time(arguments).map(|(from, to)| millis(from, to)),
            ["crate", ..] => errand("errand", &[]),
            ["yarn", ..] => errand("yarn-errand", &[cluster.yarn_address()]),
            [method, path] => self.request(method, path, "application/json", b""),
            [method, path, file] if file.ends_with(".toml") => {
                self.request(method, path, "application/toml", &fs::read(cluster.path(file))?)
            }
            [method, path, json] => self.request(method, path, "application/json", json.as_bytes()),
            _ => bail!("`{line}` is no call"),
        }
    }

    /// The same for an HTTP request that only begins something. It has ended when the job's status is `done`.
    pub fn call_until(&self, line: &str, job: &str, done: impl Fn(&Value) -> bool) -> Result<f64> {
        let began = Instant::now();
        self.call(line)?;
        let mut statuses = self.http.lines(&format!("/api/v1/jobs/{job}/watch"));
        let reached = statuses.find(|line| serde_json::from_str(line).is_ok_and(|status| done(&status)));
        reached.with_context(|| format!("{job} ended after `{line}`")).map(|_| millis_since(began))
    }

    fn request(&self, method: &str, path: &str, content_type: &str, body: &[u8]) -> Result<f64> {
        let (http, began) = (self.http.with_header("content-type", content_type), Instant::now());
        let (head, mut body) = http.open(method, path, body)?.into_parts();
        ensure!(head.status.is_success(), "{path} gave {}: {}", head.status, body.read_to_string()?);
        // In large pieces, since xtask is not optimised.
        io::copy(&mut BufReader::with_capacity(1 << 20, body.into_reader()), &mut io::sink())?;
        // That is where an action is.
        if let Some(action) = head.headers.get("location").filter(|_| head.status == 202) {
            let action = self.http.get(&format!("{}?wait=1m", action.to_str()?)).json();
            ensure!(action["state"] == "succeeded", "{path} led to {action}");
        }
        Ok(millis_since(began))
    }
}

pub fn millis_since(began: Instant) -> f64 {
    began.elapsed().as_secs_f64() * 1000.0
}
