//! Making opportunistic containers guaranteed. Each waits for room on its node, in its job's turn.

use std::sync::Arc;

use heddle_protocol::{ContainerId, JobId, Time, wire::claims};

use super::{Core, containers::Container, users::name_of};
use crate::{
    refusal::Refusal,
    scheduler::{Ask, AskId, Locality, Placement, Rules},
};

impl Core {
    /// Has all of a job's opportunistic containers promoted, present and future.
    pub fn promote(&mut self, caller: &claims::Client, id: JobId, now: Time) -> Result<(), Refusal> {
        self.now = now;
        let job = self.job(id)?;
        job.require_modifiable_by(caller)?;
        job.require_active()?;
        let containers = Vec::from_iter(job.live.containers.iter().copied());
        let refuse = |why: &str| Err(Refusal::Cannot { what: format!("promote job {id}"), why: why.into() });
        if job.has_schedule() {
            return refuse("it has a schedule, and runs nothing itself\nhint: promote one of its runs");
        } else if !job.spec().roles.iter().any(|role| role.opportunistic)
            && !containers.iter().any(|id| self.containers[id].share.opportunistic)
        {
            return refuse("none of its tasks is opportunistic");
        } else if !job.progress.promoted {
            self.job_mut(id).progress.promoted = true;
            self.save_progress(id);
            self.note(id, "promoted", format!("{} promoted the job", name_of(caller)));
            containers.into_iter().for_each(|container| self.ask_to_promote(id, container));
        }
        Ok(())
    }

    pub(super) fn ask_to_promote(&mut self, job: JobId, id: ContainerId) {
        let is_its_own = |it: &&Container| it.job == Some(job) && it.share.opportunistic;
        let Some(&Container { node, ref share, .. }) = self.containers.get(&id).filter(is_its_own) else {
            return;
        };
        let ask = Ask {
            claim: share.claim.clone(),
            locality: Locality::Only(node),
            role: share.group.map_or(0, |group| group.role),
            rules: Some(Arc::new(Rules { replaces: Some((node, id)), ..Rules::default() })),
            // Before its job starts any more.
            priority: i32::MIN,
            count: 1,
            ..Ask::default()
        };
        self.scheduler.set_ask(AskId::promotion(job, id), ask, self.now);
    }

    pub(super) fn on_promotion_placed(&mut self, placement: &Placement) {
        let id = ContainerId(placement.ask.number);
        self.reshare(id, |container| container.share_mut().opportunistic = false);
        self.repeat_promotion(id);
    }

    /// Tells a container's node that it is guaranteed, unless the node has said so itself.
    pub(super) fn repeat_promotion(&mut self, id: ContainerId) {
        if let Some(&Container { node, used, ref details, .. }) =
            self.containers.get(&id).filter(|container| !container.share.opportunistic)
            && (!used || details.as_ref().is_some_and(|details| details.opportunistic))
        {
            self.order(node, |orders| orders.promote.push(id.0));
        }
    }
}
