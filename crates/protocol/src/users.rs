//! What a client's token says, and whom a job's lists let in.

use crate::{
    ADMIN,
    spec::{Invalid, check_name, require},
    wire::{AccessLists, TokenInfo, UserRole, claims::Client},
};

/// In a job's list, every user.
pub const EVERYONE: &str = "*";
/// The most names in each of a job's lists.
pub const LIST_LIMIT: usize = 100;

impl Client {
    /// The name of the user that the token speaks for.
    pub fn name(&self) -> &str {
        self.user.as_ref().map_or("", |user| &user.name)
    }

    /// Whether it is that of an `admin.toml`, past or present.
    pub fn is_admin_file(&self) -> bool {
        self.admin && self.token == 0
    }

    /// As much as the token itself says.
    pub fn info(&self) -> TokenInfo {
        let role = match (self.admin, self.read_only) {
            (_, true) => UserRole::ReadOnly,
            (true, false) => UserRole::Admin,
            (false, false) => UserRole::User,
        };
        let (id, user, expires_at) = (self.token, self.user.clone(), self.expires_at);
        TokenInfo { id, user, role: role.into(), expires_at, ..TokenInfo::default() }
    }
}

impl TokenInfo {
    /// What the token says.
    pub fn claims(&self) -> Client {
        Client {
            user: self.user.clone(),
            admin: self.role() == UserRole::Admin,
            read_only: self.role() == UserRole::ReadOnly,
            token: self.id,
            expires_at: self.expires_at,
            generation: 0,
        }
    }
}

impl UserRole {
    /// The role that a request for a token of this user means.
    pub fn or_usual_for(self, user: &str) -> Self {
        match self {
            Self::Unspecified if user == ADMIN => Self::Admin,
            Self::Unspecified => Self::User,
            role => role,
        }
    }
}

impl AccessLists {
    /// Whether they let this user see inside the job.
    pub fn let_view(&self, user: &str) -> bool {
        names(&self.view, user) || self.let_modify(user)
    }

    /// Whether they let this user change it.
    pub fn let_modify(&self, user: &str) -> bool {
        names(&self.modify, user)
    }

    pub(crate) fn validate(&self) -> Result<(), Invalid> {
        for (key, list) in [("access.view", &self.view), ("access.modify", &self.modify)] {
            require(list.len() <= LIST_LIMIT, key, format!("has more than the limit of {LIST_LIMIT}"))?;
            let checked = list.iter().filter(|name| *name != EVERYONE).try_for_each(|name| check_name(name));
            checked.map_err(|problem| Invalid::new(key, format!("has a name that {problem}")))?;
        }
        Ok(())
    }
}

fn names(list: &[String], user: &str) -> bool {
    list.iter().any(|name| name == user || name == EVERYONE)
}
