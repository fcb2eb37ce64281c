//! Traffic under which everything that has a panel or an alert goes wrong at once.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use opentelemetry_0_33::metrics::Meter;
use seawall::{Client, Mode};
use seawall_tests::{Behaviour, Link, Origin, Row, Server};

const ROWS: u64 = 100_000;

pub(crate) async fn run(meter: Meter) -> Result<Infallible> {
    let (server, full_server) = tokio::join!(Server::start(), Server::start());
    let link = Link::start(&server).await;
    let connect = |namespace, url| {
        let long = Duration::from_secs(5);
        let client = Client::builder(namespace).redis(url).meter_0_33(&meter);
        client.connect_timeout(long).command_timeout(long).journal_max_bytes(8 << 10).build()
    };
    let shop = connect("shop", server.url()).await?;
    let cut_off = connect("shop", link.url()).await?;
    let out_of_memory = connect("search", full_server.url()).await?;

    let (origin, slow) = (Origin::with_rows(0..ROWS), Origin::with_rows([0]));
    let failing = Origin::new();
    slow.set_latency(Duration::from_millis(100));
    failing.set_behaviour(Behaviour::Fail);
    let keyspace = |client: &Client, name, origin: &Origin| {
        client.keyspace::<u64, Row>(name).loader(origin.loader())
    };
    let crawled = keyspace(&shop, "product", &origin).bloom(ROWS, 0.01).build()?;
    let guard = shop.guard("database").fleet_concurrent_loads(64).build()?;
    let hot =
        keyspace(&shop, "banner", &slow).guard(&guard).ttl(Duration::from_millis(100)).build()?;
    let broken = keyspace(&shop, "price", &failing).build()?;
    let hidden = keyspace(&shop, "user", &origin).bloom(ROWS, 0.01).build()?;
    let damaged = keyspace(&shop, "review", &origin).l1_capacity(0).build()?;
    let bypassed = keyspace(&shop, "cart", &origin).mode(Mode::Bypass).build()?;
    let unannounced = Origin::with_rows(0..10);
    let shadowed = keyspace(&shop, "stock", &unannounced).mode(Mode::Shadow).build()?;
    let stranded = keyspace(&cut_off, "order", &origin).build()?;
    let outrun = keyspace(&shop, "offer", &origin).tags(|_, _| vec!["all".into()]);
    let outrun = outrun.l1_capacity(0).build()?;
    let unstored = keyspace(&out_of_memory, "result", &origin).build()?;

    hidden.rebuild_bloom(|| futures_util::stream::iter([Ok::<_, Infallible>(0)])).await?;
    full_server.command(["CONFIG", "SET", "maxmemory", "1"]).await;
    let unreplicated = Server::start().await;
    let _refused = connect("mail", unreplicated.url()).await?;
    let _replica = unreplicated.refuse_writes_for_lack_of_replicas().await;
    // It is a member when it is cut off, so the next write waits for it.
    stranded.get(&0).await?;
    link.cut();
    hot.invalidate(&0).await?;

    stranded.invalidate(&0).await?;

    let mut round = 0;
    loop {
        round += 1;
        server.command(["SET", "shop:review:0", "not an entry"]).await;
        // A floor above every mark is what a log that has moved on looks like.
        server.command(["ZADD", "shop:#tags", "XX", "-1", "#floor"]).await;
        // The report of a follower whose last heartbeat is from 1970, and that keeps clearing.
        let report = format!("1 0 10000 5000 {} {round} ", 6u64 << 30);
        server.command(["HSET", "shop:#followers", "seawall_shop", &report]).await;
        outrun.get_many(&Vec::from_iter(0..10)).await;
        stranded.invalidate_many(&Vec::from_iter(0..100)).await?;
        let unknown = Vec::from_iter((0..20).map(|id| ROWS + round * 20 + id));
        crawled.get_many(&unknown).await;
        join_all((0..200).map(|_| hot.get(&0))).await;
        damaged.get(&0).await?;
        hot.invalidate(&1).await?;
        shadowed.get_many(&Vec::from_iter(0..10)).await;
        if round % 60 == 10 {
            unannounced.bump(0);
        }
        // The errors are what is being staged.
        join_all([&broken, &hidden, &bypassed, &stranded, &unstored].map(|it| it.get(&round)))
            .await;
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
