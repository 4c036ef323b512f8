//! Job files, and their keys. `heddle run` sets the same keys from its flags.

use std::{
    fmt::Display,
    path::{Path, PathBuf},
    str::FromStr,
};

use heddle_protocol::{
    settings::{self, FileError, Value},
    units::parse_duration,
};

use crate::{Cache, Command, Error, Job, Kind, Port, PreparedJob, Source};

/// Sets one key of a job. Relative paths are relative to the folder.
type Setter = fn(&mut Job, &Value, &Path) -> Result<(), String>;

const KEYS: &[(&str, Setter)] = &[
    ("name", |job, value, _| set(&mut job.name, Some(value.text()?.trim().to_owned()))),
    ("kind", |job, value, _| set(&mut job.kind, kind(value)?)),
    ("command", |job, value, _| set(&mut job.command, command(value)?)),
    ("tasks", |job, value, _| set(&mut job.tasks, Some(count(value)?))),
    ("each_line", |job, value, folder| set(&mut job.each_line, Some(folder.join(value.text()?)))),
    ("parallel", |job, value, _| set(&mut job.parallel, Some(count(value)?))),
    ("cpus", |job, value, _| set(&mut job.cpus, quantity(value, str::parse)?)),
    ("memory", |job, value, _| set(&mut job.memory, Some(quantity(value, str::parse)?))),
    ("gpus", |job, value, _| set(&mut job.gpus, plain(value, "a whole number")?)),
    ("package", |job, value, folder| set(&mut job.package, Some(source(value.text()?, folder)?))),
    ("files", |job, value, folder| {
        set(&mut job.files, value.list()?.iter().map(|file| source(file, folder)).collect::<Result<_, _>>()?)
    }),
    ("cache", |job, value, _| set(&mut job.cache, cache(value)?)),
    ("workdir", |job, value, folder| set(&mut job.workdir, Some(workdir(value.text()?, folder)?))),
    ("env", table),
    ("secrets", |job, value, _| set(&mut job.secrets, value.list()?.to_vec())),
    ("secret_env", table),
    ("ports", table),
    ("time_limit", |job, value, _| set(&mut job.time_limit, Some(quantity(value, parse_duration)?))),
    ("stop_grace", |job, value, _| set(&mut job.stop_grace, quantity(value, parse_duration)?)),
    ("retry", table),
    ("retry.count", |job, value, _| {
        set(&mut job.retry.count, Some(plain(value, "a whole number, or -1 for ever")?))
    }),
    ("retry.window", |job, value, _| set(&mut job.retry.window, quantity(value, parse_duration)?)),
    ("retry.backoff", |job, value, _| set(&mut job.retry.backoff, quantity(value, parse_duration)?)),
    ("retry.max_backoff", |job, value, _| set(&mut job.retry.max_backoff, quantity(value, parse_duration)?)),
    ("retry.fail_job", |job, value, _| set(&mut job.retry.fail_job, Some(plain(value, "true or false")?))),
    ("master", table),
    ("master.cpus", |job, value, _| set(&mut job.master.cpus, quantity(value, str::parse)?)),
    ("master.memory", |job, value, _| set(&mut job.master.memory, quantity(value, str::parse)?)),
    ("master.attempts", |job, value, _| set(&mut job.master.attempts, count(value)?)),
];

/// Keys whose features this version lacks. Ignoring one would run a job other than the one described.
const UNSUPPORTED: &[&str] = &[
    "queue",
    "priority",
    "labels",
    "nodes",
    "max_per_node",
    "stateful",
    "standbys",
    "affinity_wait",
    "max_unavailable",
    "gang",
    "opportunistic",
    "after",
    "schedule",
    "keep_nodes",
    "health",
    "role",
    "retry.last_delay",
    "master.command",
    "master.labels",
];

