//! Packs a whole Debian for the VM, with Heddle's package installed.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use super::image;
use crate::{dist::shell, succeed};

/// What systemd is to boot into. It runs `units.sh`.
pub const UNIT: &str = "check.service";
const UNIT_TEXT: &str = "\
[Unit]
SuccessAction=reboot-immediate
FailureAction=reboot-immediate

[Service]
ExecStart=/check
StandardInput=tty
";
/// Installs the package, and prints all files but those that would only slow the boot.
const INSTALL: &str = r#"
    dpkg --install /packages/*.deb >/dev/null
    tar -c -C / --warning=no-file-changed --one-file-system --exclude=./.dockerenv --exclude='./usr/bin/etcd*' --exclude=./packages \
        --exclude=./usr/share/doc --exclude=./usr/share/locale --exclude=./usr/share/man ."#;

/// `image` is a Docker image with systemd, and `packages` is the folder that has the package.
pub fn pack(folder: &Path, image: &str, packages: &Path) -> anyhow::Result<PathBuf> {
    let root = tempfile::tempdir_in(folder)?;
    let root = root.path();
    let unpack = r#"docker run --rm --network=none --volume "$2:/packages:ro" "$1" sh -ec "$3" | tar -x"#;
    succeed(shell(unpack, root).arg(image).arg(packages).arg(INSTALL))?;
    fs::set_permissions(root, Permissions::from_mode(0o755))?;
    symlink("/lib/systemd/systemd", root.join("init"))?;
    fs::write(root.join("etc/hostname"), "vm")?;
    fs::write(root.join("etc/systemd/system").join(UNIT), UNIT_TEXT)?;
    fs::write(root.join("check"), include_str!("units.sh"))?;
    fs::set_permissions(root.join("check"), Permissions::from_mode(0o755))?;
    image::archive(root, folder)
}
