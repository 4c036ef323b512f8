//! Plays Hadoop's clients and application masters against a real cluster, with no JVM.
//!
//! It is apart from `integration-tests` so that building `xtask` does not build Heddle. Whatever goes wrong here is a
//! failed test, so it panics.

#![allow(clippy::unwrap_used)]

mod ipc;
mod master;
mod user;

pub use heddle_yarn::{hadoop, ipc::Protocol, tokens::Purpose};

pub use crate::{
    ipc::{Connection, Fails, PREAMBLE, Thrown, call_packet},
    master::{ANYWHERE, Master, ask},
    user::{User, local_file, shell, size, submission, token_of_kind, yarn_cluster},
};
