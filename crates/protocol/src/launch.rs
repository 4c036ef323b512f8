//! The rules for how a container's process is started: its command, variables, ports and secrets.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use crate::{
    shipping,
    spec::{
        Invalid, PEER_LIMIT, PORT_LIMIT, SECRETS_PER_JOB, STRING_LIMIT, check_name, check_size, check_string,
        require,
    },
    units::{Size, format_duration},
    wire::Launch,
};

/// The variables that Heddle sets for a task, besides one for each port.
pub const TASK_VARIABLES: [&str; 16] = [
    "HEDDLE_JOB_ID",
    "HEDDLE_JOB_NAME",
    "HEDDLE_ROLE",
    "HEDDLE_TASK",
    "HEDDLE_TASKS",
    "HEDDLE_INPUT",
    "HEDDLE_NODE",
    "HEDDLE_HOST",
    "HEDDLE_CONTAINER_ID",
    "HEDDLE_EPOCH",
    "HEDDLE_STANDBY",
    "HEDDLE_COPY",
    "HEDDLE_SECRETS_DIR",
    "HEDDLE_STATE_DIR",
    "HEDDLE_PEERS",
    FIRST_TASK_HOST,
];

/// Which of the variables that not every task has are given to one.
#[derive(Clone, Copy, Debug, Default)]
pub struct Given {
    /// `HEDDLE_INPUT`.
    pub input: bool,
    /// `HEDDLE_STATE_DIR`.
    pub state: bool,
    /// `HEDDLE_PEERS`.
    pub peers: bool,
    /// `HEDDLE_TASK0_HOST` and `HEDDLE_TASK0_PORT_<NAME>`.
    pub gang: bool,
}

/// A task that ignores SIGTERM holds up whoever kills it for this long at most.
const GRACE_LIMIT: Duration = Duration::from_secs(3600);
/// What the `${HEDDLE_…}` of a command may grow to. Linux takes no larger command line by default.
const EXPANSION_LIMIT: Size = Size::mib(2);
const PORT_PREFIX: &str = "HEDDLE_PORT_";
/// The host of a gang's first task.
pub const FIRST_TASK_HOST: &str = "HEDDLE_TASK0_HOST";
pub(crate) const FIRST_TASK_PORT_PREFIX: &str = "HEDDLE_TASK0_PORT_";

/// Whether Heddle sets the variable with this name.
pub fn is_task_variable(name: &[u8]) -> bool {
    [PORT_PREFIX, FIRST_TASK_PORT_PREFIX].iter().any(|prefix| name.starts_with(prefix.as_bytes()))
        || TASK_VARIABLES.iter().any(|known| known.as_bytes() == name)
}

/// The variable that holds the port with this name.
pub fn port_variable(name: &str) -> String {
    format!("{PORT_PREFIX}{}", name.to_ascii_uppercase().replace('-', "_"))
}

/// The variable that holds the port with this name of a gang's first task.
pub fn first_task_port_variable(name: &str) -> String {
    port_variable(name).replacen(PORT_PREFIX, FIRST_TASK_PORT_PREFIX, 1)
}

/// Replaces each `${HEDDLE_…}` for which `lookup` has a value. Every other byte stays as it is.
pub fn expand<'a>(argument: &[u8], mut lookup: impl FnMut(&[u8]) -> Option<&'a [u8]>) -> Vec<u8> {
    let (mut expanded, mut rest) = (Vec::with_capacity(argument.len()), argument);
    while let Some((&first, after_first)) = rest.split_first() {
        let mut reference = || {
            let inside = rest.strip_prefix(b"${").filter(|inside| inside.starts_with(b"HEDDLE_"))?;
            let length = inside.iter().position(|&byte| !byte.is_ascii_alphanumeric() && byte != b'_')?;
            let after = inside[length..].strip_prefix(b"}")?;
            Some((lookup(&inside[..length])?, after))
        };
        let (piece, after) = reference().unwrap_or((std::slice::from_ref(&first), after_first));
        expanded.extend_from_slice(piece);
        rest = after;
    }
    expanded
}

