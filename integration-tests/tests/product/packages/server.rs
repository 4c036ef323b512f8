//! A web server on loopback, which answers as a test tells it to.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::{Arc, Mutex},
    thread,
};

use ring::{digest, hmac};
use rustls::{ServerConfig, ServerConnection, StreamOwned, pki_types::PrivateKeyDer};

#[derive(Clone)]
pub struct Request {
    /// The path and the query.
    pub target: String,
    headers: Vec<String>,
}

pub struct Server {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

pub trait Answer: Fn(&Request) -> Vec<u8> + Send + Sync + 'static {}
impl<F: Fn(&Request) -> Vec<u8> + Send + Sync + 'static> Answer for F {}

impl Server {
    pub fn http(answer: impl Answer) -> Self {
        Self::start(None, answer)
    }

    /// Gives its certificate too.
    pub fn https(answer: impl Answer) -> (Self, String) {
        let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        let key = PrivateKeyDer::try_from(identity.signing_key.serialize_der()).unwrap();
        #[expect(deprecated, reason = "it is the provider that Heddle is built with")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config =
            ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
        let config = config.with_no_client_auth().with_single_cert(vec![identity.cert.der().clone()], key);
        (Self::start(Some(Arc::new(config.unwrap())), answer), identity.cert.pem())
    }

    pub fn requests_for(&self, target: &str) -> usize {
        self.requests.lock().unwrap().iter().filter(|request| request.target == target).count()
    }

    fn start(tls: Option<Arc<ServerConfig>>, answer: impl Answer) -> Self {
        let (listener, requests) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Mutex::new(Vec::new())));
        let site = if tls.is_some() { "https://localhost" } else { "http://127.0.0.1" };
        let (url, log) = (format!("{site}:{}", listener.local_addr().unwrap().port()), requests.clone());
        let answer = Arc::new(move |request: &Request| {
            log.lock().unwrap().push(request.clone());
            answer(request)
        });
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let (tls, answer) = (tls.clone(), answer.clone());
                thread::spawn(move || match tls {
                    Some(tls) => {
                        serve(StreamOwned::new(ServerConnection::new(tls).unwrap(), socket), &*answer)
                    }
                    None => serve(socket, &*answer),
                });
            }
        });
        Self { url, requests }
    }
}

fn serve(mut socket: impl Read + Write, answer: &impl Answer) -> io::Result<()> {
    let lines = BufReader::new(&mut socket).lines().map_while(Result::ok);
    let headers: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let Some(target) = headers.first().and_then(|line| line.split(' ').nth(1)) else { return Ok(()) };
    socket.write_all(&answer(&Request { target: target.to_owned(), headers: headers.clone() }))?;
    socket.flush()
}

pub fn reply(status: &str, body: &[u8]) -> Vec<u8> {
    let head = format!("HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", body.len());
    [head.as_bytes(), body].concat()
}

pub fn sha256(content: &[u8]) -> String {
    hex::encode(digest::digest(&digest::SHA256, content))
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    /// Checks the query's Signature Version 4, without the crate that made it.
    pub fn is_signed_with(&self, secret: &str) -> bool {
        let Some((path, query)) = self.target.split_once('?') else { return false };
        let mut pairs: Vec<_> = query.split('&').collect();
        let get = |name| query.split('&').find_map(|pair| pair.strip_prefix(name)).unwrap();
        pairs.retain(|pair| !pair.starts_with("X-Amz-Signature="));
        pairs.sort_unstable();
        let host = self.header("host").unwrap();
        let canonical = format!("GET\n{path}\n{}\nhost:{host}\n\nhost\nUNSIGNED-PAYLOAD", pairs.join("&"));
        let scope: Vec<_> = get("X-Amz-Credential=").split("%2F").skip(1).collect();
        let (date, hash) = (get("X-Amz-Date="), sha256(canonical.as_bytes()));
        let text = format!("AWS4-HMAC-SHA256\n{date}\n{}\n{hash}", scope.join("/"));
        let sign = |key: Vec<u8>, part: &str| {
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), part.as_bytes()).as_ref().to_vec()
        };
        let signature = scope.into_iter().chain([&*text]).fold(format!("AWS4{secret}").into_bytes(), sign);
        hex::encode(signature) == get("X-Amz-Signature=")
    }
}
