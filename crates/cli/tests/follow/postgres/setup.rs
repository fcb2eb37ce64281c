//! The printed set-up, the checks at the start, and logging in.

use seawall_tests::{Certificates, Database, ReservedAddress};

use crate::process::Process;
use crate::stage::{PostgresStage as Stage, USER_RULE, USERS};

#[tokio::test]
async fn a_rule_that_does_not_fit_the_catalogue_is_named_with_its_line_and_its_remedy() {
    let schema = format!(
        "{USERS} CREATE TABLE \"Order\" (id int PRIMARY KEY); CREATE VIEW everyone AS TABLE users;
         CREATE TABLE prices (id numeric PRIMARY KEY, twice int GENERATED ALWAYS AS (2) STORED);
         CREATE UNLOGGED TABLE scratch (id int PRIMARY KEY); CREATE TABLE keyless (id int);
         CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE child () INHERITS (parent);
         CREATE TABLE events (id int PRIMARY KEY, kind text) PARTITION BY HASH (id);
         CREATE TABLE events_0 PARTITION OF events FOR VALUES WITH (MODULUS 1, REMAINDER 0);
         ALTER TABLE events REPLICA IDENTITY FULL"
    );
    let stage = Stage::prepared(&schema, USER_RULE).await;
    let cases = [
        ("order", "id", ["line 2", "Did you mean `public.Order`?"]),
        ("public.nothing", "id", ["line 2", "no table `public.nothing`"]),
        ("Order", "id", ["line 2", "not in the publication `seawall_shop`. Run"]),
        ("everyone", "id", ["line 2", "is a view"]),
        ("scratch", "id", ["line 2", "unlogged"]),
        ("parent", "id", ["line 2", "inherit"]),
        ("events_0", "id", ["line 2", "is a partition"]),
        ("users", "ID", ["line 3", "Its columns are: id, name, team"]),
        ("prices", "id", ["line 3", "the type `numeric`"]),
        ("prices", "twice", ["line 3", "generated"]),
        ("users", "name", ["line 3", "ALTER TABLE public.users REPLICA IDENTITY FULL"]),
        ("keyless", "id", ["line 3", "ALTER TABLE public.keyless REPLICA IDENTITY FULL"]),
        ("events", "kind", ["line 3", "ALTER TABLE public.events_0 REPLICA IDENTITY FULL"]),
    ];
    for (table, column, expected) in cases {
        stage.write_rules(
            &USER_RULE.replace("users", table).replace("\"id\"", &format!("{column:?}")),
        );
        stage.doctor_says(&expected).await;
    }
    assert_eq!(stage.database.sql("SELECT count(*) FROM pg_replication_slots").await, "0");
}

#[tokio::test]
async fn a_server_or_a_publication_that_cannot_be_followed_is_refused_with_its_remedy() {
    let mut stage = Stage::bare(USERS, USER_RULE).await;
    let url = stage.database.url();
    stage.refuses(&url, &["no publication `seawall_shop`", "--print-sql"]).await;
    stage
        .database
        .sql("CREATE PUBLICATION seawall_shop FOR ALL TABLES WITH (publish = 'insert')")
        .await;
    stage.refuses(&url, &["SET (publish = 'insert, update, delete, truncate')"]).await;
    stage
        .database
        .sql(&format!("DROP PUBLICATION seawall_shop; {}", stage.printed_sql().await))
        .await;

    stage.database.sql("SELECT pg_create_physical_replication_slot('seawall_shop')").await;
    stage.refuses(&url, &["another database or program", "slot = "]).await;
    stage.database.sql("SELECT pg_drop_replication_slot('seawall_shop')").await;

    for names in ["*", "ANY 1 (east, \"*\")"] {
        stage.database.set("synchronous_standby_names", names).await;
        stage.refuses(&url, &["List the real standbys by name"]).await;
    }
    stage.database.sql("ALTER SYSTEM SET wal_level = replica").await;
    stage.database.restart().await;
    stage.refuses(&url, &["ALTER SYSTEM SET wal_level = logical"]).await;

    let nobody = ReservedAddress::new();
    stage.refuses(&format!("postgres://a:hunter@{}/b", nobody.address()), &["refused"]).await;
}

