//! Reads TOML files into keys that remember their lines. Job files, credentials and the daemons'
//! configuration all come through here, so they all report mistakes the same way.

use std::{
    fmt, fs,
    io::Read,
    path::{Path, PathBuf},
};

use toml::de::{DeTable, DeValue};

use crate::units::Size;

const SIZE_LIMIT: Size = Size::mib(1);
const TABLE_NAME_LIMIT: usize = 512;
/// On the Jaro-Winkler scale. It takes in slips and shortenings, and leaves out other words.
const LEAST_LIKENESS: f64 = 0.82;
/// They come with text that is copied from a web page, and look like any other space.
const NON_BREAKING_SPACES: [char; 3] = ['\u{a0}', '\u{2007}', '\u{202f}'];

/// A value as it was written. Numbers, dates and booleans are text too, so `2` and `"2"` agree.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    /// A string, number, date or boolean.
    Text(String),
    /// An array of those.
    List(Vec<String>),
    /// A table. Its keys follow it.
    Table,
}

/// One key of a file.
#[derive(Debug)]
pub struct Entry {
    /// With dots between the names of nested tables: `retry.count`.
    pub key: String,
    /// What it is set to.
    pub value: Value,
    /// From 1, or 0 if it came from no text.
    pub line: usize,
}

/// Something wrong with a file, and where.
#[derive(Debug, thiserror::Error)]
#[error("{}{}: {problem}", .path.display(), .line.map(|line| format!(":{line}")).unwrap_or_default())]
pub struct FileError {
    path: PathBuf,
    line: Option<usize>,
    problem: String,
}

impl FileError {
    /// A problem with the file at `path`.
    pub fn new(path: &Path, line: Option<usize>, problem: impl fmt::Display) -> Self {
        Self { path: path.to_owned(), line: line.filter(|&line| line > 0), problem: problem.to_string() }
    }
}

impl Value {
    /// The text, if this is a single value.
    pub fn text(&self) -> Result<&str, &'static str> {
        match self {
            Self::Text(text) => Ok(text),
            Self::List(_) => Err("takes one value, not a list"),
            Self::Table => Err("takes one value, not a table"),
        }
    }

    /// The items. A single value is a list of one.
    pub fn list(&self) -> Result<&[String], &'static str> {
        match self {
            Self::Text(text) => Ok(std::slice::from_ref(text)),
            Self::List(items) => Ok(items),
            Self::Table => Err("takes a list, not a table"),
        }
    }

    /// Reads a value typed on a command line: a TOML list, or else plain text.
    pub fn from_argument(text: &str) -> Self {
        let parsed = DeValue::parse(text).ok().filter(|value| value.get_ref().is_array());
        parsed
            .and_then(|value| Self::from_toml(value.get_ref()))
            .unwrap_or_else(|| Self::Text(text.to_owned()))
    }

    fn from_toml(value: &DeValue<'_>) -> Option<Self> {
        Some(match value {
            DeValue::String(text) => Self::Text(text.to_string()),
            DeValue::Integer(n) => Self::Text(i128::from_str_radix(n.as_str(), n.radix()).ok()?.to_string()),
            DeValue::Float(number) => Self::Text(number.as_str().to_owned()),
            DeValue::Boolean(flag) => Self::Text(flag.to_string()),
            DeValue::Datetime(time) => Self::Text(time.to_string()),
            DeValue::Table(_) => Self::Table,
            DeValue::Array(items) => {
                let texts =
                    items.iter().map(|item| Some(Self::from_toml(item.get_ref())?.text().ok()?.to_owned()));
                Self::List(texts.collect::<Option<_>>()?)
            }
        })
    }
}

/// Reads a file of settings whole, unless it is too large to be one.
pub fn read_bytes(path: &Path) -> Result<Vec<u8>, FileError> {
    let mut bytes = Vec::new();
    fs::File::open(path)
        .and_then(|file| file.take(SIZE_LIMIT.0 + 1).read_to_end(&mut bytes))
        .map_err(|cause| FileError::new(path, None, format!("cannot be read: {cause}")))?;
    if bytes.len() as u64 > SIZE_LIMIT.0 {
        return Err(FileError::new(path, None, format!("is larger than the limit of {SIZE_LIMIT}")));
    }
    Ok(bytes)
}

/// Reads a file of settings as text: UTF-8, or whatever its byte-order mark says.
pub fn read_text(path: &Path) -> Result<String, FileError> {
    decode(path, &read_bytes(path)?)
}

/// As [`read_text`], for the bytes of the file at `path`.
pub fn decode(path: &Path, bytes: &[u8]) -> Result<String, FileError> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    if malformed {
        let at = text.find(char::REPLACEMENT_CHARACTER).unwrap_or(0);
        return Err(Source::new(path, &text).error(at, "this is not UTF-8\nhint: save the file as UTF-8"));
    }
    Ok(text.into_owned())
}

/// Reads a file's keys, each table before its own.
pub fn read(path: &Path) -> Result<Vec<Entry>, FileError> {
    parse(path, &read_text(path)?)
}

/// As [`read`], for the text of the file at `path`.
pub fn parse(path: &Path, text: &str) -> Result<Vec<Entry>, FileError> {
    let source = Source::new(path, text);
    let table = DeTable::parse(text).map_err(|error| source.syntax_error(text, &error))?;
    let mut entries = Vec::new();
    source.flatten("", table.get_ref(), &mut entries)?;
    Ok(entries)
}

/// What the keys of a table start with. Each has a copy, so a small file could otherwise take any amount of memory.
pub fn prefix_of(table: &str) -> Result<String, String> {
    match table.len() {
        ..=TABLE_NAME_LIMIT => Ok(format!("{table}.")),
        _ => Err(format!("a table's name is longer than the limit of {TABLE_NAME_LIMIT} bytes")),
    }
}

