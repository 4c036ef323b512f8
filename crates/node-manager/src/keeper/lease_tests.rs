//! The lease, enforced on real processes. Without cgroups, a frozen process is a stopped one.

use std::{
    fs,
    io::Write,
    os::unix::net::UnixStream,
    thread,
    time::{Duration, Instant},
};

use heddle_protocol::{ContainerId, frames::put_frame};
use prost::bytes::BytesMut;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    process::{self, Pid, Signal, WaitOptions},
};
use tempfile::TempDir;

use super::{
    FOLDER, LEDGER,
    containers::Containers,
    ledger::Ledger,
    link::KeeperSetup,
    manager::Manager,
    procfs,
    protocol::{Command, LAPSE, Label, Launch, News, Process, Recipe, Request, take_next, take_renewal},
    stand_in::{Intervention, intervene},
};
use crate::plan::bytes;

const FOR_EVER: u64 = 1 << 60;

struct Keeper {
    containers: Containers,
    data: TempDir,
    started: Vec<Pid>,
}

impl Keeper {
    fn new() -> Self {
        let data = tempfile::tempdir().unwrap();
        fs::create_dir(data.path().join(FOLDER)).unwrap();
        let mut containers = Containers::open(&data.path().join(FOLDER), None).unwrap();
        containers.obey(Command::Lease(FOR_EVER));
        Self { containers, data, started: Vec::new() }
    }

    fn launch(&mut self, container: u64, leased: bool) -> Option<Pid> {
        let (argv, log) = (vec!["/bin/sleep".into(), "60".into()], bytes(self.data.path().join("log")));
        let process =
            Process { argv, folder: "/".into(), stdout: log.clone(), stderr: log, ..Process::default() };
        let label = Label { container, leased, ..Label::default() };
        self.containers.obey(Command::Launch(Launch {
            label,
            limits: None,
            recipe: Some(Recipe::Spawn(process)),
            needs_lease: true,
        }));
        let Some(News::Changed(held)) = self.containers.take_news().pop() else { panic!("expected news") };
        Pid::from_raw(held.pid.cast_signed()).inspect(|&pid| self.started.push(pid))
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        for &pid in &self.started {
            let _ = process::kill_process(pid, Signal::KILL)
                .and_then(|()| process::waitpid(Some(pid), WaitOptions::empty()));
        }
    }
}

/// `S` is asleep, `T` stopped and `Z` dead.
#[track_caller]
fn await_states(pids: &[Pid], expected: &str) {
    let (states, start) =
        (|| String::from_iter(pids.iter().map(|&pid| procfs::stat(pid).unwrap().state)), Instant::now());
    while states() != expected {
        assert!(start.elapsed() < Duration::from_secs(10), "they are {}, and not {expected}", states());
        thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn leased_containers_run_only_under_the_lease_whichever_keeper_has_them() {
    let mut keeper = Keeper::new();
    let pids = [1, 2, 3, 4, 5].map(|container| keeper.launch(container, container > 1).unwrap());
    [Command::Pause(2), Command::Pause(3)].into_iter().for_each(|command| keeper.containers.obey(command));
    await_states(&pids, "STTSS");

    keeper.containers.obey(Command::Lease(procfs::uptime() + 20_000));
    let mut alarms = [PollFd::from_borrowed_fd(keeper.containers.alarms(), PollFlags::IN)];
    assert_eq!(poll(&mut alarms, Some(&Timespec { tv_sec: 10, tv_nsec: 0 })), Ok(1));
    keeper.containers.tick();
    await_states(&pids, "STTTT");
    assert_eq!([keeper.launch(6, true), keeper.launch(7, false)], [None, None]);

    keeper.containers = Containers::open(&keeper.data.path().join(FOLDER), None).unwrap();
    [Command::Resume(3), Command::Terminate(4)]
        .into_iter()
        .for_each(|command| keeper.containers.obey(command));
    await_states(&pids, "STTZT");
    let ended = process::waitpid(Some(keeper.started.remove(3)), WaitOptions::empty()).unwrap().unwrap().1;
    assert_eq!(ended.terminating_signal(), Some(libc::SIGKILL));

    keeper.containers.obey(Command::Lease(FOR_EVER));
    await_states(&keeper.started, "STSS");
}

#[test]
fn a_keeper_that_was_held_up_reads_its_renewals_before_it_enforces_the_lease() {
    let mut keeper = Keeper::new();
    let pid = keeper.launch(1, true).unwrap();
    let (mut theirs, ours) = UnixStream::pair().unwrap();
    let mut manager = Manager::greet(ours, &mut keeper.containers).unwrap();
    let ledger = keeper.data.path().join(FOLDER).join(LEDGER);
    let until = loop {
        let until = procfs::uptime() + 50_000;
        keeper.containers.obey(Command::Lease(until));
        if procfs::uptime() < until {
            break until;
        }
    };
    // If it were frozen, the thaw that follows would undo this.
    process::kill_process(pid, Signal::STOP).unwrap();
    await_states(&[pid], "T");
    let mut waiting = BytesMut::new();
    let bulky = Command::Relabel(Label { record: vec![0; 50_000], ..Label::default() });
    for command in [Command::Lease(until + 1), bulky, Command::Lease(FOR_EVER)] {
        put_frame(&mut waiting, &Request { command: Some(command) });
    }
    theirs.write_all(&waiting).unwrap();
    thread::sleep(Duration::from_micros((until + 2).saturating_sub(procfs::uptime())));

    manager.obey(true, &mut keeper.containers).unwrap();
    keeper.containers.tick();
    assert_eq!(Ledger::peek_lease(&ledger), Some((FOR_EVER, vec![ContainerId(1)])));
    assert_eq!(procfs::stat(pid).unwrap().state, 'T');
}

#[test]
fn the_node_manager_can_stand_in_for_its_keeper() {
    let mut keeper = Keeper::new();
    let pids = [1, 2].map(|container| keeper.launch(container, false).unwrap());
    let data_dir = keeper.data.path().to_owned();
    let setup = KeeperSetup { data_dir, ..KeeperSetup::default() };
    for (intervention, states) in
        [(Intervention::Freeze, "ST"), (Intervention::Thaw, "SS"), (Intervention::Kill, "SZ")]
    {
        intervene(&setup, intervention, &[ContainerId(2)]);
        await_states(&pids, states);
    }
}

#[test]
fn no_renewal_overtakes_a_lapse() {
    let mut commands =
        [Command::Lease(1), Command::Lease(2), Command::Kill(7), LAPSE, Command::Lease(3)].into();
    assert_eq!(take_renewal(&mut commands), Some(2));
    assert_eq!(commands, [Command::Kill(7), LAPSE, Command::Lease(3)]);
}

#[test]
fn a_lease_that_has_since_been_cut_is_never_obeyed() {
    let mut commands =
        [Command::Lease(1), Command::Lease(9), Command::Kill(7), Command::Lease(2), Command::Lease(3)].into();
    assert_eq!(
        Vec::from_iter(std::iter::from_fn(|| take_next(&mut commands))),
        [Command::Lease(1), Command::Lease(2), Command::Kill(7), Command::Lease(2), Command::Lease(3)]
    );
}
