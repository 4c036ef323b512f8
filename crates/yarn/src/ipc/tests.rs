use std::{
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use fastrand::Rng;
use heddle_protocol::{
    Time,
    token::Key,
    wire::claims::{self, Client, Holder},
};
use tokio::{
    io::{self, AsyncReadExt, AsyncWriteExt, DuplexStream},
    sync::{Semaphore, oneshot},
    task::{self, JoinHandle},
    time::timeout,
};

use super::{
    connection::{CALL_LIMIT, PATIENCE, Patience, converse},
    digest::Response,
    door::Port,
    frame::Packet,
    handshake::Handshake,
    seats::{Seats, USER_CALL_LIMIT},
    *,
};
use crate::{hadoop::*, tokens};

const PREAMBLE: &[u8] = b"hrpc\x09\x00\xdf";

/// Up to `most` random bytes.
pub fn noise(rng: &mut Rng, most: usize) -> Vec<u8> {
    (0..rng.usize(..=most)).map(|_| rng.u8(..)).collect()
}

/// The same bytes with a few changed, added or taken out.
pub fn damage(rng: &mut Rng, bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..rng.u8(1..4) {
        let start = rng.usize(..=bytes.len());
        let end = bytes.len().min(start + rng.usize(..3));
        bytes.splice(start..end, noise(rng, 2));
    }
    bytes
}

fn key() -> Key {
    Key::new(b"key")
}

fn token(number: u64) -> Token {
    let native = key().issue_token(Holder::Client(Client { token: number, ..Client::default() }));
    tokens::derive(&native, Purpose::Client, None, None, "").unwrap()
}

fn packet(call_id: i32, messages: &[&[u8]]) -> Vec<u8> {
    let header =
        RpcRequestHeader { rpc_kind: Some(RpcKind::ProtocolBuffer.into()), call_id, ..Default::default() };
    frame::packet(&[&[&*header.encode_to_vec()], messages].concat())
}

fn call(call_id: i32, method: &str, body: &[u8]) -> Vec<u8> {
    let (method_name, declaring_class_protocol_name) = (method.into(), Protocol::Client.name().into());
    let header = RequestHeader { method_name, declaring_class_protocol_name, client_protocol_version: 1 };
    packet(call_id, &[&header.encode_to_vec(), body])
}

fn sasl(state: SaslState, method: &str, token: &[u8]) -> RpcSasl {
    let auths = vec![SaslAuth { method: method.into(), ..SaslAuth::default() }];
    RpcSasl { state: state.into(), token: Some(token.into()), auths }
}

/// The right response to the challenge in a server's packet.
fn respond(token: &Token, offer: &[u8]) -> Vec<u8> {
    let offer = String::from_utf8_lossy(offer);
    let nonce = offer.split("nonce=\"").nth(1).unwrap().split('"').next().unwrap();
    let start = format!("username=\"{}\",cnonce=c,response=", BASE64_STANDARD.encode(&token.identifier));
    let proof = Response::parse(start.as_bytes()).unwrap().digest(nonce, &token.password, "AUTHENTICATE");
    (start + &proof).into()
}

/// One that has sent its challenge, and that packet.
fn challenged(nonce: u8) -> (Handshake, Vec<u8>) {
    let mut handshake = Handshake::new([nonce; 30]);
    let offer = handshake.step(Packet::Sasl(sasl(SaslState::Negotiate, "", b"")), &key(), Time(0)).unwrap();
    (handshake, offer.reply)
}

fn initiate(nonce: u8, method: &str, response: &[u8]) -> Result<Login, Exception> {
    let message = Packet::Sasl(sasl(SaslState::Initiate, method, response));
    Ok(challenged(nonce).0.step(message, &key(), Time(0))?.login.unwrap())
}

#[test]
fn a_login_of_javas_is_accepted_and_answered() {
    let nonce = "82eHRq8zidAGM5QbnS7toZkhctx+SR8FaY3YR1Vr";
    let password = BASE64_STANDARD.decode("6mpfZNh9V8blqsQBEQu3nCXQnkr3obuC2X0uAvaI7Nc=").unwrap();
    let text = format!(
        "charset=utf-8,username=\"CgVhbGljZTAB\",realm=\"default\",nonce=\"{nonce}\",nc=00000001,\
         cnonce=\"6SLL6jaHd2/y+g+dKBLaWb0VcjN7q9d9Y5J2e67J\",digest-uri=\"/default\",maxbuf=65536,\
         response=8d7d0742e2610d3141da2a6aa13527d6,qop=auth"
    );
    let response = Response::parse(text.as_bytes()).unwrap();
    assert_eq!(response.verify(nonce, &password).unwrap(), "rspauth=1013ac04d0ba3acdd411a68d188866ed");
    assert_eq!(response.verify(nonce, &password[1..]), None);
    assert!(Response::parse(format!("{text},username=x").as_bytes()).is_none());
}

#[test]
fn a_response_is_good_only_as_it_is_and_for_its_own_challenge() {
    let response = respond(&token(1), &challenged(1).1);
    assert!(initiate(1, "TOKEN", &response).is_ok());
    assert!(initiate(2, "TOKEN", &response).is_err_and(|error| error.is(Exception::invalid_token)));
    assert!(
        initiate(1, "SIMPLE", &response).is_err_and(|error| error.message.contains("heddle yarn-config"))
    );
    let parts = |bytes: &[u8]| format!("{:?}", Response::parse(bytes));
    for seed in 0..5000 {
        let damaged = damage(&mut Rng::with_seed(seed), &response);
        assert_eq!(
            initiate(1, "TOKEN", &damaged).is_ok(),
            parts(&damaged) == parts(&response),
            "seed {seed}"
        );
    }
}

#[test]
fn a_packet_is_read_whole_or_refused() {
    for seed in 0..5000 {
        let rng = &mut Rng::with_seed(seed);
        let (call_id, sent) = (rng.i32(0..), noise(rng, 300));
        let bytes = Bytes::from(call(call_id, "method", &sent)).split_off(4);
        let Ok(Packet::Call { caller, body, .. }) = Packet::parse(bytes.clone()) else {
            panic!("seed {seed}")
        };
        let reply = RpcResponseHeader::decode_length_delimited(&caller.reply(Ok(Vec::new()))[4..]).unwrap();
        assert_eq!((&*body, reply.call_id), (&*sent, call_id.cast_unsigned()), "seed {seed}");
        assert!(Packet::parse(bytes.slice(..rng.usize(..bytes.len()))).is_err(), "seed {seed}");
        if let Ok(Packet::Call { body, .. }) = Packet::parse(damage(rng, &bytes).into()) {
            assert!(body.len() < bytes.len(), "seed {seed}");
        }
    }
}

#[test]
fn a_user_leaves_seats_for_others_however_many_tokens_they_have() {
    let (seats, login) = (Seats::new(8), Login::claimed(&token(1).identifier, &key()).unwrap().0);
    let take = |user: &str, job| {
        let holder = Holder::Master(claims::Master { user: user.into(), job, ..Default::default() });
        seats.take(Login { holder, native: job.to_string(), purpose: Purpose::Master, ..login.clone() })
    };
    let mut held = ["ann", "bob", "cat", "dan", "eve"]
        .map(|user| Vec::from_iter((0..).map_while(|job| take(user, job).ok())));
    assert_eq!(held.each_ref().map(Vec::len), [4, 2, 1, 1, 0]);
    assert!(take("eve", 0).is_err_and(|error| error.is(Exception::standby)));
    held[0].pop();
    assert!(take("ann", 0).is_err() && take("eve", 0).is_ok());
}

/// Echoes. A call of `wait` first needs a permit.
struct Echo {
    gate: Semaphore,
    begun: AtomicUsize,
    is_revoked: AtomicBool,
}

impl Service for Echo {
    async fn call(&self, call: Call) -> Result<Vec<u8>, Exception> {
        self.begun.fetch_add(1, SeqCst);
        if call.method == "wait" {
            self.gate.acquire().await.unwrap().forget();
        }
        Ok(call.body.into())
    }

    async fn check(&self, _: &Login, _: SocketAddr) -> Result<(), Exception> {
        if self.is_revoked.load(SeqCst) { Err(Exception::invalid_token("revoked")) } else { Ok(()) }
    }
}

/// A client at one end of a small pipe.
struct Peer {
    pipe: DuplexStream,
    port: Arc<Port<Echo>>,
    server: JoinHandle<()>,
}

impl Peer {
    fn new(patience: Patience) -> Self {
        let echo = Echo { gate: Semaphore::new(0), begun: 0.into(), is_revoked: false.into() };
        Self::at(Arc::new(Port { patience, ..Port::new(key(), echo.into(), 100) }))
    }

    fn at(port: Arc<Port<Echo>>) -> Self {
        let ((pipe, far), served) = (io::duplex(16 << 10), port.clone());
        let server = tokio::spawn(async move {
            let ((reader, writer), (_lobby, eviction)) = (io::split(far), oneshot::channel());
            converse(reader, writer, ([127, 0, 0, 1], 1).into(), &served, eviction).await;
        });
        Self { pipe, port, server }
    }

    async fn logged_in(patience: Patience) -> Self {
        Self::new(patience).log_in().await
    }

    async fn log_in(mut self) -> Self {
        let step = |state, token: &[u8]| packet(-33, &[&sasl(state, "TOKEN", token).encode_to_vec()]);
        self.send(&[PREAMBLE, &step(SaslState::Negotiate, b"")].concat()).await;
        let (_, offer) = self.receive().await;
        self.send(&step(SaslState::Initiate, &respond(&token(1), &offer))).await;
        assert_eq!(self.receive().await.0, 4_294_967_263);
        self
    }

    async fn send(&mut self, bytes: &[u8]) {
        self.pipe.write_all(bytes).await.unwrap();
    }

    /// A reply's call id, and all that follows its header.
    async fn receive(&mut self) -> (u32, Bytes) {
        let mut bytes = vec![0; self.pipe.read_u32().await.unwrap() as usize];
        self.pipe.read_exact(&mut bytes).await.unwrap();
        let mut bytes = Bytes::from(bytes);
        (RpcResponseHeader::decode_length_delimited(&mut bytes).unwrap().call_id, bytes)
    }

    /// Sooner than by any of the usual deadlines.
    async fn gets_dropped(self) -> bool {
        timeout(PATIENCE.login / 2, self.server).await.is_ok_and(|ended| ended.is_ok())
    }
}

/// There is one thread and no I/O, so this lets the server do all that it can.
async fn settle() {
    for _ in 0..1000 {
        task::yield_now().await;
    }
}

#[tokio::test]
async fn a_users_connections_share_their_calls_and_their_large_packets() {
    let (port, mut peers) = (Peer::new(PATIENCE).port, Vec::new());
    let budget = port.large_packets.available_permits();
    for _ in 0..20 {
        let mut peer = Peer::at(port.clone()).log_in().await;
        peer.send(&[call(0, "wait", b"").repeat(4), (16_u32 << 20).to_be_bytes().into()].concat()).await;
        peers.push(peer);
    }
    settle().await;
    assert_eq!(port.service.begun.load(SeqCst), USER_CALL_LIMIT);
    assert!(port.large_packets.available_permits() > budget / 2);
}

#[tokio::test]
async fn a_connection_that_makes_no_call_still_ends_with_its_token() {
    let mut peer = Peer::logged_in(Patience { recheck: Duration::from_millis(10), ..PATIENCE }).await;
    peer.port.service.is_revoked.store(true, SeqCst);
    assert_eq!(peer.receive().await.0, u32::MAX);
    assert!(peer.gets_dropped().await);
}

#[tokio::test]
async fn calls_overtake_one_another_up_to_a_limit_and_pings_get_no_reply() {
    let mut peer = Peer::logged_in(PATIENCE).await;
    peer.send(&[call(0, "wait", b""), packet(-4, &[]), call(1, "echo", b"")].concat()).await;
    // Even an empty reply has its length.
    assert_eq!(peer.receive().await, (1, Bytes::from_static(&[0])));

    for call_id in 2..2 + CALL_LIMIT as i32 {
        peer.send(&call(call_id, "wait", b"")).await;
    }
    settle().await;
    assert_eq!(peer.port.service.begun.load(SeqCst), 1 + CALL_LIMIT);
    peer.port.service.gate.add_permits(1 + CALL_LIMIT);
    for _ in 0..=CALL_LIMIT {
        peer.receive().await;
    }
}

#[tokio::test]
async fn a_peer_that_stalls_anywhere_is_dropped() {
    let short = Duration::from_millis(50);
    let mut peer = Peer::new(Patience { login: short, ..PATIENCE });
    peer.send(PREAMBLE).await;
    assert!(peer.gets_dropped().await, "before its login");
    assert!(
        Peer::logged_in(Patience { idle: short, ..PATIENCE }).await.gets_dropped().await,
        "between calls"
    );
    let whole = call(0, "echo", &[0; 100_000]);
    for (sent, when) in [(2, "in a length"), (50, "in a call"), (whole.len(), "in reading the reply")] {
        let mut peer = Peer::logged_in(Patience { packet: short, ..PATIENCE }).await;
        peer.send(&whole[..sent]).await;
        assert!(peer.gets_dropped().await, "{when}");
    }
}
