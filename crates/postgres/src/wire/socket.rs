//! Opening a socket to one host, with or without TLS.

use std::sync::Arc;

use bytes::BytesMut;
use postgres_protocol::message::frontend;
use ring::digest::{self, Algorithm};
use rustls::pki_types::ServerName;
use seawall_follow::Error;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::failure;
use super::settings::{Host, Settings, SslMode};

/// The signatures of certificates, by the DER of their ids, with the hash that channel binding takes of a
/// certificate which has each: RSA and then ECDSA, with SHA-256, SHA-384 and SHA-512.
const SIGNATURES: [(&[u8], &Algorithm); 6] = [
    (b"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x01\x0b", &digest::SHA256),
    (b"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x01\x0c", &digest::SHA384),
    (b"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x01\x0d", &digest::SHA512),
    (b"\x06\x08\x2a\x86\x48\xce\x3d\x04\x03\x02", &digest::SHA256),
    (b"\x06\x08\x2a\x86\x48\xce\x3d\x04\x03\x03", &digest::SHA384),
    (b"\x06\x08\x2a\x86\x48\xce\x3d\x04\x03\x04", &digest::SHA512),
];

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Sync + Unpin> Stream for S {}

pub(super) type Socket = Box<dyn Stream>;

pub(super) async fn plain(host: &Host) -> Result<Socket, Error> {
    let failed = |error| failure(format!("cannot connect to {}:{}: {error}", host.name, host.port));
    #[cfg(unix)]
    if host.is_directory() {
        let path = format!("{}/.s.PGSQL.{}", host.name, host.port);
        return Ok(Box::new(tokio::net::UnixStream::connect(path).await.map_err(failed)?));
    }
    let socket = match host.address {
        Some(address) => TcpStream::connect((address, host.port)).await,
        None => TcpStream::connect((&*host.name, host.port)).await,
    };
    Ok(Box::new(socket.and_then(|it| it.set_nodelay(true).map(|()| it)).map_err(failed)?))
}

/// Also returns the hash of the server's certificate for channel binding, if its kind is known. `None` if the
/// server has no TLS.
pub(super) async fn encrypt(
    mut socket: Socket,
    host: &Host,
    settings: &Settings,
) -> Result<Option<(Socket, Option<Vec<u8>>)>, Error> {
    let mut request = BytesMut::new();
    frontend::ssl_request(&mut request);
    socket.write_all(&request).await.map_err(failure)?;
    if socket.read_u8().await.map_err(failure)? != b'S' {
        return Ok(None);
    }
    let name = ServerName::try_from(host.name.clone()).map_err(failure)?;
    let socket = connector(settings)?.connect(name, socket).await;
    let socket = socket.map_err(|error| failure(format!("TLS: {error}")))?;
    let certificate = socket.get_ref().1.peer_certificates().and_then(<[_]>::first);
    let hash = certificate.and_then(|certificate| {
        let has = |id: &[u8]| certificate.windows(id.len()).any(|bytes| bytes == id);
        let (_, algorithm) = SIGNATURES.iter().find(|(id, _)| has(id))?;
        Some(digest::digest(algorithm, certificate).as_ref().to_vec())
    });
    Ok(Some((Box::new(socket), hash)))
}

/// The files are read for each connection, so a renewed one needs no restart.
fn connector(settings: &Settings) -> Result<TlsConnector, Error> {
    let from_file = |file| seawall_tls::authorities(("sslrootcert", file)).map_err(Error::config);
    let verifier = match (settings.ssl_mode, &settings.root_file) {
        (SslMode::VerifyFull, Some(file)) => from_file(file)?,
        (SslMode::VerifyFull, None) => seawall_tls::system_authorities().ok_or_else(|| {
            Error::config("the system has no root certificates: set `sslrootcert`")
        })?,
        (_, Some(file)) => from_file(file)?.for_any_name(),
        (_, None) => seawall_tls::no_authorities(),
    };
    let identity = settings.identity.as_ref();
    let identity =
        identity.map(|(chain, key)| seawall_tls::identity(("sslcert", chain), ("sslkey", key)));
    let config = seawall_tls::client_config(
        Arc::new(verifier),
        identity.transpose().map_err(Error::config)?,
    );
    Ok(Arc::new(config.map_err(failure)?).into())
}
