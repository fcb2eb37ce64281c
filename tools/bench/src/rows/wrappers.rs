//! What `#[seawall::cached]` and the tower layer add to a hit.

use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::routing::get;
use peers::workload::{Key, KeyType, Product};
use peers::{Cache, Instance};
use seawall::Keyspace;
use seawall_tower::CacheLayer;
use tokio::net::TcpListener;

use super::l1_hit::time;
use crate::contestant::Contestant;
use crate::report::{Line, Target, Unit};
use crate::rounds::interleave;
use crate::stage::Stage;
use crate::subject::{self, Subject};

const ALONE: &[(Contestant, ())] = &[(Contestant::Seawall, ())];
static PAGE: [u8; 4096] = [b'x'; 4096];

struct Shop(Keyspace<u64, Product>);

impl Shop {
    #[seawall::cached(self.0)]
    async fn product(&self, id: u64) -> Result<Option<Arc<Product>>, seawall::Error> {
        Ok(Some(Arc::new(Product::new(id))))
    }
}

impl Cache for Shop {
    async fn read(&self, key: &Key) -> Result<u64> {
        Ok(self.product(key.id).await?.context("no value")?.id)
    }
}

pub(super) fn attribute() -> Result<Vec<Line>> {
    let stage = Stage::new()?;
    let (setup, run) = (stage.setup(), vec![u64::key(1_234_567); 250]);
    let products =
        subject::keyspace::<u64>(&stage.run(subject::client(&setup))?, "product", &setup)
            .build()?;
    let (plain, wrapped) =
        (Instance::new(Subject(products.clone())), Instance::new(Shop(products)));
    let share = interleave(ALONE, 31, |(), _| {
        Ok(time(&stage, &wrapped, &[&run], 400)? / time(&stage, &plain, &[&run], 400)?)
    })?;
    Ok(vec![Line::new(
        "A hit through the attribute, over `get`",
        share,
        Unit::TIMES,
        Target::AtMost(1.3),
    )])
}

pub(super) fn route() -> Result<Vec<Line>> {
    let stage = Stage::new()?;
    let address = stage.run(async {
        let cache = CacheLayer::new(subject::client(&stage.setup()).await?.keyspace("page"))?;
        let page = || get(async || &PAGE[..]);
        let routes = Router::new().route("/constant", page()).route("/cached", page().layer(cache));
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?;
        tokio::spawn(
            axum::serve(listener, routes.with_state(()).into_make_service()).into_future(),
        );
        anyhow::Ok(address)
    })?;
    let rate = |path: &str| {
        let wrk = Command::new("wrk")
            .args(["-t1", "-c32", "-d2s", &format!("http://{address}/{path}")])
            .output();
        let printed = String::from_utf8(wrk.context("cannot run `wrk`: install it")?.stdout)?;
        ensure!(!printed.contains("Non-2xx") && !printed.contains("errors"), "{printed}");
        let rate = printed
            .lines()
            .find_map(|line| line.strip_prefix("Requests/sec:"))
            .context("`wrk` gave no rate")?;
        Ok(rate.trim().parse::<f64>()?)
    };
    let share = interleave(ALONE, 5, |(), _| Ok(rate("cached")? / rate("constant")?))?;
    Ok(vec![Line::new(
        "Requests a second to a cached route of 4 kB, over a constant one",
        share,
        Unit::TIMES,
        Target::AtLeast(0.8),
    )])
}
