//! A read that begins after a confirmed write has returned sees it, on every instance.

mod losses;

use std::time::Duration;

use futures_util::future::join_all;
use seawall::{Client, Delivery, Source};
use seawall_tests::{
    Deployment, Link, Origin, PATIENCE, Server, eventually, on_every_topology, small_or_full,
};
use tokio::time::{Instant, sleep};

use crate::instance::{Instance, Settings};

const HOUR: Duration = Duration::from_secs(3600);

/// Nothing expires within a scenario.
fn lasting(rows: Settings) -> Settings {
    rows.ttl(HOUR).l1_ttl(HOUR)
}

/// With the default timeouts.
async fn start(url: &str, origin: &Origin) -> Instance {
    Instance::on(Client::builder("shop").redis(url).build().await.unwrap(), origin, lasting)
}

/// How many of the rows below `count` it gets otherwise than the origin has them.
async fn old_answers(instance: &Instance, count: u64) -> usize {
    let are_current = join_all((0..count).map(|id| instance.is_current(id))).await;
    are_current.into_iter().filter(|is_current| !is_current).count()
}

/// Reads the row until it is a checked hit in L1.
async fn trusts_l1(instance: &Instance, id: u64) {
    eventually("the row is a checked hit", PATIENCE, async || {
        let lookup = instance.lookup(&id).await.unwrap();
        lookup.source() == Source::L1 && !lookup.is_unchecked()
    })
    .await;
}

async fn every_kind_of_write_is_seen_at_once_on_three_other_instances(deployment: Deployment) {
    let (origin, url) = (Origin::with_rows([1]), deployment.url());
    let tagged = |rows: Settings| lasting(rows).tags(|_, _| vec!["all".into()]);
    let fleet = join_all((0..4).map(|_| Instance::with(&url, &origin, tagged))).await;
    let (writer, readers) = fleet.split_first().unwrap();
    for round in 0..small_or_full(200, 10_000) {
        let row = origin.bump(1);
        let delivery = match round % 4 {
            0 => writer.invalidate(&1).await,
            1 => writer.set(&1, row).await,
            2 => writer.client.invalidate_tag("all").await,
            _ => writer.clear().await,
        };
        assert_eq!(delivery.unwrap(), Delivery::Confirmed);
        let seen = join_all(readers.iter().map(|reader| reader.version(1))).await;
        assert_eq!(seen, [Some(row.version); 3], "round {round}");
        join_all(readers.iter().map(|reader| trusts_l1(reader, 1))).await;
    }
}
on_every_topology!(every_kind_of_write_is_seen_at_once_on_three_other_instances);

#[tokio::test]
async fn a_reader_whose_subscription_is_silent_gives_no_old_answer() {
    let (server, origin) = (Server::start().await, Origin::with_rows([1]));
    let link = Link::start(&server).await;
    let writer = Instance::start(&server.url(), &origin).await;
    let reader = Instance::with(&link.url(), &origin, lasting).await;
    writer.write(1).await;
    trusts_l1(&reader, 1).await;

    link.silence_subscribers();
    let mut waits = Vec::new();
    for _ in 0..100 {
        let began = Instant::now();
        assert_eq!(writer.write(1).await, Delivery::Confirmed);
        waits.push(began.elapsed());
        assert!(reader.is_current(1).await);
    }
    waits.sort();
    println!("the two longest writes took {:?}", &waits[98..]);
}

