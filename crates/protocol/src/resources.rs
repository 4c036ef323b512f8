//! Amounts of CPU, memory and GPUs.

use std::{fmt, ops};

use crate::units::{Cpus, Size, plural};

/// An amount of CPU, memory and GPUs. It is also the wire's `Resources`.
///
/// Sums and differences saturate, since the numbers come from peers. The order is only for use as a
/// key: ask [`Resources::fits_in`] whether one amount covers another.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, prost::Message)]
pub struct Resources {
    /// Thousandths of a CPU.
    #[prost(uint64, tag = "1")]
    pub millicpus: u64,
    /// Bytes of memory.
    #[prost(uint64, tag = "2")]
    pub memory_bytes: u64,
    /// Whole GPUs.
    #[prost(uint64, tag = "3")]
    pub gpus: u64,
}

impl Resources {
    /// More than anything can ask for.
    pub const UNLIMITED: Self = Self { millicpus: u64::MAX, memory_bytes: u64::MAX, gpus: u64::MAX };

    /// So many CPUs and so much memory.
    pub const fn new(cpus: Cpus, memory: Size) -> Self {
        Self { millicpus: cpus.0, memory_bytes: memory.0, gpus: 0 }
    }

    /// Whether `room` has at least this much of everything.
    pub fn fits_in(self, room: Self) -> bool {
        self.millicpus <= room.millicpus && self.memory_bytes <= room.memory_bytes && self.gpus <= room.gpus
    }

    /// The larger amount of each.
    pub fn covering(self, other: Self) -> Self {
        self.combine(other, u64::max)
    }

    /// The largest part that it is of any resource that `whole` has, where `scale` stands for all of it.
    pub fn share_of(self, whole: Self, scale: u64) -> u64 {
        let part =
            |part, whole| if whole == 0 { 0 } else { (part as f64 / whole as f64 * scale as f64) as u64 };
        let Self { millicpus, memory_bytes, gpus } = self.combine(whole, part);
        millicpus.max(memory_bytes).max(gpus)
    }

    /// Itself in the resources that `other` has any of, and none of the rest.
    pub fn only_in(self, other: Self) -> Self {
        self.combine(other, |amount, other| if other == 0 { 0 } else { amount })
    }

    /// How many of it fit in `room`.
    pub fn times_in(self, room: Self) -> u32 {
        let Self { millicpus, memory_bytes, gpus } =
            room.combine(self, |room, each| room.checked_div(each).unwrap_or(u64::MAX));
        millicpus.min(memory_bytes).min(gpus).try_into().unwrap_or(u32::MAX)
    }

    /// The same change to each.
    pub fn map(self, each: impl Fn(u64) -> u64) -> Self {
        self.combine(self, |amount, _| each(amount))
    }

    fn combine(self, other: Self, each: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            millicpus: each(self.millicpus, other.millicpus),
            memory_bytes: each(self.memory_bytes, other.memory_bytes),
            gpus: each(self.gpus, other.gpus),
        }
    }
}

impl ops::Add for Resources {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }
}

impl ops::Sub for Resources {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.combine(other, u64::saturating_sub)
    }
}

impl ops::Mul<u32> for Resources {
    type Output = Self;

    fn mul(self, times: u32) -> Self {
        self.map(|amount| amount.saturating_mul(times.into()))
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", plural(Cpus(self.millicpus), "CPU"))?;
        if self.gpus > 0 {
            write!(f, ", {}", plural(self.gpus, "GPU"))?;
        }
        write!(f, " and {}", Size(self.memory_bytes))
    }
}
