//! Hadoop YARN's protocols, translated to Heddle's, so that Spark, Flink and Hadoop's own tools run unchanged.
//!
//! An application is a job with a custom master, and each of its containers is a task. The front decides nothing and
//! stores nothing: it makes native calls with the token of whoever it serves, from which theirs was derived.
//!
//! - `ipc` is Hadoop's RPC. It carries the messages in `hadoop`, and admits only the holders of `tokens`.
//! - `manager` is the resource manager's port. It answers clients with `submission` and `reports`, as `rest` does, and
//!   passes applications' masters on to `masters`. `proxy` leads to their web UIs.
//! - `node` is each node's port, and `launch` is what YARN promises a container.
//! - `client_config` and `site` write the files by which Hadoop's clients find all this.

pub mod client_config;
pub mod credentials;
pub mod exception;
mod exits;
pub mod hadoop;
mod hosts;
pub mod ids;
pub mod ipc;
mod launch;
pub mod manager;
mod masters;
pub mod node;
mod placing;
pub mod proxy;
mod refusal;
mod reports;
pub mod rest;
mod shell;
pub mod site;
mod submission;
pub mod tokens;
