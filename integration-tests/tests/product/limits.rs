//! Tasks are held to their limits and leave nothing behind, with cgroups and without.
//!
//! `cargo xtask vm` runs these on cgroup v2 as well, with those that are ignored elsewhere.

/// Makes a test of each function for each way of using cgroups and, if `watched` is named, for having none.
macro_rules! in_each_mode {
    (cgroups: $($test:ident),+ $(,)?) => {$(
        mod $test {
            in_each_mode!(@cgroups $test);
        }
    )+};
    (cgroups and watched: $($test:ident),+ $(,)?) => {$(
        mod $test {
            in_each_mode!(@cgroups $test);

            #[test]
            fn watched() {
                super::$test(super::Mode::Watched);
            }
        }
    )+};
    (@cgroups $test:ident) => {
        #[test]
        fn cgroups() {
            super::$test(super::Mode::Cgroups);
        }

        #[test]
        #[ignore = "runs in the VM"]
        fn delegated() {
            super::$test(super::Mode::Delegated);
        }
    };
}

mod cgroup;
mod crashes;
mod memory;
mod node;
mod pausing;
mod placement;
mod processes;
mod usage;

const MIB: u64 = 1 << 20;

/// A shell line whose child takes this many MiB and keeps them, since nothing reads what it writes.
fn hold(mebibytes: u64) -> String {
    format!("dd if=/dev/zero bs={mebibytes}M count=1 | sleep 999")
}

/// Asserts how a task ended.
#[track_caller]
fn assert_ended(task: &serde_json::Value, reason: &str, code: Option<i64>) {
    assert_eq!((task["reason"].as_str(), task["exit_code"].as_i64()), (Some(reason), code), "{task}");
}
