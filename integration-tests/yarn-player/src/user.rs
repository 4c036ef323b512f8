//! Someone who submits applications.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use heddle_yarn::{
    credentials::Credentials,
    hadoop::*,
    ipc::Protocol,
    tokens::{self, Purpose},
};
use integration_tests::{Cluster, eventually, token_in, until};
use prost::Message;

use crate::{Connection, Master, Thrown};

/// Each call has a connection of its own, so it outlives a restart of the resource manager.
#[derive(Clone)]
pub struct User {
    pub address: String,
    pub token: Token,
    /// The cluster's scratch folder.
    folder: PathBuf,
}

/// A cluster whose nodes all serve YARN, and its admin.
pub fn yarn_cluster(nodes: usize, manager_flags: &[&str]) -> (Cluster, User) {
    let cluster = Cluster::with_yarn(nodes, manager_flags);
    let admin = User::admin(&cluster);
    admin.until_nodes_serve(nodes);
    (cluster, admin)
}

impl User {
    pub fn admin(cluster: &Cluster) -> Self {
        Self::with_credentials(cluster, &fs::read_to_string(cluster.admin()).unwrap())
    }

    /// `flags` are for `heddle token create`.
    pub fn create(cluster: &Cluster, name: &str, flags: &[&str]) -> Self {
        Self::with_credentials(
            cluster,
            &cluster.heddle([&["token", "create", "--user", name], flags].concat()).ok(),
        )
    }

    fn with_credentials(cluster: &Cluster, credentials: &str) -> Self {
        let address = cluster.yarn_address();
        let token = tokens::derive(&token_in(credentials), Purpose::Client, None, None, &address).unwrap();
        Self { address, token, folder: cluster.path("") }
    }

    pub fn with_token(&self, token: Token) -> Self {
        Self { token, ..self.clone() }
    }

    pub fn connect(&self) -> Result<Connection, Thrown> {
        Connection::log_in(&self.address, Protocol::Client, &self.token)
    }

    pub fn call<Reply: Message + Default>(
        &self,
        method: &str,
        request: &impl Message,
    ) -> Result<Reply, Thrown> {
        self.connect()?.call(method, request)
    }

    #[track_caller]
    pub fn until_nodes_serve(&self, count: usize) {
        let running = GetClusterNodesRequest { node_states: vec![NodeState::Running.into()] };
        until("the nodes to serve YARN", || {
            let nodes = self.call::<GetClusterNodesResponse>("getClusterNodes", &running);
            nodes.is_ok_and(|nodes| nodes.node_reports.len() == count)
                && (count == 0 || self.new_id().is_ok())
        });
    }

    pub fn new_id(&self) -> Result<ApplicationId, Thrown> {
        Ok(self.call::<GetNewApplicationResponse>("getNewApplication", &())?.application_id.unwrap())
    }

    /// It is given a new id unless it has one.
    pub fn submit(&self, mut context: ApplicationSubmissionContext) -> Result<ApplicationId, Thrown> {
        let id = context.application_id.map_or_else(|| self.new_id(), Ok)?;
        context.application_id = Some(id);
        let request = SubmitApplicationRequest { application_submission_context: Some(context) };
        self.call("submitApplication", &request).map(|()| id)
    }

    pub fn report(&self, id: ApplicationId) -> Result<ApplicationReport, Thrown> {
        let request = GetApplicationReportRequest { application_id: Some(id) };
        Ok(self
            .call::<GetApplicationReportResponse>("getApplicationReport", &request)?
            .application_report
            .unwrap())
    }

    /// Waits for an application to be in this state.
    #[track_caller]
    pub fn report_when(&self, id: ApplicationId, state: YarnApplicationState) -> ApplicationReport {
        eventually(&format!("the application to be {state:?}"), || {
            let report = self.report(id).unwrap();
            let is_there = report.yarn_application_state() == state;
            assert!(
                is_there || report.yarn_application_state() < YarnApplicationState::Finished,
                "{report:?}"
            );
            is_there.then_some(report)
        })
    }

