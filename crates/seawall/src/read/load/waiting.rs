//! A group of flights that waits for its permit.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::select_all;
use seawall_policy::Purpose;
use seawall_resilience::{Priority, Refusal, deadline_after};
use tokio::time::sleep_until;
use tracing::Instrument;

use super::gate::{Gate, LoadPermit, Partition};
use crate::read::flight::Stage;
use crate::read::leader::Leader;

/// A group keeps its leases through a wait as short as this, which costs less than giving them up and
/// asking for them again.
const LEASES_KEPT_FOR: Duration = Duration::from_millis(20);

/// `refusal` is why the group got no permit at once. Flights that are refused are taken out of it.
pub(super) async fn wait_for_permit(
    gate: &Gate,
    group: &mut Vec<Leader>,
    partition: Partition,
    refusal: Refusal,
    refuse: impl Fn(Leader, Refusal),
) -> Option<LoadPermit> {
    // A read that has a value to fall back on does not wait.
    let impatient =
        group.extract_if(.., |leader| !leader.request.may_queue() || leader.has_backup());
    impatient.for_each(|leader| refuse(leader, refusal));

    group.iter().for_each(|leader| leader.state().enter(Stage::Guard));
    let (span, release_at) =
        (tracing::info_span!("seawall.guard_wait"), deadline_after(LEASES_KEPT_FOR));
    'queueing: loop {
        let (priority, deadline) = (highest_priority(group)?, Leader::first_deadline(&*group)?);
        // A slow partition's refreshes would otherwise come to hold every place for a refresh.
        let queues = !matches!(priority, Priority::Background)
            || group.iter().any(|it| it.request.purpose != Purpose::Refresh);
        let acquire = gate.acquire(partition, priority.clone(), deadline, queues);
        let mut acquire = pin!(acquire.instrument(span.clone()));
        let refusal = loop {
            let has_stopped_asking = group.iter().any(Leader::has_stopped_asking);
            tokio::select! {
                biased;
                acquired = &mut acquire => match acquired {
                    Ok(permit) => return Some(permit),
                    Err(refusal) => break refusal,
                },
                () = outranked(group, &priority) => continue 'queueing,
                () = sleep_until(release_at), if has_stopped_asking => {
                    group.iter_mut().for_each(Leader::start_asking_afresh);
                }
            }
        };
        // A batch can hold reads of different ages, and the younger ones go on waiting.
        let for_all = matches!(refusal, Refusal::QueueFull | Refusal::BreakerOpen);
        let refused = group.extract_if(.., |it| for_all || it.request.deadline <= deadline);
        refused.for_each(|leader| refuse(leader, refusal));
    }
}

pub(super) fn highest_priority(group: &[Leader]) -> Option<Priority> {
    group.iter().map(|leader| leader.state().priority()).max_by_key(Priority::rank)
}

/// Waits until a waiter of the group has a higher priority than this.
pub(super) async fn outranked(group: &[Leader], priority: &Priority) {
    while highest_priority(group).is_some_and(|highest| highest.rank() <= priority.rank()) {
        select_all(group.iter().map(|leader| Box::pin(leader.state().raised()))).await;
    }
}
