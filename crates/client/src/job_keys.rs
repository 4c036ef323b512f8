//! The keys of a job file. `heddle run` sets the same keys from its flags.

use std::{
    fmt::Display,
    path::{Component, Path, PathBuf},
};

use heddle_protocol::{
    TaskId,
    settings::{self, Entry, Value},
};

use crate::{
    Cache, Command, Health, HealthCheck, Job, Kind, Port, Source, Timeout,
    values::{self, duration, plain, quantity, set, word, words},
};

/// Sets one key of a job. Relative paths are relative to the folder.
type Setter = fn(&mut Job, &Value, &Path) -> Result<(), String>;

const KEYS: &[(&str, Setter)] = &[
    ("name", |job, value, _| set(&mut job.name, Some(word(value)?))),
    ("kind", |job, value, _| set(&mut job.kind, kind(value)?)),
    ("queue", |job, value, _| set(&mut job.queue, Some(word(value)?))),
    ("priority", |job, value, _| set(&mut job.priority, plain(value, "a whole number, such as 10 or -1")?)),
    ("after", |job, value, _| set(&mut job.after, words(value)?)),
    ("schedule", |job, value, _| set(&mut job.schedule, Some(word(value)?))),
    ("time_zone", |job, value, _| set(&mut job.time_zone, Some(word(value)?))),
    ("keep_nodes", |job, value, _| set(&mut job.keep_nodes, plain(value, "true or false")?)),
    ("access", table),
    ("access.view", |job, value, _| set(&mut job.access.view, words(value)?)),
    ("access.modify", |job, value, _| set(&mut job.access.modify, words(value)?)),
    ("command", |job, value, _| set(&mut job.command, command(value)?)),
    ("tasks", |job, value, _| set(&mut job.tasks, Some(count(value)?))),
    ("each_line", |job, value, folder| set(&mut job.each_line, Some(folder.join(value.text()?)))),
    ("parallel", |job, value, _| set(&mut job.parallel, Some(count(value)?))),
    ("cpus", |job, value, _| set(&mut job.cpus, quantity(value, str::parse)?)),
    ("memory", |job, value, _| set(&mut job.memory, Some(quantity(value, str::parse)?))),
    ("gpus", |job, value, _| set(&mut job.gpus, plain(value, "a whole number")?)),
    ("resources", table),
    ("gang", |job, value, _| set(&mut job.gang, plain(value, "true or false")?)),
    ("opportunistic", |job, value, _| set(&mut job.opportunistic, plain(value, "true or false")?)),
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
    ("time_limit", |job, value, _| set(&mut job.time_limit, Some(duration(value)?))),
    ("stop_grace", |job, value, _| set(&mut job.stop_grace, duration(value)?)),
    ("labels", table),
    ("nodes", |job, value, _| set(&mut job.nodes, words(value)?)),
    ("max_per_node", |job, value, _| set(&mut job.max_per_node, Some(count(value)?))),
    ("stateful", |job, value, _| set(&mut job.stateful, plain(value, "true or false")?)),
    ("standbys", |job, value, _| set(&mut job.standbys, plain(value, "a whole number")?)),
    ("affinity_wait", |job, value, _| {
        set(&mut job.affinity_wait, quantity(value, str::parse::<Timeout>)?.duration())
    }),
    ("max_unavailable", |job, value, _| set(&mut job.max_unavailable, count(value)?)),
    ("min_uptime", |job, value, _| set(&mut job.min_uptime, Some(duration(value)?))),
    ("health", |job, value, _| match plain(value, "") {
        Ok(false) => set(&mut job.health, None),
        _ if *value == Value::Table => {
            health(job);
            Ok(())
        }
        _ => Err("must be a table of keys and values, or false".into()),
    }),
    ("health.http", |job, value, _| set(&mut health(job).check, Some(HealthCheck::Http(word(value)?)))),
    ("health.tcp", |job, value, _| set(&mut health(job).check, Some(HealthCheck::Tcp(word(value)?)))),
    ("health.command", |job, value, _| {
        set(&mut health(job).check, Some(HealthCheck::Command(command(value)?)))
    }),
    ("health.interval", |job, value, _| set(&mut health(job).interval, duration(value)?)),
    ("health.timeout", |job, value, _| set(&mut health(job).timeout, duration(value)?)),
    ("health.deadline", |job, value, _| set(&mut health(job).deadline, duration(value)?)),
    ("retry", table),
    ("retry.count", |job, value, _| {
        set(&mut job.retry.count, Some(plain(value, "a whole number, or -1 for ever")?))
    }),
    ("retry.window", |job, value, _| set(&mut job.retry.window, duration(value)?)),
    ("retry.backoff", |job, value, _| set(&mut job.retry.backoff, duration(value)?)),
    ("retry.max_backoff", |job, value, _| set(&mut job.retry.max_backoff, duration(value)?)),
    ("retry.fail_job", |job, value, _| set(&mut job.retry.fail_job, Some(plain(value, "true or false")?))),
    ("retry.last_delay", |job, value, _| set(&mut job.retry.last_delay, duration(value)?)),
    ("master", table),
    ("master.command", |job, value, _| set(&mut job.master_command, Some(command(value)?))),
    ("master.labels", table),
    ("master.window", |job, value, _| set(&mut job.master.window, duration(value)?)),
    ("master.cpus", |job, value, _| set(&mut job.master.cpus, quantity(value, str::parse)?)),
    ("master.memory", |job, value, _| {
        job.master.memory_written = true;
        set(&mut job.master.memory, quantity(value, str::parse)?)
    }),
    ("master.attempts", |job, value, _| set(&mut job.master.attempts, count(value)?)),
    ("role", table),
];

