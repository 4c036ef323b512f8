//! The record of a token that has not been revoked.

use heddle_protocol::{Time, wire::TokenInfo};
use prost::Message;

#[derive(Clone, PartialEq, Message)]
pub struct TokenRecord {
    #[prost(message, required, tag = "1")]
    pub info: TokenInfo,
    /// That of the request which made it.
    #[prost(string, tag = "2")]
    pub key: String,
}

impl TokenRecord {
    pub fn user(&self) -> &str {
        self.info.user.as_ref().map_or("", |user| &user.name)
    }

    pub fn has_expired(&self, wall: Time) -> bool {
        self.info.expires_at.is_some_and(|at| Time(at) <= wall)
    }
}
