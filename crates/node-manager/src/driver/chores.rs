//! Has the localizer work in the background, in batches where it can.

use std::{collections::HashMap, fs, io, mem, path::Path, sync::Arc, time::Duration};

use heddle_protocol::{
    ContainerId, JobId,
    wire::{Account, ContainerStatus, Exit, User, peers::Peer},
};
use tokio::{
    sync::watch,
    task::{JoinSet, spawn_blocking},
};

use super::Handle;
use crate::{
    core::{Event, StateCopy},
    localizer::{Fetched, Localizer, cannot_make},
    peers,
    plan::{Plan, Prepared},
    records::StateRecord,
    removal::remove_tree,
    state,
};

/// How long a daemon that is stopping waits for folders to be deleted. The next one deletes the rest.
const STOP_PATIENCE: Duration = Duration::from_secs(2);

/// What a job's peers file is to hold.
type PeersFile = (JobId, User, Vec<Arc<Peer>>);

pub struct Chores {
    localizer: Arc<Localizer>,
    driver: Handle,
    /// What this turn has asked for.
    to_furnish: Vec<Plan>,
    new_peers: Vec<PeersFile>,
    old_peers: Vec<JobId>,
    to_free: Vec<(ContainerStatus, u32)>,
    /// Dropping a container's sender cancels what is being fetched for it.
    fetching: HashMap<ContainerId, watch::Sender<()>>,
    /// What a stop waits for.
    clearing: JoinSet<()>,
}

impl Chores {
    pub fn new(localizer: Arc<Localizer>, driver: Handle) -> Self {
        Self {
            localizer,
            driver,
            to_furnish: Vec::new(),
            new_peers: Vec::new(),
            old_peers: Vec::new(),
            to_free: Vec::new(),
            fetching: HashMap::new(),
            clearing: JoinSet::new(),
        }
    }

    pub fn localize(&mut self, plan: Box<Plan>) {
        self.localizer.spare_folders.expect(plan.job());
        if self.localizer.needs_fetch(&plan) {
            self.after_fetch(plan, |localizer, driver, plan, fetched| {
                furnish(localizer, driver, plan, fetched, Vec::new())
            })
        } else {
            self.to_furnish.push(*plan)
        }
    }

    pub fn link(&mut self, plan: Box<Plan>, into: u32) {
        self.after_fetch(plan, move |localizer, driver, plan, fetched| {
            let linked = fetched.and_then(|fetched| localizer.link(plan, fetched, into));
            driver.blocking_send(Event::Linked(plan.container(), plan.folder, linked))
        });
    }

    /// Not in a batch, since a new folder waits for the disk.
    pub fn claim_state(&self, id: ContainerId, user: User, state: StateRecord) {
        self.spawn(move |localizer, driver| {
            let account = localizer.accounts.resolve(&user);
            let claimed =
                account.and_then(|account| localizer.states.claim(&state.key, state.claim, account.as_ref()));
            if claimed.is_ok()
                && let Some(copy) = driver.blocking_copy_in(id)
                && let Err(error) = localizer.states.sign(&state, id, copy)
            {
                tracing::warn!(%error, container = %id, "cannot note who has a state folder");
            }
            driver.blocking_send(Event::StateClaimed(id, state.key.into(), claimed))
        });
    }

    pub fn copy_state(&mut self, copy: StateCopy, authority: Arc<str>) {
        let (id, localizer, driver) = (copy.container, self.localizer.clone(), self.driver.clone());
        let mut cancelled = self.fetching.entry(id).or_default().subscribe();
        tokio::spawn(async move {
            tokio::select! {
                copied = state::pull(&localizer, copy, &authority) => driver.send(Event::StateCopied(id, copied)).await,
                _ = cancelled.changed() => {}
            }
        });
    }

    /// A job's first file is written along with its first tasks' folders, and a later one delays no task.
    pub fn write_peers(&mut self, job: JobId, user: User, peers: Vec<Arc<Peer>>, is_first: bool) {
        let file = (job, user, peers);
        if is_first {
            self.new_peers.push(file)
        } else {
            self.spawn(|localizer, driver| driver.blocking_send(file_peers(localizer, file, peers::replace)))
        }
    }

    pub fn remove_peers(&mut self, job: JobId) {
        self.old_peers.push(job);
    }

    pub fn free(&mut self, status: ContainerStatus, last_folder: u32) {
        self.fetching.remove(&ContainerId(status.container));
        self.to_free.push((status, last_folder));
    }

    pub fn free_folder(&mut self, id: ContainerId, folder: u32) {
        let localizer = self.localizer.clone();
        self.clearing.spawn_blocking(move || localizer.free_folder(id, folder));
    }

    /// Deletes the spare folders of one job, or of all.
    fn free_spares(&mut self, job: Option<JobId>) {
        let spares = self.localizer.spare_folders.forget(job);
        if !spares.is_empty() {
            // Whatever is left, the next node manager tries.
            self.clearing.spawn_blocking(move || spares.iter().for_each(|folder| _ = remove_tree(folder)));
        }
    }

