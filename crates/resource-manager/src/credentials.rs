//! The files that let clients and nodes in.

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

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
    threads::blocking,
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
pub async fn write(options: &Options, authority: &Authority, addresses: &[String]) -> anyhow::Result<()> {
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
    let Copies { join_file, client_file, client_address } = &options.copies;
    let mut ours = vec![
        (options.data_dir.join(ADMIN_FILE), admin.to_toml()),
        (options.data_dir.join(JOIN_FILE), join.to_toml()),
    ];
    ours.extend(join_file.clone().map(|path| (path, join.to_toml())));
    let address = if client_address.is_empty() { addresses } else { client_address }.join(",");
    let clients =
        client_file.clone().map(|path| (path, Credentials { address, isolated: true, ..admin }.to_toml()));
    let saved = blocking(move || {
        ours.iter().try_for_each(|(path, text)| save(path, text, None))?;
        clients.iter().try_for_each(|(path, text)| save(path, text, owner_of_folder(path)))
    });
    Ok(saved.await?)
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
