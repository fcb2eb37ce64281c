//! One run through every feature that uses Redis, and the commands that it may send.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::stream;
use parking_lot::Mutex;
use redis_protocol::resp2::decode::decode;
use redis_protocol::resp2::types::OwnedFrame;
use seawall::{Client, ClientBuilder, Delivery, Keyspace, Source};
use seawall_tests::{
    Deployment, Link, Origin, OriginError, Reply, Row, Server, Topology, eventually,
    on_every_topology, slot_of,
};

use crate::deployments::clients::patient;
use crate::deployments::{PATIENCE, TAG_LOG, entry};

const PAGE: &str = include_str!("../../../docs/deployment.md");

/// The words of the page's `ACL SETUSER` command for this user.
pub(crate) fn documented_acl(user: &str) -> Vec<&'static str> {
    let start = PAGE.find(&format!("ACL SETUSER {user} ")).unwrap();
    PAGE[start..].split("```").next().unwrap().split_whitespace().collect()
}

async fn start(client: ClientBuilder, origin: &Origin, l1: u64) -> (Client, Keyspace<u64, Row>) {
    let client = client.build().await.unwrap();
    let rows = (client.keyspace("row").l1_capacity(l1))
        .batch_loader(origin.batch_loader())
        .tags(|id, _| vec![format!("parity:{}", id % 2)])
        .bloom(1000, 1e-6)
        .hot_copies(3)
        .hot_threshold(1);
    (client.clone(), rows.build().unwrap())
}

#[track_caller]
fn confirmed(delivery: Result<Delivery, seawall::Error>) {
    assert_eq!(delivery.map_err(|error| error.kind()), Ok(Delivery::Confirmed));
}

/// Each step checks its effect, because a read hides what Redis refuses.
async fn use_every_feature(client: impl Fn() -> ClientBuilder, deployment: &Deployment) {
    let origin = Origin::with_rows(1..=20);
    let (writer, rows) = start(client(), &origin, 0).await;
    let (other, others_rows) = start(client(), &origin, 1000).await;
    let hits = async |rows: &Keyspace<u64, Row>, id: u64, level| {
        eventually(&format!("row {id} is current in {level:?}"), PATIENCE, async || {
            let found = rows.lookup(&id).await.unwrap();
            found.source() == level && found.into_value().as_deref().copied() == origin.row(id)
        })
        .await;
    };

    let ids = origin.ids();
    assert!(rows.get_many(&ids).await.iter().all(|row| matches!(row, Ok(Some(_)))));
    for &id in &ids {
        hits(&rows, id, Source::L2).await;
    }

    let keys = || stream::iter(origin.ids().into_iter().map(Ok::<_, OriginError>));
    assert_eq!(rows.rebuild_bloom(keys).await.unwrap(), 20);
    hits(&others_rows, 404, Source::Filter).await;
    origin.bump(404);
    confirmed(rows.invalidate(&404).await);
    hits(&others_rows, 404, Source::L1).await;

    eventually("a hot row has copies", PATIENCE, async || {
        // Reads are sampled, so a trickle would never count.
        try_join_all((0..256).map(|_| rows.get(&1))).await.unwrap();
        deployment.keys("shop:row:1#*").await.len() > 1
    })
    .await;
    hits(&others_rows, 1, Source::L1).await;
    origin.bump(1);
    origin.bump(2);
    confirmed(rows.invalidate_many(&[1, 2]).await);
    hits(&others_rows, 1, Source::L1).await;
    confirmed(rows.set(&3, origin.bump(3)).await);
    hits(&rows, 3, Source::L2).await;

    // A tag log that is full is trimmed.
    let fill = "for n = 1, 65536 do redis.call('ZADD', KEYS[1], 0, n) end";
    deployment.command_for(TAG_LOG, ["EVAL", fill, "1", TAG_LOG]).await;
    hits(&others_rows, 5, Source::L1).await;
    origin.bump(5);
    confirmed(writer.invalidate_tag("parity:1").await);
    hits(&others_rows, 5, Source::L1).await;

    hits(&others_rows, 6, Source::L1).await;
    origin.bump(6);
    confirmed(rows.clear().await);
    hits(&others_rows, 6, Source::L1).await;
    hits(&rows, 6, Source::L2).await;

    // A keyspace without copies has a shorter write, and a slow load renews its lease.
    let plain = writer.keyspace("plain").l1_capacity(0).loader(origin.loader()).build().unwrap();
    origin.set_latency(Duration::from_millis(1100));
    hits(&plain, 7, Source::L2).await;
    origin.set_latency(Duration::ZERO);
    origin.bump(7);
    confirmed(plain.invalidate(&7).await);
    hits(&plain, 7, Source::L2).await;

    if deployment.topology() == Topology::Cluster {
        let (owner, key) = (deployment.owner_of(entry(8)).await, entry(8));
        let to = deployment.primaries().await.into_iter().find(|node| *node != owner).unwrap();
        deployment.begin_migration(slot_of(&key), &to).await.move_keys().await;
        hits(&rows, 8, Source::L2).await;
    }
    assert_eq!(others_rows.stats().filter_misses, 0);
    for client in [writer, other] {
        assert!(client.health().is_healthy(), "{:?}", client.health());
        assert_eq!(client.shutdown().await.unconfirmed_writes, 0);
    }
}

