//! A master that keeps every task of its job's first role running.

use std::{
    collections::{BTreeSet, HashMap},
    convert::Infallible,
    sync::Arc,
};

use heddle_protocol::{
    Resources,
    leader::{Leader, Search},
    transport::{Bearer, is_transient, ungroup},
    wire::{masters_client::MastersClient, *},
};
use tokio::sync::mpsc;
use tonic::Status;

use crate::stage::{Counted, LONGEST_WAIT, Stage, Start};

const REQUEST_QUEUE: usize = 1024;

/// What it has learnt on one stream.
#[derive(Default)]
struct Master {
    size: Option<Resources>,
    /// The tasks that have no container.
    waiting: BTreeSet<u32>,
    /// By container: its task, and whether it is known to run.
    placed: HashMap<u64, (u32, Option<Counted>)>,
    received: u64,
    has_snapshot: bool,
    request: MasterRequest,
}

/// Returns when the resource manager has no more use for it.
pub async fn play(stage: Arc<Stage>, token: String) {
    let credentials = &stage.credentials;
    let search = |token| Search::new(vec![credentials.address.clone()], &credentials.authority, token);
    let manager = Bearer::new(&token).and_then(|token| Search { is_alone: true, ..search(token) }.start());
    let manager = manager.expect("the resource manager wrote both the address and the token");
    let mut retries = manager.retries(LONGEST_WAIT);
    loop {
        let mut master = Master::default();
        let Err(broken) = master.manage(&manager, &stage).await;
        if !is_transient(&broken) {
            return;
        } else if master.has_snapshot {
            retries.reset();
        }
        drop(master);
        retries.wait().await;
    }
}

impl Master {
    async fn manage(&mut self, manager: &Leader, stage: &Stage) -> Result<Infallible, Status> {
        let closed = || Status::unavailable("the stream has closed");
        let (requests, queue) = mpsc::channel(REQUEST_QUEUE);
        let mut updates = MastersClient::new(manager.clone()).manage(ungroup(queue)).await?.into_inner();
        loop {
            let update = updates.message().await?.ok_or_else(closed)?;
            if !update.shutdown.is_empty() {
                return Err(Status::aborted(update.shutdown));
            }
            if let Some(request) = self.update(update, stage) {
                requests.try_send(vec![request]).map_err(|_| closed())?;
            }
        }
    }

    fn update(&mut self, update: MasterUpdate, stage: &Stage) -> Option<MasterRequest> {
        if let Some(role) = update.spec.as_ref().and_then(|spec| spec.roles.first()) {
            (self.size, self.waiting) = (role.size, (0..role.tasks).collect());
        }
        update.containers.into_iter().for_each(|placed| self.on_container(placed, stage));
        update.grants.into_iter().for_each(|granted| self.on_grant(granted, stage));
        if update.more || (self.has_snapshot && self.request == MasterRequest::default()) {
            return None;
        }
        self.has_snapshot = true;
        let (count, received) = (self.waiting.len() as u32, self.received);
        let asks = vec![Ask { size: self.size, count, received, ..Ask::default() }];
        Some(MasterRequest { asks, ..std::mem::take(&mut self.request) })
    }

    fn on_container(&mut self, PlacedContainer { status, node }: PlacedContainer, stage: &Stage) {
        let ContainerStatus { container, task, exit, .. } = status.unwrap_or_default();
        let Some(exit) = exit else {
            let task = task.unwrap_or_default();
            self.waiting.remove(&task);
            self.placed.insert(container, (task, Some(stage.confirmed.count())));
            return;
        };
        self.waiting.extend(self.placed.remove(&container).map(|(task, _)| task));
        self.request.acknowledged.push(container);
        self.request.checkpoint.extend(task.map(|task| {
            let mut record = TaskRecord { task, restarts: 1, ..TaskRecord::default() };
            record.set_state(TaskState::Pending);
            record.note_exit(heddle_protocol::ContainerId(container), &node, exit);
            record
        }));
    }

    fn on_grant(&mut self, Granted { container, node, grant, .. }: Granted, stage: &Stage) {
        self.received += 1;
        let Some(task) = self.waiting.pop_first() else { return self.request.revoke.push(container) };
        self.placed.insert(container, (task, None));
        if stage.nodes[&node].try_send(Start { grant: grant.unwrap_or_default(), task }).is_err() {
            self.request.revoke.push(container);
        }
    }
}
