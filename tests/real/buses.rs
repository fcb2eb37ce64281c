//! Three instances without Redis, on NATS and on PostgreSQL.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use async_trait::async_trait;
use seawall::{Bus, BusError, BusMessages, Client, Delivery, Keyspace};
use seawall_nats::NatsBus;
use seawall_postgres::{Follower, PostgresBus, Rules};
use seawall_tests::{
    Database, Nats, Origin, PATIENCE, Postgres, Row, Tunnel, eventually, small_or_full,
};
use tokio::time::sleep;

/// The promise is 3 s, which the simulator holds it to. This leaves room for a busy machine, and is far below
/// `l1_ttl`.
const SOON: Duration = Duration::from_secs(15);

trait BusServer: Sized {
    async fn start() -> Self;
    fn address(&self) -> SocketAddr;
    fn bus(address: SocketAddr) -> impl Bus;
    fn kill(&mut self);
    async fn restart(&mut self);
}

macro_rules! bus_server {
    ($module:ident, $Server:ty, $Bus:ty, $($case:ident),*) => {
        impl BusServer for $Server {
            async fn start() -> Self {
                <$Server>::start().await
            }

            fn address(&self) -> SocketAddr {
                bus_server!(@call $module, address, self)
            }

            fn bus(address: SocketAddr) -> impl Bus {
                <$Bus>::new(&<$Server>::url_at(address)).unwrap()
            }

            fn kill(&mut self) {
                bus_server!(@call $module, kill, self)
            }

            async fn restart(&mut self) {
                bus_server!(@call $module, restart, self).await
            }
        }

        mod $module {$(
            #[tokio::test(flavor = "multi_thread")]
            async fn $case() {
                use super::*;
                super::$case::<$Server>().await;
            }
        )*}
    };
    (@call nats, $method:ident, $server:expr) => { Nats::$method($server) };
    (@call postgres, $method:ident, $server:expr) => { Database::$method($server) };
    ($($case:ident),*) => {
        bus_server!(nats, Nats, NatsBus, $($case),*);
        bus_server!(postgres, Postgres, PostgresBus, $($case),*);
    };
}

bus_server!(
    a_write_reaches_the_others_and_a_start_or_a_stop_costs_them_nothing,
    no_old_value_outlasts_a_dropped_notice_a_silent_connection_or_a_restart,
    very_many_keys_and_odd_ones_all_arrive
);

/// Drops the next message that has events, when it is told to.
struct Dropping<B>(B, Arc<AtomicBool>);

#[async_trait]
impl<B: Bus> Bus for Dropping<B> {
    async fn subscribe(&self, channel: &str) -> Result<BusMessages, BusError> {
        self.0.subscribe(channel).await
    }

    async fn publish(&self, channel: &str, message: &str) -> Result<(), BusError> {
        let drops = message.contains(" events ") && self.1.swap(false, SeqCst);
        if drops { Ok(()) } else { self.0.publish(channel, message).await }
    }
}

struct Instance {
    client: Client,
    rows: Keyspace<u64, Row>,
}

impl Instance {
    async fn start(bus: impl Bus, origin: &Origin) -> Self {
        let client = Client::builder("shop")
            .bus(bus)
            .command_timeout(Duration::from_secs(3))
            .build()
            .await
            .unwrap();
        let rows =
            client.keyspace("row").loader(origin.loader()).tags(|id, _| vec![format!("tag-{id}")]);
        Self { rows: rows.build().unwrap(), client }
    }

    async fn version(&self, id: u64) -> u64 {
        self.rows.get(&id).await.unwrap().unwrap().version
    }

    async fn gets(&self, id: u64, version: u64) {
        eventually("it has the new row", SOON, async || self.version(id).await == version).await;
    }

    async fn is_healthy_soon(&self) {
        eventually("it is healthy", SOON, async || self.client.health().is_healthy()).await;
    }
}

async fn three<S: BusServer>(address: SocketAddr, origin: &Origin) -> [Instance; 3] {
    let start = || Instance::start(S::bus(address), origin);
    [start().await, start().await, start().await]
}

async fn a_write_reaches_the_others_and_a_start_or_a_stop_costs_them_nothing<S: BusServer>() {
    let (server, origin) = (S::start().await, Origin::with_rows(1..=3));
    let [writer, others @ ..] = three::<S>(server.address(), &origin).await;
    for (other, id) in others.iter().flat_map(|it| [1, 2, 3].map(|id| (it, id))) {
        other.gets(id, 1).await;
    }

    (1..=3).for_each(|id| _ = origin.bump(id));
    assert_eq!(writer.rows.invalidate(&1).await.unwrap(), Delivery::Confirmed);
    writer.client.invalidate_tag("tag-2").await.unwrap();
    for other in &others {
        tokio::join!(other.gets(1, 2), other.gets(2, 2));
    }

    let loads = origin.loads();
    let newcomer = Instance::start(S::bus(server.address()), &origin).await;
    assert_eq!(writer.client.shutdown().await.unconfirmed_writes, 0);
    sleep(Duration::from_secs(3)).await;
    for other in &others {
        assert_eq!([other.version(1).await, other.version(3).await], [2, 1]);
    }
    assert_eq!(origin.loads(), loads);

    newcomer.rows.clear().await.unwrap();
    others[0].gets(3, 2).await;
}

