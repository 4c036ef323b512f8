//! Processes that are started beside a container's own: by `heddle exec`, or as health checks.

use heddle_protocol::wire::{Exit, ExitReason};
use rustix::process::{self, Signal};

use super::{Child, Containers};
use crate::keeper::{
    cgroups::Group,
    protocol::{Exec, News, SessionEnd},
    spawn::Confinement,
};

impl Containers {
    pub(super) fn exec(&mut self, &Exec { container: id, session, ref process }: &Exec) {
        let started = self.stdio(process).and_then(|stdio| {
            let freezing = self.is_freezing(id);
            let container = self
                .held
                .get_mut(&id)
                .filter(|container| container.leader.is_some() && !container.is_still() && !freezing);
            let container = container
                .ok_or_else(|| Exit::because(ExitReason::LaunchFailed, "the task is not running"))?;
            let group = container.group(&self.cgroups);
            let shares_a_fate = group.is_some_and(Group::dies_as_one);
            let confinement =
                Confinement { shares_a_fate, ..Confinement::of(group, container.entry.limits)? };
            self.spawner.spawn(process, stdio, confinement).inspect(|&pid| container.sessions.push(pid))
        });
        match started {
            Ok(pid) => drop(self.children.insert(pid, Child::Session { container: id, session })),
            Err(exit) => self.news.push(News::SessionEnded(SessionEnd { session, exit })),
        }
    }

    pub(super) fn kill_sessions(&self, chosen: impl Fn(u64) -> bool) {
        for (&pid, _) in self
            .children
            .iter()
            .filter(|(_, child)| matches!(child, Child::Session { session, .. } if chosen(*session)))
        {
            let _ = process::kill_process(pid, Signal::KILL);
        }
    }
}
