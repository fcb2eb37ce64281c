//! `invalidate_tag` beats a load that began before it, although only the load's result has the tag.

use std::time::Duration;

use seawall_tests::{Deployment, Hold, Link, Origin, Server, eventually};
use tokio::time::sleep;

use crate::batches::results::versions;
use crate::batches::sharing::begin;
use crate::batches::tagged::tagging;
use crate::instance::{Instance, PATIENCE, Settings, entry, stored};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Running {
    Load,
    Refresh,
    Batch,
}

/// With this, a value is due for a refresh 30 ms into its 5 minutes.
fn eager(rows: Settings) -> Settings {
    rows.ttl(Duration::from_secs(300)).jitter(0.0).refresh_ahead(0.9999)
}

impl Running {
    /// Starts it on the row, and holds it with version 1 in hand. A batch has the next row too.
    async fn hold(self, a: &Instance, origin: &Origin, id: u64) -> Hold {
        [id, id + 1].into_iter().for_each(|id| _ = origin.put(id, 1));
        if self == Self::Refresh {
            assert_eq!(a.version(id).await, Some(1));
            a.holds(1).await;
            sleep(Duration::from_millis(50)).await;
        }
        let hold = origin.hold_next_load_of(id);
        match self {
            Self::Load | Self::Refresh => drop(a.begin(id)),
            Self::Batch => drop(begin(a, [id, id + 1])),
        }
        hold.held().await;
        hold
    }
}

async fn a_tag_beats_what_was_running_and_whoever_joins_it(deployment: Deployment) {
    let (url, origin) = (deployment.url(), Origin::new());
    let b = tagging(&url, &origin, |rows| rows).await;
    let cases = [Running::Load, Running::Refresh, Running::Batch].into_iter().flat_map(|it| {
        [(it, true, true), (it, true, false), (it, false, true), (it, false, false)]
    });
    for (id, case @ (running, local, joined)) in (0..).step_by(10).zip(cases) {
        let settings = if running == Running::Refresh { eager } else { |rows| rows };
        let a = tagging(&url, &origin, settings).await;
        let hold = running.hold(&a, &origin, id).await;

        origin.bump(id);
        let (writer, listener) = if local { (&a, &b) } else { (&b, &a) };
        listener.hears(writer.client.invalidate_tag(&format!("row {id} at 1"))).await;

        if joined {
            // Two join the flight in the process, and one waits for its lease.
            let waits = b.stats().lease_waits;
            let (single, batch, remote) = (a.begin(id), begin(&a, [id]), b.begin(id));
            let all_wait = async || a.stats().shared_reads == 2 && b.stats().lease_waits > waits;
            eventually("the late reads wait", PATIENCE, all_wait).await;
            assert!(a.peek(&id).await.unwrap().is_none(), "{case:?}");
            hold.release();
            let late = [single.await.unwrap(), batch.await.unwrap()[0], remote.await.unwrap()];
            assert_eq!(late, [Some(2); 3], "{case:?}");
        } else {
            hold.release();
            stored(&deployment.owner_of(entry(id)).await, id).await;
            assert!(a.peek(&id).await.unwrap().is_none(), "{case:?}");
        }
        for instance in [&tagging(&url, &origin, |rows| rows).await, &a, &b] {
            assert_eq!(instance.version(id).await, Some(2), "{case:?}");
        }
        assert_eq!((b.version(id + 1).await, origin.loads_of(id + 1)), (Some(1), 1), "{case:?}");
    }
}

async fn another_tag_leaves_a_running_load_alone(deployment: Deployment) {
    let (url, origin) = (deployment.url(), Origin::new());
    let (a, b) = (tagging(&url, &origin, |it| it).await, tagging(&url, &origin, |it| it).await);
    let hold = Running::Load.hold(&a, &origin, 0).await;

    b.hears(a.client.invalidate_tag("odd")).await;
    let late = a.begin(0);
    eventually("the late read joins", PATIENCE, async || a.stats().shared_reads == 1).await;
    hold.release();

    assert_eq!((late.await.unwrap(), versions(&b, &[0]).await), (Some(1), vec![Some(1)]));
    assert_eq!((a.version(0).await, origin.loads()), (Some(1), 1));
}

on_single_and_cluster!(
    a_tag_beats_what_was_running_and_whoever_joins_it,
    another_tag_leaves_a_running_load_alone,
);

#[tokio::test]
async fn a_tag_beats_an_entry_that_is_on_the_wire() {
    let (server, origin) = (Server::start().await, Origin::with_rows([1]));
    let link = Link::start(&server).await;
    let a = tagging(&link.url(), &origin, |rows| rows).await;
    let b = tagging(&server.url(), &origin, |rows| rows).await;
    assert_eq!(b.version(1).await, Some(1));
    stored(&server, 1).await;
    let reply = link.hold_reply(entry(1));
    let early = a.begin(1);
    reply.held().await;

    origin.bump(1);
    a.hears(b.client.invalidate_tag("odd")).await;
    let late = a.begin(1);
    reply.release();

    assert_eq!((early.await.unwrap(), late.await.unwrap()), (Some(2), Some(2)));
    assert_eq!(a.version(1).await, Some(2));
}
