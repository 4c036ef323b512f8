//! The flags of `heddle list`.

use clap::Args;

use super::Format;
use crate::{JobQuery, JobState};

#[derive(Debug, Args)]
pub struct List {
    /// Finished jobs too
    #[arg(long, short)]
    pub all: bool,
    /// Only jobs in this state. May be repeated
    #[arg(long, value_name = "STATE", value_delimiter = ',', ignore_case = true)]
    pub state: Vec<JobState>,
    /// Only this user's
    #[arg(long, short, value_name = "NAME")]
    pub user: Option<String>,
    /// Only those in this queue, or in one beneath it
    #[arg(long, short, value_name = "NAME")]
    pub queue: Option<String>,
    /// Only those with each of these words in their name, user or queue, in any case, or as their id
    #[arg(long, short, value_name = "WORDS")]
    pub search: Option<String>,
    /// Only the newest N
    #[arg(long, short = 'n', value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub limit: Option<u32>,
    #[command(flatten)]
    pub format: Format,
}

impl List {
    pub fn is_only_active(&self) -> bool {
        self.state.is_empty() && !self.all
    }

    /// Whether it asks for more than states.
    pub fn is_search(&self) -> bool {
        self.user.is_some() || self.queue.is_some() || self.search.is_some() || self.limit.is_some()
    }

    pub fn query(&self) -> JobQuery {
        JobQuery {
            states: if self.is_only_active() { JobState::ACTIVE.into() } else { self.state.clone() },
            user: self.user.clone().unwrap_or_default(),
            queue: self.queue.clone().unwrap_or_default(),
            search: self.search.clone().unwrap_or_default(),
            limit: self.limit.unwrap_or(0),
            start: None,
        }
    }
}
