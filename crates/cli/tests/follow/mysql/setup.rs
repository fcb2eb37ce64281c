//! The checks at the start, logging in, and removing the slot.

use rustix::process::Signal;
use seawall_tests::{Certificates, Database, MySql};

use crate::process::Process;
use crate::stage::{MySqlStage as Stage, USER_RULE, USERS};

#[tokio::test]
async fn a_rule_that_does_not_fit_the_catalogue_is_named_with_its_line_and_its_remedy() {
    let schema = format!(
        "{USERS} CREATE VIEW everyone AS SELECT * FROM users; CREATE TABLE prices (id decimal(5, 2))"
    );
    let stage = Stage::prepared(&schema, USER_RULE).await;
    for (table, column, expected) in [
        ("nothing", "id", ["line 2", "no table `shop.nothing`"]),
        ("everyone", "id", ["line 2", "is a view"]),
        ("users", "di", ["line 3", "Its columns are: id, name, team"]),
        ("prices", "id", ["line 3", "the type `decimal`"]),
        ("users", "name", ["_ci`", "lowercase = [\"name\"]"]),
    ] {
        stage.write_rules(
            &USER_RULE.replace("users", table).replace("\"id\"", &format!("{column:?}")),
        );
        stage.doctor_says(&expected).await;
    }
}

#[tokio::test]
async fn each_missing_setting_and_grant_is_named_and_the_printed_grants_are_enough() {
    let (mut stage, certificates) = (Stage::bare(USERS, USER_RULE).await, Certificates::generate());
    stage.database.enable_tls(&certificates).await;
    let mysql = &stage.database;
    let url = |password: &str, authority: &Certificates| {
        let (address, authority) = (mysql.address(), authority.ca());
        format!(
            "jdbc:mysql://{address}/shop?user=follower&password={password}&sslMode=VERIFY_IDENTITY&ssl-ca={}",
            authority.display()
        )
    };
    let right = url("hunter%2F2", &certificates);
    mysql.sql("CREATE USER follower IDENTIFIED BY 'hunter/2' REQUIRE SSL; GRANT REFERENCES ON shop.* TO follower").await;
    stage.refuses(&url("hunter3", &certificates), &["Access denied"]).await;
    stage.refuses(&url("hunter%2F2", &Certificates::generate()), &["certificate", "ssl-ca"]).await;

    mysql.sql("SET GLOBAL binlog_format = MIXED, GLOBAL binlog_row_image = MINIMAL").await;
    stage
        .refuses(
            &right,
            &["`binlog_format` is `MIXED`", "`binlog_row_image`", "REPLICATION CLIENT"],
        )
        .await;
    mysql.sql("SET GLOBAL binlog_format = ROW, GLOBAL binlog_row_image = FULL").await;
    mysql.sql("GRANT REPLICATION CLIENT ON *.* TO follower").await;
    stage.refuses(&right, &["--print-sql"]).await;
    mysql.sql(&stage.printed_sql().await).await;
    stage.refuses(&right, &["GRANT SELECT, INSERT, UPDATE, DELETE ON seawall_followers"]).await;
    mysql.sql("GRANT SELECT, INSERT, UPDATE, DELETE ON seawall_followers TO follower").await;
    stage.refuses(&right, &["GRANT REPLICATION SLAVE"]).await;
    mysql.sql("GRANT REPLICATION SLAVE ON *.* TO follower").await;
    if !MySql::is_mariadb() {
        mysql.sql("SET GLOBAL gtid_mode = ON_PERMISSIVE").await;
        stage.refuses(&right, &["`gtid_mode` is `ON_PERMISSIVE`"]).await;
        mysql.sql("SET GLOBAL gtid_mode = ON").await;
    }

    let follower = Process::start(stage.command(&right));
    stage.first_report().await;
    let users = stage.users().await;
    stage.write("DELETE FROM users WHERE id = 1").await;
    assert_eq!(users.gone(1..=9).await, [1]);
    assert!(!follower.log().contains("hunter"));

    let remove = async || stage.command(&right).arg("--remove").output().await.unwrap();
    assert!(String::from_utf8_lossy(&remove().await.stderr).contains("Stop every follower first"));
    follower.end(Signal::TERM).await;
    assert!(remove().await.status.success());
    assert_eq!(mysql.sql("SELECT count(*) FROM seawall_followers").await, "0");
}
