//! The shell script that gives a task Samza's environment.

use heddle_protocol::settings::FileError;

use super::{CONFIG_FILE, PACKAGE, config::Config};

pub fn script(config: &mut Config<'_>, execute: &str, autosizing: bool) -> Result<String, FileError> {
    let heap =
        if autosizing { config.number("heap", &["job.autosizing.container.maxheap.mb"])? } else { None };
    let text = |key| config.text(key).map(|found| found.value);
    let options = java_options(text("task.opts").unwrap_or_default(), heap);
    let variables = [
        ("SAMZA_CONTAINER_ID", Some("$HEDDLE_TASK$standby")),
        ("EXECUTION_ENV_CONTAINER_ID", Some("$HEDDLE_CONTAINER_ID")),
        ("SAMZA_CONFIG_FILE", Some(&format!("$PWD/{CONFIG_FILE}"))),
        ("SAMZA_COORDINATOR_URL", Some("file://$SAMZA_CONFIG_FILE")),
        ("SAMZA_LOG_DIR", Some("$PWD/logs")),
        ("JAVA_HOME", text("task.java.home")),
        ("ADDITIONAL_CLASSPATH_DIR", Some(text("additional.classpath.dir").unwrap_or_default())),
        ("JAVA_OPTS", Some(&options)),
    ];
    let exports: String = variables
        .into_iter()
        .filter_map(|(name, value)| Some(format!("export {name}={}\n", quote(value?))))
        .collect();
    Ok(format!(
        "standby=; [ \"$HEDDLE_COPY\" = 0 ] || standby=-$((HEDDLE_COPY - 1))\n\
         {exports}mkdir -p logs\n\
         exec ./{PACKAGE}/{execute}"
    ))
}

fn java_options(written: &str, heap_mb: Option<u32>) -> String {
    let Some(heap) = heap_mb.map(|heap| format!("-Xmx{heap}m")) else { return written.to_owned() };
    let others = written.split(' ').filter(|option| !option.is_empty() && !option.starts_with("-Xmx"));
    Vec::from_iter(others.chain([&*heap])).join(" ")
}

/// Leaves only `$NAME` and `${NAME}` with a meaning to the shell.
fn quote(value: &str) -> String {
    let escape = |(at, character): (usize, char)| {
        let special =
            "\\\"`".contains(character) || (character == '$' && !starts_with_variable(&value[at + 1..]));
        special.then_some('\\').into_iter().chain([character])
    };
    format!("\"{}\"", String::from_iter(value.char_indices().flat_map(escape)))
}

/// For what follows a `$`.
fn starts_with_variable(text: &str) -> bool {
    let starts_a_name =
        |text: &str| text.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_');
    let Some(inside) = text.strip_prefix('{') else { return starts_a_name(text) };
    starts_a_name(inside)
        && inside.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_').starts_with('}')
}
