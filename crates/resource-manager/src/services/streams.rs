//! The services for nodes and masters. Each holds one stream, whose messages are the core's events.

use std::time::Duration;

use futures_util::StreamExt;
use heddle_protocol::{
    JobId,
    auth::{Call, caller},
    transport::ungroup,
    wire::{masters_server::Masters, nodes_server::Nodes, *},
};
use tokio::{sync::OwnedSemaphorePermit, time::timeout};
use tonic::{Code, Request, Response, Status, Streaming};

use super::{Replies, Reply, Services};
use crate::{
    core::{Connection, Event, claims_of},
    driver::Queue,
};

/// When a whole cluster comes back at once, snapshots would arrive faster than the core takes them, and pile up.
pub const WELCOMED_AT_ONCE: usize = 256;
/// A node that takes longer over its first report no longer holds up another.
const LONGEST_WELCOME: Duration = Duration::from_millis(500);

#[tonic::async_trait]
impl Nodes for Services {
    type AttachStream = Replies<NodeOrders>;

    async fn join(&self, request: Request<JoinRequest>) -> Reply<JoinReply> {
        let (call, JoinRequest { node, public_key }) = (Call::of(&request)?, request.into_inner());
        let info = node.unwrap_or_default();
        call.set_subject(0, format!("{} at {}", info.name, info.address));
        let claims = claims_of(&info);
        let joined =
            self.core.write(move |core, now| core.join(info, now).map(|()| core.audit(call.done(), now)));
        joined.await.map_err(|status| match status.code() {
            // The store is in trouble. A node manager tries again after this code, and exits after those.
            Code::ResourceExhausted | Code::DeadlineExceeded => Status::unavailable(status.message()),
            _ => status,
        })?;
        let validity = self.authority.validity();
        Ok(Response::new(JoinReply {
            certificate: self.authority.certify_node(&claims.name, &public_key, validity).map_err(bad_key)?,
            validity: Some(validity),
            key: self.authority.key.node_secret(&claims.name, &claims.identity),
            token: self.authority.key.issue_token(claims::Holder::Node(claims)),
        }))
    }

    async fn attach(&self, request: Request<Streaming<NodeReport>>) -> Reply<Self::AttachStream> {
        let claims: claims::Node = caller(&request)?;
        // Any other node's wait would count as silence.
        let name = claims.name.clone();
        let welcome = match self.core.read(move |core| Ok(core.awaits_report_of(&name))).await? {
            true => self.welcomes.clone().acquire_owned().await.ok(),
            false => None,
        };
        let stream = self.core.attach_node(move |core, now| core.attach_node(&claims, now)).await?;
        Ok(self.connect(stream, request.into_inner(), Event::NodeReported, welcome))
    }

    async fn fetch_secrets(&self, request: Request<SecretsRequest>) -> Reply<Secrets> {
        let (node, job) = (caller(&request)?, JobId(request.get_ref().job));
        self.core.read(move |core| core.secrets_for(&node, job)).await.map(Response::new)
    }

    async fn renew(&self, request: Request<RenewRequest>) -> Reply<RenewReply> {
        let node: claims::Node = caller(&request)?;
        let (name, validity) = (node.name.clone(), self.authority.validity());
        self.core.read(move |core| core.check_holds_its_name(&node)).await?;
        let certificate = self.authority.certify_node(&name, &request.get_ref().public_key, validity);
        Ok(Response::new(RenewReply { certificate: certificate.map_err(bad_key)?, validity: Some(validity) }))
    }
}

fn bad_key(error: rcgen::Error) -> Status {
    Status::invalid_argument(error.to_string())
}

#[tonic::async_trait]
impl Masters for Services {
    type ManageStream = Replies<MasterUpdate>;

    async fn manage(&self, request: Request<Streaming<MasterRequest>>) -> Reply<Self::ManageStream> {
        let claims = caller(&request)?;
        let stream = self.core.attach_master(move |core, now| core.attach_master(&claims, now)).await?;
        Ok(self.connect(stream, request.into_inner(), Event::MasterRequested, None))
    }
}

impl Services {
    fn connect<In: Send + 'static, Out: Send + 'static>(
        &self,
        (connection, outgoing): (Connection, Queue<Out>),
        incoming: Streaming<In>,
        event: fn(Connection, In) -> Event,
        welcome: Option<OwnedSemaphorePermit>,
    ) -> Response<Replies<Out>> {
        let (core, mut incoming) = (self.core.clone(), Box::pin(incoming.peekable()));
        tokio::spawn(async move {
            if let Some(_welcome) = welcome {
                let _ = timeout(LONGEST_WELCOME, incoming.as_mut().peek()).await;
            }
            while let Some(Ok(message)) = incoming.next().await {
                core.send(event(connection, message)).await;
            }
            core.send(Event::Disconnected(connection)).await;
        });
        Response::new(ungroup(outgoing).boxed())
    }
}
