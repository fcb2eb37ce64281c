//! Every change arrives, whichever of the follower, Redis and the database fails.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use seawall::Source;
use seawall_tests::{Database, Pool, Tunnel, eventually};
use tempfile::TempDir;
use tokio::time::sleep;

use crate::PATIENCE;
use crate::process::Process;
use crate::stage::{Stage, USER_RULE, USERS};

on_both!(
    a_database_that_is_put_back_to_a_snapshot_costs_a_clear,
    a_follower_that_has_lost_the_database_leaves_its_suspensions_to_the_next,
    a_killed_follower_catches_up_and_leaves_untouched_keys_alone,
    what_changes_while_redis_is_down_arrives_afterwards,
    a_delete_that_redis_loses_after_the_followers_death_is_made_again,
    a_second_follower_takes_over_from_a_dead_one_and_from_a_frozen_one,
    the_database_can_shut_down_and_crash_under_a_follower,
    after_a_replica_that_lacks_the_last_commits_is_promoted_every_value_equals_its_row,
);

async fn a_killed_follower_catches_up_and_leaves_untouched_keys_alone<D: Database>() {
    let (stage, follower) =
        Stage::<D>::followed(USERS, &format!("{USER_RULE}tags = ['team-{{team}}']")).await;
    let (users, teams) = (stage.users().await, stage.teams().await);
    stage.next_heartbeat().await;

    follower.end(Signal::KILL).await;
    stage
        .database
        .sql("UPDATE users SET name = 'new' WHERE id = 1; DELETE FROM users WHERE id = 3")
        .await;
    let follower = stage.start_follower();
    stage.next_heartbeat().await;

    assert!(!follower.log().contains("clearing"));
    assert_eq!(users.gone(1..=9).await, [1, 3]);
    assert_eq!(teams.gone([1, 2]).await, [1]);
}

async fn what_changes_while_redis_is_down_arrives_afterwards<D: Database>() {
    let (stage, _follower) = Stage::<D>::followed(USERS, USER_RULE).await;
    let users = stage.users().await;

    stage.readers_see("it is well", |it| it.problem.is_none()).await;
    stage.redis.kill();
    // More keys than the follower holds, so that the last change waits in the database's log.
    stage.database.sql("DELETE FROM users WHERE id = 1").await;
    stage
        .database
        .sql(&format!("INSERT INTO users (id) SELECT n FROM {}", D::numbers(100, 70_000)))
        .await;
    stage.database.sql("DELETE FROM users WHERE id = 2").await;
    stage.readers_see("the follower is late", |it| it.problem.is_some()).await;
    stage.redis.restart_from_snapshot().await;
    stage.readers_see("the follower has caught up", |it| it.problem.is_none()).await;
    stage.settle().await;

    assert_eq!(users.gone(1..=9).await, [1, 2]);
}

async fn a_delete_that_redis_loses_after_the_followers_death_is_made_again<D: Database>() {
    let (stage, follower) = Stage::<D>::followed(USERS, USER_RULE).await;
    let users = stage.users().await;
    let entry = stage.redis.command(["GET", "shop:user:1"]).await;
    stage.database.sql("DELETE FROM users WHERE id = 1").await;
    stage.next_heartbeat().await;
    stage.next_heartbeat().await;

    follower.end(Signal::KILL).await;
    stage.redis.command(seawall_tests::words!["SET", "shop:user:1", entry.bytes()]).await;
    let _follower = stage.start_follower();
    stage.settle().await;

    assert_eq!(users.gone(1..=9).await, [1]);
}

async fn a_second_follower_takes_over_from_a_dead_one_and_from_a_frozen_one<D: Database>() {
    let (stage, mut working) = Stage::<D>::followed(USERS, USER_RULE).await;
    let users = stage.users().await;
    for (id, signal) in [(1, Signal::KILL), (2, Signal::STOP)] {
        let waiting = stage.start_follower();
        waiting.logs("standing by").await;
        stage.settle().await;
        assert!(!waiting.log().contains("following"));

        working.signal(signal);
        let stopped = Instant::now();
        stage.write(&format!("DELETE FROM users WHERE id = {id}")).await;
        println!("after {signal:?}, the takeover took {:?}", stopped.elapsed());

        assert_eq!(users.gone(1..=9).await, Vec::from_iter(1..=id));
        working = waiting;
    }
}

async fn the_database_can_shut_down_and_crash_under_a_follower<D: Database>() {
    let (mut stage, follower) = Stage::<D>::followed(USERS, USER_RULE).await;
    let users = stage.users().await;

    stage.database.stop().await;
    stage.database.restart().await;
    stage.write("DELETE FROM users WHERE id = 1").await;
    stage.database.restart().await;
    stage.database.sql("DELETE FROM users WHERE id = 2").await;
    stage.next_heartbeat().await;

    assert_eq!(users.gone(1..=9).await, [1, 2]);
    assert!(follower.end(Signal::TERM).await.success());
}

