//! The rules for jobs that are YARN applications.

use std::{fmt, str::FromStr, time::Duration};

use crate::{
    ids::BadId,
    spec::{Invalid, MAIN_ROLE, require},
    wire::{Application, ApplicationId, JobKind, JobSpec, Role},
};

/// The label that the resource manager gives each node that serves YARN. Applications ask for it.
pub const LABEL: (&str, &str) = ("heddle.yarn", "on");

/// How long a grant may go unused. A master may hear of one only at its next heartbeat.
pub const GRANT_LIFETIME: Duration = Duration::from_mins(10);

/// The longest name or type, the longest tag, and the most tags. The last two are YARN's.
const TEXT_LIMIT: usize = 1024;
const TAG_LIMIT: usize = 100;
const TAGS_LIMIT: usize = 10;

/// The one role of an application, as it is submitted.
pub fn role() -> Role {
    Role { name: MAIN_ROLE.into(), kind: JobKind::Batch.into(), ..Role::default() }
}

impl Application {
    /// The rules that take the place of those for a job's roles.
    pub(crate) fn validate(&self, job: &JobSpec) -> Result<(), Invalid> {
        let is_plain = job.kind() == JobKind::Batch && job.schedule.is_none() && job.roles == [role()];
        require(is_plain, "application", "must be a batch job, with no schedule and one empty role")?;
        let has_id = self.id.is_some_and(|id| id.cluster_timestamp > 0 && id.number > 0);
        require(has_id, "application", "needs an id that the cluster gave out")?;
        let launch = job.master.as_ref().and_then(|master| master.launch.as_ref());
        let has_contract = launch.map(|launch| !launch.contract.is_empty());
        let problem = "needs a launch context for its master, unless that is unmanaged";
        require(has_contract == (!self.unmanaged).then_some(true), "application", problem)?;
        let problem =
            format!("has a name, a type or a label expression longer than the limit of {TEXT_LIMIT} bytes");
        let texts = [&self.name, &self.r#type, &self.label_expression];
        require(texts.iter().all(|text| text.len() <= TEXT_LIMIT), "application", problem)?;
        let has_few = self.tags.len() <= TAGS_LIMIT && self.tags.iter().all(|tag| tag.len() <= TAG_LIMIT);
        require(has_few, "application", format!("may have {TAGS_LIMIT} tags, of {TAG_LIMIT} bytes each"))
    }
}

impl fmt::Display for ApplicationId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "application_{}_{:04}", self.cluster_timestamp, self.number)
    }
}

impl FromStr for ApplicationId {
    type Err = BadId;

    fn from_str(text: &str) -> Result<Self, BadId> {
        let parse = || {
            let (timestamp, number) = text.strip_prefix("application_")?.split_once('_')?;
            Some(Self { cluster_timestamp: timestamp.parse().ok()?, number: number.parse().ok()? })
        };
        parse().ok_or(BadId("application_1700000000000_0042"))
    }
}
