//! Keeping users' restarts and moves until a master has carried them out.

use std::collections::{BTreeMap, VecDeque};

use heddle_protocol::{
    JobId, TaskId, Time, clip,
    wire::{
        ActRequest, Action, Event, MasterUpdate,
        action::{Kind, State, Subject},
        claims,
    },
};

use super::{Core, admission::check_key, jobs::Job, journal::Journal, users::name_of};
use crate::{
    records::{ActionRecord, RecordKey},
    refusal::Refusal,
};

/// The most actions of a job that have not ended.
const OPEN_LIMIT: usize = 1000;
/// How many that have ended are kept, with their keys.
const ENDED_KEPT: usize = 100;
const DEFAULT_TIMEOUT_MS: u64 = 30_000;

#[derive(Default)]
pub struct Actions {
    /// By id. The latest is always here, so ids need no counter.
    records: BTreeMap<u64, ActionRecord>,
    /// In the order in which they ended.
    ended: VecDeque<u64>,
    /// Grows whenever any of them changes.
    pub changes: u64,
}

impl Actions {
    pub fn restore(records: Vec<ActionRecord>) -> Self {
        let ended = records.iter().map(|record| &record.action).filter(|action| action.state().is_final());
        let ended = ended.map(|action| action.id).collect();
        Self {
            records: records.into_iter().map(|record| (record.action.id, record)).collect(),
            ended,
            changes: 0,
        }
    }

    /// Oldest first.
    pub fn all(&self) -> impl DoubleEndedIterator<Item = &Action> + ExactSizeIterator {
        self.records.values().map(|record| &record.action)
    }

    pub fn open(&self) -> impl Iterator<Item = &Action> {
        self.all().filter(|action| !action.state().is_final())
    }

    pub fn delete(&self, job: JobId, journal: &mut Journal) {
        self.records.keys().for_each(|&id| journal.delete_lazily(RecordKey::Action(job, id)));
    }

    /// Old ones go only as new ones come, so that whoever waits for one can still read how it ended.
    fn add(&mut self, job: JobId, record: ActionRecord, journal: &mut Journal) {
        journal.put(RecordKey::Action(job, record.action.id), &record);
        self.records.insert(record.action.id, record);
        for id in self.ended.drain(..self.ended.len().saturating_sub(ENDED_KEPT)) {
            self.records.remove(&id);
            journal.delete(RecordKey::Action(job, id));
        }
    }
}

impl Core {
    pub fn act(
        &mut self,
        caller: &claims::Client,
        request: ActRequest,
        now: Time,
    ) -> Result<Action, Refusal> {
        self.now = now;
        let (job, key) = (self.job(JobId(request.job))?, request.key);
        job.require_modifiable_by(caller)?;
        check_key(&key)?;
        let (id, actions) = (job.id, &job.actions);
        if let Some(first) = actions.records.values().find(|record| !key.is_empty() && record.key == key) {
            return Ok(first.action.clone());
        }
        job.require_active()?;
        if actions.records.len() - actions.ended.len() >= OPEN_LIMIT {
            return Err(Refusal::TooManyActions { job: id, limit: OPEN_LIMIT });
        }
        let wish = self.vet_action(job, request.action.unwrap_or_default())?;
        let action = Action {
            id: actions.all().next_back().map_or(0, |latest| latest.id).max(self.floor_of(id).into()) + 1,
            first_container: self.next_container.0,
            state: State::Accepted.into(),
            message: String::new(),
            submitted_at: now.0,
            timeout_ms: if wish.timeout_ms == 0 { DEFAULT_TIMEOUT_MS } else { wish.timeout_ms },
            ..wish
        };
        let message =
            format!("{} asked to {}, as action {}", name_of(caller), describe(job, &action), action.id);
        self.record_event(event(id, "action_accepted", &action, message));
        if let Some(job) = self.jobs.get_mut(&id) {
            job.actions.add(id, ActionRecord { action: action.clone(), key }, &mut self.journal);
        }
        let update = MasterUpdate { actions: vec![action.clone()], ..MasterUpdate::default() };
        self.tell_master_once_stored(id, vec![update]);
        Ok(action)
    }

    pub fn action(&self, caller: &claims::Client, id: JobId, action: u64) -> Result<Action, Refusal> {
        let job = self.job(id)?;
        job.require_open_to(caller)?;
        job.actions.records.get(&action).map(|record| record.action.clone()).ok_or_else(|| {
            Refusal::NoSuchPart {
                job: id,
                what: format!("action {action}"),
                hint: format!("of those that have ended, only the latest {ENDED_KEPT} are kept"),
            }
        })
    }

    /// Takes the `state` and the `message` of an action that has not ended.
    pub(super) fn update_action(&mut self, id: JobId, mut news: Action) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        let Some(record) = job.actions.records.get_mut(&news.id) else { return };
        if record.action.state().is_final() || State::try_from(news.state).is_err() {
            return;
        }
        clip(&mut news.message);
        (record.action.state, record.action.message) = (news.state, news.message);
        self.journal.put(RecordKey::Action(id, news.id), record);
        let action = record.action.clone();
        job.actions.changes += 1;
        self.changed.insert(id);
        let (kind, how) = match action.state() {
            State::Accepted | State::InProgress => return,
            State::Succeeded => ("action_succeeded", "succeeded"),
            State::Failed => ("action_failed", "failed"),
            State::Refused => ("action_refused", "was refused"),
        };
        job.actions.ended.push_back(action.id);
        let detail = if action.message.is_empty() { String::new() } else { format!(": {}", action.message) };
        let message = format!("action {}, to {}, {how}{detail}", action.id, describe(job, &action));
        self.record_event(event(id, kind, &action, message));
    }

    pub(super) fn fail_actions(&mut self, id: JobId) {
        for action in Vec::from_iter(self.jobs[&id].actions.open().cloned()) {
            self.update_action(
                id,
                Action { state: State::Failed.into(), message: "the job ended".into(), ..action },
            );
        }
    }
}

/// "move task 3 to n2".
pub fn describe(job: &Job, action: &Action) -> String {
    let subject = match action.subject {
        None => "every task".into(),
        Some(Subject::Task(task)) => job.spec().name_of(TaskId(task)),
        Some(Subject::Role(role)) => {
            format!("role `{}`", job.spec().role(role).map_or("(removed)", |role| &role.name))
        }
    };
    match action.kind() {
        Kind::Restart => format!("restart {subject}"),
        Kind::Move => format!("move {subject} to {}", action.node),
        Kind::MoveAnywhere => format!("move {subject} to another node"),
        Kind::MoveToStandby => format!("move {subject} to its standby"),
    }
}

fn event(job: JobId, kind: &str, action: &Action, message: String) -> Event {
    let task = if let Some(Subject::Task(task)) = action.subject { Some(task) } else { None };
    Event { job: job.0, kind: kind.into(), task, node: action.node.clone(), message, ..Event::default() }
}
