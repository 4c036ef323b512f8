//! A spec under the keys of a job file, with every default filled in; and how two specs differ.

use std::{iter, time::Duration};

use heddle_protocol::{
    Clock, Time,
    spec::MAIN_ROLE,
    units::{Size, format_duration},
    wire::{
        Application, Health, JobKind, JobSpec, Launch, MasterSpec, Resource, Role, Visibility, health::Check,
    },
};
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::{Kind, job_keys::role_and_key, status::timestamp};

/// How many of a schedule's times are shown.
const NEXT_RUNS: usize = 3;

/// A key whose value an update changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
#[non_exhaustive]
pub struct Change {
    /// As in a job file: `memory`, `role.web.env.MODE`.
    pub key: String,
    /// Absent if it had none. A variable's value may be a password, and is given as `(hidden)`.
    pub from: Option<String>,
    /// Likewise.
    pub to: Option<String>,
}

pub fn describe(spec: &JobSpec) -> Value {
    match &spec.application {
        Some(application) => describe_application(spec, application),
        None => describe_as(spec, sole_role(spec)),
    }
}

/// With the next times of its schedule, if it has one.
pub fn resolved(spec: &JobSpec) -> Value {
    let mut description = describe(spec);
    if spec.schedule.is_some() {
        let runs = next_runs(spec, Clock::wall()).map(|time| timestamp(time.0).to_string());
        description["next_runs"] = runs.collect();
    }
    description
}

pub fn next_runs(spec: &JobSpec, now: Time) -> impl Iterator<Item = Time> {
    iter::successors(Some(now), |&time| spec.schedule.as_ref()?.next_after(time)).skip(1).take(NEXT_RUNS)
}

pub fn changes(old: &JobSpec, new: &JobSpec) -> Vec<Change> {
    let flat = sole_role(old).is_some() && sole_role(new).is_some();
    let [old, new] = [old, new].map(|spec| describe_as(spec, sole_role(spec).filter(|_| flat)));
    let mut changes = Vec::new();
    compare("", &old, &new, &mut changes);
    changes
}

/// The role of a job that names none.
pub fn sole_role(spec: &JobSpec) -> Option<&Role> {
    spec.roles.first().filter(|role| spec.roles.len() == 1 && role.name == MAIN_ROLE)
}

fn compare(key: &str, old: &Value, new: &Value, changes: &mut Vec<Change>) {
    if let (Value::Object(before), Value::Object(after)) = (old, new) {
        for name in after.keys().chain(before.keys().filter(|&name| !after.contains_key(name))) {
            let key = if key.is_empty() { name.clone() } else { format!("{key}.{name}") };
            compare(&key, &old[name], &new[name], changes);
        }
    } else if old != new {
        changes.push(Change { key: key.to_owned(), from: shown(key, old), to: shown(key, new) });
    }
}

