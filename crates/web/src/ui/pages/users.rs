//! Tokens, and the audit log.

use heddle_client::{AuditEntry, AuditOptions, Token};
use maud::{Markup, html};

use crate::ui::{
    confirm,
    page::{Page, Shown},
    parts::{ROWS, ago, empty, filters, heading, job_path, moment, pager, state, table, with_code},
    visit::{START, Visit},
};

const TOKEN_COLUMNS: [&str; 8] =
    ["Token", "User", "Role", "Account.minor", "Made.minor", "Expires.minor", "Note.minor", "Actions.number"];
const AUDIT_COLUMNS: [&str; 6] = ["Time", "User", "Action", "Outcome", "What", "From.minor"];

/// Others than admins are given only their own.
pub async fn tokens(visit: Visit) -> Shown {
    let (address, mut tokens) = (&visit.address, visit.client.tokens().await?);
    let (start, search): (usize, _) = (address.parsed(START)?.unwrap_or(0), address.text("q"));
    tokens.retain(|token| token.user.contains(search) || token.note.contains(search));
    let rows = html! { @for it in tokens.iter().skip(start).take(ROWS as usize) { (token(it, &visit)) } };
    let main = html! {
        (heading("Tokens", with_code("`heddle token create --user NAME` makes one.")))
        section.card {
            header { (filters(address, &[("q", "Search by user or note")])) }
            @if tokens.is_empty() { (empty("No token matches", "Those that are revoked are not listed.")) }
            @else { (table(&TOKEN_COLUMNS, rows)) }
            (pager(address, Some(start.saturating_add(ROWS as usize)).filter(|next| *next < tokens.len())))
        }
    };
    Ok(Page::new("Tokens", main))
}

pub async fn audit(Visit { client, address, .. }: Visit) -> Shown {
    let mut options = AuditOptions::default();
    (options.user, options.before, options.limit) = (address.parsed("user")?, address.parsed(START)?, ROWS);
    let page = client.audit(&options).await?;
    let main = html! {
        (heading("Audit log", "Who changed what, and what was refused."))
        section.card {
            header { (filters(&address, &[("user", "User")])) }
            @if page.entries.is_empty() { (empty("No entries", "Each change is recorded here. A user must be named in full.")) }
            @else { (table(&AUDIT_COLUMNS, html! { @for it in &page.entries { (entry(it)) } })) }
            (pager(&address, page.next))
        }
    };
    Ok(Page::new("Audit log", main))
}

fn token(token: &Token, visit: &Visit) -> Markup {
    let is_own = visit.who.token == Some(token.id);
    html! {
        tr id=(token.id) {
            td { (token.id) @if is_own { span.soft { " · yours" } } }
            td { strong { (token.user) } }
            td { (token.role) }
            td.minor { @if let Some(account) = &token.account { (account) } }
            td.soft.minor { (ago(token.created_at)) " by " (token.created_by) }
            td.minor { @if let Some(at) = token.expires_at { (moment(at)) } @else { span.soft { "never" } } }
            td.wide.soft.minor { (token.note) }
            td.number { @if visit.is_admin() { (confirm::revoke(token, is_own)) } }
        }
    }
}

fn entry(entry: &AuditEntry) -> Markup {
    html! {
        tr id={ "entry-" (entry.sequence) } {
            td.soft { (moment(entry.at)) }
            td { strong { (entry.user) } @if let Some(token) = entry.token { " " span.soft { (token) } } }
            td { (entry.action) }
            td { (state(entry.outcome)) }
            td.wide {
                @if let Some(job) = entry.job { a href=(job_path(job)) { (job) } " " }
                (entry.detail) " " span.soft { (with_code(&entry.reason)) }
                @if entry.omitted > 0 { span.soft { " (" (entry.omitted) " earlier failures of this user are left out)" } }
            }
            td.soft.minor { (entry.peer) @if let Some(via) = &entry.via { " via " (via) } }
        }
    }
}
