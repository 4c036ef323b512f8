//! The gRPC service for the node's state folders.

use std::{collections::BTreeSet, io, sync::Arc};

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use heddle_protocol::{
    auth::caller,
    spec::check_name,
    transport::spawn_replies,
    wire::{
        Folders, FoldersRequest, PAGE, ReadStateRequest, StateChunk, StateFolder, claims,
        state_folders_server,
    },
};
use tokio::{runtime, task::spawn_blocking};
use tonic::{Request, Response, Status, Streaming};

use super::{
    StateFolders, StateKey,
    pack::pack,
    transfer::{CHUNKS_IN_FLIGHT, SILENCE_LIMIT, Sink},
};
use crate::{
    core::Event,
    driver::Handle,
    localizer::Localizer,
    service::{Reply, invalid},
};

type Pages = BoxStream<'static, Result<Folders, Status>>;

#[derive(Clone)]
pub struct StateService {
    pub driver: Handle,
    pub localizer: Arc<Localizer>,
}

#[tonic::async_trait]
impl state_folders_server::StateFolders for StateService {
    type ListStream = Pages;
    type DeleteStream = Pages;
    type ReadStream = BoxStream<'static, Result<StateChunk, Status>>;

    async fn list(&self, request: Request<FoldersRequest>) -> Reply<Pages> {
        let found = self.find(request.get_ref()).await?;
        let marked = self.driver.ask(|core, _| {
            let mark = |(key, folder): (_, StateFolder)| StateFolder {
                in_use: core.is_state_in_use(&key, folder.generation),
                ..folder
            };
            Ok(found.into_iter().map(mark).collect())
        });
        Ok(in_pages(marked.await?))
    }

    async fn delete(&self, request: Request<Streaming<FoldersRequest>>) -> Reply<Pages> {
        let mut pages = request.into_inner();
        let mut request = pages.message().await?.unwrap_or_default();
        while let Some(page) = pages.message().await? {
            request.folders.extend(page.folders);
        }
        let named = BTreeSet::from_iter(request.folders.iter().map(|it| (&it.role, it.index, it.generation)));
        let mut found = self.find(&request).await?;
        found.retain(|(_, it)| named.contains(&(&it.role, it.index, it.generation)));
        self.delete_unless_in_use(found).await.map(in_pages)
    }

    async fn read(&self, request: Request<ReadStateRequest>) -> Reply<Self::ReadStream> {
        let (master, service): (claims::Master, _) = (caller(&request)?, self.clone());
        let ReadStateRequest { role, index, generation } = request.into_inner();
        check_names([&master.user, &master.job_name, &role])?;
        let key = StateKey { user: master.user.clone(), job_name: master.job_name.clone(), role, index };
        let send = async move |sink| service.send(master, key, generation, sink).await;
        Ok(Response::new(spawn_replies(CHUNKS_IN_FLIGHT, send)))
    }
}

impl StateService {
    async fn find(&self, request: &FoldersRequest) -> Result<Vec<(StateKey, StateFolder)>, Status> {
        check_names([&request.user, &request.job_name])?;
        let (user, job_name) = (request.user.clone(), request.job_name.clone());
        self.blocking(move |states| {
            let key = |folder: &StateFolder| StateKey {
                user: user.clone(),
                job_name: job_name.clone(),
                role: folder.role.clone(),
                index: folder.index,
            };
            Ok(states.list(&user, &job_name)?.into_iter().map(|folder| (key(&folder), folder)).collect())
        })
        .await
    }

    /// It goes on if the caller does not wait, so whatever is borrowed is returned.
    async fn delete_unless_in_use(
        &self,
        found: Vec<(StateKey, StateFolder)>,
    ) -> Result<Vec<StateFolder>, Status> {
        let (driver, runtime) = (self.driver.clone(), runtime::Handle::current());
        self.blocking(move |states| {
            // Their room is freed last, when no task has to wait for that.
            let (mut deleted, mut remains) = (Vec::new(), Vec::new());
            for (key, folder) in &found {
                let (wanted, generation) = (key.clone(), folder.generation);
                let lent = driver.ask(move |core, _| Ok(core.lend_state(wanted, generation).is_ok()));
                if !runtime.block_on(lent).map_err(io::Error::other)? {
                    continue;
                }
                let discarded = states.discard(key, generation);
                driver.blocking_send(Event::StateReturned(key.clone().into()));
                if let Some(discarded) = discarded? {
                    deleted.push(folder.clone());
                    remains.push(discarded);
                }
            }
            found.first().map_or(Ok(()), |(key, _)| states.sync_discards(key))?;
            Ok(deleted)
        })
        .await
    }

    async fn send(
        &self,
        master: claims::Master,
        key: StateKey,
        generation: u64,
        sink: Sink,
    ) -> Result<(), Status> {
        let _turn = self.localizer.states.senders.wait_for_turn(&sink).await?;
        let (wanted, driver, runtime) = (key.clone(), self.driver.clone(), runtime::Handle::current());
        let lent = self.driver.ask(move |core, _| {
            core.check_master(&master).and_then(|()| core.lend_state(wanted, generation))
        });
        lent.await?;
        let sent = self.blocking(move |states| {
            // A reader that has stopped must not keep the task from starting here again.
            let send = |data| {
                let sent = runtime.block_on(sink.send_timeout(Ok(StateChunk { data }), SILENCE_LIMIT));
                sent.map_err(|_| io::Error::other("the other node stopped reading"))
            };
            let sent = states
                .open_data(&key, generation)
                .and_then(|data| data.map(|data| pack(data, send)).transpose());
            driver.blocking_send(Event::StateReturned(key.into()));
            sent
        });
        sent.await?.ok_or_else(|| Status::not_found("the node has no such state folder"))
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&StateFolders) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Status> {
        let localizer = self.localizer.clone();
        spawn_blocking(move || work(&localizer.states)).await.map_err(failed)?.map_err(failed)
    }
}

fn in_pages(folders: Vec<StateFolder>) -> Response<Pages> {
    Response::new(stream::iter(folders).chunks(PAGE).map(|folders| Ok(Folders { folders })).boxed())
}

/// They become parts of a path.
fn check_names<const N: usize>(names: [&String; N]) -> Result<(), Status> {
    names
        .into_iter()
        .try_for_each(|name| check_name(name))
        .map_err(|problem| invalid(format_args!("a name {problem}")))
}

fn failed(error: impl ToString) -> Status {
    Status::aborted(error.to_string())
}