fn shown(key: &str, value: &Value) -> Option<String> {
    let key = role_and_key(key).map_or(key, |(_, key)| key).trim_start_matches("master.");
    Some(match value {
        Value::Null => return None,
        _ if key.split('.').next() == Some("env") => "(hidden)".to_owned(),
        Value::Object(_) => "(set)".to_owned(),
        // That of a Samza job holds its variables.
        Value::String(text) if text.contains('\n') => "(a script)".to_owned(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    })
}

/// With `sole`, that role's keys stand at the top.
fn describe_as(spec: &JobSpec, sole: Option<&Role>) -> Value {
    let (kind, access) = (Kind::from(spec.kind()), spec.access.clone().unwrap_or_default());
    let roles = match sole {
        Some(role) if role.kind == spec.kind => describe_role(role),
        Some(role) => {
            merge([describe_role(role), json!({"kind": kind, "task_kind": Kind::from(role.kind())})])
        }
        None => {
            let roles = spec.roles.iter().map(|role| (role.name.clone(), describe_role(role)));
            json!({ "kind": kind, "role": roles.collect::<Map<_, _>>() })
        }
    };
    merge([
        json!({
            "name": spec.name,
            "queue": spec.queue_name(),
            "priority": spec.priority,
            "after": spec.after,
            "schedule": spec.schedule.as_ref().map(|schedule| &schedule.cron),
            "time_zone": spec.schedule.as_ref().map(|schedule| &schedule.time_zone),
            "keep_nodes": spec.keep_nodes,
            "access": { "view": access.view, "modify": access.modify },
        }),
        roles,
        json!({ "master": spec.master.as_ref().map(describe_master) }),
    ])
}

/// Its master decides what its tasks are, and its launch context is never shown.
fn describe_application(spec: &JobSpec, application: &Application) -> Value {
    let master = spec.master.as_ref().filter(|_| !application.unmanaged).map(|master| {
        let window = (master.window_ms < u64::MAX).then(|| duration(master.window_ms));
        merge([describe_master(master), json!({ "command": null, "window": window })])
    });
    json!({
        "name": spec.name,
        "queue": spec.queue_name(),
        "priority": spec.priority,
        "application": {
            "id": application.id.map(|id| id.to_string()),
            "name": application.name,
            "type": application.r#type,
            "tags": application.tags,
            "unmanaged": application.unmanaged,
            "keep_containers": application.keep_containers,
        },
        "master": master,
    })
}

fn describe_role(role: &Role) -> Value {
    let (launch, retry) = (role.launch.clone().unwrap_or_default(), role.retry.unwrap_or_default());
    let port = |number| if number == 0 { json!("auto") } else { json!(number) };
    let what = json!({
        "kind": Kind::from(role.kind()),
        "command": command(&launch.argv, &launch.script),
        "tasks": (role.kind() != JobKind::System).then_some(role.tasks),
        "each_line": (!role.inputs.is_empty()).then(|| json!({ "sha256": role.inputs })),
        "parallel": (role.parallel > 0).then_some(role.parallel),
        "cpus": cpus(role.task_size().millicpus),
        "memory": Size(role.task_size().memory_bytes).to_string(),
        "limit_memory": launch.limit_memory,
        "gpus": role.task_size().gpus,
        "resources": role.named,
        "gang": role.gang,
        "opportunistic": role.opportunistic,
    });
    let how = json!({
        "ports": launch.ports.iter().map(|(name, &number)| (name.clone(), port(number))).collect::<Map<_, _>>(),
        "time_limit": (launch.time_limit_ms > 0).then(|| duration(launch.time_limit_ms)),
        "stop_grace": duration(launch.stop_grace_ms),
        "labels": role.labels,
        "nodes": role.nodes,
        "max_per_node": (role.max_per_node > 0).then_some(role.max_per_node),
        "stateful": role.stateful,
        "standbys": role.standbys,
        "affinity_wait": role.affinity_wait_ms.map_or_else(|| "never".to_owned(), duration),
        "max_unavailable": role.max_unavailable,
        "min_uptime": duration(role.min_uptime_ms),
        "handover": duration(role.handover_ms),
        "health": launch.health.as_ref().map(describe_health),
        "retry": {
            "count": retry.count,
            "window": duration(retry.window_ms),
            "backoff": duration(retry.backoff_ms),
            "max_backoff": duration(retry.max_backoff_ms),
            "last_delay": duration(retry.last_delay_ms),
            "fail_job": retry.fail_job,
        },
    });
    merge([what, describe_surroundings(&launch), how])
}

fn describe_master(master: &MasterSpec) -> Value {
    let size = master.size.unwrap_or_default();
    let any = json!({
        "command": master.launch.as_ref().map(|launch| command(&launch.argv, &launch.script)),
        "cpus": cpus(size.millicpus),
        "memory": Size(size.memory_bytes).to_string(),
        "labels": master.labels,
        "attempts": master.attempts,
        "window": duration(master.window_ms),
    });
    let Some(launch) = &master.launch else { return any };
    merge([any, json!({ "limit_memory": launch.limit_memory }), describe_surroundings(launch)])
}

fn describe_surroundings(launch: &Launch) -> Value {
    let (package, files): (Vec<_>, Vec<_>) =
        launch.resources.iter().partition(|resource| resource.is_package());
    let env = launch.env.iter().map(|variable| (text(&variable.name), text(&variable.value).into()));
    json!({
        "package": package.into_iter().next().map(describe_resource),
        "files": files.into_iter().map(describe_resource).collect::<Value>(),
        "workdir": (!launch.workdir.is_empty()).then(|| text(&launch.workdir)),
        "env": env.collect::<Map<_, _>>(),
        "secrets": launch.secrets,
        "secret_env": launch.secret_env,
    })
}

fn describe_resource(resource: &Resource) -> Value {
    json!({
        "name": (!resource.is_package()).then(|| text(&resource.name)),
        "url": resource.shown_url(),
        "sha256": (!resource.digest.is_empty()).then_some(&resource.digest),
        "cache": match resource.visibility() {
            Visibility::Public => "public",
            Visibility::User if !resource.digest.is_empty() => "user",
            Visibility::User | Visibility::Job => "job",
        },
    })
}

fn describe_health(health: &Health) -> Value {
    let check = match &health.check {
        Some(Check::Http(url)) => json!({ "http": url }),
        Some(Check::Tcp(port)) => json!({ "tcp": port }),
        Some(Check::Command(run)) => json!({ "command": command(&run.argv, &run.script) }),
        None => json!({}),
    };
    let times = json!({
        "interval": duration(health.interval_ms),
        "timeout": duration(health.timeout_ms),
        "deadline": duration(health.deadline_ms),
    });
    merge([check, times])
}

/// The keys of several objects, in order. A later value replaces an earlier one.
fn merge<const N: usize>(objects: [Value; N]) -> Value {
    let keys = objects.into_iter().filter_map(|mut object| object.as_object_mut().map(std::mem::take));
    keys.flatten().collect()
}

fn command(argv: &[Vec<u8>], script: &[u8]) -> Value {
    if argv.is_empty() { text(script).into() } else { argv.iter().map(|argument| text(argument)).collect() }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn duration(millis: u64) -> String {
    format_duration(Duration::from_millis(millis))
}

fn cpus(millicpus: u64) -> f64 {
    millicpus as f64 / 1000.0
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Command, Job, PreparedJob, Source};

    #[test]
    fn changes_name_their_keys_and_show_no_password() {
        fn password(job: &mut Job) {
            job.env.insert("PASSWORD".into(), "hunter2".into());
        }
        type Edit = fn(&mut Job);
        let cases: &[(Edit, &[&str])] = &[
            (|_| {}, &[]),
            (|job| job.tasks = Some(3), &["tasks: 1 > 3"]),
            (|job| job.retry.window = Duration::from_secs(1), &["retry.window: 5m > 1s"]),
            (|job| job.command = Command::Shell("A=hunter2\na".into()), &["command: a > (a script)"]),
            (password, &["env.PASSWORD: - > (hidden)"]),
            (|job| job.package = Some(Source::Url("http://me:hunter2@h/a".into())), &["package: - > (set)"]),
            (|job| password(job.role("web")), &["role.web: - > (set)", "role.main: (set) > -"]),
            (
                |job| {
                    password(job.role("main"));
                    job.role("web");
                },
                &["role.main.env.PASSWORD: - > (hidden)", "role.web: - > (set)"],
            ),
        ];
        let spec = |job: &Job| PreparedJob::new(job).unwrap().spec;
        for (edit, expected) in cases {
            let (old, mut new) = (Job::shell("a"), Job::shell("a"));
            edit(&mut new);
            let line = |Change { key, from, to }| {
                format!("{key}: {} > {}", from.unwrap_or("-".into()), to.unwrap_or("-".into()))
            };
            assert_eq!(Vec::from_iter(changes(&spec(&old), &spec(&new)).into_iter().map(line)), *expected);
        }

        let mut custom = Job { master_command: Some(Command::Shell("a".into())), ..Job::shell("a") };
        let before = spec(&custom);
        password(&mut custom);
        let shown = format!("{:?}", changes(&before, &spec(&custom)));
        assert!(shown.contains("master.env.PASSWORD") && !shown.contains("hunter2"), "{shown}");
    }
}
