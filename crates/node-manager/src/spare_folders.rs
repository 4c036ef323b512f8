//! Folders that tasks left as they found them, kept for their job's next tasks.
//!
//! Making and removing a folder costs more than a short task does. A spare keeps its ended container's name, so the next
//! node manager deletes it like any other leftover.

use std::{
    collections::HashMap,
    ffi::CStr,
    fs,
    os::fd::{AsFd, BorrowedFd},
    path::{Path, PathBuf},
};

use heddle_protocol::{
    JobId,
    wire::{Exit, ExitReason},
};
use parking_lot::Mutex;
use rustix::{
    fs::{CWD, Mode, RawDir, fstat, openat},
    path::Arg,
};

use crate::{folders::PLAIN_FOLDER, localizer::TEMPORARY, removal::remove_tree};

/// The most that are kept for one job.
const LIMIT: usize = 64;

#[derive(Default)]
pub struct SpareFolders(Mutex<HashMap<JobId, Vec<Spare>>>);

struct Spare {
    path: PathBuf,
    has_temporary: bool,
}

impl SpareFolders {
    /// Lets the job's folders be kept, until [`Self::forget`].
    pub fn expect(&self, job: JobId) {
        self.0.lock().entry(job).or_default();
    }

    /// Keeps an ended task's folder if it is as good as new, and says whether it did. It blocks.
    pub fn offer(&self, job: JobId, path: &Path) -> bool {
        let Some(has_temporary) = look_inside(CWD, path, Some(TEMPORARY)) else { return false };
        let mut all = self.0.lock();
        let spares = all.get_mut(&job).filter(|spares| spares.len() < LIMIT);
        spares.map(|spares| spares.push(Spare { path: path.to_owned(), has_temporary })).is_some()
    }

    /// Moves one of the job's to `path`, and says whether it did. It blocks.
    pub fn take(&self, job: JobId, path: &Path, has_temporary: bool) -> bool {
        let pop = |spares: &mut Vec<Spare>| spares.pop_if(|spare| spare.has_temporary == has_temporary);
        let Some(spare) = self.0.lock().get_mut(&job).and_then(pop) else { return false };
        fs::rename(&spare.path, path).inspect_err(|_| _ = remove_tree(&spare.path)).is_ok()
    }

    /// Gives up those of one job, or of all.
    pub fn forget(&self, job: Option<JobId>) -> Vec<PathBuf> {
        let mut all = self.0.lock();
        let spares = all.extract_if(|id, _| job.is_none_or(|job| job == *id));
        spares.flat_map(|(_, spares)| spares).map(|spare| spare.path).collect()
    }
}

/// Whether the keeper saw a container end by itself, and so has reaped every process that could still use its files.
pub fn has_left_no_process(exit: Option<&Exit>) -> bool {
    exit.is_some_and(|exit| matches!(exit.reason(), ExitReason::Exited | ExitReason::Signaled))
}

/// Whether a private folder has an empty, private folder called `allowed`. None if it is not private, or has anything else.
fn look_inside(parent: BorrowedFd<'_>, name: impl Arg, allowed: Option<&str>) -> Option<bool> {
    let folder = openat(parent, name, PLAIN_FOLDER, Mode::empty()).ok()?;
    (Mode::from_raw_mode(fstat(&folder).ok()?.st_mode) == Mode::RWXU).then_some(())?;
    let (mut buffer, mut has_allowed) = ([std::mem::MaybeUninit::uninit(); 512], false);
    let mut entries = RawDir::new(&folder, &mut buffer);
    while let Some(entry) = entries.next() {
        let entry = entry.ok()?;
        let name: &CStr = entry.file_name();
        if name != c"." && name != c".." {
            allowed.filter(|allowed| allowed.as_bytes() == name.to_bytes())?;
            look_inside(folder.as_fd(), name, None)?;
            has_allowed = true;
        }
    }
    Some(has_allowed)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn only_a_folder_that_is_as_it_was_made_is_used_again_and_only_by_its_job() {
        for (left_behind, expected) in [
            ("", Some(false)),
            ("mkdir .tmp", Some(true)),
            ("mkdir .tmp; touch .tmp/a; rm .tmp/a", Some(true)),
            ("mkdir .tmp; touch .tmp/a", None),
            ("mkdir .tmp .tmp/.tmp", None),
            ("mkdir -m 755 .tmp", None),
            ("mkdir ../empty; ln -s ../empty .tmp", None),
            ("touch .tmp", None),
            ("touch .a", None),
            ("chmod 777 .", None),
            ("chmod g+s .", None),
        ] {
            let (work, spares, job) = (tempfile::tempdir().unwrap(), SpareFolders::default(), JobId(1));
            let script = format!("umask 077; mkdir old; cd old; {left_behind}");
            assert!(Command::new("sh").args(["-ec", &script]).current_dir(&work).status().unwrap().success());
            let [old, new] = ["old", "new"].map(|name| work.path().join(name));
            assert!(!spares.offer(job, &old), "the job has left");
            spares.expect(job);
            assert_eq!(spares.offer(job, &old), expected.is_some(), "{left_behind}");
            assert!([false, true].into_iter().all(|form| !spares.take(JobId(2), &new, form)));
            let taken = [false, true].into_iter().find(|&form| spares.take(job, &new, form));
            assert_eq!((taken, new.exists(), spares.forget(None)), (expected, expected.is_some(), vec![]));
        }
    }
}
