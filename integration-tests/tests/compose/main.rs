//! Drives the compose clusters of `deploy/`, and judges them by what their tasks write.
//!
//! `cargo xtask compose` provides the images, and runs these one at a time.

#![allow(clippy::unwrap_used)]

mod docker;
mod faults;
mod load;
mod replicated;
mod set_up;
mod stack;
