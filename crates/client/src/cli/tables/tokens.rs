//! The table of tokens.

use super::{maybe, table, text};
use crate::Token;

pub fn tokens(tokens: &[Token]) -> String {
    let rows = tokens.iter().map(|token| {
        [
            text(token.id),
            text(&token.user),
            text(token.role),
            maybe(token.account.as_ref()),
            format!("{:.0}", token.created_at),
            text(&token.created_by),
            token.expires_at.map_or("never".into(), |at| format!("{at:.0}")),
            text(&token.note),
        ]
    });
    table(["ID", "USER", "ROLE", "ACCOUNT", "CREATED", "BY", "EXPIRES", "NOTE"], rows)
}
