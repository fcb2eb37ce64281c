//! Addresses come from the command line or the environment, and numbers from a file.

use std::fs;
use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Parser;
use serde::Deserialize;
use url::Url;

/// A small shop that shows how a service uses seawall.
#[derive(Parser)]
pub(crate) struct Arguments {
    /// The configuration file
    #[arg(long, env = "SHOP_CONFIG", default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/shop.toml"))]
    pub(crate) config: PathBuf,
    /// Where to serve HTTP
    #[arg(long, env = "SHOP_LISTEN", default_value = "127.0.0.1:3000")]
    pub(crate) listen: SocketAddr,
    /// A sqlite: or postgres: URL
    #[arg(long, env = "DATABASE_URL", hide_env_values = true)]
    #[arg(default_value = "sqlite:shop.db?mode=rwc")]
    pub(crate) database: String,
    /// A Redis URL. Without it, run only one copy
    #[arg(long, env = "REDIS_URL", hide_env_values = true)]
    pub(crate) redis: Option<String>,
    /// A collector that takes OTLP over HTTP. Without it, nothing is exported
    #[arg(long, env = "OTEL_EXPORTER_OTLP_ENDPOINT", hide_env_values = true)]
    pub(crate) otlp: Option<Url>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Settings {
    pub(crate) database: Pools,
    pub(crate) cache: seawall::Config,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Pools {
    pub(crate) loader_connections: NonZeroU32,
    pub(crate) writer_connections: NonZeroU32,
}

impl Settings {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let text = fs::read_to_string(path).with_context(|| format!("cannot read {path:?}"))?;
        toml::from_str(&text)
            .map_err(|mut error| {
                // Otherwise it quotes the line, which may hold a password.
                error.set_input(None);
                error
            })
            .with_context(|| format!("{path:?} is not a valid configuration"))
    }
}
