//! One of the compose clusters, brought up as a user would from a copy of the checkout.

use std::{
    env,
    fs::{self, Permissions},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    ops::Deref,
    os::unix::fs::{PermissionsExt, chown},
    path::{Path, PathBuf},
    process::Command,
    sync::{LazyLock, Mutex, MutexGuard, PoisonError},
    thread,
};

use integration_tests::{Cluster, Outcome, programs, repository, until};
use serde_json::json;

use crate::docker::{Container, docker};

pub const SINGLE: &str = "docker-compose.yml";
pub const REPLICATED: &str = "docker-compose.ha.yml";
pub const NODES: [&str; 3] = ["node-1", "node-2", "node-3"];
/// The uid and gid of whoever has checked the project out.
pub const OWNER: u32 = 54_321;
const ADDITIONS: &str = "test.json";
/// Docker can miscount containers that come and go together (moby#42119). It then says this of an empty network,
/// which still works, until it is restarted.
const MISCOUNTED: &str = "has active endpoints";

/// Its `deploy` folder. The image's programs are debug builds, stripped.
static DEPLOY: LazyLock<PathBuf> = LazyLock::new(|| {
    let checkout = Path::new(env!("CARGO_TARGET_TMPDIR")).join("compose");
    let _ = fs::remove_dir_all(&checkout);
    fs::create_dir_all(checkout.join("target/release")).unwrap();
    let mut copy = Command::new("cp");
    Outcome::of(copy.current_dir(repository()).args(["-r", ".dockerignore", "deploy"]).arg(&checkout)).ok();
    for name in ["heddle", "heddle-rm", "heddle-nm", "heddle-am"] {
        let stripped = checkout.join("target/release").join(name);
        Outcome::of(Command::new("strip").arg(programs("debug").join(name)).arg("-o").arg(stripped)).ok();
    }
    // The host's client learns names such as `rm1`. It fails to resolve them without asking any server.
    let client = format!(
        "#!/bin/sh\nRES_OPTIONS=attempts:0 exec '{}' \"$@\"",
        programs("debug").join("heddle").display()
    );
    fs::write(checkout.join("deploy/heddle"), client).unwrap();
    fs::set_permissions(checkout.join("deploy/heddle"), Permissions::from_mode(0o755)).unwrap();
    chown(checkout.join("deploy/credentials"), Some(OWNER), Some(OWNER)).unwrap();
    checkout.join("deploy")
});

/// As a `Cluster`, it is used through the host's `heddle`. Dropping it leaves nothing that the engine will remove.
pub struct Stack {
    cluster: Cluster,
    file: &'static str,
    project: String,
    /// On loopback.
    pub host: String,
    _turn: MutexGuard<'static, ()>,
}

impl Stack {
    /// Waits until it has its three nodes.
    pub fn up(file: &'static str) -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        // Each checkout has a name and an address of its own, so it can clear up after an interrupted run.
        let [a, b, c, ..] = BuildHasherDefault::<DefaultHasher>::new().hash_one(&*DEPLOY).to_be_bytes();
        let stack = Self {
            cluster: Cluster::elsewhere(DEPLOY.clone(), &Self::credentials()),
            file,
            project: format!("heddle-test-{}", hex::encode([a, b, c])),
            host: format!("127.{}.{b}.{}", 1 + a % 250, 1 + c % 250),
            _turn: turn,
        };
        stack.write_additions();
        if !stack.leftovers().is_empty() {
            stack.remove();
        }
        let _ = fs::remove_file(Self::credentials());
        // The others then come from the cache. Built side by side, each would leave a layer behind.
        stack.compose(&["build", "node"]).ok();
        stack.compose(&["up", "-d"]).ok();
        stack.until_nodes_are(&NODES);
        stack
    }

    /// The file that the cluster writes for the host.
    pub fn credentials() -> PathBuf {
        DEPLOY.join("credentials/admin.toml")
    }

    #[track_caller]
    pub fn compose(&self, arguments: &[&str]) -> Outcome {
        Outcome::of(self.shell("docker compose \"$@\"").current_dir(&*DEPLOY).args(arguments))
    }

    #[track_caller]
    pub fn down(&self) {
        self.assert_taken_down(&self.compose(&["down"]));
    }

    /// For what ended with `docker compose down`.
    #[track_caller]
    pub fn assert_taken_down(&self, down: &Outcome) {
        assert!(down.code == 0 || down.stderr.contains(MISCOUNTED), "{}", down.stderr);
        assert_eq!(self.list("ps --all", &[]), [""; 0]);
    }

