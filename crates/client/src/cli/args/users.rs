//! The commands for credentials, and for what has been done with them.

use clap::{ArgGroup, Args, Subcommand};

use super::Format;
use crate::{Timeout, TokenId, UserRole};

#[derive(Debug, Subcommand)]
pub enum Token {
    /// Print a credentials file for a user. Only for admins
    Create(CreateToken),
    /// List your tokens or, if you are an admin, everyone's
    List {
        #[command(flatten)]
        format: Format,
    },
    /// End tokens, users' access or nodes at once, with the calls that they have open
    ///
    /// A user's jobs run on. A node's tasks are replaced as if it were lost.
    #[command(after_help = "\
Examples:
  heddle token revoke t17 t18
  heddle token revoke --user ada
  heddle token revoke --user admin            # admin.toml too, which is written anew
  heddle token revoke --node n3 --join-file   # a machine that is no longer to be trusted")]
    Revoke(Revoke),
}

#[derive(Debug, Args)]
pub struct CreateToken {
    /// Who it is for
    #[arg(long, value_name = "NAME")]
    pub user: String,
    /// The Unix account that their tasks run as [default: a uid of their own]
    #[arg(long, value_name = "UNIXUSER")]
    pub account: Option<String>,
    /// What it may do [default: user, or admin for the user `admin`]
    #[arg(long)]
    pub role: Option<UserRole>,
    /// How long it is good for
    #[arg(long, value_name = "DURATION|never", default_value = "never")]
    pub expires: Timeout,
    /// What it is for, as `heddle token list` will show
    #[arg(long, value_name = "TEXT")]
    pub note: Option<String>,
}

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("what").required(true).multiple(true))]
pub struct Revoke {
    /// As `heddle token list` shows them
    #[arg(value_name = "ID", group = "what")]
    pub tokens: Vec<TokenId>,
    /// Every token that this user has so far. May be repeated
    #[arg(long, value_name = "NAME", group = "what")]
    pub user: Vec<String>,
    /// The machine that has this name. May be repeated. Only for admins
    #[arg(long, value_name = "NAME", group = "what")]
    pub node: Vec<String>,
    /// join.toml, which is written anew. Every node needs the new one before it next starts. Only for admins
    #[arg(long, group = "what")]
    pub join_file: bool,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Debug, Args)]
pub struct Audit {
    /// Only this user's calls
    #[arg(long, value_name = "NAME")]
    pub user: Option<String>,
    /// Go on until interrupted. With --json, each line is an entry
    #[arg(long, short)]
    pub follow: bool,
    #[command(flatten)]
    pub format: Format,
}
