//! Turns tasks that want to run into asks, and grants back into tasks.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    ops::Range,
};

use heddle_protocol::{Resources, wire::Ask};
use rangemap::RangeSet;

/// Lower is served first.
const PREFERRED_PRIORITY: i32 = 0;
const ANYWHERE_PRIORITY: i32 = 1;

/// The asks of one stream.
#[derive(Debug)]
pub struct Allocator {
    size: Resources,
    ports: Vec<u32>,
    /// An ask's id is its place here.
    lines: Vec<Line>,
    by_node: BTreeMap<String, usize>,
    /// The asks that the resource manager has yet to hear have grown.
    grown: BTreeSet<usize>,
}

/// The tasks that prefer one node, or none.
#[derive(Debug, Default)]
struct Line {
    node: String,
    tasks: RangeSet<u32>,
    count: u32,
    received: u64,
}

impl Allocator {
    pub fn new(size: Resources, ports: Vec<u32>) -> Self {
        Self { size, ports, lines: Vec::new(), by_node: BTreeMap::new(), grown: BTreeSet::new() }
    }

    /// Asks for a container for each of `tasks`, on `node` if it has room.
    pub fn request(&mut self, tasks: Range<u32>, node: Option<&str>) {
        let node = node.unwrap_or_default();
        let id = *self.by_node.entry(node.to_owned()).or_insert_with(|| {
            self.lines.push(Line { node: node.to_owned(), ..Line::default() });
            self.lines.len() - 1
        });
        self.lines[id].count += tasks.len() as u32;
        self.lines[id].tasks.insert(tasks);
        self.grown.insert(id);
    }

    /// The task that gets a grant made for the ask with this id. None if the grant is not needed.
    pub fn assign(&mut self, ask: u32) -> Option<u32> {
        let line = self.lines.get_mut(ask as usize)?;
        line.received += 1;
        let task = line.tasks.first()?.start;
        line.tasks.remove(task..task + 1);
        line.count -= 1;
        Some(task)
    }

    /// The asks to send. A grant lowers the count at both ends, so only growth is news.
    pub fn take_asks(&mut self) -> Vec<Ask> {
        let asks = mem::take(&mut self.grown).into_iter().map(|id| {
            let Line { node, count, received, .. } = &self.lines[id];
            let priority = if node.is_empty() { ANYWHERE_PRIORITY } else { PREFERRED_PRIORITY };
            Ask {
                id: id as u32,
                priority,
                size: Some(self.size),
                node: node.clone(),
                strict: false,
                ports: self.ports.clone(),
                count: *count,
                received: *received,
            }
        });
        asks.collect()
    }
}
