//! Redis is up, but takes only some writes, or none, or answers nothing for a while.

use seawall::{Delivery, Source};
use seawall_sim::redis::Condition;
use seawall_sim::{Simulation, Topology};
use seawall_tests::{Origin, small_or_full};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::Instance;
use crate::service::{millis, secs};

#[test]
fn old_values_end_with_l1_ttl_when_redis_refuses_writes() {
    Simulation::run(1, Topology::Single, async |sim| {
        let origin = Origin::with_rows([0, 1]);
        let writer = Instance::start(sim, &origin).await;
        let reader = Instance::with(sim.link(), &origin, |rows| rows.l1_ttl(secs(10))).await;
        let _serving = reader.serve();
        reader.loads_in_reading(1..2).await;

        sim.shards()[0].set_condition(Condition::Misconfigured);
        origin.bump(1);
        assert_eq!(writer.rows.invalidate(&1).await.unwrap(), Delivery::Queued);
        sleep(secs(1)).await;
        assert!(reader.rows.lookup(&1).await.unwrap().is_unchecked());
        sleep(secs(9)).await;
        assert_eq!(reader.old_answers(1..2).await, 0);
        assert_eq!(reader.loads_in_reading(1..2).await, 0, "L1 still spares the origin");
    });
}

#[test]
fn hits_go_on_while_redis_is_full_or_pauses_writes() {
    for is_full in [true, false] {
        Simulation::run(1, Topology::Single, async |sim| {
            let origin = Origin::with_rows(0..100);
            let fleet = Instance::fleet(sim, &origin, 2).await;
            let without_l1 = Instance::with(sim.link(), &origin, |rows| rows.l1_capacity(0)).await;
            fleet[0].loads_in_reading(0..100).await;
            sleep(secs(1)).await;

            match is_full {
                true => sim.shards()[0].set_condition(Condition::Full),
                false => sim.shards()[0].pause_writes(),
            }
            let began = Instant::now();
            while began.elapsed() < secs(5) {
                let (in_l1, in_redis) =
                    tokio::join!(fleet[0].rows.lookup(&1), without_l1.rows.lookup(&1));
                assert_ne!(in_l1.unwrap().source(), Source::Origin);
                assert_eq!(in_redis.unwrap().source(), Source::L2);
                sleep(millis(20)).await;
            }
            if is_full {
                fleet[1].write(1).await;
                assert_eq!(fleet[0].old_answers(0..100).await, 0);
            }
        });
    }
}

#[test]
fn a_freeze_of_redis_fails_no_read_and_costs_each_at_most_one_timeout() {
    Simulation::run(1, Topology::Single, async |sim| {
        let origin = Origin::with_rows(0..1100);
        let link = sim.link();
        let client = link.client().command_timeout(millis(500)).build().await.unwrap();
        let rows = crate::service::rows(&client, "row", &origin).build().unwrap();
        crate::service::loads_in_reading(&rows, &origin, 0..1000).await;
        origin.set_latency(millis(5));
        origin.reset_counts();

        let mut reads = JoinSet::new();
        for step in 0..9000_u64 {
            match step {
                1000 => sim.shards()[0].freeze(),
                6000 => sim.shards()[0].thaw(),
                _ => {}
            }
            for _ in 0..small_or_full(1, 5) {
                let (rows, began) = (rows.clone(), Instant::now());
                let id = fastrand::u64(..if step < 1000 { 1000 } else { 1100 });
                reads.spawn(async move { rows.get(&id).await.map(|_| began.elapsed()) });
            }
            sleep(millis(1)).await;
        }
        let longest = reads.join_all().await.into_iter().map(Result::unwrap).max().unwrap();
        // A batch of loads is gathered for a few milliseconds.
        assert!(longest <= millis(500 + 5 + 5), "{longest:?}");
        assert_eq!((0..1000).map(|id| origin.loads_of(id)).sum::<usize>(), 0);
        println!("{} loads of the 100 rows that were not cached", origin.loads());
        assert!(origin.loads() <= 200);
    });
}
