//! All that this resource manager has ever known to be revoked, whether it leads or stands by.
//!
//! A copy is kept beside the store. A restore leaves that alone, so it does not bring revoked tokens back to life.

use std::{fs, io, path::PathBuf, sync::Arc};

use heddle_protocol::{
    auth::Revoked,
    credentials::cluster_id,
    files::{if_found, write_private},
    wire::Revocations,
};
use prost::Message;
use tokio::sync::watch;

use crate::Options;

#[derive(Clone)]
pub struct KnownRevocations {
    latest: watch::Sender<Arc<Revoked>>,
    file: PathBuf,
}

impl KnownRevocations {
    /// Those of the cluster with this certificate `authority`. Its folder may once have been another's.
    pub fn open(options: &Options, authority: &str) -> anyhow::Result<Self> {
        let file = options.data_dir.join(format!("revoked-{}", cluster_id(authority)));
        let read = || {
            let text = if_found(fs::read_to_string(&file))?.unwrap_or_default();
            anyhow::Ok(Revocations::decode(&*hex::decode(text.trim())?)?)
        };
        let kept = read().map_err(|cause| {
            let hint = "delete it; the store has the same, unless it has just been restored";
            anyhow::anyhow!("cannot read {}: {cause}\nhint: {hint}", file.display())
        })?;
        let known = Self { latest: watch::Sender::default(), file };
        known.learn(kept);
        Ok(known)
    }

    /// It takes effect at once, on open calls too.
    pub fn learn(&self, revocations: Revocations) {
        self.latest.send_if_modified(|known| {
            let mut merged = Revoked::clone(known);
            merged.merge(revocations);
            let is_news = merged != **known;
            *known = Arc::new(merged);
            is_news
        });
    }

    pub fn now(&self) -> Arc<Revoked> {
        self.latest.borrow().clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<Arc<Revoked>> {
        self.latest.subscribe()
    }

    /// Brings the copy up to date. It blocks.
    pub fn save(&self) -> io::Result<()> {
        let text = hex::encode(self.now().to_record().encode_to_vec());
        if fs::read_to_string(&self.file).unwrap_or_default() == text {
            return Ok(());
        }
        write_private(&self.file, &text)
            .map_err(|cause| io::Error::other(format!("cannot write {}: {cause}", self.file.display())))
    }
}
