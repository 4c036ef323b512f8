//! The extended attributes that a task can set. Others would grant rights, or name accounts of another machine.

use std::{io, mem::MaybeUninit, os::fd::BorrowedFd};

use heddle_protocol::units::Size;
use prost::Message;
use rustix::{
    fs::{XattrFlags, fgetxattr, flistxattr, fsetxattr},
    io::Errno,
};

use super::pieces::damaged;

const NAMESPACE: &[u8] = b"user.";
/// For one file or folder.
const LIMIT: Size = Size(256 << 10);
/// In bytes, of the list of names and of one value.
const KERNELS_LIMIT: usize = 64 << 10;

#[derive(Message)]
struct Attributes {
    #[prost(message, repeated, tag = "1")]
    all: Vec<Attribute>,
}

#[derive(Message)]
struct Attribute {
    #[prost(bytes, tag = "1")]
    name: Vec<u8>,
    #[prost(bytes, tag = "2")]
    value: Vec<u8>,
}

/// All of a file's, for [`write`].
pub fn read(file: BorrowedFd<'_>) -> io::Result<Vec<u8>> {
    let (mut names, mut value) =
        ([MaybeUninit::uninit(); KERNELS_LIMIT], [MaybeUninit::uninit(); KERNELS_LIMIT]);
    let (names, _) = match flistxattr(file, &mut names) {
        Err(Errno::NOTSUP) => return Ok(Vec::new()),
        listed => listed?,
    };
    let mut encoded = Vec::new();
    for name in names.split(|&byte| byte == 0).filter(|name| name.starts_with(NAMESPACE)) {
        let value = fgetxattr(file, name, &mut value)?.0.to_vec();
        // Lists that follow one another are read as one.
        Attributes { all: vec![Attribute { name: name.into(), value }] }.encode(&mut encoded)?;
        if encoded.len() as u64 > LIMIT.0 {
            return Err(io::Error::other(format!("its extended attributes are over the limit of {LIMIT}")));
        }
    }
    Ok(encoded)
}

pub fn write(file: BorrowedFd<'_>, encoded: &[u8]) -> io::Result<()> {
    let decoded =
        Some(encoded).filter(|it| it.len() as u64 <= LIMIT.0).and_then(|it| Attributes::decode(it).ok());
    for Attribute { name, value } in decoded.ok_or_else(damaged)?.all {
        if !name.starts_with(NAMESPACE) {
            return Err(damaged());
        }
        fsetxattr(file, &*name, &value, XattrFlags::empty()).map_err(|errno| {
            let name = name.escape_ascii();
            io::Error::other(format!("this disk cannot keep the extended attribute `{name}`: {errno}"))
        })?;
    }
    Ok(())
}
