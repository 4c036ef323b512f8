//! A store: it commits in groups, takes its time, and loses in a crash what it has not synced.

use std::time::Duration;

use heddle_protocol::Time;
use heddle_store::{Batch, Contents};

use crate::{
    dice::{MICRO, MILLI},
    env::{Env, Input, Pid},
};

#[derive(Default)]
pub struct Disk {
    pub contents: Contents,
    /// The group that is being synced and the one that waits for it, each with the number of its last batch.
    syncing: Option<(u64, Batch)>,
    waiting: Option<(u64, Batch)>,
    /// Nothing completes before this.
    pub stuck_until: Time,
}

impl Disk {
    /// How long something that needs the disk takes, if it begins now.
    pub fn latency(&self, env: &mut Env) -> Duration {
        self.stuck_until.since(env.now) + env.dice.span(200 * MICRO, 5 * MILLI)
    }

    /// Queues a batch. The `writer` gets [`Input::Synced`] for each group.
    pub fn write(&mut self, env: &mut Env, writer: Pid, number: u64, batch: Batch) {
        let (last, group) = self.waiting.get_or_insert_default();
        *last = number;
        group.absorb(batch);
        self.begin_sync(env, writer);
    }

    /// Completes a sync, and gives the number of the last batch that is now safe.
    pub fn on_synced(&mut self, env: &mut Env, writer: Pid) -> u64 {
        let (number, group) = self.syncing.take().expect("only a sync that was begun ends");
        group.apply_to(&mut self.contents);
        self.begin_sync(env, writer);
        number
    }

    pub fn is_idle(&self) -> bool {
        self.syncing.is_none()
    }

    /// The writer has died. A group that was being synced is there whole, or not at all.
    pub fn crash(&mut self, env: &mut Env) {
        self.waiting = None;
        if let Some((_, group)) = self.syncing.take().filter(|_| env.dice.one_in(2)) {
            group.apply_to(&mut self.contents);
        }
    }

    fn begin_sync(&mut self, env: &mut Env, writer: Pid) {
        if self.is_idle() && self.waiting.is_some() {
            self.syncing = self.waiting.take();
            let latency = self.latency(env);
            env.post(writer, latency, Input::Synced);
        }
    }
}
