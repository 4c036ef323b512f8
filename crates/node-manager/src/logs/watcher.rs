//! Notices which logs have grown.
//!
//! One inotify instance serves the janitor and every reader, since a user may have few.

use std::{collections::BTreeSet, mem, thread, time::Duration};

use rustix::{
    fs::inotify::{ReadFlags, Reader},
    io::Errno,
};

use super::{LogName, Registry};

/// The kernel merges a log's events meanwhile, so a chatty task costs little.
const PAUSE: Duration = Duration::from_millis(5);
const BUFFER_BYTES: usize = 64 * 1024;

pub fn run(registry: &Registry) {
    let mut buffer = Box::<[u8]>::new_uninit_slice(BUFFER_BYTES);
    let (mut events, mut grown) = (Reader::new(&registry.inotify, &mut buffer), BTreeSet::new());
    loop {
        match events.next() {
            Ok(event) if event.events().contains(ReadFlags::QUEUE_OVERFLOW) => registry.note_any_grown(),
            Ok(event) => {
                let name = event.file_name().and_then(|name| name.to_str().ok()?.parse::<LogName>().ok());
                // A task's log is moved in only while it is empty.
                let name =
                    name.filter(|name| name.task.is_none() || event.events().contains(ReadFlags::MODIFY));
                grown.extend(name.map(|name| (event.wd(), name)));
            }
            Err(Errno::INTR) => {}
            Err(error) => return tracing::error!(%error, "cannot watch logs any more"),
        }
        if events.is_buffer_empty() {
            registry.note_grown(mem::take(&mut grown));
            thread::sleep(PAUSE);
        }
    }
}
