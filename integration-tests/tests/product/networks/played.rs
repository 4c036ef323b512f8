//! Resource managers that say whatever a test tells them to, and serve little else.

use std::{
    collections::VecDeque,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
};

use heddle_protocol::{
    PROTOCOL, RELEASE,
    credentials::Credentials,
    token::Key,
    transport::{Certified, Identity, Listener, Peer},
    wire::{
        managers_server::{Managers, ManagersServer},
        nodes_server::{Nodes, NodesServer},
        *,
    },
};
use integration_tests::own_host;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, PublicKeyData};
use tokio::sync::{mpsc, watch};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming, service::Routes};
use tonic_health::ServingStatus;

/// A cluster's keys.
pub struct Troupe {
    issuer: Arc<CertifiedIssuer<'static, KeyPair>>,
    certified: Certified,
    key: Key,
}

pub struct Played {
    pub address: String,
    standing: watch::Sender<ManagerStanding>,
    /// One for each connection, or two if it had to ask the client for another kind of key.
    handshakes: Arc<AtomicUsize>,
}

impl Troupe {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "played");
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let (key, names) = (KeyPair::generate().unwrap(), [Peer::Manager.certificate_name()]);
        let certificate = CertificateParams::new(names).unwrap().signed_by(&key, &issuer).unwrap();
        let certified = Certified::from_pem(&certificate.pem(), &key.serialize_pem()).unwrap();
        Self { issuer: issuer.into(), certified, key: Key::new(b"played") }
    }

    pub fn credentials(&self, addresses: &[&str]) -> Credentials {
        self.credentials_of(claims::Holder::Client(claims::Client::default()), addresses)
    }

    pub fn credentials_of(&self, holder: claims::Holder, addresses: &[&str]) -> Credentials {
        let token = self.key.issue_token(holder);
        Credentials { address: addresses.join(","), token, authority: self.issuer.pem(), isolated: false }
    }

    /// A standby of a replicated cluster. Its health service knows of one service, which has its address for a name.
    pub async fn manager(&self) -> Played {
        self.serve(|standing| Routes::new(ManagersServer::new(Follow(standing)))).await
    }

    /// One that also lets nodes join. It gives each stream a welcome with the next of `epochs`, and then ends it.
    pub async fn welcoming_manager(&self, epochs: &[u32]) -> Played {
        let (issuer, key, epochs) =
            (self.issuer.clone(), self.key.clone(), Mutex::new(epochs.to_vec().into()));
        let nodes = NodesServer::new(Welcomes { issuer, key, epochs });
        self.serve(|standing| Routes::new(ManagersServer::new(Follow(standing))).add_service(nodes)).await
    }

    async fn serve(&self, routes: impl FnOnce(watch::Receiver<ManagerStanding>) -> Routes) -> Played {
        let listener = Listener::bind(&format!("{}:0", own_host())).await.unwrap();
        let address = listener.address.to_string();
        listener.health.set_service_status(&address, ServingStatus::Serving).await;
        let (standing, watched) = watch::channel(ManagerStanding {
            address: address.clone(),
            replicated: true,
            protocol: PROTOCOL,
            release: RELEASE.into(),
            ..ManagerStanding::default()
        });
        let (handshakes, certified) = (Arc::<AtomicUsize>::default(), self.certified.clone());
        let counter = handshakes.clone();
        let identity = Identity::new(move || {
            counter.fetch_add(1, Ordering::SeqCst);
            certified.clone()
        });
        tokio::spawn(listener.serve(routes(watched), identity, self.key.clone()));
        Played { address, standing, handshakes }
    }
}

impl Played {
    pub fn say(&self, change: impl FnOnce(&mut ManagerStanding)) {
        self.standing.send_modify(change);
    }

    pub fn lead(&self, epoch: u32) {
        self.say(|standing| (standing.leads, standing.epoch) = (true, epoch));
    }

    pub fn list(&self, addresses: &[&str]) {
        self.say(|standing| standing.addresses = addresses.iter().map(|&address| address.into()).collect());
    }

    pub fn handshakes(&self) -> usize {
        self.handshakes.load(Ordering::SeqCst)
    }

    /// How many streams are listening to it.
    pub fn followers(&self) -> usize {
        self.standing.receiver_count() - 1
    }
}

struct Follow(watch::Receiver<ManagerStanding>);

#[tonic::async_trait]
impl Managers for Follow {
    type FollowStream = ReceiverStream<Result<ManagerStanding, Status>>;

    async fn follow(&self, _: Request<FollowRequest>) -> Result<Response<Self::FollowStream>, Status> {
        let ((sender, stream), mut standing) = (mpsc::channel(1), self.0.clone());
        standing.mark_changed();
        tokio::spawn(async move {
            loop {
                tokio::select! {
                    Ok(()) = standing.changed() => {}
                    () = sender.closed() => return,
                }
                let now = standing.borrow_and_update().clone();
                let _ = sender.send(Ok(now)).await;
            }
        });
        Ok(Response::new(ReceiverStream::new(stream)))
    }
}

struct Welcomes {
    issuer: Arc<CertifiedIssuer<'static, KeyPair>>,
    key: Key,
    epochs: Mutex<VecDeque<u32>>,
}

#[tonic::async_trait]
impl Nodes for Welcomes {
    type AttachStream = tokio_stream::Once<Result<NodeOrders, Status>>;

    async fn join(&self, request: Request<JoinRequest>) -> Result<Response<JoinReply>, Status> {
        let key = P256(request.into_inner().public_key);
        Ok(Response::new(JoinReply {
            token: self.key.issue_token(claims::Holder::Node(claims::Node::default())),
            certificate: CertificateParams::default().signed_by(&key, &self.issuer).unwrap().pem(),
            ..JoinReply::default()
        }))
    }

    async fn attach(
        &self,
        _: Request<Streaming<NodeReport>>,
    ) -> Result<Response<Self::AttachStream>, Status> {
        let epoch =
            self.epochs.lock().unwrap().pop_front().ok_or_else(|| Status::unavailable("that was all"))?;
        let welcome = Some(Welcome {
            epoch,
            incarnation: epoch.into(),
            heartbeat_ms: 1000,
            lease_ms: 6000,
            yarn: None,
        });
        Ok(Response::new(tokio_stream::once(Ok(NodeOrders { welcome, ..NodeOrders::default() }))))
    }

    async fn fetch_secrets(&self, _: Request<SecretsRequest>) -> Result<Response<Secrets>, Status> {
        Err(Status::unimplemented(""))
    }

    async fn renew(&self, _: Request<RenewRequest>) -> Result<Response<RenewReply>, Status> {
        Err(Status::unimplemented(""))
    }
}

struct P256(Vec<u8>);

impl PublicKeyData for P256 {
    fn der_bytes(&self) -> &[u8] {
        &self.0
    }

    fn algorithm(&self) -> &'static rcgen::SignatureAlgorithm {
        &rcgen::PKCS_ECDSA_P256_SHA256
    }
}
