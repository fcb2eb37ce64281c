//! Tells a port that disagrees with the URL about TLS from one that is down.
//!
//! Either way round, the server hangs up or stays silent. So it is greeted once more, in the other
//! manner, and the first byte of its answer decides. No password is sent.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::transport::{Failure, tls};

/// The types of the TLS records that can answer a greeting.
const ALERT: u8 = 0x15;
const HANDSHAKE: u8 = 0x16;

/// The caller bounds the wait.
pub(super) async fn find(host: &str, port: u16, url_has_tls: bool) -> Option<Failure> {
    let greeting =
        if url_has_tls { b"*1\r\n$4\r\nPING\r\n".to_vec() } else { tls::greeting(host)? };
    let mut stream = TcpStream::connect((host, port)).await.ok()?;
    stream.write_all(&greeting).await.ok()?;
    let why = match (url_has_tls, stream.read_u8().await.ok()?) {
        (true, b'+' | b'-') => "this port speaks plain text: use a `redis` scheme, or the TLS port",
        (false, ALERT | HANDSHAKE) => "this port requires it: use a `rediss` scheme",
        _ => return None,
    };
    Some(Failure::Tls(why.into()))
}
