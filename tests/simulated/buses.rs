//! Several instances that have a bus in place of Redis.

mod faulty;
mod random;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use seawall::{Bus, Client, ClientBuilder, Consistency, Delivery, MemoryBus};
use seawall_sim::{Simulation, Topology};
use seawall_tests::Origin;
use tokio::time::sleep;

use self::faulty::{Fault, Network};
use crate::service::{Rows, copies, loads_in_reading, millis, rows, secs, version};

const L1_TTL: Duration = Duration::from_secs(10);

struct Instance {
    client: Client,
    rows: Rows,
    /// Each is made from the row with its key.
    pages: Rows,
}

fn on_bus(simulation: &Simulation, bus: impl Bus) -> ClientBuilder {
    Client::builder("shop").simulated(Arc::new(simulation.link())).bus(bus)
}

impl Instance {
    async fn start(simulation: &Simulation, bus: impl Bus, origin: &Origin) -> Self {
        let client = on_bus(simulation, bus).build().await.unwrap();
        let rows = rows(&client, "row", origin).l1_ttl(L1_TTL).max_concurrent_loads(4);
        let rows = rows.tags(|id, _| vec![format!("tag-{id}")]).build().unwrap();
        Self {
            pages: copies(&client, "page", &rows, false).l1_ttl(L1_TTL).build().unwrap(),
            client,
            rows,
        }
    }
}

#[test]
fn values_outlast_l1_ttl_while_instances_start_and_stop() {
    Simulation::run(1, Topology::Single, async |simulation| {
        let (bus, origin) = (MemoryBus::new(), Origin::with_rows(0..10));
        let start = || Instance::start(simulation, bus.clone(), &origin);
        let (reader, shut_down, dropped) = (start().await, start().await, start().await);
        shut_down.rows.invalidate(&99).await.unwrap();
        assert_eq!(loads_in_reading(&reader.rows, &origin, 0..10).await, 10);
        sleep(secs(1)).await;

        let newcomer = start().await;
        assert_eq!(loads_in_reading(&newcomer.rows, &origin, 0..10).await, 10);
        shut_down.client.shutdown().await;
        drop(dropped);
        sleep(5 * L1_TTL).await;

        for instance in [reader, newcomer] {
            assert_eq!(loads_in_reading(&instance.rows, &origin, 0..10).await, 0);
        }
    });
}

#[test]
fn through_a_minute_without_the_bus_reads_are_answered_under_the_guard_and_writes_are_replayed() {
    Simulation::run(1, Topology::Single, async |simulation| {
        let (bus, origin) = (MemoryBus::new(), Origin::with_rows(0..100));
        let start = || Instance::start(simulation, bus.clone(), &origin);
        let (writer, reader) = (start().await, start().await);
        origin.set_latency(millis(10));
        bus.set_down(true);

        for _ in 0..60 {
            join_all((0..100).map(|id| version(&reader.rows, id))).await;
            sleep(secs(1)).await;
        }
        assert!(
            origin.peak_concurrency() <= 4 && origin.loads() <= 700,
            "{} loads",
            origin.loads()
        );
        assert_eq!(reader.client.health().subscription_problem.as_deref(), Some("the bus is down"));
        origin.bump(1);
        assert_eq!(writer.rows.invalidate(&1).await.unwrap(), Delivery::Queued);
        assert_eq!(version(&writer.rows, 1).await, 2);

        bus.set_down(false);
        sleep(secs(1)).await;
        assert_eq!((version(&reader.rows, 1).await, writer.client.health().queued_writes), (2, 0));
    });
}

