//! The commands on strings and bitmaps, and on keys of any type.

use bytes::{Bytes, BytesMut};

use super::reply::{Outcome, Reply, number, places};
use super::store::{Item, Store, Value, wrong_type};

/// `None` if it is not one of them.
pub(super) fn run(store: &mut Store, name: &[u8], args: &[Bytes]) -> Outcome<Option<Reply>> {
    Ok(Some(match (name, args) {
        (b"DEL", [_, ..]) => Reply::count(args.iter().filter(|key| store.remove(key)).count()),
        (b"PTTL", [key]) => {
            let now_ms = store.now_ms();
            let left = |item: &mut Item| item.expires.map_or(-1, |last| (last - now_ms) as i64);
            Reply::Int(store.get(key).map_or(-2, left))
        }
        (b"PEXPIRE", [key, life]) => match (number::<i64>(life)?, store.now_ms()) {
            (..=0, _) => Reply::Int(store.remove(key).into()),
            (life, now_ms) => {
                let found = store.get(key).map(|item| item.expires = Some(now_ms + life as u64));
                Reply::Int(found.is_some().into())
            }
        },
        (b"GET", [key]) => read(store, key)?.map_or(Reply::Nil, Reply::Bytes),
        (b"MGET", [_, ..]) => {
            let values = args.iter().map(|key| read(store, key).ok().flatten());
            Reply::Array(values.map(|value| value.map_or(Reply::Nil, Reply::Bytes)).collect())
        }
        (b"SET", [key, value]) => set(store, key, value.clone(), None),
        (b"SET", [key, value, px, life]) if px == "PX" => match number::<i64>(life)? {
            ..=0 => return Err("ERR invalid expire time in 'set' command".to_owned()),
            life => set(store, key, value.clone(), Some(store.now_ms() + life as u64)),
        },
        (b"STRLEN", [key]) => Reply::count(read(store, key)?.unwrap_or_default().len()),
        (b"GETRANGE", [key, first, last]) => {
            let bytes = read(store, key)?.unwrap_or_default();
            Reply::Bytes(bytes.slice(places(first, last, bytes.len())?))
        }
        (b"APPEND", [key, tail]) => change(store, key, 0, |bytes| {
            bytes.extend_from_slice(tail);
            bytes.len()
        })?,
        (b"SETRANGE", [key, offset, part]) if !part.is_empty() => {
            let offset: usize = number(offset)?;
            change(store, key, offset + part.len(), |bytes| {
                bytes[offset..][..part.len()].copy_from_slice(part);
                bytes.len()
            })?
        }
        (b"GETBIT", [key, place]) => {
            let (byte, mask) = bit(place)?;
            let bytes = read(store, key)?.unwrap_or_default();
            Reply::Int(bytes.get(byte).is_some_and(|byte| byte & mask != 0).into())
        }
        (b"SETBIT", [key, place, on]) if on == "0" || on == "1" => {
            let (byte, mask) = bit(place)?;
            change(store, key, byte + 1, |bytes| {
                let old = bytes[byte];
                bytes[byte] = if on == "1" { old | mask } else { old & !mask };
                usize::from(old & mask != 0)
            })?
        }
        (b"BITOP", [or, target, sources @ ..]) if or == "OR" => union(store, target, sources)?,
        _ => return Ok(None),
    }))
}

fn read(store: &mut Store, key: &[u8]) -> Outcome<Option<Bytes>> {
    match store.get(key).map(|item| &item.value) {
        None => Ok(None),
        Some(Value::String(bytes)) => Ok(Some(bytes.clone())),
        Some(_) => wrong_type(),
    }
}

fn set(store: &mut Store, key: &Bytes, bytes: Bytes, expires: Option<u64>) -> Reply {
    store.insert(key, Item { value: Value::String(bytes), expires });
    Reply::OK
}

/// Edits a string that has first been padded with zeros to `length`, and replies with a number.
fn change(
    store: &mut Store,
    key: &Bytes,
    length: usize,
    edit: impl FnOnce(&mut BytesMut) -> usize,
) -> Outcome {
    let Value::String(stored) = store.get_or(key, Value::String(Bytes::new())) else {
        return wrong_type();
    };
    let mut bytes = BytesMut::from(std::mem::take(stored));
    bytes.resize(bytes.len().max(length), 0);
    let reply = edit(&mut bytes);
    *stored = bytes.freeze();
    Ok(Reply::count(reply))
}

/// The byte that holds a bit, and the bit's mask.
fn bit(place: &[u8]) -> Outcome<(usize, u8)> {
    let place = number::<u32>(place)? as usize;
    Ok((place / 8, 0x80 >> (place % 8)))
}

fn union(store: &mut Store, target: &Bytes, sources: &[Bytes]) -> Outcome {
    let mut union = Vec::new();
    for source in sources {
        let bytes = read(store, source)?.unwrap_or_default();
        union.resize(union.len().max(bytes.len()), 0);
        union.iter_mut().zip(&bytes).for_each(|(union, byte)| *union |= byte);
    }
    let length = union.len();
    store.remove(target);
    if length > 0 {
        set(store, target, union.into(), None);
    }
    Ok(Reply::count(length))
}
