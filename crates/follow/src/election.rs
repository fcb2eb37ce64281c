//! Which slot a follower takes, or whether it stands by.
//!
//! Several deployments may follow one database under one namespace, each with its own Redis or its own rules.
//! Each needs a slot of its own. The database cannot tell them apart, so a follower that holds a slot keeps a
//! *claim* in its Redis. Another follower that finds a fresh claim with its own rules there is its standby.
//!
//! Any free slot may be taken, since a follower notices when somebody else has moved its slot, and clears.

use std::collections::BTreeMap;
use std::time::Duration;

use seawall::follower_access::{Access, Report, SlotClaim};
use tokio::time::Instant;

use crate::Error;
use crate::rules::RuleSet;
use crate::source::{Holder, Slot};

/// A follower renews its claim at least every 1.5 s.
pub(crate) const CLAIM_LIFE: Duration = Duration::from_secs(4);
/// For so long a slot's holder may be one of ours that has yet to claim it, or that has frozen.
const FOREIGN_AFTER: Duration = Duration::from_secs(5);
/// A follower that is restarted is back by then.
const ABANDONED_AFTER: Duration = Duration::from_secs(10);

#[derive(Debug, PartialEq)]
pub(crate) enum Choice {
    StandBy,
    /// It is too early to tell whom a holder works for.
    Wait,
    Take(String),
}

/// What this follower's Redis knows of the slots.
pub(crate) struct Board {
    reports: BTreeMap<String, Report>,
    claims: BTreeMap<String, SlotClaim>,
    own: SlotClaim,
}

impl Board {
    pub(crate) async fn read(cache: &Access, rules: &RuleSet) -> Result<Self, Error> {
        let (reports, claims) = tokio::try_join!(cache.reports(), cache.claims())?;
        Ok(Self { reports, claims, own: rules.claim() })
    }

    /// Whether a follower with the same rules is at work on the slot. One that makes no claims, as 0.1.1
    /// does not, is known by its reports.
    pub(crate) fn has_peer(&self, slot: &str) -> bool {
        match self.claims.get(slot).filter(|claim| claim.age < CLAIM_LIFE) {
            Some(claim) => claim.rules == self.own.rules,
            None => self.reports.get(slot).is_some_and(|it| it.heartbeat_age < CLAIM_LIFE),
        }
    }

    /// Of these slots, the one that was last used with the same rules, or else for the same Redis.
    pub(crate) fn most_familiar<'a>(
        &self,
        slots: impl DoubleEndedIterator<Item = &'a String>,
    ) -> Option<&'a String> {
        slots.rev().max_by_key(|slot| (self.was_ours(slot), self.reports.contains_key(*slot)))
    }

    pub(crate) fn report(&self, slot: &str) -> Option<&Report> {
        self.reports.get(slot)
    }

    /// Whether the slot's follower has stopped, and these rules do all that its rules did. That is what a
    /// rolling deploy of new rules leaves behind.
    pub(crate) fn is_superseded(&self, slot: &str) -> bool {
        let is_covered =
            |claim: &SlotClaim| claim.targets.iter().all(|it| self.own.targets.contains(it));
        self.claims.get(slot).is_some_and(|it| it.age > ABANDONED_AFTER && is_covered(it))
    }

    fn was_ours(&self, slot: &str) -> bool {
        self.claims.get(slot).is_some_and(|claim| claim.rules == self.own.rules)
    }
}

/// One wait for a slot.
#[derive(Default)]
pub(crate) struct Election {
    /// Since when each slot has been held by somebody who is not known as a peer.
    strangers: BTreeMap<String, Instant>,
}

impl Election {
    /// `slots` are those that exist among `names`.
    pub(crate) fn choose(
        &mut self,
        names: &[String],
        slots: &[Slot],
        board: &Board,
        now: Instant,
    ) -> Result<Choice, Error> {
        let held = |by: Holder| slots.iter().filter(move |it| it.holder == by).map(|it| &it.name);
        let since =
            |slot: &String| (slot.clone(), self.strangers.get(slot).copied().unwrap_or(now));
        self.strangers =
            held(Holder::Follower).filter(|it| !board.has_peer(it)).map(since).collect();
        if held(Holder::Follower).any(|slot| board.has_peer(slot)) {
            return Ok(Choice::StandBy);
        }
        let free = board.most_familiar(held(Holder::Nobody));
        let is_unclear = held(Holder::Creator).next().is_some()
            || self.strangers.values().any(|since| now - *since < FOREIGN_AFTER);
        if is_unclear && !free.is_some_and(|slot| board.was_ours(slot)) {
            return Ok(Choice::Wait);
        }
        let new = names.iter().find(|name| slots.iter().all(|slot| slot.name != **name));
        free.or(new).cloned().map(Choice::Take).ok_or_else(|| {
            Error::setup(format!(
                "{} other deployments follow this database under the same name. Choose another with \
                 `slot = \"...\"` at the top of the rules",
                names.len()
            ))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claim(rules: u64, age: u64) -> SlotClaim {
        SlotClaim { age: Duration::from_secs(age), rules, targets: vec![rules] }
    }

    /// What a follower with the rules 1 chooses at once, and after it has watched for a while.
    fn choices(holders: &[Holder], claims: &[(&str, SlotClaim)]) -> [Choice; 2] {
        let names = ["a", "b", "c"].map(String::from);
        let slots =
            names.iter().zip(holders).map(|(name, it)| Slot { name: name.clone(), holder: *it });
        let (slots, now, mut election) =
            (Vec::from_iter(slots), Instant::now(), Election::default());
        let claims = claims.iter().map(|(slot, claim)| (slot.to_string(), claim.clone())).collect();
        let board = Board { reports: BTreeMap::new(), claims, own: claim(1, 0) };
        [now, now + FOREIGN_AFTER].map(|now| election.choose(&names, &slots, &board, now).unwrap())
    }

    #[test]
    fn only_a_follower_of_the_same_redis_and_rules_stands_by() {
        use {Choice::*, Holder::*};
        let take = |slot: &str| Take(slot.into());
        assert_eq!(choices(&[], &[]), [take("a"), take("a")]);
        assert_eq!(choices(&[Nobody, Nobody], &[]), [take("a"), take("a")]);
        assert_eq!(choices(&[Follower], &[("a", claim(1, 1))]), [StandBy, StandBy]);
        for claims in [&[][..], &[("a", claim(2, 1))], &[("a", claim(1, 9))]] {
            assert_eq!(choices(&[Follower], claims), [Wait, take("b")]);
        }
        assert_eq!(choices(&[Follower, Nobody], &[("b", claim(1, 60))]), [take("b"), take("b")]);
        assert_eq!(choices(&[Creator], &[]), [Wait, Wait]);
    }
}
