//! The service for the YARN front.

use futures_util::{StreamExt, stream};
use heddle_protocol::{
    auth::{Call, caller},
    wire::{applications_server::Applications, *},
};
use tonic::{Request, Response};

use super::{Replies, Reply, Services};
use crate::driver::stopping;

#[tonic::async_trait]
impl Applications for Services {
    type WatchHostsStream = Replies<HostChanges>;

    async fn get_application(&self, request: Request<ApplicationId>) -> Reply<ApplicationReply> {
        let (caller, id) = (Call::of(&request)?.holder().clone(), request.into_inner());
        self.core.read(move |core| core.find_application(&caller, id)).await.map(Response::new)
    }

    async fn watch_hosts(&self, _: Request<WatchHostsRequest>) -> Reply<Self::WatchHostsStream> {
        let mut news = self.core.yarn_news();
        news.mark_changed();
        let changes = stream::try_unfold((self.core.clone(), news, 0), async |(core, mut news, since)| {
            news.changed().await.map_err(|_| stopping())?;
            let read = core.at_once(move |core, now| Ok(core.hosts_changed_since(since, now)));
            let (changes, reached) = read.await?;
            if changes.more {
                news.mark_changed();
            }
            Ok(Some((changes, (core, news, reached))))
        });
        Ok(Response::new(changes.boxed()))
    }

    async fn find_finished(&self, request: Request<JobNumbers>) -> Reply<JobNumbers> {
        let (node, JobNumbers { jobs }): (claims::Node, _) = (caller(&request)?, request.into_inner());
        let finished = self.core.read(move |core| {
            core.check_holds_its_name(&node)?;
            Ok(JobNumbers { jobs: core.finished_among(jobs) })
        });
        finished.await.map(Response::new)
    }
}
