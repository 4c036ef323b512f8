//! What each queue is left by the guarantees that the others are using.
//!
//! A reservation gives way to another queue's guarantee. If the jobs behind it took the room that this queue
//! needs each time, it would give way for ever. So once it has, they are held to what is left.

use heddle_protocol::Resources;

use crate::scheduler::{
    AskId, Scheduler,
    accounts::Usage,
    queues::{Limit, Queue, QueueId, Queues},
};

/// By queue. None for those whose siblings, at every level, use no guarantee.
#[derive(Default)]
pub struct Leftovers(Vec<Option<Resources>>);

impl Leftovers {
    pub fn new(queues: &Queues, cluster: Resources) -> Self {
        let mut kept_under = Vec::from_iter(queues.ids().map(|_| Resources::default()));
        for id in queues.ids() {
            queues[id].parent.inspect(|it| kept_under[it.0] = kept_under[it.0] + kept_by(&queues[id]));
        }
        let mut left = Vec::<Option<Resources>>::new();
        // Parents come before their children.
        for id in queues.ids() {
            left.push(queues[id].parent.and_then(|parent| {
                let kept = kept_under[parent.0] - kept_by(&queues[id]);
                let room = left[parent.0].unwrap_or(cluster);
                let room = room - (room - queues[parent].max);
                (left[parent.0].is_some() || kept != Resources::default()).then(|| room - kept)
            }));
        }
        Self(left)
    }

    fn of(&self, queue: QueueId) -> Option<Resources> {
        *self.0.get(queue.0)?
    }

    /// Whether an owner could have `more`, once the batch tasks of its own queue had ended.
    pub fn allow(&self, scheduler: &Scheduler, owner: AskId, more: Usage) -> bool {
        let queues = &scheduler.queues;
        queues.path(scheduler.accounts[&owner.job].queue).all(|queue| {
            self.of(queue).is_none_or(|left| (queues[queue].usage.lasting + more.held()).fits_in(left))
        })
    }
}

/// What a queue holds or is clearing within its guarantee, in whole tasks of the size that it has on average.
fn kept_by(&Queue { usage, guarantee, .. }: &Queue) -> Resources {
    let wanted = usage.tasks + usage.reclaimed;
    if wanted.fits_in(guarantee) {
        return wanted;
    }
    let each = usage.tasks.map(|amount| amount / u64::from(usage.task_count.max(1)));
    each * each.times_in(guarantee).min(usage.task_count)
}

impl Scheduler {
    /// Holds the queues of those that have been overruled, and wait, to what is left. Lets all others go.
    pub(super) fn set_ceilings(&mut self, leftovers: &Leftovers) {
        let waits = |owner: &&AskId| self.reservations.of(**owner).is_some_and(|it| !it.preempts);
        let leaves = self.reservations.overruled.iter().filter(waits).map(|it| self.accounts[&it.job].queue);
        let ceilings =
            leaves.flat_map(|leaf| self.queues.path(leaf)).filter_map(|it| Some((it, leftovers.of(it)?)));
        for queue in self.queues.set_ceilings(ceilings.collect()) {
            let limit = Limit { queue, user: None, of_masters: false };
            self.reservations.on_eased(|it| *it == limit);
            self.lines.on_eased(limit);
        }
    }
}
