//! rustls's checks of a server's certificate, and one exception to them.
//!
//! `openssl req -x509` marks a self-signed certificate as an authority and gives it no alternative
//! names, and rustls refuses a server for either. A certificate that is itself in `tls_ca_file`,
//! byte for byte, is excused those two. It must still be in date, any names that it has must
//! include the server's, and the server must prove that it holds the key.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{VerifierBuilderError, WebPkiServerVerifier, verify_server_name};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

#[derive(Debug)]
pub(super) struct Verifier {
    standard: Arc<WebPkiServerVerifier>,
    listed: Vec<CertificateDer<'static>>,
}

impl Verifier {
    pub(super) fn new(
        roots: RootCertStore,
        listed: Vec<CertificateDer<'static>>,
        provider: Arc<CryptoProvider>,
    ) -> Result<Arc<Self>, VerifierBuilderError> {
        let standard =
            WebPkiServerVerifier::builder_with_provider(roots.into(), provider).build()?;
        Ok(Arc::new(Self { standard, listed }))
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
        let mut verdict = self.standard.verify_server_cert(certificate, chain, name, ocsp, now);
        if !self.listed.contains(certificate) {
            return verdict;
        }
        // The dates are checked before this, and the names after. Its type is not rustls's own.
        if let Err(Error::InvalidCertificate(CertificateError::Other(why))) = &verdict
            && format!("{why:?}").contains("CaUsedAsEndEntity")
        {
            let named = verify_server_name(&ParsedCertificate::try_from(certificate)?, name);
            verdict = named.map(|()| ServerCertVerified::assertion());
        }
        match verdict {
            Err(Error::InvalidCertificate(CertificateError::NotValidForNameContext {
                presented,
                ..
            })) if presented.is_empty() => Ok(ServerCertVerified::assertion()),
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.standard.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.standard.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.standard.supported_verify_schemes()
    }
}
