//! State folders on a real disk.

use std::{
    ffi::OsStr,
    os::unix::{
        ffi::OsStrExt,
        fs::{FileExt, lchown, symlink},
        net::UnixListener,
    },
    process::Command,
    time::UNIX_EPOCH,
};

use prost::bytes::Bytes;
use rustix::fs::{CWD, FileType, XattrFlags, lgetxattr, mkdirat, mknodat, openat, setxattr};
use tempfile::TempDir;
use tokio::sync::mpsc;
use walkdir::WalkDir;

use super::{
    pack::pack,
    pieces::{CHUNK_PIECES, Chunk, Entry, Kind, Piece},
    transfer::blame,
    walk::DEPTH_LIMIT,
    *,
};

struct Node {
    states: StateFolders,
    scratch: TempDir,
}

fn key() -> StateKey {
    StateKey { user: "ada".into(), job_name: "kv".into(), role: "db.v2".into(), index: 3 }
}

/// Someone else, if we can act for them.
fn account() -> Option<Account> {
    Uid::effective().is_root().then(|| Account { uid: 4242, gid: 4242, groups: Vec::new() })
}

impl Node {
    fn new() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        Self {
            states: StateFolders::open(scratch.path(), Some(&scratch.path().join("disk")), "n").unwrap(),
            scratch,
        }
    }

    fn claim(&self, generation: u64, must_exist: bool) -> Result<PathBuf, Exit> {
        let claim = StateClaim { generation, must_exist, leased: false };
        self.states.claim(&key(), claim, account().as_ref()).map(|()| key().path(self.states.root()))
    }

    fn generations(&self) -> Vec<(u64, u64)> {
        self.states
            .list("ada", "kv")
            .unwrap()
            .iter()
            .map(|folder| (folder.generation, folder.bytes))
            .collect()
    }

    /// Sends what the test has put in the folder, as if the task had.
    fn send(&self) -> io::Result<Vec<Bytes>> {
        if let Some(account) = account() {
            let mut chown = Command::new("chown");
            chown.args(["-hR", &account.uid.to_string()]).arg(key().path(self.states.root()));
            assert!(chown.status()?.success());
        }
        self.send_as_it_is()
    }

    fn send_as_it_is(&self) -> io::Result<Vec<Bytes>> {
        let mut chunks = Vec::new();
        let keep = |chunk| {
            chunks.push(chunk);
            Ok(())
        };
        pack(self.states.open_data(&key(), 1)?.unwrap(), keep).map(|()| chunks)
    }

    fn receive(&self, chunks: &[Bytes], cancelled: bool) -> io::Result<()> {
        let (sink, source) = mpsc::channel(chunks.len() + 1);
        chunks.iter().cloned().map(Some).chain([None]).for_each(|chunk| sink.try_send(chunk).unwrap());
        let _sink = (!cancelled).then_some(sink);
        let received = self.states.receive(&key(), 2, account().as_ref(), source);
        assert!(self.states.leftovers().is_empty());
        received
    }
}

#[test]
fn another_generation_is_set_aside_and_can_be_taken_back() {
    let node = Node::new();
    let path = node.claim(1, false).unwrap();
    fs::write(path.join("file"), "first").unwrap();
    fs::set_permissions(&path, Permissions::from_mode(0o777)).unwrap();
    assert_eq!((node.claim(2, false), fs::read_dir(&path).unwrap().count()), (Ok(path.clone()), 0));
    assert_eq!(node.generations(), [(1, 5), (2, 0)]);
    let listed = node.states.list("ada", "kv").unwrap().remove(1);
    assert_eq!((&*listed.role, listed.index, Path::new(&listed.path)), ("db.v2", 3, &*path));

    assert_eq!(fs::read_to_string(node.claim(1, true).unwrap().join("file")).unwrap(), "first");
    let (ours, found) = (Uid::effective().as_raw(), path.metadata().unwrap());
    assert_eq!((found.mode() & 0o7777, found.uid()), (0o700, account().map_or(ours, |account| account.uid)));
    for parent in path.ancestors().skip(1).take(4).map(|parent| parent.metadata().unwrap()) {
        assert_eq!((parent.mode() & 0o7777, parent.uid()), (0o711, ours));
    }

    // As a crash between the two renames leaves it.
    let root = node.states.root();
    fs::rename(key().current(root), key().aside(root, 1)).unwrap();
    assert!(node.claim(1, true).unwrap().join("file").exists());
}

#[test]
fn state_that_must_exist_is_never_made_and_nothing_else_is_moved_for_it() {
    let node = Node::new();
    let path = node.claim(1, false).unwrap();
    let missing = node.claim(2, true).unwrap_err();
    assert!(missing.reason() == ExitReason::StateMissing && missing.message.contains("--to any --force"));
    fs::remove_dir(path).unwrap();
    assert_eq!((node.claim(1, true), node.generations()), (Err(missing), vec![]));
    assert!(node.claim(2, false).unwrap().is_dir());
}

