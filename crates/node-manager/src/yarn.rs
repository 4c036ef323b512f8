//! The node's side of its YARN front: when that serves, and how a launch with a contract gets its folder.

use std::path::Path;

use heddle_protocol::{
    contract::{Furnishing, NodeFront, Setting},
    wire::{Account, Exit, ExitReason, Launch, YarnFront},
};
use tokio::sync::watch;

use crate::{job_folders::JobFolders, localizer::cannot_make, plan::Plan};

pub struct Yarn {
    front: Box<dyn NodeFront>,
    /// Until the first welcome, the front does not know whether it is to serve.
    welcomed: watch::Sender<bool>,
    pub job_folders: JobFolders,
}

impl Yarn {
    pub fn new(front: Box<dyn NodeFront>, job_folders: JobFolders) -> Self {
        Self { front, welcomed: watch::Sender::new(false), job_folders }
    }

    /// Gives the address that the node now serves YARN at, or nothing.
    pub async fn on_welcome(&self, front: Option<YarnFront>) -> String {
        let address = self.front.follow(front).await;
        self.welcomed.send_replace(true);
        address
    }

    pub async fn until_welcomed(&self) {
        let _ = self.welcomed.subscribe().wait_for(|&welcomed| welcomed).await;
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
