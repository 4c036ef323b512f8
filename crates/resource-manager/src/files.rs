//! Where packages and the logs of drained nodes are kept.

use std::path::PathBuf;

use anyhow::Context;
use heddle_protocol::units::Size;
use heddle_store::etcd;

use crate::{Options, log_archive::LogArchive, package_store::PackageStore};

pub struct Files {
    pub packages: PackageStore,
    archive: PathBuf,
    archive_limit: Size,
}

impl Files {
    pub async fn open(options: &Options, _etcd: Option<etcd::Files>) -> anyhow::Result<Self> {
        let folder = &options.data_dir;
        Ok(Self {
            packages: PackageStore::open(folder.join("packages")).context("cannot open the package store")?,
            archive: folder.join("log-archive"),
            archive_limit: options.log_archive_limit,
        })
    }

    pub fn for_term(&self) -> anyhow::Result<(PackageStore, LogArchive)> {
        let archive = LogArchive::open(self.archive.clone(), self.archive_limit);
        Ok((self.packages.clone(), archive.context("cannot open the archive of logs")?))
    }
}
