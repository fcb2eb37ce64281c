//! Where the followers of a database's log tell readers how far they have got: one hash for the
//! namespace, with a report for each replication slot.

use std::time::Duration;

use bytes::Bytes;
use seawall_invalidation::Note;

use crate::transport::{Command, Fault, Queue, Redis, Value};

const FORMAT: &str = "1";
/// A claim is in the same hash, under the slot's name with this behind it.
const CLAIM_SUFFIX: &str = "#claim";
const CLAIM_FORMAT: &str = "claim1";
/// Stands in place of a report, so that readers can tell a removal from the loss of the hash.
const REMOVED: &str = "1 removed";

const NOTE_TIME_MS: u64 = 1_000_000_000_000;
const MAX_NOTE_BYTES: usize = 3000;

/// What a follower says of itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// Every commit that is older than this has been invalidated.
    pub heartbeat_age: Duration,
    /// The follower is late once `heartbeat_age` is above this.
    pub late_after: Duration,
    /// From the latest commit to its invalidation.
    pub lag: Duration,
    /// The log that the database keeps for the slot.
    pub retained_bytes: u64,
    /// How often it has cleared a keyspace or the tags.
    pub clears: u64,
    /// What keeps it from following a table.
    pub problem: Option<String>,
}

impl Report {
    /// The heartbeat is stored as a time on Redis's clock, so that it ages without its writer.
    fn encode(&self, now_ms: u64) -> String {
        let heartbeat = u128::from(now_ms).saturating_sub(self.heartbeat_age.as_millis());
        let (late_after, lag) = (self.late_after.as_millis(), self.lag.as_millis());
        let Self { retained_bytes, clears, .. } = self;
        let problem = self.problem.as_deref().unwrap_or_default();
        format!("{FORMAT} {heartbeat} {late_after} {lag} {retained_bytes} {clears} {problem}")
    }

    fn decode(text: &str, now_ms: u64) -> Option<Self> {
        let mut words = text.splitn(7, ' ');
        words.next().filter(|format| *format == FORMAT)?;
        let mut number = || words.next()?.parse::<u64>().ok();
        Some(Self {
            heartbeat_age: Duration::from_millis(now_ms.saturating_sub(number()?)),
            late_after: Duration::from_millis(number()?),
            lag: Duration::from_millis(number()?),
            retained_bytes: number()?,
            clears: number()?,
            problem: words.next().filter(|text| !text.is_empty()).map(str::to_owned),
        })
    }
}

/// That a follower is working at a slot, and with which rules.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SlotClaim {
    /// The time since it was last renewed.
    pub age: Duration,
    /// A hash of the rules.
    pub rules: u64,
    /// A hash of each table with each keyspace or tag that it stands behind.
    pub targets: Vec<u64>,
}

impl SlotClaim {
    fn encode(&self, now_ms: u64) -> String {
        let hashes = [self.rules].into_iter().chain(self.targets.iter().copied());
        format!("{CLAIM_FORMAT} {now_ms}{}", String::from_iter(hashes.map(|it| format!(" {it:x}"))))
    }

    fn decode(text: &str, now_ms: u64) -> Option<Self> {
        let mut words = text.split(' ');
        words.next().filter(|format| *format == CLAIM_FORMAT)?;
        let age = Duration::from_millis(now_ms.saturating_sub(words.next()?.parse().ok()?));
        let mut hashes = words.map(|word| u64::from_str_radix(word, 16).ok());
        Some(Self { age, rules: hashes.next()??, targets: hashes.collect::<Option<_>>()? })
    }
}

/// The same hash as notes on a bus. With no shared clock, each text counts its times from one fixed moment, and
/// its note has its age.
pub struct FollowerNotes;

impl FollowerNotes {
    /// As [`Followers::read`].
    pub fn reports(notes: &[Note]) -> Vec<(String, Option<Report>)> {
        let report = |note: &Note| match &*note.text {
            REMOVED => Some(None),
            text => Report::decode(text, Self::now_ms(note)).map(Some),
        };
        notes.iter().filter_map(|note| Some((note.name.clone(), report(note)?))).collect()
    }

    /// As [`Followers::claims`].
    pub fn claims(notes: &[Note]) -> Vec<(String, SlotClaim)> {
        let claim = |note: &Note| {
            Some((
                note.name.strip_suffix(CLAIM_SUFFIX)?.into(),
                SlotClaim::decode(&note.text, Self::now_ms(note))?,
            ))
        };
        notes.iter().filter_map(claim).collect()
    }

    /// The name and the text of the note for a slot's report, or for its removal.
    pub fn of_report(slot: &str, report: Option<&Report>) -> (String, String) {
        let text = report.map_or(REMOVED.into(), |it| it.encode(NOTE_TIME_MS));
        let fit = |it: char| {
            if it.is_ascii_graphic() {
                it
            } else if it.is_whitespace() {
                ' '
            } else {
                '?'
            }
        };
        (slot.into(), text.chars().take(MAX_NOTE_BYTES).map(fit).collect())
    }

