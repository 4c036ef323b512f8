//! The variables that point Hadoop's clients at the cluster.

use super::{folder::Folder, staging::Staging};
use crate::shell::{is_plain, quoted};

/// Lines for a POSIX shell. `present` gives a variable's value now.
pub fn lines(folder: &Folder, staging: &Staging, present: impl Fn(&str) -> Option<String>) -> String {
    let mut variables = vec![
        ("HADOOP_CONF_DIR", folder.path().to_owned()),
        // Spark and Flink read both, so an earlier cluster's must not stay.
        ("YARN_CONF_DIR", folder.path().to_owned()),
        ("HADOOP_TOKEN_FILE_LOCATION", folder.token_file()),
    ];
    if let Some(shared) = &staging.shared {
        // Only the submitting JVM reads these. Flink takes none of its keys from there, but stages in the home folder.
        let properties = [
            ("SPARK_SUBMIT_OPTS", "spark.yarn.stagingDir", format!("file://{shared}")),
            ("JVM_ARGS", "user.home", staging.own.clone()),
        ];
        variables.extend(properties.map(|(name, key, value)| {
            (name, with_property(&present(name).unwrap_or_default(), key, &value))
        }));
    }
    Vec::from_iter(variables.iter().map(|(name, value)| format!("export {name}={}", word(value)))).join("\n")
}

fn word(text: &str) -> String {
    if is_plain(text) { text.to_owned() } else { quoted(text) }
}

/// Java's options, with this system property in place of any earlier value.
fn with_property(options: &str, key: &str, value: &str) -> String {
    let prefix = format!("-D{key}=");
    let others = Vec::from_iter(options.split(' ').filter(|option| !option.starts_with(&prefix))).join(" ");
    format!("{others} {prefix}{value}").trim_start().to_owned()
}
