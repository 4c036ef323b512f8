use std::{fs, io::Write, os::unix::fs::symlink};

use tempfile::TempDir;

use super::*;

/// A folder that is marked as a cluster's.
pub struct Fixture {
    pub folder: TempDir,
    place: SharedPlace,
    marker: Marker,
}

impl Fixture {
    pub async fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let place = SharedPlace::at(&Location::Folder(folder.path().into())).unwrap();
        Self { marker: place.mark("cluster").await.unwrap(), folder, place }
    }

    pub fn term(&self) -> Depot {
        Depot::shared(&self.place, self.marker.clone(), None)
    }

    pub fn write(&self, key: &str, content: &str) {
        let path = self.folder.path().join(key);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub async fn keys(&self, prefix: &str) -> Vec<String> {
        BTreeSet::from_iter(self.place.backend.keys(prefix).await.unwrap()).into_iter().collect()
    }
}

fn file(content: &str) -> File {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(content.as_bytes()).unwrap();
    file
}

#[tokio::test]
async fn an_unfinished_object_is_never_listed_and_is_deleted_only_once_it_is_abandoned() {
    let (place, in_flight) = (Fixture::new().await, format!("packages/a/new.{}.0-2-of-4", Clock::wall().0));
    for key in [&*in_flight, "packages/a/old.1.0-2-of-4", "logs/old.1.0-2-of-2~", "packages/a/notes.txt"] {
        place.write(key, "ab");
    }
    let depot = place.term();
    assert_eq!(depot.list("").await.unwrap(), []);
    depot.tidy().await.unwrap();
    assert_eq!(place.keys("").await, [Marker::KEY, &in_flight, "packages/a/notes.txt"]);
}

#[tokio::test]
async fn a_folder_that_has_gone_since_its_marker_was_read_is_not_written_to_or_made_again() {
    let Fixture { folder, place, .. } = Fixture::new().await;
    let put = async || place.backend.put("packages/a/piece", Vec::new()).await;
    fs::remove_file(folder.path().join(Marker::KEY)).unwrap();
    assert!(matches!(put().await, Err(FileError::OutOfReach { .. })));
    // This fails unless it has stayed empty.
    fs::remove_dir(&folder).unwrap();
    assert!(matches!(put().await, Err(FileError::OutOfReach { .. })));
    assert!(!folder.path().exists());
}

#[tokio::test]
async fn a_successor_relies_on_nothing_that_a_deposed_leader_can_delete() {
    // A folder stands in for etcd. Each leader has a link to it, and is deposed by losing that.
    let (etcd, links, place) = (Fixture::new().await, tempfile::tempdir().unwrap(), Fixture::new().await);
    let [deposed, successor] = ["deposed", "successor"].map(|name| {
        symlink(&etcd.folder, links.path().join(name)).unwrap();
        Depot { fence: Backend::at(&Location::Folder(links.path().join(name))).ok(), ..place.term() }
    });
    let doomed = deposed.put("logs/doomed", file("doomed")).await.unwrap();
    let spared = deposed.put("logs/spared", file("spared")).await.unwrap();
    // This delete does not get through, and for all that a successor knows it still may.
    let piece = place.folder.path().join(&doomed.keys()[0]);
    fs::remove_file(&piece).and_then(|()| fs::create_dir(&piece)).unwrap();
    deposed.delete(&doomed).await.unwrap_err();
    fs::remove_dir(&piece).and_then(|()| fs::write(&piece, "doomed")).unwrap();
    let link = links.path().join("deposed");
    fs::remove_file(&link).and_then(|()| fs::write(&link, "")).unwrap();

    deposed.delete(&spared).await.unwrap_err();
    assert_eq!(successor.list(LOGS).await.unwrap(), std::slice::from_ref(&spared));
    let again = successor.put(&doomed.stem, file("doomed")).await.unwrap();
    successor.tidy().await.unwrap();
    assert_eq!(place.keys(LOGS).await, [again.keys(), spared.keys()].concat());
    assert_eq!(etcd.keys(DOOMED).await, [""; 0]);
}
