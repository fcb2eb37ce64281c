//! The binary log from a slot's position on, as commits with the keys and tags that each has made stale.

mod decoder;
mod position;
mod rows;
mod statement;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use mysql_async::binlog::events::Event;
use mysql_async::prelude::Queryable;
use mysql_async::{BinlogStream, BinlogStreamRequest, Sid};
use parking_lot::Mutex;
use seawall_follow::source::{Commit, RuleSet, Stream, Transaction};
use tokio::time::timeout;

use self::decoder::Decoder;
pub(crate) use self::position::{Place, Position, file_number};
use self::rows::RowReader;
use crate::Error;
use crate::catalogue::Layout;
use crate::connection::{connect, driver_error, failure, in_time};
use crate::server::Flavour;
use crate::settings::Settings;
use crate::slots::Taken;

/// The server sends a sign of life each second, so this is how long one event may take to arrive.
const SILENCE: Duration = Duration::from_secs(60);
/// The codes of a missing grant.
const REFUSED: [&str; 2] = ["1045", "1227"];

/// What a follower's streams share with the rest of it.
pub(crate) struct Shared {
    rules: Arc<RuleSet>,
    /// The database that has the table of slots.
    database: String,
    /// In the order of the rules.
    layouts: Mutex<Vec<Layout>>,
}

impl Shared {
    pub(crate) fn new(rules: Arc<RuleSet>, database: String) -> Self {
        Self { rules, database, layouts: Mutex::default() }
    }

    pub(crate) fn rules(&self) -> &RuleSet {
        &self.rules
    }

    pub(crate) fn set_layouts(&self, layouts: Vec<Layout>) {
        *self.layouts.lock() = layouts;
    }
}

/// The commits of the binary log.
pub struct LogStream {
    events: BinlogStream,
    decoder: Decoder,
    shared: Arc<Shared>,
    /// The heartbeat that the slot was acknowledged at, until it has been given out.
    first: Option<Commit<Position>>,
}

impl LogStream {
    pub(crate) async fn start(
        settings: &Settings,
        flavour: Flavour,
        slot: &str,
        Taken { position, acknowledged }: Taken,
        shared: Arc<Shared>,
    ) -> Result<Self, Error> {
        let first = acknowledged.map(|beat| {
            let mut transaction =
                Transaction::new(Arc::clone(&shared.rules), format!("beat {}", beat.time));
            transaction.set_heartbeat(&beat.content);
            let time = Some(beat.time);
            transaction
                .commit(Position { heartbeat: Some(beat), ..Position::default() }, time)
                .acknowledged(true)
        });
        let rows =
            RowReader::new((shared.database.clone(), crate::slots::TABLE.into()), slot.into());
        let (events, decoder) = (
            open(settings, flavour, &position).await?,
            Decoder::new(Arc::clone(&shared.rules), rows),
        );
        Ok(Self { events, decoder, shared, first })
    }
}

#[async_trait]
impl Stream for LogStream {
    type Position = Position;

    async fn next(&mut self) -> Result<Commit<Position>, Error> {
        let mut commit = self.first.take();
        loop {
            if let Some(commit) = commit {
                return Ok(commit);
            }
            let event = next_event(&mut self.events).await?;
            commit = self.decoder.take(
                &event,
                |table| self.events.get_tme(table),
                &self.shared.layouts.lock(),
            );
            // A compressed transaction's events need no I/O, and the heartbeats must go on meanwhile.
            tokio::task::coop::consume_budget().await;
        }
    }
}

/// Fails unless this user may read the log.
pub(crate) async fn check_grant(
    settings: &Settings,
    flavour: Flavour,
    position: &str,
) -> Result<(), Error> {
    next_event(&mut open(settings, flavour, position).await?).await.map(drop)
}

/// Asks for every transaction that is not in the set of GTIDs `position`.
async fn open(
    settings: &Settings,
    flavour: Flavour,
    position: &str,
) -> Result<BinlogStream, Error> {
    let mut connection = connect(settings).await?;
    // While Redis is down the follower stops reading, which the server must put up with.
    let session = "SET @master_heartbeat_period = 1000000000, net_write_timeout = 86400";
    in_time(connection.query_drop(session)).await?;
    // Two readers with one id would end each other's streams.
    let mut request = BinlogStreamRequest::new(fastrand::u32(1 << 30..));
    match flavour {
        Flavour::MySql => {
            let unreadable = || {
                Error::database(
                    "MySQL: the slot's position is no set of GTIDs",
                    Some("1236".into()),
                )
            };
            request = request.with_gtid().with_gtid_set(sources(position).ok_or_else(unreadable)?);
        }
        Flavour::MariaDb => {
            let session = "SET @mariadb_slave_capability = 4, @slave_connect_state = ?";
            in_time(connection.exec_drop(session, (position,))).await?;
        }
    }
    in_time(connection.get_binlog_stream(request)).await.map_err(with_remedy)
}

async fn next_event(events: &mut BinlogStream) -> Result<Event, Error> {
    let event =
        timeout(SILENCE, events.next()).await.map_err(|_| failure("the log has fallen silent"))?;
    event
        .ok_or_else(|| failure("the stream of changes has ended"))?
        .map_err(driver_error)
        .map_err(with_remedy)
}

fn with_remedy(error: Error) -> Error {
    match REFUSED.iter().any(|code| error.has_code(code)) {
        true => Error::setup(format!(
            "{error}. The follower's user needs `GRANT REPLICATION SLAVE ON *.*`"
        )),
        false => error,
    }
}

/// Reads a set such as `uuid:1-34:tag:1`. The driver takes one entry for each source and tag.
fn sources(set: &str) -> Option<Vec<Sid<'static>>> {
    let mut entries = Vec::new();
    for source in set.split(',').map(str::trim).filter(|source| !source.is_empty()) {
        let (uuid, rest) = source.split_once(':')?;
        let words = Vec::from_iter(rest.split(':'));
        let groups = words.chunk_by(|_, next| next.starts_with(|it: char| it.is_ascii_digit()));
        entries.extend(groups.map(|words| format!("{uuid}:{}", words.join(":"))));
    }
    entries.iter().map(|entry| entry.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_with_tags_becomes_one_entry_for_each() {
        let uuid = "3e11fa47-71ca-11e1-9e33-c80aa9429562";
        let entries = sources(&format!("{uuid}:1-34:40:abc:1,\n{uuid}:b:2-3")).unwrap();
        let expected = ["1-34:40", "abc:1", "b:2-3"].map(|it| format!("{uuid}:{it}"));
        assert_eq!(Vec::from_iter(entries.iter().map(Sid::to_string)), expected);
        assert!(sources("").unwrap().is_empty() && sources("0-1-7").is_none());
    }
}
