//! The rustls configuration, made afresh from its files for each connection.
//!
//! A file may be met while it is being replaced. The authorities and the client's identity each
//! keep their last good state, so that neither a cut-off file nor a new certificate beside the old
//! key costs a connection. No session is resumed, since that would carry the old identity over.

mod verifier;

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, ClientConnection, ConfigBuilder, RootCertStore, WantsVerifier};

use self::verifier::Verifier;
use super::{ConnectSettings, Failure};

pub(super) struct Tls {
    server_name: Option<String>,
    ca_file: Option<PathBuf>,
    /// The certificate's file and the key's.
    identity_files: Option<(PathBuf, PathBuf)>,
    last_good: Mutex<Loaded>,
}

struct Loaded {
    verifier: Arc<Verifier>,
    identity: Option<Arc<CertifiedKey>>,
    /// What was wrong with the files when they were last read, so that it is logged once.
    problem: Option<String>,
}

impl Tls {
    pub(super) fn new(settings: &ConnectSettings) -> Result<Self, String> {
        let server_name = settings.tls_server_name.as_deref().map(str::trim);
        if server_name.is_some_and(|name| ServerName::try_from(name).is_err()) {
            return Err("tls_server_name must be a host name or an IP address, with no scheme, \
                        port or `*`"
                .into());
        }
        let identity_files = match (&settings.tls_cert_file, &settings.tls_key_file) {
            (None, None) => None,
            (Some(certificate), Some(key)) => Some((certificate.clone(), key.clone())),
            _ => return Err("tls_cert_file and tls_key_file go together".into()),
        };
        let ca_file = settings.tls_ca_file.clone();
        let verifier = ca_file.as_deref().map_or_else(system_authorities, authorities)?;
        let identity = identity_files.as_ref().map(identity).transpose()?;
        let last_good = Mutex::new(Loaded { verifier, identity, problem: None });
        Ok(Self { server_name: server_name.map(Into::into), ca_file, identity_files, last_good })
    }

    pub(super) fn server_name(&self) -> Option<String> {
        self.server_name.clone()
    }

    pub(super) async fn client_config(self: &Arc<Self>) -> Result<ClientConfig, Failure> {
        if self.ca_file.is_some() || self.identity_files.is_some() {
            let this = self.clone();
            let _ = tokio::task::spawn_blocking(move || this.reload()).await;
        }
        let Loaded { verifier, identity, .. } = &*self.last_good.lock();
        let builder = builder().map_err(|error| Failure::Tls(error.to_string()))?;
        let builder = builder.dangerous().with_custom_certificate_verifier(verifier.clone());
        Ok(match identity.clone() {
            Some(it) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(it))),
            None => builder.with_no_client_auth(),
        })
    }

    fn reload(&self) {
        let verifier = self.ca_file.as_deref().map(authorities).transpose();
        let identity = self.identity_files.as_ref().map(identity).transpose();
        let problem = verifier.as_ref().err().or(identity.as_ref().err()).cloned();
        let mut loaded = self.last_good.lock();
        if let Ok(Some(verifier)) = verifier {
            loaded.verifier = verifier;
        }
        if let Ok(identity) = identity {
            loaded.identity = identity;
        }
        let before = std::mem::replace(&mut loaded.problem, problem.clone());
        drop(loaded);
        if let Some(problem) = problem.filter(|it| Some(it) != before.as_ref()) {
            tracing::warn!("{problem}; the last good one stays in use");
        }
    }
}

/// The first message of a handshake with this host.
pub(super) fn greeting(host: &str) -> Option<Vec<u8>> {
    let config = builder().ok()?.with_root_certificates(RootCertStore::empty());
    let name = host.to_owned().try_into().ok()?;
    let mut connection = ClientConnection::new(config.with_no_client_auth().into(), name).ok()?;
    let mut greeting = Vec::new();
    connection.write_tls(&mut greeting).ok()?;
    Some(greeting)
}

fn builder() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>, rustls::Error> {
    ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()
}

/// rustls panics when left to choose in a program that links two providers.
fn provider() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, which seawall accepts")]
    Arc::new(rustls::crypto::ring::default_provider())
}

fn system_authorities() -> Result<Arc<Verifier>, String> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Verifier::new(roots, Vec::new(), provider())
        .map_err(|_| "the system has no root certificates: set tls_ca_file".into())
}

fn authorities(file: &Path) -> Result<Arc<Verifier>, String> {
    let (mut roots, listed) = (RootCertStore::empty(), certificates("tls_ca_file", file)?);
    for certificate in &listed {
        roots.add(certificate.clone()).map_err(|error| bad_file("tls_ca_file", file, error))?;
    }
    Verifier::new(roots, listed, provider()).map_err(|error| bad_file("tls_ca_file", file, error))
}

fn identity((cert_file, key_file): &(PathBuf, PathBuf)) -> Result<Arc<CertifiedKey>, String> {
    let chain = certificates("tls_cert_file", cert_file)?;
    // The parser's own error may quote a line of the key.
    let key = PrivateKeyDer::from_pem_slice(read("tls_key_file", key_file)?.as_bytes());
    let key = key.map_err(|_| {
        bad_file("tls_key_file", key_file, "it holds no unencrypted PEM private key")
    })?;
    // This checks that the key is the certificate's.
    let identity = CertifiedKey::from_der(chain, key, &provider());
    identity.map(Arc::new).map_err(|error| format!("tls_cert_file with tls_key_file: {error}"))
}

fn certificates(setting: &str, file: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let pem = read(setting, file)?;
    // The parser skips a first line that is cut short, as it does any text between certificates.
    let last_line = pem.trim_end().lines().next_back().unwrap_or("");
    let is_cut = "-----BEGIN CERTIFICATE-----".starts_with(last_line);
    match CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() && !is_cut => Ok(certificates),
        _ => Err(bad_file(setting, file, "it holds no valid PEM certificate, or is cut short")),
    }
}

/// Without the byte order mark of an editor, or the indentation of a YAML file.
fn read(setting: &str, file: &Path) -> Result<String, String> {
    let bytes = std::fs::read(file).map_err(|error| bad_file(setting, file, error))?;
    if bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff") {
        return Err(bad_file(setting, file, "it is in UTF-16: save it as UTF-8"));
    }
    let text = String::from_utf8_lossy(&bytes);
    let lines = text.lines().map(|line| line.trim_start_matches('\u{feff}').trim());
    Ok(lines.flat_map(|line| [line, "\n"]).collect())
}

fn bad_file(setting: &str, file: &Path, why: impl Display) -> String {
    let path = file.display().to_string();
    // The key itself, given in place of its path, must not reach the error. In base64, with or
    // without its first line, it is one long word with no dot.
    match path.contains("-----BEGIN") || path.len() > 150 && !path.contains('.') {
        true => format!("{setting} must be the path of a file, not its content"),
        false => format!("{setting} {path}: {why}"),
    }
}
