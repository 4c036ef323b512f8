//! Job files, and the line that each mistake in one is on.

use std::{
    collections::BTreeMap,
    iter,
    path::{Path, PathBuf},
};

use heddle_protocol::{
    settings::{self, Entry, FileError},
    spec::{Invalid, MAIN_ROLE},
};

use crate::{
    Error, Job, PreparedJob,
    job_keys::{is_key, role_and_key},
    resources::Files,
    samza,
};

impl Job {
    /// Reads a job file: Samza's if its name ends in `.properties`, and otherwise TOML. A Samza job's
    /// keys are in its one role, `main`, so change them there.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        Ok(JobFile::read(path.as_ref())?.runnable()?.job)
    }
}

impl PreparedJob {
    /// Reads a job file, as [`Job::load`] does, and prepares its job. Every error names the file and the line.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        JobFile::read(path.as_ref())?.runnable()?.prepare()
    }
}

pub struct JobFile {
    pub path: PathBuf,
    pub job: Job,
    pub files: Files,
    /// By the key that a TOML file would have.
    pub origins: BTreeMap<String, Origin>,
    /// What the file asks for and will not get.
    pub warnings: Vec<String>,
    /// Why the job cannot be submitted, though the file is sound.
    pub obstacle: Option<&'static str>,
}

/// Where a key was given.
pub struct Origin {
    pub line: usize,
    /// What the file calls it, if that is something else.
    pub written_as: Option<String>,
}

impl JobFile {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let is_samza = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("properties"));
        let file = match is_samza {
            true => settings::read_bytes(path).and_then(|text| samza::parse(path, &text, Files::Local)),
            false => settings::read(path).and_then(|entries| Self::from_entries(path, entries, Files::Local)),
        };
        file.map_err(Error::bad_job_file)
    }

    pub fn runnable(self) -> Result<Self, Error> {
        match self.obstacle {
            Some(obstacle) => Err(Error::bad_job_file(FileError::new(&self.path, None, obstacle))),
            None => Ok(self),
        }
    }

    pub fn prepare(&self) -> Result<PreparedJob, Error> {
        PreparedJob::try_from_job(&self.job, self.files).map_err(|Invalid { key, problem }| {
            let origin = self.origin(&key);
            let key = origin.and_then(|origin| origin.written_as.clone()).unwrap_or(key);
            let line = origin.map(|origin| origin.line);
            Error::bad_job_file(FileError::new(&self.path, line, Invalid { key, problem }))
        })
    }

    /// The key itself, or the one that it inherits, or else the nearest table around either.
    fn origin(&self, key: &str) -> Option<&Origin> {
        let (role, key) = role_and_key(key).unwrap_or((MAIN_ROLE, key));
        iter::successors(Some(key), |key| Some(key.rsplit_once('.')?.0))
            .flat_map(|key| [format!("role.{role}.{key}"), key.to_owned()])
            .chain([format!("role.{role}")])
            .find_map(|key| self.origins.get(&key))
    }

    pub fn from_entries(path: &Path, mut entries: Vec<Entry>, files: Files) -> Result<Self, FileError> {
        let mut job = Job::shell("");
        entries.sort_by_key(|entry| entry.line);
        let origins: BTreeMap<_, _> = entries
            .iter()
            .map(|entry| (entry.key.clone(), Origin { line: entry.line, written_as: None }))
            .collect();
        let lacks_table = |(role, _)| !origins.contains_key(&format!("role.{role}"));
        if let Some(entry) = entries.iter().find(|entry| role_and_key(&entry.key).is_some_and(lacks_table)) {
            return Err(FileError::new(path, Some(entry.line), "a role's name cannot hold a `.`"));
        }
        job.set_all(&entries, path.parent().unwrap_or(Path::new("")))
            .map_err(|bad| FileError::new(path, Some(bad.line), bad.problem))?;
        let warnings = entries.iter().filter_map(|entry| warn_if_misplaced(path, entry)).collect();
        let file = Self { path: path.to_owned(), job, files, origins, warnings, obstacle: None };
        file.check_required().map(|()| file)
    }

    fn check_required(&self) -> Result<(), FileError> {
        let line = |key: &str| self.origins.get(key).map(|origin| origin.line);
        let require = |table: Option<String>, key: &str, example: &str| {
            let whole = table.as_ref().map_or_else(|| key.to_owned(), |table| format!("{table}.{key}"));
            if line(key).or(line(&whole)).is_some() {
                return Ok(());
            }
            let problem = format!("`{whole}` is required\nhint: add a line such as: {key} = {example}");
            Err(FileError::new(&self.path, table.as_deref().and_then(line), problem))
        };
        let require_command = |table| require(table, "command", "[\"echo\", \"hello\"]");
        require(None, "name", "\"my-job\"")?;
        match (&*self.job.roles, line("role")) {
            ([], None) => require_command(None),
            ([], line) => {
                Err(FileError::new(&self.path, line, "`role` names no role\nhint: write [role.NAME]"))
            }
            (roles, _) => {
                roles.iter().try_for_each(|role| require_command(Some(format!("role.{}", role.name))))
            }
        }
    }
}

