//! Users and their tokens.

use heddle_protocol::{
    ADMIN,
    spec::check_name,
    wire::{User, claims},
};

use super::Core;
use crate::{records::RecordKey, refusal::Refusal};

impl Core {
    /// A token for a user, who is given a number if they are new.
    pub fn create_token(
        &mut self,
        caller: &claims::Client,
        name: &str,
        account: &str,
    ) -> Result<String, Refusal> {
        require_admin(caller)?;
        check_name(name).map_err(|problem| Refusal::BadRequest { what: "a user's name", problem })?;
        if !account.is_empty() {
            check_name(account)
                .map_err(|problem| Refusal::BadRequest { what: "an account's name", problem })?;
        }
        // The admin has number 0 and no record.
        let newcomer = self.users.values().map(|number| number + 1).fold(self.first_free_user(), u32::max);
        let number = match name {
            ADMIN => 0,
            _ => *self.users.entry(name.to_owned()).or_insert_with(|| {
                self.journal.put(RecordKey::User(name), &newcomer);
                newcomer
            }),
        };
        let user = User { name: name.to_owned(), account: account.to_owned(), number };
        Ok(self
            .key
            .issue_token(claims::Holder::Client(claims::Client { user: Some(user), admin: number == 0 })))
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
    caller.user.as_ref().map_or("", |user| &user.name)
}

pub fn require_admin(caller: &claims::Client) -> Result<(), Refusal> {
    if caller.admin { Ok(()) } else { Err(Refusal::NotAdmin) }
}
