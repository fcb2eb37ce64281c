//! A whole configuration, from a file or the environment.

use std::sync::LazyLock;

use serde::{Deserialize, Deserializer};

use super::client::ClientSettings;
use super::document::Document;
use super::named::{Named, apply_variables, keep_blank_sections};
use super::sections::{ClientSection, GuardSection, KeyspaceSection};
use super::table::{Layer, Table};
use crate::Error;
use crate::error::require;

/// The settings of a client, its keyspaces and its shared guards, read by any serde format.
///
/// Each has the name of its builder method. Give it to
/// [`ClientBuilder::config`](crate::ClientBuilder::config), and what it sets overrides
/// the code's values. [`Client::reconfigure`](crate::Client::reconfigure) replaces it in a running
/// client. Its `Debug` output has no password or URL.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let config: seawall::Config = serde_json::from_str(
///     r#"{
///         "shutdown_timeout": "500 ms",
///         "guards": { "database": { "max_concurrent_loads": 10 } },
///         "keyspaces": { "price": { "ttl": "1.5h", "l1_max_bytes": "64MiB" } }
///     }"#,
/// )?;
/// let client = seawall::Client::builder("shop").config(config).build().await?;
/// let database = client.guard("database").build()?;
/// let prices = client.keyspace::<u64, u32>("price").guard(&database).build()?;
/// client.check_config()?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config {
    section: Box<ClientSection>,
    /// `redis` is there with no value, as when a template's variable was not set.
    has_empty_redis: bool,
}

impl<'de> Deserialize<'de> for Config {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        static KEYS: LazyLock<Vec<&str>> = LazyLock::new(|| {
            ClientSettings::ROWS.iter().map(|row| row.name).chain(["guards", "keyspaces"]).collect()
        });
        let (mut document, mut has_empty_redis) =
            (Document::of_struct(deserializer, &KEYS)?, false);
        if let Document::Table(table) = &mut document {
            has_empty_redis = table.get("redis").is_some_and(Document::is_blank);
            table.entry("keyspaces".into()).and_modify(apply_variables);
            table
                .entry("guards".into())
                .and_modify(apply_variables)
                .and_modify(keep_blank_sections);
        } else if document.is_blank() {
            return Ok(Self::default());
        }
        Ok(Self { section: document.read()?, has_empty_redis })
    }
}

/// The sections for keyspaces and guards, by their names.
#[derive(Default)]
pub(crate) struct Sections {
    pub(super) keyspaces: Named<KeyspaceSection>,
    pub(super) guards: Named<GuardSection>,
}

impl Config {
    /// The client's settings, given those of its code, and what its keyspaces and guards will need.
    ///
    /// A client that is `running` already keeps its fixed settings, which the configuration may repeat
    /// or leave out.
    pub(crate) fn over(
        self,
        coded: &ClientSettings,
        running: Option<&ClientSettings>,
    ) -> Result<(ClientSettings, Sections), Error> {
        let mut settings = coded.clone();
        if let Some(running) = running {
            settings.keep_fixed(running);
        }
        self.section.lay_over(&mut settings)?;
        require(
            !self.has_empty_redis || settings.redis.is_some(),
            "redis",
            "is empty: give a URL, or `off` to run on L1 alone",
        )?;
        running.map_or(Ok(()), |running| running.check_change_to(&settings))?;
        let ClientSection { keyspaces, guards, .. } = *self.section;
        Ok((settings, Sections { keyspaces, guards }))
    }
}
