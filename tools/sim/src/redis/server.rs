//! One server process: its keys, its scripts and what it says of itself.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use seawall_l2_redis::transport::Request;

use super::reply::{Outcome, Reply, number};
use super::store::Store;
use super::{hashes, lua, sorted_sets, strings};

/// The flags that the model knows.
const ALLOW_OOM: &[u8] = b"#!lua flags=allow-oom\n";
const NO_WRITES: &[u8] = b"#!lua flags=no-writes\n";

/// One Redis server.
#[derive(Default)]
pub struct Server {
    store: Store,
    /// The digests of the scripts that it has been sent since it started, each with its flag.
    scripts: BTreeMap<Bytes, Option<&'static [u8]>>,
    condition: Condition,
    /// The script that is running may go on although the server is full.
    may_grow: bool,
    run_id: u64,
    replication_id: u64,
    /// The replication id that it had before its promotion, or zero.
    former_id: u64,
    replica: bool,
    unix_time: Duration,
    /// The channels and messages that were published and are yet to be sent.
    published: Vec<(Bytes, Bytes)>,
}

/// Which writes a server takes.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Condition {
    /// All.
    #[default]
    Healthy,
    /// Those that add nothing, as when it is out of memory under `noeviction`.
    Full,
    /// None, as when it cannot save to disk.
    Misconfigured,
}

/// A server's keys at one moment.
#[derive(Clone, Default)]
pub struct Snapshot(Store);

impl Server {
    /// A primary that has just started with these keys. No other process may have its `id`.
    pub fn start(id: u64, keys: Snapshot) -> Self {
        Self { store: keys.0, run_id: id, replication_id: id, ..Self::default() }
    }

    /// Runs a command, whose name is in capitals. `PUBLISH` always counts no receivers.
    pub fn run(&mut self, unix_time: Duration, name: &str, args: &[Bytes]) -> Reply {
        self.set_time(unix_time);
        self.may_grow = false;
        match (name, args) {
            ("EVAL" | "EVALSHA", [script, count, words @ ..]) => {
                self.eval(name == "EVAL", script, count, words)
            }
            _ => self.call(name.as_bytes(), args),
        }
        .unwrap_or_else(Reply::Error)
    }

    /// Whether a write pause would hold up one of these requests. It does a script that is unknown.
    pub(crate) fn may_write(&self, requests: &[Request]) -> bool {
        let mut sent = Vec::new();
        requests.iter().any(|Request { name, args }| match (*name, &args[..]) {
            ("EVAL", [source, ..]) => {
                sent.push(lua::sha1_hex(source));
                !source.starts_with(NO_WRITES)
            }
            ("EVALSHA", [digest, ..]) => {
                self.scripts.get(digest) != Some(&Some(NO_WRITES))
                    && sent.iter().all(|sent| sent != digest)
            }
            _ => matches!(*name, "SET" | "DEL" | "PUBLISH"),
        })
    }

    fn eval(&mut self, is_source: bool, script: &Bytes, count: &[u8], words: &[Bytes]) -> Outcome {
        let digest = if is_source { lua::compile(script)? } else { script.clone() };
        if is_source {
            self.scripts.insert(
                digest.clone(),
                [NO_WRITES, ALLOW_OOM].into_iter().find(|it| script.starts_with(it)),
            );
        } else if !self.scripts.contains_key(&digest) {
            return Err("NOSCRIPT No matching script. Please use EVAL.".to_owned());
        }
        if self.scripts[&digest] == Some(ALLOW_OOM) {
            self.admit(b"DEL")?;
        }
        let too_many = || "ERR Number of keys can't be greater than number of args".to_owned();
        let (keys, args) = words.split_at_checked(number(count)?).ok_or_else(too_many)?;
        lua::run(self, &digest, keys, args)
    }

    /// Runs one of the commands that a script may call too.
    pub(super) fn call(&mut self, name: &[u8], args: &[Bytes]) -> Outcome {
        self.admit(name)?;
        match (name, args) {
            (b"PING", []) => return Ok(Reply::Status(Bytes::from_static(b"PONG"))),
            (b"TIME", []) => {
                let parts = [self.unix_time.as_secs(), self.unix_time.subsec_micros().into()];
                return Ok(Reply::Array(parts.map(|it| Reply::text(it.to_string())).into()));
            }
            (b"INFO", [section]) if section == "server" => {
                return Ok(Reply::text(format!("# Server\r\nrun_id:{}\r\n", hex(self.run_id))));
            }
            (b"INFO", [section]) if section == "replication" => return Ok(self.replication()),
            (b"PUBLISH", [channel, message]) => {
                self.published.push((channel.clone(), message.clone()));
                return Ok(Reply::Int(0));
            }
            (b"FLUSHALL", []) => {
                self.store.clear();
                return Ok(Reply::OK);
            }
            _ => {}
        }
        for group in [strings::run, hashes::run, sorted_sets::run] {
            if let Some(reply) = group(&mut self.store, name, args)? {
                return Ok(reply);
            }
        }
        Err(format!("ERR the model has no '{}' with these arguments", name.escape_ascii()))
    }

    /// Refuses a command that the server's condition rules out. A script that has begun to write may go on.
    fn admit(&mut self, name: &[u8]) -> Outcome<()> {
        let grows = matches!(
            name,
            b"SET"
                | b"SETRANGE"
                | b"APPEND"
                | b"SETBIT"
                | b"BITOP"
                | b"HSET"
                | b"HINCRBY"
                | b"ZADD"
        );
        let writes =
            grows || matches!(name, b"DEL" | b"PEXPIRE" | b"HDEL" | b"ZREM" | b"ZREMRANGEBYRANK");
        match self.condition {
            Condition::Misconfigured if writes || name == b"PING" => {
                Err("MISCONF Errors writing to the disk".to_owned())
            }
            Condition::Full if grows && !self.may_grow => Err("OOM command not allowed".to_owned()),
            _ => {
                self.may_grow |= writes;
                Ok(())
            }
        }
    }

    pub(crate) fn set_condition(&mut self, condition: Condition) {
        self.condition = condition;
    }

    fn replication(&self) -> Reply {
        Reply::text(format!(
            "# Replication\r\nrole:{}\r\nmaster_replid:{}\r\nmaster_replid2:{}\r\n",
            if self.replica { "slave" } else { "master" },
            hex(self.replication_id),
            hex(self.former_id),
        ))
    }

    pub(super) fn is_replica(&self) -> bool {
        self.replica
    }

    pub(super) fn demote(&mut self) {
        self.replica = true;
        self.store.clear();
    }

    /// It takes over with the keys that had reached it.
    pub(super) fn promote(&mut self, id: u64, keys: Snapshot) {
        (self.former_id, self.replication_id) = (self.replication_id, id);
        (self.replica, self.store) = (false, keys.0);
    }

    pub(crate) fn roll_back(&mut self, keys: Snapshot) {
        self.store = keys.0;
    }

    pub(super) fn take_published(&mut self) -> Vec<(Bytes, Bytes)> {
        std::mem::take(&mut self.published)
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        Snapshot(self.store.clone())
    }

    pub(crate) fn keys(&mut self, unix_time: Duration) -> Vec<Bytes> {
        self.set_time(unix_time);
        self.store.keys().cloned().collect()
    }

    fn set_time(&mut self, unix_time: Duration) {
        self.unix_time = unix_time;
        self.store.set_time(unix_time.as_millis() as u64);
    }
}

/// Forty hex digits.
fn hex(id: u64) -> String {
    format!("{id:012x}{:028}", 0)
}
