//! Certificates run out, and are renewed before anyone notices.

use std::{
    net::TcpStream,
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use heddle_protocol::{
    PROTOCOL,
    credentials::Credentials,
    transport::{Bearer, Peer, install_crypto},
    wire::{JoinRequest, NodeInfo, RenewRequest, nodes_client::NodesClient},
};
use integration_tests::{Cluster, Outcome, host_has, libfaketime, until};
use nix::sys::signal::Signal;
use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore,
    client::{WebPkiServerVerifier, danger::ServerCertVerifier},
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use tonic::Code;

use super::{host_of, until_logged};
use crate::recovery::clocks::{fake_clock, set_clock};

const DAY: u64 = 24 * 3600;
const SHORT_LIVED: [&str; 2] = ["--certificate-life", "9s"];

fn verifier(cluster: &Cluster) -> Arc<WebPkiServerVerifier> {
    let (authority, mut roots) =
        (Credentials::load(&cluster.admin()).unwrap().authority, RootCertStore::empty());
    roots.add(CertificateDer::from_pem_slice(authority.as_bytes()).unwrap()).unwrap();
    WebPkiServerVerifier::builder_with_provider(roots.into(), install_crypto().clone()).build().unwrap()
}

fn name_of(peer: Peer<'_>) -> ServerName<'static> {
    peer.certificate_name().try_into().unwrap()
}

/// What a daemon shows now, which must be good.
fn certificate_of(cluster: &Cluster, peer: Peer<'_>) -> CertificateDer<'static> {
    let address = match peer {
        Peer::Manager => Credentials::load(&cluster.admin()).unwrap().address,
        Peer::Node(name) => cluster.node(name)["address"].as_str().unwrap().to_owned(),
    };
    let config =
        ClientConfig::builder_with_provider(install_crypto().clone()).with_safe_default_protocol_versions();
    let config = config.unwrap().with_webpki_verifier(verifier(cluster)).with_no_client_auth();
    let mut connection = ClientConnection::new(config.into(), name_of(peer)).unwrap();
    connection.complete_io(&mut TcpStream::connect(address).unwrap()).unwrap();
    connection.peer_certificates().unwrap()[0].clone()
}

fn is_good(cluster: &Cluster, certificate: &CertificateDer<'_>, peer: Peer<'_>, days_ahead: u64) -> bool {
    let then =
        UnixTime::since_unix_epoch(UNIX_EPOCH.elapsed().unwrap() + Duration::from_secs(days_ahead * DAY));
    verifier(cluster).verify_server_cert(certificate, &[], &name_of(peer), &[], then).is_ok()
}

#[test]
fn each_daemon_gets_a_new_key_in_time_and_no_connection_is_dropped() {
    let mut cluster = Cluster::with_flags(1, &SHORT_LIVED, &[]);
    let peers = [Peer::Manager, Peer::Node("n1")];
    let first = peers.map(|peer| certificate_of(&cluster, peer));
    let session = cluster.background(["run", "-i", "--", "sh", "-c", crate::AWAIT_GO]);
    for (peer, first) in peers.into_iter().zip(&first) {
        until("the first certificate to run out", || {
            certificate_of(&cluster, peer);
            !is_good(&cluster, first, peer, 0)
        });
        let key = |certificate| ParsedCertificate::try_from(certificate).unwrap().subject_public_key_info();
        assert_ne!(key(&certificate_of(&cluster, peer)), key(first));
    }
    assert_eq!(host_of(&cluster, "n1"), "127.0.0.1");
    cluster.write("go", "");
    session.finish().ok();
    assert_eq!(cluster.daemon("n1").stderr().matches("connected to the resource manager").count(), 1);

    // An outage that outlasts the node's certificate.
    let last = certificate_of(&cluster, peers[1]);
    cluster.stop_daemon("rm", Signal::SIGTERM).ok();
    until("it to run out", || !is_good(&cluster, &last, peers[1], 0));
    until_logged(&cluster, "n1", "cannot renew the node's certificate", 1);
    let renewals = cluster.daemon("n1").stderr().matches("renewed").count();
    cluster.start_daemon("rm");
    until_logged(&cluster, "n1", "renewed", renewals + 1);
    assert_eq!(host_of(&cluster, "n1"), "127.0.0.1");
}

#[tokio::test]
async fn every_certificate_lasts_thirty_days() {
    let cluster = Cluster::with_flags(1, &["--node-timeout", "2s"], &[]);
    for peer in [Peer::Manager, Peer::Node("n1")] {
        let certificate = certificate_of(&cluster, peer);
        assert_eq!([29, 31].map(|days| is_good(&cluster, &certificate, peer, days)), [true, false]);
    }

    let file = Credentials::load(&cluster.path("rm/join.toml")).unwrap();
    let manager = file.search().unwrap().start().unwrap();
    let public_key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).unwrap().public_key_raw().to_vec();
    let join = async |identity: &[u8]| {
        let (name, address, identity) = ("old".into(), "127.0.0.1:1".into(), identity.into());
        let node = Some(NodeInfo { name, address, identity, protocol: PROTOCOL, ..NodeInfo::default() });
        let request = JoinRequest { node, public_key: public_key.clone() };
        NodesClient::new(manager.clone()).join(request).await.unwrap().into_inner()
    };
    let joined = join(b"first").await;
    let certificate = CertificateDer::from_pem_slice(joined.certificate.as_bytes()).unwrap();
    assert_eq!([29, 31].map(|days| is_good(&cluster, &certificate, Peer::Node("old"), days)), [true, false]);

    // Once its name has passed to another machine, it is certified no more.
    let mut first = NodesClient::new(manager.with_token(Bearer::new(&joined.token).unwrap()));
    let request = RenewRequest { public_key: public_key.clone() };
    first.renew(request.clone()).await.unwrap();
    cluster.until_node_is("old", "lost");
    join(b"second").await;
    assert_eq!(first.renew(request).await.unwrap_err().code(), Code::AlreadyExists);
}

#[test]
fn a_wrong_clock_is_named_and_waited_out_and_a_jump_of_all_clocks_is_met_with_new_certificates() {
    if !host_has("libfaketime", libfaketime().is_some()) {
        return;
    }
    let mut cluster = Cluster::start(0);
    let offset = cluster.path("offset");
    let heddle = |cluster: &Cluster, arguments: &[&str]| {
        let mut command = cluster.command("heddle");
        fake_clock(&offset, command.args(arguments));
        Outcome::of(&mut command)
    };
    for (days, words) in [(-400, "is not valid for another"), (40, "ran out")] {
        set_clock(&cluster, days * DAY as i64);
        let refused = heddle(&cluster, &["list"]).fails(1, &[words, "clock"]);
        assert!(!refused.stderr.contains("another cluster"), "{}", refused.stderr);
    }
    cluster.define_node("n1", &[]);
    fake_clock(&offset, cluster.daemon_command("n1"));
    cluster.spawn_daemon("n1");
    until_logged(&cluster, "n1", "this machine's clock", 1);
    set_clock(&cluster, 0);
    assert_eq!(host_of(&cluster, "n1"), "127.0.0.1");

    fake_clock(&offset, cluster.daemon_command("rm"));
    cluster.restart_daemon("rm", Signal::SIGTERM);
    cluster.submit("idle", "command = 'exec sleep 999'");
    cluster.pids("idle");
    set_clock(&cluster, 40 * DAY as i64);
    until_logged(&cluster, "n1", "renewed the node's certificate", 1);
    // The client meets the resource manager's certificate, and that meets the node's.
    assert_eq!(heddle(&cluster, &["exec", "idle", "--", "echo", "hello"]).ok(), "hello");
}
