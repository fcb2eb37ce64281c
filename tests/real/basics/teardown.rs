//! What is left when a client ends: nothing.

use std::sync::Arc;

use seawall::{Client, Credentials, ErrorKind, Source};
use seawall_tests::{Deployment, Origin, Server, Topology, eventually, on_every_topology};
use tokio::runtime::Handle;

use crate::instance::{Instance, PATIENCE};

/// The connections to the servers that are not the harness's, a sentinel's or a replica's.
async fn sockets(deployment: &Deployment) -> usize {
    let servers: Vec<Server> = [&deployment.servers(), deployment.sentinels()].concat();
    let others = ["user=harness", "name=sentinel-", "flags=S", "flags=M"];
    let mut sockets = 0;
    for server in servers {
        let list = server.command(["CLIENT", "LIST"]).await.text();
        sockets += list.lines().filter(|line| !others.iter().any(|it| line.contains(it))).count();
    }
    sockets
}

async fn a_dropped_client_frees_its_values_sockets_and_tasks(deployment: Deployment) {
    let tasks = || Handle::current().metrics().num_alive_tasks();
    let (origin, tasks_before) = (Origin::with_rows([1, 2]), tasks());
    let a = Instance::start(&deployment.url(), &origin).await;
    a.pin(&2).unwrap();
    let value = Arc::downgrade(&a.get(&1).await.unwrap().unwrap());
    a.holds(2).await;
    assert_eq!((a.version(1).await, a.version(1).await), (Some(1), Some(1)));

    // A keyspace keeps its client alive.
    let rows = (*a).clone();
    drop(a);
    assert!(rows.get(&3).await.unwrap().is_none());
    assert!(sockets(&deployment).await >= 2 && value.strong_count() > 0);
    drop(rows);

    eventually("the sockets close", PATIENCE, async || sockets(&deployment).await == 0).await;
    eventually("the tasks end", PATIENCE, async || tasks() <= tasks_before).await;
    eventually("the value is freed", PATIENCE, async || value.strong_count() == 0).await;
}
on_every_topology!(a_dropped_client_frees_its_values_sockets_and_tasks);

#[tokio::test]
async fn after_a_shutdown_the_sockets_are_closed_and_every_call_fails() {
    let (deployment, origin) = (Deployment::start(Topology::Single).await, Origin::with_rows([1]));
    let a = Instance::start(&deployment.url(), &origin).await;
    assert_eq!((a.version(1).await, a.version(1).await), (Some(1), Some(1)));

    a.stop().await;

    let errors = [
        a.get(&1).await.unwrap_err(),
        a.peek(&1).await.unwrap_err(),
        a.invalidate(&1).await.unwrap_err(),
        a.set(&1, origin.bump(1)).await.unwrap_err(),
    ];
    assert_eq!(errors.map(|error| error.kind()), [ErrorKind::Closed; 4]);
    eventually("the sockets close", PATIENCE, async || sockets(&deployment).await == 0).await;
}

#[tokio::test]
async fn a_dropped_client_frees_every_function_that_it_was_given() {
    let (server, origin, held) = (Server::start().await, Origin::with_rows([1, 2]), Arc::new(()));
    let (for_client, for_keyspace) = (Arc::clone(&held), Arc::clone(&held));
    let client = Client::builder("shop").redis(server.url()).credentials(move || {
        let _held = &for_client;
        async { std::io::Result::Ok(Credentials::new("", "any")) }
    });
    let instance = Instance::on(client.build().await.unwrap(), &origin, |rows| {
        rows.verify(1.0).bloom(100, 0.01).validate(move |_| Arc::strong_count(&for_keyspace) > 0)
    });
    instance.pin(&2).unwrap();
    instance.hits(1, Source::L1).await;
    instance.write(1).await;

    drop(instance);
    eventually("all is freed", PATIENCE, async || Arc::strong_count(&held) == 1).await;
}
