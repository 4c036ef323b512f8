//! The project's chores: `cargo xtask demo`, `test`, `vm`, `compose`, `yarn`, `dist`, `dist-test`, `sim`, `chaos`, `bench` and `replay`.

mod apt;
mod bench;
mod chaos;
mod compose;
mod conda;
mod demo;
mod dist;
mod dist_test;
mod docker;
mod python;
mod test;
mod vm;
mod yarn;

use std::{
    env,
    ffi::OsString,
    path::PathBuf,
    process::{Command, ExitCode, Stdio},
};

use anyhow::{Context, ensure};
use clap::Parser;
use integration_tests::{programs, repository};

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Chore {
    /// Build, start three nodes, count this repository's words on them, and stop
    Demo,
    /// Check formatting and lints, and run every test. As root, this installs the system packages that they need
    Test {
        /// Only the tests, without lints, docs, the demo, Docker or the VM, and installing nothing
        #[arg(long)]
        quick: bool,
        /// Only the tests whose names hold this; implies --quick
        filter: Option<String>,
    },
    /// Run the tests of limits in a VM that has cgroup v2. As root, this installs qemu and busybox if need be
    Vm {
        /// Only the tests whose names hold this
        filter: Option<String>,
    },
    /// Run the tests of the compose clusters. They need root and Docker, and install debootstrap if need be
    Compose {
        /// Only the tests whose names hold this
        filter: Option<String>,
    },
    /// Run Spark, Flink and Hadoop's commands on a cluster. This installs them from PyPI and, as root, a JDK if need be
    Yarn {
        /// Only the tests whose names hold this
        filter: Option<String>,
    },
    /// Run the daemons' rules in one thread, under seeded faults, and check the promises. See `sim --help`
    #[command(disable_help_flag = true)]
    Sim {
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Kill and stop a real cluster's processes at random, and check that every promise is kept
    Chaos {
        /// How many faults. Each takes about 0.4 s
        #[arg(long, default_value_t = 200)]
        faults: u32,
        /// Draw the faults of an earlier run
        #[arg(long)]
        seed: Option<u64>,
        /// Use the programs in this folder, instead of making a release build
        #[arg(long, value_name = "DIR")]
        programs: Option<PathBuf>,
    },
    #[command(hide = true)]
    ChaosTrial(chaos::Plan),
    #[command(hide = true)]
    ChaosTask(chaos::witness::Part),
    /// Make a tarball and a Debian package in target/dist
    Dist {
        /// Use the programs in this folder, instead of making a release build
        #[arg(long, value_name = "DIR")]
        programs: Option<PathBuf>,
    },
    /// Install the packages in containers and a VM, use them, and follow docs/deploy.md. It needs Docker and root
    DistTest {
        /// Use the programs in this folder, such as those that `cargo install` made, instead of a debug build
        #[arg(long, value_name = "DIR")]
        programs: Option<PathBuf>,
        /// Only these tests
        #[arg(value_parser = dist_test::names())]
        tests: Vec<String>,
    },
    /// Measure speed and memory with a release build, and check them against the targets
    Bench(bench::Options),
    #[command(hide = true)]
    BenchRound(bench::Plan),
    /// Replay a trace of jobs against the scheduler in simulated time, beside FIFO. See `replay --help`
    #[command(disable_help_flag = true)]
    Replay {
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
}

fn main() -> ExitCode {
    let Err(error) = run(Chore::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

fn run(chore: Chore) -> anyhow::Result<()> {
    match chore {
        Chore::Demo => demo::run(&build_release()?),
        Chore::Test { quick: false, filter: None } => test::everything(),
        Chore::Test { filter, .. } => test::tests(filter.as_deref()),
        Chore::Vm { filter } => vm::run(filter.as_deref()),
        Chore::Compose { filter } => compose::run(filter.as_deref()),
        Chore::Yarn { filter } => yarn::run(filter.as_deref()),
        Chore::Sim { arguments } => {
            succeed(&mut cargo("build --profile sim --locked -p heddle-simulator"))?;
            succeed(Command::new(programs("sim").join("heddle-simulator")).args(arguments))
        }
        Chore::Chaos { faults, seed, programs } => {
            chaos::run(&programs.map_or_else(build_release, Ok)?, faults, seed)
        }
        Chore::ChaosTrial(plan) => chaos::run_trial(&plan),
        Chore::ChaosTask(part) => chaos::witness::run(&part),
        Chore::Dist { programs } => dist::run(programs),
        Chore::DistTest { programs, tests } => dist_test::run(programs.as_deref(), &tests),
        Chore::Bench(options) => bench::run(build_release()?, &options),
        Chore::BenchRound(plan) => bench::run_round(plan),
        Chore::Replay { arguments } => succeed(rehearse()?.arg("replay").args(arguments)),
    }
}

/// Builds the programs, and says where they are.
fn build_release() -> anyhow::Result<PathBuf> {
    succeed(&mut cargo("build --release --locked"))?;
    Ok(programs("release"))
}

/// Builds the programs for debugging, with the features that the tests have.
fn build_debug() -> anyhow::Result<()> {
    succeed(&mut cargo(
        "build --workspace --locked --bin heddle --bin heddle-rm --bin heddle-nm --bin heddle-am",
    ))
}

/// Builds the program that runs the scheduler on imaginary clusters.
fn rehearse() -> anyhow::Result<Command> {
    // With `heddle`, so that the libraries have the features with which the programs were built.
    succeed(&mut cargo("build --release --locked -p heddle -p rehearse --bin rehearse"))?;
    Ok(Command::new(programs("release").join("rehearse")))
}

/// What a host cannot get ready for is skipped aloud, and in CI fails.
fn or_skip<T>(what: &str, provided: anyhow::Result<T>) -> anyhow::Result<Option<T>> {
    match provided {
        Err(error) if env::var_os("CI").is_none() => {
            eprintln!("SKIPPED {what}: {error:#}");
            Ok(None)
        }
        provided => provided.map(Some).with_context(|| format!("CI must run {what}")),
    }
}

fn cargo(arguments: &str) -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    command.args(arguments.split(' ')).current_dir(repository());
    // These describe xtask's own package. Build scripts that watch them would run again for nothing.
    for (name, _) in env::vars_os() {
        if name
            .to_str()
            .is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
        {
            command.env_remove(name);
        }
    }
    command
}

fn succeed(command: &mut Command) -> anyhow::Result<()> {
    output(command.stdout(Stdio::inherit())).map(drop)
}

/// Runs a command, which must succeed, and gives what it printed.
fn output(command: &mut Command) -> anyhow::Result<String> {
    let line = format!(
        "{} {}",
        command.get_program().display(),
        command.get_args().collect::<Vec<_>>().join(" ".as_ref()).display()
    );
    let output = command.stderr(Stdio::inherit()).output().with_context(|| format!("cannot run `{line}`"))?;
    ensure!(output.status.success(), "`{line}` failed");
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
