//! `heddle check`.

use std::{path::Path, time::Duration};

use heddle_protocol::{
    units::{Size, format_duration},
    wire::{JobKind, JobSpec, Resource, Visibility},
};
use serde_json::{Map, Value, json};

use super::terminal::{print, print_json};
use crate::PreparedJob;

pub fn check(file: &Path, json: bool) -> anyhow::Result<()> {
    let spec = PreparedJob::load(file)?.spec;
    if json {
        return Ok(print_json(&describe(&spec))?);
    }
    let tasks = if spec.tasks == 1 { "1 task".to_owned() } else { format!("{} tasks, each", spec.tasks) };
    Ok(print(format_args!(
        "{} is valid: {} has {tasks} with {}",
        file.display(),
        spec.name,
        spec.task_size()
    ))?)
}

fn describe_resource(resource: &Resource) -> Value {
    json!({
        "name": (!resource.is_package()).then(|| String::from_utf8_lossy(&resource.name)),
        "url": resource.shown_url(),
        "sha256": (!resource.digest.is_empty()).then_some(&resource.digest),
        "cache": match resource.visibility() {
            Visibility::Public => "public",
            Visibility::User if !resource.digest.is_empty() => "user",
            Visibility::User | Visibility::Job => "job",
        },
    })
}

/// The job under the keys of a job file, with every default filled in.
fn describe(spec: &JobSpec) -> Value {
    let (launch, retry, master) =
        (spec.launch.clone().unwrap_or_default(), spec.retry.unwrap_or_default(), spec.master_size());
    let text = |bytes: &Vec<u8>| String::from_utf8_lossy(bytes).into_owned();
    let duration = |millis| format_duration(Duration::from_millis(millis));
    let cpus = |millicpus| millicpus as f64 / 1000.0;
    let port = |number| if number == 0 { json!("auto") } else { json!(number) };
    json!({
        "name": spec.name,
        "kind": if spec.kind() == JobKind::Service { "service" } else { "batch" },
        "command": if launch.argv.is_empty() { json!(text(&launch.script)) } else { launch.argv.iter().map(text).collect() },
        "tasks": spec.tasks,
        "each_line": (!spec.inputs.is_empty()).then(|| json!({ "sha256": spec.inputs })),
        "parallel": (spec.parallel > 0).then_some(spec.parallel),
        "cpus": cpus(spec.task_size().millicpus),
        "memory": Size(spec.task_size().memory_bytes).to_string(),
        "limit_memory": launch.limit_memory,
        "gpus": spec.task_size().gpus,
        "package": launch.resources.iter().find(|resource| resource.is_package()).map(describe_resource),
        "files": launch.resources.iter().filter(|resource| !resource.is_package()).map(describe_resource).collect::<Value>(),
        "workdir": (!launch.workdir.is_empty()).then(|| text(&launch.workdir)),
        "env": launch.env.iter().map(|variable| (text(&variable.name), text(&variable.value).into())).collect::<Map<_, _>>(),
        "secrets": launch.secrets,
        "secret_env": launch.secret_env,
        "ports": launch.ports.iter().map(|(name, &number)| (name.clone(), port(number))).collect::<Map<_, _>>(),
        "time_limit": (launch.time_limit_ms > 0).then(|| duration(launch.time_limit_ms)),
        "stop_grace": duration(launch.stop_grace_ms),
        "retry": {
            "count": retry.count,
            "window": duration(retry.window_ms),
            "backoff": duration(retry.backoff_ms),
            "max_backoff": duration(retry.max_backoff_ms),
            "fail_job": retry.fail_job,
        },
        "master": {
            "cpus": cpus(master.millicpus),
            "memory": Size(master.memory_bytes).to_string(),
            "attempts": spec.master.map(|master| master.attempts),
        },
    })
}
