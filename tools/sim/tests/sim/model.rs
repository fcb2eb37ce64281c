//! The model of Redis against a real server: both get the same commands, and must agree on every
//! reply and on what each key then holds.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use seawall_sim::redis::{Reply, Server, Snapshot};
use seawall_sim::{Executed, Simulation, Topology, random};
use seawall_tests::{Admin, Reply as Real};

/// The real server's clock runs on, so lifetimes are set and compared in hours.
const HOUR_MS: i64 = 3_600_000;

/// Goes before a script, so that it sees the same on both servers: the time in its last argument,
/// one replication id, and lifetimes that are long enough not to end during the test.
const PREAMBLE: &str = "
local hour, micros = 3600000, table.remove(ARGV) + 0
local function steady(call)
  return function(name, ...)
    local args = { ... }
    if name == 'TIME' then
      return { string.format('%d', micros / 1e6), string.format('%d', micros % 1e6) }
    end
    if name == 'INFO' then return 'master_replid:0123456789abcdef' end
    if name == 'PEXPIRE' or args[3] == 'PX' then args[#args] = args[#args] * hour end
    local reply = call(name, unpack(args))
    if name == 'PTTL' and reply > 0 then return math.ceil(reply / hour) end
    return reply
  end
end
local redis = { call = steady(redis.call), pcall = steady(redis.pcall), sha1hex = redis.sha1hex,
  error_reply = redis.error_reply }
";

struct Pair {
    model: Server,
    clock: Duration,
    real: Admin,
    _server: seawall_tests::Server,
}

impl Pair {
    async fn start() -> Self {
        // Redis then keeps a hash's fields in the order in which they came, as the model does.
        let server =
            seawall_tests::Server::builder().config("hash-max-listpack-value 4096").start().await;
        let model = Server::start(1, Snapshot::default());
        Self { model, clock: Duration::ZERO, real: server.connect().await, _server: server }
    }

    /// Runs a command on both, and returns the reply that they agree on.
    async fn run(&mut self, name: &str, args: &[Bytes]) -> Real {
        let words = [name.as_bytes()].into_iter().chain(args.iter().map(AsRef::as_ref));
        let real = comparable(name, self.real.command(words).await);
        let model = comparable(name, as_real(self.model.run(self.clock, name, args)));
        assert_eq!(model, real, "the model and Redis, on {name} {args:?}");
        real
    }

    /// Whatever the key's type, one of these reads it, and the others fail alike.
    async fn compare(&mut self, key: &Bytes) {
        for command in ["PTTL", "GET", "HGETALL", "ZRANGE 0 -1 WITHSCORES"] {
            let mut words = command.split(' ');
            let name = words.next().unwrap();
            let args = [key.clone()].into_iter().chain(words.map(Bytes::from));
            self.run(name, &Vec::from_iter(args)).await;
        }
    }
}

fn as_real(reply: Reply) -> Real {
    match reply {
        Reply::Nil => Real::Nil,
        Reply::Int(number) => Real::Integer(number),
        Reply::Status(bytes) | Reply::Bytes(bytes) => Real::Bytes(bytes.into()),
        Reply::Array(items) => Real::Array(items.into_iter().map(as_real).collect()),
        Reply::Error(text) => Real::Error(text),
    }
}

/// Leaves out what seawall does not rely on, and what differs between versions of Redis.
fn comparable(name: &str, reply: Real) -> Real {
    match (name, reply) {
        (_, Real::Error(text)) => Real::Error(text.split(' ').next().unwrap().to_owned()),
        ("PTTL", Real::Integer(ms @ 1..)) => Real::Integer((ms + HOUR_MS - 1) / HOUR_MS),
        ("HGETALL", Real::Array(flat)) => {
            let mut pairs = Vec::from_iter(flat.chunks(2));
            pairs.sort_by_key(|pair| pair[0].bytes());
            Real::Array(pairs.concat())
        }
        ("ZRANGE", Real::Array(items)) => {
            let unsigned =
                |it| if it == Real::Bytes(b"-0".into()) { Real::Bytes(b"0".into()) } else { it };
            Real::Array(items.into_iter().map(unsigned).collect())
        }
        (_, reply) => reply,
    }
}

/// Each command of the model. A lower-case word stands for a random one.
const COMMANDS: &[&str] = &[
    "GET key",
    "MGET key key key",
    "SET key text",
    "SET key text PX hours",
    "DEL key",
    "DEL key key",
    "PTTL key",
    "PEXPIRE key hours",
    "STRLEN key",
    "GETRANGE key 0 place",
    "GETRANGE key place place",
    "SETRANGE key place text",
    "APPEND key text",
    "GETBIT key place",
    "SETBIT key place 0",
    "SETBIT key place 1",
    "BITOP OR key key key",
    "HGET key name",
    "HGETALL key",
    "HSET key name text",
    "HSET key name number name number",
    "HDEL key name name",
    "HINCRBY key name number",
    "ZADD key number name",
    "ZADD key number name number name",
    "ZADD key LT number name",
    "ZREM key name",
    "ZSCORE key name",
    "ZCARD key",
    "ZRANGE key number number WITHSCORES",
    "ZREMRANGEBYRANK key number number",
    "PUBLISH name text",
];

fn word(pattern: &'static str, rng: &mut Rng) -> Bytes {
    match pattern {
        "key" => format!("key{}", rng.u8(..5)).into(),
        "name" => format!("name{}", rng.u8(..4)).into(),
        "text" => Bytes::from_iter((0..rng.u8(1..12)).map(|_| rng.u8(128..))),
        "hours" => (rng.i64(0..4) * HOUR_MS).to_string().into(),
        "place" => rng.u8(..30).to_string().into(),
        "number" => rng.i8(-4..5).to_string().into(),
        literal => literal.into(),
    }
}

#[tokio::test]
async fn random_commands_have_the_same_replies_and_effects() {
    let (mut pair, mut rng) = (Pair::start().await, Rng::with_seed(1));
    let mut succeeded = BTreeSet::new();
    for _ in 0..4000 {
        let command = rng.choice(COMMANDS).unwrap();
        let (name, patterns) = command.split_once(' ').unwrap();
        let args = Vec::from_iter(patterns.split(' ').map(|pattern| word(pattern, &mut rng)));
        if !matches!(pair.run(name, &args).await, Real::Error(_)) {
            succeeded.insert(command);
        }
        pair.compare(&word("key", &mut rng)).await;
    }
    assert_eq!(succeeded.len(), COMMANDS.len());
}

#[tokio::test]
async fn a_key_ends_with_its_lifetime() {
    let mut pair = Pair::start().await;
    pair.run("SET", &["short", "a", "PX", "5"].map(Bytes::from)).await;
    pair.run("SET", &["long", "a", "PX", "3600000"].map(Bytes::from)).await;
    pair.clock += Duration::from_millis(20);
    tokio::time::sleep(pair.clock).await;
    assert_eq!(pair.run("GET", &["short".into()]).await, Real::Nil);
    assert_eq!(pair.run("APPEND", &["short", "bc"].map(Bytes::from)).await, Real::Integer(2));
    assert_eq!(pair.run("PTTL", &["short".into()]).await, Real::Integer(-1));
    assert_eq!(pair.run("PTTL", &["long".into()]).await, Real::Integer(1));
}

#[tokio::test]
async fn a_script_must_be_sent_before_its_digest() {
    let mut pair = Pair::start().await;
    let source = "return { 1.9, 'a', true, false, { redis.call('GET', 'none') }, nil, 2 }";
    let by_digest = [sha1_hex(source.as_bytes()), "0".into()];
    assert_eq!(pair.run("EVALSHA", &by_digest).await, Real::Error("NOSCRIPT".into()));
    let reply = pair.run("EVAL", &[source, "0"].map(Bytes::from)).await;
    assert_eq!(pair.run("EVALSHA", &by_digest).await, reply);
}

/// The commands are those that real clients sent in a random run, so they have every script.
#[tokio::test]
async fn the_real_scripts_have_the_same_replies_and_effects() {
    let log = Simulation::run(1, Topology::Single, async |sim| {
        sim.take_log();
        random::run_in(sim, 1, None).await.unwrap();
        sim.take_log()
    });
    let mut pair = Pair::start().await;
    let (mut sources, mut ran) = (BTreeMap::new(), BTreeMap::new());
    for Executed { unix_time, name, mut args } in log {
        let digest = match name {
            "EVAL" => sha1_hex(&args[0]),
            "EVALSHA" => args[0].clone(),
            "DEL" => {
                pair.run(name, &args).await;
                continue;
            }
            _ => continue,
        };
        if name == "EVAL" {
            // A line of flags must stay the first.
            let text = str::from_utf8(&args[0]).unwrap();
            let flags = text.split_inclusive('\n').next().filter(|line| line.starts_with("#!"));
            let (flags, body) = text.split_at(flags.map_or(0, str::len));
            sources.insert(digest.clone(), Bytes::from([flags, PREAMBLE, body].concat()));
        }
        // Without a source, it was answered with NOSCRIPT.
        let Some(source) = sources.get(&digest) else { continue };
        // A few scripts make up most of the log. Both servers miss the same of their runs.
        let runs = ran.entry(digest).and_modify(|runs| *runs += 1).or_insert(1);
        if *runs > 300 && *runs % 20 != 0 {
            continue;
        }
        args[0] = source.clone();
        args.push(unix_time.as_micros().to_string().into());
        let reply = pair.run("EVAL", &args).await;
        assert!(!matches!(reply, Real::Error(_)), "{reply:?}: {args:?}");
        let keys: usize = str::from_utf8(&args[1]).unwrap().parse().unwrap();
        for key in &args[2..][..keys] {
            pair.compare(key).await;
        }
    }
    assert!(ran.len() >= 10, "only {} of the scripts ran", ran.len());
}

fn sha1_hex(bytes: &[u8]) -> Bytes {
    sha1_smol::Sha1::from(bytes).digest().to_string().into()
}
