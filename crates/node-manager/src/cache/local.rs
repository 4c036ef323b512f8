//! Lays out a YARN container's resources, whose source may be a file or a folder on the node.
//!
//! We may be root, so a source is opened only by a thread that has nothing but its job's account's rights.

use std::{
    ffi::OsStr,
    fs::File,
    io::{self, Seek},
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    sync::mpsc,
    thread,
};

use heddle_protocol::wire::{Account, LocalResource, Resource, ResourceForm};
use rustix::{
    fs::{CWD, FsWord, Mode, OFlags, PROC_SUPER_MAGIC, ResolveFlags, fstatfs, openat2},
    io::Errno,
    process::{Gid, Uid},
    thread::{
        CapabilitySet, CapabilitySets, capabilities, set_capabilities, set_thread_groups, set_thread_res_gid,
        set_thread_res_uid,
    },
};
use walkdir::WalkDir;

use super::{archive, failure::Failure, tree::Tree};

/// How many files of a folder may be open and waiting to be copied.
const READ_AHEAD: usize = 16;
const SYSFS_MAGIC: FsWord = 0x6265_6572;

/// A part of a source, which has been opened with the account's rights.
enum Part {
    Whole(File),
    /// By its path in a source that is a folder.
    Folder(PathBuf),
    File(PathBuf, File),
}

/// Adds what `source` names to a tree, as a resource. It blocks.
pub fn read(
    source: &Path,
    resource: &Resource,
    account: Option<&Account>,
    tree: &mut Tree<'_>,
) -> Result<(), Failure> {
    let modified_ms = resource.local.as_ref().map_or(0, |local| local.modified_ms);
    thread::scope(|scope| {
        let (sender, parts) = mpsc::sync_channel(READ_AHEAD);
        thread::Builder::new().name("local-source".into()).spawn_scoped(scope, move || {
            let mut send = |part| sender.send(Ok(part)).is_ok();
            if let Err(failure) = assume(account).and_then(|()| walk(source, modified_ms, &mut send)) {
                let _ = sender.send(Err(failure));
            }
        })?;
        parts.into_iter().try_for_each(|part| match part? {
            Part::Whole(file) => lay_out(file, resource, tree),
            Part::Folder(inside) => tree.add_folder(&name_of(resource).join(inside), 0),
            Part::File(inside, file) => {
                tree.add_file(&name_of(resource).join(inside), 0, None, file).map(drop)
            }
        })
    })
}

/// Adds a source that is one file to a tree. It blocks.
pub fn lay_out(mut source: File, resource: &Resource, tree: &mut Tree<'_>) -> Result<(), Failure> {
    if resource.form() != ResourceForm::Archive {
        return tree.add_file(name_of(resource), 0, None, source).map(drop);
    }
    tree.descend(name_of(resource))?;
    let filter =
        resource.local.as_ref().map_or(Ok(None), LocalResource::filter).map_err(Failure::Resource)?;
    let Some(filter) = filter else { return archive::unpack(source, tree) };
    archive::unpack_zip(source.try_clone()?, tree, |name| filter.is_match(&String::from_utf8_lossy(name)))?;
    source.rewind()?;
    tree.add_file(Path::new(&resource.source_name()), 0, None, source).map(drop)
}

fn name_of(resource: &Resource) -> &Path {
    Path::new(OsStr::from_bytes(&resource.name))
}

/// Gives the calling thread, for good, an account's rights and no others.
///
/// Linux then makes the whole daemon undumpable, which keeps the account out of the thread's files in `/proc`.
fn assume(account: Option<&Account>) -> Result<(), Failure> {
    let Some(Account { uid, gid, groups }) = account else { return Ok(()) };
    let (groups, gid) =
        (Vec::from_iter(groups.iter().map(|&group| Gid::from_raw(group))), Gid::from_raw(*gid));
    // The real and saved uids stay root's, or the account could send the whole daemon a signal.
    set_thread_groups(&groups)
        .and_then(|()| set_thread_res_gid(gid, gid, gid))
        .and_then(|()| set_thread_res_uid(Uid::ROOT, Uid::from_raw(*uid), Uid::ROOT))
        .and_then(|()| if *uid == 0 { Ok(()) } else { lower_capabilities() })
        .map_err(|errno| Failure::Node(format!("the node cannot become uid {uid}: {errno}")))
}

/// A change of uid does this by itself, unless the daemon was started with the secure bit `no-setuid-fixup`.
fn lower_capabilities() -> rustix::io::Result<()> {
    set_capabilities(None, CapabilitySets { effective: CapabilitySet::empty(), ..capabilities(None)? })
}

/// Follows links, as Hadoop does. It stops once `send` says that no more is wanted.
fn walk(source: &Path, modified_ms: i64, send: &mut impl FnMut(Part) -> bool) -> Result<(), Failure> {
    let top = open(source)?;
    let found = top.metadata()?;
    let found_ms = found.mtime().saturating_mul(1000).saturating_add(found.mtime_nsec() / 1_000_000);
    // Some releases of Java 8 see only whole seconds.
    if modified_ms != found_ms && modified_ms != found.mtime().saturating_mul(1000) {
        return Err(Failure::Resource(format!(
            "it has changed: its time is {found_ms}, not {modified_ms} (milliseconds since 1970)\n\
             hint: leave an application's files alone until it has finished"
        )));
    }
    if !found.is_dir() {
        send(Part::Whole(top));
        return Ok(());
    }
    for entry in WalkDir::new(source).follow_links(true) {
        let entry = entry.map_err(|error| Failure::Resource(error.to_string()))?;
        let (file, inside) = (open(entry.path())?, entry.path().iter().skip(source.iter().count()).collect());
        if !send(if file.metadata()?.is_dir() { Part::Folder(inside) } else { Part::File(inside, file) }) {
            break;
        }
    }
    Ok(())
}

/// Any thread of ours may look into the daemon through `/proc`, whatever its uid. So nothing there is opened.
fn open(path: &Path) -> Result<File, Failure> {
    let refuse =
        |problem: &str| Failure::Resource(format!("`{}` {problem}", path.to_string_lossy().escape_debug()));
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_MAGICLINKS).map_err(
        |errno| match errno {
            Errno::NOENT => refuse("is not on this node\nhint: put it in a folder that every node mounts"),
            Errno::ACCESS => refuse(&format!(
                "cannot be read by uid {}\nhint: let the job's account read it, and enter the folders above it",
                rustix::process::geteuid().as_raw()
            )),
            Errno::LOOP => refuse("is a loop of links, or leads through /proc"),
            Errno::NOSYS => Failure::Node("the node needs Linux 5.6 or later to read `file:` URLs".into()),
            Errno::MFILE | Errno::NFILE | Errno::NOMEM => io::Error::from(errno).into(),
            other => refuse(&format!("cannot be opened: {other}")),
        },
    )?);
    let (kind, system) = (file.metadata()?.file_type(), fstatfs(&file).map_err(io::Error::from)?.f_type);
    if [PROC_SUPER_MAGIC, SYSFS_MAGIC].contains(&system) || !(kind.is_file() || kind.is_dir()) {
        return Err(refuse("is not an ordinary file or folder"));
    }
    Ok(file)
}
