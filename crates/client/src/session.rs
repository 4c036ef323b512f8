//! A two-way connection to a process in a task's container.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

use heddle_protocol::{
    JobId, OwnConnection,
    transport::{self, BadEndpoint, Bearer},
    wire::{
        self,
        cluster_client::ClusterClient,
        session_input::{Input, Open},
        session_output,
    },
};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use crate::{Client, Error, ExitReason, Output};

/// The most input in one message.
const PIECE: usize = 64 * 1024;
/// How many messages may be waiting to be sent.
const BACKLOG: usize = 4;

/// A process's input and output. Use the two at once: a process whose output is not read stops reading.
///
/// Unlike every other call, a session is never retried, and does not outlast a restart of a daemon.
///
/// ```
/// use heddle_client::{Client, Job, JobState, SessionEvent};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let cluster = integration_tests::Cluster::start(1);
/// # let client = Client::from_file(cluster.admin()).await?;
/// let job = client.submit(&Job::new(["sleep", "999"])).await?.id;
/// client.wait_until(job, |job| job.state == JobState::Running).await?;
///
/// let mut session = client.exec(job, 0, ["tr", "a-z", "A-Z"], None).await?;
/// session.input.write(b"quiet").await;
/// session.input.close().await;
/// let mut shown = Vec::new();
/// while let Some(event) = session.output.next().await? {
///     match event {
///         SessionEvent::Wrote(_, bytes) => shown.extend(bytes),
///         SessionEvent::Exited(exit) => assert_eq!(exit.code, Some(0)),
///     }
/// }
/// assert_eq!(shown, b"QUIET");
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
pub struct Session {
    /// What goes to the process.
    pub input: SessionInput,
    /// What comes from it.
    pub output: SessionOutput,
}

/// Sends to a session's process. What is sent once the session is over is dropped; its output says why it ended.
#[derive(Clone, Debug)]
pub struct SessionInput(mpsc::Sender<wire::SessionInput>);

/// Receives from a session's process. Dropping it ends the session, and kills a command that it started.
#[derive(Debug)]
pub struct SessionOutput {
    messages: Streaming<wire::SessionOutput>,
    _connection: OwnConnection,
}

/// What a session's process did.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SessionEvent {
    /// All that a terminal shows comes as standard output.
    Wrote(Output, Vec<u8>),
    /// The last event, for a command that the session started.
    Exited(Exit),
}

/// How a session's command ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Exit {
    /// As a shell would report it: 128+N for signal N, 127 for a program that was not found.
    pub code: Option<i32>,
    /// Why it ended.
    pub reason: ExitReason,
    /// Completes a sentence that starts with the command: "exited with code 2".
    pub description: String,
}

/// A terminal to give a process, in place of pipes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Terminal {
    /// Its size at first.
    pub size: TerminalSize,
    /// The process's `TERM`.
    pub kind: String,
}

/// In characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct TerminalSize {
    pub rows: u16,
    pub columns: u16,
}

impl Client {
    /// Starts a command in the container of one of your running tasks. In a job with roles or standbys,
    /// `task` is the number from [`JobStatus::task`](crate::JobStatus::task).
    pub async fn exec(
        &self,
        job: JobId,
        task: u32,
        argv: impl IntoIterator<Item = impl AsRef<OsStr>>,
        terminal: Option<Terminal>,
    ) -> Result<Session, Error> {
        let argv: Vec<_> = argv.into_iter().map(|argument| argument.as_ref().as_bytes().to_vec()).collect();
        if argv.first().is_none_or(Vec::is_empty) {
            return Err(Error::InvalidJob("the command must name a program".into()));
        }
        self.open_session(Open { job: job.0, task, argv, ..Open::default() }, terminal).await
    }

    /// Waits for the task of an [interactive](crate::Job::interactive) job to be placed, and starts its process.
    /// How that ends is in the job's status, and not in the session.
    pub async fn attach(&self, job: JobId, terminal: Option<Terminal>) -> Result<Session, Error> {
        self.open_session(Open { job: job.0, ..Open::default() }, terminal).await
    }

    async fn open_session(&self, mut open: Open, terminal: Option<Terminal>) -> Result<Session, Error> {
        if let Some(Terminal { size, kind }) = terminal {
            (open.terminal, open.terminal_type) = (Some(size.into()), kind);
        }
        let (sender, receiver) = mpsc::channel(BACKLOG);
        let input = SessionInput(sender);
        input.send(Input::Open(open)).await;
        let damaged = |problem: BadEndpoint| Error::Denied(problem.to_string());
        let endpoint = self.channel.endpoint().await.map_err(|status| self.failure(&status))?;
        let (channel, connection) = OwnConnection::to(endpoint);
        let channel = Bearer::new(&self.credentials().token).map_err(damaged)?.on(channel);
        let reply = ClusterClient::new(channel).open_session(ReceiverStream::new(receiver)).await;
        let messages = reply.map_err(|status| failure(&status))?.into_inner();
        Ok(Session { output: SessionOutput { messages, _connection: connection }, input })
    }
}

impl SessionInput {
    /// Adds to the process's standard input. It waits while the process is not reading.
    pub async fn write(&self, bytes: &[u8]) {
        for piece in bytes.chunks(PIECE) {
            self.send(Input::Data(piece.to_vec())).await;
        }
    }

    /// Ends the process's standard input.
    pub async fn close(&self) {
        self.send(Input::Data(Vec::new())).await;
    }

    /// Changes the size of the process's terminal.
    pub async fn resize(&self, size: TerminalSize) {
        self.send(Input::Resize(size.into())).await;
    }

    async fn send(&self, input: Input) {
        let _ = self.0.send(wire::SessionInput { input: Some(input) }).await;
    }
}

impl SessionOutput {
    /// What happened next, or nothing once the session is over.
    pub async fn next(&mut self) -> Result<Option<SessionEvent>, Error> {
        while let Some(message) = self.messages.message().await.map_err(|status| failure(&status))? {
            return Ok(Some(match message.output {
                Some(session_output::Output::Stdout(bytes)) => SessionEvent::Wrote(Output::Stdout, bytes),
                Some(session_output::Output::Stderr(bytes)) => SessionEvent::Wrote(Output::Stderr, bytes),
                Some(session_output::Output::Exit(exit)) => SessionEvent::Exited(Exit {
                    code: exit.code,
                    reason: exit.reason().into(),
                    description: exit.to_string(),
                }),
                None => continue,
            }));
        }
        Ok(None)
    }
}

impl From<TerminalSize> for wire::TerminalSize {
    fn from(TerminalSize { rows, columns }: TerminalSize) -> Self {
        Self { rows: rows.into(), columns: columns.into() }
    }
}

/// Either leg of the relay may be the one that broke, so the resource manager is not blamed.
fn failure(status: &Status) -> Error {
    if transport::is_transient(status) {
        Error::SessionBroken(transport::root_cause(status))
    } else {
        Error::refusal(status)
    }
}
