//! Puts a backup in a data folder.
//!
//! Nothing is touched until the file has been checked. The new store is made beside its place, and takes
//! that place last, so a restore that is cut short can simply be run again.

use std::{
    fs::{self, File},
    io::{self, BufReader, Read, Take},
    mem,
    path::Path,
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use heddle_protocol::{
    Clock, Time, backup, credentials::Credentials, files::create_private_dir, spec::check_name,
    units::format_duration,
};
use heddle_store::{Batch, Contents, Store, etcd};

use super::format::{Entry, FORMAT, Package, Record};
use crate::{
    Options,
    daemon::JOIN_FILE,
    files::Files,
    records::{self, Stored, restore::fence},
    replicated,
};

pub const STORE: &str = "store";
const UNFINISHED: &str = "store.restoring";
const UPGRADE: &str = "hint: restore it with the release of Heddle that made it, or a later one";

/// A backup that has been checked and fenced, and read as far as its packages.
pub struct Backup {
    age: Duration,
    authority: String,
    contents: Contents,
    active_jobs: usize,
    nodes: usize,
    first_package: Option<Entry>,
    rest: Take<BufReader<File>>,
}

pub async fn restore(options: &Options, mut backup: Backup) -> anyhow::Result<()> {
    let folder = &options.data_dir;
    let cannot_install = || format!("cannot restore into {}", folder.display());
    // First, since a store that is damaged enough to make sled panic leaves it unable to write another.
    prepare(folder, backup.take_contents()).await.with_context(cannot_install)?;
    let store = folder.join(STORE);
    if store.symlink_metadata().is_ok() {
        check_unusable(&store).await.inspect_err(|_| _ = fs::remove_dir_all(folder.join(UNFINISHED)))?;
    }
    let install = async {
        backup.unpack(options, None).await?;
        replicated::forget_etcd(folder)?;
        put_in_place(folder, Clock::wall())
    };
    install.await.with_context(cannot_install)?;
    backup.announce();
    Ok(())
}

impl Backup {
    /// It must be of the cluster that the data `folder` belongs to, if that belongs to any.
    pub fn open(file: &Path, folder: &Path) -> anyhow::Result<Self> {
        Self::read(file, folder).with_context(|| format!("cannot restore {}", file.display()))
    }

    pub fn take_contents(&mut self) -> Contents {
        mem::take(&mut self.contents)
    }

    /// Puts its packages where these options have them.
    pub async fn unpack(&mut self, options: &Options, etcd: Option<etcd::Files>) -> anyhow::Result<()> {
        let packages = Files::for_restore(options, etcd, &self.authority).await?;
        let mut next = self.first_package.take();
        while let Some(entry) = next {
            let Entry::Package(Package { user }) = entry else {
                bail!("the backup's entries are out of order")
            };
            // It becomes part of a path.
            ensure!(
                check_name(&user).is_ok(),
                "the backup has a file of `{}`, who cannot be a user",
                user.escape_debug()
            );
            let mut upload = packages.begin_upload()?;
            next = Entry::read(&mut self.rest)?;
            while let Some(Entry::Piece(piece)) = &next {
                upload.write(piece).await?;
                next = Entry::read(&mut self.rest)?;
            }
            packages.keep(&user, upload).await?;
        }
        Ok(())
    }

    pub fn announce(&self) {
        tracing::info!(
            age = in_seconds(self.age),
            active_jobs = self.active_jobs,
            nodes = self.nodes,
            "the backup is restored; start heddle-rm without --restore, at the address that nodes know"
        );
    }

    fn read(file: &Path, folder: &Path) -> anyhow::Result<Self> {
        let file = File::open(file)?;
        let (format, length) = backup::open(&file).map(|(format, unread)| (format, unread.limit()))?;
        let mut rest = BufReader::new(file).take(length);
        ensure!(
            format == FORMAT,
            "it has format `{}`, and this program reads `{FORMAT}`\n{UPGRADE}",
            format.escape_debug()
        );
        let Some(Entry::Header(header)) = Entry::read(&mut rest)? else { bail!("it has no header") };
        ensure!(
            header.records == records::FORMAT || records::EARLIER_FORMATS.contains(&&*header.records),
            "its records have format `{}`, and this program reads `{}`\n{UPGRADE}",
            header.records.escape_debug(),
            records::FORMAT
        );
        let mut contents = Contents::new();
        let first_package = loop {
            match Entry::read(&mut rest)? {
                Some(Entry::Record(Record { key, value })) => drop(contents.insert(key, value)),
                first_package => break first_package,
            }
        };
        let (now, taken_at) = (Clock::wall(), Time(header.taken_at));
        // Fencing counts on the clock.
        ensure!(
            now >= taken_at,
            "this machine's clock is {} behind the time at which it was taken\nhint: set the clock",
            in_seconds(taken_at.since(now))
        );
        fence(&mut contents, now)?;
        let stored = Stored::decode(contents.clone())?;
        check_same_cluster(folder, &stored)?;
        let active_jobs = stored.jobs.values().filter(|job| job.progress.finished_at.is_none()).count();
        Ok(Self {
            age: now.since(taken_at),
            authority: stored.cluster.map(|cluster| cluster.authority).unwrap_or_default(),
            contents,
            active_jobs,
            nodes: stored.nodes.len(),
            first_package,
            rest,
        })
    }
}

/// Makes a store of these records, beside the place of the data folder's own.
pub(super) async fn prepare(folder: &Path, contents: Contents) -> anyhow::Result<()> {
    let unfinished = folder.join(UNFINISHED);
    begin(&unfinished)?;
    Ok(write_store(&unfinished, contents).await?)
}

/// Has the store that was prepared take its place. Any that is there is kept under another name.
pub(super) fn put_in_place(folder: &Path, now: Time) -> anyhow::Result<()> {
    let (store, aside) = (folder.join(STORE), folder.join(format!("store.damaged-{}", now.0)));
    if store.symlink_metadata().is_ok() {
        fs::rename(&store, &aside)?;
        tracing::warn!(folder = %aside.display(), "the damaged store has been moved aside");
    }
    fs::rename(folder.join(UNFINISHED), &store)?;
    Ok(File::open(folder)?.sync_all()?)
}

/// Keeps a resource manager from founding a new cluster where an old one was being restored.
pub fn refuse_if_cut_short(folder: &Path) -> anyhow::Result<()> {
    ensure!(
        folder.join(STORE).exists() || !folder.join(UNFINISHED).exists(),
        "a restore into {} was cut short\nhint: run heddle-rm with --restore again",
        folder.display()
    );
    Ok(())
}

fn check_same_cluster(folder: &Path, stored: &Stored) -> anyhow::Result<()> {
    let authority = stored.cluster.as_ref().map(|cluster| cluster.authority.trim());
    let credentials = Credentials::load(&folder.join(JOIN_FILE));
    ensure!(
        credentials.ok().is_none_or(|credentials| Some(credentials.authority.trim()) == authority),
        "it is of another cluster than the one in {}\nhint: use that cluster's backup, or a new --data-dir",
        folder.display()
    );
    Ok(())
}

/// A store that works is later than any backup of it, so only its operator may give it up.
async fn check_unusable(folder: &Path) -> anyhow::Result<()> {
    match Store::open_upgrading(folder, records::FORMAT, records::EARLIER_FORMATS) {
        Err(heddle_store::Error::Damaged { .. }) => {}
        Err(heddle_store::Error::Open { cause, .. }) if cause.raw_os_error() == Some(nix::libc::EIO) => {}
        Err(error) => return Err(error.into()),
        Ok((store, contents)) => {
            store.close().await;
            ensure!(
                !Stored::decode(contents).is_ok_and(|stored| stored.cluster.is_some()),
                "{0} holds a cluster, and is not damaged, so nothing was restored\n\
                 hint: start heddle-rm without --restore; or, to go back to the backup, first run `mv {0} {0}.old`",
                folder.display()
            );
        }
    }
    Ok(())
}

/// Leaves an empty folder. If there was one, it is never absent, since it marks the restore as begun.
fn begin(unfinished: &Path) -> io::Result<()> {
    create_private_dir(unfinished)?;
    for entry in fs::read_dir(unfinished)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            fs::remove_dir_all(entry.path())?
        } else {
            fs::remove_file(entry.path())?
        }
    }
    Ok(())
}

async fn write_store(folder: &Path, contents: Contents) -> Result<(), heddle_store::Error> {
    let (store, _) = Store::open(folder, records::FORMAT)?;
    let mut number = 0;
    for batch in Batch::all_of(contents) {
        number += 1;
        store.enqueue(number, batch);
        // Or the store would make one huge commit of all that was waiting.
        store.durable().reached(number.saturating_sub(8)).await?;
    }
    store.durable().reached(number).await?;
    store.close().await;
    Ok(())
}

fn in_seconds(duration: Duration) -> String {
    format_duration(Duration::from_secs(duration.as_secs().max(1)))
}
