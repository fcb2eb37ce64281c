//! A multi-level cache, moka over Redis, that keeps your database alive.