    /// Deletes the folders of containers that ended, or never started, while no node manager ran, and
    /// the state that the last one had not finished copying or deleting.
    pub fn free_leftovers(&mut self, is_live: impl Fn(ContainerId) -> bool) {
        let (localizer, mut leftovers) = (self.localizer.clone(), self.localizer.folders.in_use());
        leftovers.retain(|&(id, _)| !is_live(id));
        let unfinished = self.localizer.states.leftovers();
        self.clearing.spawn_blocking(move || {
            leftovers.into_iter().for_each(|(id, folder)| localizer.free_folder(id, folder));
            drop(unfinished);
        });
    }

    /// Sets going what this turn has asked for.
    pub fn flush(&mut self) {
        if !(self.new_peers.is_empty() && self.to_furnish.is_empty()) {
            let (files, plans) = (mem::take(&mut self.new_peers), mem::take(&mut self.to_furnish));
            self.spawn(|localizer, driver| {
                // The news of these goes with that of the first folder, so that the driver is woken once.
                let mut filed =
                    Vec::from_iter(files.into_iter().map(|it| file_peers(localizer, it, peers::create)));
                for plan in plans {
                    furnish(localizer, driver, &plan, Ok(Fetched::default()), mem::take(&mut filed));
                }
                driver.blocking_send_all(filed, None);
            });
        }
        if !(self.old_peers.is_empty() && self.to_free.is_empty()) {
            let (left, ended) = (mem::take(&mut self.old_peers), mem::take(&mut self.to_free));
            let (localizer, driver) = (self.localizer.clone(), self.driver.clone());
            self.clearing.spawn_blocking(move || {
                let removed = left.into_iter().map(|job| {
                    // If this fails, the next node manager tries.
                    let _ = fs::remove_file(peers::path(&localizer.folders.work, job));
                    Event::PeersFiled(job, Ok(()))
                });
                driver.blocking_send_all(removed.collect(), None);
                ended.iter().for_each(|(status, last_folder)| localizer.free(status, *last_folder))
            });
        }
        while self.clearing.try_join_next().is_some() {}
    }

    pub async fn finish(mut self) {
        self.free_spares(None);
        let _ = tokio::time::timeout(STOP_PATIENCE, self.clearing.join_all()).await;
        self.localizer.folders.remove_work_if_empty();
    }

    /// For a job that has left the node.
    pub fn see_off(&mut self, job: JobId, user: String) {
        let hooks = self.localizer.hooks.clone();
        self.clearing.spawn(async move { hooks.leave(job, user).await });
        self.free_spares(Some(job));
    }

    fn spawn(&self, chore: impl FnOnce(&Localizer, &Handle) + Send + 'static) {
        let (localizer, driver) = (self.localizer.clone(), self.driver.clone());
        spawn_blocking(move || chore(&localizer, &driver));
    }

    fn after_fetch(
        &mut self,
        plan: Box<Plan>,
        then: impl FnOnce(&Localizer, &Handle, &Plan, Result<Fetched, Exit>) + Send + 'static,
    ) {
        let mut cancelled = self.fetching.entry(plan.container()).or_default().subscribe();
        let (localizer, driver) = (self.localizer.clone(), self.driver.clone());
        tokio::spawn(async move {
            let fetched = tokio::select! {
                fetched = localizer.fetch(&plan) => fetched,
                _ = cancelled.changed() => return,
            };
            spawn_blocking(move || then(&localizer, &driver, &plan, fetched));
        });
    }
}

/// Tells the driver any other `news` too.
fn furnish(
    localizer: &Localizer,
    driver: &Handle,
    plan: &Plan,
    fetched: Result<Fetched, Exit>,
    mut news: Vec<Event>,
) {
    let mut streams = None;
    let prepared = fetched.and_then(|fetched| localizer.furnish(plan, fetched)).and_then(|prepared| {
        if let (Prepared::Task(site), true) = (&prepared, plan.takes_assignment()) {
            streams = Some(localizer.master_streams(plan, site)?);
        }
        Ok(Box::new(prepared))
    });
    news.push(Event::Localized(plan.container(), plan.folder, prepared));
    driver.blocking_send_all(news, streams.map(|streams| (plan.container(), streams)))
}

fn file_peers(
    localizer: &Localizer,
    (job, user, peers): PeersFile,
    write: impl Fn(&Path, &[Arc<Peer>], Option<&Account>) -> io::Result<()>,
) -> Event {
    let path = peers::path(&localizer.folders.work, job);
    let write = |account: Option<_>| write(&path, &peers, account.as_ref()).map_err(cannot_make(&path));
    Event::PeersFiled(job, localizer.accounts.resolve(&user).and_then(write))
}
