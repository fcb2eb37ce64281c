//! A read's first look in Redis, which has no flight.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::poll;
use seawall::{Keyspace, Source};
use seawall_sim::{Link, Simulation, Topology};
use seawall_tests::{Origin, Row};
use tokio::time::{Instant, sleep, timeout};

const MILLISECOND: Duration = Duration::from_millis(1);

/// An instance that has seen a small value, with rows 0 to 9 in Redis and not in its L1, and another instance.
async fn reader_and_writer(sim: &Simulation, origin: &Origin) -> (Link, [Keyspace<u64, Row>; 2]) {
    let link = sim.link();
    let clients = [link.client().build().await.unwrap(), sim.client().await];
    let [reader, writer] =
        clients.map(|it| it.keyspace("row").loader(origin.loader()).build().unwrap());
    writer.get_many(&Vec::from_iter(0..=10)).await;
    sleep(1000 * MILLISECOND).await;
    reader.get(&10).await.unwrap();
    (link, [reader, writer])
}

#[test]
fn any_number_of_readers_of_one_key_ask_redis_at_most_twice_and_a_miss_asks_once() {
    Simulation::run(1, Topology::Single, async |sim| {
        let origin = Origin::with_rows(0..20);
        let (_, [reader, _writer]) = reader_and_writer(sim, &origin).await;
        sim.take_counts();
        assert!(join_all((0..1000).map(|_| reader.get(&1))).await.iter().all(Result::is_ok));
        let counts = sim.take_counts();
        assert_eq!((counts.of("GET"), counts.of("MGET")), (2, 0));
        assert_eq!(reader.lookup(&1).await.unwrap().source(), Source::L1);

        assert_eq!(reader.lookup(&11).await.unwrap().source(), Source::Origin);
        assert_eq!(sim.take_counts().of("GET"), 1);
    });
}

#[test]
fn a_reply_that_a_write_overtakes_does_not_reach_l1() {
    Simulation::run(1, Topology::Single, async |sim| {
        let origin = Origin::with_rows(0..20);
        let (_, [reader, writer]) = reader_and_writer(sim, &origin).await;
        // The caller is busy with something else while the reply waits: for a moment, and then for longer than
        // the instance remembers a write.
        for (id, pause) in [(1, Duration::ZERO), (2, 100_000 * MILLISECOND)] {
            let mut read = pin!(reader.get(&id));
            assert!(poll!(&mut read).is_pending());
            sleep(10 * MILLISECOND).await;
            origin.bump(id);
            writer.invalidate(&id).await.unwrap();
            sleep(pause).await;
            read.await.unwrap();
            assert_eq!(reader.get(&id).await.unwrap().unwrap().version, 2);
        }
    });
}

#[test]
fn a_miss_that_its_caller_leaves_unpolled_still_has_its_time() {
    Simulation::run(1, Topology::Single, async |sim| {
        let origin = Origin::with_rows(0..20);
        let (_, [reader, _writer]) = reader_and_writer(sim, &origin).await;
        origin.set_latency(50 * MILLISECOND);
        let mut read = pin!(reader.get(&11));
        assert!(poll!(&mut read).is_pending());
        sleep(100_000 * MILLISECOND).await;
        assert!(read.await.unwrap().is_some());
    });
}

#[test]
fn callers_that_give_up_before_redis_answers_still_fill_the_cache() {
    Simulation::run(1, Topology::Single, async |sim| {
        let origin = Origin::with_rows(0..20);
        let (link, [reader, _writer]) = reader_and_writer(sim, &origin).await;
        link.set_latency(20 * MILLISECOND);
        for id in [1, 11] {
            assert!(timeout(MILLISECOND, reader.get(&id)).await.is_err());
        }
        assert!(timeout(MILLISECOND, reader.get_many(&[2, 12])).await.is_err());
        sleep(200 * MILLISECOND).await;
        for id in [1, 11, 2, 12] {
            assert_eq!(reader.lookup(&id).await.unwrap().source(), Source::L1, "key {id}");
        }
    });
}

#[test]
fn a_read_does_not_wait_out_the_timeout_of_a_later_one_after_its_own() {
    Simulation::run(1, Topology::Single, async |sim| {
        let origin = Origin::with_rows(0..20);
        let (_, [reader, _writer]) = reader_and_writer(sim, &origin).await;
        sim.shards()[0].freeze();
        let began = Instant::now();
        let first = async { reader.get(&1).await.map(|_| began.elapsed()) };
        let (took, _) = tokio::join!(first, async {
            sleep(300 * MILLISECOND).await;
            reader.get(&1).await
        });
        assert!(took.unwrap() < 550 * MILLISECOND);
    });
}
