//! The Debian package.

use std::{fs, path::Path, process::Command};

use anyhow::Context;
use integration_tests::repository;

use super::{PROGRAMS, SAMPLES, VERSION, place, shell};
use crate::{apt, output};

pub fn find_tools() -> anyhow::Result<()> {
    if apt::find("dpkg-shlibdeps").is_some() { Ok(()) } else { apt::install(&["dpkg-dev"]) }
}

/// Makes the package in `folder`. It takes away `prefix`, which is laid out for /usr/local.
pub fn pack(prefix: &Path, folder: &Path) -> anyhow::Result<()> {
    let (root, deploy) = (prefix.with_file_name("root"), repository().join("deploy"));
    let usr = root.join("usr");
    fs::create_dir(&root)?;
    fs::rename(prefix, &usr)?;
    fs::rename(usr.join("share/zsh/site-functions"), usr.join("share/zsh/vendor-completions"))?;
    fs::rename(usr.join("share/doc/heddle/LICENSE"), usr.join("share/doc/heddle/copyright"))?;
    SAMPLES
        .iter()
        .try_for_each(|sample| place(&deploy.join(sample), &root.join("etc/heddle").join(sample)))?;
    place(&deploy.join("debian/needrestart.conf"), &root.join("etc/needrestart/conf.d/heddle.conf"))?;

    for script in ["postinst", "prerm", "postrm"] {
        place(&deploy.join("debian").join(script), &root.join("DEBIAN").join(script))?;
    }
    let fixed = fs::read_to_string(deploy.join("debian/control"))?;
    let architecture = output(Command::new("dpkg").arg("--print-architecture"))?;
    let size = output(&mut shell("du -sk --apparent-size . | cut -f1", &root))?;
    let found = [
        ("Version", VERSION),
        ("Architecture", &architecture),
        ("Depends", &libraries(&usr.join("bin"))?),
        ("Installed-Size", &size),
    ];
    let found = found.map(|(field, value)| format!("{field}: {}\n", value.trim())).concat();
    fs::write(root.join("DEBIAN/control"), fixed.replacen("Description:", &(found + "Description:"), 1))?;
    let build = r#"
        find etc -type f -printf '/%p\n' | sort > DEBIAN/conffiles
        find usr -type f | sort | xargs md5sum > DEBIAN/md5sums
        chmod -R u=rwX,go=rX .
        dpkg-deb --root-owner-group -Zgzip -z6 --build . "$1""#;
    output(shell(build, &root).arg(folder)).map(drop)
}

/// The packages that the programs link to, with the least versions that will do.
fn libraries(programs: &Path) -> anyhow::Result<String> {
    // The tool insists on a source package, though it reads nothing from it.
    let source = tempfile::tempdir()?;
    let mut find = shell(r#"mkdir debian; touch debian/control; dpkg-shlibdeps -O "$@""#, source.path());
    let found = output(find.args(PROGRAMS.map(|name| programs.join(name))))?;
    Ok(found.strip_prefix("shlibs:Depends=").context("dpkg-shlibdeps found no libraries")?.to_owned())
}
