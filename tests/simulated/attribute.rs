//! `#[seawall::cached]`, and the plumbing that services would otherwise write.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use std::{fmt, io};

use futures_util::future::join_all;
use seawall::{Client, ErrorKind, Keyspace, cached};
use tokio::time::sleep;

#[derive(Default)]
struct Database {
    queries: AtomicU32,
}

impl Database {
    /// The number of the query, so that each gives another value.
    async fn query(&self) -> u32 {
        sleep(Duration::from_millis(1)).await;
        self.queries.fetch_add(1, SeqCst) + 1
    }
}

#[derive(Debug)]
enum ShopError {
    Forbidden,
    Broken,
    Cache(seawall::Error),
}

impl From<seawall::Error> for ShopError {
    fn from(error: seawall::Error) -> Self {
        Self::Cache(error)
    }
}

impl fmt::Display for ShopError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:?}")
    }
}

impl std::error::Error for ShopError {}

type ShopResult<T> = Result<T, ShopError>;

struct Shop {
    tenant: u32,
    prices: Keyspace<(u32, String), u32>,
    labels: Keyspace<String, String>,
    totals: Keyspace<(), u32>,
}

impl Shop {
    async fn new() -> Self {
        let client = Client::builder("shop").build().await.unwrap();
        let is_failure = |it: &(dyn std::error::Error + Send + Sync + 'static)| {
            !matches!(it.downcast_ref(), Some(ShopError::Forbidden))
        };
        Self {
            tenant: 7,
            prices: client.keyspace("price").is_origin_failure(is_failure).build().unwrap(),
            labels: client.keyspace("label").build().unwrap(),
            totals: client.keyspace("total").build().unwrap(),
        }
    }

    #[cached(self.prices, skip(db))]
    async fn price(&self, db: &Database, tenant: u32, name: &str) -> ShopResult<Option<Arc<u32>>> {
        let price = db.query().await + 100 * tenant;
        match name {
            "nothing" => Ok(None),
            "secret" => Err(ShopError::Forbidden),
            "broken" => Err(ShopError::Broken),
            _ => Ok(Some(Arc::new(price))),
        }
    }

    #[cached(self.prices, skip(db), key = (self.tenant, name.to_lowercase()))]
    async fn own_price(&self, db: &Database, name: String) -> Result<Option<u32>, seawall::Error> {
        Ok(Some(db.query().await + name.len() as u32))
    }

    #[cached(self.labels, skip(db))]
    async fn label(self: Arc<Self>, db: &Database, name: &str) -> anyhow::Result<String> {
        let Some(price) = self.price(db, 0, name).await? else { return Ok("sold out".into()) };
        Ok(format!("{name}: {price}"))
    }
}

/// It is no standard error, as many a web service's is not.
struct Plain(Option<seawall::Error>);

impl From<seawall::Error> for Plain {
    fn from(error: seawall::Error) -> Self {
        Self(Some(error))
    }
}

#[cached(shop.totals, skip(shop, db))]
async fn total(shop: &Shop, db: Option<&Database>) -> Result<Arc<u32>, Plain> {
    Ok(Arc::new(db.ok_or(Plain(None))?.query().await))
}

#[tokio::test(start_paused = true)]
async fn a_method_is_cached_under_the_key_that_invalidate_takes() {
    let (shop, db) = (Shop::new().await, Database::default());
    let price = async |tenant, name| shop.price(&db, tenant, name).await.unwrap().map(|it| *it);

    assert_eq!(join_all([price(1, "cup"), price(1, "cup")]).await, [Some(101); 2]);
    assert_eq!([price(1, "cup").await, price(2, "cup").await], [Some(101), Some(202)]);
    assert_eq!([price(1, "nothing").await, price(1, "nothing").await], [None, None]);

    shop.prices.invalidate(&(1, "cup".to_owned())).await.unwrap();
    assert_eq!([price(1, "cup").await, price(2, "cup").await], [Some(104), Some(202)]);

    assert_eq!(shop.own_price(&db, "CUP".into()).await.unwrap(), Some(8));
    assert_eq!(price(7, "cup").await, Some(8));
}

#[tokio::test(start_paused = true)]
async fn a_free_function_is_cached_and_its_error_is_not() {
    let (shop, db) = (Shop::new().await, Database::default());
    assert!(matches!(total(&shop, None).await, Err(Plain(None))));
    assert_eq!(total(&shop, Some(&db)).await.ok().as_deref(), Some(&1));
    assert_eq!(total(&shop, None).await.ok().as_deref(), Some(&1));
}

#[tokio::test(start_paused = true)]
async fn a_function_depends_on_the_cached_functions_that_it_calls() {
    let (shop, db) = (Arc::new(Shop::new().await), Arc::<Database>::default());
    let label = || {
        let (shop, db) = (Arc::clone(&shop), Arc::clone(&db));
        tokio::spawn(async move { shop.label(&db, "cup").await.unwrap() })
    };
    assert_eq!([label().await.unwrap(), label().await.unwrap()], ["cup: 1"; 2]);

    shop.prices.invalidate(&(0, "cup".to_owned())).await.unwrap();

    assert_eq!(label().await.unwrap(), "cup: 2");
}

#[tokio::test(start_paused = true)]
async fn a_call_gets_its_own_error_and_shares_only_a_failure_of_the_origin() {
    let (shop, db) = (Shop::new().await, Database::default());
    let twice = async |name| join_all([name; 2].map(|name| shop.price(&db, 1, name))).await;

    assert!(matches!(
        twice("secret").await[..],
        [Err(ShopError::Forbidden), Err(ShopError::Forbidden)]
    ));

    let [Err(ShopError::Broken), Err(ShopError::Cache(shared))] = &twice("broken").await[..] else {
        panic!("the first call has the function's own error, and the second that of the cache");
    };
    assert_eq!(shared.kind(), ErrorKind::Origin);
    assert_eq!(std::error::Error::source(shared).unwrap().to_string(), "Broken");
}

#[tokio::test(start_paused = true)]
async fn loaders_are_given_their_state_and_a_batch_gives_the_rows_that_exist_or_an_error() {
    let (client, db) = (Client::builder("shop").build().await.unwrap(), Arc::<Database>::default());
    let load = async |db: Arc<Database>, id: u32| io::Result::Ok(Some(db.query().await + id));
    let one = client.keyspace("one").loader_with(Arc::clone(&db), load).build().unwrap();
    let load_even = async |db: Arc<Database>, ids: Vec<u32>| {
        let query = db.query().await;
        io::Result::Ok(ids.into_iter().filter(|id| id % 2 == 0).map(move |id| (id, id + query)))
    };
    let even = client
        .keyspace("even")
        .batch_loader_with(db, load_even)
        .validate(|id| *id > 0)
        .build()
        .unwrap();

    assert_eq!(one.get(&10).await.unwrap().as_deref(), Some(&11));
    assert_eq!(even.get_existing(&[40, 1, 20]).await.unwrap(), [42, 22].map(Arc::new));
    assert_eq!(even.get_existing(&[40, 0]).await.unwrap_err().kind(), ErrorKind::InvalidKey);
}
