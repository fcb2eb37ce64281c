//! The commands on sorted sets. seawall's scores are whole numbers, and so are the model's.

use std::collections::{BTreeMap, BTreeSet, btree_set};

use bytes::Bytes;

use super::reply::{Outcome, Reply, number, places};
use super::store::{Store, Value, wrong_type};

#[derive(Clone, Default)]
pub(super) struct SortedSet {
    scores: BTreeMap<Bytes, i64>,
    ranks: BTreeSet<(i64, Bytes)>,
}

/// `None` if it is not one of them.
pub(super) fn run(store: &mut Store, name: &[u8], args: &[Bytes]) -> Outcome<Option<Reply>> {
    let ([b'Z', ..], [key, args @ ..]) = (name, args) else { return Ok(None) };
    let Value::SortedSet(set) = store.get_or(key, Value::SortedSet(SortedSet::default())) else {
        return wrong_type();
    };
    let reply = set.run(name, args);
    store.remove_if_empty(key);
    reply
}

impl SortedSet {
    pub(super) fn is_empty(&self) -> bool {
        self.scores.is_empty()
    }

    fn run(&mut self, name: &[u8], args: &[Bytes]) -> Outcome<Option<Reply>> {
        let score = |score: &i64| Reply::text(score.to_string());
        Ok(Some(match (name, args) {
            (b"ZCARD", []) => Reply::count(self.scores.len()),
            (b"ZSCORE", [member]) => self.scores.get(member).map_or(Reply::Nil, score),
            (b"ZADD", [lt, pairs @ ..]) if lt == "LT" => self.add(pairs, i64::min)?,
            (b"ZADD", [gt, pairs @ ..]) if gt == "GT" => self.add(pairs, i64::max)?,
            (b"ZADD", pairs) => self.add(pairs, |_, new| new)?,
            (b"ZREM", [_, ..]) => Reply::count(args.iter().filter(|it| self.remove(it)).count()),
            (b"ZRANGE", [first, last, options @ ..]) => self.range(first, last, options)?,
            (b"ZREMRANGEBYRANK", [first, last]) => {
                let members = self.ranked(first, last)?;
                Reply::count(members.iter().filter(|(_, member)| self.remove(member)).count())
            }
            _ => return Ok(None),
        }))
    }

    /// `merge` gives a member that is there already its score, from the old and the new one.
    fn add(&mut self, pairs: &[Bytes], merge: fn(i64, i64) -> i64) -> Outcome {
        let (pairs @ [_, ..], []) = pairs.as_chunks() else {
            return Err("ERR syntax error".to_owned());
        };
        let scores = pairs.iter().map(|[score, _]| number(score)).collect::<Outcome<Vec<_>>>()?;
        let before = self.scores.len();
        for (score, [_, member]) in scores.into_iter().zip(pairs) {
            let score = self.scores.get(member).map_or(score, |old| merge(*old, score));
            self.remove(member);
            self.scores.insert(member.clone(), score);
            self.ranks.insert((score, member.clone()));
        }
        Ok(Reply::count(self.scores.len() - before))
    }

    fn remove(&mut self, member: &Bytes) -> bool {
        self.scores.remove(member).is_some_and(|score| self.ranks.remove(&(score, member.clone())))
    }

    fn ranked(&self, first: &[u8], last: &[u8]) -> Outcome<Vec<(i64, Bytes)>> {
        let places = places(first, last, self.ranks.len())?;
        let mut members = self.ranks.iter().cloned();
        Ok(match places.len() {
            1 if places.end == self.ranks.len() => Vec::from_iter(members.next_back()),
            count => members.skip(places.start).take(count).collect(),
        })
    }

    fn range(&self, first: &[u8], last: &[u8], options: &[Bytes]) -> Outcome {
        let has = |option: &str| options.iter().any(|it| it == option);
        let limit = options.windows(3).find(|it| it[0] == "LIMIT" && it[1] == "0");
        let limit = limit.map_or(Ok(usize::MAX), |it| number(&it[2]))?;
        let members = match (has("BYSCORE"), has("REV")) {
            (false, _) => self.ranked(first, last)?,
            (true, false) => self.scored(first, last)?.take(limit).cloned().collect(),
            (true, true) => self.scored(last, first)?.rev().take(limit).cloned().collect(),
        };
        let with_score = |(score, member): (i64, Bytes)| {
            [Reply::Bytes(member)]
                .into_iter()
                .chain(has("WITHSCORES").then(|| Reply::text(score.to_string())))
        };
        Ok(Reply::Array(members.into_iter().flat_map(with_score).collect()))
    }

    fn scored(&self, least: &[u8], most: &[u8]) -> Outcome<btree_set::Range<'_, (i64, Bytes)>> {
        let least = least
            .strip_prefix(b"(")
            .map_or_else(|| number(least), |it| Ok(number::<i64>(it)? + 1))?;
        let above = if most == b"+inf" { i64::MAX } else { number::<i64>(most)? + 1 };
        Ok(self.ranks.range((least, Bytes::new())..(above.max(least), Bytes::new())))
    }
}
