//! OpenTelemetry's Prometheus exporter, behind a port on loopback.

use std::net::SocketAddr;

use anyhow::Result;
use opentelemetry_0_33::metrics::{Meter, MeterProvider};
use opentelemetry_sdk::metrics::SdkMeterProvider;
use prometheus::{Registry, TextEncoder};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

pub(crate) struct Endpoint {
    address: SocketAddr,
    provider: SdkMeterProvider,
    registry: Registry,
}

impl Endpoint {
    pub(crate) async fn start() -> Result<Self> {
        let registry = Registry::new();
        let exporter = opentelemetry_prometheus::exporter().with_registry(registry.clone());
        let provider = SdkMeterProvider::builder().with_reader(exporter.build()?).build();
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let (address, served) = (listener.local_addr()?, registry.clone());
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                if let Err(error) = answer(stream, &served).await {
                    eprintln!("a scrape failed: {error}");
                }
            }
        });
        Ok(Self { address, provider, registry })
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.address
    }

    pub(crate) fn meter(&self) -> Meter {
        self.provider.meter("seawall")
    }

    pub(crate) fn text(&self) -> Result<String> {
        text(&self.registry)
    }
}

fn text(registry: &Registry) -> Result<String> {
    Ok(TextEncoder::new().encode_to_string(&registry.gather())?)
}

/// Every request gets the metrics.
async fn answer(mut stream: TcpStream, registry: &Registry) -> Result<()> {
    let mut head = BufReader::new(&mut stream).lines();
    while head.next_line().await?.is_some_and(|line| !line.is_empty()) {}
    let head = "HTTP/1.0 200 OK\r\nContent-Type: text/plain; version=0.0.4\r\n\r\n";
    Ok(stream.write_all(format!("{head}{}", text(registry)?).as_bytes()).await?)
}
