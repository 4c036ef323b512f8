//! Makes every flag of a daemon also a `HEDDLE_…` variable and a key of its `--config` file.
//!
//! A flag wins over a variable, and a variable over the file. All three go through the same parsers.

use std::{
    error::Error,
    ffi::OsString,
    path::{Path, PathBuf},
    process,
};

use clap::{Arg, ArgAction, Command, Parser, ValueHint, value_parser};
use heddle_protocol::settings::{self, Entry, FileError, Value};

use crate::Logging;

const BAD_USAGE: i32 = 2;

/// Reads a daemon's options and starts its log, or exits saying what is wrong with them.
pub fn options<T: Parser>(config_variable: &'static str) -> T {
    let mut command = command::<T>(config_variable);
    let look = |command: &Command| command.clone().ignore_errors(true).try_get_matches().unwrap_or_default();
    let first_look = look(&command);
    if let Ok(Some(file)) = first_look.try_get_one::<PathBuf>("config") {
        command = with_defaults(command, file).unwrap_or_else(|error| {
            Logging::given(&first_look).last_words(&error.to_string());
            process::exit(BAD_USAGE)
        });
    }
    let parsed = command.clone().try_get_matches().and_then(|matches| {
        Logging::given(&matches).start();
        T::from_arg_matches(&matches)
    });
    parsed.unwrap_or_else(|error| match Logging::given(&look(&command)) {
        logging if logging.is_json() && error.use_stderr() => {
            logging.last_words(error.to_string().trim_start_matches("error: ").trim_end());
            process::exit(BAD_USAGE)
        }
        _ => error.exit(),
    })
}

/// A daemon's grammar, with its variables and `--config`.
pub fn command<T: Parser>(config_variable: &'static str) -> Command {
    let config = Arg::new("config")
        .long("config")
        .value_name("FILE")
        .env(config_variable)
        .value_parser(value_parser!(PathBuf))
        .help("A TOML file with any of these options, such as: data_dir = \"/var/lib/heddle\"");
    T::command()
        .args(Logging::grammar())
        .mut_args(|flag| {
            let variable = format!("HEDDLE_{}", flag.get_id().as_str().to_uppercase());
            flag.env(variable)
        })
        .arg(config)
}

fn with_defaults(mut command: Command, file: &Path) -> Result<Command, FileError> {
    for entry in fold_pairs(&command, settings::read(file)?, file)? {
        let key = entry.key.replace('-', "_");
        let values = checked_values(&command, &key, &entry, file)
            .map_err(|problem| FileError::new(file, Some(entry.line), problem))?;
        command = command.mut_arg(key, |flag| flag.required(false).default_values(values));
    }
    Ok(command)
}

/// Turns `[label]`, followed by `disk = "ssd"`, into `label = ["disk=ssd"]`.
fn fold_pairs(command: &Command, entries: Vec<Entry>, file: &Path) -> Result<Vec<Entry>, FileError> {
    // Those are the flags whose values have a name like KEY=VALUE.
    let takes_pairs = |key: &str| {
        let flag = command.get_arguments().find(|flag| flag.get_id() == key);
        flag.and_then(Arg::get_value_names).is_some_and(|names| names.iter().any(|name| name.contains('=')))
    };
    let (mut folded, mut entries) = (Vec::new(), entries.into_iter().peekable());
    while let Some(mut entry) = entries.next() {
        if entry.value == Value::Table && takes_pairs(&entry.key) {
            let (prefix, mut pairs) = (format!("{}.", entry.key), Vec::new());
            while let Some(Entry { key, value, line }) =
                entries.next_if(|inner| inner.key.starts_with(&prefix))
            {
                let bad =
                    |problem| FileError::new(file, Some(line), format!("`{}` {problem}", key.escape_debug()));
                pairs.push(format!("{}={}", &key[prefix.len()..], value.text().map_err(bad)?));
            }
            entry.value = Value::List(pairs);
        }
        folded.push(entry);
    }
    Ok(folded)
}

fn checked_values(command: &Command, key: &str, entry: &Entry, file: &Path) -> Result<Vec<OsString>, String> {
    let flags = || command.get_arguments().filter(|flag| flag.get_id() != "config");
    let flag = flags().find(|flag| flag.get_id() == key);
    let flag = flag.ok_or_else(|| {
        settings::unknown_key(
            &entry.key,
            flags().map(|flag| flag.get_id().as_str()),
            "--help lists the options",
        )
    })?;
    let texts = match flag.get_action() {
        ArgAction::Append => entry.value.list(),
        _ => entry.value.text().and(entry.value.list()),
    };
    let values = texts.map_err(|problem| format!("`{key}` {problem}"))?.iter().map(|text| {
        let value = match flag.get_value_hint() {
            ValueHint::AnyPath if !text.contains("://") => {
                file.parent().unwrap_or(file).join(text).into_os_string()
            }
            _ => text.trim().into(),
        };
        // Parsed alone first, so that a bad value is reported with its line.
        let alone = Command::new("").arg(Arg::new("value").value_parser(flag.get_value_parser().clone()));
        match alone.try_get_matches_from(["".as_ref(), "--".as_ref(), &*value]) {
            Ok(_) => Ok(value),
            Err(_) if value.is_empty() => {
                Err(format!("`{key}` is empty\nhint: give it a value, or remove the line"))
            }
            Err(error) => Err(match error.source() {
                Some(cause) => format!("`{key}` is wrong: {cause}"),
                None => format!("`{key}` cannot be `{}`\nhint: --help lists its values", text.escape_debug()),
            }),
        }
    });
    values.collect()
}
