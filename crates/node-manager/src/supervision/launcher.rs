//! The first process of the keeper's systemd unit. It starts a keeper there whenever a node manager asks.
//!
//! The keeper cannot be that process itself. Before version 254, systemd cannot start a unit again while
//! tasks' cgroups are beneath it, so every task would have to die with its keeper.
//!
//! A request is one packet: the keeper's arguments with a zero byte between them, and its three standard
//! streams. The launcher outlives upgrades, so that must stay as it is.

use std::{
    collections::BTreeSet,
    ffi::{OsStr, OsString},
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::{ffi::OsStrExt, net},
    },
    path::{Path, PathBuf},
    pin::pin,
};

use anyhow::Context;
use futures_util::future::join_all;
use heddle_protocol::descriptors;
use tokio::{io::Interest, net::UnixDatagram};

use super::{own_program, shut_down};
use crate::keeper::link;

/// The argument that makes `heddle-nm` a launcher.
pub const LAUNCHER_FLAG: &str = "--keeper-launcher";
/// A path, and a name.
const REQUEST_BYTES: usize = 8192;

/// Asks the launcher that has this socket for a keeper. If none comes of it, the streams are closed.
pub fn request_keeper(socket: &Path, arguments: &[OsString], streams: &[OwnedFd; 3]) -> io::Result<()> {
    let launcher = net::UnixDatagram::unbound()?;
    launcher.set_nonblocking(true)?;
    let request = arguments.join(OsStr::new("\0"));
    let sent =
        launcher.connect(socket).and_then(|()| descriptors::send(&launcher, request.as_bytes(), streams));
    sent.map(drop).map_err(|cause| {
        let hint = "start heddle-keeper.socket, or leave out --keeper-socket";
        io::Error::new(cause.kind(), format!("cannot reach {}: {cause}\nhint: {hint}", socket.display()))
    })
}

/// Serves the socket that is standard input, and shuts its nodes down when `stop` completes.
pub async fn run_launcher(stop: impl Future<Output = ()>) -> anyhow::Result<()> {
    let socket = net::UnixDatagram::from(io::stdin().as_fd().try_clone_to_owned()?);
    socket
        .local_addr()
        .context("standard input is not a socket\nhint: only heddle-keeper.service runs this")?;
    socket.set_nonblocking(true)?;
    let (socket, program) = (UnixDatagram::from_std(socket)?, own_program()?);
    let (mut data_dirs, mut stop) = (BTreeSet::new(), pin!(stop));
    loop {
        tokio::select! {
            launched = launch(&socket, &program) => match launched {
                Ok(data_dir) => drop(data_dirs.insert(data_dir)),
                Err(error) => tracing::error!("cannot start a keeper: {error:#}"),
            },
            () = &mut stop => break,
        }
    }
    tracing::info!("shutting the node down");
    let shutting_down = join_all(data_dirs.iter().map(|data_dir| shut_down(data_dir)));
    // A node manager whose keeper dies just now would wait for ever for the next.
    let serving = async {
        loop {
            let _ = launch(&socket, &program).await;
        }
    };
    tokio::select! {
        _ = shutting_down => Ok(()),
        never = serving => never,
    }
}

/// Waits for a request, and obeys it. Gives the node's data folder.
async fn launch(socket: &UnixDatagram, program: &Path) -> anyhow::Result<PathBuf> {
    let (mut request, mut streams) = ([0; REQUEST_BYTES], Vec::new());
    let length = socket
        .async_io(Interest::READABLE, || descriptors::receive(socket, &mut request, &mut streams))
        .await?;
    let arguments = Vec::from_iter(request[..length].split(|&byte| byte == 0).map(OsStr::from_bytes));
    let streams = streams.try_into().ok().context("the request lacks its streams")?;
    link::spawn_keeper(program, &arguments, streams)?;
    Ok(arguments[0].into())
}
