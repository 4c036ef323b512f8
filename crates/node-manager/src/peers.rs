//! The file that `HEDDLE_PEERS` names. A job has one on each node, beside its containers' folders.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{OpenOptionsExt, fchown},
    path::{Path, PathBuf},
    sync::Arc,
};

use heddle_protocol::{
    JobId, TaskId,
    wire::{Account, peers::Peer},
};
use serde::Serialize;

const ENDING: &str = ".peers.json";

#[derive(Serialize)]
struct Task<'a> {
    role: &'a str,
    index: u32,
    #[serde(flatten)]
    place: Place<'a>,
    standbys: Vec<Place<'a>>,
}

#[derive(Serialize)]
struct Place<'a> {
    node: Option<&'a str>,
    host: Option<&'a str>,
    ports: &'a BTreeMap<String, u32>,
    ready: bool,
}

const NOWHERE: Place<'_> = Place { node: None, host: None, ports: &BTreeMap::new(), ready: false };

pub fn path(work_dir: &Path, job: JobId) -> PathBuf {
    work_dir.join(format!("{job}{ENDING}"))
}

/// Replaces the file in one step. It blocks.
pub fn replace(path: &Path, peers: &[Arc<Peer>], account: Option<&Account>) -> io::Result<()> {
    let next = path.with_added_extension("next");
    create(&next, peers, account)?;
    fs::rename(&next, path).inspect_err(|_| _ = fs::remove_file(&next))
}

/// Writes a file that no one is reading. Nothing is synced, since no task outlives its machine. It blocks.
pub fn create(path: &Path, peers: &[Arc<Peer>], account: Option<&Account>) -> io::Result<()> {
    let mut tasks = BTreeMap::new();
    for peer in peers {
        let (id, role) = (TaskId(peer.task), &*peer.role);
        let task = Task { role, index: id.index(), place: NOWHERE, standbys: Vec::new() };
        let task = tasks.entry((role, task.index)).or_insert(task);
        let place =
            Place { node: Some(&peer.node), host: Some(&peer.host), ports: &peer.ports, ready: peer.ready };
        if id.is_standby() { task.standbys.push(place) } else { task.place = place }
    }
    let mut json = serde_json::to_vec(&Vec::from_iter(tasks.into_values()))?;
    json.push(b'\n');

    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?;
    let hand_over = |file| account.map_or(Ok(()), |it| fchown(file, Some(it.uid), Some(it.gid)));
    file.write_all(&json).and_then(|()| hand_over(&file)).inspect_err(|_| _ = fs::remove_file(path))
}

/// Deletes the files of all jobs but those that need them. It blocks.
pub fn sweep(work_dir: &Path, is_needed: impl Fn(JobId) -> bool) {
    for entry in fs::read_dir(work_dir).into_iter().flatten().flatten() {
        let job = entry.file_name().to_str().and_then(|name| name.split_once(ENDING)?.0.parse().ok());
        if job.is_some_and(|job| !is_needed(job)) {
            let _ = fs::remove_file(entry.path());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn tasks_are_listed_by_role_and_index_with_their_standbys() {
        let peer = |task: TaskId, role: &str, node: &str| {
            let (role, node, ports) = (role.into(), node.into(), [("http".into(), 80)].into());
            Arc::new(Peer { task: task.0, role, node, host: "h".into(), ports, ready: true })
        };
        let peers = [
            peer(TaskId::new(0, 0), "web", "n1"),
            peer(TaskId::new(1, 10), "db", "n2"),
            peer(TaskId::new(1, 2).with_copy(1), "db", "n3"),
            peer(TaskId::new(1, 10).with_copy(1), "db", "n4"),
        ];
        let work = tempfile::tempdir().unwrap();
        let [kept, swept] = [1, 2].map(|job| path(work.path(), JobId(job)));
        [&kept, &swept].into_iter().for_each(|path| create(path, &[], None).unwrap());
        replace(&kept, &peers, None).unwrap();
        sweep(work.path(), |job| job == JobId(1));

        let on = |node| json!({"node": node, "host": "h", "ports": {"http": 80}, "ready": true});
        let expected = json!([
            {"role": "db", "index": 2, "node": null, "host": null, "ports": {}, "ready": false, "standbys": [on("n3")]},
            {"role": "db", "index": 10, "node": "n2", "host": "h", "ports": {"http": 80}, "ready": true, "standbys": [on("n4")]},
            {"role": "web", "index": 0, "node": "n1", "host": "h", "ports": {"http": 80}, "ready": true, "standbys": []},
        ]);
        assert_eq!(serde_json::from_slice::<Value>(&fs::read(&kept).unwrap()).unwrap(), expected);
        assert_eq!((kept.metadata().unwrap().mode() & 0o077, fs::read_dir(&work).unwrap().count()), (0, 1));
    }
}
