//! The configuration folder.

use std::{
    fs,
    path::{self, Path},
};

use anyhow::{Context, ensure};
use heddle_client::cli::tell;
use heddle_protocol::files::{create_private_dir, if_found, replace};

use crate::site;

const YARN_SITE: &str = "yarn-site.xml";
const CORE_SITE: &str = "core-site.xml";
/// Spark ships every plain file of the folder to all of an application's containers, and no subfolder.
const PRIVATE: &str = "private";
const MARK: &str = "<!-- heddle yarn-config wrote this file, and replaces it when it is run again. -->";

/// A folder that holds nothing of another's that would be overwritten. Its path is absolute.
pub struct Folder(String);

impl Folder {
    pub fn claim(path: &Path) -> anyhow::Result<Self> {
        let this = Self(absolute_text(path)?);
        ensure!(
            !this.0.contains(':'),
            "{} has a `:` in it, so it cannot be on Java's class path\nhint: choose another folder",
            this.0
        );
        ensure!(
            this.read(YARN_SITE)?.is_none_or(|site| site.contains(MARK)),
            "{}/{YARN_SITE} was not written by this command, so it is left alone\nhint: name a new folder",
            this.0
        );
        Ok(this)
    }

    pub fn path(&self) -> &str {
        &self.0
    }

    pub fn token_file(&self) -> String {
        format!("{}/{PRIVATE}/token", self.0)
    }

    /// A `core-site.xml` that is there is the user's, and stays.
    pub fn write(&self, yarn_site: &str, token_file: &[u8]) -> anyhow::Result<()> {
        let (folder, core_site) = (Path::new(&self.0), self.read(CORE_SITE)?);
        if core_site.as_ref().is_some_and(|site| site.contains("hdfs://")) {
            let problem = format!(
                "{}/{CORE_SITE} names hdfs://, from which nodes cannot fetch an application's files\n\
                 hint: do not stage there; jobs can still read and write their data there",
                self.0
            );
            tell("warning", &problem);
        }
        let write = || {
            fs::create_dir_all(folder)?;
            create_private_dir(&folder.join(PRIVATE))?;
            replace(Path::new(&self.token_file()), token_file, 0o600)?;
            if core_site.is_none() {
                replace(
                    &folder.join(CORE_SITE),
                    site::configuration([("fs.defaultFS", "file:///")]).as_bytes(),
                    0o644,
                )?;
            }
            replace(&folder.join(YARN_SITE), format!("{yarn_site}{MARK}\n").as_bytes(), 0o644)
        };
        write().with_context(|| format!("cannot write in {}", self.0))
    }

    fn read(&self, name: &str) -> anyhow::Result<Option<String>> {
        let bytes = if_found(fs::read(Path::new(&self.0).join(name)));
        let bytes = bytes.with_context(|| format!("cannot read {}/{name}", self.0))?;
        Ok(bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    }
}

/// A path as Java can be told it.
pub fn absolute_text(path: &Path) -> anyhow::Result<String> {
    let absolute =
        path::absolute(path).with_context(|| format!("cannot use the path `{}`", path.display()))?;
    let tidy = absolute.components().as_path().to_str();
    Ok(tidy
        .with_context(|| format!("{} is not UTF-8\nhint: choose another folder", path.display()))?
        .to_owned())
}
