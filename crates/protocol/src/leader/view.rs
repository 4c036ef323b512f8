//! What callers are shown of the search for a leader.

use std::{error::Error, sync::Arc};

use super::link::Link;
use crate::wire::ManagerStanding;

#[derive(Debug, Default)]
pub struct View {
    pub chosen: Option<Chosen>,
    /// Of the last that was heard to lead.
    pub epoch: Option<u32>,
    /// With the chosen one's first.
    pub addresses: Vec<String>,
    pub is_replicated: bool,
    pub met: Met,
    /// How many times a caller has asked for a leader when there was none.
    pub looks: u64,
    pub all_have_failed: bool,
    pub is_dialling_the_only_one: bool,
    pub why_none: NoLeader,
}

/// Where calls go.
#[derive(Debug)]
pub struct Chosen {
    pub link: Arc<Link>,
    /// None while it is only presumed to lead.
    pub standing: Option<Arc<ManagerStanding>>,
}

/// The best that any resource manager has ever said of itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Met {
    #[default]
    Nobody,
    Standbys,
    Leader,
}

/// Why a call found no resource manager to go to.
#[derive(Clone, Debug, Default, thiserror::Error)]
#[error("{details}")]
pub struct NoLeader {
    /// In short.
    pub absence: Absence,
    /// What came of each address.
    pub details: String,
}

/// The ways to have no leader.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Absence {
    /// None answers.
    #[default]
    Unreachable,
    /// None of ours answers, and another cluster does at an address that we were given.
    Foreign,
    /// Those that answer stand by.
    StandingBy,
}

impl Absence {
    /// The one behind a failed call, if that is why it failed.
    pub fn behind(error: &(dyn Error + 'static)) -> Option<Self> {
        error.downcast_ref::<NoLeader>().map(|why| why.absence).or_else(|| Self::behind(error.source()?))
    }
}
