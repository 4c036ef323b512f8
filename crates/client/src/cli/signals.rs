//! The signals that ask a command to stop.

use std::process;

use futures_util::future::select_all;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::oneshot,
};

const STOPPING: [SignalKind; 4] =
    [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup(), SignalKind::quit()];

/// Completes at the first signal to stop, with the exit code for it. A second one ends the process.
pub fn interruption() -> std::io::Result<oneshot::Receiver<u8>> {
    let mut listeners = STOPPING.into_iter().map(signal).collect::<Result<Vec<_>, _>>()?;
    let (first, interrupted) = oneshot::channel();
    tokio::spawn(async move {
        let mut next = async || {
            let (_, which, _) =
                select_all(listeners.iter_mut().map(|listener| Box::pin(listener.recv()))).await;
            128 + STOPPING[which].as_raw_value() as u8
        };
        let _ = first.send(next().await);
        process::exit(next().await.into());
    });
    Ok(interrupted)
}
