//! seawall, with its default settings and its metrics on.
//!
//! `released.rs` compiles this file a second time, with another `library` and `NAMESPACE`.

use std::convert::Infallible;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result};
use opentelemetry::metrics::MeterProvider;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::metrics::data::ResourceMetrics;
use opentelemetry_sdk::metrics::exporter::PushMetricExporter;
use opentelemetry_sdk::metrics::{PeriodicReader, SdkMeterProvider, Temporality};
use peers::workload::{Key, KeyType, Product};
use peers::{Cache, Instance, Setup};

use super::NAMESPACE;
use super::library::{self, Client, ClientBuilder, Keyspace, KeyspaceBuilder};

static METRICS: LazyLock<SdkMeterProvider> = LazyLock::new(|| {
    let reader = PeriodicReader::builder(Discard).with_interval(Duration::from_secs(10));
    SdkMeterProvider::builder().with_reader(reader.build()).build()
});

/// The SDK records, aggregates and collects as in a service. Only the sending is left out.
struct Discard;

impl PushMetricExporter for Discard {
    async fn export(&self, _: &ResourceMetrics) -> OTelSdkResult {
        Ok(())
    }

    fn force_flush(&self) -> OTelSdkResult {
        Ok(())
    }

    fn shutdown_with_timeout(&self, _: Duration) -> OTelSdkResult {
        Ok(())
    }

    fn temporality(&self) -> Temporality {
        Temporality::Cumulative
    }
}

pub(crate) fn builder() -> ClientBuilder {
    Client::builder(NAMESPACE).meter_0_33(&METRICS.meter("seawall"))
}

pub(crate) async fn client(setup: &Setup) -> Result<Client> {
    Ok(builder().redis(&setup.url).require_redis(true).build().await?)
}

pub(crate) fn keyspace<K: KeyType + library::Key>(
    client: &Client,
    name: &str,
    setup: &Setup,
) -> KeyspaceBuilder<K, Product> {
    let origin = setup.origin;
    let load = move |key: K| async move { Ok::<_, Infallible>(Some(origin.load(key.id()).await)) };
    client.keyspace(name).l1_capacity(setup.l1_capacity).loader(load)
}

pub(crate) async fn open(setup: &Setup) -> Result<Instance> {
    let client = client(setup).await?;
    Ok(match setup.text_keys {
        true => Instance::new(Subject(keyspace::<String>(&client, "product", setup).build()?)),
        false => Instance::new(Subject(keyspace::<u64>(&client, "product", setup).build()?)),
    })
}

pub(crate) async fn open_without_redis(setup: &Setup) -> Result<Instance> {
    let client = builder().build().await?;
    Ok(Instance::new(Subject(keyspace::<u64>(&client, "product", setup).build()?)))
}

pub(crate) struct Subject<K: library::Key>(pub(crate) Keyspace<K, Product>);

impl<K: KeyType<Borrowed: library::Key> + library::Key> Cache for Subject<K> {
    async fn read(&self, key: &Key) -> Result<u64> {
        Ok(self.0.get(K::borrowed(key)).await?.context("no value")?.id)
    }

    async fn read_batch(&self, keys: &[Key]) -> Result<Vec<u64>> {
        let products = self.0.get_many(keys.iter().map(K::borrowed)).await;
        products.into_iter().map(|product| Ok(product?.context("no value")?.id)).collect()
    }

    async fn invalidate(&self, key: &Key) -> Result<()> {
        self.0.invalidate(K::borrowed(key)).await?;
        Ok(())
    }
}
