//! Taking a container into our care: by starting it, or from the keeper before us.

use heddle_protocol::wire::{Exit, ExitReason};
use rustix::{
    event::epoll::{self, EventData, EventFlags},
    process::{self, Pid, PidfdFlags},
};

use super::{Child, Containers, watching::Awaited};
use crate::keeper::{
    cgroups::Tenancy,
    container::Container,
    ledger::{Entry, Slot},
    procfs,
    protocol::{Held, Launch, Process, Recipe, Streams},
    spawn::{Confinement, Stdio, node_fault},
};

impl Containers {
    pub(super) fn launch(&mut self, Launch { label, limits, recipe, needs_lease }: Launch) {
        let id = label.container;
        self.release(id);
        let held = Held { container: id, record: label.record, ..Held::default() };
        let entry = Entry { held, limits, leased: label.leased, ..Entry::default() };
        let mut container = Container::new(entry, self.ledger.reserve());
        container.notes = self.notes.share(label.notes);
        let started = self.start(&mut container, recipe, needs_lease);
        container.leader = started.as_ref().ok().copied();
        container.entry.held.pid = container.leader.map_or(0, |pid| pid.as_raw_pid().cast_unsigned());
        container.entry.held.born = procfs::uptime();
        self.children.extend(container.leader.map(|pid| (pid, Child::Leader(id))));
        self.track(container);
        match started {
            Ok(_) => self.announce(id),
            Err(exit) => self.finish(id, exit),
        }
    }

    fn start(
        &mut self,
        container: &mut Container,
        recipe: Option<Recipe>,
        needs_lease: bool,
    ) -> Result<Pid, Exit> {
        let stdio =
            if let Some(Recipe::Spawn(process)) = &recipe { self.stdio(process)? } else { Stdio::Logs };
        if (needs_lease || container.entry.leased) && self.lease.is_out() {
            return Err(Exit::because(ExitReason::NodeFault, "its node's lease ran out just then"));
        }
        if let (Some(cgroups), Some(limits)) = (&mut self.cgroups, &container.entry.limits) {
            let (tenancy, cpu_base) =
                cgroups.take(limits).map_err(|error| node_fault("cannot make a cgroup", error))?;
            container.entry.cpu_base = cpu_base;
            (container.entry.group, container.tenancy) = (Some(tenancy.name), Some(tenancy));
        }
        self.ledger
            .write(container.slot, &container.entry)
            .map_err(|error| node_fault("cannot write the keeper's ledger", error))?;
        let stamp = self.ledger.stamp(container.slot);
        match recipe {
            Some(Recipe::Spawn(process)) => {
                let confinement = Confinement::of(container.group(&self.cgroups), container.entry.limits)?;
                self.spawner.spawn(&process, stdio, Confinement { stamp: Some(stamp), ..confinement })
            }
            Some(Recipe::UseSpare(handover)) => self.masters.hand_over(handover, &mut self.spawner, stamp),
            None => Err(Exit::because(ExitReason::NodeFault, "the keeper is too old for this; restart it")),
        }
    }

    pub(super) fn stdio(&mut self, process: &Process) -> Result<Stdio, Exit> {
        if process.streams() == Streams::Logs {
            return Ok(Stdio::Logs);
        }
        let passed = Vec::from_iter(self.passed.drain(..self.passed.len().min(3))).try_into();
        passed
            .map(Stdio::Given)
            .map_err(|_| Exit::because(ExitReason::NodeFault, "the keeper was passed no streams"))
    }

    pub(super) fn adopt(&mut self, slot: Slot, entry: Entry) {
        let (id, mut container) = (entry.held.container, Container::new(entry, slot));
        if container.entry.held.exit.is_some() {
            return self.track(container);
        }
        let group =
            self.cgroups.as_ref().zip(container.entry.group).map(|(cgroups, name)| cgroups.group(name));
        container.tenancy = group
            .filter(|group| group.exists())
            .map(|group| Tenancy { name: group.name, alarm: group.oom_alarm().ok().flatten() });
        let found = Pid::from_raw(container.entry.held.pid.cast_signed()).and_then(|pid| {
            // Opened before the check, so that the check is of the process that is watched.
            let pidfd = process::pidfd_open(pid, PidfdFlags::empty()).ok()?;
            container.find_leader()?;
            epoll::add(&self.alarms, &pidfd, EventData::new_u64(id), EventFlags::IN).ok()?;
            Some((pid, pidfd))
        });
        (container.leader, container.pidfd) = found.unzip();
        let gone = container.leader.is_none();
        self.track(container);
        if gone {
            self.adoptee_ended(id);
        } else {
            // An alarm that was raised while there was no keeper is not raised again.
            self.awaited.push((id, Awaited::OomKill { rechecks: 0 }));
        }
    }
}