/// The reader has a thread of its own, which stops for as long as the test holds `frozen`.
#[tokio::test]
async fn a_reader_that_was_frozen_gives_no_old_answer_and_keeps_its_l1() {
    let (server, origin) = (Server::start().await, Origin::with_rows(0..100));
    let writer = Instance::start(&server.url(), &origin).await;
    let (tell_frozen, is_frozen) = tokio::sync::oneshot::channel();
    let (frozen, thawed) = std::sync::mpsc::channel::<()>();
    let (url, rows) = (server.url(), origin.clone());
    let read = async move || {
        let reader = start(&url, &rows).await;
        for id in (0..100).chain([0]) {
            trusts_l1(&reader, id).await;
        }
        tell_frozen.send(()).unwrap();
        thawed.recv().unwrap_err();
        rows.reset_counts();
        assert_eq!(old_answers(&reader, 100).await, 0);
        assert_eq!((rows.loads(), reader.client.health().gaps), (50, 0));
    };
    let reader = tokio::task::spawn_blocking(move || {
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap()
            .block_on(read());
    });

    is_frozen.await.unwrap();
    let mut waits = Vec::new();
    for id in 0..50 {
        let began = Instant::now();
        assert_eq!(writer.write(id).await, Delivery::Confirmed);
        waits.push(began.elapsed());
    }
    waits.sort();
    println!("the two longest writes took {:?}", &waits[48..]);
    sleep(Duration::from_secs(6)).await;
    drop(frozen);
    reader.await.unwrap();
}

#[tokio::test]
async fn old_values_end_with_l1_ttl_when_redis_cannot_save() {
    let (server, origin) = (Server::start().await, Origin::with_rows([1]));
    let writer = Instance::start(&server.url(), &origin).await;
    let brief = |rows| lasting(rows).l1_ttl(Duration::from_secs(2));
    let reader = Instance::with(&server.url(), &origin, brief).await;
    reader.hits(1, Source::L1).await;

    // A directory in the snapshot's place fails the save.
    let directory = server.command(["CONFIG", "GET", "dir"]).await.array()[1].text();
    std::fs::create_dir(std::path::Path::new(&directory).join("dump.rdb")).unwrap();
    server.command(["CONFIG", "SET", "save", "3600 1", "stop-writes-on-bgsave-error", "yes"]).await;
    server.command(["BGSAVE"]).await;
    let has_failed = async || server.info("rdb_last_bgsave_status").await.unwrap() == "err";
    eventually("the save fails", PATIENCE, has_failed).await;

    assert_eq!(writer.write(1).await, Delivery::Queued);
    reader.catches_up(1).await;
    assert!(reader.client.health().log_problem.is_some());
}

#[tokio::test]
async fn a_full_redis_goes_on_with_hits_and_confirms_writes() {
    let (server, origin) = (Server::start().await, Origin::with_rows([1, 2]));
    let writer = Instance::start(&server.url(), &origin).await;
    let reader = Instance::with(&server.url(), &origin, lasting).await;
    reader.hits(1, Source::L1).await;
    reader.hits(2, Source::L1).await;

    server.command(["CONFIG", "SET", "maxmemory-policy", "noeviction", "maxmemory", "1"]).await;
    assert_eq!(writer.write(1).await, Delivery::Confirmed);
    assert!(reader.is_current(1).await);
    let lookup = writer.lookup(&2).await.unwrap();
    assert_eq!((lookup.source(), lookup.is_unchecked()), (Source::L2, false));
}

/// Redis passes a message to the subscribers of every database.
#[tokio::test]
async fn fleets_in_two_databases_of_one_server_keep_their_logs_apart() {
    let (server, origins) = (Server::start().await, [(); 2].map(|()| Origin::with_rows([1, 2])));
    let url = |database| format!("{}/{database}", server.url().trim_end_matches('/'));
    let pair = async |database: usize| {
        let url = url(database);
        join_all((0..2).map(|_| Instance::with(&url, &origins[database], lasting))).await
    };
    let (first, second) = tokio::join!(pair(0), pair(1));
    trusts_l1(&second[0], 1).await;

    for _ in 0..50 {
        tokio::join!(first[0].write(1), second[1].write(2));
        assert!(first[1].is_current(1).await && second[0].is_current(2).await);
    }
    assert_eq!(second[0].source(1).await, Source::L1);
    assert!(first.iter().chain(&second).all(|it| it.client.health().gaps == 0));
}
