//! Two rounds of the soak.

use std::process::Command;

#[test]
fn after_writes_and_faults_every_cached_value_equals_its_row() {
    let mut soak = Command::new(env!("CARGO_BIN_EXE_follow"));
    let output = soak.args(["soak", "--duration", "25s"]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert!(String::from_utf8_lossy(&output.stdout).contains("reads equal their rows"));
}
