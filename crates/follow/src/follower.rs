//! The two types that a user meets. Each database's crate gives them its own source.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::marker::PhantomData;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, fs};

use seawall::follower_access::{Report, name_of};
use seawall::{Client, Invalidator};
use tokio::time::{Instant, sleep};

use crate::election::CLAIM_LIFE;
use crate::rules::{Rule, RuleSet};
use crate::session::{Plan, Session};
use crate::source::{ChangeSource, Connection, Holder};
use crate::suspensions::Suspensions;
use crate::{Error, ErrorKind};

const RECONNECT_AFTER: Duration = Duration::from_millis(500);
const CHECK_CLIENT_EVERY: Duration = Duration::from_millis(100);

/// Which keys and tags to invalidate when a row changes. They are written in TOML, in the same way for every
/// database:
///
/// ```toml
/// [[table]]
/// name = "shop.products"
/// keys = [
///   { keyspace = "product", columns = ["tenant", "id"] },
///   { keyspace = "product-by-code", columns = ["code"], lowercase = true },
/// ]
/// tags = ["category-{category}"]
/// ```
///
/// These go beside a table's `name`, for all its keys and tags, or inside one key. Each is a list of columns,
/// and all but `watch` may be `true` for every column.
///
/// | Option | Meaning |
/// |---|---|
/// | `watch` | The columns that the cached values are made of. An update that changes neither one of them nor the key invalidates nothing |
/// | `lowercase` | The service puts these into its keys in lower case |
/// | `exact` | The service spells these just as the row does, although their collation would find other spellings |
/// | `optional` | The service's key has an `Option` for these. Unless this is given, a column that allows `NULL` is invalidated in both forms |
///
/// | Before the first table | Default | Meaning |
/// |---|---|---|
/// | `slot` | `seawall_` and the namespace, with a hash if that is no plain name | Set it if one namespace follows two databases |
/// | `late_after` | `"10s"` | When readers call the follower late |
/// | `publication` | The slot's name | For PostgreSQL |
/// | `allow_unlimited_wal` | `false` | For PostgreSQL: make a slot although `max_slot_wal_keep_size` is unlimited |
pub struct Rules<S>(Arc<RuleSet>, PhantomData<fn() -> S>);

impl<S: ChangeSource> Rules<S> {
    /// Reads a file of rules.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let in_file = |cause: String| Error::config(format!("{}: {cause}", path.display()));
        let text = fs::read_to_string(path).map_err(|error| in_file(error.to_string()))?;
        text.parse().map_err(|error: Error| in_file(error.to_string()))
    }

    /// The SQL that prepares a database for these rules and the client's namespace. It is for the tables'
    /// owner to read and run, and changes nothing when it is run a second time.
    pub fn setup_sql(&self, namespace: &str) -> String {
        S::setup_sql(&self.0, &self.0.names(&name_of(namespace)))
    }
}

impl<S> FromStr for Rules<S> {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Ok(Self(Arc::new(text.parse()?), PhantomData))
    }
}

impl<S> Clone for Rules<S> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0), PhantomData)
    }
}

impl<S> fmt::Debug for Rules<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Something that [`Follower::check`] has found. Each text has the remedy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Finding {
    /// A rule cannot be followed, so its entries would not be cached.
    Problem(String),
    /// A later migration or upgrade could make the service's own writes fail.
    Warning(String),
}

/// Streams one database's changes and invalidates what the [`Rules`] make of them.
///
/// Any number may run. Of those that have the same Redis, namespace and rules, one works, and another takes
/// over when it stops.
pub struct Follower<S> {
    source: S,
    plan: Plan,
    /// They make the client remember the keyspaces' records, also while Redis is away.
    _keyspaces: Vec<Invalidator>,
}

impl<S: ChangeSource> Follower<S> {
    /// Checks that the database at this URL can be followed, and changes nothing.
    ///
    /// A table that does not fit its rule is no error: the running follower keeps that rule's entries out of
    /// the cache, and reports why. Once a follower has worked for this cache, the same goes for a setting of
    /// the whole server.
    pub async fn connect(client: &Client, url: &str, rules: Rules<S>) -> Result<Self, Error> {
        let follower = Self::new(client, url, rules)?;
        let connection = follower.source.connect().await?;
        if let Err(error) = follower.check_server(&connection).await
            && (error.kind() != ErrorKind::Setup || follower.own_report().await?.is_none())
        {
            return Err(error);
        }
        follower.warn_of_unknown_keyspaces().await;
        Ok(follower)
    }

    /// Says what is wrong with the rules' tables, or could go wrong. It changes nothing.
    pub async fn check(namespace: &str, url: &str, rules: Rules<S>) -> Result<Vec<Finding>, Error> {
        let names = rules.0.names(&name_of(namespace));
        let inspection = S::new(url, rules.0, &names)?.connect().await?.inspect().await?;
        let problems =
            inspection.rules.into_iter().filter_map(|it| it.problem).map(Finding::Problem);
        let mut findings =
            Vec::from_iter(problems.chain(inspection.warnings.into_iter().map(Finding::Warning)));
        findings.dedup();
        Ok(findings)
    }

    /// Follows the database until the client is shut down or the future is dropped. It outlasts
    /// every failure of either server, logs it, and goes on where it was.
    ///
    /// It creates its slot if there is none, and then clears the rules' keyspaces once, because
    /// it cannot know what changed before.
    pub async fn run(self) {
        let closed = async {
            while self.plan.cache.check_open().is_ok() {
                sleep(CHECK_CLIENT_EVERY).await;
            }
        };
        tokio::select! {
            () = closed => {}
            () = self.follow() => {}
        }
    }

