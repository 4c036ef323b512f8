//! What both daemons measure for monitoring: how long things take, their own process, and their disks.

use std::{fs, io, path::Path, sync::OnceLock, time::Duration};

use nix::sys::{
    resource::{Resource, UsageWho, getrlimit, getrusage},
    statvfs::statvfs,
    time::TimeValLike,
};

use crate::{
    Clock, RELEASE,
    wire::{DiskFigures, Durations, ProcessFigures},
};

/// In microseconds, from a tenth of a millisecond to an hour. Nodes of other releases count by them too, so they stay.
#[rustfmt::skip]
const BOUNDS: [u64; 21] = [
    100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
    1_000_000, 2_500_000, 5_000_000, 10_000_000, 30_000_000, 60_000_000, 300_000_000, 900_000_000, 3_600_000_000,
];
/// Linux gives programs times in these, whatever its own tick.
const TICKS_A_SECOND: u64 = 100;

impl Durations {
    /// Counts one more.
    pub fn observe(&mut self, duration: Duration) {
        let micros = duration.as_micros() as u64;
        self.counts.resize(BOUNDS.len() + 1, 0);
        self.counts[BOUNDS.partition_point(|&bound| bound < micros)] += 1;
        self.sum_micros += micros;
    }

    /// Each upper bound in seconds, with how many fell between the one before and it. The last is infinite.
    pub fn buckets(&self) -> impl Iterator<Item = (f64, u64)> {
        let bounds = BOUNDS.iter().map(|&micros| micros as f64 / 1e6).chain([f64::INFINITY]);
        bounds.enumerate().map(|(at, bound)| (bound, self.counts.get(at).copied().unwrap_or(0)))
    }
}

impl ProcessFigures {
    /// Of this process. It blocks.
    pub fn measure() -> io::Result<Self> {
        // Worked out once, since a change would be taken for a restart.
        static STARTED_AT: OnceLock<u64> = OnceLock::new();
        let (stat, usage) = (fs::read_to_string("/proc/self/stat")?, getrusage(UsageWho::RUSAGE_SELF)?);
        // By its number in proc(5). The second is a name, which may have spaces.
        let field = |number: usize| stat.rsplit(") ").next()?.split(' ').nth(number - 3)?.parse::<u64>().ok();
        let (ticks, pages) = field(22).zip(field(24)).ok_or(io::ErrorKind::InvalidData)?;
        Ok(Self {
            release: RELEASE.into(),
            started_at: *STARTED_AT
                .get_or_init(|| Clock::start().booted().0 / 1_000_000 + ticks / TICKS_A_SECOND),
            cpu_micros: (usage.user_time() + usage.system_time()).num_microseconds().cast_unsigned(),
            resident_bytes: pages * rustix::param::page_size() as u64,
            open_files: match fs::metadata("/proc/self/fd")?.len() {
                // Before Linux 6.2 they have to be counted.
                0 => fs::read_dir("/proc/self/fd")?.count() as u64,
                count => count,
            },
            most_files: getrlimit(Resource::RLIMIT_NOFILE)?.0,
        })
    }
}

impl DiskFigures {
    /// Of the disk that holds `path`, if it can be found. It blocks.
    pub fn measure(folder: &str, path: &Path) -> Option<Self> {
        let disk = statvfs(path).ok()?;
        let bytes = |blocks: u64| blocks.saturating_mul(disk.fragment_size());
        Some(Self {
            folder: folder.into(),
            size_bytes: bytes(disk.blocks()),
            free_bytes: bytes(disk.blocks_available()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_is_counted_under_the_first_bound_that_it_does_not_pass() {
        for (micros, bound) in [(0, 0.0001), (100, 0.0001), (101, 0.00025), (3_600_000_001, f64::INFINITY)] {
            let mut durations = Durations::default();
            durations.observe(Duration::from_micros(micros));
            assert_eq!(Vec::from_iter(durations.buckets().filter(|bucket| bucket.1 > 0)), [(bound, 1)]);
        }
    }
}