/// The one of the `known` names that is most like this one, however unlike it may be.
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    let rated = known.into_iter().map(|known| (strsim::jaro_winkler(&name, &known.to_lowercase()), known));
    rated.min_by(|a, b| b.0.total_cmp(&a.0)).map(|(_, known)| known)
}

/// Says that a key is unknown, and which known one is near it. If none is, the hint is `otherwise`.
pub fn unknown_key<'a>(key: &str, known: impl IntoIterator<Item = &'a str>, otherwise: &str) -> String {
    unknown_key_under("", key, known, otherwise)
}

/// As [`unknown_key`], where `key` and the known ones all follow a `prefix` such as `role.web.`.
pub fn unknown_key_under<'a>(
    prefix: &str,
    key: &str,
    known: impl IntoIterator<Item = &'a str>,
    otherwise: &str,
) -> String {
    let prefix = prefix.escape_debug().to_string();
    let lowercase = key.to_lowercase();
    let (table, name) = table_and_name(&lowercase);
    // Names are compared alone, since a right name in the wrong table is as near as a key can be.
    let candidates = known.into_iter().filter(|&known| known != table).map(|known| {
        let (its_table, its_name) = table_and_name(known);
        (strsim::jaro_winkler(name, its_name), (its_table == table, its_table.is_empty()), known)
    });
    let near = candidates.filter(|&(likeness, ..)| likeness >= LEAST_LIKENESS);
    let hint = match near.max_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1))) {
        Some((.., nearest)) if !table.is_empty() && !nearest.contains('.') => {
            let place = match prefix.strip_suffix('.') {
                Some(table) => format!("right under [{table}]"),
                None => "above the first [table]".to_owned(),
            };
            format!("the nearest known key is `{nearest}`; move it {place}")
        }
        Some((.., nearest)) => format!("the nearest known key is `{nearest}`"),
        None => otherwise.to_owned(),
    };
    format!("unknown key `{prefix}{}`\nhint: {hint}", key.escape_debug())
}

fn table_and_name(key: &str) -> (&str, &str) {
    key.rsplit_once('.').unwrap_or(("", key))
}

/// What to do about the usual slips in a value, which the parser describes in its own terms. It is given their line, split
/// at the mistake.
fn fix_for(before: &str, after: &str) -> Option<&'static str> {
    let (key, start) = before.split_once('=')?;
    DeTable::parse(&format!("{key} = 0")).ok()?;
    let value = format!("{start}{after}").trim().to_owned();
    let is_number = |text: &str| text.parse::<u64>().is_ok();
    Some(match value.chars().next()? {
        '“' | '”' | '„' | '‘' | '’' => "use straight quotes",
        '"' if value.contains('\\') => "put text with a backslash in single quotes",
        _ if value.split_once(',').is_some_and(|(whole, part)| is_number(whole) && is_number(part)) => {
            "write a number with no comma, as in 0.5 or 1000"
        }
        first if first.is_alphanumeric() => "put the value in quotes",
        _ => return None,
    })
}

/// A file's text, for finding the line that an offset is on.
pub struct Source<'a> {
    path: &'a Path,
    newlines: Vec<usize>,
}

impl<'a> Source<'a> {
    /// That of the file at `path`.
    pub fn new(path: &'a Path, text: &str) -> Self {
        Self { path, newlines: text.match_indices('\n').map(|(at, _)| at).collect() }
    }

    fn line(&self, offset: usize) -> usize {
        1 + self.newlines.partition_point(|&newline| newline < offset)
    }

    /// A problem at so many bytes into the text.
    pub fn error(&self, offset: usize, problem: impl fmt::Display) -> FileError {
        FileError::new(self.path, Some(self.line(offset)), problem)
    }

    fn syntax_error(&self, text: &str, error: &toml::de::Error) -> FileError {
        let start = |error: &toml::de::Error| error.span().map_or(0, |span| span.start);
        // Byte for byte, so that the lines stay where they are.
        let plain = NON_BREAKING_SPACES
            .iter()
            .fold(text.to_owned(), |text, &space| text.replace(space, &" ".repeat(space.len_utf8())));
        let remains =
            DeTable::parse(&plain).is_err_and(|other| self.line(start(&other)) == self.line(start(error)));
        let (before, after) = text.split_at(text.floor_char_boundary(start(error)));
        let (before, after) =
            (before.rsplit('\n').next().unwrap_or_default(), after.lines().next().unwrap_or_default());
        let (cause, hint) = match remains {
            true => (error.message(), fix_for(before, after)),
            false => ("it has a non-breaking space", Some("type the line's spaces again")),
        };
        let hint = hint.map(|hint| format!("\nhint: {hint}")).unwrap_or_default();
        self.error(start(error), format!("this is not TOML: {cause}{hint}"))
    }

    fn flatten(&self, prefix: &str, table: &DeTable<'_>, entries: &mut Vec<Entry>) -> Result<(), FileError> {
        for (name, value) in table {
            let (key, at) = (format!("{prefix}{}", name.get_ref()), name.span().start);
            let plain = Value::from_toml(value.get_ref()).ok_or_else(|| {
                self.error(at, format!("`{}` may list only text and numbers", key.escape_debug()))
            })?;
            entries.push(Entry { key: key.clone(), value: plain, line: self.line(at) });
            if let DeValue::Table(nested) = value.get_ref() {
                self.flatten(&prefix_of(&key).map_err(|problem| self.error(at, problem))?, nested, entries)?;
            }
        }
        Ok(())
    }
}
