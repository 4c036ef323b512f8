//! Reads what a master asks for, and refuses what could never be granted.

use heddle_protocol::{spec::check_named, wire::master_report::Ending};

use super::asks::{ANYWHERE, Kind, Request, Row};
use crate::{
    exception::Exception,
    hadoop::{self, FinalApplicationStatus},
    hosts::View,
    ids, placing,
};

/// As DNS has it.
const PLACE_LIMIT: usize = 255;

/// `labels` is the application's expression, for the rows that have none.
pub fn read(request: &hadoop::AllocateRequest, labels: &str, view: &View) -> Result<Vec<Request>, Exception> {
    if !request.scheduling_requests.is_empty() {
        return Err(Exception::invalid_resource_request(
            "Heddle does not take scheduling requests, which have placement constraints\n\
             hint: use resource requests, which may name hosts, racks and node labels",
        ));
    }
    let blacklisted = request.blacklist_request.iter().flat_map(|it| &it.blacklist_additions);
    let mut places = request.ask.iter().map(|ask| ask.resource_name()).chain(blacklisted.map(String::as_str));
    if places.any(|place| place.len() > PLACE_LIMIT) {
        let problem = format!("a host's or a rack's name is longer than the limit of {PLACE_LIMIT} bytes");
        return Err(Exception::invalid_resource_request(problem));
    }
    request.ask.iter().map(|ask| row(ask, labels, view)).collect()
}

fn row(ask: &hadoop::ResourceRequest, labels: &str, view: &View) -> Result<Request, Exception> {
    let (size, named) = ids::size(&ask.capability.clone().unwrap_or_default())?;
    check_named("resources", &named).map_err(|bad| Exception::invalid_resource_request(bad.to_string()))?;
    let count = u32::try_from(ask.num_containers()).unwrap_or(0);
    // A request can always be cancelled, even if the node that could have met it has gone.
    if count > 0 && !size.fits_in(view.largest) {
        return Err(Exception::invalid_resource_request(format!(
            "a container of {size} was asked for, and no node that serves YARN has more than {}",
            view.largest
        )));
    }
    let lacking = named.iter().find(|&(name, count)| view.most_named.get(name) < Some(count));
    if let Some((name, wanted)) = lacking.filter(|_| count > 0) {
        return Err(Exception::invalid_resource_request(format!(
            "a container with {wanted} of `{name}` was asked for, and no node that serves YARN has so many"
        )));
    }
    let execution_type = ask.execution_type_request.unwrap_or_default().execution_type();
    let (is_total, expression) =
        (ask.resource_name() == ANYWHERE, ask.node_label_expression.as_deref().unwrap_or(labels));
    Ok(Request {
        kind: Kind {
            priority: ask.priority.unwrap_or_default().priority(),
            request_id: ask.allocation_request_id(),
            is_opportunistic: execution_type == hadoop::ExecutionType::Opportunistic,
            size,
            named,
        },
        place: ask.resource_name().to_owned(),
        row: Row { count, is_open: ask.relax_locality() },
        labels: is_total.then(|| placing::labels(expression)).transpose()?.unwrap_or_default(),
    })
}

pub fn ending(status: FinalApplicationStatus) -> Ending {
    match status {
        FinalApplicationStatus::Undefined => Ending::Undefined,
        FinalApplicationStatus::Succeeded => Ending::Succeeded,
        FinalApplicationStatus::Failed => Ending::Failed,
        FinalApplicationStatus::Killed => Ending::Killed,
        FinalApplicationStatus::Ended => Ending::Ended,
    }
}
