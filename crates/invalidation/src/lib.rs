//! Invalidation notices, subscription health and the write journal of seawall.
