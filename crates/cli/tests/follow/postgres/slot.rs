//! What becomes of the slot.

use std::time::Duration;

use rustix::process::Signal;
use seawall_tests::{Database, eventually};

use crate::PATIENCE;
use crate::stage::{PostgresStage as Stage, USER_RULE, USERS};

#[tokio::test]
async fn readers_report_a_late_follower_until_it_is_removed() {
    let (stage, follower) =
        Stage::followed(USERS, &format!("late_after = '5s'\n{USER_RULE}")).await;
    let remove =
        async || stage.command(&stage.database.url()).arg("--remove").output().await.unwrap();
    stage.readers_see("it is well", |it| it.slot == "seawall_shop" && it.problem.is_none()).await;
    assert!(String::from_utf8_lossy(&remove().await.stderr).contains("Stop every follower first"));

    follower.end(Signal::KILL).await;
    stage.redis.command(["FLUSHALL"]).await;
    stage
        .readers_see("it is late", |it| it.problem.as_ref().is_some_and(|it| it.contains("late")))
        .await;
    assert!(!stage.clients[0].health().is_healthy());

    assert!(remove().await.status.success());
    assert_eq!(stage.database.sql("SELECT count(*) FROM pg_replication_slots").await, "0");
    eventually("it is forgotten", PATIENCE, async || stage.clients[0].health().is_healthy()).await;
}

#[tokio::test]
async fn the_slot_moves_on_while_only_other_tables_are_written() {
    let (stage, follower) = Stage::followed(USERS, USER_RULE).await;
    let (postgres, users) = (&stage.database, stage.users().await);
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