#[test]
fn the_intent_of_a_writer_that_dies_keeps_its_row_out_of_the_cache_and_then_expires() {
    Simulation::run(1, Topology::Single, async |simulation| {
        let (network, origin) = (Network::default(), Origin::with_rows([1]));
        let start = || Instance::start(simulation, network.end(), &origin);
        let (writer, reader) = (start().await, start().await);
        let mut changes = writer.client.changes();
        changes.key(&writer.rows, &1);
        let _intent = changes.begin().await.unwrap();
        network.set(0, Fault::Cut);

        assert_eq!(version(&reader.pages, 1).await, 1);
        origin.bump(1);
        assert_eq!(version(&reader.pages, 1).await, 2);

        sleep(secs(11)).await;
        assert_eq!(
            [
                loads_in_reading(&reader.rows, &origin, 1..2).await,
                loads_in_reading(&reader.rows, &origin, 1..2).await
            ],
            [1, 0]
        );
    });
}

#[test]
fn a_write_that_died_with_its_instance_does_not_leave_an_old_value_even_after_that_is_forgotten() {
    Simulation::run(1, Topology::Single, async |simulation| {
        let (network, origin) = (Network::default(), Origin::with_rows([1]));
        let start = || Instance::start(simulation, network.end(), &origin);
        let (writer, reader) = (start().await, start().await);
        assert_eq!(version(&reader.rows, 1).await, 1);
        sleep(secs(1)).await;

        network.set(0, Fault::Cut);
        origin.bump(1);
        assert_eq!(writer.rows.invalidate(&1).await.unwrap(), Delivery::Queued);
        sleep(secs(310)).await;

        assert_eq!(version(&reader.rows, 1).await, 2);
    });
}

#[test]
fn a_writer_that_comes_and_goes_while_an_instance_is_deaf_for_a_second_is_not_missed() {
    Simulation::run(1, Topology::Single, async |simulation| {
        let (network, origin) = (Network::default(), Origin::with_rows([1]));
        let reader = Instance::start(simulation, network.end(), &origin).await;
        assert_eq!(version(&reader.rows, 1).await, 1);

        network.set(0, Fault::Deaf);
        let job = Instance::start(simulation, network.end(), &origin).await;
        origin.bump(1);
        job.rows.invalidate(&1).await.unwrap();
        job.client.shutdown().await;
        sleep(secs(1)).await;
        network.set(0, Fault::None);
        sleep(secs(1)).await;

        assert_eq!(version(&reader.rows, 1).await, 2);
    });
}

#[test]
fn a_writer_without_the_keyspace_repeats_its_write_after_the_readers_replica_lag() {
    Simulation::run(1, Topology::Single, async |simulation| {
        let (bus, replica) = (MemoryBus::new(), Origin::with_rows([1]));
        let reader = on_bus(simulation, bus.clone()).build().await.unwrap();
        let lagging = rows(&reader, "row", &replica).replica_lag(secs(2)).build().unwrap();
        let writer = on_bus(simulation, bus).build().await.unwrap();

        writer.invalidator("row").invalidate(&1).await.unwrap();
        assert_eq!(version(&lagging, 1).await, 1);
        replica.bump(1);
        sleep(secs(3)).await;

        assert_eq!(version(&lagging, 1).await, 2);
        assert!(writer.health().is_healthy());
    });
}

#[test]
fn a_setting_that_needs_redis_is_refused_by_its_name() {
    Simulation::run(1, Topology::Single, async |simulation| {
        let builder = || on_bus(simulation, MemoryBus::new());
        let client = builder().consistency(Consistency::Eventual).build().await.unwrap();
        let keyspace = || rows(&client, "row", &Origin::new());
        let errors = [
            ("`bus`", builder().redis("redis://cache.invalid").build().await.map(drop)),
            ("`consistency`", builder().consistency(Consistency::Fresh).build().await.map(drop)),
            ("`require_redis`", builder().require_redis(true).build().await.map(drop)),
            ("`bloom`", keyspace().bloom(100, 0.01).build().map(drop)),
            ("`hot_copies`", keyspace().hot_copies(2).build().map(drop)),
            (
                "`fleet_concurrent_loads`",
                client.guard("database").fleet_concurrent_loads(8).build().map(drop),
            ),
        ];
        for (name, built) in errors {
            assert!(built.is_err_and(|error| error.to_string().contains(name)), "{name}");
        }
    });
}
