//! A filter that two processes share. The test starts its own executable as the second.

use std::env;
use std::process::Stdio;

use seawall_tests::{Origin, Server};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader, stdin};
use tokio::process::Command;

use crate::instance::Instance;
use crate::penetration::filtered::{FilterChecks, a_newcomer_finds, filtered};

const URL: &str = "SEAWALL_TEST_SECOND_PROCESS";
const HALFWAY: &str = "the second process is halfway";

/// Reads the first process's filter, builds one, adds to it, and stops in the middle of a rebuild.
async fn second_process(url: &str) {
    let origin = Origin::with_rows(0..100);
    let instance = a_newcomer_finds(url, &origin, 0..50).await;
    instance.rejects_unknown_ids().await;
    instance.rebuild().await;
    instance.create(100..120).await;
    let _rebuild = instance.rebuild_halfway().await;
    println!("{HALFWAY}");
    // It ends with the first process, should that fail to kill it.
    stdin().read_to_end(&mut Vec::new()).await.unwrap();
}

#[tokio::test]
async fn another_process_refuses_no_key_and_neither_does_its_death_in_a_rebuild() {
    if let Ok(url) = env::var(URL) {
        return second_process(&url).await;
    }
    let (server, origin) = (Server::start().await, Origin::with_rows(0..100));
    let url = server.url();
    let first = Instance::with(&url, &origin, filtered).await;
    first.rebuild().await;

    let mut second = Command::new(env::current_exe().unwrap());
    second.args(["--nocapture", "penetration::processes::"]).env(URL, &url);
    second.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
    let mut second = second.spawn().unwrap();
    let mut lines = BufReader::new(second.stdout.take().unwrap()).lines();
    while !lines.next_line().await.unwrap().expect("the second process fails").contains(HALFWAY) {}
    second.kill().await.unwrap();

    (100..120).for_each(|id| _ = origin.bump(id));
    first.create(120..140).await;
    a_newcomer_finds(&url, &origin, 50..140).await.rejects_unknown_ids().await;

    first.create(140..160).await;
    first.rebuild().await;
    a_newcomer_finds(&url, &origin, 140..160).await.rejects_unknown_ids().await;
}
