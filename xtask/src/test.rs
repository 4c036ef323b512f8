//! `cargo xtask test`.

use std::thread;

use integration_tests::{libfaketime, programs};

use crate::{apt, cargo, chaos, compose, conda, demo, dist_test, or_skip, python, succeed, vm, yarn};

/// About half a minute's worth.
const CHAOS_FAULTS: u32 = 60;
/// How many run besides one on each core, since many spend their time waiting for a timeout.
const WAITING_TESTS: usize = 2;

pub fn everything() -> anyhow::Result<()> {
    succeed(&mut cargo("fmt --all --check"))?;
    succeed(&mut cargo("clippy --workspace --all-targets --locked -- -D warnings"))?;
    // They are not among "all" targets, since `cargo test` leaves them out.
    succeed(&mut cargo("clippy --workspace --test compose --test frameworks --locked -- -D warnings"))?;
    succeed(cargo("doc --workspace --no-deps --lib --locked").env("RUSTDOCFLAGS", "-D warnings"))?;
    or_skip("the test of Redis", apt::provide_server("redis-server", "redis-server"))?;
    or_skip("the tests on etcd", apt::provide_etcd())?;
    or_skip("the tests with Prometheus", apt::provide_server("prometheus", "prometheus"))?;
    or_skip("the tests of networks", apt::provide_ip())?;
    or_skip("the test of overlays", apt::provide(&[("fuse-overlayfs", "fuse-overlayfs")]))?;
    or_skip("the tests on S3", conda::provide_seaweed())?;
    or_skip("the tests in a browser", apt::provide_chromium())?;
    or_skip(
        "the tests of the manual",
        apt::provide(&[("curl", "curl"), ("jq", "jq"), ("certutil", "libnss3-tools")]),
    )?;
    or_skip("the tests of clock jumps", provide_faketime())?;
    if let Some(python) =
        or_skip("Python's lints, schemathesis and the test of Dask", python::Environment::provide())?
    {
        python.lint()?;
    }
    tests(None)?;
    chaos::run(&programs("debug"), CHAOS_FAULTS, Some(1))?;
    yarn::run(None)?;
    compose::run(None)?;
    vm::run(None)?;
    dist_test::run(None, &[])?;
    demo::run(&programs("debug"))
}

pub fn tests(filter: Option<&str>) -> anyhow::Result<()> {
    let threads = thread::available_parallelism()?.get() + WAITING_TESTS;
    succeed(cargo("test --workspace --locked").args(filter).env("RUST_TEST_THREADS", threads.to_string()))
}

fn provide_faketime() -> anyhow::Result<()> {
    if libfaketime().is_some() { Ok(()) } else { apt::install(&["libfaketime"]) }
}
