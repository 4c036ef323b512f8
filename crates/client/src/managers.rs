//! How each of a cluster's resource managers stands.

use std::time::Duration;

use futures_util::{StreamExt, stream::FuturesUnordered};
use heddle_protocol::{
    credentials::Credentials,
    leader::{self, MOST_LEARNED, Search, memory},
    wire::{ManagerStanding, YarnFront},
};
use serde::Serialize;
use tokio::time::timeout;

use crate::{Client, Error, config};

const PATIENCE: Duration = Duration::from_secs(2);

/// One resource manager.
#[derive(Clone, Debug, Serialize, utoipa::ToSchema)]
#[non_exhaustive]
pub struct ManagerStatus {
    /// The `HOST:PORT` that it advertises, or else the one that was tried.
    pub address: String,
    /// What it says of itself.
    pub state: ManagerState,
    /// A leader's. Of two that say that they lead, the one with the larger is right.
    pub epoch: Option<u32>,
    /// Its release of Heddle, if it can be reached.
    pub release: Option<String>,
    /// The version of the protocol that it speaks, likewise.
    pub protocol: Option<u32>,
    /// Why it could not take the lead, or cannot be reached.
    pub trouble: Option<String>,
    #[doc(hidden)]
    #[serde(skip)]
    pub yarn: Option<YarnFront>,
}

/// How a resource manager stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ManagerState {
    /// It takes calls.
    Leader,
    /// It waits to take the lead.
    Standby,
    /// It did not answer from here.
    Unreachable,
}

impl Client {
    /// The cluster's resource managers, by address. See [`managers`].
    pub async fn managers(&self) -> Result<Vec<ManagerStatus>, Error> {
        managers(self.credentials()).await
    }
}

/// Asks each of a cluster's resource managers how it stands. Unlike a [`Client`], this needs none of them to lead.
pub async fn managers(credentials: &Credentials) -> Result<Vec<ManagerStatus>, Error> {
    Ok(survey(config::search(credentials)?).await)
}

pub(crate) async fn survey(search: Search) -> Vec<ManagerStatus> {
    let remembered = search.memory.as_deref().map(memory::read).unwrap_or_default();
    let (mut next, mut asked) = ([&*search.addresses, &remembered].concat(), Vec::new());
    let (mut answers, mut listed, mut found) =
        (FuturesUnordered::new(), search.addresses.clone(), Vec::new());
    loop {
        for address in next.drain(..) {
            if !asked.contains(&address) && asked.len() < search.addresses.len() + 2 * MOST_LEARNED {
                asked.push(address.clone());
                answers.push(ask(&search, address));
            }
        }
        let Some((status, others)) = answers.next().await else { break };
        listed.extend_from_slice(&others);
        next = others;
        found.push(status);
    }
    // What is only remembered may have been retired, unless there is no one to say so.
    let answers = |status: &ManagerStatus| status.state != ManagerState::Unreachable;
    if found.iter().any(answers) {
        found.retain(|status| answers(status) || listed.contains(&status.address));
    }
    // One may be reached only through a published port, and not by the address that it goes by.
    found.sort_by_key(|status| (status.address.clone(), !answers(status)));
    found.dedup_by(|one, other| one.address == other.address);
    found
}

/// How the one at `address` stands, and whom it knows of.
pub(crate) async fn ask(search: &Search, address: String) -> (ManagerStatus, Vec<String>) {
    let answer = timeout(PATIENCE, leader::ask(&address, &search.authority, &search.token)).await;
    let (state, standing) = match answer.map(|answer| answer.map_err(|failure| failure.cause)) {
        Ok(Ok(standing)) if standing.leads => (ManagerState::Leader, standing),
        Ok(Ok(standing)) => (ManagerState::Standby, standing),
        Ok(Err(trouble)) => (ManagerState::Unreachable, ManagerStanding { trouble, ..Default::default() }),
        Err(_) => {
            let trouble = format!("it did not answer within {PATIENCE:?}");
            (ManagerState::Unreachable, ManagerStanding { trouble, ..Default::default() })
        }
    };
    let (text, number) =
        (|text: String| (!text.is_empty()).then_some(text), |it: u32| (it > 0).then_some(it));
    let status = ManagerStatus {
        address: text(standing.address).unwrap_or(address),
        state,
        epoch: number(standing.epoch).filter(|_| standing.leads),
        release: text(standing.release),
        protocol: number(standing.protocol),
        trouble: text(standing.trouble),
        yarn: standing.yarn,
    };
    (status, standing.addresses)
}
