use std::time::Duration;

use futures_util::future::join_all;
use seawall::Failure::{Avalanche, Breakdown, OriginDown, Penetration};
use seawall::{Client, Failure, Mode, Rate, TestClock};
use seawall_tests::{Behaviour, Origin, Server, eventually};

use crate::operate::{PATIENCE, Rows, client, crowd, read_each, rows};

fn failures(client: &Client) -> Vec<Failure> {
    client.diagnose().keyspaces[0].findings.iter().map(|finding| finding.failure).collect()
}

/// The evidence and the advice.
fn report(client: &Client) -> String {
    client.diagnose().to_string()
}

/// Reads these keys again and again until the cold start is over.
async fn warm_up(client: &Client, rows: &Rows, keys: u64) {
    eventually("the cold start ends", PATIENCE, async || {
        read_each(rows, 0..keys).await;
        !client.diagnose().keyspaces[0].cold_start
    })
    .await;
    assert_eq!(failures(client), [], "{}", report(client));
}

#[tokio::test]
async fn loads_that_find_nothing_are_penetration_for_a_minute() {
    let (clock, origin) = (TestClock::new(), Origin::with_rows(0..20));
    let client = client().clock(&clock).build().await.unwrap();
    let products = rows(&client, "product", &origin).build().unwrap();
    let users = rows(&client, "user", &origin).build().unwrap();
    read_each(&users, [1, 1]).await;
    read_each(&products, 0..1000).await;

    assert_eq!(
        report(&client),
        "product: penetration (cold start; 1000 reads and 1000 loads in the last minute)\n  \
           penetration: 980 of 1000 loads found nothing\n    \
             Set `bloom` to reject unknown keys, and `caller_rate` to bound each caller.\n\
         user: healthy (cold start; 2 reads and 1 load in the last minute)"
    );
    let json = serde_json::to_value(client.diagnose()).unwrap();
    assert_eq!(json["keyspaces"][0]["findings"][0]["failure"], "penetration");
    assert_eq!(failures(&client), [Penetration]);

    clock.advance(Duration::from_secs(61));
    assert!(client.diagnose().is_healthy());
}

#[tokio::test]
async fn unknown_keys_that_a_filter_rejects_are_no_finding() {
    let (client, origin) = (client().build().await.unwrap(), Origin::with_rows(0..20));
    let products = rows(&client, "product", &origin).bloom(1000, 0.001).build().unwrap();
    let ids = || futures_util::stream::iter((0..20).map(Ok::<_, std::io::Error>));
    products.rebuild_bloom(ids).await.unwrap();
    read_each(&products, 0..1000).await;
    assert_eq!(failures(&client), []);
}

#[tokio::test]
async fn a_crowd_on_a_hot_key_that_expired_is_breakdown() {
    let (clock, origin) = (TestClock::new(), Origin::with_rows(0..200));
    let client = client().clock(&clock).build().await.unwrap();
    let hot_is_brief = |id: &u64, _: &_| Duration::from_secs(if *id == 0 { 20 } else { 2000 });
    let products = rows(&client, "product", &origin).ttl_for(hot_is_brief).refresh_ahead(0.0);
    let products = products.build().unwrap();
    warm_up(&client, &products, 200).await;

    clock.advance(Duration::from_secs(21));
    crowd(&products, &origin, 0, 300).await;
    assert_eq!(failures(&client), [Breakdown]);
    let report = report(&client);
    assert!(report.contains("300 reads waited for 1 load") && report.contains("`refresh_ahead`"));
}

#[tokio::test]
async fn a_few_small_crowds_and_a_burst_of_new_keys_in_busy_traffic_are_no_finding() {
    let (client, origin) = (client().build().await.unwrap(), Origin::with_rows(0..1000));
    let products = rows(&client, "product", &origin).build().unwrap();
    warm_up(&client, &products, 200).await;

    for id in 0..6 {
        products.invalidate(&id).await.unwrap();
        crowd(&products, &origin, id, 25).await;
    }
    // One read in seven is of a new key.
    read_each(&products, (0..5600).map(|n| if n % 7 == 0 { 200 + n / 7 } else { n % 200 })).await;
    read_each(&products, (0..200).cycle().take(4000)).await;

    assert_eq!(failures(&client), [], "{}", report(&client));
}

#[tokio::test]
async fn a_crowd_behind_another_instances_lease_is_breakdown() {
    let (server, origin) = (Server::start().await, Origin::with_rows([1]));
    let start = async || {
        let client = client().redis(server.url()).build().await.unwrap();
        (rows(&client, "product", &origin).build().unwrap(), client)
    };
    let ((holder, _), (products, client)) = (start().await, start().await);
    let hold = origin.hold_next_load();
    let wait = async {
        hold.held().await;
        let release = async {
            eventually("they wait", PATIENCE, async || products.stats().lease_waits == 1).await;
            hold.release();
        };
        tokio::join!(join_all((0..200).map(|_| read_each(&products, [1]))), release)
    };
    tokio::join!(read_each(&holder, [1]), wait);
    assert_eq!((failures(&client), origin.loads()), (vec![Breakdown], 1));
}

#[tokio::test]
async fn crowds_that_redis_answers_are_no_finding() {
    let (server, origin) = (Server::start().await, Origin::with_rows([1]));
    let client = client().redis(server.url()).build().await.unwrap();
    let products = rows(&client, "product", &origin).l1_capacity(0).build().unwrap();
    products.set(&1, origin.row(1).unwrap()).await.unwrap();
    join_all((0..500).map(|_| read_each(&products, [1, 1]))).await;
    assert!(products.stats().shared_reads > 400);
    assert_eq!(failures(&client), []);
}

