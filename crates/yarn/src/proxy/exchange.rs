//! One request to an application, on a connection of its own. Bodies are streamed.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use axum::{
    BoxError,
    body::Body,
    extract::Request,
    http::{HeaderValue, Method, StatusCode, header},
    response::Response,
};
use futures_util::{StreamExt, TryStreamExt, stream};
use hyper::{body::Incoming, client::conn::http1::Builder};
use hyper_util::rt::TokioIo;
use tokio::{
    net::{TcpSocket, TcpStream},
    task::JoinSet,
    time::{Instant, timeout, timeout_at},
};

use super::{
    headers,
    target::{Target, is_own},
};
use crate::refusal::Refusal;

const CONNECT_WAIT: Duration = Duration::from_secs(5);
/// For an answer to begin, and for each piece of it.
const LONGEST_SILENCE: Duration = Duration::from_mins(1);
/// Rights are checked only as a request begins.
const LONGEST_ANSWER: Duration = Duration::from_mins(10);
const LARGEST_HEADERS: usize = 64 << 10;

/// It comes from `source` if it can, since Hadoop's filter admits only the address that the web server is known by.
pub async fn relay(request: Request, target: &Target, source: IpAddr) -> Result<Response, Refusal> {
    let (asked, body) = request.into_parts();
    if matches!(asked.method, Method::CONNECT | Method::TRACE) {
        return Err(Refusal(
            StatusCode::METHOD_NOT_ALLOWED,
            format!("the proxy does not pass {} on", asked.method),
        ));
    }
    let page = target.inward(asked.uri.path_and_query().map_or("/", |page| page.as_str()));
    let page =
        page.ok_or_else(|| Refusal::bad_request("the path of an application's page may not have `..`"))?;
    let request = Request::builder().method(asked.method).uri(&page).header(header::HOST, target.authority());
    let mut request = request.body(body).map_err(|error| Refusal::bad_request(error.to_string()))?;
    request.headers_mut().extend(headers::inward(&asked.headers));

    // The connection ends when this is dropped, with the response or without one.
    let mut driver = JoinSet::new();
    let answer = async {
        let socket = TokioIo::new(connect(&target.addresses, source).await?);
        let (mut sender, connection) = Builder::new().max_buf_size(LARGEST_HEADERS).handshake(socket).await?;
        driver.spawn(connection);
        Ok::<_, BoxError>(sender.send_request(request).await?)
    };
    let failure = |status, cause: String| {
        let hint = "hint: it may be starting or ending; `heddle logs` has what the application says";
        Refusal(status, format!("the application's web UI at {} {cause}\n{hint}", target.authority()))
    };
    let (answer, body) = timeout(LONGEST_SILENCE, answer)
        .await
        .map_err(|_| {
            failure(StatusCode::GATEWAY_TIMEOUT, format!("did not answer in {}s", LONGEST_SILENCE.as_secs()))
        })?
        .map_err(|error| failure(StatusCode::BAD_GATEWAY, format!("cannot be reached: {error}")))?
        .into_parts();
    if answer.status.is_informational() {
        return Err(failure(StatusCode::BAD_GATEWAY, "tried to change to another protocol".into()));
    }

    let mut response = Response::new(streamed(body, driver));
    *response.headers_mut() = headers::outward(&answer.headers);
    // A 401 is the proxy's own way to ask for a pass.
    *response.status_mut() =
        if answer.status == StatusCode::UNAUTHORIZED { StatusCode::FORBIDDEN } else { answer.status };
    if let Some(location) = answer.headers.get(header::LOCATION).filter(|_| answer.status.is_redirection()) {
        let location = String::from_utf8_lossy(location.as_bytes());
        let within = target.outward(&page, &location).and_then(|path| HeaderValue::try_from(path).ok());
        response.headers_mut().insert(header::LOCATION, within.ok_or_else(|| leads_away(&location))?);
    }
    Ok(response)
}

async fn connect(addresses: &[SocketAddr], source: IpAddr) -> io::Result<TcpStream> {
    let mut failure = io::ErrorKind::AddrNotAvailable.into();
    for &address in addresses {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        // Or each request would hold one of this machine's ports for a minute after its end, and a flood all of them.
        socket.set_zero_linger()?;
        if source.is_ipv4() == address.is_ipv4() && (!source.is_loopback() || is_own(address.ip())) {
            socket.bind((source, 0).into())?;
        }
        match timeout(CONNECT_WAIT, socket.connect(address)).await.unwrap_or_else(|late| Err(late.into())) {
            Ok(stream) => return Ok(stream),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

fn streamed(body: Incoming, driver: JoinSet<hyper::Result<()>>) -> Body {
    let deadline = Instant::now() + LONGEST_ANSWER;
    let pieces = Body::new(body).into_data_stream().map_err(BoxError::from);
    Body::from_stream(stream::try_unfold((pieces, driver), move |(mut pieces, driver)| async move {
        let now = Instant::now();
        if now >= deadline {
            return Err(BoxError::from("the answer has taken too long"));
        }
        let piece = timeout_at(deadline.min(now + LONGEST_SILENCE), pieces.next()).await?.transpose()?;
        Ok(piece.map(|piece| (piece, (pieces, driver))))
    }))
}

fn leads_away(location: &str) -> Refusal {
    let hint = match location.contains("/proxy/redirect/") {
        true => {
            "its filter does not know the proxy's address; set yarn.web-proxy.address to this resource manager's"
        }
        false => "open that address yourself, if you trust it",
    };
    Refusal::bad_gateway(format!(
        "the application redirects to `{location:.500}`, outside its own pages\nhint: {hint}"
    ))
}
