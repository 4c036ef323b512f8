//! Turns the starts that wait for a node into calls.

use std::{collections::VecDeque, rc::Rc};

use heddle_protocol::{
    ContainerId,
    wire::{PAGE, StartRequest, start_request},
};

use crate::Start;

/// With the largest job and one more input, a call stays well under gRPC's 4 MiB.
const INPUT_BYTES_PER_CALL: usize = 1 << 20;

/// As many of the first waiting starts as one call can hold: those of one version of one role.
pub fn next_call(waiting: &mut VecDeque<Start>) -> Option<(Vec<ContainerId>, StartRequest)> {
    let (job, first, gang) =
        waiting.front().map(|start| (start.job.clone(), start.task, start.is_of_gang()))?;
    let alike = |start: &mut Start| {
        Rc::ptr_eq(&start.job, &job) && start.task.role() == first.role() && start.is_of_gang() == gang
    };
    let (mut containers, mut tasks, mut input_bytes) = (Vec::new(), Vec::new(), 0);
    while tasks.len() < PAGE
        && input_bytes < INPUT_BYTES_PER_CALL
        && let Some(Start { task, grant, hold, state, .. }) = waiting.pop_front_if(alike)
    {
        let input = job.input(task).map(<[u8]>::to_vec);
        input_bytes += input.as_ref().map_or(0, Vec::len);
        containers.push(ContainerId(grant.container));
        tasks.push(start_request::Task { grant: grant.grant, task: task.0, input, hold, state });
    }
    // For a role that the job lacks there is nothing to launch, which the node will say.
    let role = job.role(first);
    let request = StartRequest {
        role: role.map(|role| role.name.clone()).unwrap_or_default(),
        task_count: role.map_or(0, |role| role.tasks),
        launch: role.and_then(|role| role.launch.clone()),
        revision: job.revision(first),
        peers: job.spec.has_peers(),
        tasks,
        gang,
    };
    Some((containers, request))
}
