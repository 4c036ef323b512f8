//! Taking nodes out of service, and putting them back.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    pin::pin,
    str::FromStr,
    time::Duration,
};

use futures_util::{Stream, StreamExt, TryStreamExt};
use heddle_protocol::{
    JobId,
    units::{format_duration, parse_duration},
    wire,
};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{
    Client, Error, NodeStatus,
    prepared::millis,
    status::{as_text, unless_unset},
};

/// How to drain nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Drain {
    /// When whatever is left is stopped. It counts from the first order to drain the node.
    pub timeout: Timeout,
    /// Stop stateful tasks until the node is back, instead of moving them.
    pub in_place: bool,
}

/// How long to wait. As text, it is a duration or `never`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Timeout {
    /// For as long as it takes.
    #[default]
    Never,
    /// For so long.
    After(Duration),
}

/// How a node's drain stands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
#[non_exhaustive]
pub struct DrainProgress {
    /// How far it has come.
    pub status: DrainStatus,
    /// Whole seconds to the deadline: -1 if there is none, and 0 once nothing holds the node.
    pub remaining_seconds: i64,
    /// The first 100 jobs that it waits for.
    #[serde(serialize_with = "all_as_text")]
    #[schema(value_type = Vec<String>)]
    pub jobs: Vec<JobId>,
    /// How many there are.
    pub job_count: u32,
    /// More about each of `jobs`.
    pub blockers: Vec<Blocker>,
    /// As in [`Drain`].
    pub in_place: bool,
    /// How many containers the deadline stopped, or were lost with the node.
    pub killed: u32,
    /// How many schedules have state on it that their next runs need, once it is decommissioned other than in place.
    pub schedules_left: u32,
    /// Anything else that it waits for, or that it had to leave behind.
    pub note: Option<String>,
}

/// A job that a drain waits for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
#[non_exhaustive]
pub struct Blocker {
    /// Its id.
    #[serde(serialize_with = "as_text")]
    #[schema(value_type = String)]
    pub job: JobId,
    /// Its name.
    pub name: String,
    /// Whose it is.
    pub user: String,
    /// What of it has yet to leave and, for its owner and admins, why.
    pub what: String,
}

/// How far a drain has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DrainStatus {
    /// The node still has containers.
    WaitContainer,
    /// It has none, and a job that ran there has neither ended nor let go.
    WaitApp,
    /// Nothing holds it. Its system tasks are being stopped, and its logs fetched.
    Ready,
    /// The deadline has passed, and what is left is being stopped.
    Timeout,
    /// It may be switched off.
    Decommissioned,
}

impl Client {
    /// Starts to drain nodes, all at once, or changes how they are drained. It returns once that is on
    /// disk. Only for admins.
    pub async fn drain(&self, nodes: &[impl AsRef<str>], how: Drain) -> Result<Vec<NodeStatus>, Error> {
        let request = wire::DrainRequest {
            nodes: names(nodes).nodes,
            timeout_ms: how.timeout.duration().map(millis),
            in_place: how.in_place,
        };
        let page = self.call(request, async |mut cluster, request| cluster.drain(request).await).await?;
        self.all_of(page, names(nodes)).await
    }

    /// Puts nodes that drain, or are decommissioned, back in service. Only for admins.
    pub async fn undrain(&self, nodes: &[impl AsRef<str>]) -> Result<Vec<NodeStatus>, Error> {
        let page =
            self.call(names(nodes), async |mut cluster, request| cluster.undrain(request).await).await?;
        self.all_of(page, names(nodes)).await
    }

    /// These nodes as they are now, and then those that change. It ends when none of them is draining.
    pub fn watch_drain<N: AsRef<str>>(
        &self,
        nodes: &[N],
    ) -> impl Stream<Item = Result<Vec<NodeStatus>, Error>> + Send + use<N> {
        let request = names(nodes);
        let (mut unsettled, most) = (Unsettled::of(&request), if nodes.is_empty() { 0 } else { usize::MAX });
        let open = move |client: Client| {
            let request = request.clone();
            async move { client.cluster().watch_drain(request).await }
        };
        self.watch_until(open, move |page| unsettled.is_emptied_by(page)).take(most).map_ok(statuses)
    }

    /// Waits until each of these nodes is decommissioned, or its drain is called off, and gives them by name.
    pub async fn wait_for_drain(&self, nodes: &[impl AsRef<str>]) -> Result<Vec<NodeStatus>, Error> {
        let (mut changes, mut latest) = (pin!(self.watch_drain(nodes)), BTreeMap::new());
        while let Some(changed) = changes.try_next().await? {
            latest.extend(changed.into_iter().map(|node| (node.name.clone(), node)));
        }
        Ok(latest.into_values().collect())
    }

    /// A reply has room for only one page of the nodes that were named.
    async fn all_of(&self, page: wire::NodePage, named: wire::NodeNames) -> Result<Vec<NodeStatus>, Error> {
        if page.next.is_none() {
            return Ok(statuses(page));
        }
        let named = BTreeSet::from_iter(named.nodes);
        Ok(self.nodes().await?.into_iter().filter(|node| named.contains(&node.name)).collect())
    }
}

/// The watched nodes that are draining, or have yet to be heard of. A stream that merely closes proves
/// nothing, since a resource manager that is stopping closes them all.
struct Unsettled(BTreeSet<String>);

impl Unsettled {
    fn of(request: &wire::NodeNames) -> Self {
        Self(request.nodes.iter().cloned().collect())
    }

    fn is_emptied_by(&mut self, page: &wire::NodePage) -> bool {
        for node in &page.nodes {
            if NodeStatus::from(node.clone()).is_draining() {
                self.0.insert(node.name.clone());
            } else {
                self.0.remove(&node.name);
            }
        }
        self.0.is_empty()
    }
}

