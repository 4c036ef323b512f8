//! Leading among several resource managers, of which the last leader may not know yet that it has been deposed.
//!
//! Until it finds out, it serves the streams that it has, from a view that is out of date. It cannot write. So
//! whatever must come from the true leader waits for a write: a node's welcome, a master's snapshot, the
//! refusal of either's stream, and the answer to a request. Then neither goes back from a successor to it.

use super::{Connection, Core, journal::AfterCommit};
use crate::{records::RecordKey, refusal::Refusal};

impl Core {
    /// Whether another may have taken over without our knowing.
    pub(super) fn has_rivals(&self) -> bool {
        !self.settings.overlap.is_zero()
    }

    /// Sees to it that the next barrier is passed only if we still lead now.
    pub(super) fn prove_lead(&mut self) {
        if self.has_rivals() {
            // Any write will do, and this one changes nothing.
            self.journal.put(RecordKey::LastJob, &self.last_job.0);
        }
    }

    /// A node or a master exits if its stream is refused, and we may refuse it only because we are behind. So
    /// it gets a stream on which nothing is heard or said, until we know that we lead.
    pub(super) fn refuse_stream(&mut self, refusal: Refusal) -> Result<Connection, Refusal> {
        if !self.has_rivals() {
            return Err(refusal);
        }
        self.prove_lead();
        self.last_connection.0 += 1;
        self.journal.after_commit(AfterCommit::Refused(self.last_connection, refusal.into()));
        Ok(self.last_connection)
    }
}
