//! Gives a task its user's secrets.

use std::{
    fs::{DirBuilder, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt, chown, fchown},
    path::Path,
    time::Duration,
};

use heddle_protocol::{
    JobId,
    leader::Leader,
    transport,
    wire::{Account, Exit, ExitReason, Launch, Secrets, SecretsRequest, Variable, nodes_client::NodesClient},
};
use prost::Message;

/// The secrets that a launch names. It outlasts any outage of the resource manager.
pub async fn fetch(manager: &Leader, job: JobId, launch: &Launch) -> Result<Secrets, Exit> {
    let fail = |problem: String| Exit::because(ExitReason::LaunchFailed, problem);
    if launch.secret_names().next().is_none() {
        return Ok(Secrets::default());
    }
    let mut retries = manager.retries(Duration::from_secs(1));
    let secrets = loop {
        match NodesClient::new(manager.clone()).fetch_secrets(SecretsRequest { job: job.0 }).await {
            Ok(reply) => break reply.into_inner(),
            Err(status) if transport::is_transient(&status) => retries.wait().await,
            Err(status) => return Err(fail(format!("cannot fetch its secrets: {}", status.message()))),
        }
    };
    if let Some(name) = launch.secret_names().find(|name| !secrets.values.contains_key(*name)) {
        return Err(fail(format!(
            "the job has no secret `{name}`\nhint: `heddle secret set {name}` sets it"
        )));
    }
    match launch.secret_env.values().find(|name| secrets.values[*name].contains(&0)) {
        Some(name) => Err(fail(format!(
            "the secret `{name}` holds a NUL byte, so it cannot be a variable\nhint: list it in `secrets`"
        ))),
        None => Ok(secrets),
    }
}

pub fn variables(launch: &Launch, secrets: &Secrets) -> Vec<Variable> {
    let named =
        launch.secret_env.iter().filter_map(|(variable, name)| Some((variable, secrets.values.get(name)?)));
    named.map(|(variable, value)| Variable { name: variable.clone().into(), value: value.clone() }).collect()
}

/// Makes a folder with a file for each secret that a launch lists. It blocks.
pub fn write(folder: &Path, launch: &Launch, secrets: &Secrets, account: Option<&Account>) -> io::Result<()> {
    let (uid, gid) = account.map(|account| (account.uid, account.gid)).unzip();
    DirBuilder::new().mode(0o700).create(folder)?;
    for (name, value) in secrets.values.iter().filter(|(name, _)| launch.secrets.contains(name)) {
        fchown(create(&folder.join(name), value)?, uid, gid)?;
    }
    // Last, so that no task can plant a link for us to follow.
    chown(folder, uid, gid)
}

/// Keeps the secrets that a launch has as variables, for `recall`. It blocks.
pub fn remember(file: &Path, launch: &Launch, secrets: &Secrets) -> io::Result<()> {
    let mut kept = secrets.clone();
    kept.values.retain(|name, _| launch.secret_env.values().any(|used| used == name));
    create(file, &kept.encode_to_vec()).map(drop)
}

/// None for a folder that release 0.5.0 made.
pub async fn recall(file: &Path, launch: &Launch) -> Option<Secrets> {
    if launch.secret_env.is_empty() {
        return Some(Secrets::default());
    }
    Secrets::decode(&*tokio::fs::read(file).await.ok()?).ok()
}

fn create(path: &Path, content: &[u8]) -> io::Result<File> {
    let mut file = File::options().write(true).create_new(true).mode(0o400).open(path)?;
    file.write_all(content).map(|()| file)
}
