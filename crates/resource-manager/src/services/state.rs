//! Asks nodes about their state folders, and has them deleted, outside the core.

use std::{collections::BTreeSet, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream};
use heddle_protocol::{
    transport::Authorized,
    wire::{
        Folders, FoldersRequest, PAGE, StateFolder, StateReply, StateRequest,
        state_folders_client::StateFoldersClient,
    },
};
use tokio::time::timeout;
use tonic::{Response, Status, Streaming};

use super::{Replies, Reply, Services, audited::Change};
use crate::{core::Survey, records::Lineage};

/// A node that takes longer counts as unreachable. It has to measure or remove every file.
const LIST_TIMEOUT: Duration = Duration::from_secs(10);
const DELETE_TIMEOUT: Duration = Duration::from_secs(60);
const CALLS_AT_ONCE: usize = 256;

impl Services {
    pub(super) async fn survey_state(&self, Survey { lineage, folders }: Survey) -> Survey {
        let calls = stream::iter(folders.into_keys()).map(|node| async {
            let folders = self.list_folders(&node, &lineage).await;
            (node, folders)
        });
        let folders = calls.buffer_unordered(CALLS_AT_ONCE).collect().await;
        Survey { lineage, folders }
    }

    pub(super) async fn delete_surveyed(
        &self,
        survey: Survey,
        change: Change<StateRequest>,
    ) -> Result<StateReply, Status> {
        let (survey, mut reply) = self
            .make(change, |core, _, request, _| {
                core.give_up_state(&survey, request.only_set_aside).map(|it| (survey, it))
            })
            .await?;
        let Survey { lineage, folders } = survey;
        let doomed: BTreeSet<_> = reply
            .entries
            .iter()
            .filter_map(|entry| Some(identity(&entry.node, entry.folder.as_ref()?)))
            .collect();
        let answered = folders.into_iter().filter_map(|(node, folders)| Some((node, folders?)));
        let calls = stream::iter(answered).map(|(node, folders)| async {
            let (going, staying): (Vec<_>, Vec<_>) =
                folders.into_iter().partition(|folder| doomed.contains(&identity(&node, folder)));
            let deleted = self.delete_folders(&node, &lineage, &going).await;
            (node, going, staying.is_empty(), deleted)
        });

        let (mut emptied, mut survivors) = (BTreeSet::new(), BTreeSet::new());
        for (node, going, wholly, deleted) in calls.buffer_unordered(CALLS_AT_ONCE).collect::<Vec<_>>().await
        {
            survivors.extend(going.iter().map(|folder| identity(&node, folder)));
            deleted.iter().flatten().for_each(|folder| _ = survivors.remove(&identity(&node, folder)));
            match deleted {
                Some(deleted) if wholly && deleted.len() == going.len() => _ = emptied.insert(node),
                Some(_) => {}
                None => reply.unreachable.push(node),
            }
        }
        reply
            .entries
            .retain(|entry| entry.folder.iter().all(|it| !survivors.contains(&identity(&entry.node, it))));
        self.core
            .write_unchecked(move |core, _| {
                core.forget_state_nodes(&lineage, emptied);
                Ok(reply)
            })
            .await
    }

    async fn list_folders(&self, node: &str, lineage: &Lineage) -> Option<Vec<StateFolder>> {
        let mut client = self.state_client(node).await?;
        gather(LIST_TIMEOUT, client.list(request(lineage, &[]))).await
    }

    /// Those that the node deleted, if it answered.
    async fn delete_folders(
        &self,
        node: &str,
        lineage: &Lineage,
        folders: &[StateFolder],
    ) -> Option<Vec<StateFolder>> {
        if folders.is_empty() {
            return Some(Vec::new());
        }
        let mut client = self.state_client(node).await?;
        let pages = Vec::from_iter(folders.chunks(PAGE).map(|page| request(lineage, page)));
        gather(DELETE_TIMEOUT, client.delete(stream::iter(pages))).await
    }

    async fn state_client(&self, node: &str) -> Option<StateFoldersClient<Authorized>> {
        self.nodes.connect(node).await.map(StateFoldersClient::new)
    }
}

pub(super) fn in_pages(StateReply { entries, unreachable }: StateReply) -> Response<Replies<StateReply>> {
    let nodes = stream::iter(unreachable).chunks(PAGE);
    let nodes = nodes.map(|unreachable| StateReply { unreachable, ..StateReply::default() });
    let folders = stream::iter(entries).chunks(PAGE);
    let folders = folders.map(|entries| StateReply { entries, ..StateReply::default() });
    Response::new(nodes.chain(folders).map(Ok).boxed())
}

/// Every page of a node's answer, if they all come in time.
async fn gather(
    limit: Duration,
    call: impl Future<Output = Reply<Streaming<Folders>>>,
) -> Option<Vec<StateFolder>> {
    let folders = async { call.await?.into_inner().map_ok(|page| page.folders).try_concat().await };
    timeout(limit, folders).await.ok()?.ok()
}

fn request(lineage: &Lineage, folders: &[StateFolder]) -> FoldersRequest {
    FoldersRequest { user: lineage.user.clone(), job_name: lineage.name.clone(), folders: folders.to_vec() }
}

/// What tells a folder from every other of its job name.
fn identity(node: &str, folder: &StateFolder) -> (String, String, u32, u64) {
    (node.to_owned(), folder.role.clone(), folder.index, folder.generation)
}
