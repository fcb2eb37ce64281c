//! What counts as each failure, and what to advise. [`Failure`] states the thresholds.

use super::history::{Counts, MANY, Minute, Stretch};
use super::{Failure, Finding, counted};
use crate::settings::KeyspaceSettings;
use crate::{BreakerState, FilterState, KeyspaceHealth, Mode};

/// A shorter absence of Redis is forgotten as soon as it is over.
const AWAY_SECONDS: usize = 3;
const MIN_FAILED_LOADS: u64 = 20;
const LEAVE_SHADOW: &str = "Leave shadow mode, in which every read is a load.";

type Rule = fn(&Minute, &KeyspaceSettings, &KeyspaceHealth) -> Option<(String, String)>;

pub(super) fn findings(
    minute: &Minute,
    settings: &KeyspaceSettings,
    health: &KeyspaceHealth,
) -> Vec<Finding> {
    let rules: [(Failure, Rule); 5] = [
        (Failure::Penetration, penetration),
        (Failure::Breakdown, breakdown),
        (Failure::Avalanche, avalanche),
        (Failure::OriginDown, origin_down),
        (Failure::Overflow, overflow),
    ];
    let apply = |(failure, rule): (Failure, Rule)| {
        rule(minute, settings, health).map(|(evidence, advice)| Finding {
            failure,
            evidence,
            advice,
        })
    };
    rules.into_iter().filter_map(apply).collect()
}

fn penetration(
    minute: &Minute,
    settings: &KeyspaceSettings,
    health: &KeyspaceHealth,
) -> Option<(String, String)> {
    let counts @ Counts { absent, reads, .. } = minute.counts();
    let loads = counts.loads();
    if absent < MANY || absent * 2 < loads || absent * 100 < reads {
        return None;
    }
    let advice = match health.filter {
        _ if health.mode == Mode::Bypass => "Leave bypass, in which no absence is cached.",
        _ if health.mode == Mode::Shadow => LEAVE_SHADOW,
        _ if settings.absent_ttl().is_zero() => "Set `absent_ttl` above zero, to cache absences.",
        None => "Set `bloom` to reject unknown keys, and `caller_rate` to bound each caller.",
        Some(FilterState::Ready) => {
            "The filter lets these keys through: rebuild it, or raise `bloom.capacity`."
        }
        Some(_) => "The filter is not ready: set `all_keys`, or call `rebuild_bloom`.",
    };
    Some((format!("{absent} of {loads} loads found nothing"), advice.into()))
}

fn breakdown(
    minute: &Minute,
    settings: &KeyspaceSettings,
    health: &KeyspaceHealth,
) -> Option<(String, String)> {
    // Crowds form on the hottest keys of every cold start. They count if there is little else.
    let all = minute.counts();
    let few_keys = all.crowded_reads >= 10 * (all.loads() + all.lease_waits);
    let Counts { crowds, crowded_reads, large_crowds, .. } =
        if few_keys { all } else { minute.warm_counts() };
    // A busy service always has a few small crowds, after writes to its popular keys.
    if crowded_reads < MANY || large_crowds == 0 && crowded_reads * 50 < all.reads {
        return None;
    }
    let advice = if health.mode == Mode::Bypass {
        "Leave bypass, in which no value is cached."
    } else if health.mode == Mode::Shadow {
        LEAVE_SHADOW
    } else if settings.refresh_ahead == 0.0 {
        "Set `refresh_ahead` or `stale_while_revalidate`, to refresh hot keys in the background."
    } else if settings.stale_while_revalidate.is_zero() {
        "Set `stale_while_revalidate`, or `pin` the hot keys, which `stats()` lists."
    } else {
        "These keys were invalidated or never cached: `set` them when they change, or `pin` them."
    };
    Some((format!("{crowded_reads} reads waited for {}", counted(crowds, "load")), advice.into()))
}

