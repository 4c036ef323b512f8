//! The queues, as YARN has them: in one tree beneath `root`, and known by their paths or by their own names.

use heddle_protocol::{
    Resources,
    sharing::{DEFAULT_QUEUE, UNIT_WEIGHT, WHOLE},
    wire::{ListQueuesRequest, Queue, QueueStatus, QueuesReply, UserRole},
};

use crate::{
    exception::Exception,
    hadoop::{
        GetApplicationsRequest, GetQueueInfoRequest, QueueAcl, QueueInfo, QueueState, QueueUserAclInfo,
        YarnApplicationState,
    },
    manager::Caller,
};

const ROOT: &str = "root";

/// The root has an empty name.
struct Tree(Vec<(Queue, QueueStatus)>);

impl Caller {
    /// None if there is no such queue, which is how Hadoop says so.
    pub async fn queue(&self, request: GetQueueInfoRequest) -> Result<Option<QueueInfo>, Exception> {
        let tree = self.tree().await?;
        let Some(queue) = tree.find(request.queue_name()) else { return Ok(None) };
        let depth = if request.recursive() { usize::MAX } else { 1 };
        let mut info = tree.info(queue, if request.include_child_queues() { depth } else { 0 });
        if request.include_applications() {
            let active = [YarnApplicationState::Accepted, YarnApplicationState::Running];
            let filter = GetApplicationsRequest {
                queues: vec![queue_path(&queue.0.name)],
                application_states: active.map(Into::into).into(),
                ..GetApplicationsRequest::default()
            };
            info.applications = self.applications(filter).await?;
        }
        Ok(Some(info))
    }

    /// What the caller may do in each queue.
    pub async fn queue_rights(&self) -> Result<Vec<QueueUserAclInfo>, Exception> {
        let (tree, token) = tokio::try_join!(self.tree(), self.token())?;
        let (role, user) = (token.role(), token.user.unwrap_or_default().name);
        let rights = tree.0.iter().map(|(queue, _)| {
            let rights = match role {
                UserRole::Admin => &[QueueAcl::SubmitApplications, QueueAcl::AdministerQueue][..],
                UserRole::User if tree.admits(queue, &user) => &[QueueAcl::SubmitApplications],
                _ => &[],
            };
            let user_acls = rights.iter().map(|&right| right.into()).collect();
            QueueUserAclInfo { queue_name: Some(queue_path(&queue.name)), user_acls }
        });
        Ok(rights.collect())
    }

    /// The queue that a submission means. One that is not known is left for the resource manager to refuse.
    pub async fn native_queue(&self, name: &str) -> Result<String, Exception> {
        if ["", DEFAULT_QUEUE].contains(&name) {
            return Ok(String::new());
        }
        let tree = self.tree().await?;
        let found = tree.find(name).map(|(queue, _)| &*queue.name).filter(|name| !name.is_empty());
        Ok(found.or(beneath_root(name)).unwrap_or(name).to_owned())
    }

    async fn tree(&self) -> Result<Tree, Exception> {
        Ok(self.cluster().list_queues(ListQueuesRequest {}).await?.into_inner().into())
    }
}

/// What YARN calls the queue with this native name.
pub fn queue_path(native: &str) -> String {
    if native.is_empty() { ROOT.into() } else { format!("{ROOT}.{native}") }
}

impl From<QueuesReply> for Tree {
    fn from(QueuesReply { sharing, queues, capacity }: QueuesReply) -> Self {
        let queues = Vec::from_iter(sharing.unwrap_or_default().queues.into_iter().zip(queues));
        let tops = queues.iter().filter(|(queue, _)| queue.parent().is_none());
        let used = tops.fold(Resources::default(), |sum, (_, it)| sum + it.used.unwrap_or_default());
        let status =
            QueueStatus { guaranteed: capacity, max: capacity, used: Some(used), ..Default::default() };
        Self([vec![(Queue::named(""), status)], queues].concat())
    }
}

impl Tree {
    /// By its path, its native name, or its own name if no other queue has that.
    fn find(&self, name: &str) -> Option<&(Queue, QueueStatus)> {
        let mut namesakes = self.0.iter().filter(|(queue, _)| own_name(queue) == name);
        let only = namesakes.next().filter(|_| namesakes.next().is_none());
        let native = if name == ROOT { Some("") } else { beneath_root(name) };
        native.and_then(|native| self.named(native)).or_else(|| self.named(name)).or(only)
    }

