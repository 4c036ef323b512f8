//! A built-in master that is started, and connects, before there is a job for it.

use std::{
    ffi::OsStr,
    fs,
    io::{self, PipeWriter, Write},
    os::unix::ffi::OsStrExt,
};

use heddle_protocol::wire::Exit;
use rustix::process::{self, Pid, Signal, WaitOptions};

use super::{
    ledger::Stamp,
    protocol::{Handover, Spare},
    spawn::{Confinement, Spawner, Stdio, node_fault},
};

/// The waiting master and its standard input, if there is one.
#[derive(Default)]
pub struct SpareMaster(Option<(Pid, PipeWriter)>);

impl SpareMaster {
    pub fn pid(&self) -> Option<Pid> {
        self.0.as_ref().map(|&(pid, _)| pid)
    }

    /// If this fails it is tried again, and reported, when a job needs it.
    pub fn keep(&mut self, spare: &Spare, spawner: &mut Spawner) {
        self.0 = self.take(spare, spawner).ok();
    }

    pub fn hand_over(
        &mut self,
        handover: &Handover,
        spawner: &mut Spawner,
        stamp: Stamp<'_>,
    ) -> Result<Pid, Exit> {
        let (pid, mut stdin) = self.take(&handover.spare, spawner)?;
        // If this fails its input closes, and it exits.
        fs::rename(OsStr::from_bytes(&handover.spare.process.stderr), OsStr::from_bytes(&handover.log))
            .and_then(|()| Ok(stamp.put(pid)?))
            .and_then(|()| stdin.write_all(&handover.input))
            .map_err(|error| node_fault("cannot hand the job to a master", error))?;
        Ok(pid)
    }

    pub fn on_reaped(&mut self, pid: Pid) {
        self.0.take_if(|(spare, _)| *spare == pid);
    }

    pub fn dismiss(&mut self) {
        if let Some((pid, _)) = self.0.take() {
            let _ = process::kill_process(pid, Signal::KILL);
            let _ = process::waitpid(Some(pid), WaitOptions::empty());
        }
    }

    fn take(&mut self, spare: &Spare, spawner: &mut Spawner) -> Result<(Pid, PipeWriter), Exit> {
        if let Some(waiting) = self.0.take() {
            return Ok(waiting);
        }
        // Both messages together are far smaller than a pipe, so writing them never blocks.
        let pipe = io::pipe()
            .and_then(|(reader, mut writer)| writer.write_all(&spare.input).map(|()| (reader, writer)));
        let (reader, writer) = pipe.map_err(|error| node_fault("cannot make a pipe", error))?;
        let _ = fs::remove_file(OsStr::from_bytes(&spare.process.stderr));
        Ok((spawner.spawn(&spare.process, Stdio::Input(reader.into()), Confinement::default())?, writer))
    }
}
