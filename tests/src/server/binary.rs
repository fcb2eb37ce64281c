//! Where the server and its command-line client are.

use std::env;
use std::path::{Path, PathBuf};

/// The server under test: `REDIS_SERVER`, or else the `redis-server` on the `PATH`.
pub fn redis_server() -> PathBuf {
    let program = env::var_os("REDIS_SERVER").filter(|program| !program.is_empty());
    program.map_or_else(|| "redis-server".into(), PathBuf::from)
}

/// The `redis-cli` (or `valkey-cli`) beside [`redis_server`], or else the one on the `PATH`.
pub fn redis_cli() -> PathBuf {
    let server = redis_server();
    ["redis-cli", "valkey-cli"]
        .into_iter()
        .map(|name| server.with_file_name(name))
        .find(|cli| cli.parent() != Some(Path::new("")) && cli.is_file())
        .unwrap_or_else(|| "redis-cli".into())
}
