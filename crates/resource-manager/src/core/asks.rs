//! A master's asks, from its stream to the scheduler, and the grants that come back.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use heddle_protocol::{
    ContainerId, JobId, TaskId,
    spec::{EXCLUSION_LIMIT, GANG_LIMIT, LEAST_MEMORY, PORT_LIMIT, check_labels, check_name, check_named},
    units::Size,
    wire::{self, Granted, JobKind, JobState, Role},
};
use prost::Message;

use super::{Core, jobs::Job};
use crate::{
    refusal::ensure,
    scheduler::{Ask, AskId, Claim, Group, Locality, NO_RULES, Nature, Placement, Rules},
};

/// The most ask ids on one stream: enough for every copy of every task of a stateful role.
const ASK_LIMIT: usize = 1_000_000;
/// The most that they take together.
const SIZE_LIMIT: Size = Size::mib(128);
/// The most times that they name nodes which the cluster does not have. A spec cannot pin so many tasks.
const STRANGER_LIMIT: usize = 100_000;
/// The most kinds of ask that any job may wait with. Each is tried again whenever room is freed.
const KIND_LIMIT: usize = 10_000;
/// A job is granted nothing from when it has this many exits to acknowledge, until it has half as many.
pub const EXIT_LIMIT: usize = 10_000;

/// The asks of one stream.
#[derive(Default)]
pub struct Asks {
    accounts: BTreeMap<u32, Account>,
    /// Of the latest ask with each id.
    bytes: usize,
    /// Those to give to the scheduler again: once the attempt is stored, or when a stranger joins.
    held: BTreeMap<u32, wire::Ask>,
    /// The nodes that they name and the cluster does not have.
    strangers: BTreeSet<(String, u32)>,
    /// Those that will take no node but such a one.
    awaiting: BTreeSet<u32>,
}

#[derive(Default)]
struct Account {
    granted: u64,
    bytes: usize,
}

impl Asks {
    /// An ask that nothing but a node that has yet to join can meet.
    pub fn awaiting_node(&self) -> Option<&wire::Ask> {
        self.held.get(self.awaiting.first()?)
    }

    /// Counts an ask in place of the last with its id, and says how many grants that id has had.
    fn admit(&mut self, ask: &wire::Ask) -> Result<u64, String> {
        check(ask)?;
        self.release(ask.id);
        let (account, bytes) = (self.accounts.entry(ask.id).or_default(), ask.encoded_len());
        self.bytes = self.bytes - account.bytes + bytes;
        account.bytes = bytes;
        let granted = account.granted;
        if self.accounts.len() > ASK_LIMIT || self.bytes as u64 > SIZE_LIMIT.0 {
            return Err(format!("a stream has at most {ASK_LIMIT} asks, of {SIZE_LIMIT} in all"));
        }
        if self.strangers.len() > STRANGER_LIMIT {
            return Err(format!(
                "a stream's asks name nodes that have not joined at most {STRANGER_LIMIT} times"
            ));
        }
        Ok(granted)
    }

    fn release(&mut self, id: u32) {
        self.awaiting.remove(&id);
        for name in self.held.remove(&id).iter().flat_map(nodes_named) {
            self.strangers.remove(&(name.clone(), id));
        }
    }
}

impl Job {
    /// A task that is tied to nodes, or that replaces a container, may have an ask like no other. Its master
    /// may not have heard of the latest spec.
    fn kinds_of_its_own(&self) -> usize {
        let tied = self
            .kept_specs()
            .flat_map(|spec| &spec.roles)
            .filter(|role| role.stateful || !role.nodes.is_empty());
        let copies = tied.map(|role| (role.tasks * (1 + role.standbys)) as usize);
        let former = self.definition.former_tasks.iter().map(|tasks| tasks.range().len());
        2 * (copies.chain(former).sum::<usize>() + self.live.most_containers)
    }
}

pub fn nature_of(role: &Role) -> Nature {
    Nature { service: role.kind() != JobKind::Batch, stateful: role.stateful, gang: role.gang }
}

pub fn time_limit_of(role: &Role) -> Option<Duration> {
    Some(Duration::from_millis(role.launch.as_ref()?.time_limit_ms)).filter(|limit| !limit.is_zero())
}

