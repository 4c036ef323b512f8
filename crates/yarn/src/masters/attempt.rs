//! One registered master, with no I/O: YARN's heartbeats on one side, and the native stream's messages on the other.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use heddle_protocol::{
    ContainerId,
    paging::next_page,
    spec::TASK_LIMIT,
    wire::{
        Application, ApplicationId, Granted, JobState, MasterReport, MasterRequest, MasterUpdate, NodeAccess,
        NodeState, Outcome, TaskRecord, TaskState, master_report::Ending,
    },
};
use rangemap::RangeSet;

use super::{asks::Asks, containers::Containers, replies, requests};
use crate::{exception::Exception, hadoop, hosts::View, placing::Stamp};

/// The most tasks with no container that one registration writes off. Any others are written off by the next.
const WRITE_OFF_LIMIT: usize = 10_000;

pub struct Attempt {
    application: ApplicationId,
    number: u32,
    queue: String,
    label_expression: String,
    /// An unmanaged master that keeps its containers may be started again, and so may register again.
    may_return: bool,
    report: MasterReport,
    asks: Asks,
    containers: Containers,
    nodes: BTreeMap<String, NodeAccess>,
    /// The addresses that it has been given a token for.
    introduced: BTreeSet<String>,
    preempted: BTreeSet<ContainerId>,
    /// How much of the view it has been told, and how much its asks take into account.
    node_change: u64,
    layout: u64,
    last_reply: Option<hadoop::AllocateResponse>,
    /// Updates to containers, which are all refused.
    refused: Vec<hadoop::UpdateContainerRequest>,
    out: MasterRequest,
}

/// What is to be done with a heartbeat.
pub enum Heartbeat {
    /// The last reply was lost.
    Repeat(Box<hadoop::AllocateResponse>),
    /// Reply. If it has asked for more, first give the scheduler its turn.
    Reply { has_asked: bool },
}

impl Attempt {
    /// Takes charge, from all the updates of a snapshot.
    pub fn resume(application: ApplicationId, number: u32, snapshot: Vec<MasterUpdate>, view: &View) -> Self {
        let spec = snapshot.iter().find_map(|update| update.spec.clone()).unwrap_or_default();
        let Application { keep_containers: keeps, unmanaged, label_expression, .. } =
            *spec.application.clone().unwrap_or_default();
        let mut this = Self {
            application,
            number,
            queue: spec.queue_name().to_owned(),
            label_expression,
            may_return: keeps && unmanaged,
            report: MasterReport::default(),
            asks: Asks::default(),
            containers: Containers::default(),
            nodes: BTreeMap::new(),
            introduced: BTreeSet::new(),
            preempted: BTreeSet::new(),
            node_change: 0,
            layout: view.layout,
            last_reply: None,
            refused: Vec::new(),
            out: MasterRequest::default(),
        };
        let mut accounted = RangeSet::new();
        for update in &snapshot {
            for placed in &update.containers {
                this.containers.adopt(placed, |stamp: Stamp| keeps || stamp.attempt == number, &mut this.out);
            }
            let tasks = update.containers.iter().filter_map(|placed| placed.status.as_ref()?.task);
            let finished = update.finished.iter().map(|tasks| tasks.range.unwrap_or_default().range());
            let ranges = tasks.map(|task| task..task.saturating_add(1)).chain(finished);
            accounted.extend(ranges.filter(|range| !range.is_empty()));
        }
        let stored = spec.roles.first().map_or(0, |role| role.tasks);
        this.containers.tasks = this.containers.tasks.max(stored).min(TASK_LIMIT);
        this.out.tasks = this.containers.tasks;
        // Their grants died with the last stream, or their nodes while there was none.
        for task in accounted.gaps(&(0..stored)).flatten().take(WRITE_OFF_LIMIT) {
            this.out.checkpoint.push(TaskRecord {
                task,
                state: TaskState::Killed.into(),
                ..Default::default()
            });
        }
        snapshot.into_iter().for_each(|update| this.on_update(update, view));
        this
    }

    pub fn on_update(&mut self, update: MasterUpdate, view: &View) {
        for node in update.nodes {
            // Another machine may have taken its name and its address.
            if self.nodes.get(&node.name) != Some(&node) {
                self.introduced.remove(&node.yarn_address);
                self.nodes.insert(node.name.clone(), node);
            }
        }
        update.grants.into_iter().for_each(|grant| self.on_grant(grant, view));
        for placed in update.containers {
            let id =
                placed.status.as_ref().filter(|it| it.exit.is_some()).map(|it| ContainerId(it.container));
            id.map(|id| self.preempted.remove(&id));
            if let Some(untold) = self.containers.on_status(placed, &mut self.out) {
                self.asks.put_back(untold);
            }
        }
        for notice in update.preemptions {
            let id = ContainerId(notice.container);
            match notice.withdrawn || self.containers.get(id).is_none() {
                true => self.preempted.remove(&id),
                false => self.preempted.insert(id),
            };
        }
    }

