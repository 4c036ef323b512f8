//! Values as objects in S3. Keys come only from the environment: no metadata service is ever asked.

use std::{env, fmt, fs, time::Duration};

use anyhow::{Context, ensure};
use heddle_protocol::{
    s3::{ADDRESS_HINT, Site},
    transport::{install_crypto, root_cause},
    units::format_duration,
};
use prost::bytes::Bytes;
use reqwest::{Certificate, Client, Method, StatusCode, Url, redirect::Policy};
use rusty_s3::{Credentials, S3Action, UrlStyle};
use tokio::time::{sleep, timeout};

use super::{FileError, Location, listing::Page};

/// It allows for a clock that is somewhat off.
const SIGNATURE_LIFE: Duration = Duration::from_mins(15);
/// A request has this long, and a second more for each so many bytes that it is to carry.
const PATIENCE: Duration = Duration::from_secs(5);
const BYTES_PER_SECOND: usize = 128 * 1024;
const PAUSES_BEFORE_RETRIES: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(1)];
/// How much longer than the value that was expected an answer may be. A page of a listing is far less.
const ANSWER_LIMIT: usize = 4 << 20;

pub struct Bucket {
    client: Client,
    bucket: rusty_s3::Bucket,
    prefix: String,
    credentials: Credentials,
}

enum Setback {
    NoSuchKey,
    /// The store or the network may do better next time.
    Passing(String),
    Refused(String, &'static str),
}

impl Bucket {
    pub fn from_environment(name: &str, prefix: &str) -> anyhow::Result<Self> {
        Self::new(name, prefix, |variable| env::var(variable).ok())
    }

