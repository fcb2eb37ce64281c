//! Faults that random runs have found. A seed means another run after any change to the library or
//! the workload, so each is kept as the few steps that mattered.

use std::time::Duration;

use seawall_sim::{LinkFault, Simulation, Topology};
use seawall_tests::Origin;
use tokio::time::sleep;

const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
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
        // The write has been replayed, and the replica still does not have it.
        assert_eq!(users.get(&1).await.unwrap().unwrap().version, 1);
        origin.bump(1);

        sleep(ms(2500)).await;
        assert_eq!(users.get(&1).await.unwrap().unwrap().version, 2);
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
            // The write has been replayed, and the replica still does not have it.
            assert_eq!(users.get(&1).await.unwrap().unwrap().version, 1);
            origin.bump(1);

            sleep(ms(2500)).await;
            assert_eq!(users.get(&1).await.unwrap().unwrap().version, 2);
            sleep(ms(20_000)).await;
            users.get(&1).await.unwrap();
            assert_eq!(origin.loads(), 3, "it is repeated only once");
        });
    }
}