async fn after_a_replica_that_lacks_the_last_commits_is_promoted_every_value_equals_its_row<
    D: Database,
>() {
    let mut primary = D::start().await;
    let (replica, tunnel) = (primary.start_replica().await, Tunnel::start(primary.address()).await);
    let schema = format!(
        "CREATE TABLE users (id bigint PRIMARY KEY, version bigint); INSERT INTO users SELECT n, 0 FROM {}",
        D::numbers(0, 199)
    );
    let mut stage = Stage::around(primary, &schema, USER_RULE).await;
    stage.database.sql(&stage.printed_sql().await).await;
    let url = D::url_at(tunnel.address());
    let (_follower, pool) = (Process::start(stage.command(&url)), Pool::new(&url, 4));
    stage.first_report().await;
    let load = {
        let pool = pool.clone();
        move |id: i64| {
            let pool = pool.clone();
            async move { pool.number(format!("SELECT version FROM users WHERE id = {id}")).await }
        }
    };
    let users = stage.clients[0].keyspace("user").loader(load.clone()).build().unwrap();
    let is_over = Arc::new(AtomicBool::new(false));
    // It leaves the rows from 100 on alone. Its writes and reads fail while no server takes them.
    let traffic = tokio::spawn({
        let (users, is_over) = (users.clone(), Arc::clone(&is_over));
        async move {
            for id in (0..100).cycle().take_while(|_| !is_over.load(SeqCst)) {
                let _ = pool
                    .number(format!("UPDATE users SET version = version + 1 WHERE id = {id}"))
                    .await;
                let _ = users.get(&((id + 50) % 100)).await;
                sleep(Duration::from_millis(5)).await;
            }
        }
    });
    let has_setup =
        async || replica.try_sql("SELECT count(*) FROM markers").await.is_ok_and(|it| it != "0");
    eventually("the replica has the set-up", PATIENCE, has_setup).await;

    replica.stop_replicating().await;
    stage.write("UPDATE users SET version = -1 WHERE id >= 100").await;
    for id in 100..200 {
        assert_eq!(users.get(&id).await.unwrap().as_deref(), Some(&-1));
    }
    stage.database.kill();
    replica.promote().await;
    tunnel.redirect(replica.address());
    stage.database = replica;
    stage.next_heartbeat().await;
    is_over.store(true, SeqCst);
    traffic.await.unwrap();
    stage.settle().await;

    assert_eq!(load(150).await.unwrap(), Some(0));
    for id in 0..200 {
        eventually("the breaker closes", PATIENCE, async || users.get(&id).await.is_ok()).await;
        let read = users.lookup(&id).await.unwrap();
        assert_eq!(read.value().map(|it| **it), load(id).await.unwrap(), "{id}");
        assert_ne!(read.source(), Source::Origin);
    }
}

async fn a_database_that_is_put_back_to_a_snapshot_costs_a_clear<D: Database>() {
    let (mut stage, _follower) = Stage::<D>::followed(USERS, USER_RULE).await;
    let snapshot = TempDir::new().unwrap();
    let copy = |from: &Path, to: &Path| {
        let _ = std::fs::remove_dir_all(to);
        assert!(
            std::process::Command::new("cp")
                .arg("-pR")
                .args([from, to])
                .status()
                .unwrap()
                .success()
        );
    };
    stage.database.stop().await;
    copy(&stage.database.data(), &snapshot.path().join("data"));
    stage.database.restart().await;
    stage.next_heartbeat().await;
    stage.next_heartbeat().await;
    let users = stage.users().await;

    stage.database.kill();
    copy(&snapshot.path().join("data"), &stage.database.data());
    stage.database.restart().await;

    users.goes(&1).await;
}

async fn a_follower_that_has_lost_the_database_leaves_its_suspensions_to_the_next<D: Database>() {
    let stage = Stage::<D>::prepared(USERS, USER_RULE).await;
    let (tunnel, users) = (Tunnel::start(stage.database.address()).await, stage.shelf("user"));
    stage.database.sql("ALTER TABLE users RENAME TO people").await;
    let first = Process::start(stage.command(&D::url_at(tunnel.address())));
    first.logs("there is no table").await;
    stage.first_report().await;
    assert!(!users.caches(&1).await);

    drop(tunnel);
    stage.database.sql("ALTER TABLE people RENAME TO users").await;
    let _second = stage.start_follower();

    users.fill(&[1]).await;
}
