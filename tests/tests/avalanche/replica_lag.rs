//! A loader that reads a replica brings the old row back, until the write is repeated.

use super::*;

const LAG: Duration = secs(2);

/// `origin` is the replica, which catches up only after the old row is cached again.
async fn the_old_row_goes(rows: &Rows, origin: &Origin) {
    eventually("the old row is loaded again", PATIENCE, async || {
        version(rows, 0).await == 1 && origin.loads() == 2
    })
    .await;
    origin.bump(0);
    assert_eq!(version(rows, 0).await, 1);
    eventually("the write is repeated", LAG * 2, async || version(rows, 0).await == 2).await;
}

#[tokio::test]
async fn an_invalidation_is_repeated_without_redis() {
    let origin = Origin::with_rows([0]);
    let rows = rows(&without_redis().await, &origin).replica_lag(LAG).build().unwrap();
    version(&rows, 0).await;
    rows.invalidate(&0).await.unwrap();
    the_old_row_goes(&rows, &origin).await;
}

#[tokio::test]
async fn a_clear_is_repeated() {
    let (server, origin) = (Server::start().await, Origin::with_rows([0]));
    let rows = rows(&connect(server.url()).await, &origin).replica_lag(LAG).build().unwrap();
    prime(&rows, &server, 0..1).await;
    rows.clear().await.unwrap();
    the_old_row_goes(&rows, &origin).await;
}

#[tokio::test]
async fn an_invalidator_learns_the_lag_from_redis() {
    let (server, origin) = (Server::start().await, Origin::with_rows([0]));
    let rows = rows(&connect(server.url()).await, &origin).replica_lag(LAG).build().unwrap();
    prime(&rows, &server, 0..1).await;
    let writer = connect(server.url()).await;
    writer.invalidator("row").invalidate(&0).await.unwrap();
    the_old_row_goes(&rows, &origin).await;
}

#[tokio::test]
async fn shutdown_reports_a_repeat_that_is_not_due_yet() {
    let client = Client::builder("shop").shutdown_timeout(millis(50)).build().await.unwrap();
    let rows = rows(&client, &Origin::new()).replica_lag(secs(600)).build().unwrap();
    rows.invalidate(&0).await.unwrap();
    assert_eq!(client.shutdown().await.unconfirmed_writes, 1);
}
