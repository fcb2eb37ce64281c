//! Puts the events of the log together into commits.
//!
//! Whatever it does not understand makes it doubt every rule, so that nothing is passed over.

use std::collections::VecDeque;
use std::sync::Arc;

use mysql_async::binlog::BinlogChecksumAlg;
use mysql_async::binlog::events::{Event, EventData, GtidEvent, TableMapEvent};
use seawall_follow::source::{Cause, Commit, RuleSet, Transaction};

use super::position::{Place, Position, file_number};
use super::rows::RowReader;
use super::statement::{Statement, mentions};
use crate::catalogue::Layout;
use crate::slots::Beat;

/// No commit in it is ever taken for visible, so the follower is late and not wrong.
const UNKNOWN_FILE: u64 = u64::MAX;
/// The events that the driver does not know. The first begins a transaction in MariaDB. The others change no
/// row: MySQL's second kind of heartbeat, and MariaDB's statement text, checkpoint, list of GTIDs and start
/// of encryption.
const MARIADB_GTID: u8 = 162;
const WITHOUT_ROWS: [u8; 5] = [41, 160, 161, 163, 164];
/// Past either, the oldest prepared transaction is forgotten, and its commit clears.
const MAX_PREPARED: usize = 10_000;
const MAX_PREPARED_BYTES: usize = 16 << 20;

pub(super) struct Decoder {
    rules: Arc<RuleSet>,
    rows: RowReader,
    /// The number of the file that is being read.
    file: u64,
    open: Option<Open>,
    /// The XA transactions whose commit is yet to come, by their ids.
    prepared: VecDeque<(String, Transaction)>,
}

/// The transaction that is arriving.
struct Open {
    transaction: Transaction,
    /// `None` in MariaDB, where the place is known at the end.
    gtid: Option<Place>,
    time: Option<i64>,
    /// Otherwise it is one statement, with no event of its own for the commit.
    has_begun: bool,
    xa_id: Option<String>,
    heartbeat: Option<Beat>,
    redefines: bool,
}

impl Decoder {
    pub(super) fn new(rules: Arc<RuleSet>, rows: RowReader) -> Self {
        Self { rules, rows, file: UNKNOWN_FILE, open: None, prepared: VecDeque::new() }
    }

