//! Virtual environments under `target/`.

use std::{fs, path::PathBuf, process::Command};

use integration_tests::{programs, repository};

use crate::{apt, succeed};

/// Not the first on the `PATH`, which tasks may not be able to reach.
const SYSTEM_PYTHON: &str = "/usr/bin/python3";
const CHECKERS: &str = "mypy==2.5.0\nruff==0.17.8\nschemathesis==4.32.5\n";

pub struct Environment(PathBuf);

impl Environment {
    /// With what the examples import, and the tools that check them and the JSON API.
    pub fn provide() -> anyhow::Result<Self> {
        let wanted = fs::read_to_string(repository().join("examples/dask/requirements.txt"))? + CHECKERS;
        Self::provide_with("python", &wanted)
    }

    /// Makes one, unless it is there with the versions that are wanted.
    pub fn provide_with(name: &str, wanted: &str) -> anyhow::Result<Self> {
        let this = Self(programs(name));
        let installed = this.0.join("requirements.txt");
        if fs::read_to_string(&installed).is_ok_and(|installed| installed == wanted) {
            return Ok(this);
        }
        let can_make_one = Command::new(SYSTEM_PYTHON).args(["-c", "import ensurepip"]).output();
        if !can_make_one.is_ok_and(|probe| probe.status.success()) {
            apt::install(&["python3-venv"])?;
        }
        eprintln!(
            "installing {} from PyPI in {}",
            Vec::from_iter(wanted.lines()).join(" "),
            this.0.display()
        );
        succeed(Command::new(SYSTEM_PYTHON).args(["-m", "venv", "--clear"]).arg(&this.0))?;
        succeed(this.tool("pip").args(["install", "--quiet"]).args(wanted.lines()))?;
        fs::write(installed, wanted)?;
        Ok(this)
    }

    /// Checks all the Python in the repository.
    pub fn lint(&self) -> anyhow::Result<()> {
        succeed(self.tool("ruff").args(["format", "--check"]))?;
        succeed(self.tool("ruff").arg("check"))?;
        succeed(self.tool("mypy").arg("--cache-dir").arg(self.0.join("mypy-cache")))
    }

    fn tool(&self, name: &str) -> Command {
        let mut command = Command::new(self.0.join("bin").join(name));
        command.current_dir(repository());
        command
    }
}
