//! One connection: its login, and then its calls, which run at once and are answered in any order.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use heddle_protocol::Clock;
use prost::bytes::Bytes;
use ring::rand::{self, SystemRandom};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::TcpStream,
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    task::JoinSet,
    time::{error::Elapsed, sleep, timeout},
};

use super::{
    Call, Protocol, Service,
    door::{Eviction, Port},
    frame::{self, Packet, Preamble},
    handshake::{Handshake, no_token},
    seats::Seat,
};
use crate::{
    exception::Exception,
    hadoop::RequestHeader,
    tokens::{Login, Purpose},
};

/// The longest packet before a login, and after. Java allows a SASL response 4 KiB.
const LOGIN_PACKET_LIMIT: usize = 8 << 10;
const PACKET_LIMIT: usize = 16 << 20;
/// A longer one draws on its user's budget, and the port's.
const SMALL_PACKET: usize = 64 << 10;
/// A connection with this many calls under way is not read until one is answered.
pub(super) const CALL_LIMIT: usize = 32;

/// How long a client that has been refused has to read why.
const LINGER: Duration = Duration::from_secs(2);

const NOT_HTTP: &str = "HTTP/1.1 404 Not Found\r\nContent-Type: text/plain\r\nConnection: close\r\n\r\n\
                        This is a Hadoop IPC port. The web UI and the REST API are on the resource manager's web port.\r\n";

/// How long a peer is waited for.
pub(super) struct Patience {
    pub login: Duration,
    /// For a packet to be sent whole once it has been begun, in either direction.
    pub packet: Duration,
    /// Hadoop's client pings each minute while it waits, and hangs up when it is idle.
    pub idle: Duration,
    /// How long a connection that makes no calls may outlive its token.
    pub recheck: Duration,
}

pub(super) const PATIENCE: Patience = Patience {
    login: Duration::from_secs(10),
    packet: Duration::from_secs(30),
    idle: Duration::from_mins(10),
    recheck: Duration::from_mins(1),
};

/// A packet, with what its call holds until that has been written.
type Outgoing = (Vec<u8>, Option<OwnedSemaphorePermit>);

/// Why a connection is over.
enum End {
    /// The peer has gone, or is not worth waiting for.
    Silently,
    /// These are the last bytes to send.
    Saying(Vec<u8>),
}

pub(super) async fn run(
    stream: TcpStream,
    peer: SocketAddr,
    port: Arc<Port<impl Service>>,
    eviction: Eviction,
) {
    let _ = stream.set_nodelay(true);
    let (reader, writer) = stream.into_split();
    converse(reader, writer, peer, &port, eviction).await;
}

pub(super) async fn converse(
    reader: impl AsyncRead + Unpin,
    mut writer: impl AsyncWrite + Unpin,
    peer: SocketAddr,
    port: &Port<impl Service>,
    eviction: Eviction,
) {
    let mut reader = Reader(BufReader::new(reader));
    let entry = async {
        match log_in(&mut reader, &mut writer, peer, port).await {
            Ok(seat) => return Some(seat),
            Err(End::Saying(words)) if writer.write_all(&words).await.is_ok() => {
                reader.linger(&mut writer).await
            }
            Err(_) => {}
        }
        None
    };
    let seat = tokio::select! {
        seat = timeout(port.patience.login, entry) => seat,
        _ = eviction => return,
    };
    let Ok(Some(seat)) = seat else { return };

    let (replies, mut outbox) = mpsc::channel(1);
    let reading = async {
        let replies = replies;
        let end = tokio::select! {
            end = take_calls(&mut reader, &seat, peer, port, &replies) => end,
            end = outlive(&seat.login, peer, port) => end,
        };
        match end {
            Err(End::Saying(words)) => replies.send((words, None)).await.map_err(|_| End::Silently),
            _ => Err(End::Silently),
        }
    };
    let writing = async {
        while let Some((packet, _turn)) = outbox.recv().await {
            timeout(port.patience.packet, writer.write_all(&packet)).await??;
        }
        Ok(())
    };
    if tokio::try_join!(reading, writing).is_ok() {
        reader.linger(&mut writer).await;
    }
}

async fn log_in<'a>(
    reader: &mut Reader<impl AsyncRead + Unpin>,
    writer: &mut (impl AsyncWrite + Unpin),
    peer: SocketAddr,
    port: &'a Port<impl Service>,
) -> Result<Seat<'a>, End> {
    let mut preamble = [0; 7];
    reader.0.read_exact(&mut preamble).await?;
    match Preamble::parse(preamble) {
        Preamble::Sasl => {}
        Preamble::Simple => return Err(no_token().into()),
        Preamble::OtherVersion(theirs) => {
            let message =
                format!("this port speaks version {} of Hadoop's IPC, not {theirs}", frame::VERSION);
            return Err(Exception::ipc_version(message).into());
        }
        Preamble::HttpGet => return Err(End::Saying(NOT_HTTP.into())),
        Preamble::Foreign => return Err(End::Silently),
    }
    let mut handshake =
        Handshake::new(rand::generate(&SystemRandom::new()).map_err(|_| End::Silently)?.expose());
    loop {
        let length = reader.length(LOGIN_PACKET_LIMIT).await?;
        let step = handshake.step(reader.packet(length).await?, &port.key, Clock::wall())?;
        if let Some(login) = &step.login {
            port.service.check(login, peer).await?;
        }
        let seat = step.login.map(|login| port.seats.take(login)).transpose()?;
        writer.write_all(&step.reply).await?;
        if let Some(seat) = seat {
            return Ok(seat);
        }
    }
}

