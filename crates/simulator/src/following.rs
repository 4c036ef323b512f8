//! How nodes, masters and the operator find the resource manager that leads.
//!
//! A process hears how each one stands on a stream of its own, so news is as late as the network makes it. It
//! guesses until it has any, and goes back to a deposed leader if a later one falls silent.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::Duration,
};

use tonic::Status;

use crate::{
    dice::MILLI,
    env::{Env, Input, Pid},
    network::{Address, Message, Socket},
};

/// The longest wait before a process asks a resource manager again how it stands.
pub const ASKING_AGAIN: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Follower {
    /// Whom each stream of news is from, and the epoch in which that last said that it leads.
    news: BTreeMap<Socket, (usize, Option<u32>)>,
    leader: usize,
    /// What is open to it, and is given up when another leads.
    calls: BTreeSet<Socket>,
}

impl Env<'_> {
    /// Opens a stream to whichever resource manager a process takes to be leading.
    pub fn call_leader(&mut self, pid: Pid, first: Message) -> Socket {
        if self.managers == 1 {
            return self.connect(pid, Address::manager(0), first);
        }
        let mut follower = self.followers.remove(&pid).unwrap_or_else(|| Follower::start(self, pid));
        let socket = self.connect(pid, Address::manager(follower.leader), first);
        follower.calls.insert(socket);
        self.followers.insert(pid, follower);
        socket
    }

    /// Takes what is only news of the resource managers, and gives back anything else.
    pub fn follow(&mut self, pid: Pid, input: Input) -> Option<Input> {
        let Some(mut follower) = self.followers.remove(&pid) else { return Some(input) };
        let left = follower.handle(self, pid, input);
        self.followers.insert(pid, follower);
        left
    }
}

impl Follower {
    fn start(env: &mut Env, pid: Pid) -> Self {
        for manager in 0..env.managers {
            let delay = env.dice.span(MILLI / 10, 20 * MILLI);
            env.post(pid, delay, Input::Follow(manager));
        }
        Self { leader: env.dice.below(env.managers), ..Self::default() }
    }

    fn handle(&mut self, env: &mut Env, pid: Pid, input: Input) -> Option<Input> {
        match input {
            Input::Follow(manager) => {
                self.news
                    .insert(env.connect(pid, Address::manager(manager), Message::Follow), (manager, None));
            }
            Input::Message(socket, Message::Leads(epoch)) => self.news.get_mut(&socket)?.1 = epoch,
            Input::Message(socket, Message::End(_)) => {
                self.calls.remove(&socket);
                let Some((manager, _)) = self.news.remove(&socket) else { return Some(input) };
                let delay = env.dice.span(50 * MILLI, ASKING_AGAIN);
                env.post(pid, delay, Input::Follow(manager));
            }
            _ => return Some(input),
        }
        let (_, leader) = self.news.values().filter_map(|&(manager, epoch)| Some((epoch?, manager))).max()?;
        if mem::replace(&mut self.leader, leader) != leader {
            for call in mem::take(&mut self.calls) {
                env.abandon(call);
                let end = Message::End(Err(Status::unavailable("another resource manager leads")));
                env.post(pid, Duration::ZERO, Input::Message(call, end));
            }
        }
        None
    }
}
