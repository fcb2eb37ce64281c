//! What a statement in the log means for a follower. No SQL is parsed beyond its first words.

#[derive(Debug, PartialEq)]
pub(super) enum Statement<'a> {
    Begin,
    /// After a rollback, the log has only what could not be rolled back.
    End,
    /// The XA transaction with this id is about to be prepared, or committed in one phase.
    XaEnd(&'a str),
    XaCommit(&'a str),
    XaRollback(&'a str),
    /// A step within a transaction that changes no row.
    Step,
    /// It changes no row of the service's.
    Harmless,
    /// DDL, which changes only the tables that it names.
    Definition,
    /// A write in statement format, which a trigger or a function may carry to any table.
    Write,
}

impl<'a> Statement<'a> {
    /// `is_in_transaction` tells a write from DDL, which the log has on its own.
    pub(super) fn of(sql: &'a str, is_in_transaction: bool) -> Self {
        let starts =
            |words: &str| sql.get(..words.len()).is_some_and(|it| it.eq_ignore_ascii_case(words));
        let after = |words: &str| starts(words).then(|| sql[words.len()..].trim());
        if let Some(id) = after("XA END") {
            Self::XaEnd(id)
        } else if let Some(id) = after("XA COMMIT") {
            if id.ends_with("ONE PHASE") { Self::End } else { Self::XaCommit(id) }
        } else if let Some(id) = after("XA ROLLBACK") {
            Self::XaRollback(id)
        } else if sql == "BEGIN" || starts("XA START") {
            Self::Begin
        } else if sql == "COMMIT" || sql == "ROLLBACK" {
            Self::End
        } else if starts("SAVEPOINT") || starts("ROLLBACK TO") {
            Self::Step
        } else if sql.contains("mysql.rds_")
            || ["GRANT", "REVOKE", "ANALYZE", "FLUSH"].into_iter().any(starts)
        {
            // RDS writes to tables of its own in statement format, every few minutes.
            Self::Harmless
        } else if is_in_transaction && !starts("CREATE") && !starts("DROP") {
            Self::Write
        } else {
            Self::Definition
        }
    }
}

/// Whether a statement may name this table. A name that could be quoted or encoded in another way always may.
pub(super) fn mentions(sql: &str, table: &str) -> bool {
    let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
    !table.chars().all(is_in_name)
        || sql.split(|it| !is_in_name(it)).any(|word| word.eq_ignore_ascii_case(table))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_is_mentioned_only_by_a_whole_word() {
        assert!(mentions("RENAME TABLE `Users` TO a, b TO shop.users", "users"));
        assert!(!mentions("ALTER TABLE _users_gho ADD users2 int", "users"));
    }

    #[test]
    fn fuzzed_statements_do_no_harm() {
        seawall_fuzz::run(&["XA COMMIT X'61',X'',1", "ROLLBACK TO `é`"], |sql| {
            Statement::of(&String::from_utf8_lossy(sql), true) != Statement::Write
        });
    }
}
