//! What `/proc` says about processes.

use std::{fs, time::Duration};

use nix::time::ClockId;
use rustix::process::Pid;

/// Linux counts the times in `/proc` in hundredths of a second, whatever its own tick.
const MICROS_PER_TICK: u64 = 10_000;

/// Microseconds since boot.
pub fn uptime() -> u64 {
    ClockId::CLOCK_BOOTTIME.now().map_or(0, |now| Duration::from(now).as_micros() as u64)
}

/// When the process that now has this pid started, in microseconds since boot, rounded down.
pub fn start_time(pid: Pid) -> Option<u64> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The program's name comes before, in brackets, and can hold anything.
    let fields = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    Some(fields.split_ascii_whitespace().nth(19)?.parse::<u64>().ok()? * MICROS_PER_TICK)
}

/// The children of this process, which must have only one thread.
pub fn own_children() -> Vec<Pid> {
    let children = fs::read_to_string("/proc/thread-self/children").unwrap_or_default();
    children.split_ascii_whitespace().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)).collect()
}
