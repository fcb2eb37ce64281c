//! `seawall inspect`: one entry, decoded. It writes nothing.

mod voiding;

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use humantime::format_duration;

use seawall::command_access::expand;
use seawall_invalidation::Dependency;
use seawall_l2_redis::transport::{Command, ReadOptions};
use seawall_l2_redis::{Body, Content};
use serde::Serialize;
use serde_json::Value;

use self::voiding::{Named, Voiding};
use crate::key::KeyArguments;
use crate::target::{Target, escaped};

const MOST_SHOWN_BYTES: usize = 64 << 20;

#[derive(Args)]
pub(crate) struct Inspect {
    #[command(flatten)]
    key: KeyArguments,
    #[command(flatten)]
    target: Target,
}

#[derive(Serialize)]
pub(crate) struct Inspection {
    key: String,
    state: State,
    /// The change that has voided the entry, if the log still knows of one.
    voided_by: Option<Voiding>,
    /// How much longer a load holds the lease.
    lease_ms: Option<u64>,
    /// How much longer Redis keeps the key, if it has a limit.
    expires_in_ms: Option<u64>,
    #[serde(flatten)]
    entry: Option<Entry>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum State {
    Missing,
    Unreadable,
    Cleared,
    Invalidated,
    TagInvalidated,
    DependencyChanged,
    Unverifiable,
    Stale,
    Unknown,
    Fresh,
}

#[derive(Serialize)]
struct Entry {
    age_ms: u64,
    fresh_for_ms: u64,
    load_ms: u64,
    codec: &'static str,
    schema_version: u32,
    /// As the service and `invalidate tag` spell them.
    tags: Vec<String>,
    /// What it depends on besides single tags.
    depends_on: Vec<Named>,
    absent: bool,
    compressed: bool,
    bytes: usize,
    /// Left out where there is none or it has no JSON form, because `null` is a value too.
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<Value>,
}

impl Inspect {
    pub(crate) async fn run(self) -> Result<Inspection> {
        let Self { key, target } = self;
        let (l2, key_names) = (target.open().await?, target.key_names(&key.keyspace));
        let record =
            l2.records().peek(&key_names).await.context("cannot read the keyspace's record")?;
        let generation = record.ok_or_else(|| target.unknown(&key.keyspace))?.generation;

        let name = key_names.entry(key.text().as_bytes());
        let expiry = l2.redis().run(Command::new("PTTL", name.clone()));
        let options = ReadOptions::default();
        let (raw, expiry) = tokio::try_join!(l2.entries().read(name.clone(), &options), expiry)
            .context("cannot read the entry")?;
        let ((state, voided_by), entry) = match raw.open(&name) {
            Content::Empty => ((State::Missing, None), None),
            Content::Unreadable => ((State::Unreadable, None), None),
            Content::Entry { body, age } if body.stamp.generation != generation => {
                ((State::Cleared, None), Some(Entry::new(&body, age)))
            }
            Content::Entry { body, age } => {
                let own = Dependency::on_key(&escaped(&key.keyspace), &key.text());
                let valid = if age >= body.life { State::Stale } else { State::Fresh };
                let verdict =
                    match voiding::find(&l2, &own, raw.mark(), body.depends.as_ref()).await {
                        Ok(verdict) => verdict.unwrap_or((valid, None)),
                        Err(_) => (State::Unknown, None),
                    };
                (verdict, Some(Entry::new(&body, age)))
            }
        };
        Ok(Inspection {
            key: String::from_utf8_lossy(&name).into_owned(),
            state,
            voided_by,
            lease_ms: raw.lease_left().map(millis),
            expires_in_ms: expiry.value.number(),
            entry,
        })
    }
}

impl State {
    fn meaning(self) -> &'static str {
        match self {
            Self::Missing => "missing: Redis has no value",
            Self::Unreadable => "unreadable: damaged, or not in this release's format",
            Self::Cleared => "cleared: of an earlier generation, so never served",
            Self::Invalidated => "invalidated: never served",
            Self::TagInvalidated => "tag invalidated: never served",
            Self::DependencyChanged => "dependency changed: never served",
            Self::Unverifiable => "unverifiable: older than the log's lists of changes",
            Self::Stale => "stale: served only within a stale window",
            Self::Unknown => "unknown: the change log could not be asked",
            Self::Fresh => "fresh",
        }
    }
}