    /// Removes the slot, for which PostgreSQL would otherwise keep its log, and tells readers to expect no
    /// more heartbeats. It fails while a follower is running.
    pub async fn remove(client: &Client, url: &str, rules: Rules<S>) -> Result<(), Error> {
        let Self { source, plan, .. } = Self::new(client, url, rules)?;
        let (connection, board) = (source.connect().await?, plan.board().await?);
        let name = board.most_familiar(plan.slots.iter()).unwrap_or(&plan.slots[0]);
        match connection.slots(std::slice::from_ref(name)).await?.pop() {
            Some(slot) if slot.holder != Holder::Nobody => {
                let message = format!("the slot `{name}` is in use. Stop every follower first");
                return Err(Error::setup(message));
            }
            Some(_) => connection.remove(name).await?,
            None if board.report(name).is_some() => {}
            None => return Err(Error::setup(format!("there is no slot `{name}`"))),
        }
        Ok(plan.cache.withdraw(name).await?)
    }

    fn new(client: &Client, url: &str, Rules(rules, _): Rules<S>) -> Result<Self, Error> {
        let cache = client.__follower_access();
        let names = rules.names(cache.namespace());
        let source = S::new(url, Arc::clone(&rules), &names)?;
        cache.check_shared()?;
        let keyspaces = rules.all().iter().filter_map(Rule::keyspace);
        let _keyspaces = keyspaces.map(|name| client.invalidator(name)).collect();
        let plan = Plan { cache, rules, slots: names.slots(), suspensions: Suspensions::default() };
        Ok(Self { source, plan, _keyspaces })
    }

    async fn check_server(&self, connection: &S::Connection) -> Result<(), Error> {
        connection.inspect().await?;
        match connection.slots(&self.plan.slots).await?.is_empty() {
            true => connection.check_new_slot().await,
            false => Ok(()),
        }
    }

    async fn follow(&self) {
        let (mut logged, mut worked_until) = (String::new(), Instant::now());
        loop {
            let Err(error) = self.take_a_turn(&mut logged, &mut worked_until).await;
            if self.plan.cache.check_open().is_ok() && logged != error.to_string() {
                logged = error.to_string();
                tracing::warn!("not following the database, and trying again: {error}");
            }
            // Until then, its own claim would pass for a peer's.
            let has_no_claim = worked_until.elapsed() > CLAIM_LIFE;
            // If Redis is away, the next turn tries again.
            let _ = self.suspend_or_resume(&error, has_no_claim).await;
            sleep(RECONNECT_AFTER).await;
        }
    }

    async fn take_a_turn(
        &self,
        logged: &mut String,
        worked_until: &mut Instant,
    ) -> Result<Infallible, Error> {
        let connection = self.source.connect().await?;
        let slot = self.plan.wait_for_slot(&connection).await?;
        let Err(error) = match Session::start(&self.plan, connection, &slot).await {
            Ok((session, stream)) => {
                tracing::info!(slot, "following the database");
                logged.clear();
                session.run(stream).await
            }
            Err(error) => Err(error),
        };
        *worked_until = Instant::now();
        self.source.recover(&slot, &error).await?;
        Err(error)
    }

    /// After a turn has failed. With a wrong set-up no table can be followed, unless a peer manages to. And
    /// once a peer works, it alone knows what must be suspended.
    async fn suspend_or_resume(&self, cause: &Error, has_no_claim: bool) -> Result<(), Error> {
        let Plan { cache, rules, slots, suspensions } = &self.plan;
        let board = self.plan.board().await?;
        if slots.iter().any(|slot| board.has_peer(slot)) {
            return if has_no_claim {
                suspensions.set(cache, rules, |_| false).await
            } else {
                Ok(())
            };
        }
        if cause.kind() != ErrorKind::Setup {
            return Ok(());
        }
        suspensions.set(cache, rules, |_| true).await?;
        if let Some((slot, report)) = self.own_report().await? {
            let problem = format!("nothing is cached until this is mended: {cause}");
            cache.publish(&slot, &Report { problem: Some(problem), ..report }).await?;
        }
        Ok(())
    }

    /// The slot that a follower has last used for this cache, with its report.
    async fn own_report(&self) -> Result<Option<(String, Report)>, Error> {
        let board = self.plan.board().await?;
        let slot = board.most_familiar(self.plan.slots.iter());
        Ok(slot.and_then(|slot| Some((slot.clone(), board.report(slot)?.clone()))))
    }

    /// It is no error, because the follower may be started before the service.
    async fn warn_of_unknown_keyspaces(&self) {
        let Plan { cache, rules, .. } = &self.plan;
        for keyspace in BTreeSet::from_iter(rules.all().iter().filter_map(Rule::keyspace)) {
            if matches!(cache.knows(&name_of(keyspace)).await, Ok(false)) {
                let namespace = cache.namespace();
                tracing::warn!(
                    keyspace,
                    namespace,
                    "no service has used this keyspace yet. Is it misspelt?"
                );
            }
        }
    }
}

impl<S> fmt::Debug for Follower<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Follower").field("slot", &self.plan.slots[0]).finish_non_exhaustive()
    }
}
