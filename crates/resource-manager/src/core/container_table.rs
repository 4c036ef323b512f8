//! Every container that holds room on a node.

use std::{collections::BTreeMap, ops::Index};

use heddle_protocol::ContainerId;
use slab::Slab;

use super::containers::Container;

/// A map that is filled in order stays half empty, so the containers are kept beside it.
#[derive(Default)]
pub struct ContainerTable {
    places: BTreeMap<ContainerId, usize>,
    containers: Slab<Container>,
}

impl ContainerTable {
    pub fn contains_key(&self, id: &ContainerId) -> bool {
        self.places.contains_key(id)
    }

    pub fn get(&self, id: &ContainerId) -> Option<&Container> {
        self.containers.get(*self.places.get(id)?)
    }

    pub fn get_mut(&mut self, id: &ContainerId) -> Option<&mut Container> {
        self.containers.get_mut(*self.places.get(id)?)
    }

    /// Does nothing if there is no such container.
    pub fn change(&mut self, id: ContainerId, change: impl FnOnce(&mut Container)) {
        if let Some(container) = self.get_mut(&id) {
            change(container);
        }
    }

    pub fn insert(&mut self, id: ContainerId, container: Container) {
        if let Some(replaced) = self.places.insert(id, self.containers.insert(container)) {
            self.containers.remove(replaced);
        }
    }

    pub fn remove(&mut self, id: &ContainerId) -> Option<Container> {
        Some(self.containers.remove(self.places.remove(id)?))
    }

    /// Oldest first.
    pub fn iter(&self) -> impl Iterator<Item = (&ContainerId, &Container)> {
        self.places.iter().map(|(id, &place)| (id, &self.containers[place]))
    }
}

impl Index<&ContainerId> for ContainerTable {
    type Output = Container;

    fn index(&self, id: &ContainerId) -> &Container {
        &self.containers[self.places[id]]
    }
}
