//! Has the localizer work in the background, in batches where it can.

use std::{collections::HashMap, mem, sync::Arc, time::Duration};

use heddle_protocol::{
    ContainerId,
    wire::{ContainerStatus, Exit},
};
use tokio::{
    sync::watch,
    task::{JoinSet, spawn_blocking},
};

use super::Handle;
use crate::{
    core::Event,
    localizer::{Fetched, Localizer},
    plan::Plan,
};

/// How long a daemon that is stopping waits for folders to be deleted. The next one deletes the rest.
const STOP_PATIENCE: Duration = Duration::from_secs(2);

pub struct Chores {
    localizer: Arc<Localizer>,
    driver: Handle,
    /// What this turn has asked for.
    to_furnish: Vec<Plan>,
    to_free: Vec<(ContainerStatus, u32)>,
    /// Dropping a container's sender cancels what is being fetched for it.
    fetching: HashMap<ContainerId, watch::Sender<()>>,
    deleting: JoinSet<()>,
}

impl Chores {
    pub fn new(localizer: Arc<Localizer>, driver: Handle) -> Self {
        Self {
            localizer,
            driver,
            to_furnish: Vec::new(),
            to_free: Vec::new(),
            fetching: HashMap::new(),
            deleting: JoinSet::new(),
        }
    }

    pub fn localize(&mut self, plan: Box<Plan>) {
        if self.localizer.needs_fetch(&plan) {
            self.after_fetch(plan, furnish)
        } else {
            self.to_furnish.push(*plan)
        }
    }

    pub fn link(&mut self, plan: Box<Plan>, into: u32) {
        self.after_fetch(plan, move |localizer, plan, fetched| {
            Event::Linked(
                plan.container(),
                plan.folder,
                fetched.and_then(|fetched| localizer.link(plan, fetched, into)),
            )
        });
    }

    pub fn free(&mut self, status: ContainerStatus, last_folder: u32) {
        self.fetching.remove(&ContainerId(status.container));
        self.to_free.push((status, last_folder));
    }

    pub fn free_folder(&mut self, id: ContainerId, folder: u32) {
        let localizer = self.localizer.clone();
        self.deleting.spawn_blocking(move || localizer.free_folder(id, folder));
    }

    /// Deletes the folders of containers that ended, or never started, while no node manager ran.
    pub fn free_leftovers(&mut self, is_live: impl Fn(ContainerId) -> bool) {
        let (localizer, mut leftovers) = (self.localizer.clone(), self.localizer.folders.in_use());
        leftovers.retain(|&(id, _)| !is_live(id));
        self.deleting.spawn_blocking(move || {
            leftovers.into_iter().for_each(|(id, folder)| localizer.free_folder(id, folder))
        });
    }

    /// Sets going what this turn has asked for.
    pub fn flush(&mut self) {
        if !self.to_furnish.is_empty() {
            let (localizer, driver, plans) =
                (self.localizer.clone(), self.driver.clone(), mem::take(&mut self.to_furnish));
            spawn_blocking(move || {
                plans
                    .iter()
                    .for_each(|plan| driver.blocking_send(furnish(&localizer, plan, Ok(Fetched::default()))))
            });
        }
        if !self.to_free.is_empty() {
            let (localizer, ended) = (self.localizer.clone(), mem::take(&mut self.to_free));
            self.deleting.spawn_blocking(move || {
                ended.iter().for_each(|(status, last_folder)| localizer.free(status, *last_folder))
            });
        }
        while self.deleting.try_join_next().is_some() {}
    }

    pub async fn finish(self) {
        let _ = tokio::time::timeout(STOP_PATIENCE, self.deleting.join_all()).await;
        self.localizer.folders.remove_work_if_empty();
    }

    fn after_fetch(
        &mut self,
        plan: Box<Plan>,
        then: impl FnOnce(&Localizer, &Plan, Result<Fetched, Exit>) -> Event + Send + 'static,
    ) {
        let mut cancelled = self.fetching.entry(plan.container()).or_default().subscribe();
        let (localizer, driver) = (self.localizer.clone(), self.driver.clone());
        tokio::spawn(async move {
            let fetched = tokio::select! {
                fetched = localizer.fetch(&plan) => fetched,
                _ = cancelled.changed() => return,
            };
            spawn_blocking(move || driver.blocking_send(then(&localizer, &plan, fetched)));
        });
    }
}

fn furnish(localizer: &Localizer, plan: &Plan, fetched: Result<Fetched, Exit>) -> Event {
    let prepared = fetched.and_then(|fetched| localizer.furnish(plan, fetched));
    Event::Localized(plan.container(), plan.folder, prepared.map(Box::new))
}
