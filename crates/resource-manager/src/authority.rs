//! The cluster's keys, and the certificates that they vouch for.

use heddle_protocol::{Time, token::Key, transport::Peer};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData, SignatureAlgorithm,
};
use tonic::transport::Identity;

use crate::records::ClusterRecord;

/// rcgen's own choice, P-384, is many times slower to verify, and every command verifies twice.
const ALGORITHM: &SignatureAlgorithm = &rcgen::PKCS_ECDSA_P256_SHA256;

pub struct Authority {
    /// Signs tokens.
    pub key: Key,
    /// In PEM.
    pub certificate: String,
    issuer: Issuer<'static, KeyPair>,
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

    pub fn new(cluster: &ClusterRecord) -> Result<Self, rcgen::Error> {
        let issuer = Issuer::new(authority_params(), KeyPair::from_pem(&cluster.authority_key)?);
        Ok(Self { key: Key::new(&cluster.secret), certificate: cluster.authority.clone(), issuer })
    }

    /// A fresh key and certificate for the resource manager. `host` is for tools such as grpcurl.
    pub fn manager_identity(&self, host: &str) -> Result<Identity, rcgen::Error> {
        let key = KeyPair::generate_for(ALGORITHM)?;
        let names = vec![Peer::Manager.certificate_name(), host.trim_matches(['[', ']']).to_owned()];
        Ok(Identity::from_pem(self.certify(names, &key)?, key.serialize_pem()))
    }

    /// A certificate that lets its holder pass as this node, and as nothing else.
    pub fn certify_node(&self, name: &str, public_key: &[u8]) -> Result<String, rcgen::Error> {
        self.certify(vec![Peer::Node(name).certificate_name()], &P256(public_key))
    }

    fn certify(&self, names: Vec<String>, key: &impl PublicKeyData) -> Result<String, rcgen::Error> {
        let mut params = CertificateParams::new(names)?;
        params.distinguished_name.push(DnType::CommonName, "Heddle daemon");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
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
