//! Taking the slack out of a large job's tables, once it has stopped growing.

use heddle_protocol::JobId;

use super::Core;
use crate::tally::pack;

const LEAST_TO_PACK: usize = 100;

impl Core {
    /// A job must have doubled since the last time, so this costs each container little.
    pub(super) fn pack_if_grown(&mut self, id: JobId) {
        let job = &self.jobs[&id];
        let has_grown = job.live.containers.len() >= LEAST_TO_PACK.max(2 * job.live.packed_at);
        let is_at_rest = || job.live.unsettled.is_empty() && self.scheduler.asks_of(id).next().is_none();
        if !(has_grown && is_at_rest() && self.knows_all_of(job)) {
            return;
        }
        self.session(id).into_iter().for_each(|session| pack(&mut session.introduced));
        let job = self.job_mut(id);
        job.live.packed_at = job.live.containers.len();
        pack(&mut job.ran_on);
        pack(&mut job.live.containers);
        job.live.hosts.pack();
        job.live.roster.pack();
    }
}
