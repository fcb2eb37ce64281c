//! Servers as managed services run them: restricted, behind a proxy, backed up, or refusing writes.

use futures_util::stream;
use seawall::{Delivery, FilterState};
use seawall_tests::OriginError;

use super::*;

/// Stands in for a failover behind a proxy: some keys go back, and nothing else shows it.
struct Replica(Vec<(Vec<u8>, Vec<u8>)>);

impl Replica {
    async fn of(server: &Server) -> Self {
        let mut keys = Vec::new();
        for key in server.keys("*").await {
            keys.push((key.clone(), server.command([&b"DUMP"[..], &key]).await.bytes()));
        }
        Self(keys)
    }

    async fn takes_over(self, server: &Server, keys: &str) {
        let script =
            "for _, key in ipairs(redis.call('KEYS', ARGV[1])) do redis.call('DEL', key) end
                      for i = 2, #ARGV, 2 do redis.pcall('RESTORE', ARGV[i], 0, ARGV[i + 1]) end";
        let head = ["EVAL", script, "0", keys].map(|word| word.as_bytes().to_vec());
        server.command(head.into_iter().chain(self.0.into_iter().flat_map(<[_; 2]>::from))).await;
    }
}

fn tagged(client: &Client, origin: &Origin) -> Rows {
    rows(client, origin).tags(|id, _| vec![id.to_string()]).l1_capacity(0).build().unwrap()
}

#[tokio::test]
async fn a_delete_that_a_hidden_failover_loses_is_replayed() {
    let (server, origin) = (Server::start().await, Origin::with_rows(0..2));
    let (writer, reader) = (connect(server.url()).await, connect(server.url()).await);
    let read = rows(&reader, &origin).l1_capacity(0).build().unwrap();
    prime(&read, &server, 0..2).await;
    let replica = Replica::of(&server).await;
    origin.bump(0);
    assert_eq!(writer.invalidator("row").invalidate(&0).await.unwrap(), Delivery::Confirmed);
    let has_watermark = async || !server.keys("shop:#watermark:*").await.is_empty();
    eventually("a watermark follows", PATIENCE, has_watermark).await;

    replica.takes_over(&server, "*").await;

    eventually("it is replayed", PATIENCE, async || version(&read, 0).await == 2).await;
    assert_eq!((version(&read, 1).await, origin.loads_of(1)), (1, 1));
}

#[tokio::test]
async fn without_info_a_tag_invalidation_after_a_failover_is_not_lost() {
    let (server, origin) = (Server::start().await, Origin::with_rows(0..2));
    server.command(["ACL", "SETUSER", "default", "-info"]).await;
    let client = connect(server.url()).await;
    let rows = tagged(&client, &origin);
    let invalidate_others = async || {
        for _ in 0..5 {
            client.invalidate_tag("other").await.unwrap();
        }
    };
    prime(&rows, &server, 1..2).await;
    let replica = Replica::of(&server).await;
    invalidate_others().await;
    prime(&rows, &server, 0..1).await;

    // Only the log's shard goes back, so row 0 has a mark that the log has yet to reach.
    replica.takes_over(&server, "shop:#tags").await;
    origin.bump(0);
    client.invalidate_tag("0").await.unwrap();
    invalidate_others().await;

    assert_eq!((version(&rows, 0).await, version(&rows, 1).await, origin.loads_of(1)), (2, 1, 1));
}

#[tokio::test]
async fn a_backup_costs_no_tagged_entry_and_leaves_the_filter_ready() {
    let (server, origin) = (Server::start().await, Origin::with_rows(0..200));
    server.command(["CONFIG", "SET", "repl-diskless-sync-delay", "0"]).await;
    let client = connect(server.url()).await;
    let rows = rows(&client, &origin).tags(|_, _| vec!["all".into()]).bloom(1000, 0.0001);
    let rows = rows.l1_capacity(0).build().unwrap();
    rows.rebuild_bloom(|| stream::iter((0..200).map(Ok::<_, OriginError>))).await.unwrap();
    prime(&rows, &server, 0..200).await;
    let (before, directory) = (server.info("master_replid").await, tempfile::tempdir().unwrap());

    let backup = server.cli().arg("--rdb").arg(directory.path().join("backup.rdb")).output().await;
    assert!(backup.unwrap().status.success() && server.info("master_replid").await != before);
    client.invalidate_tag("other").await.unwrap();

    origin.reset_counts();
    read_all(&rows, 0..200).await;
    assert_eq!(origin.loads(), 0);
    rows.get_many(&Vec::from_iter(1000..1100)).await;
    assert!(origin.loads() <= 2, "the filter rejects all but its audits");
    assert_eq!(client.health().keyspaces[0].filter, Some(FilterState::Ready));
}

async fn a_reader_sees_that_writes_are_refused(server: &Server, reader: &Client, cause: &str) {
    let names_it =
        async || reader.health().nodes[0].problem.as_ref().is_some_and(|it| it.contains(cause));
    eventually("a reader names the cause", PATIENCE, names_it).await;
    let health = reader.health();
    assert!(!health.is_healthy() && health.nodes[0].reachable && !health.nodes[0].writable);
    server.command(["CONFIG", "SET", "min-replicas-to-write", "0", "save", ""]).await;
    healthy(reader).await;
}

#[tokio::test]
async fn every_instance_says_that_redis_lacks_replicas() {
    let server = Server::start().await;
    let reader = connect(server.url()).await;
    let _replica = server.refuse_writes_for_lack_of_replicas().await;
    a_reader_sees_that_writes_are_refused(&server, &reader, "NOREPLICAS").await;
}

#[tokio::test]
async fn every_instance_says_that_redis_cannot_save() {
    let server = Server::start().await;
    let reader = connect(server.url()).await;
    // A directory in the place of the snapshot's file makes every save fail.
    let setting = async |name| server.command(["CONFIG", "GET", name]).await.array()[1].text();
    let file = std::path::Path::new(&setting("dir").await).join(setting("dbfilename").await);
    std::fs::create_dir(file).unwrap();
    server.command(["CONFIG", "SET", "save", "3600 1", "stop-writes-on-bgsave-error", "yes"]).await;
    server.command(["BGSAVE"]).await;
    a_reader_sees_that_writes_are_refused(&server, &reader, "MISCONF").await;
}
