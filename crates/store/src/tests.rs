//! What only sled can do wrong. The suite for both kinds of store is with the product's tests, since it starts etcd.

use std::{fs, ops::Range, path::PathBuf, time::SystemTime};

use super::*;
use crate::engine::Engine;

#[tokio::test]
async fn large_records_make_no_blobs_which_sled_would_never_sync() {
    let folder = tempfile::tempdir().unwrap();
    let ((store, _), mut rng) = (Store::open(folder.path(), "test 1").unwrap(), fastrand::Rng::with_seed(1));
    for number in 1..=200 {
        let mut batch = Batch::default();
        batch.put(vec![0; rng.usize(1..6)], vec![rng.u8(..); rng.choice([1, 4000, 8000, 250_000]).unwrap()]);
        store.enqueue(number, batch);
    }
    store.durable().reached(200).await.unwrap();
    assert_eq!(fs::read_dir(folder.path().join("blobs")).unwrap().count(), 0);
}

#[tokio::test]
async fn another_format_is_refused_by_name_and_is_not_touched() {
    let folder = tempfile::tempdir().unwrap();
    Store::open(folder.path(), "test 2").unwrap().0.close().await;
    fs::write(folder.path().join("snap.1.generating"), "what opening would delete").unwrap();
    let before = files(folder.path());
    let error = Store::open(folder.path(), "test 1").unwrap_err().to_string();
    assert!(files(folder.path()) == before);
    assert!(error.contains("has format `test 2`, and this program reads `test 1`"), "{error}");
}

#[tokio::test]
async fn a_snapshot_cut_short_by_a_kill_does_not_block_opening() {
    let folder = tempfile::tempdir().unwrap();
    let (store, _) = Store::open(folder.path(), "test 1").unwrap();
    let mut batch = Batch::default();
    batch.put(b"key".into(), b"value".into());
    store.enqueue(1, batch);
    store.close().await;
    fs::write(folder.path().join("snap.7FFFFFFFFFFFFFFF.generating"), "half a snapshot").unwrap();
    let (_, contents) = Store::open(folder.path(), "test 1").unwrap();
    assert_eq!(contents[&b"key"[..]], b"value");
}

fn files(folder: &Path) -> Vec<(PathBuf, SystemTime, Option<Vec<u8>>)> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut files = Vec::from_iter(
        paths.map(|path| (path.clone(), path.metadata().unwrap().modified().unwrap(), fs::read(path).ok())),
    );
    files.sort();
    files
}

/// A closed store with a commit for each of these keys.
async fn fill(folder: &Path, keys: Range<u8>) {
    let (store, _) = Store::open(folder, "test 1").unwrap();
    for (number, key) in (1..).zip(keys) {
        let mut batch = Batch::default();
        batch.put(vec![key], vec![key; 100]);
        store.enqueue(number, batch);
        store.durable().reached(number).await.unwrap();
    }
    store.close().await;
}

/// What is wrong with the store, and the keys that are left.
fn damage(folder: &Path) -> (String, Vec<u8>) {
    match Store::open(folder, "test 1").unwrap_err() {
        Error::Damaged { problem, remains, .. } => (problem, remains.0.keys().map(|key| key[0]).collect()),
        other => panic!("{other}"),
    }
}

#[tokio::test]
async fn commits_that_sled_drops_in_silence_are_missed_every_time() {
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("db");
    fill(folder.path(), 0..2).await;
    let earlier = fs::read(&log).unwrap();
    fill(folder.path(), 2..5).await;
    fs::write(log, earlier).unwrap();
    for _ in 0..2 {
        assert_eq!(damage(folder.path()), ("it has lost the last 3 of its 6 commits".into(), vec![0, 1]));
    }
}

#[tokio::test]
async fn a_record_that_is_missing_or_altered_is_noticed() {
    for replacement in [None, Some(vec![9; 100])] {
        let folder = tempfile::tempdir().unwrap();
        fill(folder.path(), 0..3).await;
        let sled = Engine::open(folder.path()).unwrap();
        sled.db.fetch_and_update([1, 0, 0, 0, 0], |_| replacement.clone()).unwrap();
        sled.db.flush().unwrap();
        drop(sled);
        assert_eq!(damage(folder.path()).0, "records are missing or altered");
    }
}

#[tokio::test]
async fn a_marker_that_lags_is_no_damage_and_one_that_is_gone_is() {
    let folder = tempfile::tempdir().unwrap();
    let marker = folder.path().join("marker");
    fill(folder.path(), 0..1).await;
    let earlier = fs::read(&marker).unwrap();
    fill(folder.path(), 1..3).await;
    fs::write(&marker, earlier).unwrap();
    fill(folder.path(), 3..4).await;
    fs::remove_file(marker).unwrap();
    assert_eq!(damage(folder.path()).1, [0, 1, 2, 3]);
}

#[tokio::test]
async fn a_store_from_before_seals_opens_and_is_sealed_by_its_next_commit() {
    let folder = tempfile::tempdir().unwrap();
    let (sled, mut records) = (Engine::open(folder.path()).unwrap(), sled::Batch::default());
    records.insert(&[0, 0, 0, 0], "test 1");
    records.insert(&[7, 0, 0, 0, 0], "old");
    sled.commit(records).unwrap();
    drop(sled);
    fill(folder.path(), 0..1).await;
    fill(folder.path(), 1..2).await;
    fs::remove_file(folder.path().join("marker")).unwrap();
    assert_eq!(damage(folder.path()).1, [0, 1, 7]);
}
