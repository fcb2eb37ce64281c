//! PostgreSQL as a follower's source of changes.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use async_trait::async_trait;
use parking_lot::Mutex;
use seawall_follow::source::{ChangeSource, Connection, Inspection, Names, RuleSet, Slot};
use tokio::time::Instant;

use crate::Error;
use crate::database::{APPLICATION_NAME, Catalogue, slot, wait_until_visible};
use crate::sql::{self, literal};
use crate::stream::{Position, Shared, SlotStream};
use crate::wire::{Queries, Settings, failure, log_in};

/// `wal_sender_timeout` is how soon the slot of a frozen follower is free for the next one. A heartbeat must
/// not wait for a synchronous standby, or nothing would notice that one is missing. The database's own limits
/// on time would end the decoding of a large transaction, and not every version has all of them.
const SESSION: &str = "SET search_path = pg_catalog; SET DateStyle = ISO; SET bytea_output = hex; \
    SET jit = off; SET synchronous_commit = local; SET wal_sender_timeout = '3s'; \
    SET default_transaction_read_only = off; SET default_transaction_isolation = 'read committed'; \
    SELECT set_config(name, '0', false) FROM pg_settings WHERE name IN ('statement_timeout', 'lock_timeout', \
    'transaction_timeout', 'idle_session_timeout', 'idle_in_transaction_session_timeout')";

/// The errors of a stream that would come again at the same place. The slot is invalidated, its log
/// is gone, it has changes from a time without the publication, or a row cannot be sent: as text
/// that is not valid, that has no form in UTF-8, or that is too long.
const UNREADABLE: [&str; 6] = ["55000", "58P01", "42704", "22021", "22P05", "54000"];
/// The code of a row that is too long in some versions, and of any other internal error.
const INTERNAL_ERROR: &str = "XX000";

/// The source of a [`Follower`](crate::Follower).
pub struct Postgres {
    database: Arc<Database>,
    /// Where the last stream ended, if that was with an internal error.
    failed_at: Mutex<Option<u64>>,
}

struct Database {
    settings: Settings,
    publication: String,
    shared: Arc<Shared>,
}

/// The connection for queries, beside which a slot's stream has its own.
pub struct Session {
    database: Arc<Database>,
    queries: Queries,
    /// The server's process that sends the stream.
    sender: Mutex<Option<i32>>,
    acknowledged: Arc<AtomicU64>,
}

impl Database {
    async fn connect(&self) -> Result<Queries, Error> {
        let purpose = [("application_name", APPLICATION_NAME), ("replication", "database")];
        let queries = match log_in(&self.settings, &purpose).await {
            Ok(wire) => Queries::new(wire),
            Err(error) if error.has_code("42501") => {
                return Err(Error::setup(format!(
                    "{error}. The follower's role needs `ALTER ROLE ... REPLICATION`, or on RDS \
                     `GRANT rds_replication`, and the right to connect"
                )));
            }
            // It may be that the followers' old connections have yet to end.
            Err(error) if error.has_code("53300") => {
                let remedy = "A working follower takes two of `max_wal_senders` and one that stands by \
                              takes one, and `wal_level` must be `logical`";
                return Err(Error::database(format!("{error}. {remedy}"), None));
            }
            Err(error) => return Err(error),
        };
        queries.execute(SESSION).await.map(|()| queries)
    }
}

#[async_trait]
impl ChangeSource for Postgres {
    type Connection = Session;

    fn new(url: &str, rules: Arc<RuleSet>, names: &Names) -> Result<Self, Error> {
        let (settings, publication) = (Settings::parse(url)?, names.publication.clone());
        let database = Database { settings, publication, shared: Arc::new(Shared::new(rules)) };
        Ok(Self { database: Arc::new(database), failed_at: Mutex::default() })
    }

    fn setup_sql(rules: &RuleSet, names: &Names) -> String {
        sql::setup(&names.publication, rules)
    }

    async fn connect(&self) -> Result<Session, Error> {
        let (database, queries) = (Arc::clone(&self.database), self.database.connect().await?);
        Ok(Session { database, queries, sender: Mutex::default(), acknowledged: Arc::default() })
    }

