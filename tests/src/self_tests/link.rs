use std::time::{Duration, Instant};

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::SOON;
use crate::admin::encode;
use crate::{Link, Server};

struct Client(BufReader<TcpStream>);

impl Client {
    async fn sending(link: &Link, commands: &[&str]) -> Self {
        let mut client = Self(BufReader::new(TcpStream::connect(link.address()).await.unwrap()));
        client.send(commands).await;
        client
    }

    async fn send(&mut self, commands: &[&str]) {
        let bytes: Vec<_> = commands.iter().flat_map(|words| encode(words.split(' '))).collect();
        // A connection that the link has closed shows as an empty line.
        let _ = self.0.write_all(&bytes).await;
    }

    async fn line(&mut self) -> String {
        let mut line = String::new();
        let _ = timeout(SOON, self.0.read_line(&mut line)).await.expect("a reply or a close");
        line.trim_end().to_owned()
    }

    async fn hears_nothing(&mut self) -> bool {
        timeout(Duration::from_millis(100), self.line()).await.is_err()
    }
}

async fn linked() -> (Server, Link) {
    let server = Server::start().await;
    let link = Link::start(&server).await;
    (server, link)
}

#[tokio::test]
async fn a_pipeline_is_one_delayed_round_trip() {
    let (_server, link) = linked().await;
    link.set_latency(Duration::from_millis(50));
    let start = Instant::now();
    let mut client = Client::sending(&link, &["INCR n", "INCR n"]).await;
    assert_eq!([client.line().await, client.line().await], [":1", ":2"]);
    assert!(start.elapsed() >= Duration::from_millis(50));
    client.send(&["INCR n"]).await;
    assert_eq!(client.line().await, ":3");
    let traffic = link.traffic();
    assert_eq!((traffic.requests, traffic.round_trips, traffic.reply_bytes), (3, 2, 12));
}

#[tokio::test]
async fn a_held_reply_is_the_one_to_the_matching_request() {
    let (server, link) = linked().await;
    let hold = link.hold_reply("second");
    let mut client = Client::sending(&link, &["INCR first", "INCRBY second 5"]).await;
    hold.held().await;
    assert_eq!(server.command(["GET", "second"]).await.text(), "5");
    assert_eq!(client.line().await, ":1");
    assert!(client.hears_nothing().await);
    hold.release();
    assert_eq!(client.line().await, ":5");
}

#[tokio::test]
async fn a_cut_closes_connections_and_a_held_request_still_runs_late() {
    let (server, link) = linked().await;
    let hold = link.hold_request("late");
    let mut client = Client::sending(&link, &["INCR late"]).await;
    hold.held().await;
    link.cut();
    assert_eq!(client.line().await, "");
    assert_eq!(Client::sending(&link, &["PING"]).await.line().await, "");
    assert!(server.command(["GET", "late"]).await.is_nil());
    hold.finish().await;
    link.restore();
    assert_eq!(Client::sending(&link, &["INCR late"]).await.line().await, ":2");
}

#[tokio::test]
async fn a_value_takes_its_size_over_the_bandwidth_in_each_direction() {
    let (_server, link) = linked().await;
    link.set_bandwidth(1_000_000);
    let (value, began) = ("x".repeat(100_000), Instant::now());
    let mut client = Client::sending(&link, &[&format!("ECHO {value}")]).await;
    assert!(client.line().await == "$100000" && client.line().await == value);
    assert!(began.elapsed() >= Duration::from_millis(180));
}

#[tokio::test]
async fn a_black_hole_swallows_requests() {
    let (_server, link) = linked().await;
    link.black_hole();
    let mut client = Client::sending(&link, &["INCR n"]).await;
    crate::eventually("the request arrives", SOON, async || link.traffic().requests == 1).await;
    link.restore();
    client.send(&["INCR n"]).await;
    assert!(client.hears_nothing().await);
    assert_eq!(Client::sending(&link, &["INCR n"]).await.line().await, ":1");
}

#[tokio::test]
async fn only_subscribers_are_silenced() {
    for silence in [Link::silence_subscribers, Link::silence_current_subscribers] {
        let (_server, link) = linked().await;
        let mut subscriber = Client::sending(&link, &["SUBSCRIBE news"]).await;
        while subscriber.line().await != ":1" {}
        silence(&link);
        assert_eq!(Client::sending(&link, &["PUBLISH news hello"]).await.line().await, ":1");
        assert!(subscriber.hears_nothing().await);
    }
}
