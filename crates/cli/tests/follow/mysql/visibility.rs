//! An event arrives before its commit can be read, and no load in between may be cached.

use std::time::Duration;

use futures_util::future::join_all;
use seawall::Keyspace;
use seawall_tests::{Database, MySql, Pool, eventually, small_or_full};
use tokio::time::sleep;

use crate::PATIENCE;
use crate::stage::{MySqlStage as Stage, USER_RULE, USERS};

fn teams(stage: &Stage) -> Keyspace<i64, i64> {
    let pool = Pool::new(&stage.database.url(), 4);
    let load = move |id: i64| {
        let pool = pool.clone();
        async move { pool.number(format!("SELECT team FROM users WHERE id = {id}")).await }
    };
    stage.clients[0].keyspace("user").l1_ttl(Duration::from_secs(300)).loader(load).build().unwrap()
}

#[tokio::test]
async fn no_commit_that_races_a_loader_leaves_its_old_row_cached() {
    let (stage, _follower) = Stage::followed(USERS, USER_RULE).await;
    let (teams, pool) = (teams(&stage), Pool::new(&stage.database.url(), 4));
    let race = async |id: i64| {
        for team in 2..2 + small_or_full(200, 2500) {
            // The reader loads again as soon as the key is invalidated, and ends only with the new row.
            let read = async {
                while teams.get(&id).await.unwrap().as_deref() != Some(&team) {
                    tokio::task::yield_now().await;
                }
            };
            let write = pool.number(format!("UPDATE users SET team = {team} WHERE id = {id}"));
            let (read, written) = tokio::join!(tokio::time::timeout(PATIENCE, read), write);
            assert!(written.is_ok() && read.is_ok(), "the row before {team} stays cached");
        }
    };
    join_all((1..=4).map(race)).await;
}

#[tokio::test]
async fn a_commit_that_waits_for_a_replica_is_invalidated_only_once_it_can_be_read() {
    let (stage, _follower) = Stage::followed(USERS, USER_RULE).await;
    let (mysql, teams) = (&stage.database, teams(&stage));
    let team = async || *teams.get(&1).await.unwrap().unwrap();
    let prefix = if MySql::is_mariadb() { "rpl_semi_sync_master" } else { "rpl_semi_sync_source" };
    if !MySql::is_mariadb() {
        mysql.sql("INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'").await;
    }
    mysql
        .sql(&format!(
            "SET GLOBAL {prefix}_timeout = 60000, GLOBAL {prefix}_wait_point = AFTER_SYNC"
        ))
        .await;
    assert_eq!(team().await, 1);

    let reader = async {
        let waiting =
            "SELECT count(*) FROM information_schema.PROCESSLIST WHERE info LIKE 'UPDATE users%'";
        eventually("the commit waits", PATIENCE, async || mysql.sql(waiting).await == "1").await;
        // Nothing shows that the follower has the event, so this keeps loading for a while.
        for _ in 0..100 {
            assert_eq!(team().await, 1);
            sleep(Duration::from_millis(10)).await;
        }
        mysql.sql(&format!("SET GLOBAL {prefix}_enabled = OFF")).await;
    };
    // Just after a heartbeat, since the next one would wait first, and keep this commit out of the log.
    stage.next_heartbeat().await;
    let write = format!("SET GLOBAL {prefix}_enabled = ON;UPDATE users SET team = 2 WHERE id = 1");
    tokio::join!(mysql.sql(&write), reader);
    stage.settle().await;

    assert_eq!(team().await, 2);
}
