//! The client's own queue is not an outage, and a write pause is none for reads. The clients have
//! the default `command_timeout`. The simulator has the same cases at their full size.

use std::convert::Infallible;

use seawall::Delivery;
use seawall_tests::Link;
use tokio::time::sleep;

use super::*;

async fn with_default_timeouts(url: String) -> Client {
    attached(Client::builder("shop").redis(url)).await
}

async fn stored_keys(server: &Server) -> usize {
    // A lease alone expires within seconds, and the record never.
    let count = "local n = 0
                 for _, key in ipairs(redis.call('KEYS', 'shop:row:*')) do
                     if redis.call('PTTL', key) > 10000 then n = n + 1 end
                 end
                 return n";
    server.command(["EVAL", count, "0"]).await.integer() as usize
}

/// Only a runtime with several threads lets timers overtake the task that reads the socket.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_cold_batch_is_stored_and_a_burst_of_reads_hits() {
    const KEYS: u64 = 15_000;
    let (server, origin) = (Server::start().await, Origin::with_rows(0..KEYS));
    let client = with_default_timeouts(server.url()).await;
    let rows = rows(&client, &origin).batch_loader(origin.batch_loader());
    let rows = rows.l1_capacity(0).build().unwrap();
    assert!(rows.get_many(&origin.ids()).await.iter().all(Result::is_ok));
    eventually("every commit has ended", PATIENCE, async || {
        sleep(millis(200)).await;
        stored_keys(&server).await as u64 + rows.stats().refused_commits == KEYS
    })
    .await;
    // On a starved machine, a debug build can take longer than a lease over a batch or two.
    let lapsed = rows.stats().refused_commits as usize;
    assert!(lapsed <= 1000, "{lapsed} leases have lapsed");

    server.command(["CONFIG", "RESETSTAT"]).await;
    origin.reset_counts();
    assert!(read_all(&rows, 0..KEYS).await.iter().all(Result::is_ok));
    assert_eq!(origin.loads(), lapsed);
    assert_eq!(server.command_count("hello").await, 0, "the client has reconnected");
}

#[tokio::test]
async fn values_that_take_several_timeouts_to_arrive_are_stored_and_hit() {
    let (server, origin) = (Server::start().await, Origin::with_rows(0..40));
    let link = Link::start(&server).await;
    link.set_bandwidth(2_500_000);
    let blobs = async || {
        let origin = origin.clone();
        let loader = move |id| {
            let load = origin.load(id);
            async move { Ok::<_, Infallible>(load.await.ok().map(|_| "x".repeat(64 << 10))) }
        };
        let client = with_default_timeouts(link.url()).await;
        client.keyspace::<u64, String>("row").loader(loader).l1_capacity(0).build().unwrap()
    };
    let (ids, writer) = (origin.ids(), blobs().await);
    assert!(writer.get_many(&ids).await.iter().all(Result::is_ok));
    eventually("all are stored", PATIENCE, async || stored_keys(&server).await == 40).await;

    assert!(blobs().await.get_many(&ids).await.iter().all(Result::is_ok));
    let reader = blobs().await;
    assert!(join_all(ids.iter().map(|id| reader.get(id))).await.iter().all(Result::is_ok));
    assert_eq!(origin.loads(), 40);
}

#[tokio::test]
async fn a_write_pause_costs_no_hit_and_its_writes_arrive_afterwards() {
    let (server, origin) = (Server::start().await, Origin::with_rows(0..102));
    let client = with_default_timeouts(server.url()).await;
    let plain = rows(&client, &origin).l1_capacity(0).build().unwrap();
    let tagged =
        named(&client, "tagged", &origin).tags(|id: &u64, _: Option<&Row>| vec![id.to_string()]);
    let tagged = tagged.l1_capacity(0).build().unwrap();
    // A change of server would replay this write, and so delete the entry.
    plain.invalidate(&101).await.unwrap();
    // The server has yet to see the script that checks tags.
    read_all(&tagged, 0..100).await;
    prime(&plain, &server, 0..102).await;
    origin.reset_counts();

    server.command(["CLIENT", "PAUSE", "60000", "WRITE"]).await;
    for id in 0..100 {
        assert_eq!((source(&plain, id).await, source(&tagged, id).await), (Source::L2, Source::L2));
        sleep(millis(30)).await;
    }
    origin.bump(100);
    assert_eq!(plain.invalidate(&100).await.unwrap(), Delivery::Queued);
    let node = client.health().nodes.remove(0);
    assert!(node.reachable && node.problem.unwrap().contains("not writes"));

    server.command(["CLIENT", "UNPAUSE"]).await;
    healthy(&client).await;
    assert!(!is_stored(&server, 100).await && is_stored(&server, 101).await);
}