/// Gives the servers a documented user, and returns the commands that it allows.
async fn admit(user: &str, servers: &[Server]) -> BTreeSet<String> {
    let acl = documented_acl(user);
    for server in servers {
        server.command(&acl).await;
    }
    acl.iter().filter_map(|rule| rule.strip_prefix('+')).map(String::from).collect()
}

/// What the servers have refused to their users.
async fn refusals(servers: impl IntoIterator<Item = &Server>) -> BTreeSet<String> {
    let mut refused = BTreeSet::new();
    for server in servers {
        for event in server.command(["ACL", "LOG"]).await.array() {
            let fields = event.array();
            let object = fields.chunks(2).find(|field| field[0].text() == "object");
            refused.insert(object.unwrap()[1].text());
        }
    }
    refused
}

async fn the_documented_acl_runs_every_feature_and_has_nothing_to_spare(deployment: Deployment) {
    let servers = deployment.servers();
    let mut unused = admit("seawall", &servers).await;
    admit("seawall-sentinel", deployment.sentinels()).await;
    let client = || {
        let client = patient(deployment.url()).username("seawall").password("secret");
        match deployment.topology() {
            Topology::Sentinel => {
                client.sentinel_username("seawall-sentinel").sentinel_password("secret")
            }
            Topology::Single | Topology::Cluster => client,
        }
    };
    use_every_feature(client, &deployment).await;

    // fred sends these two on connecting, and does without an answer.
    let mut refused = refusals(deployment.sentinels()).await;
    refused.remove("info");
    refused.append(&mut refusals(&servers).await);
    assert_eq!(Vec::from_iter(refused), ["client|id"]);

    if deployment.topology() == Topology::Cluster {
        for server in &servers {
            let counts = server.command_counts().await;
            unused.retain(|command| !counts.contains_key(command));
        }
        // The harness does not count INFO, and a cluster has only one database.
        unused.retain(|command| command != "info" && command != "select");
        assert!(unused.is_empty(), "{unused:?}");
    }
}
on_every_topology!(the_documented_acl_runs_every_feature_and_has_nothing_to_spare);

async fn every_feature_works_without_time_or_without_info(deployment: Deployment) {
    for lack in ["-time", "-info"] {
        for server in deployment.servers() {
            server.command(documented_acl("seawall").into_iter().chain([lack])).await;
        }
        deployment.flush_all().await;
        let client = || patient(deployment.url()).username("seawall").password("secret");
        use_every_feature(client, &deployment).await;
    }
}
on_every_topology!(every_feature_works_without_time_or_without_info);

/// A proxy that shards can look like one server. The `MGET` that concurrent reads share may be
/// refused, and is tested in `transport/shared_reads.rs`.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn one_server_gets_no_forbidden_command_and_none_across_slots() {
    let deployment = Deployment::start(Topology::Single).await;
    let server = deployment.owner_of("").await;
    let link = Link::start(&server).await;
    let requests = Arc::new(Mutex::new(BTreeSet::new()));
    let recorded = requests.clone();
    let _recording = link.hold_request_if(move |request| {
        recorded.lock().insert(request.to_vec());
        false
    });
    use_every_feature(|| patient(link.url()), &deployment).await;

    let (mut names, mut most_keys) = (BTreeSet::new(), 0);
    let mut admin = server.connect().await;
    let requests = requests.lock().clone();
    for request in requests {
        let Some((OwnedFrame::Array(frames), _)) = decode(&request).unwrap() else { panic!() };
        let words = frames.into_iter().map(|frame| match frame {
            OwnedFrame::BulkString(word) => word,
            other => panic!("{other:?}"),
        });
        let words: Vec<_> = words.collect();
        names.insert(String::from_utf8(words[0].clone()).unwrap());
        assert!(!words[0].starts_with(b"EVAL") || words[2] != b"0", "a script has no key");
        let question = [b"COMMAND".to_vec(), b"GETKEYS".to_vec()].into_iter().chain(words);
        if let Reply::Array(keys) = admin.command(question).await
            && !keys.is_empty()
        {
            let slots: BTreeSet<_> = keys.iter().map(|key| slot_of(key.bytes())).collect();
            assert_eq!(slots.len(), 1, "{keys:?}");
            most_keys = keys.len().max(most_keys);
        }
    }
    assert_eq!(most_keys, 6, "the change log's scripts name the most keys");
    let sent = "CLIENT DEL EVAL EVALSHA GET GETRANGE HELLO HGETALL INFO PING SET SUBSCRIBE TIME";
    assert_eq!(Vec::from_iter(names).join(" "), sent);
}
