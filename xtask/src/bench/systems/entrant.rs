//! Who takes part in a race.

use anyhow::Result;
use clap::ValueEnum;

use super::{Boot, heddle, hyperqueue, nomad, slurm};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
#[value(rename_all = "verbatim")]
pub enum Entrant {
    /// With cgroups hidden, as they are from the peers.
    Heddle,
    /// Heddle again, enforcing limits.
    Confined,
    Slurm,
    HyperQueue,
    Nomad,
}

impl Entrant {
    pub fn all() -> impl Iterator<Item = Self> {
        Self::value_variants().iter().copied()
    }

    pub fn is_peer(self) -> bool {
        !matches!(self, Self::Heddle | Self::Confined)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Heddle => "Heddle",
            Self::Confined => "with cgroups",
            Self::Slurm => "Slurm",
            Self::HyperQueue => "HyperQueue",
            Self::Nomad => "Nomad",
        }
    }

    pub fn boot(self) -> Boot {
        match self {
            Self::Heddle | Self::Confined => heddle::boot,
            Self::Slurm => slurm::boot,
            Self::HyperQueue => hyperqueue::boot,
            Self::Nomad => nomad::boot,
        }
    }
}

/// Installs those that are missing, and gives their versions.
pub fn provide_peers() -> Result<[String; 3]> {
    Ok([slurm::provide()?, hyperqueue::provide()?, nomad::provide()?])
}
