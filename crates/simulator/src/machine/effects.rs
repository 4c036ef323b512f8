//! Carries out the effects of the node manager's core on the model of its machine.

use heddle_node_manager::pure::{Effect, Event, Finding, Prepared, Site, StateCopy, keeper::Handover};
use heddle_protocol::{
    ContainerId,
    wire::{Exit, ExitReason},
};
use tonic::Status;

use super::{Base, Folder, folders::Folders, node_manager::NodeManager};
use crate::{
    dice::{MILLI, SECOND},
    env::{Env, Input},
    network::{Address, Message, Socket, Unshown},
};

impl NodeManager {
    pub(super) fn finish_turn(&mut self, env: &mut Env, base: &mut Base) {
        // Some effects are answered at once, and the answers have effects too.
        while let effects = self.core.finish_turn(self.clock.read(env.now))
            && !effects.is_empty()
        {
            effects.into_iter().for_each(|effect| self.carry_out(env, base, effect));
        }
    }

    fn carry_out(&mut self, env: &mut Env, base: &mut Base, effect: Effect) {
        match effect {
            Effect::Localize(plan) => {
                let (id, folder) = (plan.container(), plan.folder);
                let prepared = match plan.token {
                    Some(token) => Prepared::Master(Handover { input: token.into(), ..Handover::default() }),
                    None => Prepared::Task(Site::default()),
                };
                // Now and then there is a package to fetch.
                let fetching = env.dice.span(MILLI, 10 * SECOND) * u32::from(env.dice.one_in(10));
                let delay = fetching + base.disk.latency(env);
                env.post(
                    self.pid,
                    delay,
                    Input::Chore(Event::Localized(id, folder, Ok(prepared.into())).into()),
                );
            }
            Effect::Reserve { container, ports, .. } => {
                let reserved = self.ports.reserve(container, ports);
                self.core.handle(Event::Reserved(container, reserved), self.clock.read(env.now));
            }
            Effect::ClaimState(id, _, state) => {
                let claimed = base.folders.claim(&state);
                self.after_disk(env, base, Event::StateClaimed(id, state.key.into(), claimed));
            }
            Effect::CopyState(copy) => self.fetch_state(env, *copy),
            Effect::WritePeers { job, .. } | Effect::RemovePeers(job) => {
                self.after_disk(env, base, Event::PeersFiled(job, Ok(())))
            }
            Effect::Check(id, number, _) => {
                let entry = base.ledger.entries.get(&id);
                let finding = match entry.is_some_and(|entry| base.kernel.is_running(entry.held.pid)) {
                    true => Finding::Passed,
                    false => Finding::Failed("it did not answer".into()),
                };
                env.post(self.pid, MILLI, Input::Chore(Event::Checked(id, number, finding).into()));
            }
            Effect::Keeper(command) => self
                .keeper
                .into_iter()
                .zip([command])
                .for_each(|(to, it)| env.send(to, Message::Command(it.into()))),
            Effect::CutLease(until) => {
                base.ledger.lease_until = until;
                self.keeper.into_iter().for_each(|keeper| env.network.flush(keeper))
            }
            Effect::StandIn(what, containers) => {
                base.ledger.stand_in(env, &mut base.kernel, what, &containers)
            }
            Effect::Free(status, _) => {
                let id = ContainerId(status.container);
                self.ports.release(id);
                self.copies
                    .extract_if(.., |_, (other, _)| *other == id)
                    .for_each(|(call, _)| env.abandon(call));
            }
            Effect::Report(reports) => {
                if let Some(manager) = self.manager {
                    reports.into_iter().for_each(|report| env.send(manager, Message::Report(report)));
                }
            }
            Effect::Store(batch) => {
                self.batches += 1;
                base.disk.write(env, self.pid, self.batches, batch);
            }
            Effect::RefuseManager(epoch) => {
                assert!(env.managers > 1, "a node refused the only resource manager, in epoch {epoch}");
                self.manager.into_iter().for_each(|stream| env.abandon(stream));
                self.reconnect(env, &Err(Status::unavailable("it has been deposed")));
            }
            Effect::Link(..)
            | Effect::EndCheck(_)
            | Effect::PassStreams(_)
            | Effect::KeepSpare
            | Effect::FreeFolder(..)
            | Effect::Audit { .. }
            | Effect::JobLeft(..)
            | Effect::Probe => {}
        }
    }

    fn after_disk(&self, env: &mut Env, base: &Base, event: Event) {
        let latency = base.disk.latency(env);
        env.post(self.pid, latency, Input::Chore(event.into()));
    }

    fn fetch_state(&mut self, env: &mut Env, StateCopy { container, key, from, generation, .. }: StateCopy) {
        let request = Message::ReadState(Unshown(from.token), key.clone().into(), generation);
        let call = env.connect(self.pid, Address::parse(&from.address), request);
        env.post(self.pid, 30 * SECOND, Input::Timeout(call));
        self.copies.insert(call, (container, key));
    }

    pub(super) fn on_copied(
        &mut self,
        env: &mut Env,
        base: &mut Base,
        call: Socket,
        answer: Result<Option<Folder>, Status>,
    ) {
        let Some((id, key)) = self.copies.remove(&call) else { return };
        let copied = match answer {
            Ok(folder) => {
                folder.map(|folder| base.folders.receive(key, id.0, folder)).ok_or_else(Folders::missing)
            }
            Err(status) => Err(Exit::because(ExitReason::LaunchFailed, status.message())),
        };
        self.after_disk(env, base, Event::StateCopied(id, copied));
    }
}