#[tokio::test]
async fn keys_that_expire_together_are_an_avalanche() {
    let (clock, origin) = (TestClock::new(), Origin::with_rows(0..500));
    let client = client().clock(&clock).build().await.unwrap();
    let products = rows(&client, "product", &origin).jitter(0.0).ttl(Duration::from_secs(40));
    let products = products.refresh_ahead(0.0).build().unwrap();
    warm_up(&client, &products, 500).await;

    clock.advance(Duration::from_secs(41));
    read_each(&products, 0..500).await;
    assert_eq!(failures(&client), [Avalanche]);
    let report = report(&client);
    assert!(report.contains("500 keys were missing") && report.contains("`jitter`"), "{report}");
}

#[tokio::test]
async fn a_flush_of_redis_is_an_avalanche() {
    let (server, origin) = (Server::start().await, Origin::with_rows(0..300));
    let client = client().redis(server.url()).build().await.unwrap();
    let products = rows(&client, "product", &origin).batch_loader(origin.batch_loader());
    let products = products.l1_capacity(0).build().unwrap();
    let ids = Vec::from_iter(0..300);
    eventually("the cold start ends", PATIENCE, async || {
        products.get_many(&ids).await;
        !client.diagnose().keyspaces[0].cold_start
    })
    .await;
    assert_eq!(failures(&client), []);

    server.command(["FLUSHALL"]).await;
    products.get_many(&ids).await;
    assert_eq!(failures(&client), [Avalanche], "{}", report(&client));
}

#[tokio::test]
async fn redis_going_away_is_an_avalanche() {
    let (server, origin) = (Server::start().await, Origin::new());
    let client = client().redis(server.url()).build().await.unwrap();
    let _products = rows(&client, "product", &origin).build().unwrap();
    assert_eq!(failures(&client), []);
    server.kill();
    eventually("it is named", PATIENCE, async || failures(&client) == [Avalanche]).await;
    assert!(report(&client).contains("Redis is out of reach"));
}

#[tokio::test]
async fn a_guard_that_overflows_is_an_avalanche_only_if_the_keys_exist() {
    for (origin, expected) in [(Origin::with_rows(0..500), &[Avalanche][..]), (Origin::new(), &[])]
    {
        let client = client().build().await.unwrap();
        let products = rows(&client, "product", &origin).load_rate(Rate::new(1, PATIENCE * 100));
        let products = products.build().unwrap();
        for id in 0..500 {
            assert_eq!(products.get(&id).await.is_ok(), id == 0);
        }
        assert_eq!(failures(&client), expected);
    }
}

#[tokio::test]
async fn a_failing_origin_is_neither_healthy_nor_one_of_the_three() {
    let (client, origin) = (client().build().await.unwrap(), Origin::with_rows(0..1000));
    let products = rows(&client, "product", &origin).build().unwrap();
    origin.set_behaviour(Behaviour::Fail);
    for id in 0..1000 {
        products.get(&id).await.unwrap_err();
    }
    assert_eq!(failures(&client), [OriginDown]);
}

#[tokio::test]
async fn a_cold_start_and_the_traffic_after_it_raise_nothing() {
    const KEYS: u64 = 2000;
    // One key in twenty does not exist.
    let origin = Origin::with_rows((0..KEYS).filter(|id| id % 20 != 19));
    let server = Server::start().await;
    let client = client().redis(server.url()).build().await.unwrap();
    let products = rows(&client, "product", &origin).build().unwrap();
    origin.set_latency(Duration::from_millis(5));
    let mut random = fastrand::Rng::with_seed(1);
    let mut skewed = move || (KEYS as f64).powf(random.f64()) as u64 - 1;

    let mut warm_rounds = 0;
    eventually("forty rounds have followed the cold start", PATIENCE * 3, async || {
        join_all((0..400).map(|_| read_each(&products, [skewed()]))).await;
        products.invalidate(&(10 + skewed())).await.unwrap();
        let diagnosis = client.diagnose();
        assert!(diagnosis.is_healthy(), "{diagnosis}");
        warm_rounds += u32::from(!diagnosis.keyspaces[0].cold_start);
        warm_rounds == 40
    })
    .await;
    assert!(origin.loads() > 1000 && products.stats().shared_reads > 100);
}

#[tokio::test]
async fn the_crowds_of_a_cold_start_that_is_over_in_a_moment_raise_nothing() {
    let (client, origin) = (client().build().await.unwrap(), Origin::with_rows(0..50));
    let products = rows(&client, "product", &origin).build().unwrap();
    crowd(&products, &origin, 0, 150).await;
    read_each(&products, (0..50).cycle().take(5000)).await;
    warm_up(&client, &products, 50).await;
}

#[tokio::test]
async fn traffic_that_arrives_after_health_probes_is_still_a_cold_start() {
    let (client, origin) = (client().build().await.unwrap(), Origin::with_rows(0..500));
    let products = rows(&client, "product", &origin).build().unwrap();
    warm_up(&client, &products, 5).await;
    read_each(&products, 0..500).await;
    assert_eq!(failures(&client), []);
}

#[tokio::test]
async fn bypass_is_shown_and_is_no_avalanche() {
    let (client, origin) = (client().build().await.unwrap(), Origin::with_rows(0..200));
    let products = rows(&client, "product", &origin).build().unwrap();
    warm_up(&client, &products, 200).await;
    products.set_mode(Mode::Bypass);
    read_each(&products, 0..200).await;
    assert!(report(&client).starts_with("product: healthy (in bypass;"), "{}", report(&client));
}
