//! The way of a state folder from one node to another.

use std::{
    io::{self, ErrorKind},
    iter,
    net::SocketAddr,
    sync::Arc,
    time::Duration,
};

use heddle_protocol::{
    OwnConnection,
    transport::{self, Bearer, Peer, root_cause},
    wire::{
        Account, Exit, ExitReason, ReadStateRequest, StateChunk, state_folders_client::StateFoldersClient,
    },
};
use prost::bytes::Bytes;
use tokio::{
    net::TcpStream,
    sync::{Semaphore, SemaphorePermit, mpsc},
    time::timeout,
};
use tonic::{Code, Status};

use super::{StateFolders, StateKey, unpack::unpack};
use crate::{address_guard, core::StateCopy, localizer::Localizer};

pub const SILENCE_LIMIT: Duration = Duration::from_secs(30);
/// Between the network and the disk, at either end.
pub const CHUNKS_IN_FLIGHT: usize = 4;
/// Each takes a thread, and a descriptor for every level of its folders.
const SENT_AT_ONCE: usize = 8;
const QUEUE_PATIENCE: Duration = Duration::from_secs(600);

pub type Sink = mpsc::Sender<Result<StateChunk, Status>>;

/// The queue of those who want a folder from this node.
pub struct Senders {
    turns: Semaphore,
    patience: Duration,
    /// How often one that waits is sent an empty chunk, so that it does not take us for dead.
    pulse: Duration,
}

impl Default for Senders {
    fn default() -> Self {
        Self { turns: Semaphore::new(SENT_AT_ONCE), patience: QUEUE_PATIENCE, pulse: SILENCE_LIMIT / 6 }
    }
}

impl Senders {
    pub async fn wait_for_turn(&self, sink: &Sink) -> Result<SemaphorePermit<'_>, Status> {
        let reassure = async {
            while timeout(self.pulse, sink.closed()).await.is_err() {
                let _ = sink.try_send(Ok(StateChunk::default()));
            }
        };
        let turn = tokio::select! {
            turn = self.turns.acquire() => turn.ok(),
            _ = timeout(self.patience, reassure) => None,
        };
        let busy = || format!("it was busy sending {SENT_AT_ONCE} other folders for {:?}", self.patience);
        turn.ok_or_else(|| Status::resource_exhausted(busy()))
    }
}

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
        transport::split_address(&from.address).map_err(bad)?;
        let address = timeout(SILENCE_LIMIT, resolve(&from.address)).await.map_err(silent)??.to_string();
        let endpoint = transport::endpoint(&address, authority, Peer::Node(&from.name)).map_err(bad)?;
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
            ErrorKind::InvalidData | ErrorKind::UnexpectedEof => failure(blame(&error), error.to_string()),
            _ => failure(blame(&error), format!("this node cannot store it: {error}")),
        }),
    }
}

/// The master names the address, so it is held to the same rule as a download's.
async fn resolve(address: &str) -> io::Result<SocketAddr> {
    let found = tokio::net::lookup_host(address).await?.collect();
    match *address_guard::check_answer(found).map_err(|refusal| io::Error::other(refusal.to_string()))? {
        [only] => Ok(only),
        ref several => TcpStream::connect(several).await?.peer_addr(),
    }
}

/// Whose fault it is that a copy could not be stored. No user's state must be able to close a node.
pub(super) fn blame(error: &io::Error) -> ExitReason {
    use ErrorKind::*;
    match error.kind() {
        InvalidData | UnexpectedEof | InvalidInput | InvalidFilename | AlreadyExists | NotFound
        | TooManyLinks | FileTooLarge | StorageFull | QuotaExceeded => ExitReason::LaunchFailed,
        _ => ExitReason::NodeFault,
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

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn one_that_waits_for_its_turn_is_reassured_until_it_gets_it_or_is_refused() {
        let mut senders = Senders { pulse: Duration::from_millis(1), ..Senders::default() };
        let (sink, mut chunks): (Sink, _) = mpsc::channel(1);
        let others = senders.turns.try_acquire_many(SENT_AT_ONCE as u32).unwrap();
        let make_way = async {
            assert_eq!(chunks.recv().await.unwrap().unwrap(), StateChunk::default());
            drop(others);
        };
        tokio::join!(senders.wait_for_turn(&sink), make_way).0.unwrap().forget();

        senders.turns.forget_permits(SENT_AT_ONCE);
        let (abandoned, _) = mpsc::channel(1);
        assert!(senders.wait_for_turn(&abandoned).await.is_err());
        senders.patience = Duration::from_millis(10);
        assert_eq!(senders.wait_for_turn(&sink).await.unwrap_err().code(), Code::ResourceExhausted);
    }

    /// Neither is dialled.
    #[tokio::test]
    async fn no_state_is_fetched_from_a_link_local_address() {
        assert!(resolve("169.254.0.7:1").await.unwrap_err().to_string().contains("link-local"));
        assert_eq!(resolve("127.0.0.1:1").await.unwrap().port(), 1);
    }
}
