//! An S3 store on loopback, which asks for a key, and serves both http and https.

use std::{
    fs,
    io::{self, BufRead, BufReader, Read, Write},
    iter,
    net::{TcpListener, TcpStream},
    process::Command,
    sync::{
        LazyLock,
        atomic::{AtomicU16, Ordering},
    },
    time::Duration,
};

use integration_tests::{Run, host_has, programs, scratch, until};
use rusty_s3::{Bucket, Credentials, S3Action, UrlStyle};
use tempfile::TempDir;

pub const SECRET: &str = "a-secret-of-the-tests";
const KEY: &str = "heddle";
const LIFE: Duration = Duration::from_secs(600);
const PORTS: [&str; 9] = [
    "s3.port",
    "s3.port.https",
    "s3.port.grpc",
    "master.port",
    "master.port.grpc",
    "volume.port",
    "volume.port.grpc",
    "filer.port",
    "filer.port.grpc",
];

/// It has one bucket, `files`.
pub struct Seaweed {
    command: Command,
    run: Option<Run>,
    ports: Vec<u16>,
    endpoint: String,
    certificate: String,
    _folder: TempDir,
}

impl Seaweed {
    /// None if the host lacks it.
    pub fn start() -> Option<Self> {
        let (program, folder) = (programs("seaweedfs").join("bin/weed"), scratch());
        host_has("SeaweedFS, which `cargo xtask test` gets", program.exists()).then_some(())?;
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let keys = serde_json::json!([{"accessKey": KEY, "secretKey": SECRET}]);
        let users =
            serde_json::json!({"identities": [{"name": KEY, "credentials": keys, "actions": ["Admin"]}]});
        let files = [
            ("s3.config", users.to_string()),
            ("s3.cert.file", identity.cert.pem()),
            ("s3.key.file", identity.signing_key.serialize_pem()),
        ];
        let mut command = Command::new(program);
        command.current_dir(&folder).env_clear().env("HOME", folder.path());
        // Or it takes no write for 15 s, while it waits to add more volumes.
        command.env("WEED_MASTER_VOLUME_GROWTH_COPY_1", "1");
        command.args(["server", "-dir=.", "-ip=127.0.0.1", "-master.telemetry=false", "-master.peers=none"]);
        command.args(["-master.volumeSizeLimitMB=256", "-volume.max=32", "-volume.minFreeSpace=1MiB"]);
        command.args([
            "-s3",
            "-s3.port.iceberg=0",
            "-s3.localSocket=s3.sock",
            "-filer.localSocket=filer.sock",
        ]);
        for (flag, content) in files {
            fs::write(folder.path().join(flag), content).unwrap();
            command.arg(format!("-{flag}={flag}"));
        }
        let ports = free_ports();
        command.args(PORTS.iter().zip(&ports).map(|(flag, port)| format!("-{flag}={port}")));
        let (endpoint, certificate) = (
            format!("https://127.0.0.1:{}", ports[1]),
            folder.path().join("s3.cert.file").display().to_string(),
        );
        let mut seaweed = Self { command, run: None, ports, endpoint, certificate, _folder: folder };
        seaweed.resume();
        Some(seaweed)
    }

    /// What a resource manager needs to keep its files here, with any of `others` instead.
    pub fn variables<'a>(&'a self, others: &[(&'a str, &'a str)]) -> Vec<(&'a str, &'a str)> {
        let usual = [
            ("HEDDLE_SHARED", "s3://files/a team/heddle"),
            ("AWS_ACCESS_KEY_ID", KEY),
            ("AWS_SECRET_ACCESS_KEY", SECRET),
            ("AWS_ENDPOINT_URL", &self.endpoint),
            ("AWS_CA_BUNDLE", &self.certificate),
        ];
        [&usual, others].concat()
    }

    pub fn kill(&mut self) {
        self.run = None;
    }

    /// Starts it, and waits until it can store something.
    pub fn resume(&mut self) {
        let mut run = Run::start(&mut self.command);
        until("SeaweedFS to start", || {
            assert!(!run.has_ended(), "SeaweedFS exited: {}", run.stderr());
            self.call("PUT", self.bucket().create_bucket(&credentials()).sign(LIFE).as_str(), "");
            self.put("ready", "yes") && TcpStream::connect(("127.0.0.1", self.ports[1])).is_ok()
        });
        self.run = Some(run);
    }

    pub fn put(&self, key: &str, content: &str) -> bool {
        self.call("PUT", self.bucket().put_object(Some(&credentials()), key).sign(LIFE).as_str(), content)
            .is_some()
    }

    /// The first thousand that start so.
    pub fn keys(&self, start: &str) -> Vec<String> {
        let (bucket, credentials) = (self.bucket(), credentials());
        let mut listing = bucket.get_object(Some(&credentials), "");
        listing.query_mut().insert("prefix", start);
        let page = self.call("GET", listing.sign(LIFE).as_str(), "").unwrap();
        page.split("<Key>").skip(1).map(|rest| rest.split_once('<').unwrap().0.to_owned()).collect()
    }

    fn bucket(&self) -> Bucket {
        let endpoint = format!("http://127.0.0.1:{}", self.ports[0]).parse().unwrap();
        Bucket::new(endpoint, UrlStyle::Path, "files", "us-east-1").unwrap()
    }

    /// The body of the answer, if that is a success.
    fn call(&self, method: &str, url: &str, body: &str) -> Option<String> {
        let host = format!("127.0.0.1:{}", self.ports[0]);
        let (target, length) = (url.split_once(&host)?.1, body.len());
        let mut stream = TcpStream::connect(&host).ok()?;
        write!(
            stream,
            "{method} {target} HTTP/1.0\r\nHost: {host}\r\nContent-Length: {length}\r\n\r\n{body}"
        )
        .ok()?;
        // It may take minutes to close the connection.
        let mut answer = BufReader::new(stream);
        let head =
            Vec::from_iter((&mut answer).lines().map_while(Result::ok).take_while(|it| !it.is_empty()));
        head.first().filter(|status| status.contains(" 200 "))?;
        let length = head.iter().find_map(|header| header.strip_prefix("Content-Length: "))?;
        io::read_to_string(answer.take(length.parse().ok()?)).ok()
    }
}

impl Drop for Seaweed {
    fn drop(&mut self) {
        self.kill();
        // No flag says where these go.
        for (flag, port) in PORTS.iter().zip(&self.ports) {
            if let Some(part) = flag.strip_suffix(".port.grpc") {
                let _ = fs::remove_file(format!("/tmp/seaweedfs-{part}-grpc-{port}.sock"));
            }
        }
    }
}

fn credentials() -> Credentials {
    Credentials::new(KEY, SECRET)
}

/// It listens on 127.0.0.1 whatever it is told. These are below the ports that the kernel and nodes hand out,
/// so they stay free while it is down.
fn free_ports() -> Vec<u16> {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| fastrand::u16(10_000..19_000).into());
    let is_free = |port: &u16| TcpListener::bind(("127.0.0.1", *port)).is_ok();
    iter::repeat_with(|| NEXT.fetch_add(1, Ordering::Relaxed)).filter(is_free).take(PORTS.len()).collect()
}
