//! The rustls configuration of seawall's connections to Redis and to PostgreSQL.
//!
//! It uses the ring provider and installs no default, so a program may link aws-lc-rs as well. This crate
//! is a part of `seawall` and has no stable interface of its own.

mod pem;
mod verifier;

use std::path::Path;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore};

pub use self::verifier::Verifier;

/// The path of a file, and the name of the setting that gave it, for errors.
pub type NamedFile<'a> = (&'a str, &'a Path);

/// A configuration that checks the server with `verifier`, and shows `identity` if it is asked to.
pub fn client_config(
    verifier: Arc<Verifier>,
    identity: Option<Arc<CertifiedKey>>,
) -> Result<ClientConfig, rustls::Error> {
    let builder =
        ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let builder = builder.dangerous().with_custom_certificate_verifier(verifier);
    Ok(match identity {
        Some(it) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(it))),
        None => builder.with_no_client_auth(),
    })
}

/// Trusts the system's authorities. `None` if it has none.
pub fn system_authorities() -> Option<Verifier> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Verifier::new(roots, Vec::new(), provider()).ok()
}

/// Trusts the authorities in a PEM file, or the server's own certificate if it is there.
pub fn authorities((setting, file): NamedFile<'_>) -> Result<Verifier, String> {
    let (mut roots, listed) = (RootCertStore::empty(), pem::certificates(setting, file)?);
    for certificate in &listed {
        roots.add(certificate.clone()).map_err(|error| pem::bad_file(setting, file, error))?;
    }
    Verifier::new(roots, listed, provider()).map_err(|error| pem::bad_file(setting, file, error))
}

/// Trusts any server, for a connection that is only to be encrypted.
pub fn no_authorities() -> Verifier {
    Verifier::of_anybody(provider())
}

/// A client's certificate chain with its key.
pub fn identity(chain: NamedFile<'_>, key: NamedFile<'_>) -> Result<Arc<CertifiedKey>, String> {
    let certificates = pem::certificates(chain.0, chain.1)?;
    // This checks that the key is the certificate's.
    let identity =
        CertifiedKey::from_der(certificates, pem::private_key(key.0, key.1)?, &provider());
    identity.map(Arc::new).map_err(|error| format!("{} with {}: {error}", chain.0, key.0))
}

/// rustls panics when left to choose in a program that links two providers.
pub fn provider() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, which seawall accepts")]
    Arc::new(rustls::crypto::ring::default_provider())
}