    pub fn register(
        &mut self,
        request: hadoop::RegisterApplicationMasterRequest,
        view: &View,
    ) -> Result<hadoop::RegisterApplicationMasterResponse, Exception> {
        // Until its first heartbeat, this may be the repeat of a call whose reply was lost.
        if self.last_reply.is_some() && !self.may_return {
            // Hadoop's clients look for these words.
            let message = format!("Application Master is already registered : {}", self.application);
            return Err(Exception::invalid_master_request(message));
        }
        let (host, url) = (request.host().to_owned(), request.tracking_url().to_owned());
        self.set_report(MasterReport { host, url, rpc_port: request.rpc_port(), ..MasterReport::default() });
        self.out.report = Some(self.report.clone());
        (self.last_reply, self.node_change) = (None, 0);
        self.introduced.clear();

        let is_inherited = |stamp: Stamp| self.may_return || stamp.attempt < self.number;
        let inherited = self.containers.delivered().filter(|(_, held)| is_inherited(held.stamp));
        let inherited = Vec::from_iter(inherited.map(|(id, held)| (id, held.clone())));
        let mut reply = replies::registration(&self.queue, view);
        for (id, held) in inherited {
            let Some(node) = self.nodes.get(&held.node) else { continue };
            reply.containers_from_previous_attempts.push(replies::container(
                self.application,
                id,
                &held,
                node,
            ));
            reply.nm_tokens_from_previous_attempts.extend(self.introduce(&held.node));
        }
        Ok(reply)
    }

    /// A heartbeat that is refused changes nothing.
    pub fn allocate(
        &mut self,
        request: hadoop::AllocateRequest,
        view: &View,
    ) -> Result<Heartbeat, Exception> {
        let (id, expected) =
            (request.response_id(), self.last_reply.as_ref().map_or(0, |it| it.response_id()));
        if let Some(last) = self.last_reply.as_ref().filter(|_| successor(id) == expected) {
            return Ok(Heartbeat::Repeat(last.clone().into()));
        } else if id != expected {
            // Hadoop's clients read the numbers out of these words.
            return Err(Exception::invalid_master_request(format!(
                "Invalid responseId in AllocateRequest from application attempt: {}, expect responseId to be \
                 {expected}, but get {id}",
                crate::ids::attempt(self.application, self.number)
            )));
        }
        let blacklist = request.blacklist_request.clone().unwrap_or_default();
        let checked = self.asks.check_room(request.ask.len(), &blacklist.blacklist_additions, view);
        checked.map_err(Exception::invalid_resource_request)?;
        let rows = requests::read(&request, &self.label_expression, view)?;

        self.containers.confirm(&mut self.out);
        for container in &request.release {
            self.containers.release(container.native(), self.number, &mut self.out);
        }
        let has_asked = rows.iter().any(|it| it.row.count > 0) || !blacklist.blacklist_removals.is_empty();
        self.asks.change_blacklist(blacklist.blacklist_additions, &blacklist.blacklist_removals);
        self.asks.set(rows, self.containers.undelivered());
        let url = request.tracking_url.clone().unwrap_or_else(|| self.report.url.clone());
        self.set_report(MasterReport { url, progress: request.progress(), ..self.report.clone() });
        self.refused = request.update_requests;
        Ok(Heartbeat::Reply { has_asked })
    }

    /// Whether the master wants containers that it has not been granted.
    pub fn is_waiting(&self) -> bool {
        self.asks.are_waiting()
    }

    /// The reply to a heartbeat, with all that has happened since the last.
    pub fn reply(&mut self, view: &View) -> hadoop::AllocateResponse {
        let (granted, ended) = self.containers.deliver();
        let previous = self.last_reply.as_ref().map_or(0, |last| last.response_id());
        let mut reply = replies::heartbeat(successor(previous), mem::take(&mut self.refused), view);
        for (id, (_, grant)) in granted {
            let Some(held) = self.containers.get(id).cloned() else { continue };
            let Some(node) = self.nodes.get(&held.node) else { continue };
            reply.allocated_containers.push(replies::grant(self.application, id, &held, node, grant));
            reply.nm_tokens.extend(self.introduce(&held.node));
        }
        reply.completed_container_statuses =
            ended.iter().map(|ended| replies::completion(self.application, ended)).collect();
        let preempted =
            self.preempted.iter().filter_map(|&id| Some((id, self.containers.get(id)?.stamp.attempt)));
        reply.preempt = replies::preemption(self.application, preempted);
        // A master that has just registered takes every node to be usable.
        let is_news = |state| self.last_reply.is_some() || state != NodeState::Running;
        let changed = view.changed_since(self.node_change).filter(|node| is_news(node.state()));
        reply.updated_nodes = changed.map(replies::node_update).collect();
        self.node_change = view.latest_change();
        self.asks.flush(view, &mut self.out);
        self.asks.tidy();
        self.last_reply.insert(reply).clone()
    }

