//! Loaders that read through the cache.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use seawall::{Error, ErrorKind};
use seawall_tests::{Origin, Row, Server};
use tokio::time::timeout;

use crate::instance::{Instance, PATIENCE, Settings};

/// An instance whose loader reads the key that `needs` names, and adds one to its version.
async fn nested(
    server: &Server,
    origin: &Origin,
    needs: fn(u64) -> Option<u64>,
    settings: fn(Settings) -> Settings,
) -> Instance {
    let own = Arc::new(OnceLock::<Instance>::new());
    let (cell, database) = (Arc::clone(&own), origin.clone());
    let loader = move |id| {
        let (instance, load) = (cell.get().unwrap().clone(), database.load(id));
        async move {
            load.await.unwrap();
            let below = match needs(id) {
                Some(other) => instance.get(&other).await?.unwrap().version,
                None => 0,
            };
            Ok::<_, Error>(Some(Row { id, version: below + 1 }))
        }
    };
    let instance = Instance::with(&server.url(), origin, |it| settings(it.loader(loader))).await;
    own.get_or_init(|| instance).clone()
}

/// The kind of the innermost read's error.
fn root_kind(error: &Error) -> ErrorKind {
    error.downcast_ref::<Error>().map_or(error.kind(), root_kind)
}

#[tokio::test]
async fn a_loader_may_read_other_keys_even_with_one_permit() {
    let (server, origin) = (Server::start().await, Origin::new());
    let a = nested(&server, &origin, |id| id.checked_sub(1), |it| it.max_concurrent_loads(1)).await;

    assert_eq!(a.version(4).await, Some(5));
    assert_eq!(a.version(2).await, Some(3));
    assert_eq!(origin.loads(), 5);
}

#[tokio::test]
async fn a_loader_that_reads_its_own_key_gets_an_error() {
    let (server, origin) = (Server::start().await, Origin::new());
    let a = nested(&server, &origin, Some, |rows| rows).await;

    assert_eq!(root_kind(&a.get(&1).await.unwrap_err()), ErrorKind::Recursive);
    assert_eq!(origin.loads(), 1);
}

#[tokio::test]
async fn a_loader_that_reaches_its_own_key_through_others_gets_an_error() {
    let (server, origin) = (Server::start().await, Origin::new());
    let a = nested(&server, &origin, |id| Some((id + 1) % 3), |rows| rows).await;

    assert_eq!(root_kind(&a.get(&0).await.unwrap_err()), ErrorKind::Recursive);
    assert_eq!(origin.loads(), 3);
}

#[tokio::test]
async fn two_loads_that_wait_for_each_other_end_at_the_load_timeout() {
    let (server, origin) = (Server::start().await, Origin::new());
    let brief = |rows: Settings| rows.load_timeout(Duration::from_millis(300));
    let a = nested(&server, &origin, |id| Some(1 - id), brief).await;

    let both = timeout(PATIENCE, async { tokio::join!(a.get(&0), a.get(&1)) }).await.unwrap();

    let kinds = [both.0, both.1].map(|result| root_kind(&result.unwrap_err()));
    assert_eq!(kinds, [ErrorKind::LoadTimeout; 2]);
}
