//! The table of a client's own settings.

use std::path::PathBuf;
use std::time::Duration;

use super::Consistency;
use super::table::fields;
use crate::Error;
use crate::backend::ConnectSettings;
use crate::error::require;

const MAX_TIMEOUT: Duration = Duration::from_secs(3600);

/// Passes the table to another macro, after any other tokens that are given.
macro_rules! with_client_settings {
    ($consumer:ident $($before:tt)*) => {
        $consumer! { $($before)* { ClientSettings
            /// Instances with the same one share their entries.
            Fixed namespace: String = String::new(), from String;
            /// Where Redis is: `redis://host:6379`, `redis-sentinel://a:26379,b:26379/mymaster`,
            /// `redis-cluster://a:6379,b:6379`, any of them with `rediss` for TLS, or
            /// `unix:///path`.
            ///
            /// Without it the client runs on L1 alone, and unless it has a bus it assumes that it is the only process. A
            /// configuration says so with `off`, or by leaving the key out. An empty value there is an error.
            ///
            /// The user, password, port and database are optional, and an IPv6 address goes in
            /// brackets. Percent-encode `/`, `?`, `#`, `@`, `&`, `+` and `%` in a password, or give
            /// `username` and `password` as settings. In `redis://word@host` the word is the
            /// password, unless another is given, which makes it the user. A server that needs no
            /// password accepts a client that has one.
            ///
            /// A password is sent exactly as it is given. If Redis refuses it, the error points at
            /// what looks like an accident, such as a line break, a space or quotes. Quotes and
            /// spaces around a whole URL are dropped.
            ///
            /// The spellings of other clients work too:
            ///
            /// | For | Also accepted |
            /// |---|---|
            /// | The scheme | `valkey` for `redis`, `+` for `-`, `redis+ssl`, `redis+tls`, `redis+unix`, `redis-socket` |
            /// | More hosts | `?node=b:6379&node=c:6379` |
            /// | The database | `?db=`, `?database=` |
            /// | Credentials | `?user=`, `?username=`, `?pass=`, `?password=` |
            /// | The Sentinel service | `#mymaster`, `?sentinelServiceName=`, `?sentinelMasterId=` |
            /// | The sentinels' credentials | `?sentinelUsername=`, `?sentinelPassword=` |
            /// | The protocol | `?protocol=resp2` |
            ///
            /// Any other scheme or parameter fails `build`, by name. So does a value given twice
            /// and differently.
            ///
            /// # One server
            ///
            /// An address must lead to one server: the client does not use two connections that
            /// report different `run_id`s.
            ///
            /// A managed service fails over by moving its name to another server, and may leave the
            /// old sockets open to what is now a replica. The client asks for the server's role
            /// once or twice a second, and reconnects when that or a `READONLY` reply shows a replica. A
            /// write that meets the replica is `Queued`.
            ///
            /// No command is `CONFIG`, `KEYS`, `SCAN` or `PSUBSCRIBE`, and only one has keys in
            /// more than one slot: concurrent reads of small values share an `MGET`. If a sharding
            /// proxy or a managed service answers it with an error, that connection sends `GET`s
            /// from then on.
            ///
            /// # Sentinel
            ///
            /// List every sentinel, because the client does not discover others. It asks each for
            /// the primary four times a second and follows the newest answer, so a dead, frozen or
            /// lagging sentinel delays nothing. Commands and the subscription are on the new
            /// primary within 2 s of its promotion, also when the old one is frozen or still takes
            /// writes. The instances put back the writes that only the old primary saw.
            ///
            /// # Cluster
            ///
            /// One reachable node in the URL is enough. The slot map is read again every 5 s, and
            /// after a redirect or a fault. Nodes are reached by the addresses or host names that
            /// they announce. Replicas are not read.
            ///
            /// Resharding keeps hits and invalidations, also to a node that has just joined. While
            /// the slot of a keyspace's record is in migration, its Bloom filter can neither check
            /// nor add keys. Reads then treat it as when Redis is away, and writes are `Queued`
            /// until the slot has moved.
            ///
            /// A cluster does not guarantee to pass a message between its nodes. Every instance
            /// therefore subscribes on the node that has the change log.
            Fixed redis: Option<String> = None, from OrOff<Secret>,
                set by url: impl Into<String> => Some(url.into());
            /// The Redis user, if it is not in the URL.
            Fixed username: Option<String> = None, from String,
                set by username: impl Into<String> => Some(username.into());
            /// The Redis password, if it is not in the URL.
            Fixed password: Option<String> = None, from Secret,
                set by password: impl Into<String> => Some(password.into());
            /// The sentinels' own user, if it is not in the URL.
            Fixed sentinel_username: Option<String> = None, from String,
                set by username: impl Into<String> => Some(username.into());
            /// The sentinels' own password, if it is not in the URL.
            Fixed sentinel_password: Option<String> = None, from Secret,
                set by password: impl Into<String> => Some(password.into());
            /// A PEM file of the authorities to trust, in place of the system's, or of the server's
            /// own self-signed certificate. This file and the next two are read again for each
            /// connection.
            ///
            /// The same settings serve for the sentinels. seawall uses rustls's ring provider for
            /// its own connections and installs no default, so a program may link aws-lc-rs as
            /// well.
            ///
            /// | Case | What happens |
            /// |---|---|
            /// | A file is renewed | The next connection uses it. A file that is missing or cut short, or a certificate beside another's key, leaves the last good one in use, with a warning. The system's roots are read once. |
            /// | The server's certificate is self-signed | Give it as `tls_ca_file`. It must be X.509 version 3 and in date, and if it has alternative names, one must match. |
            /// | A cluster or a sentinel announces addresses that the certificate lacks | `tls_server_name` is the name to verify, and to send, on every connection. |
            /// | The URL and the port disagree about TLS | `build` fails, and it or `health()` says which scheme to use. To find that out, a failed handshake is followed by one greeting of the other kind, with no password. |
            Fixed tls_ca_file: Option<PathBuf> = None, from PathBuf,
                set by path: impl Into<PathBuf> => Some(path.into());
            /// A PEM file with the client's certificate chain.
            Fixed tls_cert_file: Option<PathBuf> = None, from PathBuf,
                set by path: impl Into<PathBuf> => Some(path.into());
            /// A PEM file with that certificate's private key.
            Fixed tls_key_file: Option<PathBuf> = None, from PathBuf,
                set by path: impl Into<PathBuf> => Some(path.into());
            /// The name that every server's certificate must have, in place of the host that it is
            /// reached at. It is for a cluster that announces addresses which its certificate does
            /// not cover.
            Fixed tls_server_name: Option<String> = None, from String,
                set by name: impl Into<String> => Some(name.into());
            /// How long a connection may take to open, TLS included. Logging in may then take as
            /// long again, or one `command_timeout`. 1 s by default.
            Fixed connect_timeout: Duration = Duration::from_secs(1), from Time,
                set by timeout: Duration;
            /// How long a command may take, and so the most that trouble in Redis adds to a read. A
            /// command is tried once. 500 ms by default.
            ///
            /// A command times out when its connection has owed a reply and given none for
            /// `command_timeout`, or when heartbeats show that every round trip takes longer than
            /// that. Time in which the process is too busy to read its sockets counts for a tenth.
            ///
            /// The client's own queue is not an outage. In a burst, or behind large values, a read
            /// waits for its turn until `max_wait` (for one `command_timeout` at least), and only
            /// then goes on without Redis. A write waits for as long as Redis answers.
            ///
            /// Only whole replies count, so one value must cross the network within
            /// `command_timeout`. Concurrent reads share a reply while their keyspace's values have
            /// been at most 32 KiB for a minute. If many values of megabytes are then read at once,
            /// by single reads, that one burst can time out.
            Fixed command_timeout: Duration = Duration::from_millis(500), from Time,
                set by timeout: Duration;
            /// Makes `build` fail if Redis cannot be reached. By default the client starts without
            /// it, and attaches when it appears. Refused credentials fail `build` either way.
            Fixed require_redis: bool = false, from bool,
                set by required: bool;
            /// Whether this client's writes wait until every instance has applied them. They do by
            /// default, which takes about two round trips of the slowest instance that is serving
            /// reads. One that is killed, frozen or cut off holds writes up once, for at most 550 ms. A client
            /// with a bus is always `Eventual`.
            Fixed consistency: Option<Consistency> = None, from Consistency,
                set by level: Consistency;
            /// How many loaders may run at once in all of the client's keyspaces together, above the limit
            /// of each one's guard. By default 512, or twice the highest of those limits if that is more.
            Live max_total_loads: Option<usize> = None, from usize,
                set by loads: usize;
            /// How long [`Client::shutdown`] waits for writes. 2 s by default.
            Live shutdown_timeout: Duration = Duration::from_secs(2), from Time,
                set by timeout: Duration;
            /// Puts keys and tags in spans. Off by default, because they may be personal data.
            ///
            /// The spans `read`, `wait`, `write` and `refresh` then have a field `key` with up to
            /// 16 keys or tags.
            Live trace_keys: bool = false, from bool,
                set by on: bool;
            /// The most memory for writes that may have to be replayed. Past it, the keyspace with
            /// the most of them is cleared in place of its replay. 256 MiB by default, which
            /// carries a minute's outage at 10,000 distinct keys a second, and at least 1 KiB.
            ///
            /// It holds the writes that Redis has not confirmed, and the repeats for `replica_lag`. A key
            /// is held once however often it is written, and its repeats once for each 50 ms. It
            /// counts as its length and 128 bytes more, so the default holds 1.6 million keys of 36
            /// bytes.
            ///
            /// While Redis answers, a write waits up to 5 s for its keyspace's repeats to make
            /// room. Past the bound no invalidation is lost: the keyspace that takes the most room
            /// gives up its keys, and is cleared when they would have been replayed. Tags count as
            /// one keyspace. A warning, the counter `journal_overflows`, the finding `overflow` and
            /// an alert say so.
            Fixed journal_max_bytes: usize = 256 << 20, from Size,
                set by bytes: usize;
        } }
    };
}