impl Entry {
    fn new(body: &Body, age: Duration) -> Self {
        let stored = body.payload.as_deref();
        let expanded =
            stored.filter(|_| body.compressed).and_then(|it| expand(it, MOST_SHOWN_BYTES));
        let payload = if body.compressed { expanded.as_deref() } else { stored };
        let (codec, value) = match body.stamp.codec {
            1 => ("message_pack", payload.and_then(from_message_pack)),
            2 => ("json", payload.and_then(|json| serde_json::from_slice(json).ok())),
            3 => ("bincode", None),
            4 => ("custom", None),
            _ => ("unknown", None),
        };
        let names = body.depends.iter().flat_map(|depends| &*depends.names);
        let (tags, others): (Vec<_>, Vec<_>) = names.partition(|name| name.is_tag());
        Self {
            age_ms: millis(age),
            fresh_for_ms: millis(body.life.saturating_sub(age)),
            load_ms: millis(body.load_time),
            codec,
            schema_version: body.stamp.schema,
            tags: tags.into_iter().map(|tag| voiding::unescaped(tag.text())).collect(),
            depends_on: others.into_iter().map(Named::from).collect(),
            absent: stored.is_none(),
            compressed: body.compressed,
            bytes: stored.map_or(0, <[u8]>::len),
            value,
        }
    }
}

/// Transcoding takes the binary strings and numeric map keys that decoding to JSON's types refuses.
/// It goes by way of text because `Value`'s serializer allocates whatever length it is told.
fn from_message_pack(payload: &[u8]) -> Option<Value> {
    let mut decoder = rmp_serde::Deserializer::from_read_ref(payload);
    decoder.set_max_depth(128);
    let mut json = serde_json::Serializer::new(Vec::new());
    serde_transcode::transcode(&mut decoder, &mut json).ok()?;
    serde_json::from_slice(&json.into_inner()).ok()
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis() as u64
}

impl fmt::Display for Inspection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = |ms| format_duration(Duration::from_millis(ms));
        let mut row = |name: &str, text: &dyn fmt::Display| writeln!(f, "{name:<11} {text}");
        row("key", &self.key)?;
        row("state", &self.state.meaning())?;
        if let Some(change) = &self.voided_by {
            row("voided by", change)?;
        }
        if let Some(ms) = self.lease_ms {
            row("lease", &format_args!("a load holds it for {}", time(ms)))?;
        }
        let Some(entry) = &self.entry else { return Ok(()) };
        row("age", &time(entry.age_ms))?;
        row("fresh for", &time(entry.fresh_for_ms))?;
        row("expires in", &self.expires_in_ms.map_or("never".into(), |ms| time(ms).to_string()))?;
        row("load took", &time(entry.load_ms))?;
        row("codec", &format_args!("{}, schema version {}", entry.codec, entry.schema_version))?;
        if entry.compressed {
            row("compressed", &format_args!("to {} bytes", entry.bytes))?;
        }
        if !entry.tags.is_empty() {
            row("tags", &format_args!("{:?}", entry.tags))?;
        }
        entry.depends_on.iter().try_for_each(|name| row("depends on", name))?;
        match &entry.value {
            Some(value) => row("value", value),
            None if entry.absent => row("value", &"absent: the database has no such row"),
            None => row("value", &format_args!("{} bytes with no JSON form", entry.bytes)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn message_pack_that_json_lacks_is_shown_or_left_out() {
        let shown = |payload: &[u8]| from_message_pack(payload).map(|value| value.to_string());
        assert_eq!(shown(b"\x81\x07\xc4\x02\x00\xff").as_deref(), Some(r#"{"7":[0,255]}"#));
        assert_eq!(shown(b"\x81\x91\x01\x02"), None, "a list as a key");
        assert_eq!(shown(b"\xdd\xff\xff\xff\xff"), None, "a length without its items");
        assert_eq!(shown(&[0x91; 100_000]), None, "endless nesting");
    }
}