/// A line that is added to the end of a file joins its last table, and `[env]` takes any name.
fn warn_if_misplaced(path: &Path, Entry { key, line, .. }: &Entry) -> Option<String> {
    let name =
        role_and_key(key).map_or(&**key, |(_, key)| key).strip_prefix("env.").filter(|name| is_key(name))?;
    let problem =
        format!("`{name}` is a variable here\nhint: to set the job's `{name}`, move it above [env]");
    Some(FileError::new(path, Some(*line), problem).to_string())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use serde_json::json;

    use super::*;
    use crate::description::describe;

    fn load(text: impl AsRef<[u8]>) -> Result<PreparedJob, String> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("job.toml");
        fs::write(&path, text).unwrap();
        PreparedJob::load(&path).map_err(|error| error.to_string().replace(&*path.to_string_lossy(), "FILE"))
    }

    #[test]
    fn a_mistake_that_is_not_in_a_value_gets_no_hint_about_one() {
        for lines in ["max per node = 2", "files = [\n'a'\n\"--seed=1\" x,\n]", "a = 1\na = \"b\\nc\""] {
            let error = load(lines).unwrap_err();
            assert!(error.contains("this is not TOML") && !error.contains("hint"), "{error}");
        }
    }

    #[test]
    fn a_job_key_that_has_landed_among_the_variables_is_warned_of() {
        let (path, text) =
            (Path::new("FILE"), "name = 'a'\ncommand = 'b'\n[env]\nMEMORY = '1'\nmemory = '2G'");
        let file = JobFile::from_entries(path, settings::parse(path, text).unwrap(), Files::Local).unwrap();
        assert_eq!(
            file.warnings,
            ["FILE:5: `memory` is a variable here\nhint: to set the job's `memory`, move it above [env]"]
        );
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
            ("standby = 1", "unknown key `standby`\nhint: the nearest known key is `standbys`"),
            ("[retry]\nretries = 2", "unknown key `retry.retries`\nhint: docs/job-file.md"),
            ("tasks\u{a0}= 2", "FILE:3: this is not TOML: it has a non-breaking space"),
            ("tasks =\u{a0}2", "FILE:3: this is not TOML: it has a non-breaking space"),
            ("env.A = 'a\u{a0}b", "FILE:3: this is not TOML: invalid literal string"),
            ("memory = 512MB", "hint: put the value in quotes"),
            ("env.V = 007", "hint: put the value in quotes"),
            ("queue = \u{201c}a\u{201d}", "hint: use straight quotes"),
            (r#"env.P = "C:\Users\x""#, "hint: put text with a backslash in single quotes"),
            ("cpus = 0,5", "hint: write a number with no comma"),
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
            ("kind = \"daemon\"", "FILE:3: `kind` must be \"batch\", \"service\" or \"system\""),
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
            ("kind = 'system'\ntasks = 0", "FILE:4: `tasks` cannot be given for a system job"),
            ("kind = 'system'\nnodes = ['a']", "FILE:4: `nodes` cannot be given for a system job"),
            ("nodes = ['a']\ntasks = 2", "FILE:3: `nodes` names 1 for 2 tasks"),
            ("max_per_node = 0", "FILE:3: `max_per_node` must be at least 1"),
            ("standbys = 1", "FILE:3: `standbys` is only for stateful tasks"),
            ("affinity_wait = 'soon'", "FILE:3: `affinity_wait` is wrong: `soon` is not a duration"),
            ("labels.disk = 'a b'", "FILE:3: `labels.disk` may hold only"),
            ("[health]", "FILE:3: `health` needs one of"),
            (
                "[health]\ntcp = 'a'\ncommand = 'b'",
                "FILE:5: `health.command` cannot be combined with `health.tcp`",
            ),
            ("[health]\ncommand = 'a'\ninterval = '1m'", "FILE:3: `health.deadline` must be longer"),
            ("[health]\ntimout = '1s'", "the nearest known key is `health.timeout`"),
            ("[master]\ncommand = []", "FILE:4: `master.command` must name a program"),
            ("[role]", "FILE:3: `role` names no role"),
            ("role.w = 1", "FILE:3: `role.w` must be a table"),
            ("[role.'a.b']", "FILE:3: a role's name cannot hold a `.`"),
            ("[role.'a b']", "FILE:3: `role` has a name that may hold only"),
            (
                "[role.w]\nmemroy = 1",
                "FILE:4: unknown key `role.w.memroy`\nhint: the nearest known key is `memory`",
            ),
            ("[role.w.retry]\ntasks = 1", "`tasks`; move it right under [role.w]"),
            ("[role.w]\nname = 'b'", "FILE:4: `role.w.name` cannot be given for one role"),
            ("[role.w.master]", "FILE:3: `role.w.master` cannot be given for one role"),
            ("[role.w.role.x]", "FILE:3: `role.w.role` cannot be given for one role"),
            ("cpus = 1\n[role.w]\ncpus = 0", "FILE:5: `role.w.cpus` must be more than 0"),
            ("cpus = 1\n[role.main]\ncpus = 0", "FILE:5: `cpus` must be more than 0"),
            ("cpus = 0\n[role.w]", "FILE:3: `role.w.cpus` must be more than 0"),
            ("files = ['absent']\n[role.w]", "FILE:3: `role.w.files` names"),
            ("[role.w]\ntasks = 2\neach_line = 'job.toml'", "FILE:4: `role.w.tasks` cannot be combined"),
            (
                "kind = 'service'\n[role.w]\nkind = 'batch'\ntasks = 0",
                "FILE:6: `role.w.tasks` must be from 1",
            ),
            ("access.view = ['a b']", "FILE:3: `access.view` has a name that may hold only"),
            ("[role.w]\naccess.view = '*'", "FILE:4: `role.w.access` cannot be given for one role"),
            ("queue = ''", "FILE:3: `queue` must not be empty"),
            ("queue = 'a b'", "FILE:3: `queue` may hold only"),
            ("priority = 'high'", "FILE:3: `priority` must be a whole number"),
            ("after = ['b', ' ']", "FILE:3: `after` has an empty name"),
            ("time_zone = 'UTC'", "FILE:3: `time_zone` is only for a job with a `schedule`"),
            ("timezone = 'UTC'", "the nearest known key is `time_zone`"),
            ("[role.w]\nqueue = 'q'", "FILE:4: `role.w.queue` cannot be given for one role"),
            ("gang = true\nopportunistic = true", "FILE:3: `gang` cannot be combined with `opportunistic`"),
            ("resources = ['fpga']", "FILE:3: `resources` must be a table"),
            ("resources.fpga = 0.5", "FILE:3: `resources.fpga` must be a whole number"),
            ("[resources]\nmemory = 1", "FILE:4: `resources.memory` is built in"),
            ("tasks = ", "FILE:3: this is not TOML"),
        ] {
            let error = load(format!("name = \"a\"\ncommand = \"true\"\n{line}\n")).unwrap_err();
            assert!(error.contains(expected), "{line}: {error}");
        }
        let roles: String = (0..33).map(|number| format!("[role.r{number}]\n")).collect();
        assert!(load(roles).unwrap_err().contains("FILE:33: `role.r32` is past the limit of 32 roles"));
        let error = load("name = 'a'\n[role.v]\ncommand = 'a'\n[role.w]").unwrap_err();
        assert!(error.contains("FILE:4: `role.w.command` is required"), "{error}");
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
    fn keys_resolve_to_what_the_manual_says() {
        let (check, input) = ("health.command = 'a'\n", "each_line = 'job.toml'\n");
        for (lines, key, expected) in [
            ("", "/min_uptime", json!("1s")),
            ("", "/handover", json!("0s")),
            ("min_uptime = '3s'", "/handover", json!("3s")),
            ("", "/queue", json!("default")),
            ("queue = ' a.b '\n[role.w]", "/queue", json!("a.b")),
            ("priority = -3", "/priority", json!(-3)),
            ("after = 'b'", "/after", json!(["b"])),
            ("", "/time_zone", json!(null)),
            ("schedule = '@daily'", "/time_zone", json!("UTC")),
            ("", "/access", json!({"view": [], "modify": []})),
            (
                "[access]\nview = ['b', 'a', 'b']\nmodify = '*'",
                "/access",
                json!({"view": ["a", "b"], "modify": ["*"]}),
            ),
            ("keep_nodes = true", "/keep_nodes", json!(true)),
            ("", "/retry/fail_job", json!(false)),
            ("gang = true", "/retry/fail_job", json!(true)),
            ("gang = true\nretry.fail_job = false", "/retry/fail_job", json!(false)),
            ("opportunistic = true\n[role.w]", "/role/w/opportunistic", json!(true)),
            ("resources = { a = 1, b = 2 }\nrole.w.resources.a = 0", "/role/w/resources", json!({"b": 2})),
            (check, "/min_uptime", json!("0s")),
            (check, "/health", json!({"command": "a", "interval": "1s", "timeout": "2s", "deadline": "30s"})),
            ("nodes = ['a', 'b']", "/tasks", json!(2)),
            ("kind = 'service'\ntasks = 0", "/tasks", json!(0)),
            ("kind = 'system'", "/kind", json!("system")),
            ("kind = 'system'", "/retry/count", json!(-1)),
            ("affinity_wait = 'Never'", "/affinity_wait", json!("never")),
            ("stateful = true\naffinity_wait = '0s'", "/affinity_wait", json!("0s")),
            ("", "/master/memory", json!("8MiB")),
            ("master.command = 'a'", "/master/memory", json!("256MiB")),
            ("master.command = 'a'", "/master/limit_memory", json!(false)),
            ("master = { command = 'a', memory = '8MiB' }", "/master/limit_memory", json!(true)),
            ("env.A = 'b'\nports.p = 1\nmaster.command = 'a'", "/master/env", json!({"A": "b"})),
            ("role.w.env.A = 'w'\n[env]\nA = 'a'\nB = 'b'", "/role/w/env", json!({"A": "w", "B": "b"})),
            ("role.v.cpus = 2\nrole.w.gpus = 1", "/role/w/cpus", json!(1.0)),
            ("retry.count = 3\nrole.w.retry.window = '1s'", "/role/w/retry/count", json!(3)),
            ("role.w.kind = 'service'", "/kind", json!("service")),
            ("role.v.kind = 'service'\n[role.w]", "/kind", json!("batch")),
            ("role.v.kind = 'service'\n[role.w]", "/role/v/retry/fail_job", json!(true)),
            ("tasks = 4\nparallel = 2\nrole.w.kind = 'system'", "/role/w/tasks", json!(null)),
            (&format!("{input}role.w.tasks = 7"), "/role/w/tasks", json!(7)),
            (&format!("tasks = 9\n[role.w]\n{input}"), "/role/w/tasks", json!(5)),
            (&format!("{check}role.w.health = false"), "/role/w/health", json!(null)),
            ("health.timeout = '5s'\n[role.w]", "/role/w/health", json!(null)),
            (
                "health = { command = 'a', timeout = '5s' }\n[role.w]\nports.p = 1\nhealth.tcp = 'p'",
                "/role/w/health",
                json!({"tcp": "p", "interval": "1s", "timeout": "5s", "deadline": "30s"}),
            ),
        ] {
            let job = load(format!("name = 'a'\ncommand = 'true'\n{lines}\n")).expect(lines);
            assert_eq!(describe(&job.spec).pointer(key), Some(&expected), "{lines}: {key}");
        }
    }

    #[test]
    fn roles_are_numbered_in_the_order_of_the_file() {
        let spec =
            load("name = 'a'\ncommand = 'a'\n[role.z.env]\n[role.b]\n[role.z]\n[role.k]").unwrap().spec;
        let roles: Vec<_> = spec.roles.iter().map(|role| (role.number, &*role.name)).collect();
        assert_eq!(roles, [(0, "z"), (1, "b"), (2, "k")]);
    }

    #[test]
    fn only_a_change_of_content_changes_the_spec() {
        let folder = tempfile::tempdir().unwrap();
        let (file, program) = (folder.path().join("job.toml"), folder.path().join("app/run"));
        fs::create_dir(folder.path().join("app")).unwrap();
        fs::write(&file, "name = 'a'\ncommand = 'a'\npackage = 'app'\n[role.v]\n[role.w]").unwrap();
        fs::write(&program, "one").unwrap();
        let first = PreparedJob::load(&file).unwrap();
        assert_eq!(first.packages.len(), 1);

        fs::File::open(&program).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        assert_eq!(PreparedJob::load(folder.path().join("app/../job.toml")).unwrap().spec, first.spec);
        fs::write(&program, "two").unwrap();
        assert_ne!(PreparedJob::load(&file).unwrap().spec, first.spec);
    }

    #[test]
    fn the_default_queue_is_the_same_job_whether_it_is_named_or_not() {
        let spec = |line| load(format!("name = 'a'\ncommand = 'true'\n{line}")).unwrap().spec;
        assert_eq!(spec("queue = 'default'"), spec(""));
        assert_eq!(spec("").queue, "");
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
