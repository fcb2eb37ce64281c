//! Which keys and tags a change of a row invalidates.

use seawall_tests::{Database, MySql};

use crate::stage::{MySqlStage as Stage, USER_RULE, USERS};

#[tokio::test]
async fn every_kind_of_write_invalidates_exactly_its_keys() {
    let schema = format!(
        "{USERS} CREATE TABLE audit (id int);
         CREATE TRIGGER carry AFTER INSERT ON audit FOR EACH ROW DELETE FROM users WHERE id = NEW.id"
    );
    let (stage, follower) = Stage::followed(&schema, USER_RULE).await;
    let (users, all) = (stage.shelf::<i64>("user"), Vec::from_iter(1..=16));
    let compress =
        if MySql::is_mariadb() { "" } else { "SET binlog_transaction_compression = ON;" };
    let xa =
        |id, statement| format!("XA START '{id}'; {statement}; XA END '{id}'; XA PREPARE '{id}'");
    let cases: [(&str, &[i64]); 14] = [
        ("INSERT INTO users VALUES (10, 'new', 0)", &[10]),
        ("UPDATE users SET name = 'new' WHERE id IN (1, 2)", &[1, 2]),
        ("REPLACE INTO users VALUES (2, 'newer', 0), (11, 'new', 0)", &[2, 11]),
        ("UPDATE users SET id = 13 WHERE id = 4", &[4, 13]),
        ("BEGIN; DELETE FROM users; ROLLBACK", &[]),
        (
            "BEGIN; DELETE FROM users WHERE id = 5; SAVEPOINT s; DELETE FROM users; ROLLBACK TO s; COMMIT",
            &[5],
        ),
        ("INSERT INTO audit VALUES (3)", &[3]),
        (&xa("p", "DELETE FROM users WHERE id = 6"), &[]),
        ("XA COMMIT 'p'", &[6]),
        ("XA START 'q'; DELETE FROM users WHERE id = 7; XA END 'q'; XA COMMIT 'q' ONE PHASE", &[7]),
        (&format!("{compress} UPDATE users SET name = REPEAT('x', 5000) WHERE id = 8"), &[8]),
        ("SET binlog_row_image = MINIMAL; UPDATE users SET name = 'small' WHERE id = 9", &[9]),
        ("FLUSH BINARY LOGS; DELETE FROM users WHERE id = 1", &[1]),
        ("ANALYZE TABLE users; CREATE TABLE other (id int); INSERT INTO other VALUES (2)", &[]),
    ];
    for (script, expected) in cases {
        users.fill(&all).await;
        stage.write(script).await;
        assert_eq!(users.gone(all.clone()).await, expected, "{script}");
    }
    // A doubt would clear only with the next heartbeat.
    stage.next_heartbeat().await;
    assert_eq!(follower.log().matches("clearing").count(), 2);
}

#[tokio::test]
async fn a_value_of_each_allowed_type_gives_the_key_that_rust_writes() {
    let schema = "CREATE TABLE things (a mediumint NOT NULL, b bigint unsigned NOT NULL, c binary(16) NOT NULL,
        d enum('calm', 'it''s') NOT NULL, e char(5) COLLATE utf8mb4_bin NOT NULL,
        f varchar(9) CHARACTER SET latin1 COLLATE latin1_bin NOT NULL, g date NOT NULL,
        h tinyint unsigned NOT NULL, i varbinary(4) NOT NULL, j char(200) COLLATE utf8mb4_bin NOT NULL,
        k json, l decimal(9, 2), m datetime(3), n time(2), o bit(9), p set('x', 'y'), q point, r year, s boolean NOT NULL)";
    let rules = "[[table]]\nname = 'things'\nkeys = [
        { keyspace = 'first', columns = ['a', 'b', 'c', 'd', 'e'] },
        { keyspace = 'second', columns = ['f', 'g', 'h', 'i', 'j'] }, { keyspace = 'flag', columns = ['s'] }]";
    let (stage, _follower) = Stage::followed(schema, rules).await;
    let mut id = [0u8; 16];
    id[0] = 0xab;
    let (first, second) =
        ((-5, u64::MAX, id, "it's", "ab"), ("café€", "2024-02-29", 200, [0u8, 0xff], "é"));
    let (firsts, seconds) = (stage.shelf("first"), stage.shelf("second"));
    let (other_first, other_second) = ((5, 1, id, "calm", ""), ("", "", 0, [0, 0], ""));
    firsts.fill(&[first, other_first]).await;
    seconds.fill(&[second, other_second]).await;

    let flags = stage.shelf("flag");
    flags.fill(&["true", "1", "false"]).await;

    let row =
        "-5, 18446744073709551615, x'ab', 'it''s', 'ab ', 'café€', '2024-02-29', 200, x'00ff', 'é',
        '{\"a\": [1.5]}', -1.25, NOW(), '10:00:00.5', 257, 'x,y', POINT(1, 2), 2024, TRUE";
    stage.database.sql(&format!("SET NAMES utf8mb4; INSERT INTO things VALUES ({row})")).await;
    stage.next_heartbeat().await;

    assert_eq!(firsts.gone([first, other_first]).await, [first]);
    assert_eq!(seconds.gone([second, other_second]).await, [second]);
    assert_eq!(flags.gone(["true", "1", "false"]).await, ["true", "1"]);
}

#[tokio::test]
async fn the_children_that_a_foreign_key_deletes_or_changes_go_two_levels_deep() {
    let schema = "CREATE TABLE firms (id int PRIMARY KEY, name text); INSERT INTO firms VALUES (1, ''), (2, '');
        CREATE TABLE teams (id int PRIMARY KEY, firm int, FOREIGN KEY (firm) REFERENCES firms (id) ON DELETE CASCADE);
        CREATE TABLE users (id bigint PRIMARY KEY, team int,
            FOREIGN KEY (team) REFERENCES teams (id) ON DELETE SET NULL ON UPDATE CASCADE);
        CREATE TABLE posts (id bigint PRIMARY KEY, team int, FOREIGN KEY (team) REFERENCES teams (id) ON DELETE CASCADE);
        INSERT INTO teams VALUES (1, 1), (2, 2), (3, 2); INSERT INTO users VALUES (1, 1), (2, 2), (3, 3);
        INSERT INTO posts VALUES (1, 1), (2, 2)";
    let rules =
        format!("{USER_RULE}tags = ['team-{{team}}']\n{}", USER_RULE.replace("user", "post"));
    let (stage, _follower) = Stage::followed(schema, &rules).await;
    let (users, posts, teams) = (stage.shelf("user"), stage.shelf("post"), stage.teams().await);
    // The log names a deleted team, so its tag goes alone. The other keys are unknown, and so cleared.
    let cases: [(&str, bool, bool, &[i64]); 4] = [
        ("UPDATE firms SET name = 'new'; INSERT INTO teams VALUES (9, 1)", false, false, &[]),
        ("UPDATE teams SET id = 4 WHERE id = 3", true, false, &[]),
        ("DELETE FROM teams WHERE id = 2", true, true, &[2]),
        ("DELETE FROM firms WHERE id = 1", true, true, &[1, 2]),
    ];
    for (script, users_go, posts_go, teams_gone) in cases {
        tokio::join!(users.fill(&[1]), posts.fill(&[1]), teams.fill(&[1, 2]));
        stage.database.sql(script).await;
        stage.next_heartbeat().await;

        assert_eq!(users.gone([1]).await == [1], users_go, "{script}");
        assert!(posts.gone([1]).await == [1] || !posts_go, "{script}");
        assert_eq!(teams.gone([1, 2]).await, teams_gone, "{script}");
    }
}
