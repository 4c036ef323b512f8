//! Requests to a resource manager's HTTP port.

use std::{
    fs,
    io::{BufRead, BufReader},
    sync::Arc,
};

use serde_json::Value;
use ureq::{
    Agent, Body,
    http::{HeaderMap, Request, Response},
    tls::{Certificate, RootCerts, TlsConfig},
};

use crate::{Cluster, PATIENCE};

/// The flags with which a resource manager serves HTTP on a free port.
pub const HTTP: [&str; 2] = ["--http", "127.0.0.1:0"];

/// A caller. It follows no redirect, and keeps no cookie.
#[derive(Clone)]
pub struct Http {
    /// With no `/` at the end.
    pub url: String,
    agent: Agent,
    headers: Vec<(String, String)>,
}

#[derive(Debug)]
pub struct Reply {
    pub request: String,
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Cluster {
    /// As [`Cluster::start`], and it serves HTTP.
    pub fn with_http(nodes: usize) -> Self {
        Self::with_flags(nodes, &HTTP, &[])
    }

    /// The admin, at the first resource manager.
    pub fn http(&self) -> Http {
        self.http_of("rm")
    }

    /// The admin, at this resource manager.
    pub fn http_of(&self, manager: &str) -> Http {
        let log = self.daemon(manager).stderr();
        let line = log.lines().find(|line| line.contains("serving HTTP")).expect("it was not given --http");
        let url = line[line.find("http").unwrap()..].split([' ', '"']).next().unwrap();
        let credentials = fs::read_to_string(self.admin()).unwrap();
        Http::new(&url.replace("0.0.0.0", "127.0.0.1"), &credentials).with_token(&token_in(&credentials))
    }
}

/// The token in the text of a credentials file.
pub fn token_in(credentials: &str) -> String {
    credentials.lines().find_map(|line| line.strip_prefix("token = ")).unwrap().trim_matches('"').to_owned()
}

impl Http {
    /// One with no token, who trusts only the first certificate in `pem`.
    pub fn new(url: &str, pem: &str) -> Self {
        let authority = Certificate::from_pem(&pem.as_bytes()[pem.find("-----BEGIN").unwrap()..]).unwrap();
        #[expect(deprecated, reason = "the programs under test use this provider too")]
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::new_with_certs(&[authority]))
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let config = Agent::config_builder().tls_config(tls.build()).proxy(None).max_redirects(0);
        let agent = config.http_status_as_error(false).timeout_global(Some(PATIENCE)).build().into();
        Self { url: url.to_owned(), agent, headers: Vec::new() }
    }

    pub fn anonymous(&self) -> Self {
        Self { headers: Vec::new(), ..self.clone() }
    }

    pub fn with_token(&self, token: &str) -> Self {
        self.with_header("authorization", &format!("Bearer {token}"))
    }

    /// It replaces any of that name, which is in lower case.
    pub fn with_header(&self, name: &str, value: &str) -> Self {
        let others = self.headers.iter().filter(|(other, _)| other != name).cloned();
        Self { headers: others.chain([(name.into(), value.into())]).collect(), ..self.clone() }
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Reply {
        self.send("GET", path, "")
    }

    #[track_caller]
    pub fn delete(&self, path: &str) -> Reply {
        self.send("DELETE", path, "")
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: Value) -> Reply {
        self.with_header("content-type", "application/json").send("POST", path, body.to_string())
    }

    #[track_caller]
    pub fn put(&self, path: &str, body: Value) -> Reply {
        self.with_header("content-type", "application/json").send("PUT", path, body.to_string())
    }

    #[track_caller]
    pub fn send(&self, method: &str, path: &str, body: impl AsRef<[u8]>) -> Reply {
        let (parts, mut body) = self.open(method, path, body).unwrap().into_parts();
        let body = body.with_config().limit(u64::MAX).read_to_vec().unwrap();
        Reply {
            request: format!("{method} {path}"),
            status: parts.status.as_u16(),
            headers: parts.headers,
            body,
        }
    }

    /// The lines of a stream, as they come. It must have begun well.
    #[track_caller]
    pub fn lines(&self, path: &str) -> impl Iterator<Item = String> + use<> {
        let response = self.open("GET", path, "").unwrap();
        assert_eq!(response.status(), 200, "GET {path}");
        BufReader::new(response.into_body().into_reader()).lines().map(Result::unwrap)
    }

    /// Returns when the response's headers have come.
    pub fn open(
        &self,
        method: &str,
        path: &str,
        body: impl AsRef<[u8]>,
    ) -> Result<Response<Body>, ureq::Error> {
        let request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        let request = self.headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        match method {
            "POST" | "PUT" => self.agent.run(request.body(body.as_ref())?),
            _ => self.agent.run(request.body(())?),
        }
    }
}

impl Reply {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    /// Empty if there is none.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    /// Its body. It must have succeeded.
    #[track_caller]
    pub fn ok(&self) -> String {
        assert!((200..300).contains(&self.status), "{}: {} {}", self.request, self.status, self.text());
        self.text()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// It must be an error in JSON, with this status and each of `words`.
    #[track_caller]
    pub fn fails(self, status: u16, words: &[&str]) -> Self {
        let (request, text) = (&self.request, self.text());
        assert_eq!(self.status, status, "{request}: {text}");
        assert!(
            serde_json::from_str(&text).is_ok_and(|body: Value| body["error"].is_string()),
            "{request}: {text}"
        );
        for word in words {
            assert!(text.contains(word), "{request}: `{word}` is not in: {text}");
        }
        self
    }
}
