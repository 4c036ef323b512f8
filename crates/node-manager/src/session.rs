//! Carries a client's keystrokes to a process in a container, and its output back.

use std::{io, os::fd::OwnedFd, pin::pin, sync::Arc};

use futures_util::future::try_join_all;
use heddle_protocol::{
    ContainerId,
    spec::check_string,
    wire::{
        Exit, SessionInput, SessionOutput, TerminalSize,
        session_input::{Input, Open},
        session_output::Output,
    },
};
use rustix::{
    pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt},
    termios::{Winsize, tcsetwinsize},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, Interest},
    net::unix::pipe,
    sync::{mpsc, oneshot},
};
use tonic::{Status, Streaming};

use crate::{core::Event, driver::Handle, localizer::Localizer, plan::Attachment};

const READ_BYTES: usize = 64 * 1024;

type Sink = mpsc::Sender<Result<SessionOutput, Status>>;
/// Which kind of message an output's bytes are sent as.
type Wrap = fn(Vec<u8>) -> Output;

/// Our ends of a process's streams.
struct Ends {
    input: pipe::Sender,
    outputs: Vec<(pipe::Receiver, Wrap)>,
    terminal: Option<OwnedFd>,
}

/// What is at the far end.
enum Target {
    /// An interactive task's own process.
    Task(ContainerId),
    /// A command started beside a task: the keeper's number for it, and how it ends.
    Command(u64, oneshot::Receiver<Exit>),
}

/// Begins a session. It goes on in the background until the process ends or the client leaves.
pub async fn open(
    driver: Handle,
    localizer: &Arc<Localizer>,
    mut input: Streaming<SessionInput>,
) -> Result<mpsc::Receiver<Result<SessionOutput, Status>>, Status> {
    let Some(Input::Open(Open { container, argv, terminal, terminal_type, .. })) =
        input.message().await?.and_then(|first| first.input)
    else {
        return Err(Status::invalid_argument("a session starts by naming its container"));
    };
    let texts = argv.iter().map(Vec::as_slice).chain([terminal_type.as_bytes()]);
    texts
        .into_iter()
        .try_for_each(|text| check_string("command", text))
        .map_err(|bad| Status::invalid_argument(bad.to_string()))?;
    let (ends, streams) = terminal
        .map_or_else(Ends::of_pipes, Ends::of_terminal)
        .map_err(|error| Status::resource_exhausted(error.to_string()))?;
    let (id, attachment) =
        (ContainerId(container), Attachment { terminal: terminal.map(|_| terminal_type), argv });

    let (sink, output) = mpsc::channel(4);
    let localizer = localizer.clone();
    // In the background from here, so that whatever is started is also ended, even if the caller has gone.
    tokio::spawn(async move {
        let target = match start(&driver, &localizer, id, attachment, streams).await {
            Ok(target) => target,
            Err(status) => return drop(sink.send(Err(status)).await),
        };
        let finished = tokio::select! {
            () = ends.pump(input, &sink) => true,
            () = sink.closed() => false,
        };
        finish(&driver, target, finished, &sink).await;
    });
    Ok(output)
}

async fn start(
    driver: &Handle,
    localizer: &Arc<Localizer>,
    id: ContainerId,
    attachment: Attachment,
    streams: [OwnedFd; 3],
) -> Result<Target, Status> {
    if attachment.argv.is_empty() {
        return driver.attach(id, attachment, streams).await.map(|()| Target::Task(id));
    }
    let (plan, around) = driver.ask(move |core, _| core.plan_for_exec(id)).await?;
    let Some(context) = &plan.context else {
        return Err(Status::failed_precondition("that container is not a task's"));
    };
    let prepare = async {
        let (fetched, plan, context) = (localizer.fetch(&plan).await?, plan.clone(), context.clone());
        localizer.blocking(move |localizer| localizer.site(&plan, &context.launch, fetched)).await
    };
    let site = prepare.await.map_err(|exit| Status::failed_precondition(exit.message))?;
    let process = plan.process(context, &site, &around, Some(attachment));
    driver.exec(id, process, streams).await.map(|(session, exit)| Target::Command(session, exit))
}

