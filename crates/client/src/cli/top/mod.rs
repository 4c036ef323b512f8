//! `heddle top`: a live view of the cluster in a terminal.

mod draw;
mod listing;
mod reading;
mod summary;
mod view;

use std::{
    env,
    io::{self, IsTerminal},
    mem::ManuallyDrop,
    pin::pin,
    process::ExitCode,
    thread,
    time::Duration,
};

use futures_util::StreamExt;
use ratatui::{
    DefaultTerminal,
    crossterm::event::{self, Event},
    style::Color,
};
use serde::Serialize;
use tokio::sync::mpsc;

use self::view::{Reaction, View};
use super::{
    args::Format,
    signals::interruption,
    tables,
    terminal::{inert, print, print_json},
};
use crate::{Client, JobState, JobStatus, NodeStatus, Overview, Queues};

/// How often ages are brought up to date while nothing else changes.
const AGING: Duration = Duration::from_secs(1);
const KEYS_QUEUED: usize = 64;

/// The whole terminal. Dropping it gives that back as it was.
struct Screen {
    /// Its own drop would panic after a hang-up, when it has nowhere to complain to.
    terminal: ManuallyDrop<DefaultTerminal>,
    has_colour: bool,
}

pub async fn top(client: &Client, format: Format) -> anyhow::Result<ExitCode> {
    if format.json || !io::stdin().is_terminal() || !io::stdout().is_terminal() {
        return print_snapshot(client, format).await.map(|()| ExitCode::SUCCESS);
    }
    let mut interrupted = interruption()?;
    let (mut screen, mut view) = (Screen::take()?, View::default());
    let (mut inputs, mut readings) = (inputs(), pin!(reading::follow(client, view.subject())));
    loop {
        screen.draw(&mut view, &client.credentials().address)?;
        tokio::select! {
            Ok(code) = &mut interrupted => return Ok(code.into()),
            input = inputs.recv() => {
                let subject = view.subject();
                match input {
                    None => return Ok(ExitCode::FAILURE),
                    Some(Event::Key(key)) if view.press(key) == Reaction::Quit => return Ok(ExitCode::SUCCESS),
                    Some(_) => {}
                }
                if view.subject() != subject {
                    readings.set(reading::follow(client, view.subject()));
                }
            }
            Some(reading) = readings.next() => view.show(reading?),
            () = tokio::time::sleep(AGING) => {}
        }
    }
}

async fn print_snapshot(client: &Client, format: Format) -> anyhow::Result<()> {
    #[derive(Serialize)]
    struct Snapshot {
        overview: Overview,
        nodes: Vec<NodeStatus>,
        queues: Queues,
        jobs: Vec<JobStatus>,
    }

    let active = client.list(&JobState::ACTIVE);
    let (overview, nodes, queues, jobs) =
        tokio::try_join!(client.overview(), client.nodes(), client.queues(), active)?;
    if format.json {
        return Ok(print_json(&Snapshot { overview, nodes, queues, jobs })?);
    }
    let meters = summary::meters(&overview).map(|meter| format!("{:<8}{}", meter.name, meter.label));
    let lines = summary::counts(&overview).into_iter().chain(overview.concerns.iter().map(summary::concern));
    let summary = Vec::from_iter(meters.chain(lines.map(|line| line.to_string()))).join("\n");
    let parts = [inert(&summary), tables::nodes(&nodes), tables::queues(&queues), tables::jobs(&jobs)];
    Ok(print(parts.join("\n\n"))?)
}

/// Keys and resizes, until the terminal is gone.
fn inputs() -> mpsc::Receiver<Event> {
    let (sender, inputs) = mpsc::channel(KEYS_QUEUED);
    thread::spawn(move || while event::read().is_ok_and(|event| sender.blocking_send(event).is_ok()) {});
    inputs
}

impl Screen {
    /// A panic gives it back too.
    fn take() -> io::Result<Self> {
        let terminal = ManuallyDrop::new(ratatui::try_init().inspect_err(|_| _ = ratatui::try_restore())?);
        Ok(Self { terminal, has_colour: env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()) })
    }

    fn draw(&mut self, view: &mut View, address: &str) -> io::Result<()> {
        let drawn = self.terminal.draw(|frame| {
            draw::draw(frame, view, address);
            // Left to crossterm, each colour would become a reset, and undo the cursor's highlight.
            if !self.has_colour {
                frame.buffer_mut().content.iter_mut().for_each(|cell| cell.fg = Color::Reset);
            }
        });
        drawn.map(drop)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = (ratatui::try_restore(), self.terminal.show_cursor());
    }
}
