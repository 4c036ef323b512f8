//! Where each copy of a stateful task has its state.
//!
//! A home changes before a process runs in it, and changes back if that process turns out never to run.

use std::{collections::BTreeMap, ops::Range};

use heddle_protocol::{
    ContainerId, TaskId,
    wire::{Home, Role, StateClaim, home::Former},
};

use super::{BuiltIn, by_node::ByNode};

#[derive(Default)]
pub struct Homes {
    by_task: BTreeMap<TaskId, Home>,
    by_node: ByNode<TaskId>,
}

impl Homes {
    pub fn learn(&mut self, home: Home) {
        let task = TaskId(home.task);
        if let Some(old) = self.by_task.remove(&task) {
            nodes_of(&old).for_each(|node| self.by_node.remove(node, task));
        }
        if !home.node.is_empty() {
            nodes_of(&home).for_each(|node| self.by_node.insert(node, task));
            self.by_task.insert(task, home);
        }
    }

    /// Forgets those of the tasks with these numbers. They stay stored, and are told again if the tasks return.
    pub fn unlearn(&mut self, tasks: Range<u32>) {
        for (task, home) in self.by_task.extract_if(TaskId(tasks.start)..TaskId(tasks.end), |_, _| true) {
            nodes_of(&home).for_each(|node| self.by_node.remove(node, task));
        }
    }

    pub fn get(&self, task: TaskId) -> Option<&Home> {
        self.by_task.get(&task)
    }

    /// The tasks that have their homes on a node, or may go back to it.
    pub fn on(&self, node: &str) -> impl Iterator<Item = TaskId> + use<'_> {
        self.by_node.on(node)
    }
}

fn nodes_of(home: &Home) -> impl Iterator<Item = &String> {
    [&home.node].into_iter().chain(home.former.as_ref().map(|former| &former.node))
}

impl BuiltIn {
    /// The home that a task would go back to. A standby gives way to an earlier copy on the same node.
    pub(super) fn home_of(&self, task: TaskId) -> Option<&Home> {
        let home = self.homes.get(task).filter(|_| self.job.role(task).is_some_and(|role| role.stateful))?;
        let mut earlier = (0..task.copy()).filter_map(|copy| self.homes.get(task.with_copy(copy)));
        earlier.all(|other| other.node != home.node).then_some(home)
    }

    /// The nodes that a task's other copies have, are going to, or may go back to. They share one folder
    /// on a node, so the task must keep off these.
    pub(super) fn nodes_of_siblings(&self, task: TaskId) -> Vec<String> {
        let mut nodes = Vec::new();
        for sibling in self.siblings(task) {
            let home = self.home_of(sibling);
            let successor = self.tasks.get(&sibling).and_then(|task| task.change.as_ref()?.successor);
            nodes.extend(home.into_iter().flat_map(nodes_of).cloned());
            nodes.extend(successor.map(|successor| self.containers[&successor].node.clone()));
        }
        nodes.sort();
        nodes.dedup();
        nodes
    }

    /// Makes `node` the task's home, with a new folder unless it already is. Nothing may run there until
    /// that is stored.
    pub(super) fn settle_on(&mut self, task: TaskId, role: &Role, node: &str, first: ContainerId) {
        // From now on it may have one.
        self.task_mut(task).failed_moves.found_no_folder = false;
        let home = match self.home_of(task) {
            Some(home) if home.node == node => home.clone(),
            _ => Home { node: node.to_owned(), generation: first.0, ..self.leaving(task, first) },
        };
        self.set_home(Home { leased: role.can_fail_over(), ..home });
    }

    /// The beginnings of a new home, which keeps the way back to the present one.
    pub(super) fn leaving(&self, task: TaskId, first: ContainerId) -> Home {
        let former = self.home_of(task).map(|home| Former {
            node: home.node.clone(),
            generation: home.generation,
            successor: first.0,
            used: home.used,
            leased: home.leased,
        });
        Home { task: task.0, former, ..Home::default() }
    }

    pub(super) fn claim(&self, task: TaskId) -> Option<StateClaim> {
        let home = self.home_of(task)?;
        Some(StateClaim { generation: home.generation, must_exist: home.used, leased: home.leased })
    }

    /// A process has run in the task's home on `node`, and may have written there. There is no way back now.
    pub(super) fn note_use(&mut self, task: TaskId, node: &str, ready: bool) {
        let Some(home) = self.home_of(task).filter(|home| home.node == node) else { return };
        // A standby that has never caught up is nothing to fail over to.
        let used = home.used || ready || !task.is_standby();
        if used != home.used || home.former.is_some() {
            // The next master would find out again, so no launch waits for this.
            self.write_home(Home { used, former: None, ..home.clone() });
        }
    }

    /// Undoes the change of home that was made for a container which never had a process.
    pub(super) fn undo_home(&mut self, task: TaskId, container: ContainerId) {
        let Some(home) = self.homes.get(task).cloned() else { return };
        match home.former.clone() {
            Some(Former { node, generation, successor, used, leased }) if successor == container.0 => {
                self.set_home(Home { task: task.0, node, generation, used, leased, ..Home::default() });
                // A folder that was not made for the container was a standby's, which can have it back.
                let robbed = self
                    .siblings(task)
                    .find(|&standby| standby.is_standby() && self.homes.get(standby).is_none());
                if let Some(standby) = robbed.filter(|_| home.generation != container.0) {
                    self.set_home(Home { task: standby.0, former: None, ..home });
                }
            }
            None if home.generation == container.0 && !home.used => self.forget_home(task),
            _ => {}
        }
    }

    /// A node has one folder for all of a task's copies, so a standby gives it up to an earlier copy that has moved in.
    /// That happens when a takeover is undone while a move to the same node is under way.
    pub(super) fn make_way(&mut self, task: TaskId) {
        let Some((current, container)) = self.tasks[&task].current.zip(self.container_of(task)) else {
            return;
        };
        let mut earlier = (0..task.copy()).filter_map(|copy| self.home_of(task.with_copy(copy)));
        if earlier.any(|home| home.node == container.node) {
            self.stop(current);
        }
    }

    pub(super) fn forget_home(&mut self, task: TaskId) {
        self.set_home(Home { task: task.0, ..Home::default() });
    }

    /// Says that a task starts without the state that it had, if it had any.
    pub(super) fn note_state_left(&mut self, task: TaskId, why: &str) {
        // A task's node can be lost before it has said that the home is in use.
        let Some(home) = self.home_of(task).filter(|home| home.used || !task.is_standby()) else { return };
        let node = home.node.clone();
        let message = format!(
            "{} starts empty: its state on {node} could not follow it, since {why}",
            self.name_of(task)
        );
        self.effects.event("state_left_behind", Some(task), &node, message);
    }

    pub(super) fn set_home(&mut self, home: Home) {
        if self.homes.get(TaskId(home.task)) != Some(&home) {
            self.marks.raise();
            self.write_home(home);
        }
    }

    fn write_home(&mut self, home: Home) {
        self.touch(TaskId(home.task));
        self.effects.request().homes.push(home.clone());
        self.homes.learn(home);
    }
}
