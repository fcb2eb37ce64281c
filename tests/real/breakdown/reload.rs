//! The conditional reload.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use seawall::{Reload, Source};
use seawall_tests::{Origin, OriginError, Server, eventually};

use crate::breakdown::{
    Builder, PATIENCE, SECOND, connect, fresh_version, on_a_test_clock, rows, version,
};

/// The versions that a reloader was handed.
type Asked = Arc<Mutex<Vec<u64>>>;

fn by_version(rows: Builder, origin: &Origin, asked: &Asked) -> Builder {
    let (origin, asked) = (origin.clone(), asked.clone());
    rows.reloader(move |id, old| {
        asked.lock().push(old.version);
        std::future::ready(Ok::<_, OriginError>(match origin.row(id) {
            Some(row) if row.version == old.version => Reload::Unchanged,
            Some(row) => Reload::Changed(row),
            None => Reload::Absent,
        }))
    })
}

#[tokio::test]
async fn a_reloader_keeps_replaces_or_removes_the_old_value() {
    let ((client, clock), origin) = (on_a_test_clock().await, Origin::with_rows([1]));
    let asked = Asked::default();
    let rows = by_version(rows(&client, &origin), &origin, &asked);
    let rows = rows.ttl(SECOND * 1000).stale_while_revalidate(Duration::MAX).build().unwrap();
    let renew = async || {
        clock.advance(SECOND * 1001);
        assert!(rows.lookup(&1).await.unwrap().is_stale());
        let fresh = async || rows.peek(&1).await.unwrap().is_some_and(|found| !found.is_stale());
        eventually("it begins a new life", PATIENCE, fresh).await;
        rows.get(&1).await.unwrap()
    };

    let first = rows.get(&1).await.unwrap().unwrap();
    assert!(Arc::ptr_eq(&renew().await.unwrap(), &first));
    origin.bump(1);
    assert_eq!(renew().await.unwrap().version, 2);
    origin.remove(1);
    assert_eq!(renew().await, None);
    assert_eq!((&asked.lock()[..], origin.loads()), (&[1, 1, 2][..], 1));
}

#[tokio::test]
async fn unchanged_renews_the_shared_entry_and_an_invalidated_value_is_never_offered() {
    let (server, origin, asked) = (Server::start().await, Origin::with_rows([1]), Asked::default());
    let instance = async |ttl| {
        let rows = by_version(rows(&connect(&server.url()).await, &origin), &origin, &asked);
        rows.ttl(ttl).stale_while_revalidate(Duration::MAX).build().unwrap()
    };
    let (brief, lasting) = (instance(SECOND / 100).await, instance(SECOND * 600).await);
    brief.set(&1, origin.row(1).unwrap()).await.unwrap();
    let reloaded = async || version(&lasting, 1).await == Some(1) && !asked.lock().is_empty();
    eventually("another instance reloads it", PATIENCE, reloaded).await;
    let late = instance(SECOND * 600).await;
    eventually("it is shared", PATIENCE, async || fresh_version(&late, 1).await == Some(1)).await;
    assert_eq!(origin.loads(), 0);

    lasting.invalidate(&1).await.unwrap();
    assert_eq!(lasting.lookup(&1).await.unwrap().source(), Source::Origin);
    assert_eq!((&asked.lock()[..], origin.loads()), (&[1][..], 1));
}
