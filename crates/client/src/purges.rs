//! Having the cluster forget finished jobs, and nodes that have gone.

use std::time::Duration;

use heddle_protocol::{
    JobId, PURGE_LIMIT,
    wire::{
        self,
        purge_request::{Finished, Named, Which},
    },
};

use crate::{Client, Error, prepared::millis};

/// Whose finished jobs to purge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Whose {
    /// The caller's.
    Mine,
    /// Every user's. Only for admins.
    Everyones,
}

impl Client {
    /// Forgets finished jobs, with their events and archived logs. Their state folders stay. If any is active, or
    /// is not yours to change, none is forgotten. Gives those that had not been forgotten already.
    pub async fn purge(&self, jobs: &[JobId]) -> Result<Vec<JobId>, Error> {
        self.purge_pages(Which::Named(Named { jobs: jobs.iter().map(|job| job.0).collect() })).await
    }

    /// The same for jobs that are named as for [`Self::find`].
    pub async fn purge_named(&self, jobs: &[String]) -> Result<Vec<JobId>, Error> {
        if jobs.len() > PURGE_LIMIT {
            return Err(Error::Refused(format!("a purge may name at most {PURGE_LIMIT} jobs")));
        }
        // All are found first, since a name means an earlier job once its latest has gone.
        let mut ids = Vec::new();
        for job in jobs {
            ids.push(self.find(job).await?.id);
        }
        self.purge(&ids).await
    }

    /// The same for all the jobs that finished at least `age` ago.
    pub async fn purge_finished(&self, whose: Whose, age: Duration) -> Result<Vec<JobId>, Error> {
        let finished = Finished { older_than_ms: millis(age), all_users: whose == Whose::Everyones };
        self.purge_pages(Which::Finished(finished)).await
    }

    /// Forgets nodes that are lost, or are decommissioned and switched off: all of them, or none. Only for admins.
    pub async fn forget_nodes(&self, nodes: &[impl AsRef<str>]) -> Result<(), Error> {
        let request = wire::NodeNames { nodes: nodes.iter().map(|node| node.as_ref().to_owned()).collect() };
        self.call(request, async |mut cluster, request| cluster.forget_nodes(request).await).await.map(drop)
    }

    async fn purge_pages(&self, which: Which) -> Result<Vec<JobId>, Error> {
        let (mut purged, mut next) = (Vec::new(), Some(0));
        while let Some(start) = next {
            let request = wire::PurgeRequest { which: Some(which.clone()), start };
            let page = self.call(request, async |mut cluster, request| cluster.purge(request).await).await?;
            purged.extend(page.jobs.into_iter().map(JobId));
            next = page.next;
        }
        Ok(purged)
    }
}
