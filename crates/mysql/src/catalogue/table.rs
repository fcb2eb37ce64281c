//! One table as the catalogue has it.

use super::column::Column;
use crate::Error;
use crate::connection::Queries;

const FOREIGN_KEYS: &str = "SELECT CONSTRAINT_NAME, DELETE_RULE, UPDATE_RULE \
    FROM information_schema.REFERENTIAL_CONSTRAINTS WHERE CONSTRAINT_SCHEMA = ? AND TABLE_NAME = ? ORDER BY 1";
const KEY_COLUMNS: &str = "SELECT CONSTRAINT_NAME, COLUMN_NAME, REFERENCED_TABLE_SCHEMA, REFERENCED_TABLE_NAME, \
    REFERENCED_COLUMN_NAME FROM information_schema.KEY_COLUMN_USAGE \
    WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ? AND REFERENCED_TABLE_NAME IS NOT NULL ORDER BY ORDINAL_POSITION";

/// A table's database and name.
pub(crate) type TableId = (String, String);

pub(super) struct Table {
    pub(super) kind: String,
    pub(super) columns: Vec<Column>,
    /// Only those that act on its rows.
    pub(super) foreign_keys: Vec<ForeignKey>,
}

pub(super) struct ForeignKey {
    pub(super) parent: TableId,
    /// Each of the child's columns with the parent's that it refers to, in lower case.
    pub(super) columns: Vec<(String, String)>,
    pub(super) on_delete: Option<Action>,
    pub(super) on_update: Option<Action>,
}

/// What a foreign key does to a child's row.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Action {
    Cascade,
    SetNull,
}

impl ForeignKey {
    async fn read(queries: &Queries, table: &TableId) -> Result<Vec<Self>, Error> {
        let action = |rule: String| match &*rule {
            "CASCADE" => Some(Action::Cascade),
            "SET NULL" => Some(Action::SetNull),
            _ => None,
        };
        let keys = queries
            .rows::<(String, String, String)>(FOREIGN_KEYS, table.clone())
            .await?
            .into_iter();
        let keys =
            keys.map(|(name, on_delete, on_update)| (name, action(on_delete), action(on_update)));
        let keys = Vec::from_iter(
            keys.filter(|(_, on_delete, on_update)| on_delete.or(*on_update).is_some()),
        );
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let columns: Vec<(String, String, String, String, String)> =
            queries.rows(KEY_COLUMNS, table.clone()).await?;
        let key = |(name, on_delete, on_update): (String, _, _)| {
            let own = || columns.iter().filter(|it| it.0 == name);
            let parent =
                own().next().map(|(_, _, database, table, _)| (database.clone(), table.clone()))?;
            let columns = own()
                .map(|(_, child, .., parent)| (child.to_lowercase(), parent.to_lowercase()))
                .collect();
            Some(Self { parent, columns, on_delete, on_update })
        };
        Ok(keys.into_iter().filter_map(key).collect())
    }
}

impl Table {
    /// Each query names one table, or MariaDB would open them all.
    pub(super) async fn read(queries: &Queries, id: &TableId) -> Result<Option<Self>, Error> {
        let sql = "SELECT TABLE_TYPE FROM information_schema.TABLES WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ?";
        let Some(kind) = queries.rows(sql, id.clone()).await?.pop() else { return Ok(None) };
        let (columns, foreign_keys) =
            (Column::read(queries, &id.0, &id.1).await?, ForeignKey::read(queries, id).await?);
        Ok(Some(Self { kind, columns, foreign_keys }))
    }

    pub(super) fn column(&self, name: &str) -> Result<&Column, String> {
        self.columns
            .iter()
            .find(|column| column.name.to_lowercase() == name.to_lowercase())
            .ok_or_else(|| {
                let all = Vec::from_iter(self.columns.iter().map(|it| it.name.as_str())).join(", ");
                format!("the table has no column `{name}`. Its columns are: {all}")
            })
    }
}