    pub fn new(name: &str, prefix: &str, variable: impl Fn(&str) -> Option<String>) -> anyhow::Result<Self> {
        let variable = |name: &str| variable(name).map(|it| it.trim().to_owned()).filter(|it| !it.is_empty());
        let (id, secret) = variable("AWS_ACCESS_KEY_ID").zip(variable("AWS_SECRET_ACCESS_KEY")).context(
            "there is no key for S3\n\
             hint: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; profiles and instance roles are not read",
        )?;
        let credentials = match variable("AWS_SESSION_TOKEN") {
            Some(token) => Credentials::new_with_token(id, secret, token),
            None => Credentials::new(id, secret),
        };
        let Site { endpoint, region, is_path_style } = Site::of(name, variable);
        let style = if is_path_style { UrlStyle::Path } else { UrlStyle::VirtualHost };
        let bucket = Url::parse(&endpoint)
            .ok()
            .and_then(|it| rusty_s3::Bucket::new(it, style, name.to_owned(), region).ok());
        let bucket = bucket.with_context(|| format!("the bucket has no valid address\n{ADDRESS_HINT}"))?;
        install_crypto();
        let client = Client::builder()
            .tls_certs_only(roots(variable("AWS_CA_BUNDLE"))?)
            .redirect(Policy::none())
            .user_agent(concat!("heddle/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(PATIENCE)
            .build()
            .context("cannot set up TLS for S3")?;
        Ok(Self { client, bucket, prefix: prefix.to_owned(), credentials })
    }

    pub async fn put(&self, key: &str, value: Vec<u8>) -> Result<(), FileError> {
        let url = self.bucket.put_object(Some(&self.credentials), &self.full(key)).sign(SIGNATURE_LIFE);
        self.call(Method::PUT, url, value.into(), 0).await.map(drop)
    }

    pub async fn get(&self, key: &str, limit: usize) -> Result<Option<Vec<u8>>, FileError> {
        let url = self.bucket.get_object(Some(&self.credentials), &self.full(key)).sign(SIGNATURE_LIFE);
        self.call(Method::GET, url, Bytes::new(), limit).await
    }

    pub async fn keys(&self, prefix: &str) -> Result<Vec<String>, FileError> {
        let (mut listing, mut keys) = (self.bucket.get_object(Some(&self.credentials), ""), Vec::new());
        listing.query_mut().insert("list-type", "2");
        listing.query_mut().insert("prefix", self.full(prefix));
        loop {
            let answer = self.call(Method::GET, listing.sign(SIGNATURE_LIFE), Bytes::new(), 0).await?;
            let page = Page::parse(&String::from_utf8_lossy(&answer.unwrap_or_default()))
                .ok_or_else(|| self.out_of_reach("its list of objects cannot be read".into()))?;
            keys.extend(page.keys.iter().filter_map(|key| key.strip_prefix(&self.prefix)).map(str::to_owned));
            match page.next {
                Some(token) => listing.query_mut().insert("continuation-token", token),
                None => return Ok(keys),
            }
        }
    }

    pub async fn delete(&self, key: &str) -> Result<(), FileError> {
        let url = self.bucket.delete_object(Some(&self.credentials), &self.full(key)).sign(SIGNATURE_LIFE);
        self.call(Method::DELETE, url, Bytes::new(), 0).await.map(drop)
    }

    fn full(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }

    /// Gives the answer's body, which should be of the `expected` length or short. None if there is no such key.
    async fn call(
        &self,
        method: Method,
        url: Url,
        body: Bytes,
        expected: usize,
    ) -> Result<Option<Vec<u8>>, FileError> {
        let time = PATIENCE + Duration::from_secs(((body.len() + expected) / BYTES_PER_SECOND) as u64);
        let silent = |_| Setback::Passing(format!("it has not answered in {}", format_duration(time)));
        let mut pauses = PAUSES_BEFORE_RETRIES.into_iter();
        loop {
            let attempt = timeout(time, self.attempt(method.clone(), url.clone(), body.clone(), expected));
            match (attempt.await.map_err(silent).flatten(), pauses.next()) {
                (Ok(answer), _) => return Ok(Some(answer)),
                (Err(Setback::NoSuchKey), _) => return Ok(None),
                (Err(Setback::Passing(_)), Some(pause)) => sleep(pause).await,
                (Err(Setback::Passing(cause)), None) => return Err(self.out_of_reach(cause)),
                (Err(Setback::Refused(cause, hint)), _) => {
                    return Err(FileError::Refused { place: self.to_string(), cause, hint });
                }
            }
        }
    }

    async fn attempt(
        &self,
        method: Method,
        url: Url,
        body: Bytes,
        expected: usize,
    ) -> Result<Vec<u8>, Setback> {
        let mut request = self.client.request(method.clone(), url);
        if method == Method::PUT {
            // An empty body would go without its length, which S3 insists on.
            request = request.header(reqwest::header::CONTENT_LENGTH, body.len()).body(body);
        }
        let (mut response, mut answer) = (request.send().await?, Vec::with_capacity(expected));
        while answer.len() < expected + ANSWER_LIMIT
            && let Some(chunk) = response.chunk().await?
        {
            answer.extend_from_slice(&chunk);
        }
        match response.status() {
            status if status.is_success() => Ok(answer),
            status => Err(Setback::of(&method, status, &String::from_utf8_lossy(&answer))),
        }
    }

    fn out_of_reach(&self, cause: String) -> FileError {
        FileError::OutOfReach { place: self.to_string(), cause }
    }
}

impl fmt::Display for Bucket {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        Location::Bucket { name: self.bucket.name().to_owned(), prefix: self.prefix.clone() }.fmt(formatter)
    }
}

impl Setback {
    /// Of the body it keeps only the code, since the rest may repeat the key and the signature.
    fn of(method: &Method, status: StatusCode, body: &str) -> Self {
        let code = body.split_once("<Code>").and_then(|(_, rest)| rest.split_once("</Code>"));
        let code =
            code.map(|(code, _)| code).filter(|it| it.len() < 64 && it.chars().all(char::is_alphanumeric));
        let cause = format!("it answered {status}{}", code.map(|it| format!(" ({it})")).unwrap_or_default());
        let hint = match (status.as_u16(), code.unwrap_or_default()) {
            (404, "NoSuchKey") if method != Method::PUT => return Self::NoSuchKey,
            (408 | 409 | 429 | 500.., _) | (_, "RequestTimeout") => return Self::Passing(cause),
            (_, "NoSuchBucket") => "create the bucket, or correct --shared",
            (401 | 403, _) | (_, "ExpiredToken" | "InvalidToken") => {
                "check its AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and clock, \
                 and that the key may list, get, put and delete objects there"
            }
            _ => "check its AWS_REGION and AWS_ENDPOINT_URL",
        };
        Self::Refused(cause, hint)
    }
}

impl From<reqwest::Error> for Setback {
    /// The URL is left out, since it is signed.
    fn from(error: reqwest::Error) -> Self {
        match root_cause(&error.without_url()) {
            cause if cause.contains("invalid peer certificate") => {
                Self::Refused(cause, "set its AWS_CA_BUNDLE to the file of the store's certificate authority")
            }
            cause => Self::Passing(cause),
        }
    }
}

/// Those of a file, or else the machine's.
fn roots(bundle: Option<String>) -> anyhow::Result<Vec<Certificate>> {
    let Some(path) = bundle else {
        let roots = rustls_native_certs::load_native_certs().certs;
        return Ok(roots.iter().filter_map(|root| Certificate::from_der(root).ok()).collect());
    };
    let text = fs::read(&path).with_context(|| format!("cannot read {path}, which AWS_CA_BUNDLE names"))?;
    let roots = Certificate::from_pem_bundle(&text).unwrap_or_default();
    ensure!(!roots.is_empty(), "{path}, which AWS_CA_BUNDLE names, has no certificate in PEM");
    Ok(roots)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(name: &str, variables: &[(&str, &str)]) -> anyhow::Result<String> {
        let all = [variables, &[("AWS_ACCESS_KEY_ID", "id"), ("AWS_SECRET_ACCESS_KEY", "secret")]].concat();
        let variable =
            |name: &str| all.iter().find(|(it, _)| *it == name).map(|(_, value)| value.to_string());
        Ok(Bucket::new(name, "", variable)?.bucket.base_url().to_string())
    }

    #[test]
    fn a_bucket_is_at_amazon_unless_an_endpoint_is_named() {
        assert_eq!(address("b", &[]).unwrap(), "https://b.s3.us-east-1.amazonaws.com/");
        let region = [("AWS_DEFAULT_REGION", "eu-west-1\n")];
        assert_eq!(address("b.c", &region).unwrap(), "https://s3.eu-west-1.amazonaws.com/b.c/");
        let endpoints = [("AWS_ENDPOINT_URL", "http://any"), ("AWS_ENDPOINT_URL_S3", "http://h:9")];
        assert_eq!(address("b", &endpoints).unwrap(), "http://h:9/b/");
        for bad in
            [("AWS_ENDPOINT_URL", "h:9"), ("AWS_SECRET_ACCESS_KEY", ""), ("AWS_CA_BUNDLE", "/dev/null")]
        {
            assert!(address("b", &[bad]).is_err(), "{bad:?}");
        }
    }

    #[test]
    fn only_the_stores_own_word_means_that_a_key_is_absent() {
        for (status, code, expected) in [
            (404, "NoSuchKey", "absent"),
            (404, "NoSuchBucket", "refused: it answered 404 Not Found (NoSuchBucket)"),
            (404, "a proxy's page", "refused: it answered 404 Not Found"),
            (503, "SlowDown", "passing: it answered 503 Service Unavailable (SlowDown)"),
            (400, "RequestTimeout", "passing: it answered 400 Bad Request (RequestTimeout)"),
        ] {
            let body =
                format!("<Error><Code>{code}</Code><SignatureProvided>secret</SignatureProvided></Error>");
            let found = match Setback::of(&Method::GET, StatusCode::from_u16(status).unwrap(), &body) {
                Setback::NoSuchKey => "absent".into(),
                Setback::Passing(cause) => format!("passing: {cause}"),
                Setback::Refused(cause, _) => format!("refused: {cause}"),
            };
            assert_eq!(found, expected);
        }
    }
}