#[tokio::test]
async fn the_printed_sql_logs_whole_rows_only_where_it_must_and_can_be_run_again() {
    let schema = format!(
        "{USERS} CREATE TABLE keyless (id int); INSERT INTO keyless VALUES (1);
         CREATE TABLE indexed (id int PRIMARY KEY, email text NOT NULL, CONSTRAINT pair UNIQUE (id, email));
         ALTER TABLE indexed REPLICA IDENTITY USING INDEX pair;
         CREATE SCHEMA \"a.b\"; CREATE TABLE \"a.b\".\"it's \"\"$seawall$\\\" (\"'; --\" int)"
    );
    let rules = format!(
        "{USER_RULE}[[table]]\nname = 'keyless'\ntags = ['all']
         [[table]]\nname = 'indexed'\nkeys = [{{ keyspace = 'by-email', columns = ['email'] }}]
         [[table]]\nname = '''\"a.b\".it's \"$seawall$\\'''\nkeys = [{{ keyspace = 'odd', columns = [\"'; --\"] }}]"
    );
    let (stage, _follower) = Stage::followed(&schema, &rules).await;
    let (users, odd) = (stage.users().await, stage.shelf("odd"));
    odd.fill(&[7]).await;

    stage.database.sql(&stage.printed_sql().await).await;
    stage
        .database
        .sql("UPDATE keyless SET id = 2; INSERT INTO \"a.b\".\"it's \"\"$seawall$\\\" VALUES (7)")
        .await;
    stage.next_heartbeat().await;

    let identities = "SELECT relreplident FROM pg_class WHERE relname IN ('indexed', 'keyless', 'users') ORDER BY relname";
    assert_eq!(stage.database.sql(identities).await, "i\nf\nd");
    assert_eq!(odd.gone([7]).await, [7]);
    assert!(users.gone(1..=9).await.is_empty());

    stage.write_rules(&USER_RULE.replace("\"id\"", "\"di\""));
    let error = stage.database.try_sql(&stage.printed_sql().await).await.unwrap_err();
    assert!(error.contains("has no column di"), "{error}");
}

#[tokio::test]
async fn a_role_with_only_replication_follows_over_scram_and_verified_tls() {
    let (stage, certificates) = (Stage::prepared(USERS, USER_RULE).await, Certificates::generate());
    let url = |password: &str, authority: &Certificates| {
        let url = stage.database.url_for(&format!("follower:{password}"));
        format!("{url}?sslmode=verify-full&sslrootcert={}", authority.ca().display())
    };
    let right = url("hunter%2F2", &certificates);
    stage.database.sql("CREATE ROLE follower LOGIN PASSWORD 'hunter/2'").await;
    stage.refuses(&right, &["does not support TLS"]).await;
    stage.database.enable_tls(&certificates).await;
    stage.refuses(&right, &["ALTER ROLE ... REPLICATION"]).await;
    stage.database.sql("ALTER ROLE follower REPLICATION").await;
    stage.refuses(&url("hunter3", &certificates), &["password authentication failed"]).await;
    stage.refuses(&url("hunter%2F2", &Certificates::generate()), &["certificate"]).await;

    let follower = Process::start(stage.command(&right));
    stage.first_report().await;
    let users = stage.users().await;
    stage.write("DELETE FROM users WHERE id = 1").await;

    assert_eq!(users.gone(1..=9).await, [1]);
    assert!(!follower.log().contains("hunter"));
}

#[tokio::test]
async fn the_printed_sql_changes_nothing_if_it_would_break_the_services_updates() {
    let stage = Stage::bare(USERS, &USER_RULE.replace("\"id\"", "\"name\"")).await;
    // PostgreSQL 14 has no column lists, and so no such trap.
    let has_lists =
        stage.database.try_sql("CREATE PUBLICATION other FOR TABLE users (id)").await.is_ok();

    let outcome = stage.database.try_sql(&stage.printed_sql().await).await;

    assert_eq!(
        outcome.is_err_and(|error| error.contains("does not cover the replica identity")),
        has_lists
    );
    stage.database.sql("UPDATE users SET name = 'new'").await;
}
