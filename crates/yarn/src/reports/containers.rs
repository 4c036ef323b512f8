//! The reports of an application's containers. As in Hadoop, only those that have yet to end have one.

use std::collections::HashMap;

use heddle_protocol::{
    ContainerId, Resources,
    wire::{ApplicationId, ListTasksRequest, TaskState, TaskStatus},
};

use super::{UNKNOWN, applications::View, attempts::no_attempt, resource};
use crate::{
    exception::Exception,
    exits,
    hadoop::{self, ContainerReport},
    ids,
    manager::Caller,
    placing::Stamp,
};

struct Running {
    container: u64,
    stamp: Stamp,
    size: Option<Resources>,
    yarn_address: String,
    started_at: u64,
}

impl Caller {
    /// The present attempt has them all, even those that were granted to an earlier one. Its master comes first.
    pub async fn containers(
        &self,
        id: ApplicationId,
        attempt: u32,
    ) -> Result<Vec<ContainerReport>, Exception> {
        let job = self.job(id).await?;
        let view = View::of(&job)?;
        if !(1..=view.attempt()).contains(&attempt) {
            return Err(no_attempt(id, attempt));
        }
        if attempt < view.attempt() { Ok(Vec::new()) } else { self.running(view).await }
    }

    pub async fn container(&self, wanted: hadoop::ContainerId) -> Result<ContainerReport, Exception> {
        let id = wanted.attempt().application();
        let running = self.running(View::of(&self.job(id).await?)?).await?;
        running.into_iter().find(|report| report.container_id == Some(wanted)).ok_or_else(|| {
            Exception::container_not_found(format!(
                "{wanted} is not running\nhint: `heddle status {id}` shows those that have ended too"
            ))
        })
    }

    async fn running(&self, view: View<'_>) -> Result<Vec<ContainerReport>, Exception> {
        let View { job, status, application } = view;
        let (tasks, runs) = tokio::try_join!(self.active_tasks(job.job), self.runs(job.job))?;
        let starts: HashMap<_, _> = runs.iter().map(|run| (run.container, run.started_at)).collect();
        let has_ended = runs.iter().any(|run| run.container == status.master_container && run.ended_at != 0);
        let has_master = status.master_container != 0 && !has_ended && !job.state().is_final();
        let master = (has_master && !application.unmanaged).then(|| Running {
            container: status.master_container,
            stamp: Stamp { attempt: view.attempt(), ..Stamp::default() },
            size: status.master_size,
            yarn_address: status.master_yarn_address.clone(),
            started_at: status.master_started_at,
        });
        let hosts = self.manager.hosts().view();
        let tasks = tasks.into_iter().map(|task| Running {
            container: task.container,
            stamp: task.revision.unwrap_or_default().into(),
            size: task.size,
            yarn_address: hosts.node(&task.node).map(|node| node.yarn_address.clone()).unwrap_or_default(),
            started_at: starts.get(&task.container).copied().unwrap_or(0),
        });
        let proxy_url = self.manager.proxy_url();
        let logs = proxy_url.map_or(UNKNOWN.into(), |url| format!("{url}/jobs/{}/logs", view.id()));
        Ok(master.into_iter().chain(tasks).map(|it| it.report(view.id(), logs.clone())).collect())
    }

    async fn active_tasks(&self, job: u64) -> Result<Vec<TaskStatus>, Exception> {
        let (mut tasks, mut next) = (Vec::new(), Some(0));
        while let Some(start) = next {
            let states = vec![TaskState::Pending.into(), TaskState::Running.into()];
            let request = ListTasksRequest { job, start, states, ..ListTasksRequest::default() };
            let page = self.cluster().list_tasks(request).await?.into_inner();
            tasks.extend(page.tasks.into_iter().filter(|task| task.container != 0));
            next = page.next;
        }
        Ok(tasks)
    }
}

impl Running {
    fn report(self, id: ApplicationId, log_url: String) -> ContainerReport {
        ContainerReport {
            container_id: Some(ids::container(id, self.stamp.attempt, ContainerId(self.container))),
            container_state: Some(hadoop::ContainerState::Running.into()),
            container_exit_status: Some(exits::INVALID),
            execution_type: Some(hadoop::ExecutionType::Guaranteed.into()),
            priority: Some(hadoop::Priority { priority: Some(self.stamp.priority) }),
            resource: resource(self.size),
            node_id: Some(ids::node_id(&self.yarn_address)),
            creation_time: Some(ids::millis(self.started_at)),
            finish_time: Some(0),
            diagnostics_info: Some(String::new()),
            log_url: Some(log_url),
            ..ContainerReport::default()
        }
    }
}
