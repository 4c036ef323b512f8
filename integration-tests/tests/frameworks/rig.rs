//! A cluster that serves YARN, and a user who has run `heddle yarn-config`.

use std::{
    env,
    ffi::OsStr,
    fs,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::Duration,
};

use integration_tests::{Cluster, Etcd, Outcome, Run, programs, repository, signal, within};
use nix::{
    sys::signal::Signal,
    unistd::{Uid, User},
};
use serde_json::Value;

/// Several JVMs start at once, on what may be two cores.
const PATIENCE: Duration = Duration::from_secs(180);
const MANAGER_FLAGS: [&str; 4] = ["--yarn", "127.0.0.1:0", "--http", "127.0.0.1:0"];
/// These JVMs live for seconds, so compiling well would only slow them.
pub const QUICK_JVM: &str = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData";

pub struct Rig {
    pub cluster: Cluster,
    /// That of the clients, and of the user's tasks.
    account: User,
    /// What `heddle yarn-config` printed.
    exports: String,
}

impl Rig {
    /// Each node has room for two containers.
    pub fn start() -> Self {
        Self::with_nodes(Cluster::without_nodes(programs("debug"), &MANAGER_FLAGS))
    }

    /// The same, with a second resource manager that stands by.
    pub fn replicated() -> Self {
        Self::with_nodes(Cluster::on_etcd(programs("debug"), Etcd::start(1, &[]), 2, &MANAGER_FLAGS))
    }

    fn with_nodes(mut cluster: Cluster) -> Self {
        let account = account();
        for node in ["n1", "n2"] {
            cluster.define_node(node, &["--cpus", "2", "--gpus", "2", "--allow-account", &account.name]);
            let command = cluster.daemon_command(node);
            command.env("JAVA_HOME", java_home()).env("HADOOP_CLASSPATH", hadoop_classpath());
            cluster.start_daemon(node);
        }
        let credentials = cluster.heddle(["token", "create", "--user", "ada", "--account", &account.name]);
        let credentials = cluster.write("ada.toml", credentials.bytes());
        let mut rig = Self { cluster, account, exports: String::new() };
        Outcome::of(rig.client("mkdir").arg("gates")).ok();
        let mut heddle = rig.client(programs("debug/heddle"));
        heddle.env("HEDDLE_CONFIG", credentials).args(["yarn-config", "conf", "--staging-dir", "staging"]);
        let configured = Outcome::of(&mut heddle);
        assert!(!configured.stderr.contains("warning"), "{}", configured.stderr);
        rig.exports = configured.ok();
        rig
    }

    /// What is in one of the folders where the frameworks stage applications.
    pub fn staged(&self, folder: &str) -> usize {
        fs::read_dir(self.cluster.path("staging").join(&self.account.name).join(folder)).unwrap().count()
    }

    /// A master outlives its application for a moment, to clear its files. It must then exit by itself, long before it
    /// would be stopped.
    #[track_caller]
    pub fn until_tidy(&self, staging: &str) {
        let has_gone = |node| self.cluster.node(node)["containers"] == 0;
        let is_tidy = || self.staged(staging) == 0 && ["n1", "n2"].into_iter().all(has_gone);
        within(Duration::from_secs(30), "the master to tidy up and exit", || is_tidy().then_some(()));
    }

    /// A program in a shell that has taken the exports, and knows nothing else of the cluster.
    pub fn client(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("sh");
        command.arg("-c").arg(format!("{}\nexec \"$@\"", self.exports)).arg("sh").arg(program);
        command.current_dir(self.cluster.path("")).env_clear().env("HOME", self.cluster.path(""));
        command.env("PATH", format!("{}:/usr/bin:/bin", programs("frameworks/bin").display()));
        command.env("JAVA_HOME", java_home()).uid(self.account.uid.as_raw()).gid(self.account.gid.as_raw());
        command
    }

    /// A JVM with Hadoop's client and the configuration folder.
    pub fn java(&self) -> Command {
        let mut java = self.client(java_home().join("bin/java"));
        let classpath = format!("conf:{}:{}", hadoop_classpath(), jars(&["slf4j-api-"]));
        java.args(QUICK_JVM.split(' ')).args(["-cp", &classpath]);
        java
    }

    /// Waits for the one application, and gives its job's id.
    pub fn job(&self, client: &mut Run) -> String {
        let jobs = || self.cluster.heddle(["list", "--all", "--json"]).json();
        while_running(client, "the application", || Some(jobs()[0]["id"].as_str()?.to_owned()))
    }

    /// The tasks of a job that have a process.
    pub fn containers(&self, job: &str) -> Vec<Value> {
        let status = self.cluster.status(job);
        status["tasks"].as_array().unwrap().iter().filter(|task| task["pid"].is_number()).cloned().collect()
    }

    /// Kills the oldest of them, and gives it.
    pub fn kill_container(&self, job: &str) -> Value {
        let victim = self.containers(job).remove(0);
        signal(victim["pid"].as_i64().unwrap() as i32, Signal::SIGKILL);
        victim
    }

