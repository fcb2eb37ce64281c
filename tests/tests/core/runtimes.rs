//! A client that is used from outside the runtime that built it.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake};
use std::thread::{self, Thread};

use seawall::{Client, ErrorKind, Keyspace};
use seawall_tests::{Origin, OriginError, Row, Server};
use tokio::runtime::{Builder, Runtime};

use crate::instance::connect;

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

fn start(runtime: &Runtime, url: Option<&str>, origin: &Origin) -> (Client, Keyspace<u64, Row>) {
    runtime.block_on(async {
        let client = match url {
            Some(url) => connect("app", url).await,
            None => Client::builder("app").build().await.unwrap(),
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
fn no_call_hangs_while_nothing_drives_its_runtime() {
    let (idle, later, origin) = (runtime(), runtime(), Origin::with_rows([1]));
    let server = later.block_on(Server::start());
    let (client, rows) = start(&idle, Some(&server.url()), &origin);
    later.block_on(every_call_is_closed(&client, &rows, 2));
}

#[test]
fn a_thread_without_a_runtime_can_read_write_and_shut_down() {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let (own, origin) = (Runtime::new().unwrap(), Origin::with_rows([1, 2]));
    let server = own.block_on(Server::start());
    let (client, rows) = start(&own, Some(&server.url()), &origin);
    let failing = client.keyspace::<u64, u64>("failing").loader(async |_| Err(OriginError));
    let failing = failing.fallback(async |_, _| Some(7)).build().unwrap();

    let mut calls = pin!(async {
        rows.invalidate(&2).await.unwrap();
        assert_eq!(failing.get(&1).await.unwrap().as_deref(), Some(&7));
        let version = rows.get(&2).await.unwrap().unwrap().version;
        assert_eq!(client.shutdown().await.unconfirmed_writes, 0);
        version
    });
    let waker = Arc::new(Unpark(thread::current())).into();
    let version = loop {
        match calls.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(version) => break version,
            Poll::Pending => thread::park(),
        }
    };
    assert_eq!(version, 1);
}
