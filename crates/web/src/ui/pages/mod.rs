//! A module for each page. Rows and sections have ids, by which `patch.js` pairs the old with the new.

pub mod application;
pub mod cluster;
pub mod events;
pub mod job;
pub mod jobs;
pub mod log;
pub mod node;
mod node_map;
pub mod nodes;
pub mod queues;
pub mod tasks;
pub mod timeline;
pub mod users;
