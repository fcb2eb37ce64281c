//! The two decisions of a flight, case by case.

use std::time::Duration;

use seawall_policy::{
    AfterLookup, Cached, FlightEnd, Joined, LeaseWait, Life, LookupFacts, Moment, OldValue,
    Purpose, ServeLimits, WaiterFacts, WaiterStep, after_lookup, for_waiter,
};

fn at(second: u64) -> Moment {
    Moment::START + Duration::from_secs(second)
}

/// An entry that a pin refreshes at 80 s and a read at 90 s, and that may be served until 100 s.
fn found(purpose: Purpose) -> LookupFacts {
    let life = Life { loaded_at: at(0), refresh_at: at(90), fresh_until: at(100) };
    let limits = ServeLimits { serve_until: at(100), backup_until: at(200) };
    let cached = Some(Cached { life, limits });

    LookupFacts {
        purpose,
        cached,
        missing_in_l2: false,
        leased: false,
        pinned: false,
        backing_off: false,
    }
}

#[test]
fn a_flight_loads_only_what_is_missing_or_due() {
    use AfterLookup::{Answer, LeaveToHolder, Load, Refresh};
    let [read, pin, warm] = [Purpose::Read, Purpose::Pin, Purpose::Warm].map(found);
    for (facts, second, expected) in [
        (LookupFacts { cached: None, ..read }, 0, Load),
        (LookupFacts { cached: None, leased: true, backing_off: true, ..read }, 0, Load),
        (read, 89, Answer),
        (read, 90, Refresh),
        (read, 100, Load),
        (LookupFacts { leased: true, ..read }, 89, Answer),
        (LookupFacts { leased: true, ..read }, 90, LeaveToHolder),
        (LookupFacts { leased: true, ..read }, 100, Load),
        (LookupFacts { backing_off: true, ..read }, 90, Answer),
        (LookupFacts { missing_in_l2: true, ..read }, 0, Answer),
        (LookupFacts { pinned: true, ..read }, 79, Answer),
        (LookupFacts { pinned: true, ..read }, 80, Refresh),
        (found(Purpose::Refresh), 89, Answer),
        (found(Purpose::Refresh), 90, Refresh),
        (pin, 79, Answer),
        (pin, 80, Refresh),
        (LookupFacts { missing_in_l2: true, ..pin }, 0, Refresh),
        (LookupFacts { missing_in_l2: true, backing_off: true, ..pin }, 0, Answer),
        (warm, 89, Answer),
        (LookupFacts { missing_in_l2: true, backing_off: true, ..warm }, 0, Refresh),
        (LookupFacts { missing_in_l2: true, leased: true, ..warm }, 0, LeaveToHolder),
    ] {
        assert_eq!(after_lookup(facts, at(second)), expected, "at {second} s: {facts:?}");
    }
}

const ANSWER: Option<FlightEnd> = Some(FlightEnd::Answer { dependencies_stand: true });
const VOID_ANSWER: Option<FlightEnd> = Some(FlightEnd::Answer { dependencies_stand: false });
const FAILED: Option<FlightEnd> = Some(FlightEnd::Failed { allows_backup: true });
const REJECTED: Option<FlightEnd> = Some(FlightEnd::Failed { allows_backup: false });
const DECLINED: Option<FlightEnd> = Some(FlightEnd::Declined);
const SERVABLE: Option<OldValue> =
    Some(OldValue { servable: true, dependencies_stand: true, is_backup: true });
const VOID_OLD: Option<OldValue> =
    Some(OldValue { servable: true, dependencies_stand: false, is_backup: false });
const BACKUP: Option<OldValue> =
    Some(OldValue { servable: false, dependencies_stand: true, is_backup: true });

fn sees(joined: Joined, old: Option<OldValue>, end: Option<FlightEnd>) -> WaiterFacts {
    WaiterFacts { joined, cut_off: false, old, end, finished: end.is_some(), slow: false }
}

#[test]
fn a_waiter_takes_only_what_no_earlier_write_can_have_replaced() {
    use Joined::{AsLeader, Earlier, Unverified, Verified};
    use WaiterStep::{Answer, Backup, Fail, OldValue, PayAndRetry, Retry, Wait};
    for (facts, expected) in [
        (sees(Verified, None, None), Wait),
        (sees(Verified, None, ANSWER), Answer),
        (sees(Verified, SERVABLE, ANSWER), Answer),
        (sees(Verified, None, VOID_ANSWER), Retry),
        (WaiterFacts { finished: false, ..sees(Verified, None, VOID_ANSWER) }, Wait),
        (sees(AsLeader, None, VOID_ANSWER), Answer),
        (sees(Earlier, None, VOID_ANSWER), Answer),
        (sees(Unverified, None, ANSWER), Retry),
        (sees(Unverified, VOID_OLD, Some(FlightEnd::LaterLoad)), Answer),
        (WaiterFacts { cut_off: true, ..sees(Unverified, None, ANSWER) }, Answer),
        (WaiterFacts { cut_off: true, ..sees(Unverified, None, VOID_ANSWER) }, Retry),
        (sees(Verified, SERVABLE, None), OldValue),
        (sees(Verified, VOID_OLD, None), Wait),
        (sees(Unverified, SERVABLE, None), Wait),
        (sees(Verified, BACKUP, None), Wait),
        (WaiterFacts { slow: true, ..sees(Verified, BACKUP, None) }, Backup),
        (WaiterFacts { slow: true, ..sees(Unverified, BACKUP, None) }, Wait),
        (WaiterFacts { slow: true, ..sees(Verified, None, None) }, Wait),
        (sees(Verified, None, FAILED), Fail),
        (sees(Verified, BACKUP, FAILED), Backup),
        (sees(Verified, BACKUP, REJECTED), Fail),
        (sees(Verified, VOID_OLD, FAILED), Fail),
        (sees(Unverified, BACKUP, FAILED), Retry),
        (sees(Unverified, None, FAILED), Fail),
        (sees(Verified, None, Some(FlightEnd::OtherLoaderRejected)), WaiterStep::UseOwnLoader),
        (sees(AsLeader, None, DECLINED), Fail),
        (sees(AsLeader, BACKUP, DECLINED), Backup),
        (sees(Verified, BACKUP, DECLINED), PayAndRetry),
        (sees(AsLeader, None, Some(FlightEnd::Retry)), Retry),
    ] {
        assert_eq!(for_waiter(facts), expected, "{facts:?}");
    }
}

#[test]
fn a_flight_does_not_queue_for_lease_after_lease() {
    // The holders that it sees in turn, with 0 for an entry that will not do.
    for (holders, invalidated, strict, keeps_waiting) in [
        (&[1, 1, 1][..], true, false, true),
        (&[1, 2], true, false, false),
        (&[1, 2], true, true, false),
        (&[1, 0, 2], false, true, false),
        (&[0, 1, 2], false, false, true),
        (&[1, 2, 2], false, false, true),
        (&[1, 2, 3], false, false, false),
        (&[1, 2, 3], false, true, true),
    ] {
        let (mut wait, mut last) = (LeaseWait::default(), true);
        for holder in holders {
            match holder {
                0 => wait.rejected_entry(),
                _ => last = wait.keeps_waiting(*holder, invalidated, strict),
            }
        }
        assert_eq!(last, keeps_waiting, "{holders:?}, {invalidated}, {strict}");
    }
}
