//! Brings a state folder from another node.

use std::{
    io::{self, ErrorKind},
    iter,
    sync::Arc,
    time::Duration,
};

use heddle_protocol::{
    OwnConnection,
    transport::{self, Bearer, Peer, root_cause},
    wire::{Account, Exit, ExitReason, ReadStateRequest, state_folders_client::StateFoldersClient},
};
use prost::bytes::Bytes;
use tokio::{sync::mpsc, time::timeout};
use tonic::{Code, Status};

use super::{StateFolders, StateKey, unpack::unpack};
use crate::{core::StateCopy, localizer::Localizer};

pub const SILENCE_LIMIT: Duration = Duration::from_secs(30);
/// Between the network and the disk, at either end.
pub const CHUNKS_IN_FLIGHT: usize = 4;

/// Copies a folder, and sets it aside for a claim to take. Dropping this removes what it had copied.
pub async fn pull(localizer: &Arc<Localizer>, copy: StateCopy, authority: &str) -> Result<(), Exit> {
    let StateCopy { container, user, key, from, generation } = copy;
    let node = from.name.escape_debug().to_string();
    let failure =
        |reason, cause: String| Exit::because(reason, format!("cannot copy its state from {node}: {cause}"));
    let (sink, chunks) = mpsc::channel(CHUNKS_IN_FLIGHT);

    let fetching = async {
        let bad = |bad: transport::BadEndpoint| Status::invalid_argument(bad.to_string());
        let silent = |_| Status::deadline_exceeded(format!("it sent nothing for {SILENCE_LIMIT:?}"));
        let endpoint = transport::endpoint(&from.address, authority, Peer::Node(&from.name)).map_err(bad)?;
        let (channel, _connection) = OwnConnection::to(endpoint);
        let mut source = StateFoldersClient::new(Bearer::new(&from.token).map_err(bad)?.on(channel));
        let request = ReadStateRequest { role: key.role.clone(), index: key.index, generation };
        let mut stream = timeout(SILENCE_LIMIT, source.read(request)).await.map_err(silent)??.into_inner();
        while let Some(chunk) = timeout(SILENCE_LIMIT, stream.message()).await.map_err(silent)?? {
            // If the disk's end has stopped, it says why.
            let _ = sink.send(Some(chunk.data)).await;
        }
        let _ = sink.send(None).await;
        Ok(())
    };
    let storing = localizer.blocking({
        let key = key.clone();
        move |localizer| {
            let account = localizer.accounts.resolve(&user)?;
            Ok(localizer.states.receive(&key, container.0, account.as_ref(), chunks))
        }
    });
    tokio::select! {
        Err::<(), Status>(status) = fetching => Err(match status.code() {
            Code::NotFound => key.missing(&node),
            _ => failure(ExitReason::LaunchFailed, root_cause(&status)),
        }),
        stored = storing => stored?.map_err(|error| match error.kind() {
            ErrorKind::InvalidData | ErrorKind::UnexpectedEof => failure(ExitReason::LaunchFailed, error.to_string()),
            _ => failure(ExitReason::NodeFault, format!("this node cannot store it: {error}")),
        }),
    }
}

impl StateFolders {
    /// `None` follows the last chunk. The copy is kept only if its sender is still there when it is whole.
    pub(super) fn receive(
        &self,
        key: &StateKey,
        generation: u64,
        account: Option<&Account>,
        mut chunks: mpsc::Receiver<Option<Bytes>>,
    ) -> io::Result<()> {
        let staged = self.stage()?;
        unpack(&staged.0, account, iter::from_fn(|| chunks.blocking_recv()?))?;
        if chunks.is_closed() {
            return Err(ErrorKind::Interrupted.into());
        }
        self.shelve(staged, key, generation, account)
    }
}