/// Sets the entry with this name in one of a job's tables.
type Inserter = fn(&mut Job, &str, &Value) -> Result<(), String>;

/// The tables whose keys are the user's to name.
const TABLES: &[(&str, Inserter)] = &[
    ("env.", |job, name, value| set(job.env.entry(name.into()).or_default(), value.text()?.into())),
    ("secret_env.", |job, name, value| {
        set(job.secret_env.entry(name.into()).or_default(), value.text()?.into())
    }),
    ("ports.", |job, name, value| set(job.ports.entry(name.into()).or_insert(Port::Auto), port(value)?)),
    ("labels.", |job, name, value| set(job.labels.entry(name.into()).or_default(), word(value)?)),
    ("resources.", |job, name, value| {
        set(job.resources.entry(name.into()).or_default(), plain(value, "a whole number")?)
    }),
    ("master.labels.", |job, name, value| {
        set(job.master_labels.entry(name.into()).or_default(), word(value)?)
    }),
];

const WHOLE_JOB: &[&str] = &[
    "name",
    "queue",
    "priority",
    "after",
    "schedule",
    "time_zone",
    "keep_nodes",
    "access",
    "master",
    "role",
];
const CHECKS: &[&str] = &["health.http", "health.tcp", "health.command"];

/// A key that could not be set.
pub struct BadKey {
    pub line: usize,
    /// A whole sentence.
    pub problem: String,
}

/// Of the values that roles copy from their job, all together. No more would fit in a job anyway.
const MOST_INHERITED: usize = 128 * 1024;

/// An entry, and its key within its role.
type Setting<'a> = (&'a str, &'a Entry);

