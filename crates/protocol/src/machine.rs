//! What this machine has.

use std::{fs, io, path::Path, thread};

use crate::Resources;

/// The CPUs and memory of the machine, or of the cgroup that this process is in if that is less.
pub fn capacity() -> io::Result<Resources> {
    // This honours the CPU affinity and the cgroup's quota.
    let cpus = thread::available_parallelism()?.get() as u64;
    let physical = nix::sys::sysinfo::sysinfo()?.ram_total();
    let cgroups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limit = memory_limit(Path::new("/sys/fs/cgroup"), &cgroups).unwrap_or(u64::MAX);
    Ok(Resources { millicpus: cpus * 1000, memory_bytes: physical.min(limit) >> 20 << 20, gpus: 0 })
}

/// The tightest memory limit on the groups in `membership` and on their ancestors.
fn memory_limit(mount: &Path, membership: &str) -> Option<u64> {
    let limits = membership.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (tree, file) = match controllers {
            "" => (mount.to_owned(), "memory.max"),
            "memory" => (mount.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        let read = |group| fs::read_to_string(tree.join(group).join(file)).ok()?.trim().parse().ok();
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(read).min()
    });
    limits.min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_ancestor_sets_the_limit() {
        let mount = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("a/memory.max", "4096\n"),
            ("a/b/memory.max", "max\n"),
            ("memory/memory.limit_in_bytes", "8192\n"),
        ] {
            let path = mount.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, limit).unwrap();
        }
        assert_eq!(memory_limit(mount.path(), "0::/a/b\n"), Some(4096));
        assert_eq!(memory_limit(mount.path(), "1:cpu:/a\n4:memory:/docker/abc\n0::/\n"), Some(8192));
        assert_eq!(memory_limit(mount.path(), "0::/other\n"), None);
    }
}
