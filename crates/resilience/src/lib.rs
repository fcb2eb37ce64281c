//! Concurrency limits, rate limits and circuit breakers for seawall.