impl Launch {
    /// Checks that the process can be started as described.
    pub fn validate(&self, given: Given) -> Result<(), Invalid> {
        check_size(self, [self])?;
        if self.has_contract() {
            let is_alone = self.argv.is_empty() && self.script.is_empty() && self.workdir.is_empty();
            require(
                is_alone && !self.interactive,
                "contract",
                "cannot have a command, a workdir or a terminal",
            )?;
        } else {
            self.check_command("command", &self.argv, &self.script, given)?;
        }
        for variable in &self.env {
            let key = format!("env.{}", String::from_utf8_lossy(&variable.name).escape_debug());
            check_variable(&key, &variable.name)?;
            check_string(&key, &[&*variable.name, &variable.value].concat())?;
        }
        check_string("workdir", &self.workdir)?;
        require(
            self.workdir.first().is_none_or(|&byte| byte == b'/'),
            "workdir",
            "must be an absolute path",
        )?;
        let problem = "cannot be combined with `package` or `files`, which go into a fresh folder";
        require(self.workdir.is_empty() || self.resources.is_empty(), "workdir", problem)?;
        require(
            self.stop_grace_ms <= GRACE_LIMIT.as_millis() as u64,
            "stop_grace",
            format!("is longer than the limit of {}", format_duration(GRACE_LIMIT)),
        )?;
        self.check_ports()?;
        self.check_secrets()?;
        self.check_health(given)?;
        let all_match = self.resources.iter().all(|it| it.local.is_some() == self.has_contract());
        require(all_match, "files", "must be local resources if there is a contract, and only then")?;
        shipping::validate(&self.resources)
    }

    /// Whether it is a YARN container's.
    pub fn has_contract(&self) -> bool {
        !self.contract.is_empty()
    }

    /// The ports that it asks for by number, in order.
    pub fn fixed_ports(&self) -> Vec<u32> {
        Vec::from_iter(self.ports.values().copied().filter(|&port| port != 0).collect::<BTreeSet<_>>())
    }

    /// The secrets that it is given, as files or as variables.
    pub fn secret_names(&self) -> impl Iterator<Item = &str> {
        self.secrets.iter().chain(self.secret_env.values()).map(String::as_str)
    }

    fn check_ports(&self) -> Result<(), Invalid> {
        require(self.ports.len() <= PORT_LIMIT, "ports", format!("has more than the limit of {PORT_LIMIT}"))?;
        let (mut variables, mut numbers) = (BTreeSet::new(), BTreeSet::new());
        for (name, &port) in &self.ports {
            let key = format!("ports.{}", name.escape_debug());
            let plain = (1..=64).contains(&name.len())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
            require(plain, &key, "must be named with up to 64 letters, digits, `_` and `-`")?;
            require(
                variables.insert(port_variable(name)),
                &key,
                format!("would share {} with another", port_variable(name)),
            )?;
            require(u16::try_from(port).is_ok(), &key, "must be \"auto\", or from 1 to 65535")?;
            require(port == 0 || numbers.insert(port), &key, "has the same number as another")?;
        }
        Ok(())
    }

    fn check_secrets(&self) -> Result<(), Invalid> {
        require(
            self.secret_names().count() <= SECRETS_PER_JOB,
            "secrets",
            format!("has more than the limit of {SECRETS_PER_JOB}"),
        )?;
        let check = |key: &str, name| {
            check_name(name)
                .map_err(|problem| Invalid::new(key, format!("takes a secret's name, which {problem}")))
        };
        self.secrets.iter().try_for_each(|name| check("secrets", name))?;
        self.secret_env.iter().try_for_each(|(variable, name)| {
            let key = format!("secret_env.{}", variable.escape_debug());
            check_variable(&key, variable.as_bytes()).and_then(|()| check(&key, name))
        })
    }

    pub(crate) fn check_command(
        &self,
        key: &str,
        argv: &[Vec<u8>],
        script: &[u8],
        given: Given,
    ) -> Result<(), Invalid> {
        let has_program = argv.first().is_some_and(|program| !program.is_empty());
        require(has_program == script.trim_ascii().is_empty(), key, "must name a program")?;
        argv.iter().map(Vec::as_slice).chain([script]).try_for_each(|text| check_string(key, text))?;
        self.check_references(key, argv, given)
    }

