//! The set-up and the slot do the database no harm, and its limits do not stall the follower.

use seawall_tests::{Database, Postgres, Tunnel, eventually, small_or_full};

use crate::PATIENCE;
use crate::process::Process;
use crate::stage::{PostgresStage as Stage, USER_RULE, USERS};

#[tokio::test]
async fn a_generated_column_does_not_break_updates_without_a_warning() {
    let schema = "CREATE TABLE users (id bigint PRIMARY KEY, name text, twice bigint GENERATED ALWAYS AS (2 * id) STORED);
        CREATE TABLE codes (id int PRIMARY KEY, code text NOT NULL, UNIQUE (code, id));
        INSERT INTO users VALUES (1, 'old'); INSERT INTO codes VALUES (1, 'a')";
    let rules = "[[table]]\nname = 'users'\nkeys = [{ keyspace = 'by-name', columns = ['name'] }]
        [[table]]\nname = 'codes'\nkeys = [{ keyspace = 'by-code', columns = ['code'] }]";
    let (stage, _follower) =
        Stage::around(Postgres::start_newest().await, schema, rules).await.follow().await;
    let (postgres, by_name, by_code) =
        (&stage.database, stage.shelf("by-name"), stage.shelf("by-code"));
    by_name.fill(&["old", "other"]).await;
    by_code.fill(&["a", "other"]).await;

    stage.write("UPDATE users SET name = 'new'; UPDATE codes SET code = 'b'").await;
    assert_eq!(by_name.gone(["old", "other"]).await, ["old"]);
    assert_eq!(by_code.gone(["a", "other"]).await, ["a"]);
    if postgres.version().await < 18 {
        return stage.doctor_says(&["after an upgrade to PostgreSQL 18 every UPDATE"]).await;
    }

    // The set-up has chosen the unique index, with which any generated column is harmless.
    postgres.sql("ALTER TABLE codes ADD next int GENERATED ALWAYS AS (id + 1); UPDATE codes SET code = 'c'").await;
    stage.doctor_says(&["`public.users` has", "a generated column that is not STORED would"]).await;

    // An upgrade leaves the publication so.
    postgres.sql("ALTER PUBLICATION seawall_shop SET (publish_generated_columns = none)").await;
    postgres.try_sql("UPDATE users SET name = 'newer'").await.unwrap_err();
    stage.doctor_says(&["a generated column is not published"]).await;
    postgres.sql(&format!("{} UPDATE users SET name = 'newer'", stage.printed_sql().await)).await;
}

#[tokio::test]
async fn no_slot_is_made_that_could_fill_the_disk_unless_the_rules_allow_it() {
    let stage = Stage::prepared(USERS, USER_RULE).await;
    stage.database.set("max_slot_wal_keep_size", "-1").await;

    stage
        .refuses(&stage.database.url(), &["max_slot_wal_keep_size", "allow_unlimited_wal = true"])
        .await;
    assert_eq!(stage.database.sql("SELECT count(*) FROM pg_replication_slots").await, "0");

    stage.write_rules(&format!("allow_unlimited_wal = true\n{USER_RULE}"));
    let (stage, follower) = stage.follow().await;
    // A slot that exists, as after an upgrade, is still used.
    drop(follower);
    stage.write_rules(USER_RULE);
    let _follower = stage.start_follower();
    stage.settle().await;
    assert_eq!(
        stage.database.sql("SELECT slot_name FROM pg_replication_slots").await,
        "seawall_shop"
    );
}

#[tokio::test]
async fn a_transaction_of_a_million_rows_outlasts_the_databases_timeouts_and_clears_only_its_keyspace()
 {
    let postgres = Postgres::start_newest().await;
    let limit =
        if postgres.version().await < 17 { "statement_timeout" } else { "transaction_timeout" };
    let stage = Stage::around(postgres, USERS, USER_RULE).await;
    stage.database.sql(&format!("CREATE ROLE follower LOGIN REPLICATION PASSWORD 'a'; ALTER ROLE follower SET {limit} = '1s';")).await;
    stage.database.sql(&stage.printed_sql().await).await;
    let follower = Process::start(stage.command(&stage.database.url_for("follower:a")));
    stage.first_report().await;
    let (users, other) = (stage.users().await, stage.shelf("other"));
    other.fill(&[1]).await;

    let last = small_or_full(300_099, 1_000_099);
    stage.database.sql(&format!("INSERT INTO users SELECT generate_series(100, {last})")).await;
    let cleared = async || follower.log().contains("too many rows");
    eventually("the transaction is read", 4 * PATIENCE, cleared).await;
    stage.settle().await;

    assert_eq!(users.gone(1..=9).await.len(), 9);
    assert!(other.gone([1]).await.is_empty());
    assert!(!follower.log().contains("timeout"));
}

#[tokio::test]
async fn rows_that_take_longer_to_arrive_than_the_server_waits_get_through() {
    let stage = Stage::prepared(USERS, USER_RULE).await;
    let tunnel = Tunnel::start(stage.database.address()).await;
    let follower = Process::start(stage.command(&Postgres::url_at(tunnel.address())));
    stage.first_report().await;
    let users = stage.users().await;
    tunnel.set_bandwidth(2_500_000);

    stage.write("UPDATE users SET name = repeat('x', 5000000) WHERE id <= 4").await;

    assert_eq!(users.gone(1..=9).await, [1, 2, 3, 4]);
    assert!(!follower.log().contains("not following"));
}