#[test]
fn a_folder_of_another_account_is_refused_with_the_remedy() {
    let node = Node::new();
    node.claim(1, false).unwrap();
    let (claim, other) =
        (StateClaim { generation: 1, ..StateClaim::default() }, Account { uid: 77, ..Account::default() });
    assert!(node.states.claim(&key(), claim, Some(&other)).unwrap_err().message.contains("`chown -R 77 /"));
}

#[test]
fn only_the_named_generation_is_deleted_and_the_last_leaves_nothing() {
    let node = Node::new();
    symlink(node.scratch.path(), node.claim(1, false).unwrap().join("link")).unwrap();
    node.claim(2, false).unwrap();
    assert_eq!(
        [3, 1].map(|generation| node.states.discard(&key(), generation).unwrap().is_some()),
        [false, true]
    );
    assert_eq!(node.generations(), [(2, 0)]);
    node.states.discard(&key(), 2).unwrap();
    assert_eq!(
        WalkDir::new(node.states.root()).min_depth(1).into_iter().count(),
        1,
        "only the scratch space"
    );
}

#[test]
fn the_place_is_remembered_and_state_is_never_left_behind() {
    let node = Node::new();
    let (data_dir, other) = (node.scratch.path(), node.scratch.path().join("other"));
    let root = |parent: Option<&Path>| {
        StateFolders::open(data_dir, parent, "n").map(|states| states.root().to_owned())
    };
    node.claim(1, false).unwrap();
    assert_eq!(root(None).unwrap(), node.states.root());
    assert!(root(Some(&other)).unwrap_err().to_string().contains("would leave behind"));
    fs::create_dir(&other).and_then(|()| fs::rename(node.states.root(), other.join("n"))).unwrap();
    assert_eq!([root(Some(&other)).unwrap(), root(None).unwrap()], [other.join("n"), other.join("n")]);

    fs::rename(&other, data_dir.join("hidden")).and_then(|()| symlink(&other, &other)).unwrap();
    assert!(root(Some(&data_dir.join("third"))).unwrap_err().to_string().contains("cannot tell whether"));
    fs::write(data_dir.join("state-dir"), "").unwrap();
    assert!(root(None).unwrap_err().to_string().contains("state-dir is empty"));
}

#[test]
fn nothing_is_done_in_a_place_that_others_can_change() {
    let node = Node::new();
    node.claim(1, false).unwrap();
    fs::create_dir(node.states.root().join(SCRATCH).join("planted")).unwrap();
    fs::set_permissions(node.states.root(), Permissions::from_mode(0o777)).unwrap();
    assert!(node.claim(1, true).unwrap_err().message.contains("only this node can change"));
    assert!(node.states.open_data(&key(), 1).is_err() && node.states.list("ada", "kv").is_err());
    assert!(node.states.leftovers().is_empty());
}

#[test]
fn nothing_of_another_accounts_is_copied() {
    let Some(Account { uid, .. }) = account() else { return };
    let node = Node::new();
    let data = node.claim(1, false).unwrap();
    fs::write(data.join("file"), "secret").and_then(|()| fs::create_dir(data.join("folder"))).unwrap();
    symlink("target", data.join("link")).unwrap();
    for name in ["file", "folder", "link"] {
        node.send().and_then(|_| lchown(data.join(name), Some(uid + 1), None)).unwrap();
        assert!(
            node.send_as_it_is().unwrap_err().to_string().contains(&format!("`{name}`: it belongs to uid"))
        );
    }
}

#[test]
fn a_copy_keeps_all_that_a_task_can_tell() {
    let (from, to) = (Node::new(), Node::new());
    let data = from.claim(1, false).unwrap();
    let odd = data.join(OsStr::from_bytes(b"-odd \n\xff*"));
    fs::create_dir_all(odd.join("empty")).unwrap();
    fs::write(odd.join("large"), Vec::from_iter((0..700_000u32).map(|at| (at % 251) as u8))).unwrap();
    (0..300).for_each(|name| fs::write(data.join(name.to_string()), "small").unwrap());
    fs::hard_link(odd.join("large"), data.join("again")).unwrap();
    let sparse = File::create(data.join("sparse")).unwrap();
    sparse.set_len(16 << 20).and_then(|()| sparse.write_all_at(b"middle", 8 << 20)).unwrap();
    sparse.set_modified(UNIX_EPOCH + Duration::new(1_000_000, 123)).unwrap();
    symlink(from.scratch.path(), data.join("outside")).unwrap();
    mknodat(CWD, data.join("pipe"), FileType::Fifo, Mode::RUSR, 0).unwrap();
    for marked in [&odd, &odd.join("large")] {
        setxattr(marked, "user.first", b"", XattrFlags::empty()).unwrap();
        setxattr(marked, "user.mark", b"a\0b", XattrFlags::empty()).unwrap();
    }
    fs::set_permissions(&odd, Permissions::from_mode(0o550)).unwrap();
    UnixListener::bind(data.join("socket")).unwrap();
    // A change of owner would clear these bits.
    from.send().unwrap();
    fs::set_permissions(data.join("0"), Permissions::from_mode(0o6755)).unwrap();

    to.receive(&from.send_as_it_is().unwrap(), false).unwrap();
    let copy = to.claim(2, true).unwrap();
    fs::set_permissions(data.join("0"), Permissions::from_mode(0o755)).unwrap();
    fs::remove_file(data.join("socket")).unwrap();
    let describe = |top: &Path| {
        Vec::from_iter(WalkDir::new(top).min_depth(1).sort_by_file_name().into_iter().map(|entry| {
            let (found, path) = entry.and_then(|entry| Ok((entry.metadata()?, entry.into_path()))).unwrap();
            let content = found.is_file().then(|| fs::read(&path).unwrap());
            let facts = (found.mode(), found.nlink(), found.modified().unwrap(), fs::read_link(&path).ok());
            let mut mark = [0; 3];
            let mark = lgetxattr(&path, "user.mark", &mut mark).map(|_| mark);
            (path.strip_prefix(top).unwrap().to_owned(), facts, content, mark)
        }))
    };
    let [sent, received] = [&data, &copy].map(|top| describe(top));
    assert_eq!(sent.len(), received.len());
    for (sent, received) in sent.iter().zip(&received) {
        assert_eq!((&sent.0, &sent.1, sent.3), (&received.0, &received.1, received.3));
        assert!(sent.2 == received.2, "the content of {:?}", sent.0);
    }
    assert!(copy.join("sparse").metadata().unwrap().blocks() < 1000);
    let owner = copy.metadata().unwrap().uid();
    assert!(WalkDir::new(&copy).into_iter().all(|entry| entry.unwrap().metadata().unwrap().uid() == owner));
    assert!((701_500..800_000).contains(&to.generations()[0].1));
    [from, to].into_iter().for_each(|node| remove_tree(node.states.root()).unwrap());
}

