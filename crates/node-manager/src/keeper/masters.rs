//! The processes of built-in masters, which cost more to start and connect than a short job does.
//!
//! So a *spare* is started before there is a job for it. And one that has ended a job *rests* for a while, in case
//! the same user has another. Its standard output is a socket, its *line*: it says there that its job has ended,
//! and is sent the next along with that job's log.

use std::{
    collections::{HashMap, VecDeque},
    ffi::OsStr,
    fs,
    io::{self, PipeWriter, Read, Write},
    os::{
        fd::AsFd,
        unix::{ffi::OsStrExt, net::UnixStream},
    },
    time::{Duration, Instant},
};

use heddle_protocol::{descriptors, wire::Exit};
use rustix::process::{self, Pid, Signal, WaitOptions};

use super::{
    ledger::Stamp,
    protocol::{Handover, Spare},
    spawn::{Confinement, Spawner, Stdio, node_fault, open_log},
};

const REST: Duration = Duration::from_secs(5);
const MOST_RESTING: usize = 256;

#[derive(Default)]
pub struct Masters {
    /// With its standard input.
    spare: Option<(Master, PipeWriter)>,
    /// Those that have a job, and may have another.
    working: HashMap<Pid, Master>,
    /// Until when, soonest first.
    resting: VecDeque<(Instant, Master)>,
}

struct Master {
    pid: Pid,
    line: UnixStream,
    tenant: Vec<u8>,
}

impl Masters {
    /// Whether this is one that has no job.
    pub fn is_idle(&self, pid: Pid) -> bool {
        self.idle().any(|idle| idle == pid)
    }

    /// If this fails it is tried again, and reported, when a job needs it.
    pub fn keep_spare(&mut self, spare: &Spare, spawner: &mut Spawner) {
        self.spare = self.take_spare(spare, spawner).ok();
    }

    pub fn hand_over(
        &mut self,
        handover: Handover,
        spawner: &mut Spawner,
        stamp: Stamp<'_>,
    ) -> Result<Pid, Exit> {
        let master = match self.wake(&handover, stamp) {
            Some(master) => master,
            None => self.hand_to_spare(handover, spawner, stamp)?,
        };
        let pid = master.pid;
        if !master.tenant.is_empty() {
            self.working.insert(pid, master);
        }
        Ok(pid)
    }

    /// Becomes readable when a master has ended its job, or has died.
    pub fn line(&self, pid: Pid) -> Option<impl AsFd> {
        Some(&self.working.get(&pid)?.line)
    }

    /// Hears a master out, and says whether it now rests. If not its line is closed, and so it will exit.
    pub fn hear(&mut self, pid: Pid, may_rest: bool) -> bool {
        let Some(mut master) = self.working.remove(&pid) else { return false };
        let rests = may_rest && self.resting.len() < MOST_RESTING && master.line.read_exact(&mut [0]).is_ok();
        self.resting.extend(rests.then(|| (Instant::now() + REST, master)));
        rests
    }

    pub fn on_reaped(&mut self, pid: Pid) {
        self.spare.take_if(|(spare, _)| spare.pid == pid);
        self.working.remove(&pid);
        self.resting.retain(|(_, master)| master.pid != pid);
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.resting.front().map(|&(until, _)| until)
    }

    /// Ends those that have rested long enough.
    pub fn trim(&mut self, now: Instant) {
        while let Some((_, master)) = self.resting.pop_front_if(|(until, _)| *until <= now) {
            let _ = process::kill_process(master.pid, Signal::KILL);
        }
    }

    /// Ends those that have no job, and gives the others no more.
    pub fn dismiss(&mut self) {
        self.idle().for_each(|pid| _ = process::kill_process(pid, Signal::KILL));
        self.idle().for_each(|pid| _ = process::waitpid(Some(pid), WaitOptions::empty()));
        *self = Self::default();
    }

    fn idle(&self) -> impl Iterator<Item = Pid> {
        let spare = self.spare.iter().map(|(master, _)| master.pid);
        spare.chain(self.resting.iter().map(|(_, master)| master.pid))
    }

    /// Hands a job to the last of its tenant's masters to rest, so that those that are not needed run out their time.
    fn wake(&mut self, Handover { input, log, tenant, .. }: &Handover, stamp: Stamp<'_>) -> Option<Master> {
        let at = self.resting.iter().rposition(|(_, master)| master.tenant == *tenant)?;
        let (log, (_, master)) = (open_log(OsStr::from_bytes(log)).ok()?, self.resting.remove(at)?);
        stamp.put(master.pid).ok()?;
        (descriptors::send(&master.line, input, &[log]).ok()? == input.len()).then_some(master)
    }

    fn hand_to_spare(
        &mut self,
        Handover { spare, input, log, tenant }: Handover,
        spawner: &mut Spawner,
        stamp: Stamp<'_>,
    ) -> Result<Master, Exit> {
        let (master, mut stdin) = self.take_spare(&spare, spawner)?;
        // If this fails its input closes, and it exits.
        fs::rename(OsStr::from_bytes(&spare.process.stderr), OsStr::from_bytes(&log))
            .and_then(|()| Ok(stamp.put(master.pid)?))
            .and_then(|()| stdin.write_all(&input))
            .map_err(|error| node_fault("cannot hand the job to a master", error))?;
        Ok(Master { tenant, ..master })
    }

    fn take_spare(&mut self, spare: &Spare, spawner: &mut Spawner) -> Result<(Master, PipeWriter), Exit> {
        if let Some(waiting) = self.spare.take() {
            return Ok(waiting);
        }
        let connect = || {
            let ((reader, mut writer), (line, their_end)) = (io::pipe()?, UnixStream::pair()?);
            line.set_nonblocking(true)?;
            // Both messages together are far smaller than a pipe, so writing them never blocks.
            writer.write_all(&spare.input).map(|()| (reader, writer, line, their_end))
        };
        let (reader, writer, line, their_end) =
            connect().map_err(|error| node_fault("cannot make a pipe", error))?;
        let log = OsStr::from_bytes(&spare.process.stderr);
        let _ = fs::remove_file(log);
        let streams = Stdio::Given([reader.into(), their_end.into(), open_log(log)?]);
        let pid = spawner.spawn(&spare.process, streams, Confinement::default())?;
        Ok((Master { pid, line, tenant: Vec::new() }, writer))
    }
}
