//! Writes that Redis did not confirm, or confirmed and lost.

use seawall::Delivery;
use seawall_tests::Link;
use tokio::time::{sleep, timeout};

use super::*;

const JOURNAL_MAX_BYTES: usize = 128 << 10;
/// More keys than fit in that.
const JOURNAL_CAPACITY: u64 = 1024;

/// Two instances that have cached rows 0 and 1. The writer reaches Redis through a link.
struct Pair {
    server: Server,
    link: Link,
    origin: Origin,
    writer: Client,
    reader: Client,
    written: Rows,
    read: Rows,
}

impl Pair {
    async fn start(command_timeout: Duration) -> Self {
        let (server, origin) = (Server::start().await, Origin::with_rows(0..2));
        let link = Link::start(&server).await;
        let writer = patient(link.url()).command_timeout(command_timeout);
        let writer = attached(writer.journal_max_bytes(JOURNAL_MAX_BYTES)).await;
        let reader = connect(server.url()).await;
        let [written, read] = [&writer, &reader].map(|it| rows(it, &origin).build().unwrap());
        prime(&written, &server, 0..2).await;
        prime(&read, &server, 0..2).await;
        Self { server, link, origin, writer, reader, written, read }
    }

    /// The reader serves version 2 of row 0 within 2 s, and the writer all along.
    async fn converges(&self) {
        eventually("the other instance stops serving the old value", secs(2), async || {
            assert_eq!(version(&self.written, 0).await, 2);
            version(&self.read, 0).await == 2
        })
        .await;
        healthy(&self.writer).await;
        assert_eq!((version(&self.written, 0).await, version(&self.read, 0).await), (2, 2));
    }
}

#[tokio::test]
async fn an_invalidation_made_while_cut_off_is_queued_and_replayed() {
    let pair = Pair::start(secs(5)).await;
    pair.link.cut();
    pair.origin.bump(0);
    assert_eq!(pair.written.invalidate(&0).await.unwrap(), Delivery::Queued);
    assert_eq!((version(&pair.written, 0).await, version(&pair.read, 0).await), (2, 1));

    pair.link.restore();
    pair.converges().await;
    assert_eq!((version(&pair.read, 1).await, pair.origin.loads_of(1)), (1, 1));
}

#[tokio::test]
async fn a_writer_does_not_believe_redis_until_its_replay_is_done() {
    let pair = Pair::start(secs(5)).await;
    pair.link.cut();
    pair.origin.bump(0);
    assert_eq!(pair.written.invalidate(&0).await.unwrap(), Delivery::Queued);

    pair.server.command(["ACL", "SETUSER", "default", "-del", "-unlink"]).await;
    pair.link.restore();
    eventually("the link is up", PATIENCE, async || pair.writer.health().nodes[0].reachable).await;
    assert_eq!(version(&pair.written, 0).await, 2);
    assert!(is_stored(&pair.server, 0).await);

    pair.server.command(["ACL", "SETUSER", "default", "+@all"]).await;
    pair.converges().await;
}

#[tokio::test]
async fn more_invalidations_than_the_journal_holds_clear_the_keyspace() {
    let pair = Pair::start(secs(5)).await;
    pair.link.cut();
    disconnected(&pair.writer).await;
    pair.origin.bump(0);
    let others: Vec<_> = (2..JOURNAL_CAPACITY + 100).collect();
    assert_eq!(pair.written.invalidate(&0).await.unwrap(), Delivery::Queued);
    assert_eq!(pair.written.invalidate_many(&others).await.unwrap(), Delivery::Queued);
    assert!(pair.writer.health().queued_writes as u64 <= JOURNAL_CAPACITY);
    assert_eq!(pair.writer.health().journal_overflows, 1);
    assert!(pair.writer.diagnose().keyspaces[0].has(seawall::Failure::Overflow));

    pair.link.restore();
    pair.converges().await;
    version(&pair.read, 1).await;
    assert_eq!(pair.origin.loads_of(1), 2);
}

#[tokio::test]
async fn a_confirmed_delete_that_a_restart_loses_holds_without_its_writer() {
    let pair = Pair::start(secs(5)).await;
    pair.server.snapshot().await;
    pair.origin.bump(0);
    assert_eq!(pair.written.invalidate(&0).await.unwrap(), Delivery::Confirmed);

    pair.link.cut();
    pair.server.kill();
    disconnected(&pair.reader).await;
    pair.server.restart_from_snapshot().await;
    healthy(&pair.reader).await;
    assert_eq!(version(&pair.read, 0).await, 2);

    pair.link.restore();
    pair.converges().await;
}

