//! The shop's rows, and SQL that both SQLite and PostgreSQL take.

use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::Context;
use futures_util::{Stream, StreamExt};
use serde::{Deserialize, Serialize};
use sqlx::any::{AnyPoolOptions, install_default_drivers};
use sqlx::{Any, AnyPool, Executor, Result, Row, query, query_as, query_scalar};

/// Below the cache's `load_timeout`, so that a load fails with the database's own error.
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Deserialize, seawall::Key)]
pub(crate) struct Tenant(pub(crate) i64);

#[derive(Serialize, Deserialize)]
pub(crate) struct User {
    pub(crate) login: String,
    pub(crate) name: String,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Product {
    pub(crate) id: i64,
    pub(crate) name: String,
    pub(crate) cents: i64,
}

/// A pool of connections. A query whose future is spawned takes it by value.
#[derive(Clone)]
pub(crate) struct Database(AnyPool);

impl Database {
    pub(crate) fn connect(url: &str, connections: NonZeroU32) -> anyhow::Result<Self> {
        install_default_drivers();
        let pool = AnyPoolOptions::new()
            .max_connections(connections.get())
            .acquire_timeout(ACQUIRE_TIMEOUT)
            .connect_lazy(url);
        pool.map(Self).context("the database's URL is not valid")
    }

    pub(crate) async fn create_tables(&self) -> Result<()> {
        sqlx::raw_sql(include_str!("schema.sql")).execute(&self.0).await.map(drop)
    }

    pub(crate) async fn close(&self) {
        self.0.close().await;
    }

    pub(crate) async fn user(&self, login: &str) -> Result<Option<User>> {
        let sql = "SELECT name FROM users WHERE login = $1";
        let name = query_scalar(sql).bind(login).fetch_optional(&self.0).await?;
        Ok(name.map(|name| User { login: login.into(), name }))
    }

    pub(crate) fn logins(&self) -> impl Stream<Item = Result<String>> + use<> {
        self.0.fetch("SELECT login FROM users").map(|row| row?.try_get(0))
    }

    /// False if the login is taken.
    pub(crate) async fn add_user(self, user: User) -> Result<bool> {
        let sql = "INSERT INTO users VALUES ($1, $2) ON CONFLICT DO NOTHING";
        let done = query(sql).bind(user.login).bind(user.name).execute(&self.0).await?;
        Ok(done.rows_affected() == 1)
    }

    pub(crate) async fn product(self, (tenant, id): (Tenant, i64)) -> Result<Option<Product>> {
        let sql = "SELECT name, cents FROM products WHERE tenant = $1 AND id = $2";
        let row = query_as(sql).bind(tenant.0).bind(id).fetch_optional(&self.0).await?;
        Ok(row.map(|(name, cents)| Product { id, name, cents }))
    }

    /// `None` for a tenant that has no products.
    pub(crate) async fn products(&self, tenant: Tenant) -> Result<Option<Vec<Product>>> {
        let sql = "SELECT id, name, cents FROM products WHERE tenant = $1 ORDER BY id LIMIT 100";
        let rows = query_as(sql).bind(tenant.0).fetch_all(&self.0).await?;
        let products = rows.into_iter().map(|(id, name, cents)| Product { id, name, cents });
        Ok(Some(Vec::from_iter(products)).filter(|products| !products.is_empty()))
    }

    pub(crate) async fn begin(&self) -> Result<Transaction> {
        self.0.begin().await.map(Transaction)
    }

    pub(crate) async fn banner(self, page: String) -> Result<Option<String>> {
        let sql = "SELECT message FROM banners WHERE page = $1";
        query_scalar(sql).bind(page).fetch_optional(&self.0).await
    }

    pub(crate) async fn set_banner(self, page: &str, message: String) -> Result<()> {
        let sql = "UPDATE banners SET message = $2 WHERE page = $1";
        query(sql).bind(page).bind(message).execute(&self.0).await.map(drop)
    }
}

/// Writes that take effect together. Dropping it rolls them back.
pub(crate) struct Transaction(sqlx::Transaction<'static, Any>);

impl Transaction {
    /// True if the product is new.
    pub(crate) async fn put_product(&mut self, tenant: Tenant, product: &Product) -> Result<bool> {
        let Product { id, name, cents } = product;
        let put = |sql: &'static str| query(sql).bind(tenant.0).bind(id).bind(name).bind(cents);
        let insert = put("INSERT INTO products VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING");
        if insert.execute(&mut *self.0).await?.rows_affected() == 1 {
            return Ok(true);
        }
        let update = put("UPDATE products SET name = $3, cents = $4 WHERE tenant = $1 AND id = $2");
        update.execute(&mut *self.0).await.map(|_| false)
    }

    pub(crate) async fn discount(&mut self, tenant: Tenant, percent: u8) -> Result<()> {
        let sql = "UPDATE products SET cents = cents - cents * $2 / 100 WHERE tenant = $1";
        query(sql).bind(tenant.0).bind(i64::from(percent)).execute(&mut *self.0).await.map(drop)
    }

    pub(crate) async fn commit(self) -> Result<()> {
        self.0.commit().await
    }
}
