//! Keeps the node's certificate from running out.

use std::time::Duration;

use heddle_protocol::{
    Clock,
    leader::Leader,
    transport::{Certified, Identity, root_cause},
    wire::{JoinReply, RenewRequest, Validity, nodes_client::NodesClient},
};
use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256};
use tokio::{sync::watch, time::sleep};

/// No timer fires for a suspend, or when the wall clock is set, so we look at least this often.
const LONGEST_NAP: Duration = Duration::from_secs(10);
/// Between renewals, while our wall clock and the resource manager's are so far apart that each is due at once.
const IF_CLOCKS_DIFFER: Duration = Duration::from_secs(300);

pub fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)
}

/// What the node shows: at first the certificate that it joined with, and then its renewals.
pub fn identity(joined: &JoinReply, key: &KeyPair, manager: Leader) -> anyhow::Result<Identity> {
    let (renewed, current) = watch::channel(Certified::from_pem(&joined.certificate, &key.serialize_pem())?);
    tokio::spawn(keep_renewing(joined.validity, manager, renewed));
    Ok(Identity::new(move || current.borrow().clone()))
}

async fn keep_renewing(mut validity: Option<Validity>, manager: Leader, current: watch::Sender<Certified>) {
    while let Some(present) = validity {
        until_due(present).await;
        let (mut retries, mut is_logged) = (manager.retries(LONGEST_NAP), false);
        let certified;
        (certified, validity) = loop {
            retries.wait().await;
            match renew(&manager).await {
                Ok(renewed) => break renewed,
                Err(_) if is_logged => {}
                Err(error) => {
                    let cause = root_cause(error.as_ref());
                    tracing::warn!(cause, "cannot renew the node's certificate; will keep trying");
                    is_logged = true;
                }
            }
        };
        current.send_replace(certified);
        tracing::info!("renewed the node's certificate");
    }
}

/// It is due when it is old by either clock: the time since boot cannot be set, and peers go by the wall.
async fn until_due(validity: Validity) {
    let (clock, period) = (Clock::start(), validity.period().max(Duration::from_millis(100)));
    let (received, clocks_differ) = (clock.now(), validity.is_due(Clock::wall()));
    if clocks_differ {
        tracing::warn!("this machine's clock is far from the resource manager's; one of them is wrong");
    }
    let period = if clocks_differ { period.min(IF_CLOCKS_DIFFER) } else { period };
    while clock.now().since(received) < period && (clocks_differ || !validity.is_due(Clock::wall())) {
        sleep(LONGEST_NAP.min(period / 4)).await;
    }
}

async fn renew(manager: &Leader) -> anyhow::Result<(Certified, Option<Validity>)> {
    let key = new_key()?;
    let request = RenewRequest { public_key: key.public_key_raw().into() };
    let reply = NodesClient::new(manager.clone()).renew(request).await?.into_inner();
    Ok((Certified::from_pem(&reply.certificate, &key.serialize_pem())?, reply.validity))
}