    /// Whether it has ended.
    pub fn kill(&self, id: ApplicationId) -> Result<bool, Thrown> {
        let request = KillApplicationRequest { application_id: Some(id), diagnostics: None };
        Ok(self.call::<KillApplicationResponse>("forceKillApplication", &request)?.is_kill_completed())
    }

    /// An application whose master only prints its container's id and hands over its tokens, for the caller to play it.
    pub fn played(&self) -> ApplicationSubmissionContext {
        let to = self.folder.join("$(basename $APPLICATION_WEB_PROXY_BASE)").display().to_string();
        submission(&format!(
            "echo master $CONTAINER_ID; install -m 644 $HADOOP_TOKEN_FILE_LOCATION {to}.tokens && \
             echo $$ > {to}.pid && chmod 644 {to}.pid && exec sleep 999"
        ))
    }

    /// Waits for the next master of an application that is [played](Self::played). It has not registered.
    #[track_caller]
    pub fn master_of(&self, id: ApplicationId) -> Master {
        let file = self.folder.join(heddle_protocol::wire::ApplicationId::from(id).to_string());
        let pid = eventually("a master to start", || {
            let report = self.report(id).unwrap();
            assert!(report.yarn_application_state() < YarnApplicationState::Finished, "{report:?}");
            let pid: i32 =
                fs::read_to_string(file.with_extension("pid")).ok()?.strip_suffix('\n')?.parse().ok()?;
            (fs::read(format!("/proc/{pid}/comm")).ok()? == b"sleep\n").then_some(pid)
        });
        fs::remove_file(file.with_extension("pid")).unwrap();
        let credentials = Credentials::parse(&fs::read(file.with_extension("tokens")).unwrap()).unwrap();
        Master::new(&self.address, id, credentials, Some(pid))
    }

    /// Submits an application, and registers as its master.
    #[track_caller]
    pub fn play(&self) -> Master {
        let mut master = self.master_of(self.submit(self.played()).unwrap());
        master.register().unwrap();
        master
    }
}

/// An application of one attempt, whose master runs `command`. That may have no double quotes.
pub fn submission(command: &str) -> ApplicationSubmissionContext {
    ApplicationSubmissionContext {
        application_name: Some("played".into()),
        am_container_spec: Some(shell(command)),
        resource: Some(size(1, 128)),
        max_app_attempts: Some(1),
        ..ApplicationSubmissionContext::default()
    }
}

/// Its output goes where Spark's and Flink's does.
pub fn shell(command: &str) -> ContainerLaunchContext {
    let command = vec![format!("exec 1><LOG_DIR>/stdout 2><LOG_DIR>/stderr; {command}")];
    ContainerLaunchContext { command, ..ContainerLaunchContext::default() }
}

pub fn size(vcores: i32, mib: i64) -> Resource {
    Resource { memory: Some(mib), virtual_cores: Some(vcores), resource_value_map: Vec::new() }
}

/// A private resource, which appears in a container's folder as `name`.
pub fn local_file(name: &str, path: &Path, form: LocalResourceType) -> StringLocalResourceMap {
    let (facts, file) = (fs::metadata(path).unwrap(), Some(path.display().to_string()));
    let resource = LocalResource {
        resource: Some(Url { scheme: Some("file".into()), port: Some(-1), file, ..Url::default() }),
        size: Some(facts.len().cast_signed()),
        timestamp: Some(facts.mtime() * 1000 + facts.mtime_nsec() / 1_000_000),
        r#type: Some(form.into()),
        visibility: Some(LocalResourceVisibility::Private.into()),
        pattern: None,
    };
    StringLocalResourceMap { key: Some(name.into()), value: Some(resource) }
}

#[track_caller]
pub fn token_of_kind(credentials: &Credentials, purpose: Purpose) -> Token {
    credentials.tokens().find(|token| token.kind == purpose.kind()).expect("a token of that kind").clone()
}
