//! Lets the node manager enforce the lease when its keeper is stopped, stuck, or too old to know leases.
//!
//! It finds the containers in the keeper's ledger, and uses the keeper's own means. So doing it twice is
//! harmless, and either can undo what the other did.

use std::{io, time::Duration};

use heddle_protocol::ContainerId;

use super::{
    CGROUP_ORIGIN, FOLDER, LEDGER,
    cgroups::{Group, Layout},
    container::Container,
    ledger::Ledger,
    link::KeeperSetup,
    procfs,
};

/// Allowed to the keeper for freezing, and then again to us, before the lease that was granted ends.
pub const MARGIN: Duration = Duration::from_millis(40);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intervention {
    Freeze,
    Thaw,
    Kill,
}

/// Freezes the leased containers when the ledger's lease ends. It is for a node manager whose core is not
/// yet running; that finds the lease out, and thaws them when it is renewed.
pub async fn guard_lease(setup: KeeperSetup) {
    let ledger = setup.data_dir.join(FOLDER).join(LEDGER);
    while let Some((until, mut leased)) = Ledger::peek_lease(&ledger) {
        let left =
            (Duration::from_micros(until) + MARGIN).saturating_sub(Duration::from_micros(procfs::uptime()));
        if left.is_zero() {
            leased.sort();
            return intervene(&setup, Intervention::Freeze, &leased);
        }
        // Briefly, since a sleep does not count the time for which the machine is suspended.
        tokio::time::sleep(left.min(Duration::from_secs(1))).await;
    }
}

/// Shortens the lease for the next node manager or keeper, in case this keeper never reads the order to.
pub fn cut_lease(setup: &KeeperSetup, until: u64) {
    if let Err(error) = Ledger::poke_lease(&setup.data_dir.join(FOLDER).join(LEDGER), until) {
        tracing::warn!(%error, "cannot note that the restart grace is over");
    }
}

/// `containers` must be in order.
pub fn intervene(setup: &KeeperSetup, intervention: Intervention, containers: &[ContainerId]) {
    if let Err(error) = try_to_intervene(setup, intervention, containers) {
        tracing::warn!(%error, "cannot make sure that the keeper enforces the lease");
    }
}

fn try_to_intervene(
    setup: &KeeperSetup,
    intervention: Intervention,
    containers: &[ContainerId],
) -> io::Result<()> {
    let folder = setup.data_dir.join(FOLDER);
    let tree = Layout::recorded(&setup.tree, &folder.join(CGROUP_ORIGIN));
    for (slot, entry) in Ledger::peek(&folder.join(LEDGER))? {
        if entry.held.exit.is_some() || containers.binary_search(&ContainerId(entry.held.container)).is_err()
        {
            continue;
        }
        let group = tree.as_ref().zip(entry.group).map(|(tree, name)| Group { tree, name });
        let (group, mut container) = (group.filter(|group| group.exists()), Container::new(entry, slot));
        // Once its first process has been reaped, the keeper kills the rest and its cgroup may be another's.
        let Some(leader) = container.find_leader() else { continue };
        container.leader = Some(leader);
        match intervention {
            Intervention::Kill => container.kill(group),
            Intervention::Thaw => drop(container.hold_still(false, group)),
            Intervention::Freeze => {
                container.set_frozen(true, group);
                group
                    .filter(|_| container.find_leader().is_none())
                    .map(|group| group.set_frozen(false))
                    .transpose()?;
            }
        }
    }
    Ok(())
}
