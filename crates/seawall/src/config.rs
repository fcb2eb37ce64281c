//! Settings that come from outside the code: from a file, the environment or an operator.

mod guards;
mod keyspace;
mod live;
mod overrides;
mod plan;
mod values;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Deserializer, de};

pub(crate) use self::guards::SharedGuard;
use self::keyspace::{GuardSection, KeyspaceSection};
pub(crate) use self::live::{Adjustable, Blueprint, LiveConfig};
#[cfg(feature = "__command")]
pub(crate) use self::overrides::OverrideGroup;
#[cfg(any(feature = "__command", feature = "__follower"))]
pub(crate) use self::values::parse_duration;
use self::values::{Secret, Size, Time};
use crate::settings::ClientSettings;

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
    tls_server_name: Option<String>,
    connect_timeout: Option<Time>,
    command_timeout: Option<Time>,
    require_redis: Option<bool>,
    shutdown_timeout: Option<Time>,
    trace_keys: Option<bool>,
    journal_max_bytes: Option<Size>,
    guards: Named<GuardSection>,
    keyspaces: Named<KeyspaceSection>,
}

/// In YAML, a section whose lines are all commented out is a null.
type Named<S> = Option<BTreeMap<String, Option<S>>>;

fn present<S>(sections: Named<S>) -> BTreeMap<String, S> {
    sections.into_iter().flatten().filter_map(|(name, section)| Some((name, section?))).collect()
}

/// The sections for keyspaces and guards, by their names.
#[derive(Default)]
pub(crate) struct Sections {
    keyspaces: BTreeMap<String, KeyspaceSection>,
    guards: BTreeMap<String, GuardSection>,
}

impl Config {
    /// Overrides the client's settings, and returns what its keyspaces and guards will need.
    pub(crate) fn apply(self, client: &mut ClientSettings) -> Sections {
        let section = *self.0;
        macro_rules! set {
            ($target:expr => $($name:ident as $type:ty),*) => {$(
                if let Some(value) = section.$name {
                    $target.$name = <$type>::from(value).into();
                }
            )*};
        }
        set! { client =>
            namespace as String, redis as String, shutdown_timeout as Duration, trace_keys as bool,
            journal_max_bytes as usize
        }
        set! { client.connection =>
            username as String, password as String, require_redis as bool,
            sentinel_username as String, sentinel_password as String,
            tls_ca_file as PathBuf, tls_cert_file as PathBuf, tls_key_file as PathBuf,
            tls_server_name as String,
            connect_timeout as Duration, command_timeout as Duration
        }
        Sections { keyspaces: present(section.keyspaces), guards: present(section.guards) }
    }
}
