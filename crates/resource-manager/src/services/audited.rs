//! How a handler makes a change, so that the audit log has it. The authenticating layer records those that fail.

use std::time::Duration;

use heddle_protocol::{
    JobId, TaskId, Time, TokenId,
    auth::{Call, caller},
    wire::{
        ActRequest, Action, AuditEntry, AuditPage, AuditRequest, JobSpec, PurgeRequest, RevokeRequest,
        TokenInfo,
        action::{Kind, Subject},
        claims::Client,
        purge_request::Which,
    },
};
use tonic::{Request, Status};

use super::Services;
use crate::{core::Core, driver::stopping, refusal::Refusal};

/// Entries gather for this long, so that one who follows the log does not cost every change a turn of the core.
const GATHERING_TIME: Duration = Duration::from_millis(100);
const MOST_LISTED: usize = 200;

/// A client's request for a change.
pub struct Change<T> {
    pub client: Client,
    pub request: T,
    /// What to record if it is made. A dry run has none.
    pub entry: Option<AuditEntry>,
}

impl<T> Change<T> {
    /// `subject` gives the job that it is about, or zero, and whatever else: see [`Call::about`].
    pub fn of(request: Request<T>, subject: impl FnOnce(&T) -> (u64, String)) -> Result<Self, Status> {
        let (job, detail) = subject(request.get_ref());
        let entry = Some(Call::about(&request, job, detail)?.done());
        Ok(Self { client: caller(&request)?, entry, request: request.into_inner() })
    }

    pub fn unless_dry(self, is_dry_run: impl FnOnce(&T) -> bool) -> Self {
        Self { entry: self.entry.filter(|_| !is_dry_run(&self.request)), ..self }
    }
}

impl Services {
    /// Makes a change, and returns once it is on disk with its entry.
    pub(super) async fn make<T: Send + 'static, R: Send + 'static>(
        &self,
        change: Change<T>,
        work: impl FnOnce(&mut Core, &Client, T, Time) -> Result<R, Refusal> + Send + 'static,
    ) -> Result<R, Status> {
        let Change { client, request, entry } = change;
        let made = self.core.write(move |core, now| {
            let reply = work(core, &client, request, now)?;
            entry.into_iter().for_each(|entry| core.audit(entry, now));
            Ok(reply)
        });
        made.await
    }

    pub(super) async fn audit_page(
        &self,
        client: Client,
        request: AuditRequest,
    ) -> Result<AuditPage, Status> {
        let mut news = self.core.audit_news();
        loop {
            if !request.wait {
                self.core.check_store()?;
            }
            news.mark_unchanged();
            let (client, asked) = (client.clone(), request.clone());
            let page = self.core.read_stored(move |core, _| core.read_audit(&client, &asked)).await?;
            if !request.wait || !page.entries.is_empty() {
                return Ok(page);
            }
            news.changed().await.map_err(|_| stopping())?;
            tokio::time::sleep(GATHERING_TIME).await;
        }
    }
}

/// "task 3", or "task 3 of role 1". The names of roles are not at hand.
pub fn task_by_number(task: u32) -> String {
    match TaskId(task) {
        task if task.role() == 0 => format!("task {}", task.index()),
        task => format!("task {} of role {}", task.index(), task.role()),
    }
}

pub fn describe_action(request: &ActRequest) -> String {
    let Some(action @ Action { subject, node, force, .. }) = &request.action else { return String::new() };
    let what = match subject {
        Some(Subject::Task(task)) => task_by_number(*task),
        Some(Subject::Role(role)) => format!("role {role}"),
        None => "every task".into(),
    };
    let how = if *force { ", by force" } else { "" };
    match action.kind() {
        Kind::Restart => format!("restart {what}{how}"),
        Kind::Move => format!("move {what} to {node}{how}"),
        Kind::MoveAnywhere => format!("move {what}{how}"),
        Kind::MoveToStandby => format!("move {what} to its standby{how}"),
    }
}

pub fn name_in(spec: &Option<JobSpec>) -> String {
    let application = spec.as_ref().and_then(|spec| spec.application.as_ref()?.id);
    application.map(|id| id.to_string()).or(spec.as_ref().map(|spec| spec.name.clone())).unwrap_or_default()
}

pub fn describe_purge(request: &PurgeRequest) -> String {
    match &request.which {
        Some(Which::Named(named)) => listed(named.jobs.iter().copied().map(JobId)),
        Some(Which::Finished(wanted)) if wanted.all_users => "everyone's finished jobs".into(),
        _ => "their finished jobs".into(),
    }
}

pub fn describe_token(info: &TokenInfo) -> String {
    let claims = info.claims();
    let role = if claims.admin {
        "admin"
    } else if claims.read_only {
        "read-only"
    } else {
        "user"
    };
    format!("{} for {}, as {role}", TokenId(info.id), claims.name())
}

pub fn describe_revocation(RevokeRequest { tokens, users, nodes, join_file }: &RevokeRequest) -> String {
    let (users, nodes) =
        (users.iter().map(|it| format!("user {it}")), nodes.iter().map(|it| format!("node {it}")));
    let wide = join_file.then(|| "join.toml".to_owned()).into_iter().chain(users).chain(nodes);
    listed(wide.chain(tokens.iter().map(|&id| TokenId(id).to_string())))
}

/// As many as an entry could have room for.
pub fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    Vec::from_iter(items.into_iter().take(MOST_LISTED).map(|item| item.to_string())).join(", ")
}