    /// Returns the commit that this event completes. `table_of` finds a table by its number in the log.
    pub(super) fn take<'t>(
        &mut self,
        event: &Event,
        table_of: impl FnOnce(u64) -> Option<&'t TableMapEvent<'static>>,
        layouts: &[Layout],
    ) -> Option<Commit<Position>> {
        let (kind, end) = (event.header().event_type_raw(), event.header().log_pos());
        match event.read_data().ok().flatten() {
            Some(EventData::GtidEvent(gtid)) => self.begin_in_mysql(&gtid),
            None if kind == MARIADB_GTID => self.begin_in_mariadb(event),
            Some(EventData::QueryEvent(query)) => self.statement(query.query().trim(), end, layouts),
            Some(EventData::RowsEvent(rows)) => {
                let Some((table, open)) = table_of(rows.table_id()).zip(self.open.as_mut()) else {
                    return self.doubt(event);
                };
                let heartbeat = self.rows.add((&rows, table), layouts, &mut open.transaction);
                open.heartbeat = heartbeat.or(open.heartbeat.take());
                None
            }
            Some(EventData::XidEvent(_)) => self.commit(end),
            Some(EventData::XaPrepareLogEvent(data)) if data.first() == Some(&1) => self.commit(end),
            Some(EventData::XaPrepareLogEvent(_)) => self.prepare(),
            Some(EventData::RotateEvent(rotate)) => {
                self.file = rotated_to(event, rotate.name_raw()).unwrap_or(UNKNOWN_FILE);
                None
            }
            Some(
                EventData::TableMapEvent(_)
                | EventData::FormatDescriptionEvent(_)
                | EventData::PreviousGtidsEvent(_)
                | EventData::HeartbeatEvent
                | EventData::StopEvent
                | EventData::RowsQueryEvent(_)
                | EventData::TransactionContextEvent(_)
                | EventData::ViewChangeEvent(_)
                // The driver gives out its events next. If it cannot, the transaction has no end.
                | EventData::TransactionPayloadEvent(_)
                // These come with a statement, which is judged by itself.
                | EventData::IntvarEvent(_)
                | EventData::RandEvent(_)
                | EventData::UserVarEvent(_),
            ) => None,
            _ if WITHOUT_ROWS.contains(&kind) => None,
            _ => self.doubt(event),
        }
    }

    fn begin_in_mysql(&mut self, gtid: &GtidEvent) -> Option<Commit<Position>> {
        let id = hex::encode(gtid.sid());
        let mut source = [&id[..8], &id[8..12], &id[12..16], &id[16..20], &id[20..]].join("-");
        gtid.tag().iter().for_each(|tag| source.push_str(&format!(":{tag}")));
        let (number, time) = (gtid.gno(), gtid.immediate_commit_timestamp() as i64);
        self.begin(
            format!("{source}:{number} {time}"),
            Some(Place::Gtid { source, number }),
            Some(time),
            false,
        )
    }

    /// The event has a number of eight bytes, a domain of four, and flags.
    fn begin_in_mariadb(&mut self, event: &Event) -> Option<Commit<Position>> {
        const STANDALONE: u8 = 1;
        let Some((id, [flags, ..])) = event.data().split_at_checked(12) else {
            return self.doubt(event);
        };
        let id = format!(
            "{} {} {}",
            hex::encode(id),
            event.header().server_id(),
            event.header().timestamp()
        );
        self.begin(id, None, None, flags & STANDALONE == 0)
    }

    /// Returns the transaction before, if that never ended.
    fn begin(
        &mut self,
        id: String,
        gtid: Option<Place>,
        time: Option<i64>,
        has_begun: bool,
    ) -> Option<Commit<Position>> {
        let transaction = Transaction::new(Arc::clone(&self.rules), id);
        let open = Open {
            transaction,
            gtid,
            time,
            has_begun,
            xa_id: None,
            heartbeat: None,
            redefines: false,
        };
        self.open.replace(open).map(|unended| doubtful(unended.transaction))
    }

    fn statement(&mut self, sql: &str, end: u32, layouts: &[Layout]) -> Option<Commit<Position>> {
        let Some(open) = &mut self.open else { return Some(self.doubt_alone(end)) };
        let mut take_prepared = |id: &str| {
            let place = self.prepared.iter().position(|(own, _)| own == id)?;
            self.prepared.remove(place).map(|(_, transaction)| transaction)
        };
        match Statement::of(sql, open.has_begun) {
            Statement::Begin => open.has_begun = true,
            Statement::XaEnd(id) => open.xa_id = Some(id.into()),
            Statement::Step | Statement::Harmless => {}
            Statement::Write => open.transaction.doubt_all(Cause::NoRows),
            Statement::Definition => {
                open.redefines = true;
                for (rule, layout) in layouts.iter().enumerate() {
                    let mut tables = [&layout.table]
                        .into_iter()
                        .chain(layout.cascades.iter().map(|it| &it.parent));
                    if tables.any(|(_, table)| mentions(sql, table)) {
                        let is_truncate = mentions(sql, "truncate");
                        open.transaction.clear(
                            rule,
                            if is_truncate { Cause::Truncate } else { Cause::Redefined },
                        );
                    }
                }
            }
            Statement::XaCommit(id) => {
                match take_prepared(id) {
                    Some(transaction) => open.transaction = transaction,
                    None => open.transaction.doubt_all(Cause::NoRows),
                }
                open.has_begun = false;
            }
            // A table without transactions keeps its changes, so the keys are invalidated all the same.
            Statement::XaRollback(id) => {
                take_prepared(id)
                    .into_iter()
                    .for_each(|transaction| open.transaction = transaction);
                open.has_begun = false;
            }
            Statement::End => open.has_begun = false,
        }
        if open.has_begun { None } else { self.commit(end) }
    }

    /// Keeps an XA transaction's keys until its commit.
    fn prepare(&mut self) -> Option<Commit<Position>> {
        let Open { transaction, xa_id, .. } = self.open.take()?;
        let Some(id) = xa_id else { return Some(doubtful(transaction)) };
        self.prepared.push_back((id, transaction));
        while self.prepared.len() > MAX_PREPARED
            || self.prepared.iter().map(|(_, it)| it.bytes()).sum::<usize>() > MAX_PREPARED_BYTES
        {
            self.prepared.pop_front();
        }
        None
    }

    fn commit(&mut self, end: u32) -> Option<Commit<Position>> {
        let Open { mut transaction, gtid, time, heartbeat, redefines, .. } = self.open.take()?;
        heartbeat.iter().for_each(|beat| transaction.set_heartbeat(&beat.content));
        let time = heartbeat.as_ref().map(|beat| beat.time).or(time);
        let place = gtid.unwrap_or(Place::InFile { file: self.file, offset: end.into() });
        Some(transaction.commit(Position { place: Some(place), heartbeat, redefines }, time))
    }

    /// The event may have changed any row.
    fn doubt(&mut self, event: &Event) -> Option<Commit<Position>> {
        match &mut self.open {
            Some(open) => open.transaction.doubt_all(Cause::NoRows),
            None => return Some(self.doubt_alone(event.header().log_pos())),
        }
        None
    }

    fn doubt_alone(&self, end: u32) -> Commit<Position> {
        doubtful(Transaction::new(Arc::clone(&self.rules), format!("{} {end}", self.file)))
    }
}

/// The number of the file that a rotation names. A stream's first one comes before the driver knows of checksums,
/// so its name may still end in one.
fn rotated_to(event: &Event, name: &[u8]) -> Option<u64> {
    /// The CRC-32 of any bytes that end in their own CRC-32.
    const RESIDUE: u32 = 0x2144_DF1C;
    let has_checksum = event.calc_checksum(BinlogChecksumAlg::BINLOG_CHECKSUM_ALG_CRC32) == RESIDUE;
    let name = if has_checksum { name.split_last_chunk::<4>()?.0 } else { name };
    file_number(&String::from_utf8_lossy(name))
}

/// Its clears wait for the next heartbeat, which is visible only after it.
fn doubtful(mut transaction: Transaction) -> Commit<Position> {
    transaction.doubt_all(Cause::NoRows);
    transaction.commit(Position::default(), None)
}
