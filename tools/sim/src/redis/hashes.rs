//! The commands on hashes.

use bytes::Bytes;

use super::reply::{Outcome, Reply, number};
use super::store::{Store, Value, wrong_type};

type Fields = Vec<(Bytes, Bytes)>;

/// `None` if it is not one of them.
pub(super) fn run(store: &mut Store, name: &[u8], args: &[Bytes]) -> Outcome<Option<Reply>> {
    let ([b'H', ..], [key, args @ ..]) = (name, args) else { return Ok(None) };
    let Value::Hash(fields) = store.get_or(key, Value::Hash(Vec::new())) else {
        return wrong_type();
    };
    let reply = run_on(fields, name, args);
    store.remove_if_empty(key);
    reply
}

fn run_on(fields: &mut Fields, name: &[u8], args: &[Bytes]) -> Outcome<Option<Reply>> {
    Ok(Some(match (name, args) {
        (b"HGET", [field]) => get(fields, field).cloned().map_or(Reply::Nil, Reply::Bytes),
        (b"HGETALL", []) => {
            let flat = fields.iter().cloned().flat_map(<[Bytes; 2]>::from);
            Reply::Array(flat.map(Reply::Bytes).collect())
        }
        (b"HSET", [_, ..]) if args.len().is_multiple_of(2) => {
            let before = fields.len();
            args.chunks(2).for_each(|pair| set(fields, &pair[0], pair[1].clone()));
            Reply::count(fields.len() - before)
        }
        (b"HDEL", [_, ..]) => {
            let before = fields.len();
            fields.retain(|(field, _)| !args.contains(field));
            Reply::count(before - fields.len())
        }
        (b"HINCRBY", [field, step]) => {
            let old = get(fields, field).map_or(Ok(0), |value| number::<i64>(value))?;
            let sum = old + number::<i64>(step)?;
            set(fields, field, sum.to_string().into());
            Reply::Int(sum)
        }
        _ => return Ok(None),
    }))
}

fn get<'a>(fields: &'a Fields, field: &Bytes) -> Option<&'a Bytes> {
    fields.iter().find(|(name, _)| name == field).map(|(_, value)| value)
}

fn set(fields: &mut Fields, field: &Bytes, value: Bytes) {
    match fields.iter_mut().find(|(name, _)| name == field) {
        Some((_, old)) => *old = value,
        None => fields.push((field.clone(), value)),
    }
}
