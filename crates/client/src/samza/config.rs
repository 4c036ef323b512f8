//! Looks keys up in a Samza file, and remembers where each came from.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    path::Path,
    str::FromStr,
};

use heddle_protocol::settings::FileError;

use super::properties::Properties;
use crate::{job_file::Origin, resources::Files};

/// How many letters of a key may be wrong, for it to be taken for a slip.
const SLIPS: usize = 2;

pub struct Config<'a> {
    pub path: &'a Path,
    pub files: Files,
    pub properties: &'a Properties,
    pub origins: BTreeMap<String, Origin>,
    /// The keys that were looked for, and that the file lacks.
    pub absent: RefCell<BTreeSet<String>>,
}

/// A key that the file has.
#[derive(Clone, Copy)]
pub struct Found<'a> {
    path: &'a Path,
    pub key: &'a str,
    pub value: &'a str,
    line: usize,
}

impl<'a> Config<'a> {
    pub fn find(&self, key: &str) -> Option<Found<'a>> {
        let Some((key, property)) = self.properties.get_key_value(key) else {
            self.absent.borrow_mut().insert(key.to_owned());
            return None;
        };
        Some(Found { path: self.path, key, value: &property.value, line: property.line })
    }

    /// A key that is left empty is as good as none.
    pub fn text(&self, key: &str) -> Option<Found<'a>> {
        self.find(key).filter(|found| !found.value.is_empty())
    }

    /// The first of `keys` that has a value. It is blamed for what is wrong with the TOML key `blamed_for`.
    pub fn take(&mut self, blamed_for: &str, keys: &[&str]) -> Option<Found<'a>> {
        let found = keys.iter().find_map(|key| self.text(key))?;
        let origin = Origin { line: found.line, written_as: Some(found.key.to_owned()) };
        self.origins.insert(blamed_for.to_owned(), origin);
        Some(found)
    }

    pub fn number<T: FromStr>(&mut self, blamed_for: &str, keys: &[&str]) -> Result<Option<T>, FileError> {
        let expected = |key: &str| match key.rsplit('.').next() {
            Some("mb") => "a whole number of MiB, such as 512",
            Some("ms") => "a whole number of milliseconds",
            _ => "a whole number in its range",
        };
        self.take(blamed_for, keys).map(|found| found.parse(expected(found.key))).transpose()
    }

    pub fn flag(&mut self, blamed_for: &str, keys: &[&str]) -> Result<Option<bool>, FileError> {
        self.take(blamed_for, keys).map(|found| found.parse("true or false")).transpose()
    }

    /// A warning for each key that is nearly one which was looked for in vain. Any other is taken for the job's own.
    pub fn slips(&self) -> Vec<String> {
        let mut absent = self.absent.take();
        // Those hold names of the file's own, which may well be alike.
        absent.retain(|key| !key.starts_with("yarn.resources."));
        let slip = |key: &String| {
            let is_near = |known: &&String| {
                [".mb", ".ms"].iter().any(|unit| known.strip_suffix(unit) == Some(key))
                    || (known.len().abs_diff(key.len()) <= SLIPS && strsim::osa_distance(known, key) <= SLIPS)
            };
            let meant = absent.iter().find(is_near)?;
            Some(self.find(key)?.error(format!("means nothing to Heddle; was `{meant}` meant?")).to_string())
        };
        self.properties.keys().filter_map(slip).collect()
    }

    pub fn missing(&self, key: &str, example: &str) -> FileError {
        FileError::new(
            self.path,
            None,
            format!("`{key}` is required\nhint: add a line such as: {key}={example}"),
        )
    }
}

impl Found<'_> {
    /// `problem` completes a sentence that starts with the key.
    pub fn error(&self, problem: impl Display) -> FileError {
        FileError::new(self.path, Some(self.line), format!("`{}` {problem}", self.key.escape_debug()))
    }

    pub fn is_not(&self, expected: &str) -> FileError {
        let hint = if self.value.contains(" #") { "\nhint: a comment needs a line of its own" } else { "" };
        self.error(format!("must be {expected}, not `{}`{hint}", self.value.escape_debug()))
    }

    fn parse<T: FromStr>(&self, expected: &str) -> Result<T, FileError> {
        self.value.trim().to_ascii_lowercase().parse().map_err(|_| self.is_not(expected))
    }
}
