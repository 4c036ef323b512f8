//! One run from start to verdict: faults, recovery, emptying the cluster, and judgement.

use std::{
    env, fs,
    path::Path,
    process::Command,
    sync::{Arc, atomic::Ordering},
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::bail;
use integration_tests::{PATIENCE, is_frozen, programs};
use nix::sys::signal::SigSet;

use super::{
    NODES, Plan,
    daemons::{Daemons, MANAGER},
    faults::Faults,
    journal::{Fact, Journal, now},
    judge::{self, Verdict},
    processes::{Kind, Process},
    warden, witness,
    workload::{SERVICES, Workload},
};
use crate::succeed;

const TICK: Duration = Duration::from_millis(10);
/// How many violations are printed.
const SHOWN: usize = 20;

struct Trial {
    daemons: Daemons,
    workload: Workload,
}

/// It must be the warden's child.
pub fn run(plan: &Plan) -> anyhow::Result<()> {
    SigSet::all().thread_unblock()?;
    let folder = env::temp_dir();
    fs::copy(env::current_exe()?, folder.join(witness::PROGRAM))?;
    let journal = Arc::new(Journal::create(&folder.join(Workload::JOURNAL))?);
    let daemons = Daemons::start(plan.programs.clone(), journal.clone());
    warden::point_out_keepers()?;
    let (heddle, credentials) = (plan.programs.join("heddle"), daemons.cluster.admin());
    let workload = Workload { heddle, credentials, folder, journal, is_over: Arc::default() };

    let (mut trial, mut faults, began) = (Trial { daemons, workload }, Faults::new(plan.seed), now());
    if let Err(breach) = trial.go_through(&mut faults, plan.faults) {
        trial.workload.journal.note(Fact::Breach(breach));
    }
    let verdict = judge::judge(&Journal::read(&trial.workload.folder.join(Workload::JOURNAL))?);
    report(&faults, &verdict, (now() - began) / 1000);
    if !verdict.violations.is_empty() {
        let evidence = programs("chaos").join(plan.seed.to_string());
        trial.keep_evidence(&evidence, &verdict)?;
        bail!(
            "the journal and the logs are in {}\n\
             hint: `cargo xtask chaos --faults {} --seed {}` starts with the same faults, but timing makes each run differ",
            evidence.display(),
            plan.faults,
            plan.seed
        );
    }
    Ok(())
}

impl Trial {
    fn go_through(&mut self, faults: &mut Faults, count: u32) -> Result<(), String> {
        self.finish(
            "the services to be submitted",
            vec![self.workload.in_background(Workload::start_services)],
        )?;
        self.wait_for("the services to start", |_| wrong_counts())?;
        let clients = self.workload.start_clients();
        for done in 1..=count {
            let due = now() + faults.next_gap();
            while now() < due {
                self.tick();
            }
            faults.inject(&mut self.daemons);
            if done.is_multiple_of(100) {
                println!("{done} faults");
            }
        }

        self.workload.is_over.store(true, Ordering::Relaxed);
        self.wait_for("the nodes to be back", |daemons| {
            Vec::from_iter((!daemons.is_whole()).then(String::new))
        })?;
        self.finish("the last jobs to end", clients)?;
        self.wait_for("the services to be at their full count", |_| wrong_counts())?;
        self.finish("the services to be killed", vec![self.workload.in_background(Workload::kill_services)])?;
        self.finish(
            "every CPU and port to be free",
            vec![self.workload.in_background(Workload::fill_nodes)],
        )?;
        self.wait_for("the nodes to be empty", leftovers)
    }

    fn tick(&mut self) {
        thread::sleep(TICK);
        self.daemons.tend();
    }

    /// Waits until `amiss` finds nothing.
    fn wait_for(&mut self, what: &str, amiss: impl Fn(&Daemons) -> Vec<String>) -> Result<(), String> {
        let deadline = now() + PATIENCE.as_millis() as u64;
        loop {
            self.tick();
            match amiss(&self.daemons) {
                found if found.is_empty() => return Ok(()),
                found if now() > deadline => {
                    return Err(format!("gave up waiting for {what} {}", found.join("; ")));
                }
                _ => {}
            }
        }
    }

    fn finish(&mut self, what: &str, work: Vec<JoinHandle<()>>) -> Result<(), String> {
        self.wait_for(what, |_| work.iter().filter(|it| !it.is_finished()).map(|_| String::new()).collect())?;
        work.into_iter().try_for_each(JoinHandle::join).map_err(|_| "a client panicked".into())
    }

    fn keep_evidence(&mut self, folder: &Path, verdict: &Verdict) -> anyhow::Result<()> {
        let _ = fs::remove_dir_all(folder);
        fs::create_dir_all(folder)?;
        fs::write(folder.join("violations"), verdict.violations.join("\n"))?;
        let status = folder.join("status");
        let describing = self.workload.in_background(|workload| Ok(fs::write(status, workload.describe()?)?));
        // The cluster may be in no state to answer.
        let _ = self.finish("its status", vec![describing]);
        self.daemons.save_logs();
        let logs = [MANAGER].iter().chain(&NODES).map(|name| self.daemons.log_of(name));
        succeed(Command::new("cp").arg(self.workload.folder.join(Workload::JOURNAL)).args(logs).arg(folder))?;
        let of_nodes = NODES
            .iter()
            .flat_map(|node| ["audit.log", "keeper/log", "logs"].map(|it| format!("{node}/{it}")));
        let mut copy = Command::new("cp");
        succeed(
            copy.current_dir(self.daemons.cluster.path(""))
                .args(["-r", "--parents"])
                .args(of_nodes)
                .arg(folder),
        )
    }
}

/// The tasks and standbys of the services that have not exactly one process, which is not frozen.
fn wrong_counts() -> Vec<String> {
    let slot = |task: &Process| {
        ["JOB_NAME", "TASK", "COPY"].map(|name| task.variable(&format!("HEDDLE_{name}")).unwrap_or_default())
    };
    let found = Vec::from_iter(
        Daemons::processes(Kind::Task).iter().map(|task| (slot(task), is_frozen(task.id.pid))),
    );
    let mut wrong = Vec::new();
    for job in SERVICES {
        for (index, copy) in
            (0..job.tasks).flat_map(|index| (0..=job.standbys).map(move |copy| (index, copy)))
        {
            let wanted = [job.name.to_owned(), index.to_string(), copy.to_string()];
            match Vec::from_iter(found.iter().filter(|(slot, _)| *slot == wanted))[..] {
                [(_, false)] => {}
                [_] => wrong.push(format!("{} {index}~{copy} is frozen", job.name)),
                ref copies => {
                    wrong.push(format!("{} {index}~{copy} has {} processes", job.name, copies.len()))
                }
            }
        }
    }
    wrong
}

/// What an idle cluster should not have. Each node keeps a keeper and a spare master.
fn leftovers(daemons: &Daemons) -> Vec<String> {
    let (mut processes, mut left) = (Daemons::all_processes(), Vec::new());
    processes.retain(|process| process.kind() != Kind::Daemon);
    for folder in NODES.map(|node| daemons.cluster.path(node)) {
        for kind in [Kind::Keeper, Kind::Master] {
            let kept =
                processes.iter().position(|process| process.kind() == kind && process.is_of_node(&folder));
            kept.into_iter().for_each(|at| drop(processes.remove(at)));
        }
        let work = fs::read_dir(folder.join("work")).into_iter().flatten().flatten();
        left.extend(work.map(|entry| format!("{} is left", entry.path().display())));
    }
    left.extend(
        processes
            .iter()
            .map(|process| format!("process {} is left: {:?}", process.id.pid, process.arguments)),
    );
    left
}

fn report(faults: &Faults, verdict: &Verdict, seconds: u64) {
    let Verdict {
        violations,
        jobs,
        repeated_submits,
        runs,
        strict,
        survivals,
        reported,
        handovers,
        restarts,
    } = verdict;
    let list = |counts: Vec<String>| counts.join(", ");
    println!(
        "in {seconds} s: {}",
        list(faults.tally.iter().map(|(fault, count)| format!("{count} {fault}")).collect())
    );
    println!("{} of them lasted longer than the node timeout", faults.long);
    println!("{jobs} jobs, {repeated_submits} repeated submits, {reported} tasks reported finished");
    println!(
        "{runs} task runs, of which {strict} were held to the strict rule: no fault would have excused a restart"
    );
    println!("{survivals} times, a run lived through the kill or stop of a daemon or a master");
    println!("{handovers} times, a stateful task was started again");
    println!(
        "restarts allowed: {}",
        list(restarts.iter().map(|(why, count)| format!("{count} {why}")).collect())
    );
    violations.iter().take(SHOWN).for_each(|violation| println!("VIOLATION: {violation}"));
    println!("{} violations", violations.len());
}
