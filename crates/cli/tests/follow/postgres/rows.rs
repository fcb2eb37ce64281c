//! Which keys and tags a change of a row invalidates.

use std::time::Duration;

use futures_util::future::join_all;
use futures_util::stream;
use seawall::{FilterState, Source};
use seawall_tests::{Database, Origin, eventually};
use tokio::time::sleep;

use crate::PATIENCE;
use crate::stage::{PostgresStage as Stage, USER_RULE, USERS};

#[tokio::test]
async fn every_kind_of_write_invalidates_exactly_its_keys() {
    let schema = format!(
        "{USERS} CREATE TABLE teams (id int PRIMARY KEY); INSERT INTO teams VALUES (0), (1), (2);
         ALTER TABLE users ADD FOREIGN KEY (team) REFERENCES teams ON DELETE CASCADE"
    );
    let (stage, _follower) = Stage::followed(&schema, USER_RULE).await;
    let (users, all) = (stage.shelf::<i64>("user"), Vec::from_iter(1..=16));
    let cases: [(&str, &[i64]); 11] = [
        ("INSERT INTO users VALUES (10, 'new')", &[10]),
        ("UPDATE users SET name = 'new', team = 2 WHERE id IN (1, 2)", &[1, 2]),
        ("DELETE FROM users WHERE id = 3", &[3]),
        ("COPY users (id) FROM STDIN;\n11\n12\n\\.\n", &[11, 12]),
        ("DELETE FROM teams WHERE id = 2", &[1, 2]),
        ("UPDATE users SET id = 13 WHERE id = 4", &[4, 13]),
        ("BEGIN; DELETE FROM users; ROLLBACK", &[]),
        (
            "BEGIN; DELETE FROM users WHERE id = 5; SAVEPOINT s; DELETE FROM users; ROLLBACK TO s; COMMIT",
            &[5],
        ),
        ("BEGIN; DELETE FROM users WHERE id = 6; PREPARE TRANSACTION 'p'", &[]),
        ("COMMIT PREPARED 'p'", &[6]),
        ("SET session_replication_role = replica; DELETE FROM users WHERE id = 7", &[7]),
    ];
    for (script, expected) in cases {
        users.fill(&all).await;
        stage.write(script).await;
        assert_eq!(users.gone(all.clone()).await, expected, "{script}");
    }
}

#[tokio::test]
async fn a_new_row_passes_the_filter_and_replaces_an_absence() {
    let (stage, _follower) = Stage::followed(USERS, USER_RULE).await;
    // The filter takes 20 for a row, so that its absence is cached. It rejects 21.
    let ids = || stream::iter((1..=20).map(Ok::<i64, std::io::Error>));
    let users = stage
        .clients
        .each_ref()
        .map(|it| stage.names(it).bloom(1000, 0.001).all_keys(ids).build().unwrap());
    let is_ready = |it: &seawall::Client| {
        it.health().keyspaces.iter().any(|it| it.filter == Some(FilterState::Ready))
    };
    eventually("the filter is built", PATIENCE, async || stage.clients.iter().all(is_ready)).await;
    for users in &users {
        assert_eq!(users.get(&20).await.unwrap(), None);
        assert_eq!(users.lookup(&21).await.unwrap().source(), Source::Filter);
    }

    stage.write("INSERT INTO users VALUES (20, 'new'), (21, 'new')").await;

    for (users, id) in users.iter().flat_map(|users| [(users, 20), (users, 21)]) {
        assert_eq!(*users.get(&id).await.unwrap().unwrap(), "new");
    }
}

