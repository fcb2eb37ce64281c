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
