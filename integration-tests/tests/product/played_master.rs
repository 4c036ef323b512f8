//! A job whose master is the test itself.

use std::{
    collections::{BTreeSet, VecDeque},
    fs,
    os::unix::fs::symlink,
    process::Command,
};

use heddle_protocol::{
    Resources,
    transport::{self, Authorized, Bearer, Peer},
    wire::{containers_client::ContainersClient, control_request::Action, masters_client::MastersClient, *},
};
use integration_tests::{Cluster, Outcome, PATIENCE, eventually, programs, scratch};
use prost::Message;
use tempfile::TempDir;
use tokio::{sync::mpsc, time::timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

pub const SIZE: Resources = Resources { millicpus: 1000, memory_bytes: 64 << 20, gpus: 0 };

/// A cluster of one node, whose `heddle-am` only writes down what it is told.
pub struct Stage {
    pub cluster: Cluster,
    installed: TempDir,
}

pub struct Master {
    requests: mpsc::Sender<MasterRequest>,
    updates: Streaming<MasterUpdate>,
    authority: String,
    node: Option<ContainersClient<Authorized>>,
    grants: VecDeque<Granted>,
    statuses: VecDeque<ContainerStatus>,
    notices: VecDeque<Preemption>,
    started: BTreeSet<u64>,
    received: u64,
    pub spec: JobSpec,
}

impl Stage {
    /// Submits a job called `played`, with these lines.
    pub fn new(lines: &str, prepare: impl FnOnce(&Cluster)) -> Self {
        let installed = scratch();
        let at = installed.path().display();
        // The node manager looks for the master beside its own real file. Both are made by other
        // processes, since a fork in another test would keep our open file too busy to run.
        let script = format!("#!/bin/sh\ncat > {at}/part.$$ && mv {at}/part.$$ {at}/told; exec sleep 999\n");
        let install = "cp \"$1\" . && printf %s \"$2\" > heddle-am && chmod +x heddle-am";
        Outcome::of(
            Command::new("sh")
                .args(["-c", install, "sh"])
                .arg(programs("debug").join("heddle-nm"))
                .arg(script)
                .current_dir(&installed),
        )
        .ok();
        for program in ["heddle", "heddle-rm"] {
            symlink(programs("debug").join(program), installed.path().join(program)).unwrap();
        }
        let mut cluster = Cluster::without_nodes(installed.path().into(), &[]);
        cluster.add_node("n1", &[]);
        prepare(&cluster);
        cluster.write("played.toml", format!("name = 'played'\ntasks = 9\ncommand = 'true'\n{lines}"));
        cluster.heddle(["submit", "played.toml"]).ok();
        Self { cluster, installed }
    }

    /// Takes the part of the master that has most recently been started.
    pub async fn master(&self) -> Master {
        let path = self.installed.path().join("told");
        let told = eventually("a master", || fs::read(&path).ok().filter(|_| fs::remove_file(&path).is_ok()));
        let mut told = &told[..];
        let bootstrap = Bootstrap::decode_length_delimited(&mut told).unwrap();
        let token = Bearer::new(&Assignment::decode_length_delimited(told).unwrap().token).unwrap();
        let channel = transport::endpoint(&bootstrap.manager_address, &bootstrap.authority, Peer::Manager)
            .unwrap()
            .connect_lazy();
        let (requests, queue) = mpsc::channel(16);
        let updates = MastersClient::new(token.on(channel))
            .manage(ReceiverStream::new(queue))
            .await
            .unwrap()
            .into_inner();
        let (grants, statuses, notices, started, spec) = Default::default();
        let mut master = Master {
            requests,
            updates,
            authority: bootstrap.authority,
            node: None,
            grants,
            statuses,
            notices,
            started,
            received: 0,
            spec,
        };
        master.read().await;
        master
    }
}

impl Master {
    pub async fn read(&mut self) {
        let update = timeout(PATIENCE, self.updates.message()).await.unwrap().unwrap().unwrap();
        for NodeAccess { name, address, token, .. } in update.nodes {
            let channel =
                transport::endpoint(&address, &self.authority, Peer::Node(&name)).unwrap().connect_lazy();
            self.node = Some(ContainersClient::new(Bearer::new(&token).unwrap().on(channel)));
        }
        update.spec.into_iter().for_each(|spec| self.spec = spec);
        self.grants.extend(update.grants);
        self.notices.extend(update.preemptions);
        self.statuses.extend(update.containers.into_iter().filter_map(|placed| placed.status));
        self.started
            .extend(self.statuses.iter().filter(|status| status.pid != 0).map(|status| status.container));
    }

    pub async fn ask(&mut self) {
        let ask = Ask { size: Some(SIZE), count: 1, received: self.received, ..Ask::default() };
        self.requests.send(MasterRequest { asks: vec![ask], ..MasterRequest::default() }).await.unwrap();
        self.received += 1;
    }

    pub async fn grant(&mut self) -> Granted {
        self.ask().await;
        while self.grants.is_empty() {
            self.read().await;
        }
        self.grants.pop_front().unwrap()
    }

    pub async fn start_under(&mut self, grant: Option<Signed>, launch: Launch) -> Result<StartReply, Status> {
        let tasks = vec![start_request::Task { grant, task: self.received as u32, ..Default::default() }];
        let request = StartRequest {
            task_count: 9,
            launch: Some(launch),
            tasks,
            role: "main".into(),
            ..Default::default()
        };
        Ok(self.node.as_mut().unwrap().start(request).await?.into_inner())
    }

    /// Starts a container, and gives its number once it runs.
    pub async fn start(&mut self, launch: Launch) -> u64 {
        let granted = self.grant().await;
        assert_eq!(self.start_under(granted.grant, launch).await.unwrap().refused, []);
        self.until(granted.container, |report| report.state() >= ContainerState::Running).await;
        granted.container
    }

    pub async fn control(
        &mut self,
        container: u64,
        action: Option<Action>,
    ) -> Result<ContainerReport, Status> {
        Ok(self.node.as_mut().unwrap().control(ControlRequest { container, action }).await?.into_inner())
    }

    pub async fn until(
        &mut self,
        container: u64,
        condition: impl Fn(&ContainerReport) -> bool,
    ) -> ContainerReport {
        let poll = async {
            loop {
                match self.control(container, None).await.unwrap() {
                    report if condition(&report) => return report,
                    _ => tokio::time::sleep(std::time::Duration::from_millis(5)).await,
                }
            }
        };
        timeout(PATIENCE, poll).await.unwrap()
    }

    /// The size that the container has afterwards.
    pub async fn resize(&mut self, container: u64, size: Resources) -> Resources {
        // A node tells of the start no sooner than it answers a call, and that is no answer to this.
        while !self.started.contains(&container) {
            self.read().await;
        }
        self.statuses.clear();
        let resize = vec![Resize { container, size: Some(size) }];
        self.requests.send(MasterRequest { resize, ..MasterRequest::default() }).await.unwrap();
        let status = self.next_status().await;
        // One report can tell of the new size and of the end that it brought.
        if status.exit.is_some() {
            self.statuses.push_front(status.clone());
        }
        status.size.unwrap()
    }

    pub async fn let_go(&mut self, node: &str) {
        let request = MasterRequest { let_go: vec![node.into()], ..MasterRequest::default() };
        self.requests.send(request).await.unwrap();
    }

    /// Waits to be told how to reach the node, which has been restarted.
    pub async fn meet_node_again(&mut self) {
        self.node = None;
        while self.node.is_none() {
            self.read().await;
        }
    }

    pub async fn next_exit(&mut self) -> Exit {
        loop {
            if let Some(exit) = self.next_status().await.exit {
                return exit;
            }
        }
    }

    pub async fn next_notice(&mut self) -> Preemption {
        while self.notices.is_empty() {
            self.read().await;
        }
        self.notices.pop_front().unwrap()
    }

    async fn next_status(&mut self) -> ContainerStatus {
        while self.statuses.is_empty() {
            self.read().await;
        }
        self.statuses.pop_front().unwrap()
    }
}
