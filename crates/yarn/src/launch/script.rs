//! The script that starts a container, as Hadoop writes it.
//!
//! A user's text goes between double quotes with nothing escaped, and the command then through a second shell.
//! Frameworks have come to rely on that.

use std::collections::BTreeMap;

use heddle_protocol::contract::SHELL;

use super::{
    Contract,
    logs::{self, Logs, MARK, STDERR, STDOUT},
    variables,
};
use crate::shell::quoted;

/// What Hadoop's own code needs of a Java that closes its modules.
const ADD_OPENS: &str = "--add-opens=java.base/java.lang=ALL-UNNAMED \
    --add-exports=java.base/sun.net.dns=ALL-UNNAMED --add-exports=java.base/sun.net.util=ALL-UNNAMED";
const FIRST_CLOSED_JAVA: u32 = 17;

/// What a node adds to a contract. Its values are plain text.
pub struct Surroundings<'a> {
    /// Variables that the user may replace.
    pub defaults: &'a BTreeMap<&'static str, String>,
    /// Those that the user may not.
    pub fixed: BTreeMap<&'static str, String>,
    pub log_folder: &'a str,
    pub java_release: Option<u32>,
}

pub fn write(contract: &Contract, around: &Surroundings<'_>) -> Result<String, String> {
    let Logs { command, diverted, followed } =
        logs::divert(&contract.command, contract.environment.values().map(String::as_str));
    let command = around.expand(&command);
    let own = contract.environment.iter().filter(|(name, _)| !around.fixed.contains_key(name.as_str()));
    let own = BTreeMap::from_iter(own.map(|(name, value)| (name.clone(), around.expand(value))));
    let needs_java = ["$JAVA_HOME/", "${JAVA_HOME}/"].iter().any(|it| command.contains(it));
    if needs_java && !own.contains_key("JAVA_HOME") && !around.defaults.contains_key("JAVA_HOME") {
        return Err("its command needs JAVA_HOME, and the node has no Java\n\
                    hint: install one there, or start heddle-nm with --java-home"
            .into());
    }

    let in_logs = |name: &str| quoted(&format!("{}/{name}", around.log_folder));
    let mut lines = vec![format!("#!{SHELL}"), "set -o pipefail -e".into()];
    lines.extend(
        around.defaults.iter().chain(&around.fixed).map(|(name, it)| format!("export {name}={}", quoted(it))),
    );
    lines.push("export JVM_PID=$$".into());
    lines.extend(variables::in_order(&own).iter().map(|(name, value)| format!("export {name}=\"{value}\"")));
    lines.extend((!diverted.is_empty()).then(|| format!("exec {STDOUT}>&1 {STDERR}>&2")));
    // For those that read their own logs, as Flink's web UI does. The user's PATH may have none of these programs.
    let link = |(name, descriptor): (&&str, _)| {
        format!("command -p ln -sf /proc/$$/fd/{descriptor} {} || :", in_logs(name))
    };
    lines.extend(diverted.iter().map(link));
    let run = format!("exec {SHELL} -c \"{command}\"");
    if followed.is_empty() {
        lines.push(run);
    } else {
        // The container ends with its first process, so that must wait for the last lines, even when it is stopped.
        let files = Vec::from_iter(followed.into_iter().map(in_logs)).join(" ");
        lines.extend([
            format!("{{\nexport JVM_PID=$BASHPID\n{run}\n}} &"),
            "trap '' TERM".into(),
            format!("command -p tail -q -n +1 -F -s 0.2 --pid=$! {files} >&2 2>/dev/null || :"),
            "wait $!".into(),
        ]);
    }
    Ok(lines.join("\n") + "\n")
}

impl Surroundings<'_> {
    fn expand(&self, text: &str) -> String {
        let opens = if self.java_release >= Some(FIRST_CLOSED_JAVA) { ADD_OPENS } else { "" };
        let marks =
            [(MARK, self.log_folder), ("<CPS>", ":"), ("<ADD_OPENS>", opens), ("{{", "$"), ("}}", "")];
        marks.into_iter().fold(text.into(), |text, (mark, meaning)| text.replace(mark, meaning))
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    /// Gives its stdout, its stderr and its code, joined by bars.
    fn run(command: &str, environment: &[(&str, &str)]) -> Result<String, String> {
        let folder = tempfile::tempdir().unwrap();
        let environment = environment.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        let contract = Contract { command: command.into(), environment, ..Contract::default() };
        let around = Surroundings {
            defaults: &[("TZ", "it's $plain".into())].into(),
            fixed: [("USER", "ada".into())].into(),
            log_folder: folder.path().to_str().unwrap(),
            java_release: Some(17),
        };
        let ran = Command::new(SHELL).arg("-c").arg(write(&contract, &around)?).output().unwrap();
        let [stdout, stderr] = [ran.stdout, ran.stderr].map(|it| String::from_utf8(it).unwrap());
        Ok(format!("{}|{}|{}", stdout.trim(), stderr.trim(), ran.status.code().unwrap()))
    }

    #[test]
    fn a_script_does_what_hadoops_would() {
        for (command, environment, expected) in [
            ("echo {{A}}<CPS>b}}", &[("A", "{{B}}<CPS>a"), ("B", "$USER")][..], "ada:a:b||0"),
            ("printenv USER TZ", &[("USER", "root")], "ada\nit's $plain||0"),
            ("printenv TZ", &[("TZ", "$TZ!")], "it's $plain!||0"),
            (r#"printf %s, '$A' '\$A' "bare" $UNSET"#, &[("A", "a b")], "a b,$A,bare,||0"),
            ("echo <ADD_OPENS>", &[], &format!("{ADD_OPENS}||0")),
            (r"test $JVM_PID = \$\$", &[], "||0"),
            (
                "echo a 1> <LOG_DIR>/stdout | true; echo b > <LOG_DIR>/stderr; exit 3",
                &[("PATH", "/none")],
                "a|b|3",
            ),
            ("echo first > <LOG_DIR>/a.log; echo last >> <LOG_DIR>/a.log; exit 4", &[], "|first\nlast|4"),
            ("$JAVA_HOME/echo hi", &[("JAVA_HOME", "/bin")], "hi||0"),
        ] {
            assert_eq!(run(command, environment).unwrap(), expected, "{command}");
        }
    }

    #[test]
    fn a_command_that_needs_a_missing_java_is_told_so() {
        assert!(run("{{JAVA_HOME}}/bin/java", &[]).unwrap_err().contains("--java-home"));
    }
}
