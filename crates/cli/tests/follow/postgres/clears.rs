//! Where the keys cannot be known, the keyspace is cleared and the log says why.

use rustix::process::Signal;
use seawall_tests::{Database, Postgres, Tunnel, eventually};

use crate::PATIENCE;
use crate::process::Process;
use crate::stage::{PostgresStage as Stage, USER_RULE, USERS};

const PARTITIONED: &str =
    "CREATE TABLE users (id bigint PRIMARY KEY, name text) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF users FOR VALUES FROM (0) TO (5);
    CREATE TABLE high (id bigint PRIMARY KEY, name text);
    INSERT INTO users VALUES (1, 'old'); INSERT INTO high VALUES (6, 'old')";

#[tokio::test]
async fn a_truncate_clears_the_tables_keyspaces_and_tags_and_no_other() {
    let (stage, follower) =
        Stage::followed(USERS, &format!("{USER_RULE}tags = ['team-{{team}}']")).await;
    let (users, teams, other) = (stage.users().await, stage.teams().await, stage.shelf("other"));
    other.fill(&[1]).await;

    stage.write("TRUNCATE users").await;

    assert_eq!(users.gone(1..=9).await.len(), 9);
    assert_eq!(teams.gone([1, 2]).await, [1, 2]);
    assert!(other.gone([1]).await.is_empty());
    follower.logs("clearing the keyspace: the table was truncated").await;
    // The first start cleared two keyspaces and the tags.
    stage.readers_see("the clears are counted", |it| it.clears >= 5).await;
}

#[tokio::test]
async fn ddl_that_changes_rows_in_silence_clears_and_upkeep_does_not() {
    let (stage, follower) = Stage::followed(PARTITIONED, USER_RULE).await;
    let users = stage.shelf::<i64>("user");
    let cases = [
        (
            "VACUUM ANALYZE users; CREATE INDEX ON users (name); GRANT SELECT ON users TO PUBLIC",
            false,
        ),
        ("ALTER TABLE users ALTER name TYPE text USING 'new'", true),
        ("ALTER TABLE users ATTACH PARTITION high DEFAULT", true),
        ("TRUNCATE low", true),
        ("ALTER TABLE users DETACH PARTITION high", true),
        ("ALTER TABLE users ADD age int DEFAULT 1", true),
        ("DROP TABLE low", true),
    ];
    for (script, clears) in cases {
        users.fill(&[1]).await;
        stage.database.sql(script).await;
        stage.next_heartbeat().await;
        assert_eq!(users.gone([1]).await == [1], clears, "{script}");
    }
    follower.logs("clearing the keyspace: DDL changed").await;
}

#[tokio::test]
async fn ddl_and_new_rules_are_noticed_after_a_time_without_a_follower() {
    let (stage, follower) = Stage::followed(USERS, USER_RULE).await;
    let (users, by_id) = (stage.users().await, stage.shelf("by-id"));
    by_id.fill(&[1]).await;

    follower.end(Signal::KILL).await;
    stage.write_rules(&format!("{USER_RULE}{}", USER_RULE.replace("\"user\"", "\"by-id\"")));
    let follower = stage.start_follower();
    by_id.goes(&1).await;
    assert!(users.gone(1..=9).await.is_empty());

    follower.end(Signal::KILL).await;
    stage.database.sql("ALTER TABLE users ALTER name TYPE text USING 'new'").await;
    let _follower = stage.start_follower();
    users.goes(&1).await;
}

#[tokio::test]
async fn a_table_that_is_swapped_out_of_the_publication_is_reported_until_it_is_back() {
    let (stage, follower) = Stage::followed(USERS, USER_RULE).await;
    let users = stage.users().await;

    let swap = "BEGIN; CREATE TABLE next (LIKE users INCLUDING ALL);
        ALTER TABLE users RENAME TO last; ALTER TABLE next RENAME TO users; COMMIT";
    stage.database.sql(swap).await;
    users.goes(&1).await;
    follower.logs("`users` is not in the publication").await;
    stage
        .readers_see("why", |it| it.problem.as_ref().is_some_and(|it| it.contains("--print-sql")))
        .await;

    stage.settle().await;
    assert!(!users.caches(&1).await);
    stage.database.sql(&stage.printed_sql().await).await;
    stage.readers_see("it is mended", |it| it.problem.is_none()).await;
    users.fill(&[1]).await;
}

