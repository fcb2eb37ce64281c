//! `seawall invalidate`: a write by the library's own client.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Subcommand;
use seawall::{Client, Delivery};
use serde::Serialize;

use crate::key::KeyArguments;
use crate::target::Target;

#[derive(Subcommand)]
pub(crate) enum Invalidate {
    /// One key. It is also added to the Bloom filter
    Key {
        #[command(flatten)]
        key: KeyArguments,
        #[command(flatten)]
        target: Target,
    },
    /// Every entry that has a tag, in all keyspaces
    Tag {
        /// The tag
        tag: String,
        #[command(flatten)]
        target: Target,
    },
    /// Every entry of a keyspace. All its reads then go to the database
    Keyspace {
        /// The keyspace
        keyspace: String,
        #[command(flatten)]
        target: Target,
    },
}

#[derive(Serialize)]
pub(crate) struct Invalidated {
    invalidated: &'static str,
    /// The Redis key, or the tag or the keyspace as it was given.
    name: String,
}

impl Invalidate {
    pub(crate) async fn run(self) -> Result<Invalidated> {
        let (invalidated, name) = match self {
            Self::Key { key, target } => {
                let client = connect_for(&target, &key.keyspace).await?;
                finish(&client, client.invalidator(&key.keyspace).invalidate(&key).await?).await?;
                let entry = target.key_names(&key.keyspace).entry(key.text().as_bytes());
                ("key", String::from_utf8_lossy(&entry).into_owned())
            }
            Self::Tag { tag, target } => {
                let lag = match target.open().await?.change_lists().peek_lag().await {
                    Ok(lag) => lag.with_context(|| {
                        format!("Redis has no change log in the namespace `{}`", target.namespace())
                    })?,
                    // The write will fail too, and say why.
                    Err(_) => Duration::ZERO,
                };
                let client = connect(&target, lag).await?;
                finish(&client, client.invalidate_tag(&tag).await?).await?;
                ("tag", tag)
            }
            Self::Keyspace { keyspace, target } => {
                let client = connect_for(&target, &keyspace).await?;
                finish(&client, client.invalidator(&keyspace).clear().await?).await?;
                ("keyspace", keyspace)
            }
        };
        Ok(Invalidated { invalidated, name })
    }
}

/// A client whose shutdown waits out the keyspace's `replica_lag`.
async fn connect_for(target: &Target, keyspace: &str) -> Result<Client> {
    let lag = match target.open().await?.records().peek(&target.key_names(keyspace)).await {
        Ok(record) => record.ok_or_else(|| target.unknown(keyspace))?.lag,
        // The write will fail too, but some of its steps may get through.
        Err(_) => Duration::ZERO,
    };
    connect(target, lag).await
}

async fn connect(target: &Target, lag: Duration) -> Result<Client> {
    Ok(target.client().shutdown_timeout(lag.saturating_add(target.timeout)).build().await?)
}

/// A queued write would end with this process, so it is a failure.
async fn finish(client: &Client, delivery: Delivery) -> Result<()> {
    if delivery == Delivery::Queued {
        let cause = client.health().nodes.into_iter().find_map(|node| node.problem);
        let cause = cause.as_deref().unwrap_or("`seawall doctor` may show why");
        bail!("Redis did not confirm every step, so run this again: {cause}");
    }
    let left = client.shutdown().await.unconfirmed_writes;
    ensure!(left == 0, "Redis did not confirm the repeat of the write, so run this again");
    Ok(())
}

impl fmt::Display for Invalidated {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "invalidated {} {}", self.invalidated, self.name)
    }
}
