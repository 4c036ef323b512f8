//! `cargo xtask test`.

use integration_tests::programs;

use crate::{cargo, demo, succeed, vm};

pub fn everything() -> anyhow::Result<()> {
    succeed(&mut cargo("fmt --all --check"))?;
    succeed(&mut cargo("clippy --workspace --all-targets --locked -- -D warnings"))?;
    succeed(cargo("doc --workspace --no-deps --lib --locked").env("RUSTDOCFLAGS", "-D warnings"))?;
    tests(None)?;
    vm::run(None)?;
    demo::run(&programs("debug"))
}

pub fn tests(filter: Option<&str>) -> anyhow::Result<()> {
    succeed(cargo("test --workspace --locked --no-fail-fast").args(filter))
}
