//! Users' tokens: making, listing and revoking them.

use std::{fmt, time::Duration};

use futures_util::TryStreamExt;
use heddle_protocol::{TokenId, credentials::Credentials, wire};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    Client, Error,
    client::{fresh_key, paged},
    prepared::millis,
    status::{as_text, as_text_or_null, timestamp, unless_unset},
};

/// What a token lets its user do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum UserRole {
    /// Manage the cluster, and see inside and change every job
    Admin,
    /// Run jobs
    User,
    /// Look, and change nothing
    ReadOnly,
}

/// Who the cluster takes a client for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
#[non_exhaustive]
pub struct Identity {
    /// Whose jobs, secrets and state it has.
    pub user: String,
    /// What it may do.
    pub role: UserRole,
    /// The Unix account that its tasks run as, unless they have a uid of their own.
    pub account: Option<String>,
    /// Absent for `admin.toml`, and for a token that Heddle 0.4.0 made.
    #[serde(serialize_with = "as_text_or_null")]
    #[schema(value_type = Option<String>)]
    pub token: Option<TokenId>,
    /// Absent for never.
    pub expires_at: Option<Timestamp>,
}

/// What the cluster knows of a token that is still good. It does not keep the token itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
#[non_exhaustive]
pub struct Token {
    /// What to revoke it by.
    #[serde(serialize_with = "as_text")]
    #[schema(value_type = String)]
    pub id: TokenId,
    /// Whom it speaks for.
    pub user: String,
    /// What it may do.
    pub role: UserRole,
    /// As in [`Identity`].
    pub account: Option<String>,
    /// When it was made.
    pub created_at: Timestamp,
    /// The admin who made it.
    pub created_by: String,
    /// Absent for never.
    pub expires_at: Option<Timestamp>,
    /// What its maker said that it is for.
    pub note: String,
}

/// A token to make.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NewToken {
    /// Whom it is for.
    pub user: String,
    /// The Unix account that their tasks run as. Without it, a uid of their own.
    pub account: Option<String>,
    /// Without it, [`UserRole::Admin`] for the user `admin`, and [`UserRole::User`] for any other.
    pub role: Option<UserRole>,
    /// Without it, never.
    pub expires_in: Option<Duration>,
    /// What it is for.
    pub note: String,
    /// Asking again with the same key gives the same token, for as long as that is good.
    pub key: Option<String>,
}

/// A token that has just been made.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct IssuedToken {
    /// To give to its user.
    pub credentials: Credentials,
    /// As [`Client::tokens`] lists it.
    pub token: Token,
}

/// What to revoke.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Revocation {
    /// These tokens.
    pub tokens: Vec<TokenId>,
    /// Every token that these users have so far. For `admin` that includes `admin.toml`, which is written anew.
    pub users: Vec<String>,
    /// The machines that have these names. Only for admins.
    pub nodes: Vec<String>,
    /// `join.toml`, which is written anew. Only for admins.
    pub join_file: bool,
}

/// What has been revoked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
#[non_exhaustive]
pub struct Revoked {
    /// How many have left [`Client::tokens`].
    pub tokens: u32,
    /// Their names.
    pub nodes: Vec<String>,
    /// Whether there is a new `admin.toml`.
    pub admin_file: bool,
    /// Whether there is a new `join.toml`.
    pub join_file: bool,
}

impl NewToken {
    /// One for this user that never expires.
    pub fn new(user: impl Into<String>) -> Self {
        Self {
            user: user.into(),
            account: None,
            role: None,
            expires_in: None,
            note: String::new(),
            key: None,
        }
    }
}

impl Client {
    /// Who the cluster takes this client for.
    pub async fn whoami(&self) -> Result<Identity, Error> {
        let info = self.call(wire::WhoAmIRequest {}, async |mut cluster, it| cluster.who_am_i(it).await);
        let Token { id, user, role, account, expires_at, .. } = info.await?.into();
        Ok(Identity { user, role, account, token: unless_unset(id), expires_at })
    }

    /// Makes credentials for a user, whose tasks run as `account`, or else under a uid of their own. Only for admins.
    pub async fn create_token(&self, user: &str, account: Option<&str>) -> Result<Credentials, Error> {
        let wanted = NewToken { account: account.map(str::to_owned), ..NewToken::new(user) };
        Ok(self.issue_token(&wanted).await?.credentials)
    }

    /// The same, with a role, an expiry or a note.
    pub async fn issue_token(&self, wanted: &NewToken) -> Result<IssuedToken, Error> {
        // An earlier release would ignore these, and give a token that may do more, or for longer.
        if wanted.role.is_some() || wanted.expires_in.is_some() {
            self.whoami().await?;
        }
        let request = wire::CreateTokenRequest {
            user: wanted.user.clone(),
            account: wanted.account.clone().unwrap_or_default(),
            role: wanted.role.map_or(wire::UserRole::Unspecified, Into::into).into(),
            lifetime_ms: wanted.expires_in.map(millis),
            note: wanted.note.clone(),
            key: wanted.key.clone().unwrap_or_else(fresh_key),
        };
        let reply = self.call(request, async |mut cluster, it| cluster.create_token(it).await).await?;
        Ok(IssuedToken {
            credentials: Credentials { token: reply.token, ..self.credentials().clone() },
            token: reply.info.unwrap_or_default().into(),
        })
    }

    /// The tokens that are still good, oldest first: your own or, if you are an admin, everyone's.
    pub async fn tokens(&self) -> Result<Vec<Token>, Error> {
        let pages = paged(0, |start| async move {
            let request = wire::ListTokensRequest { start };
            let page = self.call(request, async |mut cluster, it| cluster.list_tokens(it).await).await?;
            Ok((page.tokens, page.next))
        });
        pages.try_collect().await
    }

    /// Revokes all of it, or none. When this returns it is on disk, and calls that were open are being cut off.
    pub async fn revoke(&self, what: &Revocation) -> Result<Revoked, Error> {
        let Revocation { tokens, users, nodes, join_file } = what.clone();
        let admin_file = users.iter().any(|user| user == heddle_protocol::ADMIN);
        let tokens = tokens.into_iter().map(|id| id.0).collect();
        let request = wire::RevokeRequest { tokens, users, nodes: nodes.clone(), join_file };
        let reply = self.call(request, async |mut cluster, it| cluster.revoke(it).await).await?;
        Ok(Revoked { tokens: reply.tokens, nodes, admin_file, join_file })
    }
}

impl fmt::Display for UserRole {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl From<UserRole> for wire::UserRole {
    fn from(role: UserRole) -> Self {
        match role {
            UserRole::Admin => Self::Admin,
            UserRole::User => Self::User,
            UserRole::ReadOnly => Self::ReadOnly,
        }
    }
}

impl From<wire::TokenInfo> for Token {
    fn from(info: wire::TokenInfo) -> Self {
        let role = match info.role() {
            wire::UserRole::Admin => UserRole::Admin,
            wire::UserRole::Unspecified | wire::UserRole::User => UserRole::User,
            wire::UserRole::ReadOnly => UserRole::ReadOnly,
        };
        let user = info.user.unwrap_or_default();
        Self {
            id: TokenId(info.id),
            user: user.name,
            role,
            account: unless_unset(user.account),
            created_at: timestamp(info.created_at),
            created_by: info.created_by,
            expires_at: info.expires_at.map(timestamp),
            note: info.note,
        }
    }
}