impl Timeout {
    /// Nothing, for never.
    pub fn duration(self) -> Option<Duration> {
        match self {
            Self::Never => None,
            Self::After(duration) => Some(duration),
        }
    }
}

impl FromStr for Timeout {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("never") {
            return Ok(Self::Never);
        }
        parse_duration(text).map(Self::After).map_err(|problem| format!("{problem}, or write \"never\""))
    }
}

impl fmt::Display for Timeout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.duration().map_or_else(|| "never".to_owned(), format_duration))
    }
}

impl Serialize for Timeout {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        as_text(self, serializer)
    }
}

impl<'de> Deserialize<'de> for Timeout {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

impl DrainProgress {
    /// The time to a deadline that is still to matter.
    pub fn time_left(&self) -> Option<Duration> {
        let waits = matches!(self.status, DrainStatus::WaitContainer | DrainStatus::WaitApp);
        self.remaining_seconds.try_into().ok().filter(|_| waits).map(Duration::from_secs)
    }

    pub(crate) fn from_wire(drain: wire::DrainProgress) -> Option<Self> {
        let left = drain.remaining_ms.map_or(-1, |millis| (millis / 1000).cast_signed());
        let (status, remaining_seconds) = match drain.status() {
            wire::DrainStatus::None => return None,
            wire::DrainStatus::WaitContainer => (DrainStatus::WaitContainer, left),
            wire::DrainStatus::WaitApp => (DrainStatus::WaitApp, left),
            wire::DrainStatus::Ready => (DrainStatus::Ready, 0),
            wire::DrainStatus::Timeout => (DrainStatus::Timeout, 0),
            wire::DrainStatus::Decommissioned => (DrainStatus::Decommissioned, 0),
        };
        let blocker = |wire::drain_progress::Blocker { job, name, user, what }| Blocker {
            job: JobId(job),
            name,
            user,
            what,
        };
        Some(Self {
            status,
            remaining_seconds,
            jobs: drain.blockers.iter().map(|blocker| JobId(blocker.job)).collect(),
            job_count: drain.jobs,
            blockers: drain.blockers.into_iter().map(blocker).collect(),
            in_place: drain.in_place,
            killed: drain.killed,
            schedules_left: drain.schedules_left,
            note: unless_unset(drain.note),
        })
    }
}

fn names(nodes: &[impl AsRef<str>]) -> wire::NodeNames {
    let distinct = BTreeSet::from_iter(nodes.iter().map(AsRef::as_ref));
    wire::NodeNames { nodes: distinct.into_iter().map(str::to_owned).collect() }
}

fn statuses(page: wire::NodePage) -> Vec<NodeStatus> {
    page.nodes.into_iter().map(Into::into).collect()
}

fn all_as_text<S: Serializer>(jobs: &[JobId], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(jobs.iter().map(JobId::to_string))
}

#[cfg(test)]
pub mod tests {
    use serde_json::json;
    use wire::DrainStatus::{Decommissioned, None as InService, Ready, Timeout, WaitApp, WaitContainer};

    use super::*;

    /// A node whose drain has come so far. While that waits, it is for the job `web`.
    pub fn node(name: &str, status: wire::DrainStatus, remaining_ms: Option<u64>) -> wire::NodeStatus {
        let state = match status {
            InService => wire::NodeState::Running,
            Decommissioned => wire::NodeState::Decommissioned,
            _ => wire::NodeState::Draining,
        };
        let web = wire::drain_progress::Blocker {
            job: 7,
            name: "web".into(),
            user: "ada".into(),
            what: "2 tasks".into(),
        };
        let blockers = Vec::from_iter(matches!(status, WaitContainer | WaitApp).then_some(web));
        let drain = wire::DrainProgress {
            status: status.into(),
            remaining_ms,
            jobs: blockers.len() as u32,
            blockers,
            ..Default::default()
        };
        wire::NodeStatus {
            name: name.into(),
            state: state.into(),
            connected: true,
            drain: (status != InService).then_some(drain),
            ..Default::default()
        }
    }

    #[test]
    fn a_drain_has_the_json_that_scripts_rely_on() {
        for (status, remaining_ms, word, seconds, jobs) in [
            (WaitContainer, Some(3_540_999), "wait_container", 3540, json!(["j7"])),
            (WaitContainer, Some(999), "wait_container", 0, json!(["j7"])),
            (WaitApp, None, "wait_app", -1, json!(["j7"])),
            (Ready, None, "ready", 0, json!([])),
            (Timeout, Some(0), "timeout", 0, json!([])),
            (Decommissioned, Some(9000), "decommissioned", 0, json!([])),
        ] {
            let drain = &json!(NodeStatus::from(node("n1", status, remaining_ms)))["drain"];
            let shown = [&drain["status"], &drain["remaining_seconds"], &drain["jobs"]];
            assert_eq!(shown, [&json!(word), &json!(seconds), &jobs]);
        }
        assert_eq!(json!(NodeStatus::from(node("n1", InService, None))).get("drain"), Some(&json!(null)));
    }

    #[test]
    fn a_watch_ends_only_when_every_node_has_been_seen_to_settle() {
        let mut unsettled = Unsettled::of(&names(&["a", "b", "a"]));
        for (name, status, ends) in [
            ("a", InService, false),
            ("a", WaitApp, false),
            ("b", Decommissioned, false),
            ("a", Ready, false),
            ("a", Decommissioned, true),
        ] {
            let page = wire::NodePage { nodes: vec![node(name, status, None)], ..Default::default() };
            assert_eq!(unsettled.is_emptied_by(&page), ends, "{name} {status:?}");
        }
    }
}
