//! A client that is used from outside the runtime that built it.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake};
use std::thread::{self, Thread};

use futures_util::{FutureExt, stream};
use seawall::{Client, Delivery, ErrorKind, Keyspace, Source};
use seawall_tests::{Deployment, Origin, OriginError, Row, Server, Topology, eventually, slot_of};
use tokio::runtime::{Builder, Runtime};

use crate::instance::{PATIENCE, connect, entry};

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

fn start(runtime: &Runtime, url: Option<&str>, origin: &Origin) -> (Client, Keyspace<u64, Row>) {
    runtime.block_on(async {
        let client = match url {
            Some(url) => connect("shop", url).await,
            None => Client::builder("shop").build().await.unwrap(),
        };
        let rows = client.keyspace("row").loader(origin.loader()).build().unwrap();
        rows.get(&1).await.unwrap();
        (client, rows)
    })
}

async fn every_call_is_closed(client: &Client, rows: &Keyspace<u64, Row>, id: u64) {
    let errors = tokio::join!(
        async { rows.get(&id).await.unwrap_err() },
        async { rows.get_many(&[id]).await.remove(0).unwrap_err() },
        async { rows.invalidate(&3).await.unwrap_err() },
        async { rows.set(&4, Row { id: 4, version: 1 }).await.unwrap_err() },
        async { rows.warm([5]).await.failures.remove(0).1 },
    );
    assert_eq!(<[_; 5]>::from(errors).map(|error| error.kind()), [ErrorKind::Closed; 5]);
    assert!(client.health().closed && !client.health().is_healthy());
    client.shutdown().await;
}

#[test]
fn once_its_runtime_is_gone_a_client_is_closed() {
    let (later, origin) = (runtime(), Origin::with_rows([1]));
    let server = later.block_on(Server::start());
    for url in [None, Some(server.url())] {
        let (client, rows) = start(&runtime(), url.as_deref(), &origin);
        later.block_on(every_call_is_closed(&client, &rows, 1));
    }
}

#[test]
fn a_call_waits_while_nothing_drives_its_runtime_and_fails_when_that_ends() {
    let (idle, later, origin) = (runtime(), runtime(), Origin::with_rows([1, 2]));
    let server = later.block_on(Server::start());
    let (client, rows) = start(&idle, Some(&server.url()), &origin);
    let (mut served, mut lost) = (pin!(rows.get(&2)), pin!(rows.get(&3)));

    assert!(later.block_on(async { (&mut served).now_or_never() }).is_none());
    assert_eq!(idle.block_on(served).unwrap().unwrap().version, 1);

    assert!(later.block_on(async { (&mut lost).now_or_never() }).is_none());
    drop(idle);
    assert_eq!(later.block_on(lost).unwrap_err().kind(), ErrorKind::Closed);
    later.block_on(every_call_is_closed(&client, &rows, 2));
}

/// Runs a future on this thread, outside every tokio runtime.
fn without_tokio<T>(calls: impl Future<Output = T>) -> T {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let (mut calls, waker) = (pin!(calls), Arc::new(Unpark(thread::current())).into());
    loop {
        match calls.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}

#[test]
fn a_thread_without_a_runtime_can_read_write_and_shut_down() {
    let (own, origin) = (Runtime::new().unwrap(), Origin::with_rows([1, 2]));
    let server = own.block_on(Server::start());
    let (client, rows) = start(&own, Some(&server.url()), &origin);
    let failing = client.keyspace::<u64, u64>("failing").loader(async |_| Err(OriginError));
    let failing = failing.fallback(async |_, _| Some(7)).build().unwrap();
    // So that the shutdown has something to check out of.
    let _guard = client.guard("database").fleet_concurrent_loads(10).build().unwrap();

    without_tokio(async {
        rows.invalidate(&2).await.unwrap();
        assert_eq!(failing.get(&1).await.unwrap().as_deref(), Some(&7));
        assert_eq!(rows.get(&2).await.unwrap().unwrap().version, 1);
        assert_eq!(client.shutdown().await.unconfirmed_writes, 0);
    });
}

#[test]
fn a_thread_without_a_runtime_can_peek_at_a_tagged_entry_and_rebuild_a_filter() {
    let (own, origin) = (Runtime::new().unwrap(), Origin::with_rows([1, 2]));
    let server = own.block_on(Server::start());
    let client = own.block_on(connect("shop", &server.url()));
    let rows = client.keyspace::<u64, Row>("row").loader(origin.loader()).l1_capacity(0);
    let rows = rows.tags(|_, _| vec!["all".into()]).bloom(1000, 0.001).build().unwrap();

    without_tokio(async {
        rows.set(&1, origin.bump(1)).await.unwrap();
        assert_eq!(rows.peek(&1).await.unwrap().unwrap().source(), Source::L2);
        // After a clear, the next look has to fetch the keyspace's record.
        rows.clear().await.unwrap();
        assert!(rows.peek(&1).await.unwrap().is_none());
        let keys = || stream::iter((0..3000).map(Ok::<_, OriginError>));
        assert_eq!(rows.rebuild_bloom(keys).await.unwrap(), 3000);
        assert_eq!(rows.get(&2).await.unwrap().unwrap().version, 1);
    });
}

#[test]
fn a_shard_that_another_runtime_was_first_sent_to_outlives_that_runtime() {
    let (own, origin) = (Runtime::new().unwrap(), Origin::with_rows([1]));
    let deployment = own.block_on(Deployment::start(Topology::Cluster));
    let client = own.block_on(connect("shop", &deployment.url()));
    let rows = client.keyspace::<u64, Row>("row").loader(origin.loader()).l1_capacity(0);
    let rows = rows.bloom(1000, 0.001).build().unwrap();
    own.block_on(rows.set(&1, origin.bump(1))).unwrap();
    let joined = own.block_on(deployment.add_node());
    // Until the migration ends, only a redirect can tell the client of the new node.
    let migration = own.block_on(deployment.begin_migration(slot_of(entry(1)), &joined));
    own.block_on(migration.move_keys());

    runtime().block_on(async {
        assert_eq!(rows.peek(&1).await.unwrap().unwrap().source(), Source::L2);
        assert_eq!(rows.lookup(&1).await.unwrap().source(), Source::L2);
        let keys = || stream::iter([Ok::<_, OriginError>(1)]);
        assert_eq!(rows.rebuild_bloom(keys).await.unwrap(), 1);
    });

    own.block_on(async {
        migration.finish().await;
        let hits = async || rows.lookup(&1).await.unwrap().source() == Source::L2;
        eventually("the new shard answers", PATIENCE, hits).await;
        assert_eq!(rows.invalidate(&1).await.unwrap(), Delivery::Confirmed);
    });
}
