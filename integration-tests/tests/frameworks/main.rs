//! Runs YARN's real clients, unmodified, on a cluster of two nodes.
//!
//! `cargo xtask yarn` installs them, and runs these one at a time.

#![allow(clippy::unwrap_used)]

mod flink;
mod rig;
mod spark;
mod tools;
