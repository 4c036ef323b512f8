//! `heddle purge` and `forget`.

use super::{
    args::{Format, Purge},
    tables::plural,
    terminal::{inert, print, print_json},
};
use crate::{Client, Whose};

pub async fn purge(
    client: &Client,
    Purge { jobs, older_than, all_users, format, .. }: Purge,
) -> anyhow::Result<()> {
    let purged = if jobs.is_empty() {
        let whose = if all_users { Whose::Everyones } else { Whose::Mine };
        client.purge_finished(whose, older_than.unwrap_or_default()).await?
    } else {
        client.purge_named(&jobs).await?
    };
    match format.json {
        true => Ok(print_json(&Vec::from_iter(purged.iter().map(ToString::to_string)))?),
        false => Ok(print(format!("purged {}", plural(purged.len(), "job")))?),
    }
}

pub async fn forget(client: &Client, nodes: &[String], format: Format) -> anyhow::Result<()> {
    client.forget_nodes(nodes).await?;
    match format.json {
        true => Ok(print_json(&nodes)?),
        false => Ok(nodes.iter().try_for_each(|node| print(inert(&format!("{node} forgotten"))))?),
    }
}
