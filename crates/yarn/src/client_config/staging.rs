//! Where Spark and Flink put an application's files for the nodes to fetch.

use std::path::Path;

use anyhow::{Context, bail, ensure};
use nix::unistd::{Uid, User};

use super::folder::absolute_text;
use crate::shell::is_plain;

/// The staging folder of the account that runs this command.
pub struct Staging {
    pub uid: Uid,
    pub account: String,
    /// The `--staging-dir`, which many accounts may share.
    pub shared: Option<String>,
    /// The account's own folder in that, or else its home.
    pub own: String,
}

impl Staging {
    pub fn of(shared: Option<&Path>) -> anyhow::Result<Self> {
        let uid = Uid::current();
        // Java takes the name and the home from here too, and not from the environment.
        let user = User::from_uid(uid).ok().flatten().with_context(|| {
            format!(
                "your uid, {uid}, has no name on this machine, and Hadoop's clients fail without one\n\
                 hint: run this from an account that is in /etc/passwd, or in your directory service"
            )
        })?;
        let shared = shared.map(local_folder).transpose()?;
        let own = match &shared {
            Some(shared) => format!("{shared}/{}", user.name),
            None => absolute_text(&user.dir)?,
        };
        Ok(Self { uid, account: user.name, shared, own })
    }
}

fn local_folder(path: &Path) -> anyhow::Result<String> {
    let path = match path.to_str().and_then(|text| text.split_once("://")) {
        Some(("file", path)) if path.starts_with('/') => Path::new(path),
        Some((scheme, _)) => bail!(
            "--staging-dir must be a path: nodes cannot fetch from this {scheme}:// URL\n\
             hint: name a folder that all nodes have mounted"
        ),
        None => path,
    };
    let folder = absolute_text(path)?;
    // Flink's scripts split their options at spaces and expand patterns, and Hadoop's paths may hold no colon.
    ensure!(
        is_plain(&folder) && !folder.contains(':'),
        "Spark and Flink cannot be told of the staging folder `{folder}`\n\
         hint: choose a path of only letters, digits and `/._-+=@,`"
    );
    Ok(folder)
}
