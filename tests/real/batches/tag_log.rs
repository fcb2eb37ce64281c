//! The tag log is the one record of all tags. Whenever it is lost, a tagged entry is a miss.

use seawall::Source;
use seawall_tests::{Deployment, Origin, Topology};

use crate::batches::results::batching;
use crate::batches::tagged::{Group, LOG, tagging};
use crate::instance::{connect, entry, stored};

/// To a client, an eviction is a delete.
async fn evict(deployment: &Deployment) {
    deployment.command_for(LOG, ["DEL", LOG]).await;
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Evict,
    Invalidate,
    /// A load of another row.
    Load,
}

async fn a_tag_stays_gone_whenever_the_log_is_evicted(deployment: Deployment) {
    use Step::{Evict, Invalidate, Load};

    let (url, origin) = (deployment.url(), Origin::new());
    let writer = connect("shop", &url).await;
    let histories: [&[Step]; 6] = [
        &[Evict, Invalidate],
        &[Evict, Invalidate, Load],
        &[Evict, Load, Invalidate],
        &[Invalidate, Evict],
        &[Invalidate, Evict, Load],
        &[Invalidate, Evict, Load, Evict, Load],
    ];
    let mut other_rows = 1000..;
    for (first, history) in (0..).step_by(3).zip(histories) {
        let a = tagging(&url, &origin, |rows| rows).await;
        let (in_l1, in_redis, running) = (Group(first), Group(first + 1), Group(first + 2));
        in_l1.cache(&origin, &[&a]).await;
        in_redis.cache(&origin, &[&a]).await;
        let running = origin.put(running.ids().start + 1, 1).id;
        let (hold, early) = (origin.hold_next_load_of(running), a.begin(running));
        hold.held().await;
        origin.bump(running);

        for step in history {
            match step {
                Evict => evict(&deployment).await,
                Invalidate => a.hears(writer.invalidate_tag("odd")).await,
                Load => assert_eq!(a.version(other_rows.next().unwrap()).await, None),
            }
        }
        hold.release();
        assert_eq!(early.await.unwrap(), Some(1));
        stored(&deployment.owner_of(entry(running)).await, running).await;

        let newcomer = tagging(&url, &origin, |rows| rows).await;
        assert_eq!(newcomer.version(running).await, Some(2), "{history:?}");
        in_redis.assert_odd(&newcomer, &origin, Ok(2)).await;
        // L1 has a record of its own, so there the other entries stay hits.
        in_l1.assert_only_odd_are_gone(&a, &origin).await;
    }
}

on_single_and_cluster!(a_tag_stays_gone_whenever_the_log_is_evicted,);

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn with_the_logs_shard_down_a_tagged_entry_in_redis_is_a_miss() {
    let (cluster, origin) = (Deployment::start(Topology::Cluster).await, Origin::new());
    let a = tagging(&cluster.url(), &origin, |rows| rows).await;
    let b = tagging(&cluster.url(), &origin, |rows| rows).await;
    let untagged = batching(&cluster.url(), &origin, |rows| rows.l1_capacity(0)).await;
    Group(0).cache(&origin, &[&a]).await;
    let (shard, mut elsewhere) = (cluster.owner_of(LOG).await, 100);
    while cluster.owner_of(entry(elsewhere)).await == shard {
        elsewhere += 1;
    }
    untagged.set(&elsewhere, origin.bump(elsewhere)).await.unwrap();

    shard.kill();

    for id in Group(0).ids() {
        assert_eq!((b.version(id).await, a.version(id).await), (Some(2), Some(1)), "row {id}");
    }
    assert_eq!(untagged.source(elsewhere).await, Source::L2);
}
