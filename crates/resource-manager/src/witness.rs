//! Takes calls that were not done to the audit log, at a pace that no caller can raise; and entries to the daemon's log.

use std::{
    collections::HashMap,
    mem,
    sync::{LazyLock, mpsc},
    thread,
    time::{Duration, Instant},
};

use heddle_protocol::{
    JobId, TokenId,
    wire::{AuditEntry, audit_entry::Outcome},
};
use parking_lot::Mutex;

use crate::driver::Handle;

/// Groups of entries that may wait for the daemon's log. Any more are left out of it.
const UNWRITTEN: usize = 1024;
/// How many of one user's calls that were not done are recorded in each window. The rest are counted.
const PER_WINDOW: u32 = 60;
const WINDOW: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Witness(Mutex<State>);

#[derive(Default)]
struct State {
    /// That of the latest term.
    core: Option<Handle>,
    /// By user. Only the cluster's own tokens get this far, so there are no more than it has had users and nodes.
    allowances: HashMap<String, Allowance>,
}

struct Allowance {
    since: Instant,
    used: u32,
    omitted: u32,
}

impl Allowance {
    /// If there is room for one more, how many have been left out since the last.
    fn take(&mut self, now: Instant) -> Option<u32> {
        if now - self.since >= WINDOW {
            (self.since, self.used) = (now, 0);
        }
        if self.used >= PER_WINDOW {
            self.omitted = self.omitted.saturating_add(1);
            return None;
        }
        self.used += 1;
        Some(mem::take(&mut self.omitted))
    }
}

impl Witness {
    pub fn report_to(&self, core: Handle) {
        self.0.lock().core = Some(core);
    }

    pub fn note(&self, mut entry: AuditEntry) {
        let (mut state, now) = (self.0.lock(), Instant::now());
        let unused = Allowance { since: now, used: 0, omitted: 0 };
        let Some(omitted) = state.allowances.entry(entry.user.clone()).or_insert(unused).take(now) else {
            return;
        };
        entry.omitted = omitted;
        let core = state.core.clone();
        tokio::spawn(async move {
            // A standby has no audit log, and nothing can be added to one whose store is failing.
            let core = core.filter(|core| core.check_store().is_ok());
            let Some(core) = core else { return log(vec![entry]) };
            if core.audit(entry.clone()).await.is_err() {
                log(vec![entry]);
            }
        });
    }
}

/// Any user can make entries, so they are written on a thread of their own, where a slow reader holds up nothing.
pub fn log(entries: Vec<AuditEntry>) {
    static WRITER: LazyLock<mpsc::SyncSender<Vec<AuditEntry>>> = LazyLock::new(|| {
        let (writer, waiting) = mpsc::sync_channel::<Vec<_>>(UNWRITTEN);
        thread::spawn(move || waiting.iter().flatten().for_each(|entry| write_line(&entry)));
        writer
    });
    let _ = WRITER.try_send(entries);
}

fn write_line(entry: &AuditEntry) {
    let given = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    let outcome = match entry.outcome() {
        Outcome::Done => "done",
        Outcome::Refused => "refused",
        Outcome::Failed => "failed",
    };
    tracing::info!(
        target: "audit",
        user = entry.user,
        token = (entry.token != 0).then(|| display(TokenId(entry.token))),
        peer = entry.peer,
        on_behalf_of = given(&entry.on_behalf_of),
        action = entry.action,
        job = (entry.job != 0).then(|| display(JobId(entry.job))),
        detail = given(&entry.detail),
        outcome,
        reason = given(&entry.reason),
        omitted = (entry.omitted != 0).then_some(entry.omitted),
        "audit"
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_past_the_allowance_is_counted_in_the_next_entry() {
        let start = Instant::now();
        let mut allowance = Allowance { since: start, used: 0, omitted: 0 };
        assert_eq!((0..PER_WINDOW + 5).filter_map(|_| allowance.take(start)).count() as u32, PER_WINDOW);
        assert_eq!([allowance.take(start + WINDOW), allowance.take(start + WINDOW)], [Some(5), Some(0)]);
    }
}
