//! TLS, HTTP/1.1 and HTTP/2 on one connection.

use std::{io, pin::pin, time::Duration};

use axum::{Router, http::Request};
use futures_util::TryFutureExt;
use heddle_protocol::transport::Identity;
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto::Builder,
};
use rustix::net::sockopt;
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt, copy, sink},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tower::ServiceExt;

use super::{Connection, unread::Unread};
use crate::gate::holding;

/// With the request's line. It is also about what is buffered for a response that is not being read.
const LARGEST_HEADERS: usize = 64 << 10;
const STREAMS_PER_CONNECTION: u32 = 256;
/// For what is still being sent when an idle connection is closed.
const LAST_BYTES: Duration = Duration::from_secs(2);
/// A peer that takes no bytes for this long, or has vanished, is cut off.
const STALL: Duration = Duration::from_secs(60);
const TLS_HANDSHAKE: u8 = 0x16;
const USE_HTTPS: &str = "HTTP/1.1 400 Bad Request\r\ncontent-type: application/json\r\nconnection: close\r\n\r\n\
    {\"error\":\"this port serves HTTPS, since it is not on loopback or has a certificate\",\
    \"hint\":\"start the URL with https://\"}";

pub struct Protocols {
    routes: Router,
    tls: Option<TlsAcceptor>,
    http: Builder<TokioExecutor>,
}

impl Protocols {
    pub fn new(routes: Router, identity: Option<Identity>) -> Self {
        let mut http = Builder::new(TokioExecutor::new());
        http.http1().max_buf_size(LARGEST_HEADERS);
        http.http2()
            .max_header_list_size(LARGEST_HEADERS as u32)
            .max_send_buf_size(LARGEST_HEADERS)
            .max_concurrent_streams(STREAMS_PER_CONNECTION);
        Self { routes, tls: identity.map(|identity| identity.acceptor(&["h2", "http/1.1"])), http }
    }

    pub async fn serve(&self, socket: TcpStream, connection: &Connection) {
        let _ = sockopt::set_tcp_user_timeout(&socket, STALL.as_millis() as u32)
            .and_then(|()| sockopt::set_tcp_keepidle(&socket, STALL))
            .and_then(|()| sockopt::set_socket_keepalive(&socket, true));
        let Some(tls) = &self.tls else { return self.converse(socket, connection).await };
        let secured = tokio::select! {
            secured = shake_hands(tls, socket) => secured,
            () = connection.idleness() => return,
        };
        if let Ok(Some(stream)) = secured {
            self.converse(stream, connection).await;
        }
    }

    async fn converse(
        &self,
        io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        connection: &Connection,
    ) {
        let answer = service_fn(|mut request: Request<Incoming>| {
            let busy = connection.begin_request();
            request.extensions_mut().insert(connection.clone());
            let (request, unread) = Unread::watch(request);
            self.routes
                .clone()
                .oneshot(request)
                .map_ok(move |response| holding(unread.announce(response), busy))
        });
        let mut conversation = pin!(self.http.serve_connection(TokioIo::new(io), answer));
        tokio::select! {
            _ = &mut conversation => return,
            () = connection.idleness() => conversation.as_mut().graceful_shutdown(),
        }
        let _ = timeout(LAST_BYTES, conversation).await;
    }
}

/// None if the peer speaks plain HTTP, and has been told so.
async fn shake_hands(tls: &TlsAcceptor, mut socket: TcpStream) -> io::Result<Option<TlsStream<TcpStream>>> {
    let mut first = [0];
    socket.peek(&mut first).await?;
    if first == [TLS_HANDSHAKE] {
        return tls.accept(socket).await.map(Some);
    }
    socket.write_all(USE_HTTPS.as_bytes()).await?;
    socket.shutdown().await?;
    // To close with its request unread would reset the connection, and the answer could be lost.
    copy(&mut socket, &mut sink()).await.map(|_| None)
}