fn avalanche(
    minute: &Minute,
    settings: &KeyspaceSettings,
    health: &KeyspaceHealth,
) -> Option<(String, String)> {
    let (away, seconds) = minute.redis_away();
    let refused = refused_rows(&minute.counts());
    let burst = minute.stretches().filter(is_burst).max_by_key(|it| missing(&it.counts));
    // In the other modes every read is a load, by choice.
    let burst = burst.filter(|_| health.mode == Mode::Normal);
    let (mut evidence, mut advice) = (Vec::new(), Vec::new());
    if away {
        evidence.push("Redis is out of reach".into());
        advice.push("`health()` says why Redis does not answer.");
    } else if seconds >= AWAY_SECONDS {
        evidence.push(format!("Redis was out of reach for about {seconds} s"));
    }
    if let Some(Stretch { length, counts, before, .. }) = burst {
        evidence.push(format!(
            "{} keys were missing in {} s: {:.0}% of reads, up from {:.0}%",
            missing(&counts),
            length.as_secs_f64().round().max(1.0),
            share(&counts) * 100.0,
            share(&before) * 100.0,
        ));
        if seconds == 0 {
            advice.push(match settings.jitter < 0.1 {
                true => "Raise `jitter`, so that keys expire apart.",
                false => "Look for a flush, evictions or a `clear`, and `warm` the keyspace.",
            });
        }
    }
    if refused >= MANY {
        evidence.push(format!("the origin guard refused about {refused} loads of existing rows"));
        advice.push(match health.mode {
            Mode::Bypass => "Leave bypass, in which every read is a load.",
            Mode::Shadow => LEAVE_SHADOW,
            Mode::Normal => "Raise `max_concurrent_loads` or `load_rate` if the origin has room.",
        });
    }
    advice.push(match settings.stale_if_error.is_zero() {
        true => "Set `stale_if_error`, so that a refused read gets its last value.",
        false => "Keep `max_concurrent_loads` within the origin's connection pool.",
    });
    (!evidence.is_empty()).then(|| (evidence.join("; "), advice.join(" ")))
}

fn origin_down(
    minute: &Minute,
    settings: &KeyspaceSettings,
    health: &KeyspaceHealth,
) -> Option<(String, String)> {
    let (failed, loads) = (minute.counts().failed, minute.counts().loads());
    let open = health.breaker == BreakerState::Open;
    if !open && (failed < MIN_FAILED_LOADS || failed * 2 < loads) {
        return None;
    }
    let breaker = if open { ", and the breaker is open" } else { "" };
    let advice = match settings.stale_if_error.is_zero() {
        true => "Check the origin and `load_timeout`. Set `stale_if_error` to answer meanwhile.",
        false => {
            "Check the origin and `load_timeout`. A `fallback` answers where nothing is stale."
        }
    };
    Some((format!("{failed} of {loads} loads failed{breaker}"), advice.into()))
}

fn overflow(minute: &Minute, _: &KeyspaceSettings, _: &KeyspaceHealth) -> Option<(String, String)> {
    let Counts { journal_overflows, tag_log_misses, .. } = minute.counts();
    if journal_overflows > 0 {
        let clears = counted(journal_overflows, "clear");
        let evidence = format!("the journal was full, and put {clears} in place of its writes");
        return Some((evidence, "Raise `journal_max_bytes`.".into()));
    }
    let evidence = format!("{tag_log_misses} entries were older than the tag log");
    let advice = "Invalidate single rows by their keys, and keep tags for groups of entries.";
    (tag_log_misses >= MANY).then(|| (evidence, advice.into()))
}

/// Misses are compared by their odds, so that more traffic of the same kind is no burst, and a
/// keyspace that always misses often can still have one. Real traffic has bursts of new keys, which
/// on a shop's trace reach 18% of a second's reads and five times the usual odds.
fn is_burst(Stretch { counts, before, filled, .. }: &Stretch) -> bool {
    let (now, usual) = (share(counts), share(before));
    missing(counts).min(*filled).min(before.reads) >= MANY
        && now >= 0.2
        && now > usual
        && now * (1.0 - usual) >= 7.0 * usual * (1.0 - now)
}

/// Keys that exist, and that no cache had.
fn missing(counts: &Counts) -> u64 {
    counts.found + of_existing(counts.lease_waits, counts) + refused_rows(counts)
}

fn refused_rows(counts: &Counts) -> u64 {
    of_existing(counts.refused, counts)
}

/// Nobody here saw whether these keys exist. They are taken to be like the keys that were loaded.
fn of_existing(keys: u64, counts: &Counts) -> u64 {
    match counts.found + counts.absent {
        0 => keys,
        seen => keys.saturating_mul(counts.found) / seen,
    }
}

fn share(counts: &Counts) -> f64 {
    (missing(counts) as f64 / counts.reads.max(1) as f64).min(1.0)
}