    fn named(&self, native: &str) -> Option<&(Queue, QueueStatus)> {
        self.0.iter().find(|(queue, _)| queue.name == native)
    }

    fn admits(&self, queue: &Queue, user: &str) -> bool {
        let parent = queue.parent().and_then(|name| self.named(name));
        (queue.users.is_empty() || queue.users.iter().any(|it| it == user))
            && parent.is_none_or(|(parent, _)| self.admits(parent, user))
    }

    /// Its capacities are parts of the whole cluster. With `depth` levels of its children.
    fn info(&self, (queue, status): &(Queue, QueueStatus), depth: usize) -> QueueInfo {
        let cluster = self.named("").and_then(|(_, root)| root.max).unwrap_or_default();
        let part = |it: Option<Resources>| {
            let millionths = it.unwrap_or_default().only_in(cluster).share_of(cluster, WHOLE.into());
            Some((millionths as f32 / WHOLE as f32).min(1.0))
        };
        let is_child = |it: &Queue| !it.name.is_empty() && it.parent().unwrap_or_default() == queue.name;
        let children = self.0.iter().filter(|(it, _)| depth > 0 && is_child(it));
        QueueInfo {
            queue_name: Some(own_name(queue).into()),
            queue_path: Some(queue_path(&queue.name)),
            scheduler_type: Some("Heddle".into()),
            state: Some(QueueState::Running.into()),
            capacity: part(status.guaranteed),
            maximum_capacity: part(status.max),
            current_capacity: part(status.used),
            weight: Some(queue.weight as f32 / UNIT_WEIGHT as f32),
            max_parallel_apps: Some(i32::MAX),
            accessible_node_labels: vec!["*".into()],
            child_queues: children.map(|child| self.info(child, depth - 1)).collect(),
            ..QueueInfo::default()
        }
    }
}

fn beneath_root(path: &str) -> Option<&str> {
    path.strip_prefix(ROOT)?.strip_prefix('.')
}

fn own_name(queue: &Queue) -> &str {
    queue.name.rsplit('.').next().filter(|name| !name.is_empty()).unwrap_or(ROOT)
}

#[cfg(test)]
mod tests {
    use heddle_protocol::wire::Sharing;

    use super::*;

    fn tree() -> Tree {
        let size = |millicpus| Some(Resources { millicpus, memory_bytes: 0, gpus: 0 });
        let mut queues = ["default", "a", "a.etl", "a.test", "b", "b.test"].map(Queue::named);
        queues[1].users = vec!["ann".into()];
        let status =
            QueueStatus { guaranteed: size(2000), max: size(4000), used: size(1000), ..Default::default() };
        let sharing = Some(Sharing { queues: queues.into(), ..Sharing::default() });
        QueuesReply { sharing, queues: vec![status; 6], capacity: size(4000) }.into()
    }

    #[test]
    fn a_queue_is_found_by_its_path_or_by_a_name_that_is_only_its_own() {
        for (name, expected) in [
            ("root", Some("")),
            ("default", Some("default")),
            ("root.default", Some("default")),
            ("root.a.test", Some("a.test")),
            ("a.test", Some("a.test")),
            ("etl", Some("a.etl")),
            ("test", None),
            ("root.etl", None),
        ] {
            assert_eq!(tree().find(name).map(|(queue, _)| &*queue.name), expected, "{name}");
        }
    }

    #[test]
    fn a_queue_has_as_many_levels_as_were_asked_for_and_its_parts_of_the_cluster() {
        let tree = tree();
        let root = |depth| tree.info(tree.find("root").unwrap(), depth);
        assert_eq!((root(0).child_queues.len(), root(0).current_capacity()), (0, 0.75));
        assert_eq!(Vec::from_iter(root(1).child_queues.iter().map(|it| it.child_queues.len())), [0, 0, 0]);
        let etl = &root(2).child_queues[1].child_queues[0];
        assert_eq!((etl.queue_name(), etl.queue_path()), ("etl", "root.a.etl"));
        assert_eq!((etl.capacity(), etl.maximum_capacity(), etl.current_capacity()), (0.5, 1.0, 0.25));
    }

    #[test]
    fn a_queue_admits_whom_it_and_its_parents_do() {
        let tree = tree();
        let admits = |name, user| tree.admits(&tree.named(name).unwrap().0, user);
        assert_eq!(
            [admits("a.etl", "ann"), admits("a.etl", "bob"), admits("b.test", "bob")],
            [true, false, true]
        );
    }
}
