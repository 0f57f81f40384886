//! TLS towards clients.

use std::sync::Arc;

use ringway_backend::tls::{certificates, mismatched, private_key, provider};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;

/// The certificate that the proxy shows to its clients.
#[derive(Clone)]
pub struct Identity(pub(crate) TlsAcceptor);

impl Identity {
    pub fn from_pem(certificate: &[u8], key: &[u8]) -> Result<Self, String> {
        let config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("ring has them")
            .with_no_client_auth()
            .with_single_cert(certificates(certificate)?, private_key(key)?);
        Ok(Self(Arc::new(config.map_err(mismatched)?).into()))
    }
}
