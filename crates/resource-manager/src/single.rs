//! A resource manager that has no standbys, with its store in its data folder.

use std::pin::pin;

use anyhow::bail;
use heddle_protocol::Clock;

use crate::{
    Options, StartServers,
    authority::Authority,
    backup,
    daemon::{self, Daemon, JOIN_FILE},
    files::Files,
    replicated,
};

pub async fn run(
    options: &Options,
    start_servers: impl StartServers,
    stop: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let (folder, mut stop) = (&options.data_dir, pin!(stop));
    replicated::refuse_if_on_etcd(folder)?;
    backup::refuse_if_cut_short(folder)?;
    let open = async {
        let (store, mut stored) = backup::open_store(folder).await?;
        let mut cluster = match stored.cluster.take() {
            Some(cluster) => cluster,
            None if folder.join(JOIN_FILE).exists() => bail!(
                "{} has a cluster's credentials, but its store is empty\n\
                 hint: put the `store` folder back, or use --restore; or delete admin.toml and join.toml to found a new cluster",
                folder.display()
            ),
            None => Authority::found(Clock::wall())?,
        };
        let listener = daemon::listen(options, cluster.port).await?;
        cluster.port = listener.address.port().into();
        daemon::begin_epoch(&store, &mut cluster).await?;
        let files = Files::open(options, None, &cluster.authority).await?.for_term().await?;
        let (daemon, serving) = Daemon::new(options, &cluster, listener, start_servers).await?;
        Ok((daemon, serving, store, stored, cluster.epoch, files))
    };
    let (daemon, serving, store, stored, epoch, files) = tokio::select! {
        opened = open => opened?,
        () = &mut stop => return Ok(()),
    };
    daemon.revocations.learn(stored.revocations.clone());
    daemon.write_credentials(std::slice::from_ref(&daemon.address)).await?;
    tokio::select! {
        // So that it leads before the first call is taken.
        biased;
        ending = daemon.lead(store, stored, epoch, files, stop) => ending?.linger().await,
        served = serving => served?,
    }
    Ok(())
}
