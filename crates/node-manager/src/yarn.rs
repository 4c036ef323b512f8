//! The node's side of its YARN front: when that serves, and how a launch with a contract gets its folder.

use std::{future::pending, path::Path, sync::Arc, time::Duration};

use heddle_protocol::{
    contract::{Furnishing, NodeFront, Setting},
    wire::{Account, Exit, ExitReason, Launch, YarnFront},
};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use crate::{
    driver::Handle,
    job_folders::JobFolders,
    localizer::{Localizer, cannot_make},
    plan::Plan,
};

/// How long the front may hold up a welcome. It resolves names, and the lease of every task is waiting.
const WELCOME_PATIENCE: Duration = Duration::from_secs(2);
const BETWEEN_TRIES: Duration = Duration::from_secs(2);

pub struct Yarn {
    front: Box<dyn NodeFront>,
    /// What the latest welcome said.
    wanted: watch::Sender<Option<YarnFront>>,
    /// Set each time that the front has acted on that. Until then it does not know whether it is to serve.
    followed: watch::Sender<bool>,
    pub job_folders: JobFolders,
}

impl Yarn {
    pub fn new(front: Box<dyn NodeFront>, job_folders: JobFolders) -> Self {
        Self { front, wanted: watch::Sender::new(None), followed: watch::Sender::new(false), job_folders }
    }

    /// Waits a little for the front, so that the snapshot says where it serves.
    pub async fn on_welcome(&self, front: Option<YarnFront>) {
        let mut followed = self.followed.subscribe();
        self.wanted.send_replace(front);
        let _ = timeout(WELCOME_PATIENCE, followed.changed()).await;
    }

    pub async fn until_welcomed(&self) {
        let _ = self.followed.subscribe().wait_for(|&followed| followed).await;
    }

    /// What a new container's folder, `home`, is to hold besides its resources. It blocks.
    pub fn furnishings(
        &self,
        plan: &Plan,
        launch: &Launch,
        home: &Path,
        account: Option<&Account>,
    ) -> Result<Vec<Furnishing>, Exit> {
        let job_folder = &self.job_folders.path(plan.job());
        let (status, user, master_token) = (&plan.status, &plan.user.name, plan.token.as_deref());
        let setting = Setting { status, user, master_token, home, job_folder };
        let furnishings = self.front.furnishings(&launch.contract, &setting);
        let furnishings = furnishings.and_then(|extras| check_names(launch, &extras).map(|()| extras));
        let furnishings = furnishings.map_err(|problem| Exit::because(ExitReason::LaunchFailed, problem))?;
        self.job_folders.make(plan.job(), account).map_err(cannot_make(job_folder))?;
        Ok(furnishings)
    }
}

/// Has the front follow each welcome, and try again for as long as it cannot. It must be called before the first.
pub fn keep_serving(localizer: Arc<Localizer>, driver: Handle) -> impl Future<Output = ()> {
    let (mut wanted, mut problem) = (localizer.yarn.wanted.subscribe(), None);
    async move {
        loop {
            let retry =
                async { if problem.is_some() { sleep(BETWEEN_TRIES).await } else { pending().await } };
            tokio::select! {
                _ = wanted.changed() => {}
                () = retry => {}
            }
            let front = wanted.borrow_and_update().clone();
            let served = localizer.yarn.front.follow(front).await;
            if let Some(cause) = served.as_ref().err().filter(|&cause| problem.as_ref() != Some(cause)) {
                tracing::warn!("this node runs no YARN applications: {cause}");
            }
            problem = served.clone().err();
            driver.announce_yarn(served.unwrap_or_default()).await;
            localizer.yarn.followed.send_replace(true);
        }
    }
}

/// A launch need not have come through the front, and a clash found later would be put down to the node.
fn check_names(launch: &Launch, extras: &[Furnishing]) -> Result<(), String> {
    let is_taken = |name: &str| {
        launch.resources.iter().any(|it| it.name.split(|&byte| byte == b'/').next() == Some(name.as_bytes()))
    };
    extras.iter().try_for_each(|extra| match extra {
        Furnishing::File(name, _) if is_taken(name) => Err(format!("no resource may be named `{name}`")),
        _ => Ok(()),
    })
}
