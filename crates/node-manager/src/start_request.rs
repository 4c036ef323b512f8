//! A master's request to start tasks. A master is its user's program, so nothing that it sends is trusted.

use heddle_protocol::{
    Time,
    launch::Given,
    spec::{MAIN_ROLE, check_name, check_string},
    token::Key,
    wire::{PAGE, StartReply, StartRequest, claims, start_reply::Refusal},
};
use tonic::Status;

use crate::{
    core::{Core, NewTask},
    plan::Context,
    service::invalid,
};

/// Checks a request against the node's `key`, and gives what is then to be done to the core.
pub fn serve(
    key: &Key,
    master: &claims::Master,
    request: StartRequest,
) -> Result<impl FnOnce(&mut Core, Time) -> StartReply + use<>, Status> {
    let revision = request.revision;
    let (context, tasks) = check(key, master, request)?;
    Ok(move |core: &mut Core, now| {
        let refusals = core.start_tasks(context, revision, tasks, now).into_iter();
        let refused = refusals.map(|(id, stale)| Refusal { container: id.0, reason: stale.to_string() });
        StartReply { refused: refused.collect() }
    })
}

fn check(
    key: &Key,
    master: &claims::Master,
    request: StartRequest,
) -> Result<(Context, Vec<NewTask>), Status> {
    let StartRequest { task_count, launch, tasks, mut role, peers, gang, revision: _ } = request;
    if tasks.len() > PAGE {
        return Err(invalid(format_args!("one call may start at most {PAGE} containers")));
    }
    if gang && tasks.iter().any(|task| !task.hold) {
        return Err(invalid("the tasks of a gang must be started held"));
    }
    let launch = launch.unwrap_or_default();
    let input = tasks.iter().all(|task| task.input.is_some());
    // A held task's state is named later.
    let state = tasks.iter().all(|task| task.hold || task.state.is_some());
    launch.validate(Given { input, state, peers, gang }).map_err(invalid)?;
    // The name chooses state folders, so it comes from the token.
    let job_name = master.job_name.clone();
    if role.is_empty() || role == MAIN_ROLE {
        role.clear();
    } else {
        check_name(&role).map_err(|problem| invalid(format_args!("the role's name {problem}")))?;
    }
    check_name(&job_name).map_err(|problem| invalid(format_args!("the job's name {problem}")))?;
    let tasks = tasks.into_iter().map(|task| {
        check_string("each_line", task.input()).map_err(invalid)?;
        let grant = task.grant.and_then(|signed| key.verify_grant(&signed));
        let grant = grant
            .filter(|grant| (grant.job, grant.attempt) == (master.job, master.attempt))
            .ok_or_else(|| Status::permission_denied("the grant is not for this master on this node"))?;
        Ok(NewTask { grant, task: task.task, input: task.input, hold: task.hold, state: task.state })
    });
    Ok((Context { job_name, task_count, launch, role, peers, gang }, tasks.collect::<Result<_, Status>>()?))
}
