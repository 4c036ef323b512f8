//! How fast a large cluster is shown, and what open pages cost it.
//!
//! The cluster has 10,000 jobs and 100,000 tasks, all of them real:
//! - 6,969 jobs of one task have finished, and one in twenty of them failed;
//! - 3,000 jobs of ten tasks wait: half for another job, and half for a node that is drained;
//! - 30 services of ten tasks run;
//! - one job has the other 62,731 tasks, of which 10,000 have finished, one in a hundred badly, and 50 run.

use std::{
    io::{self, BufRead, BufReader, Write},
    net::{Shutdown, TcpStream},
    process::Stdio,
    thread::{self, JoinHandle},
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use integration_tests::{HTTP, Http, token_in};

use super::{
    Figure,
    Target::{AtLeast, AtMost, Unset},
    rig::{Rig, Tools, in_parallel, millis, settle},
    workloads::{churn_rate, figure, repeat},
};
use crate::output;

const JOBS: usize = 10_000;
const TASKS: usize = 100_000;
const WAITING_JOBS: usize = JOBS * 3 / 10;
const SERVICES: usize = JOBS * 3 / 1000;
const FINISHED_JOBS: usize = JOBS - WAITING_JOBS - SERVICES - 1;
const TASKS_EACH: usize = 10;
const LARGE_JOB: usize = TASKS - FINISHED_JOBS - (WAITING_JOBS + SERVICES) * TASKS_EACH;
const LARGE_FINISHED: usize = TASKS / 10;
const LARGE_RUNNING: usize = TASKS / 2000;
const CHURN_TASKS: usize = TASKS / 20;

const LIMIT_MS: f64 = 50.0;
const SAMPLES: usize = 15;
const CHURN_ROUNDS: usize = 5;

const PATHS: &[&str] = &[
    "/",
    "/?range=24h",
    "/jobs",
    "/jobs?q=no-such-job",
    "/jobs?state=failed",
    "/jobs/large",
    "/jobs/large?state=failed",
    "/jobs/large/timeline",
    "/jobs/large/events",
    "/jobs/large/configuration",
    "/jobs/large/master",
    "/jobs/large/logs",
    "/nodes",
    "/nodes/n1",
    "/queues",
    "/events",
    "/tokens",
    "/audit",
    "/api/v1/jobs",
    "/api/v1/jobs?limit=1000",
    "/api/v1/jobs/large/tasks",
    "/api/v1/jobs/large/timeline",
    "/api/v1/nodes",
    "/api/v1/nodes/n1/containers",
    "/api/v1/overview",
    "/api/v1/history",
    "/api/v1/queues",
    "/api/v1/events",
    "/api/v1/tokens",
    "/api/v1/audit",
    "/metrics",
];
const COMMANDS: &[&str] = &[
    "heddle list",
    "heddle list --all",
    "heddle list --all --search no-such-job",
    "heddle status service-0",
    "heddle status large",
];
/// These print every job or every task in full, which is megabytes.
const EXPORTS: &[&str] = &["heddle list --all --json", "heddle status large --json"];

/// Each of so many tokens has each of these pages open. Tokens share no rendering, so that makes a hundred.
const VIEWERS: usize = 10;
const OPEN_PAGES: [&str; 10] = [
    "/",
    "/jobs",
    "/jobs?state=running",
    "/jobs/large",
    "/jobs/large/timeline",
    "/jobs/service-0",
    "/nodes",
    "/nodes/n1",
    "/queues",
    "/events",
];

/// A page that is kept current as the browser's script does it: by reading its URL as a stream of events.
struct OpenPage {
    connection: TcpStream,
    reader: JoinHandle<io::Result<u64>>,
}

pub fn web(tools: &Tools) -> Result<Vec<Figure>> {
    let mut rig = tools.rig_with_manager(16, &HTTP)?;
    fill(&mut rig)?;
    let (http, mut figures) = (rig.cluster.http(), Vec::new());
    for path in PATHS {
        figures.push(figure(path, "ms", AtMost(LIMIT_MS), repeat(SAMPLES, || fetch(&http, path))?));
    }
    // For them the cluster has to look through everyone else's events.
    let stranger = http.with_token(&token_for(&rig, "stranger"));
    figures.push(figure(
        "/, for a user who has no job",
        "ms",
        AtMost(LIMIT_MS),
        repeat(SAMPLES, || fetch(&stranger, "/"))?,
    ));
    for (lines, samples, target) in [(COMMANDS, SAMPLES, AtMost(LIMIT_MS)), (EXPORTS, 3, Unset)] {
        for line in lines {
            let arguments = Vec::from_iter(line.split(' ').skip(1));
            let run = || rig.time(&arguments).map(|(began, ended)| millis(began, ended));
            figures.push(figure(line, "ms", target, repeat(samples, run)?));
        }
    }
    figures.extend(churn_under_pages(&rig, &http)?);
    Ok(figures)
}

fn fill(rig: &mut Rig) -> Result<()> {
    rig.cluster.add_node("n3", &["--label", "pool=night"]);
    rig.time(&["drain", "n3", "--wait"])?;
    let (cluster, small) = (&rig.cluster, "cpus = 0.01\nmemory = '16MiB'");
    let script = format!(
        "[ $HEDDLE_TASK -lt {LARGE_FINISHED} ] || exec sleep infinity; [ $((HEDDLE_TASK % 100)) != 7 ]"
    );
    cluster.submit(
        "large",
        &format!("{small}\ntasks = {LARGE_JOB}\nparallel = {LARGE_RUNNING}\ncommand = '{script}'"),
    );
    let each = format!("{small}\ntasks = {TASKS_EACH}\ncommand = ['sleep', 'infinity']");
    for number in 0..SERVICES {
        cluster.submit(&format!("service-{number}"), &format!("{each}\nkind = 'service'"));
    }
    // The rig has run one already.
    in_parallel(FINISHED_JOBS - 1, |number| {
        let (program, code) = if number % 20 == 7 { ("false", 1) } else { ("true", 0) };
        let mut heddle = cluster.command("heddle");
        heddle.args(["run", "--name", &format!("report-{number}"), "--memory", "64MiB", "--", program]);
        let ended = heddle.stdout(Stdio::null()).output()?;
        ensure!(ended.status.code() == Some(code), "{}", String::from_utf8_lossy(&ended.stderr));
        Ok(())
    })?;
    in_parallel(WAITING_JOBS, |number| {
        let obstacle = if number % 2 == 0 { "after = ['large']" } else { "master.labels.pool = 'night'" };
        let file =
            cluster.write(format!("{number}.toml"), format!("name = 'batch-{number}'\n{each}\n{obstacle}"));
        output(cluster.command("heddle").arg("submit").arg(file)).map(drop)
    })?;

    let jobs = loop {
        let jobs =
            cluster.heddle(["list", "--all", "--json"]).json().as_array().cloned().context("no list")?;
        let large = jobs.iter().find(|job| job["name"] == "large").context("the large job is gone")?;
        ensure!(large["finished_at"].is_null(), "the large job has ended: {}", large["diagnostics"]);
        if large["counts"]["pending"] == LARGE_JOB - LARGE_FINISHED - LARGE_RUNNING {
            break jobs;
        }
        settle();
    };
    let counts = jobs.iter().filter_map(|job| job["counts"].as_object()).flat_map(|counts| counts.values());
    let tasks = counts.filter_map(|count| count.as_u64()).sum::<u64>() as usize;
    ensure!((jobs.len(), tasks) == (JOBS, TASKS), "there are {} jobs and {tasks} tasks", jobs.len());
    settle();
    Ok(())
}

fn token_for(rig: &Rig, user: &str) -> String {
    token_in(&rig.cluster.heddle(["token", "create", "--user", user]).ok())
}

fn fetch(http: &Http, path: &str) -> Result<f64> {
    let began = Instant::now();
    let reply = http.get(path);
    let took = began.elapsed();
    ensure!(reply.status == 200, "{path} gave {}: {}", reply.status, reply.text());
    Ok(took.as_secs_f64() * 1000.0)
}

fn churn_under_pages(rig: &Rig, http: &Http) -> Result<[Figure; 3]> {
    let tokens = Vec::from_iter((0..VIEWERS).map(|_| token_for(rig, "admin")));
    let rate = |tokens: &[String]| {
        let pages = tokens.iter().flat_map(|token| OPEN_PAGES.map(|path| OpenPage::new(http, token, path)));
        let pages = pages.collect::<Result<Vec<_>>>()?;
        settle();
        let rate = churn_rate(rig, CHURN_TASKS)?;
        pages.into_iter().try_for_each(OpenPage::close)?;
        anyhow::Ok(rate)
    };
    // Each goes first in turn, so that a machine that drifts favours neither.
    let round = |number| match number % 2 {
        0 => Ok((rate(&[])?, rate(&tokens)?)),
        _ => rate(&tokens).and_then(|watched| Ok((rate(&[])?, watched))),
    };
    let rounds = (0..CHURN_ROUNDS).map(round).collect::<Result<Vec<_>>>()?;
    let shares = Vec::from_iter(rounds.iter().map(|(alone, watched)| watched / alone * 100.0));
    let (alone, watched): (Vec<_>, Vec<_>) = rounds.into_iter().unzip();
    Ok([
        figure("short tasks, with no page open", "a second", Unset, alone),
        figure("the same, with 100 pages open", "a second", Unset, watched),
        figure("the second against the first", "%", AtLeast(90.0), shares),
    ])
}

impl OpenPage {
    /// Returns once the page has been sent for the first time.
    fn new(http: &Http, token: &str, path: &str) -> Result<Self> {
        let host = http.url.trim_start_matches("http://");
        let mut connection = TcpStream::connect(host)?;
        let headers = format!("Host: {host}\r\nAuthorization: Bearer {token}\r\nAccept: text/event-stream");
        connection.write_all(format!("GET {path} HTTP/1.1\r\n{headers}\r\n\r\n").as_bytes())?;
        let mut stream = BufReader::new(connection.try_clone()?);
        let mut lines = (&mut stream).lines();
        let status = lines.next().context("the connection was closed")??;
        ensure!(status.contains(" 200"), "{path} gave {status}");
        lines.map_while(Result::ok).find(|line| line == "event: page").context("no page came")?;
        Ok(Self { connection, reader: thread::spawn(move || io::copy(&mut stream, &mut io::sink())) })
    }

    fn close(self) -> Result<()> {
        ensure!(!self.reader.is_finished(), "a page stopped being kept current");
        self.connection.shutdown(Shutdown::Both)?;
        // It may be reset, if more was on its way.
        let _ = self.reader.join();
        Ok(())
    }
}
