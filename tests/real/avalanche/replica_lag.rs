//! A loader that reads a replica brings the old row back, until the write is repeated.

use seawall::Delivery;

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

/// The write comes from a service that has no `replica_lag` setting.
async fn is_repeated(write: impl AsyncFnOnce(&Client) -> Result<Delivery, Error>) {
    let (server, origin) = (Server::start().await, Origin::with_rows([0]));
    let rows = rows(&connect(server.url()).await, &origin).tags(|_, _| vec!["sale".into()]);
    let rows = rows.replica_lag(LAG).build().unwrap();
    prime(&rows, &server, 0..1).await;
    let writer = connect(server.url()).await;
    assert_eq!(write(&writer).await.unwrap(), Delivery::Confirmed);
    the_old_row_goes(&rows, &origin).await;
}

#[tokio::test]
async fn every_kind_of_write_learns_the_lag_from_redis() {
    tokio::join!(
        is_repeated(async |writer| writer.invalidator("row").invalidate(&0).await),
        is_repeated(async |writer| writer.invalidator("row").clear().await),
        is_repeated(async |writer| writer.invalidate_tag("sale").await),
    );
}

#[tokio::test]
async fn the_repeat_reaches_the_writers_own_l1_during_an_outage() {
    let (server, origin) = (Server::start().await, Origin::with_rows([0]));
    let client = connect(server.url()).await;
    let rows = rows(&client, &origin).replica_lag(LAG).build().unwrap();
    prime(&rows, &server, 0..1).await;
    server.kill();
    disconnected(&client).await;
    assert_eq!(rows.invalidate(&0).await.unwrap(), Delivery::Queued);
    the_old_row_goes(&rows, &origin).await;
}

#[tokio::test]
async fn shutdown_reports_a_repeat_that_is_not_due_yet() {
    let client = Client::builder("shop").shutdown_timeout(millis(50)).build().await.unwrap();
    let rows = rows(&client, &Origin::new()).replica_lag(secs(600)).build().unwrap();
    rows.invalidate(&0).await.unwrap();
    assert_eq!(client.shutdown().await.unconfirmed_writes, 1);
}

#[tokio::test]
async fn a_writer_remembers_the_lag_when_the_tag_log_is_lost() {
    let (server, origin) = (Server::start().await, Origin::with_rows([0]));
    let rows = rows(&connect(server.url()).await, &origin).tags(|_, _| vec!["sale".into()]);
    let rows = rows.replica_lag(secs(600)).build().unwrap();
    prime(&rows, &server, 0..1).await;
    let writer = attached(patient(server.url()).shutdown_timeout(millis(1))).await;
    writer.invalidate_tag("first").await.unwrap();
    server.command(["DEL", "shop:#tags"]).await;
    writer.invalidate_tag("second").await.unwrap();
    assert_eq!(writer.shutdown().await.unconfirmed_writes, 2);
}