    /// A shell in the checkout, in which `docker compose` and `heddle` reach this cluster.
    pub fn shell(&self, script: &str) -> Command {
        let compose = env::var("COMPOSE").expect("run these tests with `cargo xtask compose`");
        let (project, file, deploy) = (&self.project, self.file, DEPLOY.display());
        let script = format!(
            "docker() {{ shift; (cd '{deploy}' && command {compose} -p {project} -f {file} -f {ADDITIONS} \"$@\"); }}
            PATH='{deploy}':$PATH
            {script}"
        );
        let mut shell = Command::new("sh");
        shell.args(["-ec", &script, "sh"]).current_dir(DEPLOY.join("..")).env("PROGRAMS", "prebuilt");
        shell.env("HEDDLE_CONFIG", Self::credentials()).env("XDG_CACHE_HOME", self.path(""));
        shell.env("BROWSER", "true");
        for (name, port) in [("RM", 7410), ("RM2", 7420), ("HTTP", 7480), ("HTTP2", 7490)] {
            shell.env(format!("{name}_ADDRESS"), format!("{}:{port}", self.host));
        }
        shell
    }

    /// Such as `rm` or `node-2`.
    #[track_caller]
    pub fn container(&self, name: &str) -> Container {
        let (service, number) = name.split_once('-').unwrap_or((name, "1"));
        let labels = [("service", service), ("container-number", number)];
        let found = self.list("ps --all", &labels);
        assert_eq!(found.len(), 1, "the containers called {name}: {found:?}");
        Container(found[0].clone())
    }

    pub fn containers(&self) -> Vec<Container> {
        self.list("ps --all", &[]).into_iter().map(Container).collect()
    }

    /// The engine's name for one of its networks.
    pub fn network(&self, name: &str) -> String {
        format!("{}_{name}", self.project)
    }

    /// Waits until these nodes, and no others, can be given work.
    #[track_caller]
    pub fn until_nodes_are(&self, names: &[&str]) {
        until(&format!("the nodes to be {names:?}"), || {
            let listed = self.heddle(["nodes", "--json"]);
            listed.code == 0 && {
                let nodes = listed.json();
                let nodes = nodes.as_array().unwrap().iter();
                let ready = nodes.filter(|node| node["connected"] == true && node["state"] == "running");
                ready.map(|node| node["name"].as_str().unwrap()).eq(names.iter().copied())
            }
        });
    }

    /// Ends a node's manager and nothing else in its container, and waits for the next.
    #[track_caller]
    pub fn restart_node_manager(&self, name: &str, signal: &str) {
        let node = self.container(name);
        let connections = || node.log().unwrap().matches("connected to the resource manager").count();
        let before = connections();
        node.shell(&format!("kill -{signal} $(cat /run/heddle-nm/daemon.pid)")).ok();
        until(&format!("{name} to have a new node manager"), || connections() > before);
        self.until_nodes_are(&NODES);
    }

    /// All that differs from a user's cluster: tasks can write in the scratch folder, and the name of a
    /// container that is down is not asked of any server outside.
    fn write_additions(&self) {
        let others: &[_] =
            if self.file == SINGLE { &["rm"] } else { &["rm1", "rm2", "etcd1", "etcd2", "etcd3"] };
        let folder = self.path("").display().to_string();
        let mut services =
            json!({ "node": { "dns": ["127.0.0.1"], "volumes": [format!("{folder}:{folder}")] } });
        others.iter().for_each(|&service| services[service] = json!({ "dns": ["127.0.0.1"] }));
        fs::write(DEPLOY.join(ADDITIONS), json!({ "services": services }).to_string()).unwrap();
    }

    fn remove(&self) {
        self.compose(&["down", "--timeout", "0", "--volumes", "--remove-orphans"]);
        // That stops at a network that is miscounted.
        self.list("volume ls", &[]).iter().for_each(|volume| _ = docker(["volume", "rm", volume]));
        for network in self.list("network ls", &[]) {
            let removal = docker(["network", "rm", &network]);
            let is_settled = removal.code == 0 || removal.stderr.contains(MISCOUNTED);
            assert!(is_settled || thread::panicking(), "{}", removal.stderr);
        }
        // Not `down --rmi`, whose deletions race for the layers that the images share.
        let images = docker(["images", "--format={{.Repository}}", &format!("{}*", self.project)]);
        docker(["rmi"].into_iter().chain(String::from_utf8_lossy(&images.stdout).lines()));
    }

    fn leftovers(&self) -> Vec<String> {
        ["ps --all", "volume ls"].into_iter().flat_map(|kind| self.list(kind, &[])).collect()
    }

    fn list(&self, command: &str, labels: &[(&str, &str)]) -> Vec<String> {
        let labels = [("project", &*self.project)].into_iter().chain(labels.iter().copied());
        let filters = Vec::from_iter(
            labels.map(|(key, value)| format!("--filter=label=com.docker.compose.{key}={value}")),
        );
        let listed = docker(command.split(' ').chain(["--quiet"]).chain(filters.iter().map(String::as_str)));
        listed.ok().lines().map(str::to_owned).collect()
    }
}

impl Deref for Stack {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!(
                "{}",
                String::from_utf8_lossy(&self.compose(&["logs", "--no-color", "--tail=200"]).stdout)
            );
        }
        self.remove();
        if !thread::panicking() {
            assert_eq!(self.leftovers(), [""; 0]);
        }
    }
}
