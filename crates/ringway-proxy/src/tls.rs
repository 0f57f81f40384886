//! TLS settings, towards clients and towards nodes.

use std::sync::Arc;

use ringway_backend::Tls;
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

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

pub(crate) fn connector(tls: &Tls) -> Result<TlsConnector, String> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match &tls.roots {
        Some(pem) => certificates(pem)?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .expect("ring has them")
        .with_root_certificates(roots);
    let config = match &tls.certificate_and_key {
        Some((certificate, key)) => builder
            .with_client_auth_cert(certificates(certificate)?, private_key(key)?)
            .map_err(mismatched)?,
        None => builder.with_no_client_auth(),
    };
    Ok(Arc::new(config).into())
}

#[expect(deprecated, reason = "the other provider needs more than a C compiler to build")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, String> {
    let chain = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().ok();
    let chain = chain.filter(|chain| !chain.is_empty());
    chain.ok_or_else(|| "a certificate file holds no certificate; give one in PEM".to_owned())
}

/// The library's error could quote the key.
fn private_key(pem: &[u8]) -> Result<PrivateKeyDer<'static>, String> {
    PrivateKeyDer::from_pem_slice(pem)
        .map_err(|_| "a key file holds no private key; give one in PEM, unencrypted".to_owned())
}

fn mismatched(error: tokio_rustls::rustls::Error) -> String {
    format!("a TLS certificate and its key cannot be used ({error}); check that they are a pair")
}