#[tokio::test]
async fn a_key_whose_old_value_is_no_longer_logged_clears() {
    let rules = "[[table]]\nname = 'users'\nkeys = [{ keyspace = 'by-name', columns = ['name'] }]";
    let (stage, follower) = Stage::followed(USERS, rules).await;
    let by_name = stage.shelf("by-name");
    by_name.fill(&["old"]).await;

    let script = "BEGIN; ALTER TABLE users REPLICA IDENTITY DEFAULT; UPDATE users SET name = 'new';
        ALTER TABLE users REPLICA IDENTITY FULL; COMMIT";
    stage.database.sql(script).await;

    by_name.goes(&"old").await;
    follower.logs("the log lacks a changed row's key").await;
}

#[tokio::test]
async fn a_slot_that_is_lost_in_any_way_is_replaced_and_the_keyspace_cleared() {
    let (stage, mut follower) = Stage::followed(USERS, USER_RULE).await;
    let (postgres, users) = (&stage.database, stage.shelf::<i64>("user"));
    postgres.set("max_slot_wal_keep_size", "1MB").await;
    let outgrow = "SELECT pg_logical_emit_message(true, 'a', 'b'), pg_switch_wal(); CHECKPOINT;";
    let losses = [
        "SELECT pg_drop_replication_slot('seawall_shop')".to_owned(),
        "SELECT pg_replication_slot_advance('seawall_shop', pg_current_wal_lsn())".to_owned(),
        outgrow.repeat(3),
        format!(
            "DROP PUBLICATION seawall_shop; UPDATE users SET team = 1; {}",
            stage.printed_sql().await
        ),
    ];
    for loss in losses {
        users.fill(&[100]).await;
        follower.end(Signal::KILL).await;
        let is_free = "SELECT NOT active FROM pg_replication_slots";
        eventually("the slot is free", PATIENCE, async || postgres.sql(is_free).await == "t").await;
        postgres.sql(&loss).await;

        follower = stage.start_follower();

        users.goes(&100).await;
        follower.logs("clearing the keyspace").await;
        stage.next_heartbeat().await;
    }
}

#[tokio::test]
async fn a_partition_that_is_half_detached_clears() {
    let (stage, _follower) = Stage::followed(PARTITIONED, USER_RULE).await;
    let (postgres, users) = (&stage.database, stage.users().await);
    postgres.sql("BEGIN; LOCK users IN ACCESS SHARE MODE; PREPARE TRANSACTION 'reader'").await;

    let detach = "SET lock_timeout = 100; ALTER TABLE users DETACH PARTITION low CONCURRENTLY";
    postgres.try_sql(detach).await.unwrap_err();

    assert_eq!(postgres.sql("SELECT count(*) FROM users").await, "0");
    users.goes(&1).await;
}

#[tokio::test]
async fn a_row_that_cannot_be_sent_costs_a_clear_and_one_internal_error_does_not() {
    let stage = Stage::bare(USERS, USER_RULE).await;
    let in_legacy =
        async |script: &str| stage.database.sql(&format!("\\connect legacy\n{script}")).await;
    stage.database.sql("CREATE DATABASE legacy TEMPLATE template0 ENCODING SQL_ASCII").await;
    let setup = stage.printed_sql().await;
    in_legacy(&format!("{USERS} CREATE TABLE markers (id int PRIMARY KEY); {setup}")).await;
    let tunnel = Tunnel::start(stage.database.address()).await;
    let follower = Process::start(
        stage.command(&format!("{}?dbname=legacy", Postgres::url_at(tunnel.address()))),
    );
    stage.readers_see("it has started", |it| it.problem.is_none()).await;
    let users = stage.users().await;
    let losses = || follower.log().matches("the slot was lost").count();

    // The code of an administrator's command becomes that of an internal error.
    tunnel.replace("57P01", "XX000");
    stage.database.sql("SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots").await;
    follower.logs("not following").await;
    in_legacy("DELETE FROM users WHERE id = 2").await;
    users.goes(&2).await;
    assert_eq!((users.gone(1..=9).await, losses()), (vec![2], 0));

    // First with the true code of invalid text, and then as an internal error that repeats.
    for expected in [1, 2] {
        users.fill(&[9]).await;
        in_legacy("UPDATE users SET name = E'caf\\xe9' WHERE id = 1").await;
        users.goes(&9).await;
        assert_eq!(losses(), expected);
        tunnel.replace("22021", "XX000");
    }
}

#[tokio::test]
async fn renaming_an_enums_value_clears() {
    let schema = "CREATE TYPE mood AS ENUM ('calm'); CREATE TABLE users (id bigint PRIMARY KEY, moods mood[])";
    let (stage, _follower) = Stage::followed(schema, USER_RULE).await;
    let users = stage.users().await;

    stage.database.sql("ALTER TYPE mood RENAME VALUE 'calm' TO 'serene'").await;

    users.goes(&1).await;
}
