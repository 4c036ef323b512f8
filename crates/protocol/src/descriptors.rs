//! Passes some of a process's three standard streams over a Unix socket.

use std::{
    io::{self, IoSlice, IoSliceMut},
    mem::MaybeUninit,
    os::fd::{AsFd, OwnedFd},
};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};

const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(3));

/// The streams travel with the first byte. Says how many bytes were sent.
pub fn send<const N: usize>(socket: impl AsFd, bytes: &[u8], streams: &[OwnedFd; N]) -> io::Result<usize> {
    const { assert!(N <= 3) };
    let (streams, mut space) = (streams.each_ref().map(AsFd::as_fd), [MaybeUninit::uninit(); CONTROL_BYTES]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&streams));
    Ok(sendmsg(socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL)?)
}

/// Adds to `streams` any that came with the bytes. Says how many bytes were read.
pub fn receive(socket: impl AsFd, bytes: &mut [u8], streams: &mut impl Extend<OwnedFd>) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let length = recvmsg(socket, &mut [IoSliceMut::new(bytes)], &mut control, RecvFlags::CMSG_CLOEXEC)?.bytes;
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(descriptors) = message {
            streams.extend(descriptors);
        }
    }
    Ok(length)
}
