//! The signals that ask a command to stop.

use std::process;

use tokio::{
    signal::unix::{SignalKind, signal},
    sync::oneshot,
};

/// Completes at the first signal to stop, with the exit code for it. A second one ends the process.
pub fn interruption() -> std::io::Result<oneshot::Receiver<u8>> {
    let (mut interrupt, mut terminate, mut hang_up) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?, signal(SignalKind::hangup())?);
    let (first, interrupted) = oneshot::channel();
    tokio::spawn(async move {
        let mut next = async || {
            let kind = tokio::select! {
                _ = interrupt.recv() => SignalKind::interrupt(),
                _ = terminate.recv() => SignalKind::terminate(),
                _ = hang_up.recv() => SignalKind::hangup(),
            };
            128 + kind.as_raw_value() as u8
        };
        let _ = first.send(next().await);
        process::exit(next().await.into());
    });
    Ok(interrupted)
}
