//! A sample of the namespace's entries, at a bounded cost to the servers.

use bytes::Bytes;
use seawall_l2_redis::transport::{Command, Fault, ReadOptions, Value};
use seawall_l2_redis::{Content, L2};

use super::{Primary, Status, Verdict};

const BIG_BYTES: usize = 1 << 20;
/// Only entries this short are fetched. An absence is longer only with kilobytes of tags.
const FETCHED_BYTES: usize = 4096;
/// Where the namespace is a small part of a server, the search ends after this many steps.
const SCAN_STEPS: usize = 1000;
const KEYS_PER_STEP: &str = "1000";
/// The share of absences in fewer entries than this means nothing.
const TELLING: usize = 20;

#[derive(Default)]
struct Sample {
    entries: usize,
    absent: usize,
    big: usize,
    largest: Option<(usize, Bytes)>,
}

/// The verdicts on big keys and on absent entries.
pub(super) async fn check(
    l2: &L2,
    primaries: impl Iterator<Item = Primary<'_>>,
    namespace: &str,
    size: u32,
) -> [Verdict; 2] {
    let mut sample = Sample::default();
    for primary in primaries {
        let taken = async { sample.add(l2, scan(&primary, namespace, size as usize).await?).await };
        if let Err(fault) = taken.await {
            let unknown = Status::Unknown.because(format!("{}: {fault}", primary.address));
            return [unknown.clone(), unknown];
        }
    }
    [sample.big_keys(), sample.absences()]
}

/// The Redis keys of entries. A `#` marks everything else: hot copies, records and filters.
async fn scan(primary: &Primary<'_>, namespace: &str, size: usize) -> Result<Vec<Bytes>, Fault> {
    let pattern: String = namespace.chars().flat_map(|c| ['\\', c]).chain(":*".chars()).collect();
    let (mut names, mut cursor) = (Vec::new(), "0".to_owned());
    for _ in 0..SCAN_STEPS {
        let step = [&cursor, "MATCH", &pattern, "COUNT", KEYS_PER_STEP];
        let reply = primary.ask("SCAN", &step).await?;
        let [next, found] = reply.items() else { break };
        names.extend(found.items().iter().filter_map(|name| match name {
            Value::Bytes(name) if !name.contains(&b'#') => Some(name.clone()),
            _ => None,
        }));
        cursor = next.text().unwrap_or("0").to_owned();
        if cursor == "0" || names.len() >= size {
            break;
        }
    }
    names.truncate(size);
    Ok(names)
}

impl Sample {
    async fn add(&mut self, l2: &L2, names: Vec<Bytes>) -> Result<(), Fault> {
        for names in names.chunks(512) {
            let lengths = names.iter().map(|name| Command::new("STRLEN", name.clone())).collect();
            let mut short = Vec::new();
            for (name, length) in names.iter().zip(l2.redis().run_all(lengths).await) {
                let length = match length {
                    Err(Fault::Refused(why)) if why.starts_with("WRONGTYPE") => continue,
                    length => length?.value.number().unwrap_or(0),
                };
                self.big += usize::from(length >= BIG_BYTES);
                self.largest = self.largest.take().max(Some((length, name.clone())));
                if length <= FETCHED_BYTES { short.push(name.clone()) } else { self.entries += 1 }
            }
            let raws = l2.entries().read_all(short.clone(), &ReadOptions::default()).await;
            for (name, raw) in short.iter().zip(raws) {
                if let Content::Entry { body, .. } = raw?.open(name) {
                    self.entries += 1;
                    self.absent += usize::from(body.payload.is_none());
                }
            }
        }
        Ok(())
    }

    fn big_keys(&self) -> Verdict {
        let Some((bytes, name)) = &self.largest else { return nothing_found() };
        let largest = format!("the largest is {}, with {bytes} bytes", name.escape_ascii());
        match self.big {
            0 => Status::Ok.because(largest),
            big => Status::Warn.because(format!(
                "{big} of {} entries have 1 MiB or more; {largest}",
                self.entries
            )),
        }
    }

    fn absences(&self) -> Verdict {
        let share = format!("{} of {} entries are absences", self.absent, self.entries);
        if self.entries == 0 {
            nothing_found()
        } else if self.entries >= TELLING && self.absent * 2 > self.entries {
            Status::Warn.because(format!("{share}: see `validate` and `bloom`"))
        } else {
            Status::Ok.because(share)
        }
    }
}

fn nothing_found() -> Verdict {
    Status::Unknown.because("no entry was found in this namespace")
}
