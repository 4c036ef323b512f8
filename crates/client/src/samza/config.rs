//! Looks keys up in a Samza file, and remembers where each came from.

use std::{collections::BTreeMap, fmt::Display, path::Path, str::FromStr};

use heddle_protocol::settings::FileError;

use super::properties::Properties;
use crate::{job_file::Origin, resources::Files};

pub struct Config<'a> {
    pub path: &'a Path,
    pub files: Files,
    pub properties: &'a Properties,
    pub origins: BTreeMap<String, Origin>,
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
        let (key, property) = self.properties.get_key_value(key)?;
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
        self.take(blamed_for, keys).map(|found| found.parse("a whole number in its range")).transpose()
    }

    pub fn flag(&mut self, blamed_for: &str, keys: &[&str]) -> Result<Option<bool>, FileError> {
        self.take(blamed_for, keys).map(|found| found.parse("true or false")).transpose()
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
