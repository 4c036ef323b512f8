//! Heddle's own share of a YARN application's waiting, through Hadoop's IPC and with no JVM.

use std::process::Command;

use anyhow::Result;
use serde::Deserialize;

use super::{
    Figure,
    Target::{AtMost, Unset},
    rig::Tools,
    workloads::figure,
};
use crate::{cargo, output, succeed};

/// What `yarn-timings` prints.
#[derive(Deserialize)]
struct Timings {
    small: Vec<f64>,
    large: Vec<f64>,
    grants: Vec<f64>,
    starts: Vec<f64>,
    listings: Vec<f64>,
}

pub fn yarn(tools: &Tools) -> Result<Vec<Figure>> {
    // With `heddle`, so that the libraries have the features with which the programs were built.
    succeed(&mut cargo("build --release --locked -p heddle -p yarn-player --bin yarn-timings"))?;
    let mut player = Command::new(tools.programs.join("yarn-timings"));
    let timings: Timings =
        serde_json::from_str(&output(player.arg(&tools.programs).arg(tools.probe.folder.join("probe")))?)?;
    Ok(vec![
        figure("YARN submit to master started, one cached file", "ms", AtMost(20.0), timings.small),
        figure("the same with 30, and an archive of 300", "ms", AtMost(20.0), timings.large),
        figure("YARN ask to the grant in its reply", "ms", AtMost(20.0), timings.grants),
        figure("startContainers to first instruction", "ms", Unset, timings.starts),
        figure("getApplications, with 1,000", "ms", Unset, timings.listings),
    ])
}
