//! Getting in to etcd: addresses, certificates and passwords.

use std::fs;

use integration_tests::{Cluster, Etcd, programs, scratch, until, with_etcd};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::{assert_unharmed, run_manager, start_writer};

#[test]
fn options_that_cannot_work_are_refused() {
    let cluster = Cluster::start(0);
    cluster.write("text", "no certificate");
    for (flags, code, words) in [
        ("--etcd localhost:2379", 2, "like https://HOST:2379"),
        ("--etcd http://localhost", 2, "like https://HOST:2379"),
        ("--etcd http://ada:secret@localhost:1", 2, "--etcd-password-file"),
        ("--etcd https://localhost:1", 1, "--etcd-ca"),
        ("--etcd http://localhost:1 --etcd-ca text", 1, "start it with https://"),
        ("--etcd https://localhost:1 --etcd-ca absent", 1, "cannot read absent"),
        ("--etcd https://localhost:1 --etcd-ca text --etcd-cert text", 1, "go together"),
        ("--etcd https://localhost:1 --etcd-ca text --etcd-cert text --etcd-key text", 1, "PEM"),
        ("--etcd http://localhost:1 --etcd-user ada", 1, "go together"),
        ("--etcd http://localhost:1 --node-timeout 5s", 1, "at least 6s"),
    ] {
        run_manager(&cluster, "other", &Vec::from_iter(flags.split(' '))).fails(code, &[words]);
    }
}

#[test]
fn certificates_work_both_ways() {
    if !with_etcd() {
        return;
    }
    let folder = scratch();
    let path = |name| folder.path().join(name).display().to_string();
    let [authority, certificate, key] = ["ca.pem", "cert.pem", "key.pem"].map(path);
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "etcd's authority");
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let (issuer, pair) = (
        CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap(),
        KeyPair::generate().unwrap(),
    );
    let host = integration_tests::own_host();
    let signed = CertificateParams::new([host.clone()]).unwrap().signed_by(&pair, &issuer).unwrap();
    for (file, pem) in
        [(&authority, issuer.pem()), (&certificate, signed.pem()), (&key, pair.serialize_pem())]
    {
        fs::write(file, pem).unwrap();
    }
    let flags = [
        "--cert-file",
        &certificate,
        "--key-file",
        &key,
        "--trusted-ca-file",
        &authority,
        "--client-cert-auth",
    ];
    let etcd = Etcd::start_on(&host, 1, &flags);
    let urls = etcd.urls();
    let flags = ["--etcd-ca", &authority, "--etcd-cert", &certificate, "--etcd-key", &key];
    let mut cluster = Cluster::on_etcd(programs("debug"), etcd, 1, &flags);
    cluster.add_node("n1", &[]);
    cluster.heddle(["run", "--", "true"]).ok();

    // One whom etcd cannot trust, and one who cannot trust etcd.
    let stranger =
        CertifiedIssuer::self_signed(CertificateParams::default(), KeyPair::generate().unwrap()).unwrap();
    cluster.write("stranger.pem", stranger.pem());
    for (authority, words) in
        [(&*authority, "cannot reach etcd"), ("stranger.pem", "invalid peer certificate")]
    {
        let flags =
            ["--data-dir", "other", "--listen", "127.0.0.1:0", "--etcd", &urls, "--etcd-ca", authority];
        let manager = integration_tests::Run::start(cluster.command("heddle-rm").args(flags));
        until("it to say why it waits", || manager.stderr().contains(words));
    }
}

#[test]
fn a_password_is_used_from_when_etcd_asks_for_one_and_again_when_its_token_ends() {
    if !with_etcd() {
        return;
    }
    let (etcd, folder) = (Etcd::start(1, &["--bcrypt-cost", "4"]), scratch());
    let (urls, password) = (etcd.urls(), folder.path().join("password").display().to_string());
    fs::write(&password, "\u{FEFF}open sesame\r\n").unwrap();
    let flags = ["--etcd-user", "heddle", "--etcd-password-file", &password];
    let mut cluster = Cluster::on_etcd(programs("debug"), etcd, 2, &flags);
    cluster.add_node("n1", &[]);
    let writer = start_writer(&cluster);
    for step in [
        "user,add,root:root",
        "user,grant-role,root,root",
        "user,add,heddle:open sesame",
        "role,add,heddle",
        "role,grant-permission,heddle,--prefix,readwrite,/heddle/",
        "user,grant-role,heddle,heddle",
        "auth,enable",
    ] {
        cluster.etcd().control(&Vec::from_iter(step.split(','))).ok();
    }
    assert_unharmed(&cluster, &writer);
    cluster.etcd().kill_member(0);
    cluster.etcd().start_member(0);
    assert_unharmed(&cluster, &writer);

    cluster.write("wrong", "open barley");
    let as_user = |more: &[&str]| run_manager(&cluster, "other", &[&["--etcd", &urls], more].concat());
    as_user(&[]).fails(1, &["refuses", "--etcd-user"]);
    as_user(&["--etcd-user", "heddle", "--etcd-password-file", "wrong"])
        .fails(1, &["invalid user ID or password"]);
    as_user(&[&flags[..], &["--etcd-prefix", "/other"]].concat()).fails(1, &["permission denied"]);
}