#[tokio::test]
async fn composite_keys_changing_columns_and_tags_go_with_their_old_and_new_values() {
    let rules = "[[table]]\nname = 'users'\ntags = ['team-{team}']\nkeys = [
        { keyspace = 'member', columns = ['team', 'id'] }, { keyspace = 'by-name', columns = ['name'] }]";
    let (stage, _follower) = Stage::followed(USERS, rules).await;
    let (members, by_name) =
        (stage.shelf::<(i32, i64)>("member"), stage.shelf::<String>("by-name"));
    let (pairs, names) = ([(1, 1), (2, 1), (1, 3)], ["old", "a:b {é}", "other"].map(String::from));
    members.fill(&pairs).await;
    by_name.fill(&names).await;
    let teams = stage.teams().await;

    stage.write("UPDATE users SET name = 'a:b {é}', team = 2 WHERE id = 1").await;
    assert_eq!(members.gone(pairs).await, pairs[..2]);
    assert_eq!(by_name.gone(names.clone()).await, names[..2]);
    assert_eq!(teams.gone([1, 2]).await, [1, 2]);

    teams.fill(&[1, 2]).await;
    stage.write("UPDATE users SET team = NULL WHERE id = 1").await;
    assert_eq!(teams.gone([1, 2]).await, [2]);
}

#[tokio::test]
async fn a_value_of_each_allowed_type_gives_the_key_that_rust_writes() {
    let schema = "CREATE EXTENSION citext; CREATE DOMAIN email AS citext; CREATE DOMAIN flag AS bool;
        CREATE TYPE mood AS ENUM ('calm'); ALTER DATABASE postgres SET DateStyle = German;
        ALTER DATABASE postgres SET bytea_output = escape;
        CREATE TABLE things (a smallint, b uuid, c bool, d char(5), e email, f bytea, g date, h mood,
                             i flag, j varchar(9))";
    let rules = "[[table]]\nname = 'things'\noptional = []\nkeys = [
        { keyspace = 'first', columns = ['a', 'b', 'c', 'd', 'e'] },
        { keyspace = 'second', columns = ['f', 'g', 'h', 'i', 'j'] }]";
    let (stage, _follower) = Stage::followed(schema, rules).await;
    let first = (-3i16, "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", true, "ab", "ann@example.com");
    let second = ([0u8, 0xff], "2024-02-29", "calm", false, " x ");
    let (firsts, seconds) = (stage.shelf("first"), stage.shelf("second"));
    firsts.fill(&[first]).await;
    seconds.fill(&[second]).await;

    let row =
        "-3, 'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11', true, 'ab', 'Ann@Example.com', '\\x00ff',
               '2024-02-29', 'calm', false, ' x '";
    stage.write(&format!("INSERT INTO things VALUES ({row})")).await;

    assert_eq!(firsts.gone([first]).await, [first]);
    assert_eq!(seconds.gone([second]).await, [second]);
}

#[tokio::test]
async fn a_key_that_is_stored_out_of_line_is_taken_from_the_old_row() {
    // Two rows' worth of other columns push the key out of the row, short as it is.
    let schema = "CREATE TABLE pages (path text PRIMARY KEY, hits int, body text);
        ALTER TABLE pages ALTER path SET STORAGE EXTERNAL, ALTER body SET STORAGE PLAIN;
        INSERT INTO pages VALUES (repeat('k', 200), 0, repeat('b', 4000))";
    let rules = "[[table]]\nname = 'pages'\nkeys = [{ keyspace = 'page', columns = ['path'] }]";
    let (stage, _follower) = Stage::followed(schema, rules).await;
    let toasted =
        "SELECT pg_relation_size(reltoastrelid) > 0 FROM pg_class WHERE relname = 'pages'";
    assert_eq!(stage.database.sql(toasted).await, "t");
    let (pages, paths) = (stage.shelf("page"), ["k".repeat(200), "other".into()]);
    pages.fill(&paths).await;

    stage.database.sql("UPDATE pages SET hits = 1").await;
    stage.next_heartbeat().await;

    assert_eq!(pages.gone(paths.clone()).await, paths[..1]);
}

#[tokio::test]
async fn a_row_that_moves_between_partitions_loses_its_old_and_new_keys() {
    let schema = "CREATE TABLE users (id bigint PRIMARY KEY, name text) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF users FOR VALUES FROM (0) TO (5);
        CREATE TABLE high (name text, id bigint NOT NULL);
        ALTER TABLE users ATTACH PARTITION high DEFAULT;
        INSERT INTO users VALUES (1, 'ann'), (6, 'bob')";
    let rules = format!(
        "{USER_RULE}[[table]]\nname = 'users'\nkeys = [{{ keyspace = 'by-name', columns = ['name'] }}]"
    );
    let (stage, _follower) = Stage::followed(schema, &rules).await;
    let (users, by_name) = (stage.users().await, stage.shelf("by-name"));
    by_name.fill(&["ann", "bob", "cy", "di"]).await;

    stage
        .write("UPDATE users SET id = 7 WHERE id = 1; UPDATE high SET name = 'cy' WHERE id = 6")
        .await;

    assert_eq!(users.gone(1..=9).await, [1, 6, 7]);
    assert_eq!(by_name.gone(["ann", "bob", "cy", "di"]).await, ["ann", "bob", "cy"]);
}

