//! Whatever psql accepts works, or is refused for its true cause.

use seawall_tests::{Certificates, Database, Postgres, ReservedAddress};

use crate::stage::{PostgresStage as Stage, USER_RULE, USERS};

const WORKS: &str = "every rule can be followed";

async fn check(stage: &Stage, url: &str, expected: &str) {
    let said = stage.ask("doctor", url).await;
    assert!(said.contains(expected) && !said.contains("hunter"), "{url}: {said}");
}

#[tokio::test]
async fn each_sslmode_verifies_what_it_does_in_psql() {
    let stage = Stage::prepared(USERS, USER_RULE).await;
    let postgres = &stage.database;
    postgres.sql("CREATE ROLE follower LOGIN REPLICATION PASSWORD 'hunter'").await;
    let url = |query: &str, root: &Certificates| {
        let query = query.replace("ROOT", &format!("sslrootcert={}", root.ca().display()));
        format!("{}?{query}", postgres.url_for("follower:hunter"))
    };
    let (elsewhere, stranger) =
        (Certificates::for_names(&["db.invalid"]), Certificates::generate());
    check(&stage, &url("channel_binding=require", &stranger), "needs TLS").await;
    postgres.enable_tls(&elsewhere).await;
    for (query, root, expected) in [
        ("sslmode=require", &stranger, WORKS),
        ("sslmode=require&channel_binding=require", &stranger, WORKS),
        ("sslmode=require&ROOT", &elsewhere, WORKS),
        ("sslmode=require&ROOT", &stranger, "certificate"),
        ("sslmode=verify-ca&ROOT", &elsewhere, WORKS),
        ("sslmode=verify-ca&ROOT", &stranger, "certificate"),
        ("sslmode=verify-ca", &elsewhere, "without `sslrootcert`"),
        ("sslmode=verify-full&ROOT", &elsewhere, "not valid for"),
        ("sslmode=verify-full&ROOT&host=db.invalid&hostaddr=127.0.0.1", &elsewhere, WORKS),
    ] {
        check(&stage, &url(query, root), expected).await;
    }

    let own = Certificates::self_signed(&["127.0.0.1"], 2100);
    postgres.set("ssl", "off").await;
    postgres.enable_tls(&own).await;
    check(&stage, &url("sslmode=verify-full&ROOT&channel_binding=require", &own), WORKS).await;

    postgres.add_login("hostssl all follower 127.0.0.1/32 reject").await;
    check(&stage, &url("sslmode=prefer", &own), WORKS).await;
    check(&stage, &url("sslmode=require", &own), "pg_hba.conf rejects").await;
}

#[tokio::test]
async fn the_primary_is_found_among_several_hosts_and_every_kind_of_password_works() {
    let mut stage = Stage::prepared(USERS, USER_RULE).await;
    let (replica, nobody) = (stage.database.start_replica().await, ReservedAddress::new());
    let postgres = &stage.database;
    let hosts = [nobody.address(), replica.address(), postgres.address()].map(|it| it.to_string());
    let query = "target_session_attrs=read-write&keepalives=1&keepalives_idle=30";
    check(&stage, &format!("postgres://shop@{}/postgres?{query}", hosts.join(",")), WORKS).await;
    check(&stage, &Postgres::url_at(replica.address()), "is a replica").await;

    // SASLprep turns the ligature into two letters.
    postgres.sql("CREATE ROLE follower LOGIN REPLICATION PASSWORD 'hunterﬁ'").await;
    check(&stage, &postgres.url_for("follower:hunter%EF%AC%81"), WORKS).await;
    postgres.sql("SET password_encryption = md5; ALTER ROLE follower PASSWORD 'hunter2'").await;
    for method in ["md5", "password"] {
        postgres.add_login(&format!("host all follower 127.0.0.1/32 {method}")).await;
        check(&stage, &postgres.url_for("follower:hunter2"), WORKS).await;
    }
}
