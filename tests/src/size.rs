//! The two sizes of a scenario that takes too long for CI.

/// `full` under `cargo xtask test --full`, and otherwise `small`.
pub fn small_or_full<T>(small: T, full: T) -> T {
    if std::env::var_os("SEAWALL_TEST_FULL_SIZE").is_some() { full } else { small }
}
