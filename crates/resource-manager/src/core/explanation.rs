//! The full answer to why a job waits or has failed: each cause, with the numbers and what would help.

use std::{collections::BTreeSet, time::Duration};

use heddle_protocol::{
    JobId, Resources, TaskId,
    sharing::WHOLE,
    units::{format_duration, plural},
    wire::{Exit, ExitReason, Explanation, JobState, QueueStatus, Rollout, claims, explanation::Reason},
};

use super::{
    Core,
    diagnostics::{flags_for, last_failure},
    jobs::Job,
    overview::TASK_FAILURE_AGE,
    preemption::Notice,
};
use crate::{
    refusal::Refusal,
    scheduler::{Ask, AskId, Hindrance, Obstacle, Outlook, Purpose, Shortfall},
};

/// The most asks that are explained.
const ASKS_SHOWN: usize = 8;
const AGAINST_PREEMPTION: &str =
    "that costs no retry; what a queue is `guaranteed` yields only to a greater `priority` in that queue";
const BACKFILL: &str = "a task with a short enough `time_limit` may use reserved room meanwhile";

/// Splits a diagnostic at its hint.
fn reason(text: String) -> Reason {
    let (cause, help) = text.split_once("\nhint: ").unwrap_or((&text, ""));
    Reason { cause: cause.to_owned(), help: help.to_owned() }
}

impl Core {
    pub fn explain_job(&self, caller: &claims::Client, id: JobId) -> Result<Explanation, Refusal> {
        let job = self.job(id)?;
        job.require_open_to(caller)?;
        let mut reasons = match (&job.progress.outcome, self.why_held(job)) {
            (Some(outcome), _) if outcome.state() == JobState::Succeeded => Vec::new(),
            (Some(outcome), _) if outcome.state() == JobState::Killed => {
                vec![reason(outcome.diagnostics.clone())]
            }
            (Some(outcome), _) => vec![with_hint(job, reason(outcome.diagnostics.clone()))],
            (None, Some((cause, help))) => vec![Reason { cause, help }],
            (None, None) => self.reasons_for_waiting(job),
        };
        let mut said = BTreeSet::new();
        reasons.retain(|reason| said.insert(reason.cause.clone()));
        Ok(Explanation { job: Some(self.job_status(caller, id)?), reasons })
    }

    fn reasons_for_waiting(&self, job: &Job) -> Vec<Reason> {
        // Asks for any node are alike within a role, and so are promotions.
        let mut seen = BTreeSet::new();
        let asks = self.scheduler.asks_of(job.id).filter(|(id, ask)| {
            let only = ask.only().filter(|_| id.purpose != Purpose::Promotion);
            seen.insert((id.purpose, ask.role, only))
        });
        let asks = asks.take(ASKS_SHOWN).flat_map(|(id, ask)| self.reasons_for_ask(job, id, ask));
        let (before, after) =
            (self.troubles_before_asks(job).map(reason), self.troubles_after_asks(job).map(reason));
        let failure = last_failure(job).or_else(|| self.recent_failures(job));
        let failure = failure.map(|text| with_hint(job, reason(text)));
        let paused =
            job.is_paused().then(|| reason(format!("it is paused\nhint: `heddle resume {}`", job.id)));
        (self.coming_preemption(job).into_iter())
            .chain(before)
            .chain(asks)
            .chain(self.need_to_move(job))
            .chain(after)
            .chain(self.opportunism(job))
            .chain(failed_update(job))
            .chain(failure)
            .chain(self.limit_on_parallel(job))
            .chain(paused)
            .collect()
    }

    /// Of tasks that run again, and so would seem to be well.
    fn recent_failures(&self, job: &Job) -> Option<String> {
        let ago = self.now.since(job.live.runs.last_failure_at?);
        let last = job.tasks.last_failure().filter(|_| ago < TASK_FAILURE_AGE)?.describe(job.spec());
        let failures = plural(job.live.runs.failures, "failure");
        Some(format!("it has had {failures}, and has started again after the last: {last}"))
    }