#[tokio::test]
async fn a_commit_that_waits_for_a_standby_is_invalidated_only_once_it_can_be_read() {
    let (stage, _follower) = Stage::followed(USERS, USER_RULE).await;
    let (postgres, users) = (&stage.database, stage.names(&stage.clients[0]).build().unwrap());
    let name = async || users.get(&1).await.unwrap().unwrap().to_string();
    assert_eq!(name().await, "old");
    postgres.set("synchronous_standby_names", "missing").await;
    // The checkpointer is the last to learn of the setting, and only then do commits wait.
    postgres.sql("CHECKPOINT; CHECKPOINT").await;

    let reader = async {
        let waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
        eventually("the commit waits", PATIENCE, async || postgres.sql(waiting).await == "1").await;
        let held = postgres.sql("SELECT pg_current_wal_flush_lsn()").await;
        let sent = format!("SELECT bool_or(sent_lsn > '{held}') FROM pg_stat_replication");
        eventually("the follower has it", PATIENCE, async || postgres.sql(&sent).await == "t")
            .await;
        assert_eq!(name().await, "old");
        postgres.set("synchronous_standby_names", "").await;
    };
    tokio::join!(postgres.sql("UPDATE users SET name = 'new' WHERE id = 1"), reader);
    stage.settle().await;

    assert_eq!(name().await, "new");
}

#[tokio::test]
async fn a_key_and_a_clear_of_the_tags_are_repeated_after_the_readers_replica_lag() {
    let rules = format!("{USER_RULE}[[table]]\nname = 'teams'\ntags = ['teams']");
    let (stage, _follower) =
        Stage::followed(&format!("{USERS} CREATE TABLE teams (id int)"), &rules).await;
    let replica = Origin::with_rows([1]);
    let lagging = |name| {
        stage.clients[0].keyspace(name).replica_lag(Duration::from_secs(8)).loader(replica.loader())
    };
    let pages = lagging("page").tags(|_, _| vec!["teams".into()]);
    let keyspaces = [lagging("user").build().unwrap(), pages.build().unwrap()];
    let versions = async || {
        join_all(keyspaces.iter().map(async |it| it.get(&1).await.unwrap().unwrap().version)).await
    };
    assert_eq!(versions().await, [1, 1]);
    // A writer learns of the lag within 2.5 s.
    sleep(Duration::from_secs(3)).await;

    stage.database.sql("UPDATE users SET name = 'new' WHERE id = 1; TRUNCATE teams").await;
    stage.next_heartbeat().await;
    assert_eq!(versions().await, [1, 1]);
    replica.bump(1);

    eventually("both are loaded again", PATIENCE, async || versions().await == [2, 2]).await;
}

#[tokio::test]
async fn a_rows_change_reaches_the_page_that_was_made_from_it_on_another_instance() {
    let (stage, _follower) = Stage::followed(USERS, USER_RULE).await;
    let pages = stage.clients.each_ref().map(|client| {
        let names = stage.names(client).build().unwrap();
        let load = move |id: i64| {
            let names = names.clone();
            async move { names.get(&id).await.map(|name| name.map(|it| format!("Hello, {it}"))) }
        };
        client.keyspace::<i64, String>("page").loader(load).build().unwrap()
    });
    for name in ["Ann", "Bea"] {
        stage.write(&format!("UPDATE users SET name = '{name}' WHERE id = 1")).await;
        for pages in &pages {
            assert_eq!(*pages.get(&1).await.unwrap().unwrap(), format!("Hello, {name}"));
        }
    }
}
