//! A private certificate authority for TLS tests.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use tempfile::TempDir;

/// PEM files of a new authority, and of a server and a client certificate that it has signed.
///
/// The server's is valid for `localhost`, `127.0.0.1` and `::1`. A second `Certificates` is an
/// authority that the first does not trust. The files go when the last clone is dropped.
#[derive(Clone, Debug)]
pub struct Certificates {
    directory: Arc<TempDir>,
}

impl Certificates {
    /// Generates the keys and writes the files.
    pub fn generate() -> Self {
        Self::for_names(&["localhost", "127.0.0.1", "::1"])
    }

    /// As [`generate`](Self::generate), for a server with these names and no others.
    pub fn for_names(names: &[&str]) -> Self {
        Self::write(names).expect("the certificates are written")
    }

    /// One certificate that is its own authority, the server's and the client's, as `openssl req
    /// -x509` makes it. It expires when that year begins.
    pub fn self_signed(names: &[&str], expires: i32) -> Self {
        let certificates = Self::generate();
        let write = || -> anyhow::Result<()> {
            let (key, mut own) = (KeyPair::generate()?, CertificateParams::new(owned(names))?);
            own.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            own.not_after = rcgen::date_time_ymd(expires, 1, 1);
            let pem = own.self_signed(&key)?.pem();
            fs::write(certificates.ca(), &pem)?;
            for name in ["server", "client"] {
                fs::write(certificates.file(&format!("{name}.crt")), &pem)?;
                fs::write(certificates.file(&format!("{name}.key")), key.serialize_pem())?;
            }
            Ok(())
        };
        write().expect("the certificate is written");
        certificates
    }

    fn write(names: &[&str]) -> anyhow::Result<Self> {
        let directory = TempDir::with_prefix("seawall-tls-")?;
        let write = |name: &str, pem: String| fs::write(directory.path().join(name), pem);

        let key = KeyPair::generate()?;
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let name = format!("seawall test authority {:x}", fastrand::u64(..));
        authority.distinguished_name.push(DnType::CommonName, name);
        write("ca.crt", authority.self_signed(&key)?.pem())?;
        let issuer = Issuer::new(authority, key);

        for name in ["server", "client"] {
            let key = KeyPair::generate()?;
            let mut leaf = CertificateParams::new(owned(names))?;
            leaf.distinguished_name.push(DnType::CommonName, name);
            write(&format!("{name}.crt"), leaf.signed_by(&key, &issuer)?.pem())?;
            write(&format!("{name}.key"), key.serialize_pem())?;
        }
        Ok(Self { directory: Arc::new(directory) })
    }

    /// The authority's certificate, for a client to trust.
    pub fn ca(&self) -> PathBuf {
        self.file("ca.crt")
    }

    /// The client's certificate.
    pub fn client_certificate(&self) -> PathBuf {
        self.file("client.crt")
    }

    /// The client's private key, in PKCS #8.
    pub fn client_key(&self) -> PathBuf {
        self.file("client.key")
    }

    /// The server's certificate and its private key.
    pub fn server_files(&self) -> [PathBuf; 2] {
        [self.file("server.crt"), self.file("server.key")]
    }

    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }
}

fn owned(names: &[&str]) -> Vec<String> {
    names.iter().map(ToString::to_string).collect()
}