async fn finish(driver: &Handle, target: Target, finished: bool, sink: &Sink) {
    match target {
        Target::Task(_) if finished => {}
        Target::Task(id) => driver.send(Event::HungUp(id)).await,
        // A command can close its outputs and go on.
        Target::Command(session, exit) => tokio::select! {
            () = sink.closed() => driver.end_session(session).await,
            exit = exit => {
                let exit = exit.map(|exit| SessionOutput { output: Some(Output::Exit(exit)) });
                let _ = sink.send(exit.map_err(|_| Status::aborted("the node's keeper died"))).await;
            }
        },
    }
}

impl Ends {
    fn of_pipes() -> io::Result<(Self, [OwnedFd; 3])> {
        let [(stdin, input), (output, stdout), (errors, stderr)] = [io::pipe()?, io::pipe()?, io::pipe()?];
        let read = |end: io::PipeReader| pipe::Receiver::from_owned_fd(end.into());
        let outputs = vec![(read(output)?, Output::Stdout as Wrap), (read(errors)?, Output::Stderr)];
        let ends = Self { input: pipe::Sender::from_owned_fd(input.into())?, outputs, terminal: None };
        Ok((ends, [stdin.into(), stdout.into(), stderr.into()]))
    }

    fn of_terminal(size: TerminalSize) -> io::Result<(Self, [OwnedFd; 3])> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let terminal = openpt(flags)?;
        unlockpt(&terminal)?;
        let device = ioctl_tiocgptpeer(&terminal, flags)?;
        rustix::io::ioctl_fionbio(&terminal, true)?;
        resize(&terminal, size);
        // Not pipes, but this is tokio's one safe way to wait for any descriptor.
        let input = pipe::Sender::from_owned_fd_unchecked(terminal.try_clone()?)?;
        let output = pipe::Receiver::from_owned_fd_unchecked(terminal.try_clone()?)?;
        let ends = Self { input, outputs: vec![(output, Output::Stdout)], terminal: Some(terminal) };
        Ok((ends, [device.try_clone()?, device.try_clone()?, device]))
    }

    /// Returns when the process has closed its outputs, and can be given no more input.
    async fn pump(self, mut messages: Streaming<SessionInput>, sink: &Sink) {
        let Self { input, outputs, terminal } = self;
        let showing = try_join_all(outputs.into_iter().map(|(output, wrap)| show(output, wrap, sink)));
        let Some(terminal) = terminal else {
            // A process can send its outputs elsewhere and go on reading.
            return drop(tokio::join!(showing, feed_pipe(input, &mut messages)));
        };
        let mut showing = pin!(showing);
        tokio::select! {
            _ = &mut showing => {}
            () = feed_terminal(input, &terminal, &mut messages) => drop(showing.await),
        }
    }
}

/// Returns when the client has no more input, or the process wants no more.
async fn feed_pipe(mut input: pipe::Sender, messages: &mut Streaming<SessionInput>) {
    loop {
        let message = tokio::select! {
            message = messages.message() => message,
            _ = input.ready(Interest::ERROR) => return,
        };
        let Ok(Some(message)) = message else { return };
        if let Some(Input::Data(data)) = message.input
            && (data.is_empty() || input.write_all(&data).await.is_err())
        {
            return;
        }
    }
}

async fn feed_terminal(mut input: pipe::Sender, terminal: &OwnedFd, messages: &mut Streaming<SessionInput>) {
    while let Ok(Some(message)) = messages.message().await {
        match message.input {
            Some(Input::Resize(size)) => resize(terminal, size),
            // It fails only once the terminal has been hung up.
            Some(Input::Data(data)) => drop(input.write_all(&data).await),
            Some(Input::Open(_)) | None => {}
        }
    }
}

async fn show(mut output: pipe::Receiver, wrap: Wrap, sink: &Sink) -> Result<(), ()> {
    let mut bytes = vec![0; READ_BYTES];
    // A terminal ends with an error, and a pipe with nothing.
    while let Ok(length @ 1..) = output.read(&mut bytes).await {
        sink.send(Ok(SessionOutput { output: Some(wrap(bytes[..length].to_vec())) })).await.map_err(drop)?;
    }
    Ok(())
}

fn resize(terminal: &OwnedFd, size: TerminalSize) {
    let size = Winsize { ws_row: size.rows as u16, ws_col: size.columns as u16, ws_xpixel: 0, ws_ypixel: 0 };
    // It fails only once the terminal has been hung up.
    let _ = tcsetwinsize(terminal, size);
}