    fn reasons_for_ask(&self, job: &Job, id: AskId, ask: &Ask) -> Vec<Reason> {
        let Some(hindrance) = self.scheduler.hindrance(id, &self.tenants()) else { return Vec::new() };
        let mut main = reason(self.describe_hindrance(job, id, ask, &hindrance));
        let wait = help_with_room(id, ask, &hindrance).filter(|_| main.help.is_empty());
        let outlook = match self.scheduler.outlook(id) {
            Outlook::InLine if wait.is_some() && !ask.rules().opportunistic => {
                Vec::from_iter(self.place_in_line(job).into_iter().chain(self.standing_of_queue(job)))
            }
            Outlook::Hopeless if wait.is_some() => {
                main.help =
                    "services hold the room, so waiting will not help; ask for less, add a node, or stop one"
                        .into();
                return [main].into_iter().chain(self.standing_of_queue(job)).collect();
            }
            Outlook::InLine | Outlook::Hopeless => Vec::new(),
            Outlook::Promised => vec![reason("what comes free under that limit is kept for it".into())],
            Outlook::Reserved { nodes, node, preempts, by } => {
                let place = match (self.nodes[node.0].name(), nodes - 1) {
                    (name, 0) => name.to_owned(),
                    (name, more) => format!("{name} and {}", plural(more, "other node")),
                };
                let outlook = reason(match by.map(|by| format_duration(by.since(self.now))) {
                    _ if preempts => format!("other work is being preempted for it, on {place}"),
                    Some(wait) => {
                        format!("room is reserved for it on {place}, and will be free within {wait}")
                    }
                    None => format!("room is reserved for it on {place}, as the tasks there end"),
                });
                if preempts {
                    // It needs no help.
                    return vec![main, outlook];
                }
                vec![outlook]
            }
        };
        main.help = wait.map_or(main.help, Into::into);
        [main].into_iter().chain(outlook).collect()
    }

    fn place_in_line(&self, job: &Job) -> Option<Reason> {
        let ahead = self.scheduler.jobs_ahead_of(job.id);
        let (queue, held) = (job.spec().queue_name(), some_or_nothing(self.scheduler.held_by(job.id)));
        (ahead > 0).then(|| Reason {
            cause: format!(
                "its tasks hold {held}, and it is behind {} in queue `{queue}`",
                plural(ahead, "waiting job")
            ),
            help: "a greater `priority` goes first, and then the job that holds less".into(),
        })
    }

    /// Only where there are other queues, which may be what has the room.
    fn standing_of_queue(&self, job: &Job) -> Option<Reason> {
        let (name, queues) = (job.spec().queue_name(), self.scheduler.queue_statuses());
        let own = queues.iter().find(|queue| queue.name == name)?;
        let rivals =
            queues.iter().filter(|queue| queue.name != name && self.scheduler.takes_jobs(&queue.name));
        let held = |queue: &QueueStatus| queue.used.unwrap_or_default();
        let share =
            |queue: &&QueueStatus| held(queue).share_of(self.scheduler.capacity().total(), WHOLE.into());
        // Less may be only a waiting job's master.
        let rival = rivals.max_by_key(share).filter(|queue| share(queue) >= u64::from(WHOLE / 100))?;
        let guaranteed = some_or_nothing(own.guaranteed.unwrap_or_default());
        Some(Reason {
            cause: format!(
                "queue `{name}` holds {}, and is guaranteed {guaranteed}; \
                 of the others, `{}` holds the most: {}",
                some_or_nothing(held(own)),
                rival.name,
                held(rival)
            ),
            help: "a queue preempts only to get what it is `guaranteed`; `heddle queues` shows them all"
                .into(),
        })
    }

    /// Its opportunistic containers that are frozen, or that queue on their nodes.
    fn opportunism(&self, job: &Job) -> Option<Reason> {
        let details = job.live.containers.iter().filter_map(|id| self.containers[id].details.as_deref());
        let (frozen, queued) = details.filter(|it| it.opportunistic).fold((0, 0), |(frozen, queued), it| {
            (frozen + usize::from(it.yielding), queued + usize::from(!it.waiting.is_empty()))
        });
        let promote = format!("`heddle promote {}` has them guaranteed, as room allows", job.id);
        (frozen + queued > 0).then(|| Reason {
            cause: format!("its opportunistic tasks run only in idle room: {frozen} frozen, {queued} queued"),
            help: if job.progress.promoted { String::new() } else { promote },
        })
    }

