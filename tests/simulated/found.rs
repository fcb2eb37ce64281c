//! Faults that random runs have found. A seed means another run after any change to the library or
//! the workload, so each is kept as the few steps that mattered.

use std::time::Duration;

use seawall::Keyspace;
use seawall_sim::{LinkFault, Simulation, Topology};
use seawall_tests::{Origin, Row};
use tokio::time::sleep;

const ENTRY: &str = "soak:user:1";
const RECORD: &str = "soak:#record:{soak:user}";

const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// The write has reached Redis and not yet the database's replica, so a read caches the old row. Only
/// a repeat of the write can then bring the new one.
async fn assert_repeated_within(time: Duration, users: &Keyspace<u64, Row>, origin: &Origin) {
    assert_eq!(users.get(&1).await.unwrap().unwrap().version, 1);
    origin.bump(1);
    sleep(time).await;
    assert_eq!(users.get(&1).await.unwrap().unwrap().version, 2);
}

#[test]
fn a_repeat_for_replica_lag_reaches_l1_while_the_replay_waits_for_redis() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (link, origin) = (sim.link(), Origin::with_rows([1]));
        let client = link.client().command_timeout(ms(2000)).build().await.unwrap();
        let users = client.keyspace("user").replica_lag(ms(500)).loader(origin.loader());
        let users = users.build().unwrap();
        users.invalidate(&2).await.unwrap();
        sleep(ms(300)).await;
        users.invalidate(&1).await.unwrap();
        // The replica does not have the write yet.
        assert_eq!(users.get(&1).await.unwrap().unwrap().version, 1);
        sleep(ms(20)).await;
        origin.bump(1);

        // The repeat of key 2 comes first, and gets no answer.
        link.inject(LinkFault::BlackHole);
        sleep(ms(600)).await;
        assert_eq!(users.get(&1).await.unwrap().unwrap().version, 2);
    });
}

#[test]
fn a_writer_that_keeps_no_handle_remembers_the_replica_lag_through_an_outage() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (link, origin) = (sim.link(), Origin::with_rows([1]));
        let (reader, writer) = (sim.client().await, link.client().build().await.unwrap());
        let users = reader.keyspace("user").replica_lag(ms(5000)).loader(origin.loader());
        let users = users.build().unwrap();
        sleep(ms(100)).await;
        writer.invalidator("user").invalidate(&2).await.unwrap();
        sleep(ms(8000)).await;

        link.inject(LinkFault::Cut);
        writer.invalidator("user").invalidate(&1).await.unwrap();
        link.mend();
        sleep(ms(3000)).await;
        assert_repeated_within(ms(2500), &users, &origin).await;
    });
}

#[test]
fn a_first_write_that_meets_an_outage_is_repeated_once_its_replay_has_learnt_the_lag() {
    for by_tag in [false, true] {
        Simulation::run(1, Topology::Single, async |sim| {
            let (link, origin) = (sim.link(), Origin::with_rows([1]));
            let (reader, writer) = (sim.client().await, link.client().build().await.unwrap());
            let users = reader.keyspace("user").replica_lag(ms(5000)).loader(origin.loader());
            let users = users.tags(|_, _| vec!["all".into()]).build().unwrap();
            users.get(&1).await.unwrap();

            link.inject(LinkFault::Cut);
            let written = match by_tag {
                true => writer.invalidate_tag("all").await,
                false => writer.invalidator("user").invalidate(&1).await,
            };
            written.unwrap();
            link.mend();
            sleep(ms(3000)).await;
            assert_repeated_within(ms(2500), &users, &origin).await;
            sleep(ms(20_000)).await;
            users.get(&1).await.unwrap();
            assert_eq!(origin.loads(), 3, "it is repeated only once");
        });
    }
}

#[test]
fn a_queued_tag_is_repeated_after_a_longer_lag_than_its_writer_knew() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (link, origin) = (sim.link(), Origin::with_rows([1]));
        let (reader, writer) = (sim.client().await, link.client().build().await.unwrap());
        let users = reader.keyspace("user").replica_lag(ms(5000)).loader(origin.loader());
        let users = users.tags(|_, _| vec!["all".into()]).build().unwrap();
        users.get(&1).await.unwrap();
        let orders = writer.keyspace("order").replica_lag(ms(500)).loader(origin.loader());
        let _orders = orders.build().unwrap();

        link.inject(LinkFault::Cut);
        writer.invalidate_tag("all").await.unwrap();
        link.mend();
        sleep(ms(3000)).await;
        assert_repeated_within(ms(2500), &users, &origin).await;
    });
}

#[test]
fn a_first_clear_is_repeated_whichever_of_its_commands_times_out() {
    for fault_begins in (0..600).step_by(50) {
        Simulation::run(1, Topology::Shards(3), async |sim| {
            let (link, origin) = (sim.link(), Origin::with_rows([1]));
            let writer = link.client().command_timeout(ms(500)).build().await.unwrap();
            let reader = sim.client().await;
            let users = reader.keyspace("user").replica_lag(ms(8000)).loader(origin.loader());
            let users = users.build().unwrap();
            users.get(&1).await.unwrap();

            // The notice gets through, because it goes to another shard.
            let shard = sim.shard_of(RECORD).number();
            assert_ne!(shard, sim.shard_of("soak:#bus").number());
            link.set_latency(ms(100));
            let fault = async {
                sleep(ms(fault_begins)).await;
                link.inject_towards(shard, LinkFault::BlackHole);
                sleep(ms(600)).await;
                link.mend();
            };
            let invalidator = writer.invalidator("user");
            tokio::join!(invalidator.clear(), fault).0.unwrap();
            sleep(ms(4000)).await;
            assert_repeated_within(ms(6000), &users, &origin).await;
        });
    }
}

#[test]
fn a_replay_of_its_own_write_does_not_make_an_instance_trust_l1_after_a_gap() {
    for pause in (0..300).step_by(10) {
        Simulation::run(1, Topology::Single, async |sim| read_during_a_replay(sim, pause).await);
    }
}

#[test]
fn nor_does_it_while_a_shard_that_the_key_does_not_need_is_down() {
    for pause in (0..300).step_by(10) {
        Simulation::run(1, Topology::Shards(5), async |sim| {
            let needed = [ENTRY, RECORD, "soak:#bus"].map(|key| sim.shard_of(key).number());
            let other = sim.shards().into_iter().find(|it| !needed.contains(&it.number()));
            let kill = async {
                sleep(ms(2000)).await;
                other.unwrap().kill();
            };
            tokio::join!(read_during_a_replay(sim, pause), kill);
        });
    }
}

async fn read_during_a_replay(sim: &Simulation, pause: u64) {
    let (link, origin) = (sim.link(), Origin::with_rows([1]));
    let (reader, writer) = (link.client().build().await.unwrap(), sim.client().await);
    let users = reader.keyspace("user").loader(origin.loader()).build().unwrap();
    users.invalidate(&1).await.unwrap();
    users.get(&1).await.unwrap();
    sleep(ms(500)).await;

    link.inject(LinkFault::SilentSubscription);
    origin.bump(1);
    writer.invalidator("user").invalidate(&1).await.unwrap();
    link.mend();
    sleep(ms(5000)).await;

    // With its next write the reader finds its watermark gone, and replays the first.
    sim.shard_of(ENTRY).flush();
    users.invalidate_many(&Vec::from_iter(2..100)).await.unwrap();
    sleep(ms(pause)).await;
    assert_eq!(users.get(&1).await.unwrap().unwrap().version, 2, "after {pause} ms");
}
