//! Runs the core over one stream after another, until the job is over.

use std::{rc::Rc, time::Duration};

use futures_util::FutureExt;
use heddle_protocol::{
    Backoff, Clock, JobId,
    transport::{self, Authorized, ungroup},
    wire::masters_client::MastersClient,
};
use tokio::sync::mpsc;
use tonic::Status;

use crate::{
    core::{Core, Event},
    inputs::Inputs,
    launcher::Launcher,
};

const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// Turns that the resource manager may leave unread before we connect again and start from a snapshot.
const REQUEST_QUEUE: usize = 1024;

pub struct Driver {
    pub job: JobId,
    pub home: String,
    pub manager: Authorized,
    pub launcher: Launcher,
    pub inputs: Option<Rc<Inputs>>,
    pub clock: Clock,
}

impl Driver {
    pub async fn run(mut self) -> anyhow::Result<()> {
        let mut backoff = Backoff::up_to(LONGEST_WAIT);
        loop {
            backoff.wait().await;
            let Err(error) = self.serve_stream(&mut backoff).await else { return Ok(()) };
            match error.downcast_ref::<Status>() {
                Some(status) if transport::is_transient(status) => {}
                Some(status) => anyhow::bail!("{}", status.message()),
                None => return Err(error),
            }
        }
    }

    /// Returns `Ok` once the end of the job is stored.
    async fn serve_stream(&mut self, backoff: &mut Backoff) -> anyhow::Result<()> {
        let (requests, queue) = mpsc::channel(REQUEST_QUEUE);
        let mut updates = MastersClient::new(self.manager.clone()).attach(ungroup(queue)).await?.into_inner();
        let (mut core, mut finishing) = (Core::new(self.home.clone()), false);
        loop {
            let mut next = tokio::select! {
                update = updates.message() => Some(update),
                failures = self.launcher.next_failures() => {
                    failures.into_iter().for_each(|failure| core.handle(failure, self.clock.now()));
                    None
                }
                () = self.clock.sleep_until(core.next_deadline()) => None,
            };
            // Whatever else has already arrived shares the turn.
            while let Some(update) = next {
                let mut update = match update? {
                    Some(update) => update,
                    None if finishing => return Ok(()),
                    None => return Err(Status::unavailable("the stream was closed").into()),
                };
                backoff.reset();
                update.nodes.drain(..).try_for_each(|node| self.launcher.introduce(node))?;
                if let Some(spec) = &update.spec {
                    core.inputs = match &self.inputs {
                        Some(inputs) => inputs.clone(),
                        None => self
                            .inputs
                            .insert(Rc::new(Inputs::fetch(&self.manager, self.job, spec).await?))
                            .clone(),
                    };
                }
                core.handle(Event::Update(Box::new(update)), self.clock.now());
                next = updates.message().now_or_never();
            }

            let effects = core.finish_turn(self.clock.now());
            let Some(spec) = core.spec() else { continue };
            self.launcher.launch(effects.starts, spec, &core.inputs);
            finishing |= effects.requests.iter().any(|request| request.finish.is_some());
            if !effects.requests.is_empty() && requests.try_send(effects.requests).is_err() {
                return Err(Status::unavailable("the resource manager is not reading").into());
            }
        }
    }
}
