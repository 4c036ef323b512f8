//! Hadoop's messages, generated from `proto/hadoop/`.
//!
//! A field that is left out reaches Java as `null`, so zeros and empty strings are worth setting.

#![allow(clippy::large_enum_variant)]

use std::fmt;

include!(concat!(env!("OUT_DIR"), "/hadoop.rs"));

// These hold secrets, which must not reach a log.

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Token")
            .field("kind", &self.kind)
            .field("service", &self.service)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for CredentialsKv {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CredentialsKv").field("alias", &self.alias).finish_non_exhaustive()
    }
}

impl fmt::Debug for ContainerLaunchContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ContainerLaunchContext").finish_non_exhaustive()
    }
}
