//! Joins a session to our own standard streams.

use std::{
    future::pending,
    io::{self, Read},
};

use anyhow::Context;
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    task::spawn_blocking,
};

use super::{
    args::Streams,
    terminal::write_to,
    tty::{self, Mode},
};
use crate::{Exit, Session, SessionEvent, SessionInput, SessionOutput, Terminal};

/// As much as a pipe holds.
const READ_SIZE: usize = 64 * 1024;

pub struct Console {
    streams: Streams,
    terminal: Option<Terminal>,
    /// Listening since before the terminal was measured, so that no change is missed.
    resizes: Signal,
}

impl Console {
    pub fn new(streams: Streams) -> anyhow::Result<Self> {
        let resizes = signal(SignalKind::window_change())?;
        Ok(Self { streams, terminal: streams.tty.then(tty::describe).transpose()?, resizes })
    }

    /// What to open the session with.
    pub fn terminal(&self) -> Option<Terminal> {
        self.terminal.clone()
    }

    /// Returns when the output ends. However it stops, the terminal is left as it was found.
    pub async fn pump(mut self, Session { input, output }: Session) -> anyhow::Result<Option<Exit>> {
        let _mode = match self.streams {
            Streams { tty: false, .. } => None,
            Streams { interactive: true, .. } => Some(Mode::raw()?),
            // Keys do not reach the process, so Ctrl-C would otherwise do nothing at all.
            Streams { interactive: false, .. } => Some(Mode::raw_with_signals()?),
        };
        let typing = async {
            if self.streams.interactive {
                send_input(&input).await.context("cannot read standard input")?;
            }
            input.close().await;
            pending().await
        };
        let resizing = async {
            while self.streams.tty && self.resizes.recv().await.is_some() {
                input.resize(tty::size()?).await;
            }
            pending().await
        };
        tokio::select! {
            ended = show_output(output) => ended,
            failed = typing => failed,
            failed = resizing => failed,
        }
    }
}

async fn send_input(input: &SessionInput) -> io::Result<()> {
    let read = || {
        let mut bytes = vec![0; READ_SIZE];
        let length = io::stdin().read(&mut bytes)?;
        bytes.truncate(length);
        io::Result::Ok(bytes)
    };
    loop {
        match spawn_blocking(read).await?? {
            bytes if bytes.is_empty() => return Ok(()),
            bytes => input.write(&bytes).await,
        }
    }
}

async fn show_output(mut output: SessionOutput) -> anyhow::Result<Option<Exit>> {
    while let Some(event) = output.next().await? {
        match event {
            SessionEvent::Wrote(output, bytes) => spawn_blocking(move || write_to(output, &bytes)).await??,
            SessionEvent::Exited(exit) => return Ok(Some(exit)),
        }
    }
    Ok(None)
}
