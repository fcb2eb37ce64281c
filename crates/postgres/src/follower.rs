use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use seawall::Client;
use seawall::follower_access::{Access, Scope};
use tokio::time::sleep;

use crate::database::{Catalogue, Connection, Server, Slot, parse_url};
use crate::rules::Target;
use crate::session::{Plan, Session};
use crate::{Error, Rules};

const RECONNECT_AFTER: Duration = Duration::from_millis(500);
const CHECK_CLIENT_EVERY: Duration = Duration::from_millis(100);

/// Streams one database's changes and invalidates what the [`Rules`] make of them.
///
/// Any number may run for one namespace. One of them works, and another takes over when it stops.
pub struct Follower(Plan);

impl Follower {
    /// Checks that the database at a `postgres://` URL is set up for the rules. It changes nothing.
    pub async fn connect(client: &Client, url: &str, rules: Rules) -> Result<Self, Error> {
        let plan = plan(client, url, rules)?;
        let Plan { cache, rules, names, .. } = &plan;
        let connection = Connection::open(&plan.database).await?;
        let server = Server::check(&connection).await?;
        let catalogue = Catalogue::read(&connection, &server, rules, &names.publication).await?;
        let mut problems =
            Vec::from_iter(rules.all().iter().filter_map(|it| catalogue.problem(it)));
        problems.dedup();
        if !problems.is_empty() {
            return Err(Error::setup(problems.join("\n")));
        }
        let slot = Slot::new(&connection, &names.slot);
        slot.state().await?;
        slot.check_room().await?;
        warn_of_unknown_keyspaces(cache, rules).await;
        Ok(Self(plan))
    }

    /// Follows the database until the client is shut down or the future is dropped. It outlasts
    /// every failure of either server, logs it, and goes on where it was.
    ///
    /// It creates its slot if there is none, and then clears the rules' keyspaces once, because
    /// it cannot know what changed before.
    pub async fn run(self) {
        let closed = async {
            while self.0.cache.check_open().is_ok() {
                sleep(CHECK_CLIENT_EVERY).await;
            }
        };
        tokio::select! {
            () = closed => {}
            () = self.follow() => {}
        }
    }

    /// Drops the slot, which would otherwise keep the database's log until its disk is full, and
    /// tells readers to expect no more heartbeats. It fails while a follower is running.
    ///
    /// With the database alone at hand, run `SELECT pg_drop_replication_slot('seawall_shop')`, with
    /// the slot's own name. Readers then report a late follower until this is called.
    pub async fn remove(client: &Client, url: &str, rules: Rules) -> Result<(), Error> {
        let Plan { cache, database, names, .. } = plan(client, url, rules)?;
        let connection = Connection::open(&database).await?;
        let slot = Slot::new(&connection, &names.slot);
        match slot.state().await? {
            Some(state) if state.user.is_some() => {
                let slot = names.slot;
                return Err(Error::setup(format!(
                    "the slot `{slot}` is in use. Stop every follower first"
                )));
            }
            None if cache.report(&names.slot).await?.is_none() => {
                return Err(Error::setup(format!("there is no slot `{}`", names.slot)));
            }
            _ => slot.remove().await?,
        }
        Ok(cache.withdraw(&names.slot).await?)
    }

    async fn follow(&self) {
        let (slot, mut logged) = (self.0.names.slot.as_str(), String::new());
        loop {
            let Err(error) = match Session::start(&self.0).await {
                Ok((session, stream)) => {
                    tracing::info!(slot, "following the database");
                    logged.clear();
                    session.run(stream).await
                }
                Err(error) => Err(error),
            };
            if self.0.cache.check_open().is_ok() && logged != error.to_string() {
                logged = error.to_string();
                tracing::warn!(slot, "not following the database, and trying again: {error}");
            }
            sleep(RECONNECT_AFTER).await;
        }
    }
}

impl fmt::Debug for Follower {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Follower").field("slot", &self.0.names.slot).finish_non_exhaustive()
    }
}

fn plan(client: &Client, url: &str, rules: Rules) -> Result<Plan, Error> {
    let (cache, mut database) = (client.__follower_access(), parse_url(url)?);
    cache.check_redis()?;
    let names = rules.names(cache.namespace());
    (database.slot, database.publication) = (names.slot.clone(), names.publication.as_str().into());
    let keyspaces = rules.all().iter().filter_map(|rule| match &rule.target {
        Target::Key { keyspace, .. } => Some(client.invalidator(keyspace)),
        Target::Tag(_) => None,
    });
    Ok(Plan { _keyspaces: keyspaces.collect(), cache, database, rules, names })
}

/// It is no error, because the follower may be started before the service.
async fn warn_of_unknown_keyspaces(cache: &Access, rules: &Rules) {
    for scope in BTreeSet::from_iter(rules.all().iter().map(|rule| rule.scope())) {
        if let Scope::Keyspace(keyspace) = scope
            && matches!(cache.knows(&keyspace).await, Ok(false))
        {
            let (keyspace, namespace) = (&*keyspace, cache.namespace());
            tracing::warn!(
                keyspace,
                namespace,
                "no service has used this keyspace yet. Is it misspelt?"
            );
        }
    }
}
