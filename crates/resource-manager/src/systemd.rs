//! Lets `systemctl start` wait until we lead or stand by, with our credentials files written.

use std::{
    env,
    os::{
        linux::net::SocketAddrExt,
        unix::{
            ffi::OsStrExt,
            net::{SocketAddr, UnixDatagram},
        },
    },
};

/// As sd_notify(3) describes. It does nothing outside a unit of `Type=notify`, and may be repeated.
pub fn announce_readiness() {
    let Some(socket) = env::var_os("NOTIFY_SOCKET") else { return };
    let address = match socket.as_bytes() {
        [b'@', name @ ..] => SocketAddr::from_abstract_name(name),
        _ => SocketAddr::from_pathname(&socket),
    };
    if let Err(error) = address.and_then(|to| UnixDatagram::unbound()?.send_to_addr(b"READY=1", &to)) {
        tracing::warn!(%error, "cannot tell systemd that we are ready");
    }
}
