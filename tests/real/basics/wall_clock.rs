//! An instance whose wall clock is an hour off. It is a child process with `shifted_clock.c`
//! preloaded, which is built by the `cc` that Rust links with.

use std::time::{Duration, UNIX_EPOCH};

use seawall::Source;
use seawall_tests::{Origin, Server, eventually};
use tempfile::TempDir;
use tokio::process::Command;
use tokio::time::sleep;

use crate::basics::child::{self, Child, Parent};
use crate::instance::{Instance, PATIENCE, Settings, entry, stored};

/// Well under the shift, so that a deadline by the wrong clock has passed or is far too late.
const TTL: Duration = Duration::from_secs(600);
const BRIEF: Duration = Duration::from_millis(500);

/// Rows from 10 up are brief.
fn settings(rows: Settings) -> Settings {
    rows.ttl_for(|id, _| if *id < 10 { TTL } else { BRIEF }).jitter(0.0).refresh_ahead(0.0)
}

fn wall_clock() -> i64 {
    UNIX_EPOCH.elapsed().unwrap().as_secs() as i64
}

async fn play_the_shifted_instance(url: &str) {
    let (mut parent, origin) = (Parent::new(), Origin::with_rows(0..20));
    let shifted = Instance::with(url, &origin, settings).await;
    parent.tell(wall_clock()).await;

    parent.tell(format!("{:?}", [shifted.source(1).await, shifted.source(1).await])).await;

    let hold = origin.hold_next_load();
    let read = shifted.begin(2);
    hold.held().await;
    parent.tell("loading").await;
    hold.release();
    parent.tell(format!("{:?}", read.await.unwrap())).await;

    let read = shifted.begin(3);
    eventually("it waits for the lease", PATIENCE, async || shifted.stats().lease_waits == 1).await;
    parent.tell("waiting").await;
    parent.tell(format!("{:?}", read.await.unwrap())).await;

    parent.tell(format!("{:?}", shifted.peek(&10).await.unwrap())).await;

    eventually("the notice arrives", PATIENCE, async || shifted.client.health().notices > 0).await;
    parent.tell(format!("{:?}", shifted.peek(&1).await.unwrap())).await;
}

async fn behaves_like_the_others(test: &str, shift: i64) {
    if let Some(url) = child::url() {
        return play_the_shifted_instance(&url).await;
    }
    let directory = TempDir::new().unwrap();
    let (source, library) = (directory.path().join("clock.c"), directory.path().join("clock.so"));
    std::fs::write(&source, include_str!("shifted_clock.c")).unwrap();
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", &format!("-DSHIFT={shift}"), "-o"]).arg(&library).arg(source);
    assert!(cc.status().await.expect("`cc` runs").success());

    // This origin's rows are at version 7, and those of the child's at version 1.
    let (server, origin) = (Server::start().await, Origin::new());
    [1, 2, 3, 10].into_iter().for_each(|id| _ = origin.put(id, 7));
    let a = Instance::with(&server.url(), &origin, settings).await;
    let mut shifted =
        Child::start(test, &server.url(), &[("LD_PRELOAD", library.to_str().unwrap())]);
    let off_by = shifted.news().await.parse::<i64>().unwrap() - wall_clock();
    assert!((off_by - shift).abs() < 60, "the child's clock is off by {off_by} s");

    // It takes our entry for fresh.
    assert_eq!(a.version(1).await, Some(7));
    stored(&server, 1).await;
    assert_eq!(shifted.next().await, "[L2, L1]");

    // We honour its lease, and its entry has the right lifetime.
    assert_eq!(shifted.next().await, "loading");
    let read = a.begin(2);
    eventually("A waits for the lease", PATIENCE, async || a.stats().lease_waits == 1).await;
    assert_eq!(shifted.next().await, "Some(1)");
    assert_eq!((read.await.unwrap(), a.source(2).await), (Some(1), Source::L1));
    let left = server.command(["PTTL", &entry(2)]).await.integer();
    assert!((TTL / 2..=TTL).contains(&Duration::from_millis(left as u64)), "{left} ms");

    // It honours our lease.
    let hold = origin.hold_next_load();
    let _read = a.begin(3);
    hold.held().await;
    assert_eq!(shifted.next().await, "waiting");
    hold.release();
    assert_eq!(shifted.next().await, "Some(7)");

    // It takes our expired entry for expired, although Redis still has it.
    let keeper =
        Instance::with(&server.url(), &origin, |it| settings(it).stale_if_error(TTL)).await;
    assert_eq!(keeper.version(10).await, Some(7));
    sleep(BRIEF * 2).await;
    stored(&server, 10).await;
    assert_eq!(shifted.next().await, "None");

    a.invalidate(&1).await.unwrap();
    assert_eq!(shifted.next().await, "None");
}

#[tokio::test]
async fn an_instance_an_hour_ahead_behaves_like_the_others() {
    let name = "basics::wall_clock::an_instance_an_hour_ahead_behaves_like_the_others";
    behaves_like_the_others(name, 3600).await;
}

#[tokio::test]
async fn an_instance_an_hour_behind_behaves_like_the_others() {
    let name = "basics::wall_clock::an_instance_an_hour_behind_behaves_like_the_others";
    behaves_like_the_others(name, -3600).await;
}
