//! What `/proc` says about processes.

use std::{collections::HashSet, fs, time::Duration};

use heddle_protocol::wire::Usage;
use rustix::{
    process::{Pid, Signal, kill_process},
    time::{ClockId, clock_gettime},
};

/// Linux counts the times in `/proc` in hundredths of a second, whatever its own tick.
const MICROS_PER_TICK: u64 = 10_000;

/// Some fields of `/proc/PID/stat`.
pub struct Stat {
    pub state: char,
    /// With that of the children that it has waited for.
    pub cpu_micros: u64,
    pub threads: u32,
    /// Microseconds after boot, rounded down.
    pub started: u64,
    pub resident_bytes: u64,
}

/// Microseconds since boot.
pub fn uptime() -> u64 {
    Duration::try_from(clock_gettime(ClockId::Boottime)).map_or(0, |now| now.as_micros() as u64)
}

pub fn stat(pid: Pid) -> Option<Stat> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The program's name comes before, in brackets, and can hold anything.
    let fields: Vec<_> =
        str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?.split_ascii_whitespace().collect();
    // By their numbers in proc_pid_stat(5).
    let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
    Some(Stat {
        state: fields.first()?.chars().next()?,
        cpu_micros: (14..=17).map(field).sum::<Option<u64>>()? * MICROS_PER_TICK,
        threads: field(20)? as u32,
        // A time namespace can put it before the boot, which wraps around.
        started: field(22)?.wrapping_mul(MICROS_PER_TICK),
        resident_bytes: field(24)? * rustix::param::page_size() as u64,
    })
}

/// In microseconds after boot, rounded down.
pub fn started_at(pid: Pid) -> Option<u64> {
    Some(stat(pid)?.started)
}

pub fn parse_pids(list: &str) -> impl Iterator<Item = Pid> {
    list.split_ascii_whitespace().filter_map(|pid| Pid::from_raw(pid.parse().ok().filter(|&pid| pid > 0)?))
}

/// The children of the calling thread. Orphans come to a process's first thread.
pub fn own_children() -> Vec<Pid> {
    parse_pids(&fs::read_to_string("/proc/thread-self/children").unwrap_or_default()).collect()
}

/// These processes and all their descendants, parents first.
pub fn tree(roots: impl IntoIterator<Item = Pid>) -> Vec<Pid> {
    let (mut found, mut next) = (Vec::from_iter(roots), 0);
    while let Some(pid) = found.get(next) {
        for thread in fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten() {
            found.extend(parse_pids(&fs::read_to_string(thread.path().join("children")).unwrap_or_default()));
        }
        next += 1;
    }
    found
}

/// Signals a whole tree, going round again for processes that were forked meanwhile.
pub fn signal_tree(roots: &[Pid], signal: Signal) {
    const ROUNDS: usize = 10;
    let mut signalled = HashSet::new();
    for _ in 0..ROUNDS {
        let new: Vec<_> =
            tree(roots.iter().copied()).into_iter().filter(|&pid| signalled.insert(pid)).collect();
        if new.is_empty() {
            return;
        }
        new.into_iter().for_each(|pid| _ = kill_process(pid, signal));
    }
}

/// What these processes use. Pages that they share are counted once for each.
pub fn usage(pids: &[Pid]) -> Usage {
    pids.iter().filter_map(|&pid| stat(pid)).fold(Usage::default(), |sum, stat| Usage {
        memory_bytes: sum.memory_bytes + stat.resident_bytes,
        cpu_micros: sum.cpu_micros + stat.cpu_micros,
        processes: sum.processes + stat.threads,
        ..sum
    })
}

/// The memory that cannot be dropped and read back from a file, with shared pages split fairly.
/// It costs a walk of the page tables.
pub fn own_memory(pid: Pid) -> u64 {
    let sum = |file: &str, keys: &[&str]| {
        let text = fs::read_to_string(format!("/proc/{pid}/{file}")).ok()?;
        let kib = |line: &str| {
            let (key, value) = line.split_once(':')?;
            keys.contains(&key).then(|| value.trim_end_matches("kB").trim().parse::<u64>().ok())?
        };
        Some(text.lines().filter_map(kib).sum::<u64>() * 1024)
    };
    // The first file is closed to us if the process has made itself undumpable.
    sum("smaps_rollup", &["Pss_Anon", "Pss_Shmem", "SwapPss"])
        .or_else(|| sum("status", &["RssAnon", "RssShmem", "VmSwap"]))
        .unwrap_or(0)
}

/// Sets the `oom_score_adj` of those that are still there, by default to our own.
pub fn set_expendability(pids: &[Pid], score: Option<&[u8]>) {
    let Ok(own) = fs::read("/proc/self/oom_score_adj") else { return };
    for pid in pids {
        let _ = fs::write(format!("/proc/{}/oom_score_adj", pid.as_raw_pid()), score.unwrap_or(&own));
    }
}