    async fn recover(&self, name: &str, error: &Error) -> Result<(), Error> {
        let Some(position) = self.database.shared.take_failure() else { return Ok(()) };
        let failed_at = error.has_code(INTERNAL_ERROR).then_some(position);
        let repeats = std::mem::replace(&mut *self.failed_at.lock(), failed_at) == Some(position);
        if failed_at.is_some() && repeats || UNREADABLE.iter().any(|code| error.has_code(code)) {
            tracing::warn!("the slot was lost: {error}");
            slot::remove(&self.database.connect().await?, name).await?;
        }
        Ok(())
    }
}

impl Session {
    /// Fails if the server has given up on the stream, which a cut network would not tell its reader.
    async fn own_slot(&self, name: &str) -> Result<slot::SlotState, Error> {
        let state = slot::state(&self.queries, name).await?;
        let own = state.filter(|state| state.user.is_some() && state.user == *self.sender.lock());
        own.ok_or_else(|| failure("the server has ended the stream of changes"))
    }
}

#[async_trait]
impl Connection for Session {
    type Position = Position;
    type Stream = SlotStream;

    async fn inspect(&self) -> Result<Inspection, Error> {
        let Database { publication, shared, .. } = &*self.database;
        let asked = Instant::now();
        let catalogue = Catalogue::read(&self.queries, shared.rules(), publication).await?;
        shared.learn(shared.rules().all().iter().map(|rule| catalogue.facts(rule)));
        let inspection = catalogue.inspection(shared.rules());
        Ok(Inspection { now: inspection.now + asked.elapsed().as_micros() as i64, ..inspection })
    }

    async fn slots(&self, names: &[String]) -> Result<Vec<Slot>, Error> {
        let states = slot::states(&self.queries, names).await?.into_iter();
        Ok(states.map(|state| Slot { holder: state.holder(), name: state.name }).collect())
    }

    async fn check_new_slot(&self) -> Result<(), Error> {
        slot::check_new(&self.queries, self.database.shared.rules().allows_unlimited_wal()).await
    }

    async fn take(&self, name: &str) -> Result<SlotStream, Error> {
        let mut state = slot::state(&self.queries, name).await?;
        if state.take_if(|state| state.is_lost).is_some() {
            tracing::warn!(
                slot = name,
                "the slot was lost: the database has dropped log that it needed"
            );
            slot::remove(&self.queries, name).await?;
        }
        if state.is_none() {
            self.check_new_slot().await?;
            tracing::info!(slot = name, "creating the slot, which waits for running transactions");
            slot::create(&self.queries, name).await?;
        }
        let Database { publication, shared, .. } = &*self.database;
        let streaming = self.database.connect().await?;
        let sender = streaming.query("SELECT pg_backend_pid()").await?;
        *self.sender.lock() = sender;
        let (wire, acknowledged) = (streaming.into_wire()?, Arc::clone(&self.acknowledged));
        let stream =
            SlotStream::start(wire, name, publication, Arc::clone(shared), acknowledged).await?;
        Ok(stream.beginning_at(self.own_slot(name).await?.acknowledged))
    }

    async fn remove(&self, name: &str) -> Result<(), Error> {
        slot::remove(&self.queries, name).await
    }

    async fn beat(&self, name: &str, heartbeat: &[u8]) -> Result<u64, Error> {
        let retained_bytes = self.own_slot(name).await?.retained_bytes;
        let (prefix, content) =
            (literal(&SlotStream::heartbeat_prefix(name)), hex::encode(heartbeat));
        let sql =
            format!("SELECT pg_logical_emit_message(true, {prefix}, decode('{content}', 'hex'))");
        self.queries.execute(&sql).await.map(|()| retained_bytes)
    }

    async fn wait_until_visible(&self, commits: &[&Position]) -> Result<(), Error> {
        wait_until_visible(&self.queries, commits.iter().map(|it| it.transaction).collect()).await
    }

    async fn acknowledge(&self, _: &str, heartbeat: Position) -> Result<(), Error> {
        self.acknowledged.store(heartbeat.commit_start, SeqCst);
        Ok(())
    }
}
