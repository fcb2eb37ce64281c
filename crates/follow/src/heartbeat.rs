//! The message that a follower puts into the log once a second.
//!
//! Once it has come back through the stream and all before it is invalidated, the cache is known to
//! be right up to its time. It also carries each rule's fingerprint. A follower acknowledges only
//! heartbeats, and the next stream begins with the one that it acknowledged last. So DDL shows
//! as a difference between two of them even if no follower was running at the time.

use std::collections::BTreeMap;

use crate::stale::Cause;

const FORMAT: u8 = 1;

/// The fingerprints of a follower's rules, by the rules' ids.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Heartbeat(BTreeMap<u64, u64>);

impl Heartbeat {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let numbers = self.0.iter().flat_map(|(rule, fingerprint)| [rule, fingerprint]);
        [FORMAT].into_iter().chain(numbers.flat_map(|number| number.to_be_bytes())).collect()
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let (pairs, rest) = bytes.strip_prefix(&[FORMAT])?.as_chunks::<16>();
        let pairs = pairs.iter().map(|pair| u128::from_be_bytes(*pair));
        rest.is_empty().then(|| pairs.map(|pair| ((pair >> 64) as u64, pair as u64)).collect())
    }

    /// Why the rule's entries cannot be trusted, if they could be at the heartbeat before.
    pub(crate) fn doubt_since(&self, before: &Self, rule: u64) -> Option<Cause> {
        match (before.0.get(&rule), self.0.get(&rule)?) {
            (None, _) => Some(Cause::NotFollowedBefore),
            (Some(before), now) => (before != now).then_some(Cause::Redefined),
        }
    }
}

impl FromIterator<(u64, u64)> for Heartbeat {
    fn from_iter<I: IntoIterator<Item = (u64, u64)>>(fingerprints: I) -> Self {
        Self(fingerprints.into_iter().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_format_is_pinned() {
        let heartbeat = Heartbeat::from_iter([(0x0a, 0x0b)]);
        assert_eq!(hex::encode(heartbeat.encode()), "01000000000000000a000000000000000b");
        assert_eq!(Heartbeat::decode(&heartbeat.encode()), Some(heartbeat));
        assert_eq!([&[][..], &[2], &[1, 0]].map(Heartbeat::decode), [None, None, None]);
    }

    #[test]
    fn fuzzed_heartbeats_do_no_harm() {
        let sample = Heartbeat::from_iter([(1, 2), (3, 4)]).encode();
        seawall_fuzz::run(&[sample], |bytes| Heartbeat::decode(bytes).is_some());
    }
}
