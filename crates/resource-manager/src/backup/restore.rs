//! Puts a backup in a data folder.
//!
//! Nothing is touched until the file has been checked. The new store is made beside its place, and takes
//! that place last, so a restore that is cut short can simply be run again.

use std::{
    fs::{self, File},
    io::{self, BufRead},
    path::Path,
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use heddle_protocol::{
    Clock, Time, backup,
    credentials::Credentials,
    files::{DAEMON_LOCK, PidLock, create_private_dir},
    spec::check_name,
    units::format_duration,
};
use heddle_store::{Batch, Contents, Store};

use super::format::{Entry, FORMAT, Package, Record};
use crate::{
    package_store::PackageStore,
    records::{self, Stored, restore::fence},
};

pub(super) const STORE: &str = "store";
const UNFINISHED: &str = "store.restoring";
const UPGRADE: &str = "hint: restore it with the release of Heddle that made it, or a later one";

/// A backup, read as far as its packages.
struct Backup<R> {
    taken_at: Time,
    contents: Contents,
    first_package: Option<Entry>,
    rest: R,
}

pub async fn restore(file: &Path, folder: &Path) -> anyhow::Result<()> {
    let cannot_use = || format!("cannot restore {}", file.display());
    let opened = File::open(file).with_context(cannot_use)?;
    let Backup { taken_at, mut contents, first_package, rest } = read(&opened).with_context(cannot_use)?;
    let now = Clock::wall();
    // Fencing counts on the clock.
    ensure!(
        now >= taken_at,
        "{}: this machine's clock is {} behind the time at which it was taken\nhint: set the clock",
        cannot_use(),
        in_seconds(taken_at.since(now))
    );
    fence(&mut contents, now).with_context(cannot_use)?;
    let stored = Stored::decode(contents.clone())?;
    check_same_cluster(folder, &stored).with_context(cannot_use)?;

    let _lock = PidLock::acquire(folder, DAEMON_LOCK)?;
    let cannot_install = || format!("cannot restore into {}", folder.display());
    // First, since a store that is damaged enough to make sled panic leaves it unable to write another.
    prepare(folder, contents).await.with_context(cannot_install)?;
    let store = folder.join(STORE);
    if store.symlink_metadata().is_ok() {
        check_unusable(&store).await.inspect_err(|_| _ = fs::remove_dir_all(folder.join(UNFINISHED)))?;
    }
    let install = async {
        unpack(first_package, rest, &PackageStore::open(folder.join("packages"))?).await?;
        put_in_place(folder, now)
    };
    install.await.with_context(cannot_install)?;
    tracing::info!(
        age = in_seconds(now.since(taken_at)),
        active_jobs = stored.jobs.values().filter(|job| job.progress.finished_at.is_none()).count(),
        nodes = stored.nodes.len(),
        "the backup is restored; start heddle-rm without --restore, at the address that nodes know"
    );
    Ok(())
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

fn read(file: &File) -> anyhow::Result<Backup<impl BufRead>> {
    let (format, mut rest) = backup::open(file)?;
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
    loop {
        match Entry::read(&mut rest)? {
            Some(Entry::Record(Record { key, value })) => drop(contents.insert(key, value)),
            first_package => {
                return Ok(Backup { taken_at: Time(header.taken_at), contents, first_package, rest });
            }
        }
    }
}

fn check_same_cluster(folder: &Path, stored: &Stored) -> anyhow::Result<()> {
    let authority = stored.cluster.as_ref().map(|cluster| cluster.authority.trim());
    let credentials = Credentials::load(&folder.join("join.toml"));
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

async fn unpack(
    mut next: Option<Entry>,
    mut rest: impl BufRead,
    packages: &PackageStore,
) -> anyhow::Result<()> {
    while let Some(entry) = next {
        let Entry::Package(Package { user }) = entry else { bail!("the backup's entries are out of order") };
        // It becomes part of a path.
        ensure!(
            check_name(&user).is_ok(),
            "the backup has a file of `{}`, who cannot be a user",
            user.escape_debug()
        );
        let mut upload = packages.begin_upload()?;
        next = Entry::read(&mut rest)?;
        while let Some(Entry::Piece(piece)) = &next {
            upload.write(piece).await?;
            next = Entry::read(&mut rest)?;
        }
        packages.keep(&user, upload).await?;
    }
    Ok(())
}

async fn write_store(folder: &Path, contents: Contents) -> Result<(), heddle_store::Error> {
    let (store, _) = Store::open(folder, records::FORMAT)?;
    let (mut records, mut number) = (contents.into_iter().peekable(), 0);
    while records.peek().is_some() {
        let mut batch = Batch::default();
        while let Some((key, value)) = records.next_if(|_| !batch.is_full()) {
            batch.put(key, value);
        }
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
