//! Leads what a command would write under `<LOG_DIR>` to its container's own logs.
//!
//! Opening a log again by name would empty it, so a redirect is made to copy a descriptor instead.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

pub const MARK: &str = "<LOG_DIR>";
/// Copies of a container's first stdout and stderr, which no pipe or earlier redirect of the command changes.
pub const STDOUT: u8 = 7;
pub const STDERR: u8 = 8;
const FOLLOWED_LIMIT: usize = 16;

#[derive(Debug, PartialEq)]
pub struct Logs<'a> {
    pub command: String,
    /// The names that were redirected to, and the descriptor that each now stands for.
    pub diverted: BTreeMap<&'a str, u8>,
    /// The names of the other logs, which stay files.
    pub followed: Vec<&'a str>,
}

/// A file in the log folder, where some text names it.
struct Mention<'a> {
    name: &'a str,
    /// From the start of its operator to the end of the name, if it is the target of a plain redirect.
    redirect: Option<Range<usize>>,
}

pub fn divert<'a>(command: &'a str, values: impl Iterator<Item = &'a str>) -> Logs<'a> {
    let in_command = Vec::from_iter(mentions(command));
    let is_file = |it: &&Mention<'_>| it.redirect.is_none() || descriptor(it.name).is_none();
    let mut files = BTreeSet::from_iter(in_command.iter().filter(is_file).map(|it| it.name));
    files.extend(values.flat_map(mentions).map(|it| it.name));

    let (mut rewritten, mut diverted, mut done) = (String::new(), BTreeMap::new(), 0);
    for Mention { name, redirect } in in_command.into_iter().filter(|it| !files.contains(it.name)) {
        let Some((redirect, descriptor)) = redirect.zip(descriptor(name)) else { continue };
        rewritten += &command[done..redirect.start];
        rewritten += &match command[redirect.clone()].starts_with('&') {
            true => format!(" 1>&{descriptor} 2>&{descriptor}"),
            false => format!(">&{descriptor}"),
        };
        diverted.insert(name, descriptor);
        done = redirect.end;
    }
    let followed = files.into_iter().filter(|name| is_text(name)).take(FOLLOWED_LIMIT).collect();
    Logs { command: rewritten + &command[done..], diverted, followed }
}

fn mentions(text: &str) -> impl Iterator<Item = Mention<'_>> {
    text.match_indices(MARK).filter_map(|(at, _)| {
        let rest = text[at + MARK.len()..].strip_prefix('/')?;
        let length = rest.find(|c: char| !c.is_ascii_alphanumeric() && !"._-/".contains(c));
        let (name, after) = rest.split_at(length.unwrap_or(rest.len()));
        let ends_with =
            |others: &str| after.chars().next().is_none_or(|c| c.is_whitespace() || others.contains(c));
        let operator = operator_before(&text[..at]).filter(|_| ends_with(";&|)'\""));
        let redirect = operator.map(|start| start..text.len() - after.len());
        // Otherwise the shell or the program has yet to complete the name.
        ends_with(";&|)'\"\\,:").then_some(Mention { name, redirect })
    })
}

/// Where the operator starts that redirects output to whatever follows `text`.
fn operator_before(text: &str) -> Option<usize> {
    let text = text.trim_end_matches([' ', '\t']);
    let before = ["&>>", "&>", ">>", ">|", ">"].iter().find_map(|operator| text.strip_suffix(operator))?;
    // The end of a mark is no operator.
    (!before.ends_with(|c: char| c.is_ascii_uppercase() || c == '<')).then_some(before.len())
}

fn descriptor(name: &str) -> Option<u8> {
    match name.rsplit('.').next() {
        _ if name.contains('/') => None,
        Some("stdout" | "out") => Some(STDOUT),
        Some("stderr" | "err") => Some(STDERR),
        _ => None,
    }
}

/// Heap dumps and their like are put in the log folder too.
fn is_text(name: &str) -> bool {
    let is_log = |ending| matches!(ending, "log" | "txt" | "out" | "err" | "stdout" | "stderr" | "syslog");
    name.rsplit(['.', '/']).next().is_some_and(is_log)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn redirects_become_descriptors_and_other_logs_are_followed() {
        for (command, expected, followed) in [
            ("java 1> <LOG_DIR>/stdout 2> <LOG_DIR>/stderr", "java 1>&7 2>&8", &[][..]),
            ("a ><LOG_DIR>/a.stdout; b 2>><LOG_DIR>/b.err", "a >&7; b 2>&8", &[]),
            ("a > <LOG_DIR>/out && b >> <LOG_DIR>/out 2>&1", "a >&7 && b >&7 2>&1", &[]),
            ("a&><LOG_DIR>/stderr", "a 1>&8 2>&8", &[]),
            ("sh -c 'a > <LOG_DIR>/stdout'", "sh -c 'a >&7'", &[]),
            (
                "a -Dlog=\"<LOG_DIR>/jm.log\" 1> <LOG_DIR>/jm.out",
                "a -Dlog=\"<LOG_DIR>/jm.log\" 1>&7",
                &["jm.log"],
            ),
            ("a > <LOG_DIR>/stdout; cat <LOG_DIR>/stdout", "", &["stdout"]),
            ("a > '<LOG_DIR>/stdout' 2> <LOG_DIR>/a.log", "", &["a.log", "stdout"]),
            ("a > <LOG_DIR>/stdout$N -Dx=<LOG_DIR> -Dy=<LOG_DIR>/heap.hprof", "", &[]),
            ("a <CPS><LOG_DIR>/stdout", "", &["stdout"]),
        ] {
            let logs = divert(command, [].into_iter());
            let expected = if expected.is_empty() { command } else { expected };
            assert_eq!((&*logs.command, &*logs.followed), (expected, followed));
        }
    }

    #[test]
    fn a_log_that_a_variable_names_stays_a_file() {
        let logs = divert("a > <LOG_DIR>/a.out 2> <LOG_DIR>/a.err", ["-Dx=<LOG_DIR>/a.out"].into_iter());
        let (command, diverted) = ("a > <LOG_DIR>/a.out 2>&8".into(), [("a.err", STDERR)].into());
        assert_eq!(logs, Logs { command, diverted, followed: vec!["a.out"] });
    }
}
