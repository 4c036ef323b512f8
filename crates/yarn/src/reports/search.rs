//! Lists of applications.

use heddle_protocol::wire::{JobState, JobStatus, SearchJobsRequest, views_client::ViewsClient};
use prost::Message;

use super::{applications::View, queue_path};
use crate::{
    exception::Exception,
    hadoop::{ApplicationReport, ApplicationsRequestScope, GetApplicationsRequest, YarnApplicationState},
    ids,
    manager::Caller,
};

/// In bytes. Each of its choices is tried on every application.
const FILTER_LIMIT: usize = 4096;

impl Caller {
    /// Newest first.
    pub async fn applications(
        &self,
        filter: GetApplicationsRequest,
    ) -> Result<Vec<ApplicationReport>, Exception> {
        Ok(self.jobs(filter).await?.iter().map(|job| self.report(job)).collect())
    }

    pub async fn jobs(&self, filter: GetApplicationsRequest) -> Result<Vec<JobStatus>, Exception> {
        if filter.encoded_len() > FILTER_LIMIT {
            let message = format!(
                "the filter is longer than the limit of {FILTER_LIMIT} bytes\nhint: name fewer choices"
            );
            return Err(Exception::yarn(message));
        }
        let only_own = filter.scope() == ApplicationsRequestScope::Own;
        let request = SearchJobsRequest {
            applications: true,
            states: filter.application_states().flat_map(job_states).map(|&state| state.into()).collect(),
            user: if only_own { self.user().await? } else { String::new() },
            ..SearchJobsRequest::default()
        };
        let limit = filter.limit.map_or(usize::MAX, |limit| limit.try_into().unwrap_or(0));
        let mut pages = ViewsClient::new(self.channel.clone()).search_jobs(request).await?.into_inner();
        let mut found = Vec::new();
        while let Some(page) = pages.message().await? {
            found.extend(
                page.jobs.into_iter().filter(|job| View::of(job).is_ok_and(|it| passes(it, &filter))),
            );
            if found.len() >= limit {
                break;
            }
        }
        found.truncate(limit);
        Ok(found)
    }
}

/// Those that the job of an application in this state may be in.
fn job_states(state: YarnApplicationState) -> &'static [JobState] {
    match state {
        YarnApplicationState::Finished => &[JobState::Succeeded, JobState::Failed, JobState::Killed],
        YarnApplicationState::Failed => &[JobState::Failed],
        YarnApplicationState::Killed => &[JobState::Killed],
        _ => &[JobState::Pending, JobState::Running],
    }
}

fn passes(view: View<'_>, filter: &GetApplicationsRequest) -> bool {
    fn any<T>(choices: &[T], fits: impl Fn(&T) -> bool) -> bool {
        choices.is_empty() || choices.iter().any(fits)
    }
    let within = |micros: u64, begin: Option<i64>, end: Option<i64>| {
        (begin.unwrap_or(0)..=end.unwrap_or(i64::MAX)).contains(&ids::millis(micros))
    };
    let (View { job, application, .. }, path) = (view, queue_path(&view.job.queue));
    any(&filter.application_states, |&state| state == i32::from(view.state().0))
        && any(&filter.application_types, |it| it.eq_ignore_ascii_case(&application.r#type))
        && any(&filter.application_tags, |tag| application.tags.contains(&tag.to_lowercase()))
        && any(&filter.users, |user| *user == job.user)
        && any(&filter.queues, |queue| is_in(&path, queue))
        && filter.name.as_ref().is_none_or(|name| *name == application.name)
        && within(job.submitted_at, filter.start_begin, filter.start_end)
        && within(job.finished_at.unwrap_or(0), filter.finish_begin, filter.finish_end)
        && (filter.scope() != ApplicationsRequestScope::Viewable || view.may_see_inside())
}

/// Whether `queue` is the queue at `path` or one above it, by its path, its native name or its own name.
fn is_in(path: &str, queue: &str) -> bool {
    let is_within =
        |name: &str| path.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
    is_within(queue) || is_within(&queue_path(queue)) || path.split('.').any(|name| name == queue)
}

#[cfg(test)]
mod tests {
    use super::{super::applications::tests::job, *};

    #[test]
    fn each_filter_passes_what_matches_any_of_its_choices() {
        let mut job = JobStatus {
            user: "ann".into(),
            queue: "team.etl.daily".into(),
            submitted_at: 5_000,
            rights: None,
            ..job(JobState::Running, Some(None))
        };
        let application = job.application.as_mut().unwrap().application.as_mut().unwrap();
        (application.r#type, application.tags) = ("SPARK".into(), vec!["daily".into()]);

        type Filter = fn(&mut GetApplicationsRequest);
        let cases: [(Filter, bool); 19] = [
            (|_| {}, true),
            (|it| it.push_application_states(YarnApplicationState::Running), true),
            (|it| it.push_application_states(YarnApplicationState::Accepted), false),
            (|it| it.application_types = vec!["flink".into(), "spark".into()], true),
            (|it| it.application_types = vec!["flink".into()], false),
            (|it| it.application_tags = vec!["Daily".into()], true),
            (|it| it.application_tags = vec!["weekly".into()], false),
            (|it| it.users = vec!["bob".into()], false),
            (|it| it.queues = vec!["root.team".into()], true),
            (|it| it.queues = vec!["etl".into()], true),
            (|it| it.queues = vec!["team.etl".into()], true),
            (|it| it.queues = vec!["etl.daily".into()], false),
            (|it| it.queues = vec!["tea".into()], false),
            (|it| it.name = Some("other".into()), false),
            (|it| (it.start_begin, it.start_end) = (Some(5), Some(5)), true),
            (|it| it.start_begin = Some(6), false),
            (|it| it.start_end = Some(4), false),
            (|it| it.finish_begin = Some(1), false),
            (|it| it.set_scope(ApplicationsRequestScope::Viewable), false),
        ];
        for (change, expected) in cases {
            let mut filter = GetApplicationsRequest::default();
            change(&mut filter);
            assert_eq!(passes(View::of(&job).unwrap(), &filter), expected, "{filter:?}");
        }
    }
}
