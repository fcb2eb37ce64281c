//! The command, as a user runs it.

use std::process::{Command, Output};

fn sim(arguments: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_sim")).args(arguments).output().expect("it starts")
}

/// What a run prints, which must succeed.
fn report(arguments: &[&str]) -> String {
    let run = sim(arguments);
    let report = String::from_utf8_lossy(&run.stdout).into_owned();
    assert!(run.status.success(), "{report}{}", String::from_utf8_lossy(&run.stderr));
    report
}

/// The word after a label of the report.
fn figure<'a>(report: &'a str, label: &str) -> &'a str {
    let rest = report.lines().find_map(|line| line.trim_start().strip_prefix(label));
    rest.and_then(|rest| rest.split_whitespace().next()).expect(label)
}

/// One test, because runs are dear in a debug build.
#[test]
fn the_seeds_of_ci_keep_the_promises_and_repeat_in_another_process() {
    let all = report(&[]);
    for (label, least) in [("checked operations", 100_000), ("faults", 50)] {
        assert!(figure(&all, label).parse::<u64>().unwrap() >= least, "{all}");
    }
    let digest = |seed: u64| figure(&all, &format!("seed {seed}: digest"));
    assert_eq!(figure(&report(&["--seed", "6"]), "digest"), digest(6));
    assert_ne!(digest(4), digest(6));
}

#[test]
fn the_outside_judge_accepts_strict_runs_and_rejects_an_eventual_one() {
    let strict = report(&["--registers", "strict", "--seeds", "2"]);
    assert!(figure(&strict, "accepted by the outside judge").parse::<u64>().unwrap() >= 10_000);

    let eventual = sim(&["--registers", "eventual", "--seed", "1"]);
    assert!(!eventual.status.success());
    assert!(String::from_utf8_lossy(&eventual.stdout).contains("not linearizable"));
}

#[test]
fn bad_input_is_named() {
    for (arguments, named) in [
        (&["--seed", "one"][..], "--seed"),
        (&["--seeds", "0"], "--seeds"),
        (&["--duration", "soon"], "--duration"),
        (&["--seed", "1", "--seeds", "2"], "cannot be used with"),
    ] {
        let run = sim(arguments);
        let error = String::from_utf8_lossy(&run.stderr);
        assert!(!run.status.success() && error.contains(named), "{arguments:?}: {error}");
    }
}
