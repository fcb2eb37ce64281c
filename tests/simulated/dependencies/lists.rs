//! Values that are older than the log's lines, and faults of the log.

use bytes::Bytes;
use futures_util::future::join_all;
use seawall::Source;
use seawall_sim::{LinkFault, Simulation, Topology};
use seawall_tests::{Origin, small_or_full};
use tokio::time::{Instant, sleep, sleep_until};

use super::{Instance, Write};
use crate::service::{copies, millis, secs, version};

const ROWS_LIST: &str = "soak:#changes:{soak:#tags}:row";

#[test]
fn unread_pages_outlast_steady_writes_to_other_rows_and_an_import_elsewhere() {
    Simulation::run(1, Topology::Single, async |sim| {
        let pages = Vec::from_iter(0..small_or_full(200, 10_000));
        let origin = Origin::with_rows(pages.clone());
        let (reader, writer) = (Instance::start(sim, &origin).await, sim.client().await);
        let (rows, import) = (writer.invalidator("row"), writer.invalidator("import"));
        for part in pages.chunks(50) {
            assert!(reader.pages.get_many(part).await.iter().all(Result::is_ok));
        }
        // A value depends on the import's keyspace too, so that has a list.
        let depends = async || {
            seawall::depends_on(&import, &0);
            Ok::<_, seawall::Error>(Some(0))
        };
        let unrelated = writer.keyspace::<u64, u64>("unrelated").build().unwrap();
        unrelated.get_scoped(&0, depends).await.unwrap();

        let (began, others) = (Instant::now(), small_or_full(10_000, 100_000_u64));
        for tenth in 0..small_or_full(450, 12_000) {
            let keys = Vec::from_iter((0..200).map(|it| 1_000_000 + (tenth * 200 + it) % others));
            rows.invalidate_many(&keys).await.unwrap();
            if tenth < small_or_full(20, 1000) {
                import
                    .invalidate_many(&Vec::from_iter(tenth * 1000..(tenth + 1) * 1000))
                    .await
                    .unwrap();
            }
            sleep_until(began + millis(100 * tenth)).await;
        }
        for instance in [&Instance::start(sim, &origin).await, &reader] {
            let before = instance.pages.stats().loads;
            assert!(instance.pages.get_many(&pages).await.iter().all(Result::is_ok));
            assert_eq!(instance.pages.stats().loads, before);
        }
    });
}

#[test]
fn only_a_keyspace_that_values_depend_on_has_a_list_and_only_while_they_live() {
    Simulation::run(1, Topology::Single, async |sim| {
        let origin = Origin::with_rows([1]);
        let instance = Instance::start(sim, &origin).await;
        let lists = || {
            Vec::from_iter(
                sim.shards()[0].keys().into_iter().filter(|it| it.starts_with(b"soak:#changes")),
            )
        };
        Write::Key.make(&instance, &origin, 1).await;
        sleep(secs(60)).await;
        assert_eq!(lists(), [""; 0]);
        let brief = copies(&instance.client, "brief", &instance.rows, false).ttl(secs(60));
        version(&brief.build().unwrap(), 1).await;
        sleep(secs(1)).await;
        assert_eq!(lists(), [ROWS_LIST]);
        instance.client.shutdown().await;
        sleep(secs(200)).await;
        assert_eq!(lists(), [""; 0]);
    });
}

#[test]
fn a_page_is_void_if_the_only_sign_of_its_rows_change_is_lost() {
    for lost in [ROWS_LIST, "soak:#log:{soak:#tags}"] {
        Simulation::run(1, Topology::Single, async |sim| {
            let origin = Origin::with_rows([1, 2]);
            let first = Instance::start(sim, &origin).await;
            first.shows(1).await;
            let row = Write::Key.make(&first, &origin, 1).await;
            sleep(secs(if lost == ROWS_LIST { 60 } else { 1 })).await;
            first.client.shutdown().await;
            sim.shards()[0].evict(&lost.into());

            let second = Instance::start(sim, &origin).await;
            sleep(secs(1)).await;
            // This makes a new list.
            second.shows(2).await;
            assert_eq!(second.shows(1).await, [Some(row); 2], "{lost}");
        });
    }
}

