//! How much of the cluster has been in use: the last hour finely, and the last week coarsely and on disk.
//!
//! No timer takes samples. A stretch of time is added when the use changes, so an idle one costs one sample.

use std::{collections::VecDeque, time::Duration};

use heddle_protocol::{
    Time,
    wire::{self, UseSample},
};

use super::Core;
use crate::records::RecordKey;

const SECOND: u64 = 1_000_000;
const FINE: Grain = Grain { step: 5 * SECOND, kept: 3600 * SECOND };
const COARSE: Grain = Grain { step: 300 * SECOND, kept: 7 * 86_400 * SECOND };
/// The most steps in a reply.
const STEPS: u64 = 240;

/// In microseconds.
#[derive(Clone, Copy)]
struct Grain {
    step: u64,
    kept: u64,
}

pub struct UseHistory {
    fine: VecDeque<UseSample>,
    coarse: VecDeque<UseSample>,
    /// The use since it last changed. Its `until` means nothing.
    level: UseSample,
}

impl UseHistory {
    /// The clock that took the samples may have been ahead of ours, and those that it put later are not shown.
    pub fn restore(stored: Vec<UseSample>, now: Time) -> Self {
        let coarse = stored.into_iter().filter(|sample| sample.until <= now.0).collect();
        Self { fine: VecDeque::new(), coarse, level: UseSample { from: now.0, ..UseSample::default() } }
    }

    pub fn over(&self, span: Duration, now: Time) -> wire::UseHistory {
        let span = span.as_micros().clamp(1, COARSE.kept.into()) as u64;
        let step = span.div_ceil(STEPS).next_multiple_of(FINE.step);
        let start = (now.0 / step + 1).saturating_sub(span.div_ceil(step)) * step;
        let fine_from = self.fine.front().unwrap_or(&self.level).from;
        let coarse = self.coarse.iter().map(|&it| UseSample { until: it.until.min(fine_from), ..it });
        let mut samples = Vec::<UseSample>::new();
        for sample in
            coarse.chain(self.fine.iter().copied()).chain([UseSample { until: now.0, ..self.level }])
        {
            let mut from = sample.from.max(start);
            while from < sample.until {
                let part = UseSample { from, until: sample.until.min((from / step + 1) * step), ..sample };
                match samples.last_mut().filter(|last| last.from / step == from / step) {
                    Some(last) => blend(last, &part),
                    None => samples.push(part),
                }
                from = part.until;
            }
        }
        samples.iter_mut().for_each(|sample| sample.from -= sample.from % step);
        wire::UseHistory { step_ms: step / 1000, samples }
    }
}

impl Grain {
    /// Adds a stretch as up to three parts: the rest of a step, whole steps, and the start of one.
    fn add(
        self,
        ring: &mut VecDeque<UseSample>,
        stretch: UseSample,
        mut on_complete: impl FnMut(&UseSample),
    ) {
        let first = stretch.from.next_multiple_of(self.step).min(stretch.until);
        let last = (stretch.until - stretch.until % self.step).max(first);
        for (from, until) in [(stretch.from, first), (first, last), (last, stretch.until)] {
            let part = UseSample { from, until, ..stretch };
            match ring.back_mut() {
                _ if from == until => continue,
                Some(open) if open.until == from && from % self.step != 0 => blend(open, &part),
                _ => ring.push_back(part),
            }
            ring.back().filter(|_| until % self.step == 0).map(&mut on_complete);
        }
    }

    fn pop_old(self, ring: &mut VecDeque<UseSample>, now: Time) -> Option<UseSample> {
        ring.pop_front_if(|sample| sample.until + self.kept < now.0)
    }
}

/// Makes a sample the mean of itself and of one that follows it.
fn blend(sample: &mut UseSample, next: &UseSample) {
    let (own, theirs) = ((sample.until - sample.from) as f64, (next.until - next.from) as f64);
    let mean = |a: f64, b: f64| a + (b - a) * (theirs / (own + theirs));
    *sample = UseSample {
        from: sample.from,
        until: next.until,
        millicpus: mean(sample.millicpus, next.millicpus),
        millicpus_used: mean(sample.millicpus_used, next.millicpus_used),
        memory_bytes: mean(sample.memory_bytes, next.memory_bytes),
        memory_bytes_used: mean(sample.memory_bytes_used, next.memory_bytes_used),
        gpus: mean(sample.gpus, next.gpus),
        gpus_used: mean(sample.gpus_used, next.gpus_used),
        tasks_running: mean(sample.tasks_running, next.tasks_running),
        tasks_waiting: mean(sample.tasks_waiting, next.tasks_waiting),
    };
}

impl Core {
    pub fn use_history(&self, span: Duration, now: Time) -> wire::UseHistory {
        self.use_history.over(span, now)
    }

    pub(super) fn record_use(&mut self) {
        let (census, UseHistory { fine, coarse, level }) = (&self.census, &mut self.use_history);
        let (capacity, used) = (census.nodes.capacity, census.nodes.used);
        let present = UseSample {
            millicpus: capacity.millicpus as f64,
            millicpus_used: used.millicpus as f64,
            memory_bytes: capacity.memory_bytes as f64,
            memory_bytes_used: used.memory_bytes as f64,
            gpus: capacity.gpus as f64,
            gpus_used: used.gpus as f64,
            tasks_running: census.tasks_running as f64,
            tasks_waiting: census.tasks_waiting as f64,
            ..*level
        };
        if present == *level {
            return;
        }
        let stretch = UseSample { until: self.now.0.max(level.from), ..*level };
        *level = UseSample { from: stretch.until, ..present };
        FINE.add(fine, stretch, |_| {});
        COARSE.add(coarse, stretch, |sample| self.journal.put_lazily(RecordKey::Use(sample.from), sample));
        while FINE.pop_old(fine, self.now).is_some() {}
        while let Some(old) = COARSE.pop_old(coarse, self.now) {
            self.journal.delete_lazily(RecordKey::Use(old.from));
        }
    }
}
