//! Where packages and archived logs are kept.
//!
//! | | packages | archived logs |
//! | --- | --- | --- |
//! | a single resource manager | its data folder | its data folder |
//! | with `--etcd` | etcd | the data folder of the one that fetched them |
//! | with `--shared` | there | there |

mod agreement;

use std::sync::Arc;

use anyhow::Context;
use heddle_store::etcd;

use self::agreement::Agreement;
use crate::{
    Options,
    backup::packages_needed,
    depot::Depot,
    log_archive::{LogArchive, Mirror},
    package_store::{LocalPackages, PackageStore},
    records::Stored,
};

/// What lasts from term to term.
pub struct Files {
    packages: LocalPackages,
    archive: Arc<LogArchive>,
    etcd: Option<etcd::Files>,
    agreement: Agreement,
}

/// What a leader has.
pub struct TermFiles {
    pub packages: PackageStore,
    pub logs: ArchivedLogs,
}

/// The logs of drained nodes, as a leader has them.
pub struct ArchivedLogs {
    pub archive: Arc<LogArchive>,
    pub mirror: Option<Mirror>,
    /// Another resource manager may have some that we cannot get at.
    pub may_be_elsewhere: bool,
}

impl Files {
    /// Refuses a place that the cluster does not use. `authority` is the cluster's certificate.
    pub async fn open(options: &Options, etcd: Option<etcd::Files>, authority: &str) -> anyhow::Result<Self> {
        let files = Self::unchecked(options, etcd, authority)?;
        files.agreement.check_at_start().await?;
        Ok(files)
    }

    /// Where a restore puts packages: wherever its options say, and not where the cluster had them before.
    pub async fn for_restore(
        options: &Options,
        etcd: Option<etcd::Files>,
        authority: &str,
    ) -> anyhow::Result<PackageStore> {
        let files = Self::unchecked(options, etcd, authority)?;
        Ok(files.package_store(files.agreement.settle_afresh().await?.map(Arc::new)))
    }

    /// For a single resource manager's cluster that is moving to etcd, where another may be the first to lead.
    pub async fn bring_along(options: &Options, etcd: etcd::Files, stored: &Stored) -> anyhow::Result<()> {
        let authority = stored.cluster.as_ref().map_or("", |cluster| &cluster.authority);
        let packages = Self::open(options, Some(etcd), authority).await?.for_term().await?.packages;
        for (user, digest) in packages_needed(stored) {
            let missing = packages.find_missing(&user, vec![digest]).await;
            for digest in missing.with_context(|| format!("cannot bring along the files of {user}'s jobs"))? {
                tracing::warn!(user, digest, "a package is missing or damaged; submit its job again");
            }
        }
        Ok(())
    }

    fn unchecked(options: &Options, etcd: Option<etcd::Files>, authority: &str) -> anyhow::Result<Self> {
        let folder = &options.data_dir;
        let agreement = Agreement::new(options, etcd.clone(), authority)?;
        let packages =
            LocalPackages::open(folder.join("packages")).context("cannot open the package store")?;
        let archive = LogArchive::open(folder.join("log-archive"), options.log_archive_limit)
            .context("cannot open the archive of logs")?;
        Ok(Self { packages, archive: archive.into(), etcd, agreement })
    }

    /// For a standby. It completes if we turn out to have our files elsewhere than the leader.
    pub async fn disagreement(&self, another_leads: impl Fn() -> bool) -> anyhow::Error {
        self.agreement.keep_checking(another_leads).await
    }

    /// For a new leader. It reaches for the shared place only if the cluster has never used it.
    pub async fn for_term(&self) -> anyhow::Result<TermFiles> {
        let shared = self.agreement.settle().await?.map(Arc::new);
        let logs = ArchivedLogs {
            archive: self.archive.clone(),
            mirror: shared.clone().map(|depot| Mirror::new(self.archive.clone(), depot)),
            may_be_elsewhere: shared.is_none() && self.etcd.is_some(),
        };
        Ok(TermFiles { packages: self.package_store(shared), logs })
    }

    fn package_store(&self, shared: Option<Arc<Depot>>) -> PackageStore {
        let local = self.packages.clone();
        match (shared, self.etcd.clone().map(Depot::in_etcd)) {
            (Some(shared), former) => PackageStore::shared(local, shared, former),
            (None, Some(etcd)) => PackageStore::shared(local, etcd.into(), None),
            (None, None) => PackageStore::local(local),
        }
    }
}