#[test]
fn a_page_is_void_once_its_rows_change_has_fallen_off_the_list() {
    Simulation::run(1, Topology::Single, async |sim| {
        let origin = Origin::with_rows([1]);
        let first = Instance::start(sim, &origin).await;
        first.shows(1).await;
        let row = Write::Key.make(&first, &origin, 1).await;
        sleep(secs(60)).await;
        // As many other keys as the list can hold, which are quicker put there than written.
        let score = sim.shards()[0].command("ZSCORE", &[ROWS_LIST.into(), "1".into()]);
        let seawall_sim::redis::Reply::Bytes(score) = score else {
            panic!("the change is not listed")
        };
        let others = (0..250_000).flat_map(|it| [score.clone(), Bytes::from(format!("other{it}"))]);
        sim.shards()[0]
            .command("ZADD", &Vec::from_iter([ROWS_LIST.into()].into_iter().chain(others)));
        first.rows.invalidate(&2).await.unwrap();
        sleep(secs(60)).await;
        let second = Instance::start(sim, &origin).await;
        assert_eq!(second.shows(1).await, [Some(row); 2]);
        assert_eq!(second.sites.stats().tag_log_misses, 1);
    });
}

#[test]
fn a_page_that_was_made_while_its_rows_write_was_lost_is_void_once_that_is_put_back() {
    for pause in [3, 60] {
        Simulation::run(1, Topology::Single, async |sim| {
            let (origin, links) = (Origin::with_rows([1]), [sim.link(), sim.link()]);
            let writer = Instance::on(links[0].client().build().await.unwrap(), &origin);
            let reader = Instance::on(links[1].client().build().await.unwrap(), &origin);
            version(&writer.rows, 1).await;
            sleep(secs(2)).await;
            let snapshot = sim.shards()[0].snapshot();
            links[1].inject(LinkFault::BlackHole);
            let row = Write::Key.make(&writer, &origin, 1).await;
            links[0].inject(LinkFault::BlackHole);
            sim.shards()[0].kill();
            sim.shards()[0].restart(snapshot);
            links[1].mend();
            sleep(secs(4)).await;
            assert_eq!(reader.shows(1).await.map(|it| it.unwrap().version), [1, 1]);

            links[0].mend();
            sleep(secs(pause + 3)).await;
            assert_eq!(Instance::start(sim, &origin).await.shows(1).await, [Some(row); 2]);
            assert_eq!(reader.shows(1).await, [Some(row); 2]);
        });
    }
}

#[test]
fn another_programs_write_reaches_the_page_even_if_no_instance_was_running() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (origin, redis) = (Origin::with_rows([1, 2]), &sim.shards()[0]);
        let write = |id: u64| {
            redis.command("DEL", &[format!("soak:row:{id}").into()]);
            redis.command("PUBLISH", &["soak:#bus".into(), format!("sw1 0 keys row {id}").into()]);
            origin.bump(id)
        };
        let restart = async |old: Instance, meanwhile: &dyn Fn()| {
            old.client.shutdown().await;
            meanwhile();
            sleep(secs(10)).await;
            let new = Instance::start(sim, &origin).await;
            sleep(secs(3)).await;
            new
        };
        let mut instance = Instance::start(sim, &origin).await;
        instance.shows(1).await;
        // A namespace that has had no such writer loses nothing by a stop.
        instance = restart(instance, &|| ()).await;
        assert_eq!(instance.sites.lookup(&1).await.unwrap().source(), Source::L2);

        let row = write(1);
        sleep(millis(50)).await;
        assert_eq!(instance.shows(1).await, [Some(row); 2]);
        instance.shows(2).await;
        instance = restart(instance, &|| _ = write(2)).await;
        assert_eq!(instance.shows(2).await, [origin.row(2); 2]);
    });
}

#[test]
fn a_page_is_void_for_an_instance_that_started_while_the_log_had_lost_its_rows_change_for_good() {
    Simulation::run(1, Topology::Shards(3), async |sim| {
        let (link, origin, log) =
            (sim.link(), Origin::with_rows(0..20), sim.shard_of("soak:#tags"));
        let survivor = Instance::on(link.client().build().await.unwrap(), &origin);
        join_all((0..20).map(|id| survivor.shows(id))).await;
        sleep(secs(1)).await;
        let snapshot = log.snapshot();
        join_all((0..20).map(|id| Write::Key.make(&survivor, &origin, id))).await;
        sleep(secs(60)).await;

        link.inject(LinkFault::Cut);
        log.kill();
        log.restart(snapshot);
        let (newcomer, ()) = tokio::join!(Instance::start(sim, &origin), async {
            sleep(millis(200)).await;
            link.mend();
        });
        sleep(secs(5)).await;
        for id in 0..20 {
            assert_eq!(newcomer.shows(id).await, [origin.row(id); 2]);
        }
    });
}
