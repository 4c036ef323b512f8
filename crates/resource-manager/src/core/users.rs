//! Users and their tokens.

use heddle_protocol::{
    ADMIN,
    spec::check_name,
    wire::{User, claims},
};

use super::{Core, jobs::Job};
use crate::{records::RecordKey, refusal::Refusal};

impl Core {
    /// A token for a user, who is given a number if they are new.
    pub fn create_token(
        &mut self,
        caller: &claims::Client,
        name: &str,
        account: &str,
    ) -> Result<String, Refusal> {
        if !caller.admin {
            return Err(Refusal::NotAdmin);
        }
        check_name(name).map_err(|problem| Refusal::BadRequest { what: "a user's name", problem })?;
        if !account.is_empty() {
            check_name(account)
                .map_err(|problem| Refusal::BadRequest { what: "an account's name", problem })?;
        }
        // The admin has number 0 and no record.
        let newcomer = self.users.len() as u32 + 1;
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
}

/// The name of the user that a token speaks for.
pub fn name_of(caller: &claims::Client) -> &str {
    caller.user.as_ref().map_or("", |user| &user.name)
}

impl Job {
    /// Anyone sees that a job exists. Only its owner and admins see more, or change it.
    pub fn is_open_to(&self, caller: &claims::Client) -> bool {
        caller.admin || name_of(caller) == self.user()
    }

    pub fn require_open_to(&self, caller: &claims::Client) -> Result<(), Refusal> {
        if self.is_open_to(caller) { Ok(()) } else { Err(self.not_yours()) }
    }

    /// For what not even an admin may do, since it runs commands with the owner's rights and secrets.
    pub fn require_owner(&self, caller: &claims::Client) -> Result<(), Refusal> {
        if name_of(caller) == self.user() { Ok(()) } else { Err(self.not_yours()) }
    }

    pub fn not_yours(&self) -> Refusal {
        Refusal::NotYours { job: self.id, owner: self.user().to_owned() }
    }
}
