//! A daemon's own log, on standard error: one line for each event, as text or as JSON.

use std::{
    backtrace::{Backtrace, BacktraceStatus},
    ffi::OsString,
    fmt::{self, Write as _},
    io::{self, Write as _},
    panic,
    sync::OnceLock,
};

use clap::{Arg, ArgMatches, ValueEnum, value_parser};
use tracing::{field::Field, level_filters::LevelFilter};
use tracing_subscriber::{
    field::MakeExt,
    filter::Targets,
    fmt::format::{Writer, debug_fn},
    layer::SubscriberExt,
    util::SubscriberInitExt,
};

const FORMAT_FLAG: &str = "--log-format=";
const LEVEL_FLAG: &str = "--log-level=";

static STARTED: OnceLock<Logging> = OnceLock::new();

/// How a process logs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Logging {
    format: Format,
    level: Level,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
enum Level {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
}

impl Logging {
    /// As this process was started.
    pub fn current() -> Self {
        STARTED.get().copied().unwrap_or_default()
    }

    /// The arguments that make a keeper or a master log like this. There are none for the defaults.
    pub fn flags(self) -> Vec<String> {
        fn flag<T: ValueEnum + Default + PartialEq>(prefix: &str, value: T) -> Option<String> {
            let name = value.to_possible_value().filter(|_| value != T::default())?;
            Some(format!("{prefix}{}", name.get_name()))
        }
        [flag(FORMAT_FLAG, self.format), flag(LEVEL_FLAG, self.level)].into_iter().flatten().collect()
    }

    /// Takes those out of `arguments`, for a process that has no time for a whole parser.
    pub fn take_from(arguments: &mut Vec<OsString>) -> Self {
        fn take<T: ValueEnum + Default>(prefix: &str, arguments: &mut Vec<OsString>) -> T {
            let parse =
                |argument: &OsString| T::from_str(argument.to_str()?.strip_prefix(prefix)?, false).ok();
            let taken = arguments.extract_if(.., |argument| parse(argument).is_some()).last();
            taken.as_ref().and_then(parse).unwrap_or_default()
        }
        Self { format: take(FORMAT_FLAG, arguments), level: take(LEVEL_FLAG, arguments) }
    }

    /// A master's log is its user's to read, so an operator's quieter level does not empty it.
    pub fn for_master(self) -> Self {
        Self { level: self.level.max(Level::Info), ..self }
    }

    /// Starts the log, once. It starts no thread.
    pub fn start(self) {
        if STARTED.set(self).is_err() {
            return;
        }
        let level = match self.level {
            Level::Error => LevelFilter::ERROR,
            Level::Warn => LevelFilter::WARN,
            Level::Info => LevelFilter::INFO,
            Level::Debug => LevelFilter::DEBUG,
        };
        // The libraries' own debugging is endless, and shows what is sent.
        let filter = Targets::new().with_default(level.min(LevelFilter::INFO)).with_target("heddle", level);
        let log = tracing_subscriber::fmt().with_max_level(level).with_writer(io::stderr);
        let log = log.log_internal_errors(false).with_target(false);
        match self.format {
            Format::Text => log.fmt_fields(debug_fn(write_field).delimited(" ")).finish().with(filter).init(),
            Format::Json => log.json().flatten_event(true).finish().with(filter).init(),
        }
        panic::set_hook(Box::new(|panic| {
            let backtrace = Some(Backtrace::capture()).filter(|it| it.status() == BacktraceStatus::Captured);
            tracing::error!(backtrace = backtrace.map(tracing::field::display), "{panic}");
        }));
    }

    /// Says why the process is about to end.
    pub(crate) fn last_words(self, error: &str) {
        match self.format {
            // Not `eprintln`, which panics if the log's disk is full.
            Format::Text => drop(writeln!(io::stderr(), "error: {error}")),
            Format::Json => {
                self.start();
                tracing::error!("{error}");
            }
        }
    }

    pub(crate) fn is_json(self) -> bool {
        self.format == Format::Json
    }

    pub(crate) fn grammar() -> [Arg; 2] {
        let format = Arg::new("log_format").long("log-format").value_name("FORMAT").default_value("text");
        let level = Arg::new("log_level").long("log-level").value_name("LEVEL").default_value("info");
        [
            format.value_parser(value_parser!(Format)).help("How the daemon's own log is written"),
            level
                .value_parser(value_parser!(Level))
                .help("How much it says. `debug` follows every container"),
        ]
    }

    /// From as much of a command line as could be parsed.
    pub(crate) fn given(matches: &ArgMatches) -> Self {
        Self {
            format: matches.try_get_one("log_format").ok().flatten().copied().unwrap_or_default(),
            level: matches.try_get_one("log_level").ok().flatten().copied().unwrap_or_default(),
        }
    }
}

fn write_field(line: &mut Writer<'_>, field: &Field, value: &dyn fmt::Debug) -> fmt::Result {
    match field.name() {
        "message" => write!(OneLine(line), "{value:?}"),
        name => write!(OneLine(line), "{name}={value:?}"),
    }
}

/// Escapes whatever could end a line or steer a terminal, since much of what is logged quotes users.
struct OneLine<W>(W);

impl<W: fmt::Write> fmt::Write for OneLine<W> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.chars().try_for_each(|c| match c.is_control() || matches!(c, '\u{2028}' | '\u{2029}') {
            true => write!(self.0, "{}", c.escape_default()),
            false => self.0.write_char(c),
        })
    }
}

#[cfg(test)]
mod tests {
    use std::{env, process::Command};

    use super::*;

    #[test]
    fn flags_are_read_as_they_were_written() {
        let unusual = Logging { format: Format::Json, level: Level::Debug };
        for (logging, count) in [(Logging::default(), 0), (unusual, 2)] {
            assert_eq!(logging.flags().len(), count);
            let mut arguments = Vec::from_iter(logging.flags().into_iter().map(OsString::from));
            arguments.insert(0, "/data".into());
            assert_eq!((Logging::take_from(&mut arguments), arguments), (logging, vec!["/data".into()]));
        }
    }

    /// A process has only one log, so this runs itself again for each format.
    #[test]
    fn a_panic_is_one_line_of_the_log() {
        if let Some(flag) = env::var_os("PANIC_WITH") {
            Logging::take_from(&mut vec![flag]).start();
            panic!("one\ntwo");
        }
        for (flag, words) in
            [("--log-format=text", " ERROR panicked"), ("--log-format=json", r#""message":"panicked"#)]
        {
            let mut again = Command::new(env::current_exe().unwrap());
            again.args(["a_panic_is_one_line", "--nocapture"]).env_clear().env("PANIC_WITH", flag);
            let log = String::from_utf8(again.output().unwrap().stderr).unwrap();
            assert!(log.lines().count() == 1 && log.contains(words) && log.contains(r"one\ntwo"), "{log}");
        }
    }
}
