//! Where the log has no rows, or has lost them, the keyspace is cleared.

use rustix::process::Signal;
use seawall_tests::{Database, MySql, eventually};

use crate::PATIENCE;
use crate::stage::{MySqlStage as Stage, USER_RULE, USERS};

#[tokio::test]
async fn nothing_that_changes_rows_without_logging_them_is_passed_over() {
    let (stage, follower) = Stage::followed(USERS, USER_RULE).await;
    let (users, file) = (stage.shelf::<i64>("user"), stage.database.file("rows"));
    let as_statement = "SET binlog_format = STATEMENT";
    let file = file.display();
    let mut scripts = vec![
        format!("{as_statement}; UPDATE users SET name = 'new' WHERE id = 1"),
        // This is logged as events that the follower does not know.
        format!(
            "SELECT 20, 'a', 0 INTO OUTFILE '{file}'; {as_statement}; LOAD DATA INFILE '{file}' INTO TABLE users"
        ),
        "TRUNCATE users".to_owned(),
        "CREATE TABLE next LIKE users; INSERT INTO next VALUES (1, 'new', 0)".to_owned(),
        "RENAME TABLE users TO last, next TO users".to_owned(),
        "ALTER TABLE users ADD age int FIRST".to_owned(),
    ];
    scripts.extend(MySql::is_mariadb().then(|| {
        "SET GLOBAL log_bin_compress = ON; UPDATE users SET name = REPEAT('x', 5000); \
         SET GLOBAL log_bin_compress = OFF"
            .to_owned()
    }));
    for script in scripts {
        users.fill(&[1]).await;
        stage.database.sql(&script).await;
        stage.next_heartbeat().await;
        assert_eq!(users.gone([1]).await, [1], "{script}");
    }
    follower.logs("the table was truncated").await;

    // The table is followed in its new form.
    users.fill(&[1, 2]).await;
    stage.write("UPDATE users SET age = 2").await;
    assert_eq!(users.gone([1, 2]).await, [1]);
}

#[tokio::test]
async fn a_purged_log_and_a_commit_whose_rows_were_in_it_each_cost_a_clear() {
    let (stage, follower) = Stage::followed(USERS, USER_RULE).await;
    let (mysql, users) = (&stage.database, stage.users().await);
    follower.end(Signal::KILL).await;
    mysql.sql("XA START 'p'; DELETE FROM users WHERE id = 6; XA END 'p'; XA PREPARE 'p'").await;
    mysql.sql("DELETE FROM users WHERE id = 1; FLUSH BINARY LOGS").await;
    eventually("the log is purged", PATIENCE, async || {
        !mysql
            .sql("PURGE BINARY LOGS TO 'binlog.000002'; SHOW BINARY LOGS")
            .await
            .contains("000001")
    })
    .await;

    let follower = stage.start_follower();
    users.goes(&9).await;
    follower.logs("the slot was lost").await;
    stage.next_heartbeat().await;
    users.fill(&[2, 6]).await;
    stage.write("DELETE FROM users WHERE id = 2").await;
    assert_eq!(users.gone([2, 6]).await, [2]);

    mysql.sql("XA COMMIT 'p'").await;
    users.goes(&6).await;
}

#[tokio::test]
async fn a_follower_that_takes_over_after_the_position_has_moved_clears_nothing() {
    let (stage, follower) = Stage::followed(USERS, USER_RULE).await;
    let users = stage.users().await;
    let has_moved = async || {
        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
        stage.database.sql("SELECT count(acknowledged) FROM seawall_followers").await == "1"
    };
    eventually("the position moves", 2 * PATIENCE, has_moved).await;

    follower.end(Signal::KILL).await;
    stage.database.sql("DELETE FROM users WHERE id = 1").await;
    let follower = stage.start_follower();
    stage.next_heartbeat().await;

    assert_eq!(users.gone(1..=9).await, [1]);
    assert!(!follower.log().contains("clearing"));
}
