//! The rules for a task's health check.

use crate::{
    launch::{Given, expand},
    spec::{Invalid, check_string, require},
    wire::{Launch, health::Check},
};

/// Checks that come faster would cost the node more than the task does.
const LEAST_INTERVAL_MS: u64 = 10;
const LOOPBACK: [&str; 3] = ["127.0.0.1", "localhost", "[::1]"];
const OWN_HOST: &str = "${HEDDLE_HOST}";

impl Launch {
    pub(crate) fn check_health(&self, given: Given) -> Result<(), Invalid> {
        let Some(health) = &self.health else { return Ok(()) };
        let least = format!("must be at least {LEAST_INTERVAL_MS}ms");
        require(health.interval_ms >= LEAST_INTERVAL_MS, "health.interval", &least)?;
        require(health.timeout_ms >= LEAST_INTERVAL_MS, "health.timeout", &least)?;
        require(
            health.deadline_ms > health.interval_ms,
            "health.deadline",
            "must be longer than `health.interval`",
        )?;
        match &health.check {
            None => require(false, "health", "needs one of `http`, `tcp` and `command`"),
            Some(Check::Command(command)) => {
                self.check_command("health.command", &command.argv, &command.script, given)
            }
            Some(Check::Tcp(port)) => {
                let problem = format!("must name one of the job's `ports`, not `{}`", port.escape_debug());
                require(self.ports.contains_key(port), "health.tcp", problem)
            }
            Some(Check::Http(url)) => {
                check_string("health.http", url.as_bytes())?;
                self.check_references("health.http", &[url.clone().into()], given)?;
                let example = "hint: write it like http://127.0.0.1:${HEDDLE_PORT_HTTP}/ready";
                require(
                    is_on_node(url, OWN_HOST),
                    "health.http",
                    format!("must be an http URL on the task's own node\n{example}"),
                )
            }
        }
    }
}

/// Whether a check's URL leads to the node whose host is written `own`. The node manager makes the request,
/// so a job must not be able to aim it at another machine.
pub fn is_on_node(url: &str, own: &str) -> bool {
    let Some(rest) = url.strip_prefix("http://") else { return false };
    let authority = rest.split(['/', '?']).next().unwrap_or_default();
    let is_number = |digits: &[u8]| !digits.is_empty() && digits.iter().all(u8::is_ascii_digit);
    LOOPBACK.into_iter().chain([own]).filter_map(|host| authority.strip_prefix(host)).any(|port| {
        // Only the port variables are sure to hold a number.
        let port = expand(port.as_bytes(), |name| name.starts_with(b"HEDDLE_PORT_").then_some(b"1"));
        port.is_empty() || port.strip_prefix(b":").is_some_and(is_number)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_check_can_be_aimed_only_at_its_own_node() {
        for url in
            ["http://127.0.0.1:${HEDDLE_PORT_HTTP}/a?b", "http://localhost", "http://${HEDDLE_HOST}:80/"]
        {
            assert!(is_on_node(url, OWN_HOST), "{url}");
        }
        for url in [
            "https://localhost/",
            "http://example.org/",
            "http://localhost.example.org/",
            "http://localhost:80@example.org/",
            "http://localhost:${HEDDLE_INPUT}/",
            "http://localhost${HEDDLE_PORT_HTTP}/",
        ] {
            assert!(!is_on_node(url, OWN_HOST), "{url}");
        }
        assert!(is_on_node("http://127.0.0.12:80/", "127.0.0.12"));
    }
}
