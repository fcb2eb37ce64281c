//! A whole configuration, from a file or the environment.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, de};

use super::client::ClientSettings;
use super::sections::{ClientSection, GuardSection, KeyspaceSection, Named};
use super::table::{Layer, Table};
use crate::Error;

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
pub struct Config(Box<ClientSection>);

impl<'de> Deserialize<'de> for Config {
    /// Not every format says which field it failed on, so the path goes into the message.
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        serde_path_to_error::deserialize(deserializer).map(Self).map_err(de::Error::custom)
    }
}

/// The sections for keyspaces and guards, by their names.
#[derive(Default)]
pub(crate) struct Sections {
    pub(super) keyspaces: BTreeMap<String, KeyspaceSection>,
    pub(super) guards: BTreeMap<String, GuardSection>,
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
        self.0.lay_over(&mut settings)?;
        running.map_or(Ok(()), |running| running.check_change_to(&settings))?;
        let ClientSection { keyspaces, guards, .. } = *self.0;
        Ok((settings, Sections { keyspaces: present(keyspaces), guards: present(guards) }))
    }
}

fn present<S>(sections: Named<S>) -> BTreeMap<String, S> {
    sections.into_iter().flatten().filter_map(|(name, section)| Some((name, section?))).collect()
}