#[test]
fn a_tree_may_be_deeper_than_any_path_up_to_the_limit() {
    let (from, to, name) = (Node::new(), Node::new(), "a-long-name");
    let deeper = |level: OwnedFd| {
        mkdirat(&level, name, Mode::RWXU)
            .and_then(|()| openat(&level, name, PLAIN_FOLDER, Mode::empty()))
            .unwrap()
    };
    let top = open_folder(&from.claim(1, false).unwrap()).unwrap();
    let bottom = (0..DEPTH_LIMIT).fold(top, |level, _| deeper(level));
    to.receive(&from.send().unwrap(), false).unwrap();
    let top = open_folder(&to.claim(2, true).unwrap());
    let down = |level, _| openat(level, name, PLAIN_FOLDER, Mode::empty());
    (0..DEPTH_LIMIT).try_fold(top.unwrap(), down).unwrap();
    deeper(bottom);
    assert!(from.send().unwrap_err().to_string().contains("limit of 1000"));
}

#[test]
fn a_copy_that_is_cut_short_or_cancelled_leaves_nothing() {
    let (from, to) = (Node::new(), Node::new());
    fs::write(from.claim(1, false).unwrap().join("file"), vec![7; 600_000]).unwrap();
    let chunks = from.send().unwrap();
    for length in 0..chunks.len() {
        assert_eq!(to.receive(&chunks[..length], false).unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
    }
    assert!(to.receive(&chunks, true).is_err());
    assert_eq!((chunks.len(), to.generations()), (3, vec![]));
    to.receive(&[vec![Bytes::new()], chunks].concat(), false)
        .expect("a sender may be heard from before its turn");
}

#[test]
fn no_stream_can_write_outside_its_folder_or_be_the_nodes_fault() {
    let node = Node::new();
    let outside = node.scratch.path().join("outside");
    let named = |name: &[u8]| Entry { name: name.into(), mode: 0o644, ..Entry::default() };
    let link = |target: &Path| {
        Kind::Symlink(Entry { target: target.as_os_str().as_bytes().into(), ..named(b"link") })
    };
    let cases = [
        vec![Kind::File(named(outside.as_os_str().as_bytes()))],
        vec![Kind::Folder(named(b"..")), Kind::Leave(())],
        vec![link(&outside), Kind::File(named(b"link"))],
        vec![
            link(node.scratch.path()),
            Kind::Folder(named(b"link")),
            Kind::File(named(b"outside")),
            Kind::Leave(()),
        ],
        vec![Kind::Leave(()), Kind::File(named(b"beside"))],
        vec![Kind::HardLink(Entry { shared: 1, ..named(b"unknown") })],
        vec![Kind::File(named(&[b'x'; 300]))],
        vec![Kind::File(named(b"nul\0"))],
        vec![Kind::File(Entry { attributes: b"\n\x0b\n\x09trusted.a".into(), ..named(b"privileged") })],
        vec![Kind::File(Entry { length: u64::MAX, ..named(b"huge") })],
        (0..CHUNK_PIECES).map(|name| Kind::Pipe(named(name.to_string().as_bytes()))).collect(),
    ];
    for (case, kinds) in cases.into_iter().enumerate() {
        let pieces =
            kinds.into_iter().chain([Kind::Leave(())]).map(|kind| Piece { kind: Some(kind) }).collect();
        let error = node.receive(&[Chunk { pieces }.encode_to_vec().into()], false).unwrap_err();
        assert_eq!((blame(&error), outside.exists()), (ExitReason::LaunchFailed, false), "case {case}");
    }
}