fn nodes_named(ask: &wire::Ask) -> impl Iterator<Item = &String> {
    let listed = ask.avoid.iter().chain(&ask.apart_from).chain(&ask.among);
    Some(&ask.node).filter(|node| !node.is_empty()).into_iter().chain(listed)
}

fn check(ask: &wire::Ask) -> Result<(), String> {
    let sound = ask.size.unwrap_or_default().memory_bytes >= LEAST_MEMORY.0
        && ask.ports.len() <= PORT_LIMIT
        && ask.avoid.len() + ask.apart_from.len() <= EXCLUSION_LIMIT
        && ask.among.len() <= EXCLUSION_LIMIT
        && ask.role < TaskId::ROLES;
    if !sound {
        return Err(format!(
            "each needs at least {LEAST_MEMORY}, at most {PORT_LIMIT} ports and {EXCLUSION_LIMIT} nodes to keep off \
             or to choose among, \
             and a role below {}",
            TaskId::ROLES
        ));
    }
    ensure(!ask.strict || !ask.node.is_empty(), "a strict one needs a node")?;
    ensure(ask.gang <= GANG_LIMIT, format!("a gang has at most {GANG_LIMIT} containers"))?;
    let is_plain = !ask.opportunistic && ask.replaces == 0;
    ensure(ask.gang == 0 || is_plain, "one of a gang cannot be opportunistic, or replace a container")?;
    check_named("named", &ask.named).map_err(|invalid| invalid.to_string())?;
    nodes_named(ask)
        .try_for_each(|name| check_name(name))
        .map_err(|problem| format!("a node's name {problem}"))?;
    check_labels("labels", &ask.labels).map_err(|invalid| invalid.to_string())
}

impl Core {
    pub(super) fn set_ask(&mut self, id: JobId, ask: wire::Ask) {
        let Some(job) = self.jobs.get_mut(&id).filter(|job| !job.is_ending()) else { return };
        let Some((stored, asks)) = job
            .attempt
            .as_deref_mut()
            .and_then(|attempt| Some((attempt.stored, &mut attempt.session.as_mut()?.asks)))
        else {
            return;
        };
        let granted = match asks.admit(&ask) {
            Ok(granted) => granted,
            Err(rule) => return self.refuse_ask(id, &rule),
        };
        let on_their_way = granted.saturating_sub(ask.received);
        let count = ask.count.saturating_sub(on_their_way.try_into().unwrap_or(u32::MAX));
        let strangers = nodes_named(&ask).filter(|name| count > 0 && !self.node_names.contains_key(*name));
        let strangers: Vec<_> = strangers.map(|name| (name.clone(), ask.id)).collect();
        if !stored || !strangers.is_empty() {
            asks.held.insert(ask.id, ask.clone());
        }
        if !strangers.is_empty() {
            asks.strangers.extend(strangers);
            asks.awaiting.extend((ask.strict && !self.node_names.contains_key(&ask.node)).then_some(ask.id));
            self.jobs_naming_strangers.insert(id);
        }
        if !stored {
            return;
        }
        self.changed.insert(id);
        let ask_id = AskId::task(id, ask.id);
        let Some(ask) = self.for_scheduler(id, ask, count) else { return self.scheduler.drop_ask(ask_id) };
        let (locality, role, kinds) = (ask.locality, ask.role, self.scheduler.kinds_of(id));
        self.scheduler.set_ask(ask_id, ask, self.now);
        if let Locality::Only(node) | Locality::Prefer(node) = locality {
            self.reclaim_room(ask_id, node, role, count);
        }
        self.limit_kinds(id, kinds);
    }

    /// Stops or resumes a job's grants, now that it has more or fewer exits to acknowledge.
    pub(super) fn pace_grants(&mut self, id: JobId) {
        match self.jobs[&id].live.exits.len() {
            EXIT_LIMIT => self.scheduler.suspend(id, true),
            exits if exits == EXIT_LIMIT / 2 => {
                let kinds = self.scheduler.kinds_of(id);
                self.scheduler.suspend(id, false);
                self.limit_kinds(id, kinds);
            }
            _ => {}
        }
    }

