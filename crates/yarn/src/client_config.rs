//! `heddle yarn-config`: trades a user's credentials for what Hadoop's clients need.

mod check;
mod exports;
mod folder;
mod staging;

use std::{env, process::ExitCode, time::Duration};

use anyhow::Context;
use heddle_client::{
    Client, Identity, UserRole,
    cli::{YarnConfig, print, tell},
    wording::roughly,
};
use heddle_protocol::{Time, wire::YarnFront};
use jiff::Timestamp;

use self::{check::Verdict, folder::Folder, staging::Staging};
use crate::{
    credentials::Credentials,
    site,
    tokens::{self, Purpose},
};

/// Checks the nodes, writes the folder, and prints the `export` lines. If it fails it prints none.
pub async fn run(client: Client, flags: YarnConfig) -> anyhow::Result<ExitCode> {
    let (identity, fronts) = (client.whoami().await?, fronts(&client).await?);
    let (folder, staging) = (Folder::claim(&flags.dir)?, Staging::of(flags.staging_dir.as_deref())?);
    // One who can submit nothing stages nothing.
    if !flags.no_check && identity.role != UserRole::ReadOnly {
        let verdict = check::nodes(&client, &identity.user, &staging, flags.queue).await?;
        if let Verdict::Interrupted(code) = verdict {
            return Ok(code.into());
        }
    }

    let now = Timestamp::now();
    let expires_at = expiry(now, flags.expires.duration(), &identity);
    let service = site::token_service(&fronts).context("cannot find the address of the YARN front")?;
    let end = expires_at.map(|at| Time(at.as_microsecond().cast_unsigned()));
    let token = tokens::derive(&client.credentials().token, Purpose::Client, None, end, &service)
        .context("the token in your credentials is damaged\nhint: copy the credentials file again")?;
    let mut credentials = Credentials::default();
    credentials.add(&service, token);
    folder.write(&site::yarn_site(&fronts), &credentials.to_bytes())?;

    let life = expires_at.map_or("never expires".into(), |at| format!("expires in {}", roughly(now, at)));
    tell("note", &format!("wrote {}, with a token for {} that {life}", folder.path(), identity.user));
    print(exports::lines(&folder, &staging, |name| env::var(name).ok()))?;
    Ok(ExitCode::SUCCESS)
}

/// Those of all the resource managers, since any may come to lead.
async fn fronts(client: &Client) -> anyhow::Result<Vec<YarnFront>> {
    let managers = client.managers().await?.into_iter().filter(|manager| manager.yarn.is_some());
    // Only a leader has an epoch.
    let front = managers.max_by_key(|manager| manager.epoch).and_then(|manager| manager.yarn);
    let hint = "hint: start heddle-rm with --yarn HOST:PORT, which turns it on for nodes too, or use `heddle up --yarn`";
    Ok(front.with_context(|| format!("this cluster's YARN front is off\n{hint}"))?.all())
}

/// A derived token ends with its parent, whatever it says.
fn expiry(now: Timestamp, life: Option<Duration>, parent: &Identity) -> Option<Timestamp> {
    life.and_then(|life| now.checked_add(life).ok()).into_iter().chain(parent.expires_at).min()
}
