//! `heddle token`, `whoami` and `audit`.

use super::{
    args::{Audit, CreateToken, Format, Revoke, Token},
    default_cluster,
    local_cluster::LocalCluster,
    tables,
    terminal::{inert, print, print_json, print_private, tell},
};
use crate::{AuditEntry, Client, Identity, NewToken, Revocation};

pub async fn token(client: &Client, command: Token) -> anyhow::Result<()> {
    match command {
        Token::Create(CreateToken { user, account, role, expires, note }) => {
            let (expires_in, note) = (expires.duration(), note.unwrap_or_default());
            let issued =
                client.issue_token(&NewToken { user, account, role, expires_in, note, key: None }).await?;
            print_private(issued.credentials.to_toml().trim_end())?
        }
        Token::List { format } if format.json => print_json(&client.tokens().await?)?,
        Token::List { .. } => print(tables::tokens(&client.tokens().await?))?,
        Token::Revoke(what) => revoke(client, what).await?,
    }
    Ok(())
}

async fn revoke(
    client: &Client,
    Revoke { tokens, user, node, join_file, format }: Revoke,
) -> anyhow::Result<()> {
    let what = Revocation { tokens, users: user, nodes: node, join_file };
    let revoked = client.revoke(&what).await?;
    if format.json {
        print_json(&revoked)?;
    } else {
        let tokens = what.tokens.iter().map(ToString::to_string);
        let users = what.users.iter().map(|user| format!("every token of {user}"));
        let nodes = what.nodes.iter().map(|node| format!("node {node}"));
        let all = tokens.chain(users).chain(nodes).chain(join_file.then(|| "join.toml".to_owned()));
        print(inert(&format!("revoked {}", Vec::from_iter(all).join(", "))))?;
    }
    if revoked.admin_file && !renew_local_copies(client) {
        tell("note", "there is a new admin.toml in each resource manager's data folder");
    }
    if join_file {
        let note = "there is a new join.toml in each resource manager's data folder\n\
                    hint: nodes run on, and each needs the new file before it next starts";
        tell("note", note);
    } else if !revoked.nodes.is_empty() {
        let warning = "whoever has join.toml, as every node does, can still join as a new node\n\
                       hint: `heddle token revoke --join-file` ends that too";
        tell("warning", warning);
    }
    Ok(())
}

/// Whether the cluster is the one that `heddle up` made the default, and that now has the new admin.toml.
fn renew_local_copies(client: &Client) -> bool {
    let local = default_cluster::folder().and_then(|folder| LocalCluster::at(Some(folder)).ok());
    local.is_some_and(|local| local.renew_copies(client.credentials()))
}

pub async fn whoami(client: &Client, format: Format) -> anyhow::Result<()> {
    let identity = client.whoami().await?;
    if format.json {
        return Ok(print_json(&identity)?);
    }
    let Identity { user, role, account, token, expires_at } = identity;
    let facts = [
        Some(format!("role {role}")),
        account.map(|account| format!("account {account}")),
        token.map(|id| format!("token {id}")),
        Some(expires_at.map_or("never expires".into(), |at| format!("expires at {at:.0}"))),
    ];
    Ok(print(inert(&format!("{user}: {}", Vec::from_iter(facts.into_iter().flatten()).join(", "))))?)
}

pub async fn audit(client: &Client, Audit { user, follow, format }: Audit) -> anyhow::Result<()> {
    let (mut after, mut all) = (0, Vec::new());
    loop {
        let entries = client.audit_after(user.as_deref(), after, follow).await?;
        let Some(last) = entries.last() else { break };
        after = last.sequence;
        for entry in entries {
            match (format.json, follow) {
                (true, true) => print(serde_json::to_string(&entry)?)?,
                (true, false) => all.push(entry),
                (false, _) => print(line(entry))?,
            }
        }
    }
    if format.json {
        print_json(&all)?;
    } else if after == 0 {
        tell("note", "there are no entries");
    }
    Ok(())
}

/// The columns have fixed widths, since later lines are not yet known.
fn line(entry: AuditEntry) -> String {
    let AuditEntry { at, user, token, peer, action, job, detail, outcome, reason, omitted, .. } = entry;
    let (token, outcome) = (token.map_or("-".into(), |id| id.to_string()), outcome.to_string());
    let omitted = if omitted > 0 { format!("after {omitted} that were left out") } else { String::new() };
    let notes = [job.map(|job| job.to_string()).unwrap_or_default(), detail, reason, omitted];
    let notes = Vec::from_iter(notes.into_iter().filter(|note| !note.is_empty())).join("; ");
    let line = format!("{at:.3}  {user:<12}  {token:<5}  {peer:<15}  {action:<11}  {outcome:<7}  {notes}");
    inert(line.trim_end())
}
