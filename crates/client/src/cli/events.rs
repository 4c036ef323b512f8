//! `heddle events`.

use super::{
    args::Format,
    terminal::{inert, print, print_json, tell},
};
use crate::{Client, Event, EventOptions};

pub async fn events(
    client: &Client,
    job: Option<String>,
    follow: bool,
    format: Format,
) -> anyhow::Result<()> {
    let job = if let Some(job) = job { Some(client.find(&job).await?.id) } else { None };
    let (mut events, mut all, mut any) =
        (client.events(EventOptions { job, follow, after: 0 }), Vec::new(), false);
    while let Some(batch) = events.next().await? {
        any |= !batch.is_empty();
        for event in batch {
            match (format.json, follow) {
                (true, true) => print(serde_json::to_string(&event)?)?,
                (true, false) => all.push(event),
                (false, _) => print(line(&event))?,
            }
        }
    }
    if format.json && !follow {
        print_json(&all)?;
    } else if !any {
        tell("note", "there are no events");
    }
    Ok(())
}

/// The columns have fixed widths, since later lines are not yet known.
fn line(Event { at, job, kind, message, .. }: &Event) -> String {
    let job = job.map_or_else(|| "-".to_owned(), |job| job.to_string());
    inert(&format!("{at:.3}  {job:<5}  {kind:<20}  {message}")).replace('\n', "; ")
}
