//! The config file that `heddle up` writes, so that other commands reach its cluster with no flags.

use std::{
    env,
    ffi::OsString,
    fs,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use heddle_protocol::{credentials::Credentials, files::write_private};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};

use crate::config::default_config;

/// Starts a config file that we may replace. One without it holds credentials that exist nowhere else.
const OURS: &str = "# Written by `heddle up`, which will replace it.\n";
/// Starts the next line, which is for `heddle down`.
const FOLDER: &str = "# The cluster is in ";
/// A path may hold bytes that a comment may not.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

/// The folder of the default cluster, if `heddle up` made it that.
pub fn folder() -> Option<PathBuf> {
    let config = fs::read_to_string(default_config()).ok()?;
    let escaped = config.strip_prefix(OURS)?.strip_prefix(FOLDER)?.lines().next()?;
    Some(OsString::from_vec(percent_decode_str(escaped).collect()).into())
}

/// Makes the cluster in `folder` the default, or says why not.
pub fn set(folder: &Path, credentials: &Credentials) -> anyhow::Result<()> {
    let config = default_config();
    ensure!(
        fs::read(&config).map_or(true, |old| old.starts_with(OURS.as_bytes())),
        "{} is not from `heddle up`, so it was left alone",
        config.display()
    );
    ensure!(
        env::var_os("HEDDLE_CONFIG").is_none_or(|named| named.is_empty()
            || Credentials::load(named.as_ref()).is_ok_and(|named| named == *credentials)),
        "HEDDLE_CONFIG names another cluster"
    );
    let folder = percent_encode(folder.as_os_str().as_bytes(), ESCAPED);
    fs::create_dir_all(config.parent().unwrap_or(&config))
        .and_then(|()| write_private(&config, &format!("{OURS}{FOLDER}{folder}\n{}", credentials.to_toml())))
        .with_context(|| format!("cannot write {}", config.display()))
}
