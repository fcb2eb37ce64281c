//! The pure decisions behind seawall's caching policies.
