//! How far the writes have got, and what holds them up.

use tokio::sync::watch;

use crate::Error;

#[derive(Clone, Debug, Default)]
pub struct Progress {
    /// Every batch up to this number is on disk.
    pub durable: u64,
    /// Why later ones are not. The store keeps them, and writes them when it can.
    pub trouble: Option<Error>,
}

pub fn report_commit(progress: &watch::Sender<Progress>, number: u64) {
    if progress.send_replace(Progress { durable: number, trouble: None }).trouble.is_some() {
        tracing::info!("the store can be written again");
    }
}

pub fn report_trouble(progress: &watch::Sender<Progress>, trouble: &Error) {
    progress.send_if_modified(|progress| {
        let last = progress.trouble.replace(trouble.clone());
        let is_news = last.is_none_or(|last| last.to_string() != trouble.to_string());
        if is_news {
            tracing::error!("{trouble}; running work goes on, and nothing is acknowledged meanwhile");
        }
        is_news
    });
}

/// Follows a store's [`Progress`].
#[derive(Clone, Debug)]
pub struct Durable(pub(crate) watch::Receiver<Progress>);

impl Durable {
    /// Waits until the batch with this number is on disk, or the store is in trouble. In that case the
    /// batch may yet get there, or may not.
    pub async fn reached(&mut self, number: u64) -> Result<(), Error> {
        let settled = self.0.wait_for(|progress| progress.durable >= number || progress.trouble.is_some());
        let Progress { durable, trouble } = settled.await.map_err(|_| Error::Closed)?.clone();
        trouble.filter(|_| durable < number).map_or(Ok(()), Err)
    }

    /// Waits until the batch with this number is on disk, through any trouble that may pass.
    pub async fn reached_at_last(&mut self, number: u64) -> Result<(), Error> {
        let is_final = |trouble: &Error| !trouble.may_pass();
        let settled = self.0.wait_for(|it| it.durable >= number || it.trouble.as_ref().is_some_and(is_final));
        drop(settled.await);
        self.reached(number).await
    }

    /// Why nothing can be stored just now.
    pub fn trouble(&self) -> Option<Error> {
        self.0.borrow().trouble.clone()
    }

    /// Waits until the store is in trouble, or is closed.
    pub async fn troubled(&mut self) -> Error {
        self.reached(u64::MAX).await.err().unwrap_or(Error::Closed)
    }

    /// Waits for a commit, or for trouble to begin or end.
    pub async fn changed(&mut self) -> Progress {
        if self.0.changed().await.is_err() {
            std::future::pending().await
        }
        self.0.borrow_and_update().clone()
    }
}
