//! The numbers that name jobs and containers.

use std::{fmt, str::FromStr};

/// A job's number, shown as `j42`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId(pub u64);

/// A container's number, shown as `c3-17`: the resource manager's epoch, then a serial.
///
/// Each start of the resource manager has its own epoch, so numbers only grow, with no stored counter.
/// The bits are laid out as in YARN's container ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ContainerId(pub u64);

/// Text that is not an id.
#[derive(Debug, thiserror::Error)]
#[error("expected an id like `{0}`")]
pub struct BadId(&'static str);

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

impl ContainerId {
    const SERIAL_BITS: u32 = 40;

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
    fn only_j_and_a_number_is_a_job_id() {
        assert_eq!("j42".parse().ok(), Some(JobId(42)));
        for text in ["", "j", "42", "job", "j4x", "j-1"] {
            assert!(text.parse::<JobId>().is_err(), "{text}");
        }
    }
}
