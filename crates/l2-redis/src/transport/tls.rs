//! The rustls configuration, made afresh from its files for each connection.
//!
//! A file may be met while it is being replaced. The authorities and the client's identity each
//! keep their last good state, so that neither a cut-off file nor a new certificate beside the old
//! key costs a connection. No session is resumed, since that would carry the old identity over.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use rustls::sign::CertifiedKey;
use rustls::{ClientConfig, ClientConnection};
use seawall_tls::Verifier;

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
        let config = seawall_tls::client_config(verifier.clone(), identity.clone());
        config.map_err(|error| Failure::Tls(error.to_string()))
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
    let config = seawall_tls::client_config(seawall_tls::no_authorities().into(), None).ok()?;
    let name = host.to_owned().try_into().ok()?;
    let mut connection = ClientConnection::new(config.into(), name).ok()?;
    let mut greeting = Vec::new();
    connection.write_tls(&mut greeting).ok()?;
    Some(greeting)
}

fn system_authorities() -> Result<Arc<Verifier>, String> {
    let verifier = seawall_tls::system_authorities().map(Arc::new);
    verifier.ok_or_else(|| "the system has no root certificates: set tls_ca_file".into())
}

fn authorities(file: &Path) -> Result<Arc<Verifier>, String> {
    seawall_tls::authorities(("tls_ca_file", file)).map(Arc::new)
}

fn identity((cert_file, key_file): &(PathBuf, PathBuf)) -> Result<Arc<CertifiedKey>, String> {
    seawall_tls::identity(("tls_cert_file", cert_file), ("tls_key_file", key_file))
}