impl Job {
    /// Reads a TOML job file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        Ok(JobFile::read(path.as_ref()).map_err(Error::bad_job_file)?.job)
    }

    /// Sets a key as a job file would. The error is a whole sentence.
    pub(crate) fn set(&mut self, key: &str, value: &Value, folder: &Path) -> Result<(), String> {
        let unsupported =
            |name: &&str| key.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
        let result = if let Some(name) = key.strip_prefix("env.") {
            value.text().map(|text| _ = self.env.insert(name.into(), text.into())).map_err(String::from)
        } else if let Some(name) = key.strip_prefix("secret_env.") {
            value
                .text()
                .map(|text| _ = self.secret_env.insert(name.into(), text.into()))
                .map_err(String::from)
        } else if let Some(name) = key.strip_prefix("ports.") {
            port(value).map(|port| _ = self.ports.insert(name.into(), port))
        } else if let Some((_, setter)) = KEYS.iter().find(|(name, _)| *name == key) {
            setter(self, value, folder)
        } else if UNSUPPORTED.iter().any(unsupported) {
            Err("is not supported by this version of Heddle\nhint: remove it".into())
        } else {
            return Err(settings::unknown_key(
                key,
                KEYS.iter().map(|&(name, _)| name),
                "docs/job-file.md lists the keys",
            ));
        };
        result.map_err(|problem| format!("`{}` {problem}", key.escape_debug()))
    }
}

impl PreparedJob {
    /// Reads a TOML job file and prepares its job. Every error names the file and the line.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let file = JobFile::read(path).map_err(Error::bad_job_file)?;
        Self::try_from_job(&file.job).map_err(|invalid| {
            let line = file.lines.iter().find(|(key, _)| *key == invalid.key).map(|&(_, line)| line);
            Error::bad_job_file(FileError::new(path, line, invalid))
        })
    }
}

struct JobFile {
    job: Job,
    lines: Vec<(String, usize)>,
}

impl JobFile {
    fn read(path: &Path) -> Result<Self, FileError> {
        if path.extension().is_some_and(|extension| extension == "properties") {
            let problem =
                "Samza job files are not supported by this version of Heddle\nhint: write the job as TOML";
            return Err(FileError::new(path, None, problem));
        }
        let (mut job, mut lines) = (Job::shell(""), Vec::new());
        for entry in settings::read(path)? {
            let folder = path.parent().unwrap_or(Path::new(""));
            job.set(&entry.key, &entry.value, folder)
                .map_err(|problem| FileError::new(path, Some(entry.line), problem))?;
            lines.push((entry.key, entry.line));
        }
        for (required, example) in [("name", "\"my-job\""), ("command", "[\"echo\", \"hello\"]")] {
            if !lines.iter().any(|(key, _)| key == required) {
                let problem =
                    format!("`{required}` is required\nhint: add a line such as: {required} = {example}");
                return Err(FileError::new(path, None, problem));
            }
        }
        Ok(Self { job, lines })
    }
}

fn set<T>(field: &mut T, value: T) -> Result<(), String> {
    *field = value;
    Ok(())
}

fn table(_: &mut Job, value: &Value, _: &Path) -> Result<(), String> {
    if *value == Value::Table { Ok(()) } else { Err("must be a table of keys and values".into()) }
}

fn kind(value: &Value) -> Result<Kind, String> {
    match &*value.text()?.trim().to_ascii_lowercase() {
        "batch" => Ok(Kind::Batch),
        "service" => Ok(Kind::Service),
        "system" => Err("\"system\" is not supported by this version of Heddle".into()),
        other => Err(format!("must be \"batch\" or \"service\", not `{}`", other.escape_debug())),
    }
}

fn source(text: &str, folder: &Path) -> Result<Source, String> {
    // It would otherwise mean the whole of the job file's folder.
    if text.is_empty() { Err("has an empty path".into()) } else { Ok(Source::parse(text, folder)) }
}

fn workdir(text: &str, folder: &Path) -> Result<PathBuf, String> {
    // Whose home it means is not ours to say: tasks run on other machines, and as other accounts.
    if text.starts_with('~') {
        return Err(
            "starts with `~`, which is not expanded\nhint: write the whole path, as the nodes see it".into(),
        );
    }
    Ok(folder.join(text))
}

fn cache(value: &Value) -> Result<Cache, String> {
    match &*value.text()?.trim().to_ascii_lowercase() {
        "user" => Ok(Cache::User),
        "job" => Ok(Cache::Job),
        "public" => Ok(Cache::Public),
        other => Err(format!("must be \"user\", \"job\" or \"public\", not `{}`", other.escape_debug())),
    }
}

