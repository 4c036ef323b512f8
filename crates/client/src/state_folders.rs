//! The folders that stateful tasks keep on nodes. They belong to a job's name, and outlive the job.

use std::collections::BTreeSet;

use heddle_protocol::wire::{StateReply, StateRequest};
use serde::Serialize;
use tonic::{Response, Status, Streaming};

use crate::{Client, Error, status::unless_unset};

/// Which of a job's state folders.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Folders {
    /// Every one.
    All,
    /// Those that no task or standby would be given.
    SetAside,
}

/// What nodes said of a job's state folders.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
#[non_exhaustive]
pub struct StateFolders {
    /// Those that were found, or deleted.
    pub folders: Vec<StateFolder>,
    /// Nodes that may have some, and did not answer. Nothing of theirs was deleted.
    pub unreachable: Vec<String>,
}

/// One state folder on one node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
#[non_exhaustive]
pub struct StateFolder {
    /// Its task's role.
    pub role: String,
    /// Its task's index.
    pub index: u32,
    /// Which of that task's standbys has it, from 1, if one does.
    pub standby: Option<u32>,
    /// Where it is.
    pub node: String,
    /// Tells it from the task's other folders. A later one has a larger number.
    pub generation: u64,
    /// No task or standby would be given it.
    pub set_aside: bool,
    /// A container is using it.
    pub in_use: bool,
    /// It should be there, and its node answered without it.
    pub missing: bool,
    /// Its node did not answer.
    pub unreachable: bool,
    /// Absent if it is missing or unreachable.
    pub bytes: Option<u64>,
    /// On its node. Likewise.
    pub path: Option<String>,
}

impl Client {
    /// Lists the state folders of a job, which is named as for [`Self::find`] and need not be remembered.
    pub async fn state_folders(&self, job: &str, which: Folders) -> Result<StateFolders, Error> {
        let reply = self.call(request(job, which), async |mut cluster, request| {
            gather(cluster.list_state(request).await?).await
        });
        Ok(reply.await?.into())
    }

    /// Deletes them, and says which. It is refused if an active job's tasks have them.
    pub async fn delete_state(&self, job: &str, which: Folders) -> Result<StateFolders, Error> {
        let reply = self.call(request(job, which), async |mut cluster, request| {
            gather(cluster.delete_state(request).await?).await
        });
        Ok(reply.await?.into())
    }
}

fn request(job: &str, which: Folders) -> StateRequest {
    StateRequest { reference: job.to_owned(), only_set_aside: which == Folders::SetAside }
}

/// Joins the pages of a reply.
async fn gather(mut pages: Response<Streaming<StateReply>>) -> Result<Response<StateReply>, Status> {
    let mut whole = StateReply::default();
    while let Some(page) = pages.get_mut().message().await? {
        whole.entries.extend(page.entries);
        whole.unreachable.extend(page.unreachable);
    }
    Ok(Response::new(whole))
}

impl From<StateReply> for StateFolders {
    fn from(StateReply { entries, unreachable }: StateReply) -> Self {
        let silent = BTreeSet::from_iter(&unreachable);
        let folders = entries.into_iter().map(|entry| {
            let (folder, unreachable) = (entry.folder.unwrap_or_default(), silent.contains(&entry.node));
            StateFolder {
                role: folder.role,
                index: folder.index,
                standby: entry.copy.and_then(unless_unset),
                node: entry.node,
                generation: folder.generation,
                set_aside: entry.copy.is_none(),
                in_use: folder.in_use,
                missing: entry.missing,
                unreachable,
                bytes: (!entry.missing && !unreachable).then_some(folder.bytes),
                path: unless_unset(folder.path),
            }
        });
        Self { folders: folders.collect(), unreachable }
    }
}
