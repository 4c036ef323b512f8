//! `heddle drain` and `undrain`.

use std::{collections::BTreeMap, io, process::ExitCode, time::Duration};

use heddle_protocol::units::format_duration;

use super::{
    args::{DrainFlags, Format},
    drain_progress,
    signals::interruption,
    tables::{self, plural},
    terminal::{inert, print, print_json, tell},
};
use crate::{Client, Error, NodeState, NodeStatus, Timeout};

/// The time that drains have left, by node, before an order that may take their deadlines away.
#[derive(Default)]
pub struct Deadlines(BTreeMap<String, Duration>);

impl Deadlines {
    pub async fn before(client: &Client, flags: DrainFlags) -> Result<Self, Error> {
        Ok(if flags.timeout == Timeout::Never { Self::of(client.nodes().await?) } else { Self::default() })
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn warn_of_any_lifted(&self, after: &[NodeStatus]) {
        let lifted = Vec::from_iter(self.lifted(after));
        lifted.iter().for_each(|warning| tell("warning", warning));
        if !lifted.is_empty() {
            tell("hint", "--timeout is `never` unless it is given; it counts from when a drain first began");
        }
    }

    fn of(nodes: Vec<NodeStatus>) -> Self {
        Self(nodes.into_iter().filter_map(|node| Some((node.name, node.drain?.time_left()?))).collect())
    }

    fn lifted(&self, after: &[NodeStatus]) -> impl Iterator<Item = String> {
        let endless =
            after.iter().filter(|node| node.drain.as_ref().is_some_and(|it| it.remaining_seconds < 0));
        endless.filter_map(|NodeStatus { name, .. }| {
            let left = format_duration(*self.0.get(name)?);
            Some(format!("the drain of {name} had {left} left, and now has no deadline"))
        })
    }
}

pub async fn drain(client: &Client, nodes: &[String], flags: DrainFlags) -> anyhow::Result<ExitCode> {
    let deadlines = Deadlines::before(client, flags).await?;
    let ordered = client.drain(nodes, flags.how()).await?;
    deadlines.warn_of_any_lifted(&ordered);
    if flags.wait {
        return wait(client, nodes, |nodes| report(nodes, flags.format)).await;
    }
    report(&ordered, flags.format)?;
    Ok(ExitCode::SUCCESS)
}

pub async fn undrain(client: &Client, nodes: &[String], format: Format) -> anyhow::Result<()> {
    Ok(report(&client.undrain(nodes).await?, format)?)
}

/// Waits until none of the nodes is draining, shows them, and says what went badly.
pub async fn wait(
    client: &Client,
    nodes: &[String],
    show: impl FnOnce(&[NodeStatus]) -> io::Result<()>,
) -> anyhow::Result<ExitCode> {
    let interrupted = interruption()?;
    let settled = tokio::select! {
        settled = drain_progress::follow(client, nodes) => settled?,
        Ok(code) = interrupted => {
            tell("note", "the drain goes on; `heddle nodes` shows how it stands");
            return Ok(code.into());
        }
    };
    let problems = Vec::from_iter(settled.iter().filter_map(problem));
    let shown = show(&settled);
    problems.iter().for_each(|problem| tell("error", problem));
    // A closed pipe must not turn a bad drain into a good one.
    if problems.is_empty() { Ok(shown.map(|()| ExitCode::SUCCESS)?) } else { Ok(ExitCode::FAILURE) }
}

pub fn report(nodes: &[NodeStatus], format: Format) -> io::Result<()> {
    if format.json {
        return print_json(&nodes);
    }
    nodes.iter().try_for_each(|node| {
        let more = node.drain.as_ref().map(tables::drain_summary).filter(|more| !more.is_empty());
        let more = more.map(|more| format!(": {more}")).unwrap_or_default();
        print(inert(&format!("{} {}{more}", node.name, node.state)))
    })
}

/// Of a node that is no longer draining.
fn problem(node: &NodeStatus) -> Option<String> {
    let (killed, schedules) =
        node.drain.as_ref().map_or((0, 0), |drain| (drain.killed, drain.schedules_left));
    match (node.state, killed) {
        (NodeState::Decommissioned, 0) if schedules == 0 => None,
        (NodeState::Decommissioned, 0) => Some(format!(
            "{} still has the only copy of the state of {}\n\
             hint: keep its node manager running until each has had a run, which fetches that",
            node.name,
            plural(schedules, "schedule")
        )),
        (NodeState::Decommissioned, killed) => Some(format!(
            "the drain of {} cut short {}\nhint: `heddle events` shows whose",
            node.name,
            plural(killed, "container")
        )),
        _ => Some(format!("the drain of {} was called off", node.name)),
    }
}

#[cfg(test)]
mod tests {
    use heddle_protocol::wire::DrainStatus;

    use super::*;
    use crate::drains::tests::node;

    #[test]
    fn only_a_deadline_that_was_there_and_has_gone_is_warned_of() {
        let nodes = |left: [Option<u64>; 3]| {
            let named = ["lifted", "kept", "endless"].into_iter().zip(left);
            Vec::from_iter(named.map(|(name, left)| node(name, DrainStatus::WaitContainer, left).into()))
        };
        let deadlines = Deadlines::of(nodes([Some(90_000), Some(5000), None]));
        assert_eq!(
            Vec::from_iter(deadlines.lifted(&nodes([None, Some(0), None]))),
            ["the drain of lifted had 1m 30s left, and now has no deadline"]
        );
    }

    #[test]
    fn only_a_drain_that_ends_with_nothing_killed_is_a_success() {
        for (status, killed, expected) in [
            (DrainStatus::Decommissioned, 0, None),
            (DrainStatus::Decommissioned, 2, Some("the drain of n1 cut short 2 containers")),
            (DrainStatus::None, 0, Some("the drain of n1 was called off")),
        ] {
            let mut node = NodeStatus::from(node("n1", status, None));
            node.drain.iter_mut().for_each(|drain| drain.killed = killed);
            assert_eq!(problem(&node).as_deref().and_then(|problem| problem.lines().next()), expected);
        }
    }
}