    /// Waits until so many containers in all have begun the job's work, which then waits at the gate `go`.
    #[track_caller]
    pub fn until_held(&self, client: &mut Run, containers: usize) {
        let held = || fs::read_dir(self.cluster.path("gates")).unwrap().count();
        while_running(client, &format!("{containers} containers to work"), || {
            (held() >= containers).then_some(())
        });
    }

    pub fn open_gate(&self, name: &str) {
        self.cluster.write(format!("gates/{name}"), "");
    }

    /// JSON from an application's own web UI, through the leader's proxy.
    pub fn web_ui(&self, job: &str, path: &str) -> Value {
        let application = self.cluster.status(job)["application"]["id"].as_str().unwrap().to_owned();
        let mut http = self.cluster.http_of(&self.cluster.leader());
        let sent_on = http.get(&format!("/proxy/{application}{path}"));
        http.url = sent_on.header("location").to_owned();
        http.get("").json()
    }

    /// Both outputs of a job's master, or of all its tasks.
    pub fn logs(&self, job: &str, flags: &[&str]) -> String {
        let logs = [&[][..], &["--stderr"]].map(|output| {
            let logs = self.cluster.heddle([&["logs", job], flags, output].concat());
            String::from_utf8_lossy(&logs.stdout).into_owned() + &logs.stderr
        });
        logs.concat()
    }

    /// Nothing that an application's code can read holds the password of the user's own token.
    pub fn assert_token_stayed_home(&self) {
        let mut search = Command::new(programs("frameworks/bin/python"));
        search.arg(source("find_token.py")).args(["conf/private/token", "conf", "staging", "n1", "n2"]);
        let found = Outcome::of(search.current_dir(self.cluster.path(""))).ok();
        let leaks = Vec::from_iter(found.lines().filter(|line| line.starts_with("LEAK")));
        assert_eq!(leaks, ["LEAK conf/private/token"]);
        for searched in ["clean staging/", "/container_tokens"] {
            assert!(found.contains(searched), "{searched} is not in: {found}");
        }
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if thread::panicking() {
            let show = "for job in $(./heddle list --all | awk 'NR > 1 { print $1 }'); do ./heddle status $job; \
                for log in --master ''; do ./heddle logs $job $log --stderr 2>&1 | tail -n 80; done; done";
            let mut shell = Command::new("timeout");
            shell.args(["20", "sh", "-c", show]).current_dir(programs("debug"));
            let shown = Outcome::of(shell.env("HEDDLE_CONFIG", self.cluster.admin()));
            eprintln!("{}", String::from_utf8_lossy(&shown.stdout));
        }
    }
}

/// Waits for `check` to give a value, and fails at once if the client does.
#[track_caller]
pub fn while_running<T>(client: &mut Run, what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let told = Told(client);
    within(PATIENCE, what, || {
        let has_ended = told.0.has_ended();
        let value = check();
        assert!(value.is_some() || !has_ended, "the client ended before {what}");
        value
    })
}

#[track_caller]
pub fn finish(mut client: Run) -> Outcome {
    let told = Told(&mut client);
    within(PATIENCE, "the client to end", || told.0.has_ended().then_some(()));
    drop(told);
    client.finish()
}

/// A client whose output is shown if the test fails.
struct Told<'a>(&'a mut Run);

impl Drop for Told<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("--- the client\n{}{}", self.0.stdout(), self.0.stderr());
        }
    }
}

/// Not root, as in real use, unless the repository is out of any other account's reach.
fn account() -> User {
    let nobody = User::from_name("nobody").unwrap().filter(|nobody| {
        let mut list = Command::new("ls");
        list.args([programs("debug/heddle"), package("pyspark"), source("sums.py"), java_home()]);
        list.uid(nobody.uid.as_raw()).gid(nobody.gid.as_raw()).output().is_ok_and(|it| it.status.success())
    });
    nobody.unwrap_or_else(|| User::from_uid(Uid::effective()).unwrap().unwrap())
}

pub fn java_home() -> PathBuf {
    env::var_os("JAVA_HOME").expect("`cargo xtask yarn` runs these tests").into()
}

/// The folder of an installed Python package.
pub fn package(name: &str) -> PathBuf {
    let python = fs::read_dir(programs("frameworks/lib")).unwrap().next().unwrap().unwrap();
    python.path().join("site-packages").join(name)
}

/// One of the programs in `jobs/`.
pub fn source(name: &str) -> PathBuf {
    repository().join("integration-tests/tests/frameworks/jobs").join(name)
}

/// Hadoop's client, which Spark comes with and Flink does not.
pub fn hadoop_classpath() -> String {
    jars(&["hadoop-client-api-", "hadoop-client-runtime-"])
}

/// A class path of those of Spark's jars whose names start so.
fn jars(prefixes: &[&str]) -> String {
    let is_wanted =
        |jar: &Path| prefixes.iter().any(|it| jar.file_name().unwrap().to_string_lossy().starts_with(it));
    let jars = fs::read_dir(package("pyspark/jars")).unwrap().map(|entry| entry.unwrap().path());
    env::join_paths(jars.filter(|jar| is_wanted(jar))).unwrap().into_string().unwrap()
}
