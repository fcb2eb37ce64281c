//! The changes of other rows by which foreign keys change a table, which the log does not show.

use std::collections::BTreeSet;

use seawall_follow::source::Rule;

use super::column::Form;
use super::table::{Action, ForeignKey, Table, TableId};

/// A change of a parent's row, at any level, that may reach a rule's table.
pub(crate) struct Cascade {
    pub(crate) parent: TableId,
    pub(crate) event: ParentEvent,
    /// Where the parent's row has the values of the rule's columns, if it has them all.
    pub(crate) columns: Option<Vec<(usize, Form)>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ParentEvent {
    Delete,
    /// Of one of the columns at these places.
    Update(Vec<usize>),
}

impl Cascade {
    pub(super) fn version(&self) -> String {
        let event = match &self.event {
            ParentEvent::Delete => "delete".to_owned(),
            ParentEvent::Update(places) => places.iter().map(|place| format!(" {place}")).collect(),
        };
        format!("{} {} {event} {}", self.parent.0, self.parent.1, self.columns.is_some())
    }
}

/// Walks up from the rule's table. Fails if a parent cannot be read.
pub(super) fn cascades_into<'a>(
    root: &TableId,
    rule: &Rule,
    table_of: impl Fn(&TableId) -> Result<&'a Table, String>,
) -> Result<Vec<Cascade>, String> {
    let every_column = table_of(root)?.columns.iter().map(|column| column.place).collect();
    let events = [ParentEvent::Delete, ParentEvent::Update(every_column)];
    let mut to_explain = Vec::from(events.map(|event| (root.clone(), event, true)));
    let (mut cascades, mut seen) = (Vec::new(), BTreeSet::new());
    while let Some((id, event, is_root)) = to_explain.pop() {
        let child = table_of(&id)?;
        for key in &child.foreign_keys {
            let parent = table_of(&key.parent)?;
            for event in causes(&event, key, child, parent)? {
                let columns = is_root.then(|| in_parent(rule, key, parent)).flatten();
                cascades.push(Cascade {
                    parent: key.parent.clone(),
                    event: event.clone(),
                    columns,
                });
                if seen.insert((key.parent.clone(), event.clone())) {
                    to_explain.push((key.parent.clone(), event, false));
                }
            }
        }
    }
    Ok(cascades)
}

/// The events in a parent by which this key causes `event` in its child.
fn causes(
    event: &ParentEvent,
    key: &ForeignKey,
    child: &Table,
    parent: &Table,
) -> Result<Vec<ParentEvent>, String> {
    let ParentEvent::Update(changed) = event else {
        return Ok(Vec::from_iter(
            (key.on_delete == Some(Action::Cascade)).then_some(ParentEvent::Delete),
        ));
    };
    if !key
        .columns
        .iter()
        .any(|(own, _)| child.column(own).is_ok_and(|it| changed.contains(&it.place)))
    {
        return Ok(Vec::new());
    }
    let referenced: Result<_, String> =
        key.columns.iter().map(|(_, it)| Ok(parent.column(it)?.place)).collect();
    let delete = (key.on_delete == Some(Action::SetNull)).then_some(ParentEvent::Delete);
    Ok(delete
        .into_iter()
        .chain(key.on_update.and(Some(ParentEvent::Update(referenced?))))
        .collect())
}

fn in_parent(rule: &Rule, key: &ForeignKey, parent: &Table) -> Option<Vec<(usize, Form)>> {
    let find = |name: &String| {
        let (_, referenced) = key.columns.iter().find(|(own, _)| *own == name.to_lowercase())?;
        let column = parent.column(referenced).ok().filter(|column| column.is_exact())?;
        Some((column.place, column.form(rule, name).ok()?))
    };
    rule.columns().iter().map(find).collect()
}
