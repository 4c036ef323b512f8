use std::{fs, io::Write, path::PathBuf, thread, time::SystemTime};

use heddle_protocol::packages::Hasher;
use nix::{sys::stat::Mode, unistd::mkfifo};
use tempfile::TempDir;
use tokio::io::AsyncReadExt;

use super::*;
use crate::depot::{Marker, PACKAGES, tests::Fixture};

const DAY: Duration = Duration::from_hours(24);

fn local(folder: &TempDir) -> LocalPackages {
    LocalPackages::open(folder.path().join("packages")).unwrap()
}

fn term(folder: &TempDir, place: &Fixture) -> PackageStore {
    PackageStore::shared(local(folder), place.term().into(), None)
}

fn digest(content: &str) -> String {
    Hasher::digest_of(content.as_bytes()).unwrap()
}

fn own_copy(folder: &TempDir, content: &str) -> PathBuf {
    folder.path().join("packages/ada").join(digest(content))
}

fn age(path: PathBuf) {
    fs::File::open(path).unwrap().set_modified(SystemTime::now() - 2 * DAY).unwrap();
}

/// As it would be if it had been uploaded in 1970.
fn put_long_ago(place: &Fixture, content: &str, stored: &str) {
    place.write(&format!("packages/ada/{}.1.0-{1}-of-{1}", digest(content), content.len()), stored);
}

fn set(contents: &[&str]) -> PackageSet {
    contents.iter().map(|content| ("ada".to_owned(), digest(content))).collect()
}

async fn upload(store: &PackageStore, content: &str) {
    let mut upload = store.begin_upload().unwrap();
    upload.write(content.as_bytes()).await.unwrap();
    assert_eq!(store.keep("ada", upload).await.unwrap(), digest(content));
}

async fn has(store: &PackageStore, user: &str, content: &str) -> bool {
    store.find_missing(user, vec![digest(content)]).await.unwrap().is_empty()
}

async fn read(store: &PackageStore, content: &str) -> Result<String, FileError> {
    let mut found = String::new();
    store.read("ada", &digest(content)).await?.read_to_string(&mut found).await?;
    Ok(found)
}

#[tokio::test]
async fn a_sweep_keeps_what_is_in_use_or_was_just_uploaded_or_asked_about() {
    for is_shared in [false, true] {
        let (folder, place) = (tempfile::tempdir().unwrap(), Fixture::new().await);
        let single = PackageStore::local(local(&folder));
        for content in ["in use", "asked about", "abandoned"] {
            upload(&single, content).await;
            age(own_copy(&folder, content));
            put_long_ago(&place, content, content);
        }
        let open = || if is_shared { term(&folder, &place) } else { single.clone() };
        upload(&open(), "new").await;
        let store = open();
        assert!(!has(&store, "bob", "abandoned").await && has(&store, "ada", "asked about").await);
        fs::write(folder.path().join("packages/notes"), "no user's folder").unwrap();
        store.delete_untouched(&store.list().await.unwrap() - &set(&["in use"]), DAY).await.unwrap();
        assert_eq!(store.list().await.unwrap(), set(&["in use", "asked about", "new"]));
        assert!(!has(&store, "ada", "abandoned").await);
    }
}

#[tokio::test]
async fn the_cache_is_checked_and_then_serves_without_the_place() {
    let (folder, place) = (tempfile::tempdir().unwrap(), Fixture::new().await);
    upload(&term(&folder, &place), "content").await;
    fs::write(own_copy(&folder, "content"), "rotten!").unwrap();
    let store = term(&folder, &place);
    assert_eq!(read(&store, "content").await.unwrap(), "content");
    fs::remove_dir_all(&place.folder).unwrap();
    assert_eq!(read(&store, "content").await.unwrap(), "content");
    assert!(matches!(read(&store, "other").await, Err(FileError::OutOfReach { .. })));
}

#[tokio::test]
async fn a_place_that_is_mounted_during_a_read_has_lost_nothing() {
    let ([folder, other], place) = ([(); 2].map(|()| tempfile::tempdir().unwrap()), Fixture::new().await);
    upload(&term(&other, &place), "content").await;
    let (mount, away) = (place.folder.path().to_owned(), other.path().join("away"));
    fs::rename(&mount, &away).unwrap();
    fs::create_dir(&mount).unwrap();
    // A pipe tells when the marker is asked for, and the mount comes back just then.
    let pipe = mount.join(Marker::KEY);
    mkfifo(&pipe, Mode::S_IRWXU).unwrap();
    let mounter = thread::spawn(move || {
        let mut asked = fs::File::create(&pipe).unwrap();
        fs::remove_file(&pipe).unwrap();
        fs::rename(away, mount).unwrap();
        asked.write_all(&fs::read(pipe).unwrap()).unwrap();
    });
    assert_eq!(read(&term(&folder, &place), "content").await.unwrap(), "content");
    mounter.join().unwrap();
}

#[tokio::test]
async fn a_damaged_copy_is_never_served_and_an_upload_replaces_it() {
    let ([folder, other], place) = ([(); 2].map(|()| tempfile::tempdir().unwrap()), Fixture::new().await);
    put_long_ago(&place, "content", "rotten!");
    let store = term(&folder, &place);
    assert!(has(&store, "ada", "content").await);
    assert!(matches!(read(&store, "content").await, Err(FileError::Damaged)));
    assert!(!has(&store, "ada", "content").await);
    upload(&store, "content").await;
    assert_eq!(read(&term(&other, &place), "content").await.unwrap(), "content");
}

#[tokio::test]
async fn a_package_leaves_the_cache_only_once_the_place_has_it() {
    let (folder, place) = (tempfile::tempdir().unwrap(), Fixture::new().await);
    for content in ["in use", "unused"] {
        upload(&PackageStore::local(local(&folder)), content).await;
        age(own_copy(&folder, content));
    }
    let store = term(&folder, &place);
    store.tidy(&set(&["in use"])).await.unwrap();
    assert_eq!(local(&folder).list().await.unwrap(), set(&["unused"]));
    assert_eq!(place.keys(PACKAGES).await.len(), 1);
    assert_eq!(read(&store, "in use").await.unwrap(), "in use");
    // It is not said to be there until it is safe.
    assert!(has(&store, "ada", "unused").await);
    assert_eq!(place.keys(PACKAGES).await.len(), 2);
}
