//! What is particular to PostgreSQL.

mod clears;
mod connections;
mod harm;
mod rows;
mod setup;
mod slot;
mod unsure;