    /// The same for its claim.
    pub fn of_claim(slot: &str, claim: Option<&SlotClaim>) -> (String, String) {
        ([slot, CLAIM_SUFFIX].concat(), claim.map(|it| it.encode(NOTE_TIME_MS)).unwrap_or_default())
    }

    fn now_ms(note: &Note) -> u64 {
        NOTE_TIME_MS + note.age.as_millis() as u64
    }
}

/// The reports of a namespace's followers.
pub struct Followers {
    redis: Redis,
    key: Bytes,
}

impl Followers {
    pub(crate) fn new(redis: Redis, namespace: &str) -> Self {
        Self { redis, key: format!("{namespace}:#followers").into() }
    }

    /// The report of each slot, or `None` for one that was removed. Unknown formats are left out.
    pub async fn read(&self) -> Result<Vec<(String, Option<Report>)>, Fault> {
        let reply = self.redis.run(self.command("HGETALL")).await?;
        let field = |[slot, text]: &[Value; 2]| {
            let report = match text.text()? {
                REMOVED => None,
                text => Some(Report::decode(text, reply.now_ms)?),
            };
            Some((slot.text()?.to_owned(), report))
        };
        Ok(reply.value.items().as_chunks().0.iter().filter_map(field).collect())
    }

    /// The claim of each slot.
    pub async fn claims(&self) -> Result<Vec<(String, SlotClaim)>, Fault> {
        let reply = self.redis.run(self.command("HGETALL")).await?;
        let field = |[field, text]: &[Value; 2]| {
            let slot = field.text()?.strip_suffix(CLAIM_SUFFIX)?.to_owned();
            Some((slot, SlotClaim::decode(text.text()?, reply.now_ms)?))
        };
        Ok(reply.value.items().as_chunks().0.iter().filter_map(field).collect())
    }

    /// Replaces the report of a slot.
    pub async fn write(&self, slot: &str, report: &Report) -> Result<(), Fault> {
        self.set(slot, report.encode(self.now_ms()?)).await
    }

    /// Makes or renews the claim of a slot.
    pub async fn claim(&self, slot: &str, claim: &SlotClaim) -> Result<(), Fault> {
        self.set(&[slot, CLAIM_SUFFIX].concat(), claim.encode(self.now_ms()?)).await
    }

    /// Tells readers to expect no more of a slot.
    pub async fn remove(&self, slot: &str) -> Result<(), Fault> {
        self.redis.run(self.command("HDEL").arg([slot, CLAIM_SUFFIX].concat())).await?;
        self.set(slot, REMOVED.to_owned()).await
    }

    fn now_ms(&self) -> Result<u64, Fault> {
        Ok(self.redis.server_of(&self.key).ok_or(Fault::Unavailable)?.now_ms)
    }

    async fn set(&self, slot: &str, text: String) -> Result<(), Fault> {
        self.redis.run(self.command("HSET").arg(slot.to_owned()).arg(text)).await.map(drop)
    }

    fn command(&self, name: &'static str) -> Command {
        Command::new(name, self.key.clone()).in_queue(Queue::Upkeep)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_format_is_pinned_and_a_heartbeat_ages_in_redis() {
        let report = Report {
            heartbeat_age: Duration::from_millis(400),
            late_after: Duration::from_secs(10),
            lag: Duration::from_millis(3),
            retained_bytes: 4096,
            clears: 2,
            problem: Some("no table `users`".into()),
        };
        let text = report.encode(50_000);
        assert_eq!(text, "1 49600 10000 3 4096 2 no table `users`");
        let later = Report { heartbeat_age: Duration::from_millis(1400), ..report };
        assert_eq!(Report::decode(&text, 51_000), Some(later));
        assert_eq!(Report::decode(&Report::default().encode(9), 9), Some(Report::default()));
        assert_eq!(Report::decode("2 49600 10000 3 4096 2 ", 0), None);
    }

    #[test]
    fn fuzzed_claims_do_no_harm_and_their_format_is_pinned() {
        let claim = SlotClaim { age: Duration::ZERO, rules: 0xab, targets: vec![1, 0xff] };
        assert_eq!(claim.encode(900), "claim1 900 ab 1 ff");
        assert_eq!(SlotClaim::decode(&claim.encode(900), 900), Some(claim));
        seawall_fuzz::run(&["claim1 900 ab 1 ff"], |text| {
            SlotClaim::decode(&String::from_utf8_lossy(text), 50_000).is_some()
        });
    }

    #[test]
    fn fuzzed_reports_do_no_harm() {
        seawall_fuzz::run(&["1 49600 10000 3 4096 2 no table `users`"], |text| {
            Report::decode(&String::from_utf8_lossy(text), 50_000).is_some()
        });
    }
}