/// Ends only when the token has.
async fn outlive(login: &Login, peer: SocketAddr, port: &Port<impl Service>) -> Result<(), End> {
    loop {
        sleep(port.patience.recheck).await;
        login.check_expiry(Clock::wall())?;
        port.service.check(login, peer).await?;
    }
}

/// The calls that are under way when it returns are cancelled.
async fn take_calls(
    reader: &mut Reader<impl AsyncRead + Unpin>,
    Seat { login, share, .. }: &Seat<'_>,
    peer: SocketAddr,
    port: &Port<impl Service>,
    replies: &mpsc::Sender<Outgoing>,
) -> Result<(), End> {
    let (allowance, mut calls) = (Arc::new(Semaphore::new(CALL_LIMIT)), JoinSet::new());
    while !timeout(port.patience.idle, reader.0.fill_buf()).await??.is_empty() {
        let length = timeout(port.patience.packet, reader.length(PACKET_LIMIT)).await??;
        let own = allowance.clone().acquire_owned().await;
        let draw = |budget: &Arc<Semaphore>| {
            budget.clone().acquire_many_owned(length.saturating_sub(SMALL_PACKET) as u32)
        };
        let bytes = (draw(&share.large_packets).await, draw(&port.large_packets).await);
        let (caller, header, body) = match timeout(port.patience.packet, reader.packet(length)).await?? {
            Packet::Call { caller, header, body } => (caller, header, body),
            Packet::Nothing => continue,
            Packet::Sasl(_) => {
                return Err(Exception::malformed("this connection has logged in already").into());
            }
        };
        login.check_expiry(Clock::wall())?;
        let (service, login, replies) = (port.service.clone(), login.clone(), replies.clone());
        let turns = (login.purpose == Purpose::Client).then(|| share.client_calls.clone());
        while calls.try_join_next().is_some() {}
        calls.spawn(async move {
            let turn = match turns {
                Some(turns) => turns.acquire_owned().await.ok(),
                None => None,
            };
            let result = dispatch(&*service, login, peer, header, body).await;
            drop(bytes);
            let _ = replies.send((caller.reply(result), turn)).await;
            drop(own);
        });
    }
    Ok(())
}

async fn dispatch(
    service: &impl Service,
    login: Arc<Login>,
    peer: SocketAddr,
    header: RequestHeader,
    body: Bytes,
) -> Result<Vec<u8>, Exception> {
    let protocol =
        Protocol::find(&header.declaring_class_protocol_name, header.client_protocol_version, &login)?;
    match service.call(Call { login, peer, protocol, method: header.method_name, body }).await {
        // A node has no standby, and its clients would give up.
        Err(error) if protocol == Protocol::Containers && error.is(Exception::standby) => {
            Err(Exception::retriable(error.message))
        }
        result => result,
    }
}

struct Reader<R>(BufReader<R>);

impl<R: AsyncRead + Unpin> Reader<R> {
    async fn length(&mut self, limit: usize) -> Result<usize, End> {
        let length = self.0.read_u32().await? as usize;
        if length > limit {
            return Err(Exception::too_long(format!(
                "a packet has {length} bytes, and the limit is {limit}"
            ))
            .into());
        }
        Ok(length)
    }

    /// Its buffer grows as the bytes come, not as they are promised.
    async fn packet(&mut self, length: usize) -> Result<Packet, End> {
        let mut bytes = Vec::with_capacity(length.min(SMALL_PACKET));
        if (&mut self.0).take(length as u64).read_to_end(&mut bytes).await? < length {
            return Err(End::Silently);
        }
        Ok(Packet::parse(bytes.into())?)
    }

    /// Closing with bytes unread would reset the connection, and the client might never see why it was refused.
    async fn linger(&mut self, writer: &mut (impl AsyncWrite + Unpin)) {
        let _ = writer.shutdown().await;
        let _ = timeout(LINGER, tokio::io::copy_buf(&mut self.0, &mut tokio::io::sink())).await;
    }
}

impl From<Exception> for End {
    fn from(exception: Exception) -> Self {
        tracing::debug!(cause = exception.message, "a connection to the YARN port is refused");
        Self::Saying(frame::fatal(exception))
    }
}

impl From<io::Error> for End {
    fn from(_: io::Error) -> Self {
        Self::Silently
    }
}

impl From<Elapsed> for End {
    fn from(_: Elapsed) -> Self {
        Self::Silently
    }
}
