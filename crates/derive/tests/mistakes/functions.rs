// Each line that ends in `//~ text` must get a compile error with that text, and no other line any.
#![allow(unused)]

use seawall::{Error, Keyspace, cached};

struct Pool;

struct Shop {
    prices: Keyspace<(u32, u64), u32>,
}

impl Shop {
    #[cached(self.prices)] //~ expected `(u32, u64)`, found `(u32, f64)`
    async fn with_an_argument_that_is_no_key(
        &self,
        tenant: u32,
        id: f64, //~ `f64` cannot be a key
    ) -> Result<u32, Error> {
        Ok(1)
    }

    #[cached] //~ name the keyspace first
    async fn without_a_keyspace(&self, tenant: u32, id: u64) -> Result<u32, Error> {
        Ok(1)
    }

    #[cached(self.costs)] //~ no field `costs`
    async fn with_an_unknown_keyspace(&self, tenant: u32, id: u64) -> Result<u32, Error> {
        Ok(1)
    }

    #[cached(self.prices)]
    fn not_async(&self, tenant: u32, id: u64) -> Result<u32, Error> { //~ must be `async`
        Ok(1)
    }

    #[cached(self.prices, key = (0, id))]
    async fn with_a_forgotten_argument(
        &self,
        tenant: u32, //~ `tenant` is neither in `key` nor in `skip`
        id: u64,
    ) -> Result<u32, Error> {
        Ok(1)
    }

    #[cached(self.prices, skip(bd))] //~ no argument `bd`
    async fn with_a_misspelt_skip(&self, db: &Pool, tenant: u32, id: u64) -> Result<u32, Error> {
        Ok(1)
    }

    #[cached(self.prices)]
    async fn generic<T>(&self, tenant: u32, id: u64) -> Result<u32, Error> { //~ would share a key
        Ok(1)
    }

    #[cached(self.prices, ttl = 5)] //~ Settings belong in the keyspace's builder
    async fn with_a_setting(&self, tenant: u32, id: u64) -> Result<u32, Error> {
        Ok(1)
    }
}
