//! Nodes, their drains, and the lists of hosts.

use heddle_protocol::units::{Size, format_duration};

use super::{amounts, list, maybe, plural, table, text};
use crate::{Blocker, DrainProgress, DrainStatus, Hosts, NodeStatus, wording::node_notes};

/// The most jobs that a drain's line names. `--json` has more.
const NAMED_BLOCKERS: usize = 3;

pub fn nodes(nodes: &[NodeStatus]) -> String {
    let rows = nodes.iter().map(|node| {
        let notes = Vec::from_iter(node_notes(node).chain(node.drain.iter().flat_map(drain_obstacles)));
        let drain = node.drain.as_ref().filter(|_| node.is_draining());
        let named = node
            .resources
            .iter()
            .map(|(name, count)| format!("{name}={}/{count}", node.resources_used.get(name).unwrap_or(&0)));
        [
            text(&node.name),
            text(node.state),
            maybe(drain.map(|drain| drain.status)),
            maybe(
                drain.and_then(DrainProgress::time_left).map(|left| format_duration(left).replace(' ', "")),
            ),
            format!("{}/{}", node.cpus_used, node.cpus),
            format!("{}/{}", Size(node.memory_bytes_used), Size(node.memory_bytes)),
            maybe((node.gpus > 0).then(|| format!("{}/{}", node.gpus_used, node.gpus))),
            list(named),
            amounts(node.opportunistic),
            text(node.containers),
            node.enforcement.map_or_else(|| text("unknown"), text),
            text(&node.address),
            maybe(node.yarn_address.as_ref()),
            maybe(node.rack.as_ref()),
            list(node.labels.iter().map(|(name, value)| format!("{name}={value}"))),
            text(notes.join("; ")),
        ]
    });
    table(
        [
            "NAME",
            "STATE",
            "DRAIN",
            "TIME-LEFT",
            "CPUS",
            "MEMORY",
            "GPUS",
            "RESOURCES",
            "OPPORTUNISTIC",
            "CONTAINERS",
            "ENFORCEMENT",
            "ADDRESS",
            "YARN",
            "RACK",
            "LABELS",
            "NOTE",
        ],
        rows,
    )
}

/// "wait_container, 5m left; ada/web (j7): 2 tasks".
pub fn drain_summary(drain: &DrainProgress) -> String {
    let left = drain.time_left().map(|left| format!(", {} left", format_duration(left))).unwrap_or_default();
    let status = (drain.status != DrainStatus::Decommissioned).then(|| format!("{}{left}", drain.status));
    Vec::from_iter(status.into_iter().chain(drain_obstacles(drain))).join("; ")
}

/// What a drain waits for, and what it has cost.
pub fn drain_obstacles(drain: &DrainProgress) -> Vec<String> {
    let blocker = |Blocker { job, name, user, what }: &Blocker| {
        text(format!("{user}/{name} ({job}): {what}").trim_end_matches([':', ' ']))
    };
    let mut obstacles = Vec::from_iter(drain.blockers.iter().take(NAMED_BLOCKERS).map(blocker));
    let unnamed = drain.job_count.saturating_sub(obstacles.len() as u32);
    obstacles.extend((unnamed > 0).then(|| plural(unnamed, "more job")));
    obstacles.extend((drain.killed > 0).then(|| format!("{} cut short", plural(drain.killed, "container"))));
    obstacles.extend(drain.note.as_ref().map(text));
    obstacles
}

pub fn hosts(hosts: &Hosts) -> String {
    let none = String::new;
    let included = hosts.include.iter().map(|host| [text(host), text("include"), none(), none()]);
    let excluded =
        hosts.exclude.iter().map(|it| [text(&it.host), text("exclude"), maybe(it.timeout), none()]);
    table(["HOST", "LIST", "TIMEOUT", "NOTE"], included.chain(excluded))
}

#[cfg(test)]
mod tests {
    use heddle_protocol::{
        Resources,
        wire::DrainStatus::{Decommissioned, None as InService, WaitContainer},
    };

    use super::*;
    use crate::drains::tests::node;

    #[test]
    fn a_node_shows_its_drain_and_what_else_it_holds() {
        let (mut busy, mut done) = (node("a", WaitContainer, Some(61_000)), node("b", Decommissioned, None));
        busy.named.insert("fpga".into(), 2);
        busy.opportunistic = Some(Resources { millicpus: 1500, ..Resources::default() });
        busy.drain.as_mut().unwrap().jobs = 3;
        busy.drain.as_mut().unwrap().blockers[0].what = "\x1b[2J\nb".into();
        (done.connected, done.drain.as_mut().unwrap().killed) = (false, 1);
        let shown = nodes(&[busy.into(), done.into()]);
        let rows = Vec::from_iter(shown.lines().map(|row| Vec::from_iter(row.split_whitespace()).join(" ")));
        assert_eq!(
            rows,
            [
                "NAME STATE DRAIN TIME-LEFT CPUS MEMORY RESOURCES OPPORTUNISTIC CONTAINERS ENFORCEMENT NOTE",
                "a draining wait_container 1m1s 0/0 0B/0B fpga=0/2 cpus=1.5 0 unknown ada/web (j7): \\u{1b}[2J; 2 more jobs",
                "b decommissioned - - 0/0 0B/0B - - 0 unknown not connected; 1 container cut short",
            ]
        );
        assert!(!nodes(&[node("a", InService, None).into()]).contains("DRAIN"));
    }
}
