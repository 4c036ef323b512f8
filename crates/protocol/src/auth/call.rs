//! One call whose token the cluster issued: who makes it, and what the audit log would say of it.

use std::{
    net::IpAddr,
    sync::{Arc, OnceLock},
};

use tokio::sync::watch;
use tonic::{Code, Request, Status};

use super::{Revoked, guarded::end_of, rules::wrong_kind};
use crate::{
    Clock, JobId,
    wire::{AuditEntry, audit_entry::Outcome, claims::Holder},
};

/// The most bytes of an entry's detail, and of its reason.
const TEXT_LIMIT: usize = 500;

/// Shared by the layer that admits a call and the handler that serves it.
#[derive(Debug)]
pub struct Call {
    pub(super) holder: Holder,
    pub(super) uri: http::Uri,
    pub(super) peer: Option<IpAddr>,
    pub(super) on_behalf_of: Option<IpAddr>,
    pub(super) subject: OnceLock<(JobId, String)>,
    /// It has seen just what the call was admitted under.
    pub(super) revoked: watch::Receiver<Arc<Revoked>>,
}

impl Call {
    /// The call that brought this request, which is about this job (if not zero) and whatever `detail` names.
    /// That must hold nothing secret. The audit log is told it even if the handler goes on to fail.
    pub fn about<T>(request: &Request<T>, job: u64, detail: impl AsRef<str>) -> Result<Arc<Self>, Status> {
        let call = Self::of(request)?;
        call.set_subject(job, detail);
        Ok(call)
    }

    /// Completes when its token ends. A stream that is not being read is not cut short, so this is for a handler
    /// that has set something going which must stop all the same.
    pub fn ended(self: &Arc<Self>) -> impl Future<Output = Status> + use<> {
        end_of(self.clone())
    }

    /// Fails once its token has ended.
    pub fn check(&self) -> Result<(), Status> {
        self.revoked.borrow().check(&self.holder, Clock::wall())
    }

    /// Changes whenever anything more is revoked.
    pub fn revocations(&self) -> watch::Receiver<Arc<Revoked>> {
        self.revoked.clone()
    }

    /// For a handler that has yet to learn what the call is about.
    pub fn of<T>(request: &Request<T>) -> Result<Arc<Self>, Status> {
        request.extensions().get().cloned().ok_or_else(wrong_kind)
    }

    /// Who makes it.
    pub fn holder(&self) -> &Holder {
        &self.holder
    }

    /// If one of the resource manager's own servers makes it, the address that it is made on behalf of.
    pub fn origin(&self) -> Option<IpAddr> {
        self.on_behalf_of.map(|ip| ip.to_canonical())
    }

    /// As in [`Self::about`]. Only the first counts.
    pub fn set_subject(&self, job: u64, detail: impl AsRef<str>) {
        self.subject.get_or_init(|| (JobId(job), one_line(detail.as_ref())));
    }

    /// The entry that says that it was done.
    pub fn done(&self) -> AuditEntry {
        let (user, token) = match &self.holder {
            Holder::Client(client) => (client.name().to_owned(), client.token),
            Holder::Joiner(_) => ("(join file)".into(), 0),
            Holder::Node(node) => (format!("(node {})", node.name), 0),
            Holder::Master(master) => (format!("(master of {})", master.user), 0),
            Holder::Manager(_) => ("(resource manager)".into(), 0),
        };
        let (job, detail) =
            self.subject.get().map(|(job, detail)| (job.0, detail.clone())).unwrap_or_default();
        let address = |ip: Option<IpAddr>| ip.map(|ip| ip.to_canonical().to_string()).unwrap_or_default();
        AuditEntry {
            user,
            token,
            peer: address(self.peer),
            on_behalf_of: address(self.on_behalf_of),
            action: self.uri.path().rsplit('/').next().unwrap_or_default().to_owned(),
            job,
            detail,
            ..AuditEntry::default()
        }
    }

    /// The entry that says that it ended with this error.
    pub(super) fn not_done(&self, status: &Status) -> AuditEntry {
        let (outcome, reason) = match status.code() {
            Code::Unauthenticated | Code::PermissionDenied => (Outcome::Refused, one_line(status.message())),
            // The message may quote the job's command or its variables.
            code => (Outcome::Failed, format!("{code:?}")),
        };
        AuditEntry { outcome: outcome.into(), reason, ..self.done() }
    }
}

fn one_line(text: &str) -> String {
    let text = &text[..text.floor_char_boundary(TEXT_LIMIT)];
    text.lines().next().unwrap_or_default().replace(char::is_control, "?")
}
