//! Notices that a data folder is a copy, or has been put in another machine.
//!
//! The original may still be in use, and two node managers with one identity would take turns at ending each
//! other's containers. So a copy presents itself as another machine that wants the same name, which the
//! resource manager allows only once the first is lost. Its tasks' state and logs stay its own.

use std::{collections::BTreeSet, fs, io, os::unix::fs::MetadataExt, path::Path};

use anyhow::Context;
use heddle_protocol::files::{if_found, write_private};
use serde::{Deserialize, Serialize};

use crate::{boot::Boot, keeper};

/// In the data folder.
const FILE: &str = "seat";

/// Where a data folder was when it was last used.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Seat {
    /// A copy of the folder has another.
    inode: u64,
    boot: String,
    /// The addresses of the machine's network cards. A clone of a machine has others.
    cards: BTreeSet<String>,
    /// Empty until the folder is found elsewhere, and then random.
    mark: String,
}

impl Seat {
    fn is_same_as(&self, earlier: &Self, is_same_boot: bool) -> bool {
        // Cards come and go, and a container has none of its own.
        let has_other_cards =
            !self.cards.is_empty() && !earlier.cards.is_empty() && self.cards.is_disjoint(&earlier.cards);
        self.inode == earlier.inode && (is_same_boot || !has_other_cards)
    }
}

/// What must be added to the node's identity, so that no other copy of its data folder has the same.
pub fn mark(data_dir: &Path, is_only_copy: bool) -> anyhow::Result<String> {
    let (path, boot) = (data_dir.join(FILE), Boot::current().context("cannot read /proc")?);
    let unreadable =
        || format!("cannot read {}\nhint: if this folder was never a copy, delete that file", path.display());
    let bytes = if_found(fs::read(&path)).with_context(unreadable)?;
    let earlier: Option<Seat> =
        bytes.as_deref().map(serde_json::from_slice).transpose().with_context(unreadable)?;
    let mark = earlier.as_ref().map(|earlier| earlier.mark.clone()).unwrap_or_default();
    let mut seat =
        Seat { inode: data_dir.metadata()?.ino(), boot: boot.name(), cards: network_cards(), mark };
    let save = |seat: &Seat| write_private(&path, &serde_json::to_string(seat)?);
    let has_moved = |earlier: &Seat| !seat.is_same_as(earlier, boot.is_named(earlier.boot.as_bytes()));
    if !is_only_copy && earlier.as_ref().is_some_and(has_moved) {
        tracing::warn!(
            "the data folder is a copy, or comes from another machine, so this is a new node under an old name"
        );
        seat.mark = hex::encode(&uuid::Uuid::new_v4().as_bytes()[..6]);
        keeper::disown_containers(data_dir)
            .and_then(|()| save(&seat))
            .and_then(|()| fs::File::open(data_dir)?.sync_all())
            .context("cannot note that the data folder has moved")?;
    } else if earlier.as_ref() != Some(&seat) {
        // On a full disk, what was noted before will do.
        let _: io::Result<()> = save(&seat);
    }
    Ok(seat.mark)
}

/// Without addresses that are made up, as a bridge's is.
fn network_cards() -> BTreeSet<String> {
    let interfaces = fs::read_dir("/sys/class/net").into_iter().flatten().flatten().map(|entry| entry.path());
    let is_random = |card: &Path| fs::read(card.join("addr_assign_type")).is_ok_and(|kind| kind != b"0\n");
    let cards = interfaces.filter(|interface| interface.join("device").exists() && !is_random(interface));
    let addresses =
        cards.filter_map(|card| Some(fs::read_to_string(card.join("address")).ok()?.trim().to_owned()));
    addresses.filter(|address| !address.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reboot_or_a_change_of_cards_is_no_move_but_both_together_are() {
        let seat = |inode, boot: &str, cards: &str| Seat {
            inode,
            boot: boot.into(),
            cards: cards.chars().map(String::from).collect(),
            mark: String::new(),
        };
        for (now, is_same) in [
            (seat(1, "first", "ab"), true),
            (seat(1, "first", "c"), true),
            (seat(1, "second", "bc"), true),
            (seat(1, "second", ""), true),
            (seat(1, "second", "c"), false),
            (seat(2, "first", "ab"), false),
        ] {
            assert_eq!(now.is_same_as(&seat(1, "first", "ab"), now.boot == "first"), is_same, "{now:?}");
        }
    }
}