#[tokio::test]
async fn a_delete_whose_notice_failed_is_distrusted_after_a_restart() {
    let pair = Pair::start(secs(5)).await;
    pair.server.snapshot().await;
    pair.origin.bump(0);
    let notice = pair.link.hold_request("keys row");
    let (delivery, ()) = tokio::join!(pair.written.invalidate_many(&[0, 1]), async {
        notice.held().await;
        pair.link.cut();
    });
    assert_eq!(delivery.unwrap(), Delivery::Queued);

    pair.server.restart_from_snapshot().await;
    pair.server.command(["ACL", "SETUSER", "default", "-del"]).await;
    pair.link.restore();
    eventually("the link is up", PATIENCE, async || {
        pair.writer.health().subscription_problem.is_none()
    })
    .await;
    assert!(is_stored(&pair.server, 0).await && pair.written.peek(&0).await.unwrap().is_none());
}

#[tokio::test]
async fn reconnecting_to_the_same_server_replays_and_clears_nothing() {
    let pair = Pair::start(secs(5)).await;
    pair.written.invalidate(&0).await.unwrap();
    prime(&pair.written, &pair.server, 0..1).await;
    pair.origin.reset_counts();

    pair.link.cut();
    disconnected(&pair.writer).await;
    pair.link.restore();
    healthy(&pair.writer).await;
    assert!(is_stored(&pair.server, 0).await);
    read_all(&pair.written, 0..2).await;
    read_all(&pair.read, 0..2).await;
    assert_eq!(pair.origin.loads(), 0);
}

/// Holds the `set`'s first or second request past its timeout, and lets it run last.
async fn a_late_set_loses(step: usize) {
    let pair = Pair::start(secs(1)).await;
    let mut seen = 0;
    let hold = pair.link.hold_request_if(move |request| {
        seen += usize::from(request.windows(10).any(|bytes| bytes == b"shop:row:0"));
        seen == step
    });
    pair.written.set(&0, pair.origin.bump(0)).await.unwrap();
    hold.held().await;
    pair.link.drop_connections();

    pair.origin.bump(0);
    assert_eq!(pair.read.invalidate(&0).await.unwrap(), Delivery::Confirmed);
    healthy(&pair.writer).await;
    hold.finish().await;
    assert!(!is_stored(&pair.server, 0).await);
    assert_eq!(version(&pair.read, 0).await, 3);
    eventually("the writer agrees", secs(3), async || version(&pair.written, 0).await == 3).await;
}

#[tokio::test]
async fn a_set_whose_delete_runs_late_does_not_outlive_a_later_invalidation() {
    a_late_set_loses(1).await;
}

#[tokio::test]
async fn a_set_whose_store_runs_late_does_not_outlive_a_later_invalidation() {
    a_late_set_loses(2).await;
}

#[tokio::test]
async fn shutdown_gives_up_on_a_frozen_redis_and_may_be_called_twice() {
    let (server, origin) = (Server::start().await, Origin::with_rows([0]));
    let builder = patient(server.url()).command_timeout(secs(60)).shutdown_timeout(millis(300));
    let client = attached(builder).await;
    let rows = rows(&client, &origin).build().unwrap();
    server.freeze();
    assert!(timeout(millis(50), rows.invalidate(&0)).await.is_err());

    assert_eq!(timeout(secs(3), client.shutdown()).await.unwrap().unconfirmed_writes, 1);
    timeout(secs(3), client.shutdown()).await.unwrap();
    assert_eq!(failure(&rows, 0).await, ErrorKind::Closed);
    assert_eq!(rows.invalidate(&0).await.unwrap_err().kind(), ErrorKind::Closed);
}

#[tokio::test]
async fn shutdown_drains_the_journal_if_redis_returns_in_time() {
    let (server, origin) = (Server::start().await, Origin::with_rows([0]));
    let link = Link::start(&server).await;
    let client = attached(patient(link.url()).shutdown_timeout(PATIENCE)).await;
    let rows = rows(&client, &origin).build().unwrap();
    prime(&rows, &server, 0..1).await;
    link.cut();
    assert_eq!(rows.invalidate(&0).await.unwrap(), Delivery::Queued);

    let (report, ()) = tokio::join!(client.shutdown(), async {
        sleep(millis(100)).await;
        link.restore();
    });
    assert_eq!(report.unconfirmed_writes, 0);
    assert!(!is_stored(&server, 0).await);
}
