//! Takes the cluster's address, and then a job, from the node that started us.
//!
//! A node starts the built-in master before there is a job for it, so that starting and connecting are
//! off the job's path.

use std::{io, os::fd::AsFd, path::Path, sync::Arc};

use anyhow::Context;
use heddle_protocol::{
    JobId,
    leader::{HeadStart, Search, memory},
    transport::{self, Bearer, Peer},
    wire::{Account, Assignment, Bootstrap},
};
use nix::unistd::{Gid, Uid, setgroups, setresgid, setresuid};
use prost::{Message, bytes::BytesMut};
use tokio::{io::AsyncReadExt, net::unix::pipe};

use crate::{driver::Driver, nodes::Nodes};

const NOT_FOR_HANDS: &str = "a master is started by a node manager; to run a job, use `heddle`";

/// None if the node has no job for us after all.
pub async fn await_job() -> anyhow::Result<Option<Driver>> {
    let stdin = io::stdin().as_fd().try_clone_to_owned().and_then(pipe::Receiver::from_owned_fd);
    let mut input = Input { pipe: stdin.context(NOT_FOR_HANDS)?, buffer: BytesMut::new() };
    let Bootstrap { manager_address, authority, node_name, node_address, managers_file } =
        input.next().await?.context(NOT_FOR_HANDS)?;
    let head_start = HeadStart::to(&manager_address, &authority)?;
    let node = transport::endpoint(&node_address, &authority, Peer::Node(&node_name))?;
    // Either kind of channel connects again by itself when it is next used.
    let node = node.connect().await.unwrap_or_else(|_| node.connect_lazy());

    let Some(Assignment { job, token, account, manager_addresses, replicated }) = input.next().await? else {
        return Ok(None);
    };
    account.as_ref().map_or(Ok(()), assume).context("cannot take the job's account")?;
    let search = Search {
        head_start: Some(head_start),
        is_alone: !replicated,
        reread: Some(Arc::new(move || memory::read(Path::new(&managers_file)))),
        ..Search::new(manager_addresses, &authority, Bearer::new(&token)?)
    };
    let nodes = Nodes::new(authority, node_name.clone(), node_address, node);
    Ok(Some(Driver::new(JobId(job), node_name, search.start()?, nodes)))
}

fn assume(account: &Account) -> nix::Result<()> {
    let (uid, gid) = (Uid::from_raw(account.uid), Gid::from_raw(account.gid));
    setgroups(&account.groups.iter().copied().map(Gid::from_raw).collect::<Vec<_>>())?;
    setresgid(gid, gid, gid)?;
    setresuid(uid, uid, uid)
}

struct Input {
    pipe: pipe::Receiver,
    buffer: BytesMut,
}

impl Input {
    /// None if the node has closed the pipe.
    async fn next<M: Message + Default>(&mut self) -> io::Result<Option<M>> {
        loop {
            if let Some(message) = heddle_protocol::frames::take_frame(&mut self.buffer)? {
                return Ok(Some(message));
            }
            self.buffer.reserve(4096);
            if self.pipe.read_buf(&mut self.buffer).await? == 0 {
                return Ok(None);
            }
        }
    }
}
