//! The files that let clients and nodes in.

use std::{
    convert::Infallible,
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use heddle_protocol::{
    ADMIN,
    credentials::Credentials,
    files::write_private_for,
    transport::parse_address,
    wire::{
        User,
        claims::{Client, Holder, Joiner},
    },
};
use nix::unistd::Uid;
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::{
    Options,
    authority::Authority,
    blocking::blocking,
    daemon::{ADMIN_FILE, JOIN_FILE},
    revocations::KnownRevocations,
};

const RETRY_PAUSE: Duration = Duration::from_secs(10);

/// Copies for those who must not see the data folder.
#[derive(Clone, Debug, clap::Args)]
pub struct Copies {
    /// Also write join.toml here, such as on a volume that the nodes share
    #[arg(long, value_name = "FILE")]
    join_file: Option<PathBuf>,

    /// Also write admin.toml here, for a client that shares no folders with the nodes. If we are root, it is
    /// given to the owner of its folder
    #[arg(long, value_name = "FILE")]
    client_file: Option<PathBuf>,

    /// The addresses in --client-file, such as published ports [default: the advertised ones]
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',', value_parser = parse_address)]
    client_address: Vec<String>,
}

impl Copies {
    /// Not left to clap, which takes a key of the config file for a default, and so requires nothing of it.
    pub fn check(&self) -> anyhow::Result<()> {
        anyhow::ensure!(
            self.client_address.is_empty() || self.client_file.is_some(),
            "--client-address has no file to go in\nhint: give --client-file too, or use --advertise"
        );
        Ok(())
    }
}

/// Keeps the files true as resource managers come and go, and as their tokens are revoked.
pub struct CredentialFiles {
    folder: PathBuf,
    copies: Copies,
    admin: User,
    authority: Authority,
    revocations: KnownRevocations,
    /// Those that the files name. It is locked while they are written, so the last to write has the latest news.
    addresses: Mutex<Vec<String>>,
}

impl CredentialFiles {
    pub fn new(options: &Options, authority: Authority, revocations: KnownRevocations) -> Arc<Self> {
        let admin = User {
            name: ADMIN.into(),
            account: options.admin_account.clone().unwrap_or_default(),
            number: 0,
        };
        let (folder, copies) = (options.data_dir.clone(), options.copies.clone());
        Arc::new(Self { folder, copies, admin, authority, revocations, addresses: Mutex::default() })
    }

    /// Writes every one of them. They name all of `addresses`.
    pub async fn write(self: Arc<Self>, addresses: Vec<String>) -> io::Result<()> {
        blocking(move || {
            let mut named = self.addresses.lock();
            *named = addresses;
            self.save_all(&named)
        })
        .await
    }

    /// Writes them again, after a revocation.
    pub async fn renew(self: Arc<Self>) -> io::Result<()> {
        blocking(move || self.save_all(&self.addresses.lock())).await
    }

    /// Does that after each, whether we made it or heard of it as a standby.
    pub fn keep_renewing(self: Arc<Self>) -> impl Future<Output = Infallible> + use<> {
        let mut revoked = self.revocations.subscribe();
        async move {
            loop {
                // We hold a sender, so this cannot fail.
                let _ = revoked.changed().await;
                while let Err(error) = self.clone().renew().await {
                    tracing::error!("{error}");
                    sleep(RETRY_PAUSE).await;
                }
            }
        }
    }

    fn save_all(&self, addresses: &[String]) -> io::Result<()> {
        let issue = |holder| Credentials {
            address: addresses.join(","),
            token: self.authority.key.issue_token(holder),
            authority: self.authority.certificate.clone(),
            isolated: false,
        };
        let revoked = self.revocations.now();
        let (user, generation) = (Some(self.admin.clone()), revoked.generation_of(ADMIN));
        let admin = issue(Holder::Client(Client { user, admin: true, generation, ..Client::default() }));
        let join = issue(Holder::Joiner(Joiner { generation: revoked.generation_of_join_file() })).to_toml();
        save(&self.folder.join(ADMIN_FILE), &admin.to_toml(), None)?;
        save(&self.folder.join(JOIN_FILE), &join, None)?;
        let Copies { join_file, client_file, client_address } = &self.copies;
        join_file.iter().try_for_each(|path| save(path, &join, None))?;
        if let Some(path) = client_file {
            let address = if client_address.is_empty() { addresses } else { client_address }.join(",");
            save(path, &Credentials { address, isolated: true, ..admin }.to_toml(), owner_of_folder(path))?;
        }
        // Without it the store is still right, so a full disk is no reason to fail.
        if let Err(error) = self.revocations.save() {
            tracing::warn!("{error}");
        }
        Ok(())
    }
}

fn save(path: &Path, text: &str, owner: Option<(u32, u32)>) -> io::Result<()> {
    // On a full disk, the file from the last start will do if it says the same.
    write_private_for(owner, path, text)
        .or_else(|error| fs::read_to_string(path).is_ok_and(|old| old == text).then_some(()).ok_or(error))
        .map_err(|cause| {
            let path = path.display();
            io::Error::other(format!(
                "cannot write {path}: {cause}\nhint: its folder must exist, have room, and let us write in it"
            ))
        })
}

/// Root's own file would be of no use to whoever has mounted a folder of theirs in our container.
fn owner_of_folder(file: &Path) -> Option<(u32, u32)> {
    let folder = std::path::absolute(file).ok()?.parent()?.metadata().ok()?;
    Uid::effective().is_root().then(|| (folder.uid(), folder.gid()))
}