pub(crate) use with_client_settings;

// It holds passwords, so it is not `Debug`.
with_client_settings!(fields #[derive(Clone)]);

impl ClientSettings {
    /// The two arguments say whether the code has given a function for the credentials, and a bus.
    pub(crate) fn check(&self, has_credentials: bool, has_bus: bool) -> Result<(), Error> {
        require(
            !has_bus || self.redis.is_none(),
            "bus",
            "cannot be used with `redis`, which does its work",
        )?;
        let is_possible = !has_bus || self.consistency.is_none_or(|it| it == Consistency::Eventual);
        require(is_possible, "consistency", "needs Redis: a client with a bus is `Eventual`")?;
        require(!self.namespace.is_empty(), "namespace", "must not be empty")?;
        require(self.journal_max_bytes >= 1 << 10, "journal_max_bytes", "must be at least 1 KiB")?;
        require(self.max_total_loads != Some(0), "max_total_loads", "must be at least 1")?;
        for (setting, timeout) in
            [("connect_timeout", self.connect_timeout), ("command_timeout", self.command_timeout)]
        {
            let usable = (Duration::from_millis(1)..=MAX_TIMEOUT).contains(&timeout);
            require(usable, setting, "must be between 1 ms and an hour")?;
        }
        if self.redis.is_some() {
            return Ok(());
        }
        [
            ("require_redis", self.require_redis),
            ("username", self.username.is_some()),
            ("password", self.password.is_some()),
            ("credentials", has_credentials),
            ("sentinel_username", self.sentinel_username.is_some()),
            ("sentinel_password", self.sentinel_password.is_some()),
            ("tls_ca_file", self.tls_ca_file.is_some()),
            ("tls_cert_file", self.tls_cert_file.is_some()),
            ("tls_key_file", self.tls_key_file.is_some()),
            ("tls_server_name", self.tls_server_name.is_some()),
        ]
        .into_iter()
        .try_for_each(|(setting, set)| require(!set, setting, "is set, but `redis` is not"))
    }

    /// How to reach Redis, if there is one.
    pub(crate) fn connection(&self) -> Option<ConnectSettings> {
        let own = self.clone();
        Some(ConnectSettings {
            username: own.username,
            password: own.password,
            sentinel_username: own.sentinel_username,
            sentinel_password: own.sentinel_password,
            tls_ca_file: own.tls_ca_file,
            tls_cert_file: own.tls_cert_file,
            tls_key_file: own.tls_key_file,
            tls_server_name: own.tls_server_name,
            connect_timeout: own.connect_timeout,
            command_timeout: own.command_timeout,
            require_redis: own.require_redis,
            ..ConnectSettings::new(own.redis?)
        })
    }
}
