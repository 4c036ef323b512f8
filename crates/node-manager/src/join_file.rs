//! The file that says which cluster the node is to join, and where that is.

use std::{
    io::ErrorKind,
    path::{self, Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::ensure;
use heddle_protocol::{
    Backoff,
    credentials::Credentials,
    leader::{Search, memory},
    transport::{BadEndpoint, split_addresses},
    units::format_duration,
};

const LONGEST_WAIT: Duration = Duration::from_millis(250);
/// In the data folder, the addresses that a replicated cluster has told us.
const LEARNED: &str = "managers";

#[derive(Clone)]
pub struct JoinFile {
    pub path: PathBuf,
    /// As they were at the start.
    pub credentials: Credentials,
}

impl JoinFile {
    /// The resource manager may have yet to write it. But its path may be mistyped, so the wait has an end.
    pub async fn load(path: &Path, patience: Duration) -> anyhow::Result<Self> {
        if let Some(lack) = lack_of(path) {
            let (whole, limit) = (path::absolute(path)?, format_duration(patience));
            tracing::warn!("the join file {} {lack}; waiting up to {limit} for it", whole.display());
            let (began, mut backoff) = (Instant::now(), Backoff::up_to(LONGEST_WAIT));
            while let Some(lack) = lack_of(path) {
                ensure!(
                    began.elapsed() < patience,
                    "the join file {} {lack}\n\
                     hint: copy join.toml from the resource manager's data folder, or correct --join",
                    whole.display()
                );
                backoff.wait().await;
            }
        }
        Ok(Self { path: path.to_owned(), credentials: Credentials::load(path)? })
    }

    /// Whenever no resource manager answers, the search reads the file again.
    pub fn search(&self, data_dir: &Path) -> Result<Search, BadEndpoint> {
        let file = self.clone();
        Ok(Search {
            memory: Some(data_dir.join(LEARNED)),
            reread: Some(Arc::new(move || file.addresses_now())),
            ..self.credentials.search()?
        })
    }

    /// Every address that there is to go on before any resource manager has answered. It blocks.
    pub fn all_addresses(&self, data_dir: &Path) -> Vec<String> {
        let at_first = split_addresses(&self.credentials.address).unwrap_or_default();
        [self.addresses_now(), at_first, memory::read(&data_dir.join(LEARNED))].concat()
    }

    /// The one that it started with may have been revoked since.
    pub fn token_now(&self) -> String {
        self.now().map_or_else(|| self.credentials.token.clone(), |now| now.token)
    }

    fn addresses_now(&self) -> Vec<String> {
        self.now().and_then(|now| split_addresses(&now.address).ok()).unwrap_or_default()
    }

    /// None if it has been replaced with another cluster's.
    fn now(&self) -> Option<Credentials> {
        Credentials::load(&self.path).ok().filter(|now| now.authority == self.credentials.authority)
    }
}

/// Why the file is worth waiting for, if it is. scp makes a file before it has anything to put in it.
fn lack_of(path: &Path) -> Option<&'static str> {
    match path.metadata() {
        Ok(file) => (file.is_file() && file.len() == 0).then_some("is empty"),
        Err(error) => (error.kind() == ErrorKind::NotFound).then_some("does not exist"),
    }
}
