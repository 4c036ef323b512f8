//! The job that a submitted application becomes.

use std::collections::BTreeSet;

use heddle_protocol::{
    Resources, Time, applications,
    spec::LEAST_MEMORY,
    units::Cpus,
    wire::{Application, ApplicationId, JobKind, JobSpec, MasterSpec},
};

use crate::{exception::Exception, hadoop::ApplicationSubmissionContext, ids, launch, placing};

/// As in Hadoop.
const DEFAULT_ATTEMPTS: u32 = 2;

/// Its ACLs are left out. They name accounts on the client's machine, which mean nothing to the cluster.
pub fn job(
    id: ApplicationId,
    queue: String,
    context: ApplicationSubmissionContext,
    now: Time,
) -> Result<JobSpec, Exception> {
    refuse_what_is_missing(&context)?;
    let application = Application {
        id: Some(id),
        name: context.application_name().into(),
        r#type: context.application_type().into(),
        tags: Vec::from_iter(BTreeSet::from_iter(
            context.application_tags.iter().map(|it| it.to_lowercase()),
        )),
        unmanaged: context.unmanaged_am(),
        keep_containers: context.keep_containers_across_application_attempts(),
        label_expression: context.node_label_expression().into(),
        submitted_from: String::new(),
    };
    let labels = placing::labels(&application.label_expression)?;
    Ok(JobSpec {
        kind: JobKind::Batch.into(),
        roles: vec![applications::role()],
        queue,
        priority: context.priority.map_or(0, |it| it.priority()),
        master: Some(match application.unmanaged {
            true => MasterSpec { labels, ..unmanaged_master() },
            false => master(id, context, now)?,
        }),
        application: Some(application.into()),
        ..JobSpec::default()
    })
}

fn refuse_what_is_missing(context: &ApplicationSubmissionContext) -> Result<(), Exception> {
    let refusal = if context.reservation_id.is_some() {
        "Heddle has no reservations\nhint: leave out the reservation id, and use a queue that has a guarantee"
    } else if context.application_timeouts.iter().any(|limit| limit.timeout() > 0) {
        "Heddle cannot limit an application's lifetime\nhint: leave out the LIFETIME timeout"
    } else {
        return Ok(());
    };
    Err(Exception::yarn(refusal))
}

/// It is given no room, but every master must have a size.
fn unmanaged_master() -> MasterSpec {
    let size = Some(Resources::new(Cpus(0), LEAST_MEMORY));
    MasterSpec { size, attempts: 1, window_ms: u64::MAX, ..MasterSpec::default() }
}

fn master(
    id: ApplicationId,
    context: ApplicationSubmissionContext,
    now: Time,
) -> Result<MasterSpec, Exception> {
    // Any other request only says where the master would like to be.
    let request = context.am_container_resource_request.iter().find(|it| it.resource_name() == "*");
    let size = request.and_then(|it| it.capability.as_ref()).or(context.resource.as_ref());
    let size = size.ok_or_else(|| {
        Exception::invalid_resource_request("the master has no size\nhint: give the submission a resource")
    })?;
    let (size, named) = ids::size(size)?;
    if let Some(name) = named.keys().next() {
        return Err(Exception::invalid_resource_request(format!(
            "a master cannot hold `{}`\nhint: ask for it only for the application's containers",
            name.escape_debug()
        )));
    }
    let own_expression = request.and_then(|it| it.node_label_expression.as_deref());
    let labels = placing::labels(own_expression.unwrap_or(context.node_label_expression()))?;
    let attempts = u32::try_from(context.max_app_attempts()).ok().filter(|&count| count > 0);
    let window_ms = u64::try_from(context.attempt_failures_validity_interval()).ok().filter(|&ms| ms > 0);
    Ok(MasterSpec {
        size: Some(size),
        attempts: attempts.unwrap_or(DEFAULT_ATTEMPTS),
        window_ms: window_ms.unwrap_or(u64::MAX),
        labels,
        launch: Some(launch::translate(context.am_container_spec.unwrap_or_default(), id, Some(now))?),
    })
}

#[cfg(test)]
mod tests {
    use heddle_protocol::units::Size;

    use super::*;
    use crate::hadoop;

    type Change = fn(&mut ApplicationSubmissionContext);

    fn memory(mib: i64) -> Option<hadoop::Resource> {
        Some(hadoop::Resource { memory: Some(mib), virtual_cores: Some(1), ..Default::default() })
    }

    fn submit(change: Change) -> Result<JobSpec, Exception> {
        let launch = hadoop::ContainerLaunchContext { command: vec!["true".into()], ..Default::default() };
        let mut context = ApplicationSubmissionContext {
            resource: memory(64),
            am_container_spec: Some(launch),
            ..Default::default()
        };
        change(&mut context);
        job(ApplicationId { cluster_timestamp: 1, number: 1 }, String::new(), context, Time(0))
    }

    fn own_request(context: &mut ApplicationSubmissionContext) {
        context.node_label_expression = Some("rest".into());
        context.am_container_resource_request = vec![hadoop::ResourceRequest {
            resource_name: Some("*".into()),
            capability: memory(128),
            node_label_expression: Some("own".into()),
            ..Default::default()
        }];
    }

    #[test]
    fn a_master_has_what_was_asked_for_or_hadoops_default() {
        let cases: [(&str, Change, _); 7] = [
            ("nothing", |_| {}, (64, 2, u64::MAX, None)),
            ("no attempts", |it| it.max_app_attempts = Some(-1), (64, 2, u64::MAX, None)),
            ("attempts", |it| it.max_app_attempts = Some(5), (64, 5, u64::MAX, None)),
            ("a window", |it| it.attempt_failures_validity_interval = Some(9), (64, 2, 9, None)),
            ("a label", |it| it.node_label_expression = Some("all".into()), (64, 2, u64::MAX, Some("all"))),
            ("its own request", own_request, (128, 2, u64::MAX, Some("own"))),
            ("unmanaged", |it| it.unmanaged_am = Some(true), (1, 1, u64::MAX, None)),
        ];
        for (name, change, (mib, attempts, window_ms, partition)) in cases {
            let job = submit(change).unwrap();
            job.validate().unwrap();
            assert_eq!(Size(job.master_size().memory_bytes), Size::mib(mib), "{name}");
            let master = job.master.unwrap();
            let found =
                (master.attempts, master.window_ms, master.labels.get("partition").map(String::as_str));
            assert_eq!(found, (attempts, window_ms, partition), "{name}");
        }
    }

    #[test]
    fn tags_are_a_set_in_lower_case() {
        let job = submit(|it| it.application_tags = ["B", "a", "b"].map(Into::into).into()).unwrap();
        assert_eq!(job.application.unwrap().tags, ["a", "b"]);
    }

    #[test]
    fn what_cannot_be_honoured_is_refused_by_name() {
        fn lifetime(context: &mut ApplicationSubmissionContext) {
            context.application_timeouts = vec![Default::default()];
            context.application_timeouts[0].timeout = Some(60);
        }
        let cases: [(Change, &str); 4] = [
            (|it| it.reservation_id = Some(Default::default()), "reservations"),
            (lifetime, "LIFETIME"),
            (|it| it.resource = None, "no size"),
            (|it| it.node_label_expression = Some("a || b".into()), "label expression"),
        ];
        for (change, words) in cases {
            assert!(submit(change).unwrap_err().to_string().contains(words), "{words}");
        }
    }
}
