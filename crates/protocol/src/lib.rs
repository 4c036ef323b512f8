//! What Heddle's programs share. The resource manager, the node manager, the master and the client
//! never import each other: they meet here.

pub mod applications;
pub mod auth;
mod backoff;
pub mod backup;
pub mod contract;
pub mod credentials;
pub mod descriptors;
mod exit;
mod figures;
pub mod files;
pub mod frames;
mod health;
pub mod hosting;
mod ids;
pub mod launch;
pub mod leader;
pub mod logs;
pub mod machine;
mod own_connection;
pub mod packages;
pub mod paging;
mod resources;
mod role;
pub mod s3;
mod schedule;
pub mod settings;
pub mod sharing;
pub mod shipping;
pub mod spec;
mod time;
pub mod token;
pub mod transport;
pub mod units;
pub mod users;
mod validity;
pub mod web;

pub use backoff::Backoff;
pub use exit::clip;
pub use health::is_on_node;
pub use ids::{ContainerId, JobId, TaskId, TokenId};
pub use own_connection::OwnConnection;
pub use resources::Resources;
pub use time::{Clock, Time, Timers};

/// The user that a cluster starts with, who may do anything.
pub const ADMIN: &str = "admin";

/// The version of the services in `proto/`. Nodes and their resource manager must agree on it.
pub const PROTOCOL: u32 = 3;

/// This release of Heddle.
pub const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// How long a grant may go unused.
pub const GRANT_LIFETIME: std::time::Duration = std::time::Duration::from_secs(30);

/// The most jobs that one purge names, and that one page of it looks at.
pub const PURGE_LIMIT: usize = 10_000;

/// The gRPC messages and services, generated from `proto/`.
pub mod wire {
    #![allow(clippy::large_enum_variant)]
    tonic::include_proto!("heddle.v1");

    /// The compiled protos, for reflection.
    pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

    /// The most items that one message lists. A large one [counts as several](crate::paging::weight).
    pub const PAGE: usize = 1000;
}
