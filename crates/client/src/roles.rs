//! A job's roles, and the names that they give its tasks.

use std::fmt;

use heddle_protocol::{TaskId, spec::TASK_LIMIT, wire};
use serde::Serialize;

use crate::{Error, JobStatus, Kind};

/// A role at one moment. A job that names no roles has one, `main`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
#[non_exhaustive]
pub struct RoleStatus {
    /// Unique in its job.
    pub name: String,
    /// Its part of a [`TaskId`]. It stays the same through updates.
    #[serde(skip)]
    pub number: u32,
    /// Whether its tasks ever finish.
    pub kind: Kind,
    /// How many it is to have.
    pub tasks: u32,
    /// Those that run, and pass their health check.
    pub ready: u32,
    /// Those that run an earlier version.
    pub outdated: u32,
    /// For each task.
    pub standbys: u32,
}

impl JobStatus {
    /// The role with this name or, with none, the job's only role.
    pub fn role(&self, name: Option<&str>) -> Result<&RoleStatus, Error> {
        let found = match (name, &*self.roles) {
            (Some(name), roles) => roles.iter().find(|role| role.name == name),
            (None, [only]) => Some(only),
            (None, _) => None,
        };
        found.ok_or_else(|| {
            let job = &self.name;
            let roles = Vec::from_iter(self.roles.iter().map(|role| &*role.name)).join(", ");
            Error::InvalidJob(match name {
                Some(name) => format!("{job} has no role `{}`\nhint: it has {roles}", name.escape_debug()),
                None => format!("{job} has several roles: {roles}\nhint: say which with --role"),
            })
        })
    }

    /// One of a [role](Self::role)'s tasks. Its `.0` is the number that logs and sessions know it by.
    pub fn task(&self, role: Option<&str>, index: u32) -> Result<TaskId, Error> {
        let role = self.role(role)?;
        // The job may once have had more tasks than now, so only a number that would wrap is refused here.
        if index >= TASK_LIMIT {
            return Err(Error::NotFound(format!("{} has no task {index}", self.name)));
        }
        Ok(TaskId::new(role.number, index))
    }

    /// A task as tables and logs show it: `3`, or `worker/3` among several roles; `3~1` for its first standby.
    pub fn label(&self, task: TaskId) -> impl fmt::Display {
        fmt::from_fn(move |f| {
            if !matches!(&*self.roles, [only] if only.number == task.role()) {
                write!(f, "{}/", self.role_title(task.role()))?;
            }
            write!(f, "{}", task.index())?;
            if task.is_standby() { write!(f, "~{}", task.copy()) } else { Ok(()) }
        })
    }

    /// A role that the job no longer has goes by its number.
    pub(crate) fn role_title(&self, number: u32) -> String {
        let role = self.roles.iter().find(|role| role.number == number);
        role.map_or_else(|| format!("#{number}"), |role| role.name.clone())
    }
}

impl From<wire::job_status::Role> for RoleStatus {
    fn from(role: wire::job_status::Role) -> Self {
        let kind = role.kind().into();
        let wire::job_status::Role { name, number, tasks, ready, outdated, standbys, .. } = role;
        Self { name, number, kind, tasks, ready, outdated, standbys }
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// A running service, with roles of these names and numbers that have two tasks each, all ready.
    pub fn service(roles: &[(&str, u32)]) -> JobStatus {
        let kind = wire::JobKind::Service.into();
        let role = |&(name, number): &(&str, u32)| wire::job_status::Role {
            name: name.into(),
            number,
            kind,
            tasks: 2,
            ready: 2,
            standbys: 1,
            ..Default::default()
        };
        JobStatus::from(wire::JobStatus {
            name: "web".into(),
            kind,
            state: wire::JobState::Running.into(),
            roles: roles.iter().map(role).collect(),
            rollout: Some(wire::Rollout { version: 2, ..Default::default() }),
            ..Default::default()
        })
    }

    #[test]
    fn a_label_names_a_role_only_among_several() {
        let (one, two) = (service(&[("db", 4)]), service(&[("db", 0), ("worker", 1)]));
        for (job, task, expected) in [
            (&one, TaskId::new(4, 3), "3"),
            (&one, TaskId::new(4, 3).with_copy(1), "3~1"),
            (&one, TaskId::new(0, 3), "#0/3"),
            (&two, TaskId::new(1, 3).with_copy(2), "worker/3~2"),
        ] {
            assert_eq!(job.label(task).to_string(), expected);
        }
    }
}
