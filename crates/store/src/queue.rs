//! What waits for the store's writer. Adding to it never blocks, however slow the disk.

use std::{collections::VecDeque, time::Duration};

use parking_lot::{Condvar, Mutex};
use tokio::sync::Notify;

use crate::{Batch, snapshot::Reply};

/// With this many groups waiting, the last takes every later batch, and keeps one write for each key.
/// So a disk that stays away costs no more memory than one copy of the records that change meanwhile.
const GROUPS: usize = 64;

#[derive(Debug)]
pub enum Request {
    /// A group of batches, with the number of the last.
    Write(u64, Batch),
    Snapshot(Reply),
}

#[derive(Debug, Default)]
pub struct Queue {
    state: Mutex<State>,
    /// One for a writer that is a thread, and one for a task.
    changed: Condvar,
    changed_for_task: Notify,
}

#[derive(Debug, Default)]
struct State {
    requests: VecDeque<Request>,
    is_closed: bool,
}

impl Queue {
    pub fn push(&self, request: Request) {
        let mut state = self.state.lock();
        let is_long = state.requests.len() >= GROUPS;
        match (state.is_closed, state.requests.back_mut(), request) {
            (true, ..) => {}
            (_, Some(Request::Write(last, group)), Request::Write(number, batch))
                if is_long || !group.is_full() =>
            {
                group.absorb(batch);
                *last = number;
            }
            (.., request) => state.requests.push_back(request),
        }
        drop(state);
        self.wake_writer();
    }

    pub fn try_pop(&self) -> Option<Request> {
        self.state.lock().requests.pop_front()
    }

    /// Waits for a request. There is none once the queue is closed and empty.
    pub fn pop(&self) -> Option<Request> {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| state.requests.is_empty() && !state.is_closed);
        state.requests.pop_front()
    }

    /// The same, for a task.
    pub async fn next(&self) -> Option<Request> {
        loop {
            match (self.is_closed(), self.try_pop()) {
                (false, None) => self.changed_for_task.notified().await,
                (_, request) => return request,
            }
        }
    }

    pub fn is_closed(&self) -> bool {
        self.state.lock().is_closed
    }

    pub fn close(&self) {
        self.state.lock().is_closed = true;
        self.wake_writer();
    }

    /// Waits this long, unless it is closed.
    pub fn stays_open_for(&self, pause: Duration) -> bool {
        let mut state = self.state.lock();
        self.changed.wait_while_for(&mut state, |state| !state.is_closed, pause);
        !state.is_closed
    }

    fn wake_writer(&self) {
        self.changed.notify_one();
        self.changed_for_task.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_that_is_not_read_stops_growing_and_keeps_the_last_writes() {
        let queue = Queue::default();
        for number in 1..=1000 {
            let mut batch = Batch::default();
            batch.put(vec![(number % 3) as u8], vec![number as u8; 200_000]);
            queue.push(Request::Write(number, batch));
        }
        let groups = Vec::from_iter(std::iter::from_fn(|| queue.try_pop()));
        let Some(Request::Write(1000, last)) = groups.last() else { panic!("the last batch is not last") };
        let values = Vec::from_iter(last.writes().map(|(_, value)| value.unwrap()[0]));
        assert_eq!((groups.len(), values), (GROUPS, [999, 1000, 998].map(|number| number as u8).into()));
    }
}
