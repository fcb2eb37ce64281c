//! A small shop on axum, sqlx and seawall. Its `README.md` describes it.
//!
//! `shop.rs` is the part that uses the cache. This file starts the service and stops it.

mod database;
mod failure;
mod routes;
mod settings;
mod shop;
mod telemetry;

use std::sync::Arc;

use anyhow::{Context, Result};
use clap::Parser;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use crate::database::Database;
use crate::settings::{Arguments, Settings};
use crate::shop::Shop;
use crate::telemetry::Telemetry;

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let settings = Settings::read(&arguments.config)?;
    // The exporters block, so they start and stop outside the runtime.
    let telemetry = Telemetry::start(arguments.otlp.as_ref())?;
    let outcome = serve(arguments, settings, &telemetry);
    telemetry.shutdown();
    outcome
}

#[tokio::main]
async fn serve(arguments: Arguments, settings: Settings, telemetry: &Telemetry) -> Result<()> {
    // Loaders have a pool of their own. In a shared one, requests that hold every connection and
    // read through the cache would wait for loaders that wait for a connection.
    let writer = Database::connect(&arguments.database, settings.database.writer_connections)?;
    let loader = Database::connect(&arguments.database, settings.database.loader_connections)?;
    writer.create_tables().await.context("cannot set up the database")?;

    let mut client =
        seawall::Client::builder("shop").config(settings.cache).meter_0_33(&telemetry.meter());
    if let Some(url) = arguments.redis {
        client = client.redis(url);
    }
    let shop = Arc::new(Shop::new(client.build().await?, loader.clone(), writer.clone())?);

    let stop = stop_signal()?;
    let listener = TcpListener::bind(arguments.listen).await;
    let listener = listener.with_context(|| format!("cannot listen on {}", arguments.listen))?;
    println!("Listening on http://{}", listener.local_addr()?);
    let routes = routes::router(Arc::clone(&shop), telemetry.registry());
    axum::serve(listener, routes).with_graceful_shutdown(stop).await?;

    // A client that has shut down reports no counters.
    tokio::task::block_in_place(|| telemetry.export_metrics());
    shop.shutdown().await;
    tokio::join!(loader.close(), writer.close());
    Ok(())
}

fn stop_signal() -> Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        tracing::info!("finishing the running requests");
    })
}
