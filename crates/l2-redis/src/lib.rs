//! The Redis level of seawall.