impl Job {
    /// Sets keys as a job file would. Roles come last, so that they inherit every other key.
    pub(crate) fn set_all(&mut self, entries: &[Entry], folder: &Path) -> Result<(), BadKey> {
        let (mut own, mut roles) = (Vec::new(), Vec::<(&str, Vec<Setting<'_>>)>::new());
        for entry in entries {
            let Some((name, key)) = role_and_key(&entry.key) else {
                own.push((&*entry.key, entry));
                continue;
            };
            if let Some((_, settings)) = roles.iter_mut().find(|(known, _)| *known == name) {
                settings.push((key, entry));
            } else if roles.len() < TaskId::ROLES as usize {
                roles.push((name, vec![(key, entry)]));
            } else {
                return Err(BadKey::at(entry, format!("is past the limit of {} roles", TaskId::ROLES)));
            }
        }
        let items = |(_, entry): &&Setting<'_>| entry.value.list().map_or(1, <[_]>::len);
        if own.iter().map(|it| items(&it)).sum::<usize>() * roles.len() > MOST_INHERITED
            && let Some((_, entry)) = own.iter().max_by_key(items)
        {
            return Err(BadKey::at(entry, "makes the job too large, since every role has a copy of it"));
        }
        self.set_level(&own, folder)?;
        roles.into_iter().try_for_each(|(name, settings)| self.role(name).set_role(&settings, folder))
    }

    fn set_role(&mut self, settings: &[Setting<'_>], folder: &Path) -> Result<(), BadKey> {
        if let Some((_, entry)) = settings.iter().find(|(key, _)| is_among(key, WHOLE_JOB)) {
            let problem = "cannot be given for one role\nhint: move it above the first [role.NAME]";
            return Err(BadKey::at(entry, problem));
        }
        self.set_level(settings, folder)?;

        // A role has no way to unset a key, so it does not inherit one that its own rule out.
        let gives = |name| settings.iter().any(|(key, _)| is_among(key, &[name]));
        let system = gives("kind") && self.kind == Kind::System;
        self.tasks.take_if(|_| !gives("tasks") && (system || gives("each_line")));
        self.each_line.take_if(|_| !gives("each_line") && (system || gives("tasks")));
        self.parallel.take_if(|_| !gives("parallel") && gives("kind") && self.kind != Kind::Batch);
        self.health.take_if(|health| !gives("health") && health.check.is_none());
        self.nodes.retain(|_| gives("nodes") || !system);
        Ok(())
    }

    fn set_level(&mut self, settings: &[Setting<'_>], folder: &Path) -> Result<(), BadKey> {
        let mut checks = settings.iter().filter(|(key, _)| CHECKS.contains(key));
        if let Some((first, _)) = checks.next()
            && let Some((_, entry)) = checks.find(|(key, _)| key != first)
        {
            return Err(BadKey::at(
                entry,
                format!("cannot be combined with `{first}`: a task has one check"),
            ));
        }
        settings.iter().try_for_each(|&setting| self.set(setting, folder))
    }

    fn set(&mut self, (key, entry): Setting<'_>, folder: &Path) -> Result<(), BadKey> {
        let in_table = |&(table, insert): &(&str, Inserter)| Some((key.strip_prefix(table)?, insert));
        let result = if let Some((name, insert)) = TABLES.iter().find_map(in_table) {
            insert(self, name, &entry.value)
        } else if let Some((_, setter)) = KEYS.iter().find(|(name, _)| *name == key) {
            setter(self, &entry.value, folder)
        } else if key.is_empty() && !entry.key.is_empty() {
            table(self, &entry.value, folder).map_err(|problem| format!("{problem}\nhint: write [role.NAME]"))
        } else {
            return Err(BadKey::unknown(key, entry));
        };
        result.map_err(|problem| BadKey::at(entry, problem))
    }
}

impl BadKey {
    fn at(entry: &Entry, problem: impl Display) -> Self {
        Self { line: entry.line, problem: format!("`{}` {problem}", entry.key.escape_debug()) }
    }

    fn unknown(key: &str, entry: &Entry) -> Self {
        let prefix = entry.key.strip_suffix(key).unwrap_or_default();
        let known = KEYS.iter().map(|&(name, _)| name).filter(|&name| match name {
            // Anywhere else, a timeout is more likely to be a `time_limit`.
            "health.timeout" => key.starts_with("health."),
            "time_zone" if !key.to_lowercase().contains("zone") => false,
            name => prefix.is_empty() || !is_among(name, WHOLE_JOB),
        });
        let problem = settings::unknown_key_under(prefix, key, known, "docs/job-file.md lists the keys");
        Self { line: entry.line, problem }
    }
}

pub fn is_key(name: &str) -> bool {
    KEYS.iter().any(|(key, _)| *key == name)
}

/// Splits `role.NAME.KEY`. The key is empty for the role's own table.
pub fn role_and_key(key: &str) -> Option<(&str, &str)> {
    key.strip_prefix("role.").map(|rest| rest.split_once('.').unwrap_or((rest, "")))
}

/// Whether the key is one of these, or is inside one.
fn is_among(key: &str, names: &[&str]) -> bool {
    names
        .iter()
        .any(|name| key.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.')))
}

fn table(_: &mut Job, value: &Value, _: &Path) -> Result<(), String> {
    values::table(value)
}

fn kind(value: &Value) -> Result<Kind, String> {
    match &*value.text()?.trim().to_ascii_lowercase() {
        "batch" => Ok(Kind::Batch),
        "service" => Ok(Kind::Service),
        "system" => Ok(Kind::System),
        other => Err(format!("must be \"batch\", \"service\" or \"system\", not `{}`", other.escape_debug())),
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
    // A file must mean the same job from whichever folder it is applied.
    let climbs = folder.components().any(|step| step == Component::ParentDir);
    Ok(climbs.then(|| folder.canonicalize().ok()).flatten().as_deref().unwrap_or(folder).join(text))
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

fn health(job: &mut Job) -> &mut Health {
    job.health.get_or_insert_default()
}

fn count(value: &Value) -> Result<u32, String> {
    plain(value, &format!("a whole number from 1 to {}", heddle_protocol::spec::TASK_LIMIT))
}