    /// Fails a job that has gone from waiting with so many kinds of ask to too many.
    fn limit_kinds(&mut self, id: JobId, before: u32) {
        let kinds = self.scheduler.kinds_of(id) as usize;
        if kinds > KIND_LIMIT.max(before as usize)
            && let limit = KIND_LIMIT + self.jobs[&id].kinds_of_its_own()
            && kinds > limit
        {
            self.refuse_ask(
                id,
                &format!("this job may wait with at most {limit} that differ in size or in rules"),
            );
        }
    }

    fn refuse_ask(&mut self, id: JobId, rule: &str) {
        self.end_job(id, JobState::Failed, format!("its master made a bad ask: {rule}"));
    }

    pub(super) fn withdraw_ask(&mut self, id: JobId, number: u32) {
        let Some(session) = self.session(id) else { return };
        session.asks.release(number);
        session.asks.bytes -= session.asks.accounts.remove(&number).map_or(0, |account| account.bytes);
        self.scheduler.drop_ask(AskId::task(id, number));
        self.changed.insert(id);
    }

    pub(super) fn release_held_asks(&mut self, id: JobId) {
        let held = self.session(id).map(|session| std::mem::take(&mut session.asks.held));
        held.into_iter().flat_map(BTreeMap::into_values).for_each(|ask| self.set_ask(id, ask));
    }

    /// Renews the asks that named a node before it joined.
    pub(super) fn renew_asks_naming(&mut self, node: &str) {
        for id in self.jobs_naming_strangers.clone() {
            let Some(asks) = self.jobs[&id].session().map(|session| &session.asks) else { continue };
            let naming = asks.strangers.range((node.to_owned(), 0)..=(node.to_owned(), u32::MAX));
            let naming: Vec<_> = naming.filter_map(|(_, number)| asks.held.get(number).cloned()).collect();
            naming.into_iter().for_each(|ask| self.set_ask(id, ask));
        }
    }

    pub(super) fn grant_to_master(&mut self, placement: &Placement) {
        let (id, grant) = (placement.ask.job, self.grant(placement));
        let introduction = self.introduce(id, placement.node);
        let session = self.session(id).expect("asks are dropped with their stream");
        let ask = placement.ask.number as u32;
        session.asks.accounts.entry(ask).or_default().granted += 1;
        let connection = session.connection;
        let (node, update) = (&self.nodes[placement.node.0], self.outbox.master(connection));
        update.nodes.extend(introduction);
        update.grants.push(Granted {
            ask,
            container: grant.container,
            node: node.name().to_owned(),
            grant: Some(node.key.sign_grant(&grant)),
        });
    }

    /// None if the one node that it would take is not in the cluster.
    fn for_scheduler(&self, id: JobId, ask: wire::Ask, count: u32) -> Option<Ask> {
        let (job, node) = (&self.jobs[&id], self.node_names.get(&ask.node).copied());
        let locality = match node {
            _ if ask.strict => Locality::Only(node?),
            Some(node) => Locality::Prefer(node),
            None => Locality::Anywhere,
        };
        let known = |names: &[String]| {
            let nodes = names.iter().filter_map(|name| self.node_names.get(name).copied());
            Vec::from_iter(nodes.collect::<BTreeSet<_>>())
        };
        let replaced = ContainerId(ask.replaces);
        let has_replaced =
            |node: &_| job.live.containers.contains(&replaced) && self.containers[&replaced].node == *node;
        let role = job.spec().role(ask.role);
        let rules = Rules {
            labels: ask.labels,
            time_limit: role.and_then(time_limit_of),
            opportunistic: ask.opportunistic,
            despite_drain: ask.despite_drain && ask.strict,
            max_per_node: (ask.max_per_node > 0)
                .then_some((Group { job: id, role: ask.role }, ask.max_per_node)),
            among: (!ask.among.is_empty()).then(|| known(&ask.among)),
            avoid: known(&ask.avoid),
            apart_from: known(&ask.apart_from),
            replaces: node.filter(has_replaced).map(|node| (node, replaced)),
        };
        Some(Ask {
            priority: ask.priority,
            claim: Claim::new(ask.size.unwrap_or_default(), ask.ports, ask.named),
            nature: Nature { gang: ask.gang > 0, ..role.map(nature_of).unwrap_or_default() },
            gang_size: ask.gang,
            first_work: Default::default(),
            locality,
            role: ask.role,
            rules: (rules != NO_RULES).then(|| Arc::new(rules)),
            count,
        })
    }
}
