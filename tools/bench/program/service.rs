//! What the row `build-time` compiles: a service with ten kinds of rows, which it reads, lists and
//! updates. With the feature `keyspaces` it caches them, and without it has a client and no keyspace.

use std::io;

use serde::{Deserialize, Serialize};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

macro_rules! tables {
    ($($table:ident)*) => {
        $(mod $table {
            use super::*;

            #[derive(Debug, Serialize, Deserialize)]
            struct Row {
                id: u64,
                title: String,
                price: f64,
                tags: Vec<String>,
                parent: Option<u64>,
                is_active: bool,
            }

            async fn find(id: u64) -> io::Result<Option<Row>> {
                tokio::task::yield_now().await;
                let title = format!("{} {id}", stringify!($table));
                Ok(Some(Row { id, title, price: 1.0, tags: vec![], parent: None, is_active: true }))
            }

            #[cfg(feature = "keyspaces")]
            pub(crate) async fn serve(client: &seawall::Client) -> Result<()> {
                let rows = client.keyspace::<u64, Row>(stringify!($table)).loader(find);
                let rows = rows.ttl(std::time::Duration::from_secs(60)).build()?;
                println!("{:?}", rows.get(&1).await?);
                for row in rows.get_many(&[2, 3]).await {
                    println!("{:?}", row?);
                }
                rows.invalidate(&1).await?;
                Ok(())
            }

            #[cfg(not(feature = "keyspaces"))]
            pub(crate) async fn serve(_: &seawall::Client) -> Result<()> {
                println!("{:?}", find(1).await?);
                for id in [2, 3] {
                    println!("{:?}", find(id).await?);
                }
                Ok(())
            }
        })*

        #[tokio::main]
        async fn main() -> Result<()> {
            let client = seawall::Client::builder("shop").build().await?;
            $($table::serve(&client).await?;)*
            client.shutdown().await;
            Ok(())
        }
    };
}

tables!(articles baskets brands comments coupons invoices orders products reviews users);
