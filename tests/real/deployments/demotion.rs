//! A primary that turns into a replica behind an unchanged address, with its sockets left open. A
//! managed service fails over this way, by moving a DNS name.

use seawall::Source;
use seawall_tests::{Link, Origin, Server, eventually};

use crate::deployments::clients::patient;
use crate::deployments::{PATIENCE, entry};
use crate::instance::Instance;

struct Managed {
    old: Server,
    new: Server,
    address: Link,
}

impl Managed {
    /// Returns once an instance's read of row 1 is in both servers.
    async fn start(origin: &Origin) -> (Self, Instance) {
        let old = Server::start().await;
        let new = Server::builder().config(format!("replicaof 127.0.0.1 {}", old.port()));
        let (new, address) = (new.start().await, Link::start(&old).await);
        let instance = Instance::build(patient(address.url()), origin).await;
        instance.hits(1, Source::L1).await;
        let copied = async || {
            new.try_command(["STRLEN", &entry(1)]).await.is_ok_and(|length| length.integer() > 16)
        };
        eventually("the replica has the entry", PATIENCE, copied).await;
        (Self { old, new, address }, instance)
    }

    async fn fail_over(&self) {
        self.new.command(["REPLICAOF", "NO", "ONE"]).await;
        self.address.redirect(&self.new);
        self.old.command(["REPLICAOF", "127.0.0.1", &self.new.port().to_string()]).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_write_that_meets_the_replica_is_queued_and_then_applied() {
    let origin = Origin::with_rows([1]);
    let (managed, writer) = Managed::start(&origin).await;
    let other = Instance::build(patient(managed.new.url()), &origin).await;

    let delete = managed.address.hold_request(entry(1));
    let (delivery, ()) = tokio::join!(writer.write(1), async {
        delete.held().await;
        managed.fail_over().await;
        delete.release();
    });
    assert_eq!(delivery, seawall::Delivery::Queued);
    assert!(writer.is_current(1).await);

    writer.becomes_healthy().await;
    other.hits(1, Source::L1).await;
    other.catches_up(1).await;
    writer.notifies(&other, 1).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_instance_that_only_hits_l1_moves_too() {
    let origin = Origin::with_rows([1]);
    let (managed, reader) = Managed::start(&origin).await;
    managed.fail_over().await;
    let subscribers =
        async || managed.new.command(["PUBSUB", "NUMSUB", crate::deployments::BUS]).await.array();
    eventually("the subscription moves", PATIENCE, async || subscribers().await[1].integer() == 1)
        .await;
    Instance::build(patient(managed.new.url()), &origin).await.notifies(&reader, 1).await;
}
