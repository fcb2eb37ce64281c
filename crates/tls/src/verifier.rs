//! rustls's checks of a server's certificate, and one exception to them.
//!
//! `openssl req -x509` marks a self-signed certificate as an authority and gives it no alternative
//! names, and rustls refuses a server for either. A certificate that is itself a trusted one,
//! byte for byte, is excused those two. It must still be in date, any names that it has must
//! include the server's, and the server must prove that it holds the key.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{VerifierBuilderError, WebPkiServerVerifier, verify_server_name};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

/// Decides whether a server is the one that was meant.
#[derive(Debug)]
pub struct Verifier {
    /// `None` if any certificate will do.
    standard: Option<Arc<WebPkiServerVerifier>>,
    listed: Vec<CertificateDer<'static>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub(crate) fn new(
        roots: RootCertStore,
        listed: Vec<CertificateDer<'static>>,
        provider: Arc<CryptoProvider>,
    ) -> Result<Self, VerifierBuilderError> {
        let standard =
            WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build()?;
        Ok(Self {
            standard: Some(standard),
            listed,
            checks_name: true,
            ..Self::of_anybody(provider)
        })
    }

    pub(crate) fn of_anybody(provider: Arc<CryptoProvider>) -> Self {
        let algorithms = provider.signature_verification_algorithms;
        Self { standard: None, listed: Vec::new(), checks_name: false, algorithms }
    }

    /// Accepts a certificate of its authorities whatever host that was made for.
    #[must_use]
    pub fn for_any_name(self) -> Self {
        Self { checks_name: false, ..self }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(standard) = &self.standard else { return Ok(ServerCertVerified::assertion()) };
        let mut verdict = standard.verify_server_cert(certificate, chain, name, ocsp, now);
        let is_listed = self.listed.contains(certificate);
        // The dates are checked before this, and the names after. Its type is not rustls's own.
        if let Err(Error::InvalidCertificate(CertificateError::Other(why))) = &verdict
            && is_listed
            && format!("{why:?}").contains("CaUsedAsEndEntity")
        {
            let named = verify_server_name(&ParsedCertificate::try_from(certificate)?, name);
            verdict = named.map(|()| ServerCertVerified::assertion());
        }
        match verdict {
            Err(Error::InvalidCertificate(CertificateError::NotValidForNameContext {
                presented,
                ..
            })) if !self.checks_name || is_listed && presented.is_empty() => {
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
