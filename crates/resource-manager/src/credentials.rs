//! The files that let clients and nodes in.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::anyhow;
use heddle_protocol::{
    ADMIN,
    credentials::Credentials,
    files::write_private_for,
    transport::parse_address,
    wire::{User, claims},
};
use nix::unistd::Uid;

use crate::{
    Options,
    authority::Authority,
    daemon::{ADMIN_FILE, JOIN_FILE},
};

/// Copies for those who must not see the data folder.
#[derive(Debug, clap::Args)]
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

/// Writes every one of them. They name all of `addresses`.
pub fn write(options: &Options, authority: &Authority, addresses: &[String]) -> anyhow::Result<()> {
    let issue = |holder| Credentials {
        address: addresses.join(","),
        token: authority.key.issue_token(holder),
        authority: authority.certificate.clone(),
        isolated: false,
    };
    let user =
        User { name: ADMIN.into(), account: options.admin_account.clone().unwrap_or_default(), number: 0 };
    let admin = issue(claims::Holder::Client(claims::Client { user: Some(user), admin: true }));
    let join = issue(claims::Holder::Joiner(claims::Joiner {}));
    save(&options.data_dir.join(ADMIN_FILE), &admin, None)?;
    save(&options.data_dir.join(JOIN_FILE), &join, None)?;

    let Copies { join_file, client_file, client_address } = &options.copies;
    if let Some(path) = join_file {
        save(path, &join, None)?;
    }
    if let Some(path) = client_file {
        let address = if client_address.is_empty() { addresses } else { client_address }.join(",");
        save(path, &Credentials { address, isolated: true, ..admin }, owner_of_folder(path))?;
    }
    Ok(())
}

fn save(path: &Path, credentials: &Credentials, owner: Option<(u32, u32)>) -> anyhow::Result<()> {
    let text = credentials.to_toml();
    // On a full disk, the file from the last start will do if it says the same.
    write_private_for(owner, path, &text)
        .or_else(|error| fs::read_to_string(path).is_ok_and(|old| old == text).then_some(()).ok_or(error))
        .map_err(|cause| {
            let path = path.display();
            anyhow!(
                "cannot write {path}: {cause}\nhint: its folder must exist, have room, and let us write in it"
            )
        })
}

/// Root's own file would be of no use to whoever has mounted a folder of theirs in our container.
fn owner_of_folder(file: &Path) -> Option<(u32, u32)> {
    let folder = std::path::absolute(file).ok()?.parent()?.metadata().ok()?;
    Uid::effective().is_root().then(|| (folder.uid(), folder.gid()))
}
