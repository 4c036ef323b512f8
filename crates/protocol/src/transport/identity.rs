//! What a daemon shows to those who dial it.

use std::{fmt, sync::Arc};

use rustls::{
    NamedGroup, ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use tokio_rustls::TlsAcceptor;

use super::install_crypto;

/// A certificate, with its private key.
#[derive(Clone, Debug)]
pub struct Certified(Arc<CertifiedKey>);

/// A certificate or a key that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("the certificate cannot be used: {0}")]
pub struct BadCertificate(String);

impl Certified {
    /// Fails unless the two belong together. The certificate may be followed by its issuers'.
    pub fn from_pem(certificate: &str, key: &str) -> Result<Self, BadCertificate> {
        let bad = |cause: &dyn fmt::Display| BadCertificate(cause.to_string());
        let chain: Result<_, _> = CertificateDer::pem_slice_iter(certificate.as_bytes()).collect();
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|it| bad(&it))?;
        let certified = CertifiedKey::from_der(chain.map_err(|it| bad(&it))?, key, install_crypto());
        Ok(Self(Arc::new(certified.map_err(|it| bad(&it))?)))
    }
}

/// It is asked for a certificate at each handshake, so one can be replaced with no connection dropped.
#[derive(Clone)]
pub struct Identity(Arc<dyn Fn() -> Certified + Send + Sync>);

impl Identity {
    /// One that shows whatever `current` gives.
    pub fn new(current: impl Fn() -> Certified + Send + Sync + 'static) -> Self {
        Self(Arc::new(current))
    }

    /// Shakes hands as this, offering `protocols` by their ALPN names.
    pub fn acceptor(self, protocols: &[&str]) -> TlsAcceptor {
        // A server that has P-384 insists on it, whatever the client led with, and that takes another round trip.
        let mut provider = CryptoProvider::clone(install_crypto());
        provider.kx_groups.retain(|group| group.name() != NamedGroup::secp384r1);
        let mut config = ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .expect("the provider has the usual cipher suites")
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(self));
        config.alpn_protocols.extend(protocols.iter().map(|&name| name.into()));
        Arc::new(config).into()
    }
}

impl ResolvesServerCert for Identity {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.0().0)
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Identity").finish_non_exhaustive()
    }
}
