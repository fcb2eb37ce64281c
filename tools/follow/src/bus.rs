//! How soon a write crosses a bus, beside a bare message, and what a bus on PostgreSQL costs its writers.

use std::task::{Poll, ready};
use std::time::{Duration, Instant};

use anyhow::{Error, Result, ensure};
use async_trait::async_trait;
use futures_util::future::{join_all, try_join_all};
use futures_util::{StreamExt, stream};
use seawall::{Bus, BusError, BusMessages, Client, ClientBuilder, Delivery, Invalidator};
use seawall_invalidation::{BusMessage, MessageKind};
use seawall_nats::NatsBus;
use seawall_postgres::PostgresBus;
use seawall_tests::{Database, Nats, Pool, Postgres};
use tokio::sync::mpsc;
use tokio::time::sleep;

const SAMPLES: usize = 2000;
const WRITERS: u32 = 32;
const ROUND: Duration = Duration::from_secs(3);

pub(crate) async fn run() -> Result<()> {
    let (nats, postgres) = (Nats::start().await, Postgres::start().await);
    println!(
        "| Bus | A bare message to two others: p99 | A write to two others: p99 | Ratio |\n|---|---|---|---|"
    );
    latency("NATS", || Ok(NatsBus::new(&Nats::url_at(nats.address()))?)).await?;
    latency("PostgreSQL", || Ok(PostgresBus::new(&postgres.url())?)).await?;

    postgres.sql("CREATE TABLE counters (id int PRIMARY KEY, count int); INSERT INTO counters SELECT generate_series(1, 100000), 0").await;
    let pool = Pool::new(&postgres.url(), WRITERS);
    println!(
        "\n| `fsync` | Commits a second without seawall | With three instances on the bus | Ratio |\n|---|---|---|---|"
    );
    for fsync in ["on", "off"] {
        postgres.set("fsync", fsync).await;
        let (mut without, mut with) = (0.0, 0.0);
        for _ in 0..3 {
            without += commits(&pool, None).await? / 3.0;
            let clients = three(|| Ok(PostgresBus::new(&postgres.url())?)).await?;
            with += commits(&pool, Some(clients[0].invalidator("counter"))).await? / 3.0;
        }
        println!("| {fsync} | {without:.0} | {with:.0} | {:.2} |", with / without);
    }
    Ok(())
}

/// A bus that reports when its client has applied a message with events, which is when that asks for the next.
struct Timed<B> {
    bus: B,
    applied: mpsc::UnboundedSender<()>,
}

#[async_trait]
impl<B: Bus> Bus for Timed<B> {
    async fn subscribe(&self, channel: &str) -> Result<BusMessages, BusError> {
        let (mut messages, applied, mut had_events) =
            (self.bus.subscribe(channel).await?, self.applied.clone(), false);
        let timed = stream::poll_fn(move |context| {
            if std::mem::take(&mut had_events) {
                let _ = applied.send(());
            }
            let message = ready!(messages.poll_next_unpin(context));
            had_events = message
                .as_ref()
                .and_then(|it| BusMessage::decode(it).ok())
                .is_some_and(|it| it.kind == MessageKind::Events);
            Poll::Ready(message)
        });
        Ok(timed.boxed())
    }

    async fn publish(&self, channel: &str, message: &str) -> Result<(), BusError> {
        self.bus.publish(channel, message).await
    }

    fn max_message_bytes(&self) -> usize {
        self.bus.max_message_bytes()
    }
}

async fn three<B: Bus>(bus: impl Fn() -> Result<B>) -> Result<Vec<Client>> {
    try_join_all((0..3).map(async |_| Ok(Client::builder("bus").bus(bus()?).build().await?))).await
}

async fn latency<B: Bus>(name: &str, bus: impl Fn() -> Result<B>) -> Result<()> {
    let (buses, (applied, mut has_applied)) = ([bus()?, bus()?, bus()?], mpsc::unbounded_channel());
    let timed = || anyhow::Ok(Timed { bus: bus()?, applied: applied.clone() });
    let clients = [
        Client::builder("bus").bus(bus()?),
        Client::builder("bus").bus(timed()?),
        Client::builder("bus").bus(timed()?),
    ];
    let clients = try_join_all(clients.map(ClientBuilder::build)).await?;
    let mut subscriptions = try_join_all(buses.iter().map(|it| it.subscribe("bare")))
        .await
        .map_err(Error::from_boxed)?;
    let (rows, mut bare, mut written) = (clients[0].invalidator("row"), Vec::new(), Vec::new());
    for sample in 1..=SAMPLES as u64 {
        sleep(Duration::from_millis(1)).await;
        let sent = Instant::now();
        let (published, ()) = tokio::join!(buses[0].publish("bare", "keys row 1"), async {
            join_all(subscriptions[1..].iter_mut().map(StreamExt::next)).await;
            bare.push(sent.elapsed());
        });
        published.map_err(Error::from_boxed)?;
        subscriptions[0].next().await;

        sleep(Duration::from_millis(1)).await;
        let sent = Instant::now();
        let (delivery, ()) = tokio::join!(rows.invalidate(&1), async {
            for _ in &clients[1..] {
                has_applied.recv().await;
            }
            written.push(sent.elapsed());
        });
        ensure!(delivery? == Delivery::Confirmed, "the bus is down");
        ensure!(
            clients[1..].iter().all(|it| it.health().notices >= sample),
            "a write was timed too early"
        );
    }
    let [bare, written] =
        [bare, written].map(|mut times| *times.select_nth_unstable(SAMPLES * 99 / 100).1);
    println!("| {name} | {bare:.1?} | {written:.1?} | {:.2} |", written.div_duration_f64(bare));
    Ok(())
}

/// Each writer updates a row, and then invalidates it if there is a keyspace. Returns the commits a second.
async fn commits(pool: &Pool, counters: Option<Invalidator>) -> Result<f64> {
    let began = Instant::now();
    let writer = |pool: Pool, counters: Option<Invalidator>| async move {
        let mut commits = 0;
        while began.elapsed() < ROUND {
            let id = fastrand::u32(1..=100_000);
            pool.number(format!("UPDATE counters SET count = count + 1 WHERE id = {id}"))
                .await
                .map_err(Error::from_boxed)?;
            if let Some(counters) = &counters {
                ensure!(counters.invalidate(&id).await? == Delivery::Confirmed, "the bus is down");
            }
            commits += 1;
        }
        Ok(commits)
    };
    let writers =
        try_join_all((0..WRITERS).map(|_| tokio::spawn(writer(pool.clone(), counters.clone()))))
            .await?;
    Ok(f64::from(writers.into_iter().sum::<Result<u32>>()?) / began.elapsed().as_secs_f64())
}