    /// A misspelt `${HEDDLE_…}` would otherwise reach the program unnoticed.
    pub(crate) fn check_references(
        &self,
        key: &str,
        arguments: &[Vec<u8>],
        given: Given,
    ) -> Result<(), Invalid> {
        let in_gang = given.gang;
        let given = TASK_VARIABLES.into_iter().filter(|&name| match name {
            "HEDDLE_INPUT" => given.input,
            "HEDDLE_STATE_DIR" => given.state,
            "HEDDLE_PEERS" => given.peers,
            FIRST_TASK_HOST => given.gang,
            "HEDDLE_SECRETS_DIR" => !self.secrets.is_empty(),
            _ => true,
        });
        let given: Vec<_> =
            given.map(str::to_owned).chain(self.ports.keys().map(|name| port_variable(name))).collect();
        // The most that each can become. A number or a name is short, and an input is not yet known.
        let longest = |name: &str| if name == "HEDDLE_INPUT" { STRING_LIMIT.0 } else { 4096 };
        let own = self.env.iter().map(|variable| (&*variable.name, variable.value.len() as u64));
        let set: BTreeMap<_, _> =
            own.chain(given.iter().map(|name| (name.as_bytes(), longest(name)))).collect();
        let (mut unset, mut expanded) = (None, 0);
        for argument in arguments {
            expand(argument, |name| {
                match set.get(name) {
                    Some(length) => expanded += length,
                    // Only the whole job says which there are.
                    None if in_gang && name.starts_with(FIRST_TASK_PORT_PREFIX.as_bytes()) => expanded += 5,
                    None => drop(unset.get_or_insert_with(|| String::from_utf8_lossy(name).into_owned())),
                }
                None
            });
        }
        let problem =
            format!("uses ${{HEDDLE_…}} so often that it could pass the limit of {EXPANSION_LIMIT}");
        require(expanded <= EXPANSION_LIMIT.0, key, problem)?;
        let Some(name) = unset else { return Ok(()) };
        let hint = match &*name {
            "HEDDLE_INPUT" => "it is set only with `each_line`".to_owned(),
            "HEDDLE_SECRETS_DIR" => "it is set only with `secrets`".to_owned(),
            "HEDDLE_STATE_DIR" => "it is set only with `stateful = true`".to_owned(),
            "HEDDLE_PEERS" => format!("it is set only in a job of at most {PEER_LIMIT} tasks"),
            _ if name.starts_with("HEDDLE_TASK0_") => "it is set only with `gang = true`".to_owned(),
            _ => format!("its tasks get {}", given.join(", ")),
        };
        require(false, key, format!("uses ${{{name}}}, which is not set\nhint: {hint}"))
    }
}

fn check_variable(key: &str, name: &[u8]) -> Result<(), Invalid> {
    require(
        !name.is_empty() && !name.contains(&b'=') && !name.contains(&0),
        key,
        "is not a variable's name",
    )?;
    require(!is_task_variable(name), key, "is set by Heddle; choose another name")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_launch_cannot_cost_a_node_much() {
        let echo = |times| Launch {
            argv: vec![b"echo".into(), b"${HEDDLE_INPUT}".repeat(times)],
            ..Launch::default()
        };
        assert!(echo(16).validate(Given { input: true, ..Given::default() }).is_ok());
        assert!(
            echo(17)
                .validate(Given { input: true, ..Given::default() })
                .unwrap_err()
                .problem
                .contains("limit of 2MiB")
        );
        let stubborn = Launch { stop_grace_ms: 3_600_001, ..echo(0) };
        assert_eq!(
            stubborn.validate(Given::default()).unwrap_err().to_string(),
            "`stop_grace` is longer than the limit of 1h"
        );
    }

    #[test]
    fn only_heddle_references_are_expanded() {
        for (argument, expected) in [
            ("${HEDDLE_TASK}", "7"),
            ("a${HEDDLE_TASK}b${HEDDLE_TASK}", "a7b7"),
            ("$${HEDDLE_TASK}}", "$7}"),
            ("${HEDDLE_INPUT}", "${HEDDLE_TASK}"),
            ("$HEDDLE_TASK ${HOME} $$ {{x}}", "$HEDDLE_TASK ${HOME} $$ {{x}}"),
            ("${HEDDLE_TASK:-0} ${HEDDLE_TASK", "${HEDDLE_TASK:-0} ${HEDDLE_TASK"),
        ] {
            let expanded = expand(argument.as_bytes(), |name| match name {
                b"HEDDLE_INPUT" => Some(b"${HEDDLE_TASK}"),
                _ => Some(b"7"),
            });
            assert_eq!(String::from_utf8_lossy(&expanded), expected);
        }
    }
}
