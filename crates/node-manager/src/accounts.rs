//! Which Unix account a user's containers run as.

use std::{
    collections::HashMap,
    ffi::CString,
    time::{Duration, Instant},
};

use heddle_protocol::wire::{self, Account, Exit, ExitReason};
use nix::unistd::{Uid, User, getgrouplist};
use parking_lot::Mutex;

/// Accounts below this belong to the system.
const FIRST_ORDINARY_UID: u32 = 1000;
/// How soon a change to an account's groups is noticed. Look-ups can be slow, and tasks are many.
const CACHE_LIFE: Duration = Duration::from_secs(30);

pub enum Accounts {
    /// We are root, and can become anyone.
    PerUser { first_uid: u32, allowed: Vec<String>, cache: Mutex<HashMap<String, (Instant, Account)>> },
    /// We are not. Tasks run as we do and could read our keys, so they must all be one user's.
    Shared { user: String },
}

impl Accounts {
    pub fn new(only_user: String, first_uid: u32, allowed: Vec<String>) -> Self {
        if Uid::effective().is_root() {
            Self::PerUser { first_uid, allowed, cache: Mutex::default() }
        } else {
            Self::Shared { user: only_user }
        }
    }

    /// The account to become, or none to stay as we are. It may block.
    pub fn resolve(&self, user: &wire::User) -> Result<Option<Account>, Exit> {
        match self {
            Self::Shared { user: only } if *only == user.name => Ok(None),
            Self::Shared { user: only } => Err(refuse(format!("this node runs only the jobs of {only}"))),
            Self::PerUser { first_uid, .. } if user.account.is_empty() => {
                let uid = first_uid.checked_add(user.number).filter(|&uid| uid < u32::MAX);
                let uid = uid.ok_or_else(|| {
                    refuse("the node's range of uids is used up\nhint: lower its --first-uid".into())
                })?;
                Ok(Some(Account { uid, gid: uid, groups: Vec::new() }))
            }
            Self::PerUser { allowed, cache, .. } => {
                if let Some((_, account)) =
                    cache.lock().get(&user.account).filter(|(at, _)| at.elapsed() < CACHE_LIFE)
                {
                    return Ok(Some(account.clone()));
                }
                let account = look_up(&user.account, allowed)?;
                cache.lock().insert(user.account.clone(), (Instant::now(), account.clone()));
                Ok(Some(account))
            }
        }
    }
}

fn look_up(name: &str, allowed: &[String]) -> Result<Account, Exit> {
    let fault = |error: &dyn std::error::Error| {
        Exit::because(ExitReason::NodeFault, format!("cannot look up the account `{name}`: {error}"))
    };
    let entry = User::from_name(name).map_err(|error| fault(&error))?.ok_or_else(|| {
        refuse(format!(
            "the node has no account `{name}`\nhint: create it there, or use a token made without --account"
        ))
    })?;
    if entry.uid.as_raw() < FIRST_ORDINARY_UID && !allowed.iter().any(|allowed| allowed == name) {
        let hint = format!("to allow it, start heddle-nm with --allow-account {name}");
        return Err(refuse(format!("`{name}` is a system account (uid {})\nhint: {hint}", entry.uid)));
    }
    let groups = getgrouplist(&CString::new(name).map_err(|error| fault(&error))?, entry.gid)
        .map_err(|error| fault(&error))?;
    Ok(Account {
        uid: entry.uid.as_raw(),
        gid: entry.gid.as_raw(),
        groups: groups.iter().map(|group| group.as_raw()).collect(),
    })
}

fn refuse(message: String) -> Exit {
    Exit::because(ExitReason::LaunchFailed, message)
}
