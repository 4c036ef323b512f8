//! What clients are shown. Nothing here changes anything.

mod jobs;
mod nodes;
mod routes;
mod tasks;

pub use self::{
    jobs::{JobView, counts, metrics, role_statuses},
    routes::LogPlan,
};
