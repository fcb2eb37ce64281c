//! A real NATS server on a loopback port of its own.

use std::env;
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};

use tokio::net::TcpStream;

use crate::ReservedAddress;
use crate::wait::Wait;

/// The program that `NATS_SERVER` names. Its one user is `shop`, with the password `hunter/2`.
pub struct Nats {
    process: Child,
    address: ReservedAddress,
}

impl Nats {
    /// Starts it.
    pub async fn start() -> Self {
        let address = ReservedAddress::new();
        let server = Self { process: spawn(address.port()), address };
        server.wait_until_ready().await;
        server
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address.address()
    }

    /// The URL, with the login, for a server at that address.
    pub fn url_at(address: SocketAddr) -> String {
        format!("nats://shop:hunter%2F2@{address}")
    }

    /// Ends it as a crash would.
    pub fn kill(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).expect("the server ends");
    }

    /// Starts it again, after killing it if it is running.
    pub async fn restart(&mut self) {
        self.kill();
        self.process = spawn(self.address.port());
        self.wait_until_ready().await;
    }

    async fn wait_until_ready(&self) {
        let wait = Wait::until("NATS answers");
        while TcpStream::connect(self.address()).await.is_err() {
            wait.pause().await;
        }
    }
}

impl Drop for Nats {
    fn drop(&mut self) {
        self.kill();
    }
}

fn spawn(port: u16) -> Child {
    let mut server = Command::new(
        env::var_os("NATS_SERVER").expect("set NATS_SERVER, or use `cargo xtask test`"),
    );
    server.args([
        "--addr",
        "127.0.0.1",
        "--port",
        &port.to_string(),
        "--user",
        "shop",
        "--pass",
        "hunter/2",
    ]);
    server.stderr(Stdio::null()).spawn().expect("NATS_SERVER runs")
}
