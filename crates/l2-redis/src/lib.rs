//! The Redis level of seawall.

pub mod transport;
