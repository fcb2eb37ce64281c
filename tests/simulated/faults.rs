//! Each fault and measure of the scripted simulation does what it says, as real clients show.

use std::time::Duration;

use seawall::{Client, Delivery, Keyspace, KeyspaceBuilder, Source};
use seawall_sim::redis::Snapshot;
use seawall_sim::{LinkFault, Simulation, Topology};
use seawall_tests::{Origin, Row};
use tokio::time::{Instant, sleep};

const ENTRY: &str = "soak:user:1";
const SECOND: Duration = Duration::from_secs(1);

fn users(client: &Client, origin: &Origin) -> KeyspaceBuilder<u64, Row> {
    client.keyspace("user").ttl(600 * SECOND).loader(origin.loader())
}

async fn version(users: &Keyspace<u64, Row>) -> u64 {
    users.get(&1).await.unwrap().unwrap().version
}

fn is_stored(sim: &Simulation) -> bool {
    sim.shard_of(ENTRY).keys().iter().any(|key| key == ENTRY)
}

#[test]
fn instances_share_one_load_and_a_hit_in_redis_is_one_get() {
    for topology in [Topology::Single, Topology::Shards(3)] {
        Simulation::run(1, topology, async |sim| {
            let origin = Origin::with_rows([1, 2]);
            origin.set_latency(Duration::from_millis(30));
            let a = users(&sim.client().await, &origin).build().unwrap();
            let b = users(&sim.client().await, &origin).build().unwrap();
            assert_eq!(tokio::join!(version(&a), version(&b)), (1, 1));
            assert_eq!(origin.loads_of(1), 1);

            a.get(&2).await.unwrap();
            sleep(Duration::from_millis(10)).await;
            assert!(sim.take_counts().scripts() > 0);
            assert_eq!(b.lookup(&2).await.unwrap().source(), Source::L2);
            let counts = sim.take_counts();
            assert_eq!((counts.of("GET") + counts.of("MGET"), counts.commands()), (1, 1));
        });
    }
}

#[test]
fn a_read_takes_the_latency_and_the_size_over_the_bandwidth() {
    Simulation::run(1, Topology::Single, async |sim| {
        let texts =
            |client: Client| client.keyspace::<u64, String>("text").ttl(60 * SECOND).build();
        let link = sim.link();
        let reader = texts(link.client().build().await.unwrap()).unwrap();
        texts(sim.client().await).unwrap().set(&1, "x".repeat(100_000)).await.unwrap();
        sleep(Duration::from_millis(10)).await;

        // So that it need not ask the log first.
        reader.peek(&2).await.unwrap();
        link.set_latency(Duration::from_millis(20));
        link.set_bandwidth(1_000_000);
        let start = Instant::now();
        assert_eq!(reader.peek(&1).await.unwrap().unwrap().source(), Source::L2);
        assert!((120..125).contains(&start.elapsed().as_millis()), "{:?}", start.elapsed());
    });
}

#[test]
fn a_write_whose_reply_is_lost_has_run_and_a_late_one_has_not() {
    for (fault, has_run) in [
        (LinkFault::LostReplies, true),
        (LinkFault::LateExecution, false),
        (LinkFault::BlackHole, false),
        (LinkFault::Cut, false),
    ] {
        Simulation::run(1, Topology::Single, async |sim| {
            let (link, origin) = (sim.link(), Origin::with_rows([1]));
            let users = users(&link.client().build().await.unwrap(), &origin).build().unwrap();
            version(&users).await;
            // So that the server has the script. Otherwise the reply that is lost is NOSCRIPT.
            users.invalidate(&2).await.unwrap();
            sleep(Duration::from_millis(10)).await;

            link.inject(fault);
            assert_eq!(users.invalidate(&1).await.unwrap(), Delivery::Queued);
            sleep(5 * SECOND).await;
            assert_eq!(is_stored(sim), !has_run, "{fault:?}");
            link.mend();
            // Too soon for a new connection and a replay.
            sleep(Duration::from_millis(1)).await;
            assert_eq!(is_stored(sim), matches!(fault, LinkFault::BlackHole | LinkFault::Cut));
            sleep(3 * SECOND).await;
            assert!(!is_stored(sim), "{fault:?}");
        });
    }
}

#[test]
fn a_silent_subscription_is_noticed_within_three_seconds() {
    Simulation::run(1, Topology::Single, async |sim| {
        let link = sim.link();
        let client = link.client().build().await.unwrap();

        link.inject(LinkFault::SilentSubscription);
        sleep(SECOND).await;
        assert_eq!(client.health().subscription_problem, None);
        sleep(2 * SECOND).await;
        assert!(client.health().subscription_problem.is_some());
    });
}

#[test]
fn a_delete_that_a_restart_or_a_failover_loses_is_made_again_by_the_sweep() {
    for topology in [Topology::Single, Topology::Shards(3)] {
        Simulation::run(1, topology, async |sim| {
            let users = users(&sim.client().await, &Origin::with_rows([1])).build().unwrap();
            version(&users).await;
            sleep(SECOND).await;
            let shard = sim.shard_of(ENTRY);
            let before = shard.snapshot();
            assert_eq!(users.invalidate(&1).await.unwrap(), Delivery::Confirmed);

            match topology {
                Topology::Single => shard.restart(before),
                Topology::Shards(_) => shard.fail_over(before),
            }
            assert!(is_stored(sim));
            sleep(45 * SECOND).await;
            assert!(!is_stored(sim));
        });
    }
}

#[test]
fn a_frozen_or_dead_shard_is_the_only_one_out_of_reach() {
    Simulation::run(1, Topology::Shards(3), async |sim| {
        let (client, shards) = (sim.client().await, sim.shards());
        let reachable = async || {
            sleep(3 * SECOND).await;
            Vec::from_iter(client.health().nodes.iter().map(|node| node.reachable))
        };
        shards[0].freeze();
        shards[2].kill();
        assert_eq!(reachable().await, [false, true, false]);
        shards[0].thaw();
        shards[2].restart(Snapshot::default());
        assert_eq!(reachable().await, [true, true, true]);
    });
}

#[test]
fn a_pin_comes_back_after_a_flush_or_an_eviction_with_no_read() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (shard, origin) = (sim.shard_of(ENTRY), Origin::with_rows([1]));
        let users = users(&sim.client().await, &origin).build().unwrap();
        users.pin(&1).unwrap();
        sleep(SECOND).await;
        let losses: [&dyn Fn(); 2] = [&|| shard.flush(), &|| shard.evict(&ENTRY.into())];
        for lose in losses {
            assert!(is_stored(sim));
            lose();
            assert!(!is_stored(sim));
            sleep(3 * SECOND).await;
        }
        assert!(is_stored(sim));
    });
}
