//! The cluster's keys, and the certificates that they vouch for.

use std::{sync::Arc, time::Duration};

use heddle_protocol::{
    Clock, Time,
    token::Key,
    transport::{Certified, Identity, Peer},
    wire::Validity,
};
use parking_lot::Mutex;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData, SignatureAlgorithm,
};

use crate::records::ClusterRecord;

/// rcgen's own choice, P-384, is many times slower to verify, and every command verifies twice.
const ALGORITHM: &SignatureAlgorithm = &rcgen::PKCS_ECDSA_P256_SHA256;
/// A certificate's key is new, so an early start costs nothing, and lets in a machine whose clock is behind.
const BACKDATING: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Clone)]
pub struct Authority {
    /// Signs tokens.
    pub key: Key,
    /// In PEM.
    pub certificate: String,
    issuer: Arc<Issuer<'static, KeyPair>>,
    life: Duration,
}

impl Authority {
    /// Makes the keys of a new cluster.
    pub fn found(now: Time) -> Result<ClusterRecord, rcgen::Error> {
        let secret = ring::rand::generate::<[u8; 32]>(&ring::rand::SystemRandom::new());
        let key = KeyPair::generate_for(ALGORITHM)?;
        Ok(ClusterRecord {
            secret: secret.map_err(|_| rcgen::Error::RingUnspecified)?.expose().into(),
            authority: authority_params().self_signed(&key)?.pem(),
            authority_key: key.serialize_pem(),
            created_at: now.0,
            ..ClusterRecord::default()
        })
    }

    /// Its certificates last for `life`.
    pub fn new(cluster: &ClusterRecord, life: Duration) -> Result<Self, rcgen::Error> {
        let issuer = Arc::new(Issuer::new(authority_params(), KeyPair::from_pem(&cluster.authority_key)?));
        let (key, certificate) = (Key::new(&cluster.secret), cluster.authority.clone());
        Ok(Self { key, certificate, issuer, life })
    }

    /// What the resource manager shows. `host` is for tools such as grpcurl.
    pub fn manager_identity(&self, host: &str) -> anyhow::Result<Identity> {
        self.identity(&[Peer::Manager.certificate_name(), host.to_owned()])
    }

    /// What a server that goes by these names or addresses shows.
    ///
    /// The first handshake that finds the certificate due makes another, with a new key. So no timer has to
    /// notice a suspend, or that the clock has been set.
    pub fn identity(&self, hosts: &[String]) -> anyhow::Result<Identity> {
        let names = Vec::from_iter(hosts.iter().map(|host| host.trim_matches(['[', ']']).to_owned()));
        let authority = self.clone();
        let issue = move || {
            let (key, validity) = (KeyPair::generate_for(ALGORITHM)?, authority.validity());
            let certificate = authority.certify(names.clone(), &key, validity)?;
            anyhow::Ok((Certified::from_pem(&certificate, &key.serialize_pem())?, validity))
        };
        let current = Mutex::new(issue()?);
        Ok(Identity::new(move || {
            let mut current = current.lock();
            if current.1.is_due(Clock::wall()) {
                match issue() {
                    Ok(renewed) => *current = renewed,
                    Err(cause) => tracing::error!(%cause, "cannot renew the certificate"),
                }
            }
            current.0.clone()
        }))
    }

    /// Of a certificate that is made now.
    pub fn validity(&self) -> Validity {
        Validity::starting(Clock::wall(), self.life)
    }

    /// A certificate that lets its holder pass as this node, and as nothing else.
    pub fn certify_node(
        &self,
        name: &str,
        public_key: &[u8],
        validity: Validity,
    ) -> Result<String, rcgen::Error> {
        self.certify(vec![Peer::Node(name).certificate_name()], &P256(public_key), validity)
    }

    fn certify(
        &self,
        names: Vec<String>,
        key: &impl PublicKeyData,
        validity: Validity,
    ) -> Result<String, rcgen::Error> {
        let mut params = CertificateParams::new(names)?;
        params.distinguished_name.push(DnType::CommonName, "Heddle daemon");
        // Strict verifiers, such as Python's, insist on it.
        params.use_authority_key_identifier_extension = true;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let origin = rcgen::date_time_ymd(1970, 1, 1);
        params.not_before = origin + Duration::from_micros(validity.issued_at).saturating_sub(BACKDATING);
        params.not_after = origin + Duration::from_micros(validity.expires_at);
        Ok(params.signed_by(key, &self.issuer)?.pem())
    }
}

/// Certificates name their issuer by this, so it must stay as existing clusters have it.
fn authority_params() -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "Heddle cluster");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

struct P256<'a>(&'a [u8]);

impl PublicKeyData for P256<'_> {
    fn der_bytes(&self) -> &[u8] {
        self.0
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        ALGORITHM
    }
}
