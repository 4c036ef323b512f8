//! The YARN front of a node: its port, its `yarn-site.xml`, and the carrying out of contracts.

mod containers;
mod furnishing;
mod options;
mod port;

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Context;
use heddle_protocol::{
    contract::{Furnishing, Handover, NodeFront, Setting},
    files,
    wire::YarnFront,
};
use tokio::{
    sync::{Mutex, watch},
    task::{JoinSet, spawn_blocking},
};

pub use self::options::Options;
use self::{options::Inheritance, port::Port};
use crate::site;

/// In the node's public folder.
const SITE_FOLDER: &str = "hadoop";

pub struct Front {
    node: Arc<Node>,
    /// Absent while the node does not serve.
    open: Mutex<Option<Open>>,
}

struct Node {
    options: Options,
    handover: Handover,
    /// Present while the port is open.
    serving: watch::Sender<Option<Arc<Serving>>>,
}

/// What containers are told.
struct Serving {
    address: String,
    /// Names the resource managers, in a token for them.
    token_service: String,
    inheritance: Inheritance,
}

struct Open {
    port: Port,
    /// Keeps the site file current until the next welcome.
    _follower: JoinSet<()>,
}

impl Front {
    pub fn new(options: Options, handover: Handover) -> Self {
        let node = Node { options, handover, serving: watch::Sender::new(None) };
        Self { node: Arc::new(node), open: Mutex::default() }
    }

    /// Keeps the port that is `open`, if that will still do.
    async fn serve(&self, front: YarnFront, open: Option<Port>) -> anyhow::Result<Open> {
        let port = Port::open(&self.node.options, &self.node.handover, &front, open).await?;
        self.node.publish(&front, &port.address).await?;
        let mut follower = JoinSet::new();
        follower.spawn(self.node.clone().keep_publishing(front, port.address.clone()));
        Ok(Open { port, _follower: follower })
    }
}

#[tonic::async_trait]
impl NodeFront for Front {
    async fn follow(&self, front: Option<YarnFront>) -> Result<String, String> {
        let mut open = self.open.lock().await;
        let port = open.take().map(|open| open.port);
        let address = match front {
            Some(front) => self.serve(front, port).await.map(|it| open.insert(it).port.address.clone()),
            None => Ok(String::new()),
        };
        if open.is_none() {
            self.node.serving.send_replace(None);
        }
        address.map_err(|error| format!("{error:#}"))
    }

    fn furnishings(&self, contract: &[u8], setting: &Setting<'_>) -> Result<Vec<Furnishing>, String> {
        let serving = self.node.serving.borrow().clone().ok_or(
            "its node does not serve YARN\nhint: start heddle-rm with --yarn; if it has that, the node's log says why",
        )?;
        furnishing::of(contract, setting, &serving)
    }
}

impl Node {
    /// Tells containers of the resource managers.
    async fn publish(self: &Arc<Self>, front: &YarnFront, address: &str) -> anyhow::Result<()> {
        let (node, fronts, address) = (self.clone(), front.all(), address.to_owned());
        let serving = spawn_blocking(move || {
            let folder = node.site_folder();
            write_site(&folder, &fronts).with_context(|| format!("cannot write in {}", folder.display()))?;
            let token_service = site::token_service(&fronts).context("cannot find the address of --yarn")?;
            anyhow::Ok(Serving { address, token_service, inheritance: node.options.inheritance(&folder) })
        });
        self.serving.send_replace(Some(Arc::new(serving.await??)));
        Ok(())
    }

    /// A standby may join at any time.
    async fn keep_publishing(self: Arc<Self>, mut front: YarnFront, address: String) {
        loop {
            front = self.handover.manager.yarn_front_change(&front).await;
            if let Err(error) = self.publish(&front, &address).await {
                tracing::warn!("YARN's containers are not told of a change of resource managers: {error:#}");
            }
        }
    }

    fn site_folder(&self) -> PathBuf {
        self.handover.public_folder.join(SITE_FOLDER)
    }
}

/// Every account may read it, and none sees it in part.
fn write_site(folder: &Path, fronts: &[YarnFront]) -> std::io::Result<()> {
    let (path, text) = (folder.join("yarn-site.xml"), site::yarn_site(fronts));
    // So that a node with a full disk serves on.
    if fs::read_to_string(&path).is_ok_and(|found| found == text) {
        return Ok(());
    }
    fs::create_dir_all(folder)?;
    fs::set_permissions(folder, Permissions::from_mode(0o755))?;
    files::replace(&path, text, 0o644)
}
