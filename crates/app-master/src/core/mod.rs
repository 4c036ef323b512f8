//! The master's state and rules, with no I/O.
//!
//! A master keeps nothing that the resource manager could not give back. Each stream starts with a
//! snapshot, and the process manager is built anew from it, whether this is the job's first master,
//! the same one after a broken connection, or its successor.

mod allocator;
mod process_manager;
mod retry;
#[cfg(test)]
mod tests;

use std::{mem, rc::Rc};

use heddle_protocol::{
    ContainerId, Time,
    wire::{JobSpec, MasterRequest, MasterUpdate, Signed},
};

use self::process_manager::ProcessManager;
use crate::inputs::Inputs;

#[derive(Debug)]
pub enum Event {
    Update(Box<MasterUpdate>),
    /// A node did not confirm these starts. They may have happened all the same.
    StartFailed {
        containers: Vec<ContainerId>,
        cause: String,
    },
}

/// What a turn asks of the driver.
#[derive(Debug, Default)]
pub struct Effects {
    /// For the resource manager, in order.
    pub requests: Vec<MasterRequest>,
    pub starts: Vec<Start>,
}

/// A task to start under a grant.
#[derive(Debug)]
pub struct Start {
    pub node: String,
    pub container: ContainerId,
    pub task: u32,
    pub grant: Signed,
}

/// The master's side of one stream.
pub struct Core {
    /// The node that the master itself is on.
    home: String,
    /// Set before the snapshot is complete, if the job has any.
    pub inputs: Rc<Inputs>,
    snapshot: Vec<MasterUpdate>,
    manager: Option<ProcessManager>,
}

impl Core {
    pub fn new(home: String) -> Self {
        Self { home, inputs: Rc::default(), snapshot: Vec::new(), manager: None }
    }

    pub fn handle(&mut self, event: Event, now: Time) {
        match (event, &mut self.manager) {
            (Event::Update(update), Some(manager)) => manager.on_update(*update, now),
            (Event::Update(page), None) => {
                let complete = !page.more;
                self.snapshot.push(*page);
                if complete {
                    self.manager = Some(ProcessManager::resume(
                        mem::take(&mut self.snapshot),
                        self.inputs.clone(),
                        self.home.clone(),
                        now,
                    ));
                }
            }
            (Event::StartFailed { containers, cause }, Some(manager)) => {
                manager.on_start_failed(&containers, &cause)
            }
            (Event::StartFailed { .. }, None) => {}
        }
    }

    /// Fires timers, and gives up all that the turn produced.
    pub fn finish_turn(&mut self, now: Time) -> Effects {
        self.manager.as_mut().map(|manager| manager.finish_turn(now)).unwrap_or_default()
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.manager.as_ref()?.next_deadline()
    }

    /// The job, once the snapshot is complete.
    pub fn spec(&self) -> Option<&JobSpec> {
        self.manager.as_ref().map(|manager| &manager.spec)
    }
}
