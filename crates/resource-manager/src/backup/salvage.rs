//! A damaged store: telling its operator the ways back, and going on from what is left of it.
//!
//! What is left is like a backup of unknown age, and is fenced and installed as one.

use std::{path::Path, sync::Arc};

use anyhow::{Context, anyhow, bail};
use heddle_protocol::{Clock, units::plural};
use heddle_store::{Contents, Error, Remains, Store};

use super::restore::{STORE, prepare, put_in_place};
use crate::records::{self, RecordKey, Stored, restore::fence};

/// Opens the store in a data folder, waiting for its disk if need be.
pub async fn open_store(folder: &Path) -> anyhow::Result<(Store, Stored)> {
    match Store::open_patiently(&folder.join(STORE), records::FORMAT, records::EARLIER_FORMATS).await {
        Ok((store, contents)) => match Stored::decode(contents) {
            Ok(stored) => Ok((store, stored)),
            Err(record) => {
                let remains = Remains(Arc::new(store.snapshots().take().await?));
                Err(with_ways_back(&Error::damaged(&folder.join(STORE), record), &remains, folder))
            }
        },
        Err(ref error @ Error::Damaged { ref remains, .. }) => Err(with_ways_back(error, remains, folder)),
        Err(error) => Err(error.into()),
    }
}

/// Replaces a damaged store with one that has what could be read of it.
pub async fn salvage(folder: &Path) -> anyhow::Result<()> {
    let store = folder.join(STORE);
    anyhow::ensure!(store.is_dir(), "there is no store in {}", folder.display());
    let remains = match Store::open_upgrading(&store, records::FORMAT, records::EARLIER_FORMATS) {
        Err(Error::Damaged { remains, .. }) => remains,
        Err(error) => return Err(error.into()),
        Ok((opened, contents)) => {
            opened.close().await;
            if Stored::decode(contents.clone()).is_ok() {
                bail!("{} is not damaged\nhint: start heddle-rm without --salvage", store.display());
            }
            Remains(Arc::new(contents))
        }
    };
    let (mut contents, jobs) = usable(&remains).with_context(|| {
        format!(
            "too little is left of {}: the cluster's keys cannot be read\n{}",
            store.display(),
            last_resorts(folder)
        )
    })?;
    let now = Clock::wall();
    fence(&mut contents, now)?;
    let install = async {
        prepare(folder, contents).await?;
        put_in_place(folder, now)
    };
    install.await.with_context(|| format!("cannot make a new store in {}", folder.display()))?;
    tracing::info!(jobs, "what was left is salvaged; start heddle-rm without --salvage");
    Ok(())
}

/// The records that make sense, and the number of jobs among them. None without the cluster's keys.
fn usable(Remains(remains): &Remains) -> Option<(Contents, usize)> {
    let is_readable = |key: &[u8]| {
        let record = remains.get_key_value(key).map(|(key, value)| (key.clone(), value.clone()));
        record.is_some_and(|record| Stored::decode([record].into()).is_ok())
    };
    let mut contents = Contents::clone(remains);
    contents.retain(|key, _| is_readable(key));
    // The keys of a job's records start alike, and none is of use without its definition.
    let stored = Stored::decode(contents.clone()).ok()?;
    let mut jobs = stored.jobs.len();
    for &job in stored.jobs.keys() {
        let definition = RecordKey::Definition(job).encode();
        if !contents.contains_key(&definition) {
            contents.retain(|key, _| !key.starts_with(&definition[..definition.len() - 1]));
            jobs -= 1;
        }
    }
    stored.cluster.map(|_| (contents, jobs))
}

fn with_ways_back(damage: &Error, remains: &Remains, folder: &Path) -> anyhow::Error {
    let salvage = usable(remains).map(|(_, jobs)| {
        format!(
            "hint: to go on with what is left, which is {}, run `heddle-rm --data-dir {} --salvage`\n",
            plural(jobs, "job"),
            folder.display()
        )
    });
    anyhow!("{damage}\n{}{}", salvage.unwrap_or_default(), last_resorts(folder))
}

fn last_resorts(folder: &Path) -> String {
    format!(
        "hint: to go back to a file from `heddle backup`, run `heddle-rm --data-dir {} --restore FILE`\n\
         hint: running tasks go on meanwhile; failing all else, a new --data-dir founds a new cluster",
        folder.display()
    )
}

#[cfg(test)]
mod tests {
    use heddle_protocol::JobId;

    use super::*;

    #[test]
    fn a_job_without_its_definition_is_dropped_and_nothing_is_usable_without_the_keys() {
        let (whole, broken) = (JobId(1), JobId(2));
        let kept = [RecordKey::Cluster, RecordKey::Definition(whole), RecordKey::Progress(whole)];
        let kept = Contents::from_iter(kept.map(|key| (key.encode(), Vec::new())));
        let mut remains = kept.clone();
        remains.insert(RecordKey::Definition(broken).encode(), vec![0xFF]);
        remains.insert(RecordKey::Progress(broken).encode(), Vec::new());
        remains.insert(b"?".into(), Vec::new());
        assert_eq!(usable(&Remains(Arc::new(remains.clone()))), Some((kept, 1)));
        remains.remove(&RecordKey::Cluster.encode());
        assert_eq!(usable(&Remains(Arc::new(remains))), None);
    }
}
