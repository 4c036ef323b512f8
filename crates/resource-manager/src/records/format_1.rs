//! Reads the jobs of format 1, which had no roles.
//!
//! They are converted each time they are read, and rewritten only if they change. So an upgrade is one
//! small commit however large the store is, and cannot be cut short.

use heddle_protocol::{
    spec::MAIN_ROLE,
    wire::{JobSpec, Role, Rollout},
};
use prost::{DecodeError, Message};

use super::JobDefinition;

const MIN_UPTIME_MS: u64 = 1000;
const MASTER_WINDOW_MS: u64 = 5 * 60 * 1000;

/// The field of a definition that later formats do not use.
#[derive(Message)]
struct Definition {
    /// Its fields are now divided between `JobSpec` and `Role`, under the same numbers.
    #[prost(bytes, optional, tag = "3")]
    spec: Option<Vec<u8>>,
}

/// Decodes a definition of either format.
pub fn decode_definition(value: &[u8]) -> Result<JobDefinition, DecodeError> {
    let definition = JobDefinition::decode(value)?;
    let Some(old) = Definition::decode(value)?.spec else { return Ok(definition) };
    let role = Role {
        name: MAIN_ROLE.into(),
        max_unavailable: 1,
        min_uptime_ms: MIN_UPTIME_MS,
        ..Role::decode(&*old)?
    };
    let mut spec = JobSpec { roles: vec![role], ..JobSpec::decode(&*old)? };
    spec.master.get_or_insert_default().window_ms = MASTER_WINDOW_MS;
    Ok(JobDefinition { spec, rollout: Rollout { version: 1, ..Rollout::default() }, ..definition })
}
