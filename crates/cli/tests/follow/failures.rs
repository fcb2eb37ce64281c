//! Every change arrives, whichever of the follower, Redis and the database fails.

use std::time::Duration;

use rustix::process::Signal;
use seawall_tests::eventually;

use crate::PATIENCE;
use crate::stage::{Stage, USER_RULE, USERS};

#[tokio::test]
async fn a_killed_follower_catches_up_and_leaves_untouched_keys_alone() {
    let (stage, follower) =
        Stage::followed(USERS, &format!("{USER_RULE}tags = ['team-{{team}}']")).await;
    let (users, teams) = (stage.users().await, stage.teams().await);
    stage.next_heartbeat().await;

    follower.end(Signal::KILL).await;
    stage
        .postgres
        .sql("UPDATE users SET name = 'new' WHERE id = 1; DELETE FROM users WHERE id = 3")
        .await;
    let follower = stage.start_follower();
    stage.next_heartbeat().await;

    assert!(!follower.log().contains("clearing"));
    assert_eq!(users.gone(1..=9).await, [1, 3]);
    assert_eq!(teams.gone([1, 2]).await, [1]);
}

#[tokio::test]
async fn what_changes_while_redis_is_down_arrives_afterwards() {
    let (stage, _follower) = Stage::followed(USERS, USER_RULE).await;
    let users = stage.users().await;

    stage.readers_see("it is well", |it| it.problem.is_none()).await;
    stage.redis.kill();
    // More keys than the follower holds, so that the last change waits in the database's log.
    stage.postgres.sql("DELETE FROM users WHERE id = 1").await;
    stage.postgres.sql("INSERT INTO users SELECT generate_series(100, 70000)").await;
    stage.postgres.sql("DELETE FROM users WHERE id = 2").await;
    stage.readers_see("the follower is late", |it| it.problem.is_some()).await;
    stage.redis.restart_from_snapshot().await;
    stage.readers_see("the follower has caught up", |it| it.problem.is_none()).await;
    stage.settle().await;

    assert_eq!(users.gone(1..=9).await, [1, 2]);
}

#[tokio::test]
async fn a_delete_that_redis_loses_after_the_followers_death_is_made_again() {
    let (stage, follower) = Stage::followed(USERS, USER_RULE).await;
    let users = stage.users().await;
    let entry = stage.redis.command(["GET", "shop:user:1"]).await;
    stage.postgres.sql("DELETE FROM users WHERE id = 1").await;
    stage.next_heartbeat().await;
    stage.next_heartbeat().await;

    follower.end(Signal::KILL).await;
    stage.redis.command(seawall_tests::words!["SET", "shop:user:1", entry.bytes()]).await;
    let _follower = stage.start_follower();
    stage.settle().await;

    assert_eq!(users.gone(1..=9).await, [1]);
}

#[tokio::test]
async fn a_second_follower_takes_over_from_a_dead_one_and_from_a_frozen_one() {
    let (stage, mut working) = Stage::followed(USERS, USER_RULE).await;
    let users = stage.users().await;
    for (id, signal) in [(1, Signal::KILL), (2, Signal::STOP)] {
        let waiting = stage.start_follower();
        waiting.logs("standing by").await;
        stage.settle().await;
        assert!(!waiting.log().contains("following"));

        working.signal(signal);
        stage.write(&format!("DELETE FROM users WHERE id = {id}")).await;

        assert_eq!(users.gone(1..=9).await, Vec::from_iter(1..=id));
        working = waiting;
    }
}

#[tokio::test]
async fn the_database_can_shut_down_and_crash_under_a_follower() {
    let (mut stage, follower) = Stage::followed(USERS, USER_RULE).await;
    let users = stage.users().await;

    stage.postgres.stop().await;
    stage.postgres.restart().await;
    stage.write("DELETE FROM users WHERE id = 1").await;
    stage.postgres.restart().await;
    stage.postgres.sql("DELETE FROM users WHERE id = 2").await;
    stage.next_heartbeat().await;

    assert_eq!(users.gone(1..=9).await, [1, 2]);
    assert!(follower.end(Signal::TERM).await.success());
}

#[tokio::test]
async fn readers_report_a_late_follower_until_it_is_removed() {
    let (stage, follower) =
        Stage::followed(USERS, &format!("late_after = '5s'\n{USER_RULE}")).await;
    let remove =
        async || stage.command(&stage.postgres.url()).arg("--remove").output().await.unwrap();
    stage.readers_see("it is well", |it| it.slot == "seawall_shop" && it.problem.is_none()).await;
    assert!(String::from_utf8_lossy(&remove().await.stderr).contains("Stop every follower first"));

    follower.end(Signal::KILL).await;
    stage.redis.command(["FLUSHALL"]).await;
    stage
        .readers_see("it is late", |it| it.problem.as_ref().is_some_and(|it| it.contains("late")))
        .await;
    assert!(!stage.clients[0].health().is_healthy());

    assert!(remove().await.status.success());
    assert_eq!(stage.postgres.sql("SELECT count(*) FROM pg_replication_slots").await, "0");
    eventually("it is forgotten", PATIENCE, async || stage.clients[0].health().is_healthy()).await;
}

#[tokio::test]
async fn the_slot_moves_on_while_only_other_tables_are_written() {
    let (stage, follower) = Stage::followed(USERS, USER_RULE).await;
    let (postgres, users) = (&stage.postgres, stage.users().await);
    postgres.sql("CREATE TABLE other AS SELECT generate_series(1, 50000)").await;
    stage.readers_see("the log is retained", |it| it.retained_wal_bytes > 1_000_000).await;

    let written = postgres.sql("SELECT pg_current_wal_lsn()").await;
    let passed = format!("SELECT confirmed_flush_lsn > '{written}' FROM pg_replication_slots");
    eventually("the slot moves", 2 * PATIENCE, async || {
        tokio::time::sleep(Duration::from_millis(500)).await;
        postgres.sql(&passed).await == "t"
    })
    .await;

    // The next stream begins with an acknowledged heartbeat, so there is nothing to doubt.
    follower.end(Signal::KILL).await;
    let follower = stage.start_follower();
    stage.next_heartbeat().await;
    assert!(users.gone(1..=9).await.is_empty());
    assert!(!follower.log().contains("clearing"));
}
