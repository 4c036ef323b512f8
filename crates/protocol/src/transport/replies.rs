//! Streamed replies that a task of their own produces.

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

/// Spawns `produce`, which may get `ahead` by so many replies, and ends them with its result.
///
/// A channel alone would close just the same when a runtime that stops drops the task. Another of its threads
/// can still send that to the caller, as a complete answer.
pub fn spawn_replies<T: Send + 'static, F: Future<Output = Result<(), Status>> + Send + 'static>(
    ahead: usize,
    produce: impl FnOnce(mpsc::Sender<Result<T, Status>>) -> F,
) -> BoxStream<'static, Result<T, Status>> {
    let (sink, replies) = mpsc::channel(ahead);
    let failure = stream::once(tokio::spawn(produce(sink))).filter_map(async |joined| {
        joined.unwrap_or_else(|_| Err(Status::unavailable("it stopped before it had sent it all"))).err()
    });
    ReceiverStream::new(replies).chain(failure.map(Err)).boxed()
}

#[cfg(test)]
mod tests {
    use std::future;

    use tokio::runtime::Builder;
    use tonic::Code;

    use super::*;

    #[test]
    fn replies_end_well_only_if_their_task_has() {
        let runtime = || Builder::new_current_thread().build().unwrap();
        for (result, expected) in [
            (Some(Ok(())), &[Ok(7)][..]),
            (Some(Err(Status::data_loss(""))), &[Ok(7), Err(Code::DataLoss)]),
            (None, &[Ok(7), Err(Code::Unavailable)]),
        ] {
            let produce = async move |sink: mpsc::Sender<_>| {
                sink.send(Ok(7)).await.unwrap();
                if let Some(result) = result { result } else { future::pending().await }
            };
            let (first, rest) = runtime().block_on(async { spawn_replies(1, produce).into_future().await });
            // The runtime that had the task has stopped.
            let replies = stream::iter(first).chain(rest).map(|reply| reply.map_err(|status| status.code()));
            assert_eq!(runtime().block_on(replies.collect::<Vec<_>>()), expected);
        }
    }
}
