//! Finding jobs and nodes, and looking inside one.

use std::{collections::BTreeSet, ops::Bound};

use heddle_protocol::{
    ContainerId, JobId, TaskId, Time,
    wire::{
        ContainerPage, JobPage, JobSpec, ListContainersRequest, NodePage, NodeStatus, SearchJobsRequest,
        SearchNodesRequest, claims,
        container_page::{Entry, State},
    },
};
use itertools::Itertools;

use super::{Core, history::Class, pages::page_of, system_roles::as_submitted};
use crate::{refusal::Refusal, scheduler::Purpose};

/// The longest text to search for.
const SEARCH_LIMIT: usize = 256;
const HIDDEN: &str = "(hidden)";

/// Words that must all be found, in any case.
struct Search {
    words: Vec<String>,
    /// Reused, so that looking at an item allocates nothing.
    text: String,
}

impl Search {
    fn new(words: &str) -> Result<Self, Refusal> {
        if words.len() > SEARCH_LIMIT {
            let problem = format!("is longer than the limit of {SEARCH_LIMIT} bytes");
            return Err(Refusal::BadRequest { what: "a search", problem });
        }
        Ok(Self { words: words.split_whitespace().map(str::to_lowercase).collect(), text: String::new() })
    }

    /// Whether each word is in the text that the parts make, or else `stands_for` the item.
    fn matches<'a>(
        &mut self,
        parts: impl IntoIterator<Item = &'a str>,
        stands_for: impl Fn(&str) -> bool,
    ) -> bool {
        if self.words.is_empty() {
            return true;
        }
        self.text.clear();
        self.text.extend(parts);
        match self.text.is_ascii() {
            true => self.text.make_ascii_lowercase(),
            false => self.text = self.text.to_lowercase(),
        }
        self.words.iter().all(|word| self.text.contains(word) || stands_for(word))
    }
}

impl Core {
    pub fn search_jobs(
        &self,
        caller: &claims::Client,
        request: &SearchJobsRequest,
    ) -> Result<JobPage, Refusal> {
        let (range, states) =
            (..=JobId(request.start.unwrap_or(u64::MAX)), BTreeSet::from_iter(request.states()));
        let is_asked_for = |Class { state, is_application }| {
            (states.is_empty() || states.contains(&state)) && (is_application || !request.applications)
        };
        let finished = self.history.classes().filter_map(|(class, jobs)| is_asked_for(class).then_some(jobs));
        let sets = finished.chain([&self.active]).map(|ids| ids.range(range).rev());
        let jobs = sets.kmerge_by(|a, b| a > b).map(|id| &*self.jobs[id]);
        let mut search = Search::new(&request.search)?;
        let id = search.words.iter().find_map(|word| Some((word.clone(), word.parse::<JobId>().ok()?)));
        let (jobs, next) = page_of(request.limit, jobs, |job| {
            let (user, queue) = (job.user(), job.spec().queue_name());
            let is_its_id = |word: &str| id.as_ref().is_some_and(|(text, id)| *id == job.id && text == word);
            let is_wanted = is_asked_for(job.class())
                && (request.user.is_empty() || request.user == user)
                && is_within(queue, &request.queue)
                && search.matches([user, "/", &job.spec().name, " ", queue], is_its_id);
            is_wanted.then(|| self.status_for(caller, job))
        });
        Ok(JobPage { jobs, next: next.map(|job| job.id.0) })
    }

    pub fn search_nodes(
        &self,
        caller: &claims::Client,
        request: &SearchNodesRequest,
        now: Time,
    ) -> Result<NodePage, Refusal> {
        let (mut search, states) = (Search::new(&request.search)?, BTreeSet::from_iter(request.states()));
        let names = self.node_names.range::<str, _>((Bound::Included(&*request.start), Bound::Unbounded));
        let (nodes, next) = page_of(request.limit, names, |&(_, &id)| {
            let info = &self.nodes[id.0].record.info;
            let labels = info.labels.iter().flat_map(|(name, value)| [" ", name, "=", value]);
            let parts = [&info.name, " ", &info.rack, " ", &info.address].into_iter().chain(labels);
            let is_wanted = (states.is_empty() || states.contains(&self.node_state(id)))
                && request.rack.as_ref().is_none_or(|rack| *rack == info.rack)
                && search.matches(parts, |_| false);
            is_wanted.then(|| self.node_status(caller, id, now))
        });
        Ok(NodePage { nodes, next: next.map(|(name, _)| name.clone()) })
    }

    pub fn named_node(&self, caller: &claims::Client, name: &str, now: Time) -> Result<NodeStatus, Refusal> {
        Ok(self.node_status(caller, self.find_node(name)?, now))
    }

    pub fn list_containers(&self, request: &ListContainersRequest) -> Result<ContainerPage, Refusal> {
        let node = self.find_node(&request.node)?;
        let ids = self.nodes[node.0].containers.range(ContainerId(request.start)..);
        let (containers, next) = page_of(request.limit, ids, |&&id| Some(self.container_entry(id)));
        Ok(ContainerPage { containers, next: next.map(|id| id.0) })
    }

    /// As it was submitted and scaled. Whoever may look at a job need not be able to fetch its files, or to read the
    /// keys in the environment that `heddle run` took from its owner's shell.
    pub fn shown_spec(&self, caller: &claims::Client, id: JobId) -> Result<JobSpec, Refusal> {
        let job = self.job(id)?;
        job.require_open_to(caller)?;
        let mut spec = as_submitted(job.spec());
        let master = spec.master.iter_mut().flat_map(|master| &mut master.launch);
        let launches = spec.roles.iter_mut().flat_map(|role| &mut role.launch).chain(master);
        for launch in launches {
            launch.contract.clear();
            if job.require_owner(caller).is_err() {
                launch.env.iter_mut().for_each(|variable| variable.value = HIDDEN.into());
            }
            launch.resources.iter_mut().for_each(|it| it.url = it.shown_url().unwrap_or_default());
        }
        Ok(spec)
    }

    fn container_entry(&self, id: ContainerId) -> Entry {
        let container = &self.containers[&id];
        let job = container.job.map(|job| &self.jobs[&job]);
        let what = match (job, container.task) {
            _ if container.share.purpose == Purpose::Master => "master".into(),
            (Some(job), Some(task)) => job.spec().name_of(TaskId(task)),
            _ => "a task".into(),
        };
        let state = match container.pid {
            _ if self.is_being_stopped(container) => State::Stopping,
            0 => State::Starting,
            _ if container.is_paused() || container.is_yielding() => State::Paused,
            _ => State::Running,
        };
        Entry {
            container: id.0,
            job: job.map_or(0, |job| job.id.0),
            job_name: job.map(|job| job.spec().name.clone()).unwrap_or_default(),
            user: job.map(|job| job.user().to_owned()).unwrap_or_default(),
            task: container.task,
            what,
            state: state.into(),
            size: Some(container.share.claim.size),
            opportunistic: container.share.opportunistic,
            pid: container.pid,
            started_at: container.started_at.0,
        }
    }
}

/// Whether a queue is `outer`, or is beneath it. All are beneath the empty name.
fn is_within(queue: &str, outer: &str) -> bool {
    outer.is_empty() || queue.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}
