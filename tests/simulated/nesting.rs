//! A page whose loader reads its row through another keyspace.

use seawall::{Error, KeyspaceBuilder, OriginGuard, Reload};
use seawall_sim::{LinkFault, Simulation, Topology};
use seawall_tests::{Behaviour, Origin, Row};
use tokio::time::{Instant, sleep};

use crate::service::{TOPOLOGIES, copies, millis, rows, secs, version};

fn one_tag(builder: KeyspaceBuilder<u64, Row>) -> KeyspaceBuilder<u64, Row> {
    builder.tags(|id, _| vec![id.to_string()])
}

fn is_stored(sim: &Simulation, name: &str) -> bool {
    sim.shard_of(name).keys().iter().any(|key| key == name)
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Write {
    Key,
    Tag,
    Clear,
}

/// Where the reader has the old row when the writer is done.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Old {
    InL1,
    InARunningLoad,
}

fn the_old_row_is_not_stored_again(topology: Topology, write: Write, old: Old, batches: bool) {
    Simulation::run(1, topology, async |sim| {
        let (link, origin) = (sim.link(), Origin::with_rows([1]));
        let (reader, writer) = (link.client().build().await.unwrap(), sim.client().await);
        let keyspaces = |client| {
            let tagged = |it| if write == Write::Tag { one_tag(it) } else { it };
            let rows = tagged(rows(client, "row", &origin)).build().unwrap();
            (copies(client, "page", &rows, batches).build().unwrap(), rows)
        };
        let ((pages, rows), (their_pages, their_rows)) = (keyspaces(&reader), keyspaces(&writer));
        origin.set_latency(millis(if old == Old::InL1 { 0 } else { 200 }));
        tokio::spawn(async move { version(&rows, 1).await });
        sleep(millis(50)).await;

        link.inject(LinkFault::SilentSubscription);
        origin.bump(1);
        match write {
            Write::Key => their_rows.invalidate(&1).await,
            Write::Tag => writer.invalidate_tag("1").await,
            Write::Clear => their_rows.clear().await,
        }
        .unwrap();

        let case = format!("{topology:?}, {write:?}, {old:?}, batches: {batches}");
        assert_eq!(version(&pages, 1).await, 2, "{case}");
        sleep(millis(50)).await;
        assert_eq!(
            their_pages.peek(&1).await.unwrap().unwrap().value().unwrap().version,
            2,
            "{case}"
        );
    });
}

#[test]
fn a_page_is_never_stored_with_a_row_whose_notice_is_on_its_way() {
    for topology in TOPOLOGIES {
        for write in [Write::Key, Write::Tag, Write::Clear] {
            for old in [Old::InL1, Old::InARunningLoad] {
                the_old_row_is_not_stored_again(topology, write, old, false);
                the_old_row_is_not_stored_again(topology, write, old, true);
            }
        }
    }
}

#[test]
fn what_is_made_from_a_fallback_or_a_stale_value_is_kept_for_a_moment_and_not_shared() {
    for stale in [false, true] {
        Simulation::run(1, Topology::Single, async |sim| {
            let (client, origin) = (sim.client().await, Origin::with_rows([1]));
            let rows = rows(&client, "row", &origin).ttl(secs(1));
            let rows = match stale {
                true => rows.stale_if_error(secs(60)),
                false => rows.fallback(async |id, _| Some(Row { id, version: 1 })),
            };
            let rows = rows.build().unwrap();
            let parts = copies(&client, "part", &rows, false).build().unwrap();
            let pages = copies(&client, "page", &parts, false).build().unwrap();
            version(&rows, 1).await;
            sleep(secs(2)).await;

            origin.bump(1);
            origin.set_behaviour(Behaviour::Fail);
            assert_eq!((version(&pages, 1).await, version(&pages, 1).await), (1, 1));
            sleep(millis(50)).await;
            assert!(pages.lookup(&1).await.unwrap().is_stale());
            assert_eq!(pages.stats().loads, 1);
            assert!(!is_stored(sim, "soak:part:1") && !is_stored(sim, "soak:page:1"));
            origin.set_behaviour(Behaviour::Answer);
            sleep(secs(1)).await;
            assert_eq!(version(&pages, 1).await, 2);
        });
    }
}

