//! What a package that a node already has adds to a start.

use std::{fs, io, io::Read};

use anyhow::Result;

use super::{
    Figure,
    Target::{AtMost, Unset},
    rig::{Tools, millis, settle},
    workloads::figure,
};

const FILES: u64 = 1000;
const FILE_SIZE: u64 = 500_000;

/// Times reruns, since a new submit would also time the client's reading of the package.
pub fn cached_package(tools: &Tools) -> Result<Vec<Figure>> {
    let rig = tools.rig(128)?;
    let (package, job) = (rig.cluster.path("package"), rig.probe.short(1));
    let command = job.command.each_ref().map(String::as_str);
    fs::create_dir(&package)?;
    for number in 0..FILES {
        io::copy(
            &mut io::repeat(1).take(FILE_SIZE),
            &mut fs::File::create(package.join(number.to_string()))?,
        )?;
    }
    // Enough tasks at once that both nodes cache it.
    rig.time(&["run", "--package=package", "--tasks=2", "--cpus=128", "sleep", "1"])?;
    for (name, flag) in [("bare", "--isolated"), ("packaged", "--package=package")] {
        rig.time(&[&["run", "--name", name, flag, "--"][..], &command].concat())?;
    }
    let start = |name| -> Result<f64> {
        settle();
        let (began, _) = rig.time(&["rerun", name])?;
        Ok(millis(began, rig.stamps(1)?[0].at))
    };
    let (mut starts, mut added) = (Vec::new(), Vec::new());
    for _ in 0..21 {
        let (bare, packaged) = (start("bare")?, start("packaged")?);
        starts.push(packaged);
        added.push(packaged - bare);
    }
    Ok(vec![
        figure("start with a cached 500 MB package", "ms", Unset, starts),
        figure("what the package adds", "ms", AtMost(5.0), added),
    ])
}
