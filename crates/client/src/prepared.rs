//! Turns a job into what the cluster takes: a spec with every default filled in, and packages.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs::File,
    io::{self, Read},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    time::Duration,
};

use heddle_protocol::{
    Resources,
    packages::Hasher,
    spec::{self, Invalid},
    units::Size,
    wire::{self, JobKind, JobSpec, Launch, MasterSpec, Variable},
};
use prost::bytes::Bytes;

use crate::{Command, Error, Job, Kind, Port, resources};

const DEFAULT_MEMORY: Size = Size::mib(256);

/// A job that has been checked, and whose files have been read. It needs no cluster.
#[derive(Clone, Debug)]
pub struct PreparedJob {
    pub(crate) spec: JobSpec,
    /// By digest.
    pub(crate) packages: BTreeMap<String, Package>,
}

#[derive(Clone, Debug)]
pub(crate) enum Package {
    File {
        path: PathBuf,
        size: u64,
    },
    /// Packed again as it is sent.
    Folder {
        path: PathBuf,
        size: u64,
    },
    Inputs(Bytes),
}

impl Package {
    pub fn size(&self) -> u64 {
        match self {
            Self::File { size, .. } | Self::Folder { size, .. } => *size,
            Self::Inputs(lines) => lines.len() as u64,
        }
    }
}

impl PreparedJob {
    /// Checks a job, and takes the checksums of its files. It blocks while it reads them.
    pub fn new(job: &Job) -> Result<Self, Error> {
        Ok(Self::try_from_job(job)?)
    }

    pub(crate) fn try_from_job(job: &Job) -> Result<Self, Invalid> {
        check_settings(job)?;
        let (mut packages, service) = (BTreeMap::new(), job.kind == Kind::Service);
        let (mut tasks, mut inputs) = (job.tasks.unwrap_or(1), String::new());
        if let Some(path) = &job.each_line {
            let lines;
            (lines, tasks) = read_lines(path)?;
            inputs = Hasher::digest_of(&lines[..]).map_err(|cause| unreadable("each_line", path, &cause))?;
            packages.insert(inputs.clone(), Package::Inputs(lines.into()));
        }
        let resources = resources::of(job, &mut packages)?;
        let workdir = job
            .workdir
            .as_ref()
            .map(|path| std::path::absolute(path).map_err(|cause| unreadable("workdir", path, &cause)));
        let (argv, script) = match &job.command {
            Command::Argv(argv) => (argv.iter().map(bytes).collect(), Vec::new()),
            Command::Shell(script) => (Vec::new(), bytes(script)),
        };
        let spec = JobSpec {
            name: job.name.clone().unwrap_or_default(),
            kind: if service { JobKind::Service } else { JobKind::Batch }.into(),
            launch: Some(Launch {
                argv,
                script,
                env: job
                    .env
                    .iter()
                    .map(|(name, value)| Variable { name: bytes(name), value: bytes(value) })
                    .collect(),
                workdir: workdir.transpose()?.map(bytes).unwrap_or_default(),
                resources,
                stop_grace_ms: millis(job.stop_grace),
                limit_memory: job.memory.is_some(),
                time_limit_ms: job.time_limit.map_or(0, millis),
                ports: job.ports.iter().map(|(name, &port)| (name.clone(), port_number(port))).collect(),
                secrets: job.secrets.clone(),
                secret_env: job.secret_env.clone().into_iter().collect(),
                interactive: job.interactive,
                relaunch: None,
            }),
            size: Some(Resources {
                gpus: job.gpus.into(),
                ..Resources::new(job.cpus, job.memory.unwrap_or(DEFAULT_MEMORY))
            }),
            tasks,
            inputs,
            parallel: job.parallel.unwrap_or(0),
            retry: Some(wire::Retry {
                count: job.retry.count.unwrap_or(if service { -1 } else { 0 }),
                window_ms: millis(job.retry.window),
                backoff_ms: millis(job.retry.backoff),
                max_backoff_ms: millis(job.retry.max_backoff),
                fail_job: job.retry.fail_job.unwrap_or(service),
            }),
            master: Some(MasterSpec {
                size: Some(Resources::new(job.master.cpus, job.master.memory)),
                attempts: job.master.attempts,
            }),
            skip: Vec::new(),
        };
        spec.validate()?;
        Ok(Self { spec, packages })
    }
}

