//! The table of resource managers.

use super::{maybe, table, text};
use crate::{ManagerState, ManagerStatus};

pub fn managers(managers: &[ManagerStatus]) -> String {
    let rows = managers.iter().map(|manager| {
        let state = match manager.state {
            ManagerState::Leader => "leader",
            ManagerState::Standby => "standby",
            ManagerState::Unreachable => "unreachable",
        };
        [
            text(&manager.address),
            state.into(),
            maybe(manager.epoch),
            maybe(manager.release.as_ref()),
            maybe(manager.protocol),
            maybe(manager.trouble.as_ref()),
        ]
    });
    table(["ADDRESS", "STATE", "EPOCH", "RELEASE", "PROTOCOL", "TROUBLE"], rows)
}