    /// Ends the job. The stream closes once that is on disk.
    pub fn finish(&mut self, request: &hadoop::FinishApplicationMasterRequest) {
        let ending = requests::ending(request.final_application_status());
        let url = request.tracking_url().to_owned();
        self.set_report(MasterReport {
            url,
            ending: Some(ending.into()),
            progress: 1.0,
            ..self.report.clone()
        });
        let said = request.diagnostics();
        let (state, diagnostics) = match ending {
            Ending::Succeeded | Ending::Ended => (JobState::Succeeded, said.to_owned()),
            Ending::Killed if said.is_empty() => (JobState::Killed, "killed, its master says".into()),
            Ending::Killed => (JobState::Killed, format!("killed, its master says: {said}")),
            Ending::Failed if said.is_empty() => (JobState::Failed, "its master says that it failed".into()),
            Ending::Undefined if said.is_empty() => {
                (JobState::Failed, "its master unregistered with no final status".into())
            }
            Ending::Failed | Ending::Undefined => (JobState::Failed, said.to_owned()),
        };
        self.end(state, diagnostics);
    }

    /// All that there is to send to the resource manager, in order.
    pub fn take_requests(&mut self, view: &View) -> Vec<MasterRequest> {
        if mem::replace(&mut self.layout, view.layout) != view.layout {
            self.asks.review_all();
        }
        self.asks.flush(view, &mut self.out);
        let mut rest = mem::take(&mut self.out);
        let (tasks, mut records) = (mem::take(&mut rest.tasks), mem::take(&mut rest.checkpoint).into_iter());
        let mut asks = mem::take(&mut rest.asks).into_iter();
        // Tasks come before their records, and records before the acknowledgements that they make safe.
        let mut requests = Vec::from([MasterRequest { tasks, ..MasterRequest::default() }]);
        while records.len() > 0 {
            requests.push(MasterRequest { checkpoint: next_page(&mut records), ..MasterRequest::default() });
        }
        // The job's end must share a commit with the report that says how it ended.
        requests.push(rest);
        while asks.len() > 0 {
            requests.push(MasterRequest { asks: next_page(&mut asks), ..MasterRequest::default() });
        }
        requests.retain(|request| *request != MasterRequest::default());
        requests
    }

    fn on_grant(&mut self, Granted { ask, container, node, grant }: Granted, view: &View) {
        let is_usable = self.nodes.get(&node).is_some_and(|access| !access.yarn_address.is_empty());
        match self.asks.take(ask, &node, view) {
            Some(_) if self.containers.tasks >= TASK_LIMIT => {
                self.end(JobState::Failed, format!("it has had {TASK_LIMIT} containers, which is the limit"));
            }
            Some(_) if !is_usable => {
                let hint = "hint: take away its label heddle.yarn, which is the cluster's to give";
                self.end(
                    JobState::Failed,
                    format!("it was granted {node}, which does not serve YARN\n{hint}"),
                );
            }
            Some(taken) => {
                self.containers.add(
                    ContainerId(container),
                    self.number,
                    node,
                    taken,
                    grant.unwrap_or_default(),
                );
                self.out.tasks = self.containers.tasks;
            }
            None => self.out.revoke.push(container),
        }
    }

    /// A token for the node, unless the master has had one.
    fn introduce(&mut self, node: &str) -> Option<hadoop::NmToken> {
        let node = self.nodes.get(node)?;
        self.introduced.insert(node.yarn_address.clone()).then(|| replies::node_token(self.application, node))
    }

    fn set_report(&mut self, mut report: MasterReport) {
        [&mut report.host, &mut report.url].into_iter().for_each(heddle_protocol::clip);
        if mem::replace(&mut self.report, report) != self.report {
            self.out.report = Some(self.report.clone());
        }
    }

    fn end(&mut self, state: JobState, mut diagnostics: String) {
        heddle_protocol::clip(&mut diagnostics);
        self.out.finish = Some(Outcome { state: state.into(), diagnostics });
    }
}

/// Response ids wrap round to zero.
pub fn successor(response_id: i32) -> i32 {
    response_id.wrapping_add(1) & i32::MAX
}