#[test]
fn a_page_whose_row_comes_from_l1_is_shared_only_while_the_log_vouches_for_it() {
    for has_log in [true, false] {
        Simulation::run(1, Topology::Shards(3), async |sim| {
            let (client, origin) = (sim.client().await, Origin::with_rows(0..100));
            let shard = |name: String| sim.shard_of(name).number();
            let log = shard("soak:#tags".into());
            let record_of = |name: &str| shard(format!("soak:#record:{{soak:{name}}}"));
            let page =
                ["page", "sheet", "view"].into_iter().find(|it| record_of(it) != log).unwrap();
            let record = record_of(page);
            let is_apart = |id: &u64| {
                let own = shard(format!("soak:row:{id}"));
                (own != log) == has_log
                    && own != record
                    && own != shard(format!("soak:{page}:{id}"))
            };
            let id = (0..100).find(is_apart).unwrap();
            let rows = rows(&client, "row", &origin).build().unwrap();
            let pages = copies(&client, page, &rows, false).build().unwrap();
            version(&rows, id).await;
            sleep(millis(50)).await;

            sim.shard_of(format!("soak:row:{id}")).kill();
            sleep(millis(50)).await;
            assert_eq!((version(&pages, id).await, origin.loads()), (1, 1));
            sleep(millis(50)).await;
            assert_eq!(is_stored(sim, &format!("soak:{page}:{id}")), has_log);
        });
    }
}

#[test]
fn many_pages_that_show_one_cold_row_share_its_load_even_if_it_fails() {
    assert_eq!(loads_of_a_row_on_many_pages(Behaviour::Answer), 1);
    // The pages come over two loads' time, and those that come during a load share the next.
    assert!(loads_of_a_row_on_many_pages(Behaviour::Fail) <= 3);
}

fn loads_of_a_row_on_many_pages(behaviour: Behaviour) -> usize {
    Simulation::run(1, Topology::Single, async |sim| {
        let (client, origin) = (sim.client().await, Origin::with_rows([0]));
        origin.set_latency(millis(100));
        origin.set_behaviour(behaviour);
        let rows = rows(&client, "row", &origin).build().unwrap();
        let pages = client.keyspace::<u64, Row>("page").loader(move |_| {
            let rows = rows.clone();
            async move { Ok::<_, Error>(rows.get(&0).await?.as_deref().cloned()) }
        });
        let pages = pages.build().unwrap();
        let read = async |id| {
            sleep(millis(id)).await;
            assert_eq!(pages.get(&id).await.is_ok(), behaviour == Behaviour::Answer);
        };
        futures_util::future::join_all((0..200).step_by(4).map(read)).await;
        origin.loads()
    })
}

#[test]
fn a_page_lends_its_permit_to_a_direct_read_of_its_row() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (client, origin) = (sim.client().await, Origin::with_rows([1]));
        let guard = OriginGuard::builder().max_concurrent_loads(1).build().unwrap();
        let rows = rows(&client, "row", &origin).guard(&guard).build().unwrap();
        let inner = rows.clone();
        let pages = client.keyspace::<u64, Row>("page").guard(&guard).loader(move |id| {
            let rows = inner.clone();
            async move {
                sleep(millis(100)).await;
                Ok::<_, Error>(rows.get(&id).await?.as_deref().cloned())
            }
        });
        let (pages, began) = (pages.build().unwrap(), Instant::now());
        let direct = async {
            sleep(millis(50)).await;
            version(&rows, 1).await
        };
        assert_eq!(tokio::join!(biased; version(&pages, 1), direct), (1, 1));
        assert!(began.elapsed() < millis(200), "{:?}", began.elapsed());
    });
}

#[test]
fn a_reloader_is_not_handed_a_value_that_redis_has_lost_to_a_write() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (reader, origin) = (sim.client().await, Origin::with_rows([1]));
        let rows = rows(&reader, "row", &origin).ttl(secs(10)).jitter(0.0);
        let rows = rows.reloader(async |_, _| Ok::<_, Error>(Reload::Unchanged)).build().unwrap();
        version(&rows, 1).await;
        sleep(secs(9)).await;

        // A write's delete, whose line has yet to come.
        origin.bump(1);
        sim.shards()[0].evict(&"soak:row:1".into());
        assert_eq!(version(&rows, 1).await, 1, "this hit starts a refresh");
        sleep(millis(50)).await;
        assert_eq!(version(&rows, 1).await, 2);
    });
}
