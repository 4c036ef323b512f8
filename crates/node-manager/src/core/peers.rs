//! Where each job's tasks are, and when the file that tells them so is written.

use std::{collections::BTreeMap, mem, sync::Arc, time::Duration};

use heddle_protocol::{
    ContainerId, GRANT_LIFETIME, JobId, Time,
    wire::{Exit, Peers, peers::Peer},
};

use super::{Core, Effect, Timer, launching::Need, lifecycle::Event};

/// Changes that come closer together than this share a write.
const WRITE_SPACING: Duration = Duration::from_millis(20);
/// And more for a long list, so that rewriting it takes only a small part of a CPU.
const SPACING_PER_PEER: Duration = Duration::from_micros(25);
const RETRY: Duration = Duration::from_secs(1);

/// It can be here before its job, and stays for as long after as a grant might still be used.
#[derive(Default)]
pub struct Roster {
    running: BTreeMap<u32, Arc<Peer>>,
    /// Only part of a change has come.
    partial: bool,
    /// Tasks here have been promised the file.
    wanted: bool,
    file: File,
    /// The file lacks a change.
    stale: bool,
    next_write: Time,
}

/// One thing is done to it at a time, so none can overtake another.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum File {
    #[default]
    Absent,
    Creating,
    Present,
    Replacing,
    Removing,
}

impl Core {
    pub(super) fn on_peers(&mut self, Peers { job, afresh, running, gone, more }: Peers) {
        let roster = self.rosters.entry(JobId(job)).or_default();
        if afresh {
            roster.running.clear();
        }
        roster.running.extend(running.into_iter().map(|peer| (peer.task, peer.into())));
        gone.iter().for_each(|task| drop(roster.running.remove(task)));
        (roster.partial, roster.stale) = (more, true);
        self.file_peers(JobId(job));
    }

    pub(super) fn want_peers(&mut self, job: JobId) {
        let roster = self.rosters.entry(job).or_default();
        if !mem::replace(&mut roster.wanted, true) || roster.stale {
            self.timers.cancel(Timer::ForgetPeers(job));
            self.file_peers(job);
        }
    }

    /// The file of a container that outlived a restart stays as it is, until we are told afresh.
    pub(super) fn recover_peers(&mut self, id: ContainerId) {
        let record = &self.containers[&id].record;
        let context = self.contexts.get(&record.lifecycle.current);
        if record.status.task.is_some() && context.is_none_or(|context| context.peers) {
            let roster = Roster { wanted: true, file: File::Present, ..Roster::default() };
            self.rosters.insert(JobId(record.status.job), roster);
        }
    }

    /// Whether a job's file is for containers that have not ended.
    pub fn needs_peers(&self, job: JobId) -> bool {
        self.rosters.get(&job).is_some_and(|roster| roster.wanted)
            && self.jobs.get(&job).is_some_and(|job| job.containers > 0)
    }

    pub(super) fn secure_peers(&mut self, id: ContainerId) -> bool {
        let job = JobId(self.containers[&id].record.status.job);
        self.want_peers(job);
        let exists = matches!(self.rosters[&job].file, File::Present | File::Replacing);
        if !exists {
            // Too short a wait to be worth a report.
            self.enlist(id, Need::Peers(job));
        }
        exists
    }

    /// A job has left the node.
    pub(super) fn retire_peers(&mut self, job: JobId) {
        let Some(roster) = self.rosters.get_mut(&job) else { return };
        // We may not be told of the last tasks to end here, and most small jobs have no others.
        roster.running.retain(|_, peer| peer.node != self.around.node);
        roster.wanted = false;
        self.file_peers(job);
    }

    /// Its grants have expired, so we will be told afresh before it comes. Unless it has come already.
    pub(super) fn forget_peers(&mut self, job: JobId) {
        if !self.jobs.contains_key(&job) {
            self.rosters.remove(&job);
        }
    }

    /// Takes the next step that makes a job's file what it should be.
    pub(super) fn file_peers(&mut self, job: JobId) {
        let Some(roster) = self.rosters.get_mut(&job) else { return };
        match (self.jobs.get(&job).filter(|_| roster.wanted), roster.file) {
            (_, File::Creating | File::Replacing | File::Removing) => {}
            (Some(_), _) if roster.partial => {}
            // No one would read it, and a short job then leaves without another write.
            (Some(present), File::Present) if !roster.stale || present.containers == 0 => {}
            (Some(_), File::Present) if self.now < roster.next_write => {
                self.timers.set(Timer::WritePeers(job), roster.next_write)
            }
            (Some(present), file) => {
                let (is_first, peers) = (file == File::Absent, roster.running.values().cloned().collect());
                roster.file = if is_first { File::Creating } else { File::Replacing };
                let spacing = WRITE_SPACING + SPACING_PER_PEER * roster.running.len() as u32;
                (roster.stale, roster.next_write) = (false, self.now + spacing);
                self.effects.push(Effect::WritePeers { job, user: present.user.clone(), peers, is_first });
            }
            (None, File::Present) => {
                roster.file = File::Removing;
                self.effects.push(Effect::RemovePeers(job));
            }
            (None, File::Absent) if roster.running.is_empty() && !roster.partial => {
                self.timers.cancel(Timer::ForgetPeers(job));
                self.rosters.remove(&job);
            }
            (None, File::Absent) => self.timers.set(Timer::ForgetPeers(job), self.now + 2 * GRANT_LIFETIME),
        }
    }

    pub(super) fn on_peers_filed(&mut self, job: JobId, result: Result<(), Exit>) {
        let Some(roster) = self.rosters.get_mut(&job) else { return };
        match (roster.file, result) {
            (File::Removing, _) => roster.file = File::Absent,
            (_, Ok(())) => {
                roster.file = File::Present;
                self.wake(&Need::Peers(job));
            }
            (File::Replacing, Err(_)) => {
                (roster.file, roster.stale, roster.next_write) = (File::Present, true, self.now + RETRY)
            }
            // The next task to want it tries again.
            (_, Err(exit)) => {
                (roster.file, roster.wanted) = (File::Absent, false);
                let waiting = self.waiting.remove(&Need::Peers(job)).into_iter().flatten();
                waiting.for_each(|id| self.tell(id, Event::Failed(exit.clone())));
            }
        }
        self.file_peers(job);
    }
}
