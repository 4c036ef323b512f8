//! Tasks, and their state folders.

use std::iter;

use heddle_protocol::units::Size;

use super::{list, maybe, table, text};
use crate::{JobStatus, StateFolder, TaskState, TaskStatus, wording};

/// Each standby has a row, under its task's.
pub fn tasks(job: &JobStatus, tasks: &[TaskStatus]) -> String {
    let copies = || tasks.iter().flat_map(|task| iter::once(task).chain(&task.standby_tasks));
    let runs = |task: &TaskStatus| task.state == TaskState::Running;
    let any_unready = copies().any(|task| runs(task) && !task.ready);
    let rows = copies().map(|task| {
        let stopped = wording::was_dismissed(job, task);
        [
            text(job.label(task.id)),
            wording::task_state(job, task),
            maybe(task.opportunistic.then_some("opportunistic")),
            maybe((any_unready && runs(task)).then_some(if task.ready { "ready" } else { "unready" })),
            maybe(task.node.as_ref()),
            maybe(task.state_node.as_ref()),
            maybe(task.container.as_ref()),
            maybe(task.pid),
            text(task.restarts),
            maybe(
                task.usage
                    .map(|usage| format!("{:.1}MiB", usage.memory_bytes as f64 / Size::mib(1).0 as f64)),
            ),
            maybe(task.usage.map(|usage| format!("{:.1}s", usage.cpu_seconds))),
            maybe(task.usage.map(|usage| usage.processes)),
            list(task.ports.iter().map(|(name, port)| format!("{name}={port}"))),
            list(task.gpus.iter().map(u32::to_string)),
            maybe(task.exit_code.filter(|_| !stopped)),
            maybe(task.reason.filter(|_| !stopped)),
            maybe(task.input.as_ref()),
            text(wording::task_note(job, task)),
        ]
    });
    let header = [
        "TASK",
        "STATE",
        "CLASS",
        "HEALTH",
        "NODE",
        "STATE-NODE",
        "CONTAINER",
        "PID",
        "RESTARTS",
        "MEMORY",
        "CPU",
        "PROCS",
        "PORTS",
        "GPUS",
        "EXIT",
        "REASON",
        "INPUT",
        "NOTE",
    ];
    table(header, rows)
}

pub fn state_folders(folders: &[StateFolder]) -> String {
    let rows = folders.iter().map(|folder| {
        let holder = match (folder.set_aside, folder.standby) {
            (true, _) => "set-aside".to_owned(),
            (false, Some(standby)) => format!("standby-{standby}"),
            (false, None) => "task".to_owned(),
        };
        let notes = [
            (folder.in_use, "in use"),
            (folder.missing, "missing"),
            (folder.unreachable, "its node did not answer"),
        ];
        [
            text(&folder.role),
            text(folder.index),
            text(&folder.node),
            holder,
            maybe(folder.bytes.map(Size)),
            maybe(folder.path.as_ref()),
            maybe(notes.into_iter().find_map(|(holds, note)| holds.then_some(note))),
        ]
    });
    table(["ROLE", "TASK", "NODE", "HOLDER", "SIZE", "PATH", "NOTE"], rows)
}

#[cfg(test)]
mod tests {
    use heddle_protocol::wire;

    use super::*;
    use crate::roles::tests::service;

    #[test]
    fn an_opportunistic_task_says_why_it_is_not_running() {
        for (state, yielding, waiting, expected) in [
            (wire::TaskState::Running, false, "", "0 running opportunistic 0"),
            (wire::TaskState::Running, true, "", "0 yielding opportunistic 0"),
            (wire::TaskState::Pending, false, "room", "0 queued opportunistic 0 waiting for room"),
        ] {
            let details = wire::ContainerDetails {
                opportunistic: true,
                yielding,
                waiting: waiting.into(),
                ..Default::default()
            };
            let task =
                wire::TaskStatus { state: state.into(), details: Some(details.into()), ..Default::default() };
            let shown = tasks(&service(&[("main", 0)]), &[task.into()]);
            assert_eq!(Vec::from_iter(shown.lines().nth(1).unwrap().split_whitespace()).join(" "), expected);
        }
    }
}
