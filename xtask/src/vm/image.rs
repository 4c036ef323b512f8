//! Packs the VM's files, which it holds in memory.

use std::{
    fs::{self, File, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, ensure};
use integration_tests::programs;

use crate::{
    apt::find,
    dist::{PROGRAMS, shell},
    succeed,
};

/// Busybox stands in for the other commands that the tests use.
const HOST_TOOLS: [&str; 4] = ["busybox", "sh", "flock", "unshare"];

/// Makes an initial filesystem in `folder`, which runs the tests with these `names`.
pub fn pack(folder: &Path, tests: &Path, names: &[String]) -> anyhow::Result<PathBuf> {
    let root = tempfile::tempdir_in(folder)?;
    let root = root.path();
    for tool in HOST_TOOLS {
        install(root, &find(tool).with_context(|| format!("cannot find {tool}"))?, &format!("bin/{tool}"))?;
    }
    for program in PROGRAMS {
        install(root, &programs("debug").join(program), &format!("target/debug/{program}"))?;
    }
    install(root, tests, "target/tests")?;
    fs::write(root.join("target/names"), names.join("\n"))?;
    fs::write(root.join("init"), include_str!("init.sh"))?;
    fs::set_permissions(root.join("init"), Permissions::from_mode(0o755))?;
    // Tasks run as other accounts, whatever the umask here.
    succeed(&mut shell("chmod -R a+rX .", root))?;
    archive(root, folder)
}

/// Makes an initial filesystem in `folder`, of all that is in `root`.
pub fn archive(root: &Path, folder: &Path) -> anyhow::Result<PathBuf> {
    let (image, mut archive) =
        (folder.join("initrd"), shell("find . | busybox cpio -o -H newc -R 0:0", root));
    let packed = archive.stdout(File::create(&image)?).output()?;
    ensure!(packed.status.success(), "cpio failed: {}", String::from_utf8_lossy(&packed.stderr));
    Ok(image)
}

/// Copies a program, with the libraries that it loads.
fn install(root: &Path, program: &Path, place: &str) -> anyhow::Result<()> {
    let copy = |from: &Path, to: &str| {
        let to = root.join(to.trim_start_matches('/'));
        to.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::copy(from, to).with_context(|| format!("cannot copy {}", from.display()))
    };
    copy(program, place)?;
    // This fails for a static program, and lists nothing.
    let listed = Command::new("ldd").arg(program).output().context("cannot run ldd")?.stdout;
    for library in String::from_utf8_lossy(&listed).split_whitespace().filter(|word| word.starts_with('/')) {
        copy(library.as_ref(), library)?;
    }
    Ok(())
}