async fn no_old_value_outlasts_a_dropped_notice_a_silent_connection_or_a_restart<S: BusServer>() {
    let (mut server, origin, drops) =
        (S::start().await, Origin::with_rows([1]), Arc::<AtomicBool>::default());
    let tunnel = Tunnel::start(server.address()).await;
    let writer =
        Instance::start(Dropping(S::bus(server.address()), Arc::clone(&drops)), &origin).await;
    let reader = Instance::start(S::bus(tunnel.address()), &origin).await;
    let write = async || {
        origin.bump(1);
        writer.rows.invalidate(&1).await.unwrap()
    };
    reader.gets(1, 1).await;

    drops.store(true, SeqCst);
    assert_eq!(tokio::join!(write(), reader.gets(1, 2)).0, Delivery::Queued);
    assert_eq!(reader.client.health().gaps, 1);
    writer.is_healthy_soon().await;

    tunnel.stall(true);
    assert_eq!(write().await, Delivery::Confirmed);
    eventually("it notices", SOON, async || reader.client.health().subscription_problem.is_some())
        .await;
    tunnel.stall(false);
    reader.gets(1, 3).await;

    server.kill();
    assert_eq!(write().await, Delivery::Queued);
    sleep(Duration::from_secs(small_or_full(1, 60))).await;
    assert!(writer.version(1).await == 4 && reader.version(1).await >= 3);
    server.restart().await;
    println!(
        "the old value outlasted the restart by {:?}",
        eventually("it is new", SOON, async || reader.version(1).await == 4).await
    );
    tokio::join!(writer.is_healthy_soon(), reader.is_healthy_soon());
}

async fn very_many_keys_and_odd_ones_all_arrive<S: BusServer>() {
    let (server, origin) = (S::start().await, Origin::new());
    let instances = three::<S>(server.address(), &origin).await;
    let odd = ["it's \"so\"; --\\", "a b\n\tc", &"字".repeat(341), "", "kept"].map(String::from);
    let keys =
        Vec::from_iter((0..small_or_full(20_000, 100_000)).map(|it| it.to_string()).chain(odd));
    let load = async |keys: Vec<String>| std::io::Result::Ok(keys.into_iter().map(|key| (key, ())));
    let texts = instances.each_ref().map(|it| {
        it.client.keyspace("text").l1_capacity(200_000).batch_loader(load).build().unwrap()
    });
    for part in keys.chunks(5000) {
        assert_eq!(texts[1].get_existing(part).await.unwrap().len(), part.len());
    }

    assert_eq!(
        texts[0].invalidate_many(&keys[..keys.len() - 1]).await.unwrap(),
        Delivery::Confirmed
    );

    eventually("they have all gone", PATIENCE, async || texts[1].stats().l1_entries == 1).await;
    assert!(texts[1].peek("kept").await.unwrap().is_some());
    assert_eq!(instances[1].client.health().gaps, 0);
}

#[tokio::test]
async fn a_pooler_in_transaction_mode_and_a_wrong_password_are_named() {
    let (postgres, nats, origin) =
        (Postgres::start().await, Nats::start().await, Origin::with_rows([1]));
    // Behind such a pooler `LISTEN` succeeds and has no effect, as it does when it is made a comment.
    let tunnel = Tunnel::start(Database::address(&postgres)).await;
    tunnel.replace("LISTEN", "--STEN");
    let pooled = Instance::start(Postgres::bus(tunnel.address()), &origin).await;
    let refused = NatsBus::new(&format!("nats://shop:hunter3@{}", Nats::address(&nats))).unwrap();
    let refused = Instance::start(refused, &origin).await;

    for (instance, cause) in
        [(pooled, "a pooler in transaction mode"), (refused, "authorization violation")]
    {
        let (health, version) = (instance.client.health(), instance.version(1).await);
        assert!(!health.is_healthy() && version == 1);
        let problem = health.subscription_problem.unwrap();
        assert!(problem.contains(cause) && !problem.contains("hunter"), "{problem}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_follower_works_over_a_bus_and_the_next_one_goes_on_from_its_report() {
    let (postgres, origin) = (Postgres::start().await, Origin::with_rows([1]));
    let rules: Rules = "[[table]]\nname = 'rows'\nkeys = [{ keyspace = 'row', columns = ['id'] }]"
        .parse()
        .unwrap();
    postgres
        .sql(&format!("CREATE TABLE rows (id int PRIMARY KEY); {}", rules.setup_sql("shop")))
        .await;
    let [reader, first, second] = three::<Postgres>(Database::address(&postgres), &origin).await;
    let follow = async |on: &Instance| {
        Follower::connect(&on.client, &postgres.url(), rules.clone()).await.unwrap()
    };
    let working = tokio::spawn(follow(&first).await.run());
    eventually("the follower reports", PATIENCE, async || {
        !reader.client.health().followers.is_empty()
    })
    .await;
    reader.gets(1, 1).await;

    first.client.shutdown().await;
    working.await.unwrap();
    let _working = tokio::spawn(follow(&second).await.run());
    origin.bump(1);
    postgres.sql("INSERT INTO rows VALUES (1)").await;

    reader.gets(1, 2).await;
    sleep(Duration::from_secs(2)).await;
    assert!(
        matches!(&reader.client.health().followers[..], [it] if it.clears == 1 && it.problem.is_none())
    );
}
