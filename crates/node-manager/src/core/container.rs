//! What the core knows of one container.

use std::{sync::Arc, time::Duration};

use heddle_protocol::{
    ContainerId, Time,
    wire::{ContainerDetails, ContainerState as State},
};

use super::{Effect, checks::Checking, launching::Need};
use crate::{
    plan::{Attachment, Context, Prepared},
    records::ContainerRecord,
};

/// Picks out one field.
pub type Detail<T> = fn(&mut ContainerDetails) -> &mut T;

pub struct Container {
    pub record: ContainerRecord,
    /// Holds the contexts of its versions.
    pub contexts: Vec<Arc<Context>>,
    /// A master's credential, until it has started.
    pub token: Option<String>,
    /// The folder that the localizer last reported on, until the launch takes it.
    pub prepared: Option<(u32, Box<Prepared>)>,
    /// The container whose room it takes.
    pub replaces: Option<ContainerId>,
    /// What it is listed as waiting for.
    pub need: Option<Need>,
    pub has_room: bool,
    /// Its state folder is in place.
    pub has_state: bool,
    pub checking: Checking,
    pub attachment: Option<Box<Attachment>>,
    pub process: Presence,
    /// Resources are being added to it.
    pub linking: bool,
    pub stored: bool,
    /// When it was taken in, until its first process starts.
    pub taken_at: Option<Time>,
}

/// Whether a container has a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Absent,
    /// It is to have one, and waits for the localizer.
    Preparing,
    /// It is to have one, and waits for its master's word, its client, or something that it needs.
    Queued,
    /// It is to have one, and its state folder, or its ports and GPUs, are being got.
    Reserving,
    /// The keeper has been told to start one, and has not said that it has ended.
    Launched,
}

impl Container {
    pub fn new(record: ContainerRecord) -> Box<Self> {
        Box::new(Self {
            record,
            contexts: Vec::new(),
            token: None,
            prepared: None,
            replaces: None,
            need: None,
            has_room: false,
            has_state: false,
            checking: Checking::Unknown,
            attachment: None,
            process: Presence::Absent,
            linking: false,
            stored: false,
            taken_at: None,
        })
    }

    pub fn state(&self) -> State {
        self.record.lifecycle.state()
    }

    /// Whether it is being stopped for good.
    pub fn is_ending(&self) -> bool {
        self.state() == State::Killing
    }

    pub fn details(&self) -> Option<&ContainerDetails> {
        self.record.status.details.as_deref()
    }

    /// Sets one of its details, which are absent when there are none. Says whether that was a change.
    pub fn set_detail<T: Default + PartialEq>(&mut self, detail: Detail<T>, value: T) -> bool {
        let details = &mut self.record.status.details;
        if details.as_deref_mut().map_or_else(|| value == T::default(), |details| *detail(details) == value) {
            return false;
        }
        *detail(details.get_or_insert_default()) = value;
        details.take_if(|details| **details == ContainerDetails::default());
        self.record.revision += 1;
        true
    }

    /// Whether it has been given ports or GPUs.
    pub fn has_devices(&self) -> bool {
        self.details().is_some_and(|details| !details.ports.is_empty() || !details.gpus.is_empty())
    }

    pub fn lacks_devices(&self, context: &Context) -> bool {
        let gpus = self.record.status.size.unwrap_or_default().gpus;
        !self.has_devices() && (gpus > 0 || !context.launch.ports.is_empty())
    }

    pub fn is_leased(&self) -> bool {
        self.record.state.as_ref().is_some_and(|state| state.claim.leased)
    }

    /// A task that has yet to run here may, once the node is lost, be run to its end elsewhere.
    pub fn needs_lease_to_start(&self) -> bool {
        self.is_leased() || (self.record.status.task.is_some() && self.record.born == 0)
    }

    pub fn set_pid(&mut self, pid: u32) {
        let ContainerRecord { status, last_pid, .. } = &mut self.record;
        if status.pid != 0 {
            *last_pid = status.pid;
        }
        status.pid = pid;
    }

    pub fn audit(&self, context: Option<&Arc<Context>>, waited: Option<Duration>) -> Effect {
        let role = context.map(|context| context.role.clone()).unwrap_or_default();
        Effect::Audit {
            status: self.record.status.clone(),
            user: self.record.user.name.clone(),
            role,
            waited,
        }
    }
}
