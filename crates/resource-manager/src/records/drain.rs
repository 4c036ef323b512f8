//! An order to drain a node, and how far it has come.

use prost::Message;

#[derive(Clone, PartialEq, Message)]
pub struct DrainRecord {
    /// When the first order came, in microseconds since 1970.
    #[prost(uint64, tag = "1")]
    pub ordered_at: u64,
    /// Counted from then. Absent for never.
    #[prost(uint64, optional, tag = "2")]
    pub timeout_ms: Option<u64>,
    #[prost(bool, tag = "3")]
    pub in_place: bool,
    /// The host lists gave the order, and so may also take it back.
    #[prost(bool, tag = "4")]
    pub by_hosts: bool,
    /// The deadline has been enforced, and can no longer be moved.
    #[prost(bool, tag = "5")]
    pub expired: bool,
    /// Nothing but system tasks and logs was left, and nothing can hold the node again.
    #[prost(bool, tag = "6")]
    pub cleared: bool,
    #[prost(bool, tag = "7")]
    pub decommissioned: bool,
    /// Containers that the deadline stopped, or that were lost with the node.
    #[prost(uint32, tag = "8")]
    pub killed: u32,
    /// The node has had no container with this number or a later one. Zero until its logs are fetched.
    #[prost(uint64, tag = "9")]
    pub logs_before: u64,
    /// What had to be left behind.
    #[prost(string, tag = "10")]
    pub note: String,
    /// When it was decommissioned, it was the only one to have stored how some of its containers ended.
    #[prost(bool, tag = "11")]
    pub had_exits: bool,
}
