//! The filter while a writer, or everyone, is without Redis.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use seawall::{Delivery, ErrorKind, FilterState, Rate, Source};
use seawall_tests::{Link, Origin, Server, eventually};
use tokio::time::sleep;

use crate::instance::{Instance, Settings};
use crate::penetration::filtered::{FilterChecks, a_newcomer_finds, filtered};
use crate::penetration::{PATIENCE, unknown_ids};

#[tokio::test]
async fn rows_created_while_cut_off_are_found_after_the_replay_even_if_the_journal_overflows() {
    let (server, origin) = (Server::start().await, Origin::with_rows(0..20));
    let (url, link) = (server.url(), Link::start(&server).await);
    let reader = Instance::with(&url, &origin, filtered).await;
    let writer = seawall::Client::builder("shop").redis(link.url()).journal_max_bytes(1 << 20);
    let writer = writer.connect_timeout(PATIENCE).command_timeout(PATIENCE).build().await.unwrap();
    let writer = Instance::on(writer, &origin, |rows| rows);
    reader.rebuild().await;

    for (ids, state) in [(100..150, FilterState::Ready), (1000..35_000, FilterState::NotBuilt)] {
        link.cut();
        let created = Vec::from_iter(ids.clone().map(|id| origin.bump(id).id));
        assert_eq!(writer.rows.invalidate_many(&created).await.unwrap(), Delivery::Queued);
        assert!(writer.client.health().queued_writes <= 32_768);
        writer.finds([ids.start]).await;
        link.restore();
        let replayed = async || writer.client.health().queued_writes == 0;
        eventually("the journal is replayed", PATIENCE, replayed).await;

        let newcomer = a_newcomer_finds(&url, &origin, ids.start..ids.start + 25).await;
        newcomer.finds(ids.end - 20..ids.end).await;
        newcomer.filter_reaches(state).await;
        reader.finds(ids.clone().step_by(created.len() / 50)).await;
    }
}

#[tokio::test]
async fn with_redis_dead_a_flood_of_unknown_ids_leaves_the_guard_to_real_reads() {
    const REAL: u64 = 1000;
    const RATE: u32 = 800;
    let (server, origin) = (Server::start().await, Origin::with_rows(0..REAL));
    // Unknown ids are loaded from an origin of their own, to see their share.
    let strays = Origin::new();
    let (load_real, load_stray) = (origin.loader(), strays.loader());
    let settings = |rows: Settings| {
        let rows = filtered(rows).max_concurrent_loads(16).load_rate(Rate::per_second(RATE));
        rows.loader(move |id| if id < REAL { load_real(id) } else { load_stray(id) })
    };
    let instance = Instance::with(&server.url(), &origin, settings).await;
    instance.rebuild().await;
    server.kill();
    instance.filter_reaches(FilterState::Unreachable).await;
    origin.set_latency(Duration::from_millis(10));
    strays.set_latency(Duration::from_millis(1));

    let (mut real, mut unknown, began) = (Vec::new(), Vec::new(), Instant::now());
    let read = |id| {
        let rows = instance.rows.clone();
        tokio::spawn(async move { rows.lookup(&id).await })
    };
    for (id, flood) in (0..REAL).zip(unknown_ids(7, REAL as usize * 10).chunks(10)) {
        unknown.extend(flood.iter().copied().map(read));
        real.push(read(id));
        sleep(Duration::from_millis(1)).await;
        assert!(instance.client.health().keyspaces[0].running_loads <= 16);
    }

    let real = join_all(real).await.into_iter().filter_map(|read| read.unwrap().ok());
    let answered = real.inspect(|found| assert!(found.value().is_some())).count();
    for read in join_all(unknown).await {
        match read.unwrap() {
            Ok(found) => assert_eq!(found.source(), Source::Origin),
            Err(error) if error.kind() == ErrorKind::RateLimited => {}
            Err(error) => assert_eq!(error.kind(), ErrorKind::Overloaded),
        }
    }
    let allowed = f64::from(RATE) * (began.elapsed().as_secs_f64() + 0.1);
    println!("{answered} of {REAL} real reads; {} unknown ids of {allowed} loads", strays.loads());
    assert!(answered >= REAL as usize * 99 / 100);
    assert!((origin.loads() + strays.loads()) as f64 <= allowed);
    assert!(strays.peak_concurrency() <= 16 / 8 && strays.loads() as f64 <= allowed / 8.0);

    // A row that the copy has never heard of is refused or found, but never absent.
    strays.bump(REAL);
    let found = async || instance.rows.get(&REAL).await.map(Option::unwrap).is_ok();
    eventually("the new row gets its turn", PATIENCE, found).await;
}
