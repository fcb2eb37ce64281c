//! The command, as a user runs it.

use std::process::{Command, Output};

fn soak(arguments: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_soak")).args(arguments).output().expect("it starts")
}

/// The figure after a label of the report.
fn figure(report: &str, label: &str) -> u64 {
    let rest = report.lines().find_map(|line| line.trim_start().strip_prefix(label));
    rest.and_then(|rest| rest.split_whitespace().next()?.parse().ok()).expect(label)
}

fn keeps_the_promises(topology: &str, seed: &str) {
    let history = tempfile::NamedTempFile::new().unwrap();
    let file = history.path().to_str().unwrap();
    let run = soak(&["--topology", topology, "--seed", seed, "--duration", "20s", "--save", file]);
    let report = String::from_utf8_lossy(&run.stdout);
    assert!(run.status.success(), "{report}{}", String::from_utf8_lossy(&run.stderr));
    assert_eq!(figure(&report, "violations"), 0);
    for (label, least) in [("keys read", 3000), ("writes", 80), ("loads", 250), ("faults", 2)] {
        assert!(figure(&report, label) >= least, "too few {label}:\n{report}");
    }
    assert!(report.contains("crash"), "no writer was killed:\n{report}");
    assert_eq!(soak(&["--check", file]).stdout, run.stdout);
}

#[test]
fn a_short_run_on_one_server_keeps_the_promises() {
    keeps_the_promises("single", "1");
}

#[test]
fn a_short_run_under_sentinel_keeps_the_promises() {
    keeps_the_promises("sentinel", "2");
}

#[test]
fn a_short_run_on_a_cluster_keeps_the_promises() {
    keeps_the_promises("cluster", "3");
}

#[test]
fn the_outside_judge_accepts_a_short_strict_run() {
    let run = soak(&["--registers", "strict", "--topology", "sentinel", "--duration", "15s"]);
    let report = String::from_utf8_lossy(&run.stdout);
    assert!(run.status.success(), "{report}{}", String::from_utf8_lossy(&run.stderr));
    assert!(figure(&report, "accepted by the outside judge") >= 1000, "{report}");
}

#[test]
fn bad_input_is_named() {
    for (arguments, named) in [
        (["--duration", "0s"], "--duration"),
        (["--duration", "7h"], "six hours"),
        (["--busy", "--duration=1h"], "30 minutes"),
        (["--duration", "soon"], "--duration"),
        (["--topology", "ring"], "--topology"),
        (["--check", concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml")], "line 1 of"),
    ] {
        let run = soak(&arguments);
        let error = String::from_utf8_lossy(&run.stderr);
        assert!(!run.status.success() && error.contains(named), "{arguments:?}: {error}");
    }
}
