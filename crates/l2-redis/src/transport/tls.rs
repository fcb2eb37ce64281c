//! The rustls configuration.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

use super::{ConnectError, ConnectSettings};

pub(super) fn client_config(settings: &ConnectSettings) -> Result<ClientConfig, ConnectError> {
    // rustls panics when left to choose in a program that links two providers.
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, which seawall accepts")]
    let provider = rustls::crypto::ring::default_provider();
    let builder = ClientConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()
        .map_err(|error| ConnectError::Invalid(format!("TLS: {error}")))?
        .with_root_certificates(roots(settings.tls_ca_file.as_deref())?);

    match (&settings.tls_cert_file, &settings.tls_key_file) {
        (None, None) => Ok(builder.with_no_client_auth()),
        (Some(cert_file), Some(key_file)) => {
            let chain = certificates("tls_cert_file", cert_file)?;
            let pem = std::fs::read(key_file).map_err(|e| bad_file("tls_key_file", key_file, e))?;
            // The parser's own error may quote a line of the key.
            let key = PrivateKeyDer::from_pem_slice(&pem).map_err(|_| {
                bad_file("tls_key_file", key_file, "it holds no unencrypted PEM private key")
            })?;
            builder.with_client_auth_cert(chain, key).map_err(|error| {
                ConnectError::Invalid(format!("tls_cert_file with tls_key_file: {error}"))
            })
        }
        _ => Err(ConnectError::Invalid("tls_cert_file and tls_key_file go together".into())),
    }
}

fn roots(ca_file: Option<&Path>) -> Result<RootCertStore, ConnectError> {
    let mut roots = RootCertStore::empty();
    if let Some(file) = ca_file {
        for certificate in certificates("tls_ca_file", file)? {
            roots.add(certificate).map_err(|error| bad_file("tls_ca_file", file, error))?;
        }
    } else {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    if roots.is_empty() {
        let why = "the system has no root certificates: set tls_ca_file";
        return Err(ConnectError::Invalid(why.into()));
    }
    Ok(roots)
}

fn certificates(setting: &str, file: &Path) -> Result<Vec<CertificateDer<'static>>, ConnectError> {
    let pem = std::fs::read(file).map_err(|error| bad_file(setting, file, error))?;
    match CertificateDer::pem_slice_iter(&pem).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        _ => Err(bad_file(setting, file, "it holds no valid PEM certificate")),
    }
}

fn bad_file(setting: &str, file: &Path, why: impl Display) -> ConnectError {
    ConnectError::Invalid(format!("{setting} {}: {why}", file.display()))
}
