//! The record of a forgotten job whose submit may yet be repeated.

use heddle_protocol::wire::{JobKind, JobState};
use prost::Message;

#[derive(Clone, PartialEq, Message)]
pub struct Receipt {
    #[prost(string, tag = "1")]
    pub user: String,
    /// These two are as in the job's definition.
    #[prost(string, tag = "2")]
    pub key: String,
    #[prost(string, repeated, tag = "3")]
    pub update_keys: Vec<String>,
    #[prost(string, tag = "4")]
    pub name: String,
    #[prost(enumeration = "JobKind", tag = "5")]
    pub kind: i32,
    #[prost(enumeration = "JobState", tag = "6")]
    pub state: i32,
    #[prost(int32, optional, tag = "7")]
    pub exit_code: Option<i32>,
    #[prost(uint64, tag = "8")]
    pub submitted_at: u64,
    #[prost(uint64, tag = "9")]
    pub finished_at: u64,
}

impl Receipt {
    pub fn keys(&self) -> impl Iterator<Item = (String, String)> {
        keys_of(&self.user, &self.key, &self.update_keys).into_iter()
    }
}

/// The keys of the requests that made or updated a job, each with its user.
pub fn keys_of(user: &str, key: &str, update_keys: &[String]) -> Vec<(String, String)> {
    let keys = update_keys.iter().map(String::as_str).chain([key]);
    keys.filter(|key| !key.is_empty()).map(|key| (user.to_owned(), key.to_owned())).collect()
}
