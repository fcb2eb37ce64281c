//! Settings that come from a file or the environment.

mod keyspace;
mod sections;
mod values;

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Deserializer, de};

use self::keyspace::{GuardSection, KeyspaceSection};
pub(crate) use self::sections::Sections;
use self::values::{Secret, Time};
use crate::ClientBuilder;

/// The settings of a client, its keyspaces and its shared guards, read by any serde format.
///
/// Each has the name of its builder method. Give it to [`ClientBuilder::config`], and what it sets
/// overrides the code's values. Its `Debug` output has no password or URL.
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

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table of seawall's settings")]
struct ClientSection {
    namespace: Option<String>,
    redis: Option<Secret>,
    username: Option<String>,
    password: Option<Secret>,
    sentinel_username: Option<String>,
    sentinel_password: Option<Secret>,
    tls_ca_file: Option<PathBuf>,
    tls_cert_file: Option<PathBuf>,
    tls_key_file: Option<PathBuf>,
    connect_timeout: Option<Time>,
    command_timeout: Option<Time>,
    require_redis: Option<bool>,
    shutdown_timeout: Option<Time>,
    trace_keys: Option<bool>,
    guards: Named<GuardSection>,
    keyspaces: Named<KeyspaceSection>,
}

/// In YAML, a section whose lines are all commented out is a null.
type Named<S> = Option<BTreeMap<String, Option<S>>>;

fn present<S>(sections: Named<S>) -> BTreeMap<String, S> {
    sections.into_iter().flatten().filter_map(|(name, section)| Some((name, section?))).collect()
}

impl Config {
    /// Overrides the client's settings, and returns what its keyspaces and guards will need.
    pub(crate) fn apply(self, mut client: ClientBuilder) -> (ClientBuilder, Sections) {
        let section = *self.0;
        macro_rules! call {
            ($($name:ident)*) => {$(
                if let Some(value) = section.$name {
                    client = client.$name(value);
                }
            )*};
        }
        call! {
            namespace redis username password sentinel_username sentinel_password
            tls_ca_file tls_cert_file tls_key_file require_redis trace_keys
        }
        macro_rules! call_with_duration {
            ($($name:ident)*) => {$(
                if let Some(time) = section.$name {
                    client = client.$name(time.into());
                }
            )*};
        }
        call_with_duration!(connect_timeout command_timeout shutdown_timeout);
        (client, Sections::new(present(section.keyspaces), present(section.guards)))
    }
}