/// The rules that cannot be seen once defaults are filled in.
fn check_settings(job: &Job) -> Result<(), Invalid> {
    if let Some(name) = job.secret_env.keys().find(|name| job.env.contains_key(OsStr::new(name))) {
        return Err(Invalid::new(&format!("secret_env.{}", name.escape_debug()), "is also in `env`"));
    }
    let broken = [
        (job.name.as_ref().is_some_and(String::is_empty), "name", "must not be empty"),
        (
            job.tasks.is_some() && job.each_line.is_some(),
            "tasks",
            "cannot be combined with `each_line`, which makes a task for each line",
        ),
        (job.time_limit.map(millis) == Some(0), "time_limit", "must be at least 1ms"),
        (job.parallel == Some(0), "parallel", "must be at least 1"),
        (job.retry.count.is_some_and(|count| count < -1), "retry.count", "must be 0 or more, or -1 for ever"),
    ];
    broken
        .into_iter()
        .find(|(broken, ..)| *broken)
        .map_or(Ok(()), |(_, key, problem)| Err(Invalid::new(key, problem)))
}

/// The lines that are not blank, each without the spaces around it and ending in a newline; and their count.
fn read_lines(path: &Path) -> Result<(Vec<u8>, u32), Invalid> {
    let invalid = |problem: String| Invalid::new("each_line", format!("names {}, {problem}", path.display()));
    let mut raw = Vec::new();
    File::open(path)
        .and_then(|file| file.take(spec::INPUTS_LIMIT.0 + 1).read_to_end(&mut raw))
        .map_err(|cause| unreadable("each_line", path, &cause))?;
    if raw.len() as u64 > spec::INPUTS_LIMIT.0 {
        return Err(invalid(format!("which is larger than the limit of {}", spec::INPUTS_LIMIT)));
    }
    // With no byte-order mark the bytes pass as they are: file names need not be UTF-8.
    if let Some((encoding, _)) = encoding_rs::Encoding::for_bom(&raw) {
        raw = encoding.decode(&raw).0.into_owned().into_bytes();
    }
    let (mut lines, mut count) = (Vec::with_capacity(raw.len() + 1), 0);
    for (number, line) in (1..).zip(raw.split(|&byte| byte == b'\n')) {
        for line in line.split(|&byte| byte == b'\r').filter(|line| !line.trim_ascii().is_empty()) {
            // Tabs stay, since they may mark empty columns.
            let start = line.iter().take_while(|&&byte| byte == b' ').count();
            let line = &line[start..line.len() - line.iter().rev().take_while(|&&byte| byte == b' ').count()];
            spec::check_string("", line)
                .map_err(|bad| invalid(format!("whose line {number} {}", bad.problem)))?;
            lines.extend_from_slice(line);
            lines.push(b'\n');
            count += 1;
        }
    }
    match count {
        0 => Err(invalid("which has no lines".into())),
        1..=spec::TASK_LIMIT => Ok((lines, count)),
        _ => Err(invalid(format!("which has more lines than the limit of {}", spec::TASK_LIMIT))),
    }
}

fn unreadable(key: &str, path: &Path, cause: &io::Error) -> Invalid {
    Invalid::new(key, format!("names {}, which cannot be read: {cause}", path.display()))
}

fn bytes(text: impl AsRef<OsStr>) -> Vec<u8> {
    text.as_ref().as_bytes().to_vec()
}

fn port_number(port: Port) -> u32 {
    match port {
        Port::Auto => 0,
        Port::Fixed(number) => number.get().into(),
    }
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines_of(content: &[u8]) -> Result<(Vec<u8>, u32), Invalid> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, content).unwrap();
        read_lines(file.path())
    }

    #[test]
    fn input_lists_as_people_save_them_mean_the_same() {
        let utf16: Vec<u8> = "\u{feff}a b\r\né\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        let texts = ["a b\né", "a b\r\né\r\n", "a b\ré\r", "\u{feff}a b\né\n", "\n a b  \n\t\n\né\n\n"];
        for content in texts.map(str::as_bytes).into_iter().chain([&*utf16]) {
            assert_eq!(lines_of(content).unwrap(), ("a b\né\n".into(), 2), "{}", content.escape_ascii());
        }
    }

    #[test]
    fn other_bytes_pass_or_are_refused_by_line() {
        assert_eq!(lines_of(b"\xff\t\n").unwrap().0, b"\xff\t\n");
        assert!(lines_of(b"a\n\nb\0c\n").unwrap_err().problem.contains("line 3 holds a NUL byte"));
        assert!(lines_of(b"\n \n").unwrap_err().problem.contains("has no lines"));
    }
}
