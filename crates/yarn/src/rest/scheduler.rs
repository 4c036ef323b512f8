//! The queues, in the shape of Hadoop's capacity scheduler.

use std::collections::BTreeMap;

use axum::Json;
use heddle_protocol::wire::{ListQueuesRequest, QueueStatus};
use serde_json::{Value, json};

use super::{Answer, applications::percent, cluster::amounts, words::Word};
use crate::{
    exception::Exception,
    hadoop::{GetQueueInfoRequest, QueueInfo},
    ids,
    manager::Caller,
    reports::queue_path,
};

pub async fn show(caller: Caller) -> Answer {
    let request = GetQueueInfoRequest {
        queue_name: Some(queue_path("")),
        include_child_queues: Some(true),
        recursive: Some(true),
        include_applications: None,
    };
    let (root, statuses) = tokio::try_join!(caller.queue(request), statuses(&caller))?;
    let statuses = statuses.into_iter().map(|status| (queue_path(&status.name), status)).collect();
    let root = root.unwrap_or_default();
    let mut info = describe(&root, &root, &statuses);
    info["type"] = "capacityScheduler".into();
    Ok(Json(json!({ "scheduler": { "schedulerInfo": info } })))
}

/// These have the counts that Hadoop's messages lack.
pub async fn statuses(caller: &Caller) -> Result<Vec<QueueStatus>, Exception> {
    Ok(caller.cluster().list_queues(ListQueuesRequest {}).await?.into_inner().queues)
}

fn describe(queue: &QueueInfo, parent: &QueueInfo, statuses: &BTreeMap<String, QueueStatus>) -> Value {
    let relative = |part: f32, whole: f32| if whole > 0.0 { percent(part / whole) } else { percent(part) };
    let mut description = json!({
        "capacity": relative(queue.capacity(), parent.capacity()),
        "usedCapacity": relative(queue.current_capacity(), queue.capacity()),
        "maxCapacity": relative(queue.maximum_capacity(), parent.maximum_capacity()),
        "absoluteCapacity": percent(queue.capacity()),
        "absoluteUsedCapacity": percent(queue.current_capacity()),
        "absoluteMaxCapacity": percent(queue.maximum_capacity()),
    });
    let mut partition = description.clone();
    partition["partitionName"] = "".into();
    description["capacities"] = json!({ "queueCapacitiesByPartition": [partition] });
    description["queueName"] = queue.queue_name().into();
    description["queuePath"] = queue.queue_path().into();
    description["state"] = queue.state().word().into();
    if let Some(status) = statuses.get(queue.queue_path()) {
        description["numApplications"] = status.jobs.into();
        description["pendingContainers"] = status.waiting_containers.into();
        description["resourcesUsed"] =
            amounts(&ids::resource(status.used.unwrap_or_default(), &BTreeMap::new()));
    }
    if queue.child_queues.is_empty() {
        description["type"] = "capacitySchedulerLeafQueueInfo".into();
    } else {
        let children = queue.child_queues.iter().map(|child| describe(child, queue, statuses));
        description["queues"] = json!({ "queue": Value::from_iter(children) });
    }
    description
}
