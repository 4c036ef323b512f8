//! Users, and the numbers that their uids come from.

use heddle_protocol::{
    ADMIN,
    wire::{User, claims},
};

use super::Core;
use crate::{records::RecordKey, refusal::Refusal};

impl Core {
    /// A user's number. They are given one if they are new.
    pub(super) fn number_user(&mut self, name: &str) -> u32 {
        // The admin has number 0 and no record.
        let newcomer = self.users.values().map(|number| number + 1).fold(self.first_free_user(), u32::max);
        match name {
            ADMIN => 0,
            _ => *self.users.entry(name.to_owned()).or_insert_with(|| {
                self.journal.put(RecordKey::User(name), &newcomer);
                newcomer
            }),
        }
    }

    /// A token outlives a restore that loses its user. Their next must have the same number, which is a uid.
    pub(super) fn remember_user(&mut self, user: &User) {
        if self.restoration.is_some() && user.name != ADMIN && !self.users.contains_key(&user.name) {
            self.users.insert(user.name.clone(), user.number);
            self.journal.put(RecordKey::User(&user.name), &user.number);
        }
    }
}

/// The name of the user that a token speaks for.
pub fn name_of(caller: &claims::Client) -> &str {
    caller.name()
}

pub fn require_admin(caller: &claims::Client) -> Result<(), Refusal> {
    if caller.admin { Ok(()) } else { Err(Refusal::NotAdmin) }
}
