//! The layer in front of axum's handlers.

mod bodies;
mod failures;
mod pages;
mod privacy;
mod site;
