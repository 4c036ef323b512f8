//! What an operator can set, and what containers inherit from the node.

use std::{
    collections::BTreeMap,
    env, fs,
    path::{Path, PathBuf},
};

use heddle_protocol::transport::parse_address;

/// Containers get these from the node manager's environment, unless they have their own.
const INHERITED: [&str; 10] = [
    "CLASSPATH_PREPEND_DISTCACHE",
    "HADOOP_CLASSPATH",
    "HADOOP_COMMON_HOME",
    "HADOOP_HDFS_HOME",
    "HADOOP_HOME",
    "HADOOP_YARN_HOME",
    "LANG",
    "MALLOC_ARENA_MAX",
    "PATH",
    "TZ",
];
/// As in Hadoop. With glibc's default, a JVM's many threads take much more memory.
const MALLOC_ARENAS: &str = "4";

/// They count only if the resource manager has `--yarn`.
#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Options {
    /// Where YARN's masters reach this node [default: a free port, the same each time, on the host of --listen]
    #[arg(long, value_name = "HOST:PORT", value_parser = parse_address)]
    pub yarn_listen: Option<String>,

    /// The Java that YARN's containers are given [default: $JAVA_HOME, or else that of the `java` on the PATH]
    #[arg(long, value_name = "DIR")]
    pub java_home: Option<PathBuf>,

    /// Hadoop's client jars on this node, for frameworks such as Flink that bring none [default: $HADOOP_CLASSPATH]
    #[arg(long, value_name = "PATHS")]
    pub hadoop_classpath: Option<String>,
}

/// What the node has for all of its containers.
pub struct Inheritance {
    pub variables: BTreeMap<&'static str, String>,
    pub java_release: Option<u32>,
}

impl Options {
    /// It blocks.
    pub(super) fn inheritance(&self, site_folder: &Path) -> Inheritance {
        let set = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let java_home = self.java_home.clone().or_else(|| set("JAVA_HOME").map(PathBuf::from));
        let java_home = java_home.and_then(|it| std::path::absolute(it).ok()).or_else(java_on_path);
        let mut variables = BTreeMap::from([("MALLOC_ARENA_MAX", MALLOC_ARENAS.into())]);
        variables.extend(INHERITED.into_iter().filter_map(|name| Some((name, set(name)?))));
        variables.extend(self.hadoop_classpath.clone().map(|paths| ("HADOOP_CLASSPATH", paths)));
        variables.extend(java_home.as_deref().map(|home| ("JAVA_HOME", text(home))));
        variables.insert("HADOOP_CONF_DIR", text(site_folder));
        let release = java_home.and_then(|home| fs::read_to_string(home.join("release")).ok());
        Inheritance { variables, java_release: release.as_deref().and_then(java_release) }
    }
}

fn java_on_path() -> Option<PathBuf> {
    let java = env::split_paths(&env::var_os("PATH")?).find_map(|it| it.join("java").canonicalize().ok())?;
    Some(java.parent().filter(|folder| folder.ends_with("bin"))?.parent()?.to_owned())
}

/// From a JDK's `release` file. Java 8 and earlier come out as 1.
fn java_release(file: &str) -> Option<u32> {
    let version = file.lines().find_map(|line| line.strip_prefix("JAVA_VERSION=\""))?;
    version.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_javas_release_is_its_first_number() {
        for (file, expected) in [
            ("JAVA_VERSION_DATE=\"2024-01-16\"\nJAVA_VERSION=\"17.0.10\"", Some(17)),
            ("JAVA_VERSION=\"21\"", Some(21)),
            ("JAVA_VERSION=\"1.8.0_402\"", Some(1)),
            ("", None),
        ] {
            assert_eq!(java_release(file), expected, "{file}");
        }
    }
}
