//! Runs Heddle's real programs in a scratch folder, for tests and benchmarks.
//!
//! Whatever goes wrong here is a failed test, so it panics.

#![allow(clippy::unwrap_used)]

mod browser;
mod cluster;
mod etcd;
mod http;
mod line;
mod page;
mod process;
mod writer;

use std::{
    env,
    fs::{self, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::atomic::{AtomicU8, Ordering},
    thread,
    time::{Duration, Instant},
};

use tempfile::TempDir;

pub use crate::{
    browser::Browser,
    cluster::{Cluster, install},
    etcd::{Etcd, with_etcd},
    http::{HTTP, Http, Reply, token_in},
    line::Line,
    page::blocks_in,
    process::{Outcome, Run, is_alive, is_frozen, signal},
    writer::Stint,
};

/// Long enough for a loaded machine. Nothing waits this long unless it has failed.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// The project's top folder.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Where cargo leaves the programs of a profile such as `debug`.
pub fn programs(profile: &str) -> PathBuf {
    repository().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into())).join(profile)
}

/// A folder that every account can write to, since tasks may run as any.
pub fn scratch() -> TempDir {
    let folder = tempfile::Builder::new().prefix("heddle-test-").tempdir().unwrap();
    fs::set_permissions(&folder, Permissions::from_mode(0o1777)).unwrap();
    folder
}

/// A loopback address for one server, so that no other test can take its port while it restarts.
pub fn own_host() -> String {
    static HOSTS: AtomicU8 = AtomicU8::new(0);
    let [.., high, low] = std::process::id().to_be_bytes();
    format!("127.{}.{low}.{}", 1 + high % 250, 1 + HOSTS.fetch_add(1, Ordering::Relaxed) % 250)
}

/// A free port on an [`own_host`].
pub fn own_address() -> String {
    std::net::TcpListener::bind((own_host(), 0)).and_then(|port| port.local_addr()).unwrap().to_string()
}

/// Waits until `check` gives a value.
#[track_caller]
pub fn eventually<T>(what: &str, check: impl FnMut() -> Option<T>) -> T {
    within(PATIENCE, what, check)
}

/// The same, for what may take longer than [`PATIENCE`].
#[track_caller]
pub fn within<T>(patience: Duration, what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let (began, mut pause) = (Instant::now(), Duration::from_millis(1));
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(began.elapsed() < patience, "gave up waiting for {what}");
        thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(25));
    }
}

/// Waits until `holds`.
#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}

/// Whether a test can go on. If the host lacks what it `needs` it is skipped aloud, and in CI it fails.
pub fn host_has(needs: &str, has: bool) -> bool {
    if !has {
        assert!(env::var_os("CI").is_none(), "CI must run every test, and this one needs {needs}");
        // Straight to the descriptor, which the test harness does not capture.
        let _ = writeln!(
            io::stderr(),
            "SKIPPED {}: it needs {needs}",
            thread::current().name().unwrap_or("a test")
        );
    }
    has
}

/// Whether a test that needs root can go on.
pub fn as_root() -> bool {
    host_has("root", nix::unistd::Uid::effective().is_root())
}

/// The library that fakes a process's wall clock, where Debian puts it.
pub fn libfaketime() -> Option<PathBuf> {
    let path = format!("/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", env::consts::ARCH);
    Some(PathBuf::from(path)).filter(|path| path.exists())
}
