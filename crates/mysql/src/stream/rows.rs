//! Reads the rows of an event: those of the rules' tables, of their parents, and of the slots.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::slice;

use mysql_async::Value;
use mysql_async::binlog::events::{RowsEventData, TableMapEvent};
use mysql_async::binlog::row::BinlogRow;
use mysql_async::binlog::value::BinlogValue;
use seawall_follow::source::{Cause, Cell, Transaction};

use crate::catalogue::{Cascade, Form, Layout, ParentEvent, TableId};
use crate::slots::{Beat, HEARTBEAT_COLUMN, LOGGED_COLUMN, SLOT_COLUMN, TIME_COLUMN};

/// A row's values by the places of their columns. A session may have the log leave some out.
type Image = Vec<Option<BinlogValue<'static>>>;

/// An insert has no old row, and a delete no new one.
struct RowChange {
    old: Option<Image>,
    new: Option<Image>,
}

pub(super) struct RowReader {
    slots: TableId,
    slot: String,
}

impl RowReader {
    pub(super) fn new(slots: TableId, slot: String) -> Self {
        Self { slots, slot }
    }

    /// Adds what the event has made stale. Returns the slot's heartbeat, if the event is one.
    pub(super) fn add(
        &self,
        (event, table): (&RowsEventData<'_>, &TableMapEvent<'_>),
        layouts: &[Layout],
        transaction: &mut Transaction,
    ) -> Option<Beat> {
        // Whether the server ignores their case is one more setting, and a needless invalidation is harmless.
        let (database, name) =
            (table.database_name().to_lowercase(), table.table_name().to_lowercase());
        let is_it = |id: &TableId| id.1.to_lowercase() == name && id.0.to_lowercase() == database;
        let changes = std::cell::LazyCell::new(|| read(event, table));
        for (rule, layout) in layouts.iter().enumerate() {
            let cascades = Vec::from_iter(layout.cascades.iter().filter(|it| is_it(&it.parent)));
            if transaction.is_cleared(rule) || cascades.is_empty() && !is_it(&layout.table) {
                continue;
            }
            let Some(changes) = &*changes else {
                transaction.doubt(rule, Cause::UnreadableKey);
                continue;
            };
            for change in changes.iter().filter(|_| is_it(&layout.table)) {
                change.add_own(rule, layout, transaction);
            }
            for cascade in cascades {
                changes.iter().for_each(|it| it.add_children(rule, layout, cascade, transaction));
            }
        }
        let changes = is_it(&self.slots).then(|| changes.as_ref()).flatten()?;
        changes.iter().find_map(|change| change.heartbeat(&self.slot))
    }
}

/// `None` if the driver cannot read them. It indexes without checks, so it may also panic.
fn read(event: &RowsEventData<'_>, table: &TableMapEvent<'_>) -> Option<Vec<RowChange>> {
    let [old_places, new_places] = [event.columns_before_image(), event.columns_after_image()]
        .map(|present| Vec::from_iter(present.into_iter().flat_map(|it| it.iter_ones())));
    let image = |row: BinlogRow, places: &[usize]| {
        let mut image = vec![None; places.last().map_or(0, |last| last + 1)];
        places.iter().zip(row.unwrap()).for_each(|(place, value)| image[*place] = Some(value));
        image
    };
    let change = |(old, new): (Option<_>, Option<_>)| RowChange {
        old: old.map(|row| image(row, &old_places)),
        new: new.map(|row| image(row, &new_places)),
    };
    catch_unwind(AssertUnwindSafe(|| event.rows(table).map(|it| it.ok().map(change)).collect()))
        .ok()?
}

fn value(image: &Option<Image>, place: usize) -> Option<&BinlogValue<'static>> {
    image.as_ref()?.get(place)?.as_ref()
}

impl RowChange {
    fn add_own(&self, rule: usize, layout: &Layout, transaction: &mut Transaction) {
        let is_update = self.old.is_some() && self.new.is_some();
        match (&layout.columns, &layout.watched) {
            // The rule is suspended.
            (None, _) => {}
            (_, Some(watched)) if is_update && !self.may_change(watched) => {}
            (Some(columns), _) => {
                self.cells(columns).for_each(|it| transaction.add_row(rule, &it, &layout.nullable))
            }
        }
    }

    /// This is a change of the cascade's parent.
    fn add_children(
        &self,
        rule: usize,
        layout: &Layout,
        cascade: &Cascade,
        transaction: &mut Transaction,
    ) {
        let acts = match &cascade.event {
            ParentEvent::Delete => self.new.is_none(),
            ParentEvent::Update(places) => {
                self.old.is_some() && self.new.is_some() && self.may_change(places)
            }
        };
        match &cascade.columns {
            _ if !acts => {}
            None => transaction.doubt(rule, Cause::Cascade),
            Some(columns) => {
                let set_null =
                    layout.nullable.iter().all(|it| *it).then(|| vec![Cell::Null; columns.len()]);
                self.cells(columns)
                    .chain(set_null)
                    .for_each(|it| transaction.add_row(rule, &it, &layout.nullable));
            }
        }
    }

    /// A column that an update's new row lacks is unchanged.
    fn may_change(&self, places: &[usize]) -> bool {
        let differs = |place: &usize| {
            value(&self.new, *place).is_some_and(|new| Some(new) != value(&self.old, *place))
        };
        places.iter().any(differs)
    }

    /// Those of the old row and of the new one, in each way that the service may write them.
    fn cells(&self, columns: &[(usize, Form)]) -> impl Iterator<Item = Vec<Cell>> {
        let rows = move |image: &Option<Image>| {
            columns.iter().fold(vec![Vec::new()], |rows, (place, form)| {
                let cells = match value(image, *place).or(value(&self.old, *place)) {
                    Some(BinlogValue::Value(value)) => form.cells(value),
                    _ => vec![Cell::Unknown],
                };
                let longer = rows.iter().flat_map(|row| {
                    cells.iter().map(|it| [&row[..], slice::from_ref(it)].concat())
                });
                longer.collect()
            })
        };
        [&self.old, &self.new].into_iter().filter(|image| image.is_some()).flat_map(rows)
    }

    fn heartbeat(&self, slot: &str) -> Option<Beat> {
        let plain = |place| match value(&self.new, place).or(value(&self.old, place))? {
            BinlogValue::Value(value) => Some(value),
            _ => None,
        };
        match [SLOT_COLUMN, TIME_COLUMN, HEARTBEAT_COLUMN, LOGGED_COLUMN].map(plain) {
            [
                Some(Value::Bytes(name)),
                Some(Value::Int(time)),
                Some(Value::Bytes(content)),
                Some(Value::Bytes(logged)),
            ] if name == slot.as_bytes() && self.may_change(&[TIME_COLUMN]) => Some(Beat {
                time: *time,
                content: content.clone(),
                logged: String::from_utf8_lossy(logged).into(),
            }),
            _ => None,
        }
    }
}
