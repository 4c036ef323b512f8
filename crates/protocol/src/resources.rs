//! Amounts of CPU and memory.

use std::{fmt, ops};

use crate::units::{Cpus, Size};

/// An amount of CPU and memory. It is also the wire's `Resources`.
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
}

impl Resources {
    /// So many CPUs and so much memory.
    pub const fn new(cpus: Cpus, memory: Size) -> Self {
        Self { millicpus: cpus.0, memory_bytes: memory.0 }
    }

    /// Whether `room` has at least this much of everything.
    pub fn fits_in(self, room: Self) -> bool {
        self.millicpus <= room.millicpus && self.memory_bytes <= room.memory_bytes
    }
}

impl ops::Add for Resources {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            millicpus: self.millicpus.saturating_add(other.millicpus),
            memory_bytes: self.memory_bytes.saturating_add(other.memory_bytes),
        }
    }
}

impl ops::Sub for Resources {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            millicpus: self.millicpus.saturating_sub(other.millicpus),
            memory_bytes: self.memory_bytes.saturating_sub(other.memory_bytes),
        }
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = if self.millicpus == 1000 { "" } else { "s" };
        write!(f, "{} CPU{plural} and {}", Cpus(self.millicpus), Size(self.memory_bytes))
    }
}
