//! The job that finds out how much a suspect server has lost.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use seawall_resilience::deadline_after;

use super::change_log::ChangeLog;
use crate::backend::{L2, Slots, Voids};
use crate::env::NextRun;

const RETRY_AFTER: Duration = Duration::from_millis(250);

pub(super) async fn check(log: Arc<ChangeLog>) -> NextRun {
    let (l2, suspicion) = (log.l2()?, log.servers.suspicion());
    let is_due =
        |(slots, is_connected): &(Slots, bool)| *is_connected && slots.overlaps(&suspicion.slots);
    let shards =
        Vec::from_iter(l2.redis().slots_by_shard().into_iter().filter(is_due).map(|it| it.0));
    let swept_before = log.mirroring.swept();
    let watermarks = join_all(shards.iter().map(|shard| l2.watermarks().read(shard))).await;
    // After the watermarks are read: if another instance has raised them, its voids are in the log.
    let has_reached_log = !shards.is_empty() && log.standing.try_to_reach().await;

    let (mut cleared, mut to_raise) = (Slots::default(), Vec::new());
    for (shard, watermark) in shards.iter().zip(watermarks) {
        let has_changed = shard.overlaps(&suspicion.changed);
        // The log's own server may have lost lines, which must be put back first.
        let awaits_log = has_changed && !has_reached_log && shard.has(l2.log().key());
        let (Ok(watermark), false) = (watermark, awaits_log) else { continue };
        // The sweep may have raised it since it was read, and then passed it. The next round can tell.
        if watermark.is_some_and(|it| (swept_before..log.mirroring.swept()).contains(&it)) {
            continue;
        }
        cleared.add_all(shard);
        let is_behind = void_if_behind(&log, shard, watermark, swept_before);
        if watermark.is_none() && has_changed {
            // It is empty, and then this costs nothing, or it is older than its watermarks.
            log.servers.add_voids(&Voids::of(shard, log.mirroring.swept()));
        }
        if is_behind || watermark.is_none() && has_changed {
            to_raise.push(shard);
        }
    }
    if cleared.overlaps(&suspicion.changed) {
        log.mirroring.void_discarded_entries();
    }
    log.servers.end_round(&suspicion, &cleared);
    if !cleared.is_empty() {
        // It may be a witness now.
        log.standing.want_beat();
    }
    raise_once_voids_are_logged(&log, l2, &to_raise).await;
    log.servers.has_suspects().then(|| deadline_after(RETRY_AFTER))
}

/// Voids a shard's older entries if its watermark shows that it has lost deletes whose lines the log has
/// forgotten. Says whether it has. `swept` must be from before the watermark was read.
pub(crate) fn void_if_behind(
    log: &ChangeLog,
    shard: &Slots,
    watermark: Option<u64>,
    swept: u64,
) -> bool {
    let Some(watermark) = watermark.filter(|watermark| *watermark < swept) else { return false };
    // If it has lost a `clear`, the keyspace's old generation is back, on every shard.
    let slots = if watermark < log.facts().cleared { &Slots::all() } else { shard };
    tracing::warn!("Redis has come back with old data, so its entries will be loaded again");
    log.servers.add_voids(&Voids::of(slots, log.mirroring.swept()));
    true
}

/// A watermark that is behind is all that tells other instances of the loss, until the log does.
pub(crate) async fn raise_once_voids_are_logged(log: &ChangeLog, l2: &L2, shards: &[&Slots]) {
    if !shards.is_empty() && log.standing.try_to_catch_up().await && log.facts().has_all_voids {
        // If this fails, the sweep finds the loss again.
        let raise = shards.iter().map(|it| l2.watermarks().raise(it, log.mirroring.applied(), 0));
        join_all(raise).await;
    }
}
