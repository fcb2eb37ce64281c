//! The deployment and the namespace that a command works on.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use seawall::command_access::parse_duration;
use seawall::{Client, ClientBuilder};
use seawall_l2_redis::transport::{ConnectSettings, Failure, Observer, Slots};
use seawall_l2_redis::{KeyNames, L2, escape};

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub(crate) struct Target {
    /// The service's Redis URL
    #[arg(long, env = "SEAWALL_REDIS", hide_env_values = true, value_name = "URL")]
    redis: String,
    /// The service's namespace
    #[arg(long, env = "SEAWALL_NAMESPACE", value_parser = NonEmptyStringValueParser::new())]
    namespace: String,
    /// The Redis user, if it is not in the URL
    #[arg(long, env = "SEAWALL_USERNAME")]
    username: Option<String>,
    /// The Redis password. Other users of the machine can read an argument, so prefer the variable
    #[arg(long, env = "SEAWALL_PASSWORD", hide_env_values = true, allow_hyphen_values = true)]
    password: Option<String>,
    /// The sentinels' own user
    #[arg(long, env = "SEAWALL_SENTINEL_USERNAME", value_name = "USERNAME")]
    sentinel_username: Option<String>,
    /// The sentinels' own password
    #[arg(long, env = "SEAWALL_SENTINEL_PASSWORD", value_name = "PASSWORD")]
    #[arg(hide_env_values = true, allow_hyphen_values = true)]
    sentinel_password: Option<String>,
    /// PEM authorities to trust, in place of the system's
    #[arg(long, env = "SEAWALL_TLS_CA_FILE", value_name = "FILE")]
    tls_ca_file: Option<PathBuf>,
    /// The client's PEM certificate chain
    #[arg(long, env = "SEAWALL_TLS_CERT_FILE", value_name = "FILE")]
    tls_cert_file: Option<PathBuf>,
    /// That certificate's PEM private key
    #[arg(long, env = "SEAWALL_TLS_KEY_FILE", value_name = "FILE")]
    tls_key_file: Option<PathBuf>,
    /// The name that the servers' certificates must have, in place of their addresses
    #[arg(long, env = "SEAWALL_TLS_SERVER_NAME", value_name = "NAME")]
    tls_server_name: Option<String>,
    /// The limit on connecting, and on each command
    #[arg(long, default_value = "5s", value_parser = timeout, value_name = "DURATION")]
    pub(crate) timeout: Duration,
}

impl Target {
    /// As it is written in Redis.
    pub(crate) fn namespace(&self) -> String {
        escaped(&self.namespace)
    }

    pub(crate) fn given_namespace(&self) -> &str {
        &self.namespace
    }

    /// For a command that needs no Redis in one of its modes.
    pub(crate) fn require_url(&self) -> Result<&Self> {
        ensure!(
            !self.redis.is_empty(),
            "give the Redis URL as `--redis` or in SEAWALL_REDIS, or a bus as `--bus`"
        );
        Ok(self)
    }

    pub(crate) fn key_names(&self, keyspace: &str) -> KeyNames {
        KeyNames::new(&self.namespace(), &escaped(keyspace))
    }

    /// A keyspace that is in use has a record, so this is most likely a typing error.
    pub(crate) fn unknown(&self, keyspace: &str) -> anyhow::Error {
        anyhow!("Redis knows of no keyspace `{keyspace}` in the namespace `{}`", self.namespace)
    }

    /// Connects to look, which needs no permission to write or to publish.
    pub(crate) async fn open(&self) -> Result<L2> {
        let settings = ConnectSettings {
            username: self.username.clone(),
            password: self.password.clone(),
            sentinel_username: self.sentinel_username.clone(),
            sentinel_password: self.sentinel_password.clone(),
            tls_ca_file: self.tls_ca_file.clone(),
            tls_cert_file: self.tls_cert_file.clone(),
            tls_key_file: self.tls_key_file.clone(),
            tls_server_name: self.tls_server_name.clone(),
            connect_timeout: self.timeout,
            command_timeout: self.timeout,
            require_redis: true,
            ..ConnectSettings::new(self.redis.clone())
        };
        let (namespace, instance) = (self.namespace(), fastrand::u64(1..));
        Ok(L2::connect_unprobed(&namespace, instance, settings, Arc::new(Unobserved)).await?)
    }

    /// As [`client`](Self::client), for a service that has a bus.
    #[cfg_attr(
        not(any(feature = "postgres", feature = "nats")),
        expect(unused_variables, reason = "no driver")
    )]
    pub(crate) fn client_on_bus(&self, url: &str) -> Result<ClientBuilder> {
        ensure!(self.redis.is_empty(), "give either `--redis` or `--bus`");
        let client = Client::builder(&self.namespace)
            .connect_timeout(self.timeout)
            .command_timeout(self.timeout);
        match url
            .split_once("://")
            .map_or(url.contains('='), |(scheme, _)| scheme.contains("postgres"))
        {
            #[cfg(feature = "postgres")]
            true => Ok(client.bus(seawall_postgres::PostgresBus::new(url)?)),
            #[cfg(feature = "nats")]
            false => Ok(client.bus(seawall_nats::NatsBus::new(url)?)),
            #[allow(unreachable_patterns, reason = "both features may be on")]
            _ => Err(anyhow!("this command was built without the feature for that bus")),
        }
    }

    /// A client like the service's own.
    pub(crate) fn client(&self) -> ClientBuilder {
        let mut client = Client::builder(&self.namespace)
            .redis(&self.redis)
            .connect_timeout(self.timeout)
            .command_timeout(self.timeout)
            .require_redis(true);
        client = self.username.iter().fold(client, ClientBuilder::username);
        client = self.password.iter().fold(client, ClientBuilder::password);
        client = self.sentinel_username.iter().fold(client, ClientBuilder::sentinel_username);
        client = self.sentinel_password.iter().fold(client, ClientBuilder::sentinel_password);
        client = self.tls_ca_file.iter().fold(client, ClientBuilder::tls_ca_file);
        client = self.tls_cert_file.iter().fold(client, ClientBuilder::tls_cert_file);
        client = self.tls_server_name.iter().fold(client, ClientBuilder::tls_server_name);
        self.tls_key_file.iter().fold(client, ClientBuilder::tls_key_file)
    }
}

pub(crate) fn escaped(name: impl AsRef<[u8]>) -> String {
    escape(name.as_ref()).collect()
}

fn timeout(text: &str) -> Result<Duration> {
    let usable = Duration::from_millis(1)..=Duration::from_secs(3600);
    let timeout =
        Some(parse_duration(text).map_err(anyhow::Error::msg)?).filter(|it| usable.contains(it));
    timeout.ok_or_else(|| anyhow!("it must be between 1 ms and an hour"))
}

/// Looking leaves no write to replay.
struct Unobserved;

impl Observer for Unobserved {
    fn server_changed(&self, _: &Slots) {}

    fn call_ended(&self, _: &'static str, _: &str, _: Duration, _: Option<&Failure>) {}
}
