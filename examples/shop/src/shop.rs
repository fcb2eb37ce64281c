//! The shop's keyspaces, and the writes that invalidate them. Their numbers are in `shop.toml`.

use std::sync::Arc;

use seawall::{Client, Error, Keyspace, depends_on, depends_on_tag};
use seawall_tower::CacheLayer;

use crate::database::{Database, Product, Tenant, User};
use crate::failure::Failure;

pub(crate) const HOME: &str = "home";

pub(crate) struct Shop {
    pub(crate) client: Client,
    pub(crate) users: Keyspace<String, User>,
    /// The compiler keeps a product's id from being taken for its tenant's, or read without it.
    pub(crate) products: Keyspace<(Tenant, i64), Product>,
    lists: Keyspace<Tenant, Vec<Product>>,
    pub(crate) pages: CacheLayer,
    pub(crate) banners: Keyspace<String, String>,
    pub(crate) loader: Database,
    writer: Database,
}

impl Shop {
    pub(crate) fn new(client: Client, loader: Database, writer: Database) -> Result<Self, Error> {
        // One database, so one limit for all that loads from it.
        let guard = client.guard("database").build()?;

        let scan = loader.clone();
        let users = client
            .keyspace::<String, User>("user")
            .guard(&guard)
            .validate(|login| is_login(login))
            .all_keys(move || scan.logins())
            .build()?;

        let products = client
            .keyspace::<(Tenant, i64), Product>("product")
            .guard(&guard)
            .validate(|&(_, id)| id > 0)
            .loader_with(loader.clone(), Database::product)
            .tags(|&(tenant, _), _| vec![tag_of(tenant)])
            .build()?;
        let lists = client.keyspace("product-list").guard(&guard).build()?;
        let pages = CacheLayer::new(client.keyspace("page"))?;
        let banners = client.keyspace("banner").guard(&guard);
        let banners = banners.loader_with(loader.clone(), Database::banner).build()?;
        banners.pin(HOME)?;

        client.check_config()?;
        Ok(Self { client, users, products, lists, pages, banners, loader, writer })
    }

    /// The list depends on each product that it shows, so invalidating a product is enough.
    #[seawall::cached(self.lists)]
    pub(crate) async fn list(&self, tenant: Tenant) -> Result<Option<Arc<Vec<Product>>>, Failure> {
        let list = self.loader.products(tenant).await?;
        list.iter().flatten().for_each(|it| depends_on(&self.products, &(tenant, it.id)));
        depends_on_tag(&tag_of(tenant));
        Ok(list.map(Arc::new))
    }

    /// A new row needs an invalidation too. That adds it to the filter and ends a cached absence.
    pub(crate) async fn register(&self, user: User) -> Result<(), Failure> {
        let login = user.login.clone();
        let insert = self.writer.clone().add_user(user);
        let (added, _delivery) = self.users.invalidate_after(&login, insert).await?;
        if added? { Ok(()) } else { Err(Failure::Taken) }
    }

    pub(crate) async fn set_banner(&self, message: String) -> Result<(), Failure> {
        let update = self.writer.clone().set_banner(HOME, message);
        let (updated, _delivery) = self.banners.invalidate_after(HOME, update).await?;
        Ok(updated?)
    }

    /// Once the intent has begun, neither an error, a caller who hangs up nor a crash can part the commit
    /// from its invalidations.
    pub(crate) async fn put_product(
        &self,
        tenant: Tenant,
        product: Product,
    ) -> Result<(), Failure> {
        let mut changes = self.client.changes();
        changes.key(&self.products, &(tenant, product.id));
        let mut transaction = self.writer.begin().await?;
        if transaction.put_product(tenant, &product).await? {
            // No list depends on a product that it has never shown.
            changes.key(&self.lists, &tenant);
        }
        let intent = changes.begin().await?;
        transaction.commit().await?;
        intent.finish().await?;
        Ok(())
    }

    /// One tag reaches the tenant's list and all its products, however many there are.
    pub(crate) async fn discount(&self, tenant: Tenant, percent: u8) -> Result<(), Failure> {
        let mut changes = self.client.changes();
        changes.tag(&tag_of(tenant));
        let mut transaction = self.writer.begin().await?;
        transaction.discount(tenant, percent).await?;
        let intent = changes.begin().await?;
        transaction.commit().await?;
        intent.finish().await?;
        Ok(())
    }

    pub(crate) async fn shutdown(&self) {
        match self.client.shutdown().await.unconfirmed_writes {
            0 => tracing::info!("stopped with every invalidation confirmed"),
            lost => tracing::warn!(lost, "stopped with invalidations that Redis did not confirm"),
        }
    }
}

pub(crate) fn is_login(text: &str) -> bool {
    (1..=32).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric())
}

fn tag_of(tenant: Tenant) -> String {
    format!("tenant-{}", tenant.0)
}
