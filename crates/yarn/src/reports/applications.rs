//! The report of one application.

use heddle_protocol::wire::{
    Application, ApplicationId, ApplicationReply, ApplicationStatus, JobState, JobStatus, MasterReport,
    applications_client::ApplicationsClient, master_report::Ending,
};
use tonic::Code;

use super::{UNKNOWN, or_unknown, queue_path, resource};
use crate::{
    exception::Exception,
    hadoop::{self, FinalApplicationStatus, YarnApplicationState},
    ids,
    manager::Caller,
    tokens::{self, Purpose},
};

/// A job, seen as the application that it is.
#[derive(Clone, Copy)]
pub(super) struct View<'a> {
    pub job: &'a JobStatus,
    pub status: &'a ApplicationStatus,
    pub application: &'a Application,
}

impl Caller {
    pub async fn job(&self, id: ApplicationId) -> Result<JobStatus, Exception> {
        Ok(self.find(id).await?.job.unwrap_or_default())
    }

    /// Unlike one in a list, it has an unmanaged master's token, and the end of a failed master's log.
    pub async fn application(&self, id: ApplicationId) -> Result<hadoop::ApplicationReport, Exception> {
        let ApplicationReply { job, master_token } = self.find(id).await?;
        let job = job.unwrap_or_default();
        let token = Some(master_token).filter(|token| !token.is_empty());
        Ok(hadoop::ApplicationReport {
            am_rm_token: token.and_then(|it| tokens::derive(&it, Purpose::Master, Some(id), None, "")),
            diagnostics: Some(self.diagnostics(View::of(&job)?).await),
            ..self.report(&job)
        })
    }

    /// Empty if the job is no application.
    pub fn report(&self, job: &JobStatus) -> hadoop::ApplicationReport {
        View::of(job).map(|view| view.report(self.manager.proxy_url())).unwrap_or_default()
    }

    async fn find(&self, id: ApplicationId) -> Result<ApplicationReply, Exception> {
        match ApplicationsClient::new(self.channel.clone()).get_application(id).await {
            Ok(reply) => Ok(reply.into_inner()),
            Err(status) if status.code() == Code::NotFound => Err(Exception::application_not_found(format!(
                "there is no application {id}\nhint: `heddle list --all` shows the jobs that are remembered"
            ))),
            Err(status) => Err(status.into()),
        }
    }
}

impl<'a> View<'a> {
    pub fn of(job: &'a JobStatus) -> Result<Self, Exception> {
        let view = job
            .application
            .as_deref()
            .and_then(|status| Some(Self { job, status, application: status.application.as_ref()? }));
        view.ok_or_else(|| Exception::application_not_found(format!("job {} is no application", job.job)))
    }

    pub fn id(self) -> ApplicationId {
        self.application.id.unwrap_or_default()
    }

    /// To YARN, the first attempt begins with the wait for its master's container.
    pub fn attempt(self) -> u32 {
        self.job.master.as_ref().map_or(0, |master| master.attempt).max(1)
    }

    pub fn may_see_inside(self) -> bool {
        self.job.rights.is_some_and(|rights| rights.view)
    }

    /// FINISHED says only that the master unregistered. How it went is the second.
    pub fn state(self) -> (YarnApplicationState, FinalApplicationStatus) {
        use FinalApplicationStatus as Final;
        use YarnApplicationState as State;
        let ending = self.master().filter(|master| master.ending.is_some()).map(MasterReport::ending);
        match (self.job.state(), ending) {
            (JobState::Unspecified | JobState::Pending | JobState::Running, _) => {
                (if self.master().is_some() { State::Running } else { State::Accepted }, Final::Undefined)
            }
            (_, Some(Ending::Undefined)) => (State::Finished, Final::Undefined),
            (_, Some(Ending::Succeeded)) | (JobState::Succeeded, None) => (State::Finished, Final::Succeeded),
            (_, Some(Ending::Failed)) => (State::Finished, Final::Failed),
            (_, Some(Ending::Killed)) => (State::Finished, Final::Killed),
            (_, Some(Ending::Ended)) => (State::Finished, Final::Ended),
            (JobState::Failed, None) => (State::Failed, Final::Failed),
            (JobState::Killed, None) => (State::Killed, Final::Killed),
        }
    }

