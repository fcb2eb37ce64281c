//! Decoding what Redis holds for a key, if it was written for this release of the service.

use std::sync::Arc;

use bytes::Bytes;
use seawall_l1::{AnyValue, Dependencies, Entry, InputTrust};
use seawall_policy::Moment;

use super::entry_key::EntryKey;
use super::l2_read::L2Read;
use crate::Compression;
use crate::backend::{Body, Content, EntrySizes, Raw};
use crate::read::context::Context;

enum Payload {
    /// A value or an absence, and its size as encoded.
    Usable(Option<AnyValue>, usize),
    /// It is another release's, whose codec, schema version or shape differs.
    Foreign,
    Undecodable,
}

pub(super) fn open(
    context: &Context,
    sizes: &EntrySizes,
    key: &EntryKey,
    raw: &Raw,
    asked_at: Moment,
) -> L2Read {
    let leased = raw.lease_left().is_some();
    let mut read = L2Read { found: None, leased, seen: raw.seen(), side: None };
    let is_side = key.side_until().is_some();
    match raw.open(key.identity()) {
        Content::Empty => {}
        Content::Entry { body, .. } if body.stamp.generation != key.stamp().generation => {}
        Content::Entry { body, age } => match decode(context, key, &body) {
            Payload::Usable(value, size) => {
                body.payload.iter().for_each(|payload| sizes.note_value(payload.len()));
                let bytes = u32::try_from(key.primary().len() + size).unwrap_or(u32::MAX);
                let entry = entry_of(context, &body, value, bytes, asked_at - age);
                read.found = entry.map(|entry| (entry, body));
            }
            Payload::Foreign if is_side => {}
            Payload::Foreign if age < body.life => {
                let until = asked_at - age + body.life;
                read.side = Some(key.beside(body.stamp, &read.seen.fingerprint, until));
            }
            Payload::Foreign | Payload::Undecodable => context.counters.decode_failures.add(),
        },
        // This side entry's main entry was replaced, so it is a miss.
        Content::Unreadable if is_side => {}
        Content::Unreadable => context.counters.decode_failures.add(),
    }
    read
}

fn decode(context: &Context, key: &EntryKey, body: &Body) -> Payload {
    let (encoding, settings) = (&context.functions.encoding, context.settings());
    if !body.stamp.has_version_of(key.stamp()) {
        return Payload::Foreign;
    }
    let Some(stored) = &body.payload else { return Payload::Usable(None, 0) };
    // Without a loader the entry is the only copy, and a value that decodes is better than none.
    let is_doubtful = body.stamp.shape != key.stamp().shape && context.has_loader_anywhere();
    if is_doubtful && body.stamp.shape.is_some() {
        return Payload::Foreign;
    }
    let expanded = match body.compressed {
        true => Compression::expand(stored, settings.max_value_bytes).map(Bytes::from),
        false => None,
    };
    let bytes = if body.compressed { expanded.as_ref() } else { Some(stored) };
    let decoded = bytes.and_then(|it| Some((encoding.decode(settings.codec, it).value()?, it)));
    match decoded {
        None => Payload::Undecodable,
        Some((value, bytes))
            if is_doubtful && !encoding.could_have_written(settings.codec, &value, bytes) =>
        {
            Payload::Foreign
        }
        Some((value, bytes)) => Payload::Usable(Some(value), bytes.len()),
    }
}

/// `None` if the entry cannot be tested against every write that voids it.
fn entry_of(
    context: &Context,
    body: &Body,
    value: Option<AnyValue>,
    bytes: u32,
    loaded_at: Moment,
) -> Option<Entry> {
    let Context { functions, writer, .. } = context;
    // An entry from before the keyspace had tags would outlive their invalidation.
    if functions.tags.is_some() && !body.depends.as_ref().is_some_and(|it| it.has_tags) {
        return None;
    }
    let dependencies = body.depends.as_ref().map_or_else(Dependencies::default, |depends| {
        writer.log().mirror().dependencies(Arc::clone(&depends.names))
    });
    // A write that is queued here has no line yet, which the entry's mark could be tested against.
    if dependencies.written().iter().any(|dependency| writer.journal().voids(dependency)) {
        return None;
    }
    let span = body.life.min(context.longest_life(value.is_none()));
    let life = context.settings().expiry.life(loaded_at, span, body.load_time);
    Some(Entry { value, life, dependencies, bytes, inputs: InputTrust::Checked })
}
