//! The numbers that name jobs, tasks and containers.

use std::{fmt, ops::Range, str::FromStr};

/// A job's number, shown as `j42`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId(pub u64);

/// A container's number, shown as `c3-17`: the resource manager's epoch, then a serial.
///
/// Each start of the resource manager has its own epoch, so numbers only grow, with no stored counter.
/// The bits are laid out as in YARN's container ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ContainerId(pub u64);

/// One copy of one task of a job: the task itself, or one of its standbys.
///
/// Tasks sort before all standbys, and a role's tasks are neighbours, so a range of numbers can stand
/// for millions of them. In the first role, a task's number is its index.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskId(pub u32);

/// A token's number, shown as `t17`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TokenId(pub u64);

/// Text that is not an id.
#[derive(Debug, thiserror::Error)]
#[error("expected an id like `{0}`")]
pub struct BadId(pub(crate) &'static str);

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "j{}", self.0)
    }
}

impl FromStr for JobId {
    type Err = BadId;

    fn from_str(text: &str) -> Result<Self, BadId> {
        text.strip_prefix('j').and_then(|number| number.parse().ok()).map(Self).ok_or(BadId("j42"))
    }
}

impl fmt::Display for TokenId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "t{}", self.0)
    }
}

impl FromStr for TokenId {
    type Err = BadId;

    fn from_str(text: &str) -> Result<Self, BadId> {
        text.strip_prefix('t').and_then(|number| number.parse().ok()).map(Self).ok_or(BadId("t17"))
    }
}

impl TaskId {
    const INDEX_BITS: u32 = 24;
    const ROLE_BITS: u32 = 5;
    /// The most roles in a job.
    pub const ROLES: u32 = 1 << Self::ROLE_BITS;
    /// The most standbys of a task.
    pub const STANDBYS: u32 = u32::MAX >> (Self::INDEX_BITS + Self::ROLE_BITS);

    /// The task with this index in the role with this number.
    pub fn new(role: u32, index: u32) -> Self {
        Self((role % Self::ROLES) << Self::INDEX_BITS | (index % (1 << Self::INDEX_BITS)))
    }

    /// The number of its role.
    pub fn role(self) -> u32 {
        (self.0 >> Self::INDEX_BITS) % Self::ROLES
    }

    /// Its place in its role, from 0.
    pub fn index(self) -> u32 {
        self.0 % (1 << Self::INDEX_BITS)
    }

    /// 0 for the task itself, and from 1 for its standbys.
    pub fn copy(self) -> u32 {
        self.0 >> (Self::INDEX_BITS + Self::ROLE_BITS)
    }

    /// Whether it is a standby.
    pub fn is_standby(self) -> bool {
        self.copy() > 0
    }

    /// Another copy of the same task.
    pub fn with_copy(self, copy: u32) -> Self {
        Self(copy << (Self::INDEX_BITS + Self::ROLE_BITS) | self.active().0)
    }

    /// The task that it is, or stands by for.
    pub fn active(self) -> Self {
        Self::new(self.role(), self.index())
    }

    /// The numbers of one copy of each of these tasks of a role.
    pub fn range(role: u32, copy: u32, indices: Range<u32>) -> Range<u32> {
        let [start, end] = [indices.start, indices.end].map(|index| Self::new(role, index).with_copy(copy).0);
        start..end
    }

    /// What people call it: `task 3`, `task worker/3` or `standby 1 of task 3`.
    pub fn name(self, role: &str) -> String {
        let task = match role {
            crate::spec::MAIN_ROLE => format!("task {}", self.index()),
            role => format!("task {role}/{}", self.index()),
        };
        if self.is_standby() { format!("standby {} of {task}", self.copy()) } else { task }
    }
}

impl ContainerId {
    /// The epoch is above these.
    pub const SERIAL_BITS: u32 = 40;

    /// The first container of an epoch.
    pub fn first_of(epoch: u32) -> Self {
        Self(u64::from(epoch) << Self::SERIAL_BITS | 1)
    }

    /// The container after this one.
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

impl fmt::Display for ContainerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "c{}-{}", self.0 >> Self::SERIAL_BITS, self.0 % (1 << Self::SERIAL_BITS))
    }
}

impl FromStr for ContainerId {
    type Err = BadId;

    fn from_str(text: &str) -> Result<Self, BadId> {
        let parse = || {
            let (epoch, serial) = text.strip_prefix('c')?.split_once('-')?;
            let first = epoch.parse::<u64>().ok()?.checked_mul(1 << Self::SERIAL_BITS)?;
            first.checked_add(serial.parse().ok()?).map(Self)
        };
        parse().ok_or(BadId("c3-17"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_epoch_outranks_every_serial() {
        let late_in_first = ContainerId(ContainerId::first_of(1).0 + 1_000_000_000_000);
        assert_eq!(late_in_first.to_string(), "c1-1000000000001");
        assert_eq!("c1-1000000000001".parse().ok(), Some(late_in_first));
        assert!(late_in_first < ContainerId::first_of(2));
    }

    #[test]
    fn a_task_number_holds_its_three_parts_and_standbys_sort_last() {
        let last = TaskId::new(TaskId::ROLES - 1, crate::spec::TASK_LIMIT);
        let standby = last.with_copy(TaskId::STANDBYS);
        assert_eq!((standby.role(), standby.index(), standby.copy()), (31, 10_000_000, 7));
        assert_eq!((standby.active(), TaskId::new(0, 17)), (last, TaskId(17)));
        assert!(last < TaskId(0).with_copy(1));
        assert_eq!(TaskId::new(1, 3).with_copy(2).name("db"), "standby 2 of task db/3");
    }

    #[test]
    fn only_j_and_a_number_is_a_job_id() {
        assert_eq!("j42".parse().ok(), Some(JobId(42)));
        for text in ["", "j", "42", "job", "j4x", "j-1"] {
            assert!(text.parse::<JobId>().is_err(), "{text}");
        }
    }
}
