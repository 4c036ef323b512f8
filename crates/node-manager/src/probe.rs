//! Looks at the node's keeper, store and disks, and runs its health script: regularly, and whenever a launch has failed.

use std::{path::PathBuf, sync::Arc, time::Duration};

use heddle_protocol::units::parse_duration;
use tokio::{sync::Notify, task::spawn_blocking, time::timeout};

use crate::{core::Event, driver::Handle, folders::Folders, scripts};

/// A disk that takes this long to make an empty file is as good as broken.
const DISK_PATIENCE: Duration = Duration::from_secs(30);

/// Longer than the slowest spawn may take, during which a keeper is deaf.
const KEEPER_PATIENCE: Duration = Duration::from_secs(12);

/// How the node's health is checked.
#[derive(Clone, Debug, clap::Args)]
pub struct HealthChecks {
    /// A program that fails while this node should be given no work. Its first line of output is the reason
    #[arg(long, value_name = "FILE")]
    pub health_script: Option<PathBuf>,

    /// How often the disks are checked and the health script is run
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = interval)]
    pub health_interval: Duration,
}

impl HealthChecks {
    /// What is wrong, if anything.
    pub async fn look(&self, folders: &Folders) -> Option<String> {
        let folders = folders.clone();
        let disks = match timeout(DISK_PATIENCE, spawn_blocking(move || folders.check())).await {
            Ok(Ok(checked)) => checked.err().map(|error| format!("{error:#}")),
            _ => Some("a disk does not answer".to_owned()),
        };
        match (disks, &self.health_script) {
            (None, Some(script)) => scripts::run(script, &[], scripts::AtStop::Killed)
                .await
                .err()
                .map(|failure| format!("the health script {failure}")),
            (disks, _) => disks,
        }
    }

    pub async fn keep_looking(self, folders: Folders, wanted: Arc<Notify>, driver: Handle) {
        loop {
            let _ = timeout(self.health_interval, wanted.notified()).await;
            let keeper = timeout(KEEPER_PATIENCE, driver.measure(Vec::new())).await;
            let problem = if keeper.is_err() {
                Some("its keeper does not answer".into())
            } else if let Some(trouble) = driver.store_trouble().await {
                Some(trouble.to_string())
            } else {
                self.look(&folders).await
            };
            driver.send(Event::Probed(problem)).await;
        }
    }
}

fn interval(text: &str) -> anyhow::Result<Duration> {
    let interval = parse_duration(text)?;
    anyhow::ensure!(interval >= Duration::from_millis(100), "it must be at least 100ms");
    Ok(interval)
}