    fn coming_preemption(&self, job: &Job) -> Option<Reason> {
        let (_, Notice { due, for_job }) = self.notices_to(job.id).min_by_key(|(_, notice)| notice.due)?;
        let containers = plural(self.notices_to(job.id).count(), "container");
        let when = match due.since(self.now) {
            Duration::ZERO => "now".into(),
            wait => format!("in {}", format_duration(Duration::from_secs(wait.as_secs_f64().ceil() as u64))),
        };
        let cause = format!("{containers} will be preempted {when}, for job {for_job}");
        Some(Reason { cause, help: AGAINST_PREEMPTION.into() })
    }

    fn need_to_move(&self, job: &Job) -> Option<Reason> {
        let node = self.drained_nodes_of(job.id).find(|node| job.live.hosts.of(node) > 0)?;
        let name = self.nodes[node.0].name();
        Some(reason(format!(
            "it has tasks on {name}, which is draining\nhint: `heddle nodes` shows what that waits for"
        )))
    }

    fn limit_on_parallel(&self, job: &Job) -> Option<Reason> {
        let mut roles = job.spec().roles.iter().filter(|role| role.parallel > 0);
        let role = roles.find(|role| job.live.roster.ready_in(role.number) >= role.parallel)?;
        (job.tasks.counts().pending > job.live.roster.running_and_ready().0)
            .then(|| reason(format!("`parallel` lets only {} run at once", plural(role.parallel, "task"))))
    }
}

fn failed_update(job: &Job) -> Option<Reason> {
    let Rollout { version, failure, .. } = &job.definition.rollout;
    (!failure.is_empty()).then(|| reason(format!("the update to version {version} failed: {failure}")))
}

fn some_or_nothing(amount: Resources) -> String {
    if amount == Resources::default() { "nothing".into() } else { amount.to_string() }
}

/// What would help, if an ask waits only for others to give something up.
fn help_with_room(id: AskId, ask: &Ask, hindrance: &Hindrance) -> Option<&'static str> {
    use Hindrance::{Gang, Node, Nodes};
    Some(match hindrance {
        Nodes(Shortfall::NamedTaken(_)) | Node(_, Obstacle::NamedTaken) => {
            "it starts when a task that holds them ends; `heddle nodes` shows how many are held"
        }
        Nodes(Shortfall::PortsTaken(_)) | Node(_, Obstacle::PortsTaken) => {
            "make the port \"auto\", or stop the task that holds it"
        }
        Nodes(Shortfall::Busy(busy)) if busy.reserved.is_some() => BACKFILL,
        Node(_, Obstacle::Reserved(_)) => BACKFILL,
        Nodes(Shortfall::Busy(_)) | Node(_, Obstacle::Full(_)) | Gang { .. } => match id.purpose {
            Purpose::Promotion => "it is promoted as other tasks there end",
            Purpose::Master => {
                "it starts as other work ends, or sooner with less `master.cpus` or `master.memory`"
            }
            Purpose::Task if ask.only().is_some() => {
                "it starts as other tasks there end, or sooner if it asks for less"
            }
            Purpose::Task => "it starts as other tasks end, or sooner if it asks for less or a node is added",
        },
        _ => return None,
    })
}

/// Adds what would help with the failure that is named, or else the job's last, unless that has been said.
fn with_hint(job: &Job, mut reason: Reason) -> Reason {
    let named = job.tasks.failures().find(|record| reason.cause.contains(&record.describe(job.spec())));
    if let Some(record) = named.or(job.tasks.last_failure()).filter(|_| reason.help.is_empty()) {
        let task = TaskId(record.task);
        let is_opportunistic = job.spec().role(task.role()).is_some_and(|role| role.opportunistic);
        let previous = if job.live.roster.running().contains_key(&task.0) { " --previous" } else { "" };
        let logs = format!(
            "`heddle logs {} {}{previous} --stderr` shows what it wrote",
            job.id,
            flags_for(job, task)
        );
        reason.help = match record.exit.as_ref().map(Exit::reason) {
            Some(ExitReason::Preempted) if !is_opportunistic => AGAINST_PREEMPTION.into(),
            Some(ExitReason::Preempted | ExitReason::Drained | ExitReason::NodeLost) => String::new(),
            Some(ExitReason::TimeLimit) => format!("raise `time_limit`, if it needs longer; {logs}"),
            Some(ExitReason::NodeFault) => "`heddle nodes` shows which nodes are unhealthy, and why".into(),
            Some(ExitReason::LaunchFailed | ExitReason::StateMissing) => String::new(),
            _ => logs,
        };
    }
    reason
}
