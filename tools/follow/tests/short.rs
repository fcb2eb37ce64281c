//! Short runs of the soak and of the kills.

use std::process::Command;

fn soak(database: &str) {
    let mut soak = Command::new(env!("CARGO_BIN_EXE_follow"));
    let output = soak.args(["soak", database, "--duration", "15s"]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert!(String::from_utf8_lossy(&output.stdout).contains("reads equal their rows"));
}

#[test]
fn after_writes_and_faults_every_cached_value_equals_its_row_in_postgres() {
    soak("postgres");
}

#[test]
fn after_writes_and_faults_every_cached_value_equals_its_row_in_mysql() {
    soak("mysql");
}

#[test]
fn a_writer_that_is_killed_inside_its_intents_leaves_no_old_value() {
    let mut kills = Command::new(env!("CARGO_BIN_EXE_follow"));
    let output = kills.args(["kills", "--kills", "12"]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert!(String::from_utf8_lossy(&output.stdout).contains("old rows: 0 at once, and 0 on"));
}