    pub fn master(self) -> Option<&'a MasterReport> {
        self.status.report.as_ref()
    }

    /// Where the application's own clients reach its master.
    pub fn host_and_port(self) -> (String, i32) {
        let master = self.master().filter(|_| self.may_see_inside());
        master.map_or((UNKNOWN.into(), -1), |master| (or_unknown(&master.host), master.rpc_port))
    }

    /// The URL for browsers, and the one that the master gave.
    pub fn tracking_urls(self, proxy_url: Option<&str>) -> (String, String) {
        let own = or_unknown(self.master().map_or("", |master| &master.url));
        (proxy_url.map_or_else(|| own.clone(), |proxy| format!("{proxy}/proxy/{}/", self.id())), own)
    }

    fn report(self, proxy_url: Option<&str>) -> hadoop::ApplicationReport {
        let Self { job, status, application } = self;
        let ((state, ending), (host, port)) = (self.state(), self.host_and_port());
        let (tracking_url, own_url) = self.tracking_urls(proxy_url);
        let progress = self.master().map_or(0.0, |master| master.progress);
        hadoop::ApplicationReport {
            application_id: Some(ids::application(self.id())),
            current_application_attempt_id: Some(ids::attempt(self.id(), self.attempt())),
            user: Some(job.user.clone()),
            queue: Some(queue_path(&job.queue)),
            priority: Some(hadoop::Priority { priority: Some(job.priority) }),
            name: Some(application.name.clone()),
            application_type: Some(application.r#type.clone()),
            application_tags: application.tags.clone(),
            unmanaged_application: Some(application.unmanaged),
            app_node_label_expression: Some(application.label_expression.clone()),
            am_node_label_expression: Some(UNKNOWN.into()),
            yarn_application_state: Some(state.into()),
            final_application_status: Some(ending.into()),
            progress: Some(if job.state().is_final() { 1.0 } else { progress }),
            diagnostics: Some(job.diagnostics.clone()),
            host: Some(host),
            rpc_port: Some(port),
            tracking_url: Some(tracking_url),
            original_tracking_url: Some(own_url),
            submit_time: Some(ids::millis(job.submitted_at)),
            start_time: Some(ids::millis(job.submitted_at)),
            launch_time: Some(ids::millis(status.master_started_at)),
            finish_time: Some(job.finished_at.map_or(0, ids::millis)),
            app_resource_usage: Some(hadoop::ApplicationResourceUsageReport {
                num_used_containers: Some(status.containers.cast_signed()),
                used_resources: resource(status.used),
                needed_resources: resource(status.used),
                reserved_resources: resource(None),
            }),
            ..Default::default()
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use heddle_protocol::wire::job_status::Rights;

    use super::*;

    /// `ending` is None before its master registers, and Some(None) until it unregisters.
    pub fn job(state: JobState, ending: Option<Option<Ending>>) -> JobStatus {
        let report = ending.map(|ending| MasterReport {
            host: "host".into(),
            rpc_port: 7,
            url: "http://host:8".into(),
            progress: 0.5,
            ending: ending.map(Into::into),
        });
        let id = Some(ApplicationId { cluster_timestamp: 1, number: 2 });
        let application = Some(Application { id, ..Application::default() });
        JobStatus {
            state: state.into(),
            rights: Some(Rights { view: true, modify: false }),
            application: Some(ApplicationStatus { application, report, ..Default::default() }.into()),
            ..JobStatus::default()
        }
    }

    #[test]
    fn an_application_runs_once_its_master_registers_and_finishes_only_if_that_unregisters() {
        for (state, ending, expected) in [
            (JobState::Pending, None, "(Accepted, Undefined)"),
            (JobState::Running, None, "(Accepted, Undefined)"),
            (JobState::Running, Some(None), "(Running, Undefined)"),
            (JobState::Running, Some(Some(Ending::Succeeded)), "(Running, Undefined)"),
            (JobState::Succeeded, Some(Some(Ending::Succeeded)), "(Finished, Succeeded)"),
            (JobState::Failed, Some(Some(Ending::Failed)), "(Finished, Failed)"),
            (JobState::Failed, Some(Some(Ending::Undefined)), "(Finished, Undefined)"),
            (JobState::Killed, Some(Some(Ending::Killed)), "(Finished, Killed)"),
            (JobState::Failed, None, "(Failed, Failed)"),
            (JobState::Killed, Some(None), "(Killed, Killed)"),
        ] {
            let found = View::of(&job(state, ending)).unwrap().state();
            assert_eq!(format!("{found:?}"), expected, "{state:?} with {ending:?}");
        }
    }

    #[test]
    fn a_master_is_reached_where_it_said_once_it_has_registered() {
        for (ending, proxy_url, expected) in [
            (None, None, ("N/A", -1, "N/A")),
            (Some(None), None, ("host", 7, "http://host:8")),
            (Some(None), Some("http://rm:9"), ("host", 7, "http://rm:9/proxy/application_1_0002/")),
        ] {
            let report = View::of(&job(JobState::Running, ending)).unwrap().report(proxy_url);
            assert_eq!((report.host(), report.rpc_port(), report.tracking_url()), expected);
        }
    }
}
