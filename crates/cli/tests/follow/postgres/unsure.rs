//! Tables whose changes the follower might not see, or whose keys it might spell wrongly.

use seawall_tests::{Database, Postgres, Tunnel};

use crate::process::Process;
use crate::stage::{PostgresStage as Stage, USER_RULE, USERS};

const BY_EMAIL: &str =
    "[[table]]\nname = 'users'\nkeys = [{ keyspace = 'by-email', columns = ['email'] }]\n";

#[tokio::test]
async fn a_collation_that_ignores_case_needs_a_rule_that_says_how_keys_are_folded() {
    let schema = "CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
        CREATE TABLE users (email text COLLATE loose PRIMARY KEY); INSERT INTO users VALUES ('Ann@X')";
    let stage = Stage::prepared(schema, BY_EMAIL).await;
    stage.doctor_says(&["the collation `loose`", "lowercase = [\"email\"]"]).await;

    stage.write_rules(&format!("{BY_EMAIL}lowercase = true"));
    let (stage, _follower) = stage.follow().await;
    let by_email = stage.shelf("by-email");
    by_email.fill(&["ann@x", "bob@x"]).await;
    stage.write("DELETE FROM users").await;

    assert_eq!(by_email.gone(["ann@x", "bob@x"]).await, ["ann@x"]);
}

#[tokio::test]
async fn a_new_partition_takes_deletes_and_leaves_no_stale_key() {
    let schema = "CREATE TABLE users (id int, email text) PARTITION BY LIST (id)";
    let (stage, _follower) = Stage::followed(schema, BY_EMAIL).await;
    let by_email = stage.shelf("by-email");
    stage.database.sql("CREATE TABLE one PARTITION OF users FOR VALUES IN (1); INSERT INTO users VALUES (1, 'ann')").await;
    stage.next_heartbeat().await;
    by_email.fill(&["ann", "bob"]).await;

    stage.write("DELETE FROM users").await;
    assert_eq!(by_email.gone(["ann", "bob"]).await, ["ann"]);

    // As after a set-up by an owner who may not create the trigger that mends new partitions.
    stage.database.sql("DROP EVENT TRIGGER seawall_partitions").await;
    stage.doctor_says(&["a new partition does not", "refuses UPDATE and DELETE"]).await;
    stage
        .database
        .sql("CREATE TABLE two PARTITION OF users (PRIMARY KEY (id)) FOR VALUES IN (2)")
        .await;
    let remedy = "ALTER TABLE public.two REPLICA IDENTITY FULL";
    stage.readers_see("why", |it| it.problem.as_ref().is_some_and(|it| it.contains(remedy))).await;
    stage.settle().await;
    assert_eq!(by_email.gone(["bob"]).await, ["bob"]);
    assert!(!by_email.caches(&"bob").await);
}

#[tokio::test]
async fn a_partition_that_does_not_log_a_watched_column_suspends_its_rule() {
    let schema = "CREATE TABLE users (id bigint PRIMARY KEY, name text) PARTITION BY LIST (id)";
    let (stage, follower) = Stage::followed(schema, &format!("{USER_RULE}watch = ['name']")).await;

    let script = "DROP EVENT TRIGGER seawall_partitions; CREATE TABLE one PARTITION OF users FOR VALUES IN (1)";
    stage.database.sql(script).await;

    follower.logs("the log lacks the old values of `public.one.name`").await;
}

#[tokio::test]
async fn a_table_that_a_publication_lists_as_excluded_is_not_taken_for_published() {
    let stage = Stage::prepared(USERS, USER_RULE).await;
    // The follower reads this view in place of the catalogue's table, which has the column from version 19 on.
    let view = "CREATE VIEW rel_as_in19 AS SELECT oid, prpubid, prrelid, prrelid = 'users'::regclass AS prexcept
        FROM pg_publication_rel";
    stage.database.sql(view).await;
    let tunnel = Tunnel::start(stage.database.address()).await;
    tunnel.replace("pg_publication_rel", "public.rel_as_in19");

    let follower = Process::start(stage.command(&Postgres::url_at(tunnel.address())));

    follower.logs("`users` is not in the publication").await;
    stage.first_report().await;
    assert!(!stage.shelf("user").caches(&1).await);
}

#[tokio::test]
async fn nothing_that_the_rules_name_is_cached_while_the_publication_is_gone() {
    let (stage, _follower) = Stage::followed(USERS, USER_RULE).await;
    let users = stage.users().await;

    stage.database.sql("DROP PUBLICATION seawall_shop").await;
    stage
        .readers_see("why", |it| it.problem.as_ref().is_some_and(|it| it.contains("--print-sql")))
        .await;
    users.goes(&1).await;
    assert!(!users.caches(&1).await);

    stage.database.sql(&stage.printed_sql().await).await;
    stage.readers_see("it is mended", |it| it.problem.is_none()).await;
    users.fill(&[1]).await;
}
