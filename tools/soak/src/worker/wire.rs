//! The instance's end of its links.
//!
//! Sentinels and cluster nodes announce the servers' real addresses, by which a client would go
//! around its links. So it connects to ports here, and replies name those ports instead.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use redis_protocol::resp2::decode::decode_range;

use seawall_tests::ReservedAddress;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};

pub(super) struct Wire {
    /// Each server's address, and the one that stands for it here.
    aliases: Vec<(SocketAddr, ReservedAddress)>,
}

impl Wire {
    pub(super) async fn start(links: &[(SocketAddr, SocketAddr)]) -> io::Result<Arc<Self>> {
        let aliases = links.iter().map(|(server, _)| (*server, ReservedAddress::new())).collect();
        let wire = Arc::new(Self { aliases });
        for ((_, alias), (_, link)) in wire.aliases.iter().zip(links) {
            let listener = TcpListener::bind(alias.address()).await?;
            tokio::spawn(wire.clone().accept(listener, *link));
        }
        Ok(wire)
    }

    pub(super) fn url(&self, real: &str) -> String {
        let mut url = real.as_bytes().to_vec();
        self.translate(&mut url);
        String::from_utf8_lossy(&url).into_owned()
    }

    /// The number of the server that an address here stands for.
    pub(super) fn server_at(&self, address: &str) -> Option<usize> {
        let address = address.parse().ok()?;
        self.aliases.iter().position(|(_, alias)| alias.address() == address)
    }

    async fn accept(self: Arc<Self>, listener: TcpListener, link: SocketAddr) {
        while let Ok((client, _)) = listener.accept().await {
            // An error closes the connection, which is all that the client needs to know.
            tokio::spawn(self.clone().carry(client, link));
        }
    }

    async fn carry(self: Arc<Self>, mut client: TcpStream, link: SocketAddr) -> io::Result<()> {
        let mut server = TcpStream::connect(link).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let ((mut from_client, to_client), (from_server, mut to_server)) =
            (client.split(), server.split());
        tokio::select! {
            ended = tokio::io::copy(&mut from_client, &mut to_server) => ended.map(drop),
            ended = self.pass_replies(from_server, to_client) => ended,
        }
    }

    async fn pass_replies(&self, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>) -> io::Result<()> {
        let mut bytes = Vec::with_capacity(16 << 10);
        while from.read_buf(&mut bytes).await? > 0 {
            let mut whole = 0;
            while let Some((_, length)) = decode_range(&bytes[whole..])
                .map_err(|error| io::Error::other(error.to_string()))?
            {
                self.translate(&mut bytes[whole..whole + length]);
                whole += length;
            }
            to.write_all(&bytes[..whole]).await?;
            bytes.drain(..whole);
        }
        Ok(())
    }

    /// Every reserved port has five digits, so no length changes.
    fn translate(&self, text: &mut [u8]) {
        const HOST: &[u8] = b"127.0.0.1";
        // In a URL or a redirect, in `CLUSTER SLOTS`, and in a sentinel's answer.
        const BEFORE_PORT: [&[u8]; 3] = [b":", b"\r\n:", b"\r\n$5\r\n"];
        for start in 0..text.len() {
            if text[start] != HOST[0] || !text[start..].starts_with(HOST) {
                continue;
            }
            let rest = &mut text[start + HOST.len()..];
            let Some(before) = BEFORE_PORT.iter().find(|it| rest.starts_with(it)) else { continue };
            let rest = &mut rest[before.len()..];
            let named =
                |server: &SocketAddr| rest.starts_with(server.port().to_string().as_bytes());
            if let Some((_, alias)) = self.aliases.iter().find(|(server, _)| named(server)) {
                rest[..5].copy_from_slice(alias.port().to_string().as_bytes());
            }
        }
    }
}