fn port(value: &Value) -> Result<Port, String> {
    if value.text()?.trim().eq_ignore_ascii_case("auto") {
        return Ok(Port::Auto);
    }
    plain(value, "\"auto\", or from 1 to 65535").map(Port::Fixed)
}

fn command(value: &Value) -> Result<Command, String> {
    Ok(match value {
        // A file saved on Windows would otherwise end each line of a script with a stray CR.
        Value::Text(script) => Command::Shell(script.replace("\r\n", "\n").into()),
        list => Command::Argv(list.list()?.iter().map(Into::into).collect()),
    })
}

fn count(value: &Value) -> Result<u32, String> {
    plain(value, &format!("a whole number from 1 to {}", heddle_protocol::spec::TASK_LIMIT))
}

fn plain<T: FromStr>(value: &Value, expected: &str) -> Result<T, String> {
    let text = value.text()?.trim();
    text.to_ascii_lowercase()
        .parse()
        .map_err(|_| format!("must be {expected}, not `{}`", text.escape_debug()))
}

fn quantity<T, E: Display>(value: &Value, parse: fn(&str) -> Result<T, E>) -> Result<T, String> {
    parse(value.text()?).map_err(|problem| format!("is wrong: {problem}"))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn load(text: impl AsRef<[u8]>) -> Result<PreparedJob, String> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("job.toml");
        fs::write(&path, text).unwrap();
        PreparedJob::load(&path).map_err(|error| error.to_string().replace(&*path.to_string_lossy(), "FILE"))
    }

    #[test]
    fn a_mistake_is_reported_with_its_line_and_its_fix() {
        for (line, expected) in [
            ("memroy = \"1G\"", "FILE:3: unknown key `memroy`\nhint: the nearest known key is `memory`"),
            (
                "[retry]\ntasks = 2",
                "FILE:4: unknown key `retry.tasks`\nhint: the nearest known key is `tasks`; move it above",
            ),
            ("count = 2", "the nearest known key is `retry.count`"),
            ("[retry]\ncpus = 2", "the nearest known key is `cpus`; move it above"),
            ("[master]\ncpu = 2", "the nearest known key is `master.cpus`"),
            ("retries = 2", "the nearest known key is `retry`"),
            ("timeout = '1h'", "the nearest known key is `time_limit`"),
            ("replicas = 2", "unknown key `replicas`\nhint: docs/job-file.md lists the keys"),
            ("image = 'debian'", "unknown key `image`\nhint: docs/job-file.md"),
            ("args = ['a']", "unknown key `args`\nhint: docs/job-file.md"),
            ("standby = 1", "unknown key `standby`\nhint: docs/job-file.md"),
            ("[retry]\nretries = 2", "unknown key `retry.retries`\nhint: docs/job-file.md"),
            ("tasks\u{a0}= 2", "FILE:3: this is not TOML: it has a non-breaking space"),
            ("tasks =\u{a0}2", "FILE:3: this is not TOML: it has a non-breaking space"),
            ("env.A = 'a\u{a0}b", "FILE:3: this is not TOML: invalid literal string"),
            ("workdir = '~/x'", "FILE:3: `workdir` starts with `~`, which is not expanded"),
            ("memory = 512", "FILE:3: `memory` is wrong: `512` needs a unit"),
            ("tasks = 0", "FILE:3: `tasks` must be from 1 to 10000000"),
            ("tasks = 4294967296", "FILE:3: `tasks` must be a whole number from 1 to 10000000"),
            ("tasks = [1]", "FILE:3: `tasks` takes one value, not a list"),
            ("cpus = 0", "FILE:3: `cpus` must be more than 0"),
            ("gpus = 0.5", "FILE:3: `gpus` must be a whole number, not `0.5`"),
            ("time_limit = '0s'", "FILE:3: `time_limit` must be at least 1ms"),
            ("ports = ['http']", "FILE:3: `ports` must be a table"),
            ("ports = { http = 0 }", "FILE:3: `ports.http` must be \"auto\", or from 1 to 65535"),
            ("ports = { http = 65536 }", "FILE:3: `ports.http` must be \"auto\", or from 1 to 65535"),
            ("[ports]\na = 80\nb = 80", "FILE:5: `ports.b` has the same number as another"),
            ("secrets = ['../key']", "FILE:3: `secrets` takes a secret's name"),
            ("env.A = 'a'\nsecret_env.A = 'key'", "FILE:4: `secret_env.A` is also in `env`"),
            ("parallel = 0", "FILE:3: `parallel` must be at least 1"),
            ("kind = \"service\"\nparallel = 2", "FILE:4: `parallel` is only for batch jobs"),
            ("kind = \"daemon\"", "FILE:3: `kind` must be \"batch\" or \"service\""),
            ("retry.count = -2", "FILE:3: `retry.count` must be 0 or more, or -1"),
            ("env = { A = \"a\\u0000b\" }", "FILE:3: `env.A` holds a NUL byte"),
            ("env = { HEDDLE_TASK = \"1\" }", "FILE:3: `env.HEDDLE_TASK` is set by Heddle"),
            ("files = [\"absent\"]", "FILE:3: `files` names"),
            ("files = ['http://h/']", "`files` names http://h/, which does not end in a name"),
            ("files = ['http://h/a', 's3://b/a']", "`files` has two files named `a`"),
            ("package = ''", "FILE:3: `package` has an empty path"),
            ("package = 'job.toml'", "which is not a folder, or a tar, tar.gz, zip or jar archive"),
            ("package = 'ftp://h/a'", "FILE:3: `package` has a URL of the kind `ftp`"),
            ("package = 's3://bucket'", "FILE:3: `package` has an S3 URL that names no object"),
            ("package = 'http://h/a#md5=0'", "FILE:3: `package` has a URL with no checksum after"),
            ("package = 'http://u:pw@h/a?k#sha256=0'", "names http://h/a, whose checksum is not 64 hex"),
            ("package = 'http://h/a'\ncache = 'public'", "which cannot be public without a checksum"),
            ("package = 'http://h/a'\nworkdir = '.'", "FILE:4: `workdir` cannot be combined with `package`"),
            ("cache = 'all'", "FILE:3: `cache` must be \"user\", \"job\" or \"public\""),
            ("each_line = \"absent\"", "FILE:3: `each_line` names"),
            ("tasks = 2\neach_line = \"job.toml\"", "`tasks` cannot be combined with `each_line`"),
            ("tasks = ", "FILE:3: this is not TOML"),
        ] {
            let error = load(format!("name = \"a\"\ncommand = \"true\"\n{line}\n")).unwrap_err();
            assert!(error.contains(expected), "{line}: {error}");
        }
        assert!(load("name = \"a\"").unwrap_err().contains("`command` is required"));
        assert!(
            load("name = \"a\"\ncommand = [\"a\", \"${HEDDLE_TSAK}\"]")
                .unwrap_err()
                .contains("FILE:2: `command` uses ${HEDDLE_TSAK}")
        );
        assert!(
            load(b"name = \"a\"\ncommand = \"caf\xe9\"").unwrap_err().contains("FILE:2: this is not UTF-8")
        );
        assert!(load(vec![b'#'; 5 << 20]).unwrap_err().contains("larger than the limit of 1MiB"));
    }

    #[test]
    fn a_key_whose_feature_is_missing_is_refused() {
        for key in UNSUPPORTED {
            let error = load(format!("name = \"a\"\ncommand = \"true\"\n{key} = 1\n")).unwrap_err();
            assert!(error.contains(&format!("FILE:3: `{key}` is not supported")), "{error}");
        }
    }

    #[test]
    fn files_as_people_save_them_mean_the_same() {
        let clean =
            "name = \"café\"\ncommand = \"\"\"\necho a\necho b\"\"\"\ncpus = 2\nmemory = \"512MiB\"\n";
        let utf16: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let loose = clean.replace("= 2", "=\t\"2\"  ").replace("512MiB", " 512 mb");
        for variant in
            [format!("\u{feff}{clean}").into(), clean.replace('\n', "\r\n").into(), utf16, loose.into()]
        {
            assert_eq!(load(&variant).unwrap().spec, load(clean).unwrap().spec, "{}", variant.escape_ascii());
        }
    }
}
