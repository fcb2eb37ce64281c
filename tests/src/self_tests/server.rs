use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::{Certificates, ReservedAddress, Server, words};

#[tokio::test]
async fn binary_values_come_back_whole_and_commands_are_counted() {
    let server = Server::start().await;
    server.reset_command_counts().await;
    server.command(words!["SET", b"\xff\r\n", b"\x00\xfe"]).await;
    assert_eq!(server.command(words!["GET", b"\xff\r\n"]).await.bytes(), b"\x00\xfe");
    assert_eq!(server.command_counts().await, [("get".into(), 1), ("set".into(), 1)].into());
}

#[tokio::test]
async fn a_restart_keeps_the_address_and_loses_the_data() {
    let reserved = ReservedAddress::new();
    let address = reserved.address();
    assert!(TcpStream::connect(address).await.is_err());
    let server = Server::builder().at(reserved).start().await;
    server.command(["SET", "key", "value"]).await;
    server.snapshot().await;
    server.restart().await;
    assert!(TcpStream::connect(address).await.is_ok());
    assert!(server.keys("*").await.is_empty());
}

#[tokio::test]
async fn a_frozen_server_answers_only_after_the_thaw() {
    let server = Server::start().await;
    let mut admin = server.connect().await;
    server.freeze();
    assert!(timeout(Duration::from_millis(100), admin.command(["PING"])).await.is_err());
    server.thaw();
    assert_eq!(admin.receive().await.text(), "PONG");
}

#[tokio::test]
async fn a_frozen_server_ends_when_its_test_panics() {
    let server = Server::start().await;
    let pid = rustix::process::Pid::from_raw(server.pid().unwrap() as i32).unwrap();
    let test = tokio::spawn(async move {
        server.freeze();
        panic!("the test fails");
    });
    assert!(test.await.is_err());
    assert!(rustix::process::test_kill_process(pid).is_err());
}

#[tokio::test]
async fn passwords_users_and_ipv6_apply() {
    let builder = Server::builder().ipv6().password("p@ss word").user("app", "secret", "~a:* +get");
    let server = builder.start().await;
    assert_eq!(server.url(), format!("redis://:p%40ss%20word@[::1]:{}", server.port()));
    assert_eq!(server.cli().arg("PING").output().await.unwrap().stdout, b"PONG\n");
    assert!(server.try_command(["AUTH", "wrong"]).await.is_err());
    server.command(["AUTH", "p@ss word"]).await;
    server.command(["AUTH", "app", "secret"]).await;
}

#[tokio::test]
async fn mutual_tls_admits_only_its_own_authority() {
    let server = Server::builder().mutual_tls(&Certificates::generate()).start().await;
    assert!(server.url().starts_with("rediss://"));
    assert_eq!(server.cli().arg("PING").output().await.unwrap().stdout, b"PONG\n");

    let stranger = Certificates::generate();
    let mut cli = server.cli();
    cli.arg("--cert").arg(stranger.client_certificate()).arg("--key").arg(stranger.client_key());
    assert_ne!(cli.arg("PING").output().await.unwrap().stdout, b"PONG\n");
}
