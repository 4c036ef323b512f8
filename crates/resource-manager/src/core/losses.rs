//! Telling masters of the containers that were lost with their nodes.
//!
//! Each is a record to store and another container to place, so they are told at a pace. A master hears of those that
//! have gathered meanwhile in one message, and answers in one, which costs far less than a message for each.

use std::{collections::BTreeSet, mem};

use heddle_protocol::{ContainerId, JobId, Time};

use super::{Core, Timer, pace::Pace};

/// All that a master is told at once is replaced at once, and other work waits behind that.
const MOST_AT_ONCE: usize = 32;
/// The messages back and forth take as long as this many containers.
const CONTAINERS_PER_EXCHANGE: usize = 2;

/// The jobs whose masters have losses to hear of.
#[derive(Default)]
pub struct LossLine {
    /// The smallest first, and then the one that has waited longest.
    jobs: BTreeSet<(usize, Time, JobId)>,
    pace: Pace<200, 50>,
}

impl Core {
    /// A master that has yet to get its snapshot finds the exit there.
    pub(super) fn line_up_loss(&mut self, id: JobId, container: ContainerId) {
        let Some(session) = self.session(id).filter(|session| session.snapshot_sent) else { return };
        session.untold_losses.push_back(container);
        if session.untold_losses.len() == 1 {
            self.loss_line.jobs.insert((self.jobs[&id].task_count(), self.now, id));
        }
    }

    /// Sends all that the pace allows.
    pub(super) fn tell_losses(&mut self) {
        while let Some(&(size, _, id)) = self.loss_line.jobs.first() {
            if let Some(later) = self.loss_line.pace.pause(self.now) {
                return self.timers.set(Timer::LossesToTell, later);
            }
            self.loss_line.jobs.pop_first();
            let Some(session) = self.jobs.contains_key(&id).then(|| self.session(id)).flatten() else {
                continue;
            };
            let untold = &mut session.untold_losses;
            let losses = Vec::from_iter(untold.drain(..untold.len().min(MOST_AT_ONCE)));
            if !untold.is_empty() {
                self.loss_line.jobs.insert((size, self.now, id));
            }
            self.loss_line.pace.count(losses.len() + CONTAINERS_PER_EXCHANGE, self.now);
            self.tell_of_losses(id, losses);
        }
    }

    /// Sends all of a job's at once, so that they are ahead of what follows from them.
    pub(super) fn flush_losses(&mut self, id: JobId) {
        let losses = self.session(id).map(|session| mem::take(&mut session.untold_losses));
        self.tell_of_losses(id, losses.into_iter().flatten());
    }

    fn tell_of_losses(&mut self, id: JobId, losses: impl IntoIterator<Item = ContainerId>) {
        for container in losses {
            // A job that is ending has settled its own.
            if let Some((node, status)) = self.jobs[&id].live.exits.get(&container) {
                self.tell_of_container(id, self.placed_on(*node, status.clone()));
            }
        }
    }
}
