//! The reports of an application's attempts.

use heddle_protocol::{
    ContainerId,
    wire::{ApplicationId, Exit, TimelineRequest, timeline::Run, views_client::ViewsClient},
};

use super::{UNKNOWN, applications::View};
use crate::{
    exception::Exception,
    exits,
    hadoop::{ApplicationAttemptReport, YarnApplicationAttemptState as State, YarnApplicationState},
    ids,
    manager::Caller,
};

impl Caller {
    /// Oldest first. Earlier ones are there for as long as the job's timeline has their masters.
    pub async fn attempts(&self, id: ApplicationId) -> Result<Vec<ApplicationAttemptReport>, Exception> {
        let job = self.job(id).await?;
        let (view, runs) = (View::of(&job)?, self.runs(job.job).await?);
        let masters =
            runs.iter().filter(|run| run.task.is_none() && run.container < view.status.master_container);
        let earlier =
            (1..view.attempt()).rev().zip(masters.rev()).map(|(number, run)| failed(id, number, run));
        let mut attempts = vec![latest(view, self.manager.proxy_url())];
        attempts.extend(earlier);
        attempts.reverse();
        Ok(attempts)
    }

    pub async fn attempt(
        &self,
        id: ApplicationId,
        number: u32,
    ) -> Result<ApplicationAttemptReport, Exception> {
        let (attempts, wanted) = (self.attempts(id).await?, Some(ids::attempt(id, number)));
        attempts
            .into_iter()
            .find(|it| it.application_attempt_id == wanted)
            .ok_or_else(|| no_attempt(id, number))
    }

    pub(super) async fn runs(&self, job: u64) -> Result<Vec<Run>, Exception> {
        let request = TimelineRequest { job, limit: 0 };
        Ok(ViewsClient::new(self.channel.clone()).get_timeline(request).await?.into_inner().runs)
    }
}

pub(super) fn no_attempt(id: ApplicationId, number: u32) -> Exception {
    Exception::attempt_not_found(format!("there is no attempt {}", ids::attempt(id, number)))
}

fn latest(view: View<'_>, proxy_url: Option<&str>) -> ApplicationAttemptReport {
    let (id, number, container) = (view.id(), view.attempt(), view.status.master_container);
    let state = match view.state().0 {
        YarnApplicationState::Running => State::Running,
        YarnApplicationState::Finished => State::Finished,
        YarnApplicationState::Failed => State::Failed,
        YarnApplicationState::Killed => State::Killed,
        _ if container == 0 => State::Scheduled,
        _ => State::Launched,
    };
    let ((host, port), (tracking_url, own_url)) = (view.host_and_port(), view.tracking_urls(proxy_url));
    let has_container = container != 0 && !view.application.unmanaged;
    ApplicationAttemptReport {
        application_attempt_id: Some(ids::attempt(id, number)),
        yarn_application_attempt_state: Some(state.into()),
        am_container_id: has_container.then(|| ids::container(id, number, ContainerId(container))),
        host: Some(host),
        rpc_port: Some(port),
        tracking_url: Some(tracking_url),
        original_tracking_url: Some(own_url),
        diagnostics: Some(view.job.diagnostics.clone()),
        start_time: Some(ids::millis(view.status.master_started_at.max(view.job.submitted_at))),
        finish_time: Some(view.job.finished_at.map_or(0, ids::millis)),
    }
}

fn failed(id: ApplicationId, number: u32, master: &Run) -> ApplicationAttemptReport {
    let exit = Exit { reason: master.reason, code: master.code, message: String::new() };
    ApplicationAttemptReport {
        application_attempt_id: Some(ids::attempt(id, number)),
        yarn_application_attempt_state: Some(State::Failed.into()),
        am_container_id: Some(ids::container(id, number, ContainerId(master.container))),
        host: Some(UNKNOWN.into()),
        rpc_port: Some(-1),
        tracking_url: Some(UNKNOWN.into()),
        original_tracking_url: Some(UNKNOWN.into()),
        diagnostics: Some(format!("Its master ended with exit status {}", exits::status(&exit))),
        start_time: Some(ids::millis(master.started_at)),
        finish_time: Some(ids::millis(master.ended_at)),
    }
}
